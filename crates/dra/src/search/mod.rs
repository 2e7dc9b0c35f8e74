//! Finds candidates that fit together.
//!
//! `in_order` searches as the scheduler does, so it picks the same devices and meets the same errors. That settles
//! nearly every claim within a few steps, but would try billions of equal arrangements of an impossible one. Past a
//! small budget `by_groups` takes over, which counts where the scheduler enumerates.

mod by_groups;
mod group;
mod in_order;

use std::cell::Cell;

use crate::problem::{Candidate, Problem, Want};
use crate::refusal::Refusal;

const STEPS_IN_ORDER: usize = 2_000;
/// What any search may take, whatever others have spent.
const ALLOWANCE: usize = 20_000;
/// What one search may take.
pub(crate) const STEP_LIMIT: usize = 1_000_000;
/// What the searches of one plan may take beyond their allowances, since a hard claim is tried on every node.
const RESERVE: usize = 30_000_000;

/// For each request, the index of the chosen alternative and its devices.
pub(crate) type Solution<'p, 'a> = Vec<(usize, Vec<&'p Candidate<'a>>)>;

#[derive(Default)]
pub(crate) struct Searcher {
    drawn: Cell<usize>,
}

struct Steps {
    left: usize,
}

struct OutOfSteps;

impl Steps {
    fn spend(&mut self, steps: usize) -> Result<(), OutOfSteps> {
        self.left = self.left.checked_sub(steps).ok_or(OutOfSteps)?;
        Ok(())
    }
}

impl Searcher {
    pub(crate) fn solve<'p, 'a>(&self, problem: &'p Problem<'a>) -> Result<Option<Solution<'p, 'a>>, Refusal> {
        let error = problem.first_error();
        // A shortcut would skip the device on which the scheduler fails.
        let may_prune = error.is_none()
            && !problem
                .requests
                .iter()
                .flat_map(|request| &request.wants)
                .any(|want| want.takes_all() && !problem.constraints.is_empty());
        if may_prune && !problem.requests.iter().all(|request| request.wants.iter().any(Want::has_enough)) {
            return Ok(None);
        }
        match in_order::solve(problem, may_prune, Steps { left: STEPS_IN_ORDER }) {
            Ok(outcome) => outcome,
            Err(OutOfSteps) => error.map_or_else(|| self.by_groups(problem), |error| Err(error.clone())),
        }
    }

    fn by_groups<'p, 'a>(&self, problem: &'p Problem<'a>) -> Result<Option<Solution<'p, 'a>>, Refusal> {
        let limit = STEP_LIMIT.min(ALLOWANCE + RESERVE.saturating_sub(self.drawn.get()));
        let mut steps = Steps { left: limit };
        let outcome = by_groups::solve(problem, &mut steps);
        self.drawn.update(|drawn| drawn + (limit - steps.left).saturating_sub(ALLOWANCE));
        outcome.map_err(|OutOfSteps| Refusal::SearchTooLong { steps: limit })
    }
}

#[cfg(test)]
mod tests;
