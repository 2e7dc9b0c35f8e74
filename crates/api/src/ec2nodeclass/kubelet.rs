//! `spec.kubelet`.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Kubelet settings. On AL2023, further keys of the kubelet's configuration file are passed through.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
        "message": "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent",
    },
    {
        "rule": "!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)",
        "message": "each key of evictionSoft needs an evictionSoftGracePeriod",
    },
    {
        "rule": "!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)",
        "message": "each key of evictionSoftGracePeriod needs an evictionSoft threshold",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct Kubelet {
    /// Addresses of the cluster's DNS service. By default that of the Service `kube-dns`.
    #[serde(rename = "clusterDNS", default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node, as a number or a CEL expression. By default as many as its network interfaces have addresses for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "count_or_expression")]
    pub max_pods: Option<IntOrString>,
    /// Caps the pods of a node at this many for each vCPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    /// Resources kept for the kubelet and the container runtime, as quantities or CEL expressions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = reserved_amounts)]
    pub kube_reserved: BTreeMap<String, String>,
    /// Resources kept for the operating system, as quantities or CEL expressions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = reserved_amounts)]
    pub system_reserved: BTreeMap<String, String>,
    /// Thresholds, as quantities or percentages, below which pods are evicted at once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = eviction_thresholds)]
    pub eviction_hard: BTreeMap<String, String>,
    /// Thresholds below which pods are evicted after a grace period.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = eviction_thresholds)]
    pub eviction_soft: BTreeMap<String, String>,
    /// How long each soft threshold may be crossed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = eviction_signals)]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// Disk usage at which unused images are always removed.
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// Disk usage below which images are never removed.
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

const QUANTITY: &str = r"\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?";
const PERCENTAGE: &str = r"([0-9]{1,2}(\.[0-9]+)?|100(\.0+)?)%";

fn reserved_amounts(schema: &mut Schema) {
    allow_keys(schema, &["cpu", "memory", "ephemeral-storage", "pid"]);
    allow_values(schema, r"[^-][\s\S]*");
}

fn count_or_expression(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "minimum": 0})
}

fn eviction_thresholds(schema: &mut Schema) {
    eviction_signals(schema);
    allow_values(schema, &format!("{PERCENTAGE}|{QUANTITY}"));
}

fn eviction_signals(schema: &mut Schema) {
    let signals = [
        "memory.available",
        "nodefs.available",
        "nodefs.inodesFree",
        "imagefs.available",
        "imagefs.inodesFree",
        "pid.available",
    ];
    allow_keys(schema, &signals);
}

fn allow_keys(schema: &mut Schema, keys: &[&str]) {
    let rule = format!("self.all(k, k in {keys:?})");
    let message = format!("the keys can be {}", keys.join(", "));
    schema.insert("maxProperties".into(), keys.len().into());
    schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
}

fn allow_values(schema: &mut Schema, pattern: &str) {
    schema.insert("additionalProperties".into(), json!({"type": "string", "pattern": format!("^({pattern})$")}));
}
