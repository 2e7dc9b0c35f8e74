//! What a node will have, and how much of it is left for pods.
//!
//! The default reservations are not ours to choose: they predict what the EKS images do.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_api::ec2nodeclass::{
    AmiFamily, BlockDevice, BlockDeviceMapping, EC2NodeClassSpec, InstanceStorePolicy, InterfaceType, Kubelet,
};
use tenon_model::{Quantity, Resources};

use crate::{
    Arch, Computed, ExpressionError, InstanceFacts, Overhead, expressions::Expressions, pod_interfaces,
    user_data::UserData,
};

pub const AMD_GPU: &str = "amd.com/gpu";
pub const EFA: &str = "vpc.amazonaws.com/efa";
/// Asking for it turns Nitro Enclaves on. How much of it a node has is up to its image.
pub const NITRO_SANDBOX: &str = "eks.amazonaws.com/nitro-sandbox";
pub const GAUDI: &str = "habana.ai/gaudi";
pub const NEURON: &str = "aws.amazon.com/neuron";
pub const NEURON_CORE: &str = "aws.amazon.com/neuroncore";
/// Advertised where security groups for pods are turned on, which is also when pods are made to request it.
pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
const DEFAULT_DATA_VOLUME_GIB: i64 = 20;

/// The formulas, for one node class.
pub(crate) struct Sizing<'a> {
    class: &'a EC2NodeClassSpec,
    kubelet: Kubelet,
    reserved_cpus: Option<i64>,
    expressions: Result<Expressions, ExpressionError>,
    family: AmiFamily,
    overhead: Overhead,
    data_volume: i64,
}

impl<'a> Sizing<'a> {
    pub(crate) fn new(class: &'a EC2NodeClassSpec, overhead: Overhead) -> Self {
        let expressions = Expressions::of(&class.kubelet.clone().unwrap_or_default());
        let user_data = UserData::of(class);
        let (reserved_cpus, kubelet) = (user_data.reserved_cpus(), user_data.kubelet);
        Self {
            class,
            kubelet,
            reserved_cpus,
            expressions,
            family: class.family(),
            overhead,
            data_volume: data_volume(class),
        }
    }

    /// The most pods, and the reservations that depend on the type.
    pub(crate) fn settings(&self, facts: &InstanceFacts) -> Result<(i64, Computed), ExpressionError> {
        let expressions = self.expressions.as_ref().map_err(Clone::clone)?;
        let by_addresses = self.interface_pods(facts, self.overhead.reserved_interfaces);
        let stated = match self.kubelet.max_pods {
            Some(IntOrString::Int(pods)) => Some(i64::from(pods)),
            _ => expressions.max_pods(facts, by_addresses)?,
        };
        let per_core = self.kubelet.pods_per_core.filter(|pods| *pods > 0 && self.family != AmiFamily::Bottlerocket);
        let by_cores = per_core.map_or(i64::MAX, |pods| i64::from(pods) * i64::from(facts.vcpus));
        let pods = stated.unwrap_or(by_addresses).max(0).min(by_cores);
        Ok((pods, expressions.reserved(facts, pods)?))
    }

    /// The four basic resources, and branch interfaces.
    pub(crate) fn capacity(&self, facts: &InstanceFacts, pods: i64) -> Resources {
        // Graviton sets 64 MiB aside for contiguous allocations.
        let nominal = i64::from(facts.memory_mib) - if facts.arch == Arch::Arm64 { 64 } else { 0 };
        let memory = nominal.saturating_sub(share(nominal, self.overhead.vm_memory)).clamp(0, i64::from(u32::MAX));
        // The images put only NVMe disks into the array.
        let on_local_disks = self.class.instance_store_policy == Some(InstanceStorePolicy::Raid0) && facts.local_nvme;
        let storage = if on_local_disks { i64::from(facts.local_storage_gb) * 1_000_000_000 } else { self.data_volume };
        let basic = [
            (Resources::CPU, i64::from(facts.vcpus) * 1000),
            (Resources::MEMORY, memory * MIB),
            (Resources::PODS, pods),
            (Resources::EPHEMERAL_STORAGE, storage),
        ];
        basic.into_iter().chain(branch_interfaces(facts)).collect()
    }

    pub(crate) fn allocatable(&self, facts: &InstanceFacts, capacity: &Resources, computed: &Computed) -> Resources {
        let pods = capacity.get(Resources::PODS);
        // Amazon Linux reserves for the pods that the interfaces could hold, whatever `maxPods` says.
        let reserved_for = if self.family == AmiFamily::Bottlerocket { pods } else { self.interface_pods(facts, 0) };
        let left = |name: &'static str, default_reserved: i64, threshold: i64| {
            let kube = amount(&computed.kube_reserved, name).or_else(|| amount(&self.kubelet.kube_reserved, name));
            let system =
                amount(&computed.system_reserved, name).or_else(|| amount(&self.kubelet.system_reserved, name));
            let kept = [kube.unwrap_or(default_reserved), system.unwrap_or(0), threshold];
            (name, kept.into_iter().fold(capacity.get(name), i64::saturating_sub).max(0))
        };
        let (memory, storage) = (capacity.get(Resources::MEMORY), capacity.get(Resources::EPHEMERAL_STORAGE));
        let memory_threshold = self.threshold("memory.available", memory).unwrap_or(100 * MIB);
        let storage_threshold = self.threshold("nodefs.available", storage).unwrap_or_else(|| share(storage, 0.1));
        let unlisted_cpus =
            self.reserved_cpus.map(|cpus| (Resources::CPU, (i64::from(facts.vcpus) - cpus).max(0) * 1000));
        let basic = [
            unlisted_cpus.unwrap_or_else(|| left(Resources::CPU, reserved_millicores(facts.vcpus), 0)),
            left(Resources::MEMORY, reserved_for.saturating_mul(11 * MIB).saturating_add(255 * MIB), memory_threshold),
            left(Resources::EPHEMERAL_STORAGE, GIB, storage_threshold),
            (Resources::PODS, pods),
        ];
        basic.into_iter().chain(branch_interfaces(facts)).collect()
    }

    /// Each interface keeps one address for itself; two more pods run on the host network.
    fn interface_pods(&self, facts: &InstanceFacts, reserved: u32) -> i64 {
        let efa_only = efa_only_cards(self.class).filter(|card| *card == 0).count() as i64;
        let interfaces = i64::from(facts.network.interfaces_per_card) - i64::from(reserved) - efa_only;
        let addresses = i64::from(facts.network.ipv4_per_interface) - 1;
        if interfaces > 0 { interfaces.saturating_mul(addresses).saturating_add(2) } else { 0 }
    }

    fn threshold(&self, signal: &str, capacity: i64) -> Option<i64> {
        let text = self.kubelet.eviction_hard.get(signal)?;
        let Some(percent) = text.strip_suffix('%') else { return Some(text.parse::<Quantity>().ok()?.units()) };
        // To the kubelet, 100% turns the signal off.
        percent.parse().ok().map(|percent: f64| if percent >= 100.0 { 0 } else { share(capacity, percent / 100.0) })
    }
}

fn branch_interfaces(facts: &InstanceFacts) -> Option<(&'static str, i64)> {
    pod_interfaces::count(facts.family(), facts.size()).map(|count| (POD_ENI, count))
}

/// The extended resources that device plugins advertise for this hardware, without sharing.
pub fn devices(facts: &InstanceFacts, class: &EC2NodeClassSpec) -> Resources {
    let gpus = facts.gpus.as_ref().and_then(|gpus| match gpus.manufacturer.as_str() {
        "NVIDIA" => Some((Resources::NVIDIA_GPU, i64::from(gpus.count))),
        "AMD" => Some((AMD_GPU, i64::from(gpus.count))),
        "Habana" => Some((GAUDI, i64::from(gpus.count))),
        _ => None,
    });
    let neuron = facts.accelerators.iter().filter(|accelerators| accelerators.neuron_cores > 0).flat_map(|neuron| {
        let count = i64::from(neuron.count);
        [(NEURON, count), (NEURON_CORE, count.saturating_mul(neuron.logical_cores().into()))]
    });
    let listed = !class.network_interfaces.is_empty();
    let efas = if listed { efa_only_cards(class).count() as i64 } else { i64::from(facts.network.efas) };
    gpus.into_iter().chain(neuron).chain([(EFA, efas)]).filter(|(_, count)| *count > 0).collect()
}

/// The volumes that a node gets: the class's, else its family's.
pub fn volumes(class: &EC2NodeClassSpec) -> Vec<BlockDeviceMapping> {
    if !class.block_device_mappings.is_empty() {
        return class.block_device_mappings.clone();
    }
    let gp3 = |&(device, gib): &(&str, i64)| BlockDeviceMapping {
        device_name: Some(device.to_owned()),
        root_volume: None,
        ebs: Some(BlockDevice {
            encrypted: Some(true),
            volume_size: Some(format!("{gib}Gi")),
            volume_type: Some("gp3".to_owned()),
            ..BlockDevice::default()
        }),
    };
    default_volumes(class.family()).iter().map(gp3).collect()
}

/// Devices and their GiB. The last one holds the kubelet's data.
fn default_volumes(family: AmiFamily) -> &'static [(&'static str, i64)] {
    match family {
        AmiFamily::AL2 | AmiFamily::AL2023 => &[("/dev/xvda", DEFAULT_DATA_VOLUME_GIB)],
        AmiFamily::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", DEFAULT_DATA_VOLUME_GIB)],
        _ => &[],
    }
}

fn data_volume(class: &EC2NodeClassSpec) -> i64 {
    let mappings = &class.block_device_mappings;
    let root = mappings.iter().find(|mapping| mapping.root_volume == Some(true));
    let data = match default_volumes(class.family()).last() {
        Some((device, _)) => mappings.iter().find(|mapping| mapping.device_name.as_deref() == Some(device)),
        None => mappings.last(),
    };
    let size = |mapping: &BlockDeviceMapping| mapping.ebs.as_ref()?.volume_size.as_ref()?.parse::<Quantity>().ok();
    root.into_iter().chain(data).find_map(size).map_or(DEFAULT_DATA_VOLUME_GIB * GIB, Quantity::units)
}

pub(crate) fn efa_only_cards(class: &EC2NodeClassSpec) -> impl Iterator<Item = i32> {
    let efa_only = class.network_interfaces.iter().filter(|listed| listed.interface_type == InterfaceType::EfaOnly);
    efa_only.map(|listed| listed.network_card_index)
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_millicores(vcpus: u32) -> i64 {
    let cores = |from: u32, to: u32| i64::from(vcpus.clamp(from, to) - from);
    cores(0, 1) * 60 + cores(1, 2) * 10 + cores(2, 4) * 5 + cores(4, u32::MAX) * 5 / 2
}

fn amount(reserved: &BTreeMap<String, String>, name: &str) -> Option<i64> {
    let quantity: Quantity = reserved.get(name)?.parse().ok()?;
    Some(if name == Resources::CPU { quantity.millis() } else { quantity.units() })
}

fn share(total: i64, fraction: f64) -> i64 {
    (total as f64 * fraction).ceil() as i64
}
