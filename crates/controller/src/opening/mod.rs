//! Lets pods onto a plan's nodes in the plan's order.
//!
//! kube-scheduler does not know the plan, and will put a small pod on the node that was bought for a large one. So where
//! that can happen, a node is cordoned as it registers, and opened once the nodes before it have filled and its own
//! pods have been nominated to it. DaemonSets tolerate a cordon, so drivers start meanwhile.
//!
//! `turn` puts the nodes of a plan in order, and `handover` the replacements of moves.
//!
//! All that this needs is on the Node and its NodeClaim, so a restart carries on where the crash left off.

mod handover;
mod turn;

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{
    keys,
    nodeclaim::{INITIALIZED, REGISTERED},
};
use tenon_model::{Machine, Node, NodeClaim, ObjectKey, Pod, PodShape, Snapshot, Taint};
use tenon_planner::gang::Bookings;
use tracing::{debug, info};

pub(crate) use self::handover::Withheld;
use self::{
    handover::{Handovers, Replacement, Step},
    turn::{FirstTurns, Place, State, due},
};
use crate::{
    Context, Result, brake,
    lifecycle::is_work,
    purpose::{Opening, Purpose},
    runtime::{after, elapsed, jobs::Jobs, reconciler::Reconciler},
};

/// A topic beside the kinds' names: a node has opened and lacks its pods, so the plan may be out of date.
pub(crate) const FILLING: &str = "Filling";

/// An open node may take this part of a hold to fill before the next opens anyway. kube-scheduler backs off for up to ten
/// seconds from a pod that it has often turned down.
const FILLS_PER_HOLD: u32 = 3;
/// A plan that is made this long after a node opened sees what the scheduler has put there.
const BINDING_TIME: Duration = Duration::from_millis(300);
/// How long a booked node may take to get its pod, and how long the scheduler is then given to try the other pods.
const BOOKED_FILL: Duration = Duration::from_secs(3);
const SCHEDULER_LULL: Duration = Duration::from_millis(500);
/// Bindings and plans do not wake this loop, so it looks this often.
const WHILE_FILLING: Duration = Duration::from_millis(50);
const WHILE_HOLDING: Duration = Duration::from_millis(500);
const WHILE_ALL_OPEN: Duration = Duration::from_mins(1);
/// Nominations and nodes reach the scheduler by separate watches.
const NOMINATION_LEAD: Duration = Duration::from_millis(50);

/// Cordons a node that is being registered, unless somebody else already has.
pub(crate) fn hold(node: &mut core::Node) {
    if node.spec.get_or_insert_default().unschedulable.replace(true) != Some(true) {
        node.annotations_mut().insert(keys::HELD.to_owned(), "true".to_owned());
    }
}

fn release(node: &mut core::Node) {
    if node.annotations_mut().remove(keys::HELD).is_some() {
        let spec = node.spec.get_or_insert_default();
        spec.unschedulable = None;
        // Its controller would remove the taint too, but at a moment that we could not put in order.
        spec.taints.iter_mut().for_each(|taints| taints.retain(|taint| taint.key != Taint::cordon().key));
    }
}

pub(crate) fn is_held(node: &Node) -> bool {
    node.annotations.contains_key(keys::HELD)
}

#[derive(Default)]
pub(crate) struct Opener {
    /// When each NodeClaim was last seen starting or held, for as long as it may be filling.
    last_closed: HashMap<String, Timestamp>,
    /// The booked node that opened last against rivals, when it did, and when it was last seen empty.
    last_booked: Option<(String, Timestamp, Timestamp)>,
    handovers: Handovers,
}

#[async_trait]
impl Reconciler for Opener {
    fn name(&self) -> &'static str {
        "opening"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["Node", "NodeClaim"]
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, now) = (cx.cache.snapshot(), Timestamp::now());
        let look_up = |node: &str, claim: &NodeClaim| {
            (cx.cache.pods_on(node).iter().filter(|pod| is_work(pod)).count(), cx.placements.pods_for(&claim.name))
        };
        let replacements = Replacement::all(&snapshot, now, look_up);
        let others = replacements.iter().map(|it| it.node).collect();
        let next = self.open_in_turn(cx, jobs, &snapshot, &others, now);
        Ok(next.min(self.hand_over(cx, jobs, &snapshot, &replacements, now)))
    }
}

impl Opener {
    /// Returns when to look again.
    fn hand_over(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        all: &[Replacement<'_>],
        now: Timestamp,
    ) -> Duration {
        let closed = all.iter().filter(|it| it.is_held);
        cx.withheld.replace(closed.flat_map(|it| it.planned.iter().cloned()).collect());
        for (node, step) in self.handovers.steps(all, cx.settings.node_hold_duration, now) {
            let (cx, name) = (Arc::clone(cx), node.to_owned());
            match step {
                Step::Open => {
                    let planned = all.iter().filter(|it| it.node == node).flat_map(|it| it.planned.iter().cloned());
                    jobs.start("open", node, open(cx, name, nominees(snapshot, planned.collect())));
                }
                Step::Close => jobs.start("close", node, close(cx, name)),
            }
        }
        match all.iter().any(|it| it.is_held) {
            true if all.iter().any(|it| it.due > 0) => WHILE_FILLING,
            false if all.iter().all(|it| !it.expects_more) => WHILE_ALL_OPEN,
            _ => WHILE_HOLDING,
        }
    }

    /// Deals with all nodes but `others`, and returns when to look again.
    fn open_in_turn(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        others: &HashSet<&str>,
        now: Timestamp,
    ) -> Duration {
        let hold = cx.settings.node_hold_duration;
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
        let since = |stage| Some(elapsed(claim?.object.condition(stage).filter(|it| it.is_true())?.since(), now));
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

/// A nomination keeps a pod's CPU and memory free but not its devices. For a lone pod with claims it would gain little,
/// and keep the node from an equal pod that is tried first.
fn nominees(snapshot: &Snapshot, mut pods: Vec<ObjectKey>) -> Vec<ObjectKey> {
    let is_alone = pods.len() == 1;
    pods.retain(|key| {
        snapshot.pods.get(key).is_some_and(|pod| pod.is_pending() && (!is_alone || pod.shape.claims.is_empty()))
    });
    pods
}

async fn open(cx: Arc<Context>, node: String, pods: Vec<ObjectKey>) -> Result<Duration> {
    let nominate = |pod: &mut core::Pod| {
        if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()) {
            pod.status.get_or_insert_default().nominated_node_name.get_or_insert_with(|| node.clone());
        }
    };
    // A nomination is a hint. Without it the node opens all the same.
    for error in join_all(pods.iter().map(|pod| cx.api.update(pod, nominate))).await.into_iter().filter_map(Result::err)
    {
        debug!(%error, "a pod was not nominated");
    }
    if !pods.is_empty() {
        tokio::time::sleep(NOMINATION_LEAD).await;
    }
    cx.api.update(&node, release).await?;
    info!(node, "opened");
    Ok(Duration::from_secs(1))
}

async fn close(cx: Arc<Context>, node: String) -> Result<Duration> {
    cx.api.update(&node, hold).await.map(|_| WHILE_HOLDING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn somebody_elses_cordon_is_not_lifted() {
        let mut node = core::Node::default();
        node.spec.get_or_insert_default().unschedulable = Some(true);
        hold(&mut node);
        release(&mut node);
        assert_eq!(node.spec.unwrap().unschedulable, Some(true));
    }
}
