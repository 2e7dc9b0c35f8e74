//! A simulated AWS account behind an HTTP endpoint, for the real SDK to talk to.
//!
//! It starts with one subnet in each of [`ZONES`] and one security group, all tagged
//! `karpenter.sh/discovery: demo`, and a queue called `demo`. EC2's rate limits always apply, and
//! by default Karpenter's standard IAM policy. [`Aws`] has the common knobs, and [`Account`] the rest.

mod account;
mod client;
mod ec2;
mod faults;
mod iam;
mod images;
mod policy;
mod pricing;
mod queue;
mod server;
mod stack;
mod wire;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub use account::{
    Account, CLUSTER_NAME, Call, Instance, InstanceProfile, InstanceState, LaunchTemplate, NetworkCard, PlacementGroup,
    REGION, Reservation, SecurityGroup, Stock, Subnet, ZONES,
};
pub(crate) use account::{KUBERNETES_VERSION, zone_id};
pub use client::{RawClient, Xml};
pub use faults::Fault;
pub use images::{Image, ImageFamily, Images};
pub use wire::Tags;

use crate::background::Background;
use crate::eventually;

/// The variables that keep the AWS SDK on a loopback endpoint, with made-up credentials.
pub fn sdk_environment(endpoint: &str) -> [(&'static str, String); 5] {
    [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", "testing"),
        ("AWS_SECRET_ACCESS_KEY", "testing"),
    ]
    .map(|(name, value)| (name, value.to_owned()))
}

#[derive(Clone)]
pub struct Aws {
    url: String,
    account: Arc<Mutex<Account>>,
    _server: Arc<Background>,
}

impl Aws {
    /// The arguments are what EKS will say about the cluster.
    pub fn start(cluster_endpoint: &str, certificate_authority: &str) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a loopback port");
        listener.set_nonblocking(true).expect("a socket that does not block");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let account = Arc::new(Mutex::new(Account::new(cluster_endpoint.into(), certificate_authority.into())));
        Self { url, _server: Arc::new(Background::run(server::serve(listener, account.clone()))), account }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// All state, to read or change. The simulation stands still while this is held.
    pub fn account(&self) -> MutexGuard<'_, Account> {
        let mut account = self.account.lock();
        account.advance();
        account
    }

    /// The instances that are pending or running.
    pub fn instances(&self) -> Vec<Instance> {
        self.account().alive().cloned().collect()
    }

    /// Every instance ever launched, in order.
    pub fn launches(&self) -> Vec<Instance> {
        self.account().instances.clone()
    }

    /// The type of every instance ever launched, in order.
    pub fn launched_types(&self) -> Vec<String> {
        self.account().instances.iter().map(|instance| instance.instance_type.clone()).collect()
    }

    /// Waits until exactly `count` instances are pending or running.
    pub async fn wait_instances(&self, count: usize) -> Vec<Instance> {
        let alive = async || Some(self.instances()).filter(|instances| instances.len() == count);
        eventually(&format!("{count} instances are alive"), alive).await
    }

    /// What the live instances cost, in USD per hour.
    pub fn price_per_hour(&self) -> f64 {
        self.account().alive().map(|instance| instance.price).sum()
    }

    /// The calls of one action so far, without dry runs.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        let wanted = |call: &&Call| call.action == action && call.request["DryRun"] != "true";
        self.account().calls.iter().filter(wanted).cloned().collect()
    }

    /// The actions that the IAM policy has refused.
    pub fn denied(&self) -> Vec<String> {
        let is_denial = |code: &String| code == "UnauthorizedOperation" || code.starts_with("AccessDenied");
        let account = self.account();
        let denied = account.calls.iter().filter(|call| call.error.as_ref().is_some_and(is_denial));
        denied.map(|call| call.action.clone()).collect()
    }

    /// Takes an action out of the IAM policy.
    pub fn deny(&self, action: &str) {
        self.account().policy_overrides.insert(action.to_owned(), false);
    }

    /// Adds an action to the IAM policy, such as `RebootInstances`, which the standard one lacks.
    pub fn grant(&self, action: &str) {
        self.account().policy_overrides.insert(action.to_owned(), true);
    }

    /// Replaces the standard policy with those in the text of a CloudFormation template.
    pub fn use_policies_of(&self, template: &str) {
        self.account().stack_policy = Some(stack::StackPolicy::of(template));
    }

    /// Makes the next `times` calls of an action go wrong, after any faults already asked for.
    pub fn fail(&self, action: &str, fault: Fault, times: usize) {
        self.account().faults.script(action, fault, times);
    }

    /// Throttles, fails or loses the reply to this share of all calls.
    pub fn fail_randomly(&self, seed: u64, share: f64) {
        self.account().faults.randomize(seed, share);
    }

    /// Whether some fault asked for with [`Self::fail`] has not struck yet.
    pub fn has_faults_waiting(&self) -> bool {
        self.account().faults.has_scripted()
    }

    pub fn stop_failing(&self) {
        self.account().faults.clear();
    }

    /// Lets at most `count` matching instances be alive at once. Both patterns take `*`.
    pub fn set_stock(&self, instance_type: &str, zone: &str, count: usize) {
        let stock = &mut self.account().stock;
        stock.retain(|stock| stock.instance_type != instance_type || stock.zone != zone);
        stock.push(Stock { instance_type: instance_type.into(), zone: zone.into(), market: "*".into(), count });
    }

    pub fn sell_out(&self, instance_type: &str, zone: &str) {
        self.set_stock(instance_type, zone, 0);
    }

    pub fn restock(&self) {
        self.account().stock.clear();
    }

    /// Limits the vCPUs of a group (`G`, `P`, `Inf`, `Trn`, `Standard`) in a market (`on-demand`, `spot`).
    pub fn set_quota(&self, group: &str, market: &str, vcpus: u64) {
        self.account().quotas.insert((group.to_owned(), market.to_owned()), vcpus);
    }

    /// Adds an on-demand reservation with the discovery tag, and returns its id.
    pub fn add_reservation(&self, instance_type: &str, zone: &str, count: usize) -> String {
        self.reserve(instance_type, zone, count, None)
    }

    /// Adds a Capacity Block with the discovery tag, and returns its id.
    pub fn add_capacity_block(&self, instance_type: &str, zone: &str, count: usize, ends_in: Duration) -> String {
        self.reserve(instance_type, zone, count, Some(Timestamp::now() + ends_in))
    }

    /// A block's instances end with it; those of other reservations run on, on demand.
    pub fn end_reservation(&self, id: &str) {
        let mut account = self.account();
        let reservation = account.reservations.iter_mut().find(|reservation| reservation.id == id);
        reservation.expect("a known reservation").ends_at = Some(Timestamp::now());
    }

    /// Changes an instance, found by its id or its node's name.
    pub fn change(&self, instance: &str, change: impl FnOnce(&mut Instance)) {
        let mut account = self.account();
        let found = account.instances.iter_mut().find(|it| it.id == instance || it.node_name() == instance);
        change(found.unwrap_or_else(|| panic!("there is no instance {instance}")));
    }

    /// Ends an instance behind the controller's back.
    pub fn terminate(&self, instance: &str) {
        self.change(instance, Instance::shut_down);
    }

    /// Launches a copy of an instance with other tags, as someone else might have, and returns its id.
    pub fn launch_copy(&self, original: &Instance, tags: Tags) -> String {
        let mut account = self.account();
        let (id, number) = (account.new_id("i"), account.instances.len());
        let state = InstanceState::Running;
        account.instances.push(Instance { id: id.clone(), number, tags, state, ..original.clone() });
        id
    }

    /// Puts any text on the interruption queue.
    pub fn send_message(&self, body: &str) {
        self.account().queue.send(body.to_owned());
    }

    /// Puts an EventBridge event on the interruption queue.
    pub fn send_event(&self, source: &str, detail_type: &str, detail: Value) {
        let event = json!({
            "version": "0", "id": self.account().new_id("event"), "source": source, "detail-type": detail_type,
            "account": account::ACCOUNT_ID, "region": REGION, "time": format!("{:.0}", Timestamp::now()),
            "resources": [], "detail": detail,
        });
        self.send_message(&event.to_string());
    }

    pub fn send_spot_warning(&self, instance_id: &str) {
        let detail = json!({"instance-id": instance_id, "instance-action": "terminate"});
        self.send_event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail);
    }

    /// Announces an instance's retirement, both in its status and on the queue.
    pub fn send_scheduled_change(&self, instance_id: &str, start: Timestamp) {
        let code = "instance-retirement".to_owned();
        self.change(instance_id, |it| (it.scheduled_event, it.event_not_before) = (Some(code), Some(start)));
        let detail = json!({
            "service": "EC2", "eventTypeCategory": "scheduledChange", "statusCode": "upcoming",
            "eventTypeCode": "AWS_EC2_PERSISTENT_INSTANCE_RETIREMENT_SCHEDULED",
            "startTime": start.strftime("%a, %-d %b %Y %H:%M:%S GMT").to_string(),
            "affectedEntities": [{"entityValue": instance_id}],
        });
        self.send_event("aws.health", "AWS Health Event", detail);
    }

    /// How many messages have not been deleted.
    pub fn queue_length(&self) -> usize {
        self.account().queue.len()
    }

    fn reserve(&self, instance_type: &str, zone: &str, count: usize, block_end: Option<Timestamp>) -> String {
        let mut account = self.account();
        let id = account.new_id("cr");
        account.reservations.push(Reservation {
            id: id.clone(),
            instance_type: instance_type.to_owned(),
            zone: zone.to_owned(),
            count,
            is_capacity_block: block_end.is_some(),
            tenancy: "default",
            platform: account::LINUX,
            placement_group: None,
            ends_at: block_end,
            tags: account::discovery_tags(),
        });
        id
    }

    pub(crate) fn print_state(&self) {
        let account = self.account();
        eprintln!("--- the last instances");
        for it in account.instances.iter().rev().take(30).rev() {
            eprintln!("{} {} {} {} {:?} {}", it.id, it.instance_type, it.zone, it.market, it.state, it.node_name());
        }
        eprintln!("--- the last AWS calls that were refused");
        for call in account.calls.iter().rev().filter(|call| call.error.is_some()).take(10) {
            eprintln!("{} {}", call.action, call.error.as_deref().unwrap_or_default());
        }
    }
}
