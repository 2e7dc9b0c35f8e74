//! From EC2's description of an instance type to the catalog's.

use aws_sdk_ec2::types::{
    ArchitectureType, EbsOptimizedSupport, EnaSupport, EphemeralNvmeSupport, GpuDeviceInfo, InstanceTypeInfo,
    NetworkCardInfo,
    NetworkCardInterfaceType::{Efa, EfaOnly, Interface},
    NetworkInfo, NitroEnclavesSupport, SupportedAdditionalProcessorFeature, UsageClassType,
};
use tenon_catalog::{Accelerators, Arch, Gpus, InstanceFacts, Network, NetworkCard, PlacementStrategy};

use crate::call::count;

/// `None` for a type that runs no Linux node, such as a Mac.
pub(crate) fn convert(info: &InstanceTypeInfo) -> Option<InstanceFacts> {
    let processor = info.processor_info()?;
    let arch = processor.supported_architectures().iter().find_map(|arch| match arch {
        ArchitectureType::X8664 => Some(Arch::Amd64),
        ArchitectureType::Arm64 => Some(Arch::Arm64),
        _ => None,
    })?;
    let disks = info.instance_storage_info();
    let ebs = info.ebs_info().filter(|ebs| ebs.ebs_optimized_support() == Some(&EbsOptimizedSupport::Default));
    let strategies = info.placement_group_info().into_iter().flat_map(|group| group.supported_strategies());
    let mut placement_strategies: Vec<_> = strategies.filter_map(|s| PlacementStrategy::parse(s.as_str())).collect();
    placement_strategies.sort();
    Some(InstanceFacts {
        name: info.instance_type()?.as_str().to_owned(),
        arch,
        vcpus: count(info.v_cpu_info()?.default_v_cpus()),
        memory_mib: count(info.memory_info()?.size_in_mib()),
        cpu_manufacturer: processor.manufacturer().unwrap_or_default().to_owned(),
        clock_mhz: processor.sustained_clock_speed_in_ghz().map(thousandfold),
        hypervisor: info.hypervisor().map(|hypervisor| hypervisor.as_str().to_owned()).unwrap_or_default(),
        gpus: info.gpu_info().and_then(|gpus| gpus.gpus().first()).map(gpus),
        accelerators: neuron(info).or_else(|| inference(info)),
        network: info.network_info().map(network).unwrap_or_default(),
        local_storage_gb: count(disks.and_then(|disks| disks.total_size_in_gb())),
        local_nvme: disks.and_then(|d| d.nvme_support()).is_some_and(|nvme| *nvme != EphemeralNvmeSupport::Unsupported),
        ebs_mbps: ebs.and_then(|ebs| ebs.ebs_optimized_info()).map(|ebs| count(ebs.maximum_bandwidth_in_mbps())),
        spot: info.supported_usage_classes().contains(&UsageClassType::Spot),
        enclaves: info.nitro_enclaves_support() == Some(&NitroEnclavesSupport::Supported),
        nested_virtualization: (processor.supported_features())
            .contains(&SupportedAdditionalProcessorFeature::NestedVirtualization),
        placement_strategies,
    })
}

/// EC2 counts a fraction of a GPU as none.
fn gpus(gpu: &GpuDeviceInfo) -> Gpus {
    let whole = count(gpu.count());
    let parts = gpu.gpu_partition_size().filter(|size| *size > 0.0).map_or(1, |size| size.recip().round() as u32);
    Gpus {
        manufacturer: gpu.manufacturer().unwrap_or_default().to_owned(),
        name: gpu.name().unwrap_or_default().to_owned(),
        count: if whole == 0 { count(gpu.logical_gpu_count()).max(1) } else { whole },
        memory_mib: count(gpu.memory_info().and_then(|memory| memory.size_in_mib())),
        fraction: (whole == 0).then_some(parts),
    }
}

fn neuron(info: &InstanceTypeInfo) -> Option<Accelerators> {
    let device = info.neuron_info()?.neuron_devices().first()?;
    Some(Accelerators {
        manufacturer: "AWS".to_owned(),
        name: device.name()?.to_owned(),
        count: count(device.count()),
        memory_mib: count(device.memory_info().and_then(|memory| memory.size_in_mib())),
        neuron_cores: count(device.core_info().and_then(|cores| cores.count())),
    })
}

fn inference(info: &InstanceTypeInfo) -> Option<Accelerators> {
    let device = info.inference_accelerator_info()?.accelerators().first()?;
    Some(Accelerators {
        manufacturer: device.manufacturer()?.to_owned(),
        name: device.name()?.to_owned(),
        count: count(device.count()),
        memory_mib: count(device.memory_info().and_then(|memory| memory.size_in_mib())),
        neuron_cores: 0,
    })
}

fn network(info: &NetworkInfo) -> Network {
    let cards = info.network_cards();
    let first = cards.iter().find(|card| card.network_card_index() == info.default_network_card_index());
    let takes_efa = cards.iter().filter(|card| card.interface_types().iter().any(|kind| matches!(kind, Efa | EfaOnly)));
    // Cards can add up to more than the instance gets, so a firm figure (not "Up to ...") comes first.
    let firm = info.network_performance().and_then(|words| words.strip_suffix(" Gigabit")?.parse().ok());
    let gigabits = firm.unwrap_or_else(|| cards.iter().filter_map(|card| card.baseline_bandwidth_in_gbps()).sum());
    Network {
        bandwidth_mbps: Some(thousandfold(gigabits)).filter(|mbps| *mbps > 0),
        cards: count(Some(cards.len())).max(1),
        interfaces_per_card: count(first.map_or(info.maximum_network_interfaces(), |c| c.maximum_network_interfaces())),
        ipv4_per_interface: count(info.ipv4_addresses_per_interface()),
        efas: count(info.efa_info().and_then(|efa| efa.maximum_efa_interfaces())),
        first_efa_card: count(takes_efa.filter_map(|card| card.network_card_index()).min()),
        reported_cards: if cards.len() > 1 { reported_cards(cards) } else { Vec::new() },
        ena: info.ena_support().is_some_and(|ena| *ena != EnaSupport::Unsupported),
        encryption_in_transit: info.encryption_in_transit_supported().unwrap_or_default(),
    }
}

/// A card that names no types of interface is taken to accept all.
fn reported_cards(cards: &[NetworkCardInfo]) -> Vec<NetworkCard> {
    let mut by_index: Vec<_> = cards.iter().collect();
    by_index.sort_by_key(|card| card.network_card_index());
    let convert = |card: &NetworkCardInfo| {
        let takes = |kind| card.interface_types().is_empty() || card.interface_types().contains(&kind);
        let interfaces = count(card.maximum_network_interfaces());
        NetworkCard { interfaces, plain: takes(Interface), efa: takes(Efa), efa_only: takes(EfaOnly) }
    };
    by_index.into_iter().map(convert).collect()
}

fn thousandfold(figure: f64) -> u32 {
    (figure * 1000.0).round() as u32
}
