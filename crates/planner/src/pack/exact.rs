//! The true optimum of a few items, by dynamic programming over every sub-multiset.

use super::{Filling, Packing, Part};
use crate::tallies::Tallies;

/// The most pairs of a multiset and a part of it that are worth visiting: once, and in each rounding.
pub(super) const WHOLE_PROBLEM: u64 = 100_000;
pub(super) const REMAINDER: u64 = 2_000;

/// Packs all that is left, or returns `None` if that is too much or the cheapest way breaks a limit.
pub(super) fn finish(part: Part<'_>, start: &Packing, most_pairs: u64) -> Option<Packing> {
    let pairs = start.demand.iter().try_fold(1_u64, |pairs, &(_, count)| {
        let count = u64::from(count);
        pairs.checked_mul((count + 1).checked_mul(count + 2)? / 2).filter(|&pairs| pairs <= most_pairs)
    })?;
    part.budget.spend(pairs as usize);
    let subsets = Subsets::of(&start.demand);

    let mut alone: Vec<Option<usize>> = vec![None; subsets.count];
    let mut best = vec![(0.0, 0); subsets.count];
    for subset in 1..subsets.count {
        let filling = subsets.filling(subset);
        if can_share(part, &filling) {
            alone[subset] = part.cheapest(&filling, &start.limits);
        }
        best[subset] = (f64::INFINITY, 0);
        subsets.for_each_within(subset, |first| {
            let Some(bin) = alone[first] else { return };
            let cost = part.bin(bin).cost + best[subset - first].0;
            if cost < best[subset].0 {
                best[subset] = (cost, first);
            }
        });
    }

    let mut packing = start.clone();
    let mut rest = subsets.count - 1;
    while rest > 0 {
        let first = best[rest].1;
        if packing.take(part, alone[first]?, &subsets.filling(first), 1) == 0 {
            return None;
        }
        rest -= first;
    }
    Some(packing)
}

/// Packs all that is left into a single bin, if there is one that holds it.
pub(super) fn in_one_bin(part: Part<'_>, start: &Packing) -> Option<Packing> {
    let bin = part.cheapest(&start.demand, &start.limits).filter(|_| can_share(part, &start.demand))?;
    let mut packing = start.clone();
    packing.take(part, bin, &start.demand, 1);
    Some(packing)
}

fn can_share(part: Part<'_>, filling: &Filling) -> bool {
    let mut tallies = Tallies::default();
    filling.iter().all(|&(item, count)| {
        let marks = &part.problem.items[item].marks;
        let fits = tallies.room_for(marks) >= count;
        tallies.add(marks, count);
        fits
    })
}

/// Numbers the sub-multisets of a demand in mixed radix, so that taking one from another is subtraction.
struct Subsets<'a> {
    demand: &'a Filling,
    strides: Vec<usize>,
    count: usize,
}

impl<'a> Subsets<'a> {
    fn of(demand: &'a Filling) -> Self {
        let mut count = 1;
        let next = |&(_, copies): &(usize, u32)| {
            let stride = count;
            count *= copies as usize + 1;
            stride
        };
        Self { demand, strides: demand.iter().map(next).collect(), count }
    }

    fn digits(&self, subset: usize) -> impl Iterator<Item = usize> {
        self.demand.iter().zip(&self.strides).map(move |(&(_, copies), stride)| subset / stride % (copies as usize + 1))
    }

    fn filling(&self, subset: usize) -> Filling {
        let counts = self.demand.iter().zip(self.digits(subset));
        counts.filter(|&(_, count)| count > 0).map(|(&(item, _), count)| (item, count as u32)).collect()
    }

    /// Visits every non-empty part of `subset`.
    fn for_each_within(&self, subset: usize, mut visit: impl FnMut(usize)) {
        let most: Vec<usize> = self.digits(subset).collect();
        let mut digits = vec![0; most.len()];
        let mut part = 0;
        while let Some(place) = (0..most.len()).find(|&place| digits[place] < most[place]) {
            for (digit, stride) in digits.iter_mut().zip(&self.strides).take(place) {
                part -= std::mem::take(digit) * stride;
            }
            digits[place] += 1;
            part += self.strides[place];
            visit(part);
        }
    }
}
