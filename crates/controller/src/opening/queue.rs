//! Lines up the nodes that plans have bought, and opens those whose turn it is.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tenon_api::nodeclaim::{INITIALIZED, REGISTERED};
use tenon_model::{Machine, ObjectKey, Pod, PodShape, Snapshot};
use tenon_planner::gang::Bookings;
use tenon_policy::{
    purpose::{Opening, Purpose},
    time::{after, elapsed},
};

use super::{
    FILLING, WHILE_ALL_OPEN, WHILE_FILLING, WHILE_HOLDING, is_held, nominees, open,
    turn::{FirstTurns, Place, State, due},
};
use crate::{Context, brake, lifecycle::is_work, runtime::jobs::Jobs};

/// An open node may take this part of a hold to fill before the next opens anyway. kube-scheduler backs off for up to ten
/// seconds from a pod that it has often turned down.
const FILLS_PER_HOLD: u32 = 3;
/// A plan that is made this long after a node opened sees what the scheduler has put there.
const BINDING_TIME: Duration = Duration::from_millis(300);
/// How long a booked node may take to get its pod, and how long the scheduler is then given to try the other pods.
const BOOKED_FILL: Duration = Duration::from_secs(3);
const SCHEDULER_LULL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Queue {
    /// When each NodeClaim was last seen starting or held, for as long as it may be filling.
    last_closed: HashMap<String, Timestamp>,
    /// The booked node that opened last against rivals, when it did, and when it was last seen empty.
    last_booked: Option<(String, Timestamp, Timestamp)>,
}

impl Queue {
    /// Deals with all nodes but `others`, and returns when to look again.
    pub(super) fn open_in_turn(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        others: &HashSet<&str>,
        now: Timestamp,
    ) -> Duration {
        let hold = cx.settings.policy.node_hold_duration;
        self.last_closed.retain(|_, at| elapsed(*at, now) < hold / FILLS_PER_HOLD);
        if !snapshot
            .nodes
            .values()
            .any(|node| is_held(node) && node.deletion.is_none() && !others.contains(&*node.name))
        {
            return WHILE_ALL_OPEN;
        }
        let bookings = Bookings::of(snapshot);
        let machines = snapshot.machines().into_iter().filter(|it| !it.is_deleting() && !others.contains(it.name()));
        let machines = machines.filter(|machine| !crate::request::keeps_closed(cx, &bookings, machine, now));
        let mut shapes = Shapes { snapshot, digests: HashMap::new(), first_turns: OnceCell::new() };
        let mut queue: Vec<_> = machines.filter_map(|machine| self.place(cx, &mut shapes, machine, now)).collect();
        queue.sort_by_key(|place| (place.purpose.planned, place.purpose.rank));
        let is_rival = |pod: &Arc<Pod>| pod.is_pending() && pod.request().is_none();
        let has_rivals = snapshot.pods.values().any(is_rival);
        let mut is_pacing = false;
        for place in due(&queue, hold) {
            let is_booked = place.claim.and_then(|claim| snapshot.node_claims.get(claim)?.seats()).is_some();
            if is_booked && has_rivals && !self.takes_turn(cx, place.node, now) {
                is_pacing = true;
                continue;
            }
            let pods = place.claim.map(|claim| cx.placements.pods_for(claim)).unwrap_or_default();
            jobs.start("open", place.node, open(Arc::clone(cx), place.node.to_owned(), nominees(snapshot, pods)));
        }
        let is_filling = queue.iter().any(|it| matches!(it.state, State::Filling));
        if is_filling {
            cx.cache.announce(FILLING);
        }
        if is_pacing || is_filling { WHILE_FILLING } else { WHILE_HOLDING }
    }

    /// Each opening makes the scheduler try every waiting pod, and it drops the nomination of one whose node is still
    /// closed. So while other pods wait too, a booked node opens only once the last has its pod and those tries are over.
    fn takes_turn(&mut self, cx: &Context, node: &str, now: Timestamp) -> bool {
        if let Some((last, opened, seen_empty)) = &mut self.last_booked {
            if elapsed(*opened, now) < BOOKED_FILL && !cx.cache.pods_on(last).iter().any(|pod| is_work(pod)) {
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
    fn place<'a>(
        &mut self,
        cx: &Context,
        shapes: &mut Shapes<'_>,
        machine: Machine<'a>,
        now: Timestamp,
    ) -> Option<Place<'a>> {
        let (claim, node) = (machine.claim, machine.name());
        let is_held = machine.node.is_some_and(is_held);
        let is_starting = claim.is_some_and(brake::is_starting);
        if is_held || is_starting {
            self.last_closed.extend(claim.map(|claim| (claim.name.clone(), now)));
        } else if !self.last_closed.contains_key(&claim?.name) {
            return None;
        }
        let since = |stage| Some(elapsed(claim?.condition(stage).filter(|it| it.is_true())?.since(), now));
        let bought_for = claim.and_then(Purpose::of).unwrap_or_default();
        let awaited = claim.map(|claim| cx.placements.pods_for(&claim.name)).unwrap_or_default();
        let purpose = shapes.purpose_now(bought_for, &awaited);
        let mut is_filled = || {
            let pods = cx.cache.pods_on(node);
            let own = pods.iter().filter(|pod| is_work(pod) && purpose.shapes.contains(shapes.digest(pod)));
            let opened = claim.and_then(|claim| self.last_closed.get(&claim.name));
            own.count() >= purpose.pods
                || awaited.is_empty() && opened.is_some_and(|at| after(*at, BINDING_TIME) <= cx.placements.as_of())
        };
        let state = match (is_held, is_starting) {
            (true, true) => State::Booting(since(REGISTERED).unwrap_or_default()),
            (true, false) => State::Ready(since(INITIALIZED).unwrap_or(Duration::MAX)),
            (false, _) if is_filled() => return None,
            (false, true) => State::Coming,
            (false, false) => State::Filling,
        };
        Some(Place { node, claim: claim.map(|claim| claim.name.as_str()), purpose, state })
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

    /// What a node is for, given the pods that the last plan has for it.
    fn purpose_now(&mut self, bought_for: Purpose, awaited: &[ObjectKey]) -> Purpose {
        let snapshot = self.snapshot;
        let pods = awaited.iter().filter_map(|key| snapshot.pods.get(key));
        let shapes: BTreeSet<_> = pods.map(|pod| self.digest(pod).to_owned()).collect();
        if matches!(bought_for.opening, Opening::Free | Opening::Handover) || shapes.is_subset(&bought_for.shapes) {
            return bought_for;
        }
        let purposes = || FirstTurns::of(snapshot.node_claims.values().filter_map(|claim| Purpose::of(claim)));
        self.first_turns.get_or_init(purposes).reassign(bought_for, shapes, awaited.len())
    }
}
