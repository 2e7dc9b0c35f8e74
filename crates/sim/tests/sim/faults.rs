//! A failure on one object is that object's alone.

use tenon_sim::{Fault, Object, Sim, json, manifests::*, minutes, seconds};

#[test]
fn a_pool_whose_strike_cannot_be_written_stops_only_itself() {
    let sim = Sim::new();
    sim.apply_all(&[pool("bad", &["g4dn"]), pool("good", &["m6i"])]);
    sim.advance(seconds(10));
    sim.inject(Fault::api("update", "NodePool").named("bad").status(403));
    sim.boot(|boot| boot.is_silent = true);
    sim.apply(&in_pool(gpu_pod("stuck", 1), "bad"));
    sim.wait("the strike", minutes(20), || !sim.events("WriteRefused").is_empty());

    sim.boot(|boot| boot.is_silent = false);
    sim.apply(&in_pool(cpu_pod("web"), "good"));
    sim.wait("the other pool", minutes(2), || sim.ready("web") == 1);
    sim.wait("the first, once its hold is over", minutes(5), || sim.ready("stuck") == 1);
}

#[test]
fn a_pod_falls_to_the_lighter_pool_when_the_heavier_ones_node_claims_are_refused() {
    let sim = Sim::new();
    sim.inject(Fault::api("create", "NodeClaim").named("heavy-*").status(403));
    sim.apply_all(&[
        merged(pool("heavy", &["g5"]), json!({"spec": {"weight": 50}})),
        pool("light", &["g4dn"]),
        gpu_pod("job", 1),
    ]);
    sim.wait("the pod", minutes(2), || sim.ready("job") == 1);
    assert_eq!(sim.wait_ready("job", 1)[0].label("karpenter.sh/nodepool"), "light");
    let pool = sim.get("NodePool", "heavy");
    assert!(pool.condition("LaunchesAllowed")["message"].as_str().unwrap().contains("refuses its NodeClaims"));
}

#[test]
fn a_probe_whose_node_is_deleted_before_it_registers_is_followed_by_another_in_seconds() {
    let sim = Sim::new();
    sim.boot(|boot| boot.is_silent = true);
    sim.apply_all(&[pool("gpu", &["g4dn"]), gpu_pod("job", 1)]);
    sim.wait("the first launch", minutes(1), || sim.launches().len() == 1);
    sim.boot(|boot| boot.is_silent = false);
    sim.inject(Fault::api("update", "Node").status(500));
    sim.wait("the probe's Node", minutes(20), || !sim.list("Node").is_empty());
    sim.advance(seconds(1));
    sim.delete("Node", sim.list("Node")[0].name());
    sim.heal();
    sim.wait("a new probe", seconds(10), || sim.launches().len() == 3);
    sim.wait_ready("job", 1);
}

#[test]
fn a_type_that_is_in_doubt_is_tried_again_when_the_limits_allow_no_other() {
    let sim = Sim::new();
    let limit = object("tenon.sh/v1alpha1", "FleetLimit", "fleet", json!({"pricePerHour": "5"}));
    sim.boot(|boot| boot.not_ready = true);
    sim.apply_all(&[pool("gpu", &["g4dn.12xlarge", "g5.12xlarge"]), limit, gpu_pod("job", 4)]);
    sim.wait("the first launch", minutes(1), || sim.launches().len() == 1);
    sim.boot(|boot| boot.not_ready = false);
    sim.wait("the second launch", minutes(30), || sim.launches().len() == 2);
    sim.wait_ready("job", 1);
    assert_eq!(sim.launches().len(), 2);
}

#[test]
fn a_node_that_was_ready_before_it_is_registered_does_not_lose_its_first_pod_to_its_taint() {
    let sim = Sim::new();
    sim.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("job")]);
    sim.wait("the launch", minutes(1), || sim.launches().len() == 1);
    sim.advance(seconds(5));
    sim.stop();
    sim.advance(minutes(3));
    let node = sim.launches()[0].node.clone();
    let deletes_pods = || sim.get("Node", &node).items("/spec/taints").iter().any(|it| it["effect"] == "NoExecute");
    assert!(deletes_pods());
    sim.start();
    sim.wait("the taint", minutes(1), || !deletes_pods());
    sim.throughout("the pod waits", seconds(1) * 2 / 5, || sim.get("Pod", "job").node_name().is_none());
    sim.advance(minutes(1));
    assert_eq!((sim.wait_ready("job", 1)[0].name(), sim.launches().len()), (&*node, 1));
}

#[test]
fn a_node_that_has_turned_ready_since_the_cache_saw_it_does_not_lose_its_first_pod() {
    let sim = Sim::with(|setup| setup.boot.ready_after = seconds(1));
    sim.lag_watch("Node", seconds(2));
    sim.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("job")]);
    sim.advance(minutes(3));
    assert_eq!((sim.ready("job"), sim.launches().len()), (1, 1));
}
