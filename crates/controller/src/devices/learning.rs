//! Stores on each NodePool where its real nodes differ from the prediction.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_metrics::{Gauge, owned};
use tenon_model::{NodePool, Resources, Snapshot, device::ResourceSlice};
use tenon_planner::predict::{Findings, Lessons, Predictor};
use tokio::time::Instant;

use crate::{
    Context, Result,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

static DIFFERENCES: Gauge = Gauge::new(
    "tenon_prediction_differences",
    "Ways in which real nodes of a pool and type differ from the prediction",
);

/// How long a starting node's devices must stay the same before they count as final. A MIG manager, for one, lets
/// whole GPUs show for a moment before it cuts them.
const SETTLING_TIME: Duration = Duration::from_secs(20);
/// The MIG manager's word on whether it is still at work.
const MIG_STATE: &str = "nvidia.com/mig.config.state";

#[derive(Default)]
pub(crate) struct Learner {
    /// What each node that is not initialized offers, and since when.
    starting: HashMap<String, (Offered, Instant)>,
}

type Offered = (Resources, Vec<Arc<ResourceSlice>>);

#[async_trait]
impl Reconciler for Learner {
    fn name(&self) -> &'static str {
        "learning"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodePool", "EC2NodeClass", "NodeClaim", "ResourceSlice", "DeviceProfile"]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, catalog, now) = (cx.cache.snapshot(), cx.inventory.catalog(), Instant::now());
        self.follow_starting_nodes(&snapshot, now);
        let settled = |name: &str| self.starting.get(name).is_some_and(|(_, since)| now >= *since + SETTLING_TIME);
        let (predictor, mut series) = (Predictor::new(&snapshot, &catalog), HashMap::<_, f64>::new());
        for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
            let findings = predictor.findings(pool, |node| settled(&node.name));
            for (name, finding) in &findings {
                for (kind, _) in &finding.differences {
                    let labels = owned(&[("nodepool", &pool.name), ("instance_type", name), ("kind", kind)]);
                    *series.entry(labels).or_default() += 1.0;
                }
            }
            let wanted = updated(pool, &findings).encode();
            if wanted.as_deref() != pool.annotation(keys::LEARNT) {
                jobs.start("store", &pool.name, store(Arc::clone(cx), Arc::clone(pool), wanted, findings));
            }
        }
        cx.metrics.replace(&DIFFERENCES, series);
        Ok(Duration::from_secs(if self.starting.is_empty() { 60 } else { 2 }))
    }
}

impl Learner {
    fn follow_starting_nodes(&mut self, snapshot: &Snapshot, now: Instant) {
        let starting = snapshot.node_claims.values().filter(|claim| !claim.is_initialized());
        let mut offers: HashMap<&str, Offered> = (starting.filter_map(|claim| snapshot.nodes.get(claim.node_name()?)))
            .filter(|node| node.label(MIG_STATE).is_none_or(|state| state == "success"))
            .map(|node| (node.name.as_str(), (node.capacity.clone(), Vec::new())))
            .collect();
        for slice in snapshot.devices.slices.values() {
            if let Some((_, slices)) = slice.node_name().and_then(|node| offers.get_mut(node)) {
                slices.push(Arc::clone(slice));
            }
        }
        let since = |name: &str, offered: &Offered| {
            self.starting.get(name).filter(|(old, _)| old == offered).map_or(now, |(_, at)| *at)
        };
        self.starting = offers
            .into_iter()
            .map(|(name, offered)| (name.to_owned(), (offered.clone(), since(name, &offered))))
            .collect();
    }
}

/// A lesson that has lapsed stays until another replaces it: it holds again if the change is rolled back.
fn updated(pool: &NodePool, findings: &Findings) -> Lessons {
    let mut lessons = Lessons::of(pool);
    lessons.0.extend(findings.iter().map(|(name, finding)| (name.clone(), finding.lesson.clone())));
    lessons.0.retain(|_, lesson| !lesson.is_empty());
    lessons
}

async fn store(cx: Arc<Context>, pool: Arc<NodePool>, text: Option<String>, findings: Findings) -> Result<Duration> {
    let change = |object: &mut api::NodePool| {
        object.annotations_mut().remove(keys::LEARNT);
        object.annotations_mut().extend(text.clone().map(|text| (keys::LEARNT.to_owned(), text)));
    };
    cx.api.edit(&pool.object, change).await?;
    let before = Lessons::of(&pool);
    let news =
        findings.iter().filter(|(name, it)| !it.differences.is_empty() && before.0.get(*name) != Some(&it.lesson));
    for (name, finding) in news {
        let clauses: Vec<_> = finding.differences.iter().map(|(_, clause)| clause.as_str()).collect();
        let (subject, message) =
            (Subject::of(&pool.object), format!("{name} differs from its prediction: {}", clauses.join("; ")));
        // Memory is only ever an estimate, so a correction is no cause for alarm.
        let routine = finding.differences.iter().all(|(kind, _)| *kind == "memory");
        let event = if routine {
            Event::normal(subject, "PredictionDiffers", message)
        } else {
            Event::warning(subject, "PredictionDiffers", message)
        };
        cx.events.publish(event);
    }
    Ok(Duration::from_secs(1))
}
