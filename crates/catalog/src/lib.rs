//! EC2 instance types, their offerings and their devices.
//!
//! A [`Catalog`] holds what is true of a region: the [`InstanceFacts`] of each type, zones, prices and current
//! [`Shortage`]s. [`Catalog::instance_types`] resolves it for one node class into the [`InstanceType`]s that planning
//! works with, and [`ClassTypes`] does so on demand. `labels`, `capacity`, `attachments` and `expressions` hold the
//! formulas, `images` and `user_data` what a class adds to them, and `table` the built-in snapshot.

mod attachments;
pub mod capacity;
mod class_types;
pub mod devices;
mod expressions;
mod facts;
pub mod images;
mod instance_type;
pub mod labels;
mod pod_interfaces;
mod resolve;
mod shortage;
mod table;
#[cfg(test)]
mod tests;
pub mod user_data;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use tenon_model::Price;

pub use self::{
    class_types::ClassTypes,
    expressions::{Computed, ExpressionError},
    facts::{Accelerators, Arch, Gpus, InstanceFacts, Network, NetworkCard, PlacementStrategy},
    instance_type::{InstanceType, Offering, Reservation},
    resolve::image_for,
    shortage::{QuotaGroup, Shortage},
    table::{PRICES_DATE, PRICES_REGION, regenerate_table},
};

/// Prices by type, then by zone.
pub type ZonalPrices = BTreeMap<String, BTreeMap<String, Price>>;

/// What can be bought in one region. The large tables are shared between clones.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub region: String,
    /// The zones of a class whose status names no subnets.
    pub zones: Vec<Zone>,
    pub types: Arc<BTreeMap<String, Arc<InstanceFacts>>>,
    /// The zones that offer each type. `None` assumes every type in every zone.
    pub offered: Option<Arc<BTreeMap<String, BTreeSet<String>>>>,
    pub on_demand_prices: Arc<BTreeMap<String, Price>>,
    /// `None` until EC2 has been asked; spot then costs the same as on-demand.
    pub spot_prices: Option<Arc<ZonalPrices>>,
    /// Free slots by reservation id. One that is not listed has none.
    pub free_slots: BTreeMap<String, u32>,
    /// The ids of the reservations that take only instances of dedicated tenancy.
    pub dedicated_reservations: BTreeSet<String>,
    /// The placement group of each class that has one, by the class's name.
    pub placement_groups: BTreeMap<String, PlacementGroup>,
    pub shortages: BTreeSet<Shortage>,
    /// The ids of the zones that the cluster has been shifted away from.
    pub shifted_zones: BTreeSet<String>,
    pub overhead: Overhead,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    pub name: String,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacementGroup {
    pub id: String,
    pub strategy: PlacementStrategy,
    /// 0 unless the strategy is to partition.
    pub partitions: u32,
    /// Where a cluster group's instances are. It takes none elsewhere until it is empty.
    pub zone: Option<String>,
}

/// What every node loses, whatever its class.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead {
    /// The share of nominal memory that the hypervisor and kernel keep.
    pub vm_memory: f64,
    /// Network interfaces that give pods no addresses.
    pub reserved_interfaces: u32,
}

impl Default for Overhead {
    fn default() -> Self {
        Self { vm_memory: 0.075, reserved_interfaces: 0 }
    }
}

impl Catalog {
    /// Every known type, in three zones of us-east-1, at list prices.
    pub fn builtin() -> Self {
        static BUILTIN: LazyLock<Catalog> =
            LazyLock::new(|| Catalog::of(table::builtin_types(), table::builtin_prices()));
        BUILTIN.clone()
    }

    /// Like [`Self::builtin`], with other types and on-demand prices.
    pub fn of(types: impl IntoIterator<Item = InstanceFacts>, prices: BTreeMap<String, Price>) -> Self {
        // Which id a zone's name stands for differs by account.
        let zone = |(letter, number)| Zone { name: format!("{PRICES_REGION}{letter}"), id: format!("use1-az{number}") };
        Self {
            region: PRICES_REGION.to_owned(),
            zones: [('a', 1), ('b', 2), ('c', 4)].map(zone).into(),
            types: index(types),
            offered: None,
            on_demand_prices: Arc::new(prices),
            spot_prices: None,
            free_slots: BTreeMap::new(),
            dedicated_reservations: BTreeSet::new(),
            placement_groups: BTreeMap::new(),
            shortages: BTreeSet::new(),
            shifted_zones: BTreeSet::new(),
            overhead: Overhead::default(),
        }
    }

    pub fn set_types(&mut self, types: impl IntoIterator<Item = InstanceFacts>) {
        self.types = index(types);
    }

    pub fn facts(&self, instance_type: &str) -> Option<&Arc<InstanceFacts>> {
        self.types.get(instance_type)
    }

    pub fn on_demand_price(&self, instance_type: &str) -> Option<Price> {
        self.on_demand_prices.get(instance_type).copied()
    }

    pub fn spot_price(&self, instance_type: &str, zone: &str) -> Option<Price> {
        match &self.spot_prices {
            Some(prices) => prices.get(instance_type)?.get(zone).copied(),
            None => self.on_demand_price(instance_type),
        }
    }
}

fn index(types: impl IntoIterator<Item = InstanceFacts>) -> Arc<BTreeMap<String, Arc<InstanceFacts>>> {
    Arc::new(types.into_iter().map(|facts| (facts.name.clone(), Arc::new(facts.with_neuron_devices()))).collect())
}
