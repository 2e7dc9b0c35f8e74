//! `CapacityBuffer`: spare room, kept for pods that are yet to come.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, ResourceList, provisioning_request::TemplateRef, schema};

pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";

// Conditions.
pub const READY_FOR_PROVISIONING: &str = "ReadyForProvisioning";
pub const PROVISIONING: &str = "Provisioning";

/// What kind of pod to keep room for, and for how many.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.x-k8s.io",
    version = "v1beta1",
    kind = "CapacityBuffer",
    namespaced,
    category = "autoscaling",
    shortname = "cb",
    status = "CapacityBufferStatus",
    derive = "PartialEq",
    doc = "A CapacityBuffer keeps room free for pods that do not exist yet, so that they start without waiting for a node.",
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"Provisioning\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.podTemplateRef) || !has(self.scalableRef)", "message": "podTemplateRef and scalableRef exclude each other"},
    {"rule": "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)", "message": "podTemplateRef needs replicas or limits"},
]))]
pub struct CapacityBufferSpec {
    /// How the room is kept. Tenon serves buffer.x-k8s.io/active-capacity: running nodes.
    #[serde(default = "active_capacity")]
    pub provisioning_strategy: String,
    /// The PodTemplate that describes the pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<TemplateRef>,
    /// The workload whose pods to keep room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scalable_ref: Option<ScalableRef>,
    /// How many pods. With a percentage too, the larger number counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// How many pods, as a share of the workload's replicas, rounded up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub percentage: Option<i32>,
    /// The most that the pods may request together. Given alone, the buffer has as many pods as fit.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub limits: ResourceList,
}

fn active_capacity() -> String {
    ACTIVE_CAPACITY.to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalableRef {
    /// The workload's API group: apps.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_group: String,
    /// Deployment, StatefulSet or ReplicaSet.
    pub kind: String,
    /// The workload's name, in the same namespace.
    pub name: String,
}

/// How large the buffer is, and whether its room is there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityBufferStatus {
    /// How many pods room is kept for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The PodTemplate in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<TemplateRef>,
    /// The generation of that PodTemplate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_generation: Option<i64>,
    /// The strategy in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning_strategy: Option<String>,
    /// ReadyForProvisioning and Provisioning.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
