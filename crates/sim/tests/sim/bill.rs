//! Dear nodes take only the pods that are worth them.

use std::{sync::Arc, time::Duration};

use tenon_sim::{Driver, Object, Sim, Value, days, hours, json, manifests::*, minutes, seconds};

use crate::removal::cordoned;

const P4D: &str = "p4d.24xlarge";
const SMALL: &str = "g4dn.xlarge";

pub(crate) fn consolidating(pool: Value) -> Value {
    merged(pool, json!({"spec": {"disruption": {"consolidateAfter": "5m", "budgets": [{"nodes": "100%"}]}}}))
}

fn cluster(change: impl FnOnce(Value) -> Value) -> Sim {
    let sim = Sim::new();
    sim.apply(&change(consolidating(pool("gpu", &[SMALL, P4D]))));
    sim
}

fn on_a100(pod: Value) -> Value {
    merged(pod, json!({"spec": {"nodeSelector": {"karpenter.k8s.aws/instance-gpu-name": "a100"}}}))
}

fn limited(pod: Value, seconds: u32) -> Value {
    merged(pod, json!({"spec": {"activeDeadlineSeconds": seconds}}))
}

fn run(sim: &Sim, pod: Value, time: Duration) -> Arc<Value> {
    sim.apply(&running_for(pod.clone(), time));
    sim.wait_ready(pod.name(), 1).remove(0)
}

pub(crate) fn protected(pod: Value) -> Value {
    annotated(pod, "karpenter.sh/do-not-disrupt", "true")
}

pub(crate) fn type_of(node: &Value) -> &str {
    node.label("node.kubernetes.io/instance-type")
}

/// Leaves a p4d idle, three seconds after its job.
fn idle_p4d(sim: &Sim) -> Arc<Value> {
    let node = run(sim, gpu_pod("first", 8), days(1));
    sim.advance(minutes(20));
    sim.finish("first");
    sim.advance(seconds(3));
    node
}

#[test]
fn a_small_job_does_not_take_over_an_idle_p4d() {
    let sim = cluster(|pool| pool);
    let p4d = idle_p4d(&sim);
    assert_eq!(type_of(&run(&sim, gpu_pod("small", 1), days(1))), SMALL);
    sim.wait("the p4d to go", minutes(5), || sim.find("Node", p4d.name()).is_none());
    assert_eq!(cordoned(&sim), 0, "the cheapest node is never closed");
}

#[test]
fn an_empty_node_is_billed_past_consolidate_after_only_while_the_scheduler_could_still_bind_to_it() {
    for (kind, gpus, expected) in [(P4D, 8, 2..4), (SMALL, 1, 5..7)] {
        let sim = cluster(|pool| pool);
        assert_eq!(type_of(&run(&sim, gpu_pod("job", gpus), days(1))), kind);
        sim.advance(minutes(20));
        sim.finish("job");
        let due = sim.now() + minutes(5);
        sim.advance(minutes(10));
        let late = sim.launches()[0].ended_at.unwrap().duration_since(due).as_secs_f64().round() as i32;
        assert!(expected.contains(&late), "{kind}: {late} s");
    }
}

#[test]
fn a_small_job_that_is_pending_when_the_idle_p4d_goes_does_not_slip_in() {
    for lead in [5, 20, 35] {
        let sim = cluster(|pool| pool);
        let p4d = idle_p4d(&sim);
        sim.advance(minutes(5) - seconds(lead));
        assert_eq!(type_of(&run(&sim, gpu_pod("small", 1), days(1))), SMALL, "{lead}");
        sim.wait("the p4d to go", minutes(2), || sim.find("Node", p4d.name()).is_none());
    }
}

#[test]
fn a_small_job_that_is_pending_when_a_p4d_joins_does_not_slip_in() {
    let sim = Sim::with(|setup| {
        setup.driver = Driver::None;
        (setup.boot.built_in_plugin, setup.boot.ready_after) = (true, Duration::ZERO);
    });
    sim.apply(&consolidating(pool("gpu", &[SMALL, P4D])));
    sim.apply(&on_a100(gpu_pod("choosy", 1)));
    sim.advance(seconds(15));
    sim.apply(&gpu_pod("small", 1));
    let nodes = ["choosy", "small"].map(|name| sim.wait_ready(name, 1).remove(0));
    assert_eq!((nodes.each_ref().map(|node| type_of(node)), sim.launches().len()), ([P4D, SMALL], 2));
}

#[test]
fn a_buffers_node_joins_open_whatever_is_pending() {
    let sim = Sim::with(|setup| setup.driver = Driver::None);
    sim.boot(|boot| boot.built_in_plugin = true);
    let spec = json!({"podTemplateRef": {"name": "large"}, "replicas": 1});
    let buffer = object("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "spare", spec);
    sim.apply_all(&[
        consolidating(pool("gpu", &[P4D, "g5.xlarge"])),
        pod_template(&on_a100(gpu_pod("large", 8))),
        buffer,
    ]);
    sim.advance(seconds(15));
    let on_a10g = json!({"spec": {"nodeSelector": {"karpenter.k8s.aws/instance-gpu-name": "a10g"}}});
    sim.apply(&merged(gpu_pod("small", 1), on_a10g));
    let is_open = |node: &Arc<Value>| type_of(node) != P4D || node.annotation("tenon.sh/closed-for-cost").is_empty();
    sim.throughout("the p4d is open", minutes(5), || sim.list("Node").iter().all(is_open));
    assert_eq!((sim.ready("small"), sim.launches().len()), (1, 2));
}

#[test]
fn the_next_large_job_finds_the_idle_p4d_at_once_while_a_small_one_is_pending() {
    for large in [gpu_pod("next", 8), on_a100(gpu_pod("next", 1))] {
        let sim = cluster(|pool| pool);
        let p4d = idle_p4d(&sim);
        sim.apply(&gpu_pod("small", 1));
        sim.advance(seconds(10));
        sim.apply(&large);
        sim.wait("the job", seconds(2), || sim.get("Pod", "next")["spec"]["nodeName"] == p4d.name());
        assert_eq!((type_of(&sim.wait_ready("small", 1)[0]), sim.launches().len()), (SMALL, 2));
    }
}

#[test]
fn a_large_job_with_claims_waits_until_the_small_one_has_its_own_node() {
    let sim = Sim::with(|setup| setup.driver = Driver::Dra);
    sim.apply(&consolidating(pool("gpu", &[SMALL, P4D])));
    let p4d = run(&sim, on_a100(claim_pod("first", "one-gpu")), days(1));
    sim.advance(minutes(20));
    sim.apply(&claim_pod("small", "one-gpu"));
    sim.advance(seconds(10));
    assert_eq!(run(&sim, on_a100(claim_pod("next", "one-gpu")), hours(1)).name(), p4d.name());
    assert_eq!((type_of(&sim.wait_ready("small", 1)[0]), sim.launches().len()), (SMALL, 2));
}

#[test]
fn a_job_that_is_known_to_end_sooner_rides_on_a_node_that_must_stay() {
    let sim = cluster(|pool| pool);
    let p4d = run(&sim, limited(on_a100(gpu_pod("long", 1)), 86_400), days(1));
    sim.advance(seconds(1));
    assert_eq!(run(&sim, limited(gpu_pod("short", 1), 600), minutes(5)).name(), p4d.name());
    sim.advance(seconds(2));
    assert_eq!(type_of(&run(&sim, gpu_pod("unknown", 1), minutes(5))), SMALL);
}

#[test]
fn a_job_goes_to_a_node_that_must_stay_before_one_that_is_idle() {
    let sim = cluster(|_| consolidating(pool("gpu", &["g4dn"])));
    let medium_job = |name| pod(name, json!({"cpu": "10", "memory": "16Gi", "nvidia.com/gpu": "1"}));
    let idle = run(&sim, medium_job("first"), days(1));
    let busy = run(&sim, limited(gpu_pod("long", 2), 864_000), days(1));
    sim.finish("first");
    sim.advance(seconds(10));
    assert_eq!(run(&sim, medium_job("next"), hours(1)).name(), busy.name());
    sim.wait("the idle node to go", minutes(6), || sim.find("Node", idle.name()).is_none());
}

#[test]
fn a_node_opens_when_no_better_one_can_be_had_or_the_pool_says_so() {
    for case in ["limit", "shortage", "turned off"] {
        let sim = cluster(|pool| match case {
            "limit" => merged(pool, json!({"spec": {"limits": {"nvidia.com/gpu": "8"}}})),
            "turned off" => annotated(pool, "tenon.sh/close-costly-nodes", "false"),
            _ => pool,
        });
        let p4d = idle_p4d(&sim);
        if case == "shortage" {
            sim.sell_out(SMALL, "*");
        }
        sim.apply(&gpu_pod("small", 1));
        sim.wait(case, seconds(10), || sim.get("Pod", "small")["spec"]["nodeName"] == p4d.name());
    }
}

#[test]
fn a_small_service_shares_the_idle_p4d_with_one_that_arrives_with_it_and_needs_it() {
    let sim = cluster(|pool| pool);
    let p4d = idle_p4d(&sim);
    sim.apply_all(&[deployment(&on_a100(gpu_pod("large", 4)), 1), deployment(&gpu_pod("small", 1), 1)]);
    assert_eq!((sim.wait_ready("small", 1)[0].name(), sim.launches().len()), (p4d.name(), 1));
}

#[test]
fn a_node_that_its_services_pay_for_stays_open() {
    let sim = cluster(|pool| pool);
    sim.apply(&deployment(&on_a100(gpu_pod("model", 1)), 1));
    sim.wait_ready("model", 1);
    sim.throughout("it is open", minutes(10), || cordoned(&sim) == 0);
}

#[test]
fn a_closed_node_gets_its_daemon_sets_and_opens_when_tenon_stops() {
    let sim = cluster(|pool| pool);
    let p4d = run(&sim, gpu_pod("job", 8), days(1));
    sim.wait("the cordon", seconds(2), || sim.get("Node", p4d.name()).is_cordoned());
    sim.apply(&daemon_set(&pod("agent", json!({"cpu": "10m"}))));
    sim.wait_ready("agent", 1);
    sim.stop();
    assert_eq!(cordoned(&sim), 0);
    sim.start();
    sim.wait("the cordon", seconds(30), || cordoned(&sim) == 1);
}

#[test]
fn services_come_back_from_on_demand_and_from_a_lighter_pool_when_a_shortage_ends() {
    let either = requiring(pool("gpu", &[SMALL]), "karpenter.sh/capacity-type", "In", &["spot", "on-demand"]);
    let weighted = [merged(pool("heavy", &[SMALL]), json!({"spec": {"weight": 50}})), pool("light", &["g5.xlarge"])];
    for (pools, key, during, after) in [
        (&[either][..], "karpenter.sh/capacity-type", "on-demand", "spot"),
        (&weighted[..], "karpenter.sh/nodepool", "light", "heavy"),
    ] {
        let sim = Sim::new();
        if pools.len() == 1 {
            sim.sell_out_spot("*", "*")
        } else {
            sim.sell_out(SMALL, "*")
        };
        pools.iter().for_each(|pool| sim.apply(&consolidating(pool.clone())));
        sim.apply(&deployment(&gpu_pod("web", 1), 1));
        assert_eq!(sim.wait_ready("web", 1)[0].label(key), during);
        sim.throughout("the pod stays put", minutes(30), || sim.removals().is_empty());
        sim.heal();
        sim.wait("the way back", hours(1), || sim.list("Node").iter().all(|node| node.label(key) == after));
        sim.wait_ready("web", 1);
    }
}

/// Two pods share a node of a type that only one of them needs, and that one ends. Tells how long the other is left there.
fn time_until_the_survivor_moves(sim: &Sim, cpus: &str) -> Duration {
    let choosy = json!({"spec": {"nodeSelector": {"node.kubernetes.io/instance-type": "m6i.4xlarge"}}});
    let pods = [pod("survivor", json!({"cpu": cpus})), merged(cpu_pod("neighbour"), choosy)];
    sim.apply_all(&pods.map(|pod| deployment(&pod, 1)));
    let node = sim.wait_ready("neighbour", 1).remove(0);
    assert_eq!(sim.wait_ready("survivor", 1)[0].name(), node.name());
    sim.delete("Deployment", "neighbour");
    let start = sim.now();
    sim.wait("the move", days(1), || sim.find("Node", node.name()).is_none());
    sim.since(start)
}

#[test]
fn where_pods_end_soon_a_small_saving_waits_until_the_pod_has_outlived_them() {
    // Twelve CPUs can only go to a node that is a tenth cheaper, and five to one of half the price.
    let [off, small, large] = [("false", "12"), ("true", "12"), ("true", "5")].map(|(is_on, cpus)| {
        let sim = Sim::new();
        let pool = consolidating(pool("cpu", &["m6i.2xlarge", "m6a.4xlarge", "m6i.4xlarge"]));
        sim.apply(&annotated(pool, "tenon.sh/close-costly-nodes", is_on));
        for round in 0..5 {
            let name = format!("brief-{round}");
            sim.apply(&deployment(&pod(&name, json!({"cpu": "100m"})), 20));
            sim.wait_ready(&name, 20);
            sim.advance(minutes(20));
            sim.delete("Deployment", &name);
        }
        sim.advance(minutes(20));
        // What has been seen outlasts the process.
        sim.kill();
        time_until_the_survivor_moves(&sim, cpus)
    });
    assert!(off < minutes(12) && large < minutes(12), "{off:?} and {large:?}");
    assert!(small > minutes(20) && small < hours(3), "{small:?}");
}
