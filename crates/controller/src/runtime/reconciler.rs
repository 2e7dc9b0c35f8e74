//! The one shape that all loops have: look at the cache, do what is due, sleep until something changes.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, info_span, warn};

use super::{
    backoff,
    jobs::{Failure, Jobs},
    loop_metrics::LoopMetrics,
    share::{Share, with_busy_time},
};
use crate::{Context, Result};

/// How much a loop may compute before it is held to its share of a core, and the longest that this delays a pass.
const BURST: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(15);

#[async_trait]
pub trait Reconciler: Send {
    /// Names the loop in logs and metrics.
    fn name(&self) -> &'static str;

    /// The kinds, and other topics of the cache, whose changes start a pass.
    fn wakes_on(&self) -> &'static [&'static str];

    /// Whether a pod can be waiting for it. Such a loop may take a twentieth of a core, and any other a two-hundredth.
    fn is_urgent(&self) -> bool {
        false
    }

    /// The least time between two passes.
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
    let mut share = Share::new(if reconciler.is_urgent() { 20 } else { 200 }, BURST);
    let span = info_span!("pass", controller = name);
    loop {
        jobs.reap().into_iter().for_each(report);
        let start = Instant::now();
        let pass = reconciler.pass(&cx, &mut jobs).instrument(span.clone());
        let (outcome, busy) = with_busy_time(pass).await;
        let (end, rest) = (Instant::now(), share.spend(busy, LONGEST_REST));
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
                sleep_until(end + reconciler.pause().max(rest)).await;
            }
            Err(error) => {
                failures += 1;
                report(Failure { step: "pass", object: String::new(), error });
                sleep_until(end + backoff(failures)).await;
            }
        }
    }
}
