//! A pool of devices, with everything that can run out as a numbered cell.
//!
//! Cell `i` counts the holders of device `i`: it has room for one, or for any number if the device can be shared.
//! Then come the pool's counters, and the capacities of its shared devices.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use tenon_model::device::{AllocatedDevice, CounterSets, Device, DeviceTaint, Reach, ResourceSlice};

/// The size of a shared device's cell of holders.
pub(crate) const ANY_NUMBER: i128 = 1 << 64;

/// Something that adds up across a node: a driver's devices, its counters of one name, its capacities of one name.
///
/// A hash of those names. A collision would only add two dimensions up, which leaves every bound true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dimension(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    pub(crate) cell: usize,
    pub(crate) amount: i128,
}

pub(crate) struct Pool {
    pub(crate) driver: Arc<str>,
    pub(crate) name: Arc<str>,
    /// In the order in which the scheduler tries them.
    pub(crate) slots: Vec<Slot>,
    pub(crate) cells: Vec<Cell>,
    /// Which of them are counters.
    pub(crate) counter_cells: Range<usize>,
    /// What the cluster's allocated claims leave of each cell.
    pub(crate) room: Rc<Vec<i128>>,
    /// Why the scheduler skips the pool.
    pub(crate) defect: Option<String>,
}

pub(crate) struct Cell {
    pub(crate) size: i128,
    pub(crate) dimension: Option<Dimension>,
}

pub(crate) struct Slot {
    pub(crate) device: Arc<Device>,
    /// Unset for a predicted device, which belongs to its node.
    pub(crate) reach: Option<Reach>,
    /// The taints that block allocation, each with the rule that adds it, if one does.
    pub(crate) taints: Vec<(DeviceTaint, Option<String>)>,
    pub(crate) counters: Vec<Charge>,
    /// A shared device's capacities take the cells from here on, in the order of their names.
    pub(crate) first_capacity: usize,
}

impl Dimension {
    fn of(driver: &str, kind: &str, name: &str) -> Option<Self> {
        Some(Self(FxBuildHasher.hash_one((driver, kind, name))))
    }
}

impl Pool {
    /// Takes the slices of the newest generation, in the order of their names.
    pub(crate) fn published(driver: &str, name: &str, slices: &[&ResourceSlice]) -> Self {
        let mut sets = CounterSets::new();
        let mut defect = slices
            .iter()
            .find(|slice| usize::try_from(slice.slice_count) != Ok(slices.len()))
            .map(|slice| format!("is incomplete, with {} of {} slices", slices.len(), slice.slice_count));
        for (set, counters) in slices.iter().flat_map(|slice| &slice.shared_counters) {
            if sets.insert(set.clone(), counters.clone()).is_some() {
                defect.get_or_insert_with(|| format!("is invalid: it has the counter set {set} twice"));
            }
        }
        let devices = slices.iter().flat_map(|slice| {
            slice.devices.iter().map(|device| (device.clone(), device.reach.clone().or_else(|| slice.reach.clone())))
        });
        let pool = Self::new(driver, name, devices.collect(), &sets);
        Self { defect: defect.or(pool.defect), ..pool }
    }

    pub(crate) fn new(
        driver: &str,
        name: &str,
        devices: Vec<(Arc<Device>, Option<Reach>)>,
        sets: &CounterSets,
    ) -> Self {
        let holders = |(device, _): &(Arc<Device>, _)| match device.allow_multiple_allocations {
            true => Cell { size: ANY_NUMBER, dimension: None },
            false => Cell { size: 1, dimension: Dimension::of(driver, "devices", "") },
        };
        let mut cells: Vec<_> = devices.iter().map(holders).collect();
        let mut counter_cells = BTreeMap::new();
        for (set, counters) in sets {
            for (counter, size) in counters {
                counter_cells.insert((set, counter), cells.len());
                cells.push(Cell { size: size.nanos(), dimension: Dimension::of(driver, "counter", counter) });
            }
        }
        let defect = invalidity(devices.iter().map(|(device, _)| &**device), sets);
        let mut slots = Vec::with_capacity(devices.len());
        for (device, reach) in devices {
            let first_capacity = cells.len();
            for (name, capacity) in device.capacity.iter().filter(|_| device.allow_multiple_allocations) {
                cells.push(Cell { size: capacity.value.nanos(), dimension: Dimension::of(driver, "capacity", name) });
            }
            let consumed = device.consumes_counters.iter().flat_map(|(set, all)| all.iter().map(move |one| (set, one)));
            let counters = consumed
                .filter_map(|(set, (counter, amount))| {
                    Some(Charge { cell: *counter_cells.get(&(set, counter))?, amount: amount.nanos() })
                })
                .collect();
            let taints =
                device.taints.iter().filter(|taint| taint.blocks()).map(|taint| (taint.clone(), None)).collect();
            slots.push(Slot { device, reach, taints, counters, first_capacity });
        }
        let counter_cells = slots.len()..slots.len() + counter_cells.len();
        let room = Rc::new(cells.iter().map(|cell| cell.size).collect());
        Self { driver: driver.into(), name: name.into(), slots, cells, counter_cells, room, defect }
    }

    /// The scheduler tries such pools last.
    pub(crate) fn binds_late(&self) -> bool {
        self.slots.iter().any(|slot| slot.device.has_binding_conditions)
    }

    /// Takes what an allocated claim holds out of `room`, or with a negative `sign`, gives it back.
    pub(crate) fn book(&self, room: &mut [i128], held: &AllocatedDevice, sign: i128) {
        let found = self.slots.iter().enumerate().find(|(_, slot)| slot.device.name == held.device);
        let Some((holders, slot)) = found.filter(|_| !held.admin_access) else { return };
        let size = self.cells[holders].size;
        let share = held.share.as_ref().filter(|_| slot.device.allow_multiple_allocations);
        let was_idle = room[holders] == size;
        room[holders] = size.min(room[holders] - sign * if share.is_some() { 1 } else { size });
        // A device draws on its counters once, however many hold it.
        if was_idle != (room[holders] == size) {
            slot.counters.iter().for_each(|charge| room[charge.cell] -= sign * charge.amount);
        }
        for (cell, name) in (slot.first_capacity..).zip(slot.device.capacity.keys()) {
            if let Some(amount) = share.and_then(|consumed| consumed.get(name)) {
                room[cell] -= sign * amount.nanos();
            }
        }
    }
}

fn invalidity<'a>(mut devices: impl Iterator<Item = &'a Device>, sets: &CounterSets) -> Option<String> {
    let mut names = BTreeSet::new();
    let cause = devices.find_map(|device| match names.insert(&device.name) {
        true => device.unknown_counter(sets),
        false => Some(format!("it has the device {} twice", device.name)),
    })?;
    Some(format!("is invalid: {cause}"))
}
