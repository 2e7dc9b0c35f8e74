//! The one source of the time of day. Durations and sleeps go by tokio's clock, which a simulation can pause.

use jiff::Timestamp;
use tenon_policy::time::after;
use tokio::time::Instant;

use crate::Result;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// In a simulation, the time of day at one moment of tokio's clock.
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    pub fn system() -> Self {
        Self { origin: None }
    }

    /// Shows `start` now, and follows tokio's clock from then on.
    pub fn simulated(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the one source")]
    pub fn now(&self) -> Timestamp {
        self.origin.map_or_else(Timestamp::now, |(start, origin)| after(start, origin.elapsed()))
    }

    /// Runs a long computation on a thread of its own. In a simulation it runs in place and takes no time, since a
    /// thread would finish at a different point in each run.
    #[expect(clippy::disallowed_methods, reason = "this is the one place that starts threads")]
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        match self.origin {
            Some(_) => Ok(work()),
            None => Ok(tokio::task::spawn_blocking(work).await?),
        }
    }
}
