//! Acts on the review of one node, in all but moves.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_catalog::labels;
use tenon_model::{CapacityType, Labels, NodeClaim, Snapshot};

use super::{
    Removal,
    drift::BY_INSTANCE,
    listing::Listing,
    marks::Marks,
    removal::{announce, set_cordon},
    remove,
    review::{Fate, Review},
};
use crate::{
    Context, Result,
    runtime::{events::Event, jobs::Jobs},
};

/// The time of the last pod event is written no more often than this.
const POD_EVENT_REST: Duration = Duration::from_secs(10);
const REMIND_EVERY: Duration = Duration::from_mins(15);

pub(super) fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, review: &Review, known: &Arc<Listing>) {
    let Some(claim) = snapshot.node_claims.get(&review.claim.name) else { return };
    let (name, stored) = (&claim.name, Marks::on(claim));
    match &review.fate {
        Fate::Remove(removal) => {
            return jobs.start("remove", name, remove_now(Arc::clone(cx), Arc::clone(claim), removal.clone()));
        }
        Fate::AwaitJob(why) => {
            announce(cx, claim, |it| Event::normal(it, "DisruptionBlocked", why).quiet_for(REMIND_EVERY))
        }
        Fate::RepairBlocked(why) => {
            announce(cx, claim, |it| Event::warning(it, "NodeRepairBlocked", why).quiet_for(REMIND_EVERY))
        }
        Fate::Stay | Fate::Replace(_) => {}
    }
    if review.has_lapsed {
        return jobs.start("relabel", name, relabel(Arc::clone(cx), Arc::clone(claim), Arc::clone(known)));
    }
    if review.marks != stored {
        let (step, rest) =
            if review.marks.differ_in_effect(&stored) { ("mark", Duration::ZERO) } else { ("time", POD_EVENT_REST) };
        jobs.start(step, name, mark(Arc::clone(cx), Arc::clone(claim), review.marks.clone(), Arc::clone(known), rest));
    }
    if let Some(node) = review.machine.node {
        let is_ours = node.annotations.contains_key(keys::AWAITING_JOBS);
        // A node that is about to go stays closed, or the next job would take the place of the last.
        let is_due = review.fate != Fate::Stay || review.marks.drift.is_some();
        let wanted = matches!(review.fate, Fate::AwaitJob(_)) || (is_ours && is_due);
        if if wanted { !node.cordoned } else { is_ours } {
            jobs.start("cordon", name, set_cordon(Arc::clone(cx), node.name.clone(), wanted));
        }
    }
}

pub(super) async fn remove_now(cx: Arc<Context>, claim: Arc<NodeClaim>, removal: Removal) -> Result<Duration> {
    remove(&cx, &claim, removal).await.map(|()| Duration::ZERO)
}

async fn mark(
    cx: Arc<Context>,
    claim: Arc<NodeClaim>,
    marks: Marks,
    known: Arc<Listing>,
    rest: Duration,
) -> Result<Duration> {
    let new_drift = marks.drift.as_ref().filter(|_| marks.drift != Marks::on(&claim).drift);
    if new_drift.is_some_and(|(reason, _)| BY_INSTANCE.contains(&reason.as_str()))
        && !known.confirm(&cx, &claim).await?
    {
        return Ok(Duration::ZERO);
    }
    let now = cx.now();
    cx.api.edit_claim(&claim, |claim| marks.write(claim, now)).await?;
    if let Some((reason, message)) = new_drift {
        announce(&cx, &claim, |subject| Event::normal(subject, "Drifted", format!("{reason}: {message}")));
    }
    Ok(rest)
}

/// The Node comes first, since it is the NodeClaim's labels that say that there is work to do.
async fn relabel(cx: Arc<Context>, claim: Arc<NodeClaim>, known: Arc<Listing>) -> Result<Duration> {
    const RETRY: Duration = Duration::from_secs(5);
    if !known.confirm(&cx, &claim).await? {
        return Ok(RETRY);
    }
    let on_demand = |labels: &mut Labels| {
        labels.insert(keys::CAPACITY_TYPE.to_owned(), CapacityType::OnDemand.to_string());
        for key in [labels::RESERVATION_ID, labels::RESERVATION_TYPE, labels::RESERVATION_INTERRUPTIBLE] {
            labels.remove(key);
        }
    };
    if let Some(node) = claim.node_name() {
        cx.api.update(node, |node: &mut core::Node| on_demand(node.labels_mut())).await?;
    }
    cx.api.edit_claim(&claim, |claim: &mut api::NodeClaim| on_demand(claim.labels_mut())).await?;
    let message = format!(
        "{} has ended, so the node now runs on demand",
        claim.label(labels::RESERVATION_ID).unwrap_or("its reservation")
    );
    announce(&cx, &claim, |subject| Event::normal(subject, "ReservationEnded", &message));
    Ok(RETRY)
}
