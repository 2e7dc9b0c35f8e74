use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_model::{Key, Node, Stored, device::ResourceClaim};

use super::*;

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn add<T: Stored<Source: DeserializeOwned>>(snapshot: &mut Snapshot, object: Value) {
    let key = T::Key::of(&serde_json::from_value(object["metadata"].clone()).unwrap());
    snapshot.insert(key, T::convert(&serde_json::from_value(object).unwrap()).unwrap());
}

/// One on-demand node called `n`, launched at minute 10.
fn cluster(instance_type: &str, offers: Value) -> Snapshot {
    let labels = json!({keys::NODE_POOL: "p", keys::INSTANCE_TYPE: instance_type, keys::CAPACITY_TYPE: "on-demand"});
    let metadata = json!({"name": "n", "labels": labels});
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let launched = json!({"type": LAUNCHED, "status": "True", "lastTransitionTime": at(10)});
    let (spec, status) =
        (json!({"nodeClassRef": class, "requirements": []}), json!({"providerID": "i", "conditions": [launched]}));
    let mut snapshot = Snapshot::default();
    add::<NodeClaim>(&mut snapshot, json!({"metadata": metadata, "spec": spec, "status": status}));
    let status = json!({"capacity": offers, "allocatable": offers});
    add::<Node>(&mut snapshot, json!({"metadata": metadata, "spec": {"providerID": "i"}, "status": status}));
    snapshot
}

fn run(snapshot: &mut Snapshot, namespace: &str, requests: Value) {
    let spec = json!({"nodeName": "n", "containers": [{"name": "main", "resources": {"requests": requests}}]});
    add::<Pod>(snapshot, json!({"metadata": {"namespace": namespace, "name": "pod"}, "spec": spec}));
}

/// The GPUs in use, and each share in percent.
fn division(snapshot: &Snapshot) -> (u32, String) {
    let node = nodes(snapshot, &Catalog::builtin()).remove(0);
    assert!((node.shares.values().sum::<f64>() - 1.0).abs() < 1e-6, "{:?}", node.shares);
    (node.gpus_used, node.shares.iter().map(|(namespace, share)| format!("{namespace}={:.0}", share * 100.0)).join(" "))
}

#[test]
fn a_gpu_node_is_divided_by_gpus_and_any_other_by_requests() {
    let gpus = |count: &str| json!({"nvidia.com/gpu": count});
    let (small, large) = ("nvidia.com/mig-1g.5gb", "nvidia.com/mig-3g.20gb");
    let mixed = json!({"nvidia.com/gpu": "6", small: "7", large: "2"});
    let (cpu, memory) = (json!({"cpu": "1", "memory": "2Gi"}), json!({"memory": "4Gi"}));
    for (instance_type, offers, a, b, used, expected) in [
        ("g5.12xlarge", gpus("4"), gpus("1"), gpus("2"), 3, "=25 a=25 b=50"),
        ("g5.12xlarge", gpus("4"), gpus("4"), cpu.clone(), 4, "a=100"),
        ("g5.12xlarge", gpus("40"), gpus("2"), gpus("10"), 2, "=70 a=5 b=25"),
        ("g5.12xlarge", gpus("2"), gpus("2"), gpus("2"), 4, "a=50 b=50"),
        ("p4d.24xlarge", mixed, gpus("2"), json!({large: "2"}), 3, "=64 a=25 b=11"),
        ("m5.large", json!({"cpu": "4", "memory": "8Gi"}), cpu, memory, 0, "=50 a=25 b=25"),
    ] {
        let mut snapshot = cluster(instance_type, offers);
        run(&mut snapshot, "a", a);
        run(&mut snapshot, "b", b);
        assert_eq!(division(&snapshot), (used, expected.to_owned()), "{instance_type}");
    }
}

#[test]
fn a_gpu_that_kai_scheduler_shares_is_charged_to_the_pods_that_use_it() {
    let mut snapshot = cluster("g4dn.xlarge", json!({"nvidia.com/gpu": "1"}));
    run(&mut snapshot, KAI_PLACEHOLDERS, json!({"nvidia.com/gpu": "1"}));
    for (namespace, asked) in [("a", json!({"gpu-fraction": "0.5"})), ("b", json!({"gpu-memory": "4096"}))] {
        let metadata = json!({"namespace": namespace, "name": "pod", "annotations": asked});
        let spec = json!({"nodeName": "n", "schedulerName": "kai-scheduler", "containers": []});
        add::<Pod>(&mut snapshot, json!({"metadata": metadata, "spec": spec}));
    }
    assert_eq!(division(&snapshot), (1, "=25 a=50 b=25".to_owned()));
}

#[test]
fn claims_pay_for_their_partitions_and_split_a_shared_gpu() {
    let mut snapshot = cluster("p4d.24xlarge", json!({}));
    for (namespace, devices) in
        [("a", ["gpu-0", "gpu-1"]), ("b", ["gpu-1", "gpu-2"]), ("c", ["gpu-3-mig-3g20gb-9-0", "gpu-3-mig-1g5gb-19-4"])]
    {
        let results = devices.map(|it| json!({"request": "r", "driver": "gpu.nvidia.com", "pool": "n", "device": it}));
        let (metadata, status) =
            (json!({"namespace": namespace, "name": "c"}), json!({"allocation": {"devices": {"results": results}}}));
        add::<ResourceClaim>(&mut snapshot, json!({"metadata": metadata, "spec": {}, "status": status}));
    }
    assert_eq!(division(&snapshot), (4, "=55 a=19 b=19 c=7".to_owned()));
}

#[test]
fn the_meter_counts_each_hour_once_and_makes_up_for_the_time_without_a_leader() {
    let (catalog, idle) = (Catalog::builtin(), cluster("g4dn.12xlarge", json!({"nvidia.com/gpu": "4"})));
    let mut busy = idle.clone();
    run(&mut busy, "a", json!({"nvidia.com/gpu": "3"}));
    let read = |meter: &mut Meter, snapshot: &Snapshot, handed_over: Option<i64>, minute| {
        let used = meter.read(&nodes(snapshot, &catalog), handed_over.map(at), at(minute));
        used.iter().map(|(to, it)| format!("{}={:.3}/{:.0}", to.namespace, it.dollars, it.gpu_hours)).join(" ")
    };
    let meter = &mut Meter::default();
    assert_eq!(read(meter, &idle, Some(0), 70), "=3.912/4", "from its launch, which came after the handover");
    assert_eq!(read(meter, &busy, Some(0), 130), "=3.912/4 a=0.000/0");
    assert_eq!(read(meter, &busy, Some(0), 100), "=0.000/0 a=0.000/0");
    assert_eq!(read(meter, &Snapshot::default(), Some(0), 190), "=0.978/1 a=2.934/3");
    assert_eq!(read(meter, &Snapshot::default(), Some(0), 250), "");
    assert_eq!(read(&mut Meter::default(), &busy, Some(130), 190), "=0.978/1 a=2.934/3");
    assert_eq!(read(&mut Meter::default(), &idle, None, 190), "=0.000/0");
}
