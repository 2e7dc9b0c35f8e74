//! Tells users what a plan did for their pods, in Events and metrics.

use std::{collections::BTreeMap, time::Duration};

use tenon_metrics::{Gauge, owned};
use tenon_model::{ObjectKey, ObjectRef, Snapshot};
use tenon_planner::{NewNode, Warning};
use tenon_policy::provision::Decision;
use tracing::warn;

use crate::{
    Context, Result,
    runtime::{
        events::{Event, Subject},
        rate::RateLimit,
    },
};

const POD_QUIET: Duration = Duration::from_mins(5);
/// As long as the API server keeps an Event by default.
const WARNING_QUIET: Duration = Duration::from_hours(1);

static UNSCHEDULABLE: Gauge =
    Gauge::new("karpenter_scheduler_unschedulable_pods_count", "Pods that the last plan found no node for");
static QUEUE: Gauge = Gauge::new("karpenter_scheduler_queue_depth", "Pods that the last plan looked at");
static WAITING: Gauge = Gauge::new("tenon_waiting_pods", "Pending pods, by why they have no node yet");
static WARNINGS: Gauge = Gauge::new("tenon_warnings", "Objects that the last plan warned of, by reason");

pub(super) struct Reporter {
    /// Good news is dropped when there is much of it.
    nominations: RateLimit,
}

impl Default for Reporter {
    fn default() -> Self {
        Self { nominations: RateLimit::new(5, 10) }
    }
}

impl Reporter {
    pub(super) fn report(
        &self,
        cx: &Context,
        snapshot: &Snapshot,
        decision: &Decision,
        created: &[(&NewNode, Result<String>)],
    ) {
        let mut waiting: BTreeMap<&str, usize> = BTreeMap::new();
        let mut count = |reason, pods: usize| *waiting.entry(reason).or_default() += pods;
        let refuse = |pods: &[ObjectKey], message: String| {
            for pod in pods.iter().filter_map(|key| snapshot.pods.get(key)) {
                cx.events.publish(Event::warning(Subject::pod(pod), "FailedScheduling", &message).quiet_for(POD_QUIET));
            }
        };
        for (node, outcome) in created {
            match outcome {
                Ok(claim) => {
                    self.nominate(cx, snapshot, &node.pods, &format!("nodeclaim/{claim}"));
                    count("NodeStarting", node.pods.len());
                }
                Err(error) => {
                    warn!(nodepool = node.pool, %error, "cannot create a NodeClaim");
                    // The error names the NodeClaim, whose name is new each time.
                    let cause = error.status().map_or("no answer", |status| &status.reason);
                    refuse(
                        &node.pods,
                        format!("NodeClaimRefused: the API server refuses NodeClaims of pool {} ({cause})", node.pool),
                    );
                    count("NodeClaimRefused", node.pods.len());
                }
            }
        }
        for placement in &decision.plan.existing {
            let target = match &placement.claim {
                Some(claim) => format!("nodeclaim/{claim}"),
                None => format!("node/{}", placement.name),
            };
            self.nominate(cx, snapshot, &placement.pods, &target);
            count("NodeStarting", placement.pods.len());
        }
        for (node, wait) in &decision.deferred {
            refuse(&node.pods, format!("LaunchDeferred: waits for pool {}: {wait}", node.pool));
            count("LaunchDeferred", node.pods.len());
        }
        for unplaced in &decision.plan.unplaced {
            refuse(std::slice::from_ref(&unplaced.pod), format!("{}: {}", unplaced.refusal.reason(), unplaced.refusal));
            count(unplaced.refusal.reason(), 1);
        }
        let provisioner = [("controller", "provisioner")];
        cx.metrics.set(&UNSCHEDULABLE, &provisioner, decision.plan.unplaced.len() as f64);
        cx.metrics.set(&QUEUE, &[provisioner[0], ("scheduling_id", "latest")], waiting.values().sum::<usize>() as f64);
        by_reason(cx, &WAITING, waiting);
        warn_of(cx, snapshot, &decision.plan.warnings);
    }

    fn nominate(&self, cx: &Context, snapshot: &Snapshot, pods: &[ObjectKey], target: &str) {
        for pod in pods.iter().filter_map(|key| snapshot.pods.get(key)).filter(|pod| pod.node_name.is_none()) {
            let event = || Event::normal(Subject::pod(pod), "Nominated", format!("should run on {target}"));
            if !cx.events.is_repeat(&event()) && self.nominations.try_take() {
                cx.events.publish(event());
            }
        }
    }
}

fn warn_of(cx: &Context, snapshot: &Snapshot, warnings: &[Warning]) {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for Warning { object, reason, message } in warnings {
        *counts.entry(reason).or_default() += 1;
        if cx.events.publish(Event::warning(subject(snapshot, object), reason, message).quiet_for(WARNING_QUIET)) {
            warn!(%object, reason, "{message}");
        }
    }
    by_reason(cx, &WARNINGS, counts);
}

fn by_reason(cx: &Context, gauge: &Gauge, counts: BTreeMap<&str, usize>) {
    cx.metrics.replace(gauge, counts.into_iter().map(|(reason, count)| (owned(&[("reason", reason)]), count as f64)));
}

/// `kubectl describe` finds an Event only by the object's UID, which the snapshot has for some kinds.
fn subject(snapshot: &Snapshot, object: &ObjectRef) -> Subject {
    let name = &object.name;
    let known = match object.kind {
        "Pod" => object
            .namespace
            .as_ref()
            .and_then(|it| snapshot.pods.get(&ObjectKey::new(it, name)))
            .map(|it| Subject::pod(it)),
        "Node" => snapshot.nodes.get(name).map(|node| Subject::node(node)),
        "NodePool" => snapshot.node_pools.get(name).map(|pool| Subject::of(&pool.object)),
        "NodeClaim" => snapshot.node_claims.get(name).map(|claim| Subject::claim(claim)),
        "EC2NodeClass" => snapshot.node_classes.get(name).map(|class| Subject::of(&class.object)),
        _ => None,
    };
    known.unwrap_or_else(|| Subject::named(object))
}
