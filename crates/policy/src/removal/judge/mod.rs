//! The one judge of removals. Every rule on whether a node may go is here, or is called from here.
//!
//! | Rule | |
//! |---|---|
//! | Protections | They hold for every cause, until a deadline that the user or AWS has set |
//! | Grace | `terminationGracePeriod` counts from when a node is closed, or from its expiry |
//! | PodDisruptionBudgets | What they allow is spent over all nodes that are leaving |
//! | Pool budgets | A node that is closed to wait uses the budget, but gives way to one that can go now |
//! | The breaker | When much of a pool seems unhealthy, none of it is repaired |
//!
//! `ruling` weighs the wishes of one node. This file shares the budgets out between nodes. `moves` has the last word on a
//! move, before it begins and before it deletes.

mod moves;
mod ruling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tenon_api::keys;
use tenon_model::{Closure, Snapshot};
use tenon_planner::disruption::{Allowances, Reason, Stay, Terms, allowances};

use self::ruling::Bench;
pub use self::{
    moves::{Verdict, admit, objection},
    ruling::{Obstacle, Ruling, rule_at_once},
};
use super::{
    Wish,
    moves::Move,
    review::{Review, Reviews},
};
use crate::FeatureGates;

/// One node, and what is to become of it.
pub struct Case<'a> {
    pub review: Review<'a>,
    /// `None` if nothing wants it gone.
    pub ruling: Option<Ruling>,
}

impl Case<'_> {
    /// Whether a move or a reboot has it in hand.
    pub fn is_under_way(&self) -> bool {
        self.review.claim.is_being_disrupted()
    }

    /// Whether its grace period runs. That begins when its node is closed and some wish has no date of its own, and
    /// outlasts the cordon, so that giving way to another node does not set it back.
    pub fn is_on_the_clock(&self, is_closed: bool) -> bool {
        let has_begun = is_closed || self.review.claim.annotation(keys::WAITING_SINCE).is_some();
        has_begun && self.review.wishes.iter().any(|wish| wish.deadline.is_none())
    }

    fn is_closed(&self) -> bool {
        self.review.machine.node.is_some_and(|node| node.is_closed_for(Closure::Removal))
    }

    /// Whether its node is closed whatever the budgets say, even where another of its wishes has the ruling.
    fn is_beyond_budgets(&self) -> bool {
        let is_timed = |wish: &Wish| wish.deadline.is_some() && wish.cause.is_dated();
        self.review.wishes.iter().any(is_timed)
            || matches!(&self.ruling, Some(Ruling::Wait { wish, .. }) if wish.cause.budget().is_none())
    }

    fn pool_name(&self) -> &str {
        self.review.pool.map_or("", |pool| &pool.name)
    }

    /// A NodeClaim without a pool has no budget.
    fn has_room(&self, allowances: &Allowances<'_>, budget: Option<Reason>) -> bool {
        budget.zip(self.review.pool).is_none_or(|(reason, pool)| allowances.left(&pool.name, reason) > 0)
    }

    fn spend(&self, allowances: &mut Allowances<'_>) {
        allowances.spend(self.pool_name(), self.review.pods.iter().map(|pod| &**pod));
    }
}

pub struct Judgement<'a> {
    pub cases: Vec<Case<'a>>,
    /// The next moment at which time alone changes it.
    pub next: Option<Timestamp>,
    /// What is left after the removals and reboots that were granted.
    allowances: Allowances<'a>,
}

pub fn judge<'a>(snapshot: &'a Snapshot, reviews: Reviews<'a>, gates: FeatureGates) -> Judgement<'a> {
    let Reviews { all, health, alarm } = reviews;
    let mut bench = Bench { snapshot, allowances: allowances(snapshot, alarm.now), health, gates, alarm };
    let mut decide = |review: Review<'a>| {
        let mut case = Case { ruling: bench.rule(&review), review };
        if let Some(ruling @ (Ruling::Remove(_) | Ruling::Reboot(_))) = &case.ruling
            && !case.is_under_way()
        {
            match ruling.budget().filter(|budget| !case.has_room(&bench.allowances, Some(*budget))) {
                Some(budget) => case.ruling = Some(Ruling::Stay(ruling.wish().clone(), Obstacle::Budget(budget))),
                None => case.spend(&mut bench.allowances),
            }
        }
        case
    };
    let cases = all.into_iter().map(&mut decide).collect();
    Judgement { cases, next: bench.alarm.next, allowances: bench.allowances }
}

impl<'a> Judgement<'a> {
    /// The nodes for which the planner should find replacements, by NodeClaim.
    pub fn replacements(&self) -> BTreeMap<String, Terms> {
        let terms = |case: &Case<'_>| match &case.ruling {
            Some(Ruling::Replace(_, terms)) => Some((case.review.claim.name.clone(), *terms)),
            _ => None,
        };
        self.cases.iter().filter_map(terms).collect()
    }

    /// The nodes that the planner must leave alone, each with a clause that says why.
    pub fn kept(&self) -> impl Iterator<Item = (String, String)> {
        self.cases.iter().filter_map(|case| {
            let why = match &case.ruling {
                Some(Ruling::Remove(_) | Ruling::Reboot(_)) => "it is about to be drained".to_owned(),
                Some(Ruling::Stay(_, breaker @ Obstacle::Epidemic { .. })) => breaker.to_string(),
                _ if !case.review.is_settled() => "it has only just changed".to_owned(),
                _ => return None,
            };
            Some((case.review.claim.name.clone(), why))
        })
    }

    /// The NodeClaims whose nodes should take no new pod, so that they come to be empty.
    ///
    /// `stays` is what the last search for moves found, and `moves` are about to begin.
    pub fn closed(&self, stays: &BTreeMap<String, Stay>, moves: &[Move]) -> BTreeSet<&'a str> {
        let moving: BTreeSet<_> = moves.iter().flat_map(|it| &it.record.members).collect();
        let (mut allowances, mut closed, mut waiting) = (self.allowances.clone(), BTreeSet::new(), Vec::new());
        // They use the budget up for further nodes, but reopen none: those that no budget could keep open, and those
        // that are only about to be opened.
        let mut others = Vec::new();
        let is_moving = |case: &Case<'_>| moving.contains(&case.review.claim.name);
        self.cases.iter().filter(|it| is_moving(it) && !it.is_under_way()).for_each(|it| it.spend(&mut allowances));
        for case in &self.cases {
            let (name, was_closed) = (&case.review.claim.name, case.is_closed());
            let is_closed = match &case.ruling {
                _ if case.is_under_way() || is_moving(case) => was_closed,
                None => false,
                Some(Ruling::Remove(_) | Ruling::Reboot(_)) => was_closed,
                // Whatever the budget, a job that started there now would be cut short.
                Some(_) if case.is_beyond_budgets() => {
                    others.push(case);
                    true
                }
                Some(Ruling::Wait { wish, .. }) => {
                    waiting.push((case, wish.cause.budget()));
                    continue;
                }
                Some(Ruling::Replace(..)) if matches!(stays.get(name), Some(Stay::Stranded { .. })) => false,
                // It can go as soon as the budgets allow, so it comes before those that must wait. If it was closed it
                // stays so, or the next job would take the place of the last.
                Some(ruling @ (Ruling::Replace(..) | Ruling::Stay(_, Obstacle::AwaitsTurn { .. }))) => {
                    let has_room = case.has_room(&allowances, ruling.budget());
                    allowances.spend(case.pool_name(), []);
                    was_closed && has_room
                }
                Some(Ruling::Stay(..)) => false,
            };
            closed.extend(is_closed.then_some(name.as_str()));
            others.extend((was_closed && !is_closed).then_some(case));
        }
        let since = |case: &Case<'_>| case.review.claim.time(keys::WAITING_SINCE).unwrap_or(Timestamp::MAX);
        waiting.sort_by_key(|(case, _)| (!case.is_closed(), since(case)));
        for (case, budget) in waiting {
            if !case.is_closed() {
                others.drain(..).for_each(|other| other.spend(&mut allowances));
            }
            // Were two nodes of one PodDisruptionBudget to run out of time together, it would be broken twice over.
            let is_next = match &case.ruling {
                Some(Ruling::Wait { pod, protection, .. }) if protection.is_budget() => {
                    !allowances.shares_a_budget_with_a_leaving_pod(pod)
                }
                _ => true,
            };
            if is_next && case.has_room(&allowances, budget) {
                case.spend(&mut allowances);
                closed.insert(case.review.claim.name.as_str());
            } else if case.is_closed() {
                others.push(case);
            }
        }
        closed
    }
}
