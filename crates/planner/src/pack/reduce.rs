//! Makes a problem smaller without changing its optimum.

use fixedbitset::FixedBitSet;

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
    for bin in bins {
        if !problem.bins.iter().rev().any(|kept| dominates(kept, &bin)) {
            problem.bins.push(bin);
        }
    }
}

fn dominates(cheap: &BinType, dear: &BinType) -> bool {
    let charged_no_less =
        |&(limit, ours): &(usize, i64)| dear.charges.iter().any(|&(other, theirs)| other == limit && theirs >= ours);
    cheap.table == dear.table
        && cheap.room.iter().zip(&dear.room).all(|(ours, theirs)| ours >= theirs)
        && cheap.charges.iter().all(charged_no_less)
        && cheap.accepts.is_superset(&dear.accepts)
}

/// Groups of items and bins that share no bin and no limit with any other group.
pub(super) fn independent_parts(problem: &Problem<'_>) -> Vec<(Filling, Vec<usize>)> {
    let items = problem.items.len();
    let mut parts: Vec<(FixedBitSet, Vec<usize>)> = Vec::new();
    for (index, bin) in problem.bins.iter().enumerate() {
        let mut touches = bin.accepts.clone();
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
