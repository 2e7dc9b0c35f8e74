//! Takes a launched NodeClaim to Registered and Initialized, or says what is missing and gives up at a deadline.
//!
//! `register` and `initialize` are the two stages, and `boot` asks EC2 about an instance that is stuck in the first.

mod boot;
mod initialize;
mod register;

use std::{cell::LazyCell, sync::Arc, time::Duration};

use async_trait::async_trait;
use itertools::Itertools;
use tenon_api::nodeclaim::REGISTERED;
use tenon_model::{Machine, Snapshot};
use tenon_policy::{
    lifecycle::{Inspector, Sighting, Step, decide},
    machine::is_stalled,
};

use crate::{
    Context, Result,
    cache::{CATALOG, STARTING_POD},
    claims::{report, strike, warn_of},
    removal,
    runtime::{agenda::Agenda, jobs::Jobs, reconciler::Reconciler},
};

const TOPICS: &[&str] = &[
    STARTING_POD,
    CATALOG,
    "NodeClaim",
    "Node",
    "NodePool",
    "EC2NodeClass",
    "DaemonSet",
    "ResourceSlice",
    "DeviceTaintRule",
    "DeviceProfile",
    "DeviceClass",
    "ClusterPolicy",
    "ConfigMap",
    "NodeOverlay",
];

pub(crate) struct Lifecycle {
    agenda: Agenda,
}

impl Lifecycle {
    pub(crate) fn new(cx: &Context) -> Self {
        Self { agenda: Agenda::new(&cx.cache, TOPICS) }
    }
}

#[async_trait]
impl Reconciler for Lifecycle {
    fn name(&self) -> &'static str {
        "lifecycle"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        TOPICS
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let ((scope, snapshot), catalog, now) = (self.agenda.take(&cx.cache), cx.inventory.catalog(), cx.now());
        let nodes_by_id = LazyCell::new(|| snapshot.nodes.values().filter_map(|it| it.provider_id.as_deref()).counts());
        let inspector = Inspector::new(&snapshot, &catalog);
        for machine in scope.machines(&snapshot) {
            let sight = |id| Sighting {
                nodes: nodes_by_id.get(id).copied().unwrap_or(0),
                was_deleted: machine.node.is_none() && cx.cache.saw_node_deleted(id),
            };
            let joining = machine.claim.filter(|claim| !claim.is(REGISTERED));
            let seen = joining.and_then(|claim| claim.provider_id()).map(sight).unwrap_or_default();
            let (name, mut alarm) = (machine.claim.map_or(machine.name(), |claim| &claim.name), None);
            match decide(&inspector, machine, seen, now) {
                Step::Rest => {}
                Step::Wait { left, warning } => {
                    machine.claim.zip(warning).into_iter().for_each(|(claim, warning)| warn_of(cx, claim, &warning));
                    alarm = Some(left);
                }
                // The end of its job, or of the rest that follows, brings the next pass about.
                step => {
                    start(cx, jobs, &snapshot, machine, step);
                    self.agenda.keep(name);
                }
            }
            self.agenda.set_alarm(name, alarm);
        }
        Ok(self.agenda.wait())
    }
}

fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, machine: Machine, step: Step) {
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
