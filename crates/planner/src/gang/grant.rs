//! The answer to a gang: room for all of its minimum, or the reason why there is none.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use tenon_model::{Pod, Seats, gang::Obstacle};

use super::chain::PLANNED;
use crate::{Plan, Refusal};

/// A place for every pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Its new nodes carry the booking's label and their seats.
    pub plan: Plan,
    /// On nodes that exist already, or that an earlier grant launches.
    pub(super) seats: BTreeMap<String, Seats>,
    /// Set where the pods had to share one.
    pub zone: Option<String>,
    pub(super) pods: Vec<Arc<Pod>>,
    /// Some pod that needs a node has a lower priority, and so a lesser right to what the limits leave.
    pub(super) outranks_pods: bool,
}

impl Grant {
    /// `2 g6.xlarge in us-east-1a, 1 g6.12xlarge in us-east-1a`.
    pub fn summary(&self) -> String {
        let choices = self.plan.nodes.iter().map(|node| (&node.choice.instance_type, &node.choice.zone));
        let parts =
            choices.sorted().dedup_with_count().map(|(count, (name, zone))| format!("{count} {name} in {zone}"));
        let borrowed = if self.shares_new_nodes() { "the new nodes of other gangs" } else { "existing nodes" };
        parts.chain(self.plan.nodes.is_empty().then(|| borrowed.to_owned())).join(", ")
    }

    /// Its seats on nodes that it does not launch. `claims` names the new nodes of the grants before it, in their order.
    pub fn borrowed_seats(&self, claims: &[String]) -> BTreeMap<String, Seats> {
        let claim = |name: &str| claims.get(name.strip_prefix(PLANNED)?.parse::<usize>().ok()?);
        self.seats.iter().map(|(name, seats)| (claim(name).unwrap_or(name).clone(), seats.clone())).collect()
    }

    pub(super) fn shares_new_nodes(&self) -> bool {
        self.seats.keys().any(|name| name.starts_with(PLANNED))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Held(Obstacle),
    #[error(
        "only {placed} of {wanted} pods fit{}: {refusal}",
        .zone.as_ref().map(|zone| format!(" in one zone ({zone})")).unwrap_or_default()
    )]
    NoRoom { placed: usize, wanted: usize, zone: Option<String>, refusal: Arc<Refusal> },
    /// An ordinary plan launches the probe, for `stand_ins`.
    #[error("it gets its nodes once a single one has shown that they will do: {doubt}")]
    AwaitingProbe { doubt: String, stand_ins: Vec<Arc<Pod>> },
}

impl Denial {
    pub(super) const NO_ROOM: &str = "CapacityIsNotFound";

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Held(obstacle) => obstacle.reason(),
            Self::NoRoom { .. } => Self::NO_ROOM,
            Self::AwaitingProbe { .. } => "AwaitingProbe",
        }
    }
}
