//! Which of the gangs that wait are worth looking for room for now.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;

use crate::time::{after, elapsed};

/// The bounds on the wait between two looks for the gangs that were denied. Between them, looking takes 2% of the time.
const REST: (Duration, Duration) = (Duration::from_secs(2), Duration::from_mins(1));
const REST_FACTOR: u32 = 50;
/// In case a change that helps is one that nothing announces.
const LONGEST_REST: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Retries {
    /// By booking.
    waiting: HashMap<String, Waiter>,
    standing: BTreeSet<String>,
    /// Something has changed that could help the gangs that were denied.
    has_news: bool,
    /// When those were last looked at, and how long to rest from then.
    last: (Timestamp, Duration),
}

struct Waiter {
    lacking: usize,
    /// Since when it has lacked that many.
    since: Timestamp,
    is_denied: bool,
}

impl Retries {
    pub fn note_change(&mut self) {
        self.has_news = true;
    }

    /// Takes the gangs whose attempts stand. The end of one frees room.
    pub fn note_standing(&mut self, standing: BTreeSet<String>) {
        self.has_news |= !self.standing.is_subset(&standing);
        self.standing = standing;
    }

    /// Takes each gang that waits, with the number of pods that it lacks. Returns those that are due, and how soon a new
    /// one will be. A gang is due once that number has been still for `settle`, as its pods may be on their way.
    pub fn due(
        &mut self,
        gangs: &[(&str, usize)],
        settle: Duration,
        now: Timestamp,
    ) -> (BTreeSet<String>, Option<Duration>) {
        let mut known = std::mem::take(&mut self.waiting);
        for &(name, lacking) in gangs {
            let waiter = known.remove(name).filter(|waiter| waiter.lacking == lacking);
            self.waiting.insert(name.to_owned(), waiter.unwrap_or(Waiter { lacking, since: now, is_denied: false }));
        }
        let has_denied = self.waiting.values().any(|waiter| waiter.is_denied);
        let rest = if self.has_news { self.last.1 } else { LONGEST_REST };
        let is_rested = elapsed(self.last.0, now) >= rest;
        // Those that came first get the first look at what has changed, unless that would keep a new gang waiting long.
        let settle = if has_denied && self.has_news && !is_rested { settle.max(REST.0) } else { settle };
        if is_rested || !has_denied {
            self.has_news = false;
            self.waiting.values_mut().for_each(|waiter| waiter.is_denied = false);
        }
        let fresh = self.waiting.iter().filter(|(_, waiter)| !waiter.is_denied);
        let waits: Vec<_> = fresh.map(|(name, waiter)| (name, elapsed(now, after(waiter.since, settle)))).collect();
        let due = waits.iter().filter(|(_, wait)| wait.is_zero()).map(|(name, _)| (*name).clone()).collect();
        (due, waits.iter().map(|(_, wait)| *wait).filter(|wait| !wait.is_zero()).min())
    }

    /// Takes the gangs that a look found no room for, and how long that look took.
    pub fn note_denied(&mut self, denied: &[String], took: Duration, now: Timestamp) {
        if self.waiting.values().all(|waiter| !waiter.is_denied) {
            self.last = (now, took.saturating_mul(REST_FACTOR).clamp(REST.0, REST.1));
        }
        for name in denied {
            self.waiting.entry(name.clone()).and_modify(|waiter| waiter.is_denied = true);
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::testing::at;

    fn due(retries: &mut Retries, gangs: &[(&str, usize)], second: i64) -> String {
        retries.due(gangs, Duration::from_secs(1), at(second)).0.iter().join(" ")
    }

    fn with_denied(took: Duration) -> Retries {
        let mut retries = Retries::default();
        assert_eq!([due(&mut retries, &[("a", 4)], 0), due(&mut retries, &[("a", 4)], 1)], ["", "a"]);
        retries.note_denied(&["a".to_owned()], took, at(1));
        retries
    }

    #[test]
    fn a_denied_gang_is_tried_again_only_after_a_change_and_within_the_budget() {
        let mut retries = with_denied(Duration::from_secs(1));
        assert_eq!(due(&mut retries, &[("a", 4)], 20), "");
        retries.note_change();
        assert_eq!([due(&mut retries, &[("a", 4)], 50), due(&mut retries, &[("a", 4)], 51)], ["", "a"]);
        retries.note_denied(&["a".to_owned()], Duration::ZERO, at(51));
        assert_eq!([due(&mut retries, &[("a", 4)], 350), due(&mut retries, &[("a", 4)], 351)], ["", "a"]);
    }

    #[test]
    fn a_new_or_changed_gang_does_not_bring_the_denied_ones_along() {
        let mut retries = with_denied(Duration::ZERO);
        let both = [("a", 4), ("b", 2)];
        assert_eq!([due(&mut retries, &both, 10), due(&mut retries, &both, 11)], ["", "b"]);
        assert_eq!([due(&mut retries, &[("a", 3)], 12), due(&mut retries, &[("a", 3)], 13)], ["", "a"]);
    }

    #[test]
    fn the_end_of_a_booking_is_a_change() {
        let mut retries = with_denied(Duration::ZERO);
        retries.note_standing(["other".to_owned()].into());
        assert_eq!(due(&mut retries, &[("a", 4)], 10), "");
        retries.note_standing(BTreeSet::new());
        assert_eq!(due(&mut retries, &[("a", 4)], 10), "a");
    }
}
