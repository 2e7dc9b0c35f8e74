//! Short ways to write clusters and to read plans. Extra fields are given as YAML flow entries.

use std::{collections::BTreeMap, sync::LazyLock};

use tenon_catalog::Catalog;
use tenon_model::Snapshot;
use tenon_planner::{Options, Plan};

pub(crate) const NOW: &str = "2026-06-01T12:00:00Z";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const HOST: &str = "kubernetes.io/hostname";
pub(crate) const GPU: &str = "limits: {nvidia.com/gpu: 1}";

/// The families that these tests and the workloads use. All 1,400 types would only make them slow.
pub(crate) static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let families = ["c6a", "c6i", "m6a", "m6i", "r6a", "r6i", "g4dn", "g5", "g6", "g6e", "g6f", "p4d", "p5"];
    let mut catalog = Catalog::builtin();
    let kept = catalog.types.values().filter(|facts| families.contains(&facts.family()));
    catalog.set_types(kept.map(|facts| (**facts).clone()).collect::<Vec<_>>());
    catalog
});

pub(crate) fn object(api_version: &str, kind: &str, name: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {fields}}}\n")
}

pub(crate) fn class(name: &str, status: &str) -> String {
    let spec = "role: node, amiSelectorTerms: [{alias: al2023@latest}], \
                subnetSelectorTerms: [{id: subnet-1}], securityGroupSelectorTerms: [{id: sg-1}]";
    object("karpenter.k8s.aws/v1", "EC2NodeClass", name, &format!("spec: {{{spec}}}, {status}"))
}

/// An on-demand pool of some families.
pub(crate) struct Pool {
    pub name: &'static str,
    pub class: &'static str,
    pub families: &'static str,
    pub capacity_types: &'static str,
    pub requirements: &'static str,
    pub template: &'static str,
    pub spec: &'static str,
}

pub(crate) const fn pool(families: &'static str) -> Pool {
    Pool {
        name: "main",
        class: "default",
        families,
        capacity_types: "on-demand",
        requirements: "",
        template: "",
        spec: "",
    }
}

impl Pool {
    pub(crate) fn yaml(self) -> String {
        let Self { name, class, families, capacity_types, requirements, template, spec } = self;
        let class = format!("{{group: karpenter.k8s.aws, kind: EC2NodeClass, name: {class}}}");
        let requirements = format!(
            "[{{key: karpenter.k8s.aws/instance-family, operator: In, values: [{families}]}}, \
              {{key: karpenter.sh/capacity-type, operator: In, values: [{capacity_types}]}}, {requirements}]"
        );
        let template = format!("{{spec: {{nodeClassRef: {class}, requirements: {requirements}, {template}}}}}");
        object("karpenter.sh/v1", "NodePool", name, &format!("spec: {{template: {template}, {spec}}}"))
    }
}

/// A Deployment whose pods have the label `app: <name>`.
pub(crate) fn app(name: &str, replicas: usize, resources: &str, spec: &str) -> String {
    let pod = format!("{{metadata: {{labels: {{app: {name}}}}}, spec: {}}}", pod_spec(resources, spec));
    object("apps/v1", "Deployment", name, &format!("spec: {{replicas: {replicas}, template: {pod}}}"))
}

/// A pod that runs on a node, with the label `app: <app>`.
pub(crate) fn running(name: &str, app: &str, node: &str, owner: &str, resources: &str, spec: &str) -> String {
    let owner = format!("{{apiVersion: apps/v1, kind: {owner}, name: {app}, uid: u, controller: true}}");
    let spec = pod_spec(resources, &format!("nodeName: {node}, {spec}"));
    object(
        "v1",
        "Pod",
        &format!("{name}, labels: {{app: {app}}}, ownerReferences: [{owner}]"),
        &format!("spec: {spec}"),
    )
}

pub(crate) fn pod_spec(resources: &str, spec: &str) -> String {
    format!("{{containers: [{{name: main, image: app, resources: {{{resources}}}}}], {spec}}}")
}

pub(crate) fn cpu(cores: impl std::fmt::Display) -> String {
    format!("requests: {{cpu: {cores}}}")
}

/// A node of nobody's pool.
pub(crate) fn node(name: &str, zone: &str, cores: u32) -> String {
    let status = format!("status: {{allocatable: {{cpu: {cores}, memory: 64Gi, pods: 100}}}}");
    object("v1", "Node", &format!("{name}, labels: {{{HOST}: {name}, {ZONE}: us-east-1{zone}}}"), &status)
}

/// A node of the pool `main` that was initialized an hour before [`NOW`], and its NodeClaim.
pub(crate) fn machine(name: &str, instance_type: &str, bought: &str, drifted: bool, claim_spec: &str) -> String {
    let class = &snapshot(&[]).node_classes["default"].object;
    let known = CATALOG.instance_type(class, instance_type).unwrap();
    let mut allocatable = known.allocatable.clone();
    allocatable.set("nvidia.com/gpu", known.capacity.get("nvidia.com/gpu"));
    let mut labels = known.labels.to_map();
    let own = [("karpenter.sh/nodepool", "main"), ("karpenter.sh/capacity-type", bought), (ZONE, "us-east-1a")];
    labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let name_and_labels = format!("{name}, labels: {}", serde_json::json!(labels));

    let condition =
        |kind| format!("{{type: {kind}, status: 'True', reason: x, lastTransitionTime: '2026-06-01T11:00:00Z'}}");
    let conditions = [Some(condition("Initialized")), drifted.then(|| condition("Drifted"))];
    let claim = format!(
        "spec: {{nodeClassRef: {{group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}}, requirements: [], {claim_spec}}}, \
         status: {{nodeName: {name}, providerID: {name}, conditions: [{}]}}",
        conditions.into_iter().flatten().collect::<Vec<_>>().join(", ")
    );
    object("karpenter.sh/v1", "NodeClaim", &name_and_labels, &claim)
        + &object(
            "v1",
            "Node",
            &name_and_labels,
            &format!("status: {{allocatable: {}}}", serde_json::json!(allocatable.to_api())),
        )
}

pub(crate) fn on_demand(name: &str, instance_type: &str) -> String {
    machine(name, instance_type, "on-demand", false, "")
}

pub(crate) fn snapshot(objects: &[String]) -> Snapshot {
    let text = class("default", "") + &objects.concat();
    tenon_manifest::from_str(&text).unwrap_or_else(|error| panic!("{error}\n{text}")).snapshot
}

pub(crate) fn plan(objects: &[String]) -> Plan {
    tenon_planner::plan(&snapshot(objects), &CATALOG, &Options::default())
}

/// Each new node's type, sorted.
pub(crate) fn types(plan: &Plan) -> Vec<&str> {
    let mut types: Vec<_> = plan.nodes.iter().map(|node| node.choice.instance_type.as_str()).collect();
    types.sort_unstable();
    types
}

/// How many of an app's pods get a new node in each zone, as `a2 b1`.
pub(crate) fn zones(plan: &Plan, app: &str) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for node in &plan.nodes {
        for _ in node.pods.iter().filter(|pod| pod.name.starts_with(app)) {
            *counts.entry(node.choice.zone.trim_start_matches("us-east-1")).or_default() += 1;
        }
    }
    counts.iter().map(|(zone, pods)| format!("{zone}{pods}")).collect::<Vec<_>>().join(" ")
}

/// How many pods are unplaced, and the first one's reason and message.
pub(crate) fn refused(plan: &Plan) -> (usize, &'static str, String) {
    let first = &plan.unplaced.first().expect("every pod was placed").refusal;
    (plan.unplaced.len(), first.reason(), first.to_string())
}
