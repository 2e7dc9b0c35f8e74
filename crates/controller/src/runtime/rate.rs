//! A token bucket.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct RateLimit {
    interval: Duration,
    /// How far the schedule may run ahead of the clock, which is what allows a burst.
    slack: Duration,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl RateLimit {
    pub(crate) fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self { interval, slack: interval * burst.saturating_sub(1), full_at: Mutex::new(Instant::now()) }
    }

    /// Waits for a token. Callers are served in the order in which they came.
    pub(crate) async fn take(&self) {
        let wait = {
            let (mut full_at, now) = (self.full_at.lock(), Instant::now());
            let wait = full_at.duration_since(now).saturating_sub(self.slack);
            *full_at = (*full_at).max(now) + self.interval;
            wait
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Takes a token if there is one now.
    pub(crate) fn try_take(&self) -> bool {
        let (mut full_at, now) = (self.full_at.lock(), Instant::now());
        let available = full_at.duration_since(now) <= self.slack;
        if available {
            *full_at = (*full_at).max(now) + self.interval;
        }
        available
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_served_and_the_rest_refused() {
        let limit = RateLimit::new(1, 3);
        assert_eq!([(); 5].map(|()| limit.try_take()), [true, true, true, false, false]);
    }
}
