//! Bottlerocket's built-in NVIDIA device plugin, as a class's user data sets it up.

use std::collections::BTreeMap;

use serde::Deserialize;
use tenon_api::ec2nodeclass::{AmiFamily, EC2NodeClassSpec};
use tenon_model::device::{GpuSetup, Sharing};

use super::nvidia;
use crate::InstanceFacts;

/// Earlier releases cannot turn the plugin off.
const FIRST_WITH_SWITCH: [u32; 2] = [1, 63];
const DEFAULT_REPLICAS: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BuiltIn {
    pub plugin: bool,
    pub dra_driver: bool,
    sharing: Option<Sharing>,
    /// A profile or a number of parts, by GPU, as in `"a100.40gb" = "7"`. Unset unless partitioning is on.
    mig: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserData {
    settings: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Settings {
    kubelet_device_plugins: Vendors,
    kubelet_dra_drivers: Vendors,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vendors {
    nvidia: Nvidia,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Nvidia {
    enabled: Option<bool>,
    device_sharing_strategy: String,
    device_partitioning_strategy: String,
    time_slicing: Replication,
    mps: Replication,
    mig: Mig,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Replication {
    replicas: Option<u32>,
    rename_by_default: Option<bool>,
    fail_requests_greater_than_one: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mig {
    profile: BTreeMap<String, String>,
}

impl BuiltIn {
    /// Nothing for another family, and an error for user data that Bottlerocket would refuse.
    pub fn of(class: &EC2NodeClassSpec) -> Result<Option<Self>, String> {
        if class.family() != AmiFamily::Bottlerocket {
            return Ok(None);
        }
        let parsed = toml::from_str::<UserData>(class.user_data.as_deref().unwrap_or_default());
        let settings = parsed.map_err(|error| error.message().to_owned())?.settings;
        let nvidia = settings.kubelet_device_plugins.nvidia;
        let sharing = |replication: Replication, mps| Sharing {
            mps,
            replicas: replication.replicas.unwrap_or(DEFAULT_REPLICAS).max(1),
            renamed: replication.rename_by_default.unwrap_or(true),
            one_per_container: mps || replication.fail_requests_greater_than_one.unwrap_or(true),
        };
        let pinned = class.alias().and_then(|alias| alias.version).map(release);
        let plugin = nvidia.enabled != Some(false) || pinned.is_some_and(|release| release < FIRST_WITH_SWITCH);
        Ok(Some(Self {
            plugin,
            dra_driver: !plugin && settings.kubelet_dra_drivers.nvidia.enabled == Some(true),
            sharing: match nvidia.device_sharing_strategy.as_str() {
                "time-slicing" => Some(sharing(nvidia.time_slicing, false)),
                "mps" => Some(sharing(nvidia.mps, true)),
                _ => None,
            },
            mig: (nvidia.device_partitioning_strategy == "mig").then_some(nvidia.mig.profile),
        }))
    }

    pub fn setup(&self, facts: &InstanceFacts) -> GpuSetup {
        // A GPU that the table leaves out is still offered in one piece.
        let wanted = facts.gpus.as_ref().zip(self.mig.as_ref()).and_then(|(gpus, profiles)| {
            let names_it = |key: &str| {
                let (model, size) = key.split_once('.')?;
                let gibibytes: u32 = size.strip_suffix("gb")?.parse().ok()?;
                // Sizes in names are rounded, by up to two gigabytes.
                Some(model.eq_ignore_ascii_case(&gpus.name) && gibibytes.abs_diff(gpus.memory_mib / 1024) <= 2)
            };
            profiles.iter().find(|(key, _)| names_it(key) == Some(true)).map(|(_, wanted)| wanted)
        });
        let partitioning = wanted.map(|wanted| nvidia::uniform_partitioning(facts, wanted, false));
        GpuSetup { sharing: self.sharing.filter(|_| self.plugin), partitioning, ..GpuSetup::default() }
    }
}

fn release(version: &str) -> [u32; 2] {
    let mut parts = version.trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or_default());
    [(); 2].map(|()| parts.next().unwrap_or_default())
}
