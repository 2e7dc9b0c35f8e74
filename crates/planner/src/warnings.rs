//! What is odd about a cluster or a plan without stopping it.

mod slips;

use std::collections::BTreeSet;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::{Catalog, PlacementStrategy, labels};
use tenon_model::{CapacityType, Machine, Node, ObjectRef, Snapshot};

pub use self::slips::slips;
use crate::{
    Warning,
    predict::{SAME_IN_ZONE, ignored_profiles},
    scene::{Group, Offer, Scene},
    solve::Solver,
};

/// Labels by which people and tools mark a node as having GPUs.
const GPU_LABELS: [&str; 7] = [
    labels::NVIDIA_GPU_PRESENT,
    labels::GPU_NAME,
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
];

/// The warnings that hold whatever is pending.
pub(crate) fn of_cluster(snapshot: &Snapshot, machines: &[Machine<'_>]) -> Vec<Warning> {
    let unusable = snapshot.unusable.iter().map(|(object, fault)| Warning {
        object: object.clone(),
        reason: "UnusableObject",
        message: format!("it is left out: {fault}"),
    });
    let foreign_pools = snapshot.node_pools.values().filter(|pool| !pool.is_managed()).map(|pool| {
        let class = &pool.object.spec.template.spec.node_class_ref;
        Warning {
            object: ObjectRef::cluster("NodePool", &pool.name),
            reason: "OtherProvider",
            message: format!(
                "it is left to its own provider, since its node class is a {}/{}",
                class.group, class.kind
            ),
        }
    });
    let slices = snapshot.devices.slices.values().filter(|slice| !slice.devices.is_empty());
    let publishing: BTreeSet<&str> = slices.filter_map(|slice| slice.node_name()).collect();
    let foreign_nodes = machines.iter().filter(|machine| machine.claim.is_none()).filter_map(|machine| machine.node);
    let without_gpus =
        foreign_nodes.filter(|node| !publishing.contains(node.name.as_str())).filter_map(gpu_not_advertised);
    let profiles = ignored_profiles(snapshot);
    unusable.chain(profiles).chain(foreign_pools).chain(without_gpus).collect()
}

/// Whether a resource is a GPU, a part of one, or another accelerator.
pub(crate) fn is_accelerator(resource: &str) -> bool {
    resource.contains('/') && ["gpu", "nvidia.com/", "neuron", "gaudi"].iter().any(|part| resource.contains(part))
}

fn gpu_not_advertised(node: &Node) -> Option<Warning> {
    // One of ours can show up before its NodeClaim names it.
    if node.has_taint(keys::UNREGISTERED_TAINT) {
        return None;
    }
    let is_set = |value: &&str| !["false", "0", "none"].contains(value);
    let (key, value) = GPU_LABELS.iter().find_map(|key| Some((key, node.label(key).filter(is_set)?)))?;
    (!node.allocatable.iter().any(|(name, amount)| amount > 0 && is_accelerator(name))).then(|| Warning {
        object: ObjectRef::cluster("Node", &node.name),
        reason: "GpuNotAdvertised",
        message: format!(
            "it has the label {key}={value} but offers no GPU, as a resource or in a ResourceSlice; it counts as a node without one"
        ),
    })
}

/// The warnings about the pools, and about what was planned from them.
pub(crate) fn of_plan(scene: &Scene<'_>, solver: &Solver<'_, '_>, catalog: &Catalog) -> Vec<Warning> {
    let about_pool =
        |name: &str, reason, message| Warning { object: ObjectRef::cluster("NodePool", name), reason, message };
    let broken = scene.sites.market.broken.iter();
    let mut warnings: Vec<_> = broken
        .map(|(name, cause)| about_pool(name, "NodePoolUnusable", format!("it launches nothing: {cause}")))
        .collect();
    warnings.extend(slips::misspellings(scene.snapshot, catalog));
    let contradictions = scene.sites.market.pools.iter().flat_map(|pool| &pool.contradictions);
    warnings.extend(contradictions.map(|(profile, how)| slips::contradicted(profile, how)));
    for bin in &solver.bins {
        let offer = &scene.offers()[bin.chosen];
        let (pool, instance_type) = (&offer.pool().name, &offer.instance_type().name);
        warnings.extend(offer.build.setup.warnings.iter().cloned());
        if offer.offering().capacity_type == CapacityType::Spot
            && catalog.spot_prices.is_none()
            && !offer.price_overlaid
        {
            let message = format!(
                "spot prices are not known, so on-demand list prices stand in; restrict {} to plan on-demand",
                keys::CAPACITY_TYPE
            );
            warnings.push(about_pool(pool, "SpotPricedAsOnDemand", message));
        }
        for group in bin.nodes.iter().flatten().map(|pod| pod.group).unique() {
            if scene.launchable(group).is_a_guess {
                warnings.extend(scene.questions(bin.chosen, &scene.groups[group]).into_iter().map(|question| {
                    about_pool(
                        pool,
                        "ProbeNode",
                        format!("{}; one {instance_type} is launched to find out", question.message),
                    )
                }));
            }
            warnings.extend(unpromised_topology(offer, &scene.groups[group], catalog).map(|key| {
                let message = format!(
                    "pods must share {key}, which EC2 decides at launch; their nodes get one zone, but only a cluster \
                     placement group or a Capacity Block keeps them together"
                );
                about_pool(pool, "TopologyNotPromised", message)
            }));
        }
    }
    warnings
}

/// A label that the group's pods must share, and whose value on the offer's nodes nothing settles.
fn unpromised_topology<'g>(offer: &Offer<'_>, group: &'g Group<'_>, catalog: &Catalog) -> Option<&'g str> {
    let placement = catalog.placement_groups.get(offer.pool().class_name());
    let is_kept_together = placement.is_some_and(|group| group.strategy == PlacementStrategy::Cluster)
        || offer.label(labels::RESERVATION_TYPE) == Some("capacity-block");
    let mut keys = group.shape.affinity.iter().map(|term| term.topology_key.as_str());
    keys.find(|key| {
        offer.build.setup.late_labels.get(*key).is_some_and(|value| value == SAME_IN_ZONE) && !is_kept_together
    })
}
