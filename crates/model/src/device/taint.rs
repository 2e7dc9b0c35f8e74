//! Device taints, the tolerations that answer them, and the rules that add them.

use std::fmt;

use k8s_openapi::api::resource::v1 as k8s;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::claim::selectors;
use super::required;
use crate::Invalid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceTaint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// Text, since later versions may add effects, which must then be ignored.
    pub effect: String,
}

/// Empty fields match anything, but for the value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceToleration {
    pub key: String,
    /// Unset for the operator `Exists`.
    pub value: Option<String>,
    pub effect: String,
}

/// Adds a taint to the devices that pass all of its filters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTaintRule {
    pub name: String,
    pub driver: Option<String>,
    /// Without one, the rule also covers nodes that have not been launched.
    pub pool: Option<String>,
    pub device: Option<String>,
    /// Kubernetes 1.33 and 1.34 only.
    pub class: Option<String>,
    /// Kubernetes 1.33 and 1.34 only.
    pub selectors: Vec<String>,
    pub taint: DeviceTaint,
}

/// A DeviceTaintRule of `v1alpha3`, `v1beta2` or `v1`.
///
/// The generated types check the version, and drop the filters of 1.33 and 1.34, which would widen such a rule.
#[derive(Clone, Debug, Deserialize)]
pub struct AnyDeviceTaintRule {
    #[serde(default)]
    pub metadata: ObjectMeta,
    spec: RuleSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSpec {
    device_selector: Option<RuleSelector>,
    taint: k8s::DeviceTaint,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleSelector {
    driver: Option<String>,
    pool: Option<String>,
    device: Option<String>,
    device_class_name: Option<String>,
    selectors: Option<Vec<k8s::DeviceSelector>>,
}

impl DeviceTaint {
    /// Whether a request must tolerate the taint to be given the device.
    pub fn blocks(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }

    pub(super) fn convert(field: &str, raw: &k8s::DeviceTaint) -> Result<Self, Invalid> {
        Ok(Self {
            key: required(&format!("{field}.key"), &raw.key)?,
            value: raw.value.clone().unwrap_or_default(),
            effect: required(&format!("{field}.effect"), &raw.effect)?,
        })
    }
}

impl fmt::Display for DeviceTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, value, effect } = self;
        if value.is_empty() { write!(f, "{key}:{effect}") } else { write!(f, "{key}={value}:{effect}") }
    }
}

impl DeviceToleration {
    pub fn tolerates(&self, taint: &DeviceTaint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && self.value.as_ref().is_none_or(|value| *value == taint.value)
    }

    pub(super) fn convert(field: &str, raw: &k8s::DeviceToleration) -> Result<Self, Invalid> {
        let value = match raw.operator.as_deref().unwrap_or_default() {
            "" | "Equal" => Some(raw.value.clone().unwrap_or_default()),
            "Exists" => None,
            other => {
                return Err(Invalid::new(format!("{field}.operator"), format!("{other:?} is not Equal or Exists")));
            }
        };
        Ok(Self { key: raw.key.clone().unwrap_or_default(), value, effect: raw.effect.clone().unwrap_or_default() })
    }
}

impl TryFrom<&AnyDeviceTaintRule> for DeviceTaintRule {
    type Error = Invalid;

    fn try_from(raw: &AnyDeviceTaintRule) -> Result<Self, Invalid> {
        // The API's documentation has a rule without a selector match nothing, but the scheduler taints everything.
        let filter = raw.spec.device_selector.clone().unwrap_or_default();
        Ok(Self {
            name: raw.metadata.name.clone().unwrap_or_default(),
            selectors: selectors("spec.deviceSelector", filter.selectors.as_ref())?,
            driver: filter.driver,
            pool: filter.pool,
            device: filter.device,
            class: filter.device_class_name,
            taint: DeviceTaint::convert("spec.taint", &raw.spec.taint)?,
        })
    }
}
