//! Takes in word from AWS that an instance is about to end, or should: the interruption queue and EC2's status checks.
//!
//! What cannot wait goes before the judge at once. The rest is noted on the NodeClaim, where the judge finds it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::future::join_all;
use tenon_api::keys;
use tenon_catalog::labels::RESERVATION_ID;
use tenon_cloud::{ErrorKind, InstanceState, Message, Notice, NoticeKind, instance_id};
use tenon_metrics::{Counter, Histogram};
use tenon_model::NodeClaim;
use tenon_policy::{
    removal::{Cause, Wish, notices::Notices},
    time::{after, elapsed},
};

use crate::{
    Context, Result, removal,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

const IDLE: Duration = Duration::from_hours(1);

static RECEIVED: Counter = Counter::new("karpenter_interruption_received_messages", "Messages read from the queue");
static DELETED: Counter = Counter::new("karpenter_interruption_deleted_messages", "Messages removed from the queue");
static DELAY: Histogram =
    Histogram::seconds("karpenter_interruption_message_queue_duration_seconds", "Time from an event to its handling");

pub(crate) struct Interruptions;

#[async_trait]
impl Reconciler for Interruptions {
    fn name(&self) -> &'static str {
        "interruption"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &[]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        jobs.start("receive", "queue", receive(Arc::clone(cx)));
        jobs.start("check", "status checks", check(Arc::clone(cx)));
        Ok(IDLE)
    }
}

async fn receive(cx: Arc<Context>) -> Result<Duration> {
    let Some(queue) = cx.cloud.queue().await? else { return Ok(IDLE) };
    let messages = cx.cloud.receive(queue).await?;
    // Messages about one instance take turns, so that a repeat finds the work done.
    let mut by_instance = BTreeMap::<_, Vec<_>>::new();
    for message in &messages {
        by_instance.entry(message.notice().map(|notice| notice.instances)).or_default().push(message);
    }
    let in_turn = by_instance.into_values().map(|messages| handle_all(&cx, queue, messages));
    join_all(in_turn).await.into_iter().collect::<Result<()>>()?;
    Ok(Duration::ZERO)
}

async fn handle_all(cx: &Context, queue: &str, messages: Vec<&Message>) -> Result<()> {
    for message in messages {
        handle(cx, queue, message).await?;
    }
    Ok(())
}

/// A message that cannot be read, or is about another cluster, is removed like any other. After an error it comes again.
async fn handle(cx: &Context, queue: &str, message: &Message) -> Result<()> {
    let notice = message.notice();
    cx.metrics.count(&RECEIVED, &[("message_type", notice.as_ref().map_or("no_op", |notice| words(notice.kind).0))]);
    if let Some(notice) = notice {
        for claim in notice.instances.iter().filter_map(|id| claim_of(cx, id)) {
            act(cx, &claim, &notice).await?;
        }
        notice.sent_at.into_iter().for_each(|sent| cx.metrics.time(&DELAY, &[], elapsed(sent, cx.now())));
    }
    cx.leadership.check()?;
    cx.cloud.acknowledge(queue, message).await?;
    cx.metrics.count(&DELETED, &[]);
    Ok(())
}

async fn act(cx: &Context, claim: &NodeClaim, notice: &Notice) -> Result<()> {
    let (label, reason, message) = words(notice.kind);
    let own = |key| claim.label(key).unwrap_or_default();
    let reclaimed = after(notice.sent_at.map_or(cx.now(), |sent| sent.min(cx.now())), Wish::INTERRUPTION_NOTICE);
    let deadline = match notice.kind {
        NoticeKind::RebalanceRecommended => {
            cx.events.publish(Event::normal(Subject::claim(claim), reason, message));
            return Ok(());
        }
        NoticeKind::ScheduledChange => {
            let note = |claim: &mut _| Notices::edit(claim, |it| it.with_announcement(notice.not_before));
            return cx.api.edit_claim(claim, note).await.map(drop);
        }
        NoticeKind::SpotInterrupted => {
            cx.inventory.record_spot_interruption(own(keys::INSTANCE_TYPE), own(keys::ZONE));
            Some(reclaimed)
        }
        NoticeKind::ReservationInterrupted => {
            cx.inventory.take_slots(own(RESERVATION_ID), u32::MAX);
            Some(reclaimed)
        }
        // Nothing runs there to be protected, but a message can be stale, so EC2 has the last word.
        NoticeKind::Stopped | NoticeKind::Terminated => {
            let instance = cx.cloud.instance(claim.provider_id().and_then(instance_id).unwrap_or_default()).await?;
            instance.filter(|it| !matches!(it.state, InstanceState::Pending | InstanceState::Running)).map(|_| cx.now())
        }
    };
    removal::wish(cx, claim, Wish::new(Cause::Lost, label, reason, message).by(deadline)).await.map(drop)
}

/// The metric's label, the Event's reason and its message.
fn words(kind: NoticeKind) -> (&'static str, &'static str, &'static str) {
    match kind {
        NoticeKind::SpotInterrupted => {
            ("spot_interrupted", "SpotInterrupted", "EC2 takes this spot instance back in two minutes")
        }
        NoticeKind::RebalanceRecommended => (
            "rebalance_recommendation",
            "SpotRebalanceRecommendation",
            "this spot instance is at a raised risk of interruption",
        ),
        NoticeKind::Stopped => ("instance_stopped", "InstanceStopping", "the instance has been stopped"),
        NoticeKind::Terminated => ("instance_terminated", "InstanceTerminating", "the instance has been terminated"),
        NoticeKind::ReservationInterrupted => (
            "capacity_reservation_interrupted",
            "CapacityReservationInstanceInterrupted",
            "the owner of the instance's reservation is taking it back",
        ),
        NoticeKind::ScheduledChange => {
            ("scheduled_change", "InstanceUnhealthy", "AWS has scheduled maintenance on the instance")
        }
    }
}

async fn check(cx: Arc<Context>) -> Result<Duration> {
    if cx.cache.snapshot().node_claims.is_empty() {
        return Ok(cx.settings.sweep_interval);
    }
    let unhealthy = match cx.cloud.unhealthy().await {
        Err(error) if error.kind == ErrorKind::Unauthorized => {
            tracing::info!(%error, "EC2's status checks are not watched");
            return Ok(IDLE);
        }
        listed => listed?,
    };
    let by_instance: HashMap<_, _> = unhealthy.iter().map(|health| (health.instance.as_str(), health)).collect();
    let health_of = |claim: &NodeClaim| by_instance.get(instance_id(claim.provider_id()?)?).copied();
    let is_news = |claim: &&Arc<NodeClaim>| {
        let known = Notices::on(claim);
        claim.is_managed() && known.clone().with_health(health_of(claim)) != known
    };
    let changed: Vec<_> = cx.cache.snapshot().node_claims.values().filter(is_news).cloned().collect();
    let notes = changed.iter().map(|claim| {
        let health = health_of(claim);
        cx.api.edit_claim(claim, move |claim| Notices::edit(claim, |it| it.with_health(health)))
    });
    join_all(notes).await.into_iter().try_for_each(|written| written.map(drop))?;
    Ok(cx.settings.sweep_interval)
}

fn claim_of(cx: &Context, instance: &str) -> Option<Arc<NodeClaim>> {
    let is_its =
        |claim: &&Arc<NodeClaim>| claim.is_managed() && claim.provider_id().and_then(instance_id) == Some(instance);
    cx.cache.snapshot().node_claims.values().find(is_its).cloned()
}
