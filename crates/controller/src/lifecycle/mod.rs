//! Takes a launched NodeClaim to Registered and Initialized, or says what is missing and gives up at a deadline.
//!
//! `decide` picks the next step for a machine. `register` and `initialize` are the two stages, and `boot` and `devices`
//! explain a node that is stuck in the first or the second. A machine that is being deleted goes to `termination`.

mod boot;
mod deadlines;
mod decide;
mod devices;
mod initialize;
mod register;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_api::{
    self as api, Condition, Conditions, keys,
    nodeclaim::{INITIALIZED, LAUNCHED, REGISTERED},
};
use tenon_metrics::Counter;
use tenon_model::{Machine, NodeClaim, Snapshot};
use tracing::info;

use self::decide::{Step, decide};
use crate::{
    Context, Result, brake,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
    termination,
};

pub use self::{
    deadlines::Deadlines,
    initialize::{Gap, Inspector},
};

static DISRUPTED: Counter = Counter::new("karpenter_nodeclaims_disrupted", "NodeClaims that Tenon chose to delete");

pub(crate) struct Lifecycle;

#[async_trait]
impl Reconciler for Lifecycle {
    fn name(&self) -> &'static str {
        "lifecycle"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodeClaim", "Node", "ResourceSlice", "DeviceTaintRule", "NodePool"]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, now) = (cx.cache.snapshot(), cx.now());
        let mut nodes_by_id: HashMap<&str, usize> = HashMap::new();
        for id in snapshot.nodes.values().filter_map(|node| node.provider_id.as_deref()) {
            *nodes_by_id.entry(id).or_default() += 1;
        }
        let catalog = cx.inventory.catalog();
        let (inspector, mut is_busy) = (Inspector::new(&snapshot, &catalog), false);
        for machine in snapshot.machines() {
            let twins = machine.claim.and_then(|claim| nodes_by_id.get(claim.provider_id()?)).copied().unwrap_or(0);
            let step =
                decide(&inspector, machine, twins, || machine.node.map(|node| cx.cache.pods_on(&node.name)), now);
            is_busy |= step != Step::Rest;
            start(cx, jobs, &snapshot, machine, step);
        }
        // Deadlines pass, and drivers' pods change, without waking this loop.
        Ok(Duration::from_secs(if is_busy { 1 } else { 60 }))
    }
}

fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, machine: Machine, step: Step) {
    if matches!(step, Step::Rest | Step::Wait) {
        return;
    }
    let cx = Arc::clone(cx);
    let claim = machine.claim.and_then(|claim| snapshot.node_claims.get(&claim.name)).cloned();
    let node = machine.node.and_then(|node| snapshot.nodes.get(&node.name)).cloned();
    let name = machine.claim.map_or_else(|| format!("node/{}", machine.name()), |claim| claim.name.clone());
    match (step, claim, node) {
        (Step::Terminate, claim, node) => jobs.start("terminate", &name, termination::advance(cx, claim, node)),
        (Step::Register, Some(claim), Some(node)) => jobs.start("register", &name, register::register(cx, claim, node)),
        (Step::Tag, Some(claim), _) => jobs.start("tag", &name, register::tag(cx, claim)),
        (Step::Diagnose, Some(claim), _) => jobs.start("diagnose", &name, boot::diagnose(cx, claim)),
        (Step::Initialize, Some(claim), Some(node)) => {
            jobs.start("initialize", &name, initialize::initialize(cx, claim, node));
        }
        (Step::Report { condition, warn }, Some(claim), _) => jobs.start("report", &name, async move {
            report(&cx, &claim, condition, warn).await.map(|()| Duration::from_millis(500))
        }),
        (Step::Keep(condition), Some(claim), _) => jobs.start("report", &name, async move {
            if !brake::is_stalled(&claim) {
                brake::strike(&cx, &claim, &condition.reason, &condition.message).await?;
            }
            report(&cx, &claim, condition, true).await.map(|()| Duration::from_millis(500))
        }),
        (Step::GiveUp(ending), Some(claim), node) => jobs.start("give up", &name, async move {
            if !is_in_use(&cx, node.as_ref().map(|node| node.name.as_str())).await? {
                give_up(&cx, &claim, ending).await?;
            }
            Ok(Duration::from_secs(1))
        }),
        (Step::FollowNode, Some(claim), _) => jobs.start("follow", &name, register::follow_node(cx, claim)),
        _ => {}
    }
}

/// Asks the API server, since the cache may not show a pod that has just been bound.
async fn is_in_use(cx: &Context, node: Option<&str>) -> Result<bool> {
    let Some(node) = node else { return Ok(false) };
    Ok(termination::live_pods(cx, node).await?.iter().any(|pod| is_work(pod)))
}

/// A pod that a node is there for, as opposed to one that is there for the node.
pub fn is_work(pod: &tenon_model::Pod) -> bool {
    !pod.is_finished() && !pod.belongs_to_node()
}

/// Why a NodeClaim that never became a working node is deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub condition: Condition,
    /// The `reason` label of the metric.
    label: &'static str,
    /// Whether the brake counts it.
    is_fruitless: bool,
}

impl Ending {
    pub fn fruitless(condition: Condition, label: &'static str) -> Self {
        Self { condition, label, is_fruitless: true }
    }

    pub fn blameless(condition: Condition, label: &'static str) -> Self {
        Self { condition, label, is_fruitless: false }
    }
}

/// Says why on the NodeClaim, tells the brake, and deletes the claim. Its pods are then planned again.
pub async fn give_up(cx: &Context, claim: &NodeClaim, ending: Ending) -> Result<()> {
    let Ending { condition, label, is_fruitless } = ending;
    if is_fruitless {
        brake::strike(cx, claim, &condition.reason, &condition.message).await?;
    }
    info!(nodeclaim = claim.name, reason = condition.reason, cause = condition.message, "giving up");
    report(cx, claim, condition, true).await?;
    delete(cx, claim, label).await
}

/// Deletes a NodeClaim, which drains its node and ends its instance, and counts that under `reason`.
pub async fn delete(cx: &Context, claim: &NodeClaim, reason: &str) -> Result<()> {
    cx.api.delete::<api::NodeClaim>(&claim.name, &claim.uid).await?;
    let label = |key| claim.label(key).unwrap_or_default();
    let (pool, capacity_type) = (label(keys::NODE_POOL), label(keys::CAPACITY_TYPE));
    cx.metrics.count(&DISRUPTED, &[("reason", reason), ("nodepool", pool), ("capacity_type", capacity_type)]);
    Ok(())
}

/// Sets a condition, and with `warn` publishes its words as an Event too.
pub(crate) async fn report(cx: &Context, claim: &NodeClaim, condition: Condition, warn: bool) -> Result<()> {
    if warn {
        cx.events.publish(Event::warning(Subject::claim(claim), &condition.reason, &condition.message));
    }
    let now = cx.now();
    cx.api.edit_claim(claim, |claim| set_condition(claim, condition.clone(), now)).await.map(drop)
}

/// Sets a condition and `Ready`. A stage that has been passed stays passed.
pub fn set_condition(claim: &mut api::NodeClaim, condition: Condition, now: Timestamp) {
    const STAGES: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];
    if STAGES.contains(&condition.type_.as_str()) && claim.is(&condition.type_) {
        return;
    }
    let generation = claim.metadata.generation;
    let conditions = &mut claim.status.get_or_insert_default().conditions;
    conditions.set(condition.observed(generation), now);
    conditions.roll_up(&STAGES, generation, now);
}

pub(crate) fn add_finalizer(meta: &mut ObjectMeta) {
    let finalizers = meta.finalizers.get_or_insert_default();
    if !has_finalizer(finalizers) {
        finalizers.push(keys::TERMINATION_FINALIZER.to_owned());
    }
}

pub(crate) fn has_finalizer(finalizers: &[String]) -> bool {
    finalizers.iter().any(|finalizer| finalizer == keys::TERMINATION_FINALIZER)
}
