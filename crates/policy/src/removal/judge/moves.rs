//! The last word on a move. The cluster has gone on changing while the move was looked for, and while it waited.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use tenon_api::keys;
use tenon_model::{NodeClaim, Pod, Snapshot};
use tenon_planner::{
    disruption::{Protection, allowances, why_pod_stays},
    gang,
};

use super::{Case, Obstacle, Ruling};
use crate::{
    machine::is_work,
    removal::{
        Cause, Wish,
        moves::Move,
        record::{Motive, Progress, Record},
    },
};

/// Drops the moves that were found on `basis` and no longer hold on `current`.
pub fn admit(moves: &mut Vec<Move>, basis: &Snapshot, current: &Snapshot, now: Timestamp) {
    let booked = gang::booked(current);
    let has_new_claims = current.node_claims.keys().any(|name| !basis.node_claims.contains_key(name));
    let mut allowances = allowances(current, now);
    moves.retain(|chosen| {
        let is_free = |name: &String| {
            let claim = current.node_claims.get(name).filter(|claim| claim.deletion().is_none());
            let mut names = claim.into_iter().flat_map(|claim| claim.node_name()).chain([name.as_str()]);
            claim.is_some() && !names.any(|name| booked.contains_key(name))
        };
        let mut after = allowances.clone();
        let mut spend = |(claim, _): &(Arc<NodeClaim>, BTreeSet<u32>)| {
            let pool = claim.pool_name().unwrap_or_default();
            let has_room = chosen.budget.is_none_or(|budget| after.left(pool, budget) > 0);
            after.spend(pool, []);
            has_room
        };
        let holds = chosen.record.members.iter().all(is_free)
            && !chosen.record.targets.iter().any(|node| booked.contains_key(node))
            && !(chosen.is_rationed && has_new_claims)
            && chosen.members.iter().all(&mut spend);
        if holds {
            allowances = after;
        }
        holds
    });
}

/// Why a node that a move has closed must stay after all. `pods` are those on it, by the API server's word.
///
/// A PodDisruptionBudget objects only `before_launch`. Later the replacement is paid for, and the drain honours the budget.
pub fn objection(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    pods: &[Arc<Pod>],
    before_launch: bool,
    now: Timestamp,
) -> Option<String> {
    let record = Record::of(claim)?;
    if let Some(newcomer) = pods.iter().find(|pod| is_work(pod) && !record.pods.contains(&Record::mark(pod))) {
        return Some(format!("pod {} has arrived", newcomer.key));
    }
    let node = snapshot.nodes.get(claim.node_name()?)?;
    if record.cause != Motive::Retired
        && node.annotations.get(keys::DO_NOT_DISRUPT).is_some_and(|value| value == "true")
    {
        return Some(format!("Node {} has the annotation {}", node.name, keys::DO_NOT_DISRUPT));
    }
    let pool = claim.pool_name().and_then(|name| snapshot.node_pools.get(name)).map(|pool| &**pool);
    pods.iter().filter(|_| !record.overdue).find_map(|pod| {
        let protection = why_pod_stays(snapshot, pool, pod, now).filter(|it| before_launch || !it.is_budget())?;
        Some(format!("pod {} {protection}", pod.key))
    })
}

/// What is due for a move in flight.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Wait,
    /// With a wish for each member, in their order.
    Commit(Vec<Wish>),
    BackOut(String),
}

impl Verdict {
    pub fn on(record: &Record, members: &[&Case<'_>], snapshot: &Snapshot, now: Timestamp) -> Self {
        let progress = record.progress(snapshot, now);
        if let Progress::Failed(why) = progress {
            return Self::BackOut(why);
        }
        let mut wishes = Vec::new();
        for case in members {
            let for_price = |message| Wish::new(Cause::Price, record.cause.label(), "DisruptionTerminating", message);
            // A drain that began now would spend its grace period waiting for the budget.
            let spent_budget = case.review.pods.iter().filter(|_| !record.overdue).find_map(|pod| {
                let protection = why_pod_stays(snapshot, case.review.pool, pod, now).filter(Protection::is_budget)?;
                Some(format!("pod {} {protection}", pod.key))
            });
            match (&case.ruling, record.cause, spent_budget) {
                (Some(Ruling::Remove(wish) | Ruling::Replace(wish, _)), ..) => wishes.push(wish.clone()),
                (None, Motive::Drifted | Motive::Retired, _) => {
                    return Self::BackOut("the cause of the move has gone".to_owned());
                }
                (.., Some(why)) if record.replacements.is_empty() || record.is_stuck(snapshot, now) => {
                    return Self::BackOut(why);
                }
                (.., Some(_)) => return Self::Wait,
                (_, Motive::Empty, _) => wishes.push(for_price("Empty: no pod needs it")),
                (_, Motive::Underutilized, _) => {
                    wishes.push(for_price("Underutilized: its pods can run for less elsewhere"))
                }
                // Its time had run out when the move began, by a record from before the clock was kept.
                (Some(ruling @ Ruling::Wait { .. }), ..) if record.overdue => wishes.push(ruling.wish().clone()),
                (Some(Ruling::Stay(_, obstacle @ Obstacle::Annotated(_))), ..) => {
                    return Self::BackOut(obstacle.to_string());
                }
                (Some(ruling), ..) => return Self::BackOut(format!("its case has changed: {ruling}")),
            }
        }
        if progress == Progress::Ready { Self::Commit(wishes) } else { Self::Wait }
    }
}
