//! Makes a problem smaller without changing its optimum.

use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::{BinType, Filling, Problem};

/// Forgets the limits that would hold even if every item had a bin to itself.
pub(super) fn drop_slack_limits(problem: &mut Problem<'_>) {
    let items: i64 = problem.items.iter().map(|item| i64::from(item.count)).sum();
    let mut binding = vec![false; problem.limits.len()];
    for &(limit, charge) in problem.bins.iter().flat_map(|bin| &bin.charges) {
        binding[limit] |= charge.saturating_mul(items) > problem.limits[limit];
    }
    for bin in &mut problem.bins {
        bin.charges.retain(|&(limit, charge)| binding[limit] && charge > 0);
    }
}

/// Sorts the bins by cost, and drops each that an earlier one can stand in for.
pub(super) fn drop_dominated_bins(problem: &mut Problem<'_>) {
    let mut bins = std::mem::take(&mut problem.bins);
    bins.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    // Only a bin that accepts at least the same items can stand in, so the bins of unrelated pools never meet.
    let mut kept = FxHashMap::<Rc<FixedBitSet>, Vec<usize>>::default();
    for bin in bins {
        let mut wider = kept.iter().filter(|(accepts, _)| accepts.is_superset(&bin.accepts));
        let stands_in = |indexes: &[usize]| indexes.iter().rev().any(|&it| dominates(&problem.bins[it], &bin));
        if !kept.get(&bin.accepts).is_some_and(|alike| stands_in(alike)) && !wider.any(|(_, them)| stands_in(them)) {
            kept.entry(Rc::clone(&bin.accepts)).or_default().push(problem.bins.len());
            problem.bins.push(bin);
        }
    }
}

fn dominates(cheap: &BinType, dear: &BinType) -> bool {
    let charged_no_less =
        |&(limit, ours): &(usize, i64)| dear.charges.iter().any(|&(other, theirs)| other == limit && theirs >= ours);
    cheap.table == dear.table
        && cheap.room.iter().zip(&*dear.room).all(|(ours, theirs)| ours >= theirs)
        && cheap.charges.iter().all(charged_no_less)
}

/// Groups of items and bins that share no bin and no limit with any other group.
pub(super) fn independent_parts(problem: &Problem<'_>) -> Vec<(Filling, Vec<usize>)> {
    let items = problem.items.len();
    let mut parts: Vec<(FixedBitSet, Vec<usize>)> = Vec::new();
    for (index, bin) in problem.bins.iter().enumerate() {
        let mut touches = FixedBitSet::clone(&bin.accepts);
        touches.grow(items + problem.limits.len());
        touches.extend(bin.charges.iter().map(|&(limit, _)| items + limit));
        let mut bins = vec![index];
        for (other, their_bins) in parts.extract_if(.., |(other, _)| !other.is_disjoint(&touches)).collect::<Vec<_>>() {
            touches.union_with(&other);
            bins.extend(their_bins);
        }
        parts.push((touches, bins));
    }
    let mut parts: Vec<(Filling, _)> = (parts.into_iter())
        .map(|(touches, mut bins)| {
            bins.sort_unstable();
            let demand = touches.ones().take_while(|&item| item < items);
            (demand.map(|item| (item, problem.items[item].count)).collect(), bins)
        })
        .collect();
    parts.sort_by_key(|(demand, _)| demand.len());
    parts
}
