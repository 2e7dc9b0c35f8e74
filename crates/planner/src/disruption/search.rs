//! Chooses which removals to try.
//!
//! Each node is tried alone, most wasteful first. Only a pool in which that gains nothing is tried in ever larger sets,
//! so that no pod is evicted for a saving that a smaller move would have made.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_catalog::labels::RESERVATION_ID;
use tenon_model::Pod;

use super::{
    Allowances, Decision, Move, Reason, Settings, Stay, View,
    candidates::{self, Candidate},
    payback::Payback,
    protection::uses_accelerator,
    stages::{MOST_STAGES, Stages, moves_in_any_order},
    standing::StandingPlans,
    trial::{PoolTotals, Success, Target, Trial, eviction_cost, removal},
};
use crate::{
    Options, gang,
    scene::{Host, PodRef, Scene, SiteSet, State},
    solve::{self, Effort},
    wanted,
};

/// The sizes of the sets of nodes that are tried, and how many of a pool's most wasteful nodes are tried in such sets.
const WIDTHS: [usize; 6] = [2, 3, 5, 10, 25, 64];
const NODES_IN_SETS: usize = 128;
/// What the packer may spend on the single nodes, on each width of sets, and on any one trial.
const STEPS_ON_SINGLES: u64 = 60_000_000;
const STEPS_PER_WIDTH: u64 = 12_000_000;
const STEPS_PER_TRIAL: u64 = 6_000_000;

struct Search<'s, 'a> {
    scene: &'s Scene<'a>,
    settings: &'s Settings,
    state: State,
    allowances: Allowances<'a>,
    shortlist: std::cell::OnceCell<SiteSet>,
    /// The hosts that a move removes or sends pods to.
    spoken_for: SiteSet,
    payback: Payback<'s, 'a>,
    standing_plans: std::cell::OnceCell<StandingPlans>,
    decision: &'s mut Decision,
}

pub(super) fn run<'a>(
    view: View<'a>,
    allowances: Allowances<'a>,
    mut candidates: Vec<Candidate<'a>>,
    decision: &mut Decision,
) {
    let View { snapshot, catalog, options, settings, machines, stages } = view;
    candidates.retain(|candidate| {
        let hindrance = candidate.hindrance(&allowances);
        hindrance.map(|stay| decision.stays.insert(candidate.name.to_owned(), stay)).is_none()
    });
    if candidates.is_empty() {
        return;
    }
    settings.packings.begin_search();
    // A pod that the scheduler has not looked at yet needs its room just as much.
    let mut waiting = wanted::pods(snapshot, &Options { only_unschedulable: false, ..Options::default() }, machines);
    let held_back = gang::held_back(snapshot, options);
    waiting.retain(|pod| !held_back.contains(&pod.key));
    let pods: Vec<&Pod> =
        waiting.iter().chain(candidates.iter().flat_map(|candidate| &candidate.pods)).copied().collect();
    // Empty nodes go without a look at what is on sale.
    let options = &Options { launch: options.launch && !pods.is_empty(), ..options.clone() };
    let (scene, state) = Scene::new(snapshot, catalog, options, machines, &pods);
    let refs: FxHashMap<*const Pod, PodRef> =
        scene.pods().map(|pod| (std::ptr::from_ref(scene.pod(pod)), pod)).collect();

    let (spoken_for, payback) = (scene.sites.none(), Payback::new(&scene, settings.now));
    let mut search = Search {
        scene: &scene,
        settings,
        state,
        allowances,
        shortlist: Default::default(),
        spoken_for,
        payback,
        standing_plans: Default::default(),
        decision,
    };
    search.make_room_for(waiting.iter().filter_map(|&pod| refs.get(&std::ptr::from_ref(pod)).copied()));
    let targets = search.locate(candidates, &refs);
    let with_reason = |reason| targets.iter().filter(move |target| target.candidate.reason == reason);
    search.remove_empty(with_reason(Reason::Empty));
    search.close_poor_destinations(stages);
    let (due, others): (Vec<_>, Vec<_>) = (with_reason(Reason::Drifted).chain(with_reason(Reason::Underutilized)))
        .partition(|target| stages.due.contains_key(target.candidate.name));
    let (outdated, underutilized) = others.into_iter().partition(|target| target.candidate.reason == Reason::Drifted);
    search.resume(stages, &due);
    search.replace_all(outdated);
    search.consolidate(underutilized);
}

impl<'a> Search<'_, 'a> {
    /// Places the pods that are waiting already, and keeps the nodes that they will take.
    fn make_room_for(&mut self, waiting: impl Iterator<Item = PodRef>) {
        let effort = Effort { steps: 0, ..Effort::full(self.scene) };
        let solver = solve::solve(self.scene, self.state.clone(), &solve::demand(waiting), effort);
        self.keep(&solver.on_hosts, Stay::Awaited);
        self.state = solver.state;
    }

    fn keep(&mut self, receivers: &[(usize, PodRef)], stay: fn(tenon_model::ObjectKey) -> Stay) {
        for &(site, pod) in receivers {
            let machine = &self.scene.sites.host(site).machine;
            if !self.spoken_for.put(site) && machine.label(keys::NODE_POOL).is_some() {
                let name = candidates::name_of(machine).to_owned();
                self.decision.stays.entry(name).or_insert_with(|| stay(self.scene.pod(pod).key.clone()));
            }
        }
    }

    fn locate(&mut self, candidates: Vec<Candidate<'a>>, refs: &FxHashMap<*const Pod, PodRef>) -> Vec<Target<'a>> {
        let (scene, sites) = (self.scene, &self.scene.sites);
        let by_name: FxHashMap<&str, usize> = sites.host_sites().map(|site| (sites.host(site).name(), site)).collect();
        let mut targets = Vec::new();
        for candidate in candidates {
            let pods = candidate.pods.iter().map(|&pod| refs.get(&std::ptr::from_ref(pod)).copied().ok_or(pod));
            match (pods.collect::<Result<Vec<_>, _>>(), by_name.get(candidate.machine.name())) {
                (Ok(pods), Some(&site)) => {
                    targets.push(Target { price: sites.host(site).price, candidate, site, pods })
                }
                (Ok(_), None) => {}
                (Err(pod), _) => {
                    let blocker = scene.rejected.iter().find(|(rejected, _)| rejected.key == pod.key);
                    let refusal = blocker.map(|(_, blocker)| std::sync::Arc::new(blocker.clone().into()));
                    self.decision
                        .stays
                        .insert(candidate.name.to_owned(), Stay::Stranded { pod: pod.key.clone(), refusal });
                }
            }
        }
        targets
    }

    /// Pods are not sent to nodes that are still starting, that should go themselves, or that are meant for others.
    fn close_poor_destinations(&mut self, stages: &Stages<'_>) {
        let is_poor = |host: &Host<'_>| {
            let pool = host.machine.label(keys::NODE_POOL).and_then(|name| self.scene.snapshot.node_pools.get(name));
            let has_gpus = host.capacity.iter().any(|(name, _)| crate::warnings::is_accelerator(name));
            let is_in_use = host.pods().any(|pod| pod.is_reschedulable() && (!has_gpus || uses_accelerator(pod)));
            let is_free = host.price == tenon_model::Price::ZERO;
            !candidates::is_up(&host.machine, self.settings)
                || candidates::drifted_since(&host.machine).is_some()
                || self.settings.replace.contains_key(candidates::name_of(&host.machine))
                || stages.involve(&host.machine)
                || pool.is_some_and(|pool| !pool.is_static() && !is_in_use && !is_free)
        };
        let sites = &self.scene.sites;
        self.state.open.difference_with(&sites.those(sites.host_sites().filter(|&site| is_poor(sites.host(site)))));
    }

    /// Whether a target can still be tried. If only a budget stands in the way, that is noted.
    fn is_available(&mut self, target: &Target<'_>) -> bool {
        if self.spoken_for.contains(target.site) {
            return false;
        }
        let Some(stay) = target.candidate.hindrance(&self.allowances) else { return true };
        self.decision.stays.entry(target.candidate.name.to_owned()).or_insert(stay);
        false
    }

    fn remove_empty<'t>(&mut self, empty: impl Iterator<Item = &'t Target<'a>>)
    where
        'a: 't,
    {
        for target in empty.sorted_by_key(|target| std::cmp::Reverse(target.price)) {
            if self.is_available(target) {
                self.remove(target, removal(Reason::Empty, &[target]));
            }
        }
    }

    fn remove(&mut self, target: &Target<'a>, made: Move) {
        self.state.remove_host(self.scene, target.site);
        self.record(&[target], made);
    }

    /// Takes the next stages of the moves that are under way.
    fn resume(&mut self, stages: &Stages<'_>, due: &[&Target<'a>]) {
        let sites = &self.scene.sites;
        let is_ready = |&site: &usize| {
            let Host { machine, takes_pods, .. } = sites.host(site);
            *takes_pods
                && stages.waiting.contains_key(candidates::name_of(machine))
                && candidates::is_up(machine, self.settings)
        };
        let replacements = sites.those(sites.host_sites().filter(is_ready));
        self.state.open.union_with(&replacements);
        for &target in due {
            if target.candidate.reason == Reason::Drifted {
                self.replace(target);
            } else if self.is_available(target) {
                let targets = [target];
                let trial = Trial { keeps_bookings: true, ..self.trial(&targets, STEPS_PER_TRIAL / 4) };
                match trial.consolidate(PoolTotals::default()) {
                    Ok(success) => self.accept(&targets, success),
                    Err(stay) => drop(self.decision.stays.insert(target.candidate.name.to_owned(), stay)),
                }
            }
        }
        self.state.open.difference_with(&replacements);
    }

    /// Nodes that no budget holds come first, as they have deadlines.
    fn replace_all(&mut self, mut targets: Vec<&Target<'a>>) {
        targets
            .sort_by_key(|it| (it.candidate.terms.budget.is_some(), !it.pods.is_empty(), it.candidate.drifted_since));
        targets.into_iter().for_each(|target| self.replace(target));
    }

    fn replace(&mut self, target: &Target<'a>) {
        if !self.is_available(target) {
            return;
        }
        let in_place = Move { terminate_first: true, ..removal(Reason::Drifted, &[target]) };
        if target.candidate.pool.is_static() {
            return self.remove(target, in_place);
        }
        match self.trial(&[target], STEPS_PER_TRIAL / 4).replace(Reason::Drifted) {
            // A gang's new node must be near its others, which the code that serves gangs sees to.
            Ok(_) if target.candidate.hosts_a_gang => self.remove(target, in_place),
            Ok(success) => self.accept(&[target], success),
            Err(_) if self.frees_its_own_slot(target) => self.remove(target, in_place),
            Err(stay) => match self.limits_left_if_it_goes_first(target) {
                Some(left) => {
                    self.remove(target, in_place);
                    self.state.left = left;
                }
                None => drop(self.decision.stays.insert(target.candidate.name.to_owned(), stay)),
            },
        }
    }

    /// What the limits leave to other moves, if the node's own part of its FleetLimits is enough for its replacement.
    fn limits_left_if_it_goes_first(&self, target: &Target<'a>) -> Option<Vec<i64>> {
        let share = self.scene.limits.fleet_share_of(self.scene.sites.host(target.site), self.scene.snapshot);
        if share.is_empty() {
            return None;
        }
        let mut state = self.state.clone();
        share.into_iter().for_each(|(limit, amount)| state.left[limit] = state.left[limit].saturating_add(amount));
        let after = Trial { state: &state, ..self.trial(&[target], STEPS_PER_TRIAL / 4) }.replace(Reason::Drifted);
        Some(self.state.left.iter().zip(&after.ok()?.state.left).map(|(now, then)| *now.min(then)).collect())
    }

    /// Whether the node holds a slot of a reservation into which its pool could launch a node for its pods again.
    fn frees_its_own_slot(&self, target: &Target<'_>) -> bool {
        let Some(id) = target.candidate.machine.label(RESERVATION_ID) else { return false };
        self.scene.offers().iter().enumerate().any(|(site, offer)| {
            offer.pool().name == target.candidate.pool.name
                && offer.label(RESERVATION_ID) == Some(id)
                && target.pods.iter().all(|pod| self.scene.groups[pod.group].sites.contains(site))
        })
    }

    fn consolidate(&mut self, mut targets: Vec<&Target<'a>>) {
        let mut worth = FxHashMap::default();
        targets.sort_by_cached_key(|target| {
            let mut worth_of =
                |pod: &PodRef| *worth.entry(pod.group).or_insert_with(|| self.scene.worth(pod.group, self.shortlist()));
            let waste = target.price.dollars() - target.pods.iter().map(&mut worth_of).sum::<f64>();
            (-waste * 1e6) as i64
        });
        let totals = self.pool_totals();
        let moves_before = self.decision.moves.len();
        self.try_sets(targets.chunks(1).collect(), STEPS_ON_SINGLES, &totals);

        let mut by_pool: BTreeMap<&str, Vec<&Target<'a>>> = BTreeMap::new();
        targets.iter().for_each(|&target| by_pool.entry(&target.candidate.pool.name).or_default().push(target));
        let changed = |search: &Self, nodes: &[&Target<'_>]| {
            let removed = search.decision.moves[moves_before..].iter().flat_map(|made| &made.remove).collect_vec();
            nodes.iter().any(|target| removed.iter().any(|name| *name == target.candidate.name))
        };
        let pools = by_pool.len() as u64;
        for (pool, mut nodes) in by_pool {
            let mut tried = 1;
            for width in WIDTHS {
                if changed(self, &nodes) {
                    break;
                }
                let at_once = self.allowances.left(pool, Reason::Underutilized);
                let is_staged = tried >= at_once;
                nodes.retain(|target| {
                    !self.spoken_for.contains(target.site) && (!is_staged || self.may_go_in_stages(target))
                });
                let most = if is_staged { at_once.saturating_mul(MOST_STAGES) } else { at_once };
                let width = width.min(most).min(nodes.len());
                if width > std::mem::replace(&mut tried, width) {
                    let wasteful = &nodes[..nodes.len().min(NODES_IN_SETS)];
                    let sets = sets_of(wasteful, width);
                    self.try_sets(sets.iter().map(Vec::as_slice).collect(), STEPS_PER_WIDTH / pools, &totals);
                }
            }
        }
    }

    /// Half of `steps` is shared evenly, and half goes to the first few sets, which are the likeliest to gain.
    fn try_sets(&mut self, sets: Vec<&[&Target<'a>]>, steps: u64, totals: &BTreeMap<&str, PoolTotals>) {
        let even_share = steps / 2 / roughly(sets.len()) as u64;
        let mut bonus = steps / 2;
        for set in sets {
            let first_stage = self.first_stage(set);
            let is_feasible = first_stage == set.len()
                || set.len() <= first_stage * MOST_STAGES && set.iter().all(|target| self.may_go_in_stages(target));
            if !is_feasible || !set.iter().all(|target| self.is_available(target)) {
                continue;
            }
            let steps = (even_share + bonus / 4).min(STEPS_PER_TRIAL);
            bonus -= steps.saturating_sub(even_share);
            let totals = totals.get(set[0].candidate.pool.name.as_str()).copied().unwrap_or_default();
            match self.try_set(set, first_stage, steps, totals) {
                Err(stay) if set.len() == 1 => drop(self.decision.stays.insert(set[0].candidate.name.to_owned(), stay)),
                _ => {}
            }
        }
    }

    fn try_set(&mut self, set: &[&Target<'a>], at_once: usize, steps: u64, totals: PoolTotals) -> Result<(), Stay> {
        let success = Trial { at_once, ..self.trial(set, steps) }.consolidate(totals)?;
        // The packer starts from nothing, so it may come back to a node that is there already.
        let changed = set.iter().copied().filter(|target| !target.is_rebuilt_by(&success.made)).collect_vec();
        if (1..set.len()).contains(&changed.len()) {
            return self.try_set(&changed, self.first_stage(&changed), steps, totals);
        }
        if self.standing_plans.get_or_init(|| StandingPlans::of(self.scene)).rule_out(self.scene, set, &success) {
            return Err(Stay::AsPlanned(success.made.saving()));
        }
        self.check_payback(set, &success)?;
        self.accept(set, success);
        Ok(())
    }

    fn check_payback(&mut self, targets: &[&Target<'a>], success: &Success) -> Result<(), Stay> {
        let (scene, shortlist) = (self.scene, self.shortlist.get_or_init(|| self.scene.shortlist()));
        let worth = || targets.iter().flat_map(|it| &it.pods).map(|pod| scene.worth(pod.group, shortlist)).sum();
        match self.payback.is_likely(targets, success, worth) {
            true => Ok(()),
            false => Err(Stay::ShortLived(success.made.saving())),
        }
    }

    fn may_go_in_stages(&self, target: &Target<'_>) -> bool {
        !self.decision.abandoned.contains(target.candidate.name) && moves_in_any_order(self.scene, target)
    }

    /// How many nodes from the front of a set the budgets let go at once.
    fn first_stage(&self, set: &[&Target<'a>]) -> usize {
        if set.len() == 1 {
            return 1;
        }
        let mut allowances = self.allowances.clone();
        let mut takes = |candidate: &Candidate<'_>| {
            let fits = candidate.hindrance(&allowances).is_none();
            candidate.spend(&mut allowances);
            fits
        };
        set.iter().take_while(|target| takes(&target.candidate)).count()
    }

    fn pool_totals(&self) -> BTreeMap<&'a str, PoolTotals> {
        let mut totals = BTreeMap::<_, PoolTotals>::new();
        for host in &self.scene.sites.hosts {
            if let Some(total) = host.machine.label(keys::NODE_POOL).map(|pool| totals.entry(pool).or_default()) {
                total.price = total.price + host.price;
                total.eviction_cost += eviction_cost(host.pods());
            }
        }
        totals
    }

    fn trial<'t>(&'t self, targets: &'t [&'t Target<'a>], steps: u64) -> Trial<'t, 'a> {
        Trial {
            scene: self.scene,
            settings: self.settings,
            state: &self.state,
            targets,
            at_once: targets.len(),
            keeps_bookings: false,
            shortlist: self.shortlist(),
            steps,
        }
    }

    fn shortlist(&self) -> &SiteSet {
        self.shortlist.get_or_init(|| self.scene.shortlist())
    }

    fn accept(&mut self, targets: &[&Target<'a>], success: Success) {
        self.state = success.state;
        self.keep(&success.receivers, Stay::Receiving);
        self.record(targets, success.made);
    }

    fn record(&mut self, targets: &[&Target<'a>], made: Move) {
        for Target { candidate, site, .. } in targets {
            self.spoken_for.insert(*site);
            candidate.spend(&mut self.allowances);
            self.decision.stays.remove(candidate.name);
        }
        self.decision.moves.push(made);
    }
}

/// A count, rounded up by under an eighth. So the effort for each node, and with it the packer's problem, mostly stays the
/// same when another comes or goes.
fn roughly(count: usize) -> usize {
    count.max(1).next_multiple_of(count.next_power_of_two().div_ceil(16))
}

/// Neighbours in order of waste; then nodes from all over that order, whose pods are likelier to complement each other.
fn sets_of<T: Copy>(nodes: &[T], width: usize) -> Vec<Vec<T>> {
    let stride = nodes.len().div_ceil(width);
    let neighbours = nodes.chunks(width).map(<[T]>::to_vec);
    let strangers =
        (0..stride).filter(|_| stride > 1).map(|first| nodes[first..].iter().copied().step_by(stride).collect());
    neighbours.chain(strangers).filter(|set: &Vec<T>| set.len() > 1).collect()
}
