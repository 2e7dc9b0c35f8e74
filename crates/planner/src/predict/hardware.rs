//! The first prediction: the catalog's hardware, served by whatever the cluster shows will run on the node.

use tenon_api::device_profile::ServedBy;
use tenon_catalog::devices::bottlerocket::BuiltIn;
use tenon_catalog::devices::{self, nvidia};
use tenon_catalog::images::{Image, Stock};
use tenon_catalog::{InstanceFacts, capacity};
use tenon_model::device::{Attribute, DeviceProfile, GpuSetup, ResourceSliceTemplate, UnknownKind};
use tenon_model::{Labels, ObjectRef, Over, Resources};

use super::doubt::{Cause, CauseKind};
use super::family::{Family, Role, Style};
use super::gpu_settings::{MIG_CONFIG, MIG_STATE, Shown};
use super::providers::{Presence, selects_operator_label};
use super::supply::{Supplies, Supply};
use super::{Launch, Predictor};
use crate::Warning;

const NVIDIA_PCI_LABELS: [&str; 2] =
    ["feature.node.kubernetes.io/pci-10de.present", "feature.node.kubernetes.io/pci-0302_10de.present"];
/// Set to `false`, it keeps all of the GPU Operator's DaemonSets off a node.
const OPERANDS: &str = "nvidia.com/gpu.deploy.operands";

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
            let mut resources: Resources = advertised.iter().filter(|(name, _)| family.owns(name)).collect();
            let units = resources.iter().map(|(_, count)| count).min().unwrap_or(0);
            if units > 0 {
                let slice = self.slice(family, || match family {
                    Family::Neuron => devices::neuron(facts),
                    Family::Efa => devices::efa(facts, class),
                    _ => None,
                });
                if let Some(chips) =
                    facts.accelerators.as_ref().filter(|_| family == Family::Neuron && self.has_unpaired_cores(launch))
                {
                    resources.set(capacity::NEURON_CORE, units.saturating_mul(chips.neuron_cores.into()));
                }
                let mut supply = Supply { resources, slice, ..self.supply(family, units, launch) };
                // Unlike a GPU's plugin, this one is easily forgotten, and no image brings it.
                if family == Family::Efa && supply.plugin == Presence::Assumed && self.providers.shows_all_programs() {
                    supply.doubts.push(Cause::new(CauseKind::NoProgram, "no DaemonSet in the cluster serves EFA"));
                }
                supplies.families.push(supply);
            }
        }
        supplies
    }

    fn has_unpaired_cores(&self, launch: Launch) -> bool {
        let plugin = self.providers.running(Role::Serves(Family::Neuron, Style::Plugin), launch);
        let mut settings =
            plugin.iter().flat_map(|set| &set.containers).filter_map(|it| it.env.get("NEURON_LOGICAL_NC_CONFIG"));
        settings.any(|cores| cores == "1")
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
        Supply::new(family, units, plugin, dra)
    }

    fn add_nvidia(&self, supplies: &mut Supplies, launch: Launch, profiles: &[&DeviceProfile]) {
        let facts = &*launch.instance_type.facts;
        let (mut late, unlabelled) = self.discovered_labels(launch);
        let labelled = Launch { labels: &Over(launch.labels, &late), ..launch };

        let built_in = self.built_in(launch, &mut supplies.warnings);
        let stated = profiles.iter().fold(GpuSetup::default(), |stronger, profile| stronger.or(&profile.gpu));
        let stated = stated.or(&built_in.as_ref().map(|built_in| built_in.setup(facts)).unwrap_or_default());
        let Shown { setup, config, mut doubts, plugin_fault } = self.shown_settings(labelled, &mut supplies.warnings);
        doubts.retain(|cause| match cause.kind {
            CauseKind::MigLayout => stated.partitioning.is_none(),
            _ => stated.sharing.is_none(),
        });
        let mut setup = stated.clone().or(&setup);
        let unshared = nvidia::Layout::of(facts, &setup).ok().flatten().map(|it| it.resources()).unwrap_or_default();
        setup.sharing = setup.sharing.or_else(|| unshared.iter().find_map(|(name, _)| config.sharing_of(name)));
        let layout = nvidia::Layout::of(facts, &setup);
        let is_open = doubts.iter().any(|cause| cause.kind == CauseKind::MigLayout);
        let has_labeller = self.providers.running(Role::GpuFeatureDiscovery, labelled).is_some();
        let has_manager = self.providers.running(Role::MigManager, labelled).is_some();
        if let (Ok(Some(layout)), true) = (&layout, has_labeller && !is_open) {
            late.extend(layout.feature_labels());
        }
        if has_manager && launch.labels.label(MIG_CONFIG).is_some() && nvidia::has_mig(facts) {
            late.insert(MIG_STATE.to_owned(), "success".to_owned());
        }
        let launch = Launch { labels: &Over(launch.labels, &late), ..launch };

        let mut gpus = self.supply(Family::Nvidia, facts.gpus.as_ref().map_or(0, |gpus| gpus.count.into()), launch);
        self.apply_operator(&mut gpus, launch, unlabelled.as_deref());
        if let Some(cause) = plugin_fault.filter(|_| stated.partitioning.is_none()) {
            gpus.plugin = Presence::Off(cause);
        }
        if let Some(built_in) = &built_in {
            apply_built_in(&mut gpus, built_in, &setup);
        }
        apply_served_by(&mut gpus, setup.served_by, profiles);
        gpus.is_partitioned = setup.partitioning.is_some();
        gpus.doubts = self.image_doubt(launch).into_iter().chain(doubts).collect();
        match layout {
            Ok(layout) => {
                gpus.resources = if stated.sharing.is_some() { unshared } else { config.share(&unshared) };
                gpus.slice = self.slice(Family::Nvidia, || match is_open && !gpus.is_partitioned {
                    true => sample_partitions(facts),
                    false => layout.map(|layout| layout.slice()),
                });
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

    /// The labels from Node Feature Discovery and the GPU Operator, and why the operator will set none, if so.
    fn discovered_labels(&self, launch: Launch) -> (Labels, Option<String>) {
        let discovery = self.providers.best(Role::NodeFeatureDiscovery, launch.pool, launch.labels).map(|(it, _)| it);
        let has_pci_label = NVIDIA_PCI_LABELS.iter().any(|key| launch.labels.label(key) == Some("true"));
        let unlabelled = match &discovery {
            _ if launch.labels.label(OPERANDS) == Some("false") => Some(format!("the node has {OPERANDS}=false")),
            Some(Presence::Off(cause)) if !has_pci_label => Some(format!(
                "the GPU Operator serves only nodes that Node Feature Discovery has labelled, and {cause}"
            )),
            _ => None,
        };
        let mut labels = if unlabelled.is_none() { self.providers.operator_labels().clone() } else { Labels::new() };
        if discovery.is_some_and(|presence| !presence.is_off()) {
            labels.extend(NVIDIA_PCI_LABELS.map(|key| (key.to_owned(), "true".to_owned())));
        }
        (labels, unlabelled)
    }

    fn apply_operator(&self, gpus: &mut Supply, launch: Launch, unlabelled: Option<&str>) {
        let running = |style| self.providers.running(Role::Serves(Family::Nvidia, style), launch);
        for (style, presence) in [(Style::Plugin, &mut gpus.plugin), (Style::Dra, &mut gpus.dra)] {
            let is_left_out = *presence != Presence::Runs && running(style).is_some_and(selects_operator_label);
            if let Some(cause) = unlabelled.filter(|_| is_left_out) {
                *presence = Presence::Off(cause.to_owned());
            }
        }
        let is_inferred = running(Style::Plugin).is_some_and(|set| self.providers.is_inferred(set));
        if is_inferred && (&gpus.plugin, &gpus.dra) == (&Presence::Runs, &Presence::Runs) {
            gpus.plugin = Presence::Doubtful("beside the DRA driver, the GPU Operator's plugin is usually off".into());
        }
    }

    fn image_doubt(&self, launch: Launch) -> Option<Cause> {
        let image = Image::of(launch.class, launch.instance_type);
        let fault = image.gpu_fault(&launch.instance_type.facts)?;
        if image.stock == Some(Stock::WithNvidiaDriver) {
            return Some(Cause::new(CauseKind::OldDriverInImage, fault));
        }
        let installer = self.providers.running(Role::DriverInstaller, launch);
        installer
            .is_none_or(|set| self.providers.is_inferred(set))
            .then(|| Cause::new(CauseKind::NoDriverInImage, fault))
    }

    fn built_in(&self, launch: Launch, warnings: &mut Vec<Warning>) -> Option<BuiltIn> {
        self.class_settings(launch).built_in.clone().unwrap_or_else(|cause| {
            let message = format!("the device plugin's settings in userData cannot be read: {cause}");
            warnings.push(warning("EC2NodeClass", launch.pool.class_name(), "UnreadableDeviceSettings", message));
            None
        })
    }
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
    partition.attributes.insert("profile".to_owned(), Attribute::unknown("profile", UnknownKind::String));
    slice.devices.push(partition.into());
    Some(slice)
}

pub(super) fn warning(kind: &'static str, name: &str, reason: &'static str, message: String) -> Warning {
    Warning { object: ObjectRef::cluster(kind, name), reason, message }
}
