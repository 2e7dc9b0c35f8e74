//! What the fleet costs, how much of it is used, and what can be bought.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tenon_api::keys;
use tenon_catalog::{Catalog, InstanceFacts};
use tenon_metrics::page::{Page, Series};
use tenon_model::{CapacityType, Machine, NodePool, Pod, Price, Resources, Snapshot};

use super::in_base_units;

const GPU_RESOURCES: [&str; 3] = [Resources::NVIDIA_GPU, "nvidia.com/gpu.shared", "amd.com/gpu"];
const GPU_DRIVERS: [&str; 2] = ["gpu.nvidia.com", "gpu.amd.com"];

#[derive(Debug, Default, PartialEq)]
struct Totals {
    price: Price,
    gpus: u64,
    idle_gpus: u64,
}

pub(super) fn write_pools(page: &mut Page, snapshot: &Snapshot, catalog: &Catalog) {
    let mut resources = |name, help, amounts: &dyn Fn(&NodePool) -> Resources| {
        page.gauge(name, help);
        for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
            for (resource, amount) in in_base_units(&amounts(pool)) {
                page.sample(
                    name,
                    &Series::of([("nodepool", pool.name.as_str()), ("resource_type", &resource)]),
                    amount,
                );
            }
        }
    };
    resources("karpenter_nodepools_limit", "A pool's limits", &|pool| pool.limits.clone());
    resources("karpenter_nodepools_usage", "What counts against a pool's limits", &|pool| {
        Resources::from_api("", pool.object.status.as_ref().map(|status| &status.resources)).unwrap_or_default()
    });

    let totals = totals(snapshot, catalog);
    let mut by_pool = |name, help, value: fn(&Totals) -> f64| {
        page.gauge(name, help);
        totals.iter().for_each(|(pool, totals)| page.sample(name, &Series::of([("nodepool", *pool)]), value(totals)));
    };
    by_pool("tenon_nodepool_price_per_hour", "What a pool's instances cost, in dollars", |it| it.price.dollars());
    by_pool("tenon_nodepool_gpus", "The GPUs of a pool's instances", |it| it.gpus as f64);
    by_pool("tenon_nodepool_idle_gpus", "Those of a pool's GPUs that no pod holds a part of", |it| it.idle_gpus as f64);
}

fn totals<'a>(snapshot: &'a Snapshot, catalog: &Catalog) -> BTreeMap<&'a str, Totals> {
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed());
    let mut totals: BTreeMap<_, _> = pools.map(|pool| (pool.name.as_str(), Totals::default())).collect();
    let (pods, claimed) = (snapshot.pods_by_node(), claimed_gpus(snapshot));
    for machine in snapshot.machines() {
        let launched = machine.claim.filter(|claim| claim.is_managed() && claim.provider_id().is_some());
        let Some(pool) = launched.and_then(|claim| claim.pool_name()) else { continue };
        let facts = machine.label(keys::INSTANCE_TYPE).and_then(|name| catalog.facts(name));
        let gpus = facts.and_then(|facts| facts.gpus.as_ref()).map_or(0, |gpus| u64::from(gpus.count));
        let by_claim = claimed.get(machine.name()).map_or(0, |gpus| gpus.len() as u64);
        let by_limit = pods.get(machine.name()).map_or(0, |pods| requested_gpus(&machine, pods, gpus));
        let total = totals.entry(pool).or_default();
        total.price = total.price + price(&machine, catalog).unwrap_or_default();
        total.gpus += gpus;
        total.idle_gpus += gpus.saturating_sub(by_claim).saturating_sub(by_limit);
    }
    totals
}

/// Reserved capacity is paid for whether or not it runs.
fn price(machine: &Machine, catalog: &Catalog) -> Option<Price> {
    let instance_type = machine.label(keys::INSTANCE_TYPE)?;
    match machine.label(keys::CAPACITY_TYPE)?.parse().ok()? {
        CapacityType::Reserved => None,
        CapacityType::Spot => catalog.spot_price(instance_type, machine.label(keys::ZONE)?),
        CapacityType::OnDemand => catalog.on_demand_price(instance_type),
    }
}

/// The physical GPUs that claims hold, by node. A partition's name starts with its GPU's: `gpu-0-mig-...`.
fn claimed_gpus(snapshot: &Snapshot) -> HashMap<&str, BTreeSet<&str>> {
    let mut by_node: HashMap<_, BTreeSet<_>> = HashMap::new();
    let allocations = snapshot.devices.claims.values().filter_map(|claim| claim.allocation.as_ref());
    for held in allocations.flat_map(|allocation| &allocation.devices) {
        if GPU_DRIVERS.contains(&held.driver.as_str()) && !held.admin_access {
            let gpu = held.device.split_once("-mig-").map_or(held.device.as_str(), |(gpu, _)| gpu);
            by_node.entry(held.pool.as_str()).or_default().insert(gpu);
        }
    }
    by_node
}

/// The fewest physical GPUs that can serve what pods have from a device plugin.
fn requested_gpus(machine: &Machine, pods: &[&Pod], gpus: u64) -> u64 {
    let of_resource = |resource: &&str| {
        let offered = u64::try_from(machine.node?.allocatable.get(resource)).ok().filter(|offered| *offered > 0)?;
        let requested = pods.iter().map(|pod| pod.shape.requests.get(resource).unsigned_abs());
        Some(requested.fold(0, u64::saturating_add).saturating_mul(gpus).div_ceil(offered))
    };
    GPU_RESOURCES.iter().filter_map(of_resource).fold(0, u64::saturating_add)
}

/// Only for the types that are running. All of them, in every zone, would be some 17,000 series.
pub(super) fn write_offerings(page: &mut Page, snapshot: &Snapshot, catalog: &Catalog) {
    let running = snapshot.node_claims.values();
    let running: BTreeSet<_> =
        running.filter_map(|it| Some((it.class_name(), it.label(keys::INSTANCE_TYPE)?))).collect();
    let types: BTreeMap<_, _> = running.iter().filter_map(|(_, name)| Some((*name, catalog.facts(name)?))).collect();
    let mut by_type = |name, help, value: fn(&InstanceFacts) -> f64| {
        page.gauge(name, help);
        types.iter().for_each(|(kind, facts)| page.sample(name, &Series::of([("instance_type", *kind)]), value(facts)));
    };
    by_type("karpenter_cloudprovider_instance_type_cpu_cores", "The vCPUs of a running type", |it| it.vcpus.into());
    by_type("karpenter_cloudprovider_instance_type_memory_bytes", "The nominal memory of a running type", |it| {
        f64::from(it.memory_mib) * 1024.0 * 1024.0
    });
    let mut offerings = BTreeMap::new();
    for (class, name) in running {
        let resolved = snapshot.node_classes.get(class).and_then(|class| catalog.instance_type(&class.object, name));
        for offering in resolved.into_iter().flat_map(|instance_type| instance_type.offerings) {
            let capacity_type = offering.capacity_type.as_str();
            let series =
                Series::of([("instance_type", name), ("capacity_type", capacity_type), ("zone", &offering.zone)]);
            offerings.insert(series, offering);
        }
    }
    let name = "karpenter_cloudprovider_instance_type_offering_available";
    page.gauge(name, "1 if an offering of a running type can be launched");
    offerings.iter().for_each(|(series, offering)| page.sample(name, series, offering.available.into()));
    let name = "karpenter_cloudprovider_instance_type_offering_price_estimate";
    page.gauge(name, "Dollars an hour for an offering of a running type");
    offerings.iter().for_each(|(series, offering)| page.sample(name, series, offering.price.dollars()));
}
