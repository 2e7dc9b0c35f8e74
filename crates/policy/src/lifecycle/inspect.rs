//! A node is initialized when it can run what it was bought for.

use std::{cell::OnceCell, sync::Arc};

use itertools::Itertools;
use tenon_api::{Condition, keys, nodeclaim::CONSISTENT_STATE_FOUND};
use tenon_catalog::Catalog;
use tenon_model::{Node, NodeClaim, Pod, Resources, Snapshot, Taint};
use tenon_planner::predict::Predictor;

use super::devices;
use crate::machine::is_work;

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
    predictor: OnceCell<Predictor<'a>>,
}

impl<'a> Inspector<'a> {
    pub fn new(snapshot: &'a Snapshot, catalog: &'a Catalog) -> Self {
        Self { snapshot, catalog, predictor: OnceCell::new() }
    }

    pub(super) fn predictor(&self) -> &Predictor<'a> {
        self.predictor.get_or_init(|| Predictor::new(self.snapshot, self.catalog))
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

/// Fails if the Node has under nine tenths of what was estimated of a resource that its pods request.
pub fn consistency(claim: &NodeClaim, node: &Node) -> Condition {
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
