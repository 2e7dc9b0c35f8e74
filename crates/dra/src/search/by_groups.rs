//! An exact search that treats equal devices as equal.
//!
//! It first fixes each request's alternative and each `matchAttribute`'s value. What remains is packing: devices that
//! share no cell fall into independent groups (a GPU and its partitions, say), and all that matters of a group is how
//! many devices it can give to each request. Equal groups are worked out once.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::group::{self, Demand, Group, Yield, Yields};
use super::{OutOfSteps, Solution, Steps};
use crate::problem::{Candidate, MAX_RESULTS, Problem};

/// Bounds the depth of recursion, far above any real pod.
const MAX_DECISIONS: usize = 512;

pub(super) fn solve<'p, 'a>(
    problem: &'p Problem<'a>,
    steps: &mut Steps,
) -> Result<Option<Solution<'p, 'a>>, OutOfSteps> {
    let largest =
        problem.requests.iter().filter_map(|request| request.wants.iter().map(|want| want.need.min(MAX_RESULTS)).max());
    if largest.sum::<usize>() + problem.requests.len() + problem.constraints.len() > MAX_DECISIONS {
        return Err(OutOfSteps);
    }
    let choices = problem.requests.iter().map(|request| (request.wants.len() == 1).then_some(0)).collect();
    let values = vec![None; problem.constraints.len()];
    Search { problem, steps, choices, values, room: problem.room.clone(), yields: Yields::default() }.decide()
}

struct Search<'p, 'a, 's> {
    problem: &'p Problem<'a>,
    steps: &'s mut Steps,
    choices: Vec<Option<usize>>,
    values: Vec<Option<usize>>,
    room: Vec<i128>,
    yields: Yields,
}

impl<'p, 'a> Search<'p, 'a, '_> {
    /// Packing leaves out whatever is still undecided, so where it fails, no later decision can help.
    fn decide(&mut self) -> Result<Option<Solution<'p, 'a>>, OutOfSteps> {
        let Some(demands) = self.demands()? else { return Ok(None) };
        let Some(solution) = self.pack(&demands)? else { return Ok(None) };
        if let Some(request) = self.choices.iter().position(Option::is_none) {
            return self.try_each(0..self.problem.requests[request].wants.len(), |search| &mut search.choices[request]);
        }
        let requests = &self.problem.requests;
        let wants = requests.iter().zip(&self.choices).filter_map(|(request, choice)| request.wants.get((*choice)?));
        let matches = || wants.clone().flat_map(|want| &want.candidates).flat_map(|candidate| &candidate.matches);
        let Some(&(open, _)) = matches().find(|(constraint, _)| self.values[*constraint].is_none()) else {
            return Ok(Some(solution));
        };
        let values: BTreeSet<_> = matches().filter(|(own, _)| *own == open).flat_map(|(_, all)| all).copied().collect();
        self.try_each(values, |search| &mut search.values[open])
    }

    fn try_each(
        &mut self,
        options: impl IntoIterator<Item = usize>,
        decision: impl Fn(&mut Self) -> &mut Option<usize>,
    ) -> Result<Option<Solution<'p, 'a>>, OutOfSteps> {
        for option in options {
            *decision(self) = Some(option);
            if let Some(solution) = self.decide()? {
                return Ok(Some(solution));
            }
        }
        *decision(self) = None;
        Ok(None)
    }

    /// The decided requests, with those that are interchangeable joined. Unset if one plainly cannot be met.
    fn demands(&mut self) -> Result<Option<Vec<Demand<'p, 'a>>>, OutOfSteps> {
        let agrees = |candidate: &&Candidate| {
            let has = |(constraint, values): &(usize, Vec<usize>)| {
                self.values[*constraint].is_none_or(|v| values.contains(&v))
            };
            candidate.snag.is_none() && candidate.matches.iter().all(has)
        };
        let mut demands: Vec<Demand> = Vec::new();
        let mut by_claim = vec![0; self.problem.requests.last().map_or(0, |request| request.claim + 1)];
        for (index, (request, choice)) in self.problem.requests.iter().zip(&self.choices).enumerate() {
            let Some(want) = choice.map(|choice| &request.wants[choice]) else { continue };
            self.steps.spend(want.candidates.len())?;
            let candidates: Vec<_> = want.candidates.iter().filter(agrees).collect();
            if !(1..=candidates.len().min(MAX_RESULTS - by_claim[request.claim])).contains(&want.need) {
                return Ok(None);
            }
            by_claim[request.claim] += want.need;
            let demand = Demand { need: want.need, requests: vec![(index, want.need)], candidates };
            match demands.iter_mut().find(|other| other.is_like(&demand)) {
                Some(other) => other.join(demand),
                None => demands.push(demand),
            }
        }
        Ok(Some(demands))
    }

    fn pack(&mut self, demands: &[Demand<'p, 'a>]) -> Result<Option<Solution<'p, 'a>>, OutOfSteps> {
        let groups = group::split(demands, self.room.len());
        let yields = groups.iter().map(|group| self.yields.of(group, demands, &mut self.room, self.steps));
        let yields = yields.collect::<Result<Vec<_>, _>>()?;
        let needs: Vec<_> = demands.iter().map(|demand| demand.need).collect();
        let Some(taken) = combine(&yields, needs, self.steps)? else { return Ok(None) };
        Ok(Some(self.hand_out(demands, groups.iter().zip(taken))))
    }

    fn hand_out<'g>(
        &self,
        demands: &[Demand<'p, 'a>],
        taken: impl Iterator<Item = (&'g Group, &'g Yield)>,
    ) -> Solution<'p, 'a> {
        let mut solution: Solution = self.choices.iter().map(|choice| (choice.unwrap_or(0), Vec::new())).collect();
        for row in taken.flat_map(|(group, taken)| taken.rows.iter().map(|&row| group[row])) {
            let demand = &demands[row.demand];
            if let Some(&(request, _)) =
                demand.requests.iter().find(|(request, need)| solution[*request].1.len() < *need)
            {
                let own = &self.problem.requests[request].wants[solution[request].0].candidates;
                let holders = demand.candidates[row.candidate].seen.holders;
                solution[request].1.extend(own.iter().find(|candidate| candidate.seen.holders == holders));
            }
        }
        solution
    }
}

/// Chooses a yield from each group in turn until all needs are met.
fn combine<'y>(
    groups: &'y [Rc<[Yield]>],
    needs: Vec<usize>,
    steps: &mut Steps,
) -> Result<Option<Vec<&'y Yield>>, OutOfSteps> {
    // The most that the groups from each one on can give to each demand, and in all.
    let mut most = vec![(vec![0; needs.len()], 0); groups.len() + 1];
    for (index, yields) in groups.iter().enumerate().rev() {
        let (later, later_total) = &most[index + 1];
        let each =
            later.iter().enumerate().map(|(d, later)| later + yields.iter().map(|y| y.counts[d]).max().unwrap_or(0));
        most[index] = (each.collect(), later_total + yields.iter().map(|y| y.rows.len()).max().unwrap_or(0));
    }
    let mut seen = FxHashSet::default();
    // For each group so far, the needs before it and how many of its yields were tried.
    let mut path = vec![(needs, 0)];
    while let Some(depth) = path.len().checked_sub(1) {
        let (needs, tried) = &mut path[depth];
        if needs.iter().all(|need| *need == 0) {
            return Ok(Some(path[..depth].iter().zip(groups).map(|((_, tried), yields)| &yields[tried - 1]).collect()));
        }
        let Some(next) = groups.get(depth).and_then(|yields| yields.get(*tried)) else {
            path.pop();
            continue;
        };
        steps.spend(1 + needs.len() / 8)?;
        *tried += 1;
        let left: Vec<_> = needs.iter().zip(&next.counts).map(|(need, given)| need.saturating_sub(*given)).collect();
        let (each, total) = &most[depth + 1];
        let within_reach =
            left.iter().zip(each).all(|(need, most)| need <= most) && left.iter().sum::<usize>() <= *total;
        if within_reach && seen.insert((depth, left.clone())) {
            path.push((left, 0));
        }
    }
    Ok(None)
}
