//! Rules over node labels, as pools, claims and overlays state them.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::schema::{LABEL_VALUE, QUALIFIED_NAME};

/// A rule that one label of a node must satisfy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.operator != 'In' || (has(self.values) && size(self.values) > 0)",
        "message": "the operator In needs at least one value",
    },
    {
        "rule": "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))",
        "message": "the operators Gt, Lt, Gte and Lte need exactly one value, an integer of 0 or more",
    },
    {
        "rule": "self.operator != 'In' || !has(self.minValues) || (has(self.values) && size(self.values) >= self.minValues)",
        "message": "values must list at least minValues entries",
    },
]))]
pub struct NodeSelectorRequirement {
    /// The label.
    #[schemars(schema_with = "key")]
    pub key: String,
    /// How the label's value relates to `values`.
    pub operator: Operator,
    /// The values for In and NotIn, or the one integer of a comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "values")]
    pub values: Vec<String>,
    /// How many different values of the label the instance types of a launch must offer between them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 50))]
    pub min_values: Option<i32>,
}

impl NodeSelectorRequirement {
    pub fn new(key: &str, operator: Operator, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: key.to_owned(), operator, values: values.into_iter().map(Into::into).collect(), min_values: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

fn key(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 316,
        "pattern": QUALIFIED_NAME,
        "x-kubernetes-validations": [
            {
                "rule": "self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool'] || !(self.startsWith('karpenter.sh/') || self.contains('.karpenter.sh/'))",
                "message": "the label domain karpenter.sh is restricted",
            },
            {"rule": "self != 'kubernetes.io/hostname'", "message": "the label kubernetes.io/hostname is restricted"},
        ],
    })
}

fn values(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-list-type": "atomic",
    })
}
