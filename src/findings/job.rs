//! What many pods wait for together: those of a workload, a gang, a ProvisioningRequest or a CapacityBuffer.

use itertools::Itertools;
use tenon_api::provisioning_request::{BOOKING_EXPIRED, FAILED, PROVISIONED};
use tenon_model::{CapacityBuffer, ObjectKey, Pod, ProvisioningRequest};
use tenon_planner::gang::{self, Booking, Bookings};

use super::{Explanation, View, node, pod};
use crate::output::words;

/// `None` if nothing in the cluster is of that object. Workloads themselves are not read.
pub(crate) fn explain(view: &View<'_>, kind: &str, key: &ObjectKey) -> Option<Explanation> {
    let (gangs, mut pods) = (view.snapshot.gangs(), tenon_manifest::pods_of(view.snapshot, kind, key));
    let named = gangs.iter().filter(|gang| gang.id.short_kind() == kind && gang.id.key == *key);
    let own = named.chain(pods.iter().filter_map(|pod| gangs.of(pod))).unique_by(|gang| &gang.id).collect_vec();
    if pods.is_empty() {
        pods = own.iter().flat_map(|gang| &gang.sets).flat_map(|set| &set.pods).map(|pod| &***pod).collect();
    }
    if pods.is_empty() && own.is_empty() {
        return None;
    }
    let (bound, waiting): (Vec<&Pod>, Vec<&Pod>) =
        pods.iter().filter(|pod| pod.is_active()).partition(|pod| pod.node_name.is_some());
    let count = format!("it has {} on nodes, and {} without", words::counted(bound.len(), "pod"), waiting.len());

    let verdicts = gang::plan(view.snapshot, view.catalog, &view.options()).gangs;
    if let Some((gang, verdict)) = own.iter().find_map(|gang| Some((gang, verdicts.get(&gang.id)?))) {
        let state = Explanation::new(verdict.reason, format!("{}: {}", gang.id, verdict.message));
        return Some(with_nodes(view, state, Bookings::of(view.snapshot).named(&gang.booking)).with([count]));
    }
    let decision = pod::plan_for(view, &waiting);
    let explain =
        |pod: &Pod| if pod.is_pending() { pod::pending(view, pod, &decision) } else { pod::explain(view, pod) };
    let mut causes =
        waiting.iter().map(|&pod| (pod, explain(pod))).unique_by(|(_, cause)| cause.reason.clone()).collect_vec();
    // A pod that gets no node at all matters more than one whose node is coming.
    causes.sort_by_key(|(pod, _)| decision.plan.unplaced.iter().all(|unplaced| unplaced.pod != pod.key));
    let mut causes = causes
        .into_iter()
        .map(|(pod, cause)| Explanation { summary: format!("Pod {}: {}", pod.key, cause.summary), ..cause });
    Some(match causes.next() {
        Some(first) => Explanation::because(count, first).with(causes.map(|other| other.summary)),
        None => Explanation::new("Bound", count),
    })
}

/// Adds what a booking's nodes wait for. The one that has waited longest gives the advice.
fn with_nodes(view: &View<'_>, mut state: Explanation, booking: Option<&Booking<'_>>) -> Explanation {
    const SHOWN: usize = 5;
    let claims = booking.iter().flat_map(|it| &it.members).filter_map(|it| it.claim);
    let starting = claims.filter(|claim| !claim.is_initialized()).sorted_by_key(|claim| claim.created());
    for (index, claim) in starting.take(SHOWN).enumerate() {
        let Explanation { summary, details, advice, .. } = node::explain_claim(view, claim);
        state.details.push(format!("NodeClaim {}: {summary} {}", claim.name, details.join(" ")));
        if index == 0 {
            state.advice = advice;
        }
    }
    state
}

pub(crate) fn explain_request(view: &View<'_>, request: &ProvisioningRequest) -> Explanation {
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
    // The controller's own answer comes first: it knows which zones have just sold out.
    let last = object.condition(PROVISIONED).map(|condition| Explanation::new(&condition.reason, &condition.message));
    let state = last.unwrap_or_else(|| match gang::answer(view.snapshot, view.catalog, &view.options(), request) {
        Ok(grant) => {
            Explanation::new("LaunchPending", format!("it has no answer yet, and fits on {}", grant.summary()))
        }
        Err(denial) => Explanation::new(denial.reason(), denial),
    });
    let bookings = Bookings::of(view.snapshot);
    let booking = bookings.named(&request.booking());
    let free = booking.iter().flat_map(|it| &it.free);
    let free = free.map(|(node, seats)| format!("{node} holds room for {}", words::counted(seats.iter().sum(), "pod")));
    with_nodes(view, state.with(free), booking)
}

pub(crate) fn explain_buffer(view: &View<'_>, buffer: &CapacityBuffer) -> Explanation {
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
