//! Everything that exists in the simulated account.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;

use super::faults::Faults;
use super::images::Images;
use super::queue::Queue;
use super::stack::StackPolicy;
use super::wire::Tags;
use crate::hardware::Machine;

pub const CLUSTER_NAME: &str = "demo";
pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub(crate) const KUBERNETES_VERSION: &str = "1.34";
pub(super) const ACCOUNT_ID: &str = "111122223333";

pub(super) const CLUSTER_ARN: &str = "arn:aws:eks:us-east-1:111122223333:cluster/demo";
/// The platform of every image.
pub(super) const LINUX: &str = "Linux/UNIX";
/// Of every placement group that has any.
pub(super) const PARTITIONS: usize = 3;

const PENDING_FOR: Duration = Duration::from_millis(200);

pub(crate) fn zone_id(zone: &str) -> &'static str {
    match zone {
        "us-east-1a" => "use1-az1",
        "us-east-1b" => "use1-az2",
        _ => "use1-az4",
    }
}

/// The tag by which node classes find the subnets, groups and reservations.
pub(super) fn discovery_tags() -> Tags {
    Tags::from([("karpenter.sh/discovery".to_owned(), CLUSTER_NAME.to_owned())])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    Running,
    Stopped,
    ShuttingDown,
    Terminated,
}

#[derive(Debug, Clone)]
pub struct Instance {
    pub id: String,
    /// Its place in the order of launches, from 0.
    pub number: usize,
    pub instance_type: String,
    pub zone: String,
    pub subnet_id: String,
    pub image_id: String,
    /// As the fleet asked: `on-demand`, `spot` or `capacity-block`.
    pub market: String,
    pub reservation_id: Option<String>,
    /// USD per hour.
    pub price: f64,
    pub state: InstanceState,
    pub tags: Tags,
    pub user_data: String,
    /// The launch template's data, under the names of EC2's query API. All leaves are strings.
    pub template: Value,
    pub client_token: String,
    pub launched_at: Timestamp,
    /// Since when its status check has failed.
    pub impaired_since: Option<Timestamp>,
    /// Since when its host's status check has failed.
    pub host_impaired_since: Option<Timestamp>,
    /// A maintenance event's code, such as `instance-retirement`.
    pub scheduled_event: Option<String>,
    /// When that event may begin.
    pub event_not_before: Option<Timestamp>,
    /// How often it has been told to reboot.
    pub reboots: usize,
    /// Within a placement group of that kind.
    pub partition: Option<usize>,
    pub(super) state_since: Instant,
}

impl Instance {
    pub fn is_alive(&self) -> bool {
        matches!(self.state, InstanceState::Pending | InstanceState::Running)
    }

    /// The name that its kubelet registers.
    pub fn node_name(&self) -> String {
        format!("ip-10-0-{}-{}.ec2.internal", self.number / 250, self.number % 250 + 4)
    }

    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn pool(&self) -> &str {
        self.tags.get("karpenter.sh/nodepool").map_or("", String::as_str)
    }

    pub(crate) fn machine(&self) -> &'static Machine {
        Machine::named(&self.instance_type).expect("only known types launch")
    }

    pub(super) fn shut_down(&mut self) {
        if !matches!(self.state, InstanceState::ShuttingDown | InstanceState::Terminated) {
            (self.state, self.state_since) = (InstanceState::ShuttingDown, Instant::now());
        }
    }
}

#[derive(Debug, Clone)]
pub struct LaunchTemplate {
    pub id: String,
    pub name: String,
    pub tags: Tags,
    /// Under the names of EC2's query API. All leaves are strings.
    pub data: Value,
    pub created_at: Timestamp,
}

#[derive(Debug, Clone)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub free_addresses: u64,
    pub is_ipv6_only: bool,
    pub tags: Tags,
}

#[derive(Debug, Clone)]
pub struct SecurityGroup {
    pub id: String,
    pub name: String,
    pub tags: Tags,
}

#[derive(Debug, Clone)]
pub struct PlacementGroup {
    pub id: String,
    pub name: String,
    /// `cluster`, `spread` or `partition`.
    pub strategy: String,
}

#[derive(Debug, Clone)]
pub struct Reservation {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub count: usize,
    pub is_capacity_block: bool,
    /// `default` or `dedicated`.
    pub tenancy: &'static str,
    /// Such as `Linux/UNIX`, which is that of every image.
    pub platform: &'static str,
    /// The name of the cluster placement group that it was made in.
    pub placement_group: Option<String>,
    pub ends_at: Option<Timestamp>,
    pub tags: Tags,
}

impl Reservation {
    pub(super) fn is_active(&self) -> bool {
        self.ends_at.is_none_or(|end| Timestamp::now() < end)
    }
}

#[derive(Debug, Clone)]
pub struct NetworkCard {
    /// The most that it takes.
    pub interfaces: u64,
    /// Of `interface`, `efa` and `efa-only`.
    pub types: Vec<&'static str>,
}

#[derive(Debug, Clone)]
pub struct InstanceProfile {
    pub path: String,
    pub role: Option<String>,
    pub tags: Tags,
    pub created_at: Timestamp,
}

/// At most `count` matching instances can be alive at once. The three patterns take `*`.
#[derive(Debug, Clone)]
pub struct Stock {
    pub instance_type: String,
    pub zone: String,
    pub market: String,
    pub count: usize,
}

/// One request that reached the simulation.
#[derive(Debug, Clone)]
pub struct Call {
    pub action: String,
    pub request: Value,
    /// The code with which the whole call was refused.
    pub error: Option<String>,
    pub at: Instant,
}

/// Tests may read and change the public fields through [`super::Aws::account`].
#[derive(Default)]
pub struct Account {
    /// Every instance ever launched, in order.
    pub instances: Vec<Instance>,
    pub launch_templates: Vec<LaunchTemplate>,
    pub subnets: Vec<Subnet>,
    pub security_groups: Vec<SecurityGroup>,
    pub placement_groups: Vec<PlacementGroup>,
    pub reservations: Vec<Reservation>,
    pub instance_profiles: BTreeMap<String, InstanceProfile>,
    pub images: Images,
    pub stock: Vec<Stock>,
    /// vCPUs by family group and market, such as `("G", "spot")`.
    pub quotas: BTreeMap<(String, String), u64>,
    /// On-demand prices that differ from the list, by instance type.
    pub prices: BTreeMap<String, f64>,
    /// How long a new instance is "not found".
    pub visibility_lag: Duration,
    /// How long an instance is `shutting-down`.
    pub shutdown_time: Duration,
    /// Listings open with a page that has only a token.
    pub empty_first_pages: bool,
    /// Calls about instances fail unless they name, by id, only instances of other zones.
    pub impaired_zone: Option<String>,
    /// Types that EC2 lists as offered and refuses to launch.
    pub unsold_types: Vec<String>,
    /// The cards of types on which they are not all alike.
    pub network_cards: BTreeMap<String, Vec<NetworkCard>>,
    /// As a service control policy would: the only types that may be launched, as a pattern.
    pub only_types: Option<&'static str>,
    /// Likewise, the only tenancy.
    pub only_tenancy: Option<&'static str>,
    /// The zone that a zonal shift has moved the cluster away from.
    pub shifted_zone: Option<String>,
    /// What EKS reports of the cluster's addresses.
    pub ipv6: bool,
    /// Actions granted (true) or withheld (false), whatever the standard policy says.
    pub policy_overrides: BTreeMap<String, bool>,
    pub calls: Vec<Call>,
    pub(crate) cluster_endpoint: String,
    pub(crate) certificate_authority: String,
    /// Each client token's request and reply.
    pub(super) fleets: BTreeMap<String, (Value, Value)>,
    /// In force instead of the standard policy.
    pub(super) stack_policy: Option<StackPolicy>,
    pub(super) queue: Queue,
    pub(super) faults: Faults,
    last_id: u64,
}

impl Account {
    pub(super) fn new(cluster_endpoint: String, certificate_authority: String) -> Self {
        let subnet = |(zone, letter): (&str, char)| Subnet {
            id: format!("subnet-0{letter}"),
            zone: zone.to_owned(),
            free_addresses: 1_000_000,
            is_ipv6_only: false,
            tags: discovery_tags(),
        };
        Self {
            subnets: ZONES.into_iter().zip('a'..).map(subnet).collect(),
            security_groups: vec![SecurityGroup { id: "sg-01".into(), name: "nodes".into(), tags: discovery_tags() }],
            shutdown_time: Duration::from_millis(200),
            cluster_endpoint,
            certificate_authority,
            ..Self::default()
        }
    }

    pub(super) fn new_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}-{:017x}", self.last_id)
    }

    pub fn alive(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.is_alive())
    }

    /// The placement group that a launch template's data names.
    pub(super) fn placement_group(&self, template: &Value) -> Option<&PlacementGroup> {
        self.placement_groups.iter().find(|group| template["Placement"]["GroupId"] == group.id)
    }

    pub(super) fn is_visible(&self, instance: &Instance) -> bool {
        instance.launched_at + self.visibility_lag <= Timestamp::now()
    }

    pub(super) fn free_slots(&self, reservation: &Reservation) -> usize {
        let holds_slot = |instance: &&Instance| {
            instance.state != InstanceState::Terminated && instance.reservation_id.as_ref() == Some(&reservation.id)
        };
        reservation.count.saturating_sub(self.instances.iter().filter(holds_slot).count())
    }

    pub(super) fn on_demand_price(&self, machine: &Machine) -> Option<f64> {
        self.prices.get(machine.name).copied().or(machine.price)
    }

    /// Spot costs 40% of on-demand in the first zone, and a little more in each further one.
    pub(super) fn spot_price(&self, machine: &Machine, zone: &str) -> Option<f64> {
        let (_, share) = ZONES.into_iter().zip([0.40, 0.42, 0.44]).find(|(known, _)| *known == zone)?;
        Some(self.on_demand_price(machine)? * share)
    }

    /// Makes the changes that time has brought.
    pub(super) fn advance(&mut self) {
        for instance in &mut self.instances {
            let age = instance.state_since.elapsed();
            match instance.state {
                InstanceState::Pending if age >= PENDING_FOR => instance.state = InstanceState::Running,
                InstanceState::ShuttingDown if age >= self.shutdown_time => instance.state = InstanceState::Terminated,
                _ => {}
            }
        }
        for ended in self.reservations.iter().filter(|reservation| !reservation.is_active()) {
            for instance in self.instances.iter_mut().filter(|it| it.reservation_id.as_ref() == Some(&ended.id)) {
                instance.reservation_id = None;
                if ended.is_capacity_block {
                    instance.shut_down();
                }
            }
        }
    }
}
