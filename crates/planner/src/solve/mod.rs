//! Places the pods of a scene.
//!
//! Pods are taken one at a time, in an order in which kube-scheduler could bind them. Each goes to a host if one has
//! room. Otherwise only its zone (and any other domain that is counted) is settled, and it joins a batch, which the
//! packer then turns into the cheapest nodes. Pods that must share a node with others are put into bins directly.
//!
//! - `domains`: where affinities and spreads allow a pod.
//! - `followers`: where to put a pod that others must follow.
//! - `hosts`: placing on existing nodes, first on those that a pod is nominated to or that were bought for it.
//! - `bins`: new nodes, and placing on them one pod at a time.
//! - `batch`: the packer's input and output.

mod batch;
mod bins;
mod domains;
mod followers;
mod hosts;

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_api::keys;
use tenon_model::Price;

use self::{batch::Batch, domains::Attempt};
pub(crate) use self::{bins::Bin, domains::Verdict, hosts::bought_for};
use crate::admission::Applicants;
use crate::pack::Packings;
use crate::scene::{DeviceNeedId, PodRef, RuleKind, Scene, SiteSet, State};

/// The pods to place, one list for each group that has any, in the scene's order of groups.
pub(crate) type Demand = Vec<Vec<PodRef>>;

pub(crate) fn demand(pods: impl Iterator<Item = PodRef>) -> Demand {
    pods.sorted().chunk_by(|pod| pod.group).into_iter().map(|(_, pods)| pods.collect()).collect()
}

/// What a solver may buy, and how hard it tries.
#[derive(Clone)]
pub(crate) struct Effort<'s> {
    /// What the packer may spend.
    pub steps: u64,
    /// The caller has no use for a fleet that costs more, so the packer need not perfect one.
    pub ceiling: Option<Price>,
    pub buyable: SiteSet,
    /// The only offers that the packer needs to look at, where that is known.
    pub shortlist: Option<&'s SiteSet>,
    /// Where to look for the packer's answers first, and to leave them.
    pub packings: Option<&'s Packings>,
    /// The pods still run elsewhere, and the caller wants all of them placed or none.
    pub is_trial: bool,
    /// Whether pods go first to the nodes that were bought for their like.
    pub keeps_bookings: bool,
}

impl Effort<'_> {
    /// For a plan. Its steps take about a tenth of a second.
    pub(crate) fn full(scene: &Scene<'_>) -> Self {
        Self {
            steps: 40_000_000,
            ceiling: None,
            buyable: scene.sites.all_offers.clone(),
            shortlist: None,
            packings: None,
            is_trial: false,
            keeps_bookings: true,
        }
    }
}

pub(crate) struct Solver<'s, 'a> {
    scene: &'s Scene<'a>,
    effort: Effort<'s>,
    /// Capacity is short, so pods are placed by priority, and those with rules straight into bins.
    is_careful: bool,
    pub state: State,
    pub bins: Vec<Bin>,
    /// Sites and the pods placed there.
    pub on_hosts: Vec<(usize, PodRef)>,
    /// Pods in the order of their placing. Some may have failed afterwards.
    pub order: Vec<PodRef>,
    pub failed: Vec<PodRef>,
    /// By group: an error, on some host, that stops the scheduler from placing its pods anywhere.
    pub errors: FxHashMap<usize, (usize, Box<tenon_dra::Refusal>)>,
    /// The questions that a node is already on its way to answer.
    pub probed: BTreeSet<String>,
    /// By device need, the hosts that have turned it down. Devices only get fewer, so each is asked once.
    exhausted: FxHashMap<DeviceNeedId, SiteSet>,
    batch: Batch,
    /// The offers that the limits allowed when the current batch began.
    affordable: SiteSet,
    /// The offers in the zones to which some group is confined. Nodes are bought there anyway.
    busy: SiteSet,
    /// By counter: the groups that want to be near its pods, and how many pods each has.
    followers: FxHashMap<usize, Vec<(usize, usize)>>,
}

/// What has been learnt about one group while its pods are placed.
struct Run {
    group: usize,
    /// The hosts that have not turned it down yet.
    hosts: SiteSet,
    full_bins: FxHashSet<usize>,
}

pub(crate) fn solve<'s, 'a>(scene: &'s Scene<'a>, state: State, demand: &Demand, effort: Effort<'s>) -> Solver<'s, 'a> {
    solve_beside(scene, state, &[], demand, effort)
}

/// Like [`solve`], where the nodes of `bought` are launched anyway. They stay first in `Solver::bins`, in their order.
pub(crate) fn solve_beside<'s, 'a>(
    scene: &'s Scene<'a>,
    mut state: State,
    bought: &[Bin],
    demand: &Demand,
    effort: Effort<'s>,
) -> Solver<'s, 'a> {
    loop {
        let mut solver = solve_once(scene, &state, bought, demand, effort.clone());
        let opened = solver.domains_opened_unseen(demand);
        if opened.is_empty() {
            return solver;
        }
        // Each round makes at least one more domain count, so this ends.
        opened.into_iter().for_each(|(counter, domain)| state.expect_host(counter, domain));
    }
}

fn solve_once<'s, 'a>(
    scene: &'s Scene<'a>,
    state: &State,
    bought: &[Bin],
    demand: &Demand,
    mut effort: Effort<'s>,
) -> Solver<'s, 'a> {
    let mut solver = Solver::new(scene, state.clone(), bought, demand, effort.clone(), false);
    let unpacked = solver.place_all(demand.clone());
    // The batch left some pods out without regard to priority, and after others had counted on them being there.
    let priorities_differ = !demand.iter().map(|pods| scene.groups[pods[0].group].priority).all_equal();
    if unpacked.is_empty()
        || effort.is_trial
        || !(priorities_differ || unpacked.iter().any(|pod| solver.is_entangled(pod.group)))
    {
        solver.failed.extend(unpacked);
        return solver;
    }
    let classes = demand.chunk_by(|a, b| scene.groups[a[0].group].priority == scene.groups[b[0].group].priority);
    effort.steps /= classes.clone().count() as u64;
    let mut solver = Solver::new(scene, state.clone(), bought, demand, effort, true);
    for class in classes {
        let unpacked = solver.place_all(class.to_vec());
        solver.failed.extend(unpacked);
    }
    solver
}

impl<'s, 'a> Solver<'s, 'a> {
    fn new(
        scene: &'s Scene<'a>,
        state: State,
        bought: &[Bin],
        demand: &Demand,
        effort: Effort<'s>,
        is_careful: bool,
    ) -> Self {
        let mut followers = FxHashMap::<_, Vec<_>>::default();
        for pods in demand {
            for rule in scene.groups[pods[0].group].rules.iter().filter(|rule| rule.kind == RuleKind::Near) {
                followers.entry(rule.counter).or_default().push((pods[0].group, pods.len()));
            }
        }
        Self {
            scene,
            effort,
            is_careful,
            state,
            bins: bought.to_vec(),
            on_hosts: Vec::new(),
            order: Vec::new(),
            failed: Vec::new(),
            errors: FxHashMap::default(),
            probed: scene.probed.clone(),
            exhausted: FxHashMap::default(),
            batch: Batch::default(),
            affordable: scene.sites.none(),
            busy: busy_zones(scene, demand),
            followers,
        }
    }

    /// Returns the pods that joined the batch and that the limits then left out.
    fn place_all(&mut self, mut demand: Demand) -> Vec<PodRef> {
        self.affordable = self.affordable_offers();
        self.place_where_expected(&mut demand);
        // A pod may wait for one that is placed later: one to be near to, or one that evens out a spread.
        loop {
            let placed_before = self.order.len();
            demand.retain(|pods| !pods.is_empty());
            demand.iter_mut().for_each(|pods| self.place_group(pods));
            let settled = demand
                .extract_if(.., |pods| pods.first().is_none_or(|pod| self.scene.groups[pod.group].rules.is_empty()));
            self.failed.extend(settled.flatten());
            if demand.is_empty() || self.order.len() == placed_before {
                break;
            }
        }
        self.failed.extend(demand.into_iter().flatten());
        self.pack_batch()
    }

    /// Places pods from the front of the list until one fails, and leaves the rest in it.
    fn place_group(&mut self, pods: &mut Vec<PodRef>) {
        let mut run = self.start_run(pods[0].group);
        self.keep_worthwhile(&mut run, pods.len());
        let mut placed = 0;
        while placed < pods.len() {
            match self.place_next(&mut run, &pods[placed..]) {
                0 => break,
                more => placed += more,
            }
        }
        self.order.extend(pods.drain(..placed));
    }

    /// Leaves out the hosts that would run these pods at a loss. A trial weighs the price of its whole move instead.
    fn keep_worthwhile(&self, run: &mut Run, count: usize) {
        if !self.effort.is_trial && self.scene.options.admitted_anywhere.is_some() {
            // A host without room must not count as serving any of them.
            run.hosts.intersect_with(&self.state.hosts_for(&self.scene.groups[run.group]));
            let applicants = Applicants { group: run.group, count, affordable: &self.affordable };
            self.scene.drop_costly_hosts(&mut run.hosts, &self.state, applicants);
        }
    }

    fn start_run(&self, group: usize) -> Run {
        let wanted = &self.scene.groups[group];
        // Many trials share one index of the hosts with room. A single plan stops at the first that it finds.
        let mut hosts =
            if self.effort.is_trial { self.state.hosts_for(wanted) } else { &*wanted.sites & &self.state.open };
        wanted
            .device_need
            .and_then(|need| self.exhausted.get(&need))
            .iter()
            .for_each(|full| hosts.difference_with(full));
        Run { group, hosts, full_bins: FxHashSet::default() }
    }

    /// Places the first of `pods`, or all of them if they are sure to go the same way. Returns how many.
    fn place_next(&mut self, run: &mut Run, pods: &[PodRef]) -> usize {
        for preferences in (0..=self.scene.groups[run.group].all_preferences()).rev() {
            let attempt = self.attempt(run.group, preferences);
            for region in self.regions(run.group, &attempt) {
                if self.place_on_host(run, pods[0], &attempt, &region) {
                    return 1;
                }
                if self.errors.contains_key(&run.group) {
                    return 0;
                }
                match self.place_on_new_node(run, pods, &attempt, region) {
                    0 => {}
                    placed => return placed,
                }
            }
        }
        0
    }

    fn place_on_new_node(&mut self, run: &mut Run, pods: &[PodRef], attempt: &Attempt, mut offers: SiteSet) -> usize {
        let launchable = self.scene.launchable(run.group);
        offers.intersect_with(&launchable.suitable);
        offers.intersect_with(&self.effort.buyable);
        launchable
            .earliest
            .iter()
            .filter(|_| attempt.wants_earliest)
            .for_each(|earliest| offers.intersect_with(earliest));
        if self.needs_a_bin_now(run.group) {
            return self.place_in_bin(run, pods[0], attempt, &offers).into();
        }
        let mut fitting = &offers & &launchable.fitting;
        // Bins that exist already can take the pod even where no further node is affordable.
        if self.bins.is_empty() {
            fitting.intersect_with(&self.affordable);
        }
        let Some(best) = self.best_offer(run.group, &mut fitting, |_| true) else { return 0 };
        if self.is_counted_in_domains(run.group) {
            self.settle_domains(run.group, &mut offers, self.as_good_in_a_busy_zone(best, &fitting));
            self.batch.add(self.scene, &pods[..1], offers, &attempt.marks);
            return 1;
        }
        pods.iter().for_each(|_| self.state.settle(self.scene, &self.scene.groups[run.group].residence, best));
        self.batch.add(self.scene, pods, offers, &attempt.marks);
        pods.len()
    }

    fn as_good_in_a_busy_zone(&self, best: usize, fitting: &SiteSet) -> usize {
        let terms = |offer: usize| {
            let offer = &self.scene.offers()[offer];
            (offer.purchase.pool.index, offer.price, offer.offering().capacity_type)
        };
        let is_free = self.scene.offers()[best].pool().min_values.is_empty();
        fitting.intersection(&self.busy).next().filter(|&busy| is_free && terms(busy) == terms(best)).unwrap_or(best)
    }

    /// Whether the packer cannot be trusted with a group, because its pods' nodes depend on more than sizes and caps.
    fn needs_a_bin_now(&self, group: usize) -> bool {
        let launchable = self.scene.launchable(group);
        let own =
            self.scene.groups[group].rules.iter().filter(|rule| rule.kind == RuleKind::Near).map(|rule| rule.counter);
        let followed =
            self.scene.groups[group].residence.counted_in.iter().copied().filter(|c| self.followers.contains_key(c));
        own.chain(followed).any(|counter| self.scene.topology.counters[counter].column.is_none())
            || (launchable.is_a_guess && !self.scene.options.assume_probes_succeed)
            || launchable.roams
            || (self.is_careful && self.is_entangled(group))
    }

    /// Whether leaving out one of a group's pods after the fact could make other placements wrong or needless.
    fn is_entangled(&self, group: usize) -> bool {
        !self.scene.groups[group].preferences.is_empty() || self.is_counted_in_domains(group)
    }

    fn affordable_offers(&self) -> SiteSet {
        let scene = self.scene;
        if scene.limits.is_empty() {
            return scene.sites.all_offers.clone();
        }
        let offers =
            scene.offers().iter().positions(|offer| scene.limits.exceeded(offer, 1, &self.state.left).is_none());
        scene.sites.those(offers)
    }
}

fn busy_zones(scene: &Scene<'_>, demand: &Demand) -> SiteSet {
    let mut busy = scene.sites.none();
    if scene.topology.counters.iter().any(|counter| counter.column.is_some()) {
        let zones = scene.sites.column(keys::ZONE);
        for sites in
            demand.iter().map(|pods| &scene.groups[pods[0].group].sites).unique_by(|&sites| std::rc::Rc::as_ptr(sites))
        {
            let offers = &**sites & &scene.sites.all_offers;
            if let Ok(only) = zones.parts().iter().filter(|zone| !zone.is_disjoint(&offers)).exactly_one() {
                busy.union_with(only);
            }
        }
    }
    busy
}
