//! What placing pods changes.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    rc::Rc,
    sync::Arc,
};

use rustc_hash::FxHashMap;
use tenon_catalog::labels::GPU_MEMORY;
use tenon_dra::{NodeDevices, SharedUsage};
use tenon_model::{
    EBS_DRIVER, ObjectKey, Pod,
    device::{ClaimSpec, ResourceClaim},
};

use super::{
    Group, Host, Residence, Scene, SiteSet,
    empty_nodes::leave_to_dra,
    gpu_shares,
    ladder::Ladder,
    needs::{self, Found},
    volumes::driver_of,
};
use crate::{pack::consume, predict::ATTACHMENTS, tallies::Tallies};

/// Cheap to clone, so that a placement can be tried and thrown away: clones share each list until one of them writes to it.
#[derive(Clone)]
pub(crate) struct State {
    first_host: usize,
    dimensions: usize,
    /// One row for each host.
    room: Rc<[i64]>,
    /// The room before any pod was placed, and by dimension, the hosts in order of that.
    first_room: Rc<[i64]>,
    ladders: Rc<OnceCell<Vec<Ladder>>>,
    host_tallies: Rc<[Rc<Tallies>]>,
    devices: Rc<Vec<Rc<NodeDevices>>>,
    pub shared: SharedUsage,
    /// The hosts that take pods.
    pub open: SiteSet,
    /// By counter.
    census: Vec<Rc<Census>>,
    /// What each limit leaves.
    pub left: Vec<i64>,
}

/// One counter's figures, by domain.
#[derive(Clone, Default)]
pub(crate) struct Census {
    pub pods: Vec<u32>,
    /// The pods whose anti-affinity keeps the counted ones out.
    pub guards: Vec<u32>,
    pub hosts: Vec<u32>,
    /// All counted pods, also for a counter over hostnames.
    pub total: u32,
}

impl State {
    pub(super) fn new(scene: &Scene<'_>) -> Self {
        let sites = &scene.sites;
        let census = |domains: usize| {
            Rc::new(Census { pods: vec![0; domains], guards: vec![0; domains], hosts: vec![0; domains], total: 0 })
        };
        let mut state = Self {
            first_host: sites.first_host(),
            dimensions: scene.dimensions.len(),
            room: sites.hosts.iter().flat_map(|host| free_room(scene, host)).collect(),
            first_room: Rc::default(),
            ladders: Rc::default(),
            host_tallies: sites.hosts.iter().map(|_| Rc::default()).collect(),
            devices: Rc::default(),
            shared: scene.device_needs.shared.clone(),
            open: sites.those(sites.host_sites().filter(|&site| sites.host(site).takes_pods)),
            census: scene.topology.counters.iter().map(|counter| census(counter.parts().len())).collect(),
            left: scene.limits.left(&sites.hosts),
        };
        let extended_claims = needs::extended_claims(&scene.snapshot.devices);
        let mut residences = FxHashMap::default();
        for site in sites.host_sites() {
            let host = sites.host(site);
            if !scene.device_needs.is_empty() {
                let devices = state.free_devices(scene, host, &extended_claims);
                Rc::make_mut(&mut state.devices).push(Rc::new(devices));
            }
            state.reserve_for_daemons(scene, site);
            if host.is_leaving || scene.topology.is_empty() {
                continue;
            }
            state.count_host(scene, site, 1);
            for pod in host.pods() {
                let same =
                    (&pod.key.namespace, Arc::as_ptr(&pod.labels), Arc::as_ptr(&pod.shape), pod.deletion.is_some());
                state.settle(scene, residences.entry(same).or_insert_with(|| scene.residence_of(pod)), site);
            }
        }
        state.first_room = Rc::clone(&state.room);
        state
    }

    /// The open hosts that may have room for a pod of the group. Room only shrinks, so the first room tells.
    pub(crate) fn hosts_for(&self, group: &Group<'_>) -> SiteSet {
        let ladder = |dimension| {
            let amounts: Vec<_> = self.first_room.iter().skip(dimension).step_by(self.dimensions).copied().collect();
            Ladder::new(self.open.len(), &amounts, (self.first_host..).zip(0..amounts.len()))
        };
        let mut hosts = &*group.sites & &self.open;
        for (ladder, &amount) in
            self.ladders.get_or_init(|| (0..self.dimensions).map(ladder).collect()).iter().zip(&group.size)
        {
            ladder.keep_with(&mut hosts, amount);
        }
        hosts
    }

    pub(crate) fn room(&self, site: usize) -> &[i64] {
        &self.room[self.row(site)]
    }

    fn row(&self, site: usize) -> Range<usize> {
        let start = (site - self.first_host) * self.dimensions;
        start..start + self.dimensions
    }

    /// Whether any pod has been placed on a host.
    pub(crate) fn has_newcomers(&self, site: usize) -> bool {
        self.first_room[self.row(site)] != *self.room(site)
    }

    pub(crate) fn tallies(&self, site: usize) -> &Tallies {
        &self.host_tallies[site - self.first_host]
    }

    /// Only for a scene that has device needs.
    pub(crate) fn devices(&self, site: usize) -> &NodeDevices {
        &self.devices[site - self.first_host]
    }

    pub(crate) fn census(&self, counter: usize) -> &Census {
        &self.census[counter]
    }

    /// Makes a domain count for spreads, as if it had a node already.
    pub(crate) fn expect_host(&mut self, counter: usize, domain: usize) {
        Rc::make_mut(&mut self.census[counter]).hosts[domain] += 1;
    }

    pub(crate) fn take_room(&mut self, site: usize, size: &[i64]) {
        let row = self.row(site);
        consume(&mut Rc::make_mut(&mut self.room)[row], size, 1);
    }

    pub(crate) fn take_devices(&mut self, site: usize, allocation: &tenon_dra::Allocation) {
        let devices = &mut Rc::make_mut(&mut self.devices)[site - self.first_host];
        allocation.commit(Rc::make_mut(devices), &mut self.shared);
    }

    /// Counts a pod in at a site: a host, or an offer that stands for the domains of a new node.
    pub(crate) fn settle(&mut self, scene: &Scene<'_>, residence: &Residence, site: usize) {
        self.count_pod(scene, residence, site, 1);
        if let Some(host) = site.checked_sub(self.first_host).filter(|_| !residence.marks.is_empty()) {
            Rc::make_mut(&mut Rc::make_mut(&mut self.host_tallies)[host]).add(&residence.marks, 1);
        }
    }

    /// Takes a host out of the cluster, with its pods and its part of its pool's limits.
    pub(crate) fn remove_host(&mut self, scene: &Scene<'_>, site: usize) {
        let host = scene.sites.host(site);
        self.open.remove(site);
        scene
            .limits
            .held_by(host)
            .for_each(|(limit, amount)| self.left[limit] = self.left[limit].saturating_add(amount));
        if !scene.topology.counters.is_empty() {
            self.count_host(scene, site, -1);
            host.pods().for_each(|pod| self.count_pod(scene, &scene.residence_of(pod), site, -1));
        }
    }

    fn count_pod(&mut self, scene: &Scene<'_>, residence: &Residence, site: usize, change: i32) {
        let shift = |count: &mut u32| *count = count.saturating_add_signed(change);
        for &id in &residence.counted_in {
            let (counter, census) = (&scene.topology.counters[id], Rc::make_mut(&mut self.census[id]));
            let domain = counter.domain_of(site);
            domain.iter().for_each(|&domain| shift(&mut census.pods[domain]));
            if domain.is_some() || counter.column.is_none() {
                shift(&mut census.total);
            }
        }
        for &id in &residence.guards {
            if let Some(domain) = scene.topology.counters[id].domain_of(site) {
                shift(&mut Rc::make_mut(&mut self.census[id]).guards[domain]);
            }
        }
    }

    fn count_host(&mut self, scene: &Scene<'_>, site: usize, change: i32) {
        for (counter, census) in scene.topology.counters.iter().zip(&mut self.census) {
            if let Some(domain) = counter.domain_of(site) {
                let hosts = &mut Rc::make_mut(census).hosts[domain];
                *hosts = hosts.saturating_add_signed(change);
            }
        }
    }

    /// A host's devices, less what its pods hold. Claims that show no allocation of these devices are allocated here.
    fn free_devices(
        &mut self,
        scene: &Scene<'_>,
        host: &Host<'_>,
        extended: &BTreeMap<ObjectKey, &ResourceClaim>,
    ) -> NodeDevices {
        let allocator = &scene.device_needs.allocator;
        let mut node = match &host.expected {
            Some(forecast) => allocator.predicted(&forecast.setup.slices, host.labels()),
            None => allocator.published(host.name(), host.labels()),
        };
        let mut seen = BTreeSet::new();
        let is_uncounted = |claim: &ResourceClaim| host.expected.is_some() || claim.allocation.is_none();
        for pod in host.pods().take(if node.is_empty() { 0 } else { usize::MAX }) {
            let found =
                pod.shape.claims.iter().filter_map(|wanted| needs::lookup(&scene.snapshot.devices, pod, wanted).ok());
            let own = found.filter_map(|found| match found {
                Found::Claim(claim) => (is_uncounted(claim) && seen.insert(&claim.key)).then_some(&*claim.spec),
                Found::Template(spec) => Some(&**spec),
                Found::Unneeded => None,
            });
            let made = (extended.get(&pod.key).is_none_or(|claim| is_uncounted(claim)))
                .then(|| allocator.extended(&pod.shape.requests, &host.allocatable))
                .flatten();
            let claims: Vec<&ClaimSpec> = own.chain(made.as_ref().map(|made| &made.claim)).collect();
            if !claims.is_empty()
                && let Ok(taken) = allocator.allocate(&node, &self.shared, &claims)
            {
                taken.commit(&mut node, &mut self.shared);
            }
        }
        node
    }

    /// Keeps room for the DaemonSet pods that a host is about to get.
    fn reserve_for_daemons(&mut self, scene: &Scene<'_>, site: usize) {
        let host = scene.sites.host(site);
        let running = host.residents.own().iter().filter(|pod| pod.is_owned_by("DaemonSet"));
        for daemon in scene.empty_nodes.daemons.iter().filter(|daemon| daemon.sites.contains(site)) {
            let ObjectKey { namespace, name } = &daemon.set.key;
            let is_its =
                |pod: &Arc<Pod>| pod.key.namespace == *namespace && pod.owner.as_ref().is_some_and(|o| o.name == *name);
            if running.clone().any(is_its) || !daemon.can_start(&host.allocatable, &scene.device_needs) {
                continue;
            }
            let size = scene.dimensions.size(daemon.requests(host.expected.as_ref().map(|forecast| &forecast.setup)));
            if size.iter().zip(self.room(site)).any(|(size, room)| size > room) {
                continue;
            }
            if !scene.device_needs.is_empty() {
                let made = scene.device_needs.allocator.extended(&daemon.shape.requests, &host.allocatable);
                let claims: Vec<_> =
                    daemon.claims.iter().map(|claim| &**claim).chain(made.as_ref().map(|m| &m.claim)).collect();
                if !claims.is_empty() {
                    let Ok(taken) = scene.device_needs.allocator.allocate(self.devices(site), &self.shared, &claims)
                    else {
                        continue;
                    };
                    self.take_devices(site, &taken);
                }
            }
            self.take_room(site, &size);
        }
    }
}

/// What a host's pods leave of its allocatable resources and its volume attachments.
fn free_room(scene: &Scene<'_>, host: &Host<'_>) -> Vec<i64> {
    let limits = scene.snapshot.attach_limits.get(host.name());
    let attach_limit = |driver: &str| {
        let forecast = || {
            let forecast = host.expected.as_ref()?;
            let of_table = forecast.instance_type.as_ref().filter(|_| driver == EBS_DRIVER).map(|it| it.ebs_limit);
            forecast.setup.attach_limit(driver).or(of_table)
        };
        // As with other resources, a starting node counts with at least its forecast.
        limits.and_then(|limits| limits.0.get(driver).copied()).max(forecast())
    };
    let gpu_memory = ["nvidia.com/gpu.memory", GPU_MEMORY].iter().find_map(|key| host.labels().get(*key)?.parse().ok());
    let mut room = scene.dimensions.room(&host.allocatable, gpu_memory.unwrap_or(0), attach_limit);
    leave_to_dra(&mut room, &scene.dimensions, &scene.device_needs);
    for (room, name) in room.iter_mut().zip(scene.dimensions.names()) {
        let used = match name.strip_prefix(ATTACHMENTS) {
            Some(driver) if limits.is_some() => attached(scene, host, driver),
            _ => gpu_shares::held_by(name, host.residents),
        };
        // An overfull node still takes pods that ask for none of that resource.
        *room = room.saturating_sub(used).max(0);
    }
    room
}

fn attached(scene: &Scene<'_>, host: &Host<'_>, driver: &str) -> i64 {
    let claims = host.pods().flat_map(|pod| pod.all_volume_claims());
    claims.filter(|claim| driver_of(scene.snapshot, claim) == Some(driver)).collect::<BTreeSet<_>>().len() as i64
}
