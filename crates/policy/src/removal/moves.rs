//! From the planner's answers to moves that are ready to be carried out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use tenon_api::{self as api, keys, nodeclaim::DISRUPTION_REASON};
use tenon_catalog::Catalog;
use tenon_model::{NodeClaim, Snapshot};
use tenon_planner::{
    NewNode, Opening, Options, Purpose,
    disruption::{self as planner, Decision, Packings, Reason, Terms},
};

use super::record::{Motive, Record};
use crate::{
    Settings,
    brake::{self, Brake},
    machine::work_on,
    provision,
    time::before,
};

pub struct Move {
    pub record: Record,
    /// Each with the marks of its pods.
    pub members: Vec<(Arc<NodeClaim>, BTreeSet<u32>)>,
    pub launch: Vec<api::NodeClaim>,
    /// The budget of its members' pools that it spends.
    pub(super) budget: Option<Reason>,
    /// Its launches draw on a limit or on a reservation.
    pub(super) is_rationed: bool,
}

/// What one search for moves starts from.
pub struct Search<'a> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub settings: &'a Settings,
    pub options: &'a Options,
    /// The judge's word, by NodeClaim: those to leave alone, with the reason, and those to replace.
    pub kept: BTreeMap<String, String>,
    pub replace: BTreeMap<String, Terms>,
    /// The last search's [`Decision::abandoned`].
    pub abandoned: BTreeSet<String>,
    pub packings: Packings,
    pub now: Timestamp,
}

impl Search<'_> {
    /// The planner's decision, with its moves taken out and made ready. `random` names the replacements.
    pub fn run(self, random: &dyn Fn() -> u64) -> (Decision, Vec<Move>) {
        let Self { snapshot, catalog, settings, options, kept, replace, abandoned, packings, now } = self;
        let terms = planner::Settings { kept, replace, abandoned, packings, ..planner_settings(settings, now) };
        let mut decision = planner::decide(snapshot, catalog, options, &terms);
        let destinations = decision.moves.iter().map(|chosen| chosen.launch.len() + chosen.onto.len()).sum();
        let brakes = brake::all(snapshot, settings.launch_backoff, now);
        let mut maker = Maker { snapshot, catalog, settings, random, brakes, launches: 0, now };
        let mut moves = Vec::new();
        for chosen in std::mem::take(&mut decision.moves) {
            // Where the replacement needs the old node's place, the provisioner launches it once that is free.
            let launch = if chosen.terminate_first { &[] } else { chosen.launch.as_slice() };
            // Every member's record names all the others, and empty nodes have no need of each other.
            let size = if chosen.reason == Reason::Empty { 1 } else { chosen.remove.len().max(1) };
            for names in chosen.remove.chunks(size) {
                let granted =
                    names.first().and_then(|name| terms.replace.get(name)).filter(|_| chosen.reason == Reason::Drifted);
                let budget = granted.map_or(Some(chosen.reason), |terms| terms.budget);
                let motive = budget.map_or(Motive::Retired, Motive::from);
                let Some(mut ready) = maker.prepare(motive, names.to_vec(), launch, destinations) else { continue };
                ready.record.targets = chosen.onto.iter().map(|placement| placement.name.clone()).collect();
                ready.record.overdue = granted.is_some_and(|terms| terms.is_overdue);
                moves.push(Move { budget, ..ready });
            }
        }
        (decision, moves)
    }
}

struct Maker<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    settings: &'a Settings,
    random: &'a dyn Fn() -> u64,
    brakes: BTreeMap<String, Brake>,
    launches: usize,
    now: Timestamp,
}

impl Maker<'_> {
    /// `None` if a brake holds its launches back. A move is never split, so only its first node can be refused.
    /// `destinations` counts the nodes between which evicted pods could go astray.
    fn prepare(&mut self, cause: Motive, names: Vec<String>, nodes: &[NewNode], destinations: usize) -> Option<Move> {
        let opening = if destinations > 1 { Opening::Handover } else { Opening::Free };
        let mut launch = Vec::new();
        for node in nodes {
            let purpose = Purpose {
                opening,
                rank: self.launches,
                ..provision::purpose(self.snapshot, self.catalog, node, self.now)
            };
            self.launches += 1;
            let admitted = self.brakes.get_mut(&node.pool)?.admit(&purpose, self.settings.unproven_price_limit);
            if admitted.is_err() && launch.is_empty() {
                return None;
            }
            launch.push(provision::claim_for(self.snapshot, node, &purpose, (self.random)())?);
        }
        let member = |name: &String| {
            let claim = self.snapshot.node_claims.get(name)?;
            let pods = work_on(self.snapshot, claim.node_name()?);
            Some((Arc::clone(claim), pods.map(|pod| Record::mark(pod)).collect()))
        };
        let members = names.iter().map(member).collect::<Option<_>>()?;
        let has_limits = |node: &NewNode| {
            let pool = self.snapshot.node_pools.get(&node.pool).map(|pool| &**pool);
            pool.is_some_and(|pool| !pool.limits.is_empty())
                || self.snapshot.fleet_limits.values().any(|limit| limit.selects(pool))
        };
        let record = Record {
            version: Record::VERSION,
            id: names.first()?.clone() + &format!("-{}", self.now.as_millisecond()),
            cause,
            started: self.now,
            members: names,
            replacements: launch.iter().map(ResourceExt::name_any).collect(),
            targets: Vec::new(),
            overdue: false,
            pods: BTreeSet::new(),
        };
        let is_rationed = nodes.iter().any(|node| has_limits(node) || node.choice.reservation.is_some());
        Some(Move { record, members, launch, budget: None, is_rationed })
    }
}

/// How the controller's settings bear on the planner's choice of moves.
pub fn planner_settings(settings: &Settings, now: Timestamp) -> planner::Settings {
    planner::Settings {
        settle_time: settings.consolidation_settle_time,
        adoption_grace: settings.adoption_grace_period,
        least_saving: settings.consolidation_min_saving,
        spot_to_spot: settings.feature_gates.spot_to_spot_consolidation,
        spot_diversity: settings.spot_to_spot_min_types,
        ..planner::Settings::at(now)
    }
}

/// The NodeClaims that Karpenter launched to replace `old`, if it was stopped in mid-move. It leaves no link between
/// them, only the moment at which it began.
pub fn karpenters_replacements<'a>(snapshot: &'a Snapshot, old: &NodeClaim) -> impl Iterator<Item = &'a NodeClaim> {
    const CLOCK_SKEW: Duration = Duration::from_secs(5);
    let began = old.condition(DISRUPTION_REASON).filter(|it| it.is_true()).map(|it| before(it.since(), CLOCK_SKEW));
    snapshot.node_claims.values().map(|claim| &**claim).filter(move |claim| {
        let is_since = began.is_some_and(|began| claim.created() >= Some(began));
        is_since
            && claim.annotation(keys::PURPOSE).is_none()
            && claim.deletion().is_none()
            && !claim.is(DISRUPTION_REASON)
    })
}
