//! Looks at every node, and collects the wishes that follow from the snapshot and the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tenon_api::{
    duration,
    ec2nodeclass::ReservationState,
    keys,
    nodeclaim::{DISRUPTION_REASON, REBOOTING},
};
use tenon_catalog::{Catalog, labels};
use tenon_model::{CapacityType, Closure, Machine, NodeClaim, NodePool, Pod, Snapshot};
use tenon_planner::{disruption::why_pod_stays, gang::static_pools};

use super::{
    Cause, Wish,
    activity::Activity,
    drift::{Attachments, Standard},
    health::{Examiner, Fault},
    marks::Marks,
    notices::Notices,
    reboot,
};
use crate::{
    FeatureGates,
    machine::is_work,
    nodeclass::reclaimed_at,
    time::{Alarm, after},
};

/// One NodeClaim that is not being deleted.
pub struct Review<'a> {
    pub claim: &'a NodeClaim,
    pub machine: Machine<'a>,
    pub pool: Option<&'a NodePool>,
    /// Those on its node.
    pub pods: &'a [Arc<Pod>],
    pub marks: Marks,
    pub wishes: Vec<Wish>,
    /// Its reservation has ended, and it runs on, on demand.
    pub has_lapsed: bool,
}

pub struct Reviews<'a> {
    pub all: Vec<Review<'a>>,
    /// By pool, how many of its nodes are unhealthy and how many it has.
    pub(super) health: BTreeMap<Option<&'a str>, (usize, usize)>,
    /// Knows the next moment at which time alone changes a review.
    pub(super) alarm: Alarm,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a, 'b> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub instance_of: &'b dyn Fn(&NodeClaim) -> Option<Arc<Attachments>>,
    pub gates: FeatureGates,
    pub now: Timestamp,
}

pub fn review<'a>(inputs: &Inputs<'a, '_>, activity: &mut Activity) -> Reviews<'a> {
    let Inputs { snapshot, catalog, gates, now, .. } = *inputs;
    let standard =
        |pool: &'a NodePool| Standard::new(pool, snapshot.node_classes.get(pool.class_name()).map(|c| &**c), catalog);
    let mut standards = BTreeMap::new();
    let examiner = gates.node_repair.then(|| Examiner::new(snapshot, catalog));
    let surplus = if gates.static_capacity { surplus(inputs) } else { BTreeSet::new() };
    activity.prune(snapshot);

    let mut reviews = Reviews { all: Vec::new(), health: BTreeMap::new(), alarm: Alarm::at(now) };
    for machine in snapshot.machines() {
        let Some(claim) = machine.claim.filter(|claim| claim.is_managed()) else { continue };
        let notices = Notices::on(claim);
        let fault = fault(examiner.as_ref(), claim, machine, &notices);
        if claim.provider_id().is_some() {
            let (unhealthy, all) = reviews.health.entry(claim.pool_name()).or_default();
            (*unhealthy, *all) = (*unhealthy + usize::from(fault.is_some()), *all + 1);
        }
        let is_surplus = surplus.contains(claim.name.as_str());
        if machine.is_deleting() || claim.provider_id().is_none() && !is_surplus {
            continue;
        }
        let pool = claim.pool_name().and_then(|name| snapshot.node_pools.get(name)).map(|pool| &**pool);
        let instance = (inputs.instance_of)(claim);
        let pods = snapshot.residents(&machine).all();
        let (mut marks, alarm) = (Marks::on(claim), &mut reviews.alarm);
        if let Some(pool) = pool {
            let standard = standards.entry(&pool.name).or_insert_with(|| standard(pool));
            marks.set_drift(standard.judge(claim, machine, instance.as_deref(), now));
        }
        marks.set_health(fault.as_ref(), reboot::succeeded_at(claim), now);
        let last_pod_event = activity.observe(snapshot, &machine, now);
        alarm.has_passed(marks.set_activity(claim, pool, last_pod_event, now));

        let wishes = [
            block_end(snapshot, claim),
            fault.zip(marks.unhealthy_since).and_then(|(fault, since)| repair(claim, pool, fault, since, gates, alarm)),
            is_surplus
                .then(|| Wish::new(Cause::Surplus, "scaled_down", "ScaledDown", "its static pool has too many nodes")),
            expiry(claim, alarm),
            marks
                .drift
                .as_ref()
                .map(|(_, why)| Wish::new(Cause::Drift, "drifted", "DisruptionTerminating", format!("Drifted: {why}"))),
        ];
        let wishes = notices.maintenance().chain(wishes.into_iter().flatten()).collect();
        let has_lapsed = instance.is_some_and(|instance| has_lapsed(claim, &instance));
        reviews.all.push(Review { claim, machine, pool, pods, marks, wishes, has_lapsed });
    }
    reviews
}

/// Nodes that are already being removed still count as unhealthy, so that an outage is not repaired a fifth at a time.
fn fault(examiner: Option<&Examiner<'_>>, claim: &NodeClaim, machine: Machine<'_>, notices: &Notices) -> Option<Fault> {
    // One that never initialized is for its own deadline to judge, so that a bad image trips the brake.
    let node = machine.node.filter(|_| claim.is_initialized())?;
    let fault = Fault::of_status_checks(notices).or_else(|| examiner?.fault(claim, node));
    // A node loses its drivers and its kubelet as it is drained, which is no fault.
    fault.filter(|_| claim.annotation(keys::UNHEALTHY_SINCE).is_some() || !machine.is_deleting())
}

fn repair(
    claim: &NodeClaim,
    pool: Option<&NodePool>,
    fault: Fault,
    since: Timestamp,
    gates: FeatureGates,
    alarm: &mut Alarm,
) -> Option<Wish> {
    let is_due = alarm.has_passed(Some(after(since, fault.toleration(pool)))) || reboot::failure(claim).is_some();
    let may_reboot = gates.reboot_for_repair && fault.is_cured_by_reboot;
    let exhausted = if may_reboot { reboot::exhausted(claim) } else { reboot::failure(claim) };
    let cause = Cause::Fault { is_cured_by_reboot: may_reboot && exhausted.is_none() };
    let why_no_reboot = exhausted.map(|why| format!("; {why}")).unwrap_or_default();
    let message = format!("unhealthy since {since}: {}{why_no_reboot}", fault.message);
    let reason = if fault.label == "unhealthy" { "NodeRepair" } else { "InstanceUnhealthy" };
    (is_due && !claim.is(REBOOTING)).then(|| Wish::new(cause, fault.label, reason, message))
}

fn block_end(snapshot: &Snapshot, claim: &NodeClaim) -> Option<Wish> {
    let id = claim.label(labels::RESERVATION_ID)?;
    let status = snapshot.node_classes.get(claim.class_name())?.object.status.as_ref()?;
    let block = status.capacity_reservations.iter().find(|it| it.id == id && it.state == ReservationState::Expiring)?;
    let message = format!("Capacity Block {id} is about to end");
    Some(Wish::new(Cause::Lost, "capacity_block_expiring", "CapacityBlockEnding", message).by(reclaimed_at(block)))
}

/// The grace period counts from the expiry, so that no wait lengthens a node's life.
fn expiry(claim: &NodeClaim, alarm: &mut Alarm) -> Option<Wish> {
    let lifetime = claim.spec().expire_after.get()?;
    let due = after(claim.created()?, lifetime);
    alarm.has_passed(Some(due)).then(|| {
        let message = format!("it is older than its expireAfter of {}", duration::spell(lifetime));
        Wish::new(Cause::Age, "expired", "Expired", message).by(claim.grace_period().map(|period| after(due, period)))
    })
}

/// The NodeClaims by which static pools are over their size. Those that are going already come first, then those that
/// nothing protects, with the least work first.
fn surplus<'a>(inputs: &Inputs<'a, '_>) -> BTreeSet<&'a str> {
    let mut surplus = BTreeSet::new();
    for (pool, wanted, mut members) in static_pools(inputs.snapshot) {
        let Some(over) = members.len().checked_sub(wanted).filter(|over| *over > 0) else { continue };
        members.sort_by_cached_key(|machine| {
            let pods = inputs.snapshot.residents(machine).all();
            let protections = pods.iter().filter_map(|pod| why_pod_stays(inputs.snapshot, Some(pool), pod, inputs.now));
            (
                !machine.claim.is_some_and(|claim| claim.is(DISRUPTION_REASON)),
                machine
                    .node
                    .is_some_and(|node| node.annotations.get(keys::DO_NOT_DISRUPT).is_some_and(|it| it == "true")),
                protections.map(|protection| !protection.is_budget()).max(),
                !machine.node.is_some_and(|node| node.is_closed_for(Closure::Removal)),
                pods.iter().filter(|pod| is_work(pod)).count(),
                machine.node.is_some(),
            )
        });
        surplus.extend(members.iter().take(over).filter_map(|machine| Some(machine.claim?.name.as_str())));
    }
    surplus
}

fn has_lapsed(claim: &NodeClaim, instance: &Attachments) -> bool {
    claim.label(keys::CAPACITY_TYPE) == Some(CapacityType::Reserved.as_str())
        && claim.label(labels::RESERVATION_TYPE) != Some("capacity-block")
        && instance.capacity_type == CapacityType::OnDemand
}

impl Review<'_> {
    /// Whether the planner can go by what is stored on its NodeClaim.
    pub(super) fn is_settled(&self) -> bool {
        let stored = Marks::on(self.claim);
        self.marks.drift == stored.drift && !self.marks.is_newer_than(&stored)
    }
}
