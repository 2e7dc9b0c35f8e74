//! A pool's memory of fruitless launches, kept in its `tenon.sh/brake` annotation.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_planner::Purpose;

use super::PODS_NOT_BOUND;
use crate::time::{after, elapsed};

const VERSION: u32 = 1;
/// Annotations are limited in size. The shapes that failed last are kept.
const MOST_SHAPES: usize = 100;
const MOST_IMAGES: usize = 16;
const MAX_CAUSE_BYTES: usize = 700;
/// Strikes lapse when nothing has been tried for this long after their wait.
const MEMORY: Duration = Duration::from_hours(24);

/// Fields may be added with a default, but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    version: u32,
    /// The state of the pool and its class that the strikes were earned under.
    pub revision: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Strikes>,
    /// By the digest of a pod shape.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shapes: BTreeMap<String, Strikes>,
    /// Images on which a node of the pool has initialized, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub proven: Vec<String>,
}

/// Rounds of launches that failed in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Strikes {
    pub rounds: u32,
    pub last: Timestamp,
    /// Those of the last failure.
    pub reason: String,
    pub cause: String,
}

/// A launch that served nobody.
#[derive(Clone, Debug)]
pub struct Failure {
    pub planned: Timestamp,
    /// Whether it speaks against the pool as a whole.
    pub against_pool: bool,
    /// Whether it counts as another round, where there have been failures before.
    pub lengthens_wait: bool,
    pub shapes: BTreeSet<String>,
    pub reason: String,
    pub cause: String,
}

impl Strikes {
    /// One failure may be chance, so its node is replaced at once. The next two waits add up to four times `backoff`,
    /// an hour by default, so that the first hour has three rounds at most, however fast they fail.
    pub fn next_round(&self, backoff: Duration) -> Timestamp {
        let factor = match self.rounds {
            0 | 1 => 0,
            2 => 1,
            3 => 3,
            _ => 4,
        };
        after(self.last, backoff.saturating_mul(factor))
    }

    /// Nodes that were planned before the last strike belong to the round that earned it.
    fn add(&mut self, failure: &Failure, now: Timestamp) {
        if self.rounds == 0 || failure.lengthens_wait && failure.planned >= self.last {
            let cause = &failure.cause[..failure.cause.floor_char_boundary(MAX_CAUSE_BYTES)];
            let rounds = self.rounds.saturating_add(1);
            *self = Self { rounds, last: now, reason: failure.reason.clone(), cause: cause.to_owned() };
        }
    }
}

impl Ledger {
    /// An edit of the pool or its class gives another `revision`, which wipes the strikes.
    pub fn read(annotation: Option<&str>, revision: String) -> Self {
        let stored: Self = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        if stored.version == VERSION && stored.revision == revision {
            return stored;
        }
        Self { version: VERSION, revision, proven: stored.proven, ..Self::default() }
    }

    /// `None` when there is nothing to remember.
    pub fn annotation(&self) -> Option<String> {
        let is_empty = self.pool.is_none() && self.shapes.is_empty() && self.proven.is_empty();
        serde_json::to_string(self).ok().filter(|_| !is_empty)
    }

    pub fn strike(&mut self, failure: &Failure, now: Timestamp) {
        if failure.against_pool {
            self.pool.get_or_insert_default().add(failure, now);
        }
        for shape in &failure.shapes {
            self.shapes.entry(shape.clone()).or_default().add(failure, now);
        }
        while self.shapes.len() > MOST_SHAPES {
            let oldest = self.shapes.iter().min_by_key(|(_, strikes)| strikes.last).map(|(shape, _)| shape.clone());
            self.shapes.remove(&oldest.unwrap_or_default());
        }
    }

    /// Whether a node belongs to a round whose nodes joined and could not run its pods.
    pub(super) fn has_found_unfit(&self, node: &Purpose) -> bool {
        let mut strikes = node.shapes.iter().filter_map(|shape| self.shapes.get(shape));
        strikes.any(|strikes| strikes.reason == PODS_NOT_BOUND && node.planned < strikes.last)
    }

    /// Notes the images that initialized nodes run now. An image stays proven after its last node has gone.
    pub fn prove(&mut self, in_use: &BTreeSet<&str>) {
        let new: Vec<_> = in_use.iter().filter(|image| !self.is_proven(image)).map(ToString::to_string).collect();
        self.proven.extend(new);
        let mut surplus = self.proven.len().saturating_sub(MOST_IMAGES);
        self.proven.retain(|image| {
            let goes = surplus > 0 && !in_use.contains(image.as_str());
            surplus -= usize::from(goes);
            !goes
        });
    }

    pub fn is_proven(&self, image: &str) -> bool {
        self.proven.iter().any(|proven| proven == image)
    }

    pub fn lapse(&mut self, backoff: Duration, now: Timestamp) {
        let stands = |strikes: &Strikes| elapsed(strikes.next_round(backoff), now) < MEMORY;
        self.pool = self.pool.take().filter(stands);
        self.shapes.retain(|_, strikes| stands(strikes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    const BACKOFF: Duration = Duration::from_mins(15);

    fn failure(planned: Timestamp) -> Failure {
        Failure {
            planned,
            against_pool: true,
            lengthens_wait: true,
            shapes: ["s".into()].into(),
            reason: "R".into(),
            cause: "c".into(),
        }
    }

    #[test]
    fn the_first_hour_has_at_most_three_rounds_however_long_one_takes() {
        for seconds_to_fail in [1, 60, 300, 900] {
            let (mut ledger, mut start, mut rounds) = (Ledger::default(), at(0), 0);
            while start < at(3600) {
                rounds += 1;
                ledger.strike(&failure(start), after(start, Duration::from_secs(seconds_to_fail)));
                start = ledger.pool.as_ref().unwrap().next_round(BACKOFF);
            }
            assert_eq!(rounds, 3, "{seconds_to_fail} s a round");
        }
    }

    #[test]
    fn nodes_that_fail_together_are_one_round() {
        let mut ledger = Ledger::default();
        for second in [900, 901, 930] {
            ledger.strike(&failure(at(0)), at(second));
        }
        assert_eq!((ledger.pool.unwrap().rounds, ledger.shapes["s"].rounds), (1, 1));
    }

    #[test]
    fn strikes_survive_being_stored_but_not_an_edit() {
        let mut ledger = Ledger::read(None, "1".into());
        ledger.strike(&failure(at(0)), at(1));
        ledger.prove(&["ami-1"].into());
        let text = ledger.annotation();
        assert_eq!(Ledger::read(text.as_deref(), "1".into()), ledger);
        let edited = Ledger::read(text.as_deref(), "2".into());
        assert_eq!((edited.pool, edited.shapes.len(), edited.proven), (None, 0, vec!["ami-1".to_owned()]));
    }
}
