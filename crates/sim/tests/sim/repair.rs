//! Nodes that fall ill are rebooted or replaced, within the gates, the budget and the breaker.

use std::sync::Arc;

use tenon_sim::{Fault, Object, Sim, Value, hours, json, manifests::*, minutes, seconds};

use crate::removal::{cordoned, serve, train, with_budget};

fn repairing() -> Sim {
    let sim = Sim::with(|setup| {
        let gates = &mut setup.settings.policy.feature_gates;
        (gates.node_repair, gates.reboot_for_repair) = (true, true);
    });
    sim.apply(&pool("gpu", &["g4dn.xlarge"]));
    sim
}

fn set_gpus(sim: &Sim, node: &Value, status: &str, reason: &str) {
    sim.set_condition(
        "Node",
        node.name(),
        json!({"type": "AcceleratedHardwareReady", "status": status, "reason": reason}),
    );
}

fn is_gone(sim: &Sim, node: &Arc<Value>) -> bool {
    sim.find("Node", node.name()).is_none()
}

#[test]
fn a_node_is_rebooted_twice_and_then_replaced() {
    let sim = repairing();
    let node = serve(&sim, 1).remove(0);
    for reboots in 1..=2 {
        set_gpus(&sim, &node, "False", "NvidiaXID48Error");
        sim.throughout("the fault is tolerated", minutes(9), || !sim.claim_of(node.name()).is("Rebooting"));
        sim.wait("the reboot", minutes(5), || sim.machine(node.name()).reboots.len() == reboots);
        assert!(sim.get("Node", node.name()).has_taint("karpenter.sh/rebooting"));
        // Killed before it has noted the call, it would repeat it, rather than risk having made none.
        sim.advance(seconds(1));
        sim.kill();
        sim.start();
        set_gpus(&sim, &node, "True", "NvidiaGPUIsReady");
        sim.wait("its end", minutes(10), || !sim.claim_of(node.name()).is("Rebooting"));
        assert_eq!(sim.claim_of(node.name()).condition("Rebooting")["reason"], "RebootSucceeded");
        assert!(!sim.get("Node", node.name()).has_taint("karpenter.sh/rebooting"));
        assert_eq!(sim.machine(node.name()).reboots.len(), reboots);
    }
    set_gpus(&sim, &node, "False", "NvidiaXID48Error");
    sim.wait("the replacement", minutes(20), || is_gone(&sim, &node));
    assert!(sim.events("NodeRepair")[0]["message"].as_str().unwrap().contains("2 reboots have not mended it"));
}

#[test]
fn without_the_right_to_reboot_a_node_is_replaced_and_that_is_said() {
    let sim = repairing();
    sim.inject(Fault::aws("reboot").error("UnauthorizedOperation"));
    let node = serve(&sim, 1).remove(0);
    set_gpus(&sim, &node, "False", "NvidiaXID48Error");
    sim.wait("the replacement", minutes(20), || is_gone(&sim, &node));
    assert!(sim.events("RebootFailed")[0]["message"].as_str().unwrap().contains("ec2:RebootInstances"));
    sim.wait_ready("web", 1);
}

#[test]
fn a_job_on_a_node_with_a_gpu_fault_ends_first() {
    let sim = repairing();
    let node = train(&sim, "job", hours(1));
    set_gpus(&sim, &node, "False", "NvidiaXID79Error");
    sim.wait("the cordon", minutes(11), || cordoned(&sim) == 1);
    sim.wait("the node to go", hours(1), || is_gone(&sim, &node));
    assert!(sim.get("Job", "job").is("Complete") && sim.removals().is_empty());
}

#[test]
fn a_failed_status_check_goes_by_the_gate_the_budget_the_veto_and_the_breaker() {
    for (case, is_repaired) in
        [("all allow it", true), ("gate", false), ("budget", false), ("veto", false), ("breaker", false)]
    {
        let sim = Sim::with(|setup| setup.settings.policy.feature_gates.node_repair = case != "gate");
        let mut pool = with_budget(pool("gpu", &["g4dn.xlarge"]), if case == "budget" { "0" } else { "100%" });
        pool["spec"]["disruption"]["budgets"][0]["reasons"] = json!(["Unhealthy"]);
        sim.apply(&pool);
        let nodes = serve(&sim, 3);
        if case == "veto" {
            sim.patch("Node", nodes[0].name(), annotated(json!({}), "karpenter.sh/do-not-repair", "true"));
        }
        nodes
            .iter()
            .take(if case == "breaker" { 2 } else { 1 })
            .for_each(|node| sim.fail_status_check(node.name(), true));
        sim.advance(minutes(15));
        assert_eq!(
            (is_gone(&sim, &nodes[0]), sim.launches().len()),
            (is_repaired, 3 + usize::from(is_repaired)),
            "{case}"
        );
    }
}
