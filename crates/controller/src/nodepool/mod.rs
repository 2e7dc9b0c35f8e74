//! Keeps each NodePool's status, hash and brake current, and adopts the NodeClaims that Karpenter made for it.

mod hash;
mod validate;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions,
    condition::{AWAITING_RECONCILIATION, READY},
    keys,
    nodepool::{LAUNCHES_ALLOWED, NODE_CLASS_READY, NODE_REGISTRATION_HEALTHY, VALIDATION_SUCCEEDED},
};
use tenon_model::{Invalid, Machine, NodePool, Resources, Snapshot};
use tracing::info;

pub use self::hash::{HASH_VERSION, hash};
use self::{
    hash::{adopt, needs_adopting},
    validate::validate,
};
use crate::{
    Context, Result,
    brake::Brake,
    lifecycle::Deadlines,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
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
        &["NodePool", "EC2NodeClass", "NodeClaim", "Node"]
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, now) = (cx.cache.snapshot(), cx.now());
        let (machines, mut is_braking) = (snapshot.machines(), false);
        for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
            let mut wanted = pool.object.clone();
            update(&mut wanted, &snapshot, &machines, cx.settings.policy.launch_backoff, now);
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
        Ok(Duration::from_secs(if is_braking { 2 } else { 60 }))
    }
}

async fn write(cx: Arc<Context>, pool: Arc<NodePool>) -> Result<Duration> {
    let change = |object: &mut api::NodePool| {
        let snapshot = cx.cache.snapshot();
        update(object, &snapshot, &snapshot.machines(), cx.settings.policy.launch_backoff, cx.now());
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
    let change = |object: &mut api::NodePool| {
        if let Err(fault) = NodePool::try_from(&*object) {
            set_conditions(object, vec![validation(Err(fault))], cx.now());
        }
    };
    match cx.api.update(&name, change).await {
        Err(crate::Error::Json(_)) => info!(nodepool = name, %fault, "a pool cannot be decoded, so it gets no status"),
        outcome => drop(outcome?),
    }
    Ok(Duration::from_mins(1))
}

fn update(object: &mut api::NodePool, snapshot: &Snapshot, machines: &[Machine], backoff: Duration, now: Timestamp) {
    let Ok(pool) = NodePool::try_from(&*object) else { return };
    let brake = Brake::of(snapshot, &pool, backoff, now);
    let annotations = object.annotations_mut();
    annotations.insert(keys::NODE_POOL_HASH.to_owned(), hash(&pool.object));
    annotations.insert(keys::NODE_POOL_HASH_VERSION.to_owned(), HASH_VERSION.to_owned());
    annotations.remove(keys::BRAKE);
    annotations.extend(brake.ledger.annotation().map(|text| (keys::BRAKE.to_owned(), text)));

    let usage = usage(&pool.name, machines);
    let class = snapshot.node_classes.get(pool.class_name());
    let status = object.status.get_or_insert_default();
    status.nodes = usage.get(Resources::NODES);
    status.resources = usage.to_api();
    status.node_class_observed_generation = class.and_then(|class| class.object.metadata.generation);
    let conditions =
        vec![validation(validate(&pool)), class_readiness(snapshot, &pool), registration(&brake), launches(&brake)];
    set_conditions(object, conditions, now);
}

fn set_conditions(pool: &mut api::NodePool, conditions: Vec<Condition>, now: Timestamp) {
    let generation = pool.metadata.generation;
    let stored = &mut pool.status.get_or_insert_default().conditions;
    for condition in conditions {
        stored.set(condition.observed(generation), now);
    }
    stored.roll_up(&[VALIDATION_SUCCEEDED, NODE_CLASS_READY], generation, now);
}

/// Why a pool can launch nothing, as a clause about it. Worked out afresh, since its status may lag.
pub fn obstacle(snapshot: &Snapshot, pool: &NodePool) -> Option<String> {
    let conditions = [validation(validate(pool)), class_readiness(snapshot, pool)];
    conditions.into_iter().find(|condition| !condition.is_true()).map(|it| format!("it is not ready: {}", it.message))
}

fn usage(pool: &str, machines: &[Machine]) -> Resources {
    let mut usage = Resources::default();
    for name in [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::EPHEMERAL_STORAGE, Resources::NODES] {
        usage.set(name, 0);
    }
    for machine in machines.iter().filter(|it| it.label(keys::NODE_POOL) == Some(pool) && !it.is_deleting()) {
        // The estimate stands in for what the Node does not report, such as GPUs that DRA serves.
        let mut capacity = machine.claim.map(|claim| claim.capacity.clone()).unwrap_or_default();
        let reported = machine.node.iter().flat_map(|node| node.capacity.iter());
        reported.filter(|(_, amount)| *amount > 0).for_each(|(name, amount)| capacity.set(name, amount));
        capacity.set(Resources::NODES, 1);
        usage.add(&capacity);
    }
    usage
}

fn validation(outcome: Result<(), Invalid>) -> Condition {
    match outcome {
        Ok(()) => Condition::met(VALIDATION_SUCCEEDED),
        Err(fault) => Condition::failed(VALIDATION_SUCCEEDED, "NodePoolValidationFailed", fault.to_string()),
    }
}

fn class_readiness(snapshot: &Snapshot, pool: &NodePool) -> Condition {
    let about = |state: &str| format!("EC2NodeClass {} {state}", pool.class_name());
    let Some(class) = snapshot.node_classes.get(pool.class_name()).map(|class| &class.object) else {
        let fault = snapshot.unusable.get(&tenon_model::ObjectRef::cluster(keys::NODE_CLASS_KIND, pool.class_name()));
        let state = fault.map_or_else(|| "does not exist".to_owned(), |fault| format!("cannot be read: {fault}"));
        return Condition::failed(NODE_CLASS_READY, "NodeClassNotFound", about(&state));
    };
    if class.metadata.deletion_timestamp.is_some() {
        return Condition::failed(NODE_CLASS_READY, "NodeClassTerminating", about("is being deleted"));
    }
    let conditions = || class.status.iter().flat_map(|status| &status.conditions);
    match conditions().find(|it| it.type_ == READY && it.observed_generation == class.metadata.generation) {
        Some(ready) if ready.is_true() => Condition::met(NODE_CLASS_READY),
        Some(ready) if ready.status == ConditionStatus::False => {
            let is_cause = |it: &&Condition| it.status == ConditionStatus::False && it.reason != "DependenciesNotReady";
            let cause = conditions().filter(|it| it.type_ != READY).find(is_cause).unwrap_or(ready);
            let state = format!("is not ready: {}: {}", cause.reason, cause.message);
            Condition::failed(NODE_CLASS_READY, &ready.reason, about(&state))
        }
        _ => Condition::failed(NODE_CLASS_READY, "NodeClassReadinessUnknown", about("has not been checked yet")),
    }
}

fn registration(brake: &Brake) -> Condition {
    match &brake.ledger.pool {
        Some(strikes) if strikes.rounds >= 2 && strikes.reason != "InitializationTimeout" => {
            Condition::failed(NODE_REGISTRATION_HEALTHY, "RegistrationFailed", &strikes.cause)
        }
        _ if !brake.ledger.proven.is_empty() => Condition::met(NODE_REGISTRATION_HEALTHY),
        _ => Condition::unknown(NODE_REGISTRATION_HEALTHY, AWAITING_RECONCILIATION, "no node has initialized yet"),
    }
}

fn launches(brake: &Brake) -> Condition {
    match brake.worst().zip(brake.describe()) {
        None => Condition::met(LAUNCHES_ALLOWED),
        Some((strikes, why)) if brake.is_waiting(strikes) => Condition::failed(LAUNCHES_ALLOWED, "BackingOff", why),
        Some((_, why)) => Condition::failed(LAUNCHES_ALLOWED, "Probing", why),
    }
}
