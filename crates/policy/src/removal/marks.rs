//! What is written on a NodeClaim for disruption to go by: drift, how long its pods have been still, and ill health.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, ConditionStatus, keys,
    nodeclaim::{CONSOLIDATABLE, DRIFTED, INITIALIZED},
};
use tenon_model::{NodeClaim, NodePool};

use super::{drift::Verdict, health::Fault};
use crate::{
    machine::set_condition,
    time::{after, whole_seconds},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marks {
    /// A reason and a message.
    pub drift: Option<(String, String)>,
    pub last_pod_event: Option<Timestamp>,
    pub consolidatable: bool,
    /// Kept here because a condition's own time starts again when it goes from False to Unknown.
    pub unhealthy_since: Option<Timestamp>,
}

impl Marks {
    pub fn on(claim: &NodeClaim) -> Self {
        let drift = claim.condition(DRIFTED).filter(|drift| drift.is_true());
        Self {
            drift: drift.map(|drift| (drift.reason.clone(), drift.message.clone())),
            last_pod_event: claim.last_pod_event(),
            consolidatable: claim.is(CONSOLIDATABLE),
            unhealthy_since: claim.annotation(keys::UNHEALTHY_SINCE).and_then(|text| text.parse().ok()),
        }
    }

    pub fn set_drift(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Current => self.drift = None,
            Verdict::Drifted(reason, message) => self.drift = Some((reason.to_owned(), message)),
            Verdict::Unknown => {}
        }
    }

    pub(super) fn set_health(&mut self, fault: Option<&Fault>, rebooted: Option<Timestamp>, now: Timestamp) {
        let since = fault.map(|fault| self.unhealthy_since.or(fault.since).unwrap_or(whole_seconds(now)));
        self.unhealthy_since = since.map(|since| since.max(rebooted.unwrap_or(since)));
    }

    /// Returns the moment from which the node can be consolidated, if ever.
    pub fn set_activity(
        &mut self,
        claim: &NodeClaim,
        pool: Option<&NodePool>,
        last_pod_event: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.last_pod_event = self.last_pod_event.max(last_pod_event);
        let initialized = claim.condition(INITIALIZED).filter(|it| it.is_true()).map(Condition::since);
        let wait =
            pool.filter(|pool| !pool.is_static()).and_then(|pool| pool.object.spec.disruption.consolidate_after.get());
        let due = initialized
            .zip(wait)
            .map(|(since, wait)| after(self.last_pod_event.map_or(since, |it| it.max(since)), wait));
        self.consolidatable = due.is_some_and(|due| due <= now);
        due
    }

    /// Whether they differ in more than the time of the last pod event, which can be written at leisure.
    pub fn differ_in_effect(&self, other: &Self) -> bool {
        (&self.drift, self.consolidatable, self.unhealthy_since)
            != (&other.drift, other.consolidatable, other.unhealthy_since)
    }

    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.last_pod_event > other.last_pod_event
    }

    pub fn write(&self, claim: &mut api::NodeClaim, now: Timestamp) {
        let drift = self
            .drift
            .as_ref()
            .map(|(reason, message)| Condition::new(DRIFTED, ConditionStatus::True, reason, message));
        for (type_, condition) in
            [(DRIFTED, drift), (CONSOLIDATABLE, self.consolidatable.then(|| Condition::met(CONSOLIDATABLE)))]
        {
            match condition {
                Some(condition) => set_condition(claim, condition, now),
                None => claim.status.get_or_insert_default().conditions.retain(|it| it.type_ != type_),
            }
        }
        claim.status.get_or_insert_default().last_pod_event_time = self.last_pod_event.map(Time);
        claim.annotations_mut().remove(keys::UNHEALTHY_SINCE);
        claim
            .annotations_mut()
            .extend(self.unhealthy_since.map(|since| (keys::UNHEALTHY_SINCE.to_owned(), since.to_string())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, claim, passed};

    #[test]
    fn marks_read_back_as_written_and_an_unknown_verdict_changes_nothing() {
        let mut object = claim("c", passed(&[INITIALIZED], 0)).to_api();
        let mut marks =
            Marks { last_pod_event: Some(at(1)), unhealthy_since: Some(at(2)), consolidatable: true, drift: None };
        marks.set_drift(Verdict::Drifted("AMIDrift", "why".into()));
        marks.set_drift(Verdict::Unknown);
        marks.write(&mut object, at(3));
        let claim = NodeClaim::try_from(&object).unwrap();
        assert_eq!((Marks::on(&claim), marks.drift.is_some()), (marks, true));
    }
}
