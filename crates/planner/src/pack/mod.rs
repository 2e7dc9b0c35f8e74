//! The cheapest set of bins that holds some items: a cutting-stock problem, free of anything Kubernetes.
//!
//! The problem is cut into independent parts, and each part goes through as many of these as its size allows:
//!
//! - [`exact`] solves a handful of items outright;
//! - [`greedy`] packs any number of items in near-linear time;
//! - [`search`] improves on that by rounding the linear program of [`simplex`], whose columns [`knapsack`] finds;
//! - [`slices`] does that piece by piece, where the kinds of item are too many for one program.
//!
//! Effort is counted in steps, never in time, so one problem always has one answer, which [`memory`] can keep.

mod exact;
mod greedy;
mod knapsack;
mod memory;
mod rates;
mod reduce;
mod search;
mod simplex;
mod slices;
#[cfg(test)]
mod tests;

use std::{cell::Cell, rc::Rc};

use fixedbitset::FixedBitSet;

pub use self::memory::Packings;
use crate::tallies::{Marks, Tallies};

/// Above this many kinds of item in one part, the linear program costs more than it saves.
const MOST_ROWS: usize = 160;

pub(crate) struct Problem<'a> {
    pub items: Vec<Item>,
    pub bins: Vec<BinType>,
    /// The first has only the dimensions that all the others start with.
    pub tables: Vec<SizeTable>,
    /// What is left of each limit.
    pub limits: Vec<i64>,
    /// A packing that is sure to cost more than this is not worth improving.
    pub ceiling: f64,
    /// Sizes only approximate devices. This has the last word on a filling, given its bin's table.
    pub confirm: &'a dyn Fn(usize, &Filling) -> bool,
}

#[derive(Hash)]
pub(crate) struct Item {
    pub count: u32,
    pub marks: Marks,
}

#[derive(Clone)]
pub(crate) struct BinType {
    /// The caller's name for it.
    pub id: usize,
    pub cost: f64,
    pub room: Rc<[i64]>,
    pub accepts: Rc<FixedBitSet>,
    pub table: usize,
    /// What one bin takes of each limit that it is under.
    pub charges: Vec<(usize, i64)>,
}

/// The size of every item in the bins that share this table, one row of `dimensions` an item.
#[derive(Hash)]
pub(crate) struct SizeTable {
    pub dimensions: usize,
    pub sizes: Vec<i64>,
}

/// Counts by item, in order of item.
pub(crate) type Filling = Vec<(usize, u32)>;

/// Some bins of one type, all filled alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub bin: usize,
    pub filling: Filling,
    pub times: u32,
}

/// Packs as many items as the limits allow, as cheaply as `steps` allow. A load's `bin` is its type's `id`.
pub(crate) fn solve(mut problem: Problem<'_>, steps: u64) -> Vec<Load> {
    reduce::drop_slack_limits(&mut problem);
    reduce::drop_dominated_bins(&mut problem);
    let parts = reduce::independent_parts(&problem);
    let budget = Budget(Cell::new(0));
    let mut loads = Vec::new();
    for (demand, bins) in &parts {
        // What earlier parts left unspent passes on. One with many kinds needs more, and has more to gain.
        let share = if demand.len() > MOST_ROWS { 2 * steps } else { steps / parts.len() as u64 };
        budget.0.set(budget.0.get() + share);
        let part = Part { problem: &problem, bins, budget: &budget };
        loads.extend(part.solve(demand).loads);
    }
    loads.iter_mut().for_each(|load| load.bin = problem.bins[load.bin].id);
    loads
}

struct Budget(Cell<u64>);

impl Budget {
    fn spend(&self, steps: usize) {
        self.0.set(self.0.get().saturating_sub(steps as u64));
    }

    fn left(&self) -> u64 {
        self.0.get()
    }

    fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}

/// A problem narrowed to some of its bins, which are in order of cost.
#[derive(Clone, Copy)]
struct Part<'a> {
    problem: &'a Problem<'a>,
    bins: &'a [usize],
    budget: &'a Budget,
}

/// A packing in progress: the loads so far, and what is left to pack and to spend.
#[derive(Clone)]
struct Packing {
    loads: Vec<Load>,
    cost: f64,
    /// Never holds a zero count.
    demand: Filling,
    limits: Vec<i64>,
}

impl Part<'_> {
    fn solve(self, demand: &Filling) -> Packing {
        let start = Packing { loads: vec![], cost: 0.0, demand: demand.clone(), limits: self.problem.limits.clone() };
        if let Some(best) =
            exact::finish(self, &start, exact::WHOLE_PROBLEM.min(exact::REMAINDER.max(self.budget.left() / 8)))
        {
            return best;
        }
        let mut first = greedy::best(self, &start);
        first = exact::in_one_bin(self, &start).filter(|whole| whole.beats(&first)).unwrap_or(first);
        match demand.len() {
            _ if self.budget.is_spent() => first,
            ..=MOST_ROWS => search::improve(self, &start, first),
            kinds if kinds <= slices::MOST_KINDS => slices::improve(self, first),
            _ => first,
        }
    }

    fn bin(&self, bin: usize) -> &BinType {
        &self.problem.bins[bin]
    }

    fn size(&self, bin: usize, item: usize) -> &[i64] {
        let table = &self.problem.tables[self.bin(bin).table];
        &table.sizes[item * table.dimensions..][..table.dimensions]
    }

    /// An item's size in the dimensions that all bins have, which are those of the first table.
    fn plain_size(&self, item: usize) -> &[i64] {
        let table = &self.problem.tables[0];
        &table.sizes[item * table.dimensions..][..table.dimensions]
    }

    /// How many of an item fit in what is left of a bin.
    fn copies(&self, bin: usize, item: usize, room: &[i64], tallies: &Tallies) -> u32 {
        let size = self.size(bin, item);
        if !self.bin(bin).accepts.contains(item) || size.iter().zip(room).any(|(size, room)| size > room) {
            return 0;
        }
        copies(size, room).min(tallies.room_for(&self.problem.items[item].marks))
    }

    /// Whether one bin holds this filling, its marks aside.
    fn holds(&self, bin: usize, filling: &Filling) -> bool {
        let BinType { room, accepts, table, .. } = self.bin(bin);
        let used = |dimension: usize| -> i128 {
            filling.iter().map(|&(item, count)| i128::from(self.size(bin, item)[dimension]) * i128::from(count)).sum()
        };
        filling.iter().all(|&(item, _)| accepts.contains(item))
            && room.iter().enumerate().all(|(dimension, &room)| used(dimension) <= room.into())
            && (self.problem.confirm)(*table, filling)
    }

    /// Takes items out of a filling, last first, until its devices can be allocated. Returns it in order of item.
    fn confirmed(&self, bin: usize, mut filling: Filling) -> Filling {
        loop {
            let sorted = merged(filling.clone());
            if (self.problem.confirm)(self.bin(bin).table, &sorted) {
                return sorted;
            }
            match filling.last_mut() {
                Some((_, count @ 2..)) => *count -= 1,
                Some(_) => drop(filling.pop()),
                None => return filling,
            }
        }
    }

    /// How many bins of a type the limits still allow.
    fn affordable(&self, bin: usize, limits: &[i64]) -> u32 {
        let each = self.bin(bin).charges.iter().map(|&(limit, charge)| limits[limit].max(0) / charge);
        each.min().map_or(u32::MAX, |times| u32::try_from(times).unwrap_or(u32::MAX))
    }

    /// The cheapest affordable bin that holds a filling.
    fn cheapest(&self, filling: &Filling, limits: &[i64]) -> Option<usize> {
        let at = self.bins.iter().position(|&bin| self.affordable(bin, limits) > 0 && self.holds(bin, filling));
        self.budget.spend(at.unwrap_or(self.bins.len()) * filling.len());
        at.map(|at| self.bins[at])
    }
}

impl Packing {
    fn left(&self, item: usize) -> u32 {
        self.demand.binary_search_by_key(&item, |&(item, _)| item).map_or(0, |at| self.demand[at].1)
    }

    /// Adds up to `times` bins, as far as demand and limits go. Returns how many it added.
    fn take(&mut self, part: Part<'_>, bin: usize, filling: &Filling, times: u32) -> u32 {
        let by_demand = filling.iter().map(|&(item, count)| self.left(item) / count).min().unwrap_or(0);
        let times = times.min(by_demand).min(part.affordable(bin, &self.limits));
        if times > 0 {
            for &(item, count) in filling {
                if let Ok(at) = self.demand.binary_search_by_key(&item, |&(item, _)| item) {
                    self.demand[at].1 -= count * times;
                }
            }
            self.demand.retain(|&(_, count)| count > 0);
            self.record(part, Load { bin, filling: filling.clone(), times });
        }
        times
    }

    /// Books a load's cost and charges, but not its items.
    fn record(&mut self, part: Part<'_>, load: Load) {
        let bin = part.bin(load.bin);
        bin.charges.iter().for_each(|&(limit, charge)| self.limits[limit] -= charge * i64::from(load.times));
        self.cost += bin.cost * f64::from(load.times);
        self.loads.push(load);
    }

    fn unpacked(&self) -> u64 {
        self.demand.iter().map(|&(_, count)| u64::from(count)).sum()
    }

    /// More items packed wins; then the lower cost.
    fn beats(&self, other: &Self) -> bool {
        (self.unpacked(), self.cost) < (other.unpacked(), other.cost * (1.0 - 1e-12))
    }
}

/// How many times `size` goes into `room`.
pub(crate) fn copies(size: &[i64], room: &[i64]) -> u32 {
    let each = size.iter().zip(room).filter(|&(&size, _)| size > 0).map(|(size, room)| room.max(&0) / size);
    each.min().map_or(u32::MAX, |copies| u32::try_from(copies).unwrap_or(u32::MAX))
}

/// Takes `count` times `size` out of `room`; a negative count gives it back.
pub(crate) fn consume(room: &mut [i64], size: &[i64], count: i64) {
    for (room, size) in room.iter_mut().zip(size) {
        *room = room.saturating_sub(size.saturating_mul(count));
    }
}

/// Sorts by item and adds up repeats.
fn merged(mut filling: Filling) -> Filling {
    filling.sort_unstable();
    filling.dedup_by(|later, earlier| {
        let same = later.0 == earlier.0;
        if same {
            earlier.1 += later.1;
        }
        same
    });
    filling
}
