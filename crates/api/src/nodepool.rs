//! `NodePool`: which nodes may be launched, how many, and when they may be removed.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Taint;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Condition, DurationOrNever, NodeClassRef, NodeSelectorRequirement, ResourceList, SpelledDuration,
    nodeclaim::default_expire_after, schema,
};

// Condition types.
pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
pub const NODE_CLASS_READY: &str = "NodeClassReady";
pub const NODE_REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";
/// Tenon's own: false while fruitless launches have slowed the pool. It is no part of `Ready`.
pub const LAUNCHES_ALLOWED: &str = "LaunchesAllowed";

/// An annotation on NodePools and NodeClaims, for `kubectl get`: what their nodes cost, in dollars an hour.
pub const PRICE_PER_HOUR: &str = "tenon.sh/price-per-hour";

/// The nodes that the pool may hold.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodePool",
    category = "karpenter",
    status = "NodePoolStatus",
    derive = "PartialEq",
    doc = "A NodePool says which nodes may be launched for pending pods, and when they may be removed.",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"),
    printcolumn = r#"{"name":"NodeClass","type":"string","jsonPath":".spec.template.spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name":"Nodes","type":"string","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"GPUs","type":"string","jsonPath":".status.resources.nvidia\\.com/gpu"}"#,
    printcolumn = r#"{"name":"Price","type":"string","jsonPath":".metadata.annotations.tenon\\.sh/price-per-hour"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","priority":1,"jsonPath":".status.resources.cpu"}"#,
    printcolumn = r#"{"name":"Memory","type":"string","priority":1,"jsonPath":".status.resources.memory"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.replicas) == has(oldSelf.replicas)", "message": "replicas cannot be added to a pool or removed from it"},
    {"rule": "!has(self.replicas) || !has(self.weight)", "message": "a pool with replicas cannot have a weight"},
    {
        "rule": "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
        "message": "a pool with replicas can limit only nodes",
    },
]))]
pub struct NodePoolSpec {
    /// What the pool's NodeClaims are made from.
    pub template: NodeClaimTemplate,
    /// When the pool's nodes may be removed or replaced.
    #[serde(default)]
    pub disruption: Disruption,
    /// The most capacity that the pool's nodes may have together, by resource. `nodes` counts the nodes.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub limits: ResourceList,
    /// Pools of greater weight are tried first. Unset counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it keeps this many nodes, whatever pods there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeClaimTemplate {
    /// Labels and annotations for each NodeClaim and its Node.
    #[serde(default, skip_serializing_if = "TemplateMetadata::is_empty")]
    pub metadata: TemplateMetadata,
    /// The machines that may be launched.
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Labels that every node gets. Pods can select them before a node exists.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::template_labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations that every node gets.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl TemplateMetadata {
    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// The node class that says how the machines are built.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.group == oldSelf.group", "message": "nodeClassRef.group is immutable"},
        {"rule": "self.kind == oldSelf.kind", "message": "nodeClassRef.kind is immutable"},
    ]))]
    pub node_class_ref: NodeClassRef,
    /// Rules that every node's labels must satisfy. Rules on one label all apply.
    #[schemars(length(max = 100), extend("x-kubernetes-validations" = [
        {"rule": "self.all(r, r.key != 'karpenter.sh/nodepool')", "message": "the label karpenter.sh/nodepool is restricted"},
    ]))]
    pub requirements: Vec<NodeSelectorRequirement>,
    /// Taints that every node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something else removes while a node starts. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub startup_taints: Vec<Taint>,
    /// How long after its creation a node is removed, or Never.
    #[serde(default = "default_expire_after")]
    pub expire_after: DurationOrNever,
    /// How long a drain may last before the remaining pods are deleted. Unset, it waits for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<SpelledDuration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Disruption {
    /// Which nodes may be removed to save money.
    pub consolidation_policy: ConsolidationPolicy,
    /// How long a node's pods must stay unchanged before it is consolidated. Never turns consolidation off.
    pub consolidate_after: DurationOrNever,
    /// How many nodes may be disrupted at once. The smallest active budget applies.
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidation_policy: ConsolidationPolicy::default(),
            consolidate_after: DurationOrNever::after(Duration::ZERO),
            budgets: vec![Budget::default()],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    Balanced,
}

/// A cap on voluntary disruption.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.schedule) == has(self.duration)", "message": "schedule and duration go together"},
]))]
pub struct Budget {
    /// A count, or a percentage of the pool's nodes, rounded up.
    #[schemars(regex(pattern = "^([0-9]+|(100|[0-9]{1,2})%)$"))]
    pub nodes: String,
    /// The reasons that the budget caps. Unset, it caps them all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    pub reasons: Vec<DisruptionReason>,
    /// When the budget becomes active, as five cron fields in UTC or a word such as @daily. Unset, it always is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^\s*(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})\s*$"))]
    pub schedule: Option<String>,
    /// How long the budget stays active each time, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^([0-9]+[hm]|[0-9]+h[0-9]+m)(0s)?$"))]
    pub duration: Option<SpelledDuration>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: "10%".to_owned(), reasons: Vec::new(), schedule: None, duration: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
    Unhealthy,
}

/// What the pool holds now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The capacity of the pool's nodes together.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub resources: ResourceList,
    /// How many nodes the pool has.
    #[serde(default)]
    pub nodes: i64,
    /// The generation of the node class that was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    /// Whether the pool can launch nodes, and why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

impl NodePool {
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }
}
