//! Objects that say how drivers will behave: ConfigMaps, and the GPU Operator's ClusterPolicy.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{DaemonSet, Invalid, meta::name_of};

/// Only those that a driver's DaemonSet names are ever looked at.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConfigMap {
    pub data: BTreeMap<String, String>,
}

impl TryFrom<&core::ConfigMap> for ConfigMap {
    type Error = Invalid;

    fn try_from(map: &core::ConfigMap) -> Result<Self, Invalid> {
        Ok(Self { data: map.data.clone().unwrap_or_default() })
    }
}

/// A `nvidia.com/v1` ClusterPolicy as it comes. Its schema is NVIDIA's to check.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AnyClusterPolicy {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
}

/// What the GPU Operator will run on GPU nodes. It makes those DaemonSets only once such a node exists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterPolicy {
    pub name: String,
    /// Each has the name, selector, tolerations and settings of the real one. It is in the operator's namespace,
    /// or in the usual one until the operator has reported that.
    pub operands: Vec<DaemonSet>,
}

/// By section of the policy: the DaemonSet's name, its image, and the end of the label that it selects.
const OPERANDS: [(&str, &str, &str, &str); 4] = [
    ("driver", "nvidia-driver-daemonset", "driver", "driver"),
    ("devicePlugin", "nvidia-device-plugin-daemonset", "k8s-device-plugin", "device-plugin"),
    ("gfd", "gpu-feature-discovery", "gpu-feature-discovery", "gpu-feature-discovery"),
    ("migManager", "nvidia-mig-manager", "k8s-mig-manager", "mig-manager"),
];

impl TryFrom<&AnyClusterPolicy> for ClusterPolicy {
    type Error = Invalid;

    fn try_from(policy: &AnyClusterPolicy) -> Result<Self, Invalid> {
        let enabled = OPERANDS.into_iter().filter(|(section, ..)| policy.spec[section]["enabled"] != false);
        let operands = enabled.map(|(section, name, image, label)| {
            let set = serde_json::from_value::<apps::DaemonSet>(operand(policy, section, name, image, label));
            let set = set.map_err(|cause| Invalid::new(format!("spec.{section}"), cause))?;
            DaemonSet::try_from(&set).map_err(|fault| Invalid::new(format!("spec.{section}"), fault.cause))
        });
        Ok(Self { name: name_of(&policy.metadata), operands: operands.collect::<Result<_, _>>()? })
    }
}

fn operand(policy: &AnyClusterPolicy, section: &str, name: &str, image: &str, label: &str) -> Value {
    let (spec, own) = (&policy.spec, &policy.spec[section]);
    let variable = |name: &str, value: &Value| value.as_str().map(|value| json!({"name": name, "value": value}));
    let config_map = own["config"]["name"].as_str().filter(|name| !name.is_empty());
    let settings = [
        variable("MIG_STRATEGY", &spec["mig"]["strategy"]),
        config_map.and_then(|_| variable("DEFAULT_CONFIG", &own["config"]["default"])),
    ];
    let stated = own["env"].as_array().into_iter().flatten().cloned();
    let tolerations = match &spec["daemonsets"]["tolerations"] {
        Value::Null => json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]),
        stated => stated.clone(),
    };
    json!({
        "metadata": {"name": name, "namespace": policy.status["namespace"].as_str().unwrap_or("gpu-operator")},
        "spec": {"selector": {}, "template": {"spec": {
            "nodeSelector": {format!("nvidia.com/gpu.deploy.{label}"): "true"},
            "tolerations": tolerations,
            "containers": [{
                "name": name,
                "image": format!("nvidia/{image}:{}", own["version"].as_str().unwrap_or_default()),
                "args": own["args"],
                "env": settings.into_iter().flatten().chain(stated).collect::<Vec<_>>(),
            }],
            "volumes": config_map.map(|name| json!([{"name": "config", "configMap": {"name": name}}])),
        }}},
    })
}
