//! What is written for a request: its record, its conditions, and its NodeClaims.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions, keys,
    provisioning_request::{ACCEPTED, BOOKING_DETAIL, BOOKING_EXPIRED, FAILED, PROVISIONED, ZONE_DETAIL},
};
use tenon_catalog::Catalog;
use tenon_model::{Attempt, Closure, Labels, NodeClaim, ObjectKey, ProvisioningRequest, RequestClass, Snapshot};
use tenon_planner::{
    Options,
    gang::{self, Bookings, Denial, Grant},
};
use tenon_policy::purpose::{Opening, Purpose};
use tenon_policy::{
    provision,
    removal::Wish,
    request::{Step, decide},
};
use tokio::time::Instant;

use crate::{
    Context, Result, claims, removal,
    runtime::events::{Event, Subject},
};

const SOON: Duration = Duration::from_millis(250);
/// The bounds on the wait before room is looked for again. Between them, looking takes 2% of the time.
const RETRY: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(1));

/// Runs the planner on the request as the cache has it now, if `step` is still due.
async fn consult<T: Send + 'static>(
    cx: &Arc<Context>,
    key: &ObjectKey,
    step: Step,
    ask: fn(&Snapshot, &Catalog, &Options, &ProvisioningRequest) -> T,
) -> Result<Option<(Arc<Snapshot>, Arc<ProvisioningRequest>, T)>> {
    let (clock, cx, key) = (cx.clock, Arc::clone(cx), key.clone());
    let consult = move || {
        let (snapshot, now) = (cx.cache.snapshot(), cx.now());
        let request = Arc::clone(snapshot.provisioning_requests.get(&key)?);
        Bookings::of(&snapshot).named(&request.booking()).filter(|booking| decide(booking, now) == step)?;
        let options = cx.options(&snapshot);
        let answer = ask(&snapshot, &cx.inventory.catalog(), &options, &request);
        Some((snapshot, request, answer))
    };
    clock.compute(consult).await
}

pub(super) async fn attempt(cx: Arc<Context>, key: ObjectKey) -> Result<Duration> {
    let _planning = cx.planning.lock().await;
    let started = Instant::now();
    let Some((snapshot, request, answer)) = consult(&cx, &key, Step::Attempt, gang::answer).await? else {
        return Ok(SOON);
    };
    let wait = (started.elapsed() * 50).clamp(RETRY.0, RETRY.1);
    match answer {
        Ok(grant) => buy(&cx, &snapshot, &request, grant).await.map(|()| SOON),
        Err(denial) => deny(&cx, &request, &denial).await.map(|()| wait),
    }
}

async fn buy(cx: &Context, snapshot: &Snapshot, request: &ProvisioningRequest, grant: Grant) -> Result<()> {
    let (catalog, now) = (cx.inventory.catalog(), cx.now());
    let claims = grant.plan.nodes.iter().enumerate().filter_map(|(rank, node)| {
        let purpose =
            Purpose { rank, opening: Opening::Nominated, ..provision::purpose(snapshot, &catalog, node, now) };
        provision::claim_for(snapshot, node, &purpose, cx.ids.number())
    });
    let claims: Vec<_> = claims.collect();
    let attempt = Attempt {
        version: Attempt::VERSION,
        number: request.attempt.number.saturating_add(1),
        stands: true,
        launches: grant.plan.nodes.len(),
        summary: grant.summary(),
        seats: grant.seats,
        ..Attempt::default()
    };
    if write(cx, request, Some(&attempt), progress(&attempt, 0), &BTreeMap::new()).await? {
        // If one is refused, the next pass finds the attempt short and gives it up.
        claims::create(cx, claims, "provisioned").await.into_iter().collect::<Result<Vec<_>>>()?;
    }
    Ok(())
}

async fn deny(cx: &Context, request: &ProvisioningRequest, denial: &Denial) -> Result<()> {
    let is_final = match denial {
        Denial::Invalid(_) => true,
        Denial::MissingTemplate(_) | Denial::BadTemplate(..) => false,
        Denial::NoRoom { .. } => {
            request.class == Some(RequestClass::CheckCapacity)
                && request.parameters.as_ref().is_ok_and(|it| it.no_retry)
        }
    };
    let earlier = request.attempt.setback.as_ref().map(|(words, _)| format!("; before that, {words}"));
    let message = format!("{denial}{}", earlier.unwrap_or_default());
    let condition = match is_final {
        true => Condition::new(FAILED, ConditionStatus::True, denial.reason(), message),
        false => Condition::failed(PROVISIONED, denial.reason(), message),
    };
    write(cx, request, None, condition, &BTreeMap::new()).await.map(drop)
}

fn progress(attempt: &Attempt, initialized: usize) -> Condition {
    let message = format!("{initialized} of {} new nodes are initialized: {}", attempt.launches, attempt.summary);
    Condition::failed(PROVISIONED, "NodesStarting", message)
}

pub(super) async fn report_progress(
    cx: Arc<Context>,
    request: ProvisioningRequest,
    initialized: usize,
) -> Result<Duration> {
    write(&cx, &request, None, progress(&request.attempt, initialized), &BTreeMap::new()).await?;
    Ok(Duration::from_secs(1))
}

pub(super) async fn confirm(cx: Arc<Context>, key: ObjectKey) -> Result<Duration> {
    let Some((snapshot, request, fits)) = consult(&cx, &key, Step::Confirm, gang::still_fits).await? else {
        return Ok(SOON);
    };
    if !fits {
        let cause = "other pods took the room that it had found on existing nodes".to_owned();
        return give_up(cx, (*request).clone(), Some(cause)).await;
    }
    let (attempt, booking) = (&request.attempt, request.booking());
    let mut details = BTreeMap::new();
    if request.class == Some(RequestClass::AtomicScaleUp) {
        for node in attempt.seats.keys() {
            let label = |labels: &mut Labels| drop(labels.insert(keys::BOOKED_FOR.to_owned(), booking.clone()));
            cx.api.label_node(node, label).await?;
        }
        details.insert(BOOKING_DETAIL.to_owned(), booking.clone());
    }
    let is_used = |machine: &&tenon_model::Machine<'_>| {
        attempt.seats.contains_key(machine.name()) || machine.label(keys::BOOKED_FOR) == Some(&booking)
    };
    let zone = snapshot.machines().iter().filter(is_used).map(|machine| machine.label(keys::ZONE)).all_equal_value();
    details.extend(zone.ok().flatten().map(|zone| (ZONE_DETAIL.to_owned(), zone.to_owned())));

    let (reason, message) = match attempt.launches {
        0 => ("CapacityIsFound", "all pods fit on existing nodes".to_owned()),
        _ => ("CapacityIsProvisioned", format!("all new nodes are initialized: {}", attempt.summary)),
    };
    write(&cx, &request, None, Condition::new(PROVISIONED, ConditionStatus::True, reason, message), &details).await?;
    Ok(SOON)
}

pub(super) async fn give_up(cx: Arc<Context>, request: ProvisioningRequest, cause: Option<String>) -> Result<Duration> {
    let Attempt { number, summary, .. } = &request.attempt;
    let cause = cause.unwrap_or_else(|| "it did not get all its nodes".to_owned());
    let words = format!("attempt {number} ({summary}) was released: {cause}");
    let attempt = Attempt { stands: false, setback: Some((words.clone(), cx.now())), ..request.attempt.clone() };
    write(&cx, &request, Some(&attempt), Condition::failed(PROVISIONED, "AttemptReleased", words), &BTreeMap::new())
        .await?;
    Ok(SOON)
}

pub(super) async fn expire(cx: Arc<Context>, request: ProvisioningRequest) -> Result<Duration> {
    let last = request.object.condition(PROVISIONED).map_or("", |condition| &condition.message);
    let failed = Condition::new(FAILED, ConditionStatus::True, "Expired", format!("not provisioned in time: {last}"));
    let attempt = Attempt { version: Attempt::VERSION, stands: false, ..request.attempt.clone() };
    write(&cx, &request, Some(&attempt), failed, &BTreeMap::new()).await.map(|_| SOON)
}

pub(super) async fn end_booking(cx: Arc<Context>, request: ProvisioningRequest) -> Result<Duration> {
    let message = "room that its pods have not taken is no longer held";
    let expired = Condition::new(BOOKING_EXPIRED, ConditionStatus::True, "CapacityReservationTimeExpired", message);
    write(&cx, &request, None, expired, &BTreeMap::new()).await.map(|_| SOON)
}

/// Deletes a node that no pod can have reached. One that was opened becomes an ordinary node, for consolidation to judge.
pub(super) async fn release(cx: Arc<Context>, claim: NodeClaim) -> Result<Duration> {
    let node = claim.node_name().and_then(|name| cx.cache.snapshot().nodes.get(name).cloned());
    let was_opened = node.is_some_and(|node| !node.is_closed_for(Closure::Turn));
    if was_opened || !removal::wish(&cx, &claim, Wish::unused("booking_released")).await? {
        cx.api.edit_claim(&claim, |claim| drop(claim.annotations_mut().remove(keys::SEATS))).await?;
    }
    Ok(SOON)
}

/// Sets a condition together with the details that Kueue reads at that moment. Tells whether the request still exists.
async fn write(
    cx: &Context,
    request: &ProvisioningRequest,
    attempt: Option<&Attempt>,
    condition: Condition,
    details: &BTreeMap<String, String>,
) -> Result<bool> {
    let (record, now) = (attempt.map(serde_json::to_string).transpose()?, cx.now());
    let accepted = Condition::new(ACCEPTED, ConditionStatus::True, ACCEPTED, "Tenon serves this request");
    let change = |object: &mut api::ProvisioningRequest| {
        if let Some(record) = &record {
            object.annotations_mut().insert(keys::ATTEMPT.to_owned(), record.clone());
        }
        let status = object.status.get_or_insert_default();
        status.provisioning_class_details.extend(details.clone());
        for condition in [&accepted, &condition] {
            status.conditions.set(condition.clone().observed(object.metadata.generation), now);
        }
    };
    let exists = cx.api.edit(&request.object, change).await?.is_some();
    if exists && request.object.condition(&condition.type_).is_none_or(|old| old.reason != condition.reason) {
        let is_bad = condition.type_ == FAILED || !condition.is_true() && condition.reason != "NodesStarting";
        let (subject, reason, message) = (Subject::of(&request.object), &condition.reason, &condition.message);
        cx.events.publish(if is_bad {
            Event::warning(subject, reason, message)
        } else {
            Event::normal(subject, reason, message)
        });
    }
    Ok(exists)
}
