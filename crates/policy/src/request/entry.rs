//! What each step puts on record.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{
    Condition, ConditionStatus, keys,
    provisioning_request::{BOOKING_DETAIL, BOOKING_EXPIRED, FAILED, PROVISIONED, ZONE_DETAIL},
};
use tenon_model::{Attempt, Machine, RequestClass, Snapshot, gang::Obstacle};
use tenon_planner::gang::{Booking, Denial, Grant};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Unset where the attempt stays as it is.
    pub attempt: Option<Attempt>,
    /// Only a request has a status for this and the details. A group's pods get Events from the plan instead.
    pub condition: Condition,
    pub details: BTreeMap<String, String>,
    /// Nodes that must first get the label that the detail `Booking` names.
    pub to_label: Vec<String>,
}

impl Entry {
    fn new(attempt: Option<Attempt>, condition: Condition) -> Self {
        Self { attempt, condition, details: BTreeMap::new(), to_label: Vec::new() }
    }

    /// `claims` names the NodeClaims of the grants before this one.
    pub fn granted(booking: &Booking<'_>, grant: &Grant, claims: &[String]) -> Self {
        let attempt = Attempt {
            version: Attempt::VERSION,
            number: booking.attempt.number.saturating_add(1),
            stands: true,
            launches: grant.plan.nodes.len(),
            seats: grant.borrowed_seats(claims),
            summary: grant.summary(),
            unused: booking.attempt.unused,
            ..Attempt::default()
        };
        let condition = Condition::failed(PROVISIONED, "NodesStarting", attempt.describe(0));
        Self::new(Some(attempt), condition)
    }

    pub fn denied(booking: &Booking<'_>, denial: &Denial) -> Self {
        let is_final = match denial {
            Denial::Held(obstacle) => matches!(obstacle, Obstacle::InvalidRequest(_)),
            Denial::AwaitingProbe { .. } => false,
            Denial::NoRoom { .. } => booking.gang.request.is_some_and(|request| {
                request.class == Some(RequestClass::CheckCapacity)
                    && request.parameters.as_ref().is_ok_and(|it| it.no_retry)
            }),
        };
        let message = booking.with_setback(denial);
        let condition = match is_final {
            true => Condition::new(FAILED, ConditionStatus::True, denial.reason(), message),
            false => Condition::failed(PROVISIONED, denial.reason(), message),
        };
        Self::new(None, condition)
    }

    pub fn progress(booking: &Booking<'_>) -> Self {
        Self::new(None, Condition::failed(PROVISIONED, "NodesStarting", booking.progress()))
    }

    pub fn provisioned(snapshot: &Snapshot, booking: &Booking<'_>, now: Timestamp) -> Self {
        let Booking { gang, attempt, .. } = booking;
        let (reason, message) = match attempt.launches {
            0 => ("CapacityIsFound", "all pods fit on existing nodes".to_owned()),
            _ => ("CapacityIsProvisioned", format!("all new nodes are initialized: {}", attempt.summary)),
        };
        let stamped = gang.request.is_none().then(|| Attempt { provisioned: Some(now), ..attempt.clone() });
        let mut entry = Self::new(stamped, Condition::new(PROVISIONED, ConditionStatus::True, reason, message));

        let machines = || booking.members.iter().chain(&booking.borrowed).filter(|machine| !machine.is_deleting());
        let zone = machines().map(|machine| machine.label(keys::ZONE)).all_equal_value().ok().flatten();
        entry.details.extend(zone.map(|zone| (ZONE_DETAIL.to_owned(), zone.to_owned())));
        let is_atomic = gang.request.is_some_and(|request| request.class == Some(RequestClass::AtomicScaleUp));
        if let Some(label) = is_atomic.then(|| common_label(snapshot, booking)).flatten() {
            let lacks_it = |machine: &&Machine<'_>| machine.label(keys::BOOKED_FOR) != Some(label);
            entry.to_label = machines().filter(lacks_it).map(|machine| machine.name().to_owned()).collect();
            entry.details.insert(BOOKING_DETAIL.to_owned(), label.to_owned());
        }
        entry
    }

    pub fn given_up(booking: &Booking<'_>, cause: &str, now: Timestamp) -> Self {
        let Attempt { number, summary, .. } = &booking.attempt;
        let words = format!("attempt {number} ({summary}) was released: {cause}");
        let attempt = Attempt { stands: false, setback: Some((words.clone(), now)), ..booking.attempt.clone() };
        Self::new(Some(attempt), Condition::failed(PROVISIONED, "AttemptReleased", words))
    }

    pub fn expired(booking: &Booking<'_>) -> Self {
        let last = booking.gang.request.and_then(|request| request.object.condition(PROVISIONED));
        let message = format!("not provisioned in time: {}", last.map_or("", |condition| &condition.message));
        let attempt = Attempt { version: Attempt::VERSION, stands: false, ..booking.attempt.clone() };
        Self::new(Some(attempt), Condition::new(FAILED, ConditionStatus::True, "Expired", message))
    }

    pub fn booking_ended(booking: &Booking<'_>, now: Timestamp) -> Self {
        if booking.gang.request.is_some() {
            let message = "room that its pods have not taken is no longer held";
            let reason = "CapacityReservationTimeExpired";
            return Self::new(None, Condition::new(BOOKING_EXPIRED, ConditionStatus::True, reason, message));
        }
        let mut entry = Self::given_up(booking, "its scheduler did not use the room, so the next attempt waits", now);
        // Pods that come only after others have ended are not the scheduler's fault.
        if let Some(attempt) = entry.attempt.as_mut().filter(|_| booking.is_turned_down()) {
            attempt.unused = attempt.unused.saturating_add(1);
        }
        entry
    }
}

/// A value of the label `tenon.sh/booked-for` that all of a request's nodes can have.
///
/// The pods of other requests may select the value that a shared node has, so that one must stay, and this request takes
/// it too. With two such values there is none, and Kueue then leaves the label out of the pods' selector.
fn common_label<'a>(snapshot: &'a Snapshot, booking: &'a Booking<'_>) -> Option<&'a str> {
    let others = snapshot.provisioning_requests.values().filter(|other| other.key != booking.gang.id.key);
    let in_use: BTreeSet<_> = others.filter_map(|other| other.object.detail(BOOKING_DETAIL)).collect();
    let shared = booking.borrowed.iter().filter_map(|machine| in_use.get(machine.label(keys::BOOKED_FOR)?).copied());
    Some(shared.unique().at_most_one().ok()?.unwrap_or(&booking.gang.booking))
}
