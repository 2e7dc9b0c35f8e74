//! Looks at every working node, and says what is due for it. Pure.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tenon_api::{duration, ec2nodeclass::ReservationState, keys};
use tenon_catalog::{Catalog, labels};
use tenon_model::{CapacityType, Machine, NodeClaim, NodePool, Pod, Snapshot};
use tenon_planner::disruption::{Protection, why_pod_stays};
use tenon_policy::time::after;

use super::{
    Removal,
    drift::Standard,
    health::{Examiner, Fault, is_epidemic},
    listing::{Attachments, Listing},
    marks::{Activity, Marks},
};

pub(super) struct Review<'a> {
    pub(super) claim: &'a NodeClaim,
    pub(super) machine: Machine<'a>,
    pub(super) marks: Marks,
    pub(super) fate: Fate,
    /// Its reservation has ended, and it runs on, on demand.
    pub(super) has_lapsed: bool,
    /// The next moment at which time alone changes this review.
    pub(super) next: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Stay,
    /// It should go, and is cordoned until a job ends. Holds the words for that.
    AwaitJob(String),
    /// It should be repaired, but too much of its pool is unhealthy.
    RepairBlocked(String),
    /// It goes, after its pods have somewhere else to run if that can be had.
    Replace(Removal),
    Remove(Removal),
}

pub(super) struct Inputs<'a, 'b> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) catalog: &'a Catalog,
    pub(super) instances: &'b Listing,
    pub(super) pods_on: &'b dyn Fn(&str) -> Vec<Arc<Pod>>,
    pub(super) repair: bool,
    pub(super) now: Timestamp,
}

/// One review for each launched NodeClaim that is not being deleted.
pub(super) fn review<'a>(inputs: &Inputs<'a, '_>, activity: &mut Activity) -> Vec<Review<'a>> {
    let Inputs { snapshot, catalog, now, .. } = *inputs;
    let standard =
        |pool: &'a NodePool| Standard::new(pool, snapshot.node_classes.get(pool.class_name()).map(|c| &**c), catalog);
    let standards: HashMap<_, _> =
        snapshot.node_pools.iter().map(|(name, pool)| (name.as_str(), standard(pool))).collect();
    let machines = examine(inputs);
    let mut sick: HashMap<Option<&str>, (usize, usize)> = HashMap::new();
    for (claim, _, fault) in &machines {
        let (unhealthy, all) = sick.entry(claim.pool_name()).or_default();
        (*unhealthy, *all) = (*unhealthy + usize::from(fault.is_some()), *all + 1);
    }
    activity.retain(|node| snapshot.nodes.contains_key(node));
    let one = |(claim, machine, fault): (&'a NodeClaim, Machine<'a>, Option<Fault>)| {
        let pool = claim.pool_name().and_then(|name| snapshot.node_pools.get(name)).map(|pool| &**pool);
        let instance = inputs.instances.of(claim);
        let pods = machine.node.map(|node| (inputs.pods_on)(&node.name)).unwrap_or_default();
        let mut marks = Marks::on(claim);
        if let Some(standard) = claim.pool_name().and_then(|name| standards.get(name)) {
            marks.set_drift(standard.judge(claim, machine, instance.as_deref(), now));
        }
        marks.set_health(fault.as_ref(), now);
        let last_pod_event = machine.node.and_then(|node| activity.observe(&node.name, &pods, now));
        let mut clock = Clock { now, next: None };
        clock.has_passed(marks.set_activity(claim, pool, last_pod_event, now));
        let subject = Subject { snapshot, claim, pool, pods: &pods };
        let fate = (subject.block_end())
            .or_else(|| subject.repair(fault?, marks.unhealthy_since?, *sick.get(&claim.pool_name())?, &mut clock))
            .or_else(|| subject.expiry(&mut clock));
        let has_lapsed = instance.is_some_and(|instance| has_lapsed(claim, &instance));
        Review { claim, machine, marks, fate: fate.unwrap_or(Fate::Stay), has_lapsed, next: clock.next }
    };
    machines.into_iter().filter(|(_, machine, _)| !machine.is_deleting()).map(one).collect()
}

/// Nodes that are already being removed still count as unhealthy, so that an outage is not repaired a fifth at a time.
fn examine<'a>(inputs: &Inputs<'a, '_>) -> Vec<(&'a NodeClaim, Machine<'a>, Option<Fault>)> {
    let examiner = inputs.repair.then(|| Examiner::new(inputs.snapshot, inputs.catalog));
    let launched = |machine: Machine<'a>| {
        let claim = machine.claim.filter(|claim| claim.is_managed() && claim.provider_id().is_some())?;
        let node = machine.node.filter(|_| claim.is_initialized());
        let fault = examiner.as_ref().zip(node).and_then(|(examiner, node)| examiner.fault(claim, node));
        // A node loses its drivers and its kubelet as it is drained, which is no fault.
        let was_sick = claim.annotation(keys::UNHEALTHY_SINCE).is_some();
        Some((claim, machine, fault.filter(|_| was_sick || !machine.is_deleting())))
    };
    inputs.snapshot.machines().into_iter().filter_map(launched).collect()
}

/// The longest that any of some pods may take to stop.
pub(super) fn time_to_stop(pods: &[Arc<Pod>]) -> Duration {
    Duration::from_secs(pods.iter().filter_map(|pod| pod.grace_period_seconds.try_into().ok()).max().unwrap_or(0))
}

fn has_lapsed(claim: &NodeClaim, instance: &Attachments) -> bool {
    claim.label(keys::CAPACITY_TYPE) == Some(CapacityType::Reserved.as_str())
        && claim.label(labels::RESERVATION_TYPE) != Some("capacity-block")
        && instance.capacity_type == CapacityType::OnDemand
}

/// Tells whether moments have passed, and remembers the nearest that has not.
struct Clock {
    now: Timestamp,
    next: Option<Timestamp>,
}

impl Clock {
    fn has_passed(&mut self, moment: Option<Timestamp>) -> bool {
        self.next = self.next.into_iter().chain(moment.filter(|moment| *moment > self.now)).min();
        moment.is_some_and(|moment| moment <= self.now)
    }
}

struct Subject<'a> {
    snapshot: &'a Snapshot,
    claim: &'a NodeClaim,
    pool: Option<&'a NodePool>,
    pods: &'a [Arc<Pod>],
}

impl Subject<'_> {
    fn block_end(&self) -> Option<Fate> {
        let id = self.claim.label(labels::RESERVATION_ID)?;
        let status = self.snapshot.node_classes.get(self.claim.class_name())?.object.status.as_ref()?;
        status.capacity_reservations.iter().find(|it| it.id == id && it.state == ReservationState::Expiring)?;
        let message = format!("Capacity Block {id} is about to end");
        Some(Fate::Remove(Removal::new("capacity_block_expiring", "CapacityBlockEnding", message)))
    }

    fn repair(
        &self,
        fault: Fault,
        since: Timestamp,
        (unhealthy, all): (usize, usize),
        clock: &mut Clock,
    ) -> Option<Fate> {
        let due = after(since, fault.toleration(self.pool));
        if !clock.has_passed(Some(due)) {
            return None;
        }
        let message = format!("unhealthy since {since}: {}", fault.message);
        let removal = Removal::new("unhealthy", "NodeRepair", &message);
        Some(if is_epidemic(unhealthy, all) {
            Fate::RepairBlocked(format!(
                "{message}; not repaired while {unhealthy} of its pool's {all} nodes are unhealthy"
            ))
        } else if fault.is_partial {
            self.retire(removal, due, clock)
        } else {
            Fate::Remove(Removal { deadline: Some(clock.now), ..removal })
        })
    }

    fn expiry(&self, clock: &mut Clock) -> Option<Fate> {
        let lifetime = self.claim.spec().expire_after.get()?;
        let due = after(self.claim.created()?, lifetime);
        let removal = || {
            Removal::new(
                "expired",
                "Expired",
                format!("it is older than its expireAfter of {}", duration::spell(lifetime)),
            )
        };
        clock.has_passed(Some(due)).then(|| self.retire(removal(), due, clock))
    }

    /// The end of a node that still works. Its grace period counts from `due`, so no wait lengthens its life.
    fn retire(&self, removal: Removal, due: Timestamp, clock: &mut Clock) -> Fate {
        let period = self.claim.spec().termination_grace_period.as_ref().map(|period| period.get());
        let removal = Removal { deadline: period.map(|period| after(due, period)), ..removal };
        if let Some(job) = self.job(clock.now) {
            let last_moment = period.map(|period| after(due, period.saturating_sub(time_to_stop(self.pods))));
            if !clock.has_passed(last_moment) {
                let limit = removal.deadline.map(|deadline| format!(", or until {deadline:.0}")).unwrap_or_default();
                return Fate::AwaitJob(format!(
                    "{}; it stays until the GPU pod {} ends{limit}",
                    removal.message, job.key
                ));
            }
            return Fate::Remove(removal);
        }
        // Half of the period is left for the drain.
        let is_late = clock.has_passed(period.map(|period| after(due, period / 2)));
        if is_late || !self.claim.is_initialized() { Fate::Remove(removal) } else { Fate::Replace(removal) }
    }

    fn job(&self, now: Timestamp) -> Option<&Pod> {
        self.pods
            .iter()
            .map(|pod| &**pod)
            .find(|pod| why_pod_stays(self.snapshot, self.pool, pod, now) == Some(Protection::GpuWork))
    }
}

impl Review<'_> {
    /// Whether the planner can go by what is stored on its NodeClaim, and nothing else is about to remove it.
    pub(super) fn is_settled(&self) -> bool {
        let stored = Marks::on(self.claim);
        self.marks.drift == stored.drift && !self.marks.is_newer_than(&stored) && self.fate == Fate::Stay
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenon_api::nodeclaim::INITIALIZED;

    use super::*;
    use crate::testing::{at, claim, merged, node, passed, pod, pool, snapshot};

    /// The fates of some nodes of one pool, each given as changes to its claim and its Node.
    fn fates(machines: &[(Value, Value)], pods: &[Pod], second: i64) -> Vec<Fate> {
        let name = |index| format!("n{index}");
        let claims = machines.iter().enumerate().map(|(index, (patch, _))| {
            let named = json!({"status": {"nodeName": name(index), "providerID": format!("aws:///z/i-{index}")}});
            claim(&name(index), merged(merged(passed(&[INITIALIZED], 0), named), patch.clone()))
        });
        let mut snapshot = snapshot(claims);
        snapshot.insert("pool".to_owned(), pool("pool", json!({})));
        machines
            .iter()
            .enumerate()
            .for_each(|(index, (_, patch))| snapshot.insert(name(index), node(&name(index), patch.clone())));
        let pods_on = |_: &str| pods.iter().cloned().map(Arc::new).collect();
        let (catalog, instances) = (Catalog::of([], [].into()), Listing::default());
        let inputs = Inputs {
            snapshot: &snapshot,
            catalog: &catalog,
            instances: &instances,
            pods_on: &pods_on,
            repair: true,
            now: at(second),
        };
        review(&inputs, &mut Activity::default()).into_iter().map(|review| review.fate).collect()
    }

    fn brief(fate: &Fate) -> (&'static str, Option<Timestamp>) {
        match fate {
            Fate::Stay => ("stay", None),
            Fate::AwaitJob(_) => ("await", None),
            Fate::RepairBlocked(_) => ("blocked", None),
            Fate::Replace(removal) => ("replace", removal.deadline),
            Fate::Remove(removal) => ("remove", removal.deadline),
        }
    }

    #[test]
    fn an_expired_node_waits_for_its_job_within_its_grace_period() {
        let container = json!({"name": "c", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
        let spec = json!({"nodeName": "n0", "containers": [container], "terminationGracePeriodSeconds": 30});
        let job = [pod("job", json!({"spec": spec, "status": {"phase": "Running"}}))];
        for (period, pods, second, expected) in [
            (json!("200s"), &job[..], 99, ("stay", None)),
            (json!("200s"), &job[..], 269, ("await", None)),
            (json!("200s"), &job[..], 270, ("remove", Some(at(300)))),
            (json!("200s"), &[], 100, ("replace", Some(at(300)))),
            (json!("200s"), &[], 200, ("remove", Some(at(300)))),
            (Value::Null, &job[..], 1_000_000, ("await", None)),
            (Value::Null, &[], 1_000_000, ("replace", None)),
        ] {
            let claim = json!({"spec": {"expireAfter": "100s", "terminationGracePeriod": period}});
            let of_no_pool = merged(claim.clone(), json!({"metadata": {"labels": {keys::NODE_POOL: "gone"}}}));
            for claim in [claim, of_no_pool] {
                assert_eq!(brief(&fates(&[(claim, json!({}))], pods, second)[0]), expected, "{period} at {second}");
            }
        }
    }

    fn not_ready(status: &str, second: i64) -> Value {
        json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": at(second)}]}})
    }

    #[test]
    fn repair_is_timed_from_the_first_fault() {
        let marked = json!({"metadata": {"annotations": {keys::UNHEALTHY_SINCE: at(0)}}});
        for (claim, expected) in [(json!({}), ("stay", None)), (marked, ("remove", Some(at(1800))))] {
            assert_eq!(brief(&fates(&[(claim, not_ready("Unknown", 1000))], &[], 1800)[0]), expected);
        }
    }

    #[test]
    fn repair_stops_when_much_of_a_pool_is_unhealthy() {
        let (sick, well) = ((json!({}), not_ready("False", 0)), (json!({}), json!({})));
        let fates = fates(&[sick.clone(), sick, well], &[], 1800);
        assert_eq!(fates.iter().map(|fate| brief(fate).0).collect::<Vec<_>>(), ["blocked", "blocked", "stay"]);
    }
}
