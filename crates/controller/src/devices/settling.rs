//! Watches the nodes that are not initialized, to tell when what they show can be believed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED};
use tenon_model::{Node, NodeClaim, Phase, Pod, Snapshot, device::ResourceSlice};
use tenon_planner::predict::Maturity;
use tenon_policy::{lifecycle::Deadlines, time::elapsed};

/// How long a node must stay the same before what it shows counts. A plugin may advertise its devices one by one.
const SETTLING_TIME: Duration = Duration::from_secs(20);
/// How long before what it does not show counts too. Node Feature Discovery looks for new labels once a minute.
const LAST_CALL: Duration = Duration::from_secs(90);
/// The times between two looks.
const WHILE_NEW: Duration = Duration::from_secs(10);
const AT_REST: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Settling {
    /// By node: what it shows, and since when.
    nodes: HashMap<String, (Shown, Timestamp)>,
}

struct Shown {
    node: Arc<Node>,
    slices: Vec<Arc<ResourceSlice>>,
}

impl Shown {
    fn is_same_as(&self, other: &Self) -> bool {
        (&self.node.allocatable, &self.node.labels, self.node.is_ready(), &self.slices)
            == (&other.node.allocatable, &other.node.labels, other.node.is_ready(), &other.slices)
    }
}

impl Settling {
    pub(super) fn follow(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let starting = snapshot.node_claims.values().filter(|claim| !claim.is_initialized());
        let nodes = starting.filter_map(|claim| snapshot.nodes.get(claim.node_name()?));
        let mut shown: HashMap<_, _> =
            nodes.map(|node| (node.name.clone(), Shown { node: Arc::clone(node), slices: Vec::new() })).collect();
        for slice in snapshot.devices.slices.values() {
            if let Some(shown) = slice.node_name().and_then(|node| shown.get_mut(node)) {
                shown.slices.push(Arc::clone(slice));
            }
        }
        let dated = shown.into_iter().map(|(name, shown)| {
            let since =
                self.nodes.get(&name).filter(|(old, _)| old.is_same_as(&shown)).map_or(now, |(_, since)| *since);
            (name, (shown, since))
        });
        self.nodes = dated.collect();
    }

    /// When there may be more to learn, though nothing has changed.
    pub(super) fn next_look(&self, snapshot: &Snapshot, now: Timestamp) -> Duration {
        let wait = |claim: &Arc<NodeClaim>| match claim.condition(INITIALIZED).filter(|it| it.is_true()) {
            // Its DaemonSets' pods and labels may still come.
            Some(initialized) => (elapsed(initialized.since(), now) < LAST_CALL).then_some(WHILE_NEW),
            None => {
                let shown = claim.node_name().and_then(|name| self.nodes.get(name));
                let marks = shown
                    .map(|(_, since)| [SETTLING_TIME, LAST_CALL].map(|it| it.saturating_sub(elapsed(*since, now))));
                marks
                    .into_iter()
                    .flatten()
                    .chain(time_to_failure(snapshot, claim, now))
                    .filter(|left| !left.is_zero())
                    .min()
            }
        };
        snapshot.node_claims.values().filter_map(wait).fold(AT_REST, Duration::min)
    }

    pub(super) fn maturity(&self, snapshot: &Snapshot, claim: &NodeClaim, now: Timestamp) -> Maturity {
        if time_to_failure(snapshot, claim, now) == Some(Duration::ZERO) {
            return Maturity::Overdue;
        }
        let Some((name, (_, since))) = claim.node_name().and_then(|name| self.nodes.get_key_value(name)) else {
            return Maturity::Starting;
        };
        let is_up = |pod: &Arc<Pod>| !pod.belongs_to_node() || pod.phase != Phase::Pending && pod.waiting.is_none();
        match elapsed(*since, now) {
            quiet if quiet >= LAST_CALL && snapshot.pods.on(name).all().iter().all(is_up) => Maturity::Final,
            quiet if quiet >= SETTLING_TIME => Maturity::Settled,
            _ => Maturity::Starting,
        }
    }
}

/// A failure is noted a little before the deadline, so that the lesson is stored while the NodeClaim still exists.
fn time_to_failure(snapshot: &Snapshot, claim: &NodeClaim, now: Timestamp) -> Option<Duration> {
    let deadlines = Deadlines::of(snapshot, claim);
    let stages = [(REGISTERED, deadlines.initialization), (LAUNCHED, deadlines.registration)];
    let passed = stages
        .into_iter()
        .find_map(|(stage, deadline)| Some((claim.condition(stage).filter(|it| it.is_true())?, deadline)));
    let (stage, deadline) = passed.filter(|_| claim.deletion().is_none())?;
    let margin = (deadline / 4).min(Duration::from_secs(30));
    Some((deadline - margin).saturating_sub(elapsed(stage.since(), now)))
}
