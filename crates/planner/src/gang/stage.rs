//! Several plans in a row, each of which sees what the earlier ones took.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_api::{self as api, NodeSelectorRequirement, Operator, keys, nodeclaim::ResourceRequirements};
use tenon_catalog::{Catalog, devices::nvidia::GPU_DRIVER, labels::RESERVATION_ID};
use tenon_model::{
    NodeClaim, NodeSelector, NodeSelectorTerm, ObjectKey, Pod, PodShape, Requirement, Requirements, Snapshot,
};

use super::{Bookings, keys_of, stand_ins};
use crate::{NewNode, Options, Placement, Plan, wanted::is_leaving};

pub(super) struct Stage<'a> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub options: Options,
    pub bookings: Bookings<'a>,
    /// What has been committed so far.
    pub plan: Plan,
    /// The snapshot without the pods that need a node, and with a NodeClaim for each node of `plan`.
    settled: Snapshot,
    homeless: Vec<Arc<Pod>>,
    /// Stand-ins that keep room taken on existing nodes, each with the request that the room is booked for.
    occupants: Vec<(Option<&'a ObjectKey>, Arc<Pod>)>,
}

impl<'a> Stage<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, catalog: &'a Catalog, options: &Options) -> Self {
        let (bookings, machines) = (Bookings::of(snapshot), snapshot.machines());
        let mut options = options.clone();
        options.off_limits.extend(machines.iter().filter(|it| bookings.keeps_out(it)).map(|it| it.name().to_owned()));

        let leaving: BTreeSet<_> = machines.iter().filter(|it| is_leaving(it)).map(|it| it.name()).collect();
        let is_homeless = |pod: &Pod| match &pod.node_name {
            Some(node) => leaving.contains(node.as_str()) && pod.is_reschedulable(),
            None => pod.is_pending(),
        };
        let mut settled = snapshot.clone();
        let homeless = settled.pods.extract_if(.., |_, pod| is_homeless(pod)).map(|(_, pod)| pod).collect();

        let mut occupants = Vec::new();
        for booking in bookings.iter() {
            let key = &booking.request.key;
            for (node, seats) in booking.free.iter().filter(|(node, _)| !options.off_limits.contains(*node)) {
                for (set, (template, count)) in booking.templates.iter().zip(seats).enumerate() {
                    let pods =
                        template.map(|it| stand_ins(&pinned(&it.pod, node), key, &format!("{node}:{set}"), *count));
                    occupants.extend(pods.into_iter().flatten().map(|pod| (Some(key), pod)));
                }
            }
        }
        Self { snapshot, catalog, options, bookings, plan: Plan::default(), settled, homeless, occupants }
    }

    /// The pods that need a node.
    pub(super) fn take_homeless(&mut self) -> Vec<Arc<Pod>> {
        std::mem::take(&mut self.homeless)
    }

    /// Gives up the room that was kept for a request, now that its own pods are planned.
    pub(super) fn vacate(&mut self, request: &ObjectKey) -> Vec<Arc<Pod>> {
        self.occupants.extract_if(.., |(holder, _)| *holder == Some(request)).map(|(_, pod)| pod).collect()
    }

    pub(super) fn occupy(&mut self, stand_ins: Vec<Arc<Pod>>) {
        self.occupants.extend(stand_ins.into_iter().map(|pod| (None, pod)));
    }

    pub(super) fn seats_are_free(mut self, request: &ObjectKey) -> bool {
        let seated = self.vacate(request);
        self.try_out(&seated, |_, options| options.launch = false).unplaced.is_empty()
    }

    /// Plans `pods` alone, on a cluster and with options that `adjust` may change first.
    pub(super) fn try_out(&self, pods: &[Arc<Pod>], adjust: impl FnOnce(&mut Snapshot, &mut Options)) -> Plan {
        let (mut snapshot, mut options) = (self.settled.clone(), self.options.clone());
        let all = self.occupants.iter().map(|(_, pod)| pod).chain(pods);
        snapshot.pods.extend(all.map(|pod| (pod.key.clone(), Arc::clone(pod))));
        adjust(&mut snapshot, &mut options);

        let mut plan = crate::plan(&snapshot, self.catalog, &options);
        let own = keys_of(pods);
        plan.existing.iter_mut().for_each(|node| node.pods.retain(|pod| own.contains(pod)));
        plan.existing.retain(|node| !node.pods.is_empty());
        plan.unplaced.retain(|unplaced| own.contains(&unplaced.pod));
        plan.binding_order.retain(|pod| own.contains(pod));
        plan
    }

    /// Takes the room that `plan` gives to `pods`. Later plans may use what is left of its new nodes only if `shared`.
    pub(super) fn commit(&mut self, plan: Plan, pods: &[Arc<Pod>], shared: bool) {
        let by_key: BTreeMap<_, _> = pods.iter().map(|pod| (&pod.key, pod)).collect();
        for placement in &plan.existing {
            let pods = placement.pods.iter().filter_map(|key| by_key.get(key));
            self.occupants.extend(pods.map(|pod| (None, Arc::new(pinned(pod, &placement.name)))));
        }
        for (index, node) in (self.plan.nodes.len()..).zip(&plan.nodes) {
            if let Some(claim) = self.claim_for(node, &format!("{PLANNED}{index}")) {
                self.options.off_limits.extend((!shared).then(|| claim.name.clone()));
                self.settled.insert(claim.name.clone(), claim);
            }
        }
        self.merge(plan);
    }

    /// All the plans as one.
    pub(super) fn finish(mut self, last: Plan) -> Plan {
        self.merge(last);
        self.plan.existing.sort_by(|a, b| a.name.cmp(&b.name));
        self.plan.unplaced.sort_by(|a, b| a.pod.cmp(&b.pod));
        self.plan.warnings.sort();
        self.plan.warnings.dedup();
        self.plan
    }

    fn merge(&mut self, plan: Plan) {
        for Placement { name, claim, pods } in plan.existing {
            let planned =
                name.strip_prefix(PLANNED).and_then(|index| self.plan.nodes.get_mut(index.parse::<usize>().ok()?));
            match (planned, self.plan.existing.iter_mut().find(|earlier| earlier.name == name)) {
                (Some(node), _) => node.pods.extend(pods),
                (None, Some(earlier)) => earlier.pods.extend(pods),
                (None, None) => self.plan.existing.push(Placement { name, claim, pods }),
            }
        }
        self.plan.nodes.extend(plan.nodes);
        self.plan.unplaced.extend(plan.unplaced);
        self.plan.warnings.extend(plan.warnings);
        self.plan.binding_order.extend(plan.binding_order);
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
        claim.metadata.labels = Some(node.labels.clone());
        let annotations = claim.metadata.annotations.insert(node.annotations.clone());
        // A static node is bought for no pod. Where no driver is visible, assume the style that waiting pods ask for.
        if node.pods.is_empty() && self.homeless.iter().any(|pod| !pod.shape.claims.is_empty()) {
            annotations.insert(keys::REQUESTED_DRA_DRIVERS.to_owned(), GPU_DRIVER.to_owned());
        }
        NodeClaim::try_from(&claim).ok()
    }
}

/// Starts the name of a NodeClaim that is only planned. No real one has a colon in its name.
const PLANNED: &str = "planned:";

/// A pod that takes its room on one node before any other pod can, and never causes a launch.
fn pinned(pod: &Pod, node: &str) -> Pod {
    let name = Requirements(vec![Requirement::equals("metadata.name", node)]);
    let shape = PodShape {
        priority: Some(i32::MAX),
        node_affinity: Some(NodeSelector { terms: vec![NodeSelectorTerm { labels: Requirements::default(), name }] }),
        // Its place was found under these rules already.
        affinity: Vec::new(),
        spreads: Vec::new(),
        ..PodShape::clone(&pod.shape)
    };
    Pod { shape: Arc::new(shape), nominated_node: Some(node.to_owned()), ..pod.clone() }
}
