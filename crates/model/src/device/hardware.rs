//! One device: its attributes, capacities and the counters that it draws on.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::resource::v1 as k8s;
use serde::{Deserialize, Serialize};

use super::{DeviceTaint, Reach, at_most, distinct, each, quantity, required};
use crate::{Invalid, Quantity};

const MAX_ATTRIBUTES_AND_CAPACITIES: usize = 32;
const MAX_VALUE_BYTES: usize = 64;

/// Amounts by counter set, then by counter.
pub type CounterSets = BTreeMap<String, BTreeMap<String, Quantity>>;

/// Attribute and capacity names are kept as published: without a domain, they are in the driver's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Attribute>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, Capacity>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub consumes_counters: CounterSets,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<DeviceTaint>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_multiple_allocations: bool,
    /// An allocation of this device holds for the chosen node alone, whatever the device's reach.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub binds_to_node: bool,
    /// A pod waits for the device to be prepared, so the scheduler tries its pool last.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_binding_conditions: bool,
    /// Set where the slice leaves node selection to its devices.
    #[serde(skip)]
    pub reach: Option<Reach>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    String(String),
    /// A valid semantic version. Constraints compare its text, selectors its value.
    Version(String),
    List(Vec<Attribute>),
    Unknown(Unknown),
}

/// A value that a device will publish and that nobody knows before launch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unknown {
    /// Two devices of a node have the same value exactly when they have the same group.
    pub group: String,
    pub kind: UnknownKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UnknownKind {
    Int,
    String,
    Version,
    /// Text that is new on every node after this prefix, as a UUID is. No launch can be made to meet a particular
    /// value, and, unlike with the other kinds, seeing one node says nothing of the next.
    UniqueAfter(String),
    /// Our tables lack the attribute. The driver may publish it, as a value of any type, or not at all.
    Unlisted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub value: Quantity,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_policy: Option<Box<RequestPolicy>>,
}

/// How a request for part of a shared device is rounded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestPolicy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Quantity>,
    /// Ascending.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub valid_values: Vec<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Quantity>,
}

impl Device {
    pub fn attribute(&self, driver: &str, domain: &str, id: &str) -> Option<&Attribute> {
        lookup(&self.attributes, driver, domain, id)
    }

    pub fn capacity_of(&self, driver: &str, domain: &str, id: &str) -> Option<&Capacity> {
        lookup(&self.capacity, driver, domain, id)
    }

    /// Says which counter the device consumes that its pool lacks.
    pub fn unknown_counter(&self, pool: &CounterSets) -> Option<String> {
        self.consumes_counters.iter().find_map(|(set, counters)| {
            let known = pool.get(set);
            let counter = counters.keys().find(|name| known.is_none_or(|known| !known.contains_key(*name)))?;
            Some(format!("device {} consumes the unknown counter {set}/{counter}", self.name))
        })
    }

    pub(super) fn convert(field: &str, raw: &k8s::Device) -> Result<Self, Invalid> {
        let attributes = attributes(&format!("{field}.attributes"), raw.attributes.iter().flatten())?;
        let capacity = capacities(&format!("{field}.capacity"), raw.capacity.iter().flatten())?;
        at_most(&format!("{field}.attributes"), attributes.len() + capacity.len(), MAX_ATTRIBUTES_AND_CAPACITIES)?;
        let consumes = format!("{field}.consumesCounters");
        let consumed = each(&consumes, raw.consumes_counters.as_ref(), 32, |field, consumption| {
            Ok((consumption.counter_set.clone(), counters(field, &consumption.counters)?))
        })?;
        distinct(&consumes, consumed.iter().map(|(set, _)| set))?;
        Ok(Self {
            name: required(&format!("{field}.name"), &raw.name)?,
            attributes,
            capacity,
            consumes_counters: consumed.into_iter().collect(),
            taints: each(&format!("{field}.taints"), raw.taints.as_ref(), 16, DeviceTaint::convert)?,
            allow_multiple_allocations: raw.allow_multiple_allocations == Some(true),
            binds_to_node: raw.binds_to_node == Some(true),
            has_binding_conditions: raw.binding_conditions.as_ref().is_some_and(|list| !list.is_empty()),
            reach: Reach::convert(field, raw.node_name.as_deref(), raw.node_selector.as_ref(), raw.all_nodes)?,
        })
    }
}

fn lookup<'a, T>(table: &'a BTreeMap<String, T>, driver: &str, domain: &str, id: &str) -> Option<&'a T> {
    let bare = (domain == driver && !id.contains('/')).then(|| table.get(id)).flatten();
    let qualified = |name: &str| name.strip_prefix(domain).and_then(|rest| rest.strip_prefix('/')) == Some(id);
    bare.or_else(|| table.iter().find(|(name, _)| qualified(name)).map(|(_, value)| value))
}

impl Attribute {
    pub fn unknown(group: impl Into<String>, kind: UnknownKind) -> Self {
        Self::Unknown(Unknown { group: group.into(), kind })
    }

    /// Unknown, and new on every node.
    pub fn unique(group: impl Into<String>, prefix: &str) -> Self {
        Self::unknown(group, UnknownKind::UniqueAfter(prefix.to_owned()))
    }

    fn convert(field: &str, raw: &k8s::DeviceAttribute) -> Result<Self, Invalid> {
        let text = |text: &String| match text.len() {
            0..=MAX_VALUE_BYTES => Ok(Self::String(text.clone())),
            _ => Err(Invalid::new(field, format!("is longer than {MAX_VALUE_BYTES} bytes"))),
        };
        let version = |text: &String| match semver::Version::parse(text) {
            Ok(_) => Ok(Self::Version(text.clone())),
            Err(cause) => Err(Invalid::new(field, format!("{text:?} is no semantic version: {cause}"))),
        };
        let mut set = [
            raw.bool.map(|value| Ok(Self::Bool(value))),
            raw.int.map(|value| Ok(Self::Int(value))),
            raw.string.as_ref().map(text),
            raw.version.as_ref().map(version),
            raw.bools.as_ref().map(|list| Ok(Self::List(list.iter().copied().map(Self::Bool).collect()))),
            raw.ints.as_ref().map(|list| Ok(Self::List(list.iter().copied().map(Self::Int).collect()))),
            raw.strings.as_ref().map(|list| list.iter().map(text).collect::<Result<_, _>>().map(Self::List)),
            raw.versions.as_ref().map(|list| list.iter().map(version).collect::<Result<_, _>>().map(Self::List)),
        ]
        .into_iter()
        .flatten();
        match (set.next(), set.next()) {
            (Some(value), None) => value,
            _ => Err(Invalid::new(field, "needs exactly one of bool, int, string and version")),
        }
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::String(text) | Self::Version(text) => text.fmt(f),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Self::Unknown(_) => f.write_str("unknown"),
        }
    }
}

impl From<Quantity> for Capacity {
    fn from(value: Quantity) -> Self {
        Self { value, request_policy: None }
    }
}

impl RequestPolicy {
    fn convert(field: &str, raw: &k8s::CapacityRequestPolicy) -> Result<Self, Invalid> {
        let optional = |raw: Option<&_>| raw.map(|raw| quantity(field, raw)).transpose();
        let range = raw.valid_range.as_ref();
        let mut valid_values = each(&format!("{field}.validValues"), raw.valid_values.as_ref(), 10, quantity)?;
        valid_values.sort();
        Ok(Self {
            default: optional(raw.default.as_ref())?,
            valid_values,
            min: optional(range.map(|range| &range.min))?,
            max: optional(range.and_then(|range| range.max.as_ref()))?,
            step: optional(range.and_then(|range| range.step.as_ref()))?,
        })
    }
}

pub(super) fn attributes<'a>(
    field: &str,
    raw: impl IntoIterator<Item = (&'a String, &'a k8s::DeviceAttribute)>,
) -> Result<BTreeMap<String, Attribute>, Invalid> {
    raw.into_iter()
        .map(|(name, raw)| Ok((name.clone(), Attribute::convert(&format!("{field}[{name}]"), raw)?)))
        .collect()
}

pub(super) fn capacities<'a>(
    field: &str,
    raw: impl IntoIterator<Item = (&'a String, &'a k8s::DeviceCapacity)>,
) -> Result<BTreeMap<String, Capacity>, Invalid> {
    let convert = |(name, raw): (&String, &k8s::DeviceCapacity)| {
        let field = format!("{field}[{name}]");
        let policy = raw.request_policy.as_ref().map(|policy| RequestPolicy::convert(&field, policy)).transpose()?;
        Ok((name.clone(), Capacity { value: quantity(&field, &raw.value)?, request_policy: policy.map(Box::new) }))
    };
    raw.into_iter().map(convert).collect()
}

fn counters(field: &str, raw: &BTreeMap<String, k8s::Counter>) -> Result<BTreeMap<String, Quantity>, Invalid> {
    at_most(&format!("{field}.counters"), raw.len(), 32)?;
    raw.iter()
        .map(|(name, counter)| Ok((name.clone(), quantity(&format!("{field}.counters[{name}]"), &counter.value)?)))
        .collect()
}

pub(super) fn counter_sets(field: &str, raw: Option<&Vec<k8s::CounterSet>>) -> Result<CounterSets, Invalid> {
    let sets = each(field, raw, 32, |field, set| Ok((set.name.clone(), counters(field, &set.counters)?)))?;
    distinct(field, sets.iter().map(|(name, _)| name))?;
    Ok(sets.into_iter().collect())
}
