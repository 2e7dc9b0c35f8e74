//! What a new node's NodeClaim says, and planning again while it starts.

use std::collections::BTreeSet;

use tenon_api::keys;
use tenon_model::Snapshot;
use tenon_planner::{NewNode, Options};

use crate::fixture::*;

fn listed<'n>(node: &'n NewNode, key: &str) -> Vec<&'n str> {
    let requirement = node.requirements.iter().find(|requirement| requirement.key == key).unwrap();
    requirement.values.iter().map(String::as_str).collect()
}

#[test]
fn fallbacks_stay_near_the_price() {
    let plan = plan(&[pool("g5, g6, g6e, p5").yaml(), app("job", 1, GPU, "")]);
    assert_eq!(listed(&plan.nodes[0], keys::INSTANCE_TYPE), ["g5.xlarge", "g6.2xlarge", "g6.xlarge"]);
    assert_eq!(listed(&plan.nodes[0], keys::ZONE).len(), 3);
}

#[test]
fn fallbacks_cannot_break_a_limit_or_leave_a_settled_zone() {
    let spread = format!(
        "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: {ZONE}, whenUnsatisfiable: DoNotSchedule, \
         labelSelector: {{matchLabels: {{app: job}}}}}}]"
    );
    let plan = plan(&[Pool { spec: "limits: {cpu: 8}", ..pool("g6") }.yaml(), app("job", 2, GPU, &spread)]);
    assert_eq!(plan.nodes.len(), 2);
    for node in &plan.nodes {
        assert_eq!(
            (listed(node, keys::INSTANCE_TYPE), listed(node, keys::ZONE)),
            (vec!["g6.xlarge"], vec![&*node.choice.zone])
        );
    }
}

#[test]
fn min_values_widens_the_list_and_keeps_nodes_small_enough_to_meet_it() {
    let requirements = "{key: node.kubernetes.io/instance-type, operator: Exists, minValues: 5}";
    let flexible = || Pool { requirements, ..pool("m6i") }.yaml();
    let many = plan(&[flexible(), app("web", 30, &cpu(10), "")]);
    assert_eq!(many.unplaced, []);
    assert!(many.nodes.iter().all(|node| listed(node, keys::INSTANCE_TYPE).len() >= 5));

    let huge = [flexible(), app("web", 1, &cpu(100), "")];
    assert_eq!(refused(&plan(&huge)).1, "MinValuesNotMet");
    let relaxed =
        tenon_planner::plan(&snapshot(&huge), &CATALOG, &Options { relax_min_values: true, ..Options::default() });
    assert_eq!(relaxed.nodes[0].annotations[keys::MIN_VALUES_RELAXED], "true");
}

#[test]
fn the_node_that_fewer_pods_can_use_opens_first() {
    let large = "requests: {cpu: 6}, limits: {nvidia.com/gpu: 1}";
    let plan = plan(&[pool("g6").yaml(), app("large", 1, large, ""), app("small", 2, GPU, "")]);
    let order: Vec<_> = plan.nodes.iter().map(|node| (node.choice.instance_type.as_str(), node.contested)).collect();
    assert_eq!(order, [("g6.xlarge", false), ("g6.xlarge", false), ("g6.2xlarge", true)]);
}

#[test]
fn a_node_opens_after_those_of_the_pods_that_could_take_it() {
    let on = |gpus: &str| {
        let term = format!("{{key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [{gpus}]}}");
        let terms = format!("{{nodeSelectorTerms: [{{matchExpressions: [{term}]}}]}}");
        format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {terms}}}}}")
    };
    let gpus = |count| format!("limits: {{nvidia.com/gpu: {count}}}");
    let plan = plan(&[
        pool("p4d, p5").yaml(),
        app("dear", 1, &gpus(8), &on("h100")),
        app("whole", 1, &gpus(8), &on("a100")),
        app("half", 1, &gpus(4), &on("a100")),
        app("either", 2, &gpus(2), &on("a100, h100")),
    ]);
    let firsts: Vec<_> = plan.nodes.iter().map(|node| node.pods[0].name.as_str()).collect();
    assert_eq!(firsts, ["either-0", "whole-0", "dear-0"]);
}

/// Adds the NodeClaim of a planned node, not yet launched.
fn claim(snapshot: &mut Snapshot, name: String, node: &NewNode) {
    let template = &snapshot.node_pools[&node.pool].object.spec.template.spec;
    let claim = serde_json::json!({
        "metadata": {"name": name, "labels": node.labels, "annotations": node.annotations},
        "spec": {
            "nodeClassRef": template.node_class_ref,
            "taints": template.taints,
            "requirements": node.requirements,
            "resources": {"requests": node.requests.to_api()},
        },
    });
    let claim: tenon_api::NodeClaim = serde_json::from_value(claim).unwrap();
    snapshot.insert(name, tenon_model::NodeClaim::try_from(&claim).unwrap());
}

#[test]
fn a_tight_packing_is_found_again_while_its_nodes_start() {
    for workload in ["services", "platform-dra"] {
        let mut snapshot = crate::consolidation::workload(workload);
        let first = tenon_planner::plan(&snapshot, &CATALOG, &Options::default());
        first.nodes.iter().enumerate().for_each(|(at, node)| claim(&mut snapshot, format!("claim-{at}"), node));
        let again = tenon_planner::plan(&snapshot, &CATALOG, &Options::default());
        let placed: BTreeSet<_> = again.existing.iter().flat_map(|placement| &placement.pods).collect();
        assert_eq!((again.nodes.len(), placed.len()), (0, snapshot.pods.len()), "{workload}");
    }
}
