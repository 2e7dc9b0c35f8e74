//! One region of AWS: its instances, what is in stock, and the interruption queue.
//!
//! `fleet` launches and ends instances, and `cloud` offers all of it to the controller as a `Cloud`. Hardware and list
//! prices are the built-in catalog's.

mod cloud;
mod fleet;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_api::{EC2NodeClass, ec2nodeclass::EC2NodeClassStatus};
use tenon_catalog::{Catalog, InstanceType, Overhead};
use tenon_cloud::{Instance, LaunchOutcome, ScheduledEvent};
use tenon_model::{CapacityType, Labels, Taint};
use tokio::sync::Notify;

use crate::world::{World, between, seconds};

pub(crate) const REGION: &str = "us-east-1";
const LEAST_BILLED: Duration = Duration::from_mins(1);
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

/// As on real nodes, more memory is left than the controller dares to predict.
pub(crate) static HARDWARE: LazyLock<Catalog> =
    LazyLock::new(|| Catalog { overhead: Overhead { vm_memory: 0.045, reserved_interfaces: 0 }, ..Catalog::builtin() });

pub(crate) fn zone_id(zone: &str) -> String {
    HARDWARE.zones.iter().find(|known| known.name == zone).map(|known| known.id.clone()).unwrap_or_default()
}

/// In dollars an hour. Spot costs 40% to 44% of the list price, and reserved capacity is paid for already.
pub(crate) fn price(instance_type: &str, zone: &str, capacity_type: CapacityType) -> f64 {
    let list = HARDWARE.on_demand_price(instance_type).unwrap_or_default().dollars();
    match capacity_type {
        CapacityType::OnDemand => list,
        CapacityType::Spot => list * (0.40 + 0.02 * ZONES.iter().position(|it| *it == zone).unwrap_or(0) as f64),
        CapacityType::Reserved => 0.0,
    }
}

/// How a machine behaves. By default it is healthy, and its GPUs can be used 80 s after its launch.
#[derive(Clone, Debug)]
pub struct Boot {
    /// From a launch or a reboot until the kubelet runs.
    pub join_after: Duration,
    /// From then until the Node is ready.
    pub ready_after: Duration,
    /// From the start of a driver's pod until it offers the GPUs.
    pub driver_delay: Duration,
    /// From the call to terminate until the instance has ended.
    pub shutdown: Duration,
    /// The image has NVIDIA's device plugin, so it needs no DaemonSet.
    pub built_in_plugin: bool,
    /// The kubelet says nothing: a new machine never joins, and an old one becomes unreachable.
    pub is_silent: bool,
    pub not_ready: bool,
    /// GPUs that the drivers do not find.
    pub missing_gpus: u32,
}

impl Default for Boot {
    fn default() -> Self {
        Self {
            join_after: seconds(60),
            ready_after: seconds(5),
            driver_delay: seconds(15),
            shutdown: seconds(30),
            built_in_plugin: false,
            is_silent: false,
            not_ready: false,
            missing_gpus: 0,
        }
    }
}

/// An instance, past or present.
#[derive(Clone, Debug)]
pub struct Machine {
    pub instance: Instance,
    /// The name that its Node has, or would have.
    pub node: String,
    pub pool: String,
    pub price_per_hour: f64,
    /// When it began to shut down, which ends its bill.
    pub ended_at: Option<Timestamp>,
    pub reboots: Vec<Timestamp>,
    pub(crate) boot: Boot,
    pub(crate) kind: Arc<InstanceType>,
    pub(crate) template: Arc<Template>,
    pub(crate) boots_at: Timestamp,
    pub(crate) has_joined: bool,
    pub(crate) silent_since: Option<Timestamp>,
    /// When AWS ends it, having said so.
    pub(crate) reclaimed_at: Option<Timestamp>,
    pub(crate) impaired_since: Option<Timestamp>,
    pub(crate) maintenance: Vec<ScheduledEvent>,
}

impl Machine {
    /// In dollars, up to `now`.
    pub fn cost(&self, now: Timestamp) -> f64 {
        let least = if self.ended_at.is_some() { LEAST_BILLED } else { Duration::ZERO };
        self.cost_of_life(now).max(self.cost_of(least))
    }

    /// The same without EC2's minimum of a minute.
    pub(crate) fn cost_of_life(&self, now: Timestamp) -> f64 {
        self.cost_of(between(self.instance.launched_at, self.ended_at.unwrap_or(now)))
    }

    fn cost_of(&self, time: Duration) -> f64 {
        self.price_per_hour * time.as_secs_f64() / 3600.0
    }
}

/// What a launch template's user data tells the kubelet.
#[derive(Debug)]
pub(crate) struct Template {
    pub class: Arc<EC2NodeClass>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

/// A capacity reservation. A class selects it by its id, or by any tags.
#[derive(Clone, Debug, Default)]
pub struct Reservation {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub count: u32,
    pub is_capacity_block: bool,
    pub ends_at: Option<Timestamp>,
}

/// How many more instances EC2 will sell of some types in some zones.
pub(crate) struct Stock {
    pub types: String,
    pub zones: String,
    pub capacity_type: Option<CapacityType>,
    pub left: u32,
}

#[derive(Default)]
pub(crate) struct Ec2 {
    pub families: Vec<String>,
    pub has_queue: bool,
    /// How the next machines behave.
    pub boot: Boot,
    pub stock: Vec<Stock>,
    pub reservations: Vec<Reservation>,
    /// Counts the releases of the image that an alias selects.
    pub image_release: u32,
    /// The subnets, security groups, images and instance profile of every class, in place of the usual ones.
    pub selected: Option<EC2NodeClassStatus>,
    /// By instance id, which is also the order of launch.
    pub machines: BTreeMap<String, Machine>,
    /// The ids of the instances that have not ended.
    pub live: BTreeSet<String>,
    /// Instance ids by node name.
    pub nodes: BTreeMap<String, String>,
    pub templates: BTreeMap<String, Arc<Template>>,
    /// By client token.
    pub fleets: BTreeMap<String, LaunchOutcome>,
    /// By receipt: each message, and when it can next be received.
    pub queue: BTreeMap<u64, (String, Timestamp)>,
    pub messages_sent: u64,
    pub message_sent: Arc<Notify>,
}

impl Ec2 {
    pub(crate) fn sells(&self, facts: &tenon_catalog::InstanceFacts) -> bool {
        self.families.iter().any(|name| name == facts.family() || *name == facts.name)
    }

    pub(crate) fn machine(&mut self, id: &str) -> &mut Machine {
        self.machines.get_mut(id).expect("a known instance")
    }

    pub(crate) fn behind(&self, node: &str) -> Option<&Machine> {
        self.machines.get(self.nodes.get(node)?)
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Machine> {
        self.live.iter().map(|id| &self.machines[id])
    }

    pub(crate) fn free_slots(&self, reservation: &Reservation) -> u32 {
        let inside = self.live().filter(|machine| machine.instance.reservation.as_ref() == Some(&reservation.id));
        reservation.count.saturating_sub(inside.count() as u32)
    }
}

impl World {
    /// Puts an EventBridge event on the interruption queue.
    pub(crate) fn announce(&mut self, source: &str, kind: &str, detail: &Value) {
        if self.ec2.has_queue {
            let body = json!({"source": source, "detail-type": kind, "time": self.now, "detail": detail});
            self.ec2.messages_sent += 1;
            self.ec2.queue.insert(self.ec2.messages_sent, (body.to_string(), self.now));
            self.ec2.message_sent.notify_one();
        }
    }
}
