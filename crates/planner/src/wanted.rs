//! Which pods need a node.

use tenon_api::keys;
use tenon_model::{Machine, Pod, Snapshot};

use crate::Options;

/// Whether a node is on its way out, so that its pods need room elsewhere.
pub(crate) fn is_leaving(machine: &Machine<'_>) -> bool {
    machine.is_deleting() || machine.node.is_some_and(|node| node.has_taint(keys::DISRUPTED_TAINT))
}

/// The pending pods, and those that will be pending again once they are evicted from a leaving node.
pub(crate) fn pods<'a>(snapshot: &'a Snapshot, options: &Options, machines: &[Machine<'a>]) -> Vec<&'a Pod> {
    let pending = snapshot.pods.pending().map(|pod| &**pod);
    let displaced = machines.iter().filter(|machine| is_leaving(machine)).flat_map(|machine| {
        let has_deadline = machine.claim.is_some_and(|claim| claim.annotation(keys::TERMINATION_TIMESTAMP).is_some());
        (snapshot.residents(machine).unfinished().iter().map(|pod| &**pod))
            .filter(move |pod| comes_back(pod) && (has_deadline || !can_never_leave(snapshot, pod)))
            .filter(|pod| !options.lingering.contains(&pod.key))
    });
    pending.filter(|pod| pod.unschedulable || !options.only_unschedulable).chain(displaced).collect()
}

/// A pod without an owner is simply gone once it is evicted.
pub(crate) fn comes_back(pod: &Pod) -> bool {
    pod.is_reschedulable() && pod.owner.is_some()
}

fn can_never_leave(snapshot: &Snapshot, pod: &Pod) -> bool {
    let mut budgets = snapshot.budgets_of(pod);
    let protected =
        pod.has_annotation(keys::DO_NOT_DISRUPT, "true") || pod.has_annotation(keys::SAFE_TO_EVICT, "false");
    pod.deletion.is_none()
        && (protected || budgets.next().is_some_and(|(_, b)| b.never_allows) || budgets.next().is_some())
}
