//! Removes and replaces nodes that work: empty, underutilized, drifted, expired or broken ones.
//!
//! Each pass has three parts.
//!
//! 1. `review` looks at every node, with `drift` and `health`, and its `marks` are written by `upkeep`.
//! 2. Moves in flight are advanced from their `record`s by `moves`.
//! 3. `decide` asks the planner for new moves, as often as `pace` allows, and `report` tells why nodes stay.

mod decide;
mod drift;
mod health;
mod listing;
mod marks;
mod moves;
mod pace;
mod record;
mod removal;
mod report;
mod review;
mod upkeep;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::DISRUPTION_REASON};
use tenon_model::Snapshot;
use tenon_planner::disruption::Stay;
use tenon_policy::time::{after, elapsed};

use self::{
    decide::{Decider, Move},
    listing::Listing,
    marks::Activity,
    pace::Pace,
    record::{Cause, Progress, Record},
    review::{Fate, Inputs, Review, time_to_stop},
};
use crate::{
    Context, Result,
    cache::CATALOG,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

pub use self::decide::planner_settings;
pub(crate) use self::removal::{Removal, remove};

const TOPICS: &[&str] =
    &["Pod", "Node", "NodeClaim", "NodePool", "EC2NodeClass", "PodDisruptionBudget", "ResourceSlice", CATALOG];
const MOVE: &str = "move";
/// The job key that is held while moves are being written down.
const BEGINNING: &str = "beginning";
/// A node is left alone for this long after a move of it was undone.
const REST_AFTER_MOVE: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(crate) struct Disruption {
    instances: Arc<Listing>,
    activity: Activity,
    /// When each NodeClaim was last seen in a move.
    moved: HashMap<String, Timestamp>,
    pace: Pace,
}

#[async_trait]
impl Reconciler for Disruption {
    fn name(&self) -> &'static str {
        "disruption"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        TOPICS
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, catalog, now) = (cx.cache.snapshot(), cx.inventory.catalog(), cx.now());
        let reviews = {
            let inputs = Inputs {
                snapshot: &snapshot,
                catalog: &catalog,
                instances: &self.instances,
                pods_on: &|node| cx.cache.pods_on(node),
                repair: cx.settings.policy.feature_gates.node_repair,
                now,
            };
            review::review(&inputs, &mut self.activity)
        };
        if !reviews.is_empty() {
            jobs.start("list", "instances", Arc::clone(&self.instances).refresh(Arc::clone(cx)));
        }
        reviews.iter().for_each(|review| upkeep::start(cx, jobs, &snapshot, review, &self.instances));
        let is_moving = self.advance(cx, jobs, &snapshot, &reviews, now);
        let mut next =
            reviews.iter().filter_map(|review| review.next).min().map_or(LONGEST_WAIT, |next| elapsed(now, next));
        // Moves that are not on the NodeClaims yet would be missed by the budgets.
        if jobs.is_free(MOVE, BEGINNING) && !self.retire(cx, jobs, &snapshot, &reviews).await? {
            if self.pace.wait(now).is_zero() {
                self.search(cx, jobs, &snapshot, &reviews, now).await?;
            }
            next = next.min(self.pace.wait(cx.now()));
        }
        Ok(if is_moving { Duration::ZERO } else { next.min(LONGEST_WAIT) })
    }
}

impl Disruption {
    pub(crate) fn new(cx: &Context) -> Self {
        let pace = Pace::new(cx.cache.subscribe(TOPICS));
        Self { instances: Arc::default(), activity: Activity::default(), moved: HashMap::new(), pace }
    }

    /// Tells whether any move is in flight.
    fn advance(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        reviews: &[Review],
        now: Timestamp,
    ) -> bool {
        self.moved.retain(|name, _| snapshot.node_claims.contains_key(name));
        let mut in_flight: BTreeMap<String, (Record, Vec<&Review>)> = BTreeMap::new();
        for review in reviews {
            let Review { claim, machine, .. } = review;
            if let Some(record) = Record::of(claim) {
                self.moved.insert(claim.name.clone(), now);
                in_flight.entry(record.id.clone()).or_insert((record, Vec::new())).1.push(review);
            } else if claim.is(DISRUPTION_REASON) || machine.node.is_some_and(|n| n.has_taint(keys::DISRUPTED_TAINT)) {
                let Some(claim) = snapshot.node_claims.get(&claim.name) else { continue };
                jobs.start(MOVE, &key(&claim.name), moves::reopen(Arc::clone(cx), Arc::clone(claim)));
            }
        }
        let is_moving = !in_flight.is_empty();
        for (record, members) in in_flight.into_values() {
            let (cx, keys) = (Arc::clone(cx), keys_of(&record));
            let removal = |review: &&Review| {
                Some((Arc::clone(snapshot.node_claims.get(&review.claim.name)?), removal(&cx, &record, review, now)?))
            };
            match (record.progress(snapshot, now), members.iter().map(removal).collect()) {
                (Progress::Failed(why), _) => jobs.start_for_all(MOVE, keys, moves::back_out(cx, record, why)),
                (_, None) => jobs.start_for_all(
                    MOVE,
                    keys,
                    moves::back_out(cx, record, "the cause of the move has gone".to_owned()),
                ),
                (Progress::Ready, Some(members)) => jobs.start_for_all(MOVE, keys, moves::commit(cx, record, members)),
                (Progress::Waiting, Some(_)) => {}
            }
        }
        is_moving
    }

    /// A node that must go gets one try at having its replacement first. Tells whether there was one to deal with.
    async fn retire(
        &self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Arc<Snapshot>,
        reviews: &[Review<'_>],
    ) -> Result<bool> {
        // One a pass, so that each is planned with the replacements of the others in view.
        let due = reviews.iter().find_map(|review| match &review.fate {
            Fate::Replace(removal)
                if Record::of(review.claim).is_none() && jobs.is_free(MOVE, &key(&review.claim.name)) =>
            {
                Some((snapshot.node_claims.get(&review.claim.name)?, removal))
            }
            _ => None,
        });
        let Some((claim, removal)) = due else { return Ok(false) };
        let mut chosen = None;
        if !self.moved.contains_key(&claim.name) {
            let claim = Arc::clone(claim);
            chosen = think(cx, snapshot, move |mut decider| decider.retirement(&claim)).await?;
        }
        match chosen {
            Some(chosen) => begin(cx, jobs, snapshot, vec![chosen]),
            None => jobs.start(
                MOVE,
                &key(&claim.name),
                upkeep::remove_now(Arc::clone(cx), Arc::clone(claim), removal.clone()),
            ),
        }
        Ok(true)
    }

    async fn search(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Arc<Snapshot>,
        reviews: &[Review<'_>],
        now: Timestamp,
    ) -> Result<()> {
        let rests =
            self.moved.iter().map(|(name, seen)| (name, after(*seen, REST_AFTER_MOVE))).filter(|(_, end)| *end > now);
        let unsettled =
            reviews.iter().filter(|review| !review.is_settled() || !jobs.is_free(MOVE, &key(&review.claim.name)));
        let kept = unsettled.map(|review| &review.claim.name).chain(rests.clone().map(|(name, _)| name));
        let kept = kept.map(|name| (name.clone(), "it has only just changed".to_owned()));
        let targets = reviews.iter().filter_map(|review| Record::of(review.claim)).flat_map(|record| record.targets);
        let kept = kept.chain(targets.map(|name| (name, "a move counts on its room".to_owned()))).collect();
        self.pace.start();
        let started = cx.now();
        let ((decision, moves), stopped) =
            think(cx, snapshot, |mut decider| (decider.voluntary(kept), decider.stopped_pools())).await?;
        let waits = decision.stays.values().filter_map(|stay| match stay {
            Stay::Unsettled(end) | Stay::Adopted(end) => Some(*end),
            _ => None,
        });
        self.pace.finish(started, cx.now(), waits.chain(rests.map(|(_, end)| end)).min());
        report::decision(cx, snapshot, &decision, &stopped, started);
        let waiting = decision
            .cordon
            .iter()
            .filter_map(|name| Some((name, snapshot.nodes.get(snapshot.node_claims.get(name)?.node_name()?)?)));
        for (claim, node) in waiting.filter(|(_, node)| !node.cordoned) {
            jobs.start("cordon", claim, removal::set_cordon(Arc::clone(cx), node.name.clone(), true));
        }
        begin(cx, jobs, snapshot, moves);
        Ok(())
    }
}

fn begin(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Arc<Snapshot>, moves: Vec<Move>) {
    if !moves.is_empty() {
        let keys = moves.iter().flat_map(|chosen| keys_of(&chosen.record)).chain([BEGINNING.to_owned()]).collect();
        jobs.start_for_all(MOVE, keys, moves::begin_all(Arc::clone(cx), Arc::clone(snapshot), moves));
    }
}

/// Runs the planner on a thread of its own.
async fn think<T: Send + 'static>(
    cx: &Arc<Context>,
    snapshot: &Arc<Snapshot>,
    question: impl FnOnce(Decider) -> T + Send + 'static,
) -> Result<T> {
    let (clock, cx, snapshot) = (cx.clock, Arc::clone(cx), Arc::clone(snapshot));
    let ask = move || {
        let (catalog, serves_dra) = (cx.inventory.catalog(), cx.cache.serves("ResourceSlice"));
        question(Decider::new(&snapshot, &catalog, &cx.settings.policy, &cx.ids, serves_dra, cx.now()))
    };
    clock.compute(ask).await
}

/// How a member of a move is removed, or `None` if it no longer has to be.
fn removal(cx: &Context, record: &Record, review: &Review, now: Timestamp) -> Option<Removal> {
    let deadline = record.overdue.then(|| after(now, time_to_stop(&cx.cache.pods_on(review.machine.name()))));
    let terminating =
        |message: &str| Removal { deadline, ..Removal::new(record.cause.label(), "DisruptionTerminating", message) };
    match (record.cause, &review.fate) {
        (_, Fate::Replace(removal) | Fate::Remove(removal)) => Some(removal.clone()),
        (Cause::Retired, _) => None,
        (Cause::Drifted, _) => review.marks.drift.as_ref().map(|(_, why)| terminating(&format!("Drifted: {why}"))),
        (Cause::Empty, _) => Some(terminating("Empty: no pod needs it")),
        (Cause::Underutilized, _) => Some(terminating("Underutilized: its pods can run for less elsewhere")),
    }
}

/// The steps of a move are apart from the other steps for its NodeClaims, so that neither waits for the other.
fn key(claim: &str) -> String {
    format!("move/{claim}")
}

fn keys_of(record: &Record) -> Vec<String> {
    record.members.iter().map(|name| key(name)).collect()
}
