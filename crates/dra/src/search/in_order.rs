//! The scheduler's own search: depth first through requests, alternatives and devices, until the first solution.

use super::{OutOfSteps, Solution, Steps};
use crate::problem::{Candidate, MAX_RESULTS, Problem, Snag, fit};
use crate::refusal::Refusal;

type Outcome<'p, 'a> = Result<Option<Solution<'p, 'a>>, Refusal>;

pub(super) fn solve<'p, 'a>(
    problem: &'p Problem<'a>,
    may_prune: bool,
    steps: Steps,
) -> Result<Outcome<'p, 'a>, OutOfSteps> {
    let mut search = Search {
        problem,
        may_prune,
        steps,
        room: problem.room.clone(),
        members: vec![0; problem.constraints.len()],
        having: vec![0; problem.values],
        chosen: Vec::new(),
    };
    match search.next_request() {
        Ok(found) => Ok(Ok(found.then_some(search.chosen))),
        Err(Stop::Error(error)) => Ok(Err(*error)),
        Err(Stop::OutOfSteps) => Err(OutOfSteps),
    }
}

enum Stop {
    Error(Box<Refusal>),
    OutOfSteps,
}

struct Search<'p, 'a> {
    problem: &'p Problem<'a>,
    may_prune: bool,
    steps: Steps,
    room: Vec<i128>,
    /// How many chosen devices each `matchAttribute` covers, and how many of them have each value.
    members: Vec<isize>,
    having: Vec<isize>,
    chosen: Solution<'p, 'a>,
}

impl<'p, 'a> Search<'p, 'a> {
    fn next_request(&mut self) -> Result<bool, Stop> {
        let requests = &self.problem.requests;
        let Some(request) = requests.get(self.chosen.len()) else { return Ok(true) };
        let earlier = self.chosen.iter().zip(requests).rev().take_while(|(_, other)| other.claim == request.claim);
        let left_in_claim = MAX_RESULTS - earlier.map(|((_, devices), _)| devices.len()).sum::<usize>();
        for (index, want) in
            request.wants.iter().enumerate().filter(|(_, want)| (1..=left_in_claim).contains(&want.need))
        {
            self.chosen.push((index, Vec::new()));
            if self.pick(&want.candidates, want.need, want.takes_all())? {
                return Ok(true);
            }
            self.chosen.pop();
        }
        Ok(false)
    }

    fn pick(&mut self, candidates: &'p [Candidate<'a>], need: usize, all: bool) -> Result<bool, Stop> {
        if need == 0 {
            return self.next_request();
        }
        let worth_trying = match (all, self.may_prune) {
            (true, _) => usize::from(candidates.len() >= need),
            (false, true) => (candidates.len() + 1).saturating_sub(need),
            (false, false) => candidates.len(),
        };
        for (index, candidate) in candidates.iter().enumerate().take(worth_trying) {
            self.steps.spend(1).map_err(|OutOfSteps| Stop::OutOfSteps)?;
            if !self.admits(candidate, all)? {
                continue;
            }
            let opened = candidate.take(&mut self.room);
            self.tally(candidate, 1);
            self.devices(|devices| devices.push(candidate));
            if self.pick(&candidates[index + 1..], need - 1, all)? {
                return Ok(true);
            }
            self.devices(|devices| devices.truncate(devices.len() - 1));
            self.tally(candidate, -1);
            candidate.give_back(&mut self.room, opened);
        }
        Ok(false)
    }

    fn admits(&self, candidate: &Candidate, all: bool) -> Result<bool, Stop> {
        if !candidate.fits(&self.room) {
            return Ok(false);
        }
        let shares_a_value = |(constraint, values): &(usize, Vec<usize>)| {
            values.iter().any(|&value| self.having[value] == self.members[*constraint])
        };
        match &candidate.snag {
            Some(Snag::Error(error)) => Err(Stop::Error(error.clone())),
            Some(Snag::Tainted) => Ok(false),
            None if fit(&candidate.distinct, &self.room) && candidate.matches.iter().all(shares_a_value) => Ok(true),
            _ if all => {
                let device = format!("{}/{}", candidate.seen.pool.driver, candidate.seen.slot.device.name);
                Err(Stop::Error(Box::new(Refusal::AllAgainstConstraint { device })))
            }
            _ => Ok(false),
        }
    }

    fn tally(&mut self, candidate: &Candidate, change: isize) {
        for (constraint, values) in &candidate.matches {
            self.members[*constraint] += change;
            values.iter().for_each(|&value| self.having[value] += change);
        }
    }

    fn devices(&mut self, change: impl FnOnce(&mut Vec<&'p Candidate<'a>>)) {
        if let Some((_, devices)) = self.chosen.last_mut() {
            change(devices);
        }
    }
}
