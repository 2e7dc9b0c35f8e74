//! Carries out a reboot: close the node, drain it, ask EC2, wait for the new boot, open it again.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_cloud::{ErrorKind, instance_id};
use tenon_metrics::Counter;
use tenon_model::{Node, NodeClaim, Pod};
use tenon_policy::{
    machine::{is_work, set_condition},
    removal::{
        Wish, drain,
        reboot::{self, Step},
    },
};
use tracing::info;

use super::{
    evict::evict,
    execute::{live_pods, set_tainted},
};
use crate::{Context, Result, claims::announce, runtime::events::Event};

const LOOK_AGAIN: Duration = Duration::from_secs(2);

static REBOOTS: Counter = Counter::new("tenon_reboots", "Reboots for repair, by how they ended");

pub(super) async fn begin(cx: Arc<Context>, claim: Arc<NodeClaim>, node: Arc<Node>, wish: Wish) -> Result<Duration> {
    cx.api.edit_claim(&claim, |claim| reboot::request(claim, &node, &wish, cx.now())).await?;
    info!(nodeclaim = claim.name, cause = wish.message, "rebooting a node");
    announce(&cx, &claim, |subject| Event::normal(subject, "RebootRequested", &wish.message));
    Ok(Duration::ZERO)
}

pub(super) async fn advance(cx: Arc<Context>, claim: Arc<NodeClaim>, node: Arc<Node>, step: Step) -> Result<Duration> {
    match step {
        Step::Drain if !node.has_taint(keys::REBOOTING_TAINT) => {
            set_tainted(&cx, &claim, keys::REBOOTING_TAINT, true).await?
        }
        Step::Drain => drain_and_issue(&cx, &claim, &node).await?,
        Step::AwaitBoot => {}
        Step::End(failure) => end(&cx, &claim, failure).await?,
    }
    Ok(LOOK_AGAIN)
}

/// DaemonSets' pods stay, as they would only come back.
async fn drain_and_issue(cx: &Context, claim: &NodeClaim, node: &Node) -> Result<()> {
    let mut pods = live_pods(cx, &node.name).await?;
    pods.retain(|pod| is_work(pod));
    let protection = |pod: &Pod| drain::protection(&cx.cache.snapshot(), Some(claim), pod, cx.now());
    let drain = drain::next(&pods, protection, None, cx.now());
    if !drain.remaining.is_empty() {
        evict(cx, &drain, "its node is being rebooted").await;
        return Ok(());
    }
    cx.leadership.check()?;
    // A crash before the write leads to a second reboot of an empty node, which does no harm.
    match cx.cloud.reboot(claim.provider_id().and_then(instance_id).unwrap_or_default()).await {
        Err(error) if error.kind == ErrorKind::Unauthorized => {
            end(cx, claim, Some("it cannot be rebooted, as Tenon lacks the IAM right ec2:RebootInstances".to_owned()))
                .await
        }
        Err(error) => Err(error.into()),
        Ok(()) => cx.api.edit_claim(claim, |claim| reboot::note_issued(claim, cx.now())).await.map(drop),
    }
}

async fn end(cx: &Context, claim: &NodeClaim, failure: Option<String>) -> Result<()> {
    let (has_worked, outcome) = (failure.is_none(), reboot::outcome(failure));
    // A node that is still broken stays tainted until it is replaced or found healthy.
    if has_worked {
        set_tainted(cx, claim, keys::REBOOTING_TAINT, false).await?;
    }
    let note = |claim: &mut api::NodeClaim| {
        claim.annotations_mut().retain(|key, _| key != keys::UNHEALTHY_SINCE || !has_worked);
        set_condition(claim, outcome.clone(), cx.now());
    };
    cx.api.edit_claim(claim, note).await?;
    announce(cx, claim, |subject| match has_worked {
        true => Event::normal(subject, &outcome.reason, &outcome.message),
        false => Event::warning(subject, &outcome.reason, &outcome.message),
    });
    cx.metrics.count(&REBOOTS, &[("nodepool", claim.pool_name().unwrap_or_default()), ("outcome", &outcome.reason)]);
    Ok(())
}
