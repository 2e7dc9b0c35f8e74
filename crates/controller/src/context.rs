//! What the loops share.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tenon_cloud::Cloud;
use tenon_metrics::Metrics;
use tenon_model::{ObjectKey, Snapshot};
use tenon_planner::Options;
use tenon_policy::{
    brake::Holds,
    provision::{self, Placements},
};

use crate::{
    Clock, Ids, Settings,
    cache::Cache,
    cluster::RecentVersion,
    inventory::Inventory,
    runtime::{api::ApiServer, events::Events, leader::Leadership},
    stall::Stall,
};

pub struct Context {
    pub settings: Settings,
    pub clock: Clock,
    pub ids: Ids,
    pub cache: Arc<Cache>,
    pub api: ApiServer,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    pub cloud: Arc<dyn Cloud>,
    pub inventory: Arc<Inventory>,
    /// Check it before each call that changes something in AWS. Writes through `api` check it themselves.
    pub leadership: Arc<Leadership>,
    pub(crate) placements: Mutex<Arc<Placements>>,
    pub(crate) holds: Mutex<Holds>,
    /// The pods that should not be evicted yet, as the replacement that is planned for them is closed.
    pub(crate) withheld: Mutex<BTreeSet<ObjectKey>>,
    /// Held from taking a snapshot to plan on until the plan's NodeClaims exist, so that no room, limit or reservation
    /// is spent twice.
    pub planning: tokio::sync::Mutex<()>,
    pub(crate) stall: Stall,
    pub(crate) version: RecentVersion,
}

impl Context {
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// The options of a plan that is made now.
    pub(crate) fn options(&self, snapshot: &Snapshot) -> Options {
        let (now, serves_dra) = (self.now(), self.cache.serves("ResourceSlice"));
        let mut options = provision::options(snapshot, &self.settings.policy, serves_dra, now);
        self.holds.lock().apply(&mut options, now);
        options
    }

    pub(crate) fn placements(&self) -> Arc<Placements> {
        Arc::clone(&self.placements.lock())
    }
}
