//! Pods that start together or not at all.

use std::collections::BTreeSet;

use serde_json::Value;
use tenon_sim::{Fault, Object, Sim, json, manifests::*, minutes, seconds};

const TYPE: &str = "g4dn.xlarge";
const REQUEST: &str = "ProvisioningRequest";

fn in_one_zone(name: &str) -> Value {
    annotated(gpu_pod(name, 1), "tenon.sh/same-zone", "true")
}

fn zones(sim: &Sim) -> Vec<String> {
    sim.machines().iter().map(|machine| machine.instance.zone.to_string()).collect()
}

fn with_pool(machine: &str) -> Sim {
    let sim = Sim::new();
    sim.apply(&pool("gpu", &[machine]));
    sim
}

/// Waits for a request, and makes its pods as Kueue would with the configuration in the manual.
fn consume(sim: &Sim, name: &str, pod: &Value, count: usize) {
    sim.wait("the request is provisioned", minutes(10), || sim.get(REQUEST, name).is("Provisioned"));
    let label = sim.get(REQUEST, name).at("/status/provisioningClassDetails/Booking").clone();
    assert!(label.is_string());
    let pod = annotated(pod.clone(), "autoscaling.x-k8s.io/consume-provisioning-request", name);
    sim.apply(&job(&merged(pod.clone(), json!({"spec": {"nodeSelector": {"tenon.sh/booked-for": label}}})), count));
    sim.wait_ready(pod.name(), count);
}

#[test]
fn a_gang_of_each_api_leaves_a_zone_that_has_only_a_part_of_its_nodes() {
    for api in GANG_APIS {
        let sim = with_pool(TYPE);
        sim.set_stock(TYPE, "us-east-1a", 1);
        sim.apply_all(&gang(api, &in_one_zone("train"), 2));
        sim.wait_ready("train", 2);
        assert_eq!((zones(&sim), sim.launches().len()), (vec!["us-east-1b".to_owned(); 2], 1 + 2), "{api}");
        sim.wait("the booking ends", seconds(10), || {
            sim.list("NodeClaim").iter().all(|it| it.annotation("tenon.sh/seats").is_empty())
        });
    }
}

#[test]
fn a_gang_that_ec2_cannot_supply_ends_with_no_node() {
    let sim = Sim::with(|setup| setup.settings.capacity_backoff = minutes(30));
    sim.apply(&pool("gpu", &[TYPE]));
    sim.set_stock(TYPE, "*", 3);
    sim.apply_all(&gang("volcano", &gpu_pod("train", 1), 4));
    sim.advance(minutes(5));
    assert_eq!((sim.launches().len(), sim.machines().len(), sim.ready("train")), (3, 0, 0));
    assert!(sim.events("FailedScheduling").iter().any(|event| event.text("/message").contains("attempt 1")));
}

#[test]
fn a_crash_between_two_node_claims_ends_with_the_whole_gang_and_nothing_more() {
    let sim = with_pool(TYPE);
    sim.advance(seconds(30));
    sim.inject(Fault::api("create", "NodeClaim").kill_after().times(1));
    sim.apply_all(&gang("coscheduling", &gpu_pod("train", 1), 3));
    sim.wait("the first NodeClaim exists", minutes(1), || !sim.list("NodeClaim").is_empty());
    sim.kill();
    sim.start();
    sim.wait_ready("train", 3);
    sim.advance(minutes(2));
    assert_eq!((sim.machines().len(), sim.violations()), (3, Vec::new()));
}

#[test]
fn a_lost_node_is_replaced_in_the_gangs_zone() {
    let sim = with_pool(TYPE);
    sim.sell_out(TYPE, "us-east-1a");
    sim.apply_all(&gang("kai", &in_one_zone("train"), 2));
    let lost = sim.wait_ready("train", 2).remove(0);
    sim.set_stock(TYPE, "us-east-1a", 9);
    sim.advance(minutes(5));
    sim.terminate(lost.name());
    sim.wait("the node has gone", minutes(10), || sim.find("Node", lost.name()).is_none());
    sim.wait_ready("train", 2);
    assert_eq!((zones(&sim), sim.launches().len()), (vec!["us-east-1b".to_owned(); 2], 3));
}

#[test]
fn further_gangs_wait_until_the_first_has_proved_the_image() {
    let sim = Sim::with(|setup| setup.settings.policy.unproven_price_limit = 0.6);
    sim.apply(&pool("gpu", &[TYPE]));
    ["a", "b"].into_iter().for_each(|name| sim.apply_all(&gang("coscheduling", &gpu_pod(name, 1), 2)));
    sim.advance(minutes(1));
    assert_eq!(sim.launches().len(), 2);
    ["a", "b"].into_iter().for_each(|name| drop(sim.wait_ready(name, 2)));
}

#[test]
fn a_volcano_job_gets_nodes_before_it_has_pods_and_is_not_supplied_again_and_again() {
    let sim = Sim::new();
    sim.apply(&merged(pool("gpu", &[TYPE]), json!({"spec": {"disruption": {"consolidateAfter": "30s"}}})));
    let tasks = json!([{"name": "worker", "replicas": 2, "template": {"spec": gpu_pod("train", 1)["spec"]}}]);
    sim.apply(&object("batch.volcano.sh/v1alpha1", "Job", "train", json!({"tasks": tasks})));
    let open = || sim.list("Node").iter().filter(|node| !node.is_cordoned()).count();
    sim.wait("both nodes are open", minutes(5), || open() == 2);
    sim.throughout("they are kept for the job", minutes(8), || sim.machines().len() == 2);
    sim.wait("they go, as Volcano has not admitted it", minutes(15), || sim.machines().is_empty());
    sim.throughout("the next attempt waits", minutes(15), || sim.launches().len() == 2);
}

#[test]
fn a_pytorch_job_gets_nodes_while_its_operator_waits_for_volcano() {
    let sim = with_pool(TYPE);
    let replicas = |count| json!({"replicas": count, "template": {"spec": gpu_pod("train", 1)["spec"]}});
    let roles = json!({"pytorchReplicaSpecs": {"Master": replicas(1), "Worker": replicas(2)}});
    sim.apply(&object("kubeflow.org/v1", "PyTorchJob", "train", roles));
    let uid = sim.get("PyTorchJob.kubeflow.org", "train").uid().to_owned();
    let owner = json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "train", "uid": uid});
    let group = object("scheduling.volcano.sh/v1beta1", "PodGroup", "train", json!({"minMember": 3}));
    sim.apply(&merged(group, json!({"metadata": {"ownerReferences": [owner]}})));
    sim.wait("its nodes are open", minutes(5), || {
        sim.list("Node").iter().filter(|node| !node.is_cordoned()).count() == 3
    });
}

#[test]
fn requests_share_a_node_which_outlives_the_one_that_it_was_launched_for() {
    let sim = with_pool("p4d");
    for name in ["a", "b", "c"] {
        sim.apply_all(&request(name, &[(gpu_pod(name, 1), 1)], json!({})));
        sim.advance(seconds(10));
    }
    sim.delete(REQUEST, "a");
    ["b", "c"].into_iter().for_each(|name| consume(&sim, name, &gpu_pod(name, 1), 1));

    // This one needs what is left of that node, and another.
    sim.apply_all(&request("d", &[(gpu_pod("d", 1), 14)], json!({})));
    consume(&sim, "d", &gpu_pod("d", 1), 14);
    assert_eq!(sim.launches().len(), 2);
}

#[test]
fn a_request_with_several_pod_sets_gets_a_seat_for_each_pod() {
    let sim = Sim::new();
    sim.apply_all(&[pool("gpu", &[TYPE]), pool("cpu", &["m6i"])]);
    let (launcher, worker) = (in_pool(cpu_pod("launcher"), "cpu"), gpu_pod("worker", 1));
    sim.apply_all(&request("train", &[(launcher.clone(), 1), (worker.clone(), 2)], json!({})));
    consume(&sim, "train", &launcher, 1);
    consume(&sim, "train", &worker, 2);
    let pools: BTreeSet<_> = sim.launches().into_iter().map(|machine| machine.pool).collect();
    assert_eq!((sim.launches().len(), pools.len()), (3, 2));
}

#[test]
fn a_fleet_limit_shows_its_usage_and_lowering_it_removes_nothing() {
    let sim = with_pool(TYPE);
    let limit = |price: &str| object("tenon.sh/v1alpha1", "FleetLimit", "budget", json!({"pricePerHour": price}));
    sim.apply(&limit("1.10"));
    sim.apply_all(&gang("kubernetes", &gpu_pod("train", 1), 3));
    sim.throughout("the gang is over the limit", minutes(2), || sim.launches().is_empty());

    sim.apply(&limit("1.60"));
    sim.wait_ready("train", 3);
    sim.apply(&limit("0.10"));
    sim.apply(&gpu_pod("late", 1));
    sim.throughout("the nodes stay", minutes(3), || sim.machines().len() == 3);
    let limit = sim.get("FleetLimit", "budget");
    assert_eq!([limit.text("/status/pricePerHour"), limit.text("/status/resources/nodes")], ["1.578", "3"]);
    assert_eq!(limit.condition("WithinLimits")["reason"], "LimitExceeded");
}

#[test]
fn a_gang_that_a_limit_holds_back_keeps_no_empty_node() {
    let sim = Sim::new();
    let spec = json!({"limits": {"nodes": "2"}, "disruption": {"consolidateAfter": "30s"}});
    sim.apply(&merged(pool("gpu", &[TYPE]), json!({"spec": spec})));
    sim.apply(&running_for(gpu_pod("first", 1), minutes(5)));
    sim.wait_ready("first", 1);
    sim.apply_all(&gang("kai", &gpu_pod("train", 1), 3));
    sim.wait("the empty node goes", minutes(20), || sim.machines().is_empty());
    assert_eq!((sim.launches().len(), sim.ready("train")), (1, 0));
}
