//! When to search for moves again: soon after a change, and for a bounded share of a core.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use tenon_planner::disruption::Terms;
use tenon_policy::time::{after, elapsed};
use tokio::sync::Notify;

/// In a busy cluster, the pause is this many times as long as the search.
const BUSY_FACTOR: u32 = 5;
/// With no change at all, only time can bring a move about: a budget's window opens, or a protection runs out.
const IDLE_FACTOR: u32 = 500;
const SHORTEST_IDLE: Duration = Duration::from_secs(30);
const LONGEST_IDLE: Duration = Duration::from_mins(5);

pub(super) struct Pace {
    changes: Arc<Notify>,
    has_changed: bool,
    terms: BTreeMap<String, Terms>,
    soonest: Timestamp,
    latest: Timestamp,
}

impl Pace {
    pub(super) fn new(changes: Arc<Notify>) -> Self {
        Self { changes, has_changed: true, terms: BTreeMap::new(), soonest: Timestamp::MIN, latest: Timestamp::MIN }
    }

    /// The judge's terms change with the time alone, as deadlines draw near.
    pub(super) fn note_terms(&mut self, terms: BTreeMap<String, Terms>) {
        self.has_changed |= terms != self.terms;
        self.terms = terms;
    }

    /// The time until the next search is due.
    pub(super) fn wait(&mut self, now: Timestamp) -> Duration {
        self.has_changed |= self.changes.notified().now_or_never().is_some();
        elapsed(now, if self.has_changed { self.soonest } else { self.latest })
    }

    pub(super) fn start(&mut self) {
        self.has_changed = false;
    }

    /// `next` is the first moment at which a node is known to become a candidate.
    pub(super) fn finish(&mut self, started: Timestamp, now: Timestamp, next: Option<Timestamp>) {
        let took = elapsed(started, now);
        let idle = after(now, took.saturating_mul(IDLE_FACTOR).clamp(SHORTEST_IDLE, LONGEST_IDLE));
        self.soonest = after(now, took.saturating_mul(BUSY_FACTOR));
        self.latest = next.map_or(idle, |next| next.min(idle)).max(self.soonest);
    }
}
