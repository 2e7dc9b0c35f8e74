//! Deleting a NodeClaim for a stated cause, and holding off while a GPU job runs on it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_model::NodeClaim;
use tracing::info;

use crate::{
    Context, Result, lifecycle,
    runtime::events::{Event, Subject},
};

/// Why a working node goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Removal {
    /// The `reason` label of the metric.
    pub label: &'static str,
    /// The reason of the Event.
    pub reason: &'static str,
    pub message: String,
    /// When pods that are still there are deleted, whatever protects them.
    pub deadline: Option<Timestamp>,
}

impl Removal {
    pub(crate) fn new(label: &'static str, reason: &'static str, message: impl Into<String>) -> Self {
        Self { label, reason, message: message.into(), deadline: None }
    }
}

/// On a NodeClaim that is being deleted already, this can only bring the deadline forward.
pub(crate) async fn remove(cx: &Context, claim: &NodeClaim, removal: Removal) -> Result<()> {
    let Removal { label, reason, message, deadline } = removal;
    let hasten = |claim: &mut api::NodeClaim| {
        let stored =
            claim.annotations().get(keys::TERMINATION_TIMESTAMP).and_then(|text| text.parse::<Timestamp>().ok());
        if let Some(deadline) = deadline.filter(|deadline| stored.is_none_or(|stored| *deadline < stored)) {
            claim.annotations_mut().insert(keys::TERMINATION_TIMESTAMP.to_owned(), format!("{deadline:.0}"));
        }
    };
    // The deletion comes first: a deadline that a crash left on a node that then stayed would cut its next drain short.
    if claim.deletion().is_none() {
        lifecycle::delete(cx, claim, label).await?;
        info!(nodeclaim = claim.name, reason, cause = message, "removing a node");
        announce(cx, claim, |subject| Event::normal(subject, reason, &message));
    }
    cx.api.edit_claim(claim, hasten).await.map(drop)
}

/// Publishes an Event on a NodeClaim and on its Node.
pub(super) fn announce(cx: &Context, claim: &NodeClaim, event: impl Fn(Subject) -> Event) {
    let node = claim.node_name().and_then(|name| Some(Subject::node(cx.cache.snapshot().nodes.get(name)?)));
    for subject in node.into_iter().chain([Subject::claim(claim)]) {
        cx.events.publish(event(subject));
    }
}

/// A cordon that somebody else set is neither taken over nor lifted.
pub(super) async fn set_cordon(cx: Arc<Context>, node: String, wanted: bool) -> Result<Duration> {
    let change = |node: &mut core::Node| {
        if wanted && node.spec.get_or_insert_default().unschedulable.replace(true) != Some(true) {
            node.annotations_mut().insert(keys::AWAITING_JOBS.to_owned(), "true".to_owned());
        } else if !wanted && node.annotations_mut().remove(keys::AWAITING_JOBS).is_some() {
            node.spec.get_or_insert_default().unschedulable = None;
        }
    };
    cx.api.update(&node, change).await.map(|_| Duration::ZERO)
}
