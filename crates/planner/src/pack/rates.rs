//! What a unit of each dimension costs if items could be poured into bins like water.
//!
//! That depends on the mix of items: memory is dear where it is memory that makes the fleet large. Small items in large
//! bins come close to pouring, so these rates tell a bin type that suits the whole demand from one that suits a few items.

use super::{BinType, Part, simplex::Simplex};

/// How many average items a bin must hold to count.
const ROOMY: f64 = 2.0;

/// A price for each of the dimensions that all bins have.
pub(super) struct Rates(Vec<f64>);

impl Rates {
    /// For a demand of `items` items that adds up to `totals`.
    pub(super) fn of(part: Part<'_>, totals: &[f64], items: f64) -> Self {
        let unit = part.bins.last().map_or(1.0, |&bin| part.bin(bin).cost);
        let wanted: Vec<f64> = totals.iter().map(|&total| if total > 0.5 { 1.0 } else { 0.0 }).collect();
        let mut simplex = Simplex::new(&wanted, &[], 1e7);
        // Nothing can be poured into a bin that barely holds an item, however cheap its units are.
        let is_roomy = |bin: &&BinType| {
            bin.room.iter().zip(totals).all(|(&room, total)| room as f64 * items >= ROOMY.min(items) * total)
        };
        let bins = part.bins.iter().map(|&bin| part.bin(bin));
        let any_is_roomy = bins.clone().any(|bin| is_roomy(&bin));
        for bin in bins.filter(|bin| !any_is_roomy || is_roomy(bin)) {
            // No bin is of use for more than all there is.
            let shares =
                bin.room.iter().zip(totals).map(|(&room, total)| (room as f64 / total.max(1.0)).clamp(0.0, 1.0));
            simplex.add_column(bin.cost / unit, shares.enumerate().collect());
        }
        part.budget.spend(simplex.optimize());
        let rate = |(dual, &total): (&f64, &f64)| if total > 0.5 { dual.max(0.0) * unit / total } else { 0.0 };
        Self(simplex.duals().iter().zip(totals).map(rate).collect())
    }

    pub(super) fn price(&self, size: &[i64]) -> f64 {
        self.0.iter().zip(size).map(|(rate, &size)| rate * size as f64).sum()
    }
}
