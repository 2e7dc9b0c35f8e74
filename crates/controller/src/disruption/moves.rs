//! Carries out a move: close the nodes, launch replacements, wait for them, and only then delete. Or back out.
//!
//! The record is written first and removed last, so that after a crash the move is either resumed or undone.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{self as api, Condition, ConditionStatus, Conditions, keys, nodeclaim::DISRUPTION_REASON};
use tenon_metrics::Counter;
use tenon_model::{Effect, NodeClaim, Snapshot, Taint};
use tracing::info;

use super::{
    Removal,
    decide::{Move, objection},
    record::{Cause, Record},
    removal::announce,
    remove,
};
use crate::{
    Context, Result,
    lifecycle::{is_work, set_condition},
    provision,
    runtime::events::{Event, Subject},
    termination::live_pods,
};

static DECISIONS: Counter = Counter::new("karpenter_voluntary_disruption_decisions", "Moves that were begun");
static FAILURES: Counter = Counter::new("karpenter_voluntary_disruption_queue_failures", "Moves that were undone");

/// `basis` is the snapshot that the moves were decided on.
pub(super) async fn begin_all(cx: Arc<Context>, basis: Arc<Snapshot>, mut moves: Vec<Move>) -> Result<Duration> {
    // Without the lock, the provisioner would see closed nodes without their replacements, and buy its own.
    let _planning = cx.planning.lock().await;
    let current = cx.cache.snapshot();
    moves.retain(|chosen| !chosen.is_outdated(&basis, &current));
    drop((basis, current));
    let begun = join_all(moves.into_iter().map(|chosen| begin(&cx, chosen))).await;
    begun.into_iter().collect::<Result<()>>().map(|()| Duration::ZERO)
}

async fn begin(cx: &Arc<Context>, chosen: Move) -> Result<()> {
    let Move { mut record, members, mut launch, .. } = chosen;
    record.started = cx.now();
    count(cx, &DECISIONS, &record);
    info!(reason = record.cause.name(), remove = ?record.members, launch = ?record.replacements, "beginning a move");
    let closed = members.iter().map(|(claim, pods)| close(cx, claim, Record { pods: pods.clone(), ..record.clone() }));
    join_all(closed).await.into_iter().collect::<Result<()>>()?;
    if let Some(change) = change(cx, &record).await? {
        return back_out(Arc::clone(cx), record, change).await.map(drop);
    }
    for claim in &mut launch {
        claim.annotations_mut().insert(keys::REPLACES.to_owned(), record.members.join(","));
    }
    let created = provision::create(cx, launch, record.cause.label()).await;
    for (claim, _) in members.iter().filter(|_| !record.replacements.is_empty()) {
        let message = format!("{}: waiting for {} to initialize", record.cause.name(), record.replacements.join(", "));
        announce(cx, claim, |subject| Event::normal(subject, "DisruptionLaunching", &message));
    }
    created.into_iter().try_for_each(|name| name.map(drop))
}

async fn close(cx: &Context, claim: &NodeClaim, record: Record) -> Result<()> {
    let (text, now) = (serde_json::to_string(&record)?, cx.now());
    let write = |claim: &mut api::NodeClaim| {
        claim.annotations_mut().insert(keys::DISRUPTION.to_owned(), text.clone());
        set_condition(claim, Condition::new(DISRUPTION_REASON, ConditionStatus::True, record.cause.name(), ""), now);
    };
    cx.api.edit_claim(claim, write).await?;
    set_taint(cx, claim, true).await
}

/// What has happened on the nodes since the move was decided, by the API server's word rather than the cache's.
async fn change(cx: &Context, record: &Record) -> Result<Option<String>> {
    let members: Vec<_> = record.remaining(&cx.cache.snapshot()).cloned().collect();
    let pods = join_all(members.iter().map(|claim| live_pods(cx, claim.node_name().unwrap_or_default()))).await;
    let (snapshot, now) = (cx.cache.snapshot(), cx.now());
    for (claim, pods) in members.iter().zip(pods) {
        let (pods, planned) = (pods?, Record::of(claim).map(|own| own.pods).unwrap_or_default());
        let newcomer = pods.iter().find(|pod| is_work(pod) && !planned.contains(&Record::mark(pod)));
        let newcomer = newcomer.map(|pod| format!("pod {} has arrived", pod.key));
        if let Some(change) = newcomer.or_else(|| objection(&snapshot, claim, &pods, record, now)) {
            return Ok(Some(change));
        }
    }
    Ok(None)
}

/// Deletes the members, each with its own words and deadline.
pub(super) async fn commit(
    cx: Arc<Context>,
    record: Record,
    members: Vec<(Arc<NodeClaim>, Removal)>,
) -> Result<Duration> {
    if let Some(change) = change(&cx, &record).await? {
        return back_out(cx, record, change).await;
    }
    let removed = members.iter().map(|(claim, removal)| remove(&cx, claim, removal.clone()));
    join_all(removed).await.into_iter().collect::<Result<()>>().map(|()| Duration::ZERO)
}

pub(super) async fn back_out(cx: Arc<Context>, record: Record, why: String) -> Result<Duration> {
    info!(reason = record.cause.name(), remove = ?record.members, cause = why, "backing out of a move");
    let snapshot = cx.cache.snapshot();
    let members: Vec<_> = record.remaining(&snapshot).cloned().collect();
    // Once a member is leaving, its pods need the replacements.
    let is_whole = members.len() == record.members.len();
    let spare = record.replacements.iter().filter(|_| is_whole).filter_map(|name| snapshot.node_claims.get(name));
    let spare: Vec<_> = spare.cloned().collect();
    drop(snapshot);
    for claim in members.iter().filter(|claim| record.is_on(claim)) {
        set_taint(&cx, claim, false).await?;
    }
    for claim in spare {
        dismiss(&cx, &claim).await?;
    }
    for claim in members.iter().filter(|claim| record.is_on(claim)) {
        announce(&cx, claim, |subject| {
            Event::normal(subject, "DisruptionCancelled", format!("the node stays, as {why}"))
        });
        forget(&cx, claim).await?;
    }
    count(&cx, &FAILURES, &record);
    Ok(Duration::ZERO)
}

/// Deletes a replacement that is no longer needed, unless pods have found it.
async fn dismiss(cx: &Context, claim: &NodeClaim) -> Result<()> {
    if let Some(node) = claim.node_name()
        && live_pods(cx, node).await?.iter().any(|pod| is_work(pod))
    {
        return Ok(());
    }
    cx.events.publish(Event::normal(Subject::claim(claim), "DisruptionCancelled", "the move that it was for is off"));
    cx.api.delete::<api::NodeClaim>(&claim.name, &claim.uid).await
}

/// Undoes what a move that has no record left behind, as Karpenter's do when it is stopped.
pub(super) async fn reopen(cx: Arc<Context>, claim: Arc<NodeClaim>) -> Result<Duration> {
    set_taint(&cx, &claim, false).await?;
    forget(&cx, &claim).await.map(|()| Duration::ZERO)
}

async fn forget(cx: &Context, claim: &NodeClaim) -> Result<()> {
    let forget = |claim: &mut api::NodeClaim| {
        claim.annotations_mut().remove(keys::DISRUPTION);
        claim.status.get_or_insert_default().conditions.unset(DISRUPTION_REASON);
    };
    cx.api.edit_claim(claim, forget).await.map(drop)
}

async fn set_taint(cx: &Context, claim: &NodeClaim, wanted: bool) -> Result<()> {
    let Some(node) = claim.node_name() else { return Ok(()) };
    let change = |node: &mut core::Node| {
        // A node that is being drained keeps the taint.
        if node.metadata.deletion_timestamp.is_none() {
            let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
            taints.retain(|taint| taint.key != keys::DISRUPTED_TAINT);
            taints.extend(wanted.then(|| Taint::new(keys::DISRUPTED_TAINT, "", Effect::NoSchedule).to_api()));
        }
    };
    cx.api.update(node, change).await.map(drop)
}

fn count(cx: &Context, counter: &Counter, record: &Record) {
    let decision = if record.replacements.is_empty() { "delete" } else { "replace" };
    let kind = match (record.cause, record.members.len()) {
        (Cause::Empty, _) => "empty",
        (Cause::Underutilized, 1) => "single",
        (Cause::Underutilized, _) => "multi",
        (Cause::Drifted | Cause::Retired, _) => "",
    };
    cx.metrics
        .count(counter, &[("decision", decision), ("reason", record.cause.label()), ("consolidation_type", kind)]);
}
