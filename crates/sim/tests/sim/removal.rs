//! The judge of removals, over hours and weeks.

use std::{sync::Arc, time::Duration};

use tenon_sim::{Fault, How, Object, READY_SECONDS, Sim, Value, days, hours, json, manifests::*, minutes, seconds};

pub(crate) fn with_budget(pool: Value, nodes: &str) -> Value {
    merged(pool, json!({"spec": {"disruption": {"budgets": [{"nodes": nodes}]}}}))
}

fn with_template(pool: Value, spec: Value) -> Value {
    merged(pool, json!({"spec": {"template": {"spec": spec}}}))
}

fn small_gpus() -> Value {
    pool("gpu", &["g4dn.xlarge"])
}

fn set_budget(sim: &Sim, nodes: &str) {
    sim.patch("NodePool", "gpu", with_budget(json!({}), nodes));
}

pub(crate) fn cordoned(sim: &Sim) -> usize {
    sim.list("Node").iter().filter(|node| node.is_cordoned()).count()
}

fn are_gone(sim: &Sim, nodes: &[Arc<Value>]) -> bool {
    nodes.iter().all(|node| sim.find("Node", node.name()).is_none())
}

/// Starts a one-GPU job, and returns its node.
pub(crate) fn train(sim: &Sim, name: &str, time: Duration) -> Arc<Value> {
    sim.apply(&job(&running_for(gpu_pod(name, 1), time), 1));
    sim.wait_ready(name, 1).remove(0)
}

pub(crate) fn serve(sim: &Sim, replicas: usize) -> Vec<Arc<Value>> {
    sim.apply(&deployment(&annotated(gpu_pod("web", 1), READY_SECONDS, "60"), replicas));
    sim.wait_ready("web", replicas)
}

#[test]
fn a_rollout_that_a_budget_held_past_the_grace_period_still_honours_the_pod_disruption_budget() {
    let sim = Sim::new();
    sim.apply(&with_budget(with_template(small_gpus(), json!({"terminationGracePeriod": "10m"})), "0"));
    sim.apply(&pod_budget("web", 1));
    let old = serve(&sim, 4);
    sim.release_image();
    sim.throughout("nothing is closed", minutes(30), || cordoned(&sim) == 0 && sim.launches().len() == 4);

    set_budget(&sim, "100%");
    sim.wait("the rollout", hours(1), || {
        assert!(sim.ready("web") >= 3);
        for claim in sim.list("NodeClaim").iter().filter(|claim| claim.is_deleting() && !claim.is("Drained")) {
            let began = claim.time("/metadata/deletionTimestamp").unwrap();
            let deadline =
                claim.annotation("karpenter.sh/nodeclaim-termination-timestamp").parse::<jiff::Timestamp>().ok();
            assert!(deadline.is_none_or(|deadline| deadline >= began + minutes(10)), "a drain has its whole period");
        }
        are_gone(&sim, &old)
    });
    assert!(sim.removals().iter().all(|removal| removal.how == How::Evicted));
    assert_eq!((sim.launches().len(), sim.violations()), (8, vec![]));
}

#[test]
fn a_rollout_under_a_pod_disruption_budget_buys_one_replacement_for_each_node() {
    let sim = Sim::new();
    sim.apply_all(&[with_budget(small_gpus(), "100%"), pod_budget("web", 1)]);
    let old = serve(&sim, 5);
    sim.release_image();
    sim.wait("the rollout", hours(1), || are_gone(&sim, &old));
    assert_eq!((sim.launches().len(), sim.violations()), (10, vec![]));
}

#[test]
fn a_static_pool_that_shrinks_keeps_the_node_with_the_job() {
    let sim = Sim::new();
    sim.apply(&merged(small_gpus(), json!({"spec": {"replicas": 2}})));
    let node = train(&sim, "job", hours(2));
    let elsewhere = json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [node.name()]}]}],
    }}}}});
    sim.apply(&deployment(&merged(pod("web", json!({"cpu": "100m"})), elsewhere), 2));
    sim.wait_ready("web", 2);

    sim.patch("NodePool", "gpu", json!({"spec": {"replicas": 1}}));
    sim.wait("one node", minutes(5), || sim.list("Node").len() == 1);
    assert_eq!(sim.list("Node")[0].name(), node.name());
    sim.patch("NodePool", "gpu", json!({"spec": {"replicas": 0}}));
    sim.wait("the last node", hours(3), || sim.list("Node").is_empty());
    assert!(sim.get("Job", "job").is("Complete"));
    assert!(sim.removals().iter().all(|removal| removal.pod.label("app") == "web"));
}

#[test]
fn maintenance_lets_a_job_run_on_takes_no_new_one_and_is_met_in_time() {
    let sim = Sim::new();
    sim.apply(&pool("gpu", &["g4dn.12xlarge"]));
    let node = train(&sim, "long", days(30));
    sim.schedule_maintenance(node.name(), hours(12));
    let announced = sim.now();
    sim.wait("the cordon", minutes(2), || cordoned(&sim) == 1);
    assert_ne!(train(&sim, "next", minutes(10)).name(), node.name());

    sim.wait("the node to go", hours(12), || sim.find("Node", node.name()).is_none());
    assert!(sim.since(announced) < hours(12));
    let removals = sim.removals();
    assert!(removals.len() == 1 && removals[0].at > announced + hours(12) - minutes(2), "{removals:?}");
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn a_node_that_is_closed_for_maintenance_has_its_whole_grace_period_when_another_cause_arises() {
    for (cause, tolerated) in [("drift", minutes(0)), ("surplus", minutes(0)), ("fault", minutes(2))] {
        let sim = Sim::with(|setup| setup.settings.policy.feature_gates.node_repair = true);
        let size = json!({"spec": {"replicas": (cause == "surplus").then_some(1)}});
        sim.apply(&merged(with_template(small_gpus(), json!({"terminationGracePeriod": "1h"})), size));
        let node = train(&sim, "long", days(30));
        sim.schedule_maintenance(node.name(), days(14));
        sim.advance(hours(2));
        assert_eq!(cordoned(&sim), 1, "{cause}");
        match cause {
            "drift" => sim.patch("NodePool", "gpu", with_template(json!({}), json!({"expireAfter": "700h"}))),
            "surplus" => sim.patch("NodePool", "gpu", json!({"spec": {"replicas": 0}})),
            _ => sim.fail_status_check(node.name(), true),
        }
        sim.throughout(&format!("the job outlasts the {cause}"), tolerated + minutes(55), || sim.removals().is_empty());
        sim.wait(&format!("the node to go for its {cause}"), minutes(15), || sim.find("Node", node.name()).is_none());
    }
}

#[test]
fn a_budget_closes_no_more_nodes_with_jobs_than_it_allows() {
    let sim = Sim::new();
    sim.apply(&with_budget(small_gpus(), "0"));
    ["a", "b", "c"].iter().for_each(|name| drop(train(&sim, name, days(1))));
    sim.release_image();
    sim.throughout("nothing happens", minutes(10), || cordoned(&sim) == 0);
    for (budget, closed) in [("2", 2), ("1", 1), ("0", 0)] {
        set_budget(&sim, budget);
        sim.advance(minutes(1));
        assert_eq!((cordoned(&sim), sim.launches().len()), (closed, 3));
    }
}

#[test]
fn nodes_that_can_go_now_come_before_one_that_waits_for_a_job() {
    let sim = Sim::new();
    sim.apply(&with_budget(small_gpus(), "1"));
    let waiting = train(&sim, "job", days(1));
    let old = serve(&sim, 2);
    sim.release_image();
    sim.wait("the services to move", hours(1), || {
        assert!(
            sim.list("Node")
                .iter()
                .filter(|it| it.is_cordoned() || it.has_taint("karpenter.sh/disrupted") && !it.is_deleting())
                .count()
                <= 1
        );
        are_gone(&sim, &old)
    });
    sim.wait("the cordon", minutes(1), || sim.get("Node", waiting.name()).is_cordoned());
    assert_eq!(sim.violations(), [""; 0]);
}

#[test]
fn drift_gives_a_job_its_whole_grace_period_from_the_cordon() {
    let sim = Sim::new();
    sim.apply(&with_budget(with_template(small_gpus(), json!({"terminationGracePeriod": "1h"})), "0"));
    let node = train(&sim, "job", days(1));
    sim.release_image();
    sim.advance(hours(2));
    set_budget(&sim, "1");
    sim.throughout("the job runs", minutes(59), || sim.removals().is_empty());
    sim.wait("the node to go", minutes(5), || sim.find("Node", node.name()).is_none());
    assert_eq!((sim.launches().len(), sim.violations()), (2, vec![]));
}

#[test]
fn a_cordon_ends_with_the_job_when_the_node_cannot_be_replaced() {
    let sim = Sim::new();
    sim.apply(&pool("gpu", &["g4dn.12xlarge"]));
    train(&sim, "job", minutes(20));
    serve(&sim, 1);
    sim.sell_out("*", "*");
    sim.release_image();
    sim.wait("the cordon", minutes(5), || cordoned(&sim) == 1);
    sim.advance(minutes(30));
    assert_eq!((cordoned(&sim), sim.ready("web")), (0, 1));
}

#[test]
fn a_spot_warning_brings_a_drains_deadline_forward_and_nothing_sets_it_back() {
    let sim = Sim::new();
    let spot = requiring(small_gpus(), "karpenter.sh/capacity-type", "In", &["spot"]);
    sim.apply(&with_template(spot, json!({"terminationGracePeriod": "48h"})));
    sim.apply(&annotated(gpu_pod("job", 1), "karpenter.sh/do-not-disrupt", "true"));
    let node = sim.wait_ready("job", 1).remove(0);
    sim.lag_watch("NodeClaim", seconds(5));
    sim.interrupt_spot(node.name());
    let took = sim.wait("the pod to be told to stop", minutes(2), || !sim.removals().is_empty());
    assert!((seconds(85)..seconds(100)).contains(&took), "{took:?}");
}

#[test]
fn an_expired_node_gets_its_replacement_first_however_often_that_fails() {
    for obstacle in ["a shortage", "a replacement that never joins", "a pod that arrives"] {
        let sim = Sim::new();
        sim.apply(&with_template(small_gpus(), json!({"expireAfter": "2h"})));
        let old = serve(&sim, 1);
        sim.advance(minutes(115));
        match obstacle {
            "a shortage" => sim.inject(Fault::aws("launch").error("InsufficientInstanceCapacity").times(3)),
            "a replacement that never joins" => sim.boot(|boot| boot.is_silent = true),
            _ => {}
        }
        sim.wait("the move", minutes(10), || sim.get("Node", old[0].name()).has_taint("karpenter.sh/disrupted"));
        sim.advance(seconds(10));
        sim.boot(|boot| boot.is_silent = false);
        if obstacle == "a pod that arrives" {
            sim.apply(&merged(pod("late", json!({"cpu": "10m"})), json!({"spec": {"nodeName": old[0].name()}})));
        }
        sim.wait("the old node to go", hours(1), || {
            let usable = sim.list("NodeClaim").iter().filter(|it| it.is("Initialized") && !it.is_deleting()).count();
            assert!(usable > 0, "after {obstacle}, the node went with no replacement");
            are_gone(&sim, &old)
        });
    }
}

#[test]
fn a_model_server_in_a_stateful_set_is_moved_once_it_says_that_it_may_be() {
    for (annotation, value, moves) in [("karpenter.sh/do-not-disrupt", "false", true), ("team", "a", false)] {
        let sim = Sim::new();
        sim.apply_all(&[small_gpus(), stateful_set(&annotated(gpu_pod("model", 1), annotation, value), 1)]);
        let old = sim.wait_ready("model", 1);
        sim.release_image();
        sim.advance(minutes(15));
        assert_eq!((are_gone(&sim, &old), sim.ready("model")), (moves, 1));
    }
}

#[test]
fn a_rollout_at_a_fleet_limit_removes_each_node_first_and_one_beyond_it_removes_none() {
    for (gpus, is_rolled) in [("2", true), ("1", false)] {
        let sim = Sim::new();
        sim.apply(&with_budget(small_gpus(), "1"));
        let old = serve(&sim, 2);
        sim.apply(&object("tenon.sh/v1alpha1", "FleetLimit", "all", json!({"limits": {"nvidia.com/gpu": gpus}})));
        sim.release_image();
        sim.throughout("the limit holds", hours(1), || sim.machines().len() <= 2);
        assert_eq!((are_gone(&sim, &old), sim.ready("web")), (is_rolled, 2), "{gpus}");
        assert_eq!(sim.launches().len(), if is_rolled { 4 } else { 2 });
    }
}

#[test]
fn a_gang_is_not_moved_to_save_money_and_keeps_its_zone_in_a_rollout() {
    let sim = Sim::new();
    sim.apply(&pool("gpu", &["g4dn.2xlarge"]));
    let member =
        annotated(annotated(gpu_pod("train", 1), "tenon.sh/same-zone", "true"), "karpenter.sh/do-not-disrupt", "false");
    let member = merged(member, json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}}));
    let group = gang("coscheduling", &member, 2)
        .into_iter()
        .filter(|object| object["kind"] != "Pod" && object["kind"] != "Job");
    sim.sell_out("g4dn.2xlarge", "us-east-1a");
    sim.apply_all(&group.chain([deployment(&member, 2)]).collect::<Vec<_>>());
    let old = sim.wait_ready("train", 2);

    let cheaper = merged(
        pool("gpu", &["g4dn.2xlarge", "g4dn.xlarge"]),
        json!({"spec": {"disruption": {"consolidateAfter": "0s"}}}),
    );
    sim.apply(&with_budget(cheaper, "1"));
    sim.advance(hours(1));
    assert_eq!(sim.removals().len(), 0);

    sim.release_image();
    sim.wait("the rollout", hours(1), || are_gone(&sim, &old) && sim.ready("train") == 2);
    let zones: Vec<_> = sim.machines().iter().map(|machine| machine.instance.zone.to_string()).collect();
    assert_eq!(zones, [old[0].label("topology.kubernetes.io/zone"); 2]);
}

#[test]
fn a_replacement_that_fails_leaves_its_place_under_the_limit_to_the_node_that_stays() {
    let sim = Sim::new();
    sim.apply(&merged(with_budget(small_gpus(), "100%"), json!({"spec": {"limits": {"nodes": "1"}}})));
    serve(&sim, 1);
    sim.apply(&gpu_pod("waiting", 1));
    sim.boot(|boot| boot.is_silent = true);
    sim.release_image();
    sim.throughout("only replacements are bought", minutes(40), || {
        sim.list("NodeClaim").iter().filter(|claim| claim.annotation("tenon.sh/replaces").is_empty()).count() == 1
    });
    assert!(!sim.events("DisruptionCancelled").is_empty());
    assert_eq!((sim.ready("web"), sim.violations()), (1, vec![]));
}

#[test]
fn an_empty_node_that_has_drifted_goes_although_empty_nodes_are_kept() {
    let sim = Sim::new();
    let budgets = json!([{"nodes": "1"}, {"nodes": "0", "reasons": ["Empty"]}]);
    sim.apply(&merged(small_gpus(), json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": budgets}}})));
    let node = train(&sim, "short", minutes(1));
    sim.throughout("the node stays", minutes(5), || sim.find("Node", node.name()).is_some());
    sim.release_image();
    sim.wait("the node goes", minutes(20), || sim.machines().is_empty());
}
