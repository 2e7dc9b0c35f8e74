//! Lets pods onto a plan's nodes in the plan's order.
//!
//! kube-scheduler does not know the plan, and will put a small pod on the node that was bought for a large one. So where
//! that can happen, a node is cordoned as it registers, and opened once the nodes before it have filled and its own
//! pods have been nominated to it. DaemonSets tolerate a cordon, so drivers start meanwhile.
//!
//! `queue` lines up the nodes of plans, `turn` says which are due, and `handover` orders the replacements of moves.
//!
//! All that this needs is on the Node and its NodeClaim, so a restart carries on where the crash left off.

mod handover;
mod queue;
mod turn;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use tenon_api::keys;
use tenon_model::{Node, NodeClaim, ObjectKey, Snapshot, Taint};
use tracing::{debug, info};

pub(crate) use self::handover::Withheld;
use self::{
    handover::{Handovers, Replacement, Step},
    queue::Queue,
};
use crate::{
    Context, Result,
    lifecycle::is_work,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

/// A topic beside the kinds' names: a node has opened and lacks its pods, so the plan may be out of date.
pub(crate) const FILLING: &str = "Filling";

/// Bindings and plans do not wake this loop, so it looks this often.
const WHILE_FILLING: Duration = Duration::from_millis(50);
const WHILE_HOLDING: Duration = Duration::from_millis(500);
const WHILE_ALL_OPEN: Duration = Duration::from_mins(1);
/// Nominations and nodes reach the scheduler by separate watches.
const NOMINATION_LEAD: Duration = Duration::from_millis(50);

/// Cordons a node that is being registered, unless somebody else already has.
pub(crate) fn hold(node: &mut core::Node) {
    if node.spec.get_or_insert_default().unschedulable.replace(true) != Some(true) {
        node.annotations_mut().insert(keys::HELD.to_owned(), "true".to_owned());
    }
}

fn release(node: &mut core::Node) {
    if node.annotations_mut().remove(keys::HELD).is_some() {
        let spec = node.spec.get_or_insert_default();
        spec.unschedulable = None;
        // Its controller would remove the taint too, but at a moment that we could not put in order.
        spec.taints.iter_mut().for_each(|taints| taints.retain(|taint| taint.key != Taint::cordon().key));
    }
}

pub(crate) fn is_held(node: &Node) -> bool {
    node.annotations.contains_key(keys::HELD)
}

#[derive(Default)]
pub(crate) struct Opener {
    queue: Queue,
    handovers: Handovers,
}

#[async_trait]
impl Reconciler for Opener {
    fn name(&self) -> &'static str {
        "opening"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["Node", "NodeClaim"]
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, now) = (cx.cache.snapshot(), cx.now());
        let look_up = |node: &str, claim: &NodeClaim| {
            (cx.cache.pods_on(node).iter().filter(|pod| is_work(pod)).count(), cx.placements.pods_for(&claim.name))
        };
        let replacements = Replacement::all(&snapshot, now, look_up);
        let others = replacements.iter().map(|it| it.node).collect();
        let next = self.queue.open_in_turn(cx, jobs, &snapshot, &others, now);
        Ok(next.min(self.hand_over(cx, jobs, &snapshot, &replacements, now)))
    }
}

impl Opener {
    /// Returns when to look again.
    fn hand_over(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        all: &[Replacement<'_>],
        now: Timestamp,
    ) -> Duration {
        let closed = all.iter().filter(|it| it.is_held);
        cx.withheld.replace(closed.flat_map(|it| it.planned.iter().cloned()).collect());
        for (node, step) in self.handovers.steps(all, cx.settings.policy.node_hold_duration, now) {
            let (cx, name) = (Arc::clone(cx), node.to_owned());
            match step {
                Step::Open => {
                    let planned = all.iter().filter(|it| it.node == node).flat_map(|it| it.planned.iter().cloned());
                    jobs.start("open", node, open(cx, name, nominees(snapshot, planned.collect())));
                }
                Step::Close => jobs.start("close", node, close(cx, name)),
            }
        }
        match all.iter().any(|it| it.is_held) {
            true if all.iter().any(|it| it.due > 0) => WHILE_FILLING,
            false if all.iter().all(|it| !it.expects_more) => WHILE_ALL_OPEN,
            _ => WHILE_HOLDING,
        }
    }
}

/// A nomination keeps a pod's CPU and memory free but not its devices. For a lone pod with claims it would gain little,
/// and keep the node from an equal pod that is tried first.
fn nominees(snapshot: &Snapshot, mut pods: Vec<ObjectKey>) -> Vec<ObjectKey> {
    let is_alone = pods.len() == 1;
    pods.retain(|key| {
        snapshot.pods.get(key).is_some_and(|pod| pod.is_pending() && (!is_alone || pod.shape.claims.is_empty()))
    });
    pods
}

async fn open(cx: Arc<Context>, node: String, pods: Vec<ObjectKey>) -> Result<Duration> {
    let nominate = |pod: &mut core::Pod| {
        if pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none()) {
            pod.status.get_or_insert_default().nominated_node_name.get_or_insert_with(|| node.clone());
        }
    };
    // A nomination is a hint. Without it the node opens all the same.
    for error in join_all(pods.iter().map(|pod| cx.api.update(pod, nominate))).await.into_iter().filter_map(Result::err)
    {
        debug!(%error, "a pod was not nominated");
    }
    if !pods.is_empty() {
        tokio::time::sleep(NOMINATION_LEAD).await;
    }
    cx.api.update(&node, release).await?;
    info!(node, "opened");
    Ok(Duration::from_secs(1))
}

async fn close(cx: Arc<Context>, node: String) -> Result<Duration> {
    cx.api.update(&node, hold).await.map(|_| WHILE_HOLDING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn somebody_elses_cordon_is_not_lifted() {
        let mut node = core::Node::default();
        node.spec.get_or_insert_default().unschedulable = Some(true);
        hold(&mut node);
        release(&mut node);
        assert_eq!(node.spec.unwrap().unschedulable, Some(true));
    }
}
