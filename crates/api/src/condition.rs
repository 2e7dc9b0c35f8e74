//! Status conditions, shared by every kind.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The type of the condition that sums up an object's others.
pub const READY: &str = "Ready";
/// The reason of a condition that nothing has evaluated yet.
pub const AWAITING_RECONCILIATION: &str = "AwaitingReconciliation";

const MAX_MESSAGE_BYTES: usize = 32_768;

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect, in CamelCase.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one CamelCase word.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub reason: String,
    /// Why, as a sentence.
    #[serde(default)]
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the object that was judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// The constructors leave the time to [`Conditions::set`].
impl Condition {
    pub fn new(type_: &str, status: ConditionStatus, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            type_: type_.to_owned(),
            status,
            reason: reason.to_owned(),
            message,
            last_transition_time: Time(Timestamp::UNIX_EPOCH),
            observed_generation: None,
        }
    }

    /// Plainly true, with its type as its reason.
    pub fn met(type_: &str) -> Self {
        Self::new(type_, ConditionStatus::True, type_, "")
    }

    pub fn failed(type_: &str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(type_, ConditionStatus::False, reason, message)
    }

    pub fn unknown(type_: &str, reason: &str, message: impl Into<String>) -> Self {
        Self::new(type_, ConditionStatus::Unknown, reason, message)
    }

    #[must_use]
    pub fn observed(self, generation: Option<i64>) -> Self {
        Self { observed_generation: generation, ..self }
    }

    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn since(&self) -> Timestamp {
        self.last_transition_time.0
    }
}

/// Operations on a list of conditions, keyed by type.
pub trait Conditions {
    fn find(&self, type_: &str) -> Option<&Condition>;

    fn is_true(&self, type_: &str) -> bool {
        self.find(type_).is_some_and(Condition::is_true)
    }

    /// Adds or replaces a condition and tells whether anything changed. Its time moves only with its status.
    fn set(&mut self, condition: Condition, now: Timestamp) -> bool;

    /// Removes a condition and tells whether it was there.
    fn unset(&mut self, type_: &str) -> bool;

    /// Sets `Ready` from `parts`, adding as unknown those that are missing. Tells whether anything changed.
    fn roll_up(&mut self, parts: &[&str], generation: Option<i64>, now: Timestamp) -> bool;
}

impl Conditions for Vec<Condition> {
    fn find(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }

    fn set(&mut self, mut condition: Condition, now: Timestamp) -> bool {
        // The API server keeps whole seconds; so do we, or a list would never equal its stored copy.
        condition.last_transition_time = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let Some(old) = self.iter_mut().find(|old| old.type_ == condition.type_) else {
            self.push(condition);
            return true;
        };
        if old.status == condition.status {
            condition.last_transition_time = old.last_transition_time.clone();
        }
        let changed = *old != condition;
        *old = condition;
        changed
    }

    fn unset(&mut self, type_: &str) -> bool {
        let before = self.len();
        self.retain(|condition| condition.type_ != type_);
        self.len() != before
    }

    fn roll_up(&mut self, parts: &[&str], generation: Option<i64>, now: Timestamp) -> bool {
        let mut changed = false;
        for part in parts {
            if self.find(part).is_none() {
                let waiting = Condition::unknown(part, AWAITING_RECONCILIATION, "not evaluated yet");
                changed |= self.set(waiting.observed(generation), now);
            }
        }
        let unmet: Vec<_> = parts.iter().filter_map(|part| self.find(part)).filter(|part| !part.is_true()).collect();
        let message =
            unmet.iter().map(|part| format!("{}={:?}", part.type_, part.status)).collect::<Vec<_>>().join(", ");
        let ready = if unmet.is_empty() {
            Condition::met(READY)
        } else if unmet.iter().any(|part| part.status == ConditionStatus::False) {
            Condition::failed(READY, "UnhealthyDependents", message)
        } else {
            Condition::unknown(READY, "ReconcilingDependents", message)
        };
        self.set(ready.observed(generation), now) || changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut list = Vec::new();
        assert!(list.set(Condition::unknown("A", "One", ""), at(1)));
        assert!(!list.set(Condition::unknown("A", "One", ""), at(2)));
        assert!(list.set(Condition::unknown("A", "Two", ""), at(3)));
        assert_eq!(list[0].since(), at(1));
        assert!(list.set(Condition::met("A"), at(4)));
        assert_eq!(list[0].since(), at(4));
    }

    #[test]
    fn ready_follows_its_worst_part() {
        let mut list = Vec::new();
        for (part, status, reason) in [
            (Condition::met("A"), ConditionStatus::Unknown, "ReconcilingDependents"),
            (Condition::failed("B", "Broken", ""), ConditionStatus::False, "UnhealthyDependents"),
            (Condition::met("B"), ConditionStatus::True, "Ready"),
        ] {
            list.set(part, at(1));
            assert!(list.roll_up(&["A", "B"], None, at(1)));
            let ready = list.find(READY).unwrap();
            assert_eq!((ready.status, ready.reason.as_str()), (status, reason));
        }
    }
}
