//! Which nodes go, and why the others stay.

use jiff::Timestamp;
use tenon_planner::{
    Options,
    disruption::{self, Decision, Settings, Terms},
};

use crate::fixture::*;

const UNBOUNDED: &str = "disruption: {consolidateAfter: 0s, budgets: [{nodes: '100%'}]}";
const SMALL_GPU_POD: &str = "requests: {cpu: 2, memory: 12Gi}, limits: {nvidia.com/gpu: 1}";

fn settings() -> Settings {
    Settings::at(NOW.parse::<Timestamp>().unwrap())
}

fn decide_with(objects: &[String], settings: &Settings) -> Decision {
    disruption::decide(&snapshot(objects), &CATALOG, &Options::default(), settings)
}

fn decide(objects: &[String]) -> Decision {
    decide_with(objects, &settings())
}

/// Each move as `removed -> launched`.
fn moves(decision: &Decision) -> Vec<String> {
    let spell = |made: &disruption::Move| {
        let launched: Vec<_> = made.launch.iter().map(|node| node.choice.instance_type.as_str()).collect();
        format!("{} -> {}", made.remove.join(" "), launched.join(" "))
    };
    decision.moves.iter().map(spell).collect()
}

#[test]
fn empty_nodes_go_within_the_budget_and_after_their_wait() {
    let fleet = on_demand("cheap", "g5.xlarge") + &on_demand("dear", "g5.12xlarge");
    for (spec, expected) in [
        (UNBOUNDED, &["dear -> ", "cheap -> "][..]),
        ("", &["dear -> "]),
        ("disruption: {consolidateAfter: 0s, budgets: [{nodes: '0', reasons: [Empty]}]}", &[]),
        ("disruption: {consolidateAfter: 61m}", &[]),
        ("disruption: {consolidateAfter: Never}", &[]),
    ] {
        assert_eq!(moves(&decide(&[Pool { spec, ..pool("g5") }.yaml(), fleet.clone()])), expected, "{spec}");
    }
}

#[test]
fn an_empty_node_that_a_pending_pod_needs_stays() {
    let decision = decide(&[pool("g5").yaml(), on_demand("n", "g5.xlarge"), app("job", 1, GPU, "")]);
    assert_eq!(
        (moves(&decision).len(), decision.stays["n"].to_string().as_str()),
        (0, "pod default/job-0 is about to bind to it")
    );
}

fn two_pods(owner: &str) -> String {
    ["one", "two"].map(|name| running(name, "infer", "big", owner, SMALL_GPU_POD, "")).concat()
}

#[test]
fn one_large_node_splits_into_two_small_ones() {
    let decision = decide(&[pool("g5").yaml(), on_demand("big", "g5.12xlarge"), two_pods("ReplicaSet")]);
    assert_eq!(moves(&decision), ["big -> g5.xlarge g5.xlarge"]);
    assert_eq!(decision.moves[0].saving().dollars(), 3.66);
}

#[test]
fn cpu_pods_leave_a_gpu_node_that_no_gpu_pod_uses() {
    let web = running("web", "web", "gpu", "ReplicaSet", &cpu(1), "");
    assert_eq!(moves(&decide(&[pool("g5, m6i").yaml(), on_demand("gpu", "g5.xlarge"), web])), ["gpu -> m6i.large"]);
}

#[test]
fn a_node_that_takes_pods_is_not_removed_in_the_same_round() {
    let nodes =
        ["a", "b", "c"].map(|name| on_demand(name, "m6i.large") + &running(name, name, name, "Job", &cpu("900m"), ""));
    let decision = decide(&[Pool { spec: UNBOUNDED, ..pool("m6i") }.yaml(), nodes.concat()]);
    assert_eq!(moves(&decision), ["a -> "]);
    assert_eq!(decision.stays["b"].to_string(), "it is to take pod default/a from a node that is being removed");
}

#[test]
fn protected_pods_keep_their_node() {
    let budget = object(
        "policy/v1",
        "PodDisruptionBudget",
        "all",
        "spec: {maxUnavailable: 0, selector: {matchLabels: {app: infer}}}",
    );
    let annotated =
        two_pods("ReplicaSet").replace("name: one,", "name: one, annotations: {karpenter.sh/do-not-disrupt: 'true'},");
    for (pods, why) in [
        (
            two_pods("Job"),
            "pod default/one runs on a GPU and belongs to no ReplicaSet, so evicting it could lose its work",
        ),
        (annotated, "pod default/one has the annotation karpenter.sh/do-not-disrupt"),
        (
            two_pods("ReplicaSet") + &budget,
            "pod default/one is covered by PodDisruptionBudget all, which allows no eviction now",
        ),
    ] {
        let decision = decide(&[pool("g5").yaml(), on_demand("big", "g5.12xlarge"), pods]);
        assert_eq!((moves(&decision).len(), decision.stays["big"].to_string().as_str()), (0, why));
    }
}

#[test]
fn a_pool_can_allow_the_eviction_of_gpu_jobs() {
    let ruthless = Pool { name: "main, annotations: {tenon.sh/evict-gpu-jobs: 'true'}", ..pool("g5") };
    assert_eq!(moves(&decide(&[ruthless.yaml(), on_demand("big", "g5.12xlarge"), two_pods("Job")])).len(), 1);
}

#[test]
fn a_drifted_node_with_a_gpu_job_is_replaced_only_once_it_is_said_to_be_overdue() {
    let drifted = machine("big", "g5.12xlarge", "on-demand", true, "terminationGracePeriod: 30m");
    let cluster = [pool("g5").yaml(), drifted, two_pods("Job")];
    for is_overdue in [false, true] {
        let replace = [("big".to_owned(), Terms { is_overdue, ..Terms::default() })].into();
        assert_eq!(decide_with(&cluster, &Settings { replace, ..settings() }).moves.len(), usize::from(is_overdue));
    }
}

#[test]
fn a_pod_can_say_whether_it_may_be_moved() {
    for (owner, annotation, moves) in [
        ("StatefulSet", "karpenter.sh/do-not-disrupt: 'false'", 1),
        ("StatefulSet", "cluster-autoscaler.kubernetes.io/safe-to-evict: 'true'", 1),
        ("StatefulSet", "team: a", 0),
        ("ReplicaSet", "cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'", 0),
    ] {
        let pods =
            two_pods(owner).replace(", labels: {app", &format!(", annotations: {{{annotation}}}, labels: {{app"));
        let decision = decide(&[pool("g5").yaml(), on_demand("big", "g5.12xlarge"), pods]);
        assert_eq!(decision.moves.len(), moves, "{owner} with {annotation}");
    }
}

#[test]
fn what_a_pod_disruption_budget_allows_is_spent_over_all_moves() {
    let node = |name| {
        machine(name, "g5.xlarge", "on-demand", true, "")
            + &running(name, "infer", name, "ReplicaSet", SMALL_GPU_POD, "")
    };
    for allowed in [1, 2] {
        let fields =
            format!("spec: {{selector: {{matchLabels: {{app: infer}}}}}}, status: {{disruptionsAllowed: {allowed}}}");
        let budget = object("policy/v1", "PodDisruptionBudget", "infer", &fields);
        let decision =
            decide(&[Pool { spec: UNBOUNDED, ..pool("g5") }.yaml(), ["a", "b", "c"].map(node).concat(), budget]);
        assert_eq!(decision.moves.len(), allowed);
        assert!(decision.stays["c"].to_string().contains("PodDisruptionBudget infer"));
    }
}

#[test]
fn a_drifted_node_whose_pods_have_nowhere_to_go_stays() {
    let decision =
        decide(&[pool("m6i").yaml(), machine("big", "g5.12xlarge", "on-demand", true, ""), two_pods("ReplicaSet")]);
    assert!(
        decision.stays["big"].to_string().contains("nowhere to go: NodePool main: the pod needs 1 of nvidia.com/gpu")
    );
}

#[test]
fn spot_to_spot_needs_its_gate_and_enough_types() {
    let spot = Pool { capacity_types: "spot", ..pool("g5") };
    let cluster = [spot.yaml(), machine("big", "g5.12xlarge", "spot", false, ""), two_pods("ReplicaSet")];
    for (spot_to_spot, spot_diversity, made) in [(false, 1, 0), (true, 15, 0), (true, 3, 1)] {
        let decision = decide_with(&cluster, &Settings { spot_to_spot, spot_diversity, ..settings() });
        assert_eq!(decision.moves.len(), made, "gate {spot_to_spot}, floor {spot_diversity}");
    }
}
