//! Instance types, where they are offered, and their spot prices.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::interfaces::cards;
use crate::Object;
use crate::aws::account::{Account, NetworkCard, REGION, ZONES, zone_id};
use crate::aws::wire::{Listing, Reply};
use crate::hardware::{Accelerator, MACHINES, Machine};

const TYPES: Listing = Listing {
    element: "instanceTypeSet",
    filters: &[
        ("instance-type", "/instanceType"),
        ("supported-virtualization-type", "/supportedVirtualizationTypes/0"),
        ("processor-info.supported-architecture", "/processorInfo/supportedArchitectures/0"),
    ],
    lookups: &[("/InstanceType", "/instanceType", "InvalidInstanceType")],
    page_sizes: 5..=100,
};

const OFFERINGS: Listing = Listing {
    element: "instanceTypeOfferingSet",
    filters: &[("instance-type", "/instanceType"), ("location", "/location")],
    lookups: &[],
    page_sizes: 5..=1000,
};

const SPOT_PRICES: Listing = Listing {
    element: "spotPriceHistorySet",
    filters: &[("instance-type", "/instanceType"), ("product-description", "/productDescription")],
    lookups: &[],
    page_sizes: 1..=usize::MAX,
};

pub(super) fn describe(account: &Account, request: &Value) -> Reply {
    TYPES.answer(request, MACHINES.iter().map(|machine| instance_type(machine, &cards(account, machine))))
}

pub(super) fn offerings(request: &Value) -> Reply {
    let (kind, locations) = match request.text("/LocationType") {
        kind @ "availability-zone" => (kind, ZONES.to_vec()),
        kind @ "availability-zone-id" => (kind, ZONES.map(zone_id).to_vec()),
        _ => ("region", vec![REGION]),
    };
    let offering = |name, location| json!({"instanceType": name, "locationType": kind, "location": location});
    let all = MACHINES.iter().flat_map(|machine| locations.iter().map(|location| offering(machine.name, *location)));
    OFFERINGS.answer(request, all)
}

pub(super) fn spot_prices(account: &Account, request: &Value) -> Reply {
    let now = Timestamp::now();
    let record = |machine: &Machine, zone, at: Timestamp, factor: f64| {
        Some(json!({
            "instanceType": machine.name, "availabilityZone": zone, "availabilityZoneId": zone_id(zone),
            "productDescription": "Linux/UNIX", "timestamp": at.to_string(),
            "spotPrice": format!("{:.6}", factor * account.spot_price(machine, zone)?),
        }))
    };
    // The price that held before the last change is listed too, and in no promised order.
    let earlier = MACHINES.iter().map(|machine| record(machine, ZONES[0], now - SignedDuration::from_mins(1), 2.0));
    let current = MACHINES.iter().flat_map(|machine| ZONES.map(|zone| record(machine, zone, now, 1.0)));
    SPOT_PRICES.answer(request, earlier.chain(current).flatten())
}

fn instance_type(machine: &Machine, cards: &[NetworkCard]) -> Value {
    let is_metal = machine.name.ends_with(".metal");
    let card = |(index, card): (usize, &NetworkCard)| json!({"networkCardIndex": index, "maximumNetworkInterfaces": card.interfaces, "interfaceTypeSet": card.types});
    let mut info = json!({
        "instanceType": machine.name, "currentGeneration": true, "bareMetal": is_metal,
        "hypervisor": (!is_metal).then_some("nitro"),
        "supportedUsageClasses": ["on-demand", "spot", "capacity-block"],
        "nitroEnclavesSupport": if machine.has_enclaves() { "supported" } else { "unsupported" },
        "supportedVirtualizationTypes": ["hvm"],
        "processorInfo": {"supportedArchitectures": [machine.architecture()], "manufacturer": machine.cpu_maker},
        "vCpuInfo": {"defaultVCpus": machine.vcpus},
        "memoryInfo": {"sizeInMiB": machine.memory_mib},
        "instanceStorageSupported": machine.nvme_gb > 0,
        "instanceStorageInfo":
            (machine.nvme_gb > 0).then(|| json!({"totalSizeInGB": machine.nvme_gb, "nvmeSupport": "required"})),
        "placementGroupInfo": {"supportedStrategies": ["cluster", "partition", "spread"]},
        "networkInfo": {
            "maximumNetworkCards": cards.len(), "defaultNetworkCardIndex": 0,
            "maximumNetworkInterfaces": cards.iter().map(|card| card.interfaces).sum::<u64>(),
            "networkCards": cards.iter().enumerate().map(card).collect::<Value>(),
            "ipv4AddressesPerInterface": machine.addresses_per_interface, "ipv6Supported": true,
            "enaSupport": "required", "encryptionInTransitSupported": true, "efaSupported": machine.efas > 0,
            "efaInfo": (machine.efas > 0).then(|| json!({"maximumEfaInterfaces": machine.efas})),
        },
    });
    let count = machine.accelerators;
    match machine.accelerator {
        Some(Accelerator::Nvidia(gpu)) => {
            info["gpuInfo"] = json!({"gpus": [{
                "name": gpu.ec2_name, "manufacturer": "NVIDIA", "memoryInfo": {"sizeInMiB": gpu.ec2_memory_mib},
                "count": if gpu.fraction < 1.0 { 0 } else { count },
                "logicalGpuCount": count, "gpuPartitionSize": gpu.fraction,
            }]});
        }
        Some(Accelerator::AmdV520) => {
            info["gpuInfo"] = json!({"gpus": [
                {"name": "Radeon Pro V520", "manufacturer": "AMD", "count": count, "memoryInfo": {"sizeInMiB": 8192}},
            ]});
        }
        Some(Accelerator::Neuron { name }) => {
            info["neuronInfo"] = json!({"neuronDevices": [
                {"name": name, "count": count, "coreInfo": {"count": 2, "version": 2}, "memoryInfo": {"sizeInMiB": 32768}},
            ]});
        }
        None => {}
    }
    info
}
