//! What each driver offers on a node: ResourceSlices or extended resources.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::mig::{self, Profile};
use super::registration::Host;
use super::{Boot, Driver, GpuLayout, user_data};
use crate::Object;
use crate::hardware::{Accelerator, NvidiaGpu};

const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

#[derive(Default, PartialEq)]
pub(super) struct Offer {
    /// The `spec` of each slice, short of its node and pool.
    pub(super) slices: Vec<Value>,
    pub(super) resources: BTreeMap<&'static str, u64>,
}

pub(super) fn offer(host: &Host, boot: &Boot, drivers: &BTreeSet<Driver>) -> Offer {
    let machine = host.instance.machine();
    let count = machine.accelerators.saturating_sub(boot.missing_gpus);
    let nvidia = machine.nvidia().filter(|_| host.image.has_nvidia_driver);
    let mut offer = Offer::default();
    for driver in drivers {
        match (driver, nvidia, machine.accelerator) {
            (Driver::NvidiaDra, Some(model), _) => offer.slices.extend(gpu_slices(host, boot, model, count)),
            (Driver::NvidiaPlugin, Some(model), _) => {
                let (resource, each) = plugin_resource(host, boot, &model);
                offer.resources.insert(resource, count * each);
            }
            (Driver::AmdPlugin, _, Some(Accelerator::AmdV520)) => offer.resources.extend([("amd.com/gpu", count)]),
            (Driver::NeuronPlugin, _, Some(Accelerator::Neuron { .. })) => {
                offer.resources.extend([("aws.amazon.com/neuron", count), ("aws.amazon.com/neuroncore", 2 * count)]);
            }
            (Driver::EfaDra, ..) => offer.slices.push(efa_slice(host)),
            (Driver::EfaPlugin, ..) => offer.resources.extend([("vpc.amazonaws.com/efa", attached_efas(host))]),
            _ => {}
        }
    }
    if let Some(edit) = boot.edit_slices.as_ref().filter(|_| !drivers.is_empty()) {
        edit(&mut offer.slices);
    }
    offer
}

/// The device plugin's resource, and how much of it one GPU makes.
fn plugin_resource(host: &Host, boot: &Boot, model: &NvidiaGpu) -> (&'static str, u64) {
    let per_gpu = |layout: &GpuLayout| match layout {
        GpuLayout::TimeSliced(replicas) => *replicas,
        GpuLayout::StaticMig(name) => mig::profile(model, name).map_or(1, |profile| profile.starts.len() as u64),
        GpuLayout::Whole | GpuLayout::DynamicMig => 1,
    };
    let Some(plugin) = &host.settings.plugin else { return ("nvidia.com/gpu", per_gpu(&boot.gpu_layout)) };
    let key = format!("{}.{}gb", model.ec2_name.to_lowercase(), model.ec2_memory_mib / 1024);
    let partitions = per_gpu(&GpuLayout::StaticMig(plugin.mig_profiles[key].text("").to_owned()));
    (plugin.resource, partitions * per_gpu(&plugin.sharing))
}

fn gpu_slices(host: &Host, boot: &Boot, model: NvidiaGpu, count: u64) -> Vec<Value> {
    let gpus = (0..count).map(|minor| Gpu { host, boot, model, minor });
    let profiles = mig::profiles(&model);
    let devices: Value = match (&boot.gpu_layout, profiles.last()) {
        (GpuLayout::DynamicMig, Some(whole)) => return gpus.map(|gpu| gpu.dynamic_slice(&profiles, whole)).collect(),
        (GpuLayout::StaticMig(name), Some(_)) => {
            let profile = mig::profile(&model, name).unwrap_or_else(|| panic!("no MIG profile {name}"));
            gpus.flat_map(|gpu| profile.starts.iter().map(move |start| gpu.partition(&profile, *start))).collect()
        }
        // The driver lists GPUs in no particular order.
        _ => gpus.rev().map(|gpu| gpu.whole()).collect(),
    };
    vec![json!({"driver": "gpu.nvidia.com", "devices": devices})]
}

struct Gpu<'a> {
    host: &'a Host,
    boot: &'a Boot,
    model: NvidiaGpu,
    minor: u64,
}

impl Gpu<'_> {
    fn uuid(&self) -> String {
        format!("GPU-{:08x}-0000-4000-8000-{:012x}", self.host.instance.number, self.minor)
    }

    fn whole(&self) -> Value {
        let (model, machine) = (&self.model, self.host.instance.machine());
        let root = match machine.family() {
            _ if machine.name == "g4dn.metal" => 0x10 + self.minor / 2,
            "p4d" | "p4de" | "p5en" => 0x10 + self.minor / 2,
            "g4dn" | "g5" | "g5g" => 0,
            _ => 0x10 + self.minor,
        };
        json!({
            "name": format!("gpu-{}", self.minor),
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": self.uuid()},
                "productName": {"string": model.product},
                "brand": {"string": if model.fraction < 1.0 { "NvidiaVWS" } else { "Nvidia" }},
                "architecture": {"string": model.architecture},
                "cudaComputeCapability": {"version": model.compute_capability},
                "driverVersion": {"version": "580.95.5"},
                "cudaDriverVersion": {"version": "13.0.0"},
                "resource.kubernetes.io/pciBusID": {"string": format!("0000:{root:02x}:{:02x}.0", 0x10 + self.minor)},
                PCIE_ROOT: pcie_root(root),
            },
            "capacity": {"memory": {"value": format!("{}Mi", model.memory_mib)}},
            "taints": self.boot.device_taints.iter().map(|text| user_data::taint(text)).collect::<Value>(),
        })
    }

    fn partition(&self, profile: &Profile, start: u64) -> Value {
        let mut device = self.whole();
        let spelt = profile.name.replace('.', "").replace('+', "-");
        let name = format!("gpu-{}-mig-{spelt}-{}-{start}", self.minor, profile.id);
        device["attributes"]["type"] = json!({"string": "mig"});
        device["attributes"]["profile"] = json!({"string": profile.name});
        device["attributes"]["parentUUID"] = json!({"string": self.uuid()});
        device["attributes"]["uuid"] = json!({"string": format!("MIG-{}-{name}", self.host.instance.number)});
        device["capacity"] = capacities(profile);
        device["name"] = name.into();
        device
    }

    /// Laid out for Kubernetes 1.34, which keeps counters in the slice of their devices.
    fn dynamic_slice(&self, profiles: &[Profile], whole: &Profile) -> Value {
        let set = format!("gpu-{}-counter-set", self.minor);
        let tie = |mut device: Value, profile: &Profile, start: u64| {
            device["capacity"] = capacities(profile);
            device["consumesCounters"] = json!([{"counterSet": set, "counters": counters(profile, start)}]);
            device
        };
        let mut devices = Vec::new();
        // An A100 in MIG mode cannot be used whole.
        if self.model.architecture != "Ampere" {
            devices.push(tie(self.whole(), whole, 0));
        }
        for (profile, start) in profiles.iter().flat_map(|it| it.starts.iter().map(move |start| (it, *start))) {
            let mut device = self.partition(profile, start);
            device["attributes"].as_object_mut().and_then(|attributes| attributes.remove("uuid"));
            devices.push(tie(device, profile, start));
        }
        let shared = json!([{"name": set, "counters": counters(whole, 0)}]);
        json!({"driver": "gpu.nvidia.com", "sharedCounters": shared, "devices": devices})
    }
}

fn capacities(profile: &Profile) -> Value {
    json!({
        "memory": {"value": format!("{}Mi", profile.memory_mib)},
        "multiprocessors": {"value": profile.multiprocessors.to_string()},
        "ofaEngines": {"value": profile.ofa_engines().to_string()},
    })
}

fn counters(profile: &Profile, start: u64) -> Value {
    let mut counters = capacities(profile);
    counters["ofa-engines"] = counters.as_object_mut().and_then(|all| all.remove("ofaEngines")).into();
    for slice in start..start + profile.size {
        counters[format!("memory-slice-{slice}")] = json!({"value": "1"});
    }
    counters
}

fn pcie_root(number: u64) -> Value {
    json!({"string": format!("pci0000:{number:02x}")})
}

pub(super) fn attached_efas(host: &Host) -> u64 {
    let interfaces = host.instance.template.items("/NetworkInterface");
    interfaces.iter().filter(|interface| interface.text("/InterfaceType").starts_with("efa")).count() as u64
}

fn efa_slice(host: &Host) -> Value {
    let machine = host.instance.machine();
    let device = |index: u64| {
        let (root, subsystem) = match machine.family() {
            _ if machine.name == "g4dn.metal" => (0xc2, "efa0"),
            "p4d" | "p4de" => (0x10 + index, "efa0"),
            "p5" | "p5e" => (0x10 + index / 4, "efa1"),
            "p5en" => (0x10 + index / 4, "efa2"),
            "g4dn" | "g5" => (0, "efa0"),
            _ => (0xc0 + index, "efa1"),
        };
        json!({
            "name": format!("pci-0000-{root:02x}-{index:02x}-0"),
            "attributes": {
                "dra.net/pciDevice": {"string": "Elastic Fabric Adapter (EFA)"},
                "dra.net/pciVendor": {"string": "Amazon.com, Inc."},
                "dra.net/pciSubsystem": {"string": subsystem},
                "dra.net/pciAddress": {"string": format!("0000:{root:02x}:{index:02x}.0")},
                "dra.net/rdmaDevice": {"string": format!("rdmap{root}s{index}")},
                "dra.net/rdma": {"bool": machine.name != "g4dn.metal"},
                PCIE_ROOT: pcie_root(root),
            },
        })
    };
    json!({"driver": "dra.net", "devices": (0..attached_efas(host)).map(device).collect::<Value>()})
}
