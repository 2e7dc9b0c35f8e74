//! `NodeOverlay`: corrections to the price and capacity of instance types.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, NodeSelectorRequirement, ResourceList, schema};

/// Which instance types are corrected, and how.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "karpenter.sh",
    version = "v1alpha1",
    kind = "NodeOverlay",
    category = "karpenter",
    shortname = "overlays",
    status = "NodeOverlayStatus",
    derive = "PartialEq",
    doc = "A NodeOverlay changes the price or the capacity that planning assumes for some instance types.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.price) || !has(self.priceAdjustment)", "message": "price and priceAdjustment exclude each other"},
]))]
pub struct NodeOverlaySpec {
    /// Rules that select the instance types and offerings.
    #[schemars(length(max = 100), extend("x-kubernetes-validations" = [
        {"rule": "self.all(r, !has(r.minValues))", "message": "an overlay's requirements cannot have minValues"},
        {
            "rule": "self.all(r, r.operator != 'NotIn' || (has(r.values) && size(r.values) > 0))",
            "message": "the operator NotIn needs at least one value",
        },
    ]))]
    pub requirements: Vec<NodeSelectorRequirement>,
    /// The price per hour that replaces the listed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^[0-9]+(\.[0-9]+)?$"))]
    pub price: Option<String>,
    /// A signed amount (+0.5) or percentage (-15%) that is added to the listed price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$"))]
    pub price_adjustment: Option<String>,
    /// Extended resources that the nodes will have besides the known ones.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources", extend("x-kubernetes-validations" = [{
        "rule": "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)",
        "message": "an overlay cannot change cpu, memory, ephemeral-storage or pods",
    }]))]
    pub capacity: ResourceList,
    /// Where overlays overlap, the greater weight wins. Unset counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
}

/// Whether the overlay is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeOverlayStatus {
    /// Whether the overlay is valid and free of conflicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
