//! Working with moments, in ways that cannot fail.

use std::time::Duration;

use jiff::Timestamp;

/// The time from `earlier` to `later`, or zero if they are the other way round.
pub fn elapsed(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// The moment `wait` after `start`, or the end of time.
pub fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// The moment `lead` before `end`, or the beginning of time.
pub fn before(end: Timestamp, lead: Duration) -> Timestamp {
    end.checked_sub(lead).unwrap_or(Timestamp::MIN)
}

/// As the API server stores times.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Tells whether moments have passed, and remembers the nearest that has not, so that the caller knows when to ask again.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    pub now: Timestamp,
    pub next: Option<Timestamp>,
}

impl Alarm {
    pub fn at(now: Timestamp) -> Self {
        Self { now, next: None }
    }

    pub fn has_passed(&mut self, moment: Option<Timestamp>) -> bool {
        self.next = self.next.into_iter().chain(moment.filter(|moment| *moment > self.now)).min();
        moment.is_some_and(|moment| moment <= self.now)
    }
}
