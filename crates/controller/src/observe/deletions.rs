//! Objects that are being deleted, as the `operator_<kind>_termination_*` families.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_metrics::{
    Histogram, Metrics,
    page::{Page, Series},
};
use tenon_model::Snapshot;
use tenon_policy::time::elapsed;

struct Kind {
    age: &'static str,
    lasted: Histogram,
    /// The names of the objects that are being deleted, and since when.
    read: fn(&Snapshot) -> HashMap<String, Timestamp>,
}

macro_rules! kind {
    ($name:literal, $read:expr) => {
        Kind {
            age: concat!("operator_", $name, "_termination_current_time_seconds"),
            lasted: Histogram::seconds(
                concat!("operator_", $name, "_termination_duration_seconds"),
                "Time from an object's deletion to its end",
            ),
            read: $read,
        }
    };
}

static KINDS: [Kind; 4] = [
    kind!("nodeclaim", |all| all
        .node_claims
        .values()
        .filter_map(|it| it.deletion().map(|since| (it.name.clone(), since)))
        .collect()),
    kind!("nodepool", |all| all.node_pools.values().filter_map(|it| deleted(&it.object.metadata)).collect()),
    kind!("ec2nodeclass", |all| all.node_classes.values().filter_map(|it| deleted(&it.object.metadata)).collect()),
    kind!("node", |all| all
        .nodes
        .values()
        .filter_map(|it| it.deletion.map(|since| (it.name.clone(), since)))
        .collect()),
];

fn deleted(meta: &ObjectMeta) -> Option<(String, Timestamp)> {
    let since = meta.deletion_timestamp.as_ref()?.0;
    Some((meta.name.clone()?, since))
}

pub(super) fn write(page: &mut Page, snapshot: &Snapshot, now: Timestamp) {
    for kind in &KINDS {
        page.gauge(kind.age, "How long ago an object that still exists was deleted");
        for (name, since) in (kind.read)(snapshot) {
            page.sample(kind.age, &Series::of([("name", name.as_str())]), elapsed(since, now).as_secs_f64());
        }
    }
}

/// What the last look found, by kind.
#[derive(Default)]
pub(super) struct Deletions([HashMap<String, Timestamp>; 4]);

impl Deletions {
    pub(super) fn record(&mut self, snapshot: &Snapshot, metrics: &Metrics, now: Timestamp) {
        for (kind, known) in KINDS.iter().zip(&mut self.0) {
            let current = (kind.read)(snapshot);
            for (_, since) in known.iter().filter(|(name, _)| !current.contains_key(*name)) {
                metrics.time(&kind.lasted, &[], elapsed(*since, now));
            }
            *known = current;
        }
    }
}
