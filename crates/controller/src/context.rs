//! What the loops share.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_cloud::Cloud;
use tenon_metrics::Metrics;

use crate::{
    Clock, Ids, Settings,
    cache::Cache,
    cluster::RecentVersion,
    inventory::Inventory,
    opening::Withheld,
    provision::Placements,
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
    /// Where the last plan put the pending pods.
    pub placements: Placements,
    pub(crate) withheld: Withheld,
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
}
