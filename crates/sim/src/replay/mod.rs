//! Plays a trace of jobs against the controller, and adds up the bill.

pub mod trace;
mod yardsticks;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_catalog::labels::GPU_NAME;

use self::{trace::Job, yardsticks::Yardsticks};
use crate::{
    Boot, Driver, Setup, Sim, documents,
    manifests::{annotated, deployment, merged, pod},
    world::{between, days, hours, seconds},
};

/// From a launch until the node can be used.
pub const BOOT: Duration = seconds(180);
/// A job that is still without a node after this long is given up on.
const PATIENCE: Duration = days(1);

/// What a job is to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A pod that may not be evicted, deleted once it has run for the job's time.
    Jobs,
    /// A Deployment of one replica, deleted once its pods have run for the job's time in all.
    Deployments,
}

/// The class, the pools and the DaemonSet of the workload `platform`. Nodes go after five idle minutes, all at once if need be.
pub fn platform() -> Vec<Value> {
    let disruption = json!({"spec": {"disruption": {"consolidateAfter": "5m", "budgets": [{"nodes": "100%"}]}}});
    let keep = |object: Value| match object["kind"].as_str()? {
        "NodePool" => Some(merged(object, disruption.clone())),
        "EC2NodeClass" | "DaemonSet" => Some(object),
        _ => None,
    };
    documents(include_str!("../../../../tests/workloads/platform.yaml")).into_iter().filter_map(keep).collect()
}

/// The pod of a job, with nothing that tells how long it runs.
pub fn pod_of(name: &str, job: &Job) -> Value {
    let mut requests = json!({"cpu": format!("{}m", job.cpu_m), "memory": format!("{}Mi", job.memory_mib)});
    let mut spec = json!({});
    if job.gpus > 0 {
        requests["nvidia.com/gpu"] = job.gpus.to_string().into();
        spec["tolerations"] = json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    }
    if !job.models().is_empty() {
        let term = json!({"matchExpressions": [{"key": GPU_NAME, "operator": "In", "values": job.models()}]});
        spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": [term]});
    }
    merged(pod(name, requests), json!({"spec": spec}))
}

/// A cluster to replay on.
pub fn cluster(change: impl FnOnce(&mut Setup)) -> Sim {
    let sim = Sim::with(|setup| {
        (setup.driver, setup.has_queue) = (Driver::None, false);
        setup.boot = Boot { join_after: BOOT, ready_after: Duration::ZERO, built_in_plugin: true, ..Boot::default() };
        change(setup);
    });
    sim.apply_all(&platform());
    sim.advance(seconds(10));
    sim
}

/// Amounts are in dollars.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub jobs: usize,
    /// Those that no node fits. They are not played.
    pub too_large: usize,
    /// Those that were still waiting a day after all else had ended.
    pub unfinished: usize,
    pub bill: f64,
    pub node_for_each_job: f64,
    pub floor: f64,
    /// From each job's arrival to its first start, shortest first.
    pub waits: Vec<Duration>,
    pub launches: usize,
    pub evictions: usize,
    /// Launches and cost.
    pub by_type: BTreeMap<String, (usize, f64)>,
}

impl Report {
    pub fn mean_wait(&self) -> Duration {
        self.waits.iter().sum::<Duration>() / self.waits.len().max(1) as u32
    }
}

/// What the jobs would cost on a node each, in dollars.
pub fn node_for_each_job(jobs: &[Job]) -> f64 {
    let yardsticks = Yardsticks::new(&platform());
    jobs.iter().filter_map(|job| Some(yardsticks.of(job)?.alone)).sum()
}

/// Plays the jobs on a [`cluster`], and goes on until its last node has gone.
pub fn play(sim: &Sim, jobs: &[Job], style: Style) -> Report {
    let (yardsticks, start) = (Yardsticks::new(&platform()), sim.now());
    let (playable, costs): (Vec<_>, Vec<_>) = jobs.iter().filter_map(|job| Some((job, yardsticks.of(job)?))).unzip();
    let mut player = Player { sim, style, active: BTreeMap::new(), ends: BTreeSet::new(), seen: 0, waits: Vec::new() };
    for (number, job) in playable.iter().enumerate() {
        while player.step(start + seconds(job.start_s)) {}
        player.submit(number, job);
    }
    while !player.active.is_empty() && player.step(player.ends.last().map_or(sim.now(), |(end, _)| *end) + PATIENCE) {}
    sim.run(hours(6), || sim.machines().is_empty());

    let mut by_type = BTreeMap::<_, (usize, f64)>::new();
    for machine in sim.launches() {
        let (launches, cost) = by_type.entry(machine.instance.instance_type.clone()).or_default();
        (*launches, *cost) = (*launches + 1, *cost + machine.cost(sim.now()));
    }
    Report {
        jobs: playable.len(),
        too_large: jobs.len() - playable.len(),
        unfinished: player.active.len(),
        bill: sim.bill(),
        node_for_each_job: costs.iter().map(|costs| costs.alone).sum(),
        floor: costs.iter().map(|costs| costs.floor).sum(),
        waits: player.waits.into_iter().sorted().collect(),
        launches: sim.launches().len(),
        evictions: sim.removals().len(),
        by_type,
    }
}

struct Player<'a> {
    sim: &'a Sim,
    style: Style,
    /// By the job's number.
    active: BTreeMap<usize, Progress>,
    /// When each running job will have had its time.
    ends: BTreeSet<(Timestamp, usize)>,
    /// How many starts and stops of pods have been taken in.
    seen: usize,
    waits: Vec<Duration>,
}

struct Progress {
    /// `None` once it has started.
    arrived: Option<Timestamp>,
    left: Duration,
    /// The UID of the pod that runs, and when that will be done.
    running: Option<(String, Timestamp)>,
}

impl Player<'_> {
    fn submit(&mut self, number: usize, job: &Job) {
        let (pod, left) = (pod_of(&format!("job-{number}"), job), seconds(job.duration_s));
        self.sim.apply(&match self.style {
            Style::Jobs => annotated(pod, tenon_api::keys::DO_NOT_DISRUPT, "true"),
            Style::Deployments => deployment(&pod, 1),
        });
        self.active.insert(number, Progress { arrived: Some(self.sim.now()), left, running: None });
    }

    /// Runs until a pod starts or stops, or a job is done. Returns false once `until` has come.
    fn step(&mut self, until: Timestamp) -> bool {
        let (sim, next) = (self.sim, self.ends.first().map_or(until, |(end, _)| until.min(*end)));
        sim.run(between(sim.now(), next), || sim.world().history.turns.len() > self.seen);
        while let Some(&(end, number)) = self.ends.first()
            && end <= sim.now()
        {
            self.ends.pop_first();
            self.active.remove(&number);
            sim.delete(if self.style == Style::Jobs { "Pod" } else { "Deployment" }, &format!("job-{number}"));
        }
        let (now, world) = (sim.now(), sim.world());
        let history = &world.history;
        for uid in &history.turns[std::mem::replace(&mut self.seen, history.turns.len())..] {
            let run = &history.runs[uid];
            let number = run.pod.strip_prefix("default/job-").and_then(|rest| rest.split('-').next()?.parse().ok());
            let Some((number, job)) = number.and_then(|number| Some((number, self.active.get_mut(&number)?))) else {
                continue;
            };
            match (&job.running, run.started, run.ended) {
                (Some((running, end)), _, Some(ended)) if running == uid => {
                    self.ends.remove(&(*end, number));
                    (job.left, job.running) = (between(ended, *end), None);
                }
                (_, Some(started), None) => {
                    if let Some((_, end)) = job.running.take() {
                        self.ends.remove(&(end, number));
                        job.left = between(started, end);
                    }
                    self.waits.extend(job.arrived.take().map(|arrived| between(arrived, started)));
                    job.running = Some((uid.clone(), started + job.left));
                    self.ends.insert((started + job.left, number));
                }
                _ => {}
            }
        }
        now < until
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let high_wait =
            self.waits.get((self.waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default();
        writeln!(
            f,
            "jobs                 {} ({} too large to play, {} unfinished)",
            self.jobs, self.too_large, self.unfinished
        )?;
        writeln!(f, "bill                 ${:.2}", self.bill)?;
        for (name, yardstick) in [("a node for each job", self.node_for_each_job), ("floor", self.floor)] {
            writeln!(f, "{name:20} ${yardstick:.2} (the bill is {:.3} times that)", self.bill / yardstick)?;
        }
        let (mean, high) = (self.mean_wait().as_secs_f64(), high_wait.as_secs_f64());
        writeln!(f, "wait                 mean {mean:.1} s, 95th percentile {high:.1} s")?;
        writeln!(f, "launches             {}", self.launches)?;
        writeln!(
            f,
            "evictions            {} ({:.3} a job)",
            self.evictions,
            self.evictions as f64 / self.jobs.max(1) as f64
        )?;
        writeln!(f, "\n{:20} {:>8} {:>10}", "type", "launches", "dollars")?;
        let mut dearest = self.by_type.iter().sorted_by(|(_, a), (_, b)| b.1.total_cmp(&a.1));
        dearest.try_for_each(|(name, (launches, cost))| writeln!(f, "{name:20} {launches:>8} {cost:>10.2}"))
    }
}
