//! The metrics of requests that share one call to EC2.

use std::time::Duration;

use tenon_metrics::{Histogram, Metrics};

static SIZE: Histogram = Histogram::with_buckets(
    "karpenter_cloudprovider_batcher_batch_size",
    "Requests that shared one call to EC2",
    &[1., 2., 5., 10., 20., 50., 100., 200.],
);
static WAIT: Histogram = Histogram::seconds(
    "karpenter_cloudprovider_batcher_batch_time_seconds",
    "How long the first request of a batch waited for the rest",
);

pub fn record_batch(metrics: &Metrics, batcher: &'static str, size: usize, waited: Duration) {
    metrics.observe(&SIZE, &[("batcher", batcher)], size as f64);
    metrics.time(&WAIT, &[("batcher", batcher)], waited);
}
