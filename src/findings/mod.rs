//! What Tenon makes of each kind of object, in words. `explain` and `status` both print these.
//!
//! Each finding comes from the function that the controller decides with, so they say what its Events say.

mod advice;
pub(crate) mod job;
pub(crate) mod node;
pub(crate) mod pod;
pub(crate) mod pool;

use std::{cell::OnceCell, fmt::Display, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use tenon_catalog::Catalog;
use tenon_model::Snapshot;
use tenon_planner::{Options, disruption};
use tenon_policy::{Settings, admission::Worths, provision, removal::assessment::Assessment, time::elapsed};

use crate::output::words;

/// All that a finding is worked out from. What is costly is worked out once, when it is first needed.
pub(crate) struct View<'a> {
    pub snapshot: &'a Snapshot,
    pub catalog: &'a Catalog,
    settings: &'a Settings,
    serves_dra: bool,
    pub now: Timestamp,
    assessment: OnceCell<Assessment<'a>>,
    moves: OnceCell<disruption::Decision>,
    worths: OnceCell<Worths>,
}

impl<'a> View<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, catalog: &'a Catalog, settings: &'a Settings, serves_dra: bool) -> Self {
        let (assessment, moves, worths) = Default::default();
        Self { snapshot, catalog, settings, serves_dra, now: Timestamp::now(), assessment, moves, worths }
    }

    fn options(&self) -> Options {
        provision::options(self.snapshot, self.settings, self.serves_dra, self.now)
    }

    /// The plan for the cluster, or for a changed copy of it.
    fn decide(&self, snapshot: &Snapshot) -> provision::Decision {
        provision::decide(snapshot, self.catalog, self.settings, &self.options(), self.now)
    }

    fn assessment(&self) -> &Assessment<'a> {
        self.assessment.get_or_init(|| Assessment::of(self.snapshot, self.catalog, self.settings, &|_| None, self.now))
    }

    fn moves(&self) -> &disruption::Decision {
        self.moves.get_or_init(|| self.assessment().search(&self.options()))
    }

    fn worths(&self) -> &Worths {
        self.worths.get_or_init(|| {
            let mut worths = Worths::default();
            worths.add(self.snapshot, self.catalog, &self.options(), &[]);
            worths
        })
    }

    fn since(&self, moment: Timestamp) -> Duration {
        elapsed(moment, self.now)
    }
}

/// Fields may be added here, and never changed or removed.
#[derive(Default, Serialize)]
pub(crate) struct Explanation {
    pub object: String,
    /// A fixed word for the object's state.
    pub reason: String,
    pub summary: String,
    pub details: Vec<String>,
    pub advice: String,
    pub events: Vec<String>,
}

impl Explanation {
    /// With the usual advice for `reason`.
    pub(crate) fn new(reason: &str, summary: impl Display) -> Self {
        Self {
            reason: reason.to_owned(),
            summary: words::sentence(summary),
            advice: advice::for_reason(reason),
            ..Self::default()
        }
    }

    pub(crate) fn with(mut self, details: impl IntoIterator<Item: Display>) -> Self {
        self.details.extend(details.into_iter().map(words::sentence));
        self
    }

    /// For an object that waits for another, and so has that one's reason and advice.
    fn because(summary: impl Display, cause: Self) -> Self {
        let details = [cause.summary].into_iter().chain(cause.details).collect();
        Self { summary: words::sentence(summary), details, ..cause }
    }
}
