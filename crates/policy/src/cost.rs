//! What each node costs, and whose cost that is.
//!
//! A node with GPUs is divided by GPUs, and any other by requests. What no pod holds is idle, and belongs to nobody.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{
    keys,
    nodeclaim::{INSTANCE_TERMINATING, LAUNCHED},
};
use tenon_catalog::{Catalog, labels::kebab};
use tenon_model::{CapacityType, Machine, NodeClaim, Pod, Price, Resources, Snapshot};

use crate::time::elapsed;

/// The namespace of what no pod holds.
pub const IDLE: &str = "";

const GPU_RESOURCES: [&str; 4] = [Resources::NVIDIA_GPU, "nvidia.com/gpu.shared", "amd.com/gpu", "habana.ai/gaudi"];
const MIG_RESOURCE: &str = "nvidia.com/mig-";
const GPU_DRIVERS: [&str; 2] = ["gpu.nvidia.com", "gpu.amd.com"];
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
    let (pods, claimed) = (snapshot.pods_by_node(), claimed_gpus(snapshot));
    let cost = |machine: Machine<'a>| {
        let claim = machine.claim.filter(|claim| claim.is_managed() && claim.provider_id().is_some())?;
        let pods = pods.get(machine.name()).map_or(&[][..], Vec::as_slice);
        let facts = machine.label(keys::INSTANCE_TYPE).and_then(|name| catalog.facts(name));
        let fitted = facts.and_then(|facts| facts.gpus.as_ref());
        let gpus = fitted.map_or(0, |gpus| gpus.count);
        let (held, whole, gpus_used) = if gpus == 0 {
            (requested_shares(machine, pods), 1.0, 0)
        } else {
            let (mut held, by_claim) = (requested_gpus(machine, pods, gpus), claimed.get(machine.name()));
            let by_plugin = (held.iter().map(|(_, gpus)| gpus).sum::<f64>() - TOLERANCE).ceil() as usize;
            let used = by_plugin.saturating_add(by_claim.map_or(0, |claimed| claimed.physical));
            held.extend(by_claim.into_iter().flat_map(|claimed| &claimed.held));
            (held, f64::from(gpus), gpus.min(used.try_into().unwrap_or(u32::MAX)))
        };
        let gpu_model = fitted.map(|gpus| kebab(&gpus.name)).unwrap_or_default();
        let price = price(machine, catalog).unwrap_or_default();
        Some(NodeCost { machine, claim, price, gpus, gpus_used, gpu_model, shares: shares(&held, whole) })
    };
    snapshot.machines().into_iter().filter_map(cost).collect()
}

fn price(machine: Machine, catalog: &Catalog) -> Option<Price> {
    let instance_type = machine.label(keys::INSTANCE_TYPE)?;
    let spot = match machine.label(keys::CAPACITY_TYPE)?.parse().ok()? {
        CapacityType::Reserved => return None,
        CapacityType::Spot => machine.label(keys::ZONE).and_then(|zone| catalog.spot_price(instance_type, zone)),
        CapacityType::OnDemand => None,
    };
    spot.or_else(|| catalog.on_demand_price(instance_type))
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
fn requested_shares<'a>(machine: Machine, pods: &[&'a Pod]) -> Held<'a> {
    let Some(node) = machine.node else { return Held::new() };
    let part = |pod: &Pod, name| pod.shape.requests.get(name) as f64 / node.allocatable.get(name).max(1) as f64;
    let share = |pod: &Pod| f64::midpoint(part(pod, Resources::CPU), part(pod, Resources::MEMORY));
    pods.iter().map(|&pod| (&*pod.key.namespace, share(pod))).collect()
}

/// The physical GPUs that pods have from a device plugin. A time slice or a MIG partition is a fraction of one.
fn requested_gpus<'a>(machine: Machine, pods: &[&'a Pod], gpus: u32) -> Held<'a> {
    let Some(node) = machine.node else { return Held::new() };
    let partitions = |resources: &Resources| -> f64 {
        let sized = |(name, count): (&str, i64)| Some(mig_share(name.strip_prefix(MIG_RESOURCE)?)? * count as f64);
        resources.iter().filter_map(sized).sum()
    };
    let units = |resources: &Resources| GPU_RESOURCES.iter().map(|name| resources.get(name) as f64).sum::<f64>();
    // Capacity, unlike allocatable, keeps counting a GPU that has failed.
    let offered = units(&node.capacity).max(units(&node.allocatable));
    let unpartitioned = (f64::from(gpus) - (partitions(&node.allocatable) - TOLERANCE).ceil()).max(0.0);
    let unit = if offered > 0.0 { unpartitioned / offered } else { 0.0 };
    let held = |pod: &Pod| units(&pod.shape.requests) * unit + partitions(&pod.shape.requests);
    pods.iter().map(|&pod| (&*pod.key.namespace, held(pod))).collect()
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
    /// `handed_over` is when the last leader stopped counting. The first reading makes up for the time since then.
    pub fn read(
        &mut self,
        nodes: &[NodeCost],
        handed_over: Option<Timestamp>,
        now: Timestamp,
    ) -> BTreeMap<Account, Usage> {
        let hours_since = |start| elapsed(start, now).as_secs_f64() / 3600.0;
        let mut used = BTreeMap::<Account, Usage>::new();
        for (account, rate) in std::mem::take(&mut self.rates) {
            used.entry(account).or_default().add(rate, self.read_at.map_or(0.0, hours_since));
        }
        // EC2 stops billing an instance once it is shutting down.
        for node in nodes.iter().filter(|node| !node.claim.is(INSTANCE_TERMINATING)) {
            let launched = node.claim.condition(LAUNCHED).map(|launched| launched.since());
            let missed = handed_over.filter(|_| self.read_at.is_none()).map(|at| launched.map_or(at, |it| it.max(at)));
            let hourly = Usage { dollars: node.price.dollars(), gpu_hours: node.gpus.into() };
            for (&namespace, &share) in &node.shares {
                let node_pool = node.claim.pool_name().unwrap_or_default().to_owned();
                let account = Account { node_pool, namespace: namespace.to_owned(), gpu_model: node.gpu_model.clone() };
                used.entry(account.clone()).or_default().add(hourly, share * missed.map_or(0.0, hours_since));
                self.rates.entry(account).or_default().add(hourly, share);
            }
        }
        // A clock that is set back must not have an hour counted twice.
        self.read_at = self.read_at.max(Some(now));
        used
    }
}

impl Usage {
    fn add(&mut self, other: Self, times: f64) {
        self.dollars += other.dollars * times;
        self.gpu_hours += other.gpu_hours * times;
    }
}

#[cfg(test)]
mod tests;
