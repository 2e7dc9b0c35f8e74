//! What a Node takes from its NodeClaim.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt};
use tenon_api::{self as api, keys};
use tenon_model::{Effect, Node};

use crate::{machine::add_finalizer, removal::closing};

/// Whether a pod could be bound the moment that the node is registered. kube-controller-manager may not have seen the taint
/// go by then, and would delete the pod for it. A node that is not ready is safe: the same process lifts that taint later.
pub fn could_lose_pods(node: &Node) -> bool {
    let evicts = node.taints.iter().any(|it| it.key == keys::UNREGISTERED_TAINT && it.effect == Effect::NoExecute);
    evicts && !node.has_taint(keys::NOT_READY_TAINT)
}

/// Leaves the taint of an unregistered Node to keep pods off, but no longer to delete them.
pub fn soften_taint(node: &mut core::Node) {
    if !node.labels().contains_key(keys::REGISTERED) {
        closing::untaint(node, keys::UNREGISTERED_TAINT);
        closing::taint(node, keys::UNREGISTERED_TAINT);
    }
}

/// Gives a new Node its NodeClaim's labels, annotations and taints, and lifts the taint that kept pods off meanwhile.
pub fn register(node: &mut core::Node, claim: &api::NodeClaim) {
    if node.metadata.deletion_timestamp.is_some() {
        return;
    }
    add_finalizer(&mut node.metadata);
    if node.labels().contains_key(keys::REGISTERED) {
        return;
    }
    let owner = claim.owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: Some(true), ..owner });
    let owner = owner.filter(|owner| node.owner_references().iter().all(|other| other.uid != owner.uid));
    node.owner_references_mut().extend(owner);
    node.labels_mut().extend(claim.labels().clone());
    node.labels_mut().insert(keys::REGISTERED.to_owned(), "true".to_owned());
    let is_for_node = |(key, _): &(String, String)| {
        ![keys::LAUNCH, keys::PURPOSE, "kubectl.kubernetes.io/last-applied-configuration"].contains(&key.as_str())
    };
    node.annotations_mut().extend(claim.annotations().clone().into_iter().filter(is_for_node));

    let syncs_taints = node.labels().get(keys::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true");
    let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
    // A kubelet that set the unregistered taint set the startup taints too. One that is missing has been removed by
    // its owner already, and nothing would remove it again.
    let booted_with_taints = taints.iter().any(|taint| taint.key == keys::UNREGISTERED_TAINT);
    let startup_taints = claim.spec.startup_taints.iter().filter(|_| !booted_with_taints);
    taints.retain(|taint| taint.key != keys::UNREGISTERED_TAINT);
    for taint in claim.spec.taints.iter().chain(startup_taints).filter(|_| syncs_taints) {
        if !taints.iter().any(|other| other.key == taint.key && other.effect == taint.effect) {
            taints.push(taint.clone());
        }
    }
}
