//! Starts everything, in order, and stops it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, future::OptionFuture};
use kube::Client;
use tenon_catalog::Overhead;
use tenon_cloud::Cloud;
use tenon_metrics::Metrics;
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::{
    Clock, Context, Error, Ids, Result, Settings,
    cache::{self, Cache},
    inventory::Inventory,
    observe, removal,
    runtime::{
        api::ApiServer,
        events::{Events, Outbox},
        leader::{Election, Leadership},
        reconciler::{Reconciler, drive},
        server,
    },
};

fn reconcilers(cx: &Context) -> Vec<Box<dyn Reconciler>> {
    vec![
        Box::new(crate::nodeclass::NodeClasses::new(cx)),
        Box::new(crate::nodepool::Pools),
        Box::new(crate::overlay::Overlays),
        Box::new(crate::provision::Provisioner::new(cx)),
        Box::new(crate::launch::Launcher::new(cx)),
        Box::new(crate::lifecycle::Lifecycle::new(cx)),
        Box::new(crate::opening::Opener::default()),
        Box::new(crate::opening::Admission::new(cx)),
        Box::new(crate::devices::Learner::default()),
        Box::new(crate::devices::Profiles),
        Box::new(crate::request::Requests::new(cx)),
        Box::new(crate::fleet_limit::FleetLimits),
        Box::new(crate::headroom::Keeper::default()),
        Box::new(crate::sweep::Sweeper),
        Box::new(crate::removal::Disruption::new(cx)),
        Box::new(crate::interruption::Interruptions),
        Box::new(observe::Observer::default()),
    ]
}

/// All that the controller reaches the world through.
pub struct Environment {
    /// It must not retry by itself, since a PodDisruptionBudget's refusal of an eviction looks like throttling.
    pub client: Client,
    pub cloud: Arc<dyn Cloud>,
    pub clock: Clock,
    pub ids: Ids,
    pub metrics: Arc<Metrics>,
    pub overhead: Overhead,
}

/// Runs the controller until `shutdown` ends. Losing the Lease is an error: a fresh process is the surest way to have
/// stopped everything.
pub async fn run(environment: Environment, settings: Settings, shutdown: impl Future<Output = ()>) -> Result<()> {
    run_until(environment, settings, &AtomicBool::new(false), shutdown.map(Ok)).await
}

/// [`run`], with metrics and probes served on their ports.
pub async fn serve(environment: Environment, settings: Settings, shutdown: impl Future<Output = ()>) -> Result<()> {
    let (ready, metrics, ports) =
        (Arc::new(AtomicBool::new(false)), Arc::clone(&environment.metrics), settings.clone());
    let stop = async {
        tokio::select! {
            biased;
            outcome = server::serve(&ports, metrics, Arc::clone(&ready)) => outcome,
            () = shutdown => Ok(()),
        }
    };
    run_until(environment, settings, &ready, stop).await
}

async fn run_until(
    environment: Environment,
    settings: Settings,
    ready: &AtomicBool,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (cx, outbox) = context(environment, settings);
    let mut election = (!cx.settings.disable_leader_election).then(|| {
        let (leadership, metrics) = (Arc::clone(&cx.leadership), Arc::clone(&cx.metrics));
        Election::new(cx.api.client().clone(), &cx.settings, leadership, metrics, cx.clock, &cx.ids)
    });
    let mut tasks = JoinSet::new();
    let work = async {
        let Some(election) = &mut election else { return lead(&cx, outbox, ready, &mut tasks).await };
        // A replica that stands by is ready, or a rolling update would never end.
        election.win(|| ready.store(true, Ordering::Relaxed)).await;
        tokio::select! {
            biased;
            lost = election.hold() => Err(lost),
            outcome = lead(&cx, outbox, ready, &mut tasks) => outcome,
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = stop => outcome,
        outcome = work => outcome,
    };
    tasks.shutdown().await;
    if cx.leadership.check().is_ok() {
        open_nodes(&cx, election.as_mut()).await;
    }
    if let Some(election) = election.filter(|_| !matches!(outcome, Err(Error::NotLeader))) {
        election.step_down().await;
    }
    info!("stopped");
    outcome
}

/// No successor may come, as after an uninstall. If one does, it closes the nodes again.
async fn open_nodes(cx: &Context, election: Option<&mut Election>) {
    // Within the 30 s that the kubelet allows by default.
    const PATIENCE: Duration = Duration::from_secs(20);
    let lost = OptionFuture::from(election.map(Election::hold));
    tokio::select! {
        biased;
        () = removal::open_all(cx) => return,
        Some(_) = lost => {}
        () = tokio::time::sleep(PATIENCE) => {}
    }
    warn!("some nodes may still be cordoned");
}

fn context(environment: Environment, settings: Settings) -> (Arc<Context>, Outbox) {
    let Environment { client, cloud, clock, ids, metrics, overhead } = environment;
    let cache = Arc::new(Cache::default());
    observe::describe_build(&metrics);
    cloud.report_to(&metrics);
    let cloud: Arc<dyn Cloud> = Arc::new(observe::Metered { cloud, metrics: Arc::clone(&metrics) });
    let leadership = Arc::new(Leadership::new(&settings));
    let (events, outbox) = Events::new();
    let cx = Context {
        api: ApiServer::new(client, Arc::clone(&cache), Arc::clone(&leadership), Arc::clone(&metrics), &settings),
        inventory: Arc::new(Inventory::new(Arc::clone(&cloud), overhead, settings.capacity_backoff)),
        settings,
        cache,
        events,
        metrics,
        cloud,
        leadership,
        clock,
        ids,
        placements: Default::default(),
        holds: Default::default(),
        withheld: Default::default(),
        planning: Default::default(),
        stall: Default::default(),
        version: Default::default(),
    };
    (Arc::new(cx), outbox)
}

/// The watches start only now, so that the cache holds all that the previous leader wrote.
async fn lead(cx: &Arc<Context>, outbox: Outbox, ready: &AtomicBool, tasks: &mut JoinSet<()>) -> Result<()> {
    observe::describe_cluster(cx);
    cache::watch_all(cx.api.client(), &cx.cache, tasks);
    cache::watch_config_map(cx.api.client(), &cx.cache, cx.settings.device_plugin_config_map.as_ref(), tasks);
    spawn(cx, tasks, |cx| async move { outbox.deliver(&cx.api, cx.clock).await });
    spawn(cx, tasks, |cx| async move { cx.stall.report(&cx.cache, &cx.metrics).await });
    spawn(cx, tasks, |cx| async move { cx.inventory.run().await });
    spawn(cx, tasks, announce_catalog);

    while let unsynced @ [_, ..] = cx.cache.unsynced().as_slice() {
        cx.stall.waiting_for(format!("the first list of {}", unsynced.join(", ")));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    cx.stall.waiting_for("the list of instance types from EC2");
    cx.inventory.loaded().await;
    cx.inventory.survey(&cx.cache.snapshot()).await;
    if !cx.cache.serves("ResourceSlice") {
        info!("the cluster does not serve resource.k8s.io/v1, so Tenon runs without DRA");
    }
    for reconciler in reconcilers(cx) {
        spawn(cx, tasks, |cx| drive(cx, reconciler));
    }
    ready.store(true, Ordering::Relaxed);
    info!("started");

    // No task ends by itself, so one that does has panicked.
    while let Some(ended) = tasks.join_next().await {
        ended?;
    }
    Ok(())
}

fn spawn<F>(cx: &Arc<Context>, tasks: &mut JoinSet<()>, task: impl FnOnce(Arc<Context>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    tasks.spawn(task(Arc::clone(cx)));
}

async fn announce_catalog(cx: Arc<Context>) {
    let mut changes = cx.inventory.changed();
    while changes.changed().await.is_ok() {
        cx.cache.announce(cache::CATALOG);
    }
}
