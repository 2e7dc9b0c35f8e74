//! A revised simplex method that takes new columns as it goes, which general solvers do not offer.
//!
//! It minimizes cost subject to `demand` rows (at least so much) followed by `limit` rows (at most so much). Each demand
//! row has a penalty column for going without, so the first basis is always feasible.

const TOLERANCE: f64 = 1e-9;

struct Column {
    cost: f64,
    entries: Vec<(usize, f64)>,
}

pub(super) struct Simplex {
    rows: usize,
    /// The penalty and slack columns come first.
    columns: Vec<Column>,
    own_columns: usize,
    basis: Vec<usize>,
    /// The inverse of the basis, by row.
    inverse: Vec<f64>,
    values: Vec<f64>,
    duals: Vec<f64>,
}

impl Simplex {
    pub(super) fn new(demand: &[f64], limits: &[f64], penalty: f64) -> Self {
        let rows = demand.len() + limits.len();
        let unit = |row, cost, sign| Column { cost, entries: vec![(row, sign)] };
        let mut columns: Vec<_> =
            (0..rows).map(|row| unit(row, if row < demand.len() { penalty } else { 0.0 }, 1.0)).collect();
        columns.extend((0..demand.len()).map(|row| unit(row, 0.0, -1.0)));
        let mut inverse = vec![0.0; rows * rows];
        inverse.iter_mut().step_by(rows + 1).for_each(|cell| *cell = 1.0);
        Self {
            rows,
            own_columns: columns.len(),
            basis: (0..rows).collect(),
            inverse,
            values: demand.iter().chain(limits).copied().collect(),
            duals: columns[..rows].iter().map(|column| column.cost).collect(),
            columns,
        }
    }

    pub(super) fn add_column(&mut self, cost: f64, entries: Vec<(usize, f64)>) {
        self.columns.push(Column { cost, entries });
    }

    /// Pivots to the optimum, or a fixed number of times if it stalls. Returns the steps that it took.
    pub(super) fn optimize(&mut self) -> usize {
        let steps_per_pivot = self.rows * self.rows / 2 + self.columns.iter().map(|c| c.entries.len()).sum::<usize>();
        let mut pivots = 0;
        while pivots < 20 * self.rows + 50 && self.pivot().is_some() {
            pivots += 1;
        }
        self.refresh_duals();
        (pivots + 1) * steps_per_pivot
    }

    /// What one more unit on each row's right-hand side would cost.
    pub(super) fn duals(&self) -> &[f64] {
        &self.duals
    }

    pub(super) fn objective(&self) -> f64 {
        self.basis.iter().zip(&self.values).map(|(&column, value)| self.columns[column].cost * value).sum()
    }

    /// The added columns that are in use, numbered in order of adding, with their amounts.
    pub(super) fn solution(&self) -> Vec<(usize, f64)> {
        let in_use = self.basis.iter().zip(&self.values).filter(|&(_, &value)| value > 1e-7);
        in_use.filter_map(|(&column, &value)| Some((column.checked_sub(self.own_columns)?, value))).collect()
    }

    fn pivot(&mut self) -> Option<()> {
        let reduced = |column: &Column| {
            column.cost - column.entries.iter().map(|&(row, entry)| self.duals[row] * entry).sum::<f64>()
        };
        let (entering, gain) = (self.columns.iter().map(reduced).enumerate())
            .filter(|&(_, reduced)| reduced < -TOLERANCE)
            .min_by(|a, b| a.1.total_cmp(&b.1))?;
        let direction: Vec<f64> = (self.inverse.chunks_exact(self.rows))
            .map(|row| self.columns[entering].entries.iter().map(|&(at, entry)| row[at] * entry).sum())
            .collect();
        // Of equal ratios the largest pivot is the most stable.
        let ratio = |row: usize| (self.values[row].max(0.0) + 1e-11) / direction[row];
        let leaving =
            (0..self.rows).filter(|&row| direction[row] > 1e-8).min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)))?;

        let step = self.values[leaving].max(0.0) / direction[leaving];
        let pivot_row: Vec<f64> =
            self.inverse[leaving * self.rows..][..self.rows].iter().map(|cell| cell / direction[leaving]).collect();
        for (row, cells) in self.inverse.chunks_exact_mut(self.rows).enumerate() {
            if row == leaving {
                cells.copy_from_slice(&pivot_row);
                self.values[row] = step;
            } else if direction[row] != 0.0 {
                cells.iter_mut().zip(&pivot_row).for_each(|(cell, pivot)| *cell -= direction[row] * pivot);
                self.values[row] -= direction[row] * step;
            }
        }
        self.duals.iter_mut().zip(&pivot_row).for_each(|(dual, pivot)| *dual += gain * pivot);
        self.basis[leaving] = entering;
        Some(())
    }

    /// Updating them pivot by pivot leaves the rounding error of the large penalties behind.
    fn refresh_duals(&mut self) {
        self.duals.fill(0.0);
        for (&column, row) in self.basis.iter().zip(self.inverse.chunks_exact(self.rows.max(1))) {
            let cost = self.columns[column].cost;
            self.duals.iter_mut().zip(row).for_each(|(dual, cell)| *dual += cost * cell);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_sends_the_rest_to_the_dearer_column() {
        let mut simplex = Simplex::new(&[10.0], &[3.0], 100.0);
        simplex.add_column(1.0, vec![(0, 2.0), (1, 1.0)]);
        simplex.add_column(3.0, vec![(0, 1.0)]);
        simplex.optimize();
        let mut solution = simplex.solution();
        solution.sort_by_key(|&(column, _)| column);
        assert_eq!(solution, [(0, 3.0), (1, 4.0)]);
        assert_eq!((simplex.objective(), simplex.duals()), (15.0, &[3.0, -5.0][..]));
    }
}
