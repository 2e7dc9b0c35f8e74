//! What the pools of each FleetLimit hold, counted as a plan counts it.

use std::collections::BTreeMap;

use tenon_catalog::Catalog;
use tenon_model::{Pods, Price, Resources, Snapshot};

use crate::{Options, scene::Scene};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// With `nodes`.
    pub resources: Resources,
    pub price: Price,
}

/// By the name of the FleetLimit.
pub fn fleet_usage(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> BTreeMap<String, Usage> {
    if snapshot.fleet_limits.is_empty() {
        return BTreeMap::new();
    }
    // Neither pods nor offers bear on it, and they are most of the work of a scene.
    let snapshot = Snapshot { pods: Pods::default(), ..snapshot.clone() };
    let options = Options { launch: false, ..options.clone() };
    let machines = snapshot.machines();
    let (scene, _) = Scene::new(&snapshot, catalog, &options, &machines, &[]);
    let usages = snapshot.fleet_limits.values().map(|limit| {
        let mut usage = Usage::default();
        let mut nodes = 0;
        for host in scene.sites.hosts.iter().filter(|host| host.counts_against(limit, &snapshot)) {
            usage.resources.add(&host.capacity);
            usage.price = usage.price + host.price;
            nodes += 1;
        }
        usage.resources.set(Resources::NODES, nodes);
        (limit.name.clone(), usage)
    });
    usages.collect()
}
