//! Which pods leave a node now, and how.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::keys;
use tenon_model::{Effect, Pod, Taint};
use tenon_policy::time::{after, elapsed};

/// A pod that is this far past its grace period has a kubelet that is not going to answer.
const STUCK: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub(super) struct Drain<'a> {
    /// All that the node still waits for. Empty when it is drained.
    pub remaining: Vec<&'a Pod>,
    pub evict: Vec<&'a Pod>,
    /// Would be evicted now, but for their `do-not-disrupt`.
    pub protected: Vec<&'a Pod>,
    /// To be deleted whatever protects them, each with the grace that the deadline leaves.
    pub delete: Vec<(&'a Pod, Duration)>,
}

pub(super) fn next(pods: &[Arc<Pod>], deadline: Option<Timestamp>, now: Timestamp) -> Drain<'_> {
    let remaining: Vec<_> = pods.iter().map(|pod| &**pod).filter(|pod| is_awaited(pod, now)).collect();
    // Only a DRA driver can release a claim's devices, and any DaemonSet's pod may be that driver.
    let has_holders = remaining.iter().any(|pod| holds_devices(pod));
    let is_needed = |pod: &Pod| has_holders && pod.is_owned_by("DaemonSet") && !holds_devices(pod);
    let first_wave = remaining.iter().filter(|pod| !is_needed(pod)).map(|pod| wave(pod)).min();
    let mut drain = Drain::default();
    for &pod in &remaining {
        let left = deadline.map(|deadline| elapsed(now, deadline));
        let grace = Duration::from_secs(pod.grace_period_seconds.try_into().unwrap_or(0));
        match left {
            Some(left) if left <= grace && (left.is_zero() || !is_needed(pod)) => {
                let grace = left.max(Duration::from_secs(1));
                if pod.deletion.is_none_or(|end| end > after(now, grace + Duration::from_secs(1))) {
                    drain.delete.push((pod, grace));
                }
            }
            _ if pod.deletion.is_some() || is_needed(pod) || Some(wave(pod)) != first_wave => {}
            _ if pod.asks_not_to_be_disrupted(now) => drain.protected.push(pod),
            _ => drain.evict.push(pod),
        }
    }
    Drain { remaining, ..drain }
}

/// A pod that tolerates the taint would only come back.
pub(super) fn is_awaited(pod: &Pod, now: Timestamp) -> bool {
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
    use crate::testing::{at, merged, pod};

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
            let gone: Vec<_> = next(&pods, None, at(0)).evict.iter().map(|pod| pod.key.name.clone()).collect();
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
    fn protection_holds_until_the_deadline_needs_the_pods_own_grace_period() {
        let annotated = |value| json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: value}}});
        let lapsed = merged(annotated("1m"), json!({"status": {"startTime": at(0)}}));
        let all = pods([("training", annotated("true")), ("lapsed", lapsed)]);
        let early = next(&all, Some(at(100)), at(69));
        assert_eq!((early.protected[0].key.name.as_str(), early.evict[0].key.name.as_str()), ("training", "lapsed"));
        let late = next(&all, Some(at(100)), at(75));
        assert_eq!(late.delete.iter().map(|(_, grace)| grace.as_secs()).collect::<Vec<_>>(), [25, 25]);
    }
}
