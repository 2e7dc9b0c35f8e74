//! The nodes that differ from their pool or class, and would be replaced.

use std::io::{self, Write};

use serde::Serialize;
use tenon_api::keys;
use tenon_model::{Price, Snapshot};
use tenon_planner::Options;
use tenon_policy::removal::assessment::{Assessment, Rollout};

use crate::output::{
    HEADING,
    table::{self, Column::Left},
    words,
};

/// Fields may be added here and below, and never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Drift {
    drift: Vec<Drifted>,
    /// Of all the pools' nodes, now and once the drifted ones are replaced.
    price_per_hour_before_drift: f64,
    price_per_hour_after_drift: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Drifted {
    node: String,
    node_pool: String,
    reason: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    held_by: Option<String>,
}

impl Drift {
    pub(super) fn new(snapshot: &Snapshot, assessment: &Assessment<'_>, options: &Options) -> Self {
        let Rollout { mut held_by, price_before, price_after } = assessment.rollout(options);
        let drift = snapshot.machines().into_iter().filter_map(|machine| {
            let claim = &machine.claim?.name;
            let (reason, message) = assessment.drift.get(claim)?.clone();
            let node_pool = machine.label(keys::NODE_POOL).unwrap_or_default().to_owned();
            Some(Drifted {
                node: machine.name().to_owned(),
                node_pool,
                reason,
                message,
                held_by: held_by.remove(claim),
            })
        });
        Self {
            drift: drift.collect(),
            price_per_hour_before_drift: price_before.dollars(),
            price_per_hour_after_drift: price_after.dollars(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.drift.is_empty()
    }

    pub(super) fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        writeln!(out, "{HEADING}Nodes that would be replaced{HEADING:#}")?;
        let row = |it: &Drifted| {
            [it.node.clone(), it.reason.clone(), it.message.clone(), it.held_by.clone().unwrap_or_default()]
        };
        table::write(
            out,
            2,
            [Left("NODE"), Left("REASON"), Left("BECAUSE"), Left("HELD BY")],
            self.drift.iter().map(row),
        )?;
        let [before, after] = [self.price_per_hour_before_drift, self.price_per_hour_after_drift]
            .map(|it| words::hourly(Price::from_dollars(it)));
        let nodes = words::counted(self.drift.len(), "node");
        writeln!(out, "\n  Replacing {nodes} takes the pools from {before} an hour to {after}.\n")
    }
}
