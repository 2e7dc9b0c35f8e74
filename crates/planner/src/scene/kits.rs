//! Devices, reduced to small numbers that the packer can work with.
//!
//! A *kit* is all that one pod asks of DRA. An *outfit* is the devices of a node to come, with some kits taken. What
//! one kit does to one outfit is worked out once, however many pods and nodes repeat it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use rustc_hash::FxHashMap;
use tenon_dra::{Allocation, Allocator, NodeDevices, Refusal, SharedUsage};
use tenon_model::{
    Labels, Resources,
    device::{Amount, ClaimSpec, DeviceState},
};

pub(crate) type KitId = usize;
pub(crate) type Outfit = usize;
/// The kits on one node and how many of each, in order of kit.
pub(crate) type Loadout = BTreeMap<KitId, u32>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Kit {
    claims: Vec<Arc<ClaimSpec>>,
    /// The requests that a DeviceClass serves on a node that does not advertise them.
    extended: Resources,
}

struct OutfitState {
    node: NodeDevices,
    shared: SharedUsage,
    advertised: Rc<Resources>,
}

/// One kit, taken from one outfit.
pub(crate) struct Step {
    pub next: Outfit,
    pub allocation: Allocation,
}

type Tried = Rc<Result<Step, Box<Refusal>>>;

pub(crate) struct Kits<'a> {
    pub allocator: Allocator<'a>,
    devices: &'a DeviceState,
    /// What has been taken before any pod is placed.
    pub(super) shared: SharedUsage,
    kits: Vec<Kit>,
    ids: FxHashMap<Kit, KitId>,
    outfits: RefCell<Vec<Rc<OutfitState>>>,
    steps: RefCell<FxHashMap<(Outfit, KitId), Tried>>,
}

impl<'a> Kits<'a> {
    pub(super) fn new(devices: &'a DeviceState, allocator: Allocator<'a>) -> Self {
        let (shared, kits, ids, outfits, steps) = Default::default();
        Self { allocator, devices, shared, kits, ids, outfits, steps }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kits.is_empty()
    }

    /// Whether DRA stands in for this resource where a node does not advertise it.
    pub(crate) fn can_serve(&self, resource: &str) -> bool {
        resource.contains('/') && self.devices.class_for_resource(resource).is_some()
    }

    /// `None` for a pod that needs nothing of DRA on any node.
    pub(super) fn intern(&mut self, claims: &[Arc<ClaimSpec>], requests: &Resources) -> Option<KitId> {
        let extended: Resources = requests.iter().filter(|(name, _)| self.can_serve(name)).collect();
        if claims.is_empty() && extended.is_empty() {
            return None;
        }
        Some(*self.ids.entry(Kit { claims: claims.to_vec(), extended }).or_insert_with_key(|kit| {
            self.kits.push(kit.clone());
            self.kits.len() - 1
        }))
    }

    /// Allocates a claim from the devices that every node can reach, if they suffice.
    pub(super) fn serve_everywhere(&mut self, claim: &ClaimSpec) -> bool {
        let mut anywhere = self.allocator.predicted(&[], &Labels::new());
        let found = self.allocator.allocate(&anywhere, &self.shared, &[claim]);
        let found = found.ok().filter(|found| !found.node_local && found.reach.is_empty());
        found.map(|found| found.commit(&mut anywhere, &mut self.shared)).is_some()
    }

    pub(crate) fn claims(&self, kit: KitId) -> impl Iterator<Item = &ClaimSpec> {
        self.kits[kit].claims.iter().map(|claim| &**claim)
    }

    pub(super) fn has_alternatives(&self, kit: KitId) -> bool {
        self.claims(kit).flat_map(|claim| &claim.requests).any(|request| request.alternatives.len() > 1)
    }

    /// For sorting: how many devices a kit's claims ask for.
    pub(super) fn bulk(&self, kit: Option<KitId>) -> u64 {
        let requests = kit.into_iter().flat_map(|kit| self.claims(kit)).flat_map(|claim| &claim.requests);
        let count = |amount| if let Amount::Count(count) = amount { count } else { u64::MAX };
        requests
            .filter_map(|request| request.alternatives.first())
            .fold(0, |sum, first| count(first.amount).saturating_add(sum))
    }

    /// Allocates some kits together on one node. Nothing changes until the result is committed.
    pub(crate) fn allocate(
        &self,
        kits: &[KitId],
        node: &NodeDevices,
        shared: &SharedUsage,
        advertised: &Resources,
    ) -> Result<Allocation, Box<Refusal>> {
        let extended: Vec<_> =
            kits.iter().filter_map(|&kit| self.allocator.extended(&self.kits[kit].extended, advertised)).collect();
        let claims = kits.iter().flat_map(|&kit| self.claims(kit)).chain(extended.iter().map(|made| &made.claim));
        let claims: Vec<&ClaimSpec> = claims.collect();
        if claims.is_empty() {
            return Ok(Allocation::default());
        }
        self.allocator.allocate(node, shared, &claims).map_err(Box::new)
    }

    pub(super) fn add_outfit(&self, node: NodeDevices, advertised: Resources) -> Outfit {
        self.push(OutfitState { node, shared: self.shared.clone(), advertised: Rc::new(advertised) })
    }

    pub(crate) fn step(&self, outfit: Outfit, kit: KitId) -> Tried {
        if let Some(step) = self.steps.borrow().get(&(outfit, kit)) {
            return Rc::clone(step);
        }
        let from = Rc::clone(&self.outfits.borrow()[outfit]);
        let step = Rc::new(self.allocate(&[kit], &from.node, &from.shared, &from.advertised).map(|allocation| {
            if allocation.devices.is_empty() {
                return Step { next: outfit, allocation };
            }
            let (mut node, mut shared) = (from.node.clone(), from.shared.clone());
            allocation.commit(&mut node, &mut shared);
            Step { next: self.push(OutfitState { node, shared, advertised: Rc::clone(&from.advertised) }), allocation }
        }));
        self.steps.borrow_mut().insert((outfit, kit), Rc::clone(&step));
        step
    }

    /// Takes a loadout from an outfit, showing `visit` each allocation. Returns whether it all fits.
    pub(crate) fn walk(&self, mut outfit: Outfit, loadout: &Loadout, mut visit: impl FnMut(&Allocation)) -> bool {
        in_order(loadout).all(|kit| {
            let step = self.step(outfit, kit);
            step.as_ref().as_ref().is_ok_and(|step| {
                visit(&step.allocation);
                outfit = step.next;
                true
            })
        })
    }

    pub(crate) fn holds(&self, outfit: Outfit, loadout: &Loadout) -> bool {
        self.walk(outfit, loadout, |_| ())
    }

    /// Why an outfit does not hold a loadout.
    pub(crate) fn refusal(&self, mut outfit: Outfit, loadout: &Loadout) -> Option<Box<Refusal>> {
        in_order(loadout)
            .find_map(|kit| self.step(outfit, kit).as_ref().as_ref().map(|step| outfit = step.next).err().cloned())
    }

    /// Takes from `shared` what a kit needs, on a node of this outfit, of the devices that other nodes reach too.
    pub(crate) fn take_shared(
        &self,
        outfit: Outfit,
        kits: &[KitId],
        shared: &mut SharedUsage,
    ) -> Result<(), Box<Refusal>> {
        let from = Rc::clone(&self.outfits.borrow()[outfit]);
        self.allocate(kits, &from.node, shared, &from.advertised)?.commit(&mut from.node.clone(), shared);
        Ok(())
    }

    /// Whether a node can reach devices that are not its own.
    pub(crate) fn has_shared_devices(&self) -> bool {
        self.devices.slices.values().any(|slice| slice.node_name().is_none())
    }

    fn push(&self, state: OutfitState) -> Outfit {
        let mut outfits = self.outfits.borrow_mut();
        outfits.push(Rc::new(state));
        outfits.len() - 1
    }
}

fn in_order(loadout: &Loadout) -> impl Iterator<Item = KitId> {
    loadout.iter().flat_map(|(&kit, &count)| std::iter::repeat_n(kit, count as usize))
}
