//! Prometheus metrics. A module declares its own as statics and records through [`Metrics`]:
//!
//! ```text
//! static SWEPT: Counter = Counter::new("tenon_instances_swept", "Instances ended for want of a NodeClaim");
//! cx.metrics.count(&SWEPT, &[("nodepool", pool)]);
//! ```

pub mod page;

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter,
        family::{Family, MetricConstructor},
        gauge, histogram,
    },
    registry::{Metric, Registry},
};
use rustc_hash::FxHashMap;

use self::page::{Page, Quantiles, Series};

/// Every value must come from a bounded set.
pub type Labels<'a> = &'a [(&'static str, &'a str)];
pub type OwnedLabels = Vec<(&'static str, String)>;

/// `_total` is added to its name.
pub struct Counter(Description);
/// A [`Counter`] of something that comes in fractions, such as dollars.
pub struct Amount(Description);
pub struct Gauge(Description);
pub struct Histogram(Description, Buckets);
/// Only for names under which Karpenter has one: a histogram can be summed over replicas and time.
pub struct Summary(Description);

struct Description {
    name: &'static str,
    help: &'static str,
}

impl Counter {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self(Description { name, help })
    }
}

impl Amount {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self(Description { name, help })
    }
}

impl Gauge {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self(Description { name, help })
    }
}

impl Summary {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self(Description { name, help })
    }
}

impl Histogram {
    /// For anything from an API call to a node's boot.
    pub const fn seconds(name: &'static str, help: &'static str) -> Self {
        const SECONDS: &[f64] =
            &[0.005, 0.025, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 20., 30., 45., 60., 90., 120., 180., 300., 600., 1800.];
        Self::with_buckets(name, help, SECONDS)
    }

    pub const fn with_buckets(name: &'static str, help: &'static str, buckets: &'static [f64]) -> Self {
        Self(Description { name, help }, Buckets(buckets))
    }
}

#[derive(Clone, Copy)]
struct Buckets(&'static [f64]);

impl MetricConstructor<histogram::Histogram> for Buckets {
    fn new_metric(&self) -> histogram::Histogram {
        histogram::Histogram::new(self.0.iter().copied())
    }
}

/// A family is registered when it is first used.
#[derive(Default)]
pub struct Metrics {
    registry: Mutex<Registry>,
    counters: Families<Family<OwnedLabels, counter::Counter>>,
    amounts: Families<Family<OwnedLabels, counter::Counter<f64, AtomicU64>>>,
    gauges: Families<Family<OwnedLabels, gauge::Gauge<f64, AtomicU64>>>,
    histograms: Families<Family<OwnedLabels, histogram::Histogram, Buckets>>,
    /// The series that [`Metrics::replace`] last gave each gauge.
    series: Families<HashSet<OwnedLabels>>,
    /// By name and help.
    summaries: Mutex<BTreeMap<(&'static str, &'static str), Quantiles>>,
    writers: Mutex<Vec<Writer>>,
}

type Writer = Arc<dyn Fn(&mut Page) + Send + Sync>;
type Families<F> = Mutex<FxHashMap<&'static str, F>>;

impl Metrics {
    pub fn count(&self, counter: &Counter, labels: Labels<'_>) {
        self.add(counter, labels, 1);
    }

    pub fn add(&self, counter: &Counter, labels: Labels<'_>, amount: u64) {
        self.family(&self.counters, &counter.0, Family::default).get_or_create(&owned(labels)).inc_by(amount);
    }

    pub fn accrue(&self, amount: &Amount, labels: Labels<'_>, more: f64) {
        self.family(&self.amounts, &amount.0, Family::default).get_or_create(&owned(labels)).inc_by(more);
    }

    pub fn set(&self, gauge: &Gauge, labels: Labels<'_>, value: f64) {
        self.family(&self.gauges, &gauge.0, Family::default).get_or_create(&owned(labels)).set(value);
    }

    /// Sets all of a gauge's series, so that those of deleted objects go.
    pub fn replace(&self, gauge: &Gauge, series: impl IntoIterator<Item = (OwnedLabels, f64)>) {
        let family = self.family(&self.gauges, &gauge.0, Family::default);
        let mut current = HashSet::new();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
            current.insert(labels);
        }
        let mut known = self.series.lock();
        let known = known.entry(gauge.0.name).or_default();
        for gone in known.difference(&current) {
            family.remove(gone);
        }
        *known = current;
    }

    pub fn observe(&self, histogram: &Histogram, labels: Labels<'_>, value: f64) {
        let family = self.family(&self.histograms, &histogram.0, || Family::new_with_constructor(histogram.1));
        family.get_or_create(&owned(labels)).observe(value);
    }

    pub fn time(&self, histogram: &Histogram, labels: Labels<'_>, duration: Duration) {
        self.observe(histogram, labels, duration.as_secs_f64());
    }

    pub fn summarize(&self, Summary(about): &Summary, labels: Labels<'_>, duration: Duration) {
        let series = Series::of(labels.iter().copied());
        self.summaries.lock().entry((about.name, about.help)).or_default().observe(series, duration);
    }

    /// Adds metrics that are worked out at each scrape.
    pub fn on_scrape(&self, write: impl Fn(&mut Page) + Send + Sync + 'static) {
        self.writers.lock().push(Arc::new(write));
    }

    /// Everything, in the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let (sender, parts) = std::sync::mpsc::channel();
        self.write_to(move |part| drop(sender.send(part)))?;
        Ok(parts.into_iter().collect())
    }

    /// The same, in parts. `sink` may block, since no lock is held while it runs.
    pub fn write_to(&self, sink: impl FnMut(String) + 'static) -> std::fmt::Result {
        let (mut page, writers) = (Page::new(sink), self.writers.lock().clone());
        writers.iter().for_each(|write| write(&mut page));
        let summaries = self.summaries.lock().clone();
        summaries.iter().for_each(|((name, help), summary)| summary.write(&mut page, name, help));
        text::encode(&mut page.text, &self.registry.lock())?;
        page.flush();
        Ok(())
    }

    fn family<F: Metric + Clone>(&self, families: &Families<F>, about: &Description, new: impl FnOnce() -> F) -> F {
        let register = || {
            let family = new();
            self.registry.lock().register(about.name, about.help, family.clone());
            family
        };
        families.lock().entry(about.name).or_insert_with(register).clone()
    }
}

pub fn owned(labels: Labels<'_>) -> OwnedLabels {
    labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replacing_a_gauge_drops_the_series_that_are_left_out() {
        static NODES: Gauge = Gauge::new("nodes", "Nodes");
        let metrics = Metrics::default();
        metrics.replace(&NODES, [(owned(&[("pool", "a")]), 1.0), (owned(&[("pool", "b")]), 2.0)]);
        metrics.replace(&NODES, [(owned(&[("pool", "b")]), 3.0)]);
        let text = metrics.encode().unwrap();
        assert_eq!(text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(), ["nodes{pool=\"b\"} 3.0"]);
    }
}
