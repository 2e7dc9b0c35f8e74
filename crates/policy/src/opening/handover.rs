//! Leads the pods of a move to the replacements that were bought for them.
//!
//! kube-scheduler would spread evicted pods over all the empty nodes, and the last of a tight packing would fit on none.
//! So replacements are closed once they are initialized, and opened one at a time; and a drain evicts a pod only while
//! the replacement that is planned for it is open. No pod waits without a node: it runs where it is until its turn.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use tenon_api::nodeclaim::DISRUPTION_REASON;
use tenon_model::{Machine, NodeClaim, ObjectKey};
use tenon_planner::{Opening, Purpose, disruption::awaiting};

use super::{View, is_held};
use crate::{machine::work_on, time::elapsed};

/// A replacement may take this part of a hold to fill. Its pods are new, so kube-scheduler tries them at once.
const HANDOVERS_PER_HOLD: u32 = 15;
/// The pods that are planned for older nodes leave first, and have this long to find them.
const HEAD_START: Duration = Duration::from_secs(1);

/// An initialized replacement whose move is not over.
pub struct Replacement<'a> {
    pub node: &'a str,
    pub purpose: Purpose,
    pub is_held: bool,
    /// The pods that it has, and those that the last plan has for it.
    pub bound: usize,
    pub planned: &'a [ObjectKey],
    /// How many of the latter could come now.
    pub due: usize,
    /// A node that it replaces has yet to begin its drain.
    pub expects_more: bool,
}

impl<'a> Replacement<'a> {
    pub fn all(view: &View<'a>) -> Vec<Self> {
        let View { snapshot, placements, now, .. } = *view;
        let staged = LazyCell::new(|| awaiting(snapshot, now));
        let is_due = |key: &&ObjectKey| {
            let Some(pod) = snapshot.pods.get(key).filter(|pod| pod.is_active()) else { return false };
            let node = pod.node_name.as_ref().and_then(|name| snapshot.nodes.get(name));
            pod.is_pending() || node.is_some_and(|node| node.deletion.is_some())
        };
        let read = |claim: &'a NodeClaim| {
            let mut old = claim.replaces().filter_map(|name| snapshot.node_claims.get(name));
            let node = snapshot.nodes.get(claim.node_name()?).filter(|_| claim.is_initialized())?;
            // Somebody else's cordon is not ours to set or lift.
            let node = Some(node).filter(|node| !node.stays_cordoned())?;
            let is_over = old.clone().next().is_none() && !is_held(node);
            if is_over || (Machine { claim: Some(claim), node: Some(node) }).is_deleting() {
                return None;
            }
            let purpose = Purpose::of(claim).filter(|purpose| purpose.opening == Opening::Handover)?;
            let is_coming = |old: &NodeClaim| old.is(DISRUPTION_REASON) || staged.contains(&*claim.name);
            let expects_more = old.any(|old| old.deletion().is_none() && is_coming(old));
            let (bound, planned) = (work_on(snapshot, &node.name).count(), placements.pods_for(&claim.name));
            let due = planned.iter().filter(is_due).count();
            Some(Self { node: &node.name, purpose, is_held: is_held(node), bound, planned, due, expects_more })
        };
        let mut all: Vec<_> = snapshot.node_claims.values().filter_map(|claim| read(claim)).collect();
        all.sort_by_key(|it| (it.purpose.planned, it.purpose.rank));
        all
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Open,
    Close,
}

/// Forgetting all this, as a restart does, only opens nodes sooner.
#[derive(Default)]
pub struct Handovers {
    /// By node: when it last had nothing to open for.
    idle: HashMap<String, Timestamp>,
    /// By node: when it was last told to open, and how many pods it should then get to.
    filling: HashMap<String, (Timestamp, usize)>,
}

impl Handovers {
    /// What to do now. No node with pods due stays closed for longer than `hold`.
    pub fn steps<'a>(&mut self, all: &[Replacement<'a>], hold: Duration, now: Timestamp) -> Vec<(&'a str, Step)> {
        let nodes: HashSet<_> = all.iter().map(|it| it.node).collect();
        self.idle.retain(|node, _| nodes.contains(node.as_str()));
        self.filling.retain(|_, (opened, _)| elapsed(*opened, now) < hold / HANDOVERS_PER_HOLD);

        let (mut steps, mut is_busy) = (Vec::new(), false);
        for it in all.iter().filter(|it| !it.is_held) {
            let is_filling = self.filling.get(it.node).is_some_and(|&(_, goal)| it.bound < goal);
            let closes = it.expects_more && it.due == 0 && !is_filling && !hold.is_zero();
            if closes {
                self.idle.insert(it.node.to_owned(), now);
                steps.push((it.node, Step::Close));
            }
            is_busy |= is_filling || closes;
        }
        // Nodes that are all for pods of one shape cannot spoil each other.
        let mut opening: Option<&Purpose> = None;
        for it in all.iter().filter(|it| it.is_held) {
            if it.expects_more && it.due == 0 && !hold.is_zero() {
                self.idle.insert(it.node.to_owned(), now);
                continue;
            }
            let waited = self.idle.get(it.node).map_or(Duration::MAX, |since| elapsed(*since, now));
            let is_alike = |first: &Purpose| first.shapes.len() == 1 && first.shapes == it.purpose.shapes;
            let has_turn = !is_busy && waited >= HEAD_START && opening.is_none_or(is_alike);
            if has_turn || waited >= hold {
                self.filling.insert(it.node.to_owned(), (now, it.bound + it.due));
                steps.push((it.node, Step::Open));
            }
            opening = opening.or(has_turn.then_some(&it.purpose));
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::{Step::*, *};
    use crate::testing::at;

    const HOLD: Duration = Duration::from_secs(30);

    /// Whether it is held, the pods that it has, those that are due, and whether it expects more.
    type Sight = (bool, usize, usize, bool);

    fn steps(handovers: &mut Handovers, sights: [Sight; 2], second: i64) -> Vec<(&'static str, Step)> {
        let replacement = |(node, (is_held, bound, due, expects_more)): (&'static str, Sight)| {
            let purpose = Purpose { shapes: [node.into()].into(), ..Purpose::default() };
            Replacement { node, purpose, is_held, bound, planned: &[], due, expects_more }
        };
        handovers.steps(&["a", "b"].into_iter().zip(sights).map(replacement).collect::<Vec<_>>(), HOLD, at(second))
    }

    #[test]
    fn one_replacement_is_open_at_a_time_until_each_has_all_its_pods() {
        let mut handovers = Handovers::default();
        for (second, sights, expected) in [
            (0, [(false, 0, 0, true), (false, 0, 0, true)], &[("a", Close), ("b", Close)][..]),
            (1, [(true, 0, 0, true), (true, 0, 0, true)], &[]),
            (1, [(true, 0, 2, true), (true, 0, 1, false)], &[]),
            (2, [(true, 0, 2, true), (true, 0, 1, false)], &[("a", Open)]),
            (3, [(false, 1, 0, true), (true, 0, 1, false)], &[]),
            (3, [(false, 2, 0, true), (true, 0, 1, false)], &[("a", Close)]),
            (3, [(true, 2, 0, true), (true, 0, 1, false)], &[("b", Open)]),
            (9, [(true, 2, 0, true), (false, 1, 0, false)], &[]),
            (10, [(true, 2, 0, false), (false, 1, 0, false)], &[("a", Open)]),
        ] {
            assert_eq!(steps(&mut handovers, sights, second), expected, "at {second}: {sights:?}");
        }
    }

    #[test]
    fn a_replacement_that_does_not_fill_is_not_waited_for_and_a_restart_opens_all() {
        let (mut handovers, due) = (Handovers::default(), (true, 0, 1, false));
        steps(&mut handovers, [(true, 0, 0, true); 2], 0);
        assert_eq!(steps(&mut handovers, [due; 2], 1), [("a", Open)]);
        assert_eq!(steps(&mut handovers, [(false, 0, 1, false), due], 3), [("b", Open)]);
        assert_eq!(steps(&mut Handovers::default(), [due; 2], 4), [("a", Open), ("b", Open)]);
    }
}
