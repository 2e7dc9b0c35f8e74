//! Why a pod waits, and the same for the pods that a request or a buffer stands for.

use std::sync::Arc;

use tenon_api::provisioning_request::{BOOKING_EXPIRED, FAILED, PROVISIONED};
use tenon_model::{CapacityBuffer, Pod, ProvisioningRequest};
use tenon_planner::{
    NewNode, Placement,
    gang::{self, Bookings},
};
use tenon_policy::provision::Decision;

use super::{Explanation, View, node};
use crate::output::words;

pub(super) fn explain(view: &View<'_>, pod: &Pod) -> Explanation {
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
            let mut snapshot = view.snapshot.clone();
            snapshot.pods.insert(pod.key.clone(), Arc::new(Pod { unschedulable: true, ..pod.clone() }));
            let untried = "kube-scheduler has not turned it down yet, and Tenon acts only then";
            pending(view, pod, &view.decide(&snapshot)).with((!pod.unschedulable).then_some(untried))
        }
    }
}

fn pending(view: &View<'_>, pod: &Pod, decision: &Decision) -> Explanation {
    let holds = |node: &NewNode| node.pods.contains(&pod.key);
    if let Some(unplaced) = decision.plan.unplaced.iter().find(|unplaced| unplaced.pod == pod.key) {
        Explanation::new(unplaced.refusal.reason(), "no node can be launched for it").with([&unplaced.refusal])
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
        let starting = node::explain_claim(view, claim);
        let summary = format!("it waits for NodeClaim {}", claim.name);
        return Explanation::new(&starting.reason, summary).with([starting.summary]).with(starting.details);
    }
    let is_held = view.snapshot.nodes.get(&placement.name).is_some_and(|node| node.cordoned);
    let next = if is_held { "which Tenon is about to uncordon" } else { "where kube-scheduler should bind it" };
    Explanation::new("FitsExistingNode", format!("it fits on Node {}, {next}", placement.name))
}

pub(super) fn explain_request(view: &View<'_>, request: &ProvisioningRequest) -> Explanation {
    let object = &request.object;
    if request.class.is_none() {
        return Explanation::new(
            "OtherClass",
            format!("Tenon leaves it alone: its class is {}", object.spec.provisioning_class_name),
        );
    }
    if let Some(end) =
        [FAILED, BOOKING_EXPIRED].into_iter().filter_map(|it| object.condition(it)).find(|it| it.is_true())
    {
        return Explanation::new(&end.reason, format!("{}: {}", end.type_, end.message));
    }
    let bookings = Bookings::of(view.snapshot);
    let booking = bookings.named(&request.booking());
    if let Some(condition) = object.condition(PROVISIONED).filter(|_| request.attempt.stands) {
        let free = booking
            .iter()
            .flat_map(|it| &it.free)
            .map(|(node, seats)| format!("{node} holds room for {}", words::counted(seats.iter().sum(), "pod")));
        let starting =
            booking.iter().flat_map(|it| &it.members).filter_map(|it| it.claim).filter(|it| !it.is_initialized());
        let starting =
            starting.map(|claim| format!("NodeClaim {}: {}", claim.name, node::explain_claim(view, claim).summary));
        return Explanation::new(&condition.reason, &condition.message).with(free).with(starting);
    }
    // The controller's own answer comes first: it knows which zones have just sold out.
    let last = object.condition(PROVISIONED).map(|condition| Explanation::new(&condition.reason, &condition.message));
    last.unwrap_or_else(|| match gang::answer(view.snapshot, view.catalog, &view.options(), request) {
        Ok(grant) => {
            Explanation::new("LaunchPending", format!("it has no answer yet, and fits on {}", grant.summary()))
        }
        Err(denial) => Explanation::new(denial.reason(), denial),
    })
}

pub(super) fn explain_buffer(view: &View<'_>, buffer: &CapacityBuffer) -> Explanation {
    let Some(headroom) = view.decide(view.snapshot).buffers.remove(&buffer.key) else {
        return Explanation::new(
            "NotServed",
            "Tenon leaves it alone: it has another strategy, or the feature gate is off",
        );
    };
    let reason = match (&headroom.unresolved, &headroom.refusal) {
        (Some(cause), _) => cause.reason(),
        (None, Some(refusal)) => refusal.reason(),
        (None, None) if headroom.ready < headroom.wanted => "RequiresNewCapacity",
        (None, None) => "FitsExistingCapacity",
    };
    Explanation::new(reason, &headroom).with(headroom.hosts.iter().map(|host| format!("some of it is on {host}")))
}
