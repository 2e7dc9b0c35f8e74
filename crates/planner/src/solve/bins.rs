//! New nodes in the making, and placing pods on them one at a time.

use super::{Run, Solver, domains::Attempt};
use crate::{
    Blocker,
    pack::consume,
    scene::{NeedCounts, PodRef, Scene, SiteSet},
    tallies::{Marks, Tallies},
};

/// How many bins with room are weighed against a new one for each pod.
const BINS_WEIGHED: usize = 8;

/// Some new nodes that are alike but for the names of their pods.
#[derive(Clone)]
pub(crate) struct Bin {
    /// Every offer that could run its pods.
    pub offers: SiteSet,
    /// The one that the limits have been charged for.
    pub chosen: usize,
    pub used: Vec<i64>,
    pub tallies: Tallies,
    pub need_counts: NeedCounts,
    /// The pods of each node.
    pub nodes: Vec<Vec<PodRef>>,
}

impl Bin {
    pub(super) fn empty(scene: &Scene<'_>) -> Self {
        Self {
            offers: scene.sites.all_offers.clone(),
            chosen: 0,
            used: vec![0; scene.dimensions.len()],
            tallies: Tallies::default(),
            need_counts: NeedCounts::new(),
            nodes: Vec::new(),
        }
    }

    /// Accounts for `count` pods of a group on each node. [`Self::narrow`] must follow.
    pub(super) fn add(&mut self, scene: &Scene<'_>, group: usize, count: u32, offers: &SiteSet, marks: &Marks) {
        let group = &scene.groups[group];
        for device_need in group.device_needs_on(&self.tallies) {
            *self.need_counts.entry(device_need).or_default() += count;
        }
        consume(&mut self.used, &group.size, -i64::from(count));
        self.tallies.add(marks, count);
        self.offers.intersect_with(offers);
    }

    /// Drops the offers that are too small for what has been added.
    pub(super) fn narrow(&mut self, scene: &Scene<'_>) {
        scene.empty_nodes.keep_fitting(&mut self.offers, &self.used);
        scene.empty_nodes.keep_holding(&mut self.offers, &self.need_counts, &scene.device_needs);
    }

    /// The bin with one more pod accounted for, and no pods listed.
    pub(super) fn with(&self, scene: &Scene<'_>, group: usize, offers: &SiteSet, marks: &Marks) -> Self {
        let Self { offers: own, chosen, used, tallies, need_counts, nodes: _ } = self;
        let (tallies, need_counts) = (tallies.clone(), need_counts.clone());
        let mut grown =
            Self { offers: own.clone(), chosen: *chosen, used: used.clone(), tallies, need_counts, nodes: Vec::new() };
        grown.add(scene, group, 1, offers, marks);
        grown.narrow(scene);
        grown
    }
}

/// A way to place one pod: in a new bin, or in the one at `index`.
struct Bid {
    index: Option<usize>,
    grown: Bin,
    /// Lower is better: how light the pool is, then what the pod adds to the bill.
    rank: (i32, f64),
}

impl Solver<'_, '_> {
    /// Puts a pod where it adds least to the bill, and counts it in.
    pub(super) fn place_in_bin(&mut self, run: &mut Run, pod: PodRef, attempt: &Attempt, offers: &SiteSet) -> bool {
        let Some(mut bid) = self.best_bid(run, attempt, offers) else { return false };
        let (scene, launchable) = (self.scene, self.scene.launchable(pod.group));
        let device_set = scene.empty_nodes.of(bid.grown.chosen).device_set;
        if launchable.roams {
            let tallies = bid.index.map(|index| self.bins[index].tallies.clone()).unwrap_or_default();
            if scene
                .device_needs
                .take_shared(device_set, &scene.groups[pod.group].device_needs_on(&tallies), &mut self.state.shared)
                .is_err()
            {
                return false;
            }
        }
        if launchable.roams || launchable.is_a_guess {
            let same = scene.empty_nodes.device_sets.iter().filter(|(other, _)| *other == device_set);
            same.for_each(|(_, offers)| bid.grown.offers.intersect_with(offers));
        }
        if launchable.is_a_guess {
            let questions = scene.questions(bid.grown.chosen, &scene.groups[pod.group]);
            self.probed.extend(questions.into_iter().map(|question| question.key));
        }
        self.settle_domains(pod.group, &mut bid.grown.offers, bid.grown.chosen);
        self.commit(bid.index, bid.grown, pod);
        true
    }

    /// Like [`Self::place_in_bin`], for a pod that has been counted in already.
    pub(super) fn place_again(&mut self, run: &mut Run, pod: PodRef, attempt: &Attempt) -> bool {
        self.best_bid(run, attempt, &attempt.allowed).map(|bid| self.commit(bid.index, bid.grown, pod)).is_some()
    }

    fn best_bid(&self, run: &mut Run, attempt: &Attempt, offers: &SiteSet) -> Option<Bid> {
        let node_followers = self.node_followers(run.group);
        let mut bids = Vec::new();
        for (index, bin) in self.bins.iter().enumerate().rev() {
            if bids.len() == BINS_WEIGHED {
                break;
            }
            if bin.tallies.room_for(&attempt.marks) == 0
                || run.full_bins.contains(&index)
                || bin.offers.is_disjoint(offers)
            {
                continue;
            }
            let Some(offers) = in_company(attempt, &bin.tallies, offers) else { continue };
            let bid = self.bid(run.group, Some(index), bin.with(self.scene, run.group, &offers, &attempt.marks));
            if bid.is_none() && bin.offers.is_subset(&offers) {
                run.full_bins.insert(index);
            }
            bids.extend(bid);
        }
        let is_probed = !self.scene.options.assume_probes_succeed
            && !self.scene.launchable(run.group).questions.is_disjoint(&self.probed);
        if let Some(offers) = in_company(attempt, &Tallies::default(), offers).filter(|_| !is_probed) {
            bids.extend(self.bid(
                run.group,
                None,
                Bin::empty(self.scene).with(self.scene, run.group, &offers, &attempt.marks),
            ));
        }
        if let Some(node_followers) = &node_followers {
            for bid in &mut bids {
                let before = bid.index.map_or(Some(0.0), |index| self.cost_with(&self.bins[index], node_followers));
                // Where they cannot all follow, a node of its own at least leaves the most room for them.
                let stranding = if bid.index.is_some() { f64::INFINITY } else { f64::MAX };
                bid.rank.1 = self
                    .cost_with(&bid.grown, node_followers)
                    .zip(before)
                    .map_or(stranding, |(after, before)| after - before);
            }
        }
        bids.into_iter().min_by(|a, b| a.rank.0.cmp(&b.rank.0).then(a.rank.1.total_cmp(&b.rank.1)))
    }

    fn bid(&self, group: usize, index: Option<usize>, mut grown: Bin) -> Option<Bid> {
        let (offers, limits) = (self.scene.offers(), &self.scene.limits);
        let replaced = index.map(|index| &offers[self.bins[index].chosen]);
        let mut left = self.state.left.clone();
        replaced.iter().for_each(|offer| limits.charge(offer, -1, &mut left));
        grown.chosen =
            self.best_offer(group, &mut grown.offers, |offer| limits.exceeded(&offers[offer], 1, &left).is_none())?;
        let chosen = &offers[grown.chosen];
        Some(Bid {
            index,
            rank: (-chosen.pool().weight, chosen.cost() - replaced.map_or(0.0, |offer| offer.cost())),
            grown,
        })
    }

    /// Adds a pod to a new node, or to one node of the bin at `index`, which then becomes `grown`.
    pub(super) fn commit(&mut self, index: Option<usize>, mut grown: Bin, pod: PodRef) {
        let (offers, limits) = (self.scene.offers(), &self.scene.limits);
        limits.charge(&offers[grown.chosen], 1, &mut self.state.left);
        let mut pods = Vec::new();
        if let Some(bin) = index.map(|index| &mut self.bins[index]) {
            limits.charge(&offers[bin.chosen], -1, &mut self.state.left);
            pods = bin.nodes.pop().unwrap_or_default();
        }
        pods.push(pod);
        grown.nodes = vec![pods];
        match index.filter(|&index| self.bins[index].nodes.is_empty()) {
            Some(index) => self.bins[index] = grown,
            None => self.bins.push(grown),
        }
    }

    /// The first offer that passes a test, and that leaves its pool's `minValues` met once a pod of `group` has settled in
    /// its domains. Offers that do not are dropped on the way.
    pub(super) fn best_offer(
        &self,
        group: usize,
        offers: &mut SiteSet,
        passes: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        loop {
            let best = offers.ones().find(|&offer| passes(offer))?;
            let pool = &self.scene.offers()[best].purchase.pool;
            if self.scene.options.relax_min_values || pool.spec.min_values.is_empty() {
                return Some(best);
            }
            let mut alike = &*offers & &self.scene.empty_nodes.by_pool[pool.index];
            self.narrow_to_domains(group, &mut alike, best);
            if self.scene.unmet_min_values(pool.index, &alike).is_none() {
                return Some(best);
            }
            offers.difference_with(&alike);
        }
    }
}

/// The offers on which a pod would have the company that it needs, given a bin's tallies.
fn in_company(attempt: &Attempt, tallies: &Tallies, offers: &SiteSet) -> Option<SiteSet> {
    let lacking = attempt.company.iter().filter(|&&(tally, _)| tallies.count(tally) == 0);
    let from_daemons: Option<Vec<&SiteSet>> = lacking.map(|(_, daemons)| daemons.as_ref()).collect();
    Some(from_daemons?.into_iter().fold(offers.clone(), |offers, daemons| &offers & daemons))
}

impl Scene<'_> {
    /// The first of a pool's `minValues` that its part of `offers` does not meet.
    pub(crate) fn unmet_min_values(&self, pool: usize, offers: &SiteSet) -> Option<Blocker> {
        self.sites.market.pools[pool].spec.min_values.iter().find_map(|(key, &wanted)| {
            let found = self.sites.column(key).values_of(offers.intersection(&self.empty_nodes.by_pool[pool])).len();
            (found < wanted).then(|| Blocker::MinValues { key: key.clone(), wanted, found })
        })
    }
}
