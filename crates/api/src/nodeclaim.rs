//! `NodeClaim`: the request for one machine, and the record of its life.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, DurationOrNever, NodeSelectorRequirement, ResourceList, SpelledDuration, keys, schema};

// Condition types.
pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const CONSOLIDATABLE: &str = "Consolidatable";
pub const DRIFTED: &str = "Drifted";
pub const DISRUPTION_REASON: &str = "DisruptionReason";
pub const REBOOTING: &str = "Rebooting";
pub const DRAINED: &str = "Drained";
pub const VOLUMES_DETACHED: &str = "VolumesDetached";
pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";
pub const CONSISTENT_STATE_FOUND: &str = "ConsistentStateFound";

/// The machine that is asked for. It cannot be changed.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1",
    kind = "NodeClaim",
    category = "karpenter",
    status = "NodeClaimStatus",
    derive = "PartialEq",
    doc = "A NodeClaim asks for one machine and follows it from launch to termination.",
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".metadata.labels.node\\.kubernetes\\.io/instance-type"}"#,
    printcolumn = r#"{"name":"Capacity","type":"string","jsonPath":".metadata.labels.karpenter\\.sh/capacity-type"}"#,
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".metadata.labels.topology\\.kubernetes\\.io/zone"}"#,
    printcolumn = r#"{"name":"Node","type":"string","jsonPath":".status.nodeName"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"GPUs","type":"string","jsonPath":".status.capacity.nvidia\\.com/gpu"}"#,
    printcolumn = r#"{"name":"Price","type":"string","jsonPath":".metadata.annotations.tenon\\.sh/price-per-hour"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"ImageID","type":"string","priority":1,"jsonPath":".status.imageID"}"#,
    printcolumn = r#"{"name":"ID","type":"string","priority":1,"jsonPath":".status.providerID"}"#,
    printcolumn = r#"{"name":"NodePool","type":"string","priority":1,"jsonPath":".metadata.labels.karpenter\\.sh/nodepool"}"#,
    printcolumn = r#"{"name":"NodeClass","type":"string","priority":1,"jsonPath":".spec.nodeClassRef.name"}"#,
    printcolumn = r#"{"name":"Drifted","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Drifted\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "spec is immutable"}]))]
pub struct NodeClaimSpec {
    /// The node class that says how the machine is built.
    pub node_class_ref: NodeClassRef,
    /// Rules that the node's labels must satisfy.
    #[schemars(length(max = 100))]
    pub requirements: Vec<NodeSelectorRequirement>,
    /// The least that the node must offer.
    #[serde(default, skip_serializing_if = "ResourceRequirements::is_empty")]
    pub resources: ResourceRequirements,
    /// Taints that the node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something else removes while the node starts. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub startup_taints: Vec<Taint>,
    /// How long after its creation the node is removed, or Never.
    #[serde(default = "default_expire_after")]
    pub expire_after: DurationOrNever,
    /// How long a drain may last before the remaining pods are deleted. Unset, it waits for ever.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<SpelledDuration>,
}

pub(crate) fn default_expire_after() -> DurationOrNever {
    DurationOrNever::after(Duration::from_hours(720))
}

/// Names a node class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassRef {
    /// The class's API group.
    #[schemars(length(min = 1), regex(pattern = "^[^/]*$"))]
    pub group: String,
    /// The class's kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The class's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

impl NodeClassRef {
    /// Whether it names an `EC2NodeClass`. Objects that name another kind belong to another controller.
    pub fn is_supported(&self) -> bool {
        self.group == keys::NODE_CLASS_GROUP && self.kind == keys::NODE_CLASS_KIND
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceRequirements {
    /// What the pods planned for the node request together, DaemonSet pods included.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub requests: ResourceList,
}

impl ResourceRequirements {
    fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

/// What has become of the request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// The Node that the machine registered as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The instance, as the Node's spec.providerID names it.
    #[serde(default, rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The image that the instance booted from.
    #[serde(default, rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The node's expected capacity.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub capacity: ResourceList,
    /// The part of the capacity that is expected to be left for pods.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub allocatable: ResourceList,
    /// When a pod last arrived on the node or left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_pod_event_time: Option<Time>,
    /// The stages that the machine has passed, and what it waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

impl NodeClaim {
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
    }

    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(Condition::is_true)
    }
}
