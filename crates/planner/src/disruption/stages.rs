//! Moves that replace more nodes than a budget lets go at once.
//!
//! Some nodes get cheaper only together. Such a move launches all its replacements and removes as many nodes as the
//! budget allows. The replacements name the other nodes, and each of those then goes by an ordinary move, tried afresh.
//! So nothing but that annotation is kept between stages, and every stage has every safeguard.
//!
//! A move that is given up half done can cost more than it saves, and undoing it would invite it again. So a node that
//! it left behind joins no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::INITIALIZED};
use tenon_model::{Machine, NodeClaim, Snapshot};

use super::{
    Move, Settings,
    candidates::{is_up, name_of},
    trial::Target,
};
use crate::{
    scene::{RuleKind, Scene},
    wanted::is_leaving,
};

/// Old and new nodes are paid for together until the last stage.
pub(super) const MOST_STAGES: usize = 8;
/// How long replacements wait for each further node before the rest of their move is given up.
const PATIENCE: Duration = Duration::from_mins(15);

/// The staged moves that are under way.
#[derive(Default)]
pub(super) struct Stages<'a> {
    /// The replacements, each with a node that it still waits for.
    pub waiting: BTreeMap<&'a str, &'a str>,
    /// The nodes that have yet to go, and whether all their replacements are up.
    pub due: BTreeMap<&'a str, bool>,
    /// The nodes whose replacements have given up on them.
    pub abandoned: BTreeSet<&'a str>,
}

impl<'a> Stages<'a> {
    pub(super) fn of(machines: &[Machine<'a>], settings: &Settings) -> Self {
        let staying = || machines.iter().filter(|machine| !is_leaving(machine));
        let names = std::cell::LazyCell::new(|| staying().map(name_of).collect::<rustc_hash::FxHashSet<_>>());
        let mut stages = Self::default();
        for (machine, claim) in staying().filter_map(|machine| Some((machine, machine.claim?))) {
            let Some(awaited) = claim.annotation(keys::AWAITS) else { continue };
            let (left, gone): (Vec<_>, Vec<_>) = awaited.split(',').partition(|name| names.contains(name));
            if has_given_up(claim, gone.len(), settings) {
                stages.abandoned.extend(left);
            } else if let Some(first) = left.first() {
                stages.waiting.insert(&claim.name, first);
                left.iter().for_each(|name| *stages.due.entry(name).or_insert(true) &= is_up(machine, settings));
            }
        }
        stages
    }

    pub(super) fn involve(&self, machine: &Machine<'_>) -> bool {
        self.waiting.contains_key(name_of(machine)) || self.due.contains_key(name_of(machine))
    }
}

/// The replacements that still wait for a later stage.
pub fn awaiting(snapshot: &Snapshot, now: Timestamp) -> BTreeSet<&str> {
    Stages::of(&snapshot.machines(), &Settings::at(now)).waiting.into_keys().collect()
}

fn has_given_up(replacement: &NodeClaim, gone: usize, settings: &Settings) -> bool {
    let initialized = replacement.condition(INITIALIZED).filter(|it| it.is_true());
    let patience = PATIENCE.saturating_mul(u32::try_from(gone + 1).unwrap_or(u32::MAX));
    initialized.and_then(|it| it.since().checked_add(patience).ok()).is_some_and(|end| end <= settings.now)
}

/// Whether a node's pods can reach their new places whichever other pods have moved by then.
pub(super) fn moves_in_any_order(scene: &Scene<'_>, target: &Target<'_>) -> bool {
    let rules = target.pods.iter().map(|pod| pod.group).dedup().flat_map(|group| &scene.groups[group].rules);
    (rules.filter(|rule| rule.holds_under(0)))
        .all(|rule| rule.kind != RuleKind::Near && scene.topology.counters[rule.counter].column.is_none())
}

impl Move {
    /// Puts off the removal of some of its nodes.
    pub(super) fn postpone(&mut self, later: &[&Target<'_>]) {
        self.later = self.remove.extract_if(.., |name| later.iter().any(|it| it.candidate.name == name)).collect();
        for node in self.launch.iter_mut().filter(|_| !self.later.is_empty()) {
            Arc::make_mut(&mut node.spec).annotations.insert(keys::AWAITS.to_owned(), self.later.join(","));
        }
    }
}
