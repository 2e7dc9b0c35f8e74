//! How each loop is doing, under the names that Karpenter's dashboards read: a pass is a reconcile, and a job a work item.

use std::{sync::Arc, time::Duration};

use tenon_metrics::{Counter, Gauge, Histogram, Metrics};

static PASSES: Counter = Counter::new("controller_runtime_reconcile", "Passes of a loop");
static PASS_TIME: Histogram = Histogram::seconds("controller_runtime_reconcile_time_seconds", "Time that a pass took");
static ERRORS: Counter = Counter::new("controller_runtime_reconcile_errors", "Passes and jobs that failed");
static PANICS: Counter = Counter::new("controller_runtime_reconcile_panics", "Jobs that panicked");
static ACTIVE: Gauge = Gauge::new("controller_runtime_active_workers", "Jobs that are running");
static WIDTH: Gauge = Gauge::new("controller_runtime_max_concurrent_reconciles", "The most jobs of one step at once");
static DEPTH: Gauge = Gauge::new("workqueue_depth", "Jobs that wait for others of their step to end");
static ADDS: Counter = Counter::new("workqueue_adds", "Jobs that were started");
static RETRIES: Counter = Counter::new("workqueue_retries", "Jobs that failed and will be tried again");
static QUEUE_TIME: Histogram =
    Histogram::seconds("workqueue_queue_duration_seconds", "Time that a job waited to start");
static WORK_TIME: Histogram = Histogram::seconds("workqueue_work_duration_seconds", "Time that a job took");
static UNFINISHED: Gauge = Gauge::new("workqueue_unfinished_work_seconds", "The ages of the running jobs, added up");
static LONGEST: Gauge = Gauge::new("workqueue_longest_running_processor_seconds", "The age of the oldest running job");

#[derive(Clone, Default)]
pub(super) struct LoopMetrics {
    pub name: &'static str,
    pub metrics: Arc<Metrics>,
}

impl LoopMetrics {
    pub(super) fn passed(&self, took: Duration, succeeded: bool) {
        let [controller] = self.controller();
        self.metrics.count(&PASSES, &[controller, ("result", if succeeded { "success" } else { "error" })]);
        self.metrics.time(&PASS_TIME, &[controller], took);
        self.metrics.add(&ERRORS, &[controller], u64::from(!succeeded));
    }

    pub(super) fn started(&self, waited: Duration) {
        self.metrics.count(&ADDS, &self.queue());
        self.metrics.time(&QUEUE_TIME, &self.queue(), waited);
    }

    pub(super) fn ended(&self, took: Duration, failed: bool, panicked: bool) {
        self.metrics.time(&WORK_TIME, &self.queue(), took);
        self.metrics.add(&RETRIES, &self.queue(), failed.into());
        self.metrics.add(&ERRORS, &self.controller(), failed.into());
        self.metrics.add(&PANICS, &self.controller(), panicked.into());
    }

    /// `ages` are those of the running jobs.
    pub(super) fn load(&self, waiting: usize, ages: &[Duration]) {
        self.metrics.set(&ACTIVE, &self.controller(), ages.len() as f64);
        self.metrics.set(&WIDTH, &self.controller(), super::lane::WIDTH as f64);
        self.metrics.set(&DEPTH, &self.queue(), waiting as f64);
        self.metrics.set(&UNFINISHED, &self.queue(), ages.iter().sum::<Duration>().as_secs_f64());
        self.metrics.set(&LONGEST, &self.queue(), ages.iter().max().map_or(0.0, Duration::as_secs_f64));
    }

    fn controller(&self) -> [(&'static str, &str); 1] {
        [("controller", self.name)]
    }

    fn queue(&self) -> [(&'static str, &str); 2] {
        [("controller", self.name), ("name", self.name)]
    }
}
