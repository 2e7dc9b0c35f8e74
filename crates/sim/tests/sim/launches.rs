//! A launch can be revised until its node joins.

use std::time::Duration;

use tenon_sim::{Fault, Object, Sim, Value, hours, json, manifests::*, minutes, seconds};

use crate::bill::{consolidating, protected, type_of};

const SINGLE: &str = "m6a.4xlarge";
const SHARED: &str = "m6a.8xlarge";

fn cluster(change: impl FnOnce(Value) -> Value) -> Sim {
    let sim = Sim::with(|setup| setup.boot.join_after = minutes(3));
    sim.apply(&change(consolidating(pool("cpu", &["m6a.large", SINGLE, SHARED]))));
    sim.advance(seconds(10));
    sim
}

/// One fits on a single node, and three on a shared one of twice the price.
fn worker(name: &str) -> Value {
    pod(name, json!({"cpu": "8", "memory": "8Gi"}))
}

/// Runs a job, and then launches a node for the next, which asks for a little more.
fn one_running_and_one_waiting(sim: &Sim) -> String {
    sim.apply(&protected(worker("first")));
    let node = sim.wait_ready("first", 1)[0].name().to_owned();
    sim.apply(&protected(pod("next", json!({"cpu": "9", "memory": "8Gi"}))));
    sim.wait("the second launch", seconds(5), || sim.launches().len() == 2);
    node
}

fn types_running(sim: &Sim) -> Vec<String> {
    sim.machines().into_iter().map(|machine| machine.instance.instance_type).collect()
}

#[test]
fn a_job_takes_a_node_that_comes_free_and_its_own_is_cancelled() {
    let sim = cluster(|pool| pool);
    let node = one_running_and_one_waiting(&sim);
    sim.advance(seconds(30));
    sim.finish("first");
    sim.wait("the job", seconds(2), || sim.get("Pod", "next")["spec"]["nodeName"] == node.as_str());
    sim.wait("the cancellation", seconds(15), || sim.machines().len() == 1);
    assert_eq!((sim.events("LaunchCancelled").len(), sim.launches().len()), (1, 2));
    sim.come_to_rest(hours(1));
}

#[test]
fn a_node_that_was_to_open_in_its_turn_is_cancelled_too() {
    let sim = cluster(|pool| pool);
    sim.apply(&running_for(protected(worker("first")), seconds(10)));
    sim.advance(seconds(90));
    sim.apply(&protected(pod("next", json!({"cpu": "9", "memory": "8Gi"}))));
    sim.wait("the second launch", seconds(5), || sim.launches().len() == 2);
    assert!(sim.list("NodeClaim").iter().any(|claim| claim.annotation("tenon.sh/purpose").contains("inTurn")));
    sim.wait("the cancellation", minutes(2), || sim.machines().len() == 1);
    assert_eq!(sim.wait_ready("next", 1)[0].name(), sim.launches()[0].node);
}

#[test]
fn a_starting_node_stays_for_consolidate_after_if_its_pod_is_deleted_or_its_pool_says_so() {
    for (case, annotation) in [("deleted", "true"), ("turned off", "false")] {
        let sim = cluster(|pool| annotated(pool, "tenon.sh/close-costly-nodes", annotation));
        one_running_and_one_waiting(&sim);
        if case == "deleted" {
            sim.delete("Pod", "next")
        } else {
            sim.finish("first")
        }
        sim.throughout(case, minutes(7), || sim.launches()[1].ended_at.is_none());
        sim.wait(case, minutes(3), || sim.launches()[1].ended_at.is_some());
    }
}

#[test]
fn of_two_equal_jobs_one_is_deleted_and_only_one_node_joins() {
    let sim = cluster(|pool| pool);
    for name in ["first", "second"] {
        sim.apply(&protected(worker(name)));
        sim.advance(seconds(80));
    }
    sim.delete("Pod", "second");
    sim.wait_ready("first", 1);
    sim.wait("the cancellation", seconds(30), || sim.machines().len() == 1);
    assert_eq!((sim.events("LaunchCancelled").len(), sim.launches().len()), (1, 2));
}

#[test]
fn a_node_that_has_joined_is_not_cancelled_though_its_node_claim_does_not_show_that() {
    let sim = cluster(|pool| pool);
    sim.apply(&protected(worker("job")));
    sim.inject(Fault::api("update", "NodeClaim").containing("nodeName"));
    sim.wait_ready("job", 1);
    sim.apply(&cpu_pod("cause-of-a-plan"));
    sim.advance(minutes(1));
    assert_eq!(sim.list("NodeClaim").iter().filter(|claim| claim.is_deleting()).count(), 0);
}

fn burst(sim: &Sim, gap: Duration, form: impl Fn(Value) -> Value) {
    for name in ["a", "b", "c"] {
        sim.apply(&form(worker(name)));
        sim.advance(gap);
    }
}

fn wait_for_burst(sim: &Sim) -> [String; 3] {
    ["a", "b", "c"].map(|name| type_of(&sim.wait_ready(name, 1)[0]).to_owned())
}

#[test]
fn jobs_that_come_within_a_minute_exchange_their_nodes_for_one_that_costs_less() {
    let sim = cluster(|pool| pool);
    burst(&sim, seconds(15), protected);
    assert_eq!(types_running(&sim), [SHARED]);
    assert_eq!((wait_for_burst(&sim), sim.launches().len()), ([SHARED; 3].map(str::to_owned), 3));
}

#[test]
fn later_jobs_and_pods_that_can_be_moved_keep_their_nodes() {
    let movable = |pod: Value| deployment(&pod, 1);
    for (gap, form) in [(35, protected as fn(Value) -> Value), (15, movable)] {
        let sim = cluster(|pool| pool);
        burst(&sim, seconds(gap), form);
        assert_eq!((wait_for_burst(&sim), sim.launches().len()), ([SINGLE; 3].map(str::to_owned), 3), "{gap}");
    }
}

#[test]
fn a_burst_keeps_its_nodes_if_the_shared_one_is_sold_out() {
    let sim = cluster(|pool| pool);
    sim.sell_out(SHARED, "*");
    burst(&sim, seconds(15), protected);
    assert_eq!((wait_for_burst(&sim), sim.launches().len()), ([SINGLE; 3].map(str::to_owned), 3));
}

#[test]
fn a_crash_in_the_midst_of_an_exchange_leaves_only_the_shared_node() {
    let sim = cluster(|pool| pool);
    sim.inject(Fault::api("delete", "NodeClaim").kill_before().times(1));
    burst(&sim, seconds(15), protected);
    assert_eq!(wait_for_burst(&sim), [SHARED; 3]);
    assert_eq!((types_running(&sim), sim.launches().len()), (vec![SHARED.to_owned()], 3));
}
