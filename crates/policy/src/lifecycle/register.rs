//! What a Node takes from its NodeClaim.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt};
use tenon_api::{self as api, keys};

use crate::{machine::add_finalizer, removal::closing};

/// Leaves the taint of an unregistered Node to keep pods off but no longer to delete them, if that must come first. Tells
/// whether it must.
///
/// A ready node can get a pod as soon as it is registered. kube-controller-manager may not have seen the taint go by then,
/// and would delete the pod for it. Any other node is safe: the same process must see it turn ready first.
pub fn soften_taint(node: &mut core::Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_due = is_ready && taints.any(|it| it.key == keys::UNREGISTERED_TAINT && it.effect == "NoExecute");
    if is_due {
        closing::untaint(node, keys::UNREGISTERED_TAINT);
        closing::taint(node, keys::UNREGISTERED_TAINT);
    }
    is_due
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_taint_of_a_ready_node_is_softened_though_it_is_still_tainted_as_not_ready() {
        for (ready, effect, expected) in [
            ("True", "NoExecute", (true, "NoSchedule")),
            ("True", "NoSchedule", (false, "NoSchedule")),
            ("False", "NoExecute", (false, "NoExecute")),
        ] {
            let taints = json!([
                {"key": keys::NOT_READY_TAINT, "effect": "NoSchedule"},
                {"key": keys::UNREGISTERED_TAINT, "effect": effect},
            ]);
            let node =
                json!({"spec": {"taints": taints}, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
            let mut node: core::Node = serde_json::from_value(node).unwrap();
            let was_due = soften_taint(&mut node);
            assert_eq!((was_due, &*node.spec.unwrap().taints.unwrap()[1].effect), expected, "{ready} {effect}");
        }
    }
}
