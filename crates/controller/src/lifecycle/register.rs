//! Ties a new Node to its NodeClaim.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, keys,
    nodeclaim::{LAUNCHED, REGISTERED},
};
use tenon_catalog::labels::{PLACEMENT_GROUP_ID, PLACEMENT_GROUP_PARTITION};
use tenon_cloud::instance_id;
use tenon_metrics::Counter;
use tenon_model::{Closure, Node, NodeClaim};
use tenon_planner::{Opening, Purpose};
use tenon_policy::{
    admission::joins_closed,
    brake::NODE_DELETED,
    lifecycle::{TAGGED, time_since},
    machine::{is_stalled, set_condition},
    opening::View,
    removal::Wish,
};
use tracing::info;

use crate::{
    Context, Result,
    claims::strike,
    removal::{self, Registration},
    runtime::events::{Event, Subject},
};

/// How long kube-controller-manager is given to see that a taint no longer deletes pods.
const TAINT_LAG: Duration = Duration::from_millis(500);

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
    let closure =
        if hold { Some(Closure::Turn) } else { (is_new && is_costly(&cx, &claim, &node)).then_some(Closure::Cost) };
    match removal::register(&cx, &node.name, &claim, closure).await? {
        Registration::Done => {}
        Registration::TaintSoftened => return Ok(TAINT_LAG),
        Registration::NodeGone => return Ok(Duration::from_secs(1)),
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

fn is_costly(cx: &Context, claim: &NodeClaim, node: &Node) -> bool {
    let view = View { snapshot: &cx.cache.snapshot(), placements: &cx.placements(), now: cx.now() };
    joins_closed(&view, claim, &node.name, &cx.inventory.catalog())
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
    if !claim.is_initialized() && !is_stalled(&claim) {
        strike(&cx, &claim, NODE_DELETED, "its Node was deleted before it had initialized").await;
    }
    removal::wish(&cx, &claim, Wish::node_deleted()).await?;
    Ok(Duration::from_secs(1))
}
