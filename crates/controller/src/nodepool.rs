//! Keeps each NodePool's status, hash and brake current, and adopts the NodeClaims that Karpenter made for it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tenon_api::{self as api, Condition, ConditionStatus, condition::READY, nodepool::LAUNCHES_ALLOWED};
use tenon_model::{Invalid, Machine, NodeClaim, NodePool, Snapshot};
use tenon_policy::{
    lifecycle::Deadlines,
    nodepool::{self, hash, needs_adopting},
};
use tracing::info;

use crate::{
    Context, Result,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
    topics::HOLDS,
};

/// The counts in a busy pool's status are written no more often than this.
const REST: Duration = Duration::from_millis(500);

pub(crate) struct Pools;

#[async_trait]
impl Reconciler for Pools {
    fn name(&self) -> &'static str {
        "nodepool"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodePool", "EC2NodeClass", "NodeClaim", "Node", HOLDS]
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let snapshot = cx.cache.snapshot();
        let (machines, mut is_braking) = (snapshot.machines(), false);
        for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
            let mut wanted = pool.object.clone();
            update(cx, &mut wanted, &snapshot, &machines);
            is_braking |= !wanted.condition(LAUNCHES_ALLOWED).is_some_and(Condition::is_true);
            if wanted != pool.object {
                jobs.start("status", &format!("nodepool/{}", pool.name), write(Arc::clone(cx), Arc::clone(pool)));
            }
            for fault in Deadlines::faults(pool) {
                let event = Event::warning(Subject::of(&pool.object), "InvalidAnnotation", fault);
                cx.events.publish(event.quiet_for(Duration::from_hours(1)));
            }
        }
        for claim in snapshot.node_claims.values().filter(|claim| needs_adopting(claim)) {
            if let Some(pool) = claim.pool_name().and_then(|name| snapshot.node_pools.get(name)) {
                jobs.start("adopt", &claim.name, adopt(Arc::clone(cx), Arc::clone(claim), hash(&pool.object)));
            }
        }
        for (pool, fault) in snapshot.unusable.iter().filter(|(object, _)| object.kind == "NodePool") {
            let name = format!("nodepool/{}", pool.name);
            jobs.start("reject", &name, reject(Arc::clone(cx), pool.name.clone(), fault.clone()));
        }
        // A brake also changes with the time, and with pods, which do not wake this loop.
        Ok(Duration::from_secs(if is_braking { 5 } else { 60 }))
    }
}

async fn write(cx: Arc<Context>, pool: Arc<NodePool>) -> Result<Duration> {
    let change = |object: &mut api::NodePool| {
        let snapshot = cx.cache.snapshot();
        update(&cx, object, &snapshot, &snapshot.machines());
    };
    let written = cx.api.edit(&pool.object, change).await?;
    let failures = written.iter().flat_map(|pool| &pool.status).flat_map(|status| &status.conditions);
    for condition in failures.filter(|it| it.status == ConditionStatus::False && it.type_ != READY) {
        if pool.object.condition(&condition.type_) != Some(condition) {
            cx.events.publish(Event::warning(Subject::of(&pool.object), &condition.reason, &condition.message));
        }
    }
    Ok(REST)
}

/// Tells the owner of a pool that the cache could not take in.
async fn reject(cx: Arc<Context>, name: String, fault: Invalid) -> Result<Duration> {
    match cx.api.update(&name, |pool| nodepool::reject(pool, cx.now())).await {
        Err(crate::Error::Json(_)) => info!(nodepool = name, %fault, "a pool cannot be decoded, so it gets no status"),
        outcome => drop(outcome?),
    }
    Ok(Duration::from_mins(1))
}

async fn adopt(cx: Arc<Context>, claim: Arc<NodeClaim>, hash: String) -> Result<Duration> {
    cx.api.edit_claim(&claim, |claim| nodepool::adopt(claim, &hash, cx.now())).await?;
    info!(nodeclaim = claim.name, "adopted");
    Ok(Duration::from_secs(1))
}

fn update(cx: &Context, pool: &mut api::NodePool, snapshot: &Snapshot, machines: &[Machine]) {
    nodepool::update(pool, snapshot, machines, &cx.holds.lock(), &cx.settings.policy, cx.now());
}
