//! Keeps the packer's answers. From one search for consolidation to the next, most nodes pose the same problem again.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{BinType, Load, Problem, solve};

/// An answer is dropped once so many searches have not asked for it. One that finds a move early asks for few.
const SEARCHES_KEPT: u64 = 8;

/// Saves time, and changes no answer. Clones share what they learn.
#[derive(Clone, Debug, Default)]
pub struct Packings(Arc<Mutex<Memory>>);

#[derive(Debug, Default)]
struct Memory {
    search: u64,
    /// By the problem's digest: the answer, and the last search that asked for it.
    answers: FxHashMap<u64, (Vec<Load>, u64)>,
}

impl Packings {
    pub(crate) fn begin_search(&self) {
        let Memory { search, answers } = &mut *self.0.lock();
        *search += 1;
        answers.retain(|_, (_, asked)| *search - *asked <= SEARCHES_KEPT);
    }

    /// As [`solve`].
    pub(crate) fn solve(&self, problem: Problem<'_>, steps: u64) -> Vec<Load> {
        let Some(digest) = digest(&problem, steps) else { return solve(problem, steps) };
        let Memory { search, answers } = &mut *self.0.lock();
        let (loads, asked) = answers.entry(digest).or_insert_with(|| (solve(problem, steps), 0));
        *asked = *search;
        loads.clone()
    }
}

/// `None` for a problem with devices, whose answer also turns on what `confirm` says.
fn digest(problem: &Problem<'_>, steps: u64) -> Option<u64> {
    let Problem { items, bins, tables, limits, ceiling, confirm: _ } = problem;
    let [sizes] = tables.as_slice() else { return None };
    let mut hasher = DefaultHasher::new();
    (items, sizes, limits, ceiling.to_bits(), steps).hash(&mut hasher);
    for BinType { id, cost, room, accepts, table, charges } in bins {
        (id, cost.to_bits(), room, accepts, table, charges).hash(&mut hasher);
    }
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, rc::Rc};

    use super::*;
    use crate::pack::{Item, SizeTable};

    /// Whether the packer had to run for four items, after a change to them, their one type of bin or the steps.
    fn is_solved_anew(packings: &Packings, change: fn(&mut Problem<'_>, &mut u64)) -> bool {
        let has_run = Cell::new(false);
        let accepts = Rc::new([0].into_iter().collect());
        let mut problem = Problem {
            items: vec![Item { count: 4, marks: Default::default() }],
            bins: vec![BinType { id: 0, cost: 1.0, room: [2].into(), accepts, table: 0, charges: vec![(0, 1)] }],
            tables: vec![SizeTable { dimensions: 1, sizes: vec![1] }],
            limits: vec![9],
            ceiling: 9.0,
            confirm: &|_, _| has_run.replace(true) | true,
        };
        let mut steps = 1000;
        change(&mut problem, &mut steps);
        assert_ne!(packings.solve(problem, steps), []);
        has_run.get()
    }

    #[test]
    fn only_the_very_same_problem_gets_the_old_answer() {
        let changes: [fn(&mut Problem<'_>, &mut u64); _] = [
            |_, _| {},
            |_, steps| *steps += 1,
            |it, _| it.items[0].count = 5,
            |it, _| it.items[0].marks.caps.push((0, 1)),
            |it, _| it.tables[0].sizes[0] = 2,
            |it, _| it.bins[0].id = 1,
            |it, _| it.bins[0].cost = 2.0,
            |it, _| it.bins[0].room = [3].into(),
            |it, _| it.bins[0].charges.clear(),
            |it, _| it.limits[0] = 1,
            |it, _| it.ceiling = 1.0,
        ];
        let packings = Packings::default();
        assert_eq!(changes.map(|change| is_solved_anew(&packings, change)), changes.map(|_| true));
        assert_eq!(changes.map(|change| is_solved_anew(&packings, change)), changes.map(|_| false));
    }

    #[test]
    fn a_problem_with_devices_is_always_solved() {
        let packings = Packings::default();
        let with_devices: fn(&mut Problem<'_>, &mut u64) =
            |it, _| it.tables.push(SizeTable { dimensions: 1, sizes: vec![1] });
        assert!(is_solved_anew(&packings, with_devices) && is_solved_anew(&packings, with_devices));
    }

    #[test]
    fn an_answer_is_kept_for_as_long_as_searches_ask_for_it() {
        let packings = Packings::default();
        let after = |searches| {
            (0..searches).for_each(|_| packings.begin_search());
            is_solved_anew(&packings, |_, _| {})
        };
        assert_eq!([0, SEARCHES_KEPT, SEARCHES_KEPT, SEARCHES_KEPT + 1].map(after), [true, false, false, true]);
    }
}
