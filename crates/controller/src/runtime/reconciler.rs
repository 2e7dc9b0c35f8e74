//! The one shape that all loops have: look at the whole cache, do what is due, sleep until something changes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, info_span, warn};

use super::{
    backoff,
    jobs::{Failure, Jobs},
    loop_metrics::LoopMetrics,
};
use crate::{Context, Result};

#[async_trait]
pub trait Reconciler: Send {
    /// Names the loop in logs and metrics.
    fn name(&self) -> &'static str;

    /// The kinds, and other topics of the cache, whose changes start a pass.
    fn wakes_on(&self) -> &'static [&'static str];

    /// The least time between two passes, which bounds the loop's cost in a busy cluster.
    fn pause(&self) -> Duration {
        Duration::from_millis(100)
    }

    /// Does what is due, and returns the longest that the next pass may wait. Work for a single object belongs in
    /// `jobs`. After an error, the next pass comes after a wait that grows.
    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration>;
}

/// Runs a loop for ever. Dropping the future ends its jobs too.
pub(crate) async fn drive(cx: Arc<Context>, mut reconciler: Box<dyn Reconciler>) {
    let name = reconciler.name();
    let changes = cx.cache.subscribe(reconciler.wakes_on());
    let metrics = LoopMetrics { name, metrics: Arc::clone(&cx.metrics) };
    let (mut jobs, mut failures) = (Jobs::new(metrics.clone()), 0);
    let report = |Failure { step, object, error }| {
        warn!(controller = name, step, object, %error, "step failed and will be tried again");
    };
    loop {
        jobs.reap().into_iter().for_each(report);
        let start = Instant::now();
        let outcome = reconciler.pass(&cx, &mut jobs).instrument(info_span!("pass", controller = name)).await;
        let end = Instant::now();
        metrics.passed(end - start, outcome.is_ok());
        jobs.report_load();
        match outcome {
            Ok(wait) => {
                failures = 0;
                tokio::select! {
                biased;
                                    () = changes.notified() => {}
                                    () = tokio::time::sleep(wait) => {}
                                    failure = jobs.stirred(start) => failure.into_iter().for_each(report),
                                }
                sleep_until(end + reconciler.pause()).await;
            }
            Err(error) => {
                failures += 1;
                report(Failure { step: "pass", object: String::new(), error });
                sleep_until(end + backoff(failures)).await;
            }
        }
    }
}
