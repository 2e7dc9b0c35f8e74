//! No gang holds part of its nodes for longer than an attempt takes.

use std::time::Duration;

use serde_json::Value;
use tenon_api::keys;

use crate::{
    Object,
    world::{World, between, minutes},
};

/// Time to register, time to initialize, and time for the gang's pods to come and take the room.
const LONGEST_ATTEMPT: Duration = minutes(15 + 15 + 10);

impl World {
    /// For how long a NodeClaim has been booked in vain, if that is too long. Faults can hold up anything, so the time
    /// counts only from when they stopped.
    pub(super) fn overheld(&self, claim: &Value) -> Option<String> {
        let since = self.audit.faults_stopped?.max(claim.time("/metadata/creationTimestamp")?);
        let (node, held) = (claim.text("/status/nodeName"), between(since, self.now));
        let has_served = || self.history.runs.values().any(|run| !run.is_daemon && run.node.as_deref() == Some(node));
        (is_booked(claim) && held > LONGEST_ATTEMPT && !has_served())
            .then(|| format!("NodeClaim {} was held for {held:?} by a gang that did not start on it", claim.name()))
    }
}

pub(super) fn is_booked(claim: &Value) -> bool {
    !claim.annotation(keys::SEATS).is_empty() && !claim.is_deleting()
}
