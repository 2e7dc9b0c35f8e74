//! Gives each NodeClaim exactly one instance, across crashes and lost replies.
//!
//! This file groups equal NodeClaims into launches and finds the launches that were interrupted. Their [`Record`] is what
//! survives a crash, and `fleet` carries a launch out.

mod fleet;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tenon_api::{Condition, ConditionStatus, Conditions, EC2NodeClass, condition::READY, keys, nodeclaim::LAUNCHED};
use tenon_catalog::ClassTypes;
use tenon_cloud::{LaunchSpec, NothingToLaunch, record_batch};
use tenon_model::{NodeClaim, Snapshot};
use tenon_policy::{launch::Record, lifecycle::Ending};
use tokio::time::Instant;

use crate::{
    Context, Result,
    cache::{CATALOG, ClaimSelection},
    claims, removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

const STEP: &str = "launch";
/// Every member's record names all the others, so the cost of a launch grows with the square of this.
const MOST_MEMBERS: usize = 50;
/// The NodeClaims that are being launched at one time. Each carries its record until then, in the cache too.
const MOST_IN_FLIGHT: usize = 300;
/// NodeClaims of one plan are created one by one. Waiting for the rest saves CreateFleet calls.
const BATCH_IDLE: Duration = Duration::from_millis(35);
const BATCH_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Launcher {
    unsettled: ClaimSelection,
    /// How many NodeClaims waited at the last pass, when that number last grew, and when the first came.
    batch: Option<(usize, Instant, Instant)>,
}

#[async_trait]
impl Reconciler for Launcher {
    fn name(&self) -> &'static str {
        "launch"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodeClaim", "EC2NodeClass", CATALOG]
    }

    fn pause(&self) -> Duration {
        BATCH_IDLE
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, unsettled) = self.unsettled.take(&cx.cache);
        let mut interrupted: BTreeMap<String, (Record, Vec<Arc<NodeClaim>>)> = BTreeMap::new();
        let mut waiting = Vec::new();
        for claim in unsettled.into_iter().filter(|claim| !jobs.is_busy(&claim.name)) {
            if let Some(record) = Record::of(&claim) {
                let token = record.request.token.clone();
                interrupted.entry(token).or_insert((record, Vec::new())).1.push(claim);
            } else if claim.provider_id().is_none() && claim.deletion().is_none() && jobs.is_free(STEP, &claim.name) {
                waiting.push(claim);
            }
        }
        for (record, holders) in interrupted.into_values() {
            jobs.start_for_all(STEP, names(&holders), fleet::resume(Arc::clone(cx), record));
        }
        let gathered_for = self.batch.map_or(Duration::ZERO, |(.., opened)| opened.elapsed());
        if self.is_gathering(waiting.len()) {
            return Ok(Duration::ZERO);
        }
        // Filling each place as it comes free would make for many small fleets. The end of a job wakes this loop.
        let room = MOST_IN_FLIGHT.saturating_sub(jobs.busy_objects());
        if room >= waiting.len().min(MOST_IN_FLIGHT / 2) && jobs.room(STEP) > 0 {
            waiting.sort_by_key(|claim| claim.created());
            waiting.truncate(room);
            start(cx, jobs, &snapshot, waiting, gathered_for);
        }
        Ok(Duration::from_mins(1))
    }
}

impl Launcher {
    pub(crate) fn new(cx: &Context) -> Self {
        let is_unsettled = |claim: &NodeClaim| {
            claim.is_managed() && (claim.provider_id().is_none() || claim.annotation(keys::LAUNCH).is_some())
        };
        Self { unsettled: ClaimSelection::new(&cx.cache, is_unsettled), batch: None }
    }

    fn is_gathering(&mut self, waiting: usize) -> bool {
        let now = Instant::now();
        let (before, grew, opened) = self.batch.take().unwrap_or((0, now, now));
        let grew = if waiting > before { now } else { grew };
        let gathering = (1..MOST_IN_FLIGHT).contains(&waiting) && now - grew < BATCH_IDLE && now - opened < BATCH_MAX;
        self.batch = gathering.then_some((waiting, grew, opened));
        gathering
    }
}

fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, claims: Vec<Arc<NodeClaim>>, gathered_for: Duration) {
    let catalog = cx.inventory.catalog();
    let mut classes: HashMap<String, (Arc<EC2NodeClass>, ClassTypes)> = HashMap::new();
    let mut launches: Vec<(LaunchSpec, Vec<Arc<NodeClaim>>)> = Vec::new();
    for claim in claims {
        let spec = usable_class(snapshot, &claim).and_then(|class| {
            let resolve = || (Arc::new(class.clone()), ClassTypes::new(&catalog, class));
            let (class, types) = classes.entry(claim.class_name().to_owned()).or_insert_with(resolve);
            Ok(LaunchSpec::new(&claim, class, types)?)
        });
        match spec {
            Ok(spec) => match launches.iter_mut().find(|(other, all)| all.len() < MOST_MEMBERS && *other == spec) {
                Some((_, members)) => members.push(claim),
                None => launches.push((spec, vec![claim])),
            },
            Err(obstacle) => jobs.start(STEP, &claim.name.clone(), refuse(Arc::clone(cx), claim, obstacle)),
        }
    }
    launches.truncate(jobs.room(STEP));
    for (spec, members) in launches {
        record_batch(&cx.metrics, "create_fleet", members.len(), gathered_for);
        jobs.start_for_all(STEP, names(&members), fleet::begin(Arc::clone(cx), spec, members));
    }
}

fn names(claims: &[Arc<NodeClaim>]) -> Vec<String> {
    claims.iter().map(|claim| claim.name.clone()).collect()
}

/// Why a NodeClaim cannot be sent to EC2.
enum Obstacle {
    /// Its class is still being looked at.
    Wait(String),
    GiveUp(Box<Ending>),
}

impl From<NothingToLaunch> for Obstacle {
    fn from(cause: NothingToLaunch) -> Self {
        let message = cause.to_string();
        Self::GiveUp(Box::new(match cause {
            NothingToLaunch::Shortages(_) => Ending::blameless(
                Condition::failed(LAUNCHED, "InsufficientCapacityError", message),
                "insufficient_capacity",
            ),
            // Planning again may well give the same NodeClaim, so this counts against the pool.
            _ => Ending::fruitless(Condition::failed(LAUNCHED, "NoCompatibleInstanceTypes", message), "launch_failed"),
        }))
    }
}

fn usable_class<'a>(snapshot: &'a Snapshot, claim: &NodeClaim) -> Result<&'a EC2NodeClass, Obstacle> {
    let about = |state: &str| format!("EC2NodeClass {} {state}", claim.class_name());
    let unusable = |state: &str| match claim.pool_name() {
        // Its pods may do better in another pool.
        Some(_) => {
            let condition = Condition::failed(LAUNCHED, "NodeClassNotReady", about(state));
            Obstacle::GiveUp(Box::new(Ending::blameless(condition, "nodeclass_not_ready")))
        }
        None => Obstacle::Wait(about(state)),
    };
    let class = &snapshot.node_classes.get(claim.class_name()).ok_or_else(|| unusable("does not exist"))?.object;
    if class.metadata.deletion_timestamp.is_some() {
        return Err(unusable("is being deleted"));
    }
    let ready = class.status.as_ref().and_then(|status| status.conditions.find(READY));
    match ready.filter(|ready| ready.observed_generation == class.metadata.generation) {
        Some(ready) if ready.is_true() => Ok(class),
        Some(ready) if ready.status == ConditionStatus::False => {
            Err(unusable(&format!("is not ready: {}", ready.message)))
        }
        _ => Err(Obstacle::Wait(about("has not been checked yet"))),
    }
}

async fn refuse(cx: Arc<Context>, claim: Arc<NodeClaim>, obstacle: Obstacle) -> Result<Duration> {
    match obstacle {
        Obstacle::GiveUp(ending) => removal::give_up(&cx, &claim, *ending).await?,
        Obstacle::Wait(message) => {
            let waiting = Condition::unknown(LAUNCHED, "NodeClassNotReady", message);
            claims::report(&cx, &claim, waiting, false).await?;
        }
    }
    Ok(Duration::from_millis(500))
}
