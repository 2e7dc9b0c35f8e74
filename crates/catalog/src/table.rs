//! The built-in snapshot of instance types and prices, and the CSV format that it is kept in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_model::Price;

use crate::{Accelerators, Arch, Gpus, InstanceFacts, Network, PlacementStrategy};

const INSTANCE_TYPES: &str = include_str!("../data/instance-types.csv");
const PRICES: &str = include_str!("../data/prices.csv");

/// The region whose list prices are built in.
pub const PRICES_REGION: &str = "us-east-1";
/// The day on which the built-in prices held.
pub const PRICES_DATE: &str = "2026-07-20";

// Both readers skip a broken row rather than fail; a test holds that the tables have none.

pub(crate) fn builtin_types() -> impl Iterator<Item = InstanceFacts> {
    reader(INSTANCE_TYPES).into_deserialize::<Row>().flatten().map(InstanceFacts::from)
}

pub(crate) fn builtin_prices() -> BTreeMap<String, Price> {
    reader(PRICES).into_deserialize().flatten().map(|(name, dollars)| (name, Price::from_dollars(dollars))).collect()
}

fn reader(table: &str) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(table.as_bytes())
}

/// Renders the table of instance types anew. Built-in types that `fresh` lacks stay: no region offers them all.
pub fn regenerate_table(fresh: Vec<InstanceFacts>) -> Result<String, csv::Error> {
    let by_name: BTreeMap<_, _> = builtin_types().chain(fresh).map(|facts| (facts.name.clone(), facts)).collect();
    let mut table = b"# From EC2's DescribeInstanceTypes. See `tenon catalog --help` to regenerate.\n".to_vec();
    let mut writer = csv::Writer::from_writer(&mut table);
    for facts in by_name.into_values() {
        writer.serialize(Row::from(facts))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&table).into_owned())
}

/// [`InstanceFacts`], flattened.
#[derive(Serialize, Deserialize)]
struct Row {
    name: String,
    arch: Arch,
    vcpus: u32,
    memory_mib: u32,
    cpu_manufacturer: String,
    clock_mhz: Option<u32>,
    hypervisor: String,
    gpu_manufacturer: String,
    gpu_name: String,
    gpu_count: u32,
    gpu_memory_mib: u32,
    gpu_fraction: Option<u32>,
    accelerator_manufacturer: String,
    accelerator_name: String,
    accelerator_count: u32,
    accelerator_memory_mib: u32,
    neuron_cores: u32,
    network_mbps: Option<u32>,
    cards: u32,
    interfaces_per_card: u32,
    ipv4_per_interface: u32,
    efas: u32,
    first_efa_card: u32,
    local_storage_gb: u32,
    ebs_mbps: Option<u32>,
    /// Features and placement strategies, separated by spaces.
    supports: String,
}

impl From<Row> for InstanceFacts {
    fn from(row: Row) -> Self {
        let words: Vec<&str> = row.supports.split(' ').collect();
        Self {
            name: row.name,
            arch: row.arch,
            vcpus: row.vcpus,
            memory_mib: row.memory_mib,
            cpu_manufacturer: row.cpu_manufacturer,
            clock_mhz: row.clock_mhz,
            hypervisor: row.hypervisor,
            gpus: (row.gpu_count > 0).then_some(Gpus {
                manufacturer: row.gpu_manufacturer,
                name: row.gpu_name,
                count: row.gpu_count,
                memory_mib: row.gpu_memory_mib,
                fraction: row.gpu_fraction,
            }),
            accelerators: (row.accelerator_count > 0).then_some(Accelerators {
                manufacturer: row.accelerator_manufacturer,
                name: row.accelerator_name,
                count: row.accelerator_count,
                memory_mib: row.accelerator_memory_mib,
                neuron_cores: row.neuron_cores,
            }),
            network: Network {
                bandwidth_mbps: row.network_mbps,
                cards: row.cards,
                interfaces_per_card: row.interfaces_per_card,
                ipv4_per_interface: row.ipv4_per_interface,
                efas: row.efas,
                first_efa_card: row.first_efa_card,
                reported_cards: Vec::new(),
                ena: words.contains(&"ena"),
                encryption_in_transit: words.contains(&"encryption"),
            },
            local_storage_gb: row.local_storage_gb,
            local_nvme: words.contains(&"nvme"),
            ebs_mbps: row.ebs_mbps,
            spot: words.contains(&"spot"),
            enclaves: words.contains(&"enclaves"),
            nested_virtualization: words.contains(&"nested"),
            placement_strategies: words.iter().copied().filter_map(PlacementStrategy::parse).collect(),
        }
    }
}

impl From<InstanceFacts> for Row {
    fn from(facts: InstanceFacts) -> Self {
        let features = [
            ("ena", facts.network.ena),
            ("encryption", facts.network.encryption_in_transit),
            ("nvme", facts.local_nvme),
            ("spot", facts.spot),
            ("enclaves", facts.enclaves),
            ("nested", facts.nested_virtualization),
        ];
        let features = features.into_iter().filter_map(|(word, supported)| supported.then_some(word));
        let supports: Vec<_> = features.chain(facts.placement_strategies.iter().map(|s| s.as_str())).collect();
        let gpus = facts.gpus.unwrap_or_default();
        let accelerators = facts.accelerators.unwrap_or_default();
        Self {
            name: facts.name,
            arch: facts.arch,
            vcpus: facts.vcpus,
            memory_mib: facts.memory_mib,
            cpu_manufacturer: facts.cpu_manufacturer,
            clock_mhz: facts.clock_mhz,
            hypervisor: facts.hypervisor,
            gpu_manufacturer: gpus.manufacturer,
            gpu_name: gpus.name,
            gpu_count: gpus.count,
            gpu_memory_mib: gpus.memory_mib,
            gpu_fraction: gpus.fraction,
            accelerator_manufacturer: accelerators.manufacturer,
            accelerator_name: accelerators.name,
            accelerator_count: accelerators.count,
            accelerator_memory_mib: accelerators.memory_mib,
            neuron_cores: accelerators.neuron_cores,
            network_mbps: facts.network.bandwidth_mbps,
            cards: facts.network.cards,
            interfaces_per_card: facts.network.interfaces_per_card,
            ipv4_per_interface: facts.network.ipv4_per_interface,
            efas: facts.network.efas,
            first_efa_card: facts.network.first_efa_card,
            local_storage_gb: facts.local_storage_gb,
            ebs_mbps: facts.ebs_mbps,
            supports: supports.join(" "),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_types_reads_and_writes_back_unchanged() {
        assert_eq!(regenerate_table(Vec::new()).unwrap(), INSTANCE_TYPES);
    }

    #[test]
    fn every_price_parses() {
        assert_eq!(builtin_prices().len(), reader(PRICES).into_records().count());
    }
}
