//! Improves a packing that has too many kinds of item for one linear program.
//!
//! Its bins are dealt into slices with fewer kinds, and each slice is packed again by itself. A further pass deals them
//! differently, so that other items meet.

use std::{cell::Cell, hash::BuildHasher};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{Budget, Load, Packing, Part, merged, search};

/// Above this many kinds, the slices that a budget pays for are too small a part of the whole.
pub(super) const MOST_KINDS: usize = 1000;
const KINDS_PER_SLICE: usize = 120;
const STEPS_PER_SLICE: u64 = 12_000_000;

pub(super) fn improve(part: Part<'_>, mut packing: Packing) -> Packing {
    for pass in 0_u64.. {
        let (before, mut waiting) = (packing.cost, std::mem::take(&mut packing.loads));
        waiting.sort_by_cached_key(|load| FxBuildHasher.hash_one((pass, &load.filling)));
        while !waiting.is_empty() && !part.budget.is_spent() {
            repack(part, &mut packing, take_slice(&mut waiting));
        }
        packing.loads.extend(waiting);
        if packing.cost >= before * (1.0 - 1e-9) {
            break;
        }
    }
    packing
}

fn take_slice(loads: &mut Vec<Load>) -> Vec<Load> {
    let mut kinds = FxHashSet::default();
    let joins = |load: &mut Load| {
        let items = load.filling.iter().map(|&(item, _)| item);
        let new = items.clone().filter(|item| !kinds.contains(item)).count();
        let fits = kinds.is_empty() || kinds.len() + new <= KINDS_PER_SLICE;
        kinds.extend(items.filter(|_| fits));
        fits
    };
    loads.extract_if(.., joins).collect()
}

/// `packing` counts the slice in its cost and its limits, and gets it back among its loads.
fn repack(part: Part<'_>, packing: &mut Packing, slice: Vec<Load>) {
    let mut start = Packing { loads: Vec::new(), cost: 0.0, demand: Vec::new(), limits: packing.limits.clone() };
    for Load { bin, filling, times } in &slice {
        start.demand.extend(filling.iter().map(|&(item, count)| (item, count * times)));
        part.bin(*bin).charges.iter().for_each(|&(limit, charge)| start.limits[limit] += charge * i64::from(*times));
    }
    start.demand = merged(start.demand);
    let mut first = Packing { demand: Vec::new(), ..start.clone() };
    slice.into_iter().for_each(|load| first.record(part, load));
    packing.cost -= first.cost;

    let steps = STEPS_PER_SLICE.min(part.budget.left());
    let budget = Budget(Cell::new(steps));
    let best = search::improve(Part { budget: &budget, ..part }, &start, first);
    part.budget.spend((steps - budget.left()) as usize);
    packing.cost += best.cost;
    packing.limits = best.limits;
    packing.loads.extend(best.loads);
}
