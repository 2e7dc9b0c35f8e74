//! Everything outside the controller, and the agenda by which it moves.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use rand::{SeedableRng, rngs::StdRng};

use crate::{api::Store, audit::Audit, cluster::Index, ec2::Ec2, fault::Fault, history::History, log::Log};

/// How long a built-in controller takes to act on a change.
const REACTION: Duration = Duration::from_millis(10);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

pub const fn hours(count: u64) -> Duration {
    Duration::from_hours(count)
}

pub const fn days(count: u64) -> Duration {
    hours(24 * count)
}

pub(crate) fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// A look at one object, by its key. Each does what is due and nothing else, so an extra one is harmless.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Machine(String),
    Node(String),
    Daemons(String),
    Orphans(String),
    Pod(String),
    Claims(String),
    /// With the workload's collection.
    Workload(String, String),
    Budget(String),
    /// The dependents of the deleted object with this UID.
    Collect(String),
    Schedule,
}

pub(crate) struct World {
    pub now: Timestamp,
    pub rng: StdRng,
    pub store: Store,
    pub index: Index,
    pub ec2: Ec2,
    pub faults: Vec<Fault>,
    pub history: History,
    pub audit: Audit,
    pub log: Log,
    /// Counts the controller's deaths. Calls from an earlier life never arrive.
    pub life: u32,
    /// Whether the change that is being made is the controller's.
    pub controller_acts: bool,
    agenda: BTreeSet<(Timestamp, Task)>,
}

impl World {
    pub(crate) fn new(now: Timestamp, seed: u64, ec2: Ec2, log: Log) -> Self {
        Self {
            now,
            rng: StdRng::seed_from_u64(seed),
            store: Store::default(),
            index: Index::default(),
            ec2,
            faults: Vec::new(),
            history: History::default(),
            audit: Audit::default(),
            log,
            life: 0,
            controller_acts: false,
            agenda: BTreeSet::new(),
        }
    }

    pub(crate) fn note(&self, line: std::fmt::Arguments<'_>) {
        self.log.add(self.now, line);
    }

    pub(crate) fn soon(&mut self, task: Task) {
        self.agenda.insert((self.now + REACTION, task));
    }

    /// Whether `time` has come. If it has not, `task` runs again when it does.
    pub(crate) fn has_come(&mut self, time: Timestamp, task: &Task) -> bool {
        if time > self.now {
            self.agenda.insert((time, task.clone()));
        }
        time <= self.now
    }

    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.agenda.first().map(|(time, _)| *time)
    }

    /// Moves the clock on, doing each task at its time.
    pub(crate) fn catch_up(&mut self, now: Timestamp) {
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((due, task)) = self.agenda.pop_first()
        {
            self.now = due;
            match &task {
                Task::Machine(id) => self.run_machine(id),
                Task::Node(name) => self.watch_over_node(name),
                Task::Daemons(node) => self.place_daemons(node),
                Task::Orphans(node) => self.collect_pods_of(node),
                Task::Pod(key) => self.run_pod(key),
                Task::Claims(pod) => self.make_claims(pod),
                Task::Workload(collection, key) => self.keep_workload(collection, key),
                Task::Budget(key) => self.count_budget(key),
                Task::Collect(uid) => self.collect_dependents(uid),
                Task::Schedule => self.schedule(),
            }
        }
        self.now = now;
    }
}
