//! The metrics that no decision produces. `docs/metrics.md` lists them with the rest.
//!
//! Gauges are read off the cache when Prometheus asks, so they cost nothing between scrapes and a deleted object
//! leaves no series behind: `nodes`, `fleet`, `conditions` and `deletions`. [`Observer`] times changes and
//! counts `spending`, and `cloud` times the calls to AWS.

mod cloud;
mod conditions;
mod deletions;
mod fleet;
mod nodes;
mod spending;
#[cfg(test)]
mod tests;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tenon_catalog::Catalog;
use tenon_metrics::{
    Metrics, Summary,
    page::{Page, Series},
};
use tenon_model::{ObjectKey, Phase, Resources, Snapshot};
use tenon_policy::{cost, time::elapsed};

use crate::{
    Context, Result,
    cache::{ACTIVITY, CATALOG},
    runtime::{events::Event, jobs::Jobs, reconciler::Reconciler},
};

pub(crate) use self::{cloud::Metered, spending::count_spending};

/// Well under what is delivered in a second, so that a large launch crowds out no warning.
const EVENTS_PER_PASS: usize = 10;

static STARTUP: Summary =
    Summary::new("karpenter_pods_startup_duration_seconds", "From a pod's creation until it runs");

/// Makes every replica say what it is.
pub(crate) fn describe_build(metrics: &Metrics) {
    metrics.on_scrape(|page| {
        // Karpenter's dashboards read Go's name for the architecture.
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let series = Series::of([
            ("version", env!("CARGO_PKG_VERSION")),
            ("goversion", env!("TENON_COMPILER")),
            ("goarch", architecture),
            ("commit", option_env!("TENON_COMMIT").unwrap_or("unknown")),
        ]);
        page.gauge("karpenter_build_info", "1, with the version in the labels");
        page.sample("karpenter_build_info", &series, 1.0);
    });
}

/// Makes a replica that has begun to lead report the cluster's state.
pub(crate) fn describe_cluster(cx: &Arc<Context>) {
    let (context, since) = (Arc::downgrade(cx), cx.now());
    cx.metrics.on_scrape(move |page| {
        let Some(cx) = context.upgrade() else { return };
        let (snapshot, is_synced, now) = (cx.cache.snapshot(), cx.cache.unsynced().is_empty(), cx.now());
        let unsynced_for = if is_synced { 0.0 } else { elapsed(since, now).as_secs_f64() };
        for (name, help, value) in [
            ("karpenter_cluster_state_synced", "1 once every kind has been listed", f64::from(is_synced)),
            ("karpenter_cluster_state_unsynced_time_seconds", "How long the first lists have taken", unsynced_for),
            (
                "karpenter_cluster_state_node_count",
                "Nodes, and NodeClaims without one",
                snapshot.machines().len() as f64,
            ),
        ] {
            page.gauge(name, help);
            page.sample(name, &Series::default(), value);
        }
        if is_synced {
            write_state(
                page,
                &snapshot,
                &cx.inventory.catalog(),
                !cx.settings.disable_cluster_state_observability,
                now,
            );
        }
    });
}

fn write_state(page: &mut Page, snapshot: &Snapshot, catalog: &Catalog, per_object: bool, now: Timestamp) {
    let costs = cost::nodes(snapshot, catalog);
    fleet::write_pools(page, snapshot, &costs);
    fleet::write_offerings(page, snapshot, catalog);
    if per_object {
        fleet::write_idle_prices(page, &costs);
        nodes::write_nodes(page, snapshot);
        nodes::write_pods(page, snapshot);
        conditions::write(page, snapshot, now);
        deletions::write(page, snapshot, now);
    }
}

/// Compares each look at the cache with the last. What comes and goes between two looks is not counted.
#[derive(Default)]
pub(crate) struct Observer {
    /// The pods that had not started, with their uids.
    starting: Vec<(ObjectKey, String)>,
    transitions: conditions::Transitions,
    deletions: deletions::Deletions,
    spending: spending::Spending,
    /// The snapshot that changes were last looked for in.
    seen: Weak<Snapshot>,
}

impl Observer {
    /// Returns an Event for each condition that has changed its status.
    fn record(&mut self, snapshot: &Snapshot, metrics: &Metrics, now: Timestamp) -> Vec<Event> {
        for (key, uid) in &self.starting {
            let started = snapshot.pods.get(key).filter(|pod| pod.uid == *uid && pod.phase != Phase::Pending);
            started
                .and_then(|pod| pod.created)
                .into_iter()
                .for_each(|at| metrics.summarize(&STARTUP, &[], elapsed(at, now)));
        }
        self.starting = snapshot.pods.not_started().map(|pod| (pod.key.clone(), pod.uid.clone())).collect();
        self.deletions.record(snapshot, metrics, now);
        self.transitions.record(snapshot, metrics, now)
    }
}

#[async_trait]
impl Reconciler for Observer {
    fn name(&self) -> &'static str {
        "observe"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["Pod", "Node", "NodeClaim", "NodePool", "EC2NodeClass", "ResourceClaim", CATALOG, ACTIVITY]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, _: &mut Jobs) -> Result<Duration> {
        let snapshot = cx.cache.snapshot();
        let is_new = !self.seen.ptr_eq(&Arc::downgrade(&snapshot));
        self.seen = Arc::downgrade(&snapshot);
        if is_new && !cx.settings.disable_cluster_state_observability {
            let changes = self.record(&snapshot, &cx.metrics, cx.now());
            for event in changes.into_iter().take(EVENTS_PER_PASS) {
                cx.events.publish(event);
            }
        }
        Ok(self.spending.count(cx, &snapshot, is_new).await.unwrap_or(Duration::from_hours(1)))
    }
}

/// Each resource under its name as a `resource_type`, with processors in cores.
fn in_base_units(resources: &Resources) -> impl Iterator<Item = (String, f64)> {
    let scale = |name| if name == Resources::CPU { 1000.0 } else { 1.0 };
    resources.iter().map(move |(name, amount)| (snake_case(name), amount as f64 / scale(name)))
}

fn snake_case(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}
