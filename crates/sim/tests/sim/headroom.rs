//! CapacityBuffers and static pools.

use tenon_sim::{Driver, Object, Sim, hours, json, manifests::*, minutes};

#[test]
fn the_empty_nodes_of_a_buffer_stay_until_it_is_deleted() {
    let sim = Sim::with(|setup| setup.driver = Driver::Dra);
    let eager = json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}});
    let spec = json!({"podTemplateRef": {"name": "model"}, "replicas": 2});
    let buffer = object("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", spec);
    sim.apply_all(&[merged(pool("gpu", &["g4dn"]), eager), pod_template(&claim_pod("model", "one-gpu")), buffer]);
    sim.wait("the buffer is full", minutes(5), || sim.get("CapacityBuffer", "spare").is("Provisioning"));
    sim.throughout("its two empty nodes stay", minutes(30), || sim.machines().len() == 2);
    assert_eq!(sim.launches().len(), 2);

    sim.delete("CapacityBuffer", "spare");
    sim.wait("they go", minutes(10), || sim.machines().is_empty());
}

#[test]
fn a_static_pool_keeps_its_size_and_sheds_empty_nodes_first() {
    let sim = Sim::new();
    sim.apply(&merged(pool("fixed", &["m6i"]), json!({"spec": {"replicas": 3}})));
    sim.apply_all(&[cpu_pod("small"), pod("large", json!({"cpu": "8"}))]);
    let busy = sim.wait_ready("small", 1).remove(0);
    sim.advance(minutes(5));
    assert!(sim.events("FailedScheduling").iter().any(|event| event["involvedObject"]["name"] == "large"));

    let idle = sim.machines().into_iter().find(|machine| machine.node != busy.name()).unwrap();
    sim.delete("NodeClaim", sim.claim_of(&idle.node).name());
    sim.wait("the node is replaced", minutes(5), || sim.launches().len() == 4);

    sim.patch("NodePool", "fixed", json!({"spec": {"replicas": 1}}));
    sim.wait("one node is left", hours(1), || sim.list("Node").len() == 1);
    assert_eq!(sim.list("Node")[0].name(), busy.name());
    assert_eq!(sim.launches().iter().map(|it| &it.instance.instance_type).collect::<Vec<_>>(), ["m6i.large"; 4]);
}
