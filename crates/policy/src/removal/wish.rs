//! A reason to remove a node. It says nothing of whether the node may go.

use std::time::Duration;

use jiff::Timestamp;
use tenon_planner::disruption::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wish {
    pub cause: Cause,
    /// The `reason` label of the metric.
    pub label: &'static str,
    /// The reason of the Event, if the removal gets one.
    pub reason: Option<&'static str>,
    pub message: String,
    /// When the node must be gone, by the word of the user or of AWS.
    pub deadline: Option<Timestamp>,
}

/// The causes, as far as the judge's rules tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Its pods can run for less without it.
    Price,
    /// It is not what its pool would launch now.
    Drift,
    /// It has outlived its `expireAfter`.
    Age,
    /// Its static pool has more nodes than it should.
    Surplus,
    /// It has been unhealthy for too long.
    Fault { is_cured_by_reboot: bool },
    /// AWS will stop or reboot it, in hours or weeks.
    Maintenance,
    /// It is going whatever Tenon does: AWS takes it back within minutes, or it is down already.
    Lost,
    /// A user has deleted its Node.
    Deleted,
    /// It has never served a pod and is no longer wanted: its start failed, its gang or move is off, or its pods have
    /// another node.
    Unused,
}

impl Cause {
    /// Whether its deadline, if any, is a date that was set before Tenon closed the node.
    pub(super) fn is_dated(self) -> bool {
        matches!(self, Self::Age | Self::Maintenance)
    }

    /// The budget of the pool that paces it.
    pub(super) fn budget(self) -> Option<Reason> {
        match self {
            Self::Drift => Some(Reason::Drifted),
            Self::Fault { .. } | Self::Maintenance => Some(Reason::Unhealthy),
            // The search for moves spends the budgets for price.
            Self::Price | Self::Age | Self::Surplus | Self::Lost | Self::Deleted | Self::Unused => None,
        }
    }
}

impl Wish {
    /// The notice that AWS gives before it takes back a spot instance or a reservation.
    pub const INTERRUPTION_NOTICE: Duration = Duration::from_mins(2);

    pub fn new(cause: Cause, label: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self { cause, label, reason: Some(reason), message: message.into(), deadline: None }
    }

    /// Whoever gives a node up has said why.
    pub fn unused(label: &'static str) -> Self {
        Self { cause: Cause::Unused, label, reason: None, message: label.replace('_', " "), deadline: None }
    }

    pub fn node_deleted() -> Self {
        Self { cause: Cause::Deleted, ..Self::unused("node_deleted") }
    }

    pub fn instance_ended(message: String, now: Timestamp) -> Self {
        Self::new(Cause::Lost, "garbage_collected", "InstanceEnded", message).by(Some(now))
    }

    /// Adds a deadline. Of two, the earlier holds.
    #[must_use]
    pub fn by(self, deadline: Option<Timestamp>) -> Self {
        Self { deadline: self.deadline.into_iter().chain(deadline).min(), ..self }
    }
}
