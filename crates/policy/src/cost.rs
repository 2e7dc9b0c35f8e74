//! What each node costs, and whose cost that is.
//!
//! A node with GPUs is divided by GPUs, and any other by requests. What no pod holds is idle, and belongs to nobody.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{
    keys,
    nodeclaim::{INSTANCE_TERMINATING, LAUNCHED},
};
use tenon_catalog::{Catalog, Gpus, labels::kebab};
use tenon_cloud::Instance;
use tenon_model::{CapacityType, Machine, NodeClaim, Pod, Price, Resources, Snapshot};

use crate::time::elapsed;

/// The namespace of what no pod holds.
pub const IDLE: &str = "";

const GPU_RESOURCES: [&str; 4] = [Resources::NVIDIA_GPU, "nvidia.com/gpu.shared", "amd.com/gpu", "habana.ai/gaudi"];
const MIG_RESOURCE: &str = "nvidia.com/mig-";
const GPU_DRIVERS: [&str; 2] = ["gpu.nvidia.com", "gpu.amd.com"];
/// The namespace of the pods with which KAI Scheduler holds a whole GPU for those that have asked for a part of it.
const KAI_PLACEHOLDERS: &str = "kai-resource-reservation";
/// Every GPU on EC2 that can be partitioned has this many compute slices.
const MIG_SLICES: f64 = 7.0;
/// Keeps a rounding error from counting as a further GPU, or as an idle share.
const TOLERANCE: f64 = 1e-9;

/// One launched instance.
#[derive(Clone, Debug)]
pub struct NodeCost<'a> {
    pub machine: Machine<'a>,
    pub claim: &'a NodeClaim,
    /// For an hour. Zero for reserved capacity, which is paid for whether or not it runs.
    pub price: Price,
    /// Physical GPUs. A fraction of one counts as one.
    pub gpus: u32,
    /// Those of which some pod holds a part.
    pub gpus_used: u32,
    /// As in the label `instance-gpu-name`. Empty without GPUs.
    pub gpu_model: String,
    /// Each namespace's share of the node, [`IDLE`] among them. They add up to 1.
    pub shares: BTreeMap<&'a str, f64>,
}

impl NodeCost<'_> {
    /// The part of the price that no pod holds.
    pub fn idle_price(&self) -> Price {
        self.price.times(self.shares.get(IDLE).copied().unwrap_or(0.0))
    }
}

/// Every instance that Tenon's NodeClaims have, by the NodeClaim's name.
pub fn nodes<'a>(snapshot: &'a Snapshot, catalog: &Catalog) -> Vec<NodeCost<'a>> {
    let claimed = claimed_gpus(snapshot);
    let cost = |machine: Machine<'a>| {
        let claim = machine.claim.filter(|claim| claim.is_managed() && claim.provider_id().is_some())?;
        let pods = snapshot.residents(&machine).unfinished();
        let facts = machine.label(keys::INSTANCE_TYPE).and_then(|name| catalog.facts(name));
        let fitted = facts.and_then(|facts| facts.gpus.as_ref());
        let gpus = fitted.map_or(0, |gpus| gpus.count);
        let (held, whole, gpus_used) = if let Some(fitted) = fitted {
            let (mut held, by_claim) = (requested_gpus(machine, pods, fitted), claimed.get(machine.name()));
            let by_plugin = (held.iter().map(|(_, gpus)| gpus).sum::<f64>() - TOLERANCE).ceil() as usize;
            let used = by_plugin.saturating_add(by_claim.map_or(0, |claimed| claimed.physical));
            held.extend(by_claim.into_iter().flat_map(|claimed| &claimed.held));
            (held, f64::from(gpus), gpus.min(used.try_into().unwrap_or(u32::MAX)))
        } else {
            (requested_shares(machine, pods), 1.0, 0)
        };
        let gpu_model = fitted.map(|gpus| kebab(&gpus.name)).unwrap_or_default();
        let price = price_of(&machine, catalog);
        Some(NodeCost { machine, claim, price, gpus, gpus_used, gpu_model, shares: shares(&held, whole) })
    };
    snapshot.machines().into_iter().filter_map(cost).collect()
}

/// What an instance costs for an hour. Zero for reserved capacity, and where no price is known.
pub fn price(catalog: &Catalog, instance_type: &str, zone: &str, bought: CapacityType) -> Price {
    let spot = match bought {
        CapacityType::Reserved => return Price::ZERO,
        CapacityType::Spot => catalog.spot_price(instance_type, zone),
        CapacityType::OnDemand => None,
    };
    spot.or_else(|| catalog.on_demand_price(instance_type)).unwrap_or_default()
}

/// The same, by a machine's labels.
pub fn price_of(machine: &Machine, catalog: &Catalog) -> Price {
    let label = |key| machine.label(key).unwrap_or_default();
    let bought = label(keys::CAPACITY_TYPE).parse().unwrap_or(CapacityType::OnDemand);
    price(catalog, label(keys::INSTANCE_TYPE), label(keys::ZONE), bought)
}

/// Namespaces, and an amount that each holds. One can appear many times.
type Held<'a> = Vec<(&'a str, f64)>;

/// Where more than the whole is held, as when a GPU has failed under its pod, all shares shrink alike.
fn shares<'a>(held: &Held<'a>, whole: f64) -> BTreeMap<&'a str, f64> {
    let total: f64 = held.iter().map(|(_, amount)| amount).sum();
    let mut shares = BTreeMap::new();
    for &(namespace, amount) in held.iter().chain([&(IDLE, whole - total)]).filter(|(_, amount)| *amount > TOLERANCE) {
        *shares.entry(namespace).or_default() += amount / whole.max(total);
    }
    shares
}

/// Half of the node goes by CPU and half by memory.
fn requested_shares<'a>(machine: Machine, pods: &'a [Arc<Pod>]) -> Held<'a> {
    let Some(node) = machine.node else { return Held::new() };
    let part = |pod: &Pod, name| pod.shape.requests.get(name) as f64 / node.allocatable.get(name).max(1) as f64;
    let share = |pod: &Pod| f64::midpoint(part(pod, Resources::CPU), part(pod, Resources::MEMORY));
    pods.iter().map(|pod| (&*pod.key.namespace, share(pod))).collect()
}

/// The physical GPUs that pods have from a device plugin. A time slice or a MIG partition is a fraction of one.
fn requested_gpus<'a>(machine: Machine, pods: &'a [Arc<Pod>], gpus: &Gpus) -> Held<'a> {
    let Some(node) = machine.node else { return Held::new() };
    let partitions = |resources: &Resources| -> f64 {
        let sized = |(name, count): (&str, i64)| Some(mig_share(name.strip_prefix(MIG_RESOURCE)?)? * count as f64);
        resources.iter().filter_map(sized).sum()
    };
    let units = |resources: &Resources| GPU_RESOURCES.iter().map(|name| resources.get(name) as f64).sum::<f64>();
    // Capacity, unlike allocatable, keeps counting a GPU that has failed.
    let offered = units(&node.capacity).max(units(&node.allocatable));
    let unpartitioned = (f64::from(gpus.count) - (partitions(&node.allocatable) - TOLERANCE).ceil()).max(0.0);
    let unit = if offered > 0.0 { unpartitioned / offered } else { 0.0 };
    let held = |pod: &Pod| match pod.shape.gpu_share {
        Some(share) => {
            let by_memory = f64::from(share.memory_mib) / f64::from(gpus.memory_mib.max(1));
            (f64::from(share.thousandths) / 1000.0 + by_memory) * f64::from(share.devices)
        }
        None if pod.key.namespace == KAI_PLACEHOLDERS => 0.0,
        None => units(&pod.shape.requests) * unit + partitions(&pod.shape.requests),
    };
    pods.iter().map(|pod| (&*pod.key.namespace, held(pod))).collect()
}

/// The share of its GPU that a MIG profile such as `3g.40gb` or `3g40gb-9-0` takes.
fn mig_share(profile: &str) -> Option<f64> {
    Some(f64::from(profile.split_once('g')?.0.parse::<u8>().ok()?) / MIG_SLICES)
}

struct Claimed<'a> {
    held: Held<'a>,
    /// How many GPUs the claims touch.
    physical: usize,
}

/// By node. Claims that share a device have equal parts of it. A partition is named after its GPU: `gpu-0-mig-...`.
fn claimed_gpus(snapshot: &Snapshot) -> HashMap<&str, Claimed<'_>> {
    let mut holders: HashMap<&str, BTreeMap<&str, Vec<&str>>> = HashMap::new();
    for claim in snapshot.devices.claims.values() {
        let devices = claim.allocation.iter().flat_map(|allocation| &allocation.devices);
        for held in devices.filter(|held| GPU_DRIVERS.contains(&held.driver.as_str()) && !held.admin_access) {
            holders.entry(&held.pool).or_default().entry(&held.device).or_default().push(&claim.key.namespace);
        }
    }
    holders.into_iter().map(|(node, devices)| (node, divide(&devices))).collect()
}

/// `devices` has the namespace of each claim on each device of one node.
fn divide<'a>(devices: &BTreeMap<&str, Vec<&'a str>>) -> Claimed<'a> {
    let held = devices.iter().flat_map(|(device, namespaces)| {
        let size = device.split_once("-mig-").and_then(|(_, profile)| mig_share(profile)).unwrap_or(1.0);
        namespaces.iter().map(move |&namespace| (namespace, size / namespaces.len() as f64))
    });
    Claimed { held: held.collect(), physical: devices.keys().map(|name| name.split("-mig-").next()).unique().count() }
}

/// Who is charged.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    /// Empty for a NodeClaim of no pool.
    pub node_pool: String,
    pub namespace: String,
    pub gpu_model: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub dollars: f64,
    pub gpu_hours: f64,
}

/// Turns looks at the cluster into amounts spent. Between two looks, all is taken to have stayed as at the first.
#[derive(Debug, Default)]
pub struct Meter {
    read_at: Option<Timestamp>,
    /// What each account uses in an hour.
    rates: BTreeMap<Account, Usage>,
}

impl Meter {
    /// What has been used since the last reading, for every account that was or is now in use.
    ///
    /// `uncounted_since` is when the last leader stopped counting. The first reading makes up for the time since then.
    pub fn read(
        &mut self,
        nodes: &[NodeCost],
        uncounted_since: Option<Timestamp>,
        now: Timestamp,
    ) -> BTreeMap<Account, Usage> {
        let uncounted_since = uncounted_since.filter(|_| self.read_at.is_none());
        let mut used = self.advance(now);
        self.rates.clear();
        self.read_at.get_or_insert(now);
        // EC2 stops billing an instance once it is shutting down.
        for node in nodes.iter().filter(|node| !node.claim.is(INSTANCE_TERMINATING)) {
            let launched = node.claim.condition(LAUNCHED).map(|launched| launched.since());
            let missed = uncounted_since.map_or(0.0, |at| hours(launched.map_or(at, |launched| launched.max(at)), now));
            let hourly = Usage { dollars: node.price.dollars(), gpu_hours: node.gpus.into() };
            for (&namespace, &share) in &node.shares {
                let node_pool = node.claim.pool_name().unwrap_or_default().to_owned();
                let account = Account { node_pool, namespace: namespace.to_owned(), gpu_model: node.gpu_model.clone() };
                used.entry(account.clone()).or_default().include(hourly.times(share * missed));
                self.rates.entry(account).or_default().include(hourly.times(share));
            }
        }
        used
    }

    /// The same, when nothing has changed since the last reading.
    pub fn advance(&mut self, now: Timestamp) -> BTreeMap<Account, Usage> {
        let Some(read_at) = self.read_at else { return BTreeMap::new() };
        // A clock that is set back must not have an hour counted twice.
        self.read_at = Some(read_at.max(now));
        self.rates.iter().map(|(account, rate)| (account.clone(), rate.times(hours(read_at, now)))).collect()
    }
}

/// What an instance has used while no NodeClaim showed it, and so no [`Meter`] could: long, if a crash came in between.
pub fn unrecorded(catalog: &Catalog, claim: &NodeClaim, instance: &Instance, now: Timestamp) -> (Account, Usage) {
    let gpus = catalog.facts(&instance.instance_type).and_then(|facts| facts.gpus.as_ref());
    let account = Account {
        node_pool: claim.pool_name().unwrap_or_default().to_owned(),
        namespace: IDLE.to_owned(),
        gpu_model: gpus.map(|gpus| kebab(&gpus.name)).unwrap_or_default(),
    };
    let dollars = price(catalog, &instance.instance_type, &instance.zone, instance.capacity_type).dollars();
    let hourly = Usage { dollars, gpu_hours: gpus.map_or(0, |gpus| gpus.count).into() };
    (account, hourly.times(hours(instance.launched_at, now)))
}

fn hours(start: Timestamp, end: Timestamp) -> f64 {
    elapsed(start, end).as_secs_f64() / 3600.0
}

impl Usage {
    fn times(self, factor: f64) -> Self {
        Self { dollars: self.dollars * factor, gpu_hours: self.gpu_hours * factor }
    }

    fn include(&mut self, other: Self) {
        self.dollars += other.dollars;
        self.gpu_hours += other.gpu_hours;
    }
}

#[cfg(test)]
mod tests;
