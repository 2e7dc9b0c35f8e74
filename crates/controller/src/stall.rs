//! Notices when provisioning as a whole has stopped moving.

use std::time::Duration;

use parking_lot::Mutex;
use tenon_api::duration::spell;
use tenon_metrics::{Gauge, Metrics};
use tokio::time::Instant;
use tracing::error;

use crate::cache::Cache;

/// Longer than any healthy start or plan.
const PATIENCE: Duration = Duration::from_secs(20);
const CHECK_EVERY: Duration = Duration::from_secs(5);
const CHECKS_PER_COMPLAINT: u32 = 6;

static STALLED: Gauge = Gauge::new("tenon_provisioning_stalled", "1 while no pod can get a node, whatever its pool");

/// What provisioning waits for, and since when it has been waiting for anything.
#[derive(Default)]
pub(crate) struct Stall(Mutex<Option<(Instant, String)>>);

impl Stall {
    pub(crate) fn waiting_for(&self, what: impl Into<String>) {
        let mut state = self.0.lock();
        *state = Some((state.take().map_or_else(Instant::now, |(since, _)| since), what.into()));
    }

    pub(crate) fn moved(&self) {
        *self.0.lock() = None;
    }

    pub(crate) async fn report(&self, cache: &Cache, metrics: &Metrics) {
        let mut checks = 0u32;
        loop {
            let watch = cache.failing().map(|(since, kind)| (since, format!("its watch of {kind} objects to work")));
            let stall =
                [watch, self.0.lock().clone()].into_iter().flatten().find(|(since, _)| since.elapsed() >= PATIENCE);
            metrics.set(&STALLED, &[], f64::from(stall.is_some()));
            if let Some((since, what)) = stall.as_ref().filter(|_| checks.is_multiple_of(CHECKS_PER_COMPLAINT)) {
                error!("provisioning has been stalled for {}: it waits for {what}", spell(since.elapsed()));
            }
            checks = if stall.is_some() { checks.wrapping_add(1) } else { 0 };
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}
