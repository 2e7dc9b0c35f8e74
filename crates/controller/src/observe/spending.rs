//! Counts dollars and GPU-hours as they are spent.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tenon_catalog::Catalog;
use tenon_metrics::Amount;
use tenon_model::Snapshot;
use tenon_policy::cost::{self, Account, Meter, Usage};

use crate::Context;

/// A leader that is killed leaves at most this long uncounted.
const COUNT_EVERY: Duration = Duration::from_secs(5);

static DOLLARS: Amount = Amount::new("tenon_cost_dollars", "What nodes have cost; idle cost has the empty namespace");
static GPU_HOURS: Amount = Amount::new("tenon_gpu_hours", "Hours of physical GPUs; idle ones have the empty namespace");

#[derive(Default)]
pub(super) struct Spending {
    meter: Arc<Mutex<Meter>>,
    /// The catalog that the meter's rates are from. `None` before the first count.
    priced_by: Option<Weak<Catalog>>,
}

impl Spending {
    /// `is_new` says whether the snapshot differs from the last. Returns how soon to count again, unless nothing runs.
    pub(super) async fn count(&mut self, cx: &Arc<Context>, snapshot: &Snapshot, is_new: bool) -> Option<Duration> {
        let uncounted_since = cx.leadership.take_uncounted_time().await;
        let catalog = cx.inventory.catalog();
        let before = self.priced_by.replace(Arc::downgrade(&catalog));
        if before.is_none() {
            self.count_on_scrape(cx);
        }
        let is_repriced = before.is_none_or(|before| !before.ptr_eq(&Arc::downgrade(&catalog)));
        let nodes = (is_new || is_repriced).then(|| cost::nodes(snapshot, &catalog));
        let mut meter = self.meter.lock();
        let used = match nodes {
            Some(nodes) => meter.read(&nodes, uncounted_since, cx.now()),
            None => meter.advance(cx.now()),
        };
        count_spending(cx, &used);
        (!used.is_empty()).then_some(COUNT_EVERY)
    }

    /// Without this, a rate over a short window would show the steps between two counts.
    fn count_on_scrape(&self, cx: &Arc<Context>) {
        let (context, meter) = (Arc::downgrade(cx), Arc::downgrade(&self.meter));
        cx.metrics.on_scrape(move |_| {
            if let Some((cx, meter)) = context.upgrade().zip(meter.upgrade()) {
                count_spending(&cx, &meter.lock().advance(cx.now()));
            }
        });
    }
}

pub(crate) fn count_spending(cx: &Context, used: &BTreeMap<Account, Usage>) {
    for (account, usage) in used {
        let [pool, namespace] = [("nodepool", &*account.node_pool), ("namespace", &*account.namespace)];
        cx.metrics.accrue(&DOLLARS, &[pool, namespace], usage.dollars);
        if !account.gpu_model.is_empty() {
            cx.metrics.accrue(&GPU_HOURS, &[pool, namespace, ("model", &account.gpu_model)], usage.gpu_hours);
        }
    }
}
