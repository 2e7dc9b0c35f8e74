//! Finds what was left behind: instances without a NodeClaim, NodeClaims without an instance, unused launch templates.
//!
//! The cache and EC2's list only name suspects. Nothing is ended until a second, direct reading agrees, and a reading
//! that fails ends the pass.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_api::{
    Condition,
    nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED},
};
use tenon_cloud::{ErrorKind, Instance, InstanceState, instance_id};
use tenon_metrics::Counter;
use tenon_model::{Machine, Node, NodeClaim, Snapshot};
use tenon_policy::time::elapsed;
use tracing::{info, warn};

use crate::{
    Context, Result, cache,
    launch::Record,
    lifecycle::{self, Ending, has_finalizer},
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

static SWEPT: Counter = Counter::new("tenon_swept", "Instances, NodeClaims and launch templates that were left behind");

pub(crate) struct Sweeper;

#[async_trait]
impl Reconciler for Sweeper {
    fn name(&self) -> &'static str {
        "sweep"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &[]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        jobs.start("sweep", "instances", sweep_machines(Arc::clone(cx)));
        jobs.start("sweep", "launch templates", sweep_templates(Arc::clone(cx)));
        Ok(cx.settings.sweep_interval)
    }
}

async fn sweep_machines(cx: Arc<Context>) -> Result<Duration> {
    // Instances are listed first: a claim always has its record before its instance exists.
    let settled = cx.now().checked_sub(cx.settings.instance_visibility_delay).unwrap_or(Timestamp::MIN);
    let instances = cx.cloud.instances().await?;
    let (unclaimed, bereft) = {
        let snapshot = cx.cache.snapshot();
        (unclaimed(&snapshot, &instances, settled), bereft(&snapshot, &instances, settled))
    };
    let claims = bereft.iter().map(|(claim, is_ready)| release(&cx, claim, *is_ready));
    let (ended, released) = tokio::join!(end(&cx, unclaimed), futures::future::join_all(claims));
    released.into_iter().chain([ended]).collect::<Result<()>>()?;
    Ok(cx.settings.sweep_interval)
}

/// Instances from before `settled` that no NodeClaim names, by their id or by their launch's token.
fn unclaimed<'a>(snapshot: &Snapshot, instances: &'a [Instance], settled: Timestamp) -> Vec<&'a Instance> {
    let claims = || snapshot.node_claims.values();
    let ids: HashSet<_> = claims().filter_map(|claim| instance_id(claim.provider_id()?)).collect();
    let tokens: HashSet<_> = claims().filter_map(|claim| Some(Record::of(claim)?.request.token)).collect();
    let is_claimed =
        |it: &Instance| ids.contains(&*it.id) || it.launch_token.as_ref().is_some_and(|it| tokens.contains(it));
    instances.iter().filter(|it| it.launched_at < settled && !is_ending(it) && !is_claimed(it)).collect()
}

/// NodeClaims launched before `settled` whose instance is not listed, and whether their Node is Ready.
fn bereft(snapshot: &Snapshot, instances: &[Instance], settled: Timestamp) -> Vec<(NodeClaim, bool)> {
    let alive: HashSet<_> = instances.iter().filter(|it| !is_ending(it)).map(|it| it.id.as_str()).collect();
    let suspect = |machine: Machine| {
        let claim = machine.claim.filter(|claim| claim.is_managed() && claim.deletion().is_none())?;
        let is_listed = alive.contains(instance_id(claim.provider_id()?)?);
        let is_settled = claim.condition(LAUNCHED)?.since() < settled;
        (is_settled && !is_listed).then(|| (claim.clone(), machine.node.is_some_and(Node::is_ready)))
    };
    snapshot.machines().into_iter().filter_map(suspect).collect()
}

fn is_ending(instance: &Instance) -> bool {
    matches!(instance.state, InstanceState::ShuttingDown | InstanceState::Terminated)
}

async fn end(cx: &Context, suspects: Vec<&Instance>) -> Result<()> {
    if suspects.is_empty() {
        return Ok(());
    }
    // Searched as text, so that a NodeClaim that we cannot decode still protects its instance.
    let Some(claims) = cache::list_json(cx.api.client(), "NodeClaim").await? else { return Ok(()) };
    let is_named = |word: &str| claims.iter().any(|claim| claim.contains(word));
    let orphans =
        suspects.into_iter().filter(|it| !is_named(&it.id) && !it.launch_token.as_deref().is_some_and(is_named));
    futures::future::join_all(orphans.map(|instance| end_one(cx, instance))).await.into_iter().collect()
}

async fn end_one(cx: &Context, instance: &Instance) -> Result<()> {
    let is_its = |node: &&Arc<Node>| node.provider_id.as_deref().and_then(instance_id) == Some(&instance.id);
    let node = cx.cache.snapshot().nodes.values().find(is_its).cloned();
    if node.as_ref().is_some_and(|node| node.deletion.is_some() && has_finalizer(&node.finalizers)) {
        return Ok(());
    }
    // Deleting a Node that has the finalizer drains it first, and then ends the instance.
    if node.as_ref().is_none_or(|node| !has_finalizer(&node.finalizers)) {
        cx.leadership.check()?;
        match cx.cloud.terminate(&instance.id).await {
            Err(error) if error.kind == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    if let Some(node) = node {
        cx.api.delete::<core::Node>(&node.name, &node.uid).await?;
    }
    let age = elapsed(instance.launched_at, cx.now()).as_secs();
    warn!(
        instance = instance.id,
        instance_type = instance.instance_type,
        age,
        "ending an instance that has no NodeClaim"
    );
    cx.metrics.count(&SWEPT, &[("kind", "instance")]);
    Ok(())
}

async fn release(cx: &Context, claim: &NodeClaim, node_is_ready: bool) -> Result<()> {
    let id = claim.provider_id().and_then(instance_id).unwrap_or_default();
    let message = match cx.cloud.instance(id).await? {
        Some(instance) if is_ending(&instance) => {
            let reason = instance.state_reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            format!("instance {id} is {}{reason}", instance.state)
        }
        // A kubelet that still reports is better evidence than EC2's silence.
        None if !node_is_ready => format!("EC2 no longer knows instance {id}"),
        _ => return Ok(()),
    };
    cx.metrics.count(&SWEPT, &[("kind", "nodeclaim")]);
    if let Some(stage) = [REGISTERED, INITIALIZED].into_iter().find(|stage| !claim.is(stage)) {
        let ending = Ending::fruitless(Condition::failed(stage, "InstanceEnded", message), "garbage_collected");
        return lifecycle::give_up(cx, claim, ending).await;
    }
    info!(nodeclaim = claim.name, cause = message, "deleting a NodeClaim that has no instance");
    cx.events.publish(Event::warning(Subject::claim(claim), "InstanceEnded", message));
    lifecycle::delete(cx, claim, "garbage_collected").await
}

async fn sweep_templates(cx: Arc<Context>) -> Result<Duration> {
    let records: Vec<_> = cx.cache.snapshot().node_claims.values().filter_map(|claim| Record::of(claim)).collect();
    let keep: BTreeSet<_> = records.iter().flat_map(|it| it.request.template_names()).map(str::to_owned).collect();
    cx.leadership.check()?;
    let deleted = cx.cloud.sweep_templates(&keep).await?;
    cx.metrics.add(&SWEPT, &[("kind", "launch_template")], deleted as u64);
    Ok(cx.settings.sweep_interval)
}
