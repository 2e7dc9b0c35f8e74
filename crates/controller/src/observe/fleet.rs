//! What the fleet costs, how much of it is used, and what can be bought.

use std::collections::{BTreeMap, BTreeSet};

use tenon_api::{keys, nodeclaim::DRIFTED};
use tenon_catalog::{Catalog, InstanceFacts};
use tenon_metrics::page::{Page, Series};
use tenon_model::{NodePool, Price, Resources, Snapshot};
use tenon_policy::cost::NodeCost;

use super::in_base_units;

#[derive(Debug, Default, PartialEq)]
struct Totals {
    price: Price,
    gpus: u64,
    idle_gpus: u64,
    drifted: u64,
}

pub(super) fn write_pools(page: &mut Page, snapshot: &Snapshot, nodes: &[NodeCost]) {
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

    let totals = totals(snapshot, nodes);
    let mut by_pool = |name, help, value: fn(&Totals) -> f64| {
        page.gauge(name, help);
        totals.iter().for_each(|(pool, totals)| page.sample(name, &Series::of([("nodepool", *pool)]), value(totals)));
    };
    by_pool("tenon_nodepool_price_per_hour", "What a pool's instances cost, in dollars", |it| it.price.dollars());
    by_pool("tenon_nodepool_gpus", "The GPUs of a pool's instances", |it| it.gpus as f64);
    by_pool("tenon_nodepool_idle_gpus", "Those of a pool's GPUs that no pod holds a part of", |it| it.idle_gpus as f64);
    by_pool("tenon_nodepool_drifted_nodes", "Nodes that a rollout has yet to remove", |it| it.drifted as f64);
}

fn totals<'a>(snapshot: &'a Snapshot, nodes: &[NodeCost<'a>]) -> BTreeMap<&'a str, Totals> {
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed());
    let mut totals: BTreeMap<_, _> = pools.map(|pool| (pool.name.as_str(), Totals::default())).collect();
    for node in nodes {
        let Some(pool) = node.claim.pool_name() else { continue };
        let total = totals.entry(pool).or_default();
        total.price = total.price + node.price;
        total.gpus += u64::from(node.gpus);
        total.idle_gpus += u64::from(node.gpus - node.gpus_used);
        total.drifted += u64::from(node.claim.is(DRIFTED));
    }
    totals
}

pub(super) fn write_idle_prices(page: &mut Page, nodes: &[NodeCost]) {
    const NAME: &str = "tenon_node_idle_price_per_hour";
    page.gauge(NAME, "The part of a node's price that no pod holds, in dollars");
    for node in nodes {
        let labels = [("nodepool", node.claim.pool_name().unwrap_or_default()), ("node_name", node.machine.name())];
        page.sample(NAME, &Series::of(labels), node.idle_price().dollars());
    }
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
