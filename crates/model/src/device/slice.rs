//! Devices as a driver published them, and as it will on a node that does not exist yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1 as k8s;
use serde::{Deserialize, Serialize};

use super::hardware::counter_sets;
use super::{CounterSets, Device, distinct, each, required};
use crate::{Invalid, Labels, NodeSelector};

pub(super) const MAX_DEVICES: usize = 128;

/// The nodes that can use a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Node(String),
    Selected(Arc<NodeSelector>),
    AllNodes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSlice {
    pub name: String,
    pub driver: String,
    pub pool: String,
    pub generation: i64,
    /// How many slices the pool has in this generation.
    pub slice_count: i64,
    /// Unset where each device has its own.
    pub reach: Option<Reach>,
    pub devices: Vec<Arc<Device>>,
    pub shared_counters: CounterSets,
}

/// Everything that one driver will publish for one node, in one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSliceTemplate {
    pub driver: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared_counters: CounterSets,
    #[serde(default)]
    pub devices: Vec<Arc<Device>>,
}

impl Reach {
    pub fn includes(&self, node: &str, labels: &Labels) -> bool {
        match self {
            Self::Node(name) => name == node,
            Self::Selected(selector) => selector.matches(node, labels),
            Self::AllNodes => true,
        }
    }

    pub(super) fn convert(
        field: &str,
        node: Option<&str>,
        selector: Option<&core::NodeSelector>,
        all_nodes: Option<bool>,
    ) -> Result<Option<Self>, Invalid> {
        match (node.filter(|name| !name.is_empty()), selector, all_nodes == Some(true)) {
            (None, None, false) => Ok(None),
            (Some(name), None, false) => Ok(Some(Self::Node(name.to_owned()))),
            (None, Some(selector), false) if selector.node_selector_terms.len() == 1 => {
                Ok(Some(Self::Selected(Arc::new(selector.try_into()?))))
            }
            (None, Some(_), false) => Err(Invalid::new(format!("{field}.nodeSelector"), "needs exactly one term")),
            (None, None, true) => Ok(Some(Self::AllNodes)),
            _ => Err(Invalid::new(field, "sets more than one of nodeName, nodeSelector and allNodes")),
        }
    }
}

impl ResourceSlice {
    pub fn node_name(&self) -> Option<&str> {
        match &self.reach {
            Some(Reach::Node(name)) => Some(name),
            _ => None,
        }
    }

    /// Drops the slices that a later generation of their pool has replaced.
    pub fn newest(mut slices: Vec<&Self>) -> Vec<&Self> {
        let mut generations = BTreeMap::new();
        for &slice in &slices {
            let newest = generations.entry((&slice.driver, &slice.pool)).or_insert(slice.generation);
            *newest = slice.generation.max(*newest);
        }
        slices.retain(|slice| generations.get(&(&slice.driver, &slice.pool)) == Some(&slice.generation));
        slices
    }
}

impl TryFrom<&k8s::ResourceSlice> for ResourceSlice {
    type Error = Invalid;

    fn try_from(raw: &k8s::ResourceSlice) -> Result<Self, Invalid> {
        let spec = &raw.spec;
        let devices = each("spec.devices", spec.devices.as_ref(), MAX_DEVICES, Device::convert)?;
        distinct("spec.devices", devices.iter().map(|device| &device.name))?;
        let reach = Reach::convert("spec", spec.node_name.as_deref(), spec.node_selector.as_ref(), spec.all_nodes)?;
        let per_device = spec.per_device_node_selection == Some(true);
        if reach.is_some() == per_device {
            let cause = "needs exactly one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection";
            return Err(Invalid::new("spec", cause));
        }
        if let Some(index) = devices.iter().position(|device| device.reach.is_some() != per_device) {
            let cause = "must select nodes if, and only if, the slice sets perDeviceNodeSelection";
            return Err(Invalid::new(format!("spec.devices[{index}]"), cause));
        }
        if spec.pool.resource_slice_count < 1 {
            return Err(Invalid::new("spec.pool.resourceSliceCount", "must be at least 1"));
        }
        Ok(Self {
            name: raw.metadata.name.clone().unwrap_or_default(),
            driver: required("spec.driver", &spec.driver)?,
            pool: required("spec.pool.name", &spec.pool.name)?,
            generation: spec.pool.generation,
            slice_count: spec.pool.resource_slice_count,
            reach,
            devices: devices.into_iter().map(Arc::new).collect(),
            shared_counters: counter_sets("spec.sharedCounters", spec.shared_counters.as_ref())?,
        })
    }
}

impl ResourceSliceTemplate {
    pub fn new(driver: &str, devices: impl IntoIterator<Item = Device>) -> Self {
        let devices = devices.into_iter().map(Arc::new).collect();
        Self { driver: driver.to_owned(), shared_counters: CounterSets::new(), devices }
    }

    /// Changes every device, leaving alone the templates that share them.
    pub fn edit(&mut self, mut change: impl FnMut(&mut Device)) {
        self.devices.iter_mut().for_each(|device| change(Arc::make_mut(device)));
    }
}
