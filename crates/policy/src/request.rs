//! The next step for one ProvisioningRequest.

use std::time::Duration;

use jiff::Timestamp;
use tenon_api::{nodeclaim::LAUNCHED, provisioning_request::PROVISIONED};
use tenon_model::{Attempt, Machine};
use tenon_planner::gang::{Booking, Bookings};

use crate::{
    provision::Placements,
    time::{after, elapsed},
};

/// Enough for two types in each of three zones.
const ATTEMPTS_WITHOUT_A_PAUSE: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_mins(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Look for room, and buy what is lacking.
    Attempt,
    /// The attempt's nodes are starting.
    AwaitNodes {
        initialized: usize,
    },
    /// All are there.
    Confirm,
    /// A node was lost or never came. The words say why, if that can still be seen.
    GiveUp(Option<String>),
    /// Delete the nodes of an attempt that was given up. They count against limits and quotas until they have gone.
    Release,
    Pause(Duration),
    /// It is provisioned, and booked for this much longer.
    Hold(Duration),
    EndBooking,
    Expire,
}

pub fn decide(booking: &Booking<'_>, now: Timestamp) -> Step {
    let (request, attempt) = (booking.request, &booking.request.attempt);
    // The attempt is what reports a bad parameter.
    let Ok(parameters) = &request.parameters else { return Step::Attempt };
    if let Some(provisioned) = request.object.condition(PROVISIONED).filter(|condition| condition.is_true()) {
        let left = elapsed(now, after(provisioned.since(), parameters.booked_for));
        return if left.is_zero() { Step::EndBooking } else { Step::Hold(left) };
    }
    // Kueue evicts a job whose request fails, running or not.
    let job_runs = booking.consumers.iter().any(|pod| pod.node_name.is_some() && pod.is_active());
    let is_late = request.created().is_some_and(|created| elapsed(created, now) >= parameters.valid_for);

    let claims = || booking.members.iter().filter(|it| !it.is_deleting()).filter_map(|it| it.claim);
    let initialized = claims().filter(|claim| claim.is_initialized()).count();
    match attempt.stands {
        true if initialized >= attempt.launches => Step::Confirm,
        _ if is_late && !job_runs && attempt_was_made(booking) => Step::Expire,
        true if claims().count() < attempt.launches => Step::GiveUp(cause_of_loss(booking)),
        true => Step::AwaitNodes { initialized },
        false if !booking.members.is_empty() => Step::Release,
        false => pause(attempt, now).map_or(Step::Attempt, Step::Pause),
    }
}

/// Even a request that is late from the start gets an answer once.
fn attempt_was_made(booking: &Booking<'_>) -> bool {
    booking.request.object.condition(PROVISIONED).is_some()
}

fn cause_of_loss(booking: &Booking<'_>) -> Option<String> {
    let lost = booking.members.iter().filter(|machine| machine.is_deleting()).filter_map(|machine| machine.claim);
    let stages = [LAUNCHED, tenon_api::nodeclaim::REGISTERED, tenon_api::nodeclaim::INITIALIZED];
    let unmet = lost.filter_map(|claim| stages.iter().filter_map(|it| claim.condition(it)).find(|it| !it.is_true()));
    unmet.map(|condition| condition.message.clone()).find(|message| !message.is_empty())
}

/// What is left of the wait after the latest setback.
fn pause(attempt: &Attempt, now: Timestamp) -> Option<Duration> {
    let (_, given_up) = attempt.setback.as_ref()?;
    let doublings = attempt.number.checked_sub(ATTEMPTS_WITHOUT_A_PAUSE)?;
    let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_PAUSE);
    Some(elapsed(now, after(*given_up, pause))).filter(|left| !left.is_zero())
}

/// How long a booked node waits for the request's pods to be pointed at it, once the first exists.
const NOMINATION_GRACE: Duration = Duration::from_secs(5);

/// Whether a machine must stay cordoned for a request. A pod that is not nominated could lose its seat to any other.
pub fn keeps_closed(placements: &Placements, bookings: &Bookings<'_>, machine: &Machine<'_>, now: Timestamp) -> bool {
    let Some((claim, (name, _))) = machine.claim.and_then(|claim| Some((claim, claim.seats()?))) else { return false };
    let first_pod = bookings.named(name).and_then(|booking| booking.consumers.iter().filter_map(|it| it.created).min());
    let awaits_nomination = first_pod.is_some_and(|created| elapsed(created, now) < NOMINATION_GRACE)
        && placements.pods_for(&claim.name).is_empty();
    bookings.is_closed(machine) || awaits_nomination
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenon_model::{NodeClaim, Pod, ProvisioningRequest, Snapshot, Stored};
    use tenon_planner::gang::Bookings;

    use super::*;

    const START: &str = "2026-01-01T00:00:00Z";

    fn add<T: Stored<Source: serde::de::DeserializeOwned>>(snapshot: &mut Snapshot, object: Value) {
        let key = tenon_model::Key::of(&serde_json::from_value(object["metadata"].clone()).unwrap());
        snapshot.insert(key, T::convert(&serde_json::from_value(object).unwrap()).unwrap());
    }

    fn condition(kind: &str, status: &str) -> Value {
        json!({"type": kind, "status": status, "lastTransitionTime": START})
    }

    /// A request for two nodes, valid for an hour. `members` says of each NodeClaim whether it is initialized.
    fn cluster(attempt: Value, provisioned: &str, members: &[&str]) -> Snapshot {
        let mut snapshot = Snapshot::default();
        add::<ProvisioningRequest>(
            &mut snapshot,
            json!({
                "metadata": {"name": "job", "uid": "u", "creationTimestamp": START,
                    "annotations": {"tenon.sh/attempt": attempt.to_string()}},
                "spec": {"provisioningClassName": "best-effort-atomic-scale-up.autoscaling.x-k8s.io", "podSets": [],
                    "parameters": {"ValidUntilSeconds": "3600"}},
                "status": {"conditions": [condition("Provisioned", provisioned)]},
            }),
        );
        for (index, initialized) in members.iter().enumerate() {
            add::<NodeClaim>(
                &mut snapshot,
                json!({
                    "metadata": {"name": format!("gpu-{index}"), "labels": {"tenon.sh/booked-for": "u"},
                        "annotations": {"tenon.sh/seats": "1"}},
                    "spec": {"nodeClassRef": {"group": "g", "kind": "k", "name": "n"}, "requirements": []},
                    "status": {"conditions": [condition("Initialized", initialized)]},
                }),
            );
        }
        snapshot
    }

    fn step(snapshot: &Snapshot, minutes: u64) -> Step {
        let now = after(START.parse().unwrap(), Duration::from_mins(minutes));
        decide(Bookings::of(snapshot).named("u").unwrap(), now)
    }

    #[test]
    fn a_request_ends_with_all_its_nodes_or_none() {
        let standing = || json!({"version": 1, "number": 1, "stands": true, "launches": 2});
        let given_up = |number| json!({"version": 1, "number": number, "setback": ["sold out", START]});
        for (case, snapshot, minutes, expected) in [
            ("starting", cluster(standing(), "False", &["True", "Unknown"]), 1, Step::AwaitNodes { initialized: 1 }),
            ("all there", cluster(standing(), "False", &["True", "True"]), 1, Step::Confirm),
            ("one lost, or never made", cluster(standing(), "False", &["True"]), 1, Step::GiveUp(None)),
            ("the rest", cluster(given_up(1), "False", &["True"]), 1, Step::Release),
            ("the next zone", cluster(given_up(1), "False", &[]), 0, Step::Attempt),
            ("many setbacks", cluster(given_up(8), "False", &[]), 1, Step::Pause(Duration::from_mins(3))),
            ("late", cluster(standing(), "False", &["True", "Unknown"]), 60, Step::Expire),
            ("booked", cluster(standing(), "True", &[]), 4, Step::Hold(Duration::from_mins(6))),
            ("provisioned long ago", cluster(standing(), "True", &[]), 99, Step::EndBooking),
        ] {
            assert_eq!(step(&snapshot, minutes), expected, "{case}");
        }
    }

    #[test]
    fn a_request_whose_job_runs_never_fails() {
        let mut snapshot = cluster(json!({}), "False", &[]);
        assert_eq!(step(&snapshot, 60), Step::Expire);
        add::<Pod>(
            &mut snapshot,
            json!({
                "metadata": {"name": "worker", "annotations": {"autoscaling.x-k8s.io/consume-provisioning-request": "job"}},
                "spec": {"nodeName": "elsewhere", "containers": []},
            }),
        );
        assert_eq!(step(&snapshot, 60), Step::Attempt);
    }
}
