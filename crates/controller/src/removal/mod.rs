//! The one executor of removals. Nothing else can delete a NodeClaim or a Node, evict a pod, or close a node: see `permit`.
//!
//! Other loops come in through `execute` and `termination`. This file is the loop for working nodes. Each pass:
//!
//! 1. has the judge rule on every node, and `upkeep` and `reboot` carry the rulings out, and stores `lifetimes`;
//! 2. advances the `moves` in flight;
//! 3. searches for new moves as often as `pace` allows, and has `report` tell why nodes stay;
//! 4. closes the nodes that wait for their pods, with what is left of the budgets.

mod evict;
mod execute;
mod lifetimes;
mod listing;
mod moves;
mod pace;
pub(crate) mod permit;
mod reboot;
mod report;
mod termination;
mod upkeep;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures::future::try_join_all;
use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::DISRUPTION_REASON};
use tenon_model::Snapshot;
use tenon_planner::disruption::{Packings, Stay};
use tenon_policy::{
    removal::{
        activity::Activity,
        judge::{Case, Judgement, Verdict, judge},
        moves::{Move, Search},
        record::Record,
        review::{Inputs, review},
    },
    time::{after, elapsed},
};

pub(crate) use self::{
    execute::{Registration, end_orphan, give_up, open_all, register, set_closed, wish},
    termination::terminate,
};
use self::{listing::Listing, pace::Pace};
use crate::{
    Context, Result,
    cache::{ACTIVITY, CATALOG},
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

const TOPICS: &[&str] = &[
    "Pod",
    "Node",
    "NodeClaim",
    "NodePool",
    "EC2NodeClass",
    "PodDisruptionBudget",
    "ResourceSlice",
    CATALOG,
    ACTIVITY,
];
const MOVE: &str = "move";
/// The job key that is held while moves are being written down.
const BEGINNING: &str = "beginning";
/// A node is left alone for this long after a move of it was undone.
const REST_AFTER_MOVE: Duration = Duration::from_secs(10);
/// A move that waits for its replacements is woken by them. This is for the short wait of a move that has none.
const WHILE_MOVING: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(crate) struct Disruption {
    instances: Arc<Listing>,
    activity: Activity,
    /// When each NodeClaim was last seen in a move.
    moved: BTreeMap<String, Timestamp>,
    /// Why nodes stay, by the last search.
    stays: BTreeMap<String, Stay>,
    /// What each search hands on to the next. After a restart, one move in stages may be tried in vain again.
    abandoned: BTreeSet<String>,
    packings: Packings,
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
        let judgement = {
            let gates = cx.settings.policy.feature_gates;
            let instance_of = &|claim: &_| self.instances.of(claim);
            let inputs = Inputs { snapshot: &snapshot, catalog: &catalog, instance_of, gates, now };
            judge(&snapshot, review(&inputs, &mut self.activity), gates)
        };
        if !judgement.cases.is_empty() {
            jobs.start("list", "instances", Arc::clone(&self.instances).refresh(Arc::clone(cx)));
        }
        lifetimes::start(cx, jobs, &snapshot, &mut self.activity);
        let is_moving = self.advance(cx, jobs, &snapshot, &judgement.cases, now);
        let next = judgement.next.map_or(LONGEST_WAIT, |next| elapsed(now, next));
        let next = next.min(if is_moving { WHILE_MOVING } else { LONGEST_WAIT });
        // Moves that are not on the NodeClaims yet would be missed by the budgets. The end of their job wakes this loop.
        if jobs.is_busy(BEGINNING) {
            return Ok(next);
        }
        judgement.cases.iter().for_each(|case| upkeep::start(cx, jobs, &snapshot, case, &self.instances));
        self.pace.note_terms(judgement.replacements());
        let moves = match jobs.is_free(MOVE, BEGINNING) && self.pace.wait(now).is_zero() {
            true => self.search(cx, jobs, &snapshot, &judgement, now).await?,
            false => Vec::new(),
        };
        let closed = judgement.closed(&self.stays, &moves);
        begin(cx, jobs, &snapshot, &judgement, &closed, moves);
        Ok(next.min(self.pace.wait(cx.now())))
    }
}

impl Disruption {
    pub(crate) fn new(cx: &Context) -> Self {
        let pace = Pace::new(cx.cache.subscribe(TOPICS));
        Self {
            instances: Arc::default(),
            activity: Activity::default(),
            moved: BTreeMap::new(),
            stays: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            packings: Packings::default(),
            pace,
        }
    }

    /// Tells whether any move is in flight.
    fn advance(
        &mut self,
        cx: &Arc<Context>,
        jobs: &mut Jobs,
        snapshot: &Snapshot,
        cases: &[Case<'_>],
        now: Timestamp,
    ) -> bool {
        self.moved.retain(|_, seen| elapsed(*seen, now) < REST_AFTER_MOVE);
        let stored = |case: &Case<'_>| snapshot.node_claims.get(&case.review.claim.name).cloned();
        let mut in_flight: BTreeMap<String, (Record, Vec<&Case<'_>>)> = BTreeMap::new();
        for case in cases {
            let (claim, node) = (case.review.claim, case.review.machine.node);
            if let Some(record) = Record::of(claim) {
                self.moved.insert(claim.name.clone(), now);
                in_flight.entry(record.id.clone()).or_insert((record, Vec::new())).1.push(case);
            } else if claim.is(DISRUPTION_REASON) || node.is_some_and(|node| node.has_taint(keys::DISRUPTED_TAINT)) {
                let Some(claim) = stored(case) else { continue };
                jobs.start(MOVE, &key(&claim.name), moves::reopen(Arc::clone(cx), claim));
            }
        }
        let is_moving = !in_flight.is_empty();
        for (record, members) in in_flight.into_values() {
            let (cx, keys) = (Arc::clone(cx), keys_of(&record));
            match Verdict::on(&record, &members, snapshot, now) {
                Verdict::Wait => {}
                Verdict::BackOut(why) => jobs.start_for_all(MOVE, keys, moves::back_out(cx, record, why)),
                Verdict::Commit(wishes) => {
                    let members =
                        members.into_iter().zip(wishes).filter_map(|(case, wish)| Some((stored(case)?, wish)));
                    jobs.start_for_all(MOVE, keys, moves::commit(cx, record, members.collect()));
                }
            }
        }
        is_moving
    }

    async fn search(
        &mut self,
        cx: &Arc<Context>,
        jobs: &Jobs,
        snapshot: &Arc<Snapshot>,
        judgement: &Judgement<'_>,
        now: Timestamp,
    ) -> Result<Vec<Move>> {
        let claims = || judgement.cases.iter().map(|case| case.review.claim);
        let busy = claims().map(|claim| &claim.name).filter(|name| !jobs.is_free(MOVE, &key(name)));
        let resting = busy.chain(self.moved.keys()).map(|name| (name.clone(), "it has only just changed".to_owned()));
        let targets = claims().filter_map(Record::of).flat_map(|record| record.targets);
        let targets = targets.map(|name| (name, "a move counts on its room".to_owned()));
        let (kept, replace) = (judgement.kept().chain(resting).chain(targets).collect(), judgement.replacements());
        self.pace.start();
        let (context, basis) = (Arc::clone(cx), Arc::clone(snapshot));
        let (abandoned, packings) = (self.abandoned.clone(), self.packings.clone());
        let search = move || {
            let (catalog, options) = (&context.inventory.catalog(), context.options(&basis));
            let (snapshot, settings) = (&basis, &context.settings.policy);
            let search =
                Search { snapshot, catalog, settings, options: &options, kept, replace, abandoned, packings, now };
            (search.run(&|| context.ids.number()), options)
        };
        let ((decision, moves), options) = cx.clock.compute(search).await?;
        let rests = self.moved.values().map(|seen| after(*seen, REST_AFTER_MOVE));
        self.pace.finish(now, cx.now(), &decision, !moves.is_empty(), rests.min());
        report::decision(cx, snapshot, &decision, &options, now);
        (self.stays, self.abandoned) = (decision.stays, decision.abandoned);
        Ok(moves)
    }
}

/// Closes the waiting nodes in `closed`, opens the others, and only then begins the moves that they give way to.
fn begin(
    cx: &Arc<Context>,
    jobs: &mut Jobs,
    snapshot: &Arc<Snapshot>,
    judgement: &Judgement<'_>,
    closed: &BTreeSet<&str>,
    moves: Vec<Move>,
) {
    let mut openings = Vec::new();
    for case in &judgement.cases {
        let name = case.review.claim.name.as_str();
        let is_closed = closed.contains(name);
        match upkeep::close(cx, snapshot, case, is_closed) {
            Some(opening) if !is_closed && !moves.is_empty() => openings.push(opening),
            Some(change) => jobs.start("cordon", &format!("cordon/{name}"), change),
            None => {}
        }
    }
    if !moves.is_empty() {
        let keys = moves.iter().flat_map(|chosen| keys_of(&chosen.record)).chain([BEGINNING.to_owned()]).collect();
        let begin = moves::begin_all(Arc::clone(cx), Arc::clone(snapshot), moves);
        jobs.start_for_all(MOVE, keys, async move {
            try_join_all(openings).await?;
            begin.await
        });
    }
}

/// The steps of a move are apart from the other steps for its NodeClaims, so that neither waits for the other.
fn key(claim: &str) -> String {
    format!("move/{claim}")
}

fn keys_of(record: &Record) -> Vec<String> {
    record.members.iter().map(|name| key(name)).collect()
}
