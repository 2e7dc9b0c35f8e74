//! Lets pods onto a plan's nodes in the plan's order.
//!
//! kube-scheduler does not know the plan, and will put a small pod on the node that was bought for a large one. So where
//! that can happen, a node is cordoned as it registers, and opened once the nodes before it have filled and its own
//! pods have been nominated to it. DaemonSets tolerate a cordon, so drivers start meanwhile.
//!
//! `queue` lines up the nodes of plans, `turn` says which are due, and `handover` orders the replacements of moves. `binding`
//! is the exception, for the pods that this cannot lead to their nodes.
//!
//! All that this needs is on the Node and its NodeClaim, so a restart carries on where the crash left off.

mod binding;
mod handover;
mod queue;
pub(crate) mod room;
mod turn;

use jiff::Timestamp;
use tenon_model::{Closure, Node, ObjectKey, Snapshot};

pub use self::{
    handover::{Handovers, Replacement, Step},
    queue::{Queue, Turns},
};
use crate::provision::Placements;

/// All that the order of opening goes by.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub placements: &'a Placements,
    pub now: Timestamp,
}

fn is_held(node: &Node) -> bool {
    node.is_closed_for(Closure::Turn)
}

/// Which of the pods that are planned for a node to nominate to it.
///
/// A nomination keeps a pod's CPU and memory free but not its devices. For a lone pod with claims it would gain little,
/// and keep the node from an equal pod that is tried first.
pub fn nominees(snapshot: &Snapshot, planned: &[ObjectKey]) -> Vec<ObjectKey> {
    let mut pods = planned.to_vec();
    let is_alone = pods.len() == 1;
    pods.retain(|key| {
        snapshot.pods.get(key).is_some_and(|pod| pod.is_pending() && (!is_alone || pod.shape.claims.is_empty()))
    });
    pods
}
