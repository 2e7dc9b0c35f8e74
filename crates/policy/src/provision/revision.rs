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
use tenon_catalog::Catalog;
use tenon_model::{Machine, NodeClaim, NodePool, ObjectKey, Pod, Price, Snapshot};
use tenon_planner::{
    Options,
    admission::{is_pinned, paying_pool},
    gang,
};

use super::Decision;
use crate::{
    machine::is_starting,
    purpose::{Opening, Purpose},
    removal::{Cause, Wish},
    time::{elapsed, whole_seconds},
};

/// Jobs that come within this time are one burst. It is also the least that EC2 bills for a node, and the most that one of
/// them loses when its node is exchanged.
const BURST: Duration = Duration::from_mins(1);
/// A shared node is paid for until its last job has ended, so it must cost at most this part of what it stands in for.
const SHARED_PRICE: f64 = 0.75;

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
            // The nodes of a contested plan, of a gang and of a move count on each other.
            let stands_alone = purpose.opening == Opening::Free && claim.replaces().next().is_none();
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
        let pods = |keys: &'_ [ObjectKey]| keys.iter().filter_map(|key| self.snapshot.pods.get(key)).collect_vec();
        let new_pods = decision.launches.iter().flat_map(|(node, _)| pods(&node.pods));
        let arrivals: HashSet<_> = new_pods.map(|pod| &pod.shape).collect();
        let planned = planned_pods(&decision);
        let is_of_burst = |launch: &&Launch<'_>| {
            let is_member = |pod: &&Arc<Pod>| {
                pod.created.is_some_and(|created| elapsed(created, now) <= BURST)
                    && arrivals.contains(&pod.shape)
                    && is_pinned(self.snapshot, launch.pool, pod, now)
            };
            let is_final = launch.purpose.instead_of.iter().all(|name| !self.superseded.contains_key(name));
            let is_member = |key| self.snapshot.pods.get(key).as_ref().is_some_and(is_member);
            is_final && planned.get(&*launch.claim.name).is_some_and(|keys| keys.iter().all(is_member))
        };
        let burst = self.all.iter().filter(is_of_burst).collect_vec();
        if burst.is_empty() {
            return decision;
        }
        let names = burst.iter().map(|launch| launch.claim.name.clone()).collect();
        let shapes: BTreeSet<_> = burst.iter().flat_map(|launch| launch.purpose.shapes.iter().cloned()).collect();
        let is_for_burst = |purpose: &Purpose| !purpose.shapes.is_disjoint(&shapes);
        let started: Price = burst.iter().map(|launch| Price::from_dollars(launch.purpose.price)).sum();
        let own = decision.launches.iter().filter(|(_, purpose)| is_for_burst(purpose));
        let apart = started + own.map(|(node, _)| node.choice.price).sum();

        let mut merged = decide(&names);
        let saving = (started + decision.price()).saturating_sub(merged.price());
        let mut stand_ins = merged.launches.iter().filter(|(_, purpose)| is_for_burst(purpose));
        if saving < apart.times(1.0 - SHARED_PRICE)
            || stand_ins.next().is_none()
            || merged.stranded().count() > decision.stranded().count()
        {
            return decision;
        }
        for (_, purpose) in merged.launches.iter_mut().filter(|(_, purpose)| is_for_burst(purpose)) {
            purpose.instead_of.clone_from(&names);
        }
        merged
    }

    /// Those whose pods have another node. One whose pods were deleted stays, since its pool may want it for their successors.
    pub(super) fn needless(&self, catalog: &Catalog, decision: &Decision) -> Vec<(Arc<NodeClaim>, Wish)> {
        let planned = planned_pods(decision);
        let holds_a_buffer = |name: &String| decision.buffers.values().any(|buffer| buffer.hosts.contains(name));
        let idle =
            self.all.iter().filter(|it| !planned.contains_key(&*it.claim.name) && !holds_a_buffer(&it.claim.name));
        let idle = idle.collect_vec();
        let Some(since) = idle.iter().map(|launch| whole_seconds(launch.purpose.planned)).min() else {
            return Vec::new();
        };
        let bound =
            self.snapshot.pods.values().filter_map(|pod| Some((&pod.shape, pod.bound_at.filter(|at| *at >= since)?)));
        let last_bound: HashMap<_, _> =
            bound.into_grouping_map().max().into_iter().map(|(shape, at)| (shape.digest().to_string(), at)).collect();
        // A pod that is on its way to a running node may yet be turned away.
        let starting = self.snapshot.node_claims.values().filter(|claim| is_starting(claim));
        let provided: HashSet<_> = starting.filter_map(|claim| planned.get(&*claim.name).copied()).flatten().collect();
        let unsettled = self.snapshot.pods.pending().filter(|pod| !provided.contains(&pod.key));
        let unsettled: HashSet<_> =
            unsettled.map(|pod| &pod.shape).unique().map(|it| it.digest().to_string()).collect();
        let booked = gang::reserved(self.snapshot, catalog, &Options { fill_buffers: false, ..Options::default() });

        let why = |Launch { claim, purpose, .. }: &Launch<'_>| {
            let was_bound = |shape| last_bound.get(shape).is_some_and(|at| *at >= whole_seconds(purpose.planned));
            let has_found_room =
                purpose.shapes.iter().any(was_bound) && !purpose.shapes.iter().any(|shape| unsettled.contains(shape));
            match self.superseded.get(&claim.name) {
                _ if booked.contains_key(&claim.name) => None,
                Some(is_launched) => is_launched.then_some("its jobs share a node with later ones, for less"),
                None => has_found_room.then_some("its pods have found room elsewhere"),
            }
        };
        let wish = |why| Wish::new(Cause::Unused, "launch_cancelled", "LaunchCancelled", why);
        idle.into_iter().filter_map(|launch| Some((Arc::clone(launch.claim), wish(why(launch)?)))).collect()
    }
}

/// The NodeClaims that have a Node. One can run pods before its NodeClaim names it.
pub fn joined(snapshot: &Snapshot) -> HashSet<&str> {
    snapshot.machines().into_iter().filter_map(|machine| Some(&*machine.node.and(machine.claim)?.name)).collect()
}

/// By NodeClaim.
fn planned_pods(decision: &Decision) -> HashMap<&str, &[ObjectKey]> {
    decision.plan.existing.iter().filter_map(|it| Some((it.claim.as_deref()?, it.pods.as_slice()))).collect()
}
