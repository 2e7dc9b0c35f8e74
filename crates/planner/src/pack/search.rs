//! Column generation, rounding, and repair of what the rounding wasted.
//!
//! The linear program says how many of each filling to buy if bins could be bought in fractions, which bounds the cost
//! from below. A dive buys the whole ones and solves again for the rest. Then the wasteful bins are emptied with a few
//! others and packed again, for as long as the gap to the bound and the budget make that worthwhile.

use rustc_hash::FxHashSet;

use super::{Filling, Load, Packing, Part, exact, greedy, knapsack, merged, simplex::Simplex};

/// A packing this near to the bound is not worth improving.
const GOOD_ENOUGH: f64 = 1.001;
/// Going without an item costs this many of the dearest bin.
const PENALTY: f64 = 1000.0;
/// Knapsack visits: a quick look at every type, and a longer one when that finds nothing.
const LOOKS: [usize; 2] = [60, 1500];
/// Repairs in a row that may fail before the search gives up.
const PATIENCE: u32 = 60;

struct Search<'a> {
    part: Part<'a>,
    /// Every filling that has been of use so far, and its bin.
    known: Vec<(usize, Filling)>,
    random: u64,
}

/// The solution of the linear program.
struct Relaxation {
    cost: f64,
    /// Bin, filling and amount.
    columns: Vec<(usize, Filling, f64)>,
    /// By item.
    values: Vec<f64>,
}

pub(super) fn improve(part: Part<'_>, start: &Packing, mut best: Packing) -> Packing {
    let known = best.loads.iter().map(|load| (load.bin, load.filling.clone())).collect();
    let mut search = Search { part, known, random: 0x9E37_79B9_7F4A_7C15 };
    let root = search.relax(start, &LOOKS);
    let is_good = |packing: &Packing| packing.demand.is_empty() && packing.cost <= root.cost * GOOD_ENOUGH;

    if is_good(&best) || root.cost > part.problem.ceiling {
        return best;
    }

    let mut failures = 0;
    let mut from = start.clone();
    search.round(&mut from, &root, false);
    loop {
        let attempt = search.dive(from, failures > 0);
        failures = if attempt.beats(&best) { 0 } else { failures + 1 };
        // Moving on to an equal packing gives the next repair something new to work with.
        if !best.beats(&attempt) {
            best = attempt;
        }
        if is_good(&best) || failures > PATIENCE || part.budget.is_spent() {
            return best;
        }
        from = search.unpack_some(start, &best, &root.values, failures);
    }
}

impl Search<'_> {
    fn dive(&mut self, mut packing: Packing, stray: bool) -> Packing {
        while !packing.demand.is_empty() {
            if let Some(done) = exact::finish(self.part, &packing, exact::REMAINDER) {
                return done;
            }
            if self.part.budget.is_spent() {
                break;
            }
            let relaxation = self.relax(&packing, &LOOKS[..1]);
            if !self.round(&mut packing, &relaxation, stray) {
                break;
            }
        }
        greedy::finish(self.part, packing)
    }

    /// Buys the whole bins of a relaxation, or else one fractional bin. Returns whether it bought any.
    fn round(&mut self, packing: &mut Packing, relaxation: &Relaxation, stray: bool) -> bool {
        let mut bought = 0;
        for (bin, filling, amount) in &relaxation.columns {
            let whole = (amount + 1e-6) as u32;
            let held_back = u32::from(stray && self.below(3) == 0);
            bought += packing.take(self.part, *bin, filling, whole.saturating_sub(held_back));
        }
        if bought > 0 {
            return true;
        }
        let mut ranked: Vec<_> = (relaxation.columns.iter())
            .map(|column| (column.2 * if stray { (1 + self.below(8)) as f64 } else { 1.0 }, column))
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranked.into_iter().any(|(_, (bin, filling, _))| packing.take(self.part, *bin, filling, 1) > 0)
    }

    /// The packing without its most wasteful bins and a few others, more of them the longer repair has failed.
    fn unpack_some(&mut self, start: &Packing, best: &Packing, values: &[f64], failures: u32) -> Packing {
        let part = self.part;
        let waste = |load: &Load| {
            let worth: f64 = load.filling.iter().map(|&(item, count)| values[item] * f64::from(count)).sum();
            part.bin(load.bin).cost - worth
        };
        let mut loads = best.loads.clone();
        loads.sort_by(|a, b| waste(b).total_cmp(&waste(a)));
        for rank in 0..loads.len().min(4) {
            if rank == 0 || self.below(2) == 0 {
                loads[rank].times -= 1;
            }
        }
        for _ in 0..2 + self.below(3 + failures as usize / 4).min(loads.len()) {
            let pick = self.below(loads.len());
            if let Some(load) = loads.get_mut(pick) {
                load.times = load.times.saturating_sub(1);
            }
        }
        let mut packing = start.clone();
        for load in loads {
            packing.take(part, load.bin, &load.filling, load.times);
        }
        part.budget.spend(packing.loads.len() * start.demand.len());
        packing
    }

    fn relax(&mut self, packing: &Packing, looks: &[usize]) -> Relaxation {
        let part = self.part;
        let mut program = Program::new(part, packing);
        for (bin, filling) in &self.known {
            let wanted = filling.iter().map(|&(item, count)| (item, count.min(packing.left(item))));
            program.add(*bin, wanted.filter(|&(_, count)| count > 0).collect());
        }
        part.budget.spend(self.known.iter().map(|(_, filling)| 4 * filling.len()).sum());
        let inherited = program.columns.len();
        loop {
            part.budget.spend(program.simplex.optimize());
            if part.budget.is_spent() || !looks.iter().any(|&visits| program.add_improving_columns(visits)) {
                break;
            }
        }

        let mut solution = program.simplex.solution();
        solution.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let found = solution.iter().filter(|&&(column, _)| column >= inherited);
        self.known.extend(found.map(|&(column, _)| program.columns[column].clone()));
        let mut values = vec![0.0; part.problem.items.len()];
        for (&(item, _), dual) in packing.demand.iter().zip(program.simplex.duals()) {
            values[item] = dual * program.unit;
        }
        let column = |(column, amount): (usize, f64)| {
            let (bin, filling) = program.columns[column].clone();
            (bin, filling, amount)
        };
        let cost = program.simplex.objective() * program.unit;
        Relaxation { cost, columns: solution.into_iter().map(column).collect(), values }
    }

    /// A number below `bound`, from a fixed sequence (xorshift).
    fn below(&mut self, bound: usize) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random >> 32) as usize % bound.max(1)
    }
}

/// The linear program for what a packing has left: a row for each item, then one for each limit.
struct Program<'a> {
    part: Part<'a>,
    packing: &'a Packing,
    /// The limits that some bin is under.
    limits: Vec<usize>,
    /// Costs are in units of the dearest bin.
    unit: f64,
    simplex: Simplex,
    columns: Vec<(usize, Filling)>,
    seen: FxHashSet<(usize, Filling)>,
}

impl<'a> Program<'a> {
    fn new(part: Part<'a>, packing: &'a Packing) -> Self {
        let charges = part.bins.iter().flat_map(|&bin| &part.problem.bins[bin].charges);
        let limits: Vec<usize> = merged(charges.map(|&(limit, _)| (limit, 0)).collect()).iter().map(|l| l.0).collect();
        let demand: Vec<f64> = packing.demand.iter().map(|&(_, count)| f64::from(count)).collect();
        Self {
            part,
            packing,
            unit: part.bins.last().map_or(1.0, |&bin| part.bin(bin).cost),
            // Each limit is scaled to 1, since bytes and nodes differ by twelve orders of magnitude.
            simplex: Simplex::new(&demand, &vec![1.0; limits.len()], PENALTY),
            limits,
            columns: Vec::new(),
            seen: FxHashSet::default(),
        }
    }

    fn limit_entries(&self, bin: usize) -> impl Iterator<Item = (usize, f64)> {
        self.part.bin(bin).charges.iter().filter_map(|&(limit, charge)| {
            let row = self.packing.demand.len() + self.limits.binary_search(&limit).ok()?;
            Some((row, charge as f64 / self.packing.limits[limit] as f64))
        })
    }

    fn add(&mut self, bin: usize, filling: Filling) -> bool {
        let usable = !filling.is_empty() && self.part.affordable(bin, &self.packing.limits) > 0;
        if !usable || !self.seen.insert((bin, filling.clone())) {
            return false;
        }
        let row = |item| self.packing.demand.binary_search_by_key(&item, |&(item, _)| item).ok();
        let items = filling.iter().filter_map(|&(item, count)| Some((row(item)?, f64::from(count))));
        let entries = items.chain(self.limit_entries(bin)).collect();
        self.simplex.add_column(self.part.bin(bin).cost / self.unit, entries);
        self.columns.push((bin, filling));
        true
    }

    /// Adds, for each type, a filling that is worth more than it costs at the current duals.
    fn add_improving_columns(&mut self, visits: usize) -> bool {
        let duals = self.simplex.duals().to_vec();
        let offered: Vec<_> = (self.packing.demand.iter().zip(&duals))
            .filter(|&(_, &dual)| dual > 1e-12)
            .map(|(&(item, count), &dual)| (item, count, dual))
            .collect();
        let mut added = false;
        for &bin in self.part.bins {
            if self.part.affordable(bin, &self.packing.limits) > 0 {
                let rent: f64 = self.limit_entries(bin).map(|(row, entry)| -duals[row] * entry).sum();
                let threshold = (self.part.bin(bin).cost / self.unit + rent) * (1.0 + 2e-4);
                let found = knapsack::best_filling(self.part, bin, &offered, threshold, visits);
                added |= found.is_some_and(|filling| self.add(bin, filling));
            }
        }
        added
    }
}
