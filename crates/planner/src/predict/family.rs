//! The kinds of hardware that we know by name, and the programs that serve them.

use tenon_catalog::capacity::{AMD_GPU, EFA, GAUDI, NEURON};
use tenon_catalog::devices::nvidia::{COMPUTE_DOMAIN_DRIVER, GPU_DRIVER};
use tenon_catalog::devices::{EFA_DRIVER, NEURON_DRIVER};
use tenon_model::{DaemonSet, Program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Nvidia,
    ComputeDomain,
    Neuron,
    Amd,
    Gaudi,
    Efa,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Plugin,
    Dra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Serves(Family, Style),
    NodeFeatureDiscovery,
    GpuFeatureDiscovery,
    MigManager,
    /// Installs NVIDIA's kernel driver on an image that lacks it.
    DriverInstaller,
    /// A device plugin, a DRA driver or a labeller that we have no table for.
    OtherPlugin,
    OtherDriver,
    OtherLabeller,
}

impl Family {
    pub(super) const ALL: [Self; 6] =
        [Self::Nvidia, Self::ComputeDomain, Self::Neuron, Self::Amd, Self::Gaudi, Self::Efa];

    pub(super) fn driver(self) -> Option<&'static str> {
        match self {
            Self::Nvidia => Some(GPU_DRIVER),
            Self::ComputeDomain => Some(COMPUTE_DOMAIN_DRIVER),
            Self::Neuron => Some(NEURON_DRIVER),
            Self::Amd => Some("gpu.amd.com"),
            Self::Gaudi => None,
            Self::Efa => Some(EFA_DRIVER),
        }
    }

    pub(super) fn owns(self, resource: &str) -> bool {
        match self {
            Self::Nvidia => resource.starts_with("nvidia.com/"),
            Self::ComputeDomain => false,
            Self::Neuron => resource.starts_with(NEURON),
            Self::Amd => resource == AMD_GPU,
            Self::Gaudi => resource == GAUDI,
            Self::Efa => resource == EFA,
        }
    }

    pub(super) fn of_resource(resource: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.owns(resource))
    }

    pub(super) fn of_driver(driver: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.driver() == Some(driver))
    }

    /// Stored in lessons.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::ComputeDomain => "NVIDIA compute domain",
            Self::Neuron => "Neuron",
            Self::Amd => "AMD",
            Self::Gaudi => "Gaudi",
            Self::Efa => "EFA",
        }
    }

    /// As in "the NVIDIA device plugin".
    pub(super) fn program(self, style: Style) -> String {
        format!("the {} {}", self.name(), if style == Style::Dra { "DRA driver" } else { "device plugin" })
    }
}

impl Role {
    /// Whether our tables say what such a program adds to a node.
    pub(super) fn has_table(self) -> bool {
        matches!(self, Self::Serves(..) | Self::NodeFeatureDiscovery | Self::GpuFeatureDiscovery)
    }
}

/// Tells from names, images and commands what a DaemonSet runs. A mirrored image keeps its last path segment.
pub(super) fn roles(set: &DaemonSet) -> Vec<Role> {
    let words = |program: &Program| [&[program.name.clone(), program.image.clone()], &program.words[..]].concat();
    let programs = set.containers.iter().flat_map(words).collect::<Vec<_>>().join(" ");
    let text = format!("{} {programs}", set.key.name).to_ascii_lowercase().replace('_', "-");
    let known = known_roles(set, &text);
    if known.is_empty() { other_role(set, &text).into_iter().collect() } else { known }
}

fn other_role(set: &DaemonSet, text: &str) -> Option<Role> {
    let is_named = |parts: &[&str]| parts.iter().any(|part| set.key.name.contains(part));
    let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    let mut host_paths = set.spec.volumes.iter().flatten().filter_map(|volume| volume.host_path.as_ref());
    match () {
        () if has(&["mig-manager"]) => Some(Role::MigManager),
        () if is_named(&["mps-control-daemon", "compute-domain-daemon", "validator"]) => None,
        () if has(&["nvidia-driver-daemonset", "nvidia/driver", "nvidia-driver-installer"]) => {
            Some(Role::DriverInstaller)
        }
        () if has(&["labeller", "labeler"]) || is_named(&["label"]) => Some(Role::OtherLabeller),
        () if has(&["dra-driver", "dra-plugin", "dra-example", "kubelet-plugin", "kubeletplugin"]) => {
            Some(Role::OtherDriver)
        }
        () if has(&["device-plugin"]) || host_paths.any(|it| it.path.contains("device-plugins")) => {
            Some(Role::OtherPlugin)
        }
        () => None,
    }
}

fn known_roles(set: &DaemonSet, text: &str) -> Vec<Role> {
    let has = |part: &str| text.contains(part);
    let serves = |family, style| vec![Role::Serves(family, style)];
    let dra = has("dra-driver") || has("dra-plugin") || has("kubelet-plugin");
    let plugin = has("device-plugin");
    // The vendors ship their helpers in the images of their plugins, so these go first.
    if has("gpu-feature-discovery") {
        let also_plugin = set.key.name.contains("device-plugin") && !set.key.name.contains("feature-discovery");
        let also_plugin = (also_plugin && set.containers.iter().any(|one| one.name.contains("device-plugin")))
            .then_some(Role::Serves(Family::Nvidia, Style::Plugin));
        return [Role::GpuFeatureDiscovery].into_iter().chain(also_plugin).collect();
    }
    if has("nfd-worker") || has("node-feature-discovery") && !has("topology-updater") {
        return vec![Role::NodeFeatureDiscovery];
    }
    if ["mps-control-daemon", "compute-domain-daemon", "labeller", "validator"]
        .iter()
        .any(|helper| set.key.name.contains(helper))
        || set.containers.iter().any(|one| one.name == "compute-domain-daemon")
    {
        return Vec::new();
    }
    let style = if dra { Style::Dra } else { Style::Plugin };
    match () {
        () if has("dranet") => serves(Family::Efa, Style::Dra),
        () if !dra && !plugin => Vec::new(),
        () if has("efa-") || has("-efa") => serves(Family::Efa, style),
        () if has("neuron") => serves(Family::Neuron, style),
        () if has("rocm") || has("amdgpu") || has("amd-gpu") => serves(Family::Amd, style),
        () if has("habana") || has("gaudi") => serves(Family::Gaudi, style),
        () if has("sandbox") || has("rdma") || has("sriov") => Vec::new(),
        () if dra && (has("nvidia") || has("dra-driver-gpu")) => nvidia_drivers(set, text),
        () if has("nvidia") => serves(Family::Nvidia, Style::Plugin),
        () => Vec::new(),
    }
}

/// NVIDIA's DaemonSet has a container for GPUs, one for compute domains, or both.
fn nvidia_drivers(set: &DaemonSet, text: &str) -> Vec<Role> {
    let runs = |container: &str, command: &str| {
        set.containers.iter().any(|one| one.name == container || one.words.iter().any(|word| word.contains(command)))
    };
    let domains = runs("compute-domains", "compute-domain-kubelet-plugin");
    let gpus = runs("gpus", "gpu-kubelet-plugin") || !domains && !text.contains("compute-domain");
    let families = [(gpus, Family::Nvidia), (domains, Family::ComputeDomain)];
    families.into_iter().filter(|(runs, _)| *runs).map(|(_, family)| Role::Serves(family, Style::Dra)).collect()
}
