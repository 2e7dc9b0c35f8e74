//! A `DeviceProfile`, checked and parsed.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_api::device_profile::{MigMode, MigStrategy, ServedBy};
use tenon_api::{device_profile as api, keys};

use super::hardware::{attributes, capacities, counter_sets};
use super::slice::MAX_DEVICES;
use super::{
    Attribute, Capacity, Device, DeviceTaint, ResourceSliceTemplate, at_most, distinct, each, quantity, required,
};
use crate::{Invalid, Labelled, Requirements, Resources, node_pool::requirements};

const MAX_REPLICAS: u32 = 1024;
const OF_OFFERINGS: [&str; 3] = [keys::ZONE, "topology.k8s.aws/zone-id", keys::CAPACITY_TYPE];

/// An invalid profile is kept, with its cause, so that its status and a plan's warnings can say so.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceProfile {
    pub name: String,
    pub object: Arc<api::DeviceProfile>,
    pub problem: Option<Invalid>,
    pub weight: i32,
    pub requirements: Requirements,
    pub gpu: GpuSetup,
    pub overrides: Vec<Override>,
    /// One for each driver.
    pub slices: Vec<ResourceSliceTemplate>,
    pub resources: Resources,
    pub taints: Vec<ScopedTaint>,
    pub startup_taints: Vec<ScopedTaint>,
}

/// How NVIDIA GPUs are served, as far as one source says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuSetup {
    pub served_by: Option<ServedBy>,
    pub sharing: Option<Sharing>,
    pub partitioning: Option<Partitioning>,
    pub consumable_shares: Option<ConsumableShares>,
}

/// The device plugin offers each GPU or partition several times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sharing {
    pub mps: bool,
    pub replicas: u32,
    pub renamed: bool,
    pub one_per_container: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Partitioning {
    /// Counts for each GPU by MIG profile. With `mixed`, the device plugin has a resource for each profile.
    Static {
        profiles: BTreeMap<String, u32>,
        mixed: bool,
    },
    Dynamic,
}

/// The NVIDIA DRA driver's ways of giving one GPU to several claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ConsumableShares {
    Disabled,
    Memory,
    Unlimited,
    Count(u32),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Override {
    pub driver: String,
    pub attributes: BTreeMap<String, Attribute>,
    pub capacity: BTreeMap<String, Capacity>,
}

/// A taint on the devices of one driver, or of all.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ScopedTaint {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    pub taint: DeviceTaint,
}

impl DeviceProfile {
    /// An invalid profile describes nothing.
    pub fn describes(&self, labels: &impl Labelled) -> bool {
        self.problem.is_none() && self.requirements.matches_node(labels)
    }

    fn blank(raw: &api::DeviceProfile) -> Self {
        Self {
            name: raw.metadata.name.clone().unwrap_or_default(),
            object: Arc::new(raw.clone()),
            problem: None,
            weight: raw.spec.weight.unwrap_or(0),
            requirements: Requirements::default(),
            gpu: GpuSetup::default(),
            overrides: Vec::new(),
            slices: Vec::new(),
            resources: Resources::default(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
        }
    }

    fn parse(raw: &api::DeviceProfile) -> Result<Self, Invalid> {
        let spec = &raw.spec;
        if let Some(rule) = spec.requirements.iter().find(|rule| OF_OFFERINGS.contains(&rule.key.as_str())) {
            let cause = format!(
                "{} cannot be used: devices are predicted for a pool and a type, wherever it is bought",
                rule.key
            );
            return Err(Invalid::new("spec.requirements", cause));
        }
        Ok(Self {
            requirements: requirements(&spec.requirements).map_err(|fault| fault.within("spec"))?,
            gpu: spec.gpu.as_ref().map(GpuSetup::convert).transpose()?.unwrap_or_default(),
            overrides: each("spec.overrides", Some(&spec.overrides), 32, Override::convert)?,
            slices: by_driver(each("spec.slices", Some(&spec.slices), 32, template)?)?,
            resources: resources(&spec.resources)?,
            taints: each("spec.taints", Some(&spec.taints), 16, ScopedTaint::convert)?,
            startup_taints: each("spec.startupTaints", Some(&spec.startup_taints), 16, ScopedTaint::convert)?,
            ..Self::blank(raw)
        })
    }
}

impl TryFrom<&api::DeviceProfile> for DeviceProfile {
    type Error = Invalid;

    fn try_from(raw: &api::DeviceProfile) -> Result<Self, Invalid> {
        required("metadata.name", raw.metadata.name.as_deref().unwrap_or_default())?;
        Ok(Self::parse(raw).unwrap_or_else(|problem| Self { problem: Some(problem), ..Self::blank(raw) }))
    }
}

impl GpuSetup {
    /// Takes from a weaker source whatever this one leaves open.
    #[must_use]
    pub fn or(self, weaker: &Self) -> Self {
        Self {
            served_by: self.served_by.or(weaker.served_by),
            sharing: self.sharing.or(weaker.sharing),
            partitioning: self.partitioning.or_else(|| weaker.partitioning.clone()),
            consumable_shares: self.consumable_shares.or(weaker.consumable_shares),
        }
    }

    fn convert(raw: &api::GpuSetup) -> Result<Self, Invalid> {
        let sharing = match (raw.time_slicing, raw.mps) {
            (Some(_), Some(_)) => return Err(Invalid::new("spec.gpu", "timeSlicing and mps exclude each other")),
            (Some(slicing), None) => Some(Sharing::convert("spec.gpu.timeSlicing", slicing, false)?),
            (None, Some(mps)) => Some(Sharing::convert("spec.gpu.mps", mps, true)?),
            (None, None) => None,
        };
        let partitioning = raw.mig.as_ref().map(Partitioning::convert).transpose()?;
        let consumable_shares = (raw.consumable_shares.as_ref())
            .map(|shares| match shares {
                IntOrString::Int(count) => count.to_string().parse(),
                IntOrString::String(text) => text.parse(),
            })
            .transpose()
            .map_err(|cause: String| Invalid::new("spec.gpu.consumableShares", cause))?;
        let needs_dra = partitioning == Some(Partitioning::Dynamic)
            || consumable_shares.is_some_and(|shares| shares != ConsumableShares::Disabled);
        let served_by = match (raw.served_by, sharing.is_some(), needs_dra) {
            (None | Some(ServedBy::DevicePlugin), true, false) => Some(ServedBy::DevicePlugin),
            (None | Some(ServedBy::Dra), false, true) => Some(ServedBy::Dra),
            (stated, false, false) => stated,
            (_, true, _) => {
                let cause = "timeSlicing and mps multiply GPUs only under the device plugin; with DRA, use consumableShares or share one claim";
                return Err(Invalid::new("spec.gpu", cause));
            }
            (_, false, true) => {
                return Err(Invalid::new("spec.gpu", "dynamic MIG and consumableShares need servedBy DRA"));
            }
        };
        Ok(Self { served_by, sharing, partitioning, consumable_shares })
    }
}

impl Sharing {
    fn convert(field: &str, raw: api::Replication, mps: bool) -> Result<Self, Invalid> {
        if !(2..=MAX_REPLICAS).contains(&raw.replicas) {
            return Err(Invalid::new(format!("{field}.replicas"), format!("must be from 2 to {MAX_REPLICAS}")));
        }
        let one_per_container = mps || raw.fail_requests_greater_than_one;
        Ok(Self { mps, replicas: raw.replicas, renamed: raw.rename_by_default, one_per_container })
    }
}

impl Partitioning {
    fn convert(raw: &api::Mig) -> Result<Self, Invalid> {
        let invalid = |cause: &str| Err(Invalid::new("spec.gpu.mig.profiles", cause));
        match (raw.mode, raw.profiles.len(), raw.strategy) {
            (MigMode::Dynamic, 0, _) => Ok(Self::Dynamic),
            (MigMode::Dynamic, ..) => invalid("cannot be set in the dynamic mode, which offers every profile"),
            (MigMode::Static, 0, _) => invalid("is required in the static mode"),
            (MigMode::Static, 2.., Some(MigStrategy::Single)) => {
                invalid("must have one entry with the strategy Single")
            }
            _ if raw.profiles.values().any(|count| !(1..=7).contains(count)) => invalid("counts must be from 1 to 7"),
            (MigMode::Static, kinds, strategy) => Ok(Self::Static {
                profiles: raw.profiles.clone(),
                mixed: kinds > 1 || strategy == Some(MigStrategy::Mixed),
            }),
        }
    }
}

impl FromStr for ConsumableShares {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse()) {
            ("" | "disabled", _) => Ok(Self::Disabled),
            ("memory", _) => Ok(Self::Memory),
            ("unlimited", _) => Ok(Self::Unlimited),
            (_, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err(format!("{text:?} is not disabled, memory, unlimited or a number of 1 or more")),
        }
    }
}

impl Override {
    fn convert(field: &str, raw: &api::DeviceOverride) -> Result<Self, Invalid> {
        Ok(Self {
            driver: required(&format!("{field}.driver"), &raw.driver)?,
            attributes: attributes(&format!("{field}.attributes"), &raw.attributes)?,
            capacity: capacities(&format!("{field}.capacity"), &raw.capacity)?,
        })
    }
}

impl ScopedTaint {
    pub fn covers(&self, driver: &str) -> bool {
        self.driver.as_ref().is_none_or(|own| own == driver)
    }

    fn convert(field: &str, raw: &api::ProfileTaint) -> Result<Self, Invalid> {
        let taint = DeviceTaint {
            key: required(&format!("{field}.key"), &raw.key)?,
            value: raw.value.clone().unwrap_or_default(),
            effect: raw.effect.clone().unwrap_or_else(|| "NoSchedule".to_owned()),
        };
        Ok(Self { driver: raw.driver.clone(), taint })
    }
}

fn resources(raw: &tenon_api::ResourceList) -> Result<Resources, Invalid> {
    let convert = |(name, amount): (&String, _)| {
        let field = format!("spec.resources[{name}]");
        if !name.contains('/') && !name.starts_with("hugepages-") {
            return Err(Invalid::new(field, "is no extended resource, whose names have a domain, and no huge page"));
        }
        match quantity(&field, amount)? {
            count if count.is_integer() && count.units() >= 0 => Ok((name.clone(), count.units())),
            _ => Err(Invalid::new(field, "must be a whole number of 0 or more")),
        }
    };
    raw.iter().map(convert).collect()
}

fn template(field: &str, raw: &api::ProfileSlice) -> Result<ResourceSliceTemplate, Invalid> {
    let listed = format!("{field}.devices");
    let copies = each(&listed, Some(&raw.devices), MAX_DEVICES, |field, raw| {
        let device = Device::convert(field, &raw.device)?;
        let Some(count) = raw.count else { return Ok(vec![device]) };
        at_most(field, count as usize, MAX_DEVICES)?;
        Ok((0..count).map(|index| Device { name: format!("{}-{index}", device.name), ..device.clone() }).collect())
    })?;
    let driver = required(&format!("{field}.driver"), &raw.driver)?;
    let mut template = ResourceSliceTemplate::new(&driver, copies.into_iter().flatten());
    at_most(&listed, template.devices.len(), MAX_DEVICES)?;
    template.shared_counters = counter_sets(&format!("{field}.sharedCounters"), Some(&raw.shared_counters))?;
    Ok(template)
}

/// Joins the slices of each driver into one pool, and refuses a pool that the scheduler would skip.
fn by_driver(slices: Vec<ResourceSliceTemplate>) -> Result<Vec<ResourceSliceTemplate>, Invalid> {
    let mut pools: Vec<ResourceSliceTemplate> = Vec::new();
    for slice in slices {
        let Some(pool) = pools.iter_mut().find(|pool| pool.driver == slice.driver) else {
            pools.push(slice);
            continue;
        };
        distinct("spec.slices", pool.shared_counters.keys().chain(slice.shared_counters.keys()))?;
        pool.shared_counters.extend(slice.shared_counters);
        pool.devices.extend(slice.devices);
    }
    for pool in &pools {
        distinct("spec.slices", pool.devices.iter().map(|device| &device.name))?;
        if let Some(cause) = pool.devices.iter().find_map(|device| device.unknown_counter(&pool.shared_counters)) {
            return Err(Invalid::new("spec.slices", cause));
        }
    }
    Ok(pools)
}
