//! Pools for which the API server refuses a write. That cannot be stored on them, so it is only remembered.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tenon_planner::{Options, Throttle};

use crate::time::after;

const FIRST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Holds(BTreeMap<String, Hold>);

#[derive(Clone, Debug)]
struct Hold {
    cause: String,
    wait: Duration,
    until: Timestamp,
}

impl Holds {
    /// Stops a pool's launches, for twice as long as the last time. `cause` is a clause about the pool.
    pub fn hold(&mut self, pool: &str, cause: String, now: Timestamp) {
        let wait = match self.recent(pool, now) {
            Some(hold) if now < hold.until => return,
            Some(hold) => (hold.wait * 2).min(LONGEST_WAIT),
            None => FIRST_WAIT,
        };
        self.0.insert(pool.to_owned(), Hold { cause, wait, until: after(now, wait) });
    }

    /// Why a pool is held, or was until lately.
    pub fn cause(&self, pool: &str, now: Timestamp) -> Option<&str> {
        self.recent(pool, now).map(|hold| hold.cause.as_str())
    }

    /// Makes the pods of held pools fall to other pools.
    pub fn apply(&self, options: &mut Options, now: Timestamp) {
        for (pool, hold) in self.0.iter().filter(|(_, hold)| now < hold.until) {
            let throttle = Throttle { max_nodes: Some(0), cause: hold.cause.clone(), ..Throttle::default() };
            options.throttles.insert(pool.clone(), throttle);
        }
    }

    fn recent(&self, pool: &str, now: Timestamp) -> Option<&Hold> {
        self.0.get(pool).filter(|hold| now < after(hold.until, LONGEST_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn each_refusal_doubles_the_wait_and_a_quiet_spell_resets_it() {
        let mut holds = Holds::default();
        for (refused, free_again) in [(0, 10), (5, 10), (10, 30), (30, 70), (400, 410)] {
            holds.hold("pool", "why".into(), at(refused));
            let is_held = |second| {
                let mut options = Options::default();
                holds.apply(&mut options, at(second));
                options.throttles.contains_key("pool")
            };
            assert_eq!((is_held(free_again - 1), is_held(free_again)), (true, false), "refused at {refused}");
        }
    }
}
