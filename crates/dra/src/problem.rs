//! A pod's claims on one node, reduced to candidates that charge cells.
//!
//! Two rules become cells of size one beside the pools' own: no two devices with one value of a `distinctAttribute`,
//! and no device twice in a claim that has admin access. The search then needs to know only cells and `matchAttribute`.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::device::{Amount, Attribute, ClaimSpec, Constraint, DeviceRequest, DeviceState, Relation};

use crate::cel::Selectors;
use crate::filter::{Assessment, Filter};
use crate::node::{Sighting, View};
use crate::pool::{ANY_NUMBER, Charge};
use crate::refusal::Refusal;

/// The most devices that one claim can hold.
pub(crate) const MAX_RESULTS: usize = 32;

pub(crate) struct Problem<'a> {
    pub(crate) room: Vec<i128>,
    /// Of all claims, in order.
    pub(crate) requests: Vec<Request<'a>>,
    pub(crate) constraints: Vec<&'a Constraint>,
    /// How many values the `matchAttribute` constraints have between them.
    pub(crate) values: usize,
}

pub(crate) struct Request<'a> {
    pub(crate) claim: usize,
    pub(crate) source: &'a DeviceRequest,
    pub(crate) wants: Vec<Want<'a>>,
}

/// One alternative.
pub(crate) struct Want<'a> {
    pub(crate) filter: Filter<'a>,
    pub(crate) need: usize,
    /// For a count, the devices that are available. For `All`, every device that it must have.
    pub(crate) candidates: Vec<Candidate<'a>>,
}

pub(crate) struct Candidate<'a> {
    pub(crate) seen: Sighting<'a>,
    pub(crate) charges: Vec<Charge>,
    /// The counters of a shared device, which only its first holder is charged.
    pub(crate) opening: Vec<Charge>,
    /// A cell for each value of each `distinctAttribute`.
    pub(crate) distinct: Vec<Charge>,
    /// For each `matchAttribute`, the constraint and the device's values: one, unless the attribute is a list.
    pub(crate) matches: Vec<(usize, Vec<usize>)>,
    pub(crate) doubt: Option<Arc<str>>,
    pub(crate) snag: Option<Snag>,
}

/// What happens when the search reaches a candidate that cannot be taken.
pub(crate) enum Snag {
    Tainted,
    LacksAttribute,
    Error(Box<Refusal>),
}

impl Want<'_> {
    pub(crate) fn takes_all(&self) -> bool {
        self.filter.alternative.amount == Amount::All
    }

    pub(crate) fn has_enough(&self) -> bool {
        (1..=self.candidates.len()).contains(&self.need)
    }
}

impl Candidate<'_> {
    pub(crate) fn fits(&self, room: &[i128]) -> bool {
        fit(&self.charges, room) && (!self.opens(room) || fit(&self.opening, room))
    }

    fn opens(&self, room: &[i128]) -> bool {
        !self.opening.is_empty() && room[self.seen.holders] == ANY_NUMBER
    }

    /// Charges `room`, and returns what [`Self::give_back`] needs to know.
    pub(crate) fn take(&self, room: &mut [i128]) -> bool {
        let opens = self.opens(room);
        self.all_charges(opens).for_each(|charge| room[charge.cell] -= charge.amount);
        opens
    }

    pub(crate) fn give_back(&self, room: &mut [i128], opened: bool) {
        self.all_charges(opened).for_each(|charge| room[charge.cell] += charge.amount);
    }

    pub(crate) fn all_charges(&self, opening: bool) -> impl Iterator<Item = &Charge> {
        self.charges.iter().chain(&self.distinct).chain(if opening { &self.opening[..] } else { &[] })
    }
}

pub(crate) fn fit(charges: &[Charge], room: &[i128]) -> bool {
    charges.iter().all(|charge| charge.amount <= room[charge.cell])
}

impl<'a> Problem<'a> {
    /// Fails where the scheduler does before it starts to search.
    pub(crate) fn new(
        view: &'a View,
        room: Vec<i128>,
        claims: &[&'a ClaimSpec],
        state: &DeviceState,
        cel: &mut Selectors,
    ) -> Result<Self, Refusal> {
        let problem = Self { room, requests: Vec::new(), constraints: Vec::new(), values: 0 };
        let mut builder = Builder { problem, view, cel, admin_cells: Vec::new(), numbered: FxHashMap::default() };
        for (index, claim) in claims.iter().enumerate() {
            builder.add_claim(index, claim, state)?;
        }
        Ok(builder.problem)
    }

    pub(crate) fn candidates(&self) -> impl Iterator<Item = &Candidate<'a>> {
        self.requests.iter().flat_map(|request| &request.wants).flat_map(|want| &want.candidates)
    }

    pub(crate) fn first_error(&self) -> Option<&Refusal> {
        self.candidates().find_map(|candidate| match &candidate.snag {
            Some(Snag::Error(error)) => Some(&**error),
            _ => None,
        })
    }

    /// Leaves only the candidates that rest on no unknown value.
    pub(crate) fn drop_doubts(&mut self) {
        for want in self.requests.iter_mut().flat_map(|request| &mut request.wants) {
            want.candidates.retain(|candidate| candidate.doubt.is_none());
        }
    }
}

struct Builder<'a, 'c> {
    problem: Problem<'a>,
    view: &'a View,
    cel: &'c mut Selectors,
    /// For each claim so far that has admin access, the claim and the first of its cells, one for each of the view's.
    admin_cells: Vec<(usize, usize)>,
    /// The cell or the value number of each value of each constraint.
    numbered: FxHashMap<(usize, &'a Attribute), usize>,
}

impl<'a> Builder<'a, '_> {
    fn add_claim(&mut self, index: usize, claim: &'a ClaimSpec, state: &DeviceState) -> Result<(), Refusal> {
        if claim.requests.iter().flat_map(|request| &request.alternatives).any(|one| one.admin_access) {
            let first = self.problem.room.len();
            self.problem.room.resize(first + self.view.dimensions.len(), 1);
            self.admin_cells.push((index, first));
        }
        let first_constraint = self.problem.constraints.len();
        self.problem.constraints.extend(&claim.constraints);
        let mut least = 0_usize;
        for request in &claim.requests {
            let mut wants = Vec::with_capacity(request.alternatives.len());
            for alternative in &request.alternatives {
                let numbered = (first_constraint..).zip(&claim.constraints);
                let constraints: Vec<_> = numbered.filter(|(_, one)| one.covers(request, alternative)).collect();
                let filter = Filter::new(alternative, state, self.cel)?;
                wants.push(self.want(index, filter, &constraints)?);
            }
            least = least.saturating_add(wants.iter().map(|want| want.need).min().unwrap_or(0));
            self.problem.requests.push(Request { claim: index, source: request, wants });
        }
        if least > MAX_RESULTS { Err(Refusal::TooManyDevices { wanted: least }) } else { Ok(()) }
    }

    fn want(
        &mut self,
        claim: usize,
        filter: Filter<'a>,
        constraints: &[(usize, &Constraint)],
    ) -> Result<Want<'a>, Refusal> {
        let (view, amount) = (self.view, filter.alternative.amount);
        let all = amount == Amount::All;
        if let Some(pool) = view.defective.as_ref().filter(|_| all) {
            let (name, defect) = (format!("{}/{}", pool.driver, pool.name), pool.defect.clone().unwrap_or_default());
            return Err(Refusal::AllOfDefectivePool { pool: name, defect });
        }
        let mut candidates = Vec::new();
        for (seen, reached) in view.judged() {
            // The scheduler runs no selector on a device in use, so such a device causes no error.
            if !all && !filter.alternative.admin_access && self.problem.room[seen.holders] < 1 {
                continue;
            }
            let (doubt, consumed, snag) = match filter.assess(seen, self.cel) {
                Assessment::Accepted { doubt, consumed } if reached && fit(&consumed, &self.problem.room) => {
                    (doubt, Some(consumed), filter.untolerated(seen.slot).map(|_| Snag::Tainted))
                }
                Assessment::Error(error) if all => return Err(error),
                Assessment::Error(error) => (None, None, Some(Snag::Error(Box::new(error)))),
                _ => continue,
            };
            let charges = self.occupation(seen, claim, filter.alternative.admin_access, consumed.is_some());
            let mut candidate = Candidate {
                seen,
                charges,
                opening: Vec::new(),
                distinct: Vec::new(),
                matches: Vec::new(),
                doubt,
                snag,
            };
            if let Some(consumed) = consumed {
                self.complete(&mut candidate, consumed, constraints);
            }
            let usable = matches!(candidate.snag, None | Some(Snag::Error(_))) && candidate.fits(&self.problem.room);
            if all || usable {
                candidates.push(candidate);
            }
        }
        let need = match amount {
            Amount::All => candidates.len(),
            Amount::Count(count) => usize::try_from(count).unwrap_or(usize::MAX),
        };
        Ok(Want { filter, need, candidates })
    }

    /// What keeps two requests from taking the same device.
    fn occupation(&self, seen: Sighting, claim: usize, admin: bool, accepted: bool) -> Vec<Charge> {
        let one = |cell| Charge { cell, amount: 1 };
        // Whoever holds a shared device first pays its counters, and that can be an admin request of the same pod.
        let is_holder = !admin || seen.slot.device.allow_multiple_allocations;
        let mut charges: Vec<_> = is_holder.then(|| one(seen.holders)).into_iter().collect();
        // Admin access takes devices that others hold, but within a pod it keeps later requests off them.
        if !seen.slot.device.allow_multiple_allocations {
            let relevant = self.admin_cells.iter().filter(|(owner, _)| !admin || (accepted && *owner == claim));
            charges.extend(relevant.map(|(_, first)| one(first + seen.holders)));
        }
        charges
    }

    fn complete(&mut self, candidate: &mut Candidate<'a>, consumed: Vec<Charge>, constraints: &[(usize, &Constraint)]) {
        let Sighting { pool, slot, first_cell, .. } = candidate.seen;
        let counters = slot.counters.iter().map(|charge| Charge { cell: first_cell + charge.cell, ..*charge });
        // One overdrawn counter, in any set of the pool, stops every device that draws on counters.
        let mut watched =
            pool.counter_cells.clone().map(|cell| first_cell + cell).take_while(|_| !slot.counters.is_empty());
        let overdrawn = watched.find(|&cell| self.problem.room[cell] < 0).map(|cell| Charge { cell, amount: 0 });
        let counters = counters.chain(overdrawn);
        candidate.charges.extend(consumed);
        if slot.device.allow_multiple_allocations { &mut candidate.opening } else { &mut candidate.charges }
            .extend(counters);
        for &(index, constraint) in constraints {
            let (domain, id) = constraint.attribute.split_once('/').unwrap_or_default();
            let values = match slot.device.attribute(&pool.driver, domain, id) {
                Some(Attribute::List(values)) => values.as_slice(),
                Some(value) => std::slice::from_ref(value),
                None => {
                    candidate.snag.get_or_insert(Snag::LacksAttribute);
                    continue;
                }
            };
            let mut numbers: Vec<_> =
                values.iter().map(|value| self.number(index, constraint.relation, value)).collect();
            numbers.sort_unstable();
            numbers.dedup();
            match constraint.relation {
                Relation::Match => candidate.matches.push((index, numbers)),
                Relation::Distinct => {
                    candidate.distinct.extend(numbers.into_iter().map(|cell| Charge { cell, amount: 1 }))
                }
            }
        }
    }

    fn number(&mut self, constraint: usize, relation: Relation, value: &'a Attribute) -> usize {
        let Problem { room, values, .. } = &mut self.problem;
        *self.numbered.entry((constraint, value)).or_insert_with(|| match relation {
            Relation::Match => std::mem::replace(values, *values + 1),
            Relation::Distinct => {
                room.push(1);
                room.len() - 1
            }
        })
    }
}
