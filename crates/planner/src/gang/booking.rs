//! The room that is booked for each gang, less what its pods have taken.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_api::provisioning_request::PROVISIONED;
use tenon_model::{
    Attempt, Closure, Gang, Machine, NodeClaim, Pod, Seats, Snapshot,
    gang::{Obstacle, PodSet},
};

use super::minimum::Minimum;

/// A gang, and what it holds.
pub struct Booking<'a> {
    pub gang: Gang<'a>,
    pub attempt: Attempt,
    /// The machines that were launched for it, those on their way out included.
    pub members: Vec<Machine<'a>>,
    /// The other machines on which its attempt has seats, as far as they are still there.
    pub borrowed: Vec<Machine<'a>>,
    /// The seats that no pod has taken yet, by the name of their machine. None is listed without one.
    pub free: BTreeMap<String, Seats>,
    pub(super) minimum: Minimum<'a>,
}

#[derive(Default)]
pub struct Bookings<'a> {
    /// The oldest first.
    all: Vec<Booking<'a>>,
    by_name: FxHashMap<String, usize>,
    /// By NodeClaim: the standing bookings that have borrowed seats on it.
    borrowers: FxHashMap<&'a str, Vec<usize>>,
}

impl<'a> Bookings<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let all: Vec<_> = snapshot.gangs().into_vec().into_iter().map(|gang| Booking::new(snapshot, gang)).collect();
        let by_name = all.iter().map(|booking| booking.gang.booking.clone()).zip(0..).collect();
        let mut bookings = Self { all, by_name, borrowers: FxHashMap::default() };
        if bookings.all.is_empty() {
            return bookings;
        }
        let mut machines = FxHashMap::default();
        for machine in snapshot.machines() {
            machines.extend(machine.claim.map(|claim| (claim.name.as_str(), machine)));
            machines.insert(machine.name(), machine);
            let Some((name, seats)) = machine.claim.and_then(NodeClaim::seats) else { continue };
            if let Some(&index) = bookings.by_name.get(name) {
                bookings.all[index].add_member(machine, seats);
            }
        }
        for (index, booking) in bookings.all.iter_mut().enumerate() {
            if !booking.stands() {
                booking.free.clear();
                continue;
            }
            for (name, seats) in &booking.attempt.seats {
                if let Some(machine) = machines.get(name.as_str()).filter(|machine| !machine.is_deleting()) {
                    booking.borrowed.push(*machine);
                    booking.free.insert(machine.name().to_owned(), seats.clone());
                    machine
                        .claim
                        .iter()
                        .for_each(|claim| bookings.borrowers.entry(&claim.name).or_default().push(index));
                }
            }
            booking.seat_bound_pods();
        }
        bookings
    }

    /// Every gang, whether or not it wants room.
    pub fn all(&self) -> &[Booking<'a>] {
        &self.all
    }

    /// Those that wait for room or hold some.
    pub fn iter(&self) -> impl Iterator<Item = &Booking<'a>> {
        self.all.iter().filter(|booking| booking.is_live())
    }

    /// The live booking whose nodes carry this label.
    pub fn named(&self, booking: &str) -> Option<&Booking<'a>> {
        self.all.get(*self.by_name.get(booking)?).filter(|booking| booking.is_live())
    }

    /// The live booking that a NodeClaim was launched for.
    pub fn of_claim(&self, claim: &NodeClaim) -> Option<&Booking<'a>> {
        self.named(claim.seats()?.0)
    }

    /// Whether a gang has seats on a NodeClaim that was not launched for it.
    pub fn is_borrowed(&self, claim: &NodeClaim) -> bool {
        self.borrowers.contains_key(claim.name.as_str())
    }

    /// The booking that a NodeClaim was launched for, and those that share it.
    pub fn seated_on(&self, claim: &NodeClaim) -> impl Iterator<Item = &Booking<'a>> {
        let borrowers = self.borrowers.get(claim.name.as_str()).into_iter().flatten();
        self.of_claim(claim).into_iter().chain(borrowers.map(|&index| &self.all[index]))
    }

    /// Whether a machine must stay cordoned: it was launched for a gang, and none with a seat there is ready to take it.
    pub fn is_closed(&self, machine: &Machine<'_>) -> bool {
        machine.claim.is_some_and(|claim| claim.seats().is_some() && !self.seated_on(claim).any(Booking::is_open))
    }

    /// Whether a borrowed machine can take pods, or will as soon as they exist.
    pub fn is_ready(&self, machine: &Machine<'_>) -> bool {
        machine.claim.is_none_or(|claim| {
            claim.is_initialized() && self.of_claim(claim).is_none_or(|owner| owner.provisioned().is_some())
        })
    }
}

/// Whether a machine that was launched for a gang has yet to open.
pub(super) fn is_unopened(machine: &Machine<'_>) -> bool {
    let is_open = machine.node.is_some_and(|node| !node.is_closed_for(Closure::Turn));
    machine.claim.is_some_and(|claim| claim.seats().is_some() && !(is_open && claim.is_initialized()))
}

impl<'a> Booking<'a> {
    fn new(snapshot: &Snapshot, mut gang: Gang<'a>) -> Self {
        let minimum = Minimum::of(&gang);
        if minimum.unknown > 0 {
            gang.obstacle.get_or_insert(Obstacle::Incomplete { minimum: gang.minimum, lacking: minimum.unknown });
        }
        let remembered = || snapshot.gangs.attempts.get(&gang.booking).map(Arc::as_ref);
        let attempt = gang.request.map(|request| &request.attempt).or_else(remembered).cloned().unwrap_or_default();
        Self { gang, attempt, members: Vec::new(), borrowed: Vec::new(), free: BTreeMap::new(), minimum }
    }

    fn add_member(&mut self, machine: Machine<'a>, seats: Seats) {
        if self.gang.request.is_none() {
            let recorded = machine.claim.and_then(NodeClaim::attempt);
            if let Some(later) = recorded.filter(|recorded| recorded.number > self.attempt.number) {
                self.attempt = later;
            }
            // Its pods may take hours to drain, and the next attempt must not wait for that.
            if machine.is_deleting() && !is_unopened(&machine) {
                return;
            }
        }
        self.members.push(machine);
        self.free.extend((!machine.is_deleting()).then(|| (machine.name().to_owned(), seats)));
    }

    /// It waits for room, or holds some.
    pub fn is_live(&self) -> bool {
        if let Some(request) = self.gang.request {
            return request.is_live();
        }
        let has_waiting_pods = self.minimum.pods().next().is_some();
        self.gang.obstacle.is_none()
            && self.lacking() > 0
            && (has_waiting_pods || self.gang.awaits_room || self.provisioned().is_some())
    }

    /// Whether its scheduler has found no room for it. One pod says so for all: Volcano marks only those that fit nowhere.
    pub fn is_turned_down(&self) -> bool {
        let mut waiting = self.gang.pods().chain(self.gang.covered.iter().copied()).filter(|pod| pod.is_pending());
        self.gang.awaits_room || waiting.any(|pod| pod.unschedulable)
    }

    /// Its attempt holds room.
    pub fn stands(&self) -> bool {
        self.attempt.stands && self.is_live()
    }

    /// Since when it has had all its room.
    pub fn provisioned(&self) -> Option<Timestamp> {
        match self.gang.request {
            Some(request) => request.object.condition(PROVISIONED).filter(|it| it.is_true()).map(|it| it.since()),
            None => self.attempt.provisioned.filter(|_| self.attempt.stands),
        }
    }

    /// How many pods of its minimum have no node. For a request, all that it asks for.
    pub fn lacking(&self) -> usize {
        self.minimum.count()
    }

    /// The NodeClaims that were launched for it and are not being deleted.
    pub fn claims(&self) -> impl Iterator<Item = &'a NodeClaim> {
        self.members.iter().filter(|machine| !machine.is_deleting()).filter_map(|machine| machine.claim)
    }

    /// Whether its minimum runs or has its room, so that its other pods plan like any.
    pub(super) fn has_its_minimum(&self) -> bool {
        self.gang.obstacle.is_none() && (self.lacking() == 0 || self.provisioned().is_some())
    }

    fn is_open(&self) -> bool {
        let holds_nodes = self.gang.request.is_some_and(|it| it.parameters.as_ref().is_ok_and(|it| it.hold_nodes));
        self.provisioned().is_some() && !(holds_nodes && self.gang.pods().next().is_none())
    }

    /// Each bound pod takes a seat: on its own node if it can, else the last that is left, since it needs that no more.
    fn seat_bound_pods(&mut self) {
        let sets = &self.gang.sets;
        let bound = sets.iter().enumerate().flat_map(|(index, set)| set.pods.iter().map(move |pod| (index, pod)));
        let bound = bound.filter_map(|(set, pod)| Some((set, pod, pod.node_name.as_ref()?)));
        // The attempt has no seats for the pods that had a node before it.
        let seats: usize = self.free.values().flatten().sum();
        let newcomers =
            if self.gang.request.is_some() { usize::MAX } else { seats.saturating_sub(self.minimum.count()) };
        let mut elsewhere = Vec::new();
        for (set, pod, node) in bound.sorted_by_key(|(_, pod, _)| Reverse(pod.bound_at)).take(newcomers) {
            if !self.free.get_mut(node).is_some_and(|seats| take_seat(seats, sets, set, pod)) {
                // A pod that has ended may have a successor, which must not take a second seat.
                elsewhere.extend(pod.is_active().then_some((set, pod)));
            }
        }
        for (set, pod) in elsewhere {
            self.free.values_mut().rev().any(|seats| take_seat(seats, sets, set, pod));
        }
        self.free.retain(|_, seats| seats.iter().any(|count| *count > 0));
    }
}

/// A seat of the pod's own set, or of one whose pods are like it.
pub(super) fn take_seat(seats: &mut Seats, sets: &[PodSet<'_>], own: usize, pod: &Pod) -> bool {
    let mut suitable = std::iter::once(own).chain(sets.iter().positions(|set| set.resembles(pod)));
    let set = suitable.find(|&set| seats.get(set).is_some_and(|count| *count > 0));
    set.map(|set| seats[set] -= 1).is_some()
}
