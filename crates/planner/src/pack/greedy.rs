//! A packing in near-linear time.
//!
//! An item's *worth* is the least that it costs among its own kind, and its *value* what it costs in a perfect mix, by
//! the [`Rates`] of all that is left. The item of most worth seeds a bin; a few types are filled around it, and the one
//! that holds the most value for its cost is bought, as many times as it repeats.

use super::{BinType, Filling, Load, Packing, Part, consume, rates::Rates};
use crate::tallies::Tallies;

/// How many of the items left are looked at for each choice.
const SAMPLE: usize = 48;
/// Steps that each packed item earns towards trying further types.
const CREDIT_PER_ITEM: i64 = 600;
/// Enough to try every type for every bin of a small problem.
const FIRST_CREDIT: i64 = 1_000_000;
/// How many recent winners are always tried again.
const REMEMBERED: usize = 3;
/// How much a filling's worth counts beside its value. It rewards packing lopsided items while partners are left.
/// The second goes by worth alone, for items too large to mix well, and is tried on problems of any size.
const ZEALS: [f64; 4] = [0.1, 1000.0, 0.0, 0.3];
const MOST_ITEMS_RETRIED: usize = 1000;

struct Greedy<'a> {
    part: Part<'a>,
    worth: Vec<f64>,
    /// What an item costs beyond its size at the rates, for being capped or choosy or for its devices.
    premium: Vec<f64>,
    /// The sizes of the items left, added up.
    totals: Vec<f64>,
    rates: Rates,
    zeal: f64,
    left: Vec<u32>,
    /// Dearest first. May still list items that have run out.
    queue: Vec<usize>,
    winners: Vec<usize>,
    /// Where the next round starts trying types, and sampling items.
    turn: usize,
    credit: i64,
}

/// The best packing of a few attempts, as many as are cheap.
pub(super) fn best(part: Part<'_>, start: &Packing) -> Packing {
    let attempts = match (part.budget.left() < FIRST_CREDIT as u64, start.demand.len() <= MOST_ITEMS_RETRIED) {
        (true, _) => 1,
        (false, false) => 2,
        (false, true) => ZEALS.len(),
    };
    let mut best = finish(part, start.clone());
    for &zeal in &ZEALS[1..attempts] {
        let other = finish_with(part, start.clone(), zeal);
        if other.beats(&best) {
            best = other;
        }
    }
    best
}

pub(super) fn finish(part: Part<'_>, packing: Packing) -> Packing {
    finish_with(part, packing, ZEALS[0])
}

fn finish_with(part: Part<'_>, mut packing: Packing, zeal: f64) -> Packing {
    let mut greedy = Greedy::new(part, &std::mem::take(&mut packing.demand), zeal);
    while let Some(seed) = greedy.next_seed() {
        let Some((bin, filling)) = greedy.best_load(seed, &packing.limits) else {
            packing.demand.push((seed, std::mem::take(&mut greedy.left[seed])));
            continue;
        };
        let repeats = filling.iter().map(|&(item, count)| greedy.left[item] / count).min().unwrap_or(1);
        let times = repeats.min(part.affordable(bin, &packing.limits));
        for &(item, count) in &filling {
            greedy.left[item] -= count * times;
            let sizes = greedy.totals.iter_mut().zip(part.plain_size(item));
            sizes.for_each(|(total, &size)| *total -= size as f64 * f64::from(count * times));
            greedy.credit += CREDIT_PER_ITEM * i64::from(count);
        }
        packing.record(part, Load { bin, filling, times });
        if greedy.credit > 0 {
            greedy.rates =
                Rates::of(part, &greedy.totals, greedy.queue.iter().map(|&item| f64::from(greedy.left[item])).sum());
            greedy.credit -= 10 * part.bins.len() as i64;
        }
    }
    packing.demand.sort_unstable();
    packing
}

impl<'a> Greedy<'a> {
    fn new(part: Part<'a>, demand: &Filling, zeal: f64) -> Self {
        let items = part.problem.items.len();
        let (mut worth, mut premium, mut left) = (vec![0.0; items], vec![0.0; items], vec![0; items]);
        let mut totals = vec![0.0; part.problem.tables[0].dimensions];
        for &(item, count) in demand {
            totals
                .iter_mut()
                .zip(part.plain_size(item))
                .for_each(|(total, &size)| *total += size as f64 * f64::from(count));
        }
        let rates = Rates::of(part, &totals, demand.iter().map(|&(_, count)| f64::from(count)).sum());
        for &(item, count) in demand {
            (worth[item], premium[item]) = appraise(part, item, &rates);
            left[item] = count;
        }
        let mut queue: Vec<usize> = demand.iter().map(|&(item, _)| item).collect();
        queue.sort_by(|&a, &b| worth[b].total_cmp(&worth[a]));
        Self {
            part,
            worth,
            premium,
            totals,
            rates,
            zeal,
            left,
            queue,
            winners: Vec::new(),
            turn: 0,
            credit: FIRST_CREDIT.min(part.budget.left() as i64 / 2),
        }
    }

    fn next_seed(&mut self) -> Option<usize> {
        self.queue.retain(|&item| self.left[item] > 0);
        self.queue.first().copied()
    }

    fn best_load(&mut self, seed: usize, limits: &[i64]) -> Option<(usize, Filling)> {
        let part = self.part;
        let usable = |bin: usize| {
            part.copies(bin, seed, &part.bin(bin).room, &Tallies::default()) > 0 && part.affordable(bin, limits) > 0
        };
        let cheapest = part.bins.iter().copied().find(|&bin| usable(bin))?;
        let mut best = self.trial(cheapest, seed);
        let mut consider = |greedy: &mut Self, bin: usize| {
            if bin != cheapest && usable(bin) {
                let trial = greedy.trial(bin, seed);
                if trial.0 > best.0 {
                    best = trial;
                }
            }
        };
        for bin in self.winners.clone() {
            if self.credit > -FIRST_CREDIT {
                consider(self, bin);
            }
        }
        for _ in part.bins {
            if self.credit <= 0 {
                break;
            }
            self.turn += 1;
            self.credit -= 1;
            consider(self, part.bins[self.turn % part.bins.len()]);
        }
        let (_, bin, filling) = best;
        if bin != cheapest && !self.winners.contains(&bin) {
            self.winners.insert(0, bin);
            self.winners.truncate(REMEMBERED);
        }
        (!filling.is_empty()).then_some((bin, filling))
    }

    /// Fills a bin around one of `seed`, and rates it.
    fn trial(&mut self, bin: usize, seed: usize) -> (f64, usize, Filling) {
        let part = self.part;
        let gauge = |&room: &i64| Gauge { room, per_room: 0.0, per_bin: 1.0 / room.max(1) as f64 };
        let mut gauges: Vec<_> = part.bin(bin).room.iter().map(gauge).collect();
        let mut room = part.bin(bin).room.to_vec();
        let mut tallies = Tallies::default();
        let mut filling = Filling::new();
        let mut next = Some((seed, 1));
        while let Some((item, count)) = next {
            consume(&mut room, part.size(bin, item), count.into());
            tallies.add(&part.problem.items[item].marks, count);
            self.left[item] -= count;
            filling.push((item, count));
            next = self.best_addition(bin, &room, &mut gauges, &tallies, filling.len());
        }
        filling.iter().for_each(|&(item, count)| self.left[item] += count);
        let steps = filling.len() * SAMPLE.min(self.queue.len());
        self.credit -= steps as i64;
        part.budget.spend(steps);

        let filling = part.confirmed(bin, filling);
        let value =
            |item: usize| self.rates.price(part.plain_size(item)) + self.premium[item] + self.zeal * self.worth[item];
        let value: f64 = filling.iter().map(|&(item, count)| value(item) * f64::from(count)).sum();
        (value / part.bin(bin).cost, bin, filling)
    }

    /// The sampled item that is worth most for the share of the remaining room that it takes, larger ones first.
    fn best_addition(
        &self,
        bin: usize,
        room: &[i64],
        gauges: &mut [Gauge],
        tallies: &Tallies,
        round: usize,
    ) -> Option<(usize, u32)> {
        let part = self.part;
        let BinType { accepts, table, .. } = part.bin(bin);
        let sizes = &part.problem.tables[*table].sizes;
        for (gauge, &room) in gauges.iter_mut().zip(room) {
            (gauge.room, gauge.per_room) = (room, 1.0 / room.max(1) as f64);
        }
        let stride = self.queue.len().div_ceil(SAMPLE);
        let mut best: Option<(f64, usize)> = None;
        for at in ((self.turn + round) % stride..self.queue.len()).step_by(stride) {
            let item = self.queue[at];
            if self.left[item] == 0 {
                continue;
            }
            let Some((tightest, bulk)) = shares(&sizes[item * room.len()..][..room.len()], gauges) else { continue };
            let score = self.worth[item] / tightest * (1.0 + bulk);
            if best.is_none_or(|(most, _)| score > most)
                && accepts.contains(item)
                && tallies.room_for(&part.problem.items[item].marks) > 0
            {
                best = Some((score, item));
            }
        }
        // A few at a time, so that items that pull on different dimensions take turns.
        best.map(|(_, item)| (item, part.copies(bin, item, room, tallies).div_ceil(4).min(self.left[item])))
    }
}

/// One dimension of a bin that is being filled. The reciprocals spare the innermost loop its divisions.
struct Gauge {
    room: i64,
    per_room: f64,
    per_bin: f64,
}

/// The largest share that an item takes of the room left, and of the whole bin; or `None` if it does not fit.
fn shares(size: &[i64], gauges: &[Gauge]) -> Option<(f64, f64)> {
    // Unlike `f64::max`, this need not look for NaN.
    let larger = |a: f64, b: f64| if a > b { a } else { b };
    let (mut tightest, mut bulk, mut fits) = (f64::MIN_POSITIVE, 0.0, true);
    for (&size, gauge) in size.iter().zip(gauges) {
        fits &= size <= gauge.room;
        tightest = larger(size as f64 * gauge.per_room, tightest);
        bulk = larger(size as f64 * gauge.per_bin, bulk);
    }
    fits.then_some((tightest, bulk))
}

/// An item's worth and its premium.
fn appraise(part: Part<'_>, item: usize, rates: &Rates) -> (f64, f64) {
    let least_share = 1.0 / f64::from(Tallies::default().room_for(&part.problem.items[item].marks).max(1));
    let (plain, poured) = (part.plain_size(item).len(), rates.price(part.plain_size(item)));
    let (mut worth, mut fair) = (f64::INFINITY, f64::INFINITY);
    for &id in part.bins.iter().filter(|&&bin| part.bin(bin).accepts.contains(item)) {
        let bin = part.bin(id);
        let shares =
            part.size(id, item).iter().zip(&*bin.room).map(|(&size, &room)| size as f64 / (room as f64).max(0.5));
        let share = shares.clone().fold(least_share, f64::max);
        if share <= 1.0 {
            worth = worth.min(bin.cost * share);
            fair = fair
                .min(bin.cost * shares.skip(plain).fold(least_share.max(poured / rates.price(&bin.room)), f64::max));
        }
    }
    part.budget.spend(part.bins.len());
    if worth.is_finite() { (worth, (fair - poured).max(0.0)) } else { (0.0, 0.0) }
}
