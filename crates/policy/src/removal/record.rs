//! A move in flight, as it is written on each NodeClaim that it removes, and how far it has come.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_api::{
    keys,
    nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED},
};
use tenon_cloud::digest;
use tenon_model::{Node, NodeClaim, Pod, Snapshot};
use tenon_planner::disruption::Reason;

use crate::{machine::is_stalled, time::elapsed};

/// A pod that kube-scheduler placed just before it saw the taint is bound within this.
const SETTLE: Duration = Duration::from_secs(2);

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub cause: Motive,
    pub started: Timestamp,
    /// NodeClaims, by name.
    pub members: Vec<String>,
    pub replacements: Vec<String>,
    /// The Nodes that stay and take some of the pods.
    pub targets: Vec<String>,
    /// Its deadline is near, so protected pods do not stop the move. The drain still spares them for as long as it can.
    pub overdue: bool,
    /// The pods that were planned for, on this NodeClaim's own node.
    pub pods: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Motive {
    Empty,
    Underutilized,
    Drifted,
    /// Any other wish: expiry, repair, maintenance or a smaller static pool.
    Retired,
}

impl From<Reason> for Motive {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Empty => Self::Empty,
            Reason::Underutilized => Self::Underutilized,
            Reason::Drifted => Self::Drifted,
            Reason::Unhealthy => Self::Retired,
        }
    }
}

impl Motive {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Underutilized => "Underutilized",
            Self::Drifted => "Drifted",
            Self::Retired => "Retired",
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Underutilized => "underutilized",
            Self::Drifted => "drifted",
            Self::Retired => "retired",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    Ready,
    Failed(String),
}

impl Record {
    pub const VERSION: u32 = 1;

    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(keys::DISRUPTION)?).ok().filter(|it: &Self| it.version == Self::VERSION)
    }

    pub fn mark(pod: &Pod) -> u32 {
        digest(&(pod.key.to_string(), &pod.uid)) as u32
    }

    /// The members that have not begun to go.
    pub fn remaining<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a NodeClaim> {
        let members = self.members.iter().filter_map(|name| snapshot.node_claims.get(name));
        members.map(|claim| &**claim).filter(|claim| claim.deletion().is_none())
    }

    pub fn is_on(&self, claim: &NodeClaim) -> bool {
        Self::of(claim).is_some_and(|own| own.id == self.id)
    }

    pub fn progress(&self, snapshot: &Snapshot, now: Timestamp) -> Progress {
        let node = |claim: &NodeClaim| snapshot.nodes.get(claim.node_name()?);
        let is_closed =
            |claim| self.is_on(claim) && node(claim).is_some_and(|node| node.has_taint(keys::DISRUPTED_TAINT));
        if let Some(open) = self.remaining(snapshot).find(|claim| !is_closed(claim)) {
            return Progress::Failed(format!("the node of {} is not closed to new pods", open.name));
        }
        if let Some(target) =
            self.targets.iter().find(|name| !snapshot.nodes.get(*name).is_some_and(|node| is_open(node)))
        {
            return Progress::Failed(format!("Node {target} no longer takes pods"));
        }
        let mut is_ready = elapsed(self.started, now) >= SETTLE;
        for name in &self.replacements {
            let Some(claim) = snapshot.node_claims.get(name) else {
                return Progress::Failed(format!("its replacement {name} is gone"));
            };
            if claim.deletion().is_some() || is_stalled(claim) {
                let mut stages =
                    [LAUNCHED, REGISTERED, INITIALIZED].into_iter().filter_map(|stage| claim.condition(stage));
                let cause = stages.find(|stage| !stage.is_true()).map(|stage| format!(": {}", stage.message));
                return Progress::Failed(format!("its replacement {name} failed{}", cause.unwrap_or_default()));
            }
            is_ready &= claim.is_initialized() && node(claim).is_some_and(|node| is_open(node));
        }
        match is_ready {
            true => Progress::Ready,
            false if self.is_stuck(snapshot, now) => {
                Progress::Failed("a replacement has stopped taking pods".to_owned())
            }
            false => Progress::Waiting,
        }
    }

    /// A replacement that is still starting has deadlines of its own. One that has started and then gone bad has none.
    pub(super) fn is_stuck(&self, snapshot: &Snapshot, now: Timestamp) -> bool {
        const PATIENCE: Duration = Duration::from_mins(10);
        let started_long_ago = |name| {
            let initialized = snapshot.node_claims.get(name).and_then(|claim| claim.condition(INITIALIZED));
            initialized.is_some_and(|it| it.is_true() && elapsed(it.since(), now) > PATIENCE)
        };
        !self.replacements.is_empty() && self.replacements.iter().all(started_long_ago)
    }
}

fn is_open(node: &Node) -> bool {
    node.is_ready() && !node.stays_cordoned() && node.deletion.is_none() && !node.has_taint(keys::DISRUPTED_TAINT)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, claim, merged, node, passed, snapshot};

    #[test]
    fn a_move_goes_ahead_only_with_closed_nodes_and_working_replacements() {
        let stored = json!({
            "version": 1, "id": "m", "cause": "Drifted", "started": at(0),
            "members": ["old", "already-gone"], "replacements": ["new"], "targets": [], "overdue": false, "pods": [],
        });
        let record: Record = serde_json::from_value(stored.clone()).unwrap();
        let old =
            json!({"metadata": {"annotations": {keys::DISRUPTION: stored.to_string()}}, "status": {"nodeName": "old"}});
        let tainted = json!({"spec": {"taints": [{"key": keys::DISRUPTED_TAINT, "effect": "NoSchedule"}]}});
        let working = merged(passed(&[INITIALIZED], 1), json!({"status": {"nodeName": "new"}}));
        let deleted = json!({"metadata": {"deletionTimestamp": at(1)}});
        let cordoned = json!({"spec": {"unschedulable": true}});
        let none = json!({});
        let cases: [(&Value, Option<&Value>, &Value, i64, &str); 8] = [
            (&tainted, Some(&working), &none, 2, "Ready"),
            (&tainted, Some(&working), &none, 1, "Waiting"),
            (&tainted, Some(&none), &none, 3600, "Waiting"),
            (&tainted, Some(&working), &cordoned, 2, "Waiting"),
            (&tainted, Some(&working), &cordoned, 3600, "stopped taking pods"),
            (&tainted, Some(&deleted), &none, 2, "new failed"),
            (&tainted, None, &none, 2, "new is gone"),
            (&none, Some(&working), &none, 2, "not closed"),
        ];
        for (old_node, new, new_node, second, expected) in cases {
            let mut snapshot =
                snapshot([claim("old", old.clone())].into_iter().chain(new.map(|new| claim("new", new.clone()))));
            snapshot.insert("old".to_owned(), node("old", old_node.clone()));
            snapshot.insert("new".to_owned(), node("new", new_node.clone()));
            let progress = format!("{:?}", record.progress(&snapshot, at(second)));
            assert!(progress.contains(expected), "{progress} is not {expected}");
        }
    }
}
