//! Room for all of a ProvisioningRequest's pods, or the reason why there is none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tenon_api::{keys, provisioning_request::ZONE_DETAIL};
use tenon_catalog::PlacementStrategy;
use tenon_model::{
    Interner, Invalid, ObjectKey, ObjectRef, Pod, ProvisioningRequest, RequestClass, Requirement, Seats, Snapshot,
};

use super::{stage::Stage, stand_ins};
use crate::{Blocker, Plan, Refusal, Unplaced};

const EFA: &str = "vpc.amazonaws.com/efa";
const MOST_PODS: usize = 16_384;

/// A place for every pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Its new nodes carry the booking's label and their seats.
    pub plan: Plan,
    /// On the nodes that exist already.
    pub seats: BTreeMap<String, Seats>,
    /// Set where the pods had to share one.
    pub zone: Option<String>,
    pods: Vec<Arc<Pod>>,
}

impl Grant {
    /// `2 g6.xlarge in us-east-1a, 1 g6.12xlarge in us-east-1a`.
    pub fn summary(&self) -> String {
        let choices = self.plan.nodes.iter().map(|node| (&node.choice.instance_type, &node.choice.zone));
        let parts =
            choices.sorted().dedup_with_count().map(|(count, (name, zone))| format!("{count} {name} in {zone}"));
        parts.chain(self.plan.nodes.is_empty().then(|| "existing nodes".to_owned())).join(", ")
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Invalid(Invalid),
    #[error("PodTemplate {0} does not exist yet")]
    MissingTemplate(ObjectKey),
    #[error("PodTemplate {0} cannot be used: {1}")]
    BadTemplate(ObjectKey, Invalid),
    #[error(
        "only {placed} of {wanted} pods fit{}: {refusal}",
        .zone.as_ref().map(|zone| format!(" in one zone ({zone})")).unwrap_or_default()
    )]
    NoRoom { placed: usize, wanted: usize, zone: Option<String>, refusal: Arc<Refusal> },
}

impl Denial {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidRequest",
            Self::MissingTemplate(_) | Self::BadTemplate(..) => "PodTemplateNotFound",
            Self::NoRoom { .. } => "CapacityIsNotFound",
        }
    }
}

pub(super) fn answer(stage: &Stage<'_>, request: &ProvisioningRequest) -> Result<Grant, Denial> {
    let parameters = request.parameters.clone().map_err(Denial::Invalid)?;
    let sets = pod_sets(stage.snapshot, request)?;
    let pods = sets.concat();
    let plan_in = |zone: Option<&str>| {
        stage.try_out(&within(&pods, zone), |snapshot, options| {
            options.launch &= request.class == Some(RequestClass::AtomicScaleUp);
            options.off_limits.extend(spoken_for(snapshot, request));
            // A brake that lets one node through would let a larger request through never.
            for throttle in options.throttles.values_mut() {
                throttle.max_nodes = throttle.max_nodes.filter(|most| *most == 0);
            }
        })
    };
    let anywhere = (parameters.same_zone != Some(true)).then(|| plan_in(None));
    let anywhere = anywhere.filter(|plan| parameters.same_zone.is_some() || !needs_one_zone(stage, &pods, plan));
    let zonal = || zones(stage).into_iter().map(|zone| (plan_in(Some(&zone)), Some(zone)));
    let best = anywhere
        .map(|plan| (plan, None))
        .or_else(|| zonal().min_by_key(|(plan, _)| (plan.unplaced.len(), plan.price())));
    let (mut plan, zone) = best.unwrap_or_else(|| (plan_in(None), None));

    if let Some(Unplaced { refusal, .. }) = plan.unplaced.first() {
        let (placed, refusal) = (pods.len().saturating_sub(plan.unplaced.len()), Arc::clone(refusal));
        return Err(Denial::NoRoom { placed, wanted: pods.len(), zone, refusal });
    }
    let set_of: BTreeMap<_, _> =
        sets.iter().zip(0..).flat_map(|(pods, set)| pods.iter().map(move |pod| (&pod.key, set))).collect();
    let seats = |pods: &[ObjectKey]| -> Seats {
        (0..sets.len()).map(|set| pods.iter().filter(|pod| set_of.get(pod) == Some(&set)).count()).collect()
    };
    for node in &mut plan.nodes {
        let counts: Vec<_> = seats(&node.pods).iter().map(usize::to_string).collect();
        let node = Arc::make_mut(&mut node.spec);
        node.labels.insert(keys::BOOKED_FOR.to_owned(), request.booking());
        node.annotations.insert(keys::SEATS.to_owned(), counts.join(","));
    }
    let seats = plan.existing.iter().map(|node| (node.name.clone(), seats(&node.pods))).collect();
    Ok(Grant { plan, seats, zone, pods })
}

/// Adds an answer to the plan. All the pods of a request that is denied are unplaced.
pub(super) fn commit(stage: &mut Stage<'_>, request: &ProvisioningRequest, answer: &Result<Grant, Denial>) {
    match answer {
        Ok(grant) => stage.commit(grant.plan.clone(), &grant.pods, false),
        Err(denial) => {
            let refusal =
                Arc::new(Refusal::from(Blocker::Request(format!("ProvisioningRequest {}: {denial}", request.key))));
            let sets = sizes(request).enumerate();
            let pods = sets.flat_map(|(set, count)| set_of(&Pod::default(), request, set, count.min(MOST_PODS)));
            stage
                .plan
                .unplaced
                .extend(pods.map(|pod| Unplaced { pod: pod.key.clone(), refusal: Arc::clone(&refusal) }));
        }
    }
}

/// Plans the real pods of a provisioned request: onto its booked room, and past that like any pod, in its zone.
pub(super) fn place_consumers(stage: &mut Stage<'_>, request: &ProvisioningRequest, pods: &[Arc<Pod>]) {
    if pods.is_empty() {
        return;
    }
    let kept = stage.vacate(&request.key);
    let members = stage.bookings.of_request(&request.key).into_iter().flat_map(|booking| &booking.members);
    let members: BTreeSet<_> = members.map(|machine| machine.name()).collect();
    let pods = within(pods, request.object.detail(ZONE_DETAIL));
    let plan = stage.try_out(&pods, |snapshot, options| {
        options.off_limits.retain(|name| !members.contains(name.as_str()));
        // Kueue may have tied the pods to the booking's label, so a node that replaces a lost one needs it too.
        for pool in snapshot.node_pools.values_mut().map(Arc::make_mut) {
            pool.labels.insert(keys::BOOKED_FOR.to_owned(), request.booking());
        }
    });
    // While any seat is still kept, the stand-ins hold the room. The pods would hold it a second time.
    stage.commit(plan, if kept.is_empty() { &pods } else { &[] }, false);
    stage.occupy(kept);
}

fn sizes(request: &ProvisioningRequest) -> impl Iterator<Item = usize> {
    request.object.spec.pod_sets.iter().map(|set| usize::try_from(set.count).unwrap_or(0))
}

fn set_of(template: &Pod, request: &ProvisioningRequest, set: usize, count: usize) -> Vec<Arc<Pod>> {
    stand_ins(template, &request.key, &format!("set{set}"), count)
}

fn pod_sets(snapshot: &Snapshot, request: &ProvisioningRequest) -> Result<Vec<Vec<Arc<Pod>>>, Denial> {
    let total = sizes(request).fold(0, usize::saturating_add);
    if total > MOST_PODS {
        let cause = format!("ask for {total} pods, and the most is {MOST_PODS}");
        return Err(Denial::Invalid(Invalid::new("spec.podSets", cause)));
    }
    let sets = request.object.spec.pod_sets.iter().zip(sizes(request)).enumerate();
    sets.map(|(index, (set, count))| {
        let key = request.key.sibling(&set.pod_template_ref.name);
        match (snapshot.pod_templates.get(&key), snapshot.unusable.get(&ObjectRef::namespaced("PodTemplate", &key))) {
            (Some(template), _) => Ok(set_of(&template.pod, request, index, count)),
            (None, Some(fault)) => Err(Denial::BadTemplate(key, fault.clone())),
            (None, None) => Err(Denial::MissingTemplate(key)),
        }
    })
    .collect()
}

fn within(pods: &[Arc<Pod>], zone: Option<&str>) -> Vec<Arc<Pod>> {
    let Some(zone) = zone else { return pods.to_vec() };
    let mut interner = Interner::default();
    let confine = |pod: &Arc<Pod>| {
        let mut pod = Pod::clone(pod);
        Arc::make_mut(&mut pod.shape).node_selector.0.push(Requirement::equals(keys::ZONE, zone));
        interner.intern(&mut pod);
        Arc::new(pod)
    };
    pods.iter().map(confine).collect()
}

/// Machines that are still starting were bought for other pods, and a node carries the label of one request at a time.
fn spoken_for(snapshot: &Snapshot, request: &ProvisioningRequest) -> Vec<String> {
    let others = snapshot.provisioning_requests.values().filter(|other| other.key != request.key);
    let others = others.filter(|other| other.attempt.stands && other.class == Some(RequestClass::AtomicScaleUp));
    let others: Vec<_> = others.filter(|_| request.class == Some(RequestClass::AtomicScaleUp)).collect();
    let labels: BTreeSet<_> = others.iter().map(|other| other.booking()).collect();
    let taken = snapshot.machines().into_iter().filter(|machine| {
        machine.claim.is_some_and(|claim| !claim.is_initialized())
            || machine.label(keys::BOOKED_FOR).is_some_and(|label| labels.contains(label))
            || others.iter().any(|other| other.attempt.seats.contains_key(machine.name()))
    });
    taken.map(|machine| machine.name().to_owned()).collect()
}

/// Neither EFA traffic nor a cluster placement group can span zones.
fn needs_one_zone(stage: &Stage<'_>, pods: &[Arc<Pod>], plan: &Plan) -> bool {
    let is_clustered = |pool: &str| {
        let group =
            stage.snapshot.node_pools.get(pool).and_then(|it| stage.catalog.placement_groups.get(it.class_name()));
        group.is_some_and(|group| group.strategy == PlacementStrategy::Cluster)
    };
    pods.iter().any(|pod| pod.shape.requests.contains(EFA))
        || plan.nodes.iter().any(|node| node.requests.contains(EFA) || is_clustered(&node.pool))
}

fn zones(stage: &Stage<'_>) -> BTreeSet<String> {
    let statuses = stage.snapshot.node_classes.values().filter_map(|class| class.object.status.as_ref());
    let of_classes = statuses.flat_map(|status| &status.subnets).map(|subnet| subnet.zone.as_str());
    let of_nodes = stage.snapshot.nodes.values().filter_map(|node| node.label(keys::ZONE));
    let of_region = stage.catalog.zones.iter().map(|zone| zone.name.as_str());
    of_classes.chain(of_nodes).chain(of_region).collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}
