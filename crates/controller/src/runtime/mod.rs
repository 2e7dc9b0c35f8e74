//! What every loop runs on. Nothing here knows about nodes.
//!
//! - [`reconciler`] drives a loop, and [`jobs`] runs its slow steps beside it, a `lane` for each.
//! - [`api`] reads and writes objects, [`events`] publishes Events, and [`metrics`], [`page`] and
//!   `loop_metrics` count.
//! - [`leader`] decides which replica acts, and [`server`] answers probes and scrapes.

pub mod api;
pub mod events;
pub mod jobs;
mod lane;
pub mod leader;
mod loop_metrics;
pub mod metrics;
pub mod page;
pub(crate) mod rate;
pub mod reconciler;
pub(crate) mod server;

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

/// How long to wait after the given number of failures in a row.
fn backoff(failures: u32) -> Duration {
    const FIRST: Duration = Duration::from_millis(250);
    const LONGEST: Duration = Duration::from_secs(30);
    FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
}
