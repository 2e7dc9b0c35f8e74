//! What EC2 says about the hardware of an instance type. The same in every region.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The hardware of one instance type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InstanceFacts {
    /// Such as `g5.xlarge`.
    pub name: String,
    pub arch: Arch,
    pub vcpus: u32,
    /// As sold. The kernel sees less.
    pub memory_mib: u32,
    /// As EC2 spells it: `Intel`, `AMD`, `AWS`.
    pub cpu_manufacturer: String,
    pub clock_mhz: Option<u32>,
    /// `nitro` or `xen`; empty on bare metal.
    pub hypervisor: String,
    pub gpus: Option<Gpus>,
    pub accelerators: Option<Accelerators>,
    pub network: Network,
    /// All local disks together, in decimal GB.
    pub local_storage_gb: u32,
    pub local_nvme: bool,
    /// Peak, and only where EBS optimization is on by default.
    pub ebs_mbps: Option<u32>,
    pub spot: bool,
    pub enclaves: bool,
    pub nested_virtualization: bool,
    pub placement_strategies: Vec<PlacementStrategy>,
}

impl InstanceFacts {
    /// The text before the dot: `p6-b200`.
    pub fn family(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(family, _)| family)
    }

    /// The text after the dot: `48xlarge`.
    pub fn size(&self) -> &str {
        self.name.split_once('.').map_or("", |(_, size)| size)
    }

    pub fn is_metal(&self) -> bool {
        self.size().starts_with("metal")
    }

    /// Has a GPU, part of one, or another accelerator.
    pub fn is_accelerated(&self) -> bool {
        self.gpus.is_some() || self.accelerators.is_some()
    }

    /// EC2 lists no accelerators for trn2u, and lists those of trn3 as GPUs.
    pub(crate) fn with_neuron_devices(mut self) -> Self {
        let chips = match &self.gpus {
            Some(gpus) if gpus.name.starts_with("Trainium") => Some((gpus.name.clone(), gpus.count, gpus.memory_mib)),
            _ => (self.name == "trn2u.48xlarge").then(|| ("Trainium2".to_owned(), 16, 96 << 10)),
        };
        self.accelerators = self.accelerators.take().or(chips.map(|(name, count, memory_mib)| Accelerators {
            manufacturer: "AWS".to_owned(),
            name,
            count,
            memory_mib,
            neuron_cores: 8,
        }));
        self
    }

    pub fn nvidia_gpus(&self) -> Option<&Gpus> {
        self.gpus.as_ref().filter(|gpus| gpus.manufacturer == "NVIDIA")
    }
}

/// A processor architecture, named as Kubernetes names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl Arch {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The GPUs of a type, all of one model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpus {
    /// As EC2 spells it: `NVIDIA`, `AMD`, `Habana`.
    pub manufacturer: String,
    /// As EC2 spells it: `A10G`, `RTX PRO Server 6000`.
    pub name: String,
    /// Devices that the operating system sees. A fraction of a GPU is one device.
    pub count: u32,
    /// Of one device, by EC2's figure, which is not the driver's.
    pub memory_mib: u32,
    /// `Some(8)` if the device is an eighth of a GPU.
    pub fraction: Option<u32>,
}

/// Accelerators other than GPUs: Inferentia, Trainium, Qualcomm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accelerators {
    /// As EC2 spells it: `AWS`, `Qualcomm`.
    pub manufacturer: String,
    /// As EC2 spells it: `Inferentia2`.
    pub name: String,
    pub count: u32,
    /// Of one device.
    pub memory_mib: u32,
    /// Cores of one device; 0 unless it is a Neuron device.
    pub neuron_cores: u32,
}

impl Accelerators {
    /// The cores of one device as the device plugin counts them. From Trainium2 on, it pairs them by default.
    pub fn logical_cores(&self) -> u32 {
        let pairs_cores = self.name.strip_prefix("Trainium").is_some_and(|generation| !generation.is_empty());
        if pairs_cores { self.neuron_cores / 2 } else { self.neuron_cores }
    }
}

/// Network cards and what they hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Baseline, not burst.
    pub bandwidth_mbps: Option<u32>,
    pub cards: u32,
    /// Interfaces that the first card takes. Pods get their addresses from that card alone.
    pub interfaces_per_card: u32,
    pub ipv4_per_interface: u32,
    /// The most EFA interfaces, one to a card.
    pub efas: u32,
    /// The first card that takes an EFA: not card 0 on every type.
    pub first_efa_card: u32,
    /// What EC2 reports of each card, by index. Empty in the built-in table, and on types with one card.
    pub reported_cards: Vec<NetworkCard>,
    pub ena: bool,
    pub encryption_in_transit: bool,
}

impl Network {
    /// A card that EC2 has not reported is taken to be like the first.
    pub fn card(&self, index: u32) -> Option<NetworkCard> {
        let efa = self.efas > 0 && index >= self.first_efa_card;
        let assumed = NetworkCard { interfaces: self.interfaces_per_card, plain: true, efa, efa_only: efa };
        (index < self.cards).then(|| self.reported_cards.get(index as usize).copied().unwrap_or(assumed))
    }
}

/// How many interfaces a network card takes, and of which types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkCard {
    pub interfaces: u32,
    pub plain: bool,
    pub efa: bool,
    pub efa_only: bool,
}

/// How a placement group arranges its instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlacementStrategy {
    Cluster,
    Partition,
    Spread,
}

impl PlacementStrategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Partition => "partition",
            Self::Spread => "spread",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        [Self::Cluster, Self::Partition, Self::Spread].into_iter().find(|strategy| strategy.as_str() == name)
    }
}
