//! Ties a new Node to its NodeClaim.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Resource, ResourceExt};
use tenon_api::{
    self as api, Condition, keys,
    nodeclaim::{LAUNCHED, REGISTERED},
};
use tenon_catalog::labels::{PLACEMENT_GROUP_ID, PLACEMENT_GROUP_PARTITION};
use tenon_cloud::instance_id;
use tenon_metrics::Counter;
use tenon_model::{Node, NodeClaim};
use tenon_policy::purpose::{Opening, Purpose};
use tracing::info;

use super::{add_finalizer, decide::time_since, set_condition};
use crate::{
    Context, Result, brake, opening,
    runtime::events::{Event, Subject},
};

/// On a NodeClaim, once its instance carries the names of the claim and the node.
pub(super) const TAGGED: &str = "karpenter.k8s.aws/tagged";

static CREATED: Counter = Counter::new("karpenter_nodes_created", "Nodes that registered");

pub(super) async fn register(cx: Arc<Context>, claim: Arc<NodeClaim>, node: Arc<Node>) -> Result<Duration> {
    let is_new = node.label(keys::REGISTERED).is_none() && !claim.is_initialized();
    if is_new && !node.has_taint(keys::UNREGISTERED_TAINT) {
        let message = format!(
            "Node {} joined without the taint {}, so pods could land before it had its labels and taints; \
             add the taint to the kubelet's flags in the class's userData",
            node.name,
            keys::UNREGISTERED_TAINT
        );
        cx.events.publish(Event::warning(Subject::claim(&claim), "UnregisteredTaintMissing", message));
    }
    if is_new && !has_partition(&cx, &claim).await? {
        return Ok(Duration::from_millis(250));
    }
    let waits =
        Purpose::of(&claim).is_some_and(|purpose| matches!(purpose.opening, Opening::Nominated | Opening::InTurn));
    let hold = is_new && (waits && !cx.settings.policy.node_hold_duration.is_zero() || claim.seats().is_some());
    if cx.api.update(&node.name, |node| adopt(node, &claim.to_api(), hold)).await?.is_none() {
        return Ok(Duration::from_secs(1));
    }
    let now = cx.now();
    let note = |claim: &mut api::NodeClaim| {
        claim.status.get_or_insert_default().node_name = Some(node.name.clone());
        set_condition(claim, Condition::met(REGISTERED), now);
    };
    cx.api.edit_claim(&claim, note).await?;
    if !claim.is(REGISTERED) {
        let label = |key| claim.label(key).unwrap_or_default();
        cx.metrics.count(&CREATED, &[("nodepool", label(keys::NODE_POOL)), ("zone", label(keys::ZONE))]);
        info!(nodeclaim = claim.name, node = node.name, held = hold, "registered");
    }
    Ok(Duration::from_secs(1))
}

/// A fleet's reply does not name the partition that EC2 chose, and pods must not land before the node is labelled
/// with it. Writes it to the claim if it is due, and tells whether the claim as given lacks nothing.
async fn has_partition(cx: &Context, claim: &NodeClaim) -> Result<bool> {
    let catalog = cx.inventory.catalog();
    let group = catalog.placement_groups.get(claim.class_name()).filter(|group| group.partitions > 0);
    let is_due = group.is_some_and(|group| claim.label(PLACEMENT_GROUP_ID) == Some(&group.id))
        && claim.label(PLACEMENT_GROUP_PARTITION).is_none();
    let Some(id) = claim.provider_id().and_then(instance_id).filter(|_| is_due) else { return Ok(true) };
    let Some(instance) = cx.cloud.instance(id).await? else {
        return Ok(time_since(claim, LAUNCHED, cx.now()) > cx.settings.instance_visibility_delay);
    };
    let Some(partition) = instance.partition else { return Ok(true) };
    let label = |claim: &mut api::NodeClaim| {
        claim.labels_mut().insert(PLACEMENT_GROUP_PARTITION.to_owned(), partition.to_string());
    };
    cx.api.edit_claim(claim, label).await.map(|_| false)
}

/// One write lifts the taint that kept pods off and sets the cordon, so that no pod gets in between.
fn adopt(node: &mut core::Node, claim: &api::NodeClaim, hold: bool) {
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
    if hold {
        opening::hold(node);
    }
}

pub(super) async fn tag(cx: Arc<Context>, claim: Arc<NodeClaim>) -> Result<Duration> {
    let retry = Ok(Duration::from_secs(10));
    let Some(id) = claim.provider_id().and_then(instance_id) else { return retry };
    let Some(instance) = cx.cloud.instance(id).await? else { return retry };
    cx.leadership.check()?;
    cx.cloud.tag(&instance, &claim.name, claim.node_name().unwrap_or_default()).await?;
    cx.api.edit_claim(&claim, |claim| drop(claim.annotations_mut().insert(TAGGED.into(), "true".into()))).await?;
    retry
}

/// Deletes a NodeClaim whose Node is being deleted or has gone. A Node that we merely cannot read is neither.
pub(super) async fn follow_node(cx: Arc<Context>, claim: Arc<NodeClaim>) -> Result<Duration> {
    if let Some(name) = claim.node_name()
        && cx.api.get::<core::Node>(name).await?.is_some_and(|node| node.metadata.deletion_timestamp.is_none())
    {
        return Ok(Duration::from_secs(10));
    }
    info!(nodeclaim = claim.name, "its Node was deleted");
    if !claim.is_initialized() && !brake::is_stalled(&claim) {
        brake::strike(&cx, &claim, "NodeDeleted", "its Node was deleted before it had initialized").await?;
    }
    cx.api.delete::<api::NodeClaim>(&claim.name, &claim.uid).await?;
    Ok(Duration::from_secs(1))
}
