//! Nodes that exist or are starting, as they will be once they are up.

use std::{borrow::Cow, rc::Rc};

use tenon_api::keys;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::{
    CapacityType, Closure, Effect, Labels, Machine, Node, NodeClaim, Pod, Price, Residents, Resources, Snapshot, Taint,
};

use super::{
    forecast::{Forecast, Forecaster},
    market::Types,
    overlays::Overlays,
};
use crate::{
    Options,
    predict::{Predictor, is_being_partitioned},
    wanted::is_leaving,
};

pub(crate) struct Host<'a> {
    pub machine: Machine<'a>,
    /// Unset until there is a Node.
    labels: Option<Cow<'a, Labels>>,
    pub taints: Vec<Taint>,
    pub allocatable: Cow<'a, Resources>,
    /// What it counts against its pool's limits.
    pub capacity: Resources,
    /// Set while it starts.
    pub expected: Option<Rc<Forecast>>,
    /// Zero where it is reserved or not known.
    pub price: Price,
    pub residents: &'a Residents,
    pub is_leaving: bool,
    pub takes_pods: bool,
}

impl<'a> Host<'a> {
    pub(crate) fn name(&self) -> &'a str {
        self.machine.name()
    }

    /// Those that take up room.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Pod> + Clone + use<'a> {
        self.residents.unfinished().iter().map(|pod| &**pod)
    }

    /// Those that it is there for.
    pub(crate) fn work(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods().filter(|pod| pod.is_reschedulable())
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.work().next().is_none()
    }

    /// Whether it is cordoned for its cost, and so gets only the pods that are planned for it.
    pub(crate) fn is_closed(&self) -> bool {
        self.machine.node.is_some_and(|node| node.is_closed_for(Closure::Cost))
    }

    pub(crate) fn labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.labels.as_deref().or(self.expected.as_ref().map(|forecast| &forecast.labels)).unwrap_or(&NONE)
    }
}

/// In the order in which pods should try them: running before starting, then the smallest first. A closed node
/// that is idle comes after the others that run, since it goes if it gets no pod.
pub(super) fn all<'a>(
    snapshot: &'a Snapshot,
    options: &Options,
    machines: &[Machine<'a>],
    types: &Types<'_>,
    predictor: &Predictor<'_>,
) -> Vec<Host<'a>> {
    let forecaster = Forecaster::new(snapshot, predictor);
    let host = |machine: &Machine<'a>| {
        let names = [machine.node.map(|node| &node.name), machine.claim.map(|claim| &claim.name)];
        let off_limits = names.into_iter().flatten().any(|name| options.off_limits.contains(name));
        let mut host = Host {
            machine: *machine,
            labels: machine.node.map(|node| Cow::Borrowed(&node.labels)),
            taints: machine.node.map(effective_taints).unwrap_or_default(),
            allocatable: machine.node.map(|node| Cow::Borrowed(&node.allocatable)).unwrap_or_default(),
            capacity: machine.node.map(|node| node.capacity.clone()).unwrap_or_default(),
            expected: None,
            price: Price::ZERO,
            residents: snapshot.residents(machine),
            is_leaving: is_leaving(machine),
            takes_pods: !is_leaving(machine) && !off_limits,
        };
        let class_name = machine.claim.map(NodeClaim::class_name).or(machine.label(keys::NODE_CLASS));
        let class = class_name.or_else(|| Some(snapshot.node_pools.get(machine.label(keys::NODE_POOL)?)?.class_name()));
        let class_types = class.and_then(|name| types.get(name));
        let is_unfinished =
            |claim: &NodeClaim| !claim.is_initialized() || machine.node.is_some_and(is_being_partitioned);
        let starting =
            machine.claim.filter(|c| c.is_managed() && is_unfinished(c) && !options.stalled.contains(&c.name));
        let is_set_up = || machine.node.is_some_and(|node| predictor.unfinished_setup(node).is_none());
        match starting {
            Some(claim) => host.anticipate(claim, forecaster.of(claim, class_types), is_set_up()),
            None => host.count_hardware(
                machine.label(keys::INSTANCE_TYPE).and_then(|name| class_types?.named(name)).as_deref(),
            ),
        }
        host
    };
    let mut hosts: Vec<_> = machines.iter().map(host).collect();
    hosts.sort_by_cached_key(|host| {
        let size = [Resources::NVIDIA_GPU, Resources::CPU, Resources::MEMORY].map(|name| host.capacity.get(name));
        (host.expected.is_some(), host.is_closed() && host.is_idle(), size)
    });
    hosts
}

impl Host<'_> {
    pub(super) fn set_price(&mut self, catalog: &Catalog, overlays: &Overlays<'_>) {
        let label = |key: &str| self.labels().get(key).map(String::as_str).or_else(|| self.machine.label(key));
        let bought = label(keys::CAPACITY_TYPE).and_then(|kind| kind.parse().ok()).unwrap_or(CapacityType::OnDemand);
        let listed = label(keys::INSTANCE_TYPE).and_then(|name| match bought {
            CapacityType::Reserved => None,
            CapacityType::Spot => {
                catalog.spot_price(name, label(keys::ZONE)?).or_else(|| catalog.on_demand_price(name))
            }
            CapacityType::OnDemand => catalog.on_demand_price(name),
        });
        self.price = overlays.price(label, bought, listed).or(listed).unwrap_or_default();
    }

    /// A pool's limit counts GPUs, whether the node advertises them, slices them or leaves them to DRA.
    fn count_hardware(&mut self, instance_type: Option<&InstanceType>) {
        let estimate = instance_type.map(|known| &known.capacity).or(self.machine.claim.map(|claim| &claim.capacity));
        for (name, amount) in estimate.into_iter().flat_map(Resources::iter) {
            if name.contains('/') || !self.capacity.contains(name) {
                self.capacity.set(name, amount);
            }
        }
    }

    /// Fills in what a starting node does not show yet, so that a slow boot or driver never causes a second launch.
    ///
    /// If it shows less than was forecast, that counts only once it has taught it. Until then, the node that its pods
    /// would get instead would be another of the same type.
    fn anticipate(&mut self, claim: &NodeClaim, forecast: Rc<Forecast>, is_set_up: bool) {
        let mut allocatable = forecast.allocatable.clone();
        let shown: Resources = self.allocatable.iter().filter(|&(_, amount)| amount > 0 && is_set_up).collect();
        if forecast.setup.suspects.iter().any(|node| node == self.name()) {
            allocatable.override_with(&shown);
        } else {
            allocatable.raise_to(&shown);
        }
        self.allocatable = Cow::Owned(allocatable);
        if let Some(shown) = &mut self.labels {
            let mut labels = forecast.labels.clone();
            labels.extend(shown.iter().map(|(key, value)| (key.clone(), value.clone())));
            *shown = Cow::Owned(labels);
        }
        // Any other taint is expected to go. If it stays, the deadline for initialization deals with the node.
        self.taints.retain(|taint| *taint == Taint::cordon());
        self.taints.extend(claim.taints.iter().cloned());
        self.count_hardware(forecast.instance_type.as_deref());
        self.expected = Some(forecast);
    }
}

/// A node's taints, brought in line with its cordon and readiness, which they follow with a lag.
fn effective_taints(node: &Node) -> Vec<Taint> {
    let mut taints: Vec<_> = node.taints.iter().filter(|taint| **taint != Taint::cordon()).cloned().collect();
    if node.stays_cordoned() {
        taints.push(Taint::cordon());
    }
    if node.condition("Ready").is_some() {
        taints.retain(|taint| taint.key != keys::NOT_READY_TAINT);
        taints.extend((!node.is_ready()).then(|| Taint::new(keys::NOT_READY_TAINT, "", Effect::NoSchedule)));
    }
    taints
}
