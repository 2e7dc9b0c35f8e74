//! Schemas and decoders for the Kubernetes types that several kinds embed.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::Condition;

/// Amounts by resource name.
pub type ResourceList = BTreeMap<String, Quantity>;

/// A label key: an optional DNS name and a slash, then a name.
pub const QUALIFIED_NAME: &str =
    r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";
pub const LABEL_VALUE: &str = r"^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";
pub(crate) const QUANTITY: &str = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

/// Decodes a [`ResourceList`] whose amounts may be bare numbers, as the API server stores them.
pub fn decode_resources<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ResourceList, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a quantity such as 4, 500m or 16Gi")]
    enum Amount {
        Text(String),
        Number(serde_json::Number),
    }
    let amounts = Option::<BTreeMap<String, Amount>>::deserialize(deserializer)?.unwrap_or_default();
    let quantity = |amount| match amount {
        Amount::Text(text) => Quantity(text),
        Amount::Number(number) => Quantity(number.to_string()),
    };
    Ok(amounts.into_iter().map(|(name, amount)| (name, quantity(amount))).collect())
}

pub fn resources(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {"x-kubernetes-int-or-string": true, "pattern": QUANTITY},
    })
}

pub fn conditions(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

pub(crate) fn taints(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": {
            "type": "object",
            "required": ["key", "effect"],
            "properties": {
                "key": {"description": "The taint's key.", "type": "string", "pattern": QUALIFIED_NAME},
                "value": {"description": "The taint's value.", "type": "string", "pattern": format!("^$|{QUALIFIED_NAME}")},
                "effect": {
                    "description": "What happens to pods that do not tolerate the taint.",
                    "type": "string",
                    "enum": ["NoSchedule", "PreferNoSchedule", "NoExecute"],
                },
                "timeAdded": {"description": "When the taint was added.", "type": "string", "format": "date-time"},
            },
        },
    })
}

pub(crate) fn template_labels(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": 100,
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations": [
            {
                "rule": "self.all(key, key == 'karpenter.sh/capacity-type' || !(key.startsWith('karpenter.sh/') || key.contains('.karpenter.sh/')))",
                "message": "the label domain karpenter.sh is restricted",
            },
            {"rule": "!('kubernetes.io/hostname' in self)", "message": "the label kubernetes.io/hostname is restricted"},
        ],
    })
}
