//! How long a pool's pods live, as far as that has been seen.
//!
//! Ages fall into bands that double from one minute. The rate at which pods end within a band is the number that did,
//! over the time that all pods have spent in it. Those that still run count towards that time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tenon_api::keys;
use tenon_model::NodePool;

const VERSION: u32 = 1;
/// The last begins at eleven days, and takes in all greater ages.
const BANDS: usize = 16;
/// Less than this says too little to hold a move back for.
const LEAST_RECORD: (SignedDuration, u64) = (SignedDuration::from_hours(1), 20);
/// A record that reaches back this far is halved, so that it follows the pool's work as that changes.
const MEMORY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A pod that has ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub bound: Timestamp,
    pub ended: Timestamp,
}

/// What a pool's annotation holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetimes {
    version: u32,
    /// Pods that were bound earlier do not count: only the long-lived of their time were there to be seen.
    since: Timestamp,
    /// How many ended in each band.
    ended: [u32; BANDS],
}

impl Lifetimes {
    pub fn new(since: Timestamp) -> Self {
        Self { version: VERSION, since, ended: [0; BANDS] }
    }

    /// What cannot be read is as good as never seen.
    pub fn of(pool: &NodePool) -> Option<Self> {
        serde_json::from_str(pool.annotation(keys::LIFETIMES)?).ok().filter(|it: &Self| it.version == VERSION)
    }

    pub fn encode(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    pub fn add(&mut self, lifetimes: &[Lifetime], now: Timestamp) {
        while now.duration_since(self.since) > MEMORY {
            self.since += now.duration_since(self.since) / 2;
            self.ended = self.ended.map(|count| count / 2);
        }
        for Lifetime { bound, ended } in lifetimes.iter().filter(|lifetime| lifetime.bound >= self.since) {
            let age = ended.duration_since(*bound).as_secs_f64();
            let count = &mut self.ended[(0..BANDS).find(|&band| age < bounds(band).1).unwrap_or(BANDS - 1)];
            *count = count.saturating_add(1);
        }
    }

    /// `running` are the times at which the pods that still run were bound. `None` while too little has been seen.
    pub(super) fn outlook(&self, running: impl Iterator<Item = Timestamp>, now: Timestamp) -> Option<Outlook> {
        let seen = self.ended.iter().copied().map(u64::from).sum::<u64>();
        if now.duration_since(self.since) < LEAST_RECORD.0 || seen < LEAST_RECORD.1 {
            return None;
        }
        let ended = (0..BANDS).map(|band| (f64::midpoint(bounds(band).0, bounds(band).1), self.ended[band].into()));
        let running =
            running.filter(|bound| *bound >= self.since).map(|it| (now.duration_since(it).as_secs_f64(), 1.0));
        let ages: Vec<(f64, f64)> = ended.chain(running).collect();
        Some(Outlook(std::array::from_fn(|band| {
            let spent: f64 = ages.iter().map(|&(age, pods)| pods * time_in(band, age)).sum();
            // One imagined ending makes a pod as likely as not to get through a band that none has reached.
            (f64::from(self.ended[band]) + 1.0) / (spent + time_in(band, f64::INFINITY) / std::f64::consts::LN_2)
        })))
    }
}

/// For each band, the share of the pods in it that end each second.
#[derive(Clone, Debug)]
pub(super) struct Outlook([f64; BANDS]);

impl Outlook {
    /// The chance that a pod of some age is still there after so much more time.
    pub(super) fn outlasts(&self, age: Duration, more: Duration) -> f64 {
        let (from, to) = (age.as_secs_f64(), age.saturating_add(more).as_secs_f64());
        let risk: f64 = (0..BANDS).map(|band| self.0[band] * (time_in(band, to) - time_in(band, from))).sum();
        (-risk).exp()
    }
}

/// The ages, in seconds, at which a band begins and ends.
fn bounds(band: usize) -> (f64, f64) {
    let end = f64::from(60_u32 << band);
    (if band == 0 { 0.0 } else { end / 2.0 }, end)
}

/// The seconds that a pod of some age has spent in a band.
fn time_in(band: usize, age: f64) -> f64 {
    let (start, end) = bounds(band);
    age.clamp(start, end) - start
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(number)
    }

    /// `count` pods that ran for twelve minutes, by a record that begins at minute 0.
    fn record(count: usize) -> Lifetimes {
        let mut record = Lifetimes::new(minute(0));
        record.add(&vec![Lifetime { bound: minute(1), ended: minute(13) }; count], minute(13));
        record
    }

    fn percent_to_last(record: &Lifetimes, running: &[Timestamp], age: u64, more: u64) -> Option<u8> {
        let outlook = record.outlook(running.iter().copied(), minute(600))?;
        Some((100.0 * outlook.outlasts(Duration::from_mins(age), Duration::from_mins(more))).round() as u8)
    }

    #[test]
    fn a_pod_is_expected_to_go_the_way_of_those_that_reached_its_age() {
        let (services, older) = ([minute(0); 100], [minute(-1); 100]);
        for (running, age, more, expected) in [
            (&[][..], 0, 8, 96),
            (&[], 8, 8, 14),
            // None has got this far.
            (&[], 32, 32, 50),
            (&services, 8, 8, 51),
            (&services, 32, 32, 99),
            (&older, 8, 8, 14),
        ] {
            assert_eq!(percent_to_last(&record(100), running, age, more), Some(expected), "{age} and {more} more");
        }
    }

    #[test]
    fn a_record_counts_once_it_has_an_hour_and_twenty_pods() {
        let counts = |pods, now| record(pods).outlook(std::iter::empty(), minute(now)).is_some();
        assert_eq!([counts(19, 60), counts(20, 59), counts(20, 60)], [false, false, true]);
    }

    #[test]
    fn a_record_fades_by_the_week_and_takes_no_pod_from_before_its_time() {
        let (mut record, days) = (record(100), |days: i64| minute(days * 24 * 60));
        record.add(&[Lifetime { bound: days(1), ended: days(8) }], days(8));
        assert_eq!((record.since, record.ended.iter().sum::<u32>()), (days(4), 50));
    }
}
