//! What to launch now: the planner's plan, under the brakes. `tenon explain` asks the same function.

mod claim;
mod revision;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use tenon_api::{keys::DISRUPTED_TAINT, nodeclaim::REGISTERED};
use tenon_catalog::{Catalog, labels::GPU_NAME};
use tenon_model::{Closure, NodeClaim, ObjectKey, Price, Snapshot};
use tenon_planner::{
    NewNode, Opening, Options, Placement, Plan, Purpose, Throttle,
    gang::{self, Headroom},
};

use self::revision::Launches;
pub use self::{
    claim::{claim_for, purpose},
    revision::joined,
};
use crate::{
    Settings,
    brake::{self, Brake, Wait},
    machine::{has_been_used, is_stalled, is_starting, work_on},
    nodepool,
    removal::{Wish, drain},
};

/// Where the last plan put the pending pods. After a restart the first plan fills it again.
#[derive(Debug, Default)]
pub struct Placements {
    /// The plan saw all that the cache held at this moment.
    pub as_of: Timestamp,
    pub by_claim: HashMap<String, Vec<ObjectKey>>,
    /// For those NodeClaims: how many pods their nodes had already.
    residents: HashMap<String, usize>,
    /// The nodes that hold a CapacityBuffer's room.
    pub buffer_nodes: Vec<String>,
    /// The highest priority of a pod that gets no node for now.
    pub stranded_priority: Option<i32>,
    /// That of the cheapest node that a pod waits for.
    pub lowest_price: Option<Price>,
}

impl Placements {
    /// `created` names the NodeClaims that were made for the decision's launches.
    pub fn of<'a>(
        snapshot: &Snapshot,
        decision: &Decision,
        created: impl Iterator<Item = (&'a str, &'a NewNode)>,
        as_of: Timestamp,
    ) -> Self {
        let existing = decision.plan.existing.iter().filter_map(|it| Some((it.claim.clone()?, it.pods.clone())));
        let stranded = decision.stranded().filter_map(|key| snapshot.pods.get(key));
        let awaited = decision.plan.existing.iter().filter_map(|it| planned_price(snapshot, it.claim.as_ref()?));
        let residents = |it: &Placement| Some((it.claim.clone()?, work_on(snapshot, &it.name).count()));
        Self {
            as_of,
            residents: decision.plan.existing.iter().filter_map(residents).collect(),
            lowest_price: awaited.chain(decision.launches.iter().map(|(node, _)| node.choice.price)).min(),
            by_claim: existing.chain(created.map(|(name, node)| (name.to_owned(), node.pods.clone()))).collect(),
            buffer_nodes: decision.buffers.values().flat_map(|buffer| buffer.hosts.iter().cloned()).collect(),
            stranded_priority: stranded.map(|pod| pod.shape.priority.unwrap_or(0)).max(),
        }
    }

    pub fn pods_for(&self, claim: &str) -> &[ObjectKey] {
        self.by_claim.get(claim).map_or(&[], Vec::as_slice)
    }

    /// Whether a node has since got a pod that the plan did not give it, or lost one that it did. Equal pods change places
    /// from plan to plan, so this happens whenever one is made while bindings are under way.
    pub(crate) fn is_outdated_for(&self, snapshot: &Snapshot, claim: &str, node: &str) -> bool {
        let planned = self.pods_for(claim).iter().filter_map(|key| snapshot.pods.get(key));
        let mut bound = planned.filter_map(|pod| pod.node_name.as_deref());
        let expected = self.residents.get(claim).unwrap_or(&0) + bound.clone().count();
        bound.any(|name| name != node) || work_on(snapshot, node).count() > expected
    }
}

/// What a NodeClaim was expected to cost when it was planned.
pub(crate) fn planned_price(snapshot: &Snapshot, claim: &str) -> Option<Price> {
    Some(Price::from_dollars(Purpose::of(snapshot.node_claims.get(claim)?)?.price))
}

pub struct Decision {
    /// Its `nodes` have been moved to `launches` and `deferred`.
    pub plan: Plan,
    pub launches: Vec<(NewNode, Purpose)>,
    pub deferred: Vec<(NewNode, Wait)>,
    pub buffers: BTreeMap<ObjectKey, Headroom>,
    /// The NodeClaims to delete before their nodes join.
    pub cancellations: Vec<(Arc<NodeClaim>, Wish)>,
}

impl Decision {
    fn price(&self) -> Price {
        self.launches.iter().map(|(node, _)| node.choice.price).sum()
    }

    /// The pods that get no node for now.
    fn stranded(&self) -> impl Iterator<Item = &ObjectKey> {
        self.plan
            .unplaced
            .iter()
            .map(|unplaced| &unplaced.pod)
            .chain(self.deferred.iter().flat_map(|(node, _)| &node.pods))
    }
}

/// The options of a live plan: the settings, and the pools and NodeClaims that cannot be relied on.
pub fn options(snapshot: &Snapshot, settings: &Settings, serves_dra: bool, now: Timestamp) -> Options {
    let mut throttles = BTreeMap::new();
    for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
        let unready = nodepool::obstacle(snapshot, pool).map(|cause| Throttle {
            max_nodes: Some(0),
            cause,
            ..Throttle::default()
        });
        let throttle = unready.or_else(|| Brake::of(snapshot, pool, settings.launch_backoff, now).throttle());
        throttles.extend(throttle.map(|throttle| (pool.name.clone(), throttle)));
    }
    let stalled = snapshot.node_claims.values().filter(|claim| is_stalled(claim));
    Options {
        only_unschedulable: true,
        ignore_dra: settings.ignore_dra_requests.unwrap_or(!serves_dra),
        ignore_preferences: settings.ignore_preferences,
        default_spreads: settings.default_spreads.clone(),
        relax_min_values: settings.relax_min_values,
        use_overlays: settings.feature_gates.node_overlay,
        fill_static_pools: settings.feature_gates.static_capacity,
        fill_buffers: settings.feature_gates.capacity_buffer,
        fallback_price_ratio: settings.fallback_price_ratio,
        throttles,
        stalled: stalled.map(|claim| claim.name.clone()).collect(),
        now: Some(now),
        admitted_anywhere: Some(BTreeSet::new()),
        lingering: drain::lingering(snapshot, now),
        ..Options::default()
    }
}

pub fn decide(
    snapshot: &Snapshot,
    catalog: &Catalog,
    settings: &Settings,
    options: &Options,
    now: Timestamp,
) -> Decision {
    let launches = Launches::of(snapshot);
    let decide_without = |claims: &BTreeSet<String>| {
        let mut options = options.clone();
        options.off_limits.extend(launches.superseded().chain(claims.iter().cloned()));
        decide_once(snapshot, catalog, settings, &options, now)
    };
    let decision = launches.merge_bursts(decide_without(&BTreeSet::new()), now, decide_without);
    Decision { cancellations: launches.needless(&decision), ..decision }
}

fn decide_once(
    snapshot: &Snapshot,
    catalog: &Catalog,
    settings: &Settings,
    options: &Options,
    now: Timestamp,
) -> Decision {
    let decide = |options: &Options| {
        let outlook = gang::plan(snapshot, catalog, options);
        Decision { buffers: outlook.buffers, ..admit(snapshot, catalog, settings, outlook.plan, now) }
    };
    let decision = decide(options);
    // A limit or the brake can deny a pod the cheaper node that it was kept off a costly one for.
    let stranded: BTreeSet<_> = decision.stranded().cloned().collect();
    let is_costly = |claim: &Arc<NodeClaim>| is_starting(claim) && claim.label(GPU_NAME).is_some();
    let has_costly_nodes = || {
        snapshot.nodes.values().any(|node| node.is_closed_for(Closure::Cost))
            || snapshot.node_claims.values().any(is_costly)
    };
    if stranded.is_empty() || !has_costly_nodes() {
        return decision;
    }
    decide(&Options { admitted_anywhere: Some(stranded), ..options.clone() })
}

/// Once a pool has reached its price limit all its later nodes wait, so that they still open in the plan's order.
fn admit(snapshot: &Snapshot, catalog: &Catalog, settings: &Settings, mut plan: Plan, now: Timestamp) -> Decision {
    let mut brakes = brake::all(snapshot, settings.launch_backoff, now);
    let mut at_limit: BTreeMap<(String, String), Wait> = BTreeMap::new();
    let (mut launches, mut deferred) = (Vec::new(), Vec::new());
    let is_contested = plan.nodes.iter().any(|node| node.contested);
    for (rank, node) in std::mem::take(&mut plan.nodes).into_iter().enumerate() {
        let opening = match (is_contested, node.contested) {
            (false, _) => Opening::Free,
            (true, false) => Opening::Nominated,
            (true, true) => Opening::InTurn,
        };
        let purpose = Purpose { rank, opening, ..purpose(snapshot, catalog, &node, now) };
        let stake = (node.pool.clone(), purpose.image.clone());
        let mut admit = || brakes.get_mut(&node.pool)?.admit(&purpose, settings.unproven_price_limit).err();
        match at_limit.get(&stake).cloned().or_else(&mut admit) {
            None => launches.push((node, purpose)),
            Some(wait) => {
                at_limit.extend(matches!(wait, Wait::Proof { .. }).then(|| (stake, wait.clone())));
                deferred.push((node, wait));
            }
        }
    }
    Decision { plan, launches, deferred, buffers: BTreeMap::new(), cancellations: Vec::new() }
}

/// Nodes that stand empty while the pods that they were bought for are about to get another. Whatever is wrong
/// with them, the next may have it too.
pub fn wasted<'a>(snapshot: &'a Snapshot, decision: &Decision) -> Vec<&'a NodeClaim> {
    let mut waiting_since: BTreeMap<String, Timestamp> = BTreeMap::new();
    for pod in decision.launches.iter().flat_map(|(node, _)| &node.pods).filter_map(|key| snapshot.pods.get(key)) {
        let created = pod.created.unwrap_or(Timestamp::MAX);
        let since = waiting_since.entry(pod.shape.digest().to_string()).or_insert(created);
        *since = created.min(*since);
    }
    if waiting_since.is_empty() {
        return Vec::new();
    }
    let nominated = snapshot.pods.pending().filter_map(|pod| pod.nominated_node.as_deref());
    let awaited: HashSet<_> = nominated.chain(decision.plan.existing.iter().map(|it| it.name.as_str())).collect();
    let is_idle = |claim: &&NodeClaim| {
        let node = claim.node_name().and_then(|name| snapshot.nodes.get(name));
        let is_free = node.is_some_and(|node| {
            !awaited.contains(&*node.name) && !has_been_used(snapshot, &node.name) && !node.has_taint(DISRUPTED_TAINT)
        });
        is_free && claim.is(REGISTERED) && !is_stalled(claim) && claim.deletion().is_none()
    };
    let was_for_them = |purpose: Purpose| {
        purpose.shapes.iter().any(|shape| waiting_since.get(shape).is_some_and(|since| *since <= purpose.planned))
    };
    let idle = snapshot.node_claims.values().map(|claim| &**claim).filter(is_idle);
    idle.filter(|claim| Purpose::of(claim).is_some_and(was_for_them)).collect()
}
