//! A series for each node and pod, under Karpenter's names.

use std::sync::LazyLock;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::labels;
use tenon_metrics::page::{Page, Series};
use tenon_model::{Node, Phase, Pod, Residents, Resources, Snapshot};

use super::{in_base_units, snake_case};

pub(super) fn write_nodes(page: &mut Page, snapshot: &Snapshot) {
    let nodes: Vec<_> =
        snapshot.nodes.values().map(|node| (node_series(node), node, snapshot.pods.on(&node.name))).collect();
    let mut gauge = |name, help, amounts: &dyn Fn(&Node, &Residents) -> Resources| {
        page.gauge(name, help);
        for (series, node, on_node) in &nodes {
            for (resource, amount) in in_base_units(&amounts(node, on_node)) {
                page.sample_with(name, series, &[("resource_type", &resource)], amount);
            }
        }
    };
    gauge("karpenter_nodes_allocatable", "What a node has for pods", &|node, _| node.allocatable.clone());
    gauge("karpenter_nodes_system_overhead", "What a node keeps for itself", &|node, _| {
        node.capacity.iter().map(|(name, amount)| (name, amount.saturating_sub(node.allocatable.get(name)))).collect()
    });
    gauge("karpenter_nodes_total_pod_requests", "What a node's pods request, DaemonSets' included", &|_, pods| {
        pods.requests().clone()
    });
    gauge("karpenter_nodes_total_pod_limits", "The limits of a node's pods, DaemonSets' included", &|_, pods| {
        sum(pods.unfinished().iter().map(|pod| &pod.shape.limits))
    });
    gauge("karpenter_nodes_total_daemon_requests", "What a node's DaemonSet pods request", &|_, pods| {
        sum(daemons(pods).map(|pod| &pod.shape.requests))
    });
    gauge("karpenter_nodes_total_daemon_limits", "The limits of a node's DaemonSet pods", &|_, pods| {
        sum(daemons(pods).map(|pod| &pod.shape.limits))
    });
}

fn daemons(pods: &Residents) -> impl Iterator<Item = &Pod> {
    pods.own().iter().map(|pod| &**pod).filter(|pod| pod.is_owned_by("DaemonSet"))
}

fn sum<'a>(all: impl Iterator<Item = &'a Resources>) -> Resources {
    let mut total = Resources::default();
    all.for_each(|amounts| total.add(amounts));
    total
}

/// Labels that a node lacks are left out, which Prometheus treats as empty.
fn node_series(node: &Node) -> Series {
    static NAMES: LazyLock<[String; WELL_KNOWN.len()]> =
        LazyLock::new(|| WELL_KNOWN.map(|key| snake_case(key.rsplit('/').next().unwrap_or(key))));
    let known = WELL_KNOWN.iter().zip(&*NAMES).filter_map(|(key, name)| Some((name, node.label(key)?)));
    let own = Series::of([
        ("node_name", node.name.as_str()),
        ("managed", yes_or_no(is_managed(node))),
        ("phase", &node.phase),
    ]);
    known.fold(own, |series, (name, value)| series.with(name, value))
}

const WELL_KNOWN: [&str; 36] = [
    keys::NODE_POOL,
    keys::CAPACITY_TYPE,
    keys::INSTANCE_TYPE,
    keys::ARCH,
    keys::OS,
    keys::REGION,
    keys::ZONE,
    labels::ZONE_ID,
    labels::ACCELERATOR_COUNT,
    labels::ACCELERATOR_MANUFACTURER,
    labels::ACCELERATOR_NAME,
    labels::CATEGORY,
    labels::CLOCK_SPEED,
    labels::CPU,
    labels::CPU_MANUFACTURER,
    labels::EBS_BANDWIDTH,
    labels::ENCRYPTION_IN_TRANSIT,
    labels::FAMILY,
    labels::FLEX,
    labels::GENERATION,
    labels::GPU_COUNT,
    labels::GPU_MANUFACTURER,
    labels::GPU_MEMORY,
    labels::GPU_NAME,
    labels::HYPERVISOR,
    labels::LOCAL_NVME,
    labels::MEMORY,
    labels::NETWORK_BANDWIDTH,
    labels::SIZE,
    labels::PLACEMENT_GROUP_ID,
    labels::PLACEMENT_GROUP_PARTITION,
    labels::NITRO_SANDBOX,
    labels::RESERVATION_ID,
    labels::RESERVATION_INTERRUPTIBLE,
    labels::RESERVATION_TYPE,
    labels::TENANCY,
];

pub(super) fn write_pods(page: &mut Page, snapshot: &Snapshot) {
    const NAME: &str = "karpenter_pods_state";
    page.gauge(NAME, "1 for each pod, with its state in the labels");
    let unbound = snapshot.pods.unbound().cloned().collect_vec();
    let bound = snapshot.pods.by_node().iter().map(|(node, pods)| (Some(node), pods.all()));
    for (name, pods) in bound.chain([(None, unbound.as_slice())]) {
        let node = name.and_then(|name| snapshot.nodes.get(name));
        let of_node = |key| node.and_then(|node| node.label(key)).unwrap_or("N/A");
        let place = Series::of([
            ("node", name.map_or("", String::as_str)),
            ("scheduled", yes_or_no(name.is_some())),
            ("nodepool", of_node(keys::NODE_POOL)),
            ("zone", of_node(keys::ZONE)),
            ("arch", of_node(keys::ARCH)),
            ("capacity_type", of_node(keys::CAPACITY_TYPE)),
            ("instance_type", of_node(keys::INSTANCE_TYPE)),
            ("managed", yes_or_no(node.is_some_and(|node| is_managed(node)))),
        ]);
        for pod in pods {
            let owner = pod.owner.as_ref().map(|it| [&*it.kind, &*it.name].join("/")).unwrap_or_default();
            let own = [
                ("name", &*pod.key.name),
                ("namespace", &pod.key.namespace),
                ("owner", &owner),
                ("phase", phase(pod.phase)),
                ("ready", yes_or_no(pod.ready)),
            ];
            page.sample_with(NAME, &place, &own, 1.0);
        }
    }
}

fn is_managed(node: &Node) -> bool {
    node.label(keys::NODE_CLASS).is_some()
}

fn phase(phase: Phase) -> &'static str {
    match phase {
        Phase::Pending => "Pending",
        Phase::Running => "Running",
        Phase::Succeeded => "Succeeded",
        Phase::Failed => "Failed",
    }
}

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "true" } else { "false" }
}
