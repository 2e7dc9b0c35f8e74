use serde_json::{Value, json};

use super::*;
use crate::cache::Cache;

fn observe(cache: &Cache, kind: &str, name: &str, mut object: Value) {
    object["metadata"]["name"] = json!(name);
    object["metadata"]["uid"] = json!(name);
    cache.observe(kind, &object.to_string());
    assert_eq!(cache.snapshot().unusable, Default::default());
}

/// A node of the pool `gpu` with four T4s, whose device plugin offers `shares` in all.
fn machine(cache: &Cache, name: &str, capacity_type: &str, shares: u32) {
    let metadata = json!({"labels": {
        "karpenter.sh/nodepool": "gpu", "karpenter.sh/capacity-type": capacity_type,
        "node.kubernetes.io/instance-type": "g4dn.12xlarge",
    }});
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let spec = json!({"nodeClassRef": class, "requirements": []});
    observe(cache, "NodeClaim", name, json!({"metadata": metadata, "spec": spec, "status": {"providerID": name}}));
    let status =
        json!({"capacity": {"cpu": "48"}, "allocatable": {"cpu": "47810m", "nvidia.com/gpu": shares.to_string()}});
    observe(cache, "Node", name, json!({"metadata": metadata, "spec": {"providerID": name}, "status": status}));
}

fn pod(node: &str, gpus: u32, phase: &str) -> Value {
    let resources =
        json!({"requests": {"nvidia.com/gpu": gpus.to_string()}, "limits": {"nvidia.com/gpu": gpus.to_string()}});
    json!({
        "metadata": {"namespace": "default", "creationTimestamp": "1970-01-01T00:00:00Z"},
        "spec": {"nodeName": node, "containers": [{"name": "main", "resources": resources}]},
        "status": {"phase": phase},
    })
}

fn values(text: &str, prefix: &str) -> Vec<f64> {
    let lines = text.lines().filter(|line| line.starts_with(prefix));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

fn scrape(cache: &Cache, per_object: bool) -> String {
    let (metrics, snapshot) = (Metrics::default(), cache.snapshot());
    metrics.on_scrape(move |page| write_state(page, &snapshot, &Catalog::builtin(), per_object, Timestamp::UNIX_EPOCH));
    metrics.encode().unwrap()
}

#[test]
fn a_gpu_is_idle_only_if_no_pod_holds_any_part_of_it() {
    let cache = Cache::default();
    machine(&cache, "sliced", "on-demand", 16);
    observe(&cache, "Pod", "five-of-sixteen", pod("sliced", 5, "Running"));
    observe(&cache, "Pod", "finished", pod("sliced", 8, "Succeeded"));
    machine(&cache, "claimed", "reserved", 0);
    let result = |device| json!({"request": "r", "driver": "gpu.nvidia.com", "pool": "claimed", "device": device});
    let results = ["gpu-0-mig-1g10gb-19-0", "gpu-0-mig-1g10gb-19-1"].map(result);
    let claim = json!({"metadata": {"namespace": "default"}, "spec": {}, "status": {"allocation": {"devices": {"results": results}}}});
    observe(&cache, "ResourceClaim", "two-partitions", claim);

    let text = scrape(&cache, false);
    assert_eq!(values(&text, "tenon_nodepool_gpus"), [8.0]);
    assert_eq!(values(&text, "tenon_nodepool_idle_gpus"), [5.0]);
    assert_eq!(values(&text, "tenon_nodepool_price_per_hour"), [3.912], "the reserved node is paid for");
    assert!(!text.contains("karpenter_pods_state"));
}

#[test]
fn node_gauges_are_in_cores_and_carry_the_well_known_labels() {
    let cache = Cache::default();
    machine(&cache, "a", "spot", 4);
    let series = r#"karpenter_nodes_system_overhead{node_name="a",managed="false",phase="",nodepool="gpu",capacity_type="spot",instance_type="g4dn.12xlarge",resource_type="cpu"}"#;
    assert_eq!(values(&scrape(&cache, true), series), [0.19]);
}

#[test]
fn only_changes_seen_while_leading_are_timed() {
    let (cache, metrics, mut observer) = (Cache::default(), Metrics::default(), Observer::default());
    let node = |status, since| json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]}});
    observe(&cache, "Pod", "old", pod("a", 1, "Running"));
    observe(&cache, "Pod", "new", pod("a", 1, "Pending"));
    observe(&cache, "Node", "a", node("False", "1970-01-01T00:00:10Z"));
    observer.record(&cache.snapshot(), &metrics, Timestamp::UNIX_EPOCH);

    observe(&cache, "Pod", "new", pod("a", 1, "Running"));
    observe(&cache, "Node", "a", node("True", "1970-01-01T00:00:30Z"));
    let mut look = |second| observer.record(&cache.snapshot(), &metrics, Timestamp::from_second(second).unwrap());
    assert_eq!([look(40).len(), look(50).len()], [1, 0], "one Event for the one change");

    let text = metrics.encode().unwrap();
    assert_eq!(values(&text, "karpenter_pods_startup_duration_seconds_sum"), [40.0]);
    assert_eq!(values(&text, "operator_node_status_condition_transitions_total"), [1.0]);
    assert_eq!(values(&text, "operator_node_status_condition_transition_seconds_sum"), [20.0]);
}
