//! `DeviceProfile`: what the user knows about the devices of nodes that do not exist yet.

use std::collections::BTreeMap;

use k8s_openapi::api::resource::v1::{CounterSet, Device, DeviceAttribute, DeviceCapacity};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, NodeSelectorRequirement, ResourceList, schema};

/// Which nodes are described, and what they will publish.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tenon.sh",
    version = "v1alpha1",
    kind = "DeviceProfile",
    category = "tenon",
    status = "DeviceProfileStatus",
    derive = "PartialEq",
    doc = "A DeviceProfile tells planning what devices some nodes will publish. It configures nothing on those nodes.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Types","type":"integer","jsonPath":".status.instanceTypeCount"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DeviceProfileSpec {
    /// Rules over the labels that a node has at launch. Without any, the profile describes every node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub requirements: Vec<NodeSelectorRequirement>,
    /// Where profiles disagree, the greater weight wins, then the name that sorts first. Unset counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10000))]
    pub weight: Option<i32>,
    /// How the node's NVIDIA GPUs are served and shared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuSetup>,
    /// Corrections to the attributes and capacities of predicted devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub overrides: Vec<DeviceOverride>,
    /// The devices of other drivers. They replace whatever else is predicted for the same driver.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub slices: Vec<ProfileSlice>,
    /// Extended resources that device plugins will advertise, and huge pages. They replace the predicted amounts.
    #[serde(default, deserialize_with = "schema::decode_resources", skip_serializing_if = "ResourceList::is_empty")]
    #[schemars(schema_with = "schema::resources")]
    pub resources: ResourceList,
    /// Taints that the devices will keep. A claim must tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub taints: Vec<ProfileTaint>,
    /// Taints that new devices carry for a while. Planning ignores them, and a node is initialized once they are gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub startup_taints: Vec<ProfileTaint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GpuSetup {
    /// What offers the GPUs to pods. Unset, it follows from the other fields, then from the cluster's DaemonSets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_by: Option<ServedBy>,
    /// The device plugin offers each GPU several times, and its users take turns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_slicing: Option<Replication>,
    /// The device plugin offers each GPU several times through the Multi-Process Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mps: Option<Replication>,
    /// The GPUs are partitioned. GPUs that cannot be stay whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig: Option<Mig>,
    /// The DRA driver's setting of the same name: disabled, memory, unlimited or a number of shares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schemas::consumable_shares")]
    pub consumable_shares: Option<k8s_openapi::apimachinery::pkg::util::intstr::IntOrString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ServedBy {
    #[serde(rename = "DRA")]
    Dra,
    DevicePlugin,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Replication {
    /// How many times each GPU is offered.
    #[schemars(range(min = 2, max = 1024))]
    pub replicas: u32,
    /// Whether the resource's name gains the suffix .shared.
    #[serde(default)]
    pub rename_by_default: bool,
    /// Whether a container that asks for more than one replica is refused. With MPS it always is.
    #[serde(default)]
    pub fail_requests_greater_than_one: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mig {
    /// Static partitions exist from boot. Dynamic ones are cut by the DRA driver as claims ask for them.
    #[serde(default)]
    pub mode: MigMode,
    /// For the static mode, how many partitions of each MIG profile every GPU has, such as 1g.10gb: 7.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, u32>,
    /// How the device plugin names partitions: all nvidia.com/gpu (Single), or nvidia.com/mig-PROFILE (Mixed).
    /// Unset, it is Single for one profile and Mixed for several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<MigStrategy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigMode {
    #[default]
    Static,
    Dynamic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum MigStrategy {
    Single,
    Mixed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceOverride {
    /// The driver whose devices are corrected.
    pub driver: String,
    /// Attributes to add or replace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schemas::attributes")]
    pub attributes: BTreeMap<String, DeviceAttribute>,
    /// Capacities to add or replace.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schemas::capacity")]
    pub capacity: BTreeMap<String, DeviceCapacity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileSlice {
    /// The driver that publishes the devices.
    pub driver: String,
    /// The devices, written as in a ResourceSlice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schemas::devices")]
    pub devices: Vec<ProfileDevice>,
    /// Counters that this driver's devices draw on, written as in a ResourceSlice.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schemas::counter_sets")]
    pub shared_counters: Vec<CounterSet>,
}

/// A device, or with `count` that many equal ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProfileDevice {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    #[serde(flatten)]
    pub device: Device,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProfileTaint {
    /// The driver whose devices carry the taint. Unset means every driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    /// The taint's key.
    #[schemars(regex(pattern = schema::QUALIFIED_NAME))]
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The taint's effect. Unset means NoSchedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schemas::effect")]
    pub effect: Option<String>,
}

/// Whether the profile is valid, and what it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceProfileStatus {
    /// Ready is true when the profile is valid and describes at least one instance type of some pool.
    #[serde(default)]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// How many different instance types the profile describes.
    #[serde(default)]
    pub instance_type_count: u32,
    /// The pools whose nodes the profile describes.
    #[serde(default)]
    pub matches: Vec<ProfileMatch>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProfileMatch {
    /// The pool's name.
    pub node_pool: String,
    /// Its instance types that the profile describes; the first 50 by name.
    pub instance_types: Vec<String>,
}

/// The parts of a ResourceSlice that make sense before a node exists.
mod schemas {
    use schemars::{Schema, SchemaGenerator, json_schema};
    use serde_json::{Value, json};

    use crate::schema::QUANTITY;

    fn quantity(description: &str) -> Value {
        json!({"description": description, "x-kubernetes-int-or-string": true, "pattern": QUANTITY})
    }

    fn counters() -> Value {
        json!({
            "description": "Amounts by counter name.",
            "type": "object",
            "additionalProperties": {"type": "object", "required": ["value"], "properties": {"value": quantity("The amount.")}},
        })
    }

    pub(super) fn consumable_shares(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": "^(disabled|memory|unlimited|[0-9]+)$"})
    }

    pub(super) fn effect(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": ["None", "NoSchedule", "NoExecute"]})
    }

    pub(super) fn attributes(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Values by attribute name. Each sets exactly one field.",
            "type": "object",
            "maxProperties": 32,
            "additionalProperties": {
                "type": "object",
                "properties": {
                    "bool": {"description": "True or false.", "type": "boolean"},
                    "int": {"description": "An integer.", "type": "integer", "format": "int64"},
                    "string": {"description": "Text.", "type": "string", "maxLength": 64},
                    "version": {"description": "A semantic version of three parts.", "type": "string", "maxLength": 64},
                },
            },
        })
    }

    pub(super) fn capacity(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Capacities by name.",
            "type": "object",
            "maxProperties": 32,
            "additionalProperties": {
                "type": "object",
                "required": ["value"],
                "properties": {
                    "value": quantity("How much the device has."),
                    "requestPolicy": {
                        "description": "How requests for part of a shared device are rounded.",
                        "type": "object",
                        "properties": {
                            "default": quantity("What a request takes that names no amount."),
                            "validValues": {"description": "The amounts on offer.", "type": "array", "items": quantity("An amount.")},
                            "validRange": {
                                "description": "The range on offer.",
                                "type": "object",
                                "required": ["min"],
                                "properties": {
                                    "min": quantity("The least amount."),
                                    "max": quantity("The greatest amount."),
                                    "step": quantity("The distance between amounts."),
                                },
                            },
                        },
                    },
                },
            },
        })
    }

    pub(super) fn counter_sets(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "maxItems": 8,
            "items": {
                "type": "object",
                "required": ["name", "counters"],
                "properties": {"name": {"description": "The set's name.", "type": "string"}, "counters": counters()},
            },
        })
    }

    pub(super) fn devices(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "array",
            "maxItems": 128,
            "items": {
                "type": "object",
                "required": ["name"],
                "properties": {
                    "name": {"description": "The device's name.", "type": "string"},
                    "count": {
                        "description": "Stands for this many equal devices, named NAME-0, NAME-1 and so on.",
                        "type": "integer",
                        "minimum": 1,
                        "maximum": 128,
                    },
                    "attributes": attributes(generator),
                    "capacity": capacity(generator),
                    "allowMultipleAllocations": {"description": "Whether several requests may share the device.", "type": "boolean"},
                    "taints": {
                        "description": "Taints that this device will keep.",
                        "type": "array",
                        "items": {
                            "type": "object",
                            "required": ["key", "effect"],
                            "properties": {
                                "key": {"description": "The taint's key.", "type": "string"},
                                "value": {"description": "The taint's value.", "type": "string"},
                                "effect": {"description": "The taint's effect.", "type": "string", "enum": ["None", "NoSchedule", "NoExecute"]},
                            },
                        },
                    },
                    "consumesCounters": {
                        "description": "What the device takes from shared counters while it is allocated.",
                        "type": "array",
                        "items": {
                            "type": "object",
                            "required": ["counterSet", "counters"],
                            "properties": {"counterSet": {"description": "The set's name.", "type": "string"}, "counters": counters()},
                        },
                    },
                },
            },
        })
    }
}
