//! Several plans in a row, each of which sees what the earlier ones took.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::{self as api, NodeSelectorRequirement, Operator, keys, nodeclaim::ResourceRequirements};
use tenon_catalog::{Catalog, devices::nvidia::GPU_DRIVER, labels::RESERVATION_ID};
use tenon_model::{
    NodeClaim, NodeSelector, NodeSelectorTerm, ObjectKey, Pod, Requirement, Requirements, Seats, Snapshot,
};

use super::{
    Booking, Bookings,
    booking::{is_unopened, take_seat},
    domain::{Region, reshape},
    keys_of, stand_ins,
};
use crate::{NewNode, NodeSpec, Options, Placement, Plan, provision, wanted};

/// Starts the name of a NodeClaim that is only planned. No real one has a colon in its name.
pub(super) const PLANNED: &str = "planned:";

pub(super) struct Chain<'a> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub options: Options,
    /// What has been committed so far. Its `existing` is filled in at the end.
    pub plan: Plan,
    /// The snapshot, with a NodeClaim for each node that has been committed or set aside.
    pub settled: Snapshot,
    /// The pods that would need a node if there were no gangs.
    pub wanted: BTreeMap<&'a ObjectKey, &'a Arc<Pod>>,
    existing: BTreeMap<String, Placement>,
    /// By booking: the seats that no pod has taken or been planned on, by machine.
    seats: BTreeMap<&'a str, (&'a Booking<'a>, BTreeMap<String, Seats>)>,
    /// The pods that have been planned on each machine.
    planned: BTreeMap<String, Vec<Arc<Pod>>>,
    /// Machines that a request may keep closed for minutes, until its pods exist. Only gangs can afford to wait for them.
    kept_for_requests: BTreeSet<String>,
}

impl<'a> Chain<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        catalog: &'a Catalog,
        options: &Options,
        bookings: &'a Bookings<'a>,
    ) -> Self {
        let (mut options, mut kept_for_requests) = (options.clone(), BTreeSet::new());
        let machines = snapshot.machines();
        let wanted = wanted::pods(snapshot, &options, &machines);
        for machine in machines.iter().filter(|machine| is_unopened(machine)) {
            let name = machine.name().to_owned();
            match machine.claim.and_then(|claim| bookings.of_claim(claim)).filter(|owner| owner.stands()) {
                Some(owner) => kept_for_requests.extend(owner.gang.request.map(|_| name)),
                None if machine.claim.is_some_and(|claim| bookings.is_borrowed(claim)) => {}
                // It is about to be released.
                None => drop(options.off_limits.insert(name)),
            }
        }
        let seats = bookings.iter().map(|booking| (booking.gang.booking.as_str(), (booking, booking.free.clone())));
        Self {
            snapshot,
            catalog,
            options,
            plan: Plan::default(),
            settled: snapshot.clone(),
            existing: BTreeMap::new(),
            seats: seats.collect(),
            planned: BTreeMap::new(),
            kept_for_requests,
            wanted: wanted.into_iter().filter_map(|pod| Some((&pod.key, snapshot.pods.get(&pod.key)?))).collect(),
        }
    }

    pub(super) fn region(&self) -> Region<'a, 'a> {
        Region { snapshot: self.snapshot, catalog: self.catalog }
    }

    /// Gives a waiting pod one of its gang's seats, on the node that it is nominated to if it can. Names the machine.
    pub(super) fn take_seat(&mut self, booking: &Booking<'_>, set: usize, pod: &Pod) -> Option<String> {
        let (_, free) = self.seats.get_mut(booking.gang.booking.as_str())?;
        let take = |seats: &mut Seats| take_seat(seats, &booking.gang.sets, set, pod);
        let node = match pod.nominated_node.clone().filter(|node| free.get_mut(node).is_some_and(take)) {
            Some(node) => node,
            None => free.iter_mut().find_map(|(node, seats)| take(seats).then(|| node.clone()))?,
        };
        if free.get(&node).is_some_and(|seats| seats.iter().all(|count| *count == 0)) {
            free.remove(&node);
        }
        Some(node)
    }

    pub(super) fn has_borrowed_seats_free(mut self, booking: &Booking<'_>) -> bool {
        let Some((_, free)) = self.seats.get_mut(booking.gang.booking.as_str()) else { return false };
        let borrowed = booking.borrowed.iter().filter_map(|machine| free.remove_entry(machine.name()));
        // Where a node is overbooked, it is these that must fail.
        let pods: Vec<_> =
            borrowed.flat_map(|(node, seats)| pinned(&on_seats(booking, &node, &seats), &node, i32::MAX - 1)).collect();
        self.try_on_booked_nodes(&pods).unplaced.is_empty()
    }

    /// Stand-ins that keep booked and planned room taken, on the machines that `options` lets pods use.
    pub(super) fn occupants(&self, options: &Options) -> Vec<Arc<Pod>> {
        let is_usable = |node: &String| !options.off_limits.contains(node);
        let mut occupants = Vec::new();
        for (booking, free) in self.seats.values() {
            for (node, seats) in free.iter().filter(|(node, _)| is_usable(node)) {
                occupants.extend(pinned(&on_seats(booking, node, seats), node, i32::MAX));
            }
        }
        for (node, pods) in self.planned.iter().filter(|(node, _)| is_usable(node)) {
            occupants.extend(pinned(pods, node, i32::MAX));
        }
        occupants
    }

    /// Plans `pods` alone, on a cluster and with options that `adjust` may change first.
    pub(super) fn try_out(&self, pods: &[Arc<Pod>], adjust: impl FnOnce(&mut Snapshot, &mut Options)) -> Plan {
        let (mut snapshot, mut options) = (self.settled.clone(), self.options.clone());
        options.off_limits.extend(self.kept_for_requests.iter().cloned());
        adjust(&mut snapshot, &mut options);
        let occupants = if pods.is_empty() { Vec::new() } else { self.occupants(&options) };
        let all: Vec<&Pod> = occupants.iter().chain(pods).map(Arc::as_ref).collect();

        let mut plan = provision::plan_pods(&snapshot, self.catalog, &options, &snapshot.machines(), &all);
        let own = keys_of(pods);
        plan.existing.iter_mut().for_each(|node| node.pods.retain(|pod| own.contains(pod)));
        plan.existing.retain(|node| !node.pods.is_empty());
        plan.unplaced.retain(|unplaced| own.contains(&unplaced.pod));
        plan.binding_order.retain(|pod| own.contains(pod));
        plan
    }

    /// Plans `pods` without any launch, on the nodes that are kept for requests too.
    pub(super) fn try_on_booked_nodes(&self, pods: &[Arc<Pod>]) -> Plan {
        self.try_out(pods, |_, options| {
            options.launch = false;
            options.admitted_anywhere = None;
            options.off_limits.clone_from(&self.options.off_limits);
        })
    }

    /// Takes the room that `plan` gives to `pods`. Later plans may use what is left of its new nodes only if `shared`.
    pub(super) fn commit(&mut self, plan: Plan, pods: &[Arc<Pod>], shared: bool) {
        let names: Vec<_> =
            (self.plan.nodes.len()..).take(plan.nodes.len()).map(|it| format!("{PLANNED}{it}")).collect();
        let by_key = by_key(pods);
        let new = names.iter().zip(&plan.nodes).map(|(name, node)| (name, &node.pods));
        for (name, keys) in plan.existing.iter().map(|it| (&it.name, &it.pods)).chain(new) {
            let pods = keys.iter().filter_map(|key| by_key.get(key).copied().cloned());
            self.planned.entry(name.clone()).or_default().extend(pods);
        }
        names.iter().zip(&plan.nodes).for_each(|(name, node)| self.add_claim(node, name, shared));
        self.merge(plan, &by_key);
    }

    /// Counts nodes against the limits, and leaves them out of the plan.
    pub(super) fn set_aside(&mut self, nodes: &[NewNode]) {
        for node in nodes {
            self.add_claim(node, &format!("aside:{}", self.settled.node_claims.len()), false);
        }
    }

    /// All the plans as one.
    pub(super) fn finish(mut self, last: Plan, pods: &[Arc<Pod>]) -> Plan {
        self.merge(last, &by_key(pods));
        self.plan.existing = self.existing.into_values().collect();
        self.plan.unplaced.sort_by(|a, b| a.pod.cmp(&b.pod));
        self.plan.warnings.sort();
        self.plan.warnings.dedup();
        self.plan
    }

    fn merge(&mut self, plan: Plan, by_key: &BTreeMap<&ObjectKey, &Arc<Pod>>) {
        for Placement { name, claim, pods } in plan.existing {
            let index = name.strip_prefix(PLANNED).and_then(|index| index.parse::<usize>().ok());
            match index.and_then(|index| self.plan.nodes.get_mut(index)) {
                Some(node) => {
                    let NodeSpec { requests, allocatable, .. } = Arc::make_mut(&mut node.spec);
                    for pod in pods.iter().filter_map(|key| by_key.get(key)) {
                        requests
                            .add(&pod.shape.requests.iter().filter(|(name, _)| allocatable.get(name) > 0).collect());
                    }
                    node.pods.extend(pods);
                }
                None => {
                    let empty = Placement { name: name.clone(), claim, pods: Vec::new() };
                    self.existing.entry(name).or_insert(empty).pods.extend(pods);
                }
            }
        }
        self.plan.nodes.extend(plan.nodes);
        self.plan.unplaced.extend(plan.unplaced);
        self.plan.warnings.extend(plan.warnings);
        self.plan.binding_order.extend(plan.binding_order);
    }

    fn add_claim(&mut self, node: &NewNode, name: &str, shared: bool) {
        if let Some(claim) = self.claim_for(node, name) {
            self.options.off_limits.extend((!shared).then(|| name.to_owned()));
            self.settled.insert(name.to_owned(), claim);
        }
    }

    /// A NodeClaim for the node's first choice, which counts against its pool's limits and its reservation.
    fn claim_for(&self, node: &NewNode, name: &str) -> Option<NodeClaim> {
        let template = self.snapshot.node_pools.get(&node.pool)?.object.spec.template.spec.clone();
        let choice = &node.choice;
        let chosen = [
            (keys::INSTANCE_TYPE, choice.instance_type.as_str()),
            (keys::ZONE, &choice.zone),
            (keys::CAPACITY_TYPE, choice.capacity_type.as_str()),
        ];
        let chosen = chosen.into_iter().chain(choice.reservation.as_deref().map(|id| (RESERVATION_ID, id)));
        let spec = api::NodeClaimSpec {
            node_class_ref: template.node_class_ref,
            requirements: chosen.map(|(key, value)| NodeSelectorRequirement::new(key, Operator::In, [value])).collect(),
            resources: ResourceRequirements { requests: node.requests.to_api() },
            taints: template.taints,
            startup_taints: template.startup_taints,
            expire_after: template.expire_after,
            termination_grace_period: template.termination_grace_period,
        };
        let mut claim = api::NodeClaim::new(name, spec);
        // Without the booking's label, the nodes of all gangs share one forecast.
        claim.metadata.labels.insert(node.labels.clone()).remove(keys::BOOKED_FOR);
        let annotations = claim.metadata.annotations.insert(node.annotations.clone());
        // A static node is bought for no pod. Where no driver is visible, assume the style that waiting pods ask for.
        if node.pods.is_empty() && self.wanted.values().any(|pod| !pod.shape.claims.is_empty()) {
            annotations.insert(keys::REQUESTED_DRA_DRIVERS.to_owned(), GPU_DRIVER.to_owned());
        }
        NodeClaim::try_from(&claim).ok()
    }
}

fn by_key(pods: &[Arc<Pod>]) -> BTreeMap<&ObjectKey, &Arc<Pod>> {
    pods.iter().map(|pod| (&pod.key, pod)).collect()
}

fn on_seats(Booking { gang, .. }: &Booking<'_>, node: &str, seats: &Seats) -> Vec<Arc<Pod>> {
    let sets = gang.sets.iter().zip(seats).filter_map(|(set, count)| {
        Some(stand_ins(set.template.as_ref()?, &gang.id.key, &format!("{node}:{}", set.name), *count))
    });
    sets.flatten().collect()
}

/// Pods that take their room on one node before any of a lower priority can, and never cause a launch.
fn pinned(pods: &[Arc<Pod>], node: &str, priority: i32) -> Vec<Arc<Pod>> {
    let name = Requirements(vec![Requirement::equals("metadata.name", node)]);
    let affinity = NodeSelector { terms: vec![NodeSelectorTerm { labels: Requirements::default(), name }] };
    let mut pods = reshape(pods, |shape| {
        shape.priority = Some(priority);
        shape.node_affinity = Some(affinity.clone());
        // Their place was found under these rules already.
        shape.affinity.clear();
        shape.spreads.clear();
    });
    for pod in pods.iter_mut().map(Arc::make_mut) {
        // Like any stand-in, it need not be worth the node.
        (pod.nominated_node, pod.created) = (Some(node.to_owned()), None);
    }
    pods
}
