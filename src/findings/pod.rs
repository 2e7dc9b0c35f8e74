//! Why a pod waits.

use std::sync::Arc;

use tenon_model::Pod;
use tenon_planner::{NewNode, Placement};
use tenon_policy::provision::Decision;

use super::{Explanation, View, advice, node};
use crate::output::words;

pub(crate) fn explain(view: &View<'_>, pod: &Pod) -> Explanation {
    match &pod.node_name {
        _ if pod.is_finished() => Explanation::new("Finished", "it has finished, and needs no node"),
        _ if pod.deletion.is_some() => Explanation::new("Terminating", "it is being deleted"),
        Some(node) => Explanation::new("Bound", format!("it is bound to Node {node}, and waits for no other")).with(
            pod.waiting.iter().map(|it| format!("container {} waits: {} {}", it.container, it.reason, it.message)),
        ),
        None if pod.gated => {
            Explanation::new("SchedulingGated", "it has a scheduling gate, so nothing is launched for it")
        }
        None if pod.belongs_to_node() => Explanation::new("DaemonPod", "no node is launched for a DaemonSet's pod"),
        None => {
            let untried = "kube-scheduler has not turned it down yet, and Tenon acts only then";
            pending(view, pod, &plan_for(view, &[pod])).with((!pod.unschedulable).then_some(untried))
        }
    }
}

/// The plan, once kube-scheduler has turned these pods down.
pub(super) fn plan_for(view: &View<'_>, pods: &[&Pod]) -> Decision {
    let mut snapshot = view.snapshot.clone();
    snapshot.pods.extend(pods.iter().map(|&pod| Arc::new(Pod { unschedulable: true, ..pod.clone() })));
    view.decide(&snapshot)
}

pub(super) fn pending(view: &View<'_>, pod: &Pod, decision: &Decision) -> Explanation {
    let holds = |node: &NewNode| node.pods.contains(&pod.key);
    if let Some(unplaced) = decision.plan.unplaced.iter().find(|unplaced| unplaced.pod == pod.key) {
        let refusal = &unplaced.refusal;
        let explanation = Explanation::new(refusal.reason(), "no node can be launched for it").with([refusal]);
        // Where real nodes have proved a profile wrong, the limit or the size that then stops the pod is not the cause.
        match refusal.note.as_ref().filter(|note| note.contains("DeviceProfile")) {
            Some(_) => Explanation { advice: advice::for_reason("DeviceProfileContradicted"), ..explanation },
            None => explanation,
        }
    } else if let Some(placement) = decision.plan.existing.iter().find(|placement| placement.pods.contains(&pod.key)) {
        placed(view, placement)
    } else if let Some((node, wait)) = decision.deferred.iter().find(|(node, _)| holds(node)) {
        Explanation::new("LaunchDeferred", format!("it will get {}, but not yet: {wait}", purchase(node)))
    } else if let Some((node, _)) = decision.launches.iter().find(|(node, _)| holds(node)) {
        Explanation::new("LaunchPending", format!("it needs {}, which has not been launched yet", purchase(node)))
    } else {
        Explanation::new("NotPlanned", "no plan includes it")
    }
}

fn purchase(node: &NewNode) -> String {
    let choice = &node.choice;
    let price = words::hourly(choice.price);
    format!(
        "a {} from pool {} ({} in {}, {price} an hour)",
        choice.instance_type, node.pool, choice.capacity_type, choice.zone
    )
}

fn placed(view: &View<'_>, placement: &Placement) -> Explanation {
    let claim = placement.claim.as_ref().and_then(|name| view.snapshot.node_claims.get(name));
    if let Some(claim) = claim.filter(|claim| !claim.is_initialized()) {
        return Explanation::because(
            format!("it waits for NodeClaim {}", claim.name),
            node::explain_claim(view, claim),
        );
    }
    let is_held = view.snapshot.nodes.get(&placement.name).is_some_and(|node| node.cordoned);
    let next = if is_held { "which Tenon is about to uncordon" } else { "where kube-scheduler should bind it" };
    Explanation::new("FitsExistingNode", format!("it fits on Node {}, {next}", placement.name))
}
