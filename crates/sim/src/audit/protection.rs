//! No protected pod is removed before a deadline that somebody else set.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tenon_api::keys;

use crate::{
    How, Machine, Object,
    api::{NODES, POOLS},
    cluster::GANG_MINIMUM,
    world::{World, minutes, seconds},
};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// A node should be empty this long before AWS's maintenance.
const MAINTENANCE_MARGIN: Duration = minutes(1);
/// How long each fault may last before repair takes the node, unless its pool says otherwise.
const STATUS_CHECK_TOLERATED: Duration = minutes(2);
const LOST_GPU_TOLERATED: Duration = minutes(10);
const NOT_READY_TOLERATED: Duration = minutes(30);
/// The API server keeps whole seconds, and a write takes a moment.
const ROUNDING: Duration = seconds(3);

fn duration(value: &Value) -> Option<Duration> {
    value.as_str()?.parse::<SignedDuration>().ok()?.try_into().ok()
}

pub(super) fn expiry(claim: &Value) -> Option<Timestamp> {
    Some(claim.time("/metadata/creationTimestamp")? + duration(&claim["spec"]["expireAfter"])?)
}

impl World {
    /// What protects a running pod from eviction, apart from PodDisruptionBudgets.
    pub(super) fn protection(&self, pod: &Value, machine: &Machine) -> Option<&'static str> {
        let (asked, safe) = (&pod["metadata"]["annotations"][keys::DO_NOT_DISRUPT], pod.annotation(SAFE_TO_EVICT));
        let until = duration(asked).zip(pod.time("/status/startTime")).map(|(span, start)| start + span);
        if asked == "true" || until.is_some_and(|until| self.now < until) {
            return Some("do-not-disrupt");
        }
        if safe == "false" {
            return Some("safe-to-evict=false");
        }
        let has_gpu = |container: &Value| !container["resources"]["limits"]["nvidia.com/gpu"].is_null();
        let uses_gpu =
            pod.items("/spec/containers").iter().any(has_gpu) || !pod.items("/spec/resourceClaims").is_empty();
        let is_waived = asked == "false"
            || safe == "true"
            || self.store.get(POOLS, &machine.pool).is_some_and(|pool| pool.annotation(keys::EVICT_GPU_JOBS) == "true")
            || self.audit.deleted_by_others.contains(&machine.instance.id);
        let is_job = uses_gpu || !pod.annotation(GANG_MINIMUM).is_empty();
        (is_job && pod.owner()["kind"] != "ReplicaSet" && !is_waived).then_some("being a GPU job or in a gang")
    }

    /// When a node must be empty, whatever protects its pods, if its grace period counts from `began`.
    pub(super) fn deadline(&self, machine: &Machine, began: Option<Timestamp>) -> Option<Timestamp> {
        let claim = self.claim_of(machine).unwrap_or_default();
        let grace = duration(&claim["spec"]["terminationGracePeriod"]);
        let by_user = grace.and_then(|grace| Some(began.into_iter().chain(expiry(&claim)).min()? + grace));
        let margin = if machine.maintenance.is_empty() { Duration::ZERO } else { MAINTENANCE_MARGIN };
        let by_aws = machine.reclaimed_at.map(|at| at - margin);
        let (node, pool) = (self.store.get(NODES, &machine.node), self.store.get(POOLS, &machine.pool));
        let (node, pool) = (node.unwrap_or_default(), pool.unwrap_or_default());
        let usual = match machine {
            Machine { impaired_since: Some(_), .. } => STATUS_CHECK_TOLERATED,
            Machine { boot, .. } if boot.missing_gpus > 0 => LOST_GPU_TOLERATED,
            _ => NOT_READY_TOLERATED,
        };
        let tolerated = duration(&pool["metadata"]["annotations"][keys::REPAIR_AFTER]).unwrap_or(usual);
        let not_ready_since = node.condition("Ready").time("/lastTransitionTime").filter(|_| !node.is("Ready"));
        let unhealthy_since = claim.annotation(keys::UNHEALTHY_SINCE).parse().ok().into_iter();
        let by_failure = not_ready_since.map(|since| {
            (unhealthy_since.fold(since, Timestamp::min) + tolerated).max(since + tolerated.min(STATUS_CHECK_TOLERATED))
        });
        [by_user, by_aws, by_failure, machine.ended_at].into_iter().flatten().min()
    }

    pub(crate) fn audit_removal(&mut self, pod: &Value, node: &str, how: How) {
        let Some(machine) = self.ec2.behind(node).filter(|_| !pod.is_daemon() && pod["status"]["phase"] == "Running")
        else {
            return;
        };
        let grace = seconds(pod["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(0));
        // Giving way to another node does not set the clock back, but a pod that came meanwhile has a whole period.
        let began = self.audit.first_closed.get(&machine.instance.id).copied();
        let arrived = pod.condition("PodScheduled").time("/lastTransitionTime");
        let deadline = self.deadline(machine, began.map(|began| began.max(arrived.unwrap_or(began))));
        if deadline.is_some_and(|deadline| deadline <= self.now + grace + ROUNDING) {
            return;
        }
        let offence = match how {
            How::Evicted if pod.is_deleting() => None,
            How::Evicted => self.protection(pod, machine),
            How::Terminated if pod.time("/metadata/deletionTimestamp").is_some_and(|end| end <= self.now) => None,
            How::Deleted | How::Terminated => Some("its right to an eviction and a grace period"),
        };
        if let Some(offence) = offence {
            self.violation(format_args!(
                "pod {} on {node} is {how:?} despite {offence}; the deadline is {deadline:?}",
                pod.key()
            ));
        }
    }

    pub(crate) fn audit_reboot(&mut self, node: &str) {
        for pod in self.index.pods_on(node) {
            self.audit_removal(&pod, node, How::Evicted);
        }
    }
}
