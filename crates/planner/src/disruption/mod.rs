//! Which nodes to remove or replace.
//!
//! [`decide`] tries each removal by placing the node's pods with the same solver that plans launches. Its moves are
//! independent: each was tried on the cluster as the earlier ones leave it, and none removes a node that another needs.
//!
//! - `candidates`: the nodes that may go, and why the others may not.
//! - `protection`: the pods that must not be evicted.
//! - `budgets`: how many nodes each pool, and how many pods each PodDisruptionBudget, may lose now.
//! - `trial`: one removal, tried.
//! - `lifetimes` and `payback`: how long pods live, and whether that is long enough for a move to pay.
//! - `standing`: the plans that are not undone for a few percent.
//! - `search`: which removals to try.
//! - `stages`: moves that are too large for a budget.
//! - `rehearsal`: repeats all that on a copy of the snapshot until nothing is left to gain.

mod budgets;
mod candidates;
mod lifetimes;
mod payback;
mod protection;
mod rehearsal;
mod search;
mod stages;
mod standing;
mod stay;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
pub use tenon_api::nodepool::DisruptionReason as Reason;
use tenon_catalog::Catalog;
use tenon_model::{Machine, ObjectKey, Price, Snapshot};

use self::stages::Stages;
pub use self::{
    budgets::{Allowances, allowances},
    lifetimes::{Lifetime, Lifetimes},
    protection::{Protection, why_pod_stays},
    rehearsal::{Rehearsal, apply, rehearse},
    stages::awaiting,
    stay::Stay,
};
pub use crate::pack::Packings;
use crate::{NewNode, Options, Placement, gang};

#[derive(Clone, Debug)]
pub struct Settings {
    pub now: Timestamp,
    /// No node goes until its pods have been unchanged for this long, whatever its pool's `consolidateAfter`.
    pub settle_time: Duration,
    /// Nodes taken over from Karpenter are not moved for underutilization for this long.
    pub adoption_grace: Duration,
    /// The share of the removed nodes' price that a move must save.
    pub least_saving: f64,
    pub spot_to_spot: bool,
    /// How many cheaper types a spot node's single replacement must be able to choose from.
    pub spot_diversity: usize,
    /// Nodes and NodeClaims that must stay, each with a clause that says why.
    pub kept: BTreeMap<String, String>,
    /// NodeClaims to replace whatever that costs. A drifted one that is not listed is replaced on the default terms.
    pub replace: BTreeMap<String, Terms>,
    /// The last decision's [`Decision::abandoned`].
    pub abandoned: BTreeSet<String>,
    /// Keep it from one decision to the next, and the nodes that have not changed are not packed again.
    pub packings: Packings,
    /// Nothing will be acted on: time counts as passed, and a Node needs no NodeClaim, nor a NodeClaim a status.
    pub is_rehearsal: bool,
}

impl Settings {
    /// The defaults.
    pub fn at(now: Timestamp) -> Self {
        Self {
            now,
            settle_time: Duration::from_secs(15),
            adoption_grace: Duration::from_hours(24),
            least_saving: 0.02,
            spot_to_spot: false,
            spot_diversity: 15,
            kept: BTreeMap::new(),
            replace: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            packings: Packings::default(),
            is_rehearsal: false,
        }
    }
}

/// What the replacement of one node must respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The budget of its pool that must have room, if any.
    pub budget: Option<Reason>,
    /// Its deadline is near, so protected pods no longer keep the replacement from being bought.
    pub is_overdue: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self { budget: Some(Reason::Drifted), is_overdue: false }
    }
}

/// Nodes are named by their NodeClaims, or by their Nodes where a rehearsal finds no claim.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub moves: Vec<Move>,
    /// Why each of the other nodes stays.
    pub stays: BTreeMap<String, Stay>,
    /// The nodes that a move in stages has ever left behind.
    pub abandoned: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub reason: Reason,
    pub remove: Vec<String>,
    /// The nodes that the budget leaves for later moves. The other fields count them among the removed.
    pub later: Vec<String>,
    /// What the removed nodes cost.
    pub price_before: Price,
    /// These must be initialized before anything is evicted.
    pub launch: Vec<NewNode>,
    /// The evicted pods that fit on nodes that stay.
    pub onto: Vec<Placement>,
    /// Every pod that is evicted.
    pub pods: Vec<ObjectKey>,
    /// The replacement can only come once the node is gone: it needs its place in a reservation, a static pool or
    /// a FleetLimit, or it is for a gang.
    pub terminate_first: bool,
}

impl Move {
    /// The nodes of all its stages.
    pub fn all_removed(&self) -> impl Iterator<Item = &String> {
        self.remove.iter().chain(&self.later)
    }

    pub fn price_after(&self) -> Price {
        self.launch.iter().map(|node| node.choice.price).sum()
    }

    pub fn saving(&self) -> Price {
        self.price_before.saturating_sub(self.price_after())
    }
}

/// The moves to start now: empty nodes first, then those that must be replaced, then whatever saves money. All fit in the budgets.
pub fn decide(snapshot: &Snapshot, catalog: &Catalog, options: &Options, settings: &Settings) -> Decision {
    let (mut options, mut settings) = (options.clone(), settings.clone());
    for (name, holder) in gang::reserved(snapshot, catalog, &options) {
        options.off_limits.insert(name.clone());
        settings.kept.insert(name, format!("it holds room for {holder}"));
    }
    let machines = snapshot.machines();
    let stages = Stages::of(&machines, &settings);
    for (&name, awaited) in &stages.waiting {
        settings.kept.insert(name.to_owned(), format!("it was launched for the pods of {awaited}"));
    }
    for (&name, _) in stages.due.iter().filter(|(_, is_ready)| !**is_ready) {
        settings.kept.insert(name.to_owned(), "its replacements are still starting".to_owned());
    }
    let mut abandoned = std::mem::take(&mut settings.abandoned);
    abandoned.retain(|name| snapshot.node_claims.contains_key(name));
    abandoned.extend(stages.abandoned.iter().map(|&name| name.to_owned()));
    let view = View { snapshot, catalog, options: &options, settings: &settings, machines: &machines, stages: &stages };
    let mut decision = Decision { abandoned, ..Decision::default() };
    let allowances = budgets::of_machines(snapshot, &machines, settings.now);
    let candidates = candidates::find(view, &allowances, &mut decision);
    if !candidates.is_empty() {
        search::run(view, allowances, candidates, &mut decision);
    }
    decision
}

/// All that one decision goes by.
#[derive(Clone, Copy)]
struct View<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    options: &'a Options,
    settings: &'a Settings,
    machines: &'a [Machine<'a>],
    stages: &'a Stages<'a>,
}
