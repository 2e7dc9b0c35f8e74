//! `FleetLimit`: a cap on several pools together, in resources and in dollars.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, ResourceList, schema};

/// A condition type: false while the pools hold more than the limit allows, as they may after it is lowered.
pub const WITHIN_LIMITS: &str = "WithinLimits";

/// Which pools are capped, and at what.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenon.sh",
    version = "v1alpha1",
    kind = "FleetLimit",
    status = "FleetLimitStatus",
    derive = "PartialEq",
    doc = "A FleetLimit caps what several NodePools hold together. It stops launches, and never removes a node.",
    printcolumn = r#"{"name":"Nodes","type":"string","jsonPath":".status.resources.nodes"}"#,
    printcolumn = r#"{"name":"GPUs","type":"string","jsonPath":".status.resources.nvidia\\.com/gpu"}"#,
    printcolumn = r#"{"name":"Price","type":"string","jsonPath":".status.pricePerHour"}"#,
    printcolumn = r#"{"name":"Price limit","type":"string","jsonPath":".spec.pricePerHour"}"#,
    printcolumn = r#"{"name":"Within","type":"string","jsonPath":".status.conditions[?(@.type==\"WithinLimits\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FleetLimitSpec {
    /// Selects NodePools by their own labels. Unset, it selects them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_pool_selector: Option<LabelSelector>,
    /// The most capacity that the pools' nodes may have together, as in a NodePool.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub limits: ResourceList,
    /// The most that the pools' nodes may cost together, in dollars an hour, such as "120.50".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9]+(\.[0-9]+)?$"), length(max = 20))]
    pub price_per_hour: Option<String>,
}

/// What the pools hold now, with the nodes that are starting or leaving.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetLimitStatus {
    /// The pools that the limit selects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_pools: Vec<String>,
    /// The capacity of their nodes together.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub resources: ResourceList,
    /// What their nodes cost together, in dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<String>,
    /// Whether the pools are within the limit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
