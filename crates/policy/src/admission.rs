//! Which nodes take new work.
//!
//! kube-scheduler puts a pod wherever it fits, and a job that lands on a dear node keeps all of it. So a node that could
//! run a pod at a loss is kept cordoned. The planner puts pods there only if they are worth it, and the node opens for those.
//!
//! A node that is full of jobs is closed too: when one ends, a pod that is pending binds sooner than any cordon could be set.

use std::{
    cell::LazyCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use tenon_api::{keys, nodeclaim::INITIALIZED};
use tenon_catalog::Catalog;
use tenon_model::{Closure, Machine, NodeClaim, NodePool, ObjectKey, Pod, PodShape, Price, Snapshot};
use tenon_planner::{
    Opening, Options, Purpose,
    admission::{Prices, is_lasting, is_pinned, paying_pool},
    gang,
};

use crate::{
    cost,
    opening::{View, room::Room},
    provision::planned_price,
    removal::record::Record,
    time::elapsed,
};

/// A node that costs no more than this many times the cheapest of its kind can lose too little to be worth closing.
const DEAR: f64 = 1.25;
/// The longest that a node waits for other pending pods to find nodes of their own. A launch would have taken as long.
const LONGEST_WAIT: Duration = Duration::from_mins(4);

/// What is due for one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Close,
    /// With the pods that are planned for it.
    Open(Vec<ObjectKey>),
    /// Opening it would let other pending pods in, so these are bound while it stays closed.
    Bind(Vec<Arc<Pod>>),
}

/// The worth of the services that run on dear nodes, and the prices that it is held against.
#[derive(Clone, Debug, Default)]
pub struct Worths {
    cheapest: [Option<Price>; 2],
    /// `None` for a shape that no new node could run.
    by_shape: HashMap<Arc<PodShape>, Option<Price>>,
}

impl Worths {
    /// Looks up the prices, and the worth of `pods`. What is known of other pods is kept.
    pub fn add(&mut self, snapshot: &Snapshot, catalog: &Catalog, options: &Options, pods: &[Arc<Pod>]) {
        let pods = pods.iter().map(|pod| &**pod).unique_by(|pod| &pod.shape).collect_vec();
        let Prices { cheapest, worth } = Prices::of(snapshot, catalog, options, &pods);
        let worth: HashMap<_, _> = worth.into_iter().collect();
        self.cheapest = cheapest;
        self.by_shape.extend(pods.iter().map(|pod| (Arc::clone(&pod.shape), worth.get(&pod.key).copied())));
    }

    /// The cheapest node of the kind that a machine is, with accelerators or without.
    pub fn cheapest_like(&self, machine: &Machine<'_>, catalog: &Catalog) -> Option<Price> {
        self.cheapest[usize::from(is_accelerated(machine, catalog))]
    }
}

fn is_accelerated(machine: &Machine<'_>, catalog: &Catalog) -> bool {
    machine.label(keys::INSTANCE_TYPE).and_then(|name| catalog.facts(name)).is_some_and(|facts| facts.is_accelerated())
}

#[derive(Debug, Default)]
pub struct Steps<'a> {
    /// By node.
    pub due: Vec<(&'a str, Step)>,
    /// Pods whose worth is not known. Their nodes are left as they are until it is.
    pub unpriced: Vec<Arc<Pod>>,
    /// A node is kept from its pods for now, and the time alone can end that.
    pub is_waiting: bool,
}

/// What the step of one machine turns on, beside that machine and the pods that are planned for it.
#[derive(Debug, Default)]
pub struct Surroundings {
    /// The nodes that something else decides on: those that hold room for a buffer or a gang, or for the pods of a move.
    spoken_for: BTreeSet<String>,
    stranded_priority: Option<i32>,
}

impl Surroundings {
    pub fn of(view: &View<'_>) -> Self {
        Self { spoken_for: spoken_for(view), stranded_priority: view.placements.stranded_priority }
    }

    /// The nodes for which they differ, or `None` if that may be any.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Option<impl Iterator<Item = &'a str>> {
        let nodes = self.spoken_for.symmetric_difference(&other.spoken_for).map(String::as_str);
        (self.stranded_priority == other.stranded_priority).then_some(nodes)
    }
}

pub fn steps<'a>(
    view: &View<'a>,
    machines: &[Machine<'a>],
    catalog: &Catalog,
    worths: &Worths,
    around: &Surroundings,
) -> Steps<'a> {
    let (mut steps, rivals) = (Steps::default(), LazyCell::new(|| Rivals::of(view)));
    for &machine in machines {
        let (Some(claim), Some(node)) = (machine.claim, machine.node) else { continue };
        let is_closed = node.is_closed_for(Closure::Cost);
        let price = cost::price_of(&machine, catalog);
        let is_dear = worths.cheapest_like(&machine, catalog).is_some_and(|cheapest| price > cheapest.times(DEAR));
        let pool =
            paying_pool(view.snapshot, &machine).filter(|_| is_dear && !around.spoken_for.contains(machine.name()));
        let site = pool.map(|pool| Site { view, room: Room::of(view, claim, node), pool, price });
        let planned = view.placements.pods_for(&claim.name).iter().filter_map(|key| view.snapshot.pods.get(key));
        let planned = planned.filter(|pod| pod.is_pending()).cloned().collect_vec();
        let site = match site.map(|site| (site.is_at_risk(worths, is_accelerated(&machine, catalog)), site)) {
            // Opened on its way out, it would take a pending job and so stay after all.
            _ if machine.is_deleting() || claim.is_being_disrupted() => continue,
            Some((Err(unpriced), _)) => {
                steps.unpriced.extend(unpriced);
                continue;
            }
            Some((Ok(true), site)) => Some(site),
            _ => None,
        };
        let is_blocked = |site: &Site<'_, '_>| rivals.would_rush(site, &planned) && !site.has_waited_enough(&planned);
        let step = match site.filter(|site| planned.is_empty() || is_blocked(site)) {
            None => is_closed.then(|| Step::Open(planned.iter().map(|pod| pod.key.clone()).collect())),
            // Somebody else's cordon keeps pods off just as well.
            Some(_) if !(is_closed && node.cordoned) => (!node.stays_cordoned()).then_some(Step::Close),
            Some(site) => {
                steps.is_waiting |= !planned.is_empty();
                site.can_bind(&planned).then_some(Step::Bind(planned))
            }
        };
        steps.due.extend(step.map(|step| (node.name.as_str(), step)));
    }
    steps
}

/// Whether a node should be closed from the moment that it registers. It may be ready at once, and a pod that waits for a
/// much cheaper one would then bind sooner than [`steps`] could close it.
pub fn joins_closed(view: &View<'_>, claim: &NodeClaim, node: &str, catalog: &Catalog) -> bool {
    let machine = &Machine { claim: Some(claim), node: None };
    let has_rival = |lowest: Price| lowest.times(DEAR) < cost::price_of(machine, catalog);
    view.placements.lowest_price.is_some_and(has_rival)
        && is_accelerated(machine, catalog)
        && paying_pool(view.snapshot, machine).is_some()
        && claim.replaces().next().is_none()
        // The plan knew it by one name or the other.
        && !view.placements.buffer_nodes.iter().any(|name| *name == claim.name || name == node)
}

fn spoken_for(view: &View<'_>) -> BTreeSet<String> {
    let snapshot = view.snapshot;
    let mut names: BTreeSet<_> = gang::booked(snapshot).into_keys().collect();
    names.extend(view.placements.buffer_nodes.iter().cloned());
    for claim in snapshot.node_claims.values() {
        let is_replacing = claim.replaces().any(|old| snapshot.node_claims.contains_key(old));
        let is_handed_over = || Purpose::of(claim).is_some_and(|purpose| purpose.opening == Opening::Handover);
        names.extend(claim.node_name().filter(|_| is_replacing && is_handed_over()).map(str::to_owned));
        names.extend(Record::of(claim).into_iter().flat_map(|record| record.targets));
    }
    names
}

/// A dear node that is paid for only while it has pods.
struct Site<'a, 'v> {
    view: &'v View<'a>,
    room: Room<'a>,
    pool: &'a NodePool,
    price: Price,
}

impl Site<'_, '_> {
    fn is_pinned(&self, pod: &Pod) -> bool {
        is_pinned(self.view.snapshot, self.pool, pod, self.view.now)
    }

    /// Whether a new pod could make it live longer at a loss. An error holds the pods whose worth that turns on.
    fn is_at_risk(&self, worths: &Worths, is_accelerated: bool) -> Result<bool, Vec<Arc<Pod>>> {
        let work = self.room.pods.iter().filter(|pod| pod.is_reschedulable());
        let (services, jobs): (Vec<_>, Vec<_>) = work.clone().partition(|pod| is_lasting(pod));
        // A cordon would keep kube-scheduler from making room for a pod that can get no node.
        let is_outranked =
            work.clone().any(|pod| Some(pod.shape.priority.unwrap_or(0)) < self.view.placements.stranded_priority);
        // Pods without accelerators can mostly be moved, so consolidation mends what the scheduler does with them.
        let runs_jobs = is_accelerated
            || self.room.node.is_closed_for(Closure::Cost) && services.is_empty()
            || jobs.iter().any(|pod| pod.asks_not_to_be_disrupted(self.view.now));
        if !runs_jobs || is_outranked || services.iter().any(|pod| self.is_pinned(pod)) {
            return Ok(false);
        }
        let unpriced =
            services.iter().filter(|pod| !worths.by_shape.contains_key(&pod.shape)).copied().cloned().collect_vec();
        if !unpriced.is_empty() {
            return Err(unpriced);
        }
        let earned: Option<Price> = services.iter().map(|pod| *worths.by_shape.get(&pod.shape)?).sum();
        Ok(earned.is_some_and(|earned| earned.times(DEAR) < self.price))
    }

    fn has_waited_enough(&self, planned: &[Arc<Pod>]) -> bool {
        let initialized = self.room.claim.condition(INITIALIZED).filter(|it| it.is_true()).map(|it| it.since());
        let oldest = planned.iter().filter_map(|pod| pod.created).min();
        initialized.is_some_and(|since| elapsed(since.max(oldest.unwrap_or(since)), self.view.now) >= LONGEST_WAIT)
    }

    /// A spread turns on pods that are bound elsewhere meanwhile.
    fn can_bind(&self, planned: &[Arc<Pod>]) -> bool {
        !self.room.node.is_closed_for(Closure::Turn)
            && planned.iter().all(|pod| pod.shape.spreads.is_empty())
            && self.room.can_bind(planned, Closure::Cost)
    }
}

/// The pending pods, one of each shape, with the price of the node that is planned for it, if there is one yet.
struct Rivals<'a>(Vec<(&'a Arc<Pod>, Option<Price>)>);

impl<'a> Rivals<'a> {
    fn of(view: &View<'a>) -> Self {
        let by_claim = view.placements.by_claim.iter().map(|(claim, pods)| (pods, planned_price(view.snapshot, claim)));
        let planned: HashMap<_, _> =
            by_claim.flat_map(|(pods, price)| pods.iter().map(move |pod| (pod, price))).collect();
        let pending = view.snapshot.pods.pending();
        let priced = pending.map(|pod| (pod, planned.get(&pod.key).copied().flatten()));
        Self(priced.unique_by(|(pod, price)| (Arc::as_ptr(&pod.shape), pod.owner.as_ref(), *price)).collect())
    }

    /// Whether a job that has a much cheaper node coming would take room on this one, were it opened for `planned`.
    fn would_rush(&self, site: &Site<'_, '_>, planned: &[Arc<Pod>]) -> bool {
        self.0.iter().any(|&(rival, price)| {
            // A nomination holds a pod's resources against pods of no higher priority, but never its claimed devices.
            let holds = |pod: &&Arc<Pod>| pod.shape.claims.is_empty() && pod.shape.priority >= rival.shape.priority;
            price.is_none_or(|price| price.times(DEAR) < site.price)
                && planned.iter().all(|pod| pod.shape != rival.shape)
                && site.is_pinned(rival)
                && site.room.fits(planned.iter().filter(holds).chain([rival]))
        })
    }
}
