//! Which sites have at least some amount of one dimension.

use std::{cell::OnceCell, cmp::Reverse};

use itertools::Itertools;

use super::SiteSet;

/// A rung for each amount that some site has, falling.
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
    /// Each of `members` is a site, and the place of its amount in `amounts`.
    pub(super) fn new(sites: usize, amounts: &[i64], members: impl Iterator<Item = (usize, usize)>) -> Self {
        let falling = amounts.iter().copied().unique().sorted_unstable_by_key(|&amount| Reverse(amount));
        let mut rungs: Vec<_> =
            falling.map(|amount| Rung { amount, exactly: Vec::new(), at_least: OnceCell::new() }).collect();
        let rung_of: Vec<_> = amounts.iter().map(|&amount| rungs.partition_point(|it| it.amount > amount)).collect();
        members.for_each(|(site, place)| rungs[rung_of[place]].exactly.push(site as u32));
        Self { rungs, sites }
    }

    /// Takes the sites that have less than `amount` out of a set.
    pub(super) fn keep_with(&self, sites: &mut SiteSet, amount: i64) {
        match self.rungs.partition_point(|rung| rung.amount >= amount).checked_sub(1) {
            Some(at) => sites.intersect_with(self.rungs[at].at_least.get_or_init(|| self.down_to(at))),
            None => sites.clear(),
        }
    }

    /// Starts from the nearest rung that has its set, above or below. Above the top there is the empty set.
    fn down_to(&self, at: usize) -> SiteSet {
        let mut nearest_first = (0..at).rev().interleave(at + 1..self.rungs.len());
        let made = nearest_first.find_map(|index| Some((index + 1, self.rungs[index].at_least.get()?.clone())));
        let (end, mut set) = made.unwrap_or_else(|| (0, SiteSet::with_capacity(self.sites)));
        for rung in &self.rungs[end.min(at + 1)..end.max(at + 1)] {
            rung.exactly.iter().for_each(|&site| set.toggle(site as usize));
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_questions_does_not_change_the_answers() {
        let (amounts, by_offer) = ([4, -1, 9, 4, 7], [0, 1, 2, 2, 3, 4, 0]);
        for questions in [-3, 0, 4, 5, 9, 10].into_iter().permutations(4) {
            let ladder = Ladder::new(9, &amounts, by_offer.into_iter().enumerate());
            for amount in questions {
                let mut found: SiteSet = (0..9).collect();
                ladder.keep_with(&mut found, amount);
                assert_eq!(
                    found.ones().collect_vec(),
                    by_offer.iter().positions(|&it| amounts[it] >= amount).collect_vec()
                );
            }
        }
    }
}
