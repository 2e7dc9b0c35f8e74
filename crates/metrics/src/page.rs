//! Metrics that are written straight into a scrape's reply: gauges read off the cluster's state, whose series
//! come and go with its objects, and summaries, which the client library lacks.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Write,
    time::Duration,
};

/// On a large cluster the whole text would take more memory than all else, so it is passed on in parts of this size.
const PART_BYTES: usize = 64 << 10;

/// Text in the OpenMetrics format.
pub struct Page {
    pub(super) text: String,
    sink: Box<dyn FnMut(String)>,
}

/// The labels of one series, already spelled out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series(String);

impl Series {
    pub fn of<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        labels.into_iter().fold(Self::default(), |series, (name, value)| series.with(name, value))
    }

    /// Any text is safe as a value.
    #[must_use]
    pub fn with(mut self, name: &str, value: &str) -> Self {
        push_label(&mut self.0, name, value);
        self
    }
}

/// Adds a label to text that is empty, or ends in another label or in a brace.
fn push_label(text: &mut String, name: &str, value: &str) {
    text.extend([if text.ends_with('"') { "," } else { "" }, name, "=\""]);
    if value.bytes().any(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        text.push_str(&value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"));
    } else {
        text.push_str(value);
    }
    text.push('"');
}

impl Page {
    pub(super) fn new(sink: impl FnMut(String) + 'static) -> Self {
        Self { text: String::new(), sink: Box::new(sink) }
    }

    pub(super) fn flush(&mut self) {
        (self.sink)(std::mem::replace(&mut self.text, String::with_capacity(2 * PART_BYTES)));
    }

    /// Opens a family. Its samples must follow before the next is opened.
    pub fn gauge(&mut self, name: &str, help: &str) {
        self.family(name, help, "gauge");
    }

    pub fn sample(&mut self, name: &str, series: &Series, value: f64) {
        self.sample_with(name, series, &[], value);
    }

    /// The same, with further labels. Many samples can share `series` this way, and none needs a copy of it.
    pub fn sample_with(&mut self, name: &str, series: &Series, more: &[(&str, &str)], value: f64) {
        let (open, close) = if series.0.is_empty() && more.is_empty() { ("", " ") } else { ("{", "} ") };
        self.text.extend([name, open, &series.0]);
        more.iter().for_each(|(name, value)| push_label(&mut self.text, name, value));
        // Writing to a string cannot fail.
        writeln!(self.text, "{close}{value}").ok();
        if self.text.len() >= PART_BYTES {
            self.flush();
        }
    }

    fn family(&mut self, name: &str, help: &str, kind: &str) {
        writeln!(self.text, "# HELP {name} {help}.\n# TYPE {name} {kind}").ok();
    }
}

/// Durations, with quantiles over the latest few.
#[derive(Clone, Default)]
pub(super) struct Quantiles(BTreeMap<Series, Samples>);

#[derive(Clone, Default)]
struct Samples {
    latest: VecDeque<f64>,
    sum: f64,
    count: f64,
}

impl Quantiles {
    const LATEST: usize = 500;

    pub(super) fn observe(&mut self, series: Series, duration: Duration) {
        let samples = self.0.entry(series).or_default();
        samples.latest.truncate(Self::LATEST - 1);
        samples.latest.push_front(duration.as_secs_f64());
        samples.sum += duration.as_secs_f64();
        samples.count += 1.0;
    }

    pub(super) fn write(&self, page: &mut Page, name: &str, help: &str) {
        page.family(name, help, "summary");
        for (series, samples) in &self.0 {
            let mut sorted = Vec::from(samples.latest.clone());
            sorted.sort_by(f64::total_cmp);
            for quantile in [0.0, 0.5, 0.9, 0.99, 1.0] {
                let rank = (quantile * sorted.len() as f64).ceil() as usize;
                let value = sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN);
                page.sample_with(name, series, &[("quantile", &quantile.to_string())], value);
            }
            page.sample(&format!("{name}_sum"), series, samples.sum);
            page.sample(&format!("{name}_count"), series, samples.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_text() {
        let mut page = Page::new(drop);
        page.sample("m", &Series::of([("a", "\"} 1\n\\"), ("b", "")]), 2.0);
        assert_eq!(page.text, "m{a=\"\\\"} 1\\n\\\\\",b=\"\"} 2\n");
    }

    #[test]
    fn further_labels_follow_those_of_the_series() {
        let mut page = Page::new(drop);
        for series in [Series::default(), Series::of([("a", "1")])] {
            page.sample("m", &series, 1.0);
            page.sample_with("m", &series, &[("b", "2"), ("c", "")], 1.0);
        }
        let lines = ["m 1", r#"m{b="2",c=""} 1"#, r#"m{a="1"} 1"#, r#"m{a="1",b="2",c=""} 1"#];
        assert_eq!(Vec::from_iter(page.text.lines()), lines);
    }

    #[test]
    fn quantiles_forget_old_samples_and_totals_do_not() {
        let (mut summary, mut page) = (Quantiles::default(), Page::new(drop));
        (1..=1000).for_each(|seconds| summary.observe(Series::default(), Duration::from_secs(seconds)));
        summary.write(&mut page, "m", "");
        let values: Vec<_> = page.text.lines().skip(2).filter_map(|line| line.split(' ').nth(1)).collect();
        assert_eq!(values, ["501", "750", "950", "995", "1000", "500500", "1000"]);
    }
}
