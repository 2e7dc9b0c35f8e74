//! Lines up the nodes that plans have bought, and finds those whose turn it is to open.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tenon_api::nodeclaim::{INITIALIZED, REGISTERED};
use tenon_model::{Machine, ObjectKey, Pod, PodShape, Snapshot};
use tenon_planner::{Opening, Purpose, gang::Bookings};

use super::{
    View,
    binding::Bindings,
    is_held,
    turn::{FirstTurns, Place, State, due},
};
use crate::{
    machine::{is_starting, work_on},
    request::keeps_closed,
    time::{after, elapsed},
};

/// An open node may take this part of a hold to fill before the next opens anyway. kube-scheduler backs off for up to ten
/// seconds from a pod that it has often turned down.
const FILLS_PER_HOLD: u32 = 3;
/// A plan that is made this long after a node opened sees what the scheduler has put there.
const BINDING_TIME: Duration = Duration::from_millis(300);
/// How long a booked node may take to get its pod, and how long the scheduler is then given to try the other pods.
const BOOKED_FILL: Duration = Duration::from_secs(3);
const SCHEDULER_LULL: Duration = Duration::from_millis(500);

/// What is due while some nodes are held.
#[derive(Default)]
pub struct Turns<'a> {
    /// Each node to open now, with the pods that are planned for it.
    pub open: Vec<(&'a str, &'a [ObjectKey])>,
    /// Each node that stays closed while pods are bound to it, with those.
    pub bind: Vec<(&'a str, Vec<Arc<Pod>>)>,
    /// A node lacks its pods, and the next plan may show where they went.
    pub is_filling: bool,
    /// A node opens within a moment.
    pub is_pacing: bool,
}

#[derive(Default)]
pub struct Queue {
    /// When each NodeClaim was last seen starting or held, for as long as it may be filling.
    last_closed: HashMap<String, Timestamp>,
    /// The booked node that opened last against rivals, when it did, and when it was last seen empty.
    last_booked: Option<(String, Timestamp, Timestamp)>,
}

impl Queue {
    /// Deals with all nodes but `others`. `None` if none of them is held.
    pub fn turns<'a>(&mut self, view: &View<'a>, others: &HashSet<&str>, hold: Duration) -> Option<Turns<'a>> {
        let View { snapshot, placements, now, .. } = *view;
        self.last_closed.retain(|_, at| elapsed(*at, now) < hold / FILLS_PER_HOLD);
        if !snapshot
            .nodes
            .values()
            .any(|node| is_held(node) && node.deletion.is_none() && !others.contains(&*node.name))
        {
            return None;
        }
        let bookings = Bookings::of(snapshot);
        let machines = snapshot.machines().into_iter().filter(|it| !it.is_deleting() && !others.contains(it.name()));
        let machines = machines.filter(|machine| !keeps_closed(placements, &bookings, machine, now));
        let mut shapes = Shapes { snapshot, digests: HashMap::new(), first_turns: OnceCell::new() };
        let mut queue: Vec<_> = machines.filter_map(|machine| self.place(view, &mut shapes, machine)).collect();
        queue.sort_by_key(|place| (place.purpose.planned, place.purpose.rank));
        let has_rivals = snapshot.pods.pending().any(|pod| pod.request().is_none());
        let Bindings { due: bind, awaited_on, needs_plan } = Bindings::of(view, &queue);
        let mut turns = Turns { is_pacing: !bind.is_empty(), bind, ..Turns::default() };
        let is_pressed = queue.iter().any(|place| place.is_pressed(hold));
        for place in due(&queue, hold).into_iter().filter(|place| is_pressed || !awaited_on.contains(place.node)) {
            // A group's scheduler binds nothing until all its nodes are open, so those cannot go one by one.
            let booking = place.claim.and_then(|claim| bookings.of_claim(snapshot.node_claims.get(claim)?));
            let is_booked = booking.is_some_and(|booking| booking.gang.request.is_some());
            if is_booked && has_rivals && !self.takes_turn(view, place.node) {
                turns.is_pacing = true;
                continue;
            }
            turns.open.push((place.node, place.claim.map(|claim| placements.pods_for(claim)).unwrap_or_default()));
        }
        Some(Turns { is_filling: needs_plan || queue.iter().any(|it| matches!(it.state, State::Filling)), ..turns })
    }

    /// Each opening makes the scheduler try every waiting pod, and it drops the nomination of one whose node is still
    /// closed. So while other pods wait too, a booked node opens only once the last has its pod and those tries are over.
    fn takes_turn(&mut self, view: &View<'_>, node: &str) -> bool {
        let now = view.now;
        if let Some((last, opened, seen_empty)) = &mut self.last_booked {
            if elapsed(*opened, now) < BOOKED_FILL && work_on(view.snapshot, last).next().is_none() {
                *seen_empty = now;
            }
            if elapsed(*seen_empty, now) < SCHEDULER_LULL {
                return false;
            }
        }
        self.last_booked = Some((node.to_owned(), now, now));
        true
    }

    /// `None` for a machine that neither waits nor is waited for.
    fn place<'a>(&mut self, view: &View<'_>, shapes: &mut Shapes<'_>, machine: Machine<'a>) -> Option<Place<'a>> {
        let View { placements, now, .. } = *view;
        let (claim, node) = (machine.claim, machine.name());
        let is_held = machine.node.is_some_and(is_held);
        let is_starting = claim.is_some_and(is_starting);
        if is_held || is_starting {
            self.last_closed.extend(claim.map(|claim| (claim.name.clone(), now)));
        } else if !self.last_closed.contains_key(&claim?.name) {
            return None;
        }
        let since = |stage| Some(elapsed(claim?.condition(stage).filter(|it| it.is_true())?.since(), now));
        let bought_for = claim.and_then(Purpose::of).unwrap_or_default();
        let awaited = claim.map(|claim| placements.pods_for(&claim.name)).unwrap_or_default();
        let reassigned = shapes.reassigned(&bought_for, awaited);
        let (is_reassigned, purpose) = (reassigned.is_some(), reassigned.unwrap_or(bought_for));
        let mut is_filled = || {
            let own = work_on(view.snapshot, node).filter(|pod| purpose.shapes.contains(shapes.digest(pod)));
            let opened = claim.and_then(|claim| self.last_closed.get(&claim.name));
            own.count() >= purpose.pods
                || awaited.is_empty() && opened.is_some_and(|at| after(*at, BINDING_TIME) <= placements.as_of)
        };
        let state = match (is_held, is_starting) {
            (true, true) => State::Booting(since(REGISTERED).unwrap_or_default()),
            (true, false) => State::Ready(since(INITIALIZED).unwrap_or(Duration::MAX)),
            (false, _) if is_filled() => return None,
            (false, true) => State::Coming,
            (false, false) => State::Filling,
        };
        Some(Place { node, claim: claim.map(|claim| claim.name.as_str()), purpose, is_reassigned, state })
    }
}

/// Tells what shapes pods have, for one pass.
struct Shapes<'a> {
    snapshot: &'a Snapshot,
    /// Holding each shape keeps its address from being used again.
    digests: HashMap<usize, (Arc<PodShape>, String)>,
    first_turns: OnceCell<FirstTurns>,
}

impl Shapes<'_> {
    fn digest(&mut self, pod: &Pod) -> &str {
        let entry = self.digests.entry(Arc::as_ptr(&pod.shape).addr());
        &entry.or_insert_with(|| (Arc::clone(&pod.shape), pod.shape.digest().to_string())).1
    }

    /// What a node is for now, if the last plan has other pods for it than it was bought for.
    fn reassigned(&mut self, bought_for: &Purpose, awaited: &[ObjectKey]) -> Option<Purpose> {
        let snapshot = self.snapshot;
        let pods = awaited.iter().filter_map(|key| snapshot.pods.get(key));
        let shapes: BTreeSet<_> = pods.map(|pod| self.digest(pod).to_owned()).collect();
        if matches!(bought_for.opening, Opening::Free | Opening::Handover) || shapes.is_subset(&bought_for.shapes) {
            return None;
        }
        let purposes = || FirstTurns::of(snapshot.node_claims.values().filter_map(|claim| Purpose::of(claim)));
        Some(self.first_turns.get_or_init(purposes).reassign(bought_for.clone(), shapes, awaited.len()))
    }
}
