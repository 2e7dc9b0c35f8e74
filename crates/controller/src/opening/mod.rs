//! Opens closed nodes, after nominating their pods to them: new ones when their turn comes, and in `admission`, costly
//! ones when a pod is worth them.

mod admission;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use tenon_model::{Closure, ObjectKey, Pod};
use tenon_policy::opening::{Handovers, Queue, Replacement, Step, View, nominees};
use tokio::time::Instant;
use tracing::{debug, info};

pub(crate) use self::admission::Admission;
use crate::{
    Context, Result, removal,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
    topics::{FILLING, PLANNED},
};

/// Bindings do not wake this loop, so it looks this often.
const WHILE_FILLING: Duration = Duration::from_millis(50);
const WHILE_HOLDING: Duration = Duration::from_millis(500);
const WHILE_ALL_OPEN: Duration = Duration::from_mins(1);
/// Nominations and nodes reach the scheduler by separate watches.
const NOMINATION_LEAD: Duration = Duration::from_millis(50);
/// The longest that a node is left alone until the cache shows the pods that were bound to it.
const LONGEST_LAG: Duration = Duration::from_mins(1);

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

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["Node", "NodeClaim", PLANNED]
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, placements) = (cx.cache.snapshot(), cx.placements());
        let view = View { snapshot: &snapshot, placements: &placements, now: cx.now() };
        let replacements = Replacement::all(&view);
        Ok(self.open_in_turn(cx, jobs, &view, &replacements).min(self.hand_over(cx, jobs, &view, &replacements)))
    }
}

/// Each method returns when to look again.
impl Opener {
    fn open_in_turn(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        view: &View<'_>,
        others: &[Replacement<'_>],
    ) -> Duration {
        let others = others.iter().map(|it| it.node).collect();
        let Some(turns) = self.queue.turns(view, &others, cx.settings.policy.node_hold_duration) else {
            return WHILE_ALL_OPEN;
        };
        for (node, pods) in turns.open {
            jobs.start(
                "open",
                node,
                open(Arc::clone(cx), node.to_owned(), Closure::Turn, nominees(view.snapshot, pods)),
            );
        }
        for (node, pods) in turns.bind {
            jobs.start(
                "bind",
                node,
                bind(Arc::clone(cx), node.to_owned(), pods, "until its planned pods are in place"),
            );
        }
        if turns.is_filling {
            cx.cache.announce(FILLING);
        }
        if turns.is_pacing || turns.is_filling { WHILE_FILLING } else { WHILE_HOLDING }
    }

    fn hand_over(&mut self, cx: &Arc<Context>, jobs: &mut Jobs, view: &View<'_>, all: &[Replacement<'_>]) -> Duration {
        *cx.withheld.lock() = all.iter().filter(|it| it.is_held).flat_map(|it| it.planned).cloned().collect();
        for (node, step) in self.handovers.steps(all, cx.settings.policy.node_hold_duration, view.now) {
            let (cx, name) = (Arc::clone(cx), node.to_owned());
            match step {
                Step::Open => {
                    let planned = all.iter().find(|it| it.node == node).map(|it| it.planned).unwrap_or_default();
                    jobs.start("open", node, open(cx, name, Closure::Turn, nominees(view.snapshot, planned)));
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

async fn open(cx: Arc<Context>, node: String, closure: Closure, pods: Vec<ObjectKey>) -> Result<Duration> {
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
    removal::set_closed(&cx, &node, closure, false).await?;
    info!(node, ?closure, "opened");
    Ok(Duration::from_secs(1))
}

async fn bind(cx: Arc<Context>, node: String, pods: Vec<Arc<Pod>>, why_closed: &'static str) -> Result<Duration> {
    let outcomes = join_all(pods.iter().map(|pod| cx.api.bind(&pod.key, &pod.uid, &node))).await;
    let seen = |pod: &Pod| cx.cache.snapshot().pods.get(&pod.key).filter(|seen| seen.uid == pod.uid).cloned();
    let start = Instant::now();
    for (pod, _) in pods.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok()) {
        // Its room would seem free until then, and the API server takes a binding whether or not the pod fits.
        while seen(pod).is_some_and(|seen| seen.is_pending()) && start.elapsed() < LONGEST_LAG {
            tokio::time::sleep(WHILE_FILLING).await;
        }
        // kube-scheduler may have been first.
        if seen(pod).is_some_and(|seen| seen.node_name.as_ref() == Some(&node)) {
            let message = format!("bound to {node}, which stays cordoned {why_closed}");
            cx.events.publish(Event::normal(Subject::pod(pod), "Scheduled", message));
            info!(node, pod = %pod.key, "bound");
        }
    }
    outcomes.into_iter().collect::<Result<()>>().map(|()| Duration::ZERO)
}

async fn close(cx: Arc<Context>, node: String) -> Result<Duration> {
    removal::set_closed(&cx, &node, Closure::Turn, true).await.map(|()| WHILE_HOLDING)
}
