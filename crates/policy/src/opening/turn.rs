//! Whose turn it is to open. Pure.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use tenon_planner::{Opening, Purpose};

/// A node that does not initialize is opened after this many holds, in case what it waits for needs to be scheduled.
const HOLDS_UNTIL_INITIALIZED: u32 = 10;

pub(super) struct Place<'a> {
    pub node: &'a str,
    pub claim: Option<&'a str>,
    pub purpose: Purpose,
    /// It awaits pods that it was not bought for, since they have lost their own place.
    pub is_reassigned: bool,
    pub state: State,
}

#[derive(Clone, Copy)]
pub(super) enum State {
    /// Starting, and not held.
    Coming,
    /// Held, and registered for so long.
    Booting(Duration),
    /// Held, and initialized for so long.
    Ready(Duration),
    /// Just opened, and short of its pods.
    Filling,
}

impl Place<'_> {
    pub(super) fn is_pressed(&self, hold: Duration) -> bool {
        matches!(self.state, State::Ready(waited) if waited >= hold * 2 / 3)
    }
}

/// The nodes of `queue` to open now.
///
/// The last third of a node's hold is kept for the ready nodes before it: from then on they stop waiting for those that
/// are not ready, so that they can still open in order.
pub(super) fn due<'a, 'b>(queue: &'a [Place<'b>], hold: Duration) -> Vec<&'a Place<'b>> {
    let pressed_up_to = queue.iter().rposition(|place| place.is_pressed(hold));
    let (mut due, mut awaited) = (Vec::new(), Vec::<&Place<'_>>::new());
    // Spares a large launch a look at every pair of its nodes.
    let has_reassigned = queue.iter().any(|place| place.is_reassigned);
    for (index, place) in queue.iter().enumerate() {
        let own = &place.purpose;
        // Nodes that were bought for the same pods cannot take them from each other.
        let is_alike = |other: &Place<'_>| (&other.purpose.shapes, other.purpose.pods) == (&own.shapes, own.pods);
        let must_wait = || match own.opening {
            Opening::InTurn => awaited.iter().any(|other| !is_alike(other)),
            // Its plan saw no rival for it, but did not know that these pods would lose their place.
            Opening::Nominated => has_reassigned && awaited.iter().any(|other| other.is_reassigned && !is_alike(other)),
            Opening::Free | Opening::Handover => false,
        };
        let opens = match place.state {
            State::Ready(waited) => waited >= hold || !must_wait(),
            State::Booting(waited) => waited >= hold.saturating_mul(HOLDS_UNTIL_INITIALIZED),
            State::Coming | State::Filling => false,
        };
        due.extend(opens.then_some(place));
        let is_late = matches!(place.state, State::Coming | State::Booting(_)) && Some(index) < pressed_up_to;
        awaited.extend((!is_late).then_some(place));
    }
    due
}

/// By shape, the first turn of a node that was bought for it.
pub(super) struct FirstTurns(HashMap<String, (Timestamp, usize)>);

impl FirstTurns {
    pub(super) fn of(purposes: impl Iterator<Item = Purpose>) -> Self {
        let mut turns = HashMap::new();
        for Purpose { shapes, planned, rank, .. } in purposes {
            for shape in shapes {
                let first = turns.entry(shape).or_insert((planned, rank));
                *first = (planned, rank).min(*first);
            }
        }
        Self(turns)
    }

    /// When a pod has taken another's place, the node that it left over is given to that other, and takes over its turn.
    pub(super) fn reassign(&self, bought_for: Purpose, shapes: BTreeSet<String>, pods: usize) -> Purpose {
        let inherited = shapes.difference(&bought_for.shapes).filter_map(|shape| self.0.get(shape).copied());
        let (planned, rank) = inherited.fold((bought_for.planned, bought_for.rank), Ord::min);
        Purpose { planned, rank, opening: Opening::InTurn, shapes, pods, ..bought_for }
    }
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    const HOLD: Duration = Duration::from_secs(30);

    fn ready(seconds: u64) -> State {
        Ready(Duration::from_secs(seconds))
    }

    /// Each node is named after the shape of its pods.
    fn opened(queue: &[(&'static str, State)]) -> String {
        let place = |&(node, state): &(&'static str, State)| {
            let opening = if node == "free" { Opening::Nominated } else { Opening::InTurn };
            Place {
                node,
                claim: None,
                purpose: Purpose { opening, shapes: [node.into()].into(), ..Purpose::default() },
                is_reassigned: node == "strays",
                state,
            }
        };
        due(&queue.iter().map(place).collect::<Vec<_>>(), HOLD)
            .iter()
            .map(|place| place.node)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_node_opens_when_those_before_it_have_filled_or_its_time_is_up() {
        for (case, queue, expected) in [
            ("first in line", vec![("a", ready(0)), ("b", ready(0))], "a"),
            ("behind one that boots", vec![("a", Coming), ("b", ready(19))], ""),
            ("behind one that fills", vec![("a", Filling), ("b", ready(25))], ""),
            ("equal nodes go together", vec![("a", Filling), ("a", ready(0)), ("a", ready(0)), ("b", ready(0))], "a a"),
            ("nobody can take its place", vec![("a", Coming), ("free", ready(0))], "free"),
            ("but pods that have lost theirs", vec![("strays", ready(0)), ("free", ready(0))], "strays"),
            ("until their node is late", vec![("strays", Coming), ("free", ready(20))], "free"),
            ("a late one is passed, in order", vec![("a", Coming), ("b", ready(1)), ("c", ready(20))], "b"),
            ("the hold is bounded", vec![("a", Filling), ("b", ready(1)), ("c", ready(30))], "c"),
            ("so is one that never initializes", vec![("a", Booting(HOLD * 10)), ("b", Booting(HOLD))], "a"),
        ] {
            assert_eq!(opened(&queue), expected, "{case}");
        }
    }

    #[test]
    fn a_node_that_gets_the_pods_of_an_earlier_one_gets_its_turn() {
        let bought = |rank, shape: &str| Purpose { rank, shapes: [shape.into()].into(), ..Purpose::default() };
        let turns = FirstTurns::of([bought(1, "small"), bought(0, "small"), bought(5, "large")].into_iter());
        let rank = |own, shape: &str| turns.reassign(own, [shape.into()].into(), 1).rank;
        assert_eq!(rank(bought(5, "large"), "small"), 0);
        assert_eq!(rank(bought(1, "small"), "large"), 1);
        assert_eq!(rank(bought(5, "large"), "unknown"), 5);
    }
}
