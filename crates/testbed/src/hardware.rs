//! The machines that the simulated region rents out. These figures are the test bed's own: if it
//! read the product's catalog, a wrong prediction could never fail a test.

use std::sync::LazyLock;

#[derive(Debug)]
pub(crate) struct Machine {
    pub(crate) name: &'static str,
    pub(crate) cpu_maker: &'static str,
    pub(crate) vcpus: u64,
    pub(crate) memory_mib: u64,
    pub(crate) nvme_gb: u64,
    pub(crate) network_cards: u64,
    pub(crate) interfaces_per_card: u64,
    pub(crate) addresses_per_interface: u64,
    pub(crate) efas: u64,
    pub(crate) accelerator: Option<Accelerator>,
    pub(crate) accelerators: u64,
    /// Types sold only as Capacity Blocks have none.
    pub(crate) price: Option<f64>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Accelerator {
    Nvidia(NvidiaGpu),
    AmdV520,
    Neuron { name: &'static str },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct NvidiaGpu {
    pub(crate) ec2_name: &'static str,
    pub(crate) ec2_memory_mib: u64,
    pub(crate) product: &'static str,
    pub(crate) architecture: &'static str,
    pub(crate) compute_capability: &'static str,
    /// What the driver reports.
    pub(crate) memory_mib: u64,
    /// The share of a physical GPU, below 1 for a virtual one.
    pub(crate) fraction: f64,
}

pub(crate) static MACHINES: LazyLock<Vec<Machine>> = LazyLock::new(|| {
    let rows = include_str!("../fixtures/instance-types.txt").lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| Machine::parse(row).unwrap_or_else(|| panic!("bad instance type fixture: {row}"))).collect()
});

impl Machine {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        MACHINES.iter().find(|machine| machine.name == name)
    }

    pub(crate) fn family(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// As EC2 spells it.
    /// An enclave takes whole cores, and the host keeps one.
    pub(crate) fn has_enclaves(&self) -> bool {
        self.vcpus >= 4 && !self.name.starts_with('t') && !self.name.ends_with(".metal")
    }

    pub(crate) fn architecture(&self) -> &'static str {
        if self.cpu_maker == "AWS" { "arm64" } else { "x86_64" }
    }

    pub(crate) fn nvidia(&self) -> Option<NvidiaGpu> {
        match self.accelerator? {
            Accelerator::Nvidia(gpu) => Some(gpu),
            _ => None,
        }
    }

    /// The families that share one vCPU quota.
    pub(crate) fn quota_group(&self) -> &'static str {
        let groups = [("g", "G"), ("p", "P"), ("inf", "Inf"), ("trn", "Trn")];
        groups.into_iter().find(|(prefix, _)| self.name.starts_with(prefix)).map_or("Standard", |(_, group)| group)
    }

    fn parse(row: &'static str) -> Option<Self> {
        let mut cells = row.split(' ');
        Some(Self {
            name: cells.next()?,
            cpu_maker: cells.next()?,
            vcpus: cells.next()?.parse().ok()?,
            memory_mib: cells.next()?.parse().ok()?,
            nvme_gb: cells.next()?.parse().ok()?,
            network_cards: cells.next()?.parse().ok()?,
            interfaces_per_card: cells.next()?.parse().ok()?,
            addresses_per_interface: cells.next()?.parse().ok()?,
            efas: cells.next()?.parse().ok()?,
            accelerator: accelerator(cells.next()?),
            accelerators: cells.next()?.parse().ok()?,
            price: cells.next()?.parse().ok(),
        })
    }
}

fn accelerator(key: &str) -> Option<Accelerator> {
    let (ec2_name, ec2_memory_mib, product, architecture, compute_capability, memory_mib, fraction) = match key {
        "t4" => ("T4", 16384, "Tesla T4", "Turing", "7.5.0", 15360, 1.0),
        "t4g" => ("T4g", 16384, "NVIDIA T4G", "Turing", "7.5.0", 15360, 1.0),
        "a10g" => ("A10G", 22888, "NVIDIA A10G", "Ampere", "8.6.0", 23028, 1.0),
        "l4" => ("L4", 22888, "NVIDIA L4", "Ada Lovelace", "8.9.0", 23034, 1.0),
        "l4-3q" => ("L4", 2861, "NVIDIA L4-3Q", "Ada Lovelace", "8.9.0", 3072, 0.125),
        "l4-6q" => ("L4", 5722, "NVIDIA L4-6Q", "Ada Lovelace", "8.9.0", 6144, 0.25),
        "l4-12q" => ("L4", 11444, "NVIDIA L4-12Q", "Ada Lovelace", "8.9.0", 12288, 0.5),
        "l40s" => ("L40S", 45776, "NVIDIA L40S", "Ada Lovelace", "8.9.0", 46068, 1.0),
        "a100-40" => ("A100", 40960, "NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", 40960, 1.0),
        "a100-80" => ("A100", 81920, "NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", 81920, 1.0),
        "h100" => ("H100", 81920, "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81559, 1.0),
        "h200" => ("H200", 144384, "NVIDIA H200", "Hopper", "9.0.0", 143771, 1.0),
        "radeon-pro-v520" => return Some(Accelerator::AmdV520),
        "inferentia2" => return Some(Accelerator::Neuron { name: "Inferentia2" }),
        "trainium" => return Some(Accelerator::Neuron { name: "Trainium" }),
        _ => return None,
    };
    let gpu = NvidiaGpu { ec2_name, ec2_memory_mib, product, architecture, compute_capability, memory_mib, fraction };
    Some(Accelerator::Nvidia(gpu))
}
