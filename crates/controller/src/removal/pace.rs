//! When to search for moves again: soon after a change, and for a bounded share of a core.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tenon_planner::disruption::{Decision, Stay, Terms};
use tenon_policy::time::{after, elapsed};
use tokio::sync::Notify;

use crate::runtime::share::Share;

/// In a busy cluster, the pause is this many times as long as the search.
const BUSY_FACTOR: u32 = 5;
/// With no change at all, only time can bring a move about: a budget's window opens, or a protection runs out.
const IDLE_FACTOR: u32 = 1000;
const SHORTEST_IDLE: Duration = Duration::from_secs(30);
/// Where time has little bearing on why any node stays.
const SHORTEST_IDLE_AT_REST: Duration = Duration::from_mins(5);
const LONGEST_IDLE: Duration = Duration::from_hours(1);
const LONGEST_IDLE_IF_HELD: Duration = Duration::from_mins(5);
/// Searches that find nothing get a hundredth of a core, once they have used this much.
const FRUITLESS_BURST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_mins(3);

pub(super) struct Pace {
    changes: Arc<Notify>,
    has_changed: bool,
    terms: BTreeMap<String, Terms>,
    fruitless: Share,
    soonest: Timestamp,
    /// A node that must be replaced does not wait for fruitless searches to be paid for.
    soonest_for_terms: Timestamp,
    latest: Timestamp,
}

impl Pace {
    pub(super) fn new(changes: Arc<Notify>) -> Self {
        let (fruitless, at_once) = (Share::new(100, FRUITLESS_BURST), Timestamp::MIN);
        Self {
            changes,
            has_changed: true,
            terms: BTreeMap::new(),
            fruitless,
            soonest: at_once,
            soonest_for_terms: at_once,
            latest: at_once,
        }
    }

    /// The judge's terms change with the time alone, as deadlines draw near.
    pub(super) fn note_terms(&mut self, terms: BTreeMap<String, Terms>) {
        if terms != self.terms {
            (self.has_changed, self.terms, self.soonest) = (true, terms, self.soonest.min(self.soonest_for_terms));
        }
    }

    /// The time until the next search is due.
    pub(super) fn wait(&mut self, now: Timestamp) -> Duration {
        self.has_changed |= self.changes.notified().now_or_never().is_some();
        elapsed(now, if self.has_changed { self.soonest } else { self.latest })
    }

    pub(super) fn start(&mut self) {
        self.has_changed = false;
    }

    /// `rested` is when the first node that was left alone after a move may be tried again.
    pub(super) fn finish(
        &mut self,
        started: Timestamp,
        now: Timestamp,
        found: &Decision,
        has_moves: bool,
        rested: Option<Timestamp>,
    ) {
        let took = elapsed(started, now);
        let is_held = |stay: &Stay| match stay {
            Stay::Protected { protection, .. } => !protection.is_work(),
            stay => matches!(stay, Stay::Budget(_) | Stay::Kept(_)),
        };
        let longest = if found.stays.values().any(is_held) { LONGEST_IDLE_IF_HELD } else { LONGEST_IDLE };
        let is_timeless = |stay: &Stay| match stay {
            Stay::Protected { protection, .. } => protection.is_work(),
            stay => matches!(
                stay,
                Stay::NoSaving(_)
                    | Stay::ShortLived(_)
                    | Stay::AsPlanned(_)
                    | Stay::Static
                    | Stay::NeverConsolidated
                    | Stay::OnlyWhenEmpty
            ),
        };
        let is_at_rest = !has_moves && self.terms.is_empty() && found.stays.values().all(is_timeless);
        let shortest = if is_at_rest { SHORTEST_IDLE_AT_REST } else { SHORTEST_IDLE };
        let idle = after(now, took.saturating_mul(IDLE_FACTOR).clamp(shortest, longest));
        let waits = found.stays.values().filter_map(|stay| match stay {
            Stay::Unsettled(end) | Stay::Adopted(end) => Some(*end),
            _ => None,
        });
        let rest = if has_moves { Duration::ZERO } else { self.fruitless.spend(took, LONGEST_REST) };
        self.soonest_for_terms = after(now, took.saturating_mul(BUSY_FACTOR));
        self.soonest = self.soonest_for_terms.max(after(now, rest));
        self.latest = waits.chain(rested).fold(idle, Timestamp::min).max(self.soonest);
    }
}
