//! How long each stage of a node's start may take.

use std::time::Duration;

use tenon_api::{duration, keys};
use tenon_model::{NodeClaim, NodePool, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlines {
    pub launch: Duration,
    pub registration: Duration,
    pub initialization: Duration,
}

impl Deadlines {
    /// The pool's annotations are read each time, so an edit reaches the nodes that are already starting.
    pub fn of(snapshot: &Snapshot, claim: &NodeClaim) -> Self {
        let pool = claim.pool_name().and_then(|name| snapshot.node_pools.get(name));
        let read = |key, minutes| {
            let text = pool.and_then(|pool| pool.annotation(key)).or_else(|| claim.annotation(key));
            text.and_then(parse).unwrap_or(Duration::from_mins(minutes))
        };
        Self {
            launch: read(keys::LAUNCH_TIMEOUT, 5),
            registration: read(keys::REGISTRATION_TIMEOUT, 15),
            initialization: read(keys::INITIALIZATION_TIMEOUT, 15),
        }
    }

    /// A sentence for each of a pool's deadlines that cannot be read.
    pub fn faults(pool: &NodePool) -> impl Iterator<Item = String> {
        [keys::LAUNCH_TIMEOUT, keys::REGISTRATION_TIMEOUT, keys::INITIALIZATION_TIMEOUT].into_iter().filter_map(|key| {
            let text = pool.annotation(key).filter(|text| parse(text).is_none())?;
            Some(format!("{key}: {text:?} is not a positive duration such as 10m, so the default applies"))
        })
    }

    /// How long a stage may go on before that is worth a warning. Healthy nodes are mostly through by then.
    pub fn patience(deadline: Duration) -> Duration {
        (deadline / 4).min(Duration::from_mins(2))
    }
}

fn parse(text: &str) -> Option<Duration> {
    duration::parse(text).ok().filter(|duration| !duration.is_zero())
}
