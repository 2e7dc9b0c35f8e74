//! Bounds how many jobs of one step run at once.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    time::Duration,
};

use itertools::Itertools;
use tokio::time::Instant;

/// More would only wait for a rate limit, each with its requests in memory and its view of the cluster going stale.
pub(super) const WIDTH: usize = 64;

/// An object that is turned away keeps its place in line for as long as each pass asks for it again.
#[derive(Default)]
pub(super) struct Lane {
    running: usize,
    waiting: HashMap<String, Waiter>,
    /// The first in line, for whom the free places are kept during this pass.
    called: HashSet<String>,
}

struct Waiter {
    since: Instant,
    has_asked: bool,
}

impl Lane {
    pub(super) fn begin_pass(&mut self) {
        self.waiting.retain(|_, waiter| take(&mut waiter.has_asked));
        let line = self.waiting.iter().map(|(object, waiter)| (waiter.since, object));
        self.called = line.k_smallest(WIDTH - self.running).map(|(_, object)| object.clone()).collect();
    }

    /// How long the object has waited, if it may start now.
    pub(super) fn enter(&mut self, object: &str, now: Instant) -> Option<Duration> {
        if self.called.remove(object) || self.room() > 0 {
            self.running += 1;
            return Some(self.waiting.remove(object).map_or(Duration::ZERO, |waiter| now - waiter.since));
        }
        self.waiting.entry(object.to_owned()).or_insert(Waiter { since: now, has_asked: true }).has_asked = true;
        None
    }

    pub(super) fn leave(&mut self) {
        self.running -= 1;
    }

    /// The places that a newcomer can have.
    pub(super) fn room(&self) -> usize {
        WIDTH - self.running - self.called.len()
    }

    pub(super) fn depth(&self) -> usize {
        self.waiting.len()
    }

    /// A place was kept for an object that no longer wanted it, and others wait.
    pub(super) fn is_underused(&self) -> bool {
        self.running < WIDTH && self.waiting.values().any(|waiter| waiter.has_asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(lane: &mut Lane, objects: impl Iterator<Item = usize>, now: Instant) -> Vec<usize> {
        lane.begin_pass();
        objects.filter(|number| lane.enter(&format!("{number:04}"), now).is_some()).collect()
    }

    #[test]
    fn objects_that_always_ask_first_cannot_starve_the_rest() {
        let (mut lane, start, mut served) = (Lane::default(), Instant::now(), Vec::new());
        for second in 0..3 {
            let started = pass(&mut lane, 0..3 * WIDTH, start + Duration::from_secs(second));
            started.iter().for_each(|_| lane.leave());
            served.extend(started);
        }
        assert_eq!(served, Vec::from_iter(0..3 * WIDTH));
    }

    #[test]
    fn a_place_that_is_not_taken_up_goes_to_the_next_in_line() {
        let (mut lane, now) = (Lane::default(), Instant::now());
        pass(&mut lane, 0..WIDTH + 2, now);
        assert_eq!((lane.depth(), lane.is_underused()), (2, false));
        lane.leave();
        let last = || std::iter::once(WIDTH + 1);
        assert!(pass(&mut lane, last(), now).is_empty() && lane.is_underused());
        assert_eq!(pass(&mut lane, last(), now), [WIDTH + 1]);
        assert_eq!(lane.depth(), 0);
    }
}
