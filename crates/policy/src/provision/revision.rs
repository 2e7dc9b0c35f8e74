//! Second thoughts on launches. Until a node has joined, giving it up disturbs nobody, and saves the rest of its boot and
//! all of its pool's `consolidateAfter`.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::LAUNCHED};
use tenon_model::{Machine, NodeClaim, NodePool, ObjectKey, Pod, Price, Snapshot};
use tenon_planner::{
    Purpose,
    admission::{is_pinned, paying_pool},
    gang,
};

use super::Decision;
use crate::{
    machine::is_starting,
    removal::{Cause, Wish},
    time::{elapsed, whole_seconds},
};

/// Jobs that come within this time are one burst. It is also the least that EC2 bills for a node, and the most that one of
/// them loses when its node is exchanged.
const BURST: Duration = Duration::from_mins(1);
/// A shared node is paid for until its last job has ended, so it must save this part of the price of separate ones.
const LEAST_SAVING: f64 = 0.25;

/// A node that was bought for ordinary pods and has not joined.
struct Launch<'a> {
    claim: &'a Arc<NodeClaim>,
    pool: &'a NodePool,
    purpose: Purpose,
}

/// The launches that can still be given up.
pub(super) struct Launches<'a> {
    snapshot: &'a Snapshot,
    all: Vec<Launch<'a>>,
    /// For those that other NodeClaims were made instead of: whether all of those have an instance.
    superseded: HashMap<String, bool>,
}

impl<'a> Launches<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let (mut all, mut superseded) = (Vec::new(), HashMap::new());
        let joined = LazyCell::new(|| joined(snapshot));
        for claim in snapshot.node_claims.values().filter(|claim| is_starting(claim)) {
            let Some(purpose) = Purpose::of(claim) else { continue };
            for name in &purpose.instead_of {
                *superseded.entry(name.clone()).or_insert(true) &= claim.is(LAUNCHED);
            }
            // A gang and a move give up their own nodes, and only all together.
            let stands_alone = claim.seats().is_none() && claim.replaces().next().is_none();
            let is_open = stands_alone
                && !joined.contains(&*claim.name)
                && claim.annotation(keys::DO_NOT_DISRUPT) != Some("true");
            let pool = paying_pool(snapshot, &Machine { claim: Some(claim), node: None }).filter(|_| is_open);
            all.extend(pool.map(|pool| Launch { claim, pool, purpose }));
        }
        let names: HashSet<_> = all.iter().map(|launch| &launch.claim.name).collect();
        superseded.retain(|name, _| names.contains(name));
        Self { snapshot, all, superseded }
    }

    /// They take no pods, but are kept until the nodes that stand in for them could be had.
    pub(super) fn superseded(&self) -> impl Iterator<Item = String> {
        self.superseded.keys().cloned()
    }

    /// Jobs of one burst tend to end together, and consolidation cannot bring them together later. So if `decision` launches
    /// nodes for more of a burst, this plans it again as a whole, with `decide` and without the NodeClaims that it is given.
    pub(super) fn merge_bursts(
        &self,
        decision: Decision,
        now: Timestamp,
        decide: impl FnOnce(&BTreeSet<String>) -> Decision,
    ) -> Decision {
        let begun = self.begun_for_bursts(&decision, now);
        if begun.is_empty() {
            return decision;
        }
        let names = begun.iter().map(|launch| launch.claim.name.clone()).collect();
        let shapes: BTreeSet<_> = begun.iter().flat_map(|launch| launch.purpose.shapes.iter().cloned()).collect();
        let is_for_burst = |purpose: &Purpose| !purpose.shapes.is_disjoint(&shapes);
        let price_begun: Price = begun.iter().map(|launch| Price::from_dollars(launch.purpose.price)).sum();
        let further = decision.launches.iter().filter(|(_, purpose)| is_for_burst(purpose));
        let price_apart = price_begun + further.map(|(node, _)| node.choice.price).sum();

        let mut merged = decide(&names);
        let saving = (price_begun + decision.price()).saturating_sub(merged.price());
        let is_better = saving >= price_apart.times(LEAST_SAVING)
            && merged.launches.iter().any(|(_, purpose)| is_for_burst(purpose))
            && merged.stranded().count() <= decision.stranded().count();
        if !is_better {
            return decision;
        }
        for (_, purpose) in merged.launches.iter_mut().filter(|(_, purpose)| is_for_burst(purpose)) {
            purpose.instead_of.clone_from(&names);
        }
        merged
    }

    /// Those that have only new jobs, for whose like `decision` launches further nodes.
    fn begun_for_bursts(&self, decision: &Decision, now: Timestamp) -> Vec<&Launch<'a>> {
        let (pods, planned) = (&self.snapshot.pods, planned_pods(decision));
        let arrivals = decision.launches.iter().flat_map(|(node, _)| &node.pods).filter_map(|key| pods.get(key));
        let arrivals: HashSet<_> = arrivals.map(|pod| &pod.shape).collect();
        let is_for_burst = |launch: &&Launch<'_>| {
            let is_member = |pod: &Arc<Pod>| {
                pod.created.is_some_and(|created| elapsed(created, now) <= BURST)
                    && arrivals.contains(&pod.shape)
                    && is_pinned(self.snapshot, launch.pool, pod, now)
            };
            // Were it to go first, the nodes that it stands in for would count again.
            let is_taking_over = launch.purpose.instead_of.iter().any(|name| self.superseded.contains_key(name));
            let own = planned.get(&*launch.claim.name).filter(|_| !is_taking_over);
            own.is_some_and(|keys| keys.iter().all(|key| pods.get(key).is_some_and(is_member)))
        };
        self.all.iter().filter(is_for_burst).collect()
    }

    /// Those whose pods have another node. One whose pods were deleted stays, since its pool may want it for their
    /// successors. Pods of one shape are not told apart: it goes if one of them has been bound since its plan.
    pub(super) fn needless(&self, decision: &Decision) -> Vec<(Arc<NodeClaim>, Wish)> {
        let (snapshot, planned) = (self.snapshot, planned_pods(decision));
        let earliest = self.all.iter().map(|launch| whole_seconds(launch.purpose.planned)).min();
        let last_served = LazyCell::new(|| last_served(snapshot, &planned, earliest));
        let booked = LazyCell::new(|| gang::booked(snapshot));
        let is_wanted = |name: &String| {
            planned.contains_key(name.as_str())
                || decision.buffers.values().any(|buffer| buffer.hosts.contains(name))
                || booked.contains_key(name)
        };
        let cancel = |Launch { claim, purpose, .. }: &Launch<'_>| {
            let has_found_room = |shape| last_served.get(shape).is_some_and(|at| *at >= whole_seconds(purpose.planned));
            let why = match self.superseded.get(&claim.name) {
                Some(is_launched) => is_launched.then_some("its jobs share a node with later ones, for less"),
                None => purpose.shapes.iter().any(has_found_room).then_some("its pods have found room elsewhere"),
            };
            Some((Arc::clone(claim), Wish::new(Cause::Unused, "launch_cancelled", "LaunchCancelled", why?)))
        };
        self.all.iter().filter(|launch| !is_wanted(&launch.claim.name)).filter_map(cancel).collect()
    }
}

/// By the digest of a shape, when such a pod was last bound, if not before `since`. A shape is left out while one of its
/// pods waits for anything but a starting node, since a running one may yet turn it away.
fn last_served(
    snapshot: &Snapshot,
    planned: &HashMap<&str, &[ObjectKey]>,
    since: Option<Timestamp>,
) -> HashMap<String, Timestamp> {
    let starting = snapshot.node_claims.values().filter(|claim| is_starting(claim));
    let provided: HashSet<_> = starting.filter_map(|claim| planned.get(&*claim.name).copied()).flatten().collect();
    let bound = snapshot.pods.values().filter(|pod| pod.bound_at >= since);
    let mut last = bound.filter_map(|pod| Some((&pod.shape, pod.bound_at?))).into_grouping_map().max();
    for pod in snapshot.pods.pending().filter(|pod| !provided.contains(&pod.key)) {
        last.remove(&pod.shape);
    }
    last.into_iter().map(|(shape, at)| (shape.digest().to_string(), at)).collect()
}

/// The NodeClaims that have a Node. One can run pods before its NodeClaim names it.
pub fn joined(snapshot: &Snapshot) -> HashSet<&str> {
    snapshot.machines().into_iter().filter_map(|machine| Some(&*machine.node.and(machine.claim)?.name)).collect()
}

/// By NodeClaim.
fn planned_pods(decision: &Decision) -> HashMap<&str, &[ObjectKey]> {
    decision.plan.existing.iter().filter_map(|it| Some((it.claim.as_deref()?, it.pods.as_slice()))).collect()
}
