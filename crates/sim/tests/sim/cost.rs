//! What the cost metrics count.

use tenon_sim::{Fault, Object, Sim, hours, json, manifests::*, minutes};

const DOLLARS: &str = "tenon_cost_dollars_total";

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.01, "{found} is not within 1% of {expected}");
}

#[test]
fn a_node_is_charged_to_the_namespaces_that_hold_its_gpus_and_the_rest_to_nobody() {
    let sim = Sim::new();
    let theirs = merged(gpu_pod("theirs", 2), json!({"metadata": {"namespace": "research"}}));
    sim.apply_all(&[pool("gpu", &["g4dn.12xlarge"]), gpu_pod("ours", 1), theirs]);
    sim.wait_ready("ours", 1);
    let read = |name| ["default", "research", ""].map(|namespace| sim.metric(name, &[("namespace", namespace)]));
    let (dollars, gpu_hours) = (read(DOLLARS), read("tenon_gpu_hours_total"));
    sim.advance(hours(1));
    for (at, gpus) in [1.0, 2.0, 1.0].into_iter().enumerate() {
        assert_near(read(DOLLARS)[at] - dollars[at], 3.912 * gpus / 4.0);
        assert_near(read("tenon_gpu_hours_total")[at] - gpu_hours[at], gpus);
    }
    assert_near(sim.metric("tenon_node_idle_price_per_hour", &[("nodepool", "gpu")]), 3.912 / 4.0);
    assert_near(sim.metric(DOLLARS, &[("nodepool", "gpu")]), sim.bill());
}

#[test]
fn the_counters_add_up_to_the_bill_across_crashes_and_time_without_a_leader() {
    let sim = Sim::with(|setup| setup.settings.disable_leader_election = false);
    let emptied = json!({"spec": {"disruption": {"consolidateAfter": "1m"}}});
    sim.apply_all(&[merged(pool("gpu", &["g4dn"]), emptied), pool("cpu", &["m6i"])]);
    sim.apply(&deployment(&in_pool(cpu_pod("web"), "cpu"), 2));
    sim.apply(&job(&running_for(gpu_pod("short", 1), minutes(25)), 2));
    sim.apply(&job(&running_for(gpu_pod("long", 4), minutes(50)), 1));
    sim.advance(minutes(10));
    sim.kill();
    sim.advance(minutes(10));
    sim.stop();
    sim.advance(minutes(15));
    sim.start();
    sim.advance(minutes(10));
    sim.kill();
    sim.advance(minutes(20));
    assert!(sim.machines().len() < sim.launches().len(), "some nodes have come and gone");
    assert_near(sim.metric(DOLLARS, &[]), sim.bill());
}

#[test]
fn a_leader_that_dies_as_it_starts_passes_the_time_without_a_leader_on_to_be_counted_once() {
    // The first dies before it has counted anything, and the second at about that moment.
    for death in [Fault::api("watch", "Pod"), Fault::api("create", "NodeClaim")] {
        let sim = Sim::with(|setup| setup.settings.disable_leader_election = false);
        sim.apply_all(&[pool("gpu", &["g4dn"]), gpu_pod("first", 1)]);
        sim.wait_ready("first", 1);
        sim.stop();
        sim.apply(&gpu_pod("second", 1));
        sim.advance(minutes(15));
        sim.inject(death.kill_after().times(1));
        sim.start();
        sim.advance(minutes(10));
        assert!(sim.log().iter().any(|line| line.ends_with("the controller is killed")));
        assert_near(sim.metric(DOLLARS, &[]), sim.bill());
    }
}

#[test]
fn an_instance_that_someone_else_ends_is_not_counted_while_its_node_drains() {
    let sim = Sim::new();
    sim.apply_all(&[pool("gpu", &["g4dn"]), gpu_pod("job", 1)]);
    let node = sim.wait_ready("job", 1).remove(0);
    sim.advance(minutes(10));
    sim.terminate(node.name());
    sim.advance(minutes(10));
    assert_near(sim.metric(DOLLARS, &[]), sim.bill());
}

#[test]
fn an_instance_is_counted_from_its_launch_though_only_a_later_leader_hears_of_it() {
    let sim = Sim::with(|setup| setup.settings.disable_leader_election = false);
    sim.apply_all(&[pool("gpu", &["g4dn"]), gpu_pod("job", 1)]);
    sim.wait("the launch", minutes(1), || sim.launches().len() == 1);
    sim.stop();
    assert!(!sim.list("NodeClaim")[0].is("Launched"));
    sim.advance(minutes(10));
    sim.start();
    sim.advance(minutes(10));
    assert_near(sim.metric(DOLLARS, &[]), sim.bill());
}
