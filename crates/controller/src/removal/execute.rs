//! The writes that remove or close a node, and the ways in which other loops ask for them.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_cloud::{ErrorKind, instance_id};
use tenon_metrics::Counter;
use tenon_model::{Closure, Node, NodeClaim, Owner, Pod};
use tenon_policy::{
    lifecycle::{self, Ending},
    machine::has_finalizer,
    removal::{
        Cause, Wish, closing,
        judge::{Ruling, rule_at_once},
    },
};
use tracing::{info, warn};

use super::permit::PERMIT;
use crate::{
    Context, Result,
    claims::{announce, report, strike},
    runtime::events::Event,
};

static DISRUPTED: Counter = Counter::new("karpenter_nodeclaims_disrupted", "NodeClaims that Tenon chose to delete");
static UNHEALTHY: Counter =
    Counter::new("karpenter_interruption_instance_status_unhealthy", "Nodes removed for EC2's status checks");

/// Puts a wish that cannot wait before the judge, and carries the ruling out. Tells whether the node goes.
pub(crate) async fn wish(cx: &Context, claim: &NodeClaim, wish: Wish) -> Result<bool> {
    let Some(wish) = granted(cx, claim, wish).await? else { return Ok(false) };
    remove(cx, claim, &wish).await.map(|()| true)
}

/// Removes a NodeClaim whose start failed, unless work runs on it. Says why on it first, and tells the brake.
pub(crate) async fn give_up(cx: &Context, claim: &NodeClaim, ending: Ending) -> Result<()> {
    let Ending { condition, label, is_fruitless } = ending;
    let Some(wish) = granted(cx, claim, Wish::unused(label)).await? else { return Ok(()) };
    if is_fruitless {
        strike(cx, claim, &condition.reason, &condition.message).await;
    }
    info!(nodeclaim = claim.name, reason = condition.reason, cause = condition.message, "giving up");
    report(cx, claim, condition, true).await?;
    remove(cx, claim, &wish).await
}

async fn granted(cx: &Context, claim: &NodeClaim, wish: Wish) -> Result<Option<Wish>> {
    // The cache may not show a pod that has just been bound.
    let pods = match claim.node_name().filter(|_| wish.cause == Cause::Unused) {
        Some(node) => live_pods(cx, node).await?,
        None => Vec::new(),
    };
    Ok(match rule_at_once(&wish, &pods) {
        Some(Ruling::Remove(wish)) => Some(wish),
        _ => None,
    })
}

/// Deletes a NodeClaim, which drains its node and ends its instance. If it is being deleted already, this can only bring
/// its deadline forward.
pub(super) async fn remove(cx: &Context, claim: &NodeClaim, wish: &Wish) -> Result<()> {
    // The drain must find the cause and the deadline when it begins. From this write on the deletion is certain: after
    // a crash, `finish` sees to it.
    let commit = |claim: &mut api::NodeClaim| {
        if claim.metadata.deletion_timestamp.is_none() {
            claim.annotations_mut().insert(keys::REMOVAL.to_owned(), wish.label.to_owned());
        }
        wish.deadline.into_iter().for_each(|deadline| hasten(claim, deadline));
    };
    if claim.node_name().is_some() && wish.cause != Cause::Deleted {
        cx.api.edit_claim(claim, commit).await?;
    }
    if claim.deletion().is_none() {
        finish(cx, claim).await?;
        info!(nodeclaim = claim.name, reason = wish.label, cause = wish.message, "removing a node");
        wish.reason.into_iter().for_each(|reason| announce(cx, claim, |it| Event::normal(it, reason, &wish.message)));
        count(cx, claim, wish);
    }
    Ok(())
}

pub(super) async fn finish(cx: &Context, claim: &NodeClaim) -> Result<()> {
    cx.api.delete::<api::NodeClaim>(PERMIT, &claim.name, &claim.uid).await
}

/// Sets the deadline of a drain, unless it has an earlier one.
pub(super) fn hasten(claim: &mut api::NodeClaim, deadline: Timestamp) {
    let stored = claim.annotations().get(keys::TERMINATION_TIMESTAMP).and_then(|text| text.parse::<Timestamp>().ok());
    if stored.is_none_or(|stored| deadline < stored) {
        claim.annotations_mut().insert(keys::TERMINATION_TIMESTAMP.to_owned(), format!("{deadline:.0}"));
    }
}

fn count(cx: &Context, claim: &NodeClaim, wish: &Wish) {
    let label = |key| claim.label(key).unwrap_or_default();
    if wish.cause != Cause::Deleted {
        let (pool, capacity_type) = (label(keys::NODE_POOL), label(keys::CAPACITY_TYPE));
        cx.metrics.count(&DISRUPTED, &[("reason", wish.label), ("nodepool", pool), ("capacity_type", capacity_type)]);
    }
    let checks =
        [("system_status", "SystemStatus"), ("instance_status", "InstanceStatus"), ("event_status", "EventStatus")];
    if let Some((_, category)) = checks.into_iter().find(|(label, _)| *label == wish.label) {
        cx.metrics.count(&UNHEALTHY, &[("category", category)]);
    }
}

/// Ends an instance that has no NodeClaim. Tells whether that was still to do.
pub(crate) async fn end_orphan(cx: &Context, instance: &str) -> Result<bool> {
    let is_its = |node: &&Arc<Node>| node.provider_id.as_deref().and_then(instance_id) == Some(instance);
    let node = cx.cache.snapshot().nodes.values().find(is_its).cloned();
    if node.as_ref().is_some_and(|node| node.deletion.is_some() && has_finalizer(&node.finalizers)) {
        return Ok(false);
    }
    // Deleting a Node that has the finalizer drains it first, and then ends the instance.
    if node.as_ref().is_none_or(|node| !has_finalizer(&node.finalizers)) {
        cx.leadership.check()?;
        match cx.cloud.terminate(instance).await {
            Err(error) if error.kind == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    if let Some(node) = node {
        cx.api.delete::<core::Node>(PERMIT, &node.name, &node.uid).await?;
    }
    Ok(true)
}

/// Adds or takes away one reason for a node to be cordoned.
pub(crate) async fn set_closed(cx: &Context, node: &str, closure: Closure, is_closed: bool) -> Result<()> {
    let change = if is_closed { closing::close } else { closing::open };
    cx.api.edit_node(PERMIT, node, |node| change(node, closure)).await.map(drop)
}

/// Lifts every cordon of Tenon's.
pub(crate) async fn open_all(cx: &Context) {
    const AT_ONCE: usize = 16;
    let is_closed = |node: &&Arc<Node>| Closure::ALL.into_iter().any(|closure| node.is_closed_for(closure));
    let closed: Vec<_> = cx.cache.snapshot().nodes.values().filter(is_closed).map(|node| node.name.clone()).collect();
    let open = |node: String| async move {
        let change = |node: &mut core::Node| Closure::ALL.into_iter().for_each(|closure| closing::open(node, closure));
        if let Err(error) = cx.api.edit_node(PERMIT, &node, change).await {
            warn!(node, %error, "a node stays cordoned");
        }
    };
    stream::iter(closed).for_each_concurrent(AT_ONCE, open).await;
}

/// A node that is being drained keeps its taints.
pub(super) async fn set_tainted(cx: &Context, claim: &NodeClaim, taint: &str, is_tainted: bool) -> Result<()> {
    let Some(node) = claim.node_name() else { return Ok(()) };
    let change = |node: &mut core::Node| match (node.metadata.deletion_timestamp.is_some(), is_tainted) {
        (true, _) => {}
        (false, true) => closing::taint(node, taint),
        (false, false) => closing::untaint(node, taint),
    };
    cx.api.edit_node(PERMIT, node, change).await.map(drop)
}

pub(crate) enum Registration {
    Done,
    /// Nothing else was written.
    TaintSoftened,
    NodeGone,
}

/// Ties a new Node to its NodeClaim. One write lifts the taint that kept pods off and sets the cordon, if any, so that no
/// pod gets in between.
pub(crate) async fn register(
    cx: &Context,
    node: &str,
    claim: &NodeClaim,
    closure: Option<Closure>,
) -> Result<Registration> {
    let mut is_softened = false;
    let change = |node: &mut core::Node| {
        let is_new = !node.labels().contains_key(keys::REGISTERED) && node.metadata.deletion_timestamp.is_none();
        // Judged on the version that is written, since the node may have turned ready after the cache saw it.
        is_softened = is_new && lifecycle::soften_taint(node);
        if !is_softened {
            lifecycle::register(node, &claim.to_api());
            closure.into_iter().filter(|_| is_new).for_each(|closure| closing::close(node, closure));
        }
    };
    Ok(match (cx.api.edit_node(PERMIT, node, change).await?, is_softened) {
        (false, _) => Registration::NodeGone,
        (true, true) => Registration::TaintSoftened,
        (true, false) => Registration::Done,
    })
}

/// The pods on a node, from the API server. One that the model refuses must be drained all the same.
pub(super) async fn live_pods(cx: &Context, node: &str) -> Result<Vec<Arc<Pod>>> {
    let bare = |meta: &ObjectMeta| Pod {
        key: meta.into(),
        uid: meta.uid.clone().unwrap_or_default(),
        owner: Owner::of(meta),
        annotations: meta.annotations.clone().unwrap_or_default(),
        deletion: meta.deletion_timestamp.as_ref().map(|time| time.0),
        ..Pod::default()
    };
    let pods = cx.api.pods_on(node).await?;
    Ok(pods.iter().map(|pod| Arc::new(Pod::try_from(pod).unwrap_or_else(|_| bare(&pod.metadata)))).collect())
}
