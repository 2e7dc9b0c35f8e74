//! Groups of candidates that share cells, and what each group can give.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{OutOfSteps, Steps};
use crate::problem::{Candidate, fit};

/// One or more requests that accept the same devices.
pub(super) struct Demand<'p, 'a> {
    pub(super) need: usize,
    /// Each with its own need.
    pub(super) requests: Vec<(usize, usize)>,
    pub(super) candidates: Vec<&'p Candidate<'a>>,
}

/// One device for one demand.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) demand: usize,
    pub(super) candidate: usize,
}

/// Rows that share no cell with any other group's, device by device.
pub(super) type Group = Vec<Row>;

/// Rows of a group that fit together, and how many of them go to each demand.
pub(super) struct Yield {
    pub(super) counts: Vec<usize>,
    pub(super) rows: Vec<usize>,
}

/// The best yields of each kind of group.
#[derive(Default)]
pub(super) struct Yields(FxHashMap<Vec<i128>, Rc<[Yield]>>);

impl<'p, 'a> Demand<'p, 'a> {
    /// Devices that two requests could both hold at once must stay apart, as one request never takes a device twice.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let alike = |(own, other): (&&Candidate, &&Candidate)| {
            own.seen.holders == other.seen.holders
                && !own.seen.slot.device.allow_multiple_allocations
                && (&own.charges, &own.distinct) == (&other.charges, &other.distinct)
        };
        self.candidates.len() == other.candidates.len() && self.candidates.iter().zip(&other.candidates).all(alike)
    }

    pub(super) fn join(&mut self, other: Self) {
        self.need += other.need;
        self.requests.extend(other.requests);
    }
}

impl Row {
    fn of<'p, 'a>(self, demands: &[Demand<'p, 'a>]) -> &'p Candidate<'a> {
        demands[self.demand].candidates[self.candidate]
    }
}

fn cells<'c>(candidate: &'c Candidate) -> impl Iterator<Item = usize> + 'c {
    std::iter::once(candidate.seen.holders).chain(candidate.all_charges(true).map(|charge| charge.cell))
}

pub(super) fn split(demands: &[Demand], cell_count: usize) -> Vec<Group> {
    fn root(parents: &mut [usize], mut cell: usize) -> usize {
        while parents[cell] != cell {
            parents[cell] = parents[parents[cell]];
            cell = parents[cell];
        }
        cell
    }
    let mut rows: Vec<_> = (demands.iter().enumerate())
        .flat_map(|(demand, own)| (0..own.candidates.len()).map(move |candidate| Row { demand, candidate }))
        .collect();
    rows.sort_by_key(|row| row.of(demands).seen.holders);
    let mut parents: Vec<_> = (0..cell_count).collect();
    for candidate in rows.iter().map(|row| row.of(demands)) {
        for cell in cells(candidate) {
            let (left, right) = (root(&mut parents, candidate.seen.holders), root(&mut parents, cell));
            parents[left.max(right)] = left.min(right);
        }
    }
    let mut groups = BTreeMap::<_, Group>::new();
    rows.into_iter()
        .for_each(|row| groups.entry(root(&mut parents, row.of(demands).seen.holders)).or_default().push(row));
    groups.into_values().collect()
}

impl Yields {
    pub(super) fn of(
        &mut self,
        group: &Group,
        demands: &[Demand],
        room: &mut [i128],
        steps: &mut Steps,
    ) -> Result<Rc<[Yield]>, OutOfSteps> {
        // A group's shape, with its cells numbered as they first appear, so that equal groups get equal keys.
        let mut key: Vec<i128> = vec![demands.len() as i128];
        let mut last_rows = Vec::<(usize, usize)>::new();
        let mut numbers = FxHashMap::default();
        for (index, row) in group.iter().enumerate() {
            let candidate = row.of(demands);
            let sizes = [row.demand, demands[row.demand].need, candidate.opening.len(), cells(candidate).count()];
            key.extend(sizes.map(|size| size as i128));
            key.extend(candidate.all_charges(true).map(|charge| charge.amount));
            for cell in cells(candidate) {
                let number = *numbers.entry(cell).or_insert(last_rows.len());
                last_rows.resize(last_rows.len().max(number + 1), (cell, index));
                last_rows[number].1 = index;
                key.extend([number as i128, room[cell]]);
            }
        }
        steps.spend(key.len() / 8)?;
        if let Some(known) = self.0.get(&key) {
            return Ok(known.clone());
        }
        let (counts, rows) = (vec![0; demands.len()], Vec::new());
        let mut walk = Walk {
            group,
            demands,
            room,
            steps,
            last_rows,
            counts,
            rows,
            seen: FxHashSet::default(),
            found: BTreeMap::new(),
        };
        walk.extend_from(0)?;
        let best = walk.best()?;
        self.0.insert(key, best.clone());
        Ok(best)
    }
}

/// Goes through the sets of a group's rows that fit together.
struct Walk<'w, 'p, 'a> {
    group: &'w Group,
    demands: &'w [Demand<'p, 'a>],
    room: &'w mut [i128],
    steps: &'w mut Steps,
    /// Each cell of the group, with the last row that charges it.
    last_rows: Vec<(usize, usize)>,
    counts: Vec<usize>,
    rows: Vec<usize>,
    seen: FxHashSet<(usize, Vec<usize>, Vec<i128>)>,
    found: BTreeMap<Vec<usize>, Vec<usize>>,
}

impl Walk<'_, '_, '_> {
    fn extend_from(&mut self, start: usize) -> Result<(), OutOfSteps> {
        // Cells that no later row charges are forgotten, which makes taking either of two equal devices one state.
        let live = self.last_rows.iter().filter(|(_, last)| *last >= start).map(|(cell, _)| self.room[*cell]);
        self.steps.spend(1 + self.last_rows.len() / 8)?;
        if !self.seen.insert((start, self.counts.clone(), live.collect())) {
            return Ok(());
        }
        if !self.found.contains_key(&self.counts) {
            self.found.insert(self.counts.clone(), self.rows.clone());
        }
        self.steps.spend(self.group.len() - start)?;
        for (index, row) in self.group.iter().enumerate().skip(start) {
            let candidate = row.of(self.demands);
            let wanted = self.counts[row.demand] < self.demands[row.demand].need;
            if wanted && candidate.fits(self.room) && fit(&candidate.distinct, self.room) {
                let opened = candidate.take(self.room);
                self.counts[row.demand] += 1;
                self.rows.push(index);
                self.extend_from(index + 1)?;
                self.rows.pop();
                self.counts[row.demand] -= 1;
                candidate.give_back(self.room, opened);
            }
        }
        Ok(())
    }

    /// The yields that no other beats for every demand, largest first.
    fn best(self) -> Result<Rc<[Yield]>, OutOfSteps> {
        let mut all: Vec<_> = self.found.into_iter().rev().map(|(counts, rows)| Yield { counts, rows }).collect();
        all.sort_by_key(|one| Reverse(one.rows.len()));
        let mut best: Vec<Yield> = Vec::new();
        for one in all {
            self.steps.spend(1 + best.len() / 4)?;
            if !best.iter().any(|other| other.counts.iter().zip(&one.counts).all(|(more, fewer)| more >= fewer)) {
                best.push(one);
            }
        }
        Ok(best.into())
    }
}
