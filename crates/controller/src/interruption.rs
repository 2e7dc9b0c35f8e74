//! Acts on word from AWS that an instance is about to end, or should: the interruption queue and EC2's status checks.
//!
//! Acting means deleting the NodeClaim. That drains the node and has its pods planned for at once, outside any budget.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::keys;
use tenon_catalog::labels::RESERVATION_ID;
use tenon_cloud::{Check, ErrorKind, Health, InstanceState, Message, NoticeKind, instance_id};
use tenon_metrics::{Counter, Histogram};
use tenon_model::NodeClaim;
use tenon_policy::time::elapsed;

use crate::{
    Context, Result,
    disruption::{Removal, remove},
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

/// A check that fails for less may be a reboot.
const TOLERATED_FAILURE: Duration = Duration::from_mins(2);
const IDLE: Duration = Duration::from_hours(1);

static RECEIVED: Counter = Counter::new("karpenter_interruption_received_messages", "Messages read from the queue");
static DELETED: Counter = Counter::new("karpenter_interruption_deleted_messages", "Messages removed from the queue");
static UNHEALTHY: Counter =
    Counter::new("karpenter_interruption_instance_status_unhealthy", "Nodes removed for EC2's status checks");
static DELAY: Histogram =
    Histogram::seconds("karpenter_interruption_message_queue_duration_seconds", "Time from an event to its handling");

pub(crate) struct Interruptions;

#[async_trait]
impl Reconciler for Interruptions {
    fn name(&self) -> &'static str {
        "interruption"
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
    let by_instance = messages.iter().into_group_map_by(|message| message.notice().map(|notice| notice.instances));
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
            act(cx, &claim, notice.kind).await?;
        }
        notice.sent_at.into_iter().for_each(|sent| cx.metrics.time(&DELAY, &[], elapsed(sent, cx.now())));
    }
    cx.leadership.check()?;
    cx.cloud.acknowledge(queue, message).await?;
    cx.metrics.count(&DELETED, &[]);
    Ok(())
}

async fn act(cx: &Context, claim: &NodeClaim, kind: NoticeKind) -> Result<()> {
    let (label, reason, message) = words(kind);
    let mut removal = Removal::new(label, reason, message);
    let own = |key| claim.label(key).unwrap_or_default();
    match kind {
        NoticeKind::RebalanceRecommended => {
            cx.events.publish(Event::normal(Subject::claim(claim), reason, message));
            return Ok(());
        }
        NoticeKind::SpotInterrupted => cx.inventory.record_spot_interruption(own(keys::INSTANCE_TYPE), own(keys::ZONE)),
        NoticeKind::ReservationInterrupted => cx.inventory.take_slots(own(RESERVATION_ID), u32::MAX),
        // Nothing runs there for a budget to protect, but a message can be stale, so EC2 has the last word.
        NoticeKind::Stopped | NoticeKind::Terminated => {
            let instance = cx.cloud.instance(claim.provider_id().and_then(instance_id).unwrap_or_default()).await?;
            let is_down =
                instance.is_some_and(|it| !matches!(it.state, InstanceState::Pending | InstanceState::Running));
            removal.deadline = is_down.then(|| cx.now());
        }
        NoticeKind::ScheduledChange => {}
    }
    remove(cx, claim, removal).await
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
    for health in unhealthy {
        let Some((claim, (category, removal))) = claim_of(&cx, &health.instance).zip(verdict(&health, cx.now())) else {
            continue;
        };
        // A node that never joined is for its own deadline to judge, so that a bad image trips the brake.
        if claim.is_initialized() {
            cx.metrics.add(&UNHEALTHY, &[("category", category)], claim.deletion().is_none().into());
            remove(&cx, &claim, removal).await?;
        }
    }
    Ok(cx.settings.sweep_interval)
}

/// An instance that does not answer cannot be drained, so it is not waited for.
fn verdict(health: &Health, now: Timestamp) -> Option<(&'static str, Removal)> {
    let fails = |check: &Check| check.failing_since.is_some_and(|since| elapsed(since, now) >= TOLERATED_FAILURE);
    let unhealthy = |label, message: String| Removal::new(label, "InstanceUnhealthy", message);
    let dead = |label, what: &str| Removal {
        deadline: Some(now),
        ..unhealthy(label, format!("the {what} fails EC2's status check"))
    };
    if fails(&health.system_check) {
        Some(("SystemStatus", dead("system_status", "instance's host")))
    } else if fails(&health.instance_check) {
        Some(("InstanceStatus", dead("instance_status", "instance")))
    } else {
        let event = &health.events.first()?.code;
        Some(("EventStatus", unhealthy("event_status", format!("AWS has scheduled {event} for the instance"))))
    }
}

fn claim_of(cx: &Context, instance: &str) -> Option<Arc<NodeClaim>> {
    let is_its =
        |claim: &&Arc<NodeClaim>| claim.is_managed() && claim.provider_id().and_then(instance_id) == Some(instance);
    cx.cache.snapshot().node_claims.values().find(is_its).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_failed_check_is_forceful_after_two_minutes_and_maintenance_never() {
        let check = |since: Option<i64>| Check { status: String::new(), failing_since: since.map(at) };
        for (failing_since, events, expected) in [
            (Some(1), vec![], None),
            (Some(0), vec![], Some(("InstanceStatus", true))),
            (
                None,
                vec![tenon_cloud::ScheduledEvent { code: "instance-retirement".to_owned(), not_before: None }],
                Some(("EventStatus", false)),
            ),
        ] {
            let health = Health {
                instance: "i-1".into(),
                instance_check: check(failing_since),
                system_check: check(None),
                events,
            };
            assert_eq!(verdict(&health, at(120)).map(|(category, it)| (category, it.deadline.is_some())), expected);
        }
    }
}
