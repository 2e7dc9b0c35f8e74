//! How labels, annotations and the drivers' own settings say that NVIDIA GPUs are partitioned and shared.

use k8s_openapi::api::core::v1::ConfigMapVolumeSource;
use tenon_catalog::devices::nvidia;
use tenon_catalog::devices::plugin_config::PluginConfig;
use tenon_model::device::{ConfigMap, GpuSetup, Partitioning};
use tenon_model::{DaemonSet, Node, Snapshot};

use super::doubt::{Cause, CauseKind};
use super::family::{Family, Role, Style};
use super::hardware::warning;
use super::{Launch, Predictor};
use crate::Warning;

/// Karpenter's way of telling what the NVIDIA driver's `consumableShares` is set to.
const CONSUMABLE_CAPACITY: &str = "karpenter.k8s.aws/nvidia-consumable-capacity";
/// Asks the GPU Operator's MIG manager for a layout, such as `all-1g.10gb`.
pub(super) const MIG_CONFIG: &str = "nvidia.com/mig.config";
/// The MIG manager's word on how far it has got.
pub(super) const MIG_STATE: &str = "nvidia.com/mig.config.state";
pub(super) const MIG_RESOURCE: &str = "nvidia.com/mig-";
/// Picks one of the files in the device plugin's ConfigMap.
pub(super) const PLUGIN_CONFIG: &str = "nvidia.com/device-plugin.config";

#[derive(Default)]
pub(super) struct Shown {
    pub(super) setup: GpuSetup,
    pub(super) config: PluginConfig,
    pub(super) doubts: Vec<Cause>,
    /// Why the device plugin will advertise nothing.
    pub(super) plugin_fault: Option<String>,
}

impl Predictor<'_> {
    pub(super) fn shown_settings(&self, launch: Launch, warnings: &mut Vec<Warning>) -> Shown {
        let running = |style| self.providers.running(Role::Serves(Family::Nvidia, style), launch);
        let (plugin, driver) = (running(Style::Plugin), running(Style::Dra));
        let mut shown = Shown::default();
        match plugin.map(|set| self.plugin_config(set, launch)) {
            Some(Ok(config)) => shown.config = config,
            Some(Err(cause)) => shown.doubts.push(Cause::new(CauseKind::PluginConfig, cause)),
            None => {}
        }
        match wanted_layout(launch.labels.label(MIG_CONFIG)).filter(|_| nvidia::has_mig(&launch.instance_type.facts)) {
            Some(layout) => self.read_layout(layout, plugin, launch, &mut shown),
            None => {
                let gates = driver.and_then(|set| setting(set, "FEATURE_GATES")).unwrap_or_default();
                let dynamic =
                    gates.contains("DynamicMIG=true") && nvidia::partitions_on_demand(&launch.instance_type.facts);
                shown.setup.partitioning = dynamic.then_some(Partitioning::Dynamic);
            }
        }
        let stated = launch.class.metadata.annotations.as_ref().and_then(|all| all.get(CONSUMABLE_CAPACITY));
        let stated = stated.map(|text| text.parse()).transpose().unwrap_or_else(|cause| {
            let message = format!("the annotation {CONSUMABLE_CAPACITY} is ignored: {cause}");
            warnings.push(warning("EC2NodeClass", launch.pool.class_name(), "UnreadableDeviceSettings", message));
            None
        });
        let of_driver = driver
            .filter(|set| setting(set, "FEATURE_GATES").is_some_and(|gates| gates.contains("ConsumableShares=true")));
        shown.setup.consumable_shares = stated.or_else(|| setting(of_driver?, "CONSUMABLE_SHARES")?.parse().ok());
        shown
    }

    fn read_layout(&self, layout: &str, plugin: Option<&DaemonSet>, launch: Launch, shown: &mut Shown) {
        let facts = &*launch.instance_type.facts;
        let mut doubt = |text| shown.doubts.push(Cause::new(CauseKind::MigLayout, text));
        let is_inferred = plugin.is_some_and(|set| self.providers.is_inferred(set));
        let mixed = match plugin.filter(|_| !is_inferred) {
            Some(set) => setting(set, "MIG_STRATEGY").or(shown.config.mig_strategy()) == Some("mixed"),
            // The strategy cannot be seen, so assume the one that the pods were written for.
            None => self.asked().resources.iter().any(|(name, _)| name.starts_with(MIG_RESOURCE)),
        };
        if is_inferred {
            doubt("the GPU Operator's MIG strategy shows only in its ClusterPolicy, or once a GPU node exists".into());
        }
        let uniform = layout.strip_prefix("all-").filter(|profile| is_profile(profile));
        shown.setup.partitioning = match uniform {
            _ if !nvidia::has_known_partitions(facts) => {
                doubt(format!("the MIG partitions of {} are not in Tenon's table", facts.family()));
                None
            }
            Some(profile) => Some(nvidia::uniform_partitioning(facts, &profile.replace(".me", "+me"), mixed)),
            None if layout == "all-balanced" => {
                let is_single = plugin.is_some_and(|set| setting(set, "MIG_STRATEGY") == Some("single"));
                shown.plugin_fault = is_single.then(|| {
                    format!("{MIG_CONFIG}={layout} makes partitions of several sizes, and MIG_STRATEGY is single")
                });
                Some(nvidia::balanced_partitioning(facts))
            }
            None => {
                doubt(format!("{MIG_CONFIG}={layout} is not one of the MIG manager's standard layouts"));
                // Offers every partition that the layout could have.
                Some(Partitioning::Dynamic)
            }
        };
    }

    /// The configuration that a device plugin will use on the node, or why that is not known.
    fn plugin_config(&self, set: &DaemonSet, launch: Launch) -> Result<PluginConfig, String> {
        let selected = launch.labels.label(PLUGIN_CONFIG);
        if let Some(name) = selected.filter(|_| self.providers.is_inferred(set)) {
            return Err(format!("the GPU Operator does not show its configuration {name} yet"));
        }
        let (file, default) = (setting(set, "CONFIG_FILE"), setting(set, "DEFAULT_CONFIG"));
        let is_operand = self.providers.is_operand(set);
        let Some(source) = config_sources(set).next().filter(|_| is_operand || file.or(default).is_some()) else {
            return file
                .map_or(Ok(PluginConfig::default()), |file| Err(format!("it reads the file {file} on the node")));
        };
        let key = set.key.sibling(&source.name);
        let map = config_map(self.snapshot, set, &source.name)
            .ok_or_else(|| format!("it is configured by ConfigMap {key}, which Tenon cannot read"))?;
        let mounted = file.and_then(|path| path.rsplit('/').next()).map(|name| {
            source.items.iter().flatten().find(|item| item.path == name).map_or(name, |item| item.key.as_str())
        });
        // The operator's plugin takes no file unless one is named. The chart's falls back on `default`, or the only one.
        let falls_back = !is_operand && setting(set, "FALLBACK_STRATEGIES") != Some("empty");
        let only = map.data.keys().next().filter(|_| map.data.len() == 1).map(String::as_str);
        let fallbacks = [mounted, Some("default"), only].into_iter().flatten().filter(|_| falls_back);
        let mut fallbacks = fallbacks.filter(|name| map.data.contains_key(*name));
        let Some(name) = selected.or(default).or_else(|| fallbacks.next()) else {
            return if falls_back {
                Err(format!("ConfigMap {key} has no default file"))
            } else {
                Ok(PluginConfig::default())
            };
        };
        let text = map.data.get(name).ok_or_else(|| format!("ConfigMap {key} has no file {name}"))?;
        let mut parsed = self.plugin_configs.borrow_mut();
        let parsed = parsed.entry(text).or_insert_with(|| PluginConfig::parse(text));
        parsed.clone().map_err(|cause| format!("the file {name} of ConfigMap {key} cannot be read: {cause}"))
    }

    /// Why a node's GPUs are not in their final shape yet, as a clause. Such a node neither initializes nor teaches.
    pub fn unfinished_setup(&self, node: &Node) -> Option<String> {
        let layout = node.label(MIG_CONFIG);
        let state = node.label(MIG_STATE).or_else(|| {
            let facts = self.catalog.facts(node.label(tenon_api::keys::INSTANCE_TYPE)?)?;
            let is_managed = nvidia::has_mig(facts) && self.providers.of(Role::MigManager).next().is_some();
            wanted_layout(layout).filter(|_| is_managed).and(Some("not set"))
        })?;
        let layout = layout.unwrap_or("its layout");
        (state != "success").then(|| format!("the MIG manager has not applied {layout}: {MIG_STATE} is {state}"))
    }
}

/// Whether the MIG manager says that it is at work on a node.
pub(crate) fn is_being_partitioned(node: &Node) -> bool {
    matches!(node.label(MIG_STATE), Some("pending" | "rebooting"))
}

fn wanted_layout(label: Option<&str>) -> Option<&str> {
    label.filter(|layout| !["", "all-disabled"].contains(layout))
}

/// Whether a name reads like `1g.10gb` or `1g.10gb.me`.
fn is_profile(name: &str) -> bool {
    let numbers = name.trim_end_matches(".me").strip_suffix("gb").and_then(|rest| rest.split_once("g."));
    numbers.is_some_and(|(slices, size)| slices.parse::<u8>().is_ok() && size.parse::<u16>().is_ok())
}

/// The ConfigMaps that a DaemonSet mounts, but for the one that holds the GPU Operator's start script.
pub(super) fn config_sources(set: &DaemonSet) -> impl Iterator<Item = &ConfigMapVolumeSource> {
    let sources = set.spec.volumes.iter().flatten().filter_map(|volume| volume.config_map.as_ref());
    sources.filter(|source| !source.name.ends_with("entrypoint"))
}

/// Manifests often leave the namespace to the installer, so a ConfigMap of that name in another will do if it is alone.
pub(super) fn config_map<'s>(snapshot: &'s Snapshot, set: &DaemonSet, name: &str) -> Option<&'s ConfigMap> {
    let maps = &snapshot.devices.config_maps;
    let namesake = || itertools::Itertools::exactly_one(maps.iter().filter(|(key, _)| key.name == name)).ok();
    maps.get(&set.key.sibling(name)).or_else(|| Some(namesake()?.1)).map(|map| &**map)
}

/// The value of a flag such as `--mig-strategy`, or else of the variable of the same name.
fn setting<'s>(set: &'s DaemonSet, variable: &str) -> Option<&'s str> {
    let flag = format!("--{}", variable.to_ascii_lowercase().replace('_', "-"));
    let mut words = set.containers.iter().flat_map(|program| &program.words).flat_map(|word| word.split_whitespace());
    let of_flag = words.find(|word| word.split('=').next() == Some(&flag));
    let of_flag = of_flag.and_then(|word| word.split_once('=').map(|(_, value)| value).or_else(|| words.next()));
    let mut variables = set.containers.iter().rev().filter_map(|program| program.env.get(variable));
    let value = of_flag.or_else(|| variables.find(|value| !value.is_empty()).map(String::as_str));
    value.map(|value| value.trim_matches(['"', '\'']))
}
