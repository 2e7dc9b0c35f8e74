//! Carries out a move: close the nodes, launch replacements, wait for them, and only then delete. Or back out.
//!
//! The record is written first and removed last, so that after a crash the move is either resumed or undone.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use itertools::Itertools;
use kube::ResourceExt;
use tenon_api::{self as api, Condition, ConditionStatus, Conditions, keys, nodeclaim::DISRUPTION_REASON};
use tenon_metrics::Counter;
use tenon_model::{NodeClaim, Snapshot};
use tenon_policy::{
    machine::set_condition,
    removal::{
        Cause, Wish,
        judge::{admit, objection},
        moves::{Move, karpenters_replacements},
        record::{Motive, Record},
    },
};
use tracing::info;

use super::execute::{live_pods, remove, set_tainted, wish};
use crate::{
    Context, Result,
    claims::{announce, create},
    runtime::events::Event,
};

static DECISIONS: Counter = Counter::new("karpenter_voluntary_disruption_decisions", "Moves that were begun");
static FAILURES: Counter = Counter::new("karpenter_voluntary_disruption_queue_failures", "Moves that were undone");

/// `basis` is the snapshot that the moves were decided on.
pub(super) async fn begin_all(cx: Arc<Context>, basis: Arc<Snapshot>, mut moves: Vec<Move>) -> Result<Duration> {
    // Without the lock, the provisioner would see closed nodes without their replacements, and buy its own.
    let _planning = cx.planning.lock().await;
    admit(&mut moves, &basis, &cx.cache.snapshot(), cx.now());
    drop(basis);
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
    if let Some(change) = change(cx, &record, true).await? {
        return back_out(Arc::clone(cx), record, change).await.map(drop);
    }
    for claim in &mut launch {
        claim.annotations_mut().insert(keys::REPLACES.to_owned(), record.members.join(","));
    }
    let created = create(cx, launch, record.cause.label()).await;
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
    set_tainted(cx, claim, keys::DISRUPTED_TAINT, true).await
}

/// What has happened on the nodes since the move was decided, by the API server's word rather than the cache's.
async fn change(cx: &Context, record: &Record, before_launch: bool) -> Result<Option<String>> {
    let members: Vec<_> = record.remaining(&cx.cache.snapshot()).cloned().collect();
    let pods = join_all(members.iter().map(|claim| live_pods(cx, claim.node_name().unwrap_or_default()))).await;
    let (snapshot, now) = (cx.cache.snapshot(), cx.now());
    for (claim, pods) in members.iter().zip(pods) {
        if let Some(change) = objection(&snapshot, claim, &pods?, before_launch, now) {
            return Ok(Some(change));
        }
    }
    Ok(None)
}

/// Deletes the members, each with its own words and deadline.
pub(super) async fn commit(cx: Arc<Context>, record: Record, members: Vec<(Arc<NodeClaim>, Wish)>) -> Result<Duration> {
    if let Some(change) = change(&cx, &record, false).await? {
        return back_out(cx, record, change).await;
    }
    let removed = members.iter().map(|(claim, wish)| remove(&cx, claim, wish));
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
        set_tainted(&cx, claim, keys::DISRUPTED_TAINT, false).await?;
    }
    for claim in spare {
        wish(
            &cx,
            &claim,
            Wish::new(Cause::Unused, "move_cancelled", "DisruptionCancelled", "the move that it was for is off"),
        )
        .await?;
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

/// Undoes what a move that has no record left behind, as Karpenter's do when it is stopped. Its replacements are kept for
/// the node, so that the next move of it buys none.
pub(super) async fn reopen(cx: Arc<Context>, claim: Arc<NodeClaim>) -> Result<Duration> {
    let replacements: Vec<_> = karpenters_replacements(&cx.cache.snapshot(), &claim).cloned().collect();
    let await_node = |replacement: &mut api::NodeClaim| {
        let awaited = replacement.annotations_mut().entry(keys::AWAITS.to_owned()).or_default();
        let all = awaited.split_terminator(',').chain([claim.name.as_str()]).unique().join(",");
        *awaited = all;
    };
    for replacement in &replacements {
        cx.api.edit_claim(replacement, await_node).await?;
    }
    set_tainted(&cx, &claim, keys::DISRUPTED_TAINT, false).await?;
    forget(&cx, &claim).await.map(|()| Duration::ZERO)
}

async fn forget(cx: &Context, claim: &NodeClaim) -> Result<()> {
    let forget = |claim: &mut api::NodeClaim| {
        claim.annotations_mut().remove(keys::DISRUPTION);
        claim.status.get_or_insert_default().conditions.unset(DISRUPTION_REASON);
    };
    cx.api.edit_claim(claim, forget).await.map(drop)
}

fn count(cx: &Context, counter: &Counter, record: &Record) {
    let decision = if record.replacements.is_empty() { "delete" } else { "replace" };
    let kind = match (record.cause, record.members.len()) {
        (Motive::Empty, _) => "empty",
        (Motive::Underutilized, 1) => "single",
        (Motive::Underutilized, _) => "multi",
        (Motive::Drifted | Motive::Retired, _) => "",
    };
    cx.metrics
        .count(counter, &[("decision", decision), ("reason", record.cause.label()), ("consolidation_type", kind)]);
}
