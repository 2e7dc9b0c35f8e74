//! Arithmetic on moments that cannot fail.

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
