//! The offers that could run one pod of a group, if nothing else were on the node.

use std::{collections::BTreeSet, rc::Rc};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_catalog::{capacity::EFA, devices::EFA_DRIVER, user_data::HUGE_PAGES_2MI};
use tenon_dra::Allocation;
use tenon_model::Resources;

use super::{Group, NeedCounts, Scene, SiteSet};

pub(crate) struct Launchable {
    /// Whatever their room. Many groups have the same set here, which keeps the packer's problem small.
    pub suitable: SiteSet,
    /// Those with room for the pod.
    pub fitting: SiteSet,
    /// Those of `fitting` that serve the earliest alternatives of its claims that any does.
    pub earliest: Option<SiteSet>,
    /// Each of them relies on something that only a running node can show.
    pub is_a_guess: bool,
    /// The keys of those questions.
    pub questions: BTreeSet<String>,
    /// Its claims can draw on devices that several nodes reach.
    pub roams: bool,
}

impl Group<'_> {
    /// The device needs of the group's first pod on a node.
    pub(crate) fn need_counts(&self) -> NeedCounts {
        let mut need_counts = NeedCounts::new();
        self.device_need
            .iter()
            .chain(&self.shared_device_needs)
            .for_each(|&device_need| *need_counts.entry(device_need).or_default() += 1);
        need_counts
    }
}

impl Scene<'_> {
    /// Worked out on demand, since a pod that fits an existing node never needs it.
    pub(crate) fn launchable(&self, group: usize) -> &Launchable {
        let group = &self.groups[group];
        group.launchable.get_or_init(|| self.find_launchable(group))
    }

    fn find_launchable(&self, group: &Group<'_>) -> Launchable {
        let mut suitable = &*group.sites & &self.empty_nodes.available;
        suitable.difference_with(&self.rationed(group));
        suitable.difference_with(&self.without_huge_pages(group));
        suitable.difference_with(&self.unwanted_fractions(group));
        for pool in self.sites.market.pools.iter().filter(|pool| self.holds_back(&pool.spec.name, group).is_some()) {
            suitable.difference_with(&self.empty_nodes.by_pool[pool.index]);
        }
        let need_counts = group.need_counts();
        self.empty_nodes.keep_holding(&mut suitable, &need_counts, &self.device_needs);
        let mut fitting = suitable.clone();
        self.empty_nodes.keep_fitting(&mut fitting, &group.size);

        let mut guesses = self.offers_where(&fitting, &need_counts, |taken| taken.unknown.is_some());
        let doubtful = fitting.intersection(&self.empty_nodes.doubtful);
        // Offers that differ only in zone or price have the same doubts.
        let kind = |offer: usize| (self.empty_nodes.id_of(offer), Rc::as_ptr(&self.offers()[offer].purchase.flavor));
        let mut doubted = FxHashMap::default();
        guesses.extend(
            doubtful.filter(|&offer| {
                *doubted.entry(kind(offer)).or_insert_with(|| !self.questions(offer, group).is_empty())
            }),
        );
        let mut sure = fitting.clone();
        sure.difference_with(&guesses);
        let is_a_guess = !guesses.is_disjoint(&fitting)
            && (sure.is_clear() || self.limits_leave_only(&(&guesses & &fitting), &sure, group));
        let left_out = if is_a_guess { &sure } else { &guesses };
        suitable.difference_with(left_out);
        fitting.difference_with(left_out);
        let roams = !need_counts.is_empty()
            && self.device_needs.has_shared_devices
            && !self.offers_where(&fitting, &need_counts, |taken| !taken.devices.is_empty()).is_clear();
        let distinct = fitting.ones().take_while(|_| is_a_guess).unique_by(|&offer| kind(offer));
        let questions = distinct.flat_map(|offer| self.questions(offer, group)).map(|it| it.key).collect();
        Launchable { earliest: self.earliest(&fitting, &need_counts), suitable, fitting, is_a_guess, questions, roams }
    }

    /// Whether a pod of the group waits, and the limits allow one of `guesses` but none of `sure`.
    fn limits_leave_only(&self, guesses: &SiteSet, sure: &SiteSet, group: &Group<'_>) -> bool {
        if self.limits.is_empty() || group.pods.iter().all(|pod| pod.node_name.is_some()) {
            return false;
        }
        let left = self.limits.left(&self.sites.hosts);
        let is_allowed = |offer: usize| self.limits.exceeded(&self.offers()[offer], 1, &left).is_none();
        !sure.ones().any(is_allowed) && guesses.ones().any(is_allowed)
    }

    /// The offers whose huge pages the pod would not get, since it brings no EFA to the node.
    pub(crate) fn without_huge_pages(&self, group: &Group<'_>) -> SiteSet {
        if group.requests.get(HUGE_PAGES_2MI) == 0 || group.requests.get(EFA) > 0 {
            return self.sites.none();
        }
        let mut without = self.empty_nodes.huge_pages_need_efa.clone();
        let takes_an_efa = |taken: &Allocation| taken.devices.iter().any(|pick| *pick.driver == *EFA_DRIVER);
        without.difference_with(&self.offers_where(&without, &group.need_counts(), takes_an_efa));
        without
    }

    /// Why a pool launches nothing for this group, if its throttle says so.
    pub(crate) fn holds_back(&self, pool: &str, group: &Group<'_>) -> Option<&str> {
        let throttle = self.options.throttles.get(pool).filter(|throttle| !throttle.held_shapes.is_empty())?;
        throttle.held_shapes.contains(&group.digest()).then_some(&throttle.cause)
    }

    /// The offers whose device plugin would turn the pod away for asking for several of a shared resource.
    pub(crate) fn rationed(&self, group: &Group<'_>) -> SiteSet {
        let refuses = |&offer: &usize| {
            self.offers()[offer].build.setup.one_per_container.iter().any(|name| group.shape.multiples.contains(name))
        };
        self.sites.those(self.empty_nodes.rationed.iter().copied().filter(refuses))
    }

    /// A fraction of a GPU is cheaper than a whole one and seldom what was meant. It is bought only where the pool and
    /// the pod admit nothing else, or where a claim picks its device by memory.
    pub(crate) fn unwanted_fractions(&self, group: &Group<'_>) -> SiteSet {
        let mut unwanted = &*group.sites & &self.empty_nodes.fractions;
        if unwanted.is_clear() {
            return unwanted;
        }
        let need_counts = group.need_counts();
        let wants_gpu =
            !need_counts.is_empty() || group.requests.iter().any(|(name, _)| name.starts_with(Resources::NVIDIA_GPU));
        let pools = unwanted.ones().map(|offer| self.offers()[offer].purchase.pool.index).unique().collect_vec();
        for pool in pools.into_iter().map(|pool| &self.empty_nodes.by_pool[pool]) {
            let mut admitted = &*group.sites & pool;
            if wants_gpu {
                admitted.intersect_with(&self.empty_nodes.with_gpus);
            }
            if admitted.is_subset(&self.empty_nodes.fractions) {
                unwanted.difference_with(pool);
            }
        }
        unwanted.difference_with(&self.offers_where(&unwanted, &need_counts, |taken| taken.asks_for_memory));
        unwanted
    }

    /// The offers with a device set among `among` on which some allocation of the device needs passes a test.
    fn offers_where(&self, among: &SiteSet, need_counts: &NeedCounts, test: impl Fn(&Allocation) -> bool) -> SiteSet {
        let mut found = self.sites.none();
        for (device_set, offers) in self
            .empty_nodes
            .device_sets
            .iter()
            .filter(|(_, offers)| !need_counts.is_empty() && !offers.is_disjoint(among))
        {
            let mut passes = false;
            if self.device_needs.walk(*device_set, need_counts, |taken| passes |= test(taken)) && passes {
                found.union_with(offers);
            }
        }
        found
    }

    fn earliest(&self, fitting: &SiteSet, need_counts: &NeedCounts) -> Option<SiteSet> {
        if !need_counts.keys().any(|&device_need| self.device_needs.has_alternatives(device_need)) {
            return None;
        }
        let choices = |device_set| {
            let mut choices = Vec::new();
            self.device_needs
                .walk(device_set, need_counts, |taken| choices.extend(taken.choices.iter().flatten().copied()));
            (choices.iter().sum::<usize>(), choices)
        };
        let device_sets = self.empty_nodes.device_sets.iter().filter(|(_, offers)| !offers.is_disjoint(fitting));
        let mut earliest = self.sites.none();
        for (_, offers) in device_sets.min_set_by_key(|(device_set, _)| choices(*device_set)) {
            earliest.union_with(offers);
        }
        Some(earliest)
    }
}
