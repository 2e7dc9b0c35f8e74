//! The offers that could run one pod of a group, if nothing else were on the node.

use tenon_dra::Allocation;
use tenon_model::Resources;

use super::{Group, Loadout, Scene, SiteSet};

pub(crate) struct Launchable {
    /// Whatever their room. Many groups have the same set here, which keeps the packer's problem small.
    pub suitable: SiteSet,
    /// Those with room for the pod.
    pub fitting: SiteSet,
    /// Those of `fitting` that serve the earliest alternatives of its claims that any does.
    pub earliest: Option<SiteSet>,
    /// Each of them relies on an attribute that is unknown before launch, or on a driver that may not run.
    pub is_a_guess: bool,
    /// Its claims can draw on devices that several nodes reach.
    pub roams: bool,
}

impl Group<'_> {
    /// The kits of the group's first pod on a node.
    pub(crate) fn loadout(&self) -> Loadout {
        let mut loadout = Loadout::new();
        self.kit.iter().chain(&self.shared_kits).for_each(|&kit| *loadout.entry(kit).or_default() += 1);
        loadout
    }
}

impl Scene<'_> {
    /// Worked out on demand, since a pod that fits an existing node never needs it.
    pub(crate) fn launchable(&self, group: usize) -> &Launchable {
        let group = &self.groups[group];
        group.launchable.get_or_init(|| self.find_launchable(group))
    }

    fn find_launchable(&self, group: &Group<'_>) -> Launchable {
        let mut suitable = &*group.sites & &self.frames.available;
        suitable.difference_with(&self.rationed(group));
        suitable.difference_with(&self.unwanted_fractions(group));
        for pool in self.sites.market.pools.iter().filter(|pool| self.holds_back(&pool.spec.name, group).is_some()) {
            suitable.difference_with(&self.frames.by_pool[pool.index]);
        }
        let loadout = group.loadout();
        self.frames.keep_holding(&mut suitable, &loadout, &self.kits);
        let mut fitting = suitable.clone();
        self.frames.keep_fitting(&mut fitting, &group.size);

        let mut guesses = self.offers_where(&fitting, &loadout, |taken| taken.unknown.is_some());
        let doubtful = fitting.intersection(&self.frames.doubtful);
        guesses.extend(doubtful.filter(|&offer| self.doubt(offer, &group.requests, &loadout).is_some()));
        let is_a_guess = !fitting.is_clear() && fitting.is_subset(&guesses);
        if !is_a_guess {
            suitable.difference_with(&guesses);
            fitting.difference_with(&guesses);
        }
        let roams = !loadout.is_empty()
            && self.kits.has_shared_devices()
            && !self.offers_where(&fitting, &loadout, |taken| !taken.devices.is_empty()).is_clear();
        Launchable { earliest: self.earliest(&fitting, &loadout), suitable, fitting, is_a_guess, roams }
    }

    /// Why a driver or plugin that these requests and kits rely on may not run on an offer.
    pub(crate) fn doubt(&self, offer: usize, requests: &Resources, loadout: &Loadout) -> Option<String> {
        let mut drivers = Vec::new();
        let note = |taken: &Allocation| drivers.extend(taken.devices.iter().map(|pick| pick.driver.clone()));
        self.kits.walk(self.frames.of(offer).outfit, loadout, note);
        self.offers()[offer].build.setup.doubt(requests, drivers.iter().map(|driver| &**driver))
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
        self.sites.those(self.frames.rationed.iter().copied().filter(refuses))
    }

    /// A fraction of a GPU is cheaper than a whole one and seldom what was meant. It is bought only where the pool and
    /// the pod admit nothing else, or where a claim picks its device by memory.
    pub(crate) fn unwanted_fractions(&self, group: &Group<'_>) -> SiteSet {
        let mut unwanted = &*group.sites & &self.frames.fractions;
        if unwanted.is_clear() {
            return unwanted;
        }
        let loadout = group.loadout();
        let wants_gpu =
            !loadout.is_empty() || group.requests.iter().any(|(name, _)| name.starts_with(Resources::NVIDIA_GPU));
        for pool in &self.frames.by_pool {
            let mut admitted = &*group.sites & pool;
            if wants_gpu {
                admitted.intersect_with(&self.frames.with_gpus);
            }
            if admitted.is_subset(&self.frames.fractions) {
                unwanted.difference_with(pool);
            }
        }
        unwanted.difference_with(&self.offers_where(&unwanted, &loadout, |taken| taken.asks_for_memory));
        unwanted
    }

    /// The offers with an outfit among `among` on which some allocation of the loadout passes a test.
    fn offers_where(&self, among: &SiteSet, loadout: &Loadout, test: impl Fn(&Allocation) -> bool) -> SiteSet {
        let mut found = self.sites.none();
        for (outfit, offers) in
            self.frames.outfits.iter().filter(|(_, offers)| !loadout.is_empty() && !offers.is_disjoint(among))
        {
            let mut passes = false;
            if self.kits.walk(*outfit, loadout, |taken| passes |= test(taken)) && passes {
                found.union_with(offers);
            }
        }
        found
    }

    fn earliest(&self, fitting: &SiteSet, loadout: &Loadout) -> Option<SiteSet> {
        if !loadout.keys().any(|&kit| self.kits.has_alternatives(kit)) {
            return None;
        }
        let choices = |outfit| {
            let mut choices = Vec::new();
            self.kits.walk(outfit, loadout, |taken| choices.extend(taken.choices.iter().flatten().copied()));
            (choices.iter().sum::<usize>(), choices)
        };
        let outfits = self.frames.outfits.iter().filter(|(_, offers)| !offers.is_disjoint(fitting));
        let mut earliest = self.sites.none();
        for (_, offers) in itertools::Itertools::min_set_by_key(outfits, |(outfit, _)| choices(*outfit)) {
            earliest.union_with(offers);
        }
        Some(earliest)
    }
}
