//! How much longer pods will run, for all that is known of them.
//!
//! Run times are heavy-tailed: most jobs end within minutes, a few last for weeks, and the longer one has run, the longer
//! it is likely to go on. A Pareto distribution of the second kind has that shape.

use std::time::Duration;

use jiff::Timestamp;
use tenon_model::Pod;

/// For a pod that has just started and declares nothing, in seconds. Its median is then nine minutes, and its mean thirty.
const SCALE: f64 = 900.0;
const SHAPE: f64 = 1.5;
/// Sums run over steps that start this short and grow by half, which reaches a month in `STEPS`.
const FIRST_STEP: f64 = 30.0;
const STEPS: i32 = 26;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RunTime {
    scale: f64,
    /// The seconds until its declared limit.
    left: f64,
}

impl RunTime {
    pub(super) const UNKNOWN: Self = Self { scale: SCALE, left: f64::INFINITY };

    /// A declared limit is a bound, and only a hint that the pod will come near it. One that has passed was wrong.
    pub(super) fn new(age: Duration, limit: Option<Duration>) -> Self {
        let left = limit.and_then(|limit| limit.checked_sub(age)).map(|left| left.as_secs_f64());
        Self { scale: (SCALE + age.as_secs_f64()).max(left.unwrap_or(0.0)), left: left.unwrap_or(f64::INFINITY) }
    }

    pub(super) fn of(pod: &Pod, now: Timestamp) -> Self {
        let age = pod.started.or(pod.bound_at).and_then(|start| now.duration_since(start).try_into().ok());
        Self::new(age.unwrap_or_default(), pod.run_limit)
    }

    /// The chance that it still runs after so many seconds.
    fn outlasts(self, seconds: f64) -> f64 {
        if seconds < self.left { (1.0 + seconds / self.scale).powf(-SHAPE) } else { 0.0 }
    }

    /// The seconds for which it is expected to run after all of `others` have ended.
    pub(super) fn beyond(self, others: &[Self]) -> f64 {
        let (mut start, mut total) = (0.0, 0.0);
        for step in (0..STEPS).map(|index| FIRST_STEP * 1.5_f64.powi(index)) {
            let step = step.min(self.left - start).max(0.0);
            let middle = start + step / 2.0;
            total +=
                step * self.outlasts(middle) * others.iter().map(|other| 1.0 - other.outlasts(middle)).product::<f64>();
            start += step;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes(age: u64, limit: Option<u64>) -> RunTime {
        RunTime::new(Duration::from_mins(age), limit.map(Duration::from_mins))
    }

    #[test]
    fn the_sum_agrees_with_the_distributions_mean() {
        let mean = SCALE / (SHAPE - 1.0);
        assert!((RunTime::UNKNOWN.beyond(&[]) / mean - 1.0).abs() < 0.05);
    }

    #[test]
    fn a_pod_adds_less_beside_one_that_is_older_or_declares_more() {
        let beside = |other| RunTime::UNKNOWN.beyond(&[other]);
        let falling = [minutes(0, Some(1)), minutes(0, None), minutes(60, None), minutes(0, Some(6000))].map(beside);
        assert!(falling.is_sorted_by(|a, b| a > b), "{falling:?}");
        assert!(minutes(0, Some(5)).beyond(&[]) < 300.0);
    }

    #[test]
    fn a_limit_that_has_passed_says_nothing() {
        assert_eq!(minutes(60, Some(10)), minutes(60, None));
    }
}
