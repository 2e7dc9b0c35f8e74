//! AWS's own devices: the Elastic Fabric Adapter and Neuron.

use tenon_api::ec2nodeclass::EC2NodeClassSpec;
use tenon_model::device::{Attribute, Device, ResourceSliceTemplate, UnknownKind};

use super::{device, pcie};
use crate::InstanceFacts;
use crate::capacity::efa_only_cards;

pub const EFA_DRIVER: &str = "dra.net";
pub const NEURON_DRIVER: &str = "neuron.aws.com";

const EFA_DEVICE: &str = "Elastic Fabric Adapter (EFA)";

/// The driver lists ordinary interfaces too, unless it is told not to.
pub fn is_efa(device: &Device) -> bool {
    matches!(device.attribute(EFA_DRIVER, EFA_DRIVER, "pciDevice"), Some(Attribute::String(name)) if name == EFA_DEVICE)
}

/// The EFAs that the class lists, or else all that the type takes, which a launch attaches when a pod needs one.
pub fn efa(facts: &InstanceFacts, class: &EC2NodeClassSpec) -> Option<ResourceSliceTemplate> {
    let attached: Vec<u32> = if class.network_interfaces.is_empty() {
        (0..facts.network.efas).collect()
    } else {
        let numbers = efa_only_cards(class)
            .filter_map(|card| u32::try_from(card).ok()?.checked_sub(facts.network.first_efa_card));
        numbers.filter(|number| *number < facts.network.efas).collect()
    };
    let subsystem = match facts.family() {
        "g4dn" | "g5" | "p3dn" | "p4d" | "p4de" => "efa0".into(),
        "g6" | "gr6" | "g6e" | "p5" | "p5e" => "efa1".into(),
        "p5en" => "efa2".into(),
        "p6-b200" | "p6-b300" => "efa3".into(),
        _ => Attribute::unknown("node", UnknownKind::String),
    };
    let adapter = |number: u32| {
        let (name, root) = (format!("efa-{number}"), pcie::efa_root(facts, number));
        let numa = match &root {
            Attribute::Unknown(root) => root.group.clone(),
            _ => name.clone(),
        };
        let mut adapter = device(
            name.clone(),
            [
                ("dra.net/pciDevice", EFA_DEVICE.into()),
                ("dra.net/pciVendor", "Amazon.com, Inc.".into()),
                ("dra.net/pciSubsystem", subsystem.clone()),
                ("dra.net/pciAddress", Attribute::unknown(&name, UnknownKind::String)),
                ("dra.net/rdmaDevice", Attribute::unknown(&name, UnknownKind::String)),
                ("dra.net/rdma", Attribute::Bool(facts.name != "g4dn.metal")),
                ("dra.net/numaNode", Attribute::unknown(numa, UnknownKind::Int)),
                (pcie::ROOT, root),
            ],
        );
        let nearest = u64::from(number) * u64::from(neuron_count(facts)) / u64::from(facts.network.efas);
        adapter.attributes.extend(device_groups(facts, u32::try_from(nearest).unwrap_or_default()));
        adapter
    };
    (!attached.is_empty()).then(|| ResourceSliceTemplate::new(EFA_DRIVER, attached.into_iter().map(adapter)))
}

pub fn neuron(facts: &InstanceFacts) -> Option<ResourceSliceTemplate> {
    let count = neuron_count(facts);
    let ultra_server = facts.family().ends_with('u');
    let chip = |id: u32| {
        let mut chip = device(
            format!("neurondevice{id}"),
            [
                ("deviceId", Attribute::Int(id.into())),
                ("instanceType", facts.name.as_str().into()),
                (
                    "resourceType",
                    if ultra_server { Attribute::unknown("node", UnknownKind::String) } else { "neuron_device".into() },
                ),
                ("neuronDriverVersion", Attribute::unknown("node", UnknownKind::String)),
                ("draDriverVersion", Attribute::unknown("node", UnknownKind::Version)),
                ("networkNodeLayer1", Attribute::unique("layer-1", "")),
                ("networkNodeLayer2", Attribute::unique("layer-2", "")),
                ("networkNodeLayer3", Attribute::unique("layer-3", "")),
            ],
        );
        let meshed = count > 1 && facts.family().starts_with("trn") && !ultra_server;
        let topology = [("topology_x", 1), ("topology_y", 1), ("topology4_id", 4), ("topology8_id", 8)];
        for (name, size) in topology.into_iter().filter(|(_, size)| meshed && *size <= count) {
            chip.attributes
                .insert(name.to_owned(), Attribute::unknown(format!("{name}-{}", id / size), UnknownKind::Int));
        }
        chip.attributes.extend(device_groups(facts, id));
        chip
    };
    (count > 0).then(|| ResourceSliceTemplate::new(NEURON_DRIVER, (0..count).map(chip)))
}

fn neuron_count(facts: &InstanceFacts) -> u32 {
    facts.accelerators.as_ref().filter(|chips| chips.neuron_cores > 0).map_or(0, |chips| chips.count)
}

/// The connected groups that a Neuron device, or an EFA beside it, belongs to.
fn device_groups(facts: &InstanceFacts, chip: u32) -> impl Iterator<Item = (String, Attribute)> {
    let count = if facts.network.efas > 0 { neuron_count(facts) } else { 0 };
    [1, 4, 8, 16].into_iter().filter(move |size| *size <= count).map(move |size| {
        (
            format!("resource.aws.com/devicegroup{size}_id"),
            Attribute::unique(format!("group{size}-{}", chip / size), ""),
        )
    })
}
