//! Which offers have at least some amount of one dimension.

use std::{cell::OnceCell, cmp::Reverse};

use itertools::Itertools;

use super::SiteSet;

/// A rung for each amount that some offer has, falling.
pub(super) struct Ladder {
    rungs: Vec<Rung>,
    sites: usize,
}

struct Rung {
    amount: i64,
    exactly: Vec<u32>,
    /// Made when it is first asked for. With many pools, a set for every rung would outweigh all else in a plan.
    at_least: OnceCell<SiteSet>,
}

impl Ladder {
    /// `amounts` is by empty node, and `by_offer` gives each offer's empty node.
    pub(super) fn new(sites: usize, amounts: &[i64], by_offer: &[usize]) -> Self {
        let falling = amounts.iter().copied().unique().sorted_unstable_by_key(|&amount| Reverse(amount));
        let mut rungs: Vec<_> =
            falling.map(|amount| Rung { amount, exactly: Vec::new(), at_least: OnceCell::new() }).collect();
        let rung_of: Vec<_> = amounts.iter().map(|&amount| rungs.partition_point(|it| it.amount > amount)).collect();
        for (&empty_node, offer) in by_offer.iter().zip(0..) {
            rungs[rung_of[empty_node]].exactly.push(offer);
        }
        Self { rungs, sites }
    }

    /// `None` if no offer has that much.
    pub(super) fn at_least(&self, amount: i64) -> Option<&SiteSet> {
        let at = self.rungs.partition_point(|rung| rung.amount >= amount).checked_sub(1)?;
        Some(self.rungs[at].at_least.get_or_init(|| {
            // From the nearest rung that has its set, above or below. Above the top there is the empty set.
            let made = self.rungs.iter().enumerate().filter_map(|(index, it)| Some((index + 1, it.at_least.get()?)));
            let none = SiteSet::with_capacity(self.sites);
            let (end, set) = made.min_by_key(|(end, _)| end.abs_diff(at + 1)).unwrap_or((0, &none));
            let mut set = set.clone();
            for rung in &self.rungs[end.min(at + 1)..end.max(at + 1)] {
                rung.exactly.iter().for_each(|&offer| set.toggle(offer as usize));
            }
            set
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_questions_does_not_change_the_answers() {
        let (amounts, by_offer) = ([4, -1, 9, 4, 7], [0, 1, 2, 2, 3, 4, 0]);
        for questions in [-3, 0, 4, 5, 9, 10].into_iter().permutations(4) {
            let ladder = Ladder::new(9, &amounts, &by_offer);
            for amount in questions {
                let found: Vec<_> = ladder.at_least(amount).iter().flat_map(|set| set.ones()).collect();
                assert_eq!(found, by_offer.iter().positions(|&it| amounts[it] >= amount).collect_vec());
            }
        }
    }
}
