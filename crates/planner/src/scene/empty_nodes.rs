//! What each offer has left for pods once its DaemonSets run.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{
    AttachLimits, CapacityType, ClaimSource, DaemonSet, EBS_DRIVER, ObjectKey, PodShape, Resources, Snapshot,
    device::{ClaimSpec, Reach, ResourceSliceTemplate},
};

use super::{
    DeviceNeeds, DeviceSetId, Dimensions, NeedCounts, Offer, SiteSet, Sites, dimensions::UNLIMITED, ladder::Ladder,
};
use crate::{
    pack::consume,
    predict::{Setup, admitted_daemon},
};

/// The room and devices of a new node. Offers that differ only in pool, zone or price share one.
pub(crate) struct EmptyNode {
    pub room: Vec<i64>,
    /// The requests of its DaemonSets' pods.
    pub overhead: Rc<Resources>,
    pub device_set: DeviceSetId,
}

pub(crate) struct EmptyNodes {
    empty_nodes: Vec<EmptyNode>,
    by_offer: Vec<u32>,
    /// By dimension.
    ladders: Vec<Ladder>,
    /// The offers that start out with each device set.
    pub device_sets: Vec<(DeviceSetId, SiteSet)>,
    pub(super) daemons: Vec<Daemon>,
    pub by_pool: Vec<SiteSet>,
    pub available: SiteSet,
    pub spot: SiteSet,
    pub with_gpus: SiteSet,
    pub fractions: SiteSet,
    /// The offers whose device plugin gives a container at most one of some resource.
    pub rationed: Vec<usize>,
    /// The offers that have huge pages only if they are launched with an EFA.
    pub huge_pages_need_efa: SiteSet,
    /// The offers about which something is in doubt.
    pub doubtful: SiteSet,
}

/// A DaemonSet, and where it runs.
pub(super) struct Daemon {
    pub set: Arc<DaemonSet>,
    pub shape: Arc<PodShape>,
    pub claims: Vec<Arc<ClaimSpec>>,
    pub sites: SiteSet,
}

impl Daemon {
    fn new(snapshot: &Snapshot, sites: &Sites<'_>, set: &Arc<DaemonSet>) -> Self {
        let shape = admitted_daemon(snapshot, set);
        let claims = shape.claims.iter().filter_map(|claim| match &claim.source {
            ClaimSource::Template(name) => snapshot.devices.claim_templates.get(&set.key.sibling(name)),
            // One claim for all its pods can only be of devices that belong to no node.
            ClaimSource::Claim(_) => None,
        });
        Self {
            claims: claims.map(|template| Arc::clone(&template.spec)).collect(),
            sites: sites.open_to(&shape),
            set: Arc::clone(set),
            shape,
        }
    }

    /// What its pod requests on a node that is set up so.
    pub(super) fn requests<'s>(&'s self, setup: Option<&'s Setup>) -> &'s Resources {
        setup.and_then(|setup| setup.requests_of(&self.set.key, &self.shape.requests)).unwrap_or(&self.shape.requests)
    }

    /// A pod that asks for a resource that the node lacks stays pending, and takes nothing.
    pub(super) fn can_start(&self, allocatable: &Resources, device_needs: &DeviceNeeds<'_>) -> bool {
        self.shape
            .requests
            .iter()
            .all(|(name, _)| !name.contains('/') || allocatable.get(name) > 0 || device_needs.can_serve(name))
    }
}

impl EmptyNodes {
    pub(super) fn new(
        snapshot: &Snapshot,
        dimensions: &Dimensions,
        sites: &Sites<'_>,
        device_needs: &mut DeviceNeeds<'_>,
    ) -> Self {
        let offers = &sites.market.offers;
        let daemons: Vec<_> = snapshot.daemon_sets.values().map(|set| Daemon::new(snapshot, sites, set)).collect();
        let reaches = device_reaches(snapshot, sites, device_needs);
        let mut builder = Builder {
            attach_limits: attach_limits_by_type(snapshot),
            dimensions,
            device_needs,
            daemons: &daemons,
            layouts: Vec::new(),
            overheads: FxHashMap::default(),
        };

        let mut empty_nodes = Vec::new();
        let mut known = FxHashMap::default();
        let mut by_offer: Vec<u32> = Vec::with_capacity(offers.len());
        // DaemonSets and devices tell apart the offers of one build.
        let telling: Vec<_> = daemons.iter().map(|daemon| &daemon.sites).chain(&reaches).collect();
        let mut key = Vec::new();
        for (site, offer) in offers.iter().enumerate() {
            key.splice(.., [Rc::as_ptr(&offer.build).addr()]);
            key.extend(telling.iter().positions(|sites| sites.contains(site)));
            by_offer.push(known.get(&key).copied().unwrap_or_else(|| {
                let running = daemons.iter().positions(|daemon| daemon.sites.contains(site)).collect_vec();
                let reached = reaches.iter().positions(|reach| reach.contains(site)).collect_vec();
                let id = empty_nodes.len() as u32;
                empty_nodes.push(builder.empty_node(offer, &running, &reached));
                known.insert(key.clone(), id);
                id
            }));
        }

        let those =
            |test: &dyn Fn(&Offer<'_>) -> bool| sites.those((0..offers.len()).filter(|&site| test(&offers[site])));
        let mut device_sets = std::collections::BTreeMap::<DeviceSetId, SiteSet>::new();
        for (site, &empty_node) in by_offer.iter().enumerate() {
            device_sets.entry(empty_nodes[empty_node as usize].device_set).or_insert_with(|| sites.none()).insert(site);
        }
        let mut by_pool = vec![sites.none(); sites.market.pools.len()];
        offers.iter().enumerate().for_each(|(site, offer)| by_pool[offer.purchase.pool.index].insert(site));
        let ladder = |dimension: usize| {
            let amounts: Vec<_> = empty_nodes.iter().map(|node| node.room[dimension]).collect();
            Ladder::new(sites.all_offers.len(), &amounts, by_offer.iter().map(|&it| it as usize).enumerate())
        };
        Self {
            ladders: (0..dimensions.len()).map(ladder).collect(),
            device_sets: device_sets.into_iter().collect(),
            by_pool,
            available: those(&|offer| offer.offering().available),
            spot: those(&|offer| offer.offering().capacity_type == CapacityType::Spot),
            with_gpus: those(&|offer| offer.instance_type().facts.gpus.is_some()),
            fractions: those(&|offer| offer.instance_type().facts.gpus.as_ref().is_some_and(|g| g.fraction.is_some())),
            rationed: those(&|offer| !offer.build.setup.one_per_container.is_empty()).ones().collect(),
            huge_pages_need_efa: those(&|offer| offer.build.setup.huge_pages_need_efa),
            doubtful: those(&|offer| offer.build.setup.has_doubts()),
            empty_nodes,
            by_offer,
            daemons,
        }
    }

    pub(crate) fn id_of(&self, offer: usize) -> usize {
        self.by_offer[offer] as usize
    }

    pub(crate) fn of(&self, offer: usize) -> &EmptyNode {
        &self.empty_nodes[self.id_of(offer)]
    }

    /// The DaemonSet that takes the most of a resource on an offer, and how much.
    pub(crate) fn largest_daemon(&self, offer: usize, setup: &Setup, resource: &str) -> Option<(&ObjectKey, i64)> {
        let running = self.daemons.iter().filter(|daemon| daemon.sites.contains(offer));
        running.map(|daemon| (&daemon.set.key, daemon.requests(Some(setup)).get(resource))).max_by_key(|(_, it)| *it)
    }

    /// Keeps the offers that have room for `size`.
    pub(crate) fn keep_fitting(&self, offers: &mut SiteSet, size: &[i64]) {
        for (dimension, &amount) in size.iter().enumerate() {
            self.keep_with(offers, dimension, amount);
        }
    }

    pub(crate) fn keep_with(&self, offers: &mut SiteSet, dimension: usize, amount: i64) {
        self.ladders[dimension].keep_with(offers, amount);
    }

    /// Keeps the offers whose devices hold some device needs.
    pub(crate) fn keep_holding(&self, offers: &mut SiteSet, need_counts: &NeedCounts, device_needs: &DeviceNeeds<'_>) {
        for (device_set, with_device_set) in self.device_sets.iter().filter(|_| !need_counts.is_empty()) {
            if !offers.is_disjoint(with_device_set) && !device_needs.holds(*device_set, need_counts) {
                offers.difference_with(with_device_set);
            }
        }
    }
}

/// For each selector by which published devices reach several nodes, the sites that it selects.
fn device_reaches(snapshot: &Snapshot, sites: &Sites<'_>, device_needs: &DeviceNeeds<'_>) -> Vec<SiteSet> {
    let slices =
        snapshot.devices.slices.values().filter(|slice| !device_needs.is_empty() && slice.node_name().is_none());
    let reaches =
        slices.flat_map(|slice| slice.reach.iter().chain(slice.devices.iter().flat_map(|device| &device.reach)));
    let selectors: BTreeSet<_> =
        reaches.filter_map(|reach| if let Reach::Selected(selector) = reach { Some(selector) } else { None }).collect();
    selectors.into_iter().map(|selector| sites.selected_by(selector)).collect()
}

/// A CSI driver's limit goes by instance type, so a running node shows it for the next of its type.
fn attach_limits_by_type(snapshot: &Snapshot) -> FxHashMap<&str, &AttachLimits> {
    let instance_type = |name: &String| snapshot.nodes.get(name)?.label(keys::INSTANCE_TYPE);
    snapshot.attach_limits.iter().filter_map(|(node, limits)| Some((instance_type(node)?, &**limits))).collect()
}

/// Lifts the limit on each resource that DRA serves on a node, since its device need accounts for it.
pub(super) fn leave_to_dra(room: &mut [i64], dimensions: &Dimensions, device_needs: &DeviceNeeds<'_>) {
    for (room, name) in room.iter_mut().zip(dimensions.names()) {
        if *room == 0 && device_needs.can_serve(name) {
            *room = UNLIMITED;
        }
    }
}

struct Builder<'a, 'k> {
    attach_limits: FxHashMap<&'a str, &'a AttachLimits>,
    dimensions: &'a Dimensions,
    device_needs: &'a mut DeviceNeeds<'k>,
    daemons: &'a [Daemon],
    layouts: Vec<(Layout, DeviceSetId)>,
    /// The sum and the size of what some DaemonSets request.
    overheads: FxHashMap<Vec<Started>, (Rc<Resources>, Vec<i64>)>,
}

/// A DaemonSet's index, and the address of its requests: its template's, or those that a node has shown.
type Started = (usize, *const Resources);

/// All that decides what a claim can get on a new node.
#[derive(PartialEq)]
struct Layout {
    advertised: Resources,
    reached: Vec<usize>,
    slices: Vec<ResourceSliceTemplate>,
}

impl Builder<'_, '_> {
    fn empty_node(&mut self, offer: &Offer<'_>, running: &[usize], reached: &[usize]) -> EmptyNode {
        let (allocatable, setup, instance_type) = (&offer.build.allocatable, &offer.build.setup, offer.instance_type());
        let attach_limit = |driver: &str| {
            let of_running_node = || self.attach_limits.get(instance_type.name.as_str())?.0.get(driver).copied();
            let of_table = (driver == EBS_DRIVER).then_some(instance_type.ebs_limit);
            setup.attach_limit(driver).or_else(of_running_node).or(of_table)
        };
        let gpu_memory = instance_type.facts.gpus.as_ref().map_or(0, |gpus| gpus.memory_mib.into());
        let mut room = self.dimensions.room(allocatable, gpu_memory, attach_limit);
        leave_to_dra(&mut room, self.dimensions, self.device_needs);
        let mut device_set = self.device_set(offer, reached);
        let has_device_needs = !self.device_needs.is_empty();
        let mut started = Vec::new();
        for &index in running {
            let daemon = &self.daemons[index];
            if !daemon.can_start(allocatable, self.device_needs) {
                continue;
            }
            let device_need =
                if has_device_needs { self.device_needs.intern(&daemon.claims, &daemon.shape.requests) } else { None };
            if let Some(device_need) = device_need {
                let step = self.device_needs.step(device_set, device_need);
                let Ok(step) = &*step else { continue };
                device_set = step.next;
            }
            started.push((index, std::ptr::from_ref(daemon.requests(Some(setup)))));
        }
        let (overhead, size) = self.overheads.entry(started).or_insert_with_key(|started| {
            let mut sum = Resources::default();
            started.iter().for_each(|&(daemon, _)| sum.add(self.daemons[daemon].requests(Some(setup))));
            let size = self.dimensions.size(&sum);
            (Rc::new(sum), size)
        });
        consume(&mut room, size, 1);
        if !setup.static_pods.is_empty() {
            consume(&mut room, &self.dimensions.size(&setup.static_pods), 1);
        }
        EmptyNode { room, overhead: Rc::clone(overhead), device_set }
    }

    fn device_set(&mut self, offer: &Offer<'_>, reached: &[usize]) -> DeviceSetId {
        let slices = if self.device_needs.is_empty() { &[][..] } else { &offer.build.setup.slices };
        let served =
            offer.build.allocatable.iter().filter(|&(name, amount)| amount > 0 && self.device_needs.can_serve(name));
        let advertised = served.map(|(name, _)| (name, 1)).collect();
        let layout = Layout { advertised, reached: reached.to_vec(), slices: slices.to_vec() };
        if let Some((_, device_set)) = self.layouts.iter().find(|(known, _)| *known == layout) {
            return *device_set;
        }
        let device_set = self
            .device_needs
            .add_device_set(self.device_needs.allocator.predicted(slices, &offer.labels()), layout.advertised.clone());
        self.layouts.push((layout, device_set));
        device_set
    }
}
