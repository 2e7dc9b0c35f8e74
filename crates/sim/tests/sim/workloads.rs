//! A plan's price survives the scheduler, and consolidation finds it again.

use tenon_sim::{Fault, Object, Sim, Value, hours, json, manifests::*, minutes, seconds};

use crate::bill::consolidating;

#[test]
fn a_fleet_of_large_nodes_comes_to_rest_within_its_budget_at_the_price_of_a_fresh_plan() {
    const PODS: usize = 6;
    let sim = Sim::with(|setup| setup.families = vec!["g4dn"]);
    sim.apply_all(&[pool("gpu", &["g4dn.8xlarge"]), deployment(&gpu_pod("serve", 1), PODS)]);
    assert_eq!(sim.wait_ready("serve", PODS).len(), PODS);

    // A fifth of six nodes is two, and so it is of the eight that there are while two are being replaced.
    let disruption = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "20%"}]});
    sim.apply(&merged(pool("gpu", &["g4dn.8xlarge", "g4dn.xlarge"]), json!({"spec": {"disruption": disruption}})));
    let mut most_at_once = 0;
    sim.wait("every node is small", hours(2), || {
        let claims = sim.list("NodeClaim");
        let leaving = claims.iter().filter(|claim| claim.is("DisruptionReason") && !claim.is("InstanceTerminating"));
        let leaving = leaving.count();
        assert!(leaving <= claims.len().div_ceil(5), "{leaving} of {} nodes are being disrupted", claims.len());
        most_at_once = most_at_once.max(leaving);
        sim.machines().iter().all(|machine| machine.instance.instance_type == "g4dn.xlarge")
    });
    sim.come_to_rest(minutes(10));
    assert_eq!((most_at_once, sim.machines().len(), sim.ready("serve")), (2, PODS, PODS));
    assert_eq!((sim.launches().len(), sim.removals().len()), (2 * PODS, PODS));
}

#[test]
fn a_plan_is_not_undone_for_the_memory_that_its_nodes_have_to_spare_until_its_pods_change() {
    let sim = Sim::new();
    // As predicted, a large node holds 28 of them. It turns out to hold 29.
    sim.apply(&deployment(&pod("cache", json!({"cpu": "100m", "memory": "25000Mi"})), 29));
    sim.advance(seconds(10));
    let disruption = json!({"spec": {"disruption": {"consolidateAfter": "0s"}}});
    sim.apply(&merged(pool("cpu", &["r6a.xlarge", "r6a.24xlarge"]), disruption));
    sim.wait_ready("cache", 29);
    assert_eq!(sim.machines().len(), 2);
    sim.throughout("the plan stands", minutes(10), || sim.removals().is_empty());
    sim.apply(&deployment(&pod("newcomer", json!({"cpu": "10m"})), 1));
    sim.wait("the move", minutes(10), || sim.machines().len() == 1);
}

/// Two nodes for mixes of three sizes, whose pods are all pending at the start.
fn mixes() -> Sim {
    let sim = Sim::new();
    for (name, cpu, replicas) in [("small", "1", 6), ("medium", "5", 2), ("large", "7", 2)] {
        sim.apply(&deployment(&pod(name, json!({"cpu": cpu, "memory": "1Gi"})), replicas));
    }
    sim.advance(seconds(10));
    sim.apply(&pool("cpu", &["c6a.4xlarge"]));
    sim.wait("two launches", minutes(1), || sim.launches().len() == 2);
    sim
}

#[test]
fn a_node_for_a_mix_gets_that_mix_without_waiting_for_its_turn() {
    for late in [0, 1] {
        let sim = mixes();
        sim.change(&sim.launches()[late].node, |boot| boot.is_silent = true);
        let name = sim.launches()[1 - late].node.clone();
        let node = || sim.find("Node", &name).unwrap_or_default();
        sim.wait("the other node", minutes(5), || node().label("karpenter.sh/initialized") == "true");
        sim.advance(seconds(2));
        let bound = sim.list("Pod").iter().filter(|pod| pod.node_name().is_some() && !pod.is_daemon()).count();
        let purpose: Value = sim.claim_of(&name).annotation("tenon.sh/purpose").parse().unwrap();
        assert_eq!((json!(bound), sim.events("Scheduled").len()), (purpose["pods"].clone(), bound));
    }
}

#[test]
fn no_room_is_given_twice_while_the_cache_lags_behind_the_bindings() {
    let sim = mixes();
    sim.lag_watch("Pod", seconds(20));
    for (name, replicas) in [("small", 6), ("medium", 2), ("large", 2)] {
        sim.wait_ready(name, replicas);
    }
    sim.come_to_rest(hours(1));
    assert_eq!((sim.launches().len(), sim.events("Scheduled").len()), (2, 10));
}

/// Starts nine services: five with spreads, and two that `keep_apart` gives a node for each pod. Gives the plan's size.
fn bind_services(sim: &Sim, keep_apart: fn(Value, usize) -> Value) -> usize {
    let mut workload = Vec::new();
    for (index, (cpu, memory)) in
        [("250m", "1Gi"), ("2", "8Gi"), ("3", "2Gi"), ("500m", "6Gi"), ("1", "1Gi")].iter().cycle().take(9).enumerate()
    {
        let name = format!("app-{index}");
        let plain = pod(&name, json!({"cpu": cpu, "memory": memory}));
        let spread = json!({
            "maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": name}},
        });
        let member = match index % 4 {
            0 | 1 => merged(plain, json!({"spec": {"topologySpreadConstraints": [spread]}})),
            2 => keep_apart(plain, index),
            _ => plain,
        };
        workload.push(deployment(&member, 4 + index));
    }
    sim.apply_all(&workload);
    sim.advance(seconds(10));
    sim.apply(&consolidating(pool("cpu", &["c6a", "m6a", "r6a"])));
    sim.wait("the plan is launched", minutes(1), || !sim.launches().is_empty());
    sim.advance(seconds(20));
    let planned = sim.launches().len();
    (0..9).for_each(|index| drop(sim.wait_ready(&format!("app-{index}"), 4 + index)));
    planned
}

#[test]
fn pods_with_spreads_and_anti_affinity_bind_on_the_first_plans_nodes_and_stay() {
    let sim = Sim::new();
    let planned = bind_services(&sim, |pod, _| one_to_a_node(pod));
    assert_eq!(sim.launches().len(), planned);
    sim.come_to_rest(hours(3));
}

#[test]
fn a_plan_that_is_made_while_bindings_are_under_way_costs_no_further_node() {
    // Only kube-scheduler binds these, so their room must still be there when their nodes open.
    let with_host_port = |mut pod: Value, index: usize| {
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8000 + index}]);
        pod
    };
    for qps in [8, 12, 20, 30] {
        let sim = Sim::with(|setup| (setup.settings.kube_client_qps, setup.settings.kube_client_burst) = (qps, 1));
        let planned = bind_services(&sim, with_host_port);
        assert_eq!(sim.launches().len(), planned, "{qps}");
    }
}

#[test]
fn a_pod_with_anti_affinity_keeps_its_room_in_a_mix_though_its_nomination_is_lost() {
    for late in [0, 1] {
        let sim = Sim::new();
        sim.apply(&deployment(&pod("filler", json!({"cpu": "1"})), 26));
        sim.apply(&deployment(&one_to_a_node(pod("loner", json!({"cpu": "2"}))), 2));
        sim.inject(Fault::api("update", "Pod"));
        sim.advance(seconds(10));
        sim.apply(&pool("cpu", &["c6a.4xlarge"]));
        sim.wait("two launches", minutes(1), || sim.launches().len() == 2);
        sim.change(&sim.launches()[late].node, |boot| boot.ready_after = seconds(15));
        sim.wait_ready("filler", 26);
        sim.wait_ready("loner", 2);
        assert_eq!(sim.launches().len(), 2);
    }
}

#[test]
fn a_held_node_opens_in_bounded_time_even_across_a_crash() {
    let sim = Sim::new();
    let large = pod("large", json!({"cpu": "6", "nvidia.com/gpu": "1"}));
    sim.apply_all(&[gpu_pod("small", 1), large, pool("gpu", &["g4dn"])]);
    sim.wait("two launches", minutes(1), || sim.launches().len() == 2);
    // The small pod's node is the first to open, and never comes. The large pod's would have room for the small one.
    let (first, second): (Vec<_>, Vec<_>) =
        sim.launches().into_iter().partition(|it| it.instance.instance_type == "g4dn.xlarge");
    sim.change(&first[0].node, |boot| boot.is_silent = true);

    let node = || sim.find("Node", &second[0].node).unwrap_or_default();
    sim.wait("the second node", minutes(5), || node().label("karpenter.sh/initialized") == "true");
    assert_eq!(node()["status"]["allocatable"]["nvidia.com/gpu"], "1", "the cordon has not kept the driver off");
    sim.throughout("the node waits its turn", seconds(10), || node().is_cordoned());
    sim.kill();

    sim.wait("the large pod", seconds(30), || sim.ready("large") == 1);
    assert_eq!(sim.pods("large")[0].node_name(), Some(node().name()));
    assert_eq!((node().annotation("tenon.sh/held"), sim.launches().len()), ("", 2));
}
