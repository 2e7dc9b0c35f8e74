//! One launch, from its record to its NodeClaims' status.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{TryFutureExt, future::join_all};
use jiff::Timestamp;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, keys,
    nodeclaim::{LAUNCHED, REGISTERED},
    nodepool::PRICE_PER_HOUR,
};
use tenon_catalog::{InstanceType, labels::is_decided_by_offering};
use tenon_cloud::{CloudError, Instance, LaunchOutcome, LaunchSpec};
use tenon_metrics::Counter;
use tenon_model::{NodeClaim, Price, Resources};
use tenon_policy::{
    cost,
    launch::Record,
    machine::{add_finalizer, set_condition},
    time::elapsed,
};
use tracing::info;

use crate::{
    Context, Result, observe,
    runtime::events::{Event, Subject},
};

const MAX_ERROR_BYTES: usize = 600;

static FAILURES: Counter = Counter::new("tenon_launch_failures", "Launches that left a NodeClaim without an instance");

/// Records a new launch on its members, and sends it.
pub(super) async fn begin(cx: Arc<Context>, spec: LaunchSpec, members: Vec<Arc<NodeClaim>>) -> Result<Duration> {
    let token = cx.ids.token();
    cx.leadership.check()?;
    let request = match cx.cloud.prepare(&spec, &token, members.len().try_into().unwrap_or(u32::MAX)).await {
        Ok(request) => request,
        Err(error) => return report(&cx, &members, error).await,
    };
    let record = Record::new(super::names(&members), request, cx.now());
    let text = serde_json::to_string(&record)?;
    let is_recorded = |claim: &api::NodeClaim| claim.annotations().get(keys::LAUNCH) == Some(&text);
    let write = |claim: &mut api::NodeClaim| {
        let is_launched = claim.status.as_ref().is_some_and(|status| status.provider_id.is_some());
        let is_taken = claim.annotations().get(keys::LAUNCH).is_some_and(|other| is_record(other));
        if claim.metadata.deletion_timestamp.is_none() && !is_launched && !is_taken {
            let class = claim.spec.node_class_ref.name.clone();
            claim.labels_mut().insert(keys::NODE_CLASS.to_owned(), class);
            claim.annotations_mut().insert(keys::LAUNCH.to_owned(), text.clone());
            add_finalizer(&mut claim.metadata);
        }
    };
    let written =
        members.iter().map(|claim| cx.api.edit_claim(claim, write).map_ok(|it| it.as_ref().is_some_and(is_recorded)));
    if all(written).await?.contains(&false) {
        return close(&cx, &record).await;
    }
    match send(&cx, &record).await? {
        Ok(outcome) => settle(&cx, &record, outcome).await,
        Err(error) if error.is_final() => fail(&cx, &record, error).await,
        Err(error) => report(&cx, &holders(&cx, &record), error).await,
    }
}

fn is_record(text: &str) -> bool {
    serde_json::from_str::<Record>(text).is_ok()
}

/// Finishes a launch that a crash or an error interrupted.
pub(super) async fn resume(cx: Arc<Context>, record: Record) -> Result<Duration> {
    if !record.is_open(&cx.cache.snapshot()) {
        return close(&cx, &record).await;
    }
    // The tag is asked first, because not every EC2 honours client tokens.
    let mut found = cx.cloud.launched_with(&record.request.token).await?;
    if found.len() >= record.members.len() {
        return settle(&cx, &record, LaunchOutcome { instances: found, failures: Vec::new() }).await;
    }
    let holders = holders(&cx, &record);
    let is_complete = elapsed(record.written, cx.now()) >= cx.settings.instance_visibility_delay;
    if holders.iter().all(|claim| claim.deletion().is_some()) {
        // Asking again could launch what nobody wants any more.
        let outcome = LaunchOutcome { instances: found, failures: Vec::new() };
        return if is_complete { settle(&cx, &record, outcome).await } else { Ok(Duration::from_secs(2)) };
    }
    match send(&cx, &record).await? {
        Ok(mut outcome) => {
            outcome.instances.retain(|instance| found.iter().all(|known| known.id != instance.id));
            found.append(&mut outcome.instances);
            settle(&cx, &record, LaunchOutcome { instances: found, ..outcome }).await
        }
        // A refusal now says nothing of the first attempt, so only a complete look-up closes the launch.
        Err(error) if error.is_final() && is_complete => {
            assign(&cx, &record, found).await?;
            fail(&cx, &record, error).await
        }
        Err(error) => report(&cx, &holders, error).await,
    }
}

async fn send(cx: &Context, record: &Record) -> Result<Result<LaunchOutcome, CloudError>> {
    cx.leadership.check()?;
    let reply = cx.cloud.launch(&record.request).await;
    cx.inventory.record(&record.request, &reply);
    Ok(reply)
}

/// Members that got no instance are launched afresh: at once after a shortage, since the next offering may work.
async fn settle(cx: &Context, record: &Record, outcome: LaunchOutcome) -> Result<Duration> {
    let failure = outcome.fault().or(outcome.failures.first().map(|failure| &failure.error)).cloned();
    assign(cx, record, outcome.instances).await?;
    let unserved = unserved(cx, record);
    if unserved.iter().all(|claim| claim.deletion().is_some()) {
        return close(cx, record).await;
    }
    match failure.unwrap_or_else(|| CloudError::invalid("CreateFleet", "LaunchFailed", "no instance and no error")) {
        shortage if shortage.is_shortage() => {
            cx.metrics.count(&FAILURES, &[("reason", shortage.reason)]);
            info!(claims = unserved.len(), error = %shortage, "EC2 is short; trying the next offering");
            for claim in unserved {
                cx.events.publish(Event::warning(Subject::claim(&claim), shortage.reason, shortage.to_string()));
            }
            close(cx, record).await
        }
        fault => fail(cx, record, fault).await,
    }
}

/// Writes each instance to a member. An instance that finds none is left to the sweep.
async fn assign(cx: &Context, record: &Record, mut instances: Vec<Instance>) -> Result<()> {
    let mut members = unserved(cx, record);
    members.sort_by_key(|claim| claim.deletion().is_some());
    let owned: HashSet<_> = holders(cx, record).iter().filter_map(|c| c.provider_id().map(str::to_owned)).collect();
    instances.retain(|instance| !owned.contains(&instance.provider_id()));
    instances.sort_by(|a, b| a.id.cmp(&b.id));
    let class = members.first().and_then(|claim| cx.cache.snapshot().node_classes.get(claim.class_name()).cloned());
    let catalog = cx.inventory.catalog();
    let write = |(claim, instance): (Arc<NodeClaim>, Instance)| {
        let kind = class.as_ref().and_then(|class| catalog.instance_type(&class.object, &instance.instance_type));
        let price = cost::price(&catalog, &instance.instance_type, &instance.zone, instance.capacity_type);
        let now = cx.now();
        let used = cost::unrecorded(&catalog, &claim, &instance, now);
        async move {
            cx.api
                .edit_claim(&claim, |object| describe(object, &claim.requests, &instance, kind.as_ref(), price, now))
                .await?;
            observe::count_spending(cx, &[used].into());
            let Instance { id, instance_type, zone, capacity_type, .. } = instance;
            info!(nodeclaim = claim.name, instance = id, instance_type, zone, %capacity_type, "launched");
            Ok(())
        }
    };
    all(members.into_iter().zip(instances).map(write)).await.map(drop)
}

fn describe(
    claim: &mut api::NodeClaim,
    requests: &Resources,
    instance: &Instance,
    kind: Option<&InstanceType>,
    price: Price,
    now: Timestamp,
) {
    if claim.status.as_ref().is_some_and(|status| status.provider_id.is_some()) {
        return;
    }
    for (key, value) in instance.labels(kind) {
        if is_decided_by_offering(&key) || !claim.labels().contains_key(&key) {
            claim.labels_mut().insert(key, value);
        }
    }
    claim.annotations_mut().insert(PRICE_PER_HOUR.to_owned(), format!("{:.3}", price.dollars()));
    let status = claim.status.get_or_insert_default();
    status.provider_id = Some(instance.provider_id());
    status.image_id = Some(instance.image.clone());
    if let Some(kind) = kind {
        let mut allocatable = kind.allocatable.clone();
        for (name, amount) in requests.iter().filter(|(name, _)| !kind.allocatable.contains(name)) {
            allocatable.set(name, amount.max(kind.capacity.get(name)));
        }
        (status.capacity, status.allocatable) = (kind.capacity.to_api(), allocatable.to_api());
    }
    set_condition(claim, Condition::met(LAUNCHED), now);
    let booting = format!("instance {} has not joined the cluster yet", instance.id);
    set_condition(claim, Condition::unknown(REGISTERED, "NodeNotFound", booting), now);
}

/// Ends a launch whose outcome has been written down, or that was never sent.
async fn close(cx: &Context, record: &Record) -> Result<Duration> {
    let forget = |claim: &mut api::NodeClaim| {
        claim.annotations_mut().retain(|key, text| key != keys::LAUNCH || !text.contains(&record.request.token));
    };
    all(holders(cx, record).iter().map(|claim| cx.api.edit_claim(claim, forget).map_ok(drop))).await?;
    Ok(Duration::ZERO)
}

async fn fail(cx: &Context, record: &Record, error: CloudError) -> Result<Duration> {
    let unserved = unserved(cx, record);
    close(cx, record).await?;
    report(cx, &unserved, error).await
}

/// Shows an error on NodeClaims and returns it, so that the next attempt backs off.
async fn report(cx: &Context, claims: &[Arc<NodeClaim>], error: CloudError) -> Result<Duration> {
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(MAX_ERROR_BYTES));
    cx.metrics.count(&FAILURES, &[("reason", error.reason)]);
    let (condition, now) = (Condition::unknown(LAUNCHED, error.reason, &message), cx.now());
    let show = |claim: &mut api::NodeClaim| set_condition(claim, condition.clone(), now);
    for claim in claims {
        cx.events.publish(Event::warning(Subject::claim(claim), error.reason, &message));
    }
    all(claims.iter().map(|claim| cx.api.edit_claim(claim, show))).await?;
    Err(error.into())
}

/// The members that hold the record now.
fn holders(cx: &Context, record: &Record) -> Vec<Arc<NodeClaim>> {
    let snapshot = cx.cache.snapshot();
    let members = record.members.iter().filter_map(|name| snapshot.node_claims.get(name));
    members.filter(|claim| record.is_on(claim)).cloned().collect()
}

fn unserved(cx: &Context, record: &Record) -> Vec<Arc<NodeClaim>> {
    holders(cx, record).into_iter().filter(|claim| claim.provider_id().is_none()).collect()
}

/// Lets every write finish before reporting the first error, so that none lands after the job has ended.
async fn all<T>(writes: impl Iterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    join_all(writes).await.into_iter().collect()
}
