//! The pools that one node sees, and what is left of them.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;

use tenon_model::device::ResourceClaim;

use crate::pool::{Dimension, Pool, Slot};

/// One node's devices, and what a plan has taken of those that no other node can reach. Cheap to clone.
#[derive(Clone, Default)]
pub struct NodeDevices {
    pub(crate) view: Rc<View>,
    usage: Usage,
}

/// What a plan has taken of the devices that several nodes can reach.
#[derive(Clone, Debug, Default)]
pub struct SharedUsage(Usage);

/// The room of each pool that the plan has touched.
type Usage = BTreeMap<usize, Rc<Vec<i128>>>;

/// The cells of a node's pools are numbered through, in the order of the pools.
#[derive(Default)]
pub(crate) struct View {
    pub(crate) pools: Vec<Seen>,
    /// The first pool that reaches the node and is incomplete or invalid. It is not among the others.
    pub(crate) defective: Option<Rc<Pool>>,
    /// For each cell, its index in `totals`.
    pub(crate) dimensions: Vec<Option<usize>>,
    pub(crate) totals: Vec<(Dimension, i128)>,
}

pub(crate) struct Seen {
    pub(crate) pool: Rc<Pool>,
    /// The pool's key in [`SharedUsage`], if other nodes can reach it.
    pub(crate) shared: Option<usize>,
    /// The slots of the slices that reach this node, each with whether its device does.
    pub(crate) slots: Vec<(usize, bool)>,
    pub(crate) first_cell: usize,
}

/// A device as a node sees it.
#[derive(Clone, Copy)]
pub(crate) struct Sighting<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) slot: &'a Slot,
    pub(crate) first_cell: usize,
    /// The cell that counts its holders, which also identifies it.
    pub(crate) holders: usize,
}

impl View {
    fn new(mut pools: Vec<Seen>) -> Self {
        pools.sort_by_cached_key(|seen| (seen.pool.binds_late(), seen.pool.driver.clone(), seen.pool.name.clone()));
        let defective = pools.iter().find(|seen| seen.pool.defect.is_some()).map(|seen| seen.pool.clone());
        pools.retain(|seen| seen.pool.defect.is_none());
        let (mut dimensions, mut totals) = (Vec::new(), Vec::<(Dimension, i128)>::new());
        for seen in &mut pools {
            seen.first_cell = dimensions.len();
            dimensions.extend(seen.pool.cells.iter().map(|cell| {
                let dimension = cell.dimension?;
                let index = totals.iter().position(|(known, _)| *known == dimension).unwrap_or(totals.len());
                totals.resize(totals.len().max(index + 1), (dimension, 0));
                totals[index].1 += cell.size;
                Some(index)
            }));
        }
        Self { pools, defective, dimensions, totals }
    }

    /// In the order in which the scheduler tries them.
    pub(crate) fn devices(&self) -> impl Iterator<Item = Sighting<'_>> {
        self.judged().filter_map(|(seen, reached)| reached.then_some(seen))
    }

    /// Also the devices that are only in a slice with others that reach the node. Selectors run, and can fail, on those.
    pub(crate) fn judged(&self) -> impl Iterator<Item = (Sighting<'_>, bool)> {
        self.pools.iter().flat_map(|Seen { pool, slots, first_cell, .. }| {
            slots.iter().map(|&(index, reached)| {
                (
                    Sighting { pool, slot: &pool.slots[index], first_cell: *first_cell, holders: *first_cell + index },
                    reached,
                )
            })
        })
    }
}

impl NodeDevices {
    pub(crate) fn new(pools: Vec<Seen>) -> Self {
        Self { view: Rc::new(View::new(pools)), usage: Usage::new() }
    }

    /// Whether the node sees no usable device.
    pub fn is_empty(&self) -> bool {
        self.view.devices().next().is_none()
    }

    /// Frees the devices of an allocated claim, as far as this node sees their pools. Release a claim only once.
    pub fn release(&mut self, shared: &mut SharedUsage, claim: &ResourceClaim) {
        let view = self.view.clone();
        for held in claim.allocation.iter().flat_map(|allocation| &allocation.devices) {
            let owns = |seen: &Seen| *seen.pool.driver == held.driver && *seen.pool.name == held.pool;
            if let Some(position) = view.pools.iter().position(owns) {
                view.pools[position].pool.book(self.room_mut(shared, position), held, -1);
            }
        }
    }

    /// What is left of every cell of the view.
    pub(crate) fn room(&self, shared: &SharedUsage) -> Vec<i128> {
        let mut room = Vec::with_capacity(self.view.dimensions.len());
        for (position, seen) in self.view.pools.iter().enumerate() {
            let touched = seen.shared.map_or_else(|| self.usage.get(&position), |key| shared.0.get(&key));
            room.extend_from_slice(touched.unwrap_or(&seen.pool.room));
        }
        room
    }

    pub(crate) fn charge(&mut self, shared: &mut SharedUsage, cell: usize, amount: i128) {
        let Some(position) = self.view.pools.iter().rposition(|seen| seen.first_cell <= cell) else { return };
        let cell = cell - self.view.pools[position].first_cell;
        if let Some(room) = self.room_mut(shared, position).get_mut(cell) {
            *room -= amount;
        }
    }

    fn room_mut<'a>(&'a mut self, shared: &'a mut SharedUsage, position: usize) -> &'a mut [i128] {
        let seen = &self.view.pools[position];
        let entry = match seen.shared {
            Some(key) => shared.0.entry(key),
            None => self.usage.entry(position),
        };
        Rc::make_mut(entry.or_insert_with(|| seen.pool.room.clone())).as_mut_slice()
    }
}

impl fmt::Debug for NodeDevices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.view.pools.iter().map(|seen| (&seen.pool.driver, seen.slots.len()))).finish()
    }
}
