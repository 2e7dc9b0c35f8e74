//! What every loop runs on. Nothing here decides anything about nodes.
//!
//! - [`reconciler`] drives a loop, and [`jobs`] runs its slow steps beside it, a `lane` for each. `share` bounds their cost.
//! - `agenda` tells a loop which machines to look at.
//! - [`api`] reads and writes objects, [`events`] publishes Events, and `loop_metrics` counts.
//! - [`clock`] and [`ids`] are the only sources of time and chance.
//! - [`leader`] decides which replica acts, and [`server`] answers probes and scrapes.

pub(crate) mod agenda;
pub mod api;
pub mod clock;
pub mod events;
pub mod ids;
pub mod jobs;
mod lane;
pub mod leader;
mod loop_metrics;
pub(crate) mod rate;
pub mod reconciler;
pub(crate) mod server;
pub(crate) mod share;

use std::time::Duration;

/// How long to wait after the given number of failures in a row.
fn backoff(failures: u32) -> Duration {
    const FIRST: Duration = Duration::from_millis(250);
    const LONGEST: Duration = Duration::from_secs(30);
    FIRST.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
}
