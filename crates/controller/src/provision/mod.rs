//! Turns pending pods into NodeClaims.
//!
//! This file batches pods and acts, and `report` tells users.

mod report;

use std::{
    cell::LazyCell,
    collections::HashSet,
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use futures::FutureExt;
use tenon_api::keys;
use tenon_metrics::Histogram;
use tenon_model::Snapshot;
use tenon_policy::provision::{Decision, Placements, claim_for, decide, joined, wasted};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use self::report::Reporter;
use crate::{
    Context, Result,
    cache::{CATALOG, GANGS, ROOM_FREED, UNSCHEDULABLE_POD},
    claims::{create, strike},
    headroom, removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
    topics::{FILLING, HEADROOM, HOLDS, PLANNED},
};

const TOPICS: &[&str] = &[
    UNSCHEDULABLE_POD,
    CATALOG,
    HEADROOM,
    FILLING,
    HOLDS,
    GANGS,
    ROOM_FREED,
    "FleetLimit",
    "ProvisioningRequest",
    "NodePool",
    "EC2NodeClass",
    "NodeOverlay",
    "NodeClaim",
    "Node",
    "DaemonSet",
    "PersistentVolumeClaim",
    "StorageClass",
    "DeviceClass",
    "DeviceProfile",
    "DeviceTaintRule",
    "ResourceClaim",
];
/// While pods wait, a change of one of the topics is planned for this soon, and any other change this late.
const SOONEST_REPLAN: Duration = Duration::from_millis(500);
const LATEST_REPLAN: Duration = Duration::from_secs(10);
/// Where nothing at all has changed, only the time can make a plan differ. Unless a launch waits for its time, the wait
/// doubles from the first of these to the second.
const REPLAN_UNCHANGED: (Duration, Duration) = (Duration::from_mins(1), Duration::from_mins(8));
/// With no pod waiting, a plan only looks for warnings.
const SOONEST_SURVEY: Duration = Duration::from_secs(5);
const LATEST_SURVEY: Duration = Duration::from_mins(10);

static PLANNING: Histogram =
    Histogram::seconds("karpenter_scheduler_scheduling_duration_seconds", "Time that a plan took");

pub(crate) struct Provisioner {
    arrivals: Arc<Notify>,
    changes: Arc<Notify>,
    /// What the last plan went by, if it launched nothing and no topic has changed since.
    basis: Weak<Snapshot>,
    /// How long a plan on that basis stands.
    stands_for: Duration,
    /// When the last plan ended, and how long it took.
    last: Option<(Instant, Duration)>,
    had_work: bool,
    /// The NodeClaims that have been held against their pool for standing empty.
    struck: HashSet<String>,
    reporter: Reporter,
}

#[async_trait]
impl Reconciler for Provisioner {
    fn name(&self) -> &'static str {
        "provisioner"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        TOPICS
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(25)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        if self.changes.notified().now_or_never().is_some() {
            self.basis = Weak::new();
        }
        if self.arrivals.notified().now_or_never().is_some() {
            self.gather(cx).await;
        } else if let Some(wait) = self.too_soon(cx) {
            return Ok(wait);
        }
        cx.stall.waiting_for("a plan");
        let _planning = cx.planning.lock().await;
        let started = Instant::now();
        let outcome = self.provision(cx, jobs).await;
        self.last = Some((Instant::now(), started.elapsed()));
        outcome.inspect_err(|error| cx.stall.waiting_for(format!("a pass that succeeds: {error}")))?;
        Ok(if self.had_work { LATEST_REPLAN } else { LATEST_SURVEY })
    }
}

impl Provisioner {
    pub(crate) fn new(cx: &Context) -> Self {
        let arrivals = cx.cache.subscribe(&[UNSCHEDULABLE_POD]);
        Self {
            arrivals,
            changes: cx.cache.subscribe(TOPICS),
            basis: Weak::new(),
            stands_for: REPLAN_UNCHANGED.0,
            last: None,
            had_work: false,
            struck: HashSet::new(),
            reporter: Reporter::default(),
        }
    }

    /// Waits until pods stop coming, since pods that are planned together pack better.
    async fn gather(&self, cx: &Context) {
        let window = |duration: Duration| Instant::now() + duration.min(Duration::from_hours(1));
        let closes = window(cx.settings.batch_max_duration);
        while Instant::now() < closes {
            let idle = window(cx.settings.batch_idle_duration);
            if timeout_at(idle.min(closes), self.arrivals.notified()).await.is_err() {
                break;
            }
        }
    }

    /// Spaces out plans that no new pod asks for, so that planning takes at most a fifth of a core in a busy cluster.
    fn too_soon(&self, cx: &Context) -> Option<Duration> {
        let (ended, took) = self.last?;
        let snapshot = cx.cache.snapshot();
        if self.basis.ptr_eq(&Arc::downgrade(&snapshot)) && ended.elapsed() < self.stands_for {
            return Some(LATEST_REPLAN);
        }
        let is_urgent = self.had_work || has_leaving_nodes(&snapshot);
        let gap =
            if is_urgent { SOONEST_REPLAN.max(took * 4).min(LATEST_REPLAN) } else { SOONEST_SURVEY.max(took * 100) };
        gap.checked_sub(ended.elapsed())
    }

    async fn provision(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<()> {
        let started = cx.now();
        let (snapshot, decision) = loop {
            let (snapshot, decision) = plan(cx).await?;
            if !self.strike_wasted(cx, &snapshot, &decision).await {
                break (snapshot, decision);
            }
        };
        cancel_launches(cx, jobs, &decision);
        let mut nodes = Vec::new();
        let claims: Box<dyn Iterator<Item = _> + Send> =
            Box::new(decision.launches.iter().filter_map(|(node, purpose)| {
                claim_for(&snapshot, node, purpose, cx.ids.number()).inspect(|_| nodes.push(node))
            }));
        let outcomes = create(cx, claims, "provisioned").await;
        let created: Vec<_> = nodes.into_iter().zip(outcomes).collect();

        let names = created.iter().filter_map(|(node, name)| Some((name.as_deref().ok()?, *node)));
        *cx.placements.lock() = Arc::new(Placements::of(&snapshot, &decision, names, started));
        cx.cache.announce(PLANNED);
        let is_settled = decision.launches.is_empty() && decision.cancellations.is_empty();
        self.had_work = !is_settled
            || !decision.deferred.is_empty()
            || !decision.buffers.is_empty()
            || !decision.plan.existing.is_empty()
            || !decision.plan.unplaced.is_empty()
            || snapshot.pods.pending().any(|pod| pod.unschedulable);
        let is_repeat = self.basis.ptr_eq(&Arc::downgrade(&snapshot)) && decision.deferred.is_empty();
        self.stands_for = if is_repeat { (self.stands_for * 2).min(REPLAN_UNCHANGED.1) } else { REPLAN_UNCHANGED.0 };
        self.basis = if is_settled { Arc::downgrade(&snapshot) } else { Weak::new() };
        self.reporter.report(cx, &snapshot, &decision, &created);
        headroom::report(cx, &snapshot, &decision.buffers).await;
        match created.first() {
            Some((_, Err(error))) if created.iter().all(|(_, name)| name.is_err()) => {
                cx.stall.waiting_for(format!("the API server to accept a NodeClaim: {error}"));
            }
            _ => cx.stall.moved(),
        }
        Ok(())
    }

    /// Tells whether a brake may have changed, and with it the plan.
    async fn strike_wasted(&mut self, cx: &Context, snapshot: &Snapshot, decision: &Decision) -> bool {
        self.struck.retain(|name| snapshot.node_claims.contains_key(name));
        let before = self.struck.len();
        for claim in wasted(snapshot, decision) {
            if !self.struck.contains(&claim.name) {
                let node = claim.node_name().unwrap_or_default();
                let cause = format!("Node {node} joined, but the pods that it was bought for cannot run on it");
                strike(cx, claim, tenon_policy::brake::PODS_NOT_BOUND, &cause).await;
                self.struck.insert(claim.name.clone());
            }
        }
        self.struck.len() > before
    }
}

async fn plan(cx: &Arc<Context>) -> Result<(Arc<Snapshot>, Decision)> {
    let (clock, cx) = (cx.clock, Arc::clone(cx));
    let plan = move || {
        let (snapshot, started) = (cx.cache.snapshot(), Instant::now());
        let decision =
            decide(&snapshot, &cx.inventory.catalog(), &cx.settings.policy, &cx.options(&snapshot), cx.now());
        cx.metrics.time(&PLANNING, &[("controller", "provisioner")], started.elapsed());
        (snapshot, decision)
    };
    clock.compute(plan).await
}

fn cancel_launches(cx: &Arc<Context>, jobs: &mut Jobs, decision: &Decision) {
    // A plan takes time, and a node that has joined meanwhile stays.
    let latest = cx.cache.snapshot();
    let joined = LazyCell::new(|| joined(&latest));
    for (claim, wish) in decision.cancellations.iter().filter(|(claim, _)| !joined.contains(&*claim.name)) {
        let (cx, own, wish) = (Arc::clone(cx), Arc::clone(claim), wish.clone());
        jobs.start("cancel", &claim.name, async move { removal::wish(&cx, &own, wish).await.map(|_| SOONEST_REPLAN) });
    }
}

/// The pods of such nodes need a new place before they are evicted.
fn has_leaving_nodes(snapshot: &Snapshot) -> bool {
    snapshot.nodes.values().any(|node| node.deletion.is_some() || node.has_taint(keys::DISRUPTED_TAINT))
}
