//! Tries the removal of some nodes.

use std::sync::Arc;

use itertools::Itertools;
use tenon_api::{keys, nodepool::ConsolidationPolicy};
use tenon_model::{CapacityType, Pod, Price};

use super::{Move, Reason, Settings, Stay, candidates::Candidate, stages::moves_in_any_order};
use crate::{
    diagnose, launch,
    provision::placements,
    scene::{PodRef, Scene, SiteSet, State},
    solve::{self, Effort, Solver},
};

/// No move is worth its evictions for less than this, a tenth of a cent an hour.
const LEAST_SAVING: Price = Price::from_micros(1_000);
/// Evicted pods with rules over zones often land otherwise than planned, and the nodes that they then need cost about
/// this share more.
const LEAST_UNSURE_SAVING: f64 = 0.3;
/// Under the policy `Balanced`, a move's share of its pool's price must be this part of its share of the pool's pods.
const BALANCE: f64 = 0.5;

/// A candidate, found in the scene.
pub(super) struct Target<'a> {
    pub candidate: Candidate<'a>,
    pub site: usize,
    pub pods: Vec<PodRef>,
    pub price: Price,
}

/// A pool's nodes together.
#[derive(Clone, Copy, Default)]
pub(super) struct PoolTotals {
    pub price: Price,
    pub eviction_cost: f64,
}

pub(super) struct Trial<'t, 'a> {
    pub scene: &'t Scene<'a>,
    pub settings: &'t Settings,
    pub state: &'t State,
    pub targets: &'t [&'t Target<'a>],
    /// How many of the targets go in the first stage.
    pub at_once: usize,
    /// The pods have had nodes bought for them, and should find their places there.
    pub keeps_bookings: bool,
    pub shortlist: &'t SiteSet,
    pub steps: u64,
}

/// A move that works, and the cluster as it leaves it.
pub(super) struct Success {
    pub made: Move,
    pub state: State,
    /// The hosts that take pods, each with one of them.
    pub receivers: Vec<(usize, PodRef)>,
}

impl<'t, 'a> Trial<'t, 'a> {
    /// Replaces the targets at whatever price.
    pub(super) fn replace(&self, reason: Reason) -> Result<Success, Stay> {
        let solver = self.solve(None, &self.scene.sites.all_offers);
        if let Some(&pod) = solver.failed.first() {
            let refusal = Some(Arc::new(diagnose::refusal(self.scene, &solver, pod.group)));
            return Err(Stay::Stranded { pod: self.scene.pod(pod).key.clone(), refusal });
        }
        Ok(self.success(reason, solver, self.scene.options.fallback_price_ratio))
    }

    /// Replaces the targets if that saves enough.
    pub(super) fn consolidate(&self, totals: PoolTotals) -> Result<Success, Stay> {
        let (scene, price) = (self.scene, self.price());
        let is_sure = self.targets.iter().all(|target| moves_in_any_order(scene, target));
        let least_saving = self.settings.least_saving.max(if is_sure { 0.0 } else { LEAST_UNSURE_SAVING });
        let ceiling = price.saturating_sub(price.times(least_saving).max(LEAST_SAVING));
        let is_from_spot = self.targets.iter().all(|target| target.is_spot());
        let mut buyable = scene.sites.all_offers.clone();
        if is_from_spot && !self.settings.spot_to_spot {
            buyable.difference_with(&scene.empty_nodes.spot);
        }
        let solver = self.solve(Some(ceiling), &buyable);
        let price_of = |bin: &solve::Bin| scene.offers()[bin.chosen].price.times(bin.nodes.len() as f64);
        let after: Price = solver.bins.iter().map(price_of).sum();
        match solver.failed.first() {
            Some(&pod) if scene.launchable(pod.group).fitting.is_clear() => {
                return Err(Stay::Stranded { pod: scene.pod(pod).key.clone(), refusal: None });
            }
            // A node that is bought to find something out may turn out not to run the pod.
            None if price > Price::ZERO && after <= ceiling && !self.relies_on_a_guess(&solver) => {}
            _ => return Err(Stay::NoSaving(price)),
        }
        self.check_balance(price.saturating_sub(after), totals)?;

        // No fallback may undo the saving. Within that, spot wants all the choice that it can get.
        let break_even = ceiling.dollars() / after.dollars().max(f64::MIN_POSITIVE);
        let ratio = if is_from_spot { break_even } else { break_even.min(scene.options.fallback_price_ratio) };
        let success = self.success(Reason::Underutilized, solver, ratio);
        let spot_nodes = success.made.launch.iter().filter(|node| node.choice.capacity_type == CapacityType::Spot);
        let choices = spot_nodes
            .map(|node| node.fallbacks.iter().chain([&node.choice]).map(|c| &c.instance_type).unique().count());
        // Otherwise a spot node would chase the cheapest type, which is also the likeliest to be reclaimed.
        match choices.min().filter(|_| is_from_spot && self.targets.len() <= success.made.launch.len()) {
            Some(found) if found < self.settings.spot_diversity => {
                Err(Stay::SpotDiversity { found, wanted: self.settings.spot_diversity })
            }
            _ => Ok(success),
        }
    }

    fn price(&self) -> Price {
        self.targets.iter().map(|target| target.price).sum()
    }

    fn solve(&self, ceiling: Option<Price>, buyable: &SiteSet) -> Solver<'t, 'a> {
        let mut state = self.state.clone();
        let (now, later) = self.targets.split_at(self.at_once);
        now.iter().for_each(|target| state.remove_host(self.scene, target.site));
        if !later.is_empty() {
            // Later stages can count only on the replacements, and their nodes stay charged to the limits until then.
            let left = state.left.clone();
            later.iter().for_each(|target| state.remove_host(self.scene, target.site));
            state.left = left;
            state.open.clear();
        }
        let demand = solve::demand(self.targets.iter().flat_map(|target| &target.pods).copied());
        let effort = Effort {
            steps: self.steps,
            ceiling,
            buyable: buyable.clone(),
            shortlist: Some(self.shortlist),
            packings: Some(&self.settings.packings),
            is_trial: true,
            keeps_bookings: self.keeps_bookings,
        };
        solve::solve(self.scene, state, &demand, effort)
    }

    fn relies_on_a_guess(&self, solver: &Solver<'_, '_>) -> bool {
        let pods = solver.bins.iter().flat_map(|bin| bin.nodes.iter().flatten());
        pods.map(|pod| pod.group).dedup().any(|group| self.scene.launchable(group).is_a_guess)
    }

    fn check_balance(&self, saving: Price, totals: PoolTotals) -> Result<(), Stay> {
        let policy = |target: &Target<'_>| target.candidate.pool.object.spec.disruption.consolidation_policy;
        let harm: f64 = self.targets.iter().map(|target| eviction_cost(target.candidate.pods.iter().copied())).sum();
        let is_worth_it = saving.dollars() * totals.eviction_cost >= BALANCE * harm * totals.price.dollars();
        let is_balanced = self.targets.iter().any(|target| policy(target) == ConsolidationPolicy::Balanced);
        if is_balanced && !is_worth_it { Err(Stay::Unbalanced(saving)) } else { Ok(()) }
    }

    fn success(&self, reason: Reason, solver: Solver<'_, '_>, fallback_price_ratio: f64) -> Success {
        let mut made = Move {
            launch: launch::new_nodes(self.scene, &solver, fallback_price_ratio),
            onto: placements(self.scene, &solver),
            ..removal(reason, self.targets)
        };
        made.postpone(&self.targets[self.at_once..]);
        Success { made, receivers: solver.on_hosts, state: solver.state }
    }
}

/// The move that removes some nodes and does nothing else.
pub(super) fn removal(reason: Reason, targets: &[&Target<'_>]) -> Move {
    let candidates = || targets.iter().map(|target| &target.candidate);
    Move {
        reason,
        remove: candidates().map(|candidate| candidate.name.to_owned()).sorted().collect(),
        later: Vec::new(),
        price_before: targets.iter().map(|target| target.price).sum(),
        launch: Vec::new(),
        onto: Vec::new(),
        pods: candidates().flat_map(|candidate| &candidate.pods).map(|pod| pod.key.clone()).sorted().collect(),
        terminate_first: false,
    }
}

impl Target<'_> {
    /// Whether a move takes just this node's pods to a new node that is no cheaper.
    pub(super) fn is_rebuilt_by(&self, made: &Move) -> bool {
        let pods = &self.candidate.pods;
        let mut no_cheaper = made.launch.iter().filter(|node| node.choice.price >= self.price);
        no_cheaper.any(|node| node.pods.len() == pods.len() && pods.iter().all(|pod| node.pods.contains(&pod.key)))
    }

    fn is_spot(&self) -> bool {
        self.candidate.machine.label(keys::CAPACITY_TYPE) == Some(CapacityType::Spot.as_str())
    }
}

/// The harm of removing a node: one for the node, and about one a pod, more for those of high priority or deletion cost.
pub(super) fn eviction_cost<'a>(pods: impl Iterator<Item = &'a Pod>) -> f64 {
    let cost = |pod: &Pod| {
        let stated =
            pod.annotations.get("controller.kubernetes.io/pod-deletion-cost").and_then(|c| c.parse::<i32>().ok());
        let priority = f64::from(pod.shape.priority.unwrap_or(0));
        (1.0 + f64::from(stated.unwrap_or(0)) / f64::from(1 << 27) + priority / f64::from(1 << 25)).clamp(0.0, 10.0)
    };
    1.0 + pods.filter(|pod| pod.is_reschedulable()).map(cost).sum::<f64>()
}
