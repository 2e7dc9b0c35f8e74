//! Things that go wrong, and the other doings of AWS. Instances are named by their Node.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822::DateTimePrinter};
use serde_json::json;
use tenon_cloud::ScheduledEvent;
use tenon_model::CapacityType;

use crate::{
    Boot, Fault, Machine, Reservation, Sim,
    api::collection_of,
    ec2::Stock,
    world::{Task, minutes},
};

const SPOT_NOTICE: Duration = minutes(2);

impl Sim {
    /// Of the faults that match a call, the first to be injected strikes.
    pub fn inject(&self, fault: Fault) {
        let mut world = self.world();
        world.note(format_args!("inject: {fault:?}"));
        world.faults.push(fault);
    }

    /// Ends all injected faults, lags and shortages.
    pub fn heal(&self) {
        let mut world = self.world();
        world.note(format_args!("inject: all is healed"));
        world.faults.clear();
        world.store.clear_lags();
        world.ec2.stock.clear();
    }

    /// Watches of a kind hear of each change this much later.
    pub fn lag_watch(&self, kind: &str, lag: Duration) {
        let mut world = self.world();
        world.note(format_args!("inject: watches of {kind} lag by {lag:?}"));
        world.store.set_lag(&collection_of(kind), lag);
    }

    /// Ends every watch, so that most cannot resume and must list again.
    pub fn expire_watches(&self) {
        let mut world = self.world();
        world.note(format_args!("inject: watches expire"));
        world.store.expire_watches();
    }

    /// `types` and `zones` are each a name, which may end in `*`.
    pub fn sell_out(&self, types: &str, zones: &str) {
        self.set_stock(types, zones, 0);
    }

    /// EC2 sells only this many more instances of these types in these zones, all told.
    pub fn set_stock(&self, types: &str, zones: &str, left: u32) {
        self.stock(Stock { types: types.to_owned(), zones: zones.to_owned(), capacity_type: None, left });
    }

    pub fn sell_out_spot(&self, types: &str, zones: &str) {
        let capacity_type = Some(CapacityType::Spot);
        self.stock(Stock { types: types.to_owned(), zones: zones.to_owned(), capacity_type, left: 0 });
    }

    fn stock(&self, stock: Stock) {
        let mut world = self.world();
        world.note(format_args!("inject: {} left of {} in {}", stock.left, stock.types, stock.zones));
        world.ec2.stock.push(stock);
    }

    pub fn add_reservation(&self, reservation: Reservation) {
        self.world().ec2.reservations.push(reservation);
    }

    /// A new image is published, so that the nodes of every class with an alias drift.
    pub fn release_image(&self) {
        let mut world = self.world();
        world.note(format_args!("inject: a new image"));
        world.ec2.image_release += 1;
    }

    /// Changes how machines behave that are launched from now on.
    pub fn boot(&self, change: impl FnOnce(&mut Boot)) {
        let mut world = self.world();
        change(&mut world.ec2.boot);
        world.note(format_args!("inject: new machines are {:?}", world.ec2.boot));
    }

    /// Changes how one machine behaves.
    #[track_caller]
    pub fn change(&self, node: &str, change: impl FnOnce(&mut Boot)) {
        let mut boot = self.machine(node).boot;
        change(&mut boot);
        self.befall(node, &format!("is now {boot:?}"), |machine| machine.boot = boot);
    }

    /// Sends the warning, and takes the instance back two minutes later.
    #[track_caller]
    pub fn interrupt_spot(&self, node: &str) {
        let id = self.reclaim(node, "is interrupted", self.now() + SPOT_NOTICE);
        self.world().announce("aws.ec2", "EC2 Spot Instance Interruption Warning", &json!({"instance-id": id}));
    }

    /// Announces the instance's retirement, on the queue and in its status, and ends it when that is due.
    #[track_caller]
    pub fn schedule_maintenance(&self, node: &str, within: Duration) {
        let at = Timestamp::from_second((self.now() + within).as_second()).expect("a time");
        let event = ScheduledEvent { code: "instance-retirement".to_owned(), not_before: Some(at) };
        self.befall(node, "has maintenance scheduled", |machine| {
            machine.maintenance.push(event);
            machine.maintenance.sort_by_key(|event| event.not_before);
        });
        let id = self.reclaim(node, &format!("retires at {at}"), at);
        let detail = json!({
            "service": "EC2",
            "eventTypeCategory": "scheduledChange",
            "startTime": DateTimePrinter::new().timestamp_to_rfc9110_string(&at).expect("a time"),
            "affectedEntities": [{"entityValue": id}],
        });
        self.world().announce("aws.health", "AWS Health Event", &detail);
    }

    /// Ends the instance now, with no warning.
    #[track_caller]
    pub fn terminate(&self, node: &str) {
        self.reclaim(node, "is terminated by someone else", self.now());
    }

    /// Has EC2's instance status check fail, or pass again. The kubelet goes on as before.
    #[track_caller]
    pub fn fail_status_check(&self, node: &str, fails: bool) {
        let since = fails.then(|| self.now());
        self.befall(node, &format!("fails its status check: {fails}"), |machine| machine.impaired_since = since);
    }

    #[track_caller]
    fn reclaim(&self, node: &str, why: &str, at: Timestamp) -> String {
        self.befall(node, why, |machine| {
            machine.reclaimed_at = Some(machine.reclaimed_at.map_or(at, |old| old.min(at)))
        })
    }

    /// Returns the instance's id.
    #[track_caller]
    fn befall(&self, node: &str, what: &str, change: impl FnOnce(&mut Machine)) -> String {
        let (id, mut world) = (self.machine(node).instance.id, self.world());
        world.note(format_args!("inject: {node} {what}"));
        change(world.ec2.machine(&id));
        world.soon(Task::Machine(id.clone()));
        id
    }
}
