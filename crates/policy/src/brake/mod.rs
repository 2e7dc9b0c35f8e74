//! Slows a pool whose launches bear no fruit, and caps what may be staked on an image that has never worked.
//!
//! Failures count against the pool, and against each shape of pod that the node was bought for, so that healthy CPU
//! nodes do not hide a broken GPU image. After a strike one probe node starts at a time; after the second, probes are
//! spaced out. Meanwhile pods fall to other pools. A node that works, or an edit of the pool or class, releases it.

mod holds;
mod ledger;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::INITIALIZED};
use tenon_model::{NodeClaim, NodePool, Snapshot};
use tenon_planner::{Purpose, Throttle};

use crate::{machine::has_been_used, machine::is_starting};

pub use self::{
    holds::Holds,
    ledger::{Failure, Ledger, Strikes},
};

/// Somebody deleted the Node while it started. That says little of the pool, so it never delays the next probe.
pub const NODE_DELETED: &str = "NodeDeleted";
/// The node joined, but cannot run the pods that it was bought for.
pub const PODS_NOT_BOUND: &str = "PodsNotBound";

/// Changes whenever a user edits the pool, its deadlines or its class.
pub fn revision(snapshot: &Snapshot, pool: &NodePool) -> String {
    let class = snapshot.node_classes.get(pool.class_name()).map(|class| &class.object.metadata);
    let class_uid = class.and_then(|class| class.uid.as_deref()?.get(..8)).unwrap_or_default();
    let generations = [pool.object.metadata.generation, class.and_then(|class| class.generation)];
    let [pool_generation, class_generation] = generations.map(Option::unwrap_or_default);
    let deadlines = [keys::LAUNCH_TIMEOUT, keys::REGISTRATION_TIMEOUT, keys::INITIALIZATION_TIMEOUT];
    let deadlines = deadlines.map(|key| pool.annotation(key).unwrap_or_default()).join(",");
    format!("{pool_generation}/{class_uid}/{class_generation}/{}", deadlines.trim_end_matches(','))
}

/// What the NodeClaims that are on their way were bought for.
#[derive(Default)]
struct Starting {
    shapes: BTreeSet<String>,
    /// Their price per hour, by image.
    stakes: BTreeMap<String, f64>,
}

impl Starting {
    fn add(&mut self, purpose: &Purpose) {
        self.shapes.extend(purpose.shapes.iter().cloned());
        *self.stakes.entry(purpose.image.clone()).or_default() += purpose.price;
    }

    fn is_empty(&self) -> bool {
        self.stakes.is_empty()
    }
}

/// A pool's brake at one moment: its stored ledger, brought up to date with its NodeClaims.
pub struct Brake {
    pub ledger: Ledger,
    starting: Starting,
    backoff: Duration,
    now: Timestamp,
}

impl Brake {
    pub fn of(snapshot: &Snapshot, pool: &NodePool, backoff: Duration, now: Timestamp) -> Self {
        let mut ledger = Ledger::read(pool.annotation(keys::BRAKE), revision(snapshot, pool));
        let claims: Vec<_> = claims_of(snapshot, &pool.name).collect();
        let working = claims.iter().filter(|claim| claim.is_initialized());
        ledger.prove(&working.filter_map(|claim| claim.image()).collect());
        ledger.lapse(backoff, now);
        ledger.pool = ledger.pool.take().filter(|strikes| successes(&claims, strikes.last).next().is_none());
        if let Some(earliest) = ledger.shapes.values().map(|strikes| strikes.last).min() {
            let served = served_shapes(snapshot, &claims, earliest);
            ledger.shapes.retain(|shape, strikes| served.get(shape).is_none_or(|at| is_before(*at, strikes.last)));
        }
        let mut starting = Starting::default();
        for claim in claims.iter().filter(|claim| is_starting(claim)) {
            // A node that lacks a GPU waits for it until its deadline. Once that has earned a strike, it is no probe.
            let is_judged = |purpose: &Purpose| claim.node_name().is_some() && ledger.has_found_unfit(purpose);
            Purpose::of(claim).filter(|purpose| !is_judged(purpose)).iter().for_each(|purpose| starting.add(purpose));
        }
        Self { ledger, starting, backoff, now }
    }

    /// What the planner must leave alone. `None` if the pool runs free.
    pub fn throttle(&self) -> Option<Throttle> {
        let held =
            |(shape, strikes): &(&String, &Strikes)| self.is_waiting(strikes) || self.starting.shapes.contains(*shape);
        let held_shapes = self.ledger.shapes.iter().filter(held).filter_map(|(shape, _)| shape.parse().ok());
        let probes = |strikes| u32::from(!self.is_waiting(strikes) && self.starting.is_empty());
        Some(Throttle {
            cause: self.describe()?,
            max_nodes: self.ledger.pool.as_ref().map(probes),
            held_shapes: held_shapes.collect(),
        })
    }

    /// The strikes that weigh most: the pool's, or else those of the shape that has failed most.
    pub fn worst(&self) -> Option<&Strikes> {
        self.ledger.pool.as_ref().or_else(|| self.ledger.shapes.values().max_by_key(|it| (it.rounds, it.last)))
    }

    pub fn is_waiting(&self, strikes: &Strikes) -> bool {
        self.now < strikes.next_round(self.backoff)
    }

    /// Why launches are held back and until when, as a clause about the pool.
    pub fn describe(&self) -> Option<String> {
        let strikes = self.worst()?;
        let rounds = match strikes.rounds {
            1 => "round of launches".to_owned(),
            rounds => format!("{rounds} rounds of launches"),
        };
        let whose = if self.ledger.pool.is_some() { "" } else { " for some shapes of pod" };
        let next = if self.is_waiting(strikes) {
            format!("the next probe node starts at {}", strikes.next_round(self.backoff).strftime("%FT%TZ"))
        } else {
            "one probe node starts at a time".to_owned()
        };
        Some(format!(
            "its last {rounds}{whose} bore no fruit, so {next}; editing the pool or its class releases the brake. \
             Last failure: {}: {}",
            strikes.reason, strikes.cause
        ))
    }

    /// Lets a planned node through, and counts it, unless it would be a second probe or go over the price limit.
    pub fn admit(&mut self, node: &Purpose, price_limit: f64) -> Result<(), Wait> {
        if node
            .shapes
            .iter()
            .any(|shape| self.ledger.shapes.contains_key(shape) && self.starting.shapes.contains(shape))
        {
            return Err(Wait::Probe);
        }
        if !self.ledger.is_proven(&node.image) {
            let unproven = self.starting.stakes.iter().filter(|(image, _)| !self.ledger.is_proven(image));
            let staked: f64 = unproven.map(|(_, price)| price).sum();
            if self.starting.stakes.contains_key(&node.image) && staked + node.price > price_limit {
                return Err(Wait::Proof { image: node.image.clone(), price_limit });
            }
        }
        self.starting.add(node);
        Ok(())
    }
}

/// Why a planned node is not launched yet.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("the last node for such pods bore no fruit, so one probe node starts at a time")]
    Probe,
    #[error(
        "no node has initialized on image {image} yet, and until one has, starting nodes may cost \
         ${price_limit:.2} an hour (UNPROVEN_PRICE_LIMIT)"
    )]
    Proof { image: String, price_limit: f64 },
}

/// The brakes of all pools, by name.
pub fn all(snapshot: &Snapshot, backoff: Duration, now: Timestamp) -> BTreeMap<String, Brake> {
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed());
    pools.map(|pool| (pool.name.clone(), Brake::of(snapshot, pool, backoff, now))).collect()
}

fn claims_of<'a>(snapshot: &'a Snapshot, pool: &'a str) -> impl Iterator<Item = &'a NodeClaim> {
    snapshot.node_claims.values().map(|claim| &**claim).filter(move |claim| claim.pool_name() == Some(pool))
}

/// Conditions keep whole seconds only.
fn is_before(transition: Timestamp, moment: Timestamp) -> bool {
    transition.as_second() < moment.as_second()
}

/// The NodeClaims that have initialized since a moment, and when.
fn successes<'a>(claims: &[&'a NodeClaim], since: Timestamp) -> impl Iterator<Item = (&'a NodeClaim, Timestamp)> {
    claims.iter().filter_map(move |claim| {
        let at = claim.condition(INITIALIZED).filter(|condition| condition.is_true())?.since();
        (!is_before(at, since)).then_some((*claim, at))
    })
}

/// For each shape, when the last node that was bought for it, and that work runs on, initialized.
fn served_shapes(snapshot: &Snapshot, claims: &[&NodeClaim], since: Timestamp) -> HashMap<String, Timestamp> {
    let mut successes: Vec<_> = successes(claims, since).collect();
    successes.retain(|(claim, _)| claim.node_name().is_some_and(|node| has_been_used(snapshot, node)));
    successes.sort_by_key(|(_, at)| *at);
    let shapes = |claim| Purpose::of(claim).map(|purpose| purpose.shapes).unwrap_or_default();
    successes.into_iter().flat_map(|(claim, at)| shapes(claim).into_iter().map(move |shape| (shape, at))).collect()
}

/// What a NodeClaim's failure proves. Nothing, where nodes that were started with it have worked.
pub fn failure(snapshot: &Snapshot, pool: &NodePool, claim: &NodeClaim, reason: &str, cause: &str) -> Option<Failure> {
    let purpose = Purpose::of(claim).filter(|purpose| purpose.revision == revision(snapshot, pool))?;
    let claims: Vec<_> = claims_of(snapshot, &pool.name).collect();
    let served = served_shapes(snapshot, &claims, purpose.planned);
    let shapes: BTreeSet<_> = purpose.shapes.into_iter().filter(|shape| !served.contains_key(shape)).collect();
    let against_pool = successes(&claims, purpose.planned).next().is_none();
    Some(Failure {
        planned: purpose.planned,
        against_pool,
        lengthens_wait: reason != NODE_DELETED,
        shapes,
        reason: reason.to_owned(),
        cause: cause.to_owned(),
    })
}

#[cfg(test)]
mod tests;
