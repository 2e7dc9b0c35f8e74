//! Keeps some recurring work within a share of one core, and lets it run freely in short bursts.

use std::{future::poll_fn, pin::pin, time::Duration};

use tokio::time::Instant;

pub(crate) struct Share {
    /// The work may take one part in this many of the time.
    one_in: u32,
    /// How much work may be done ahead of that.
    burst: Duration,
    /// When the work so far is paid for.
    paid_at: Instant,
}

impl Share {
    pub(crate) fn new(one_in: u32, burst: Duration) -> Self {
        Self { one_in, burst, paid_at: Instant::now() }
    }

    /// Counts work that has just been done, and returns how long to rest, at most `longest`.
    pub(crate) fn spend(&mut self, work: Duration, longest: Duration) -> Duration {
        let (now, credit) = (Instant::now(), self.burst * self.one_in);
        let debt = self.paid_at.saturating_duration_since(now).saturating_add(work.saturating_mul(self.one_in));
        let debt = debt.min(credit + longest);
        self.paid_at = now + debt;
        debt.saturating_sub(credit)
    }
}

/// A future's result, and how long it ran without counting its waits.
pub(crate) async fn with_busy_time<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut busy) = (pin!(work), Duration::ZERO);
    let timed = |context: &mut std::task::Context<'_>| {
        let start = Instant::now();
        let progress = work.as_mut().poll(context);
        busy += start.elapsed();
        progress
    };
    (poll_fn(timed).await, busy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_lasting_work_gets_its_share() {
        let (second, longest) = (Duration::from_secs(1), Duration::from_mins(1));
        let mut share = Share::new(10, 2 * second);
        assert_eq!([(); 3].map(|()| share.spend(second, longest).as_secs()), [0, 0, 10]);
        tokio::time::advance(10 * second).await;
        assert_eq!(share.spend(second, longest), 10 * second);
        assert_eq!(share.spend(100 * second, longest), longest);
        tokio::time::advance(80 * second).await;
        assert_eq!(share.spend(2 * second, longest), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_is_no_work() {
        assert_eq!(with_busy_time(tokio::time::sleep(Duration::from_secs(5))).await.1, Duration::ZERO);
    }
}
