//! Slow steps, run beside a loop so that one object never holds up another.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::{
    task::{Id, JoinError, JoinSet},
    time::Instant,
};

use super::{
    backoff,
    lane::{self, Lane},
    loop_metrics::LoopMetrics,
};
use crate::{Error, Result};

/// A failure count outlives its wait by this long, so that it is still there when the step fails again.
const MEMORY: Duration = Duration::from_secs(300);

/// Runs at most one step for an object at a time, and a bounded number of each step. Spaces out the repeats of a step.
///
/// A job counts as running until the next pass begins, so a pass never sees an object as free while its view of the
/// cluster dates from before the job's writes.
#[derive(Default)]
pub struct Jobs {
    tasks: JoinSet<Result<Duration>>,
    running: HashMap<Id, Running>,
    lanes: HashMap<&'static str, Lane>,
    busy: HashSet<String>,
    rests: HashMap<(&'static str, String), Rest>,
    metrics: LoopMetrics,
    /// The metrics already say that no job runs or waits.
    is_shown_idle: bool,
}

struct Running {
    step: &'static str,
    objects: Vec<String>,
    since: Instant,
}

struct Rest {
    until: Instant,
    failures: u32,
}

/// A job that failed, for the log.
pub(super) struct Failure {
    pub step: &'static str,
    pub object: String,
    pub error: Error,
}

type Finished = Result<(Id, Result<Duration>), JoinError>;

impl Jobs {
    pub(super) fn new(metrics: LoopMetrics) -> Self {
        Self { metrics, ..Self::default() }
    }

    pub fn is_busy(&self, object: &str) -> bool {
        self.busy.contains(object)
    }

    pub fn busy_objects(&self) -> usize {
        self.busy.len()
    }

    /// How many more jobs of `step` would start in this pass.
    pub fn room(&self, step: &'static str) -> usize {
        self.lanes.get(step).map_or(lane::WIDTH, Lane::room)
    }

    /// Whether `object` is due for `step` and busy with no other.
    pub fn is_free(&self, step: &'static str, object: &str) -> bool {
        !self.is_busy(object)
            && self.rests.get(&(step, object.to_owned())).is_none_or(|rest| rest.until <= Instant::now())
    }

    /// Starts `job` if the object is free and has its turn; if not, a later pass must ask again. The job returns the least
    /// time before the same step may run again; after an error, that time grows with each failure. The loop is woken when
    /// a job ends and when that time is over.
    pub fn start(
        &mut self,
        step: &'static str,
        object: &str,
        job: impl Future<Output = Result<Duration>> + Send + 'static,
    ) {
        self.start_for_all(step, vec![object.to_owned()], job);
    }

    /// The same, for one job that acts on several objects. All must be free.
    pub fn start_for_all(
        &mut self,
        step: &'static str,
        objects: Vec<String>,
        job: impl Future<Output = Result<Duration>> + Send + 'static,
    ) {
        let Some(first) = objects.first().filter(|_| objects.iter().all(|it| self.is_free(step, it))) else { return };
        let since = Instant::now();
        if let Some(waited) = self.lanes.entry(step).or_default().enter(first, since) {
            self.metrics.started(waited);
            self.busy.extend(objects.iter().cloned());
            self.running.insert(self.tasks.spawn(job).id(), Running { step, objects, since });
        }
    }

    /// Ends when a job does, or the first rest that was not over at `since`.
    pub(super) async fn stirred(&mut self, since: Instant) -> Option<Failure> {
        if self.lanes.values().any(Lane::is_underused) {
            return None;
        }
        let rest_ends = self.rests.values().map(|rest| rest.until).filter(|until| *until > since).min();
        tokio::select! {
            biased;
            Some(finished) = self.tasks.join_next_with_id() => self.settle(finished),
            () = tokio::time::sleep_until(rest_ends.unwrap_or(since)), if rest_ends.is_some() => None,
            else => std::future::pending().await,
        }
    }

    /// Frees the objects of all jobs that have ended, ahead of a pass.
    pub(super) fn reap(&mut self) -> Vec<Failure> {
        let now = Instant::now();
        self.rests.retain(|_, rest| rest.until > now || rest.failures > 0 && now - rest.until < MEMORY);
        let finished: Vec<_> = std::iter::from_fn(|| self.tasks.try_join_next_with_id()).collect();
        let failures = finished.into_iter().filter_map(|finished| self.settle(finished)).collect();
        self.lanes.values_mut().for_each(Lane::begin_pass);
        failures
    }

    pub(super) fn report_load(&mut self) {
        let ages: Vec<_> = self.running.values().map(|job| job.since.elapsed()).collect();
        let waiting = self.lanes.values().map(Lane::depth).sum();
        let is_idle = waiting == 0 && ages.is_empty();
        if !(is_idle && self.is_shown_idle) {
            self.metrics.load(waiting, &ages);
        }
        self.is_shown_idle = is_idle;
    }

    fn settle(&mut self, finished: Finished) -> Option<Failure> {
        let panicked = finished.is_err();
        let (id, outcome) = finished.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
        let Running { step, objects, since } = self.running.remove(&id)?;
        self.lanes.get_mut(step)?.leave();
        self.metrics.ended(since.elapsed(), outcome.is_err(), panicked);
        let now = Instant::now();
        for object in &objects {
            self.busy.remove(object);
            let rest = self.rests.entry((step, object.clone())).or_insert(Rest { until: now, failures: 0 });
            rest.failures = if outcome.is_ok() { 0 } else { rest.failures.saturating_add(1) };
            rest.until = now + *outcome.as_ref().unwrap_or(&backoff(rest.failures));
        }
        outcome.err().map(|error| Failure { step, object: objects.join(","), error })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_object_is_busy_for_every_step_and_rests_only_for_the_one_that_ran() {
        let mut jobs = Jobs::default();
        jobs.start("launch", "a", async { Ok(Duration::from_hours(1)) });
        assert_eq!([jobs.is_free("drain", "a"), jobs.is_free("launch", "b")], [false, true]);
        assert!(jobs.stirred(Instant::now()).await.is_none());
        assert_eq!([jobs.is_free("drain", "a"), jobs.is_free("launch", "a")], [true, false]);
    }

    #[tokio::test]
    async fn a_failed_step_is_reported_and_wakes_the_loop_for_its_retry() {
        let (mut jobs, start) = (Jobs::default(), Instant::now());
        jobs.start("launch", "a", async { Err(Error::NotLeader) });
        assert_eq!(jobs.stirred(start).await.unwrap().object, "a");
        jobs.stirred(start).await;
        assert!(jobs.is_free("launch", "a") && start.elapsed() >= backoff(1));
    }

    #[tokio::test]
    async fn a_crowded_step_holds_up_no_other() {
        let mut jobs = Jobs::default();
        for number in 0..=lane::WIDTH {
            jobs.start("tag", &number.to_string(), std::future::pending());
        }
        let last = lane::WIDTH.to_string();
        assert_eq!((jobs.busy_objects(), jobs.is_busy(&last)), (lane::WIDTH, false));
        jobs.start("drain", &last, std::future::pending());
        assert!(jobs.is_busy(&last));
    }
}
