//! A node is initialized when it can run what it was bought for.

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, keys,
    nodeclaim::{CONSISTENT_STATE_FOUND, INITIALIZED},
};
use tenon_catalog::Catalog;
use tenon_metrics::Histogram;
use tenon_model::{Node, NodeClaim, Pod, Resources, Snapshot, Taint};
use tenon_planner::predict::Predictor;
use tenon_policy::time::elapsed;
use tracing::info;

use super::{devices, is_work, set_condition};
use crate::{
    Context, Result,
    runtime::events::{Event, Subject},
};

static STARTUP: Histogram =
    Histogram::seconds("tenon_nodeclaim_initialization_seconds", "Time from a NodeClaim's creation to a usable node");

/// The first thing that keeps a registered node from being initialized.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub reason: &'static str,
    /// What is missing, by name, and the likely fix.
    pub message: String,
}

impl Gap {
    pub(super) fn new(reason: &'static str, message: String) -> Self {
        Self { reason, message }
    }
}

/// Compares nodes with what they were bought for, in one snapshot.
pub struct Inspector<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) catalog: &'a Catalog,
    pub(super) predictor: Predictor<'a>,
}

impl<'a> Inspector<'a> {
    pub fn new(snapshot: &'a Snapshot, catalog: &'a Catalog) -> Self {
        Self { snapshot, catalog, predictor: Predictor::new(snapshot, catalog) }
    }

    /// `pods` are those on the node. A taint can be why a driver is missing, so devices are asked about before
    /// undeclared taints.
    pub fn gap(&self, claim: &NodeClaim, node: &Node, pods: &[Arc<Pod>]) -> Option<Gap> {
        unready(node)
            .or_else(|| boot_taints(claim, node))
            .or_else(|| devices::missing(self, claim, node, pods))
            .or_else(|| undeclared_taints(claim, node).filter(|_| !pods.iter().any(|pod| is_work(pod))))
    }
}

fn unready(node: &Node) -> Option<Gap> {
    let reason = node.condition("Ready").map_or("no report", |ready| &ready.reason);
    let message = || {
        let name = &node.name;
        format!(
            "Node {name} is not Ready ({reason}); most often its network plugin has not started, so check the CNI's pod"
        )
    };
    (!node.is_ready()).then(|| Gap::new("NodeNotReady", message()))
}

fn boot_taints(claim: &NodeClaim, node: &Node) -> Option<Gap> {
    let startup = tainted(node, |taint| claim.startup_taints.iter().any(|declared| declared.is_same_as(taint)));
    let startup = startup.map(|fact| {
        let fix = "the pool lists it under startupTaints, so check that whatever should remove it runs on the node";
        Gap::new("StartupTaintsExist", format!("{fact}; {fix}"))
    });
    startup.or_else(|| {
        let fact = tainted(node, Taint::is_ephemeral)?;
        Some(Gap::new("KnownEphemeralTaintsExist", format!("{fact}; the controller that set it has yet to remove it")))
    })
}

/// Such a taint is most often on its way out. While the node counts as starting, its pods buy no second one.
fn undeclared_taints(claim: &NodeClaim, node: &Node) -> Option<Gap> {
    let is_expected = |taint: &Taint| {
        taint.is_same_as(&Taint::cordon())
            || taint.key == keys::DISRUPTED_TAINT
            || claim.taints.iter().any(|declared| declared.is_same_as(taint))
    };
    let fact = tainted(node, |taint| taint.repels(&[]) && !is_expected(taint))?;
    let fix = "the pool does not declare it: list it under startupTaints if something removes it, else under taints";
    Some(Gap::new("UndeclaredTaintsExist", format!("{fact}; {fix}")))
}

fn tainted(node: &Node, is_wanted: impl Fn(&Taint) -> bool) -> Option<String> {
    let taints = node.taints.iter().filter(|taint| is_wanted(taint)).join(" and ");
    (!taints.is_empty()).then(|| format!("Node {} still has the taint {taints}", node.name))
}

pub(super) async fn initialize(cx: Arc<Context>, claim: Arc<NodeClaim>, node: Arc<Node>) -> Result<Duration> {
    let label = |node: &mut core::Node| drop(node.labels_mut().insert(keys::INITIALIZED.into(), "true".into()));
    if cx.api.update(&node.name, label).await?.is_none() || claim.is_initialized() {
        return Ok(Duration::from_secs(1));
    }
    let (consistency, now) = (consistency(&claim, &node), cx.now());
    let note = |claim: &mut api::NodeClaim| {
        set_condition(claim, Condition::met(INITIALIZED), now);
        set_condition(claim, consistency.clone(), now);
    };
    cx.api.edit_claim(&claim, note).await?;
    if !consistency.is_true() {
        cx.events.publish(Event::warning(Subject::claim(&claim), "FailedConsistencyCheck", consistency.message));
    }
    let took = elapsed(claim.created().unwrap_or(now), now);
    let has_gpu = if claim.label(tenon_catalog::labels::GPU_NAME).is_some() { "true" } else { "false" };
    cx.metrics.time(&STARTUP, &[("nodepool", claim.pool_name().unwrap_or_default()), ("gpu", has_gpu)], took);
    info!(nodeclaim = claim.name, node = node.name, seconds = took.as_secs(), "initialized");
    Ok(Duration::from_secs(1))
}

/// Fails if the Node has under nine tenths of what was estimated of a resource that its pods request.
fn consistency(claim: &NodeClaim, node: &Node) -> Condition {
    let short = claim.requests.iter().filter(|(_, requested)| *requested > 0).filter_map(|(name, _)| {
        let (expected, seen) = (claim.capacity.get(name), node.capacity.get(name));
        let spell = |amount| Resources::spell(name, amount);
        (seen < expected - expected / 10).then(|| format!("{name}: expected {}, seen {}", spell(expected), spell(seen)))
    });
    match short.collect::<Vec<_>>().as_slice() {
        [] => Condition::met(CONSISTENT_STATE_FOUND),
        short => Condition::failed(CONSISTENT_STATE_FOUND, "ConsistencyCheckFailed", short.join("; ")),
    }
}
