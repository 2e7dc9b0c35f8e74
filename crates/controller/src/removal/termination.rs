//! Ends a machine whose NodeClaim or Node is being deleted: drain, wait for volumes, terminate, release.
//!
//! Each run of [`terminate`] goes through the stages from the top and stops at the first that is not finished, so it can
//! be cut short and repeated at any point.

use std::{collections::HashSet, sync::Arc, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, keys,
    nodeclaim::{DRAINED, INSTANCE_TERMINATING, LAUNCHED, REGISTERED, VOLUMES_DETACHED},
};
use tenon_cloud::{ErrorKind, Instance, InstanceState, instance_id};
use tenon_metrics::{Counter, Histogram, Summary};
use tenon_model::{Node, NodeClaim, Pod};
use tenon_planner::disruption::Protection;
use tenon_policy::{
    launch::Record,
    machine::{has_finalizer, is_shown, set_condition},
    removal::{closing, drain},
    sweep::is_ending,
    time::{after, elapsed},
};
use tracing::info;

use super::{
    evict::evict,
    execute::{hasten, live_pods},
    permit::PERMIT,
};
use crate::{
    Context, Result,
    runtime::events::{Event, Subject},
};

/// A drain with a deadline keeps at least this long for itself.
const HANDOVER_MARGIN: Duration = Duration::from_mins(5);
/// EC2 has been seen to know an instance that has joined. Any other it may deny for five minutes, by AWS's documents.
const LONGEST_LAG_FACTOR: u32 = 5;
const NAMES_SHOWN: usize = 5;

static CLAIMS: Counter = Counter::new("karpenter_nodeclaims_terminated", "NodeClaims that have gone");
static NODES: Counter = Counter::new("karpenter_nodes_terminated", "Nodes that have gone");
static CLAIM_TIME: Histogram = Histogram::seconds(
    "karpenter_nodeclaims_termination_duration_seconds",
    "Time from a NodeClaim's deletion to its end",
);
static NODE_TIME: Summary =
    Summary::new("karpenter_nodes_termination_duration_seconds", "Time from a Node's deletion to its end");
static INSTANCE_TIME: Histogram = Histogram::seconds(
    "karpenter_nodeclaims_instance_termination_duration_seconds",
    "Time that EC2 took to end an instance",
);

/// Returns when to look again.
pub(crate) async fn terminate(
    cx: Arc<Context>,
    claim: Option<Arc<NodeClaim>>,
    node: Option<Arc<Node>>,
) -> Result<Duration> {
    let now = cx.now();
    let began = claim.as_ref().and_then(|claim| claim.deletion()).or(node.as_ref().and_then(|node| node.deletion));
    let mut termination =
        Termination { cx: &cx, claim, node, began: began.unwrap_or(now), now, is_handing_over: false };
    if termination.advance().await? {
        return Ok(Duration::from_secs(5));
    }
    if termination.is_handing_over {
        return Ok(Duration::from_millis(100));
    }
    // Most stages end within seconds, but a budget can hold a drain for days.
    Ok((elapsed(termination.began, now) / 20).clamp(Duration::from_millis(500), Duration::from_secs(5)))
}

struct Termination<'a> {
    cx: &'a Context,
    claim: Option<Arc<NodeClaim>>,
    node: Option<Arc<Node>>,
    began: Timestamp,
    now: Timestamp,
    /// Some pods wait for their replacement to open, which it is about to.
    is_handing_over: bool,
}

impl Termination<'_> {
    /// Tells whether the machine has gone. So does each stage, whether it is finished.
    async fn advance(&mut self) -> Result<bool> {
        if let Some(node) = self.node.clone().filter(|_| !self.has(INSTANCE_TERMINATING)) {
            let deadline = self.deadline().await?;
            let is_dead = !node.is_ready() && self.runs_nothing().await?;
            let is_clear = is_dead || self.drain(&node, deadline).await? && self.detach(&node, deadline).await?;
            // The pods have all been deleted by then, and an instance that is down will never confirm it.
            let is_overdue = deadline.is_some_and(|deadline| deadline <= self.now);
            if !(is_clear || is_overdue && self.is_down().await?) {
                return Ok(false);
            }
        }
        if !self.terminate().await? {
            return Ok(false);
        }
        self.release().await.map(|()| true)
    }

    async fn deadline(&mut self) -> Result<Option<Timestamp>> {
        let Some(claim) = self.claim.clone() else { return Ok(None) };
        let Some(deadline) = drain::deadline(&claim, self.began) else { return Ok(None) };
        if claim.time(keys::TERMINATION_TIMESTAMP).is_none_or(|stored| stored.as_second() > deadline.as_second()) {
            let message = format!("all pods will be deleted by {deadline:.0}");
            self.cx.events.publish(Event::warning(Subject::claim(&claim), "TerminationGracePeriodExpiring", message));
            self.edit(|claim| hasten(claim, deadline)).await?;
        }
        Ok(Some(deadline))
    }

    async fn drain(&mut self, node: &Node, deadline: Option<Timestamp>) -> Result<bool> {
        if self.has(DRAINED) {
            return Ok(true);
        }
        self.close(node).await?;
        let mut pods = self.cx.cache.snapshot().pods.on(&node.name).all().to_vec();
        let protection = |pod: &Pod| drain::protection(&self.cx.cache.snapshot(), self.claim.as_deref(), pod, self.now);
        if drain::next(&pods, protection, deadline, self.now).remaining.is_empty() {
            pods = live_pods(self.cx, &node.name).await?;
        }
        let mut drain = drain::next(&pods, protection, deadline, self.now);
        if self.may_hand_over(deadline) {
            self.is_handing_over =
                drain.evict.extract_if(.., |pod| self.cx.withheld.lock().contains(&pod.key)).count() > 0;
        }
        let was_open = self.claim.is_none() || self.has(REGISTERED);
        let started = self.condition(DRAINED).map_or(self.began, Condition::since);
        let is_early = was_open
            && self.now < drain::earliest_end(self.claim.as_deref(), node, started)
            && deadline.is_none_or(|end| end > self.now);
        if drain.remaining.is_empty() && !is_early {
            return self.set(Condition::met(DRAINED)).await.map(|()| true);
        }
        let mut blockers = evict(self.cx, &drain, "its node is being removed").await;
        blockers.extend(drain.protected.iter().map(|(pod, protection)| match protection {
            Protection::Annotation(key) => format!("pod {} has {key}", pod.key),
            _ => format!("pod {} {protection}", pod.key),
        }));
        let message = match (blockers.is_empty(), drain.remaining.is_empty()) {
            (true, true) => "no pod is left".to_owned(),
            (true, false) => format!("waiting for {}", some_of(drain.remaining.iter().map(|pod| &pod.key))),
            (false, _) => format!("blocked: {}", some_of(blockers.iter())),
        };
        if !blockers.is_empty() {
            self.cx.events.publish(Event::warning(Subject::node(node), "FailedDraining", &message));
        }
        self.set(Condition::unknown(DRAINED, "Draining", message)).await.map(|()| false)
    }

    /// Whether there is time for pods to wait until their replacements open.
    fn may_hand_over(&self, deadline: Option<Timestamp>) -> bool {
        let longest = self.cx.settings.policy.node_hold_duration;
        let over = after(self.began, longest.saturating_mul(2));
        self.now < over && deadline.is_none_or(|deadline| after(over, HANDOVER_MARGIN) < deadline)
    }

    /// Keeps new pods and traffic off the node, and shows that it is going.
    async fn close(&self, node: &Node) -> Result<()> {
        if !node.has_taint(keys::DISRUPTED_TAINT) || node.label(keys::EXCLUDE_FROM_LOAD_BALANCERS).is_none() {
            let close = |node: &mut core::Node| {
                node.labels_mut().insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), "karpenter".to_owned());
                closing::taint(node, keys::DISRUPTED_TAINT);
            };
            self.cx.api.edit_node(PERMIT, &node.name, close).await?;
        }
        if node.deletion.is_none() && has_finalizer(&node.finalizers) {
            self.cx.api.delete::<core::Node>(PERMIT, &node.name, &node.uid).await?;
        }
        Ok(())
    }

    /// A volume that is still attached when its instance ends takes minutes to become usable elsewhere.
    async fn detach(&mut self, node: &Node, deadline: Option<Timestamp>) -> Result<bool> {
        let volumes = self.attached(node);
        let condition = if volumes.is_empty() {
            Condition::met(VOLUMES_DETACHED)
        } else if deadline.is_some_and(|deadline| deadline <= self.now) {
            let message = format!("gave up waiting for {} to detach", some_of(volumes.iter()));
            Condition::failed(VOLUMES_DETACHED, "TerminationGracePeriodElapsed", message)
        } else {
            let message = format!("waiting for {} to detach", some_of(volumes.iter()));
            self.cx.events.publish(Event::normal(Subject::node(node), "AwaitingVolumeDetachment", &message));
            Condition::unknown(VOLUMES_DETACHED, "AwaitingVolumeDetachment", message)
        };
        let is_over = condition.status != api::ConditionStatus::Unknown;
        self.set(condition).await.map(|()| is_over)
    }

    /// Leaves out the volumes of pods that stay to the end, since those never detach.
    fn attached(&self, node: &Node) -> Vec<String> {
        let snapshot = self.cx.cache.snapshot();
        let pods = snapshot.pods.on(&node.name).all();
        let claims = pods.iter().filter(|pod| !pod.is_finished()).flat_map(|pod| pod.all_volume_claims());
        let in_use: HashSet<_> =
            claims.filter_map(|key| snapshot.volume_claims.get(&key)?.request.volume_name.as_ref()).collect();
        let here = snapshot.volume_attachments.values().filter(|attachment| attachment.node == node.name);
        here.filter_map(|attachment| attachment.volume.clone()).filter(|volume| !in_use.contains(volume)).collect()
    }

    async fn terminate(&mut self) -> Result<bool> {
        let Some(id) = self.instance_id().map(str::to_owned) else { return Ok(true) };
        let instance = self.instance().await?;
        if self.has_ended(instance.as_ref()) {
            return Ok(true);
        }
        // An instance is ended only once EC2 has shown that it is not another cluster's.
        let Some(instance) = instance else { return Ok(false) };
        if instance.state != InstanceState::ShuttingDown {
            self.cx.leadership.check()?;
            match self.cx.cloud.terminate(&id).await {
                Err(error) if error.kind == ErrorKind::NotFound => return Ok(false),
                Err(error) if error.kind == ErrorKind::Unauthorized => {
                    let message = format!(
                        "instance {id} cannot be terminated ({error}). If it has lost its tags for the cluster and \
                         the pool, restore them, or terminate it by hand"
                    );
                    let subject = self.claim.as_deref().map(Subject::claim).or(self.node.as_deref().map(Subject::node));
                    if let Some(subject) = subject {
                        self.cx.events.publish(Event::warning(subject, error.reason, &message));
                    }
                    return Err(error.into());
                }
                outcome => outcome?,
            }
            info!(instance = id, nodeclaim = self.claim.as_ref().map(|claim| &claim.name), "terminating");
        }
        self.set(Condition::met(INSTANCE_TERMINATING)).await.map(|()| false)
    }

    async fn release(&mut self) -> Result<()> {
        let (cx, took) = (self.cx, elapsed(self.began, self.now));
        let release = |meta: &mut ObjectMeta| {
            meta.finalizers.iter_mut().for_each(|all| all.retain(|it| it != keys::TERMINATION_FINALIZER));
        };
        if let Some(node) = &self.node {
            cx.api.delete::<core::Node>(PERMIT, &node.name, &node.uid).await?;
            cx.api.edit_node(PERMIT, &node.name, |node: &mut core::Node| release(&mut node.metadata)).await?;
            let label = |key| node.label(key).unwrap_or_default();
            cx.metrics.count(&NODES, &[("nodepool", label(keys::NODE_POOL)), ("zone", label(keys::ZONE))]);
            cx.metrics.summarize(&NODE_TIME, &[("nodepool", label(keys::NODE_POOL))], took);
        }
        let Some(claim) = self.claim.clone() else { return Ok(()) };
        let label = |key| claim.label(key).unwrap_or_default();
        let pool = ("nodepool", label(keys::NODE_POOL));
        self.edit(|object| {
            // The copy that showed no launch may have been stale.
            let fresh = NodeClaim::try_from(&*object);
            if fresh.is_ok_and(|fresh| fresh.provider_id() == claim.provider_id() && Record::of(&fresh).is_none()) {
                release(&mut object.metadata);
            }
        })
        .await?;
        cx.metrics.count(&CLAIMS, &[pool, ("capacity_type", label(keys::CAPACITY_TYPE)), ("zone", label(keys::ZONE))]);
        cx.metrics.time(&CLAIM_TIME, &[pool], took);
        if let Some(asked) = claim.condition(INSTANCE_TERMINATING) {
            cx.metrics.time(&INSTANCE_TIME, &[pool], elapsed(asked.since(), self.now));
        }
        info!(nodeclaim = claim.name, "terminated");
        Ok(())
    }

    fn instance_id(&self) -> Option<&str> {
        let of_node = || self.node.as_ref()?.provider_id.as_deref();
        self.claim.as_ref().and_then(|claim| claim.provider_id()).or_else(of_node).and_then(instance_id)
    }

    async fn instance(&self) -> Result<Option<Instance>> {
        let Some(id) = self.instance_id() else { return Ok(None) };
        Ok(self.cx.cloud.instance(id).await?)
    }

    /// No kubelet is there to confirm that a pod has stopped, so a drain would only wait.
    async fn runs_nothing(&self) -> Result<bool> {
        let instance = self.instance().await?;
        Ok(self.has_ended(instance.as_ref()) || instance.is_some_and(|it| it.state == InstanceState::Stopped))
    }

    async fn is_down(&self) -> Result<bool> {
        Ok(self.instance().await?.is_some_and(|it| is_ending(&it) || it.state == InstanceState::Stopped))
    }

    /// That EC2 does not know an instance proves nothing while it is new.
    fn has_ended(&self, instance: Option<&Instance>) -> bool {
        let age = self.condition(LAUNCHED).map_or(Duration::MAX, |launched| elapsed(launched.since(), self.now));
        let delay = self.cx.settings.instance_visibility_delay;
        let is_old = age > if self.has(REGISTERED) { delay } else { delay.saturating_mul(LONGEST_LAG_FACTOR) };
        instance.map_or(is_old, |instance| instance.state == InstanceState::Terminated)
    }

    fn condition(&self, type_: &str) -> Option<&Condition> {
        self.claim.as_ref()?.condition(type_)
    }

    fn has(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(Condition::is_true)
    }

    async fn set(&mut self, condition: Condition) -> Result<()> {
        if self.claim.as_ref().is_some_and(|claim| is_shown(claim, &condition)) {
            return Ok(());
        }
        let now = self.now;
        self.edit(|claim| set_condition(claim, condition.clone(), now)).await
    }

    /// Keeps the result, so that the next write starts from the current version.
    async fn edit(&mut self, change: impl FnMut(&mut api::NodeClaim) + Send) -> Result<()> {
        let Some(claim) = &self.claim else { return Ok(()) };
        let written = self.cx.api.edit_claim(claim, change).await?;
        if let Some(claim) = written.and_then(|object| NodeClaim::try_from(&object).ok()) {
            self.claim = Some(Arc::new(claim));
        }
        Ok(())
    }
}

/// The first few of a list, in a fixed order.
fn some_of(items: impl Iterator<Item: ToString>) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).sorted().collect();
    let shown = items.iter().take(NAMES_SHOWN).join(", ");
    match items.len().saturating_sub(NAMES_SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
