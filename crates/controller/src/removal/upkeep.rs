//! Carries out the ruling on one node, in all but moves.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_catalog::labels;
use tenon_model::{CapacityType, Closure, Labels, NodeClaim, Snapshot};
use tenon_policy::removal::{
    Cause,
    drift::BY_INSTANCE,
    judge::{Case, Obstacle, Ruling},
    marks::Marks,
    reboot::next,
};

use super::{
    execute::{finish, remove, set_closed, set_tainted},
    listing::Listing,
    reboot,
    report::QUIET,
};
use crate::{
    Context, Result,
    claims::announce,
    runtime::{events::Event, jobs::Jobs},
};

/// The time of the last pod event is written no more often than this.
const POD_EVENT_REST: Duration = Duration::from_secs(10);

pub(super) fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, case: &Case<'_>, known: &Arc<Listing>) {
    let Case { review, ruling } = case;
    let Some(claim) = snapshot.node_claims.get(&review.claim.name) else { return };
    let node = review.machine.node.and_then(|node| snapshot.nodes.get(&node.name));
    let (name, stored, owned) = (&claim.name, Marks::on(claim), || (Arc::clone(cx), Arc::clone(claim)));
    let rebooting = node.and_then(|node| Some((node, next(claim, node, cx.now())?)));
    match (ruling, rebooting, node) {
        _ if claim.annotation(keys::REMOVAL).is_some() => {
            let (cx, claim) = owned();
            return jobs.start("remove", name, async move { finish(&cx, &claim).await.map(|()| Duration::ZERO) });
        }
        (Some(Ruling::Remove(wish)), ..) => {
            let ((cx, claim), wish) = (owned(), wish.clone());
            return jobs.start(
                "remove",
                name,
                async move { remove(&cx, &claim, &wish).await.map(|()| Duration::ZERO) },
            );
        }
        (_, Some((node, step)), _) => {
            return jobs.start(
                "reboot",
                name,
                reboot::advance(Arc::clone(cx), Arc::clone(claim), Arc::clone(node), step),
            );
        }
        (Some(Ruling::Reboot(wish)), _, Some(node)) if !case.is_under_way() => {
            return jobs.start(
                "reboot",
                name,
                reboot::begin(Arc::clone(cx), Arc::clone(claim), Arc::clone(node), wish.clone()),
            );
        }
        (None, _, Some(node)) if node.has_taint(keys::REBOOTING_TAINT) => {
            let (cx, claim) = owned();
            let untaint =
                async move { set_tainted(&cx, &claim, keys::REBOOTING_TAINT, false).await.map(|()| Duration::ZERO) };
            return jobs.start("reboot", name, untaint);
        }
        (Some(ruling @ (Ruling::Stay(..) | Ruling::Wait { .. })), ..) => tell_why_it_stays(cx, claim, ruling),
        _ => {}
    }
    if review.has_lapsed {
        return jobs.start("relabel", name, relabel(Arc::clone(cx), Arc::clone(claim), Arc::clone(known)));
    }
    if review.marks != stored {
        let (step, rest) =
            if review.marks.differ_in_effect(&stored) { ("mark", Duration::ZERO) } else { ("time", POD_EVENT_REST) };
        jobs.start(step, name, mark(Arc::clone(cx), Arc::clone(claim), review.marks.clone(), Arc::clone(known), rest));
    }
}

fn tell_why_it_stays(cx: &Context, claim: &NodeClaim, ruling: &Ruling) {
    match (ruling, ruling.wish().cause) {
        // The search for moves tells of these.
        (_, Cause::Drift) | (Ruling::Stay(_, Obstacle::AwaitsTurn { .. }), _) => {}
        (Ruling::Stay(..), Cause::Fault { .. }) => {
            announce(cx, claim, |it| Event::warning(it, "NodeRepairBlocked", ruling.to_string()).quiet_for(QUIET));
        }
        _ => announce(cx, claim, |it| Event::normal(it, "DisruptionBlocked", ruling.to_string()).quiet_for(QUIET)),
    }
}

/// The writes that close a node to wait for its pods, or open it again. `None` if none is due.
pub(super) fn close(
    cx: &Arc<Context>,
    snapshot: &Snapshot,
    case: &Case<'_>,
    is_closed: bool,
) -> Option<impl Future<Output = Result<Duration>> + use<>> {
    let (claim, node) = (snapshot.node_claims.get(&case.review.claim.name)?, case.review.machine.node?);
    let was_timed = claim.annotation(keys::WAITING_SINCE).is_some();
    let is_timed = case.is_on_the_clock(is_closed);
    let was_closed = node.is_closed_for(Closure::Removal);
    let is_due = if is_closed { !(node.stays_cordoned() || was_closed && node.cordoned) } else { was_closed };
    if !is_due && is_timed == was_timed {
        return None;
    }
    let (cx, claim, node) = (Arc::clone(cx), Arc::clone(claim), node.name.clone());
    Some(async move {
        if is_due {
            set_closed(&cx, &node, Closure::Removal, is_closed).await?;
        }
        let time = |claim: &mut api::NodeClaim| match is_timed {
            true => drop(claim.annotations_mut().entry(keys::WAITING_SINCE.to_owned()).or_insert(cx.now().to_string())),
            false => drop(claim.annotations_mut().remove(keys::WAITING_SINCE)),
        };
        cx.api.edit_claim(&claim, time).await.map(|_| Duration::ZERO)
    })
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
        cx.api.label_node(node, on_demand).await?;
    }
    cx.api.edit_claim(&claim, |claim: &mut api::NodeClaim| on_demand(claim.labels_mut())).await?;
    let message = format!(
        "{} has ended, so the node now runs on demand",
        claim.label(labels::RESERVATION_ID).unwrap_or("its reservation")
    );
    announce(&cx, &claim, |subject| Event::normal(subject, "ReservationEnded", &message));
    Ok(RETRY)
}
