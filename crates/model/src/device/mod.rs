//! Dynamic Resource Allocation: what drivers publish, what pods claim, and what users say of nodes to come.
//!
//! - `hardware`: one [`Device`], with its attributes, capacities and counters.
//! - `slice`: devices as a driver published them ([`ResourceSlice`]) or will ([`ResourceSliceTemplate`]).
//! - `claim`: classes, claims and what they were given.
//! - `taint`: taints, tolerations and the rules that add taints.
//! - `profile`: the user's description of nodes that do not exist yet.
//! - `driver_settings`: the ConfigMaps of drivers, and what the GPU Operator will run.
//!
//! Conversions refuse what every supported API server refuses, so a limit here is the widest of any version.

mod claim;
mod driver_settings;
mod hardware;
mod profile;
mod slice;
mod taint;

use std::cmp::Reverse;
use std::sync::Arc;

pub use claim::{
    AllocatedDevice, Alternative, Amount, ClaimAllocation, ClaimSpec, Constraint, Consumer, DeviceClass, DeviceRequest,
    Relation, ResourceClaim, ResourceClaimTemplate,
};
pub use driver_settings::{AnyClusterPolicy, ClusterPolicy, ConfigMap};
pub use hardware::{Attribute, Capacity, CounterSets, Device, RequestPolicy, Unknown, UnknownKind};
pub use profile::{ConsumableShares, DeviceProfile, GpuSetup, Override, Partitioning, ScopedTaint, Sharing};
pub use slice::{Reach, ResourceSlice, ResourceSliceTemplate};
pub use taint::{AnyDeviceTaintRule, DeviceTaint, DeviceTaintRule, DeviceToleration};

use crate::{Invalid, ObjectKey, Quantity, Table};

/// Every class answers to this prefix and its name as an extended resource.
pub const IMPLICIT_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// The device objects of a cluster, by name.
#[derive(Clone, Debug, Default)]
pub struct DeviceState {
    pub classes: Table<String, DeviceClass>,
    pub slices: Table<String, ResourceSlice>,
    pub claims: Table<ObjectKey, ResourceClaim>,
    pub claim_templates: Table<ObjectKey, ResourceClaimTemplate>,
    pub taint_rules: Table<String, DeviceTaintRule>,
    pub profiles: Table<String, DeviceProfile>,
    pub config_maps: Table<ObjectKey, ConfigMap>,
    pub cluster_policies: Table<String, ClusterPolicy>,
}

impl DeviceState {
    /// The class that serves an extended resource on nodes where no device plugin does.
    pub fn class_for_resource(&self, resource: &str) -> Option<&Arc<DeviceClass>> {
        if let Some(class) = resource.strip_prefix(IMPLICIT_RESOURCE_PREFIX) {
            return self.classes.get(class);
        }
        self.classes
            .values()
            .filter(|class| class.extended_resource.as_deref() == Some(resource))
            .min_by_key(|class| (Reverse(class.created), &class.name))
    }
}

fn at_most(field: &str, found: usize, limit: usize) -> Result<(), Invalid> {
    if found > limit {
        return Err(Invalid::new(field, format!("has {found} entries, and at most {limit} are allowed")));
    }
    Ok(())
}

fn required(field: &str, value: &str) -> Result<String, Invalid> {
    if value.is_empty() { Err(Invalid::new(field, "is required")) } else { Ok(value.to_owned()) }
}

fn quantity(field: &str, raw: &k8s_openapi::apimachinery::pkg::api::resource::Quantity) -> Result<Quantity, Invalid> {
    raw.0.parse::<Quantity>().map_err(|cause| Invalid::new(field, cause))
}

/// Converts each item of an optional list, giving `convert` the item's path for its errors.
fn each<'a, T, U>(
    field: &str,
    items: Option<&'a Vec<T>>,
    limit: usize,
    mut convert: impl FnMut(&str, &'a T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    let items = items.map_or(&[][..], Vec::as_slice);
    at_most(field, items.len(), limit)?;
    items.iter().enumerate().map(|(index, item)| convert(&format!("{field}[{index}]"), item)).collect()
}

fn distinct<'a>(field: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), Invalid> {
    let mut seen = std::collections::BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Invalid::new(field, format!("the name {name:?} is used twice"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
