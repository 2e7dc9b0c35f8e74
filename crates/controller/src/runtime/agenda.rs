//! The machines that a loop must look at: those that have changed, and those that it asked to see again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tenon_model::{Machine, Snapshot};
use tokio::time::Instant;

use crate::cache::{Cache, Feed, Scope};

/// All are looked at this often, in case a decision turns on something that no topic announces.
const ROUND: Duration = Duration::from_mins(5);

pub(crate) struct Agenda {
    changes: Arc<Feed>,
    /// Those for the next pass, whenever that comes.
    kept: Scope,
    /// Those for a set time.
    alarms: HashMap<String, Instant>,
    next_round: Instant,
}

impl Agenda {
    pub(crate) fn new(cache: &Cache, topics: &'static [&'static str]) -> Self {
        Self { changes: cache.follow(topics), kept: Scope::none(), alarms: HashMap::new(), next_round: Instant::now() }
    }

    /// Begins a pass. What it returns is struck off.
    pub(crate) fn take(&mut self, cache: &Cache) -> (Scope, Arc<Snapshot>) {
        let (mut scope, now) = (self.changes.take(), Instant::now());
        scope.widen(&std::mem::replace(&mut self.kept, Scope::none()));
        for (name, _) in self.alarms.extract_if(|_, due| *due <= now) {
            scope.add([&*name]);
        }
        if scope == Scope::All || self.next_round <= now {
            (scope, self.next_round) = (Scope::All, now + ROUND);
        }
        (scope, cache.snapshot())
    }

    /// Puts a machine up for the next pass, without asking for one.
    pub(crate) fn keep(&mut self, name: &str) {
        self.kept.add([name]);
    }

    pub(crate) fn keep_all(&mut self) {
        self.kept = Scope::All;
    }

    /// Asks for a pass over a machine, in place of any that was asked for before.
    pub(crate) fn set_alarm(&mut self, name: &str, wait: Option<Duration>) {
        match wait {
            Some(wait) => self.alarms.insert(name.to_owned(), Instant::now() + wait.min(ROUND)),
            None => self.alarms.remove(name),
        };
    }

    /// The longest that the next pass may wait.
    pub(crate) fn wait(&self) -> Duration {
        self.alarms.values().copied().fold(self.next_round, Instant::min).saturating_duration_since(Instant::now())
    }
}

impl Scope {
    pub(crate) fn machines<'a>(&self, snapshot: &'a Snapshot) -> Vec<Machine<'a>> {
        match self {
            Self::All => snapshot.machines(),
            Self::Only(names) => snapshot.machines_named(names),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_machine_comes_up_once_for_each_time_that_it_is_asked_for_and_all_come_up_each_round() {
        let (cache, second) = (Cache::default(), Duration::from_secs(1));
        let only = |name: &str| Scope::Only([name.to_owned()].into());
        let mut agenda = Agenda::new(&cache, &["Node"]);
        assert_eq!(agenda.take(&cache).0, Scope::All);
        agenda.keep("kept");
        agenda.set_alarm("timed", Some(9 * second));
        agenda.set_alarm("called off", Some(second));
        agenda.set_alarm("called off", None);
        assert_eq!((agenda.take(&cache).0, agenda.wait()), (only("kept"), 9 * second));
        tokio::time::advance(agenda.wait()).await;
        assert_eq!(agenda.take(&cache).0, only("timed"));
        cache.observe("Node", r#"{"metadata": {"name": "changed"}}"#);
        assert_eq!([(); 2].map(|()| agenda.take(&cache).0), [only("changed"), Scope::none()]);
        tokio::time::advance(agenda.wait()).await;
        assert_eq!((agenda.take(&cache).0, agenda.wait()), (Scope::All, ROUND));
    }
}
