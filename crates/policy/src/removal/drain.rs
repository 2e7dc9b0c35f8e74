//! Which pods leave a node now, and how.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::keys;
use tenon_model::{Effect, Node, NodeClaim, ObjectKey, Pod, Snapshot, Taint};
use tenon_planner::disruption::{Protection, why_pod_stays};

use super::record::{Motive, Progress, Record};
use crate::time::{after, elapsed};

/// A pod that is this far past its grace period has a kubelet that is not going to answer.
const STUCK: Duration = Duration::from_mins(1);
/// Gives kube-scheduler time to see that a node is closed, so that a pod that it binds meanwhile is drained too.
const SHORTEST: Duration = Duration::from_secs(5);

/// The time that is allowed ahead of a deadline for a drain, and again for a replacement to start.
pub(super) const LEAD: Duration = Duration::from_mins(10);

/// When the pods of a node that is being deleted are gone, whatever protects them. It only ever moves earlier.
pub fn deadline(claim: &NodeClaim, began: Timestamp) -> Option<Timestamp> {
    claim
        .time(keys::TERMINATION_TIMESTAMP)
        .into_iter()
        .chain(claim.grace_period().map(|period| after(began, period)))
        .min()
}

/// The soonest that a drain may end. An empty node was closed when its move began, and a cordoned one before that.
pub fn earliest_end(claim: Option<&NodeClaim>, node: &Node, began: Timestamp) -> Timestamp {
    let found_empty = claim.filter(|claim| claim.annotation(keys::REMOVAL) == Some(Motive::Empty.label()));
    match found_empty.and_then(Record::of) {
        Some(_) if node.cordoned => began,
        Some(record) => after(record.started, SHORTEST),
        None => after(began, SHORTEST),
    }
}

/// The longest that any of some pods may take to stop.
pub(super) fn time_to_stop(pods: &[Arc<Pod>]) -> Duration {
    pods.iter().filter(|pod| !pod.is_finished()).map(|pod| grace_of(pod)).max().unwrap_or_default()
}

fn grace_of(pod: &Pod) -> Duration {
    Duration::from_secs(pod.grace_period_seconds.try_into().unwrap_or(0))
}

/// What keeps a drain from evicting a pod. A user who deletes a node means its jobs to go, so only an annotation does then.
pub fn protection(snapshot: &Snapshot, claim: Option<&NodeClaim>, pod: &Pod, now: Timestamp) -> Option<Protection> {
    let pool = claim.and_then(|claim| snapshot.node_pools.get(claim.pool_name()?)).map(|pool| &**pool);
    let is_users_doing =
        claim.is_none_or(|claim| claim.deletion().is_some() && claim.annotation(keys::REMOVAL).is_none());
    why_pod_stays(snapshot, pool, pod, now)
        .filter(|it| matches!(it, Protection::Annotation(_)) || !is_users_doing && !it.is_budget())
}

/// The pods for which a new node would stand idle: those that drains will spare for a good while yet, and those whose move
/// is about to be undone.
pub fn lingering(snapshot: &Snapshot, now: Timestamp) -> BTreeSet<ObjectKey> {
    let deleted =
        snapshot.node_claims.values().filter_map(|claim| Some((claim, claim.node_name()?, claim.deletion()?)));
    let mut lingering = BTreeSet::new();
    for (claim, node, began) in deleted {
        let lingers = |pod: &&Arc<Pod>| {
            deadline(claim, began).is_none_or(|end| elapsed(now, end) > grace_of(pod).saturating_add(LEAD * 2))
                && protection(snapshot, Some(claim), pod, now).is_some()
        };
        lingering.extend(snapshot.pods.on(node).all().iter().filter(lingers).map(|pod| pod.key.clone()));
    }
    for claim in snapshot.node_claims.values().filter(|claim| claim.deletion().is_none()) {
        if Record::of(claim).is_some_and(|record| matches!(record.progress(snapshot, now), Progress::Failed(_))) {
            let pods = claim.node_name().into_iter().flat_map(|node| snapshot.pods.on(node).all());
            lingering.extend(pods.map(|pod| pod.key.clone()));
        }
    }
    lingering
}

#[derive(Debug, Default)]
pub struct Drain<'a> {
    /// All that the node still waits for. Empty when it is drained.
    pub remaining: Vec<&'a Pod>,
    pub evict: Vec<&'a Pod>,
    /// Would be evicted now, but for their protection.
    pub protected: Vec<(&'a Pod, Protection)>,
    /// To be deleted whatever protects them, each with the grace that the deadline leaves.
    pub delete: Vec<(&'a Pod, Duration)>,
}

pub fn next(
    pods: &[Arc<Pod>],
    protection: impl Fn(&Pod) -> Option<Protection>,
    deadline: Option<Timestamp>,
    now: Timestamp,
) -> Drain<'_> {
    let remaining: Vec<_> = pods.iter().map(|pod| &**pod).filter(|pod| is_awaited(pod, now)).collect();
    // Only a DRA driver can release a claim's devices, and any DaemonSet's pod may be that driver.
    let has_holders = remaining.iter().any(|pod| holds_devices(pod));
    let is_needed = |pod: &Pod| has_holders && pod.is_owned_by("DaemonSet") && !holds_devices(pod);
    let first_wave = remaining.iter().filter(|pod| !is_needed(pod)).map(|pod| wave(pod)).min();
    let mut drain = Drain::default();
    for &pod in &remaining {
        let left = deadline.map(|deadline| elapsed(now, deadline));
        match left {
            Some(left) if left <= grace_of(pod) && (left.is_zero() || !is_needed(pod)) => {
                let grace = left.max(Duration::from_secs(1));
                if pod.deletion.is_none_or(|end| end > after(now, grace + Duration::from_secs(1))) {
                    drain.delete.push((pod, grace));
                }
            }
            _ if pod.deletion.is_some() || is_needed(pod) || Some(wave(pod)) != first_wave => {}
            _ => match protection(pod) {
                Some(protection) => drain.protected.push((pod, protection)),
                None => drain.evict.push(pod),
            },
        }
    }
    Drain { remaining, ..drain }
}

/// A pod that tolerates the taint would only come back.
fn is_awaited(pod: &Pod, now: Timestamp) -> bool {
    let is_static = pod.belongs_to_node() && !pod.is_owned_by("DaemonSet");
    let is_stuck = pod.deletion.is_some_and(|end| elapsed(end, now) > STUCK);
    let taint = Taint::new(keys::DISRUPTED_TAINT, "", Effect::NoSchedule);
    !pod.is_finished() && !is_static && !is_stuck && !taint.is_tolerated_by(&pod.shape.tolerations)
}

/// Ordinary pods, ordinary DaemonSet pods, critical pods, critical DaemonSet pods.
fn wave(pod: &Pod) -> (bool, bool) {
    let class = pod.shape.priority_class.as_deref();
    (matches!(class, Some("system-cluster-critical" | "system-node-critical")), pod.is_owned_by("DaemonSet"))
}

/// An extended resource may be served by a claim too.
fn holds_devices(pod: &Pod) -> bool {
    !pod.shape.claims.is_empty() || pod.shape.requests.iter().any(|(name, amount)| name.contains('/') && amount > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{at, claim, merged, pod};

    fn daemon() -> Value {
        json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}]}})
    }

    fn critical() -> Value {
        json!({"spec": {"priorityClassName": "system-node-critical"}})
    }

    fn holder() -> Value {
        json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}})
    }

    fn pods<const N: usize>(pods: [(&str, Value); N]) -> Vec<Arc<Pod>> {
        pods.into_iter().map(|(name, patch)| Arc::new(pod(name, patch))).collect()
    }

    fn waves(mut pods: Vec<Arc<Pod>>) -> Vec<String> {
        std::iter::from_fn(|| {
            let gone: Vec<_> =
                next(&pods, |_| None, None, at(0)).evict.iter().map(|pod| pod.key.name.clone()).collect();
            pods.retain(|pod| !gone.contains(&pod.key.name));
            (!gone.is_empty()).then(|| gone.join("+"))
        })
        .collect()
    }

    #[test]
    fn pods_leave_in_four_waves_and_those_that_would_return_stay() {
        let all = pods([
            ("cni", merged(daemon(), critical())),
            ("dns", critical()),
            ("logs", daemon()),
            ("web", json!({})),
            ("job", json!({})),
            ("tolerant", json!({"spec": {"tolerations": [{"operator": "Exists"}]}})),
            ("done", json!({"status": {"phase": "Succeeded"}})),
        ]);
        assert_eq!(waves(all), ["web+job", "logs", "dns", "cni"]);
    }

    #[test]
    fn the_driver_outlasts_every_claim_holder_whatever_their_wave() {
        let all = pods([
            ("driver", daemon()),
            ("exporter", merged(daemon(), holder())),
            ("vip", merged(critical(), holder())),
        ]);
        assert_eq!(waves(all), ["exporter", "vip", "driver"]);
    }

    #[test]
    fn the_earlier_of_a_stored_deadline_and_the_grace_period_holds() {
        for (stored, expected) in [(50, 50), (500, 110)] {
            let metadata = json!({"annotations": {keys::TERMINATION_TIMESTAMP: at(stored)}});
            let claim = claim("c", json!({"metadata": metadata, "spec": {"terminationGracePeriod": "100s"}}));
            assert_eq!(deadline(&claim, at(10)), Some(at(expected)));
        }
    }

    #[test]
    fn a_job_is_spared_unless_a_user_deleted_its_node() {
        let job = pod("job", holder());
        for (cause, expected) in [(Some("drifted"), Some(Protection::GpuWork)), (None, None)] {
            let claim =
                claim("c", json!({"metadata": {"deletionTimestamp": at(0), "annotations": {keys::REMOVAL: cause}}}));
            assert_eq!(protection(&Snapshot::default(), Some(&claim), &job, at(0)), expected);
        }
    }

    #[test]
    fn protection_holds_until_the_deadline_needs_the_pods_own_grace_period() {
        let annotated = |value| json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: value}}});
        let lapsed = merged(annotated("1m"), json!({"status": {"startTime": at(0)}}));
        let all = pods([("training", annotated("true")), ("lapsed", lapsed)]);
        let at_second = |second| move |pod: &Pod| protection(&Snapshot::default(), None, pod, at(second));
        let early = next(&all, at_second(69), Some(at(100)), at(69));
        assert_eq!((early.protected[0].0.key.name.as_str(), early.evict[0].key.name.as_str()), ("training", "lapsed"));
        let late = next(&all, at_second(75), Some(at(100)), at(75));
        assert_eq!(late.delete.iter().map(|(_, grace)| grace.as_secs()).collect::<Vec<_>>(), [25, 25]);
    }
}
