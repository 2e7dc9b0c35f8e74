//! Finds, for a pod that got no node, the pool that came nearest and what stopped it.
//!
//! Each pool's offers go through the pod's demands one by one. A demand that leaves none is noted and skipped, so that
//! the pool whose failures weigh least can be told from one that fails in every way.

mod topology;

use std::rc::Rc;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::user_data::HUGE_PAGES;
use tenon_model::{NodeSelector, Requirement, Resources};

use crate::{
    Blocker, Refusal,
    predict::is_optional,
    refusal::roughly,
    scene::{Group, NAME_FIELD, Offer, Scene, SiteSet, annotation_of},
    solve::Solver,
};

/// How far each kind of failure leaves a pool from running the pod.
mod distance {
    /// Nothing is wrong with the pool but its present state.
    pub(super) const FOR_NOW: u32 = 1;
    pub(super) const ONE_EDIT: u32 = 2;
    pub(super) const TOO_SMALL: u32 = 3;
    pub(super) const OTHER_LABELS: u32 = 4;
    pub(super) const BROKEN: u32 = 7;
    pub(super) const OTHER_HARDWARE: u32 = 8;
}

pub(crate) fn refusal(scene: &Scene<'_>, solver: &Solver<'_, '_>, group: usize) -> Refusal {
    if let Some((site, refusal)) = solver.errors.get(&group) {
        let place = format!("node {}", scene.sites.host(*site).name());
        return Blocker::Devices { place, refusal: refusal.clone() }.into();
    }
    let market = &scene.sites.market;
    let working = market.pools.iter().map(|pool| {
        let offers = scene.empty_nodes.by_pool[pool.index].clone();
        let sieve = Sieve {
            scene,
            solver,
            id: group,
            group: &scene.groups[group],
            offers,
            distance: 0,
            first: None,
            note: None,
        };
        let (distance, blocker, note) = sieve.run(pool.index);
        let wanted = &scene.groups[group];
        let wants_devices =
            !wanted.need_counts().is_empty() || wanted.requests.iter().any(|(name, _)| is_optional(name));
        let contradiction = pool.contradictions.iter().next().filter(|_| wants_devices);
        let contradiction =
            contradiction.map(|(name, how)| format!("real nodes contradict DeviceProfile {name}: {how}"));
        (distance, Refusal { pool: Some(pool.spec.name.clone()), blocker, note: contradiction.or(note) })
    });
    let broken = market.broken.iter().map(|(name, cause)| {
        (distance::BROKEN, Refusal { pool: Some((*name).to_owned()), ..Blocker::PoolUnusable(cause.clone()).into() })
    });
    match working.chain(broken).min_by_key(|(distance, it)| (*distance, std::cmp::Reverse(nearness(&it.blocker)))) {
        Some((_, refusal)) => refusal,
        None if scene.options.launch => Blocker::NoPool.into(),
        None => Blocker::NoRoom.into(),
    }
}

/// Between equal failures, the pool with the most to offer is nearer.
fn nearness(blocker: &Blocker) -> (u8, i128) {
    match blocker {
        Blocker::TooLarge { most, wanted, .. } => (0, i128::from(*most) * 1000 / i128::from(*wanted).max(1)),
        Blocker::Devices { refusal, .. } => refusal.nearness(),
        _ => (0, 0),
    }
}

struct Sieve<'s, 'a> {
    scene: &'s Scene<'a>,
    solver: &'s Solver<'s, 'a>,
    id: usize,
    group: &'s Group<'a>,
    /// Never empty.
    offers: SiteSet,
    distance: u32,
    first: Option<Blocker>,
    /// About the first.
    note: Option<String>,
}

impl<'s, 'a> Sieve<'s, 'a> {
    fn run(mut self, pool: usize) -> (u32, Blocker, Option<String>) {
        self.sift_labels();
        self.sift_taints_and_ports(pool);
        self.sift_devices();
        self.sift_sizes();
        let (scene, group) = (self.scene, self.group);
        self.remove(&scene.unwanted_fractions(group), distance::ONE_EDIT, |best| Blocker::OnlyFractions {
            example: best.instance_type().name.clone(),
        });
        self.remove(&scene.rationed(group), distance::ONE_EDIT, |_| {
            Blocker::OnePerContainer(group.shape.multiples.join(", "))
        });
        self.remove(&scene.without_huge_pages(group), distance::ONE_EDIT, |_| {
            Blocker::DriverAbsent(
                "its image sets huge pages aside only on a node with an EFA, and the pod asks for none".into(),
            )
        });
        group.rules.iter().filter(|rule| rule.bit == 0).for_each(|rule| self.sift_rule(rule));
        self.sift_guards();
        self.sift_supply(pool);
        (self.distance, self.first.unwrap_or(Blocker::NoRoom), self.note)
    }

    fn best(&self) -> &'s Offer<'a> {
        &self.scene.offers()[self.offers.minimum().unwrap_or(0)]
    }

    fn fail(&mut self, distance: u32, blocker: Blocker) {
        self.distance += distance;
        self.first.get_or_insert(blocker);
    }

    /// Gives the reason behind the failure that is about to be noted, if that is the first.
    fn explain(&mut self, note: Option<String>) {
        if self.first.is_none() {
            self.note = note;
        }
    }

    fn keep(&mut self, passing: &SiteSet, distance: u32, blocker: impl FnOnce(&Self) -> Blocker) {
        if self.offers.is_disjoint(passing) {
            self.fail(distance, blocker(self));
        } else {
            self.offers.intersect_with(passing);
        }
    }

    fn remove(&mut self, failing: &SiteSet, distance: u32, blocker: impl FnOnce(&Offer<'_>) -> Blocker) {
        let passing = self.scene.sites.those(self.offers.difference(failing));
        self.keep(&passing, distance, |sieve| blocker(sieve.best()));
    }

    fn sift_labels(&mut self) {
        let shape = &self.group.shape;
        shape.node_selector.iter().for_each(|wanted| self.sift_requirement("the pod", wanted));
        let own = shape.node_affinity.iter().map(|selector| ("the pod", selector));
        for (asker, selector) in
            own.chain(self.group.needs.selectors.iter().map(|(asker, selector)| (*asker, selector)))
        {
            match &selector.terms[..] {
                [term] if !term.is_empty() => {
                    term.labels.iter().chain(term.name.iter()).for_each(|wanted| self.sift_requirement(asker, wanted))
                }
                _ => self.sift_selector(asker, selector),
            }
        }
    }

    fn sift_requirement(&mut self, asker: &str, wanted: &Requirement) {
        let passing = self.scene.sites.matching(wanted);
        if self.offers.is_disjoint(&passing) {
            self.explain(self.absence(|offer| shown_by(offer, &wanted.key)));
        }
        self.keep(&passing, distance::OTHER_LABELS, |sieve| {
            let offered = match wanted.key.as_str() {
                NAME_FIELD | keys::HOSTNAME => {
                    "which no new node can have, and no existing one has together with room".to_owned()
                }
                key => format!("and its nodes would have {}", sieve.values_of(key)),
            };
            Blocker::Labels { asker: asker.to_owned(), wanted: wanted.to_string(), offered }
        });
    }

    fn sift_selector(&mut self, asker: &str, selector: &NodeSelector) {
        self.keep(&self.scene.sites.selected_by(selector), distance::OTHER_LABELS, |_| Blocker::Labels {
            asker: asker.to_owned(),
            wanted: selector.to_string(),
            offered: "and none of its nodes would match".to_owned(),
        });
    }

    /// The values that the remaining offers have for a label, in words.
    fn values_of(&self, key: &str) -> String {
        const SHOWN: usize = 6;
        let column = self.scene.sites.column(key);
        match column.values_of(self.offers.ones()) {
            values if values.is_empty() => "no such label".to_owned(),
            values if values.len() <= SHOWN => values.join(" or "),
            values => format!("{} or one of {} more", values[..SHOWN].join(", "), values.len() - SHOWN),
        }
    }

    fn sift_taints_and_ports(&mut self, pool: usize) {
        let (scene, shape) = (self.scene, &self.group.shape);
        if let Some(taint) = scene.sites.market.pools[pool].spec.taints.iter().find(|t| t.repels(&shape.tolerations)) {
            self.fail(distance::ONE_EDIT, Blocker::Taint(taint.clone()));
        }
        for (daemon, port) in scene.snapshot.daemon_sets.values().cartesian_product(&shape.host_ports) {
            if daemon.shape.host_ports.iter().any(|held| held.clashes_with(port)) {
                self.remove(&scene.sites.open_to(&daemon.shape), distance::ONE_EDIT, |_| Blocker::HostPort {
                    port: port.clone(),
                    daemon_set: daemon.key.clone(),
                });
            }
        }
    }

    /// Extended resources first: a pool without the hardware has nothing to say about CPU or memory.
    fn sift_sizes(&mut self) {
        let (scene, empty_nodes) = (self.scene, &self.scene.empty_nodes);
        let before = self.offers.clone();
        let wanted =
            scene.dimensions.names().iter().zip(&self.group.size).enumerate().filter(|(_, (_, size))| **size > 0);
        for (dimension, (resource, &wanted)) in wanted.sorted_by_key(|(_, (name, _))| !name.contains('/')) {
            let mut passing = self.offers.clone();
            empty_nodes.keep_with(&mut passing, dimension, wanted);
            if !passing.is_clear() {
                self.offers = passing;
                continue;
            }
            let annotation = annotation_of(resource, self.group.shape.gpu_share);
            let advertised = annotation.map_or(resource.as_str(), |_| Resources::NVIDIA_GPU);
            if let Some(cause) = self.absence(|offer| offer.build.setup.why_absent(advertised)) {
                self.fail(distance::ONE_EDIT, Blocker::DriverAbsent(cause));
                continue;
            }
            if let Some(annotation) = annotation {
                self.fail(distance::OTHER_HARDWARE, Blocker::GpuShare(annotation.to_owned()));
                continue;
            }
            let room = |offer: usize| empty_nodes.of(offer).room[dimension];
            let whole = |offer: usize| scene.offers()[offer].build.allocatable.get(resource);
            let largest = self.offers.ones().min_by_key(|&it| std::cmp::Reverse((room(it), whole(it)))).unwrap_or(0);
            let blocker = Blocker::TooLarge {
                resource: resource.clone(),
                wanted,
                most: room(largest),
                instance_type: scene.offers()[largest].instance_type().name.clone(),
                besides: before.ones().any(|offer| room(offer) >= wanted),
            };
            self.explain(why_so_little(scene, largest, resource, wanted));
            self.fail(
                if room(largest).max(whole(largest)) > 0 { distance::TOO_SMALL } else { distance::OTHER_HARDWARE },
                blocker,
            );
        }
    }

    fn sift_devices(&mut self) {
        let (scene, need_counts) = (self.scene, self.group.need_counts());
        let mut passing = self.offers.clone();
        scene.empty_nodes.keep_holding(&mut passing, &need_counts, &scene.device_needs);
        let device_needs = need_counts.keys().copied().collect_vec();
        let mut refusals = Vec::new();
        if self.scene.launchable(self.id).roams {
            for (device_set, offers) in &scene.empty_nodes.device_sets {
                if let Err(refusal) =
                    scene.device_needs.take_shared(*device_set, &device_needs, &mut self.solver.state.shared.clone())
                {
                    refusals.extend(passing.intersection(offers).next().map(|offer| (refusal, offer)));
                    passing.difference_with(offers);
                }
            }
        }
        if !passing.is_clear() {
            self.offers = passing;
            return;
        }

        let claims = device_needs.iter().flat_map(|&device_need| scene.device_needs.claims(device_need)).collect_vec();
        let absence = self.absence(|offer| {
            let setup = &offer.build.setup;
            let of_resource = || self.group.requests.iter().find_map(|(name, _)| setup.why_absent(name));
            setup.why_no_devices(&scene.device_needs.allocator, &claims).or_else(of_resource)
        });
        for (device_set, offers) in &scene.empty_nodes.device_sets {
            let offer = self.offers.intersection(offers).next();
            refusals
                .extend(offer.and_then(|offer| Some((scene.device_needs.refusal(*device_set, &need_counts)?, offer))));
        }
        let nearest =
            refusals.into_iter().min_by_key(|(refusal, offer)| (std::cmp::Reverse(refusal.nearness()), *offer));
        let Some((refusal, offer)) = nearest else { return };
        let lacks_class = matches!(*refusal, tenon_dra::Refusal::NoDeviceOfClass { .. });
        match absence.filter(|_| lacks_class) {
            Some(cause) => self.fail(distance::ONE_EDIT, Blocker::DriverAbsent(cause)),
            None => {
                let place = scene.offers()[offer].instance_type().name.clone();
                let distance = if lacks_class { distance::OTHER_HARDWARE } else { distance::TOO_SMALL };
                self.fail(distance, Blocker::Devices { place, refusal });
            }
        }
    }

    /// The first explanation that the prediction of some remaining offer has.
    fn absence(&self, explain: impl Fn(&Offer<'_>) -> Option<String>) -> Option<String> {
        let offers = self.offers.ones().map(|offer| &self.scene.offers()[offer]);
        offers
            .dedup_by(|a, b| Rc::ptr_eq(&a.build, &b.build) && Rc::ptr_eq(&a.purchase.flavor, &b.purchase.flavor))
            .find_map(explain)
    }

    fn sift_supply(&mut self, pool: usize) {
        let (scene, left) = (self.scene, &self.solver.state.left);
        if let Some(cause) = scene.holds_back(&scene.sites.market.pools[pool].spec.name, self.group) {
            self.fail(distance::FOR_NOW, Blocker::Throttled(cause.to_owned()));
        }
        self.keep(&scene.empty_nodes.available, distance::FOR_NOW, |sieve| {
            let (name, offering) = (&sieve.best().instance_type().name, sieve.best().offering());
            let cause = offering.shortage.as_ref().map(|shortage| format!(": {shortage}")).unwrap_or_default();
            Blocker::Unavailable(format!("nothing that fits is available, such as {name} in {}{cause}", offering.zone))
        });
        if let Some(blocker) = scene.unmet_min_values(pool, &self.offers).filter(|_| !scene.options.relax_min_values) {
            self.fail(distance::ONE_EDIT, blocker);
        }
        let offers = || self.offers.ones().map(|offer| &scene.offers()[offer]);
        let smallest = offers().min_by_key(|offer| offer.instance_type().capacity.get(Resources::CPU));
        let is_barred = offers().all(|offer| scene.limits.exceeded(offer, 1, left).is_some());
        if let Some(blocker) = smallest.filter(|_| is_barred).and_then(|offer| scene.limits.blocker(offer, left)) {
            self.fail(distance::FOR_NOW, blocker);
        }
        if scene.launchable(self.id).is_a_guess {
            let question =
                self.offers.minimum().and_then(|offer| scene.questions(offer, self.group).into_iter().next());
            self.explain(question.map(|question| question.message));
            self.fail(distance::FOR_NOW, Blocker::AwaitingProbe);
        }
    }
}

/// Why an offer has less of a resource than a pod wants, where a larger type is not the whole answer.
fn why_so_little(scene: &Scene<'_>, offer: usize, resource: &str, wanted: i64) -> Option<String> {
    let build = &scene.offers()[offer].build;
    let whole = build.allocatable.get(resource);
    let daemon =
        scene.empty_nodes.largest_daemon(offer, &build.setup, resource).filter(|(_, it)| whole >= wanted && *it > 0);
    let taken =
        daemon.map(|(key, amount)| format!("DaemonSet {key} takes {} on every node", roughly(resource, amount)));
    let source = match resource {
        Resources::EPHEMERAL_STORAGE => {
            Some("the class's blockDeviceMappings set the disk's size, or instanceStorePolicy RAID0 uses local disks")
        }
        _ if resource.starts_with(HUGE_PAGES) => {
            Some("huge pages come from the user data or the image; a DeviceProfile or NodeOverlay can state them")
        }
        _ => None,
    };
    let notes = [taken, shown_by(&scene.offers()[offer], resource), source.map(str::to_owned)];
    Some(notes.into_iter().flatten().join("; ")).filter(|notes| !notes.is_empty())
}

fn shown_by(offer: &Offer<'_>, name: &str) -> Option<String> {
    offer.build.setup.teacher_of(name).map(|node| format!("that was learnt from node {node}"))
}
