//! What a scenario drives. This file starts the controller and lets time pass; `objects` reads and writes the cluster,
//! and `mishaps` makes things go wrong.

mod mishaps;
mod objects;
mod restore;

use std::{cell::RefCell, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tenon_controller::{Clock, Environment, Error, Ids, Settings};
use tenon_metrics::Metrics;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Notify, oneshot},
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use tracing::subscriber::DefaultGuard;

use crate::{
    Boot, api, documents,
    ec2::Ec2,
    link::{Epoch, Link, Shared},
    log::Log,
    manifests,
    world::{World, between, hours, seconds},
};

/// A Monday, at midnight in UTC.
const START: &str = "2026-01-05T00:00:00Z";
const FAMILIES: [&str; 12] = ["c6a", "c6i", "g4dn", "g5", "g6", "g6e", "m6a", "m6i", "p4d", "p5", "r6a", "r6i"];
/// From a kill until the next process runs.
const RESTART_AFTER: Duration = seconds(5);
const LINES_SHOWN: usize = 80;

/// How NVIDIA's GPUs are offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    None,
    Plugin,
    Dra,
}

/// What is fixed for a whole run.
#[derive(Clone)]
pub struct Setup {
    pub seed: u64,
    pub start: Timestamp,
    pub settings: Settings,
    pub driver: Driver,
    pub boot: Boot,
    /// The instance families (`g4dn`), or single types, that the region sells. Fewer plan faster.
    pub families: Vec<&'static str>,
    pub has_queue: bool,
    /// For benchmarks: the clock runs, and the controller has threads of its own. `start` should be the present.
    pub is_in_real_time: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            seed: 0,
            start: START.parse().expect("a time"),
            settings: Settings { disable_leader_election: true, ..Settings::default() },
            driver: Driver::Plugin,
            boot: Boot::default(),
            families: FAMILIES.into(),
            has_queue: true,
            is_in_real_time: false,
        }
    }
}

/// A cluster, a region and a controller. Time passes only in [`Sim::advance`] and [`Sim::wait`].
pub struct Sim {
    shared: Arc<Shared>,
    setup: Setup,
    controller: RefCell<Controller>,
    /// Of each life of the controller.
    metrics: RefCell<Vec<Arc<Metrics>>>,
    runtime: Runtime,
    _tracing: DefaultGuard,
}

enum Controller {
    Running { life: u32, task: JoinHandle<tenon_controller::Result<()>>, stop: oneshot::Sender<()> },
    StartsAt(Timestamp),
    Stopped,
}

impl Sim {
    /// With the EC2NodeClass `default`, NVIDIA's device plugin, and no pool yet.
    #[expect(clippy::new_without_default, reason = "it takes over the thread's tracing")]
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Setup)) -> Self {
        let mut setup = Setup::default();
        change(&mut setup);
        let runtime = match setup.is_in_real_time {
            true => Builder::new_multi_thread().worker_threads(2).enable_time().build(),
            false => Builder::new_current_thread().enable_time().start_paused(true).build(),
        };
        let runtime = runtime.expect("a runtime");
        let epoch = Epoch { start: setup.start, instant: runtime.block_on(async { Instant::now() }) };
        let (log, families) = (Log::new(setup.start), setup.families.iter().map(|it| (*it).to_owned()).collect());
        let ec2 = Ec2 { families, has_queue: setup.has_queue, boot: setup.boot.clone(), ..Ec2::default() };
        let world = Mutex::new(World::new(setup.start, setup.seed, ec2, log.clone()));
        let sim = Self {
            shared: Arc::new(Shared { world, epoch, stirred: Notify::new() }),
            controller: RefCell::new(Controller::StartsAt(setup.start)),
            metrics: RefCell::default(),
            _tracing: log.capture(move || epoch.now()),
            setup,
            runtime,
        };
        sim.apply_all(&manifests::basics());
        sim.apply_all(&documents(match sim.setup.driver {
            Driver::None => "",
            Driver::Plugin => include_str!("../../../testbed/fixtures/nvidia-plugin.yaml"),
            Driver::Dra => include_str!("../../../testbed/fixtures/nvidia-dra.yaml"),
        }));
        sim
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world.lock()
    }

    pub fn now(&self) -> Timestamp {
        self.world().now
    }

    /// The time since `earlier`, or zero if that is still to come.
    pub fn since(&self, earlier: Timestamp) -> Duration {
        between(earlier, self.now())
    }

    pub fn advance(&self, time: Duration) {
        self.run(time, || false);
    }

    /// Lets time pass until `holds` does, and returns how long that took. Panics after `limit`.
    #[track_caller]
    pub fn wait(&self, what: &str, limit: Duration, holds: impl FnMut() -> bool) -> Duration {
        let start = self.now();
        assert!(self.run(limit, holds), "waited {limit:?} in vain for {what}");
        self.since(start)
    }

    /// Lets `time` pass, and panics if `holds` is false after any change.
    #[track_caller]
    pub fn throughout(&self, what: &str, time: Duration, mut holds: impl FnMut() -> bool) {
        assert!(!self.run(time, || !holds()), "it is no longer true that {what}");
    }

    /// Waits until the controller has changed nothing for an hour. Panics if that has not happened within `limit`.
    #[track_caller]
    pub fn come_to_rest(&self, limit: Duration) {
        self.try_to_rest(limit).unwrap_or_else(|change| panic!("no rest within {limit:?}: {change}"));
    }

    /// The error is the controller's last change.
    pub(crate) fn try_to_rest(&self, limit: Duration) -> Result<(), String> {
        let start = self.now();
        loop {
            let (changed, change) = self.world().history.last_change.clone().unwrap_or((start, String::new()));
            match hours(1).saturating_sub(self.since(changed.max(start))) {
                Duration::ZERO => return Ok(()),
                _ if between(start, changed) > limit => return Err(change),
                left => self.advance(left),
            }
        }
    }

    /// Runs for `limit`, or until `is_done`, which is asked after each change. Tells whether it was.
    pub(crate) fn run(&self, limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
        let (end, epoch) = (self.now() + limit, self.shared.epoch);
        self.runtime.block_on(async {
            loop {
                self.world().catch_up(epoch.now());
                let restart = self.supervise();
                if is_done() {
                    return true;
                }
                if self.now() >= end {
                    return false;
                }
                let next = [self.world().next_due(), restart].into_iter().flatten().fold(end, Timestamp::min);
                tokio::select! {
                    biased;
                    () = self.shared.stirred.notified() => {}
                    () = sleep_until(epoch.instant_of(next)) => {}
                }
            }
        })
    }

    /// Does a kubelet's job for the controller's own pod. Returns when it is next to be started.
    fn supervise(&self) -> Option<Timestamp> {
        let (controller, now) = (&mut *self.controller.borrow_mut(), self.now());
        match controller {
            Controller::Running { task, .. } if task.is_finished() => {
                let outcome = task.now_or_never();
                assert!(matches!(outcome, Some(Ok(Err(Error::NotLeader)))), "the controller has ended: {outcome:?}");
                self.kill();
                *controller = Controller::StartsAt(now + RESTART_AFTER);
                return Some(now + RESTART_AFTER);
            }
            Controller::Running { life, task, .. } if *life != self.world().life => {
                task.abort();
                self.world().note(format_args!("the controller is killed"));
                *controller = Controller::StartsAt(now + RESTART_AFTER);
                return Some(now + RESTART_AFTER);
            }
            Controller::StartsAt(time) if *time > now => return Some(*time),
            Controller::StartsAt(_) => *controller = self.spawn(),
            Controller::Running { .. } | Controller::Stopped => {}
        }
        None
    }

    fn spawn(&self) -> Controller {
        let life = self.world().life;
        let link = Link { shared: Arc::clone(&self.shared), life };
        let environment = Environment {
            client: api::client(link.clone()),
            cloud: Arc::new(link),
            clock: if self.setup.is_in_real_time { Clock::system() } else { Clock::simulated(self.now()) },
            ids: Ids::seeded(self.setup.seed << 16 | u64::from(life)),
            metrics: Arc::default(),
            overhead: Default::default(),
        };
        self.metrics.borrow_mut().push(Arc::clone(&environment.metrics));
        let (stop, stopped) = oneshot::channel();
        // A kill drops the sender, and must not look like a request to shut down.
        let asked_to_stop = async {
            if stopped.await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let task = tokio::spawn(tenon_controller::run(environment, self.setup.settings.clone(), asked_to_stop));
        Controller::Running { life, task, stop }
    }

    /// SIGKILL. The controller starts again 5 s later.
    pub fn kill(&self) {
        self.world().life += 1;
    }

    /// SIGTERM. Returns once the controller has shut down, and it stays down until [`Sim::start`].
    pub fn stop(&self) {
        self.advance(Duration::ZERO);
        let Controller::Running { mut task, stop, life } = self.controller.replace(Controller::Stopped) else { return };
        stop.send(()).expect("a controller that listens");
        let has_ended = || task.is_finished() || self.world().life != life;
        self.wait("the controller to shut down", seconds(30), has_ended);
        let outcome = (&mut task).now_or_never();
        assert!(
            matches!(outcome, None | Some(Ok(Ok(()) | Err(Error::NotLeader)))),
            "the controller failed as it shut down: {outcome:?}"
        );
        task.abort();
        self.kill();
    }

    pub fn start(&self) {
        if matches!(*self.controller.borrow(), Controller::Stopped) {
            self.controller.replace(Controller::StartsAt(self.now()));
        }
    }

    /// Those of the controller's latest life.
    pub fn metrics(&self) -> Arc<Metrics> {
        Arc::clone(self.metrics.borrow().last().expect("a controller that has run"))
    }

    /// The sum of a metric's series that have these labels. A name that ends in `_total` is summed over restarts too.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let (_clock, lives) = (self.runtime.enter(), self.metrics.borrow());
        let counted = lives.iter().rev().take(if name.ends_with("_total") { usize::MAX } else { 1 });
        let pages: Vec<_> = counted.map(|metrics| metrics.encode().expect("metrics")).collect();
        let value = |line: &str| {
            let rest = line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|c| rest.contains(&format!("{c}{key}=\"{value}\"")))
            };
            labels.iter().all(has).then(|| rest.rsplit(' ').next()?.parse::<f64>().ok())?
        };
        pages.iter().flat_map(|page| page.lines()).filter_map(value).sum()
    }

    /// The Events that the controller has published with this reason.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.world().history.events.iter().filter(|event| event["reason"] == reason).cloned().collect()
    }

    pub fn log(&self) -> Vec<String> {
        self.world().log.lines()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("{}\n{}", log[log.len().saturating_sub(LINES_SHOWN)..].join("\n"), self.summary());
        }
    }
}
