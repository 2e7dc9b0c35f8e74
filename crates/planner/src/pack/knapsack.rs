//! The most valuable filling of one bin: a bounded knapsack in several dimensions, by branch and bound.

use super::{Filling, Part, consume, copies};
use crate::tallies::Tallies;

/// Rounds of reweighting that find which dimensions are scarce.
const REWEIGHTINGS: usize = 6;

struct Candidate<'a> {
    item: usize,
    value: f64,
    most: u32,
    size: &'a [i64],
    /// Its size with the dimensions blended into one, of which the empty bin has 1.
    weight: f64,
}

struct Search<'a> {
    part: Part<'a>,
    /// Best value for weight first.
    candidates: Vec<Candidate<'a>>,
    /// For each candidate and dimension, the best value per unit among it and those after it.
    best_rates: Vec<f64>,
    room: Vec<i64>,
    chosen: Filling,
    best: Filling,
    best_value: f64,
    visits_left: usize,
}

/// A filling worth more than `threshold`, if `visits` steps find one. `offered` lists items, counts and values.
pub(super) fn best_filling(
    part: Part<'_>,
    bin: usize,
    offered: &[(usize, u32, f64)],
    threshold: f64,
    visits: usize,
) -> Option<Filling> {
    let room = part.bin(bin).room.to_vec();
    let mut candidates: Vec<_> = (offered.iter())
        .map(|&(item, count, value)| {
            let most = count.min(part.copies(bin, item, &room, &Tallies::default()));
            Candidate { item, value, most, size: part.size(bin, item), weight: 0.0 }
        })
        .filter(|candidate| candidate.most > 0)
        .collect();
    part.budget.spend(2 * offered.len());
    if !blend(part, &mut candidates, &room, threshold) {
        return None;
    }

    let dimensions = room.len();
    let mut best_rates = vec![0.0_f64; (candidates.len() + 1) * dimensions];
    for (at, candidate) in candidates.iter().enumerate().rev() {
        for (dimension, &size) in candidate.size.iter().enumerate() {
            let later = best_rates[(at + 1) * dimensions + dimension];
            best_rates[at * dimensions + dimension] = later.max(candidate.value / size as f64);
        }
    }
    let (chosen, best) = Default::default();
    let mut search =
        Search { part, candidates, best_rates, room, chosen, best, best_value: threshold, visits_left: visits };
    search.branch(0, 0.0, 1.0, &Tallies::default());
    part.budget.spend((visits - search.visits_left) * 2 * dimensions);
    Some(part.confirmed(bin, search.best)).filter(|filling| !filling.is_empty())
}

/// Weighs and sorts the candidates by the blend of dimensions that bounds the value most tightly.
/// Returns whether that bound leaves any hope of passing `threshold`.
fn blend(part: Part<'_>, candidates: &mut [Candidate<'_>], room: &[i64], threshold: f64) -> bool {
    let share = |candidate: &Candidate<'_>, at: usize| candidate.size[at] as f64 / room[at].max(1) as f64;
    let weigh = |candidates: &mut [Candidate<'_>], blend: &[f64]| {
        let total: f64 = blend.iter().sum();
        for candidate in candidates.iter_mut() {
            let weight: f64 = blend.iter().enumerate().map(|(at, part)| part * share(candidate, at)).sum();
            candidate.weight = (weight / total).max(f64::MIN_POSITIVE);
        }
        candidates.sort_by(|a, b| (b.value * a.weight).total_cmp(&(a.value * b.weight)));
        part.budget.spend(candidates.len() * 2 * room.len());
    };
    let mut blend = vec![1.0; room.len()];
    let mut tightest = (f64::INFINITY, blend.clone());
    for round in 0..REWEIGHTINGS {
        weigh(candidates, &blend);
        let (mut value, mut left, mut used) = (0.0, 1.0, vec![0.0; room.len()]);
        for candidate in candidates.iter() {
            let count = f64::from(candidate.most).min(left / candidate.weight);
            value += count * candidate.value;
            used.iter_mut().enumerate().for_each(|(at, used)| *used += count * share(candidate, at));
            left -= count * candidate.weight;
            if left <= 1e-12 {
                break;
            }
        }
        if value <= threshold {
            return false;
        }
        if value < tightest.0 {
            tightest = (value, blend.clone());
        }
        let pace = 2.0 / (round + 1) as f64;
        blend.iter_mut().zip(used).for_each(|(part, used)| *part *= (pace * (used - 1.0).min(1.0)).exp());
    }
    weigh(candidates, &tightest.1);
    true
}

impl Search<'_> {
    fn branch(&mut self, from: usize, value: f64, weight_left: f64, tallies: &Tallies) {
        if value > self.best_value {
            self.best_value = value;
            self.best.clone_from(&self.chosen);
        }
        for at in from..self.candidates.len() {
            if self.visits_left == 0 || value + self.bound(at, weight_left) <= self.best_value * (1.0 + 1e-9) {
                return;
            }
            self.visits_left -= 1;
            let Candidate { item, value: each, most, size, weight } = self.candidates[at];
            let marks = &self.part.problem.items[item].marks;
            for count in (1..=most.min(copies(size, &self.room)).min(tallies.room_for(marks))).rev() {
                if self.visits_left == 0 {
                    return;
                }
                self.visits_left -= 1;
                let joined = (!marks.is_empty()).then(|| {
                    let mut joined = tallies.clone();
                    joined.add(marks, count);
                    joined
                });
                consume(&mut self.room, size, count.into());
                self.chosen.push((item, count));
                let taken = f64::from(count);
                self.branch(
                    at + 1,
                    value + each * taken,
                    weight_left - weight * taken,
                    joined.as_ref().unwrap_or(tallies),
                );
                self.chosen.pop();
                consume(&mut self.room, size, -i64::from(count));
            }
        }
    }

    /// The most that the candidates from `at` on can add.
    fn bound(&self, at: usize, weight_left: f64) -> f64 {
        let rates = &self.best_rates[at * self.room.len()..];
        // A dimension that some candidate does not use gives infinity or NaN, and `min` passes over both.
        let by_dimension = self.room.iter().zip(rates).map(|(&room, rate)| room as f64 * rate).fold(f64::MAX, f64::min);
        let (mut blended, mut left) = (0.0, weight_left);
        for candidate in &self.candidates[at..] {
            let count = f64::from(candidate.most).min(left / candidate.weight);
            blended += count * candidate.value;
            left -= count * candidate.weight;
            if left <= 1e-12 || blended >= by_dimension {
                break;
            }
        }
        blended.min(by_dimension)
    }
}
