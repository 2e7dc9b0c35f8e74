//! Finds what was left behind: instances without a NodeClaim, NodeClaims without an instance, unused launch templates.
//!
//! The cache and EC2's list only name suspects. Nothing is ended until a second, direct reading agrees, and a reading
//! that fails ends the pass.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use tenon_api::{
    Condition,
    nodeclaim::{INITIALIZED, REGISTERED},
};
use tenon_cloud::{Instance, instance_id};
use tenon_metrics::Counter;
use tenon_model::NodeClaim;
use tenon_policy::{
    launch::Record,
    removal::Wish,
    sweep::{is_ending, unclaimed, without_instance},
    time::{before, elapsed},
};
use tracing::warn;

use crate::{
    Context, Result, cache, claims, removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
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
    let settled = before(cx.now(), cx.settings.instance_visibility_delay);
    let instances = cx.cloud.instances().await?;
    let (unclaimed, lost) = {
        let snapshot = cx.cache.snapshot();
        (unclaimed(&snapshot, &instances, settled), without_instance(&snapshot, &instances, settled))
    };
    let claims = lost.iter().map(|(claim, is_ready)| release(&cx, claim, *is_ready));
    let (ended, released) = tokio::join!(end(&cx, unclaimed), futures::future::join_all(claims));
    released.into_iter().chain([ended]).collect::<Result<()>>()?;
    Ok(cx.settings.sweep_interval)
}

async fn end(cx: &Context, suspects: Vec<&Instance>) -> Result<()> {
    if suspects.is_empty() {
        return Ok(());
    }
    // Searched as text, so that a NodeClaim that we cannot decode still protects its instance.
    let Some(claims) = cache::list_json(cx.api.client(), "NodeClaim").await? else { return Ok(()) };
    let is_named = |word: &str| claims.iter().any(|claim| claim.contains(word));
    let orphans = suspects
        .into_iter()
        .filter(|it| !is_named(&format!("/{}", it.id)) && !it.launch_token.as_deref().is_some_and(is_named));
    futures::future::join_all(orphans.map(|instance| end_one(cx, instance))).await.into_iter().collect()
}

async fn end_one(cx: &Context, instance: &Instance) -> Result<()> {
    if !removal::end_orphan(cx, &instance.id).await? {
        return Ok(());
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
        // A kubelet that still reports is better evidence than EC2's silence. So is none, while EC2 may only be slow
        // to list a new instance: the deadline for registration deals with that.
        None if claim.is(REGISTERED) && !node_is_ready => format!("EC2 no longer knows instance {id}"),
        _ => return Ok(()),
    };
    cx.metrics.count(&SWEPT, &[("kind", "nodeclaim")]);
    if let Some(stage) = [REGISTERED, INITIALIZED].into_iter().find(|stage| !claim.is(stage)) {
        claims::strike(cx, claim, "InstanceEnded", &message).await;
        claims::report(cx, claim, Condition::failed(stage, "InstanceEnded", &message), false).await?;
    }
    removal::wish(cx, claim, Wish::instance_ended(message, cx.now())).await.map(drop)
}

async fn sweep_templates(cx: Arc<Context>) -> Result<Duration> {
    let records: Vec<_> = cx.cache.snapshot().node_claims.values().filter_map(|claim| Record::of(claim)).collect();
    let keep: BTreeSet<_> = records.iter().flat_map(|it| it.request.template_names()).map(str::to_owned).collect();
    cx.leadership.check()?;
    let deleted = cx.cloud.sweep_templates(&keep).await?;
    cx.metrics.add(&SWEPT, &[("kind", "launch_template")], deleted as u64);
    Ok(cx.settings.sweep_interval)
}
