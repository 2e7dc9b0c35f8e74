//! Takes a launched NodeClaim to Registered and Initialized, or says what is missing and gives up at a deadline.
//!
//! `register` and `initialize` are the two stages, and `boot` asks EC2 about an instance that is stuck in the first.

mod boot;
mod initialize;
mod register;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use tenon_model::{Machine, Snapshot};
use tenon_policy::{
    lifecycle::{Inspector, Sighting, Step, decide},
    machine::is_stalled,
};

use crate::{
    Context, Result,
    claims::{report, strike},
    removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

pub(crate) struct Lifecycle;

#[async_trait]
impl Reconciler for Lifecycle {
    fn name(&self) -> &'static str {
        "lifecycle"
    }

    fn is_urgent(&self) -> bool {
        true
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
            let sight = |id| Sighting {
                nodes: nodes_by_id.get(id).copied().unwrap_or(0),
                was_deleted: machine.node.is_none() && cx.cache.saw_node_deleted(id),
            };
            let seen = machine.claim.and_then(|claim| claim.provider_id()).map(sight).unwrap_or_default();
            let step = decide(&inspector, machine, seen, now);
            // A termination says by itself when to look again.
            is_busy |= !matches!(step, Step::Rest | Step::Terminate);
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
        (Step::Terminate, claim, node) => jobs.start("terminate", &name, removal::terminate(cx, claim, node)),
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
            if !is_stalled(&claim) {
                strike(&cx, &claim, &condition.reason, &condition.message).await;
            }
            report(&cx, &claim, condition, true).await.map(|()| Duration::from_millis(500))
        }),
        (Step::GiveUp(ending), Some(claim), _) => jobs.start("give up", &name, async move {
            removal::give_up(&cx, &claim, ending).await.map(|()| Duration::from_secs(1))
        }),
        (Step::FollowNode, Some(claim), _) => jobs.start("follow", &name, register::follow_node(cx, claim)),
        _ => {}
    }
}
