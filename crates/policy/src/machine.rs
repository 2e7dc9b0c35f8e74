//! What several decisions need to know of a NodeClaim, its Node and its pods.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions, keys,
    nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED},
};
use tenon_model::{NodeClaim, Pod, Snapshot};

/// A pod that a node is there for, as opposed to one that is there for the node.
pub fn is_work(pod: &Pod) -> bool {
    !pod.is_finished() && !pod.belongs_to_node()
}

pub fn work_on<'a>(snapshot: &'a Snapshot, node: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    snapshot.pods.on(node).all().iter().filter(|pod| is_work(pod))
}

/// Sets a condition and `Ready`. A stage that has been passed stays passed.
pub fn set_condition(claim: &mut api::NodeClaim, condition: Condition, now: Timestamp) {
    const STAGES: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];
    if STAGES.contains(&condition.type_.as_str()) && claim.is(&condition.type_) {
        return;
    }
    let generation = claim.metadata.generation;
    let conditions = &mut claim.status.get_or_insert_default().conditions;
    conditions.set(condition.observed(generation), now);
    conditions.roll_up(&STAGES, generation, now);
}

/// Whether a NodeClaim has a condition already, word for word.
pub fn is_shown(claim: &NodeClaim, new: &Condition) -> bool {
    let old = claim.condition(&new.type_);
    old.is_some_and(|old| (old.status, &old.reason, &old.message) == (new.status, &new.reason, &new.message))
}

pub fn add_finalizer(meta: &mut ObjectMeta) {
    let finalizers = meta.finalizers.get_or_insert_default();
    if !has_finalizer(finalizers) {
        finalizers.push(keys::TERMINATION_FINALIZER.to_owned());
    }
}

pub fn has_finalizer(finalizers: &[String]) -> bool {
    finalizers.iter().any(|finalizer| finalizer == keys::TERMINATION_FINALIZER)
}

/// Whether a NodeClaim outlived its deadline and is kept only for the work that runs on it.
pub fn is_stalled(claim: &NodeClaim) -> bool {
    claim.condition(INITIALIZED).is_some_and(|condition| condition.status == ConditionStatus::False)
}

pub fn is_starting(claim: &NodeClaim) -> bool {
    !claim.is_initialized() && !is_stalled(claim) && claim.deletion().is_none()
}

/// Whether a pod other than its own is bound to a node, even one that has finished.
pub(crate) fn has_been_used(snapshot: &Snapshot, node: &str) -> bool {
    snapshot.pods.on(node).all().iter().any(|pod| !pod.belongs_to_node())
}
