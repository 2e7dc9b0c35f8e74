//! Polling. Deadlines are generous, because they only decide how soon a broken test fails.

use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// What a poll returns: `false` or `None` means "not yet".
pub trait Outcome {
    type Value;
    fn ready(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();
    fn ready(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn ready(self) -> Option<T> {
        self
    }
}

/// Polls until `what` has happened, for up to three minutes.
pub async fn eventually<O: Outcome>(what: &str, poll: impl AsyncFnMut() -> O) -> O::Value {
    eventually_within(PATIENCE, what, poll).await
}

pub async fn eventually_within<O: Outcome>(limit: Duration, what: &str, mut poll: impl AsyncFnMut() -> O) -> O::Value {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(value) = poll().await.ready() {
            return value;
        }
        assert!(start.elapsed() < limit, "gave up after {limit:?} waiting until {what}");
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Checks that `what` holds for the next `seconds`.
pub async fn stays(what: &str, seconds: u64, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    loop {
        assert!(holds().await, "after {:.1?} it was no longer true that {what}", start.elapsed());
        if start.elapsed().as_secs() >= seconds {
            return;
        }
        tokio::time::sleep(LONGEST_PAUSE).await;
    }
}
