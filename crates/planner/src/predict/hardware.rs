//! The first prediction: the catalog's hardware, served by whatever the cluster shows will run on the node.

use tenon_api::device_profile::ServedBy;
use tenon_catalog::devices::bottlerocket::BuiltIn;
use tenon_catalog::devices::{self, nvidia};
use tenon_catalog::{InstanceFacts, capacity};
use tenon_model::device::{DeviceProfile, GpuSetup, Partitioning, ResourceSliceTemplate};
use tenon_model::{DaemonSet, Labelled, ObjectRef, Over, Resources};

use super::family::{Family, Role, Style};
use super::providers::Presence;
use super::supply::{Supplies, Supply};
use super::{Launch, Predictor};
use crate::Warning;

/// Karpenter's way of telling what the NVIDIA driver's `consumableShares` is set to.
const CONSUMABLE_CAPACITY: &str = "karpenter.k8s.aws/nvidia-consumable-capacity";
/// Asks the GPU Operator's MIG manager for a layout, such as `all-1g.10gb`.
const MIG_CONFIG: &str = "nvidia.com/mig.config";
const NVIDIA_PCI_LABELS: [&str; 2] =
    ["feature.node.kubernetes.io/pci-10de.present", "feature.node.kubernetes.io/pci-0302_10de.present"];

impl Predictor<'_> {
    pub(super) fn hardware(&self, launch: Launch, profiles: &[&DeviceProfile]) -> Supplies {
        let (facts, class) = (&*launch.instance_type.facts, &launch.class.spec);
        let mut supplies = Supplies::default();
        if !facts.is_accelerated() && facts.network.efas == 0 {
            return supplies;
        }
        if facts.nvidia_gpus().is_some() {
            self.add_nvidia(&mut supplies, launch, profiles);
        }
        let advertised = capacity::devices(facts, class);
        for family in [Family::Neuron, Family::Amd, Family::Gaudi, Family::Efa] {
            let resources: Resources = advertised.iter().filter(|(name, _)| family.owns(name)).collect();
            let units = resources.iter().map(|(_, count)| count).min().unwrap_or(0);
            if units > 0 {
                let slice = self.slice(family, || match family {
                    Family::Neuron => devices::neuron(facts),
                    Family::Efa => devices::efa(facts, class),
                    _ => None,
                });
                supplies.families.push(Supply { resources, slice, ..self.supply(family, units, launch) });
            }
        }
        supplies
    }

    /// Devices that no class selects are not worth building.
    fn slice(
        &self,
        family: Family,
        build: impl FnOnce() -> Option<ResourceSliceTemplate>,
    ) -> Option<ResourceSliceTemplate> {
        self.providers.is_claimable(family).then(build).flatten()
    }

    /// A supply with nothing in it yet, and with its programs as the DaemonSets show them.
    fn supply(&self, family: Family, units: i64, launch: Launch) -> Supply {
        let shown =
            |style| self.providers.best(Role::Serves(family, style), launch.pool, launch.labels).map(|(it, _)| it);
        let lacking = |style| Presence::Off(format!("no DaemonSet runs {}", family.program(style)));
        let (plugin, dra) = match (shown(Style::Plugin), shown(Style::Dra)) {
            (None, None) => (Presence::Assumed, Presence::Assumed),
            (plugin, dra) => {
                (plugin.unwrap_or_else(|| lacking(Style::Plugin)), dra.unwrap_or_else(|| lacking(Style::Dra)))
            }
        };
        Supply { family, units, plugin, dra, resources: Resources::default(), slice: None, one_per_container: false }
    }

    fn add_nvidia(&self, supplies: &mut Supplies, launch: Launch, profiles: &[&DeviceProfile]) {
        let facts = &*launch.instance_type.facts;
        let runs = |role, labels: &dyn Labelled| {
            self.providers.best(role, launch.pool, labels).is_some_and(|(it, _)| !it.is_off())
        };
        let mut late = self.providers.operator_labels().clone();
        if runs(Role::NodeFeatureDiscovery, launch.labels) {
            late.extend(NVIDIA_PCI_LABELS.map(|key| (key.to_owned(), "true".to_owned())));
        }
        let labels = Over(launch.labels, &late);

        let built_in = self.built_in(launch, &mut supplies.warnings);
        let stated = profiles.iter().fold(GpuSetup::default(), |stronger, profile| stronger.or(&profile.gpu));
        let setup = stated
            .or(&built_in.as_ref().map(|built_in| built_in.setup(facts)).unwrap_or_default())
            .or(&self.shown_setup(Launch { labels: &labels, ..launch }, &mut supplies.warnings));
        let layout = nvidia::Layout::of(facts, &setup);
        if let (Ok(Some(layout)), true) = (&layout, runs(Role::GpuFeatureDiscovery, &labels)) {
            late.extend(layout.feature_labels());
        }
        let launch = Launch { labels: &Over(launch.labels, &late), ..launch };

        let mut gpus = self.supply(Family::Nvidia, facts.gpus.as_ref().map_or(0, |gpus| gpus.count.into()), launch);
        if let Some(built_in) = &built_in {
            apply_built_in(&mut gpus, built_in, &setup);
        }
        apply_served_by(&mut gpus, setup.served_by, profiles);
        match layout {
            Ok(layout) => {
                gpus.resources = layout.as_ref().map(nvidia::Layout::resources).unwrap_or_default();
                gpus.slice = self.slice(Family::Nvidia, || layout.map(|layout| layout.slice()));
                gpus.one_per_container = setup.sharing.is_some_and(|sharing| sharing.one_per_container);
            }
            Err(cause) => {
                (gpus.plugin, gpus.dra) = (Presence::Off(cause.clone()), Presence::Off(cause));
                gpus.slice = self.slice(Family::Nvidia, || sample_partitions(facts));
            }
        }
        if (&gpus.plugin, &gpus.dra) == (&Presence::Runs, &Presence::Runs) {
            let message =
                "both the NVIDIA device plugin and the DRA driver will run on its nodes, and may hand out the same GPU";
            supplies.warnings.push(warning("NodePool", &launch.pool.name, "GpuServedTwice", message.to_owned()));
        }
        let slice = self.slice(Family::ComputeDomain, || Some(nvidia::compute_domain()));
        supplies.families.extend([gpus, Supply { slice, ..self.supply(Family::ComputeDomain, 1, launch) }]);
        supplies.late_labels = late;
    }

    fn built_in(&self, launch: Launch, warnings: &mut Vec<Warning>) -> Option<BuiltIn> {
        let mut cache = self.built_in.borrow_mut();
        let name = launch.pool.class_name();
        cache.entry(name.to_owned()).or_insert_with(|| BuiltIn::of(&launch.class.spec)).clone().unwrap_or_else(
            |cause| {
                let message = format!("the device plugin's settings in userData cannot be read: {cause}");
                warnings.push(warning("EC2NodeClass", name, "UnreadableDeviceSettings", message));
                None
            },
        )
    }

    /// What labels, annotations and the drivers' own settings say of partitions and shares.
    fn shown_setup(&self, launch: Launch, warnings: &mut Vec<Warning>) -> GpuSetup {
        let facts = &*launch.instance_type.facts;
        let running = |style| {
            let best = self.providers.best(Role::Serves(Family::Nvidia, style), launch.pool, launch.labels);
            best.filter(|(presence, _)| !presence.is_off()).map(|(_, set)| set)
        };
        let dynamic = running(Style::Dra).is_some_and(|set| has_setting(set, "FEATURE_GATES", "DynamicMIG=true"));
        let mixed = running(Style::Plugin).is_some_and(|set| has_setting(set, "MIG_STRATEGY", "mixed"));
        let uniform = launch.labels.label(MIG_CONFIG).and_then(|config| config.strip_prefix("all-"));
        let partitioning = match uniform.filter(|profile| profile.starts_with(|c: char| c.is_ascii_digit())) {
            Some(profile) => Some(nvidia::uniform_partitioning(facts, &profile.replace(".me", "+me"), mixed)),
            None => (dynamic && nvidia::partitions_on_demand(facts)).then_some(Partitioning::Dynamic),
        };
        let stated = launch.class.metadata.annotations.as_ref().and_then(|all| all.get(CONSUMABLE_CAPACITY));
        let consumable_shares = stated.map(|text| text.parse()).transpose().unwrap_or_else(|cause| {
            let message = format!("the annotation {CONSUMABLE_CAPACITY} is ignored: {cause}");
            warnings.push(warning("EC2NodeClass", launch.pool.class_name(), "UnreadableDeviceSettings", message));
            None
        });
        GpuSetup { partitioning, consumable_shares, ..GpuSetup::default() }
    }
}

/// Whether a container has `value` in a variable, or in the flag of the same name.
fn has_setting(set: &DaemonSet, variable: &str, value: &str) -> bool {
    let flag = format!("--{}", variable.to_ascii_lowercase().replace('_', "-"));
    set.containers.iter().any(|program| {
        program.env.get(variable).is_some_and(|own| own.contains(value))
            || program.words.join(" ").split_once(&flag).is_some_and(|(_, rest)| rest.contains(value))
    })
}

fn apply_built_in(gpus: &mut Supply, built_in: &BuiltIn, setup: &GpuSetup) {
    const PLUGIN_IS_ON: &str = "Bottlerocket's own device plugin is on, and no DaemonSet runs the NVIDIA DRA driver";
    if built_in.dra_driver {
        gpus.dra = Presence::Runs;
    }
    if built_in.plugin {
        gpus.plugin = Presence::Runs;
        if gpus.dra == Presence::Assumed {
            let in_use = setup.sharing.is_some();
            gpus.dra =
                if in_use { Presence::Off(PLUGIN_IS_ON.into()) } else { Presence::Doubtful(PLUGIN_IS_ON.into()) };
        }
    } else if gpus.plugin == Presence::Assumed {
        gpus.plugin = Presence::Off("the class's user data turns Bottlerocket's device plugin off".into());
    }
}

fn apply_served_by(gpus: &mut Supply, served_by: Option<ServedBy>, profiles: &[&DeviceProfile]) {
    let (Some(served_by), Some(profile)) = (served_by, profiles.iter().find(|one| one.gpu.served_by.is_some())) else {
        return;
    };
    let by = match served_by {
        ServedBy::Dra => "by DRA",
        ServedBy::DevicePlugin => "by the device plugin",
        ServedBy::None => "by nothing",
    };
    let presence = |own| match own == served_by {
        true => Presence::Runs,
        false => Presence::Off(format!("DeviceProfile {} says that the GPUs are served {by}", profile.name)),
    };
    (gpus.plugin, gpus.dra) = (presence(ServedBy::DevicePlugin), presence(ServedBy::Dra));
}

/// Stands for GPUs whose partitions are unknown, so that a claim for either kind of device is told the cause.
fn sample_partitions(facts: &InstanceFacts) -> Option<ResourceSliceTemplate> {
    let mut slice = nvidia::Layout::of(facts, &GpuSetup::default()).ok()??.slice();
    let mut partition = (**slice.devices.first()?).clone();
    partition.name += "-mig";
    partition.attributes.insert("type".to_owned(), "mig".into());
    slice.devices.push(partition.into());
    Some(slice)
}

fn warning(kind: &'static str, name: &str, reason: &'static str, message: String) -> Warning {
    Warning { object: ObjectRef::cluster(kind, name), reason, message }
}
