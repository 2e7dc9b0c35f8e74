//! Where a gang's nodes may be: anywhere, in one zone, or in one Capacity Block.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use tenon_api::{ec2nodeclass::ReservationType, keys};
use tenon_catalog::{Catalog, PlacementStrategy, capacity::EFA, labels::RESERVATION_ID};
use tenon_model::{
    AffinityTerm, Gang, Node, NodeSelectorTerm, Pod, PodShape, Preferred, Requirement, Requirements, Snapshot,
    gang::Topology,
};

use crate::{Plan, Warning};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Domain {
    Anywhere,
    Zone(String),
    /// A Capacity Block's instances are near each other. An UltraServer's share one NVLink domain.
    Block {
        id: String,
        zone: String,
    },
}

impl Domain {
    pub(super) fn zone(&self) -> Option<&str> {
        match self {
            Self::Anywhere => None,
            Self::Zone(zone) | Self::Block { zone, .. } => Some(zone),
        }
    }

    /// Copies of `pods` that can run only here.
    pub(super) fn confine(&self, pods: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        let requirement = match self {
            Self::Anywhere => return pods.to_vec(),
            Self::Zone(zone) => Requirement::equals(keys::ZONE, zone),
            Self::Block { id, .. } => Requirement::equals(RESERVATION_ID, id),
        };
        reshape(pods, |shape| shape.node_selector.0.push(requirement.clone()))
    }
}

/// Copies of `pods` with changed shapes. Neighbours that shared a shape still do.
pub(super) fn reshape(pods: &[Arc<Pod>], change: impl Fn(&mut PodShape)) -> Vec<Arc<Pod>> {
    let runs = pods.chunk_by(|a, b| Arc::ptr_eq(&a.shape, &b.shape)).flat_map(|run| {
        let mut shape = Arc::clone(&run[0].shape);
        change(Arc::make_mut(&mut shape));
        run.iter().map(move |pod| Arc::new(Pod { shape: Arc::clone(&shape), ..Pod::clone(pod) }))
    });
    runs.collect()
}

/// The zone that a gang's further nodes must be in: that of its running pods, where it has to stay in one.
pub fn home_zone<'a>(snapshot: &'a Snapshot, catalog: &Catalog, gang: &Gang<'_>) -> Option<&'a str> {
    let region = Region { snapshot, catalog };
    region.common_label(gang, keys::ZONE).filter(|_| region.needs_one_zone(gang))
}

/// The zones and Capacity Blocks that there are.
#[derive(Clone, Copy)]
pub(super) struct Region<'a, 'c> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'c Catalog,
}

impl<'a> Region<'a, '_> {
    /// Every zone and every Capacity Block.
    pub(super) fn domains(self) -> Vec<Domain> {
        let statuses = || self.snapshot.node_classes.values().filter_map(|class| class.object.status.as_ref());
        let of_classes = statuses().flat_map(|status| &status.subnets).map(|subnet| subnet.zone.as_str());
        let of_nodes = self.snapshot.nodes.values().filter_map(|node| node.label(keys::ZONE));
        let of_region = self.catalog.zones.iter().map(|zone| zone.name.as_str());
        let zones: BTreeSet<_> = of_classes.chain(of_nodes).chain(of_region).collect();
        let reservations = statuses().flat_map(|status| &status.capacity_reservations);
        let blocks = reservations.filter(|it| it.reservation_type == ReservationType::CapacityBlock);
        let blocks = blocks.map(|it| Domain::Block { id: it.id.clone(), zone: it.availability_zone.clone() });
        zones.into_iter().map(|zone| Domain::Zone(zone.to_owned())).chain(blocks.sorted().dedup()).collect()
    }

    /// Those of `all` to try for a gang, in tiers. The first tier that has room wins, with its cheapest domain.
    pub(super) fn tiers(self, gang: &Gang<'_>, all: &[Domain]) -> Vec<Vec<Domain>> {
        let (home, home_block) = (self.common_label(gang, keys::ZONE), self.common_label(gang, RESERVATION_ID));
        let at_home = all.iter().filter(|domain| home.is_none_or(|home| domain.zone() == Some(home))).cloned();
        let (zones, mut blocks): (Vec<_>, Vec<_>) = at_home.partition(|domain| matches!(domain, Domain::Zone(_)));
        blocks.retain(|it| home.is_none() || matches!(it, Domain::Block { id, .. } if home_block == Some(id)));
        let anywhere = vec![Domain::Anywhere];
        let mut tiers = match &gang.topology {
            _ if zones.is_empty() => vec![anywhere],
            Topology::OneDomain(_) => vec![blocks, zones],
            _ if self.needs_one_zone(gang) => vec![zones],
            Topology::PreferOneZone => vec![zones, anywhere],
            _ if home.is_some() => vec![zones, anywhere],
            // Only the plan will show whether claims bring EFA, or the pool a placement group.
            Topology::Unstated if self.may_need_one_zone(gang) => vec![anywhere, zones],
            _ => vec![anywhere],
        };
        tiers.retain(|tier| !tier.is_empty());
        tiers
    }

    /// Copies of a gang's further pods that keep to its zone: strictly if it needs one, and else by preference.
    pub(super) fn near_home(self, gang: &Gang<'_>, zone: Option<&str>, pods: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
        match (zone, self.common_label(gang, keys::ZONE).filter(|_| gang.minimum > 1)) {
            (Some(zone), _) => Domain::Zone(zone.to_owned()).confine(pods),
            (None, Some(home)) => {
                let labels = Requirements(vec![Requirement::equals(keys::ZONE, home)]);
                let term = NodeSelectorTerm { labels, name: Requirements::default() };
                reshape(pods, |shape| shape.preferred_nodes.push(Preferred { weight: 1, term: term.clone() }))
            }
            (None, None) => pods.to_vec(),
        }
    }

    /// Neither EFA traffic nor a cluster placement group can span zones.
    pub(super) fn needs_one_zone(self, gang: &Gang<'_>) -> bool {
        match gang.topology {
            Topology::OneZone | Topology::OneDomain(_) => true,
            Topology::AnyZones => false,
            Topology::Unstated | Topology::PreferOneZone => {
                let by_claim = |node: &Node| node.label(keys::NODE_POOL).is_some_and(|pool| self.is_clustered(pool));
                let has_efa = |node: &Node| node.allocatable.get(EFA) > 0;
                templates(gang).any(|pod| pod.shape.requests.contains(EFA))
                    || self.nodes_of(gang).any(|node| by_claim(node) || has_efa(node))
            }
        }
    }

    /// Whether a plan that was free to use any zone has turned out to need one.
    pub(super) fn ties_to_one_zone(self, gang: &Gang<'_>, plan: &Plan) -> bool {
        gang.topology != Topology::AnyZones
            && plan.nodes.iter().any(|node| node.requests.contains(EFA) || self.is_clustered(&node.pool))
    }

    fn may_need_one_zone(self, gang: &Gang<'_>) -> bool {
        !self.catalog.placement_groups.is_empty() || templates(gang).any(|pod| !pod.shape.claims.is_empty())
    }

    fn is_clustered(self, pool: &str) -> bool {
        let group =
            self.snapshot.node_pools.get(pool).and_then(|it| self.catalog.placement_groups.get(it.class_name()));
        group.is_some_and(|group| group.strategy == PlacementStrategy::Cluster)
    }

    fn nodes_of(self, gang: &Gang<'_>) -> impl Iterator<Item = &'a Node> {
        let running = gang.pods().filter(|pod| !pod.is_finished());
        running.filter_map(move |pod| self.snapshot.nodes.get(pod.node_name.as_ref()?).map(Arc::as_ref))
    }

    /// The value that the nodes of all its running pods have.
    pub(super) fn common_label(self, gang: &Gang<'_>, key: &str) -> Option<&'a str> {
        self.nodes_of(gang).map(|node| node.label(key)).all_equal_value().ok()?
    }

    /// Whether a plan can tell which nodes will share a value of this label.
    fn is_known_before_launch(self, key: &str) -> bool {
        let mut pools = self.snapshot.node_pools.values();
        key == keys::HOSTNAME
            || pools.any(|pool| pool.labels.contains_key(key) || pool.requirements.iter().any(|it| it.key == key))
    }

    /// Where a group's topology key is such a label, turns it into an affinity between its pods.
    pub(super) fn keep_together(self, gang: &Gang<'_>, pods: Vec<Arc<Pod>>) -> Vec<Arc<Pod>> {
        let key = match &gang.topology {
            Topology::OneDomain(key) if self.is_known_before_launch(key) => key,
            _ => return pods,
        };
        let term = AffinityTerm {
            topology_key: key.clone(),
            selector: Some(Requirements(vec![Requirement::equals(keys::BOOKED_FOR, &gang.booking)])),
            namespaces: BTreeSet::new(),
            namespace_selector: None,
        };
        let mut pods = reshape(&pods, |shape| shape.affinity.push(term.clone()));
        for pod in pods.iter_mut().map(Arc::make_mut) {
            Arc::make_mut(&mut pod.labels).insert(keys::BOOKED_FOR.to_owned(), gang.booking.clone());
        }
        pods
    }

    /// Says so where a group requires nodes that are near each other, and only luck can give it those.
    pub(super) fn doubt(self, gang: &Gang<'_>, domain: &Domain, plan: &Plan) -> Option<Warning> {
        let Topology::OneDomain(key) = &gang.topology else { return None };
        let is_promised = matches!(domain, Domain::Block { .. })
            || self.is_known_before_launch(key)
            || plan.nodes.iter().all(|node| self.is_clustered(&node.pool));
        // The plan itself warns of a pod's own affinity.
        let is_warned = templates(gang).any(|pod| pod.shape.affinity.iter().any(|term| term.topology_key == *key));
        (!is_promised && !is_warned).then(|| Warning {
            object: gang.id.object(),
            reason: "TopologyNotPromised",
            message: format!(
                "its nodes are launched together in one zone, but nothing can promise that they get one value of {key}; \
                 use a Capacity Block or a cluster placement group"
            ),
        })
    }
}

fn templates<'g>(gang: &'g Gang<'_>) -> impl Iterator<Item = &'g Arc<Pod>> {
    gang.sets.iter().filter_map(|set| set.template.as_ref())
}
