//! Devices, reduced to small numbers that the packer can work with.
//!
//! A *device need* is all that one pod asks of DRA. A *device set* is the devices of a node to come, with some device needs taken. What
//! one device need does to one device set is worked out once, however many pods and nodes repeat it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;
use tenon_dra::{Allocation, Allocator, NodeDevices, Refusal, SharedUsage};
use tenon_model::{
    Labels, Resources,
    device::{Amount, ClaimSpec, DeviceState},
};

pub(crate) type DeviceNeedId = usize;
pub(crate) type DeviceSetId = usize;
/// The device needs on one node and how many of each, in order of device need.
pub(crate) type NeedCounts = BTreeMap<DeviceNeedId, u32>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct DeviceNeed {
    claims: Vec<Arc<ClaimSpec>>,
    /// The requests that a DeviceClass serves on a node that does not advertise them.
    extended: Resources,
}

struct DeviceSet {
    node: NodeDevices,
    shared: SharedUsage,
    advertised: Rc<Resources>,
}

/// One device need, taken from one device set.
pub(crate) struct Step {
    pub next: DeviceSetId,
    pub allocation: Allocation,
}

type Tried = Rc<Result<Step, Box<Refusal>>>;

pub(crate) struct DeviceNeeds<'a> {
    pub allocator: Allocator<'a>,
    devices: &'a DeviceState,
    /// What has been taken before any pod is placed.
    pub(super) shared: SharedUsage,
    /// Whether a node can reach devices that are not its own.
    pub has_shared_devices: bool,
    device_needs: Vec<DeviceNeed>,
    ids: FxHashMap<DeviceNeed, DeviceNeedId>,
    device_sets: RefCell<Vec<Rc<DeviceSet>>>,
    steps: RefCell<FxHashMap<(DeviceSetId, DeviceNeedId), Tried>>,
}

impl<'a> DeviceNeeds<'a> {
    pub(super) fn new(devices: &'a DeviceState, allocator: Allocator<'a>) -> Self {
        let (shared, device_needs, ids, device_sets, steps) = Default::default();
        let has_shared_devices = devices.slices.values().any(|slice| slice.node_name().is_none());
        Self { allocator, devices, shared, has_shared_devices, device_needs, ids, device_sets, steps }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.device_needs.is_empty()
    }

    /// Whether DRA stands in for this resource where a node does not advertise it.
    pub(crate) fn can_serve(&self, resource: &str) -> bool {
        resource.contains('/') && self.devices.class_for_resource(resource).is_some()
    }

    /// `None` for a pod that needs nothing of DRA on any node.
    pub(super) fn intern(&mut self, claims: &[Arc<ClaimSpec>], requests: &Resources) -> Option<DeviceNeedId> {
        let extended: Resources = requests.iter().filter(|(name, _)| self.can_serve(name)).collect();
        if claims.is_empty() && extended.is_empty() {
            return None;
        }
        Some(*self.ids.entry(DeviceNeed { claims: claims.to_vec(), extended }).or_insert_with_key(|device_need| {
            self.device_needs.push(device_need.clone());
            self.device_needs.len() - 1
        }))
    }

    /// Allocates a claim from the devices that every node can reach, if they suffice.
    pub(super) fn serve_everywhere(&mut self, claim: &ClaimSpec) -> bool {
        let mut anywhere = self.allocator.predicted(&[], &Labels::new());
        let found = self.allocator.allocate(&anywhere, &self.shared, &[claim]);
        let found = found.ok().filter(|found| !found.node_local && found.reach.is_empty());
        found.map(|found| found.commit(&mut anywhere, &mut self.shared)).is_some()
    }

    pub(crate) fn claims(&self, device_need: DeviceNeedId) -> impl Iterator<Item = &ClaimSpec> {
        self.device_needs[device_need].claims.iter().map(|claim| &**claim)
    }

    pub(super) fn has_alternatives(&self, device_need: DeviceNeedId) -> bool {
        self.claims(device_need).flat_map(|claim| &claim.requests).any(|request| request.alternatives.len() > 1)
    }

    /// For sorting: how many devices a device need's claims ask for.
    pub(super) fn bulk(&self, device_need: Option<DeviceNeedId>) -> u64 {
        let requests =
            device_need.into_iter().flat_map(|device_need| self.claims(device_need)).flat_map(|claim| &claim.requests);
        let count = |amount| if let Amount::Count(count) = amount { count } else { u64::MAX };
        requests
            .filter_map(|request| request.alternatives.first())
            .fold(0, |sum, first| count(first.amount).saturating_add(sum))
    }

    /// Allocates some device needs together on one node. Nothing changes until the result is committed.
    pub(crate) fn allocate(
        &self,
        device_needs: &[DeviceNeedId],
        node: &NodeDevices,
        shared: &SharedUsage,
        advertised: &Resources,
    ) -> Result<Allocation, Box<Refusal>> {
        let extended: Vec<_> = device_needs
            .iter()
            .filter_map(|&device_need| self.allocator.extended(&self.device_needs[device_need].extended, advertised))
            .collect();
        let claims = device_needs
            .iter()
            .flat_map(|&device_need| self.claims(device_need))
            .chain(extended.iter().map(|made| &made.claim));
        let claims: Vec<&ClaimSpec> = claims.collect();
        if claims.is_empty() {
            return Ok(Allocation::default());
        }
        self.allocator.allocate(node, shared, &claims).map_err(Box::new)
    }

    pub(super) fn add_device_set(&self, node: NodeDevices, advertised: Resources) -> DeviceSetId {
        self.push(DeviceSet { node, shared: self.shared.clone(), advertised: Rc::new(advertised) })
    }

    pub(crate) fn step(&self, device_set: DeviceSetId, device_need: DeviceNeedId) -> Tried {
        if let Some(step) = self.steps.borrow().get(&(device_set, device_need)) {
            return Rc::clone(step);
        }
        let from = Rc::clone(&self.device_sets.borrow()[device_set]);
        let step =
            Rc::new(self.allocate(&[device_need], &from.node, &from.shared, &from.advertised).map(|allocation| {
                if allocation.devices.is_empty() {
                    return Step { next: device_set, allocation };
                }
                let (mut node, mut shared) = (from.node.clone(), from.shared.clone());
                allocation.commit(&mut node, &mut shared);
                Step {
                    next: self.push(DeviceSet { node, shared, advertised: Rc::clone(&from.advertised) }),
                    allocation,
                }
            }));
        self.steps.borrow_mut().insert((device_set, device_need), Rc::clone(&step));
        step
    }

    /// Takes some device needs from a device set, showing `visit` each allocation. Returns whether it all fits.
    pub(crate) fn walk(
        &self,
        mut device_set: DeviceSetId,
        need_counts: &NeedCounts,
        mut visit: impl FnMut(&Allocation),
    ) -> bool {
        in_order(need_counts).all(|device_need| {
            let step = self.step(device_set, device_need);
            step.as_ref().as_ref().is_ok_and(|step| {
                visit(&step.allocation);
                device_set = step.next;
                true
            })
        })
    }

    pub(crate) fn holds(&self, device_set: DeviceSetId, need_counts: &NeedCounts) -> bool {
        self.walk(device_set, need_counts, |_| ())
    }

    /// Why a device set does not hold some device needs.
    pub(crate) fn refusal(&self, mut device_set: DeviceSetId, need_counts: &NeedCounts) -> Option<Box<Refusal>> {
        in_order(need_counts).find_map(|device_need| {
            self.step(device_set, device_need).as_ref().as_ref().map(|step| device_set = step.next).err().cloned()
        })
    }

    /// Takes from `shared` what a device need needs, on a node of this device set, of the devices that other nodes reach too.
    pub(crate) fn take_shared(
        &self,
        device_set: DeviceSetId,
        device_needs: &[DeviceNeedId],
        shared: &mut SharedUsage,
    ) -> Result<(), Box<Refusal>> {
        let from = Rc::clone(&self.device_sets.borrow()[device_set]);
        self.allocate(device_needs, &from.node, shared, &from.advertised)?.commit(&mut from.node.clone(), shared);
        Ok(())
    }

    fn push(&self, state: DeviceSet) -> DeviceSetId {
        let mut device_sets = self.device_sets.borrow_mut();
        device_sets.push(Rc::new(state));
        device_sets.len() - 1
    }
}

fn in_order(need_counts: &NeedCounts) -> impl Iterator<Item = DeviceNeedId> {
    need_counts.iter().flat_map(|(&device_need, &count)| std::iter::repeat_n(device_need, count as usize))
}
