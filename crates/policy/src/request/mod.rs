//! The next step for one gang, be it a ProvisioningRequest or a scheduler's group.
//!
//! `entry` says what each step puts on record, and `retries` when a gang that found no room is tried again.

mod entry;
mod retries;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tenon_api::{nodeclaim::LAUNCHED, provisioning_request::PROVISIONED};
use tenon_model::{Attempt, Machine, ProvisioningRequest};
use tenon_planner::{
    NewNode, Purpose,
    gang::{Booking, Bookings},
};

pub use self::{entry::Entry, retries::Retries};
use crate::{
    brake::{Brake, Wait},
    provision::Placements,
    time::{after, elapsed},
};

/// Enough for two types in each of three zones.
const ATTEMPTS_WITHOUT_A_PAUSE: u32 = 6;
/// The first and the longest pause after further attempts that failed.
const AFTER_FAILURE: (Duration, Duration) = (Duration::from_mins(1), Duration::from_mins(10));
/// The same, after a group has left its nodes empty. That was paid for, and whatever held it back may still do so.
const AFTER_DISUSE: (Duration, Duration) = (Duration::from_mins(30), Duration::from_hours(12));
/// How long a group's scheduler gets to use the room. A request says this itself.
const GROUP_BOOKING: Duration = Duration::from_mins(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Its scheduler has not turned it down, and may yet find it room.
    AwaitScheduler,
    /// Look for room, and buy what is lacking.
    Attempt,
    /// The attempt's nodes are starting.
    AwaitNodes,
    /// All are there.
    Confirm,
    /// The attempt cannot give the gang all its room, for this cause.
    GiveUp(String),
    /// The nodes of an attempt that was given up are being released. They count against limits until they have gone.
    Release,
    Pause(Duration),
    /// It is provisioned, and booked for this much longer.
    Hold(Duration),
    EndBooking,
    Expire,
}

pub fn decide(bookings: &Bookings<'_>, booking: &Booking<'_>, now: Timestamp) -> Step {
    let (request, attempt) = (booking.gang.request, &booking.attempt);
    let booked_for = match request.map(|request| &request.parameters) {
        // The attempt is what reports a bad parameter.
        Some(Err(_)) => return Step::Attempt,
        Some(Ok(parameters)) => parameters.booked_for,
        None => GROUP_BOOKING,
    };
    let shortfall = attempt.stands.then(|| shortfall(booking)).flatten();
    // A request that was provisioned stays so. A group can start again.
    if let Some(since) = booking.provisioned().filter(|_| request.is_some() || shortfall.is_none()) {
        let left = elapsed(now, after(since, booked_for));
        return if left.is_zero() { Step::EndBooking } else { Step::Hold(left) };
    }
    let is_ready = booking.claims().all(|claim| claim.is_initialized())
        && booking.borrowed.iter().all(|machine| bookings.is_ready(machine));
    match shortfall {
        None if attempt.stands && is_ready => Step::Confirm,
        _ if request.is_some_and(|request| is_overdue(request, booking, now)) => Step::Expire,
        Some(cause) => Step::GiveUp(cause),
        None if attempt.stands => Step::AwaitNodes,
        None if !booking.members.is_empty() => Step::Release,
        None if !booking.is_turned_down() => Step::AwaitScheduler,
        None => pause(attempt, now).map_or(Step::Attempt, Step::Pause),
    }
}

/// Why an attempt no longer has room for the whole gang.
fn shortfall(booking: &Booking<'_>) -> Option<String> {
    let free: usize = booking.free.values().flatten().sum();
    if booking.claims().count() < booking.attempt.launches {
        Some(cause_of_loss(booking).unwrap_or_else(|| "it did not get all its nodes".to_owned()))
    } else if booking.borrowed.len() < booking.attempt.seats.len() {
        Some("a node on which it had found room has gone".to_owned())
    } else {
        (booking.gang.request.is_none() && free < booking.lacking())
            .then(|| "it needs room for more pods now".to_owned())
    }
}

fn is_overdue(request: &ProvisioningRequest, booking: &Booking<'_>, now: Timestamp) -> bool {
    let valid_for = request.parameters.as_ref().map_or(Duration::MAX, |parameters| parameters.valid_for);
    // Kueue evicts a job whose request fails, running or not.
    let job_runs = booking.gang.pods().any(|pod| pod.node_name.is_some() && pod.is_active());
    // Even a request that is late from the start gets an answer once.
    let was_answered = request.object.condition(PROVISIONED).is_some();
    request.created().is_some_and(|created| elapsed(created, now) >= valid_for) && was_answered && !job_runs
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
    let doubled =
        |(first, longest): (Duration, Duration), times| first.saturating_mul(2u32.saturating_pow(times)).min(longest);
    let after_failure = attempt.number.checked_sub(ATTEMPTS_WITHOUT_A_PAUSE).map(|times| doubled(AFTER_FAILURE, times));
    let after_disuse = attempt.unused.checked_sub(1).map(|times| doubled(AFTER_DISUSE, times));
    Some(elapsed(now, after(*given_up, after_failure.max(after_disuse)?))).filter(|left| !left.is_zero())
}

/// Counts a gang's new nodes against the price limit on unproven images, and tells whether a group must wait because that
/// was reached before it. The limit never splits a gang. It does keep a hundred small groups from all trying a bad image.
pub fn awaits_proof(
    booking: &Booking<'_>,
    nodes: &[(&NewNode, Purpose)],
    brakes: &mut BTreeMap<String, Brake>,
    price_limit: f64,
) -> bool {
    for (index, (node, purpose)) in nodes.iter().enumerate() {
        let wait = brakes.get_mut(&node.pool).and_then(|brake| brake.admit(purpose, price_limit).err());
        if index == 0 && booking.gang.request.is_none() && matches!(wait, Some(Wait::Proof { .. })) {
            return true;
        }
    }
    false
}

/// How long a booked node waits for a gang's pods to be pointed at it, once the first exists.
const NOMINATION_GRACE: Duration = Duration::from_secs(5);

/// Whether a machine must stay cordoned for a gang. A pod that is not nominated could lose its seat to any other.
pub fn keeps_closed(placements: &Placements, bookings: &Bookings<'_>, machine: &Machine<'_>, now: Timestamp) -> bool {
    let Some(claim) = machine.claim.filter(|claim| claim.seats().is_some()) else { return false };
    let first_pod =
        || bookings.seated_on(claim).flat_map(|booking| booking.gang.pods()).filter_map(|pod| pod.created).min();
    bookings.is_closed(machine)
        || placements.pods_for(&claim.name).is_empty()
            && first_pod().is_some_and(|it| elapsed(it, now) < NOMINATION_GRACE)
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
        let bookings = Bookings::of(snapshot);
        decide(&bookings, bookings.named("u").unwrap(), now)
    }

    #[test]
    fn a_request_ends_with_all_its_nodes_or_none() {
        let standing = || json!({"version": 1, "number": 1, "stands": true, "launches": 2});
        let given_up = |number| json!({"version": 1, "number": number, "setback": ["sold out", START]});
        for (case, snapshot, minutes, expected) in [
            ("starting", cluster(standing(), "False", &["True", "Unknown"]), 1, Step::AwaitNodes),
            ("all there", cluster(standing(), "False", &["True", "True"]), 1, Step::Confirm),
            (
                "one lost, or never made",
                cluster(standing(), "False", &["True"]),
                1,
                Step::GiveUp("it did not get all its nodes".to_owned()),
            ),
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
