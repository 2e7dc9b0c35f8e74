//! Marks a node as initialized.

use std::{sync::Arc, time::Duration};

use tenon_api::{self as api, Condition, keys, nodeclaim::INITIALIZED};
use tenon_metrics::Histogram;
use tenon_model::{Labels, Node, NodeClaim};
use tenon_policy::{lifecycle::consistency, machine::set_condition, time::elapsed};
use tracing::info;

use crate::{
    Context, Result,
    runtime::events::{Event, Subject},
};

static STARTUP: Histogram =
    Histogram::seconds("tenon_nodeclaim_initialization_seconds", "Time from a NodeClaim's creation to a usable node");

pub(super) async fn initialize(cx: Arc<Context>, claim: Arc<NodeClaim>, node: Arc<Node>) -> Result<Duration> {
    let label = |labels: &mut Labels| drop(labels.insert(keys::INITIALIZED.into(), "true".into()));
    if !cx.api.label_node(&node.name, label).await? || claim.is_initialized() {
        return Ok(Duration::from_secs(1));
    }
    let (consistency, now) = (consistency(&claim, &node), cx.now());
    let note = |claim: &mut api::NodeClaim| {
        set_condition(claim, Condition::met(INITIALIZED), now);
        set_condition(claim, consistency.clone(), now);
    };
    cx.api.edit_claim(&claim, note).await?;
    if !consistency.is_true() {
        cx.events.publish(Event::warning(Subject::claim(&claim), "FailedConsistencyCheck", consistency.message));
    }
    let took = elapsed(claim.created().unwrap_or(now), now);
    let has_gpu = if claim.label(tenon_catalog::labels::GPU_NAME).is_some() { "true" } else { "false" };
    cx.metrics.time(&STARTUP, &[("nodepool", claim.pool_name().unwrap_or_default()), ("gpu", has_gpu)], took);
    info!(nodeclaim = claim.name, node = node.name, seconds = took.as_secs(), "initialized");
    Ok(Duration::from_secs(1))
}
