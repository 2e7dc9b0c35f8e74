//! The entry point: a cluster's device objects, indexed for one plan.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenon_api::keys::{INITIALIZED, NODE_POOL};
use tenon_model::device::{
    AllocatedDevice, Alternative, Amount, ClaimSpec, Device, DeviceRequest, DeviceState, DeviceTaintRule, Reach,
    ResourceSlice, ResourceSliceTemplate,
};
use tenon_model::{Labels, Resources};

use crate::allocation::Allocation;
use crate::cel::{Selectors, Verdict};
use crate::diagnosis;
use crate::filter::{Assessment, Filter};
use crate::node::{NodeDevices, Seen, SharedUsage};
use crate::pool::Pool;
use crate::problem::{MAX_RESULTS, Problem};
use crate::refusal::Refusal;
use crate::search::Searcher;

/// Pools are built when a node first needs them, and selectors compiled when a claim does.
pub struct Allocator<'a> {
    state: &'a DeviceState,
    pools: Vec<Published<'a>>,
    /// The pools that belong to one node, by that node.
    by_node: FxHashMap<&'a str, Vec<usize>>,
    /// All other pools.
    wide: Vec<usize>,
    /// By the pool that they are limited to, if any.
    rules: FxHashMap<Option<&'a str>, Vec<&'a DeviceTaintRule>>,
    cel: RefCell<Selectors>,
    searcher: Searcher,
}

struct Published<'a> {
    key: (&'a str, &'a str),
    slices: Vec<&'a ResourceSlice>,
    held: Vec<&'a AllocatedDevice>,
    built: OnceCell<Rc<Pool>>,
}

/// The claim that the scheduler would make for a pod's extended resources.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extended {
    pub claim: ClaimSpec,
    /// The resources that the claim serves, and that the node need not advertise.
    pub resources: Vec<String>,
}

impl Published<'_> {
    fn reaches(&self) -> impl Iterator<Item = &Reach> {
        self.slices
            .iter()
            .flat_map(|slice| slice.reach.iter().chain(slice.devices.iter().filter_map(|d| d.reach.as_ref())))
    }
}

impl<'a> Allocator<'a> {
    pub fn new(state: &'a DeviceState) -> Self {
        let mut by_name = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for slice in state.slices.values() {
            by_name.entry((slice.driver.as_str(), slice.pool.as_str())).or_default().0.push(&**slice);
        }
        for held in state.claims.values().filter_map(|claim| claim.allocation.as_ref()).flat_map(|all| &all.devices) {
            if let Some((_, of_pool)) = by_name.get_mut(&(held.driver.as_str(), held.pool.as_str())) {
                of_pool.push(held);
            }
        }
        let mut pools = Vec::new();
        for (key, (slices, held)) in by_name {
            let published = |slices| Published { key, slices, held: held.clone(), built: OnceCell::new() };
            pools.extend(pools_of_one_name(slices).into_iter().map(published));
        }
        let (mut by_node, mut wide) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for (index, pool) in pools.iter().enumerate() {
            let only_node = pool.slices.first().and_then(|slice| slice.node_name());
            match only_node.filter(|node| pool.slices.iter().all(|slice| slice.node_name() == Some(node))) {
                Some(node) => by_node.entry(node).or_default().push(index),
                None => wide.push(index),
            }
        }
        let mut rules = FxHashMap::<_, Vec<_>>::default();
        for rule in state.taint_rules.values().filter(|rule| rule.taint.blocks()) {
            rules.entry(rule.pool.as_deref()).or_default().push(&**rule);
        }
        Self { state, pools, by_node, wide, rules, cel: RefCell::default(), searcher: Searcher::default() }
    }

    /// The devices of a node that exists, less what allocated claims hold. Until it is initialized, they are taken to
    /// be rid of their startup taints.
    pub fn published(&self, node: &str, labels: &Labels) -> NodeDevices {
        let is_starting = labels.contains_key(NODE_POOL) && !labels.contains_key(INITIALIZED);
        let profiles = self.state.profiles.values().filter(|profile| is_starting && profile.describes(labels));
        let passing: Vec<_> = profiles.flat_map(|profile| &profile.startup_taints).collect();
        let own = self.by_node.get(node).into_iter().flatten().map(|&index| {
            if passing.is_empty() {
                return local(self.pool(index));
            }
            let mut pool = self.build(index);
            let passes = |key: &str| passing.iter().any(|one| one.covers(&pool.driver) && one.taint.key == key);
            pool.slots.iter_mut().for_each(|slot| slot.taints.retain(|(taint, _)| !passes(&taint.key)));
            local(Rc::new(pool))
        });
        NodeDevices::new(own.chain(self.within_reach(node, labels)).collect())
    }

    /// The devices of a node to come: its own, and those of other pools that its labels bring within reach.
    pub fn predicted(&self, templates: &[ResourceSliceTemplate], labels: &Labels) -> NodeDevices {
        let own = templates.iter().map(|template| {
            let devices = template.devices.iter().map(|device| (device.clone(), None)).collect();
            let mut pool = Pool::new(&template.driver, "", devices, &template.shared_counters);
            self.apply_rules(&mut pool, None);
            local(Rc::new(pool))
        });
        NodeDevices::new(own.chain(self.within_reach("", labels)).collect())
    }

    /// Solves a pod's unallocated claims together. Nothing changes until the result is committed.
    pub fn allocate(
        &self,
        node: &NodeDevices,
        shared: &SharedUsage,
        claims: &[&ClaimSpec],
    ) -> Result<Allocation, Refusal> {
        let (view, cel) = (&*node.view, &mut *self.cel.borrow_mut());
        let mut problem = Problem::new(view, node.room(shared), claims, self.state, cel)?;
        let Some(solution) = self.searcher.solve(&problem)? else {
            return Err(self.explain(&problem, node, claims, cel));
        };
        let allocation = Allocation::new(&problem, &solution, claims.len(), view, cel);
        if allocation.unknown.is_none() {
            return Ok(allocation);
        }
        problem.drop_doubts();
        let certain = self.searcher.solve(&problem).ok().flatten();
        Ok(certain.map_or(allocation, |solution| Allocation::new(&problem, &solution, claims.len(), view, cel)))
    }

    /// What is wrong with a claim whatever the node.
    pub fn defect(&self, claim: &ClaimSpec) -> Option<Refusal> {
        let cel = &mut *self.cel.borrow_mut();
        for alternative in claim.requests.iter().flat_map(|request| &request.alternatives) {
            let filter = match Filter::new(alternative, self.state, cel) {
                Ok(filter) => filter,
                Err(refusal) => return Some(refusal),
            };
            if let Some((selector, cause)) = filter.selectors.iter().find_map(|&one| Some((one, cel.defect(one)?))) {
                return Some(Refusal::InvalidSelector { selector: cel.excerpt(selector), cause });
            }
        }
        let count = |alternative: &Alternative| match alternative.amount {
            Amount::Count(count) => usize::try_from(count).unwrap_or(usize::MAX),
            Amount::All => 0,
        };
        let least = claim.requests.iter().filter_map(|request| request.alternatives.iter().map(count).min());
        let wanted = least.fold(0, usize::saturating_add);
        (wanted > MAX_RESULTS).then_some(Refusal::TooManyDevices { wanted })
    }

    /// The claim for those of a pod's extended resources that a class answers to and that the node does not advertise.
    /// It draws on the same devices as any other claim.
    pub fn extended(&self, requests: &Resources, allocatable: &Resources) -> Option<Extended> {
        let unadvertised =
            requests.iter().filter(|(name, count)| *count > 0 && name.contains('/') && allocatable.get(name) == 0);
        let served = unadvertised.filter_map(|(name, count)| {
            let alternatives =
                vec![Alternative::counted(&self.state.class_for_resource(name)?.name, count.unsigned_abs())];
            Some((name.to_owned(), DeviceRequest { name: name.to_owned(), alternatives }))
        });
        let (resources, requests): (Vec<_>, Vec<_>) = served.unzip();
        (!requests.is_empty()).then(|| Extended { claim: ClaimSpec { requests, constraints: Vec::new() }, resources })
    }

    /// Whether a class would accept any of a driver's devices on the node, in use or not.
    pub fn has_class(&self, node: &NodeDevices, driver: &str, class: &str) -> bool {
        let (cel, alternative) = (&mut *self.cel.borrow_mut(), Alternative::counted(class, 1));
        let Ok(filter) = Filter::new(&alternative, self.state, cel) else { return false };
        node.view
            .devices()
            .filter(|seen| *seen.pool.driver == *driver)
            .any(|seen| matches!(filter.assess(seen, cel), Assessment::Accepted { .. }))
    }

    fn explain(&self, problem: &Problem, node: &NodeDevices, claims: &[&ClaimSpec], cel: &mut Selectors) -> Refusal {
        if let Some(refusal) = diagnosis::lone_failure(problem, &node.view, cel) {
            return refusal;
        }
        if problem.constraints.is_empty() {
            return diagnosis::together(problem);
        }
        let freed: Vec<_> = claims
            .iter()
            .map(|claim| ClaimSpec { requests: claim.requests.clone(), constraints: Vec::new() })
            .collect();
        let room = problem.room[..node.view.dimensions.len()].to_vec();
        match Problem::new(&node.view, room, &freed.iter().collect::<Vec<_>>(), self.state, cel) {
            Ok(free) if matches!(self.searcher.solve(&free), Ok(None)) => {
                diagnosis::lone_failure(&free, &node.view, cel).unwrap_or_else(|| diagnosis::together(problem))
            }
            _ => diagnosis::constraints(problem),
        }
    }

    fn within_reach<'s>(&'s self, node: &'s str, labels: &'s Labels) -> impl Iterator<Item = Seen> + 's {
        let reaching =
            self.wide.iter().filter(move |&&index| self.pools[index].reaches().any(|r| r.includes(node, labels)));
        reaching.map(move |&index| {
            let reaches = |reach: &Option<Reach>| reach.as_ref().is_some_and(|reach| reach.includes(node, labels));
            let devices = self.pools[index].slices.iter().flat_map(|slice| {
                let (whole, any) = (reaches(&slice.reach), slice.devices.iter().any(|device| reaches(&device.reach)));
                slice.devices.iter().map(move |device| (whole || any).then(|| whole || reaches(&device.reach)))
            });
            let slots = devices.enumerate().filter_map(|(slot, reached)| Some((slot, reached?))).collect();
            Seen { slots, pool: self.pool(index), shared: Some(index), first_cell: 0 }
        })
    }

    fn pool(&self, index: usize) -> Rc<Pool> {
        self.pools[index].built.get_or_init(|| Rc::new(self.build(index))).clone()
    }

    fn build(&self, index: usize) -> Pool {
        let Published { key: (driver, name), slices, held, .. } = &self.pools[index];
        let mut pool = Pool::published(driver, name, slices);
        let mut room = pool.room.to_vec();
        held.iter().for_each(|held| pool.book(&mut room, held, 1));
        pool.room = Rc::new(room);
        self.apply_rules(&mut pool, None);
        self.apply_rules(&mut pool, Some(name));
        pool
    }

    fn apply_rules(&self, pool: &mut Pool, limited_to: Option<&'a str>) {
        let rules = self.rules.get(&limited_to).into_iter().flatten();
        for rule in rules.filter(|rule| rule.driver.as_ref().is_none_or(|driver| **driver == *pool.driver)) {
            for slot in pool.slots.iter_mut().filter(|slot| self.covers(rule, &pool.driver, &slot.device)) {
                slot.taints.push((rule.taint.clone(), Some(rule.name.clone())));
            }
        }
    }

    /// A rule that may turn out to cover a predicted device is taken to, so that it causes no launch loop.
    fn covers(&self, rule: &DeviceTaintRule, driver: &str, device: &Device) -> bool {
        let of_class = match rule.class.as_ref().map(|class| self.state.classes.get(class)) {
            Some(Some(class)) => class.selectors.as_slice(),
            Some(None) => return false,
            None => &[],
        };
        let cel = &mut *self.cel.borrow_mut();
        rule.device.as_ref().is_none_or(|name| *name == device.name)
            && of_class.iter().chain(&rule.selectors).all(|text| {
                let selector = cel.compile(text);
                matches!(cel.judge(selector, driver, device), Verdict::Yes | Verdict::Depends(_))
            })
    }
}

/// The scheduler counts the slices that a node can see, so nodes that each publish a whole pool may use the same name.
fn pools_of_one_name(slices: Vec<&ResourceSlice>) -> Vec<Vec<&ResourceSlice>> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    slices.iter().for_each(|&slice| by_node.entry(slice.node_name()).or_default().push(slice));
    if by_node.len() > 1 && !by_node.contains_key(&None) {
        let apart: Vec<_> = by_node.into_values().map(ResourceSlice::newest).collect();
        if apart.iter().any(|own| own.iter().all(|slice| usize::try_from(slice.slice_count) == Ok(own.len()))) {
            return apart;
        }
    }
    vec![ResourceSlice::newest(slices)]
}

fn local(pool: Rc<Pool>) -> Seen {
    Seen { slots: (0..pool.slots.len()).map(|slot| (slot, true)).collect(), pool, shared: None, first_cell: 0 }
}
