//! What a NodePool's status says, and whether it can launch.

mod hash;
mod validate;

use jiff::Timestamp;
use kube::ResourceExt;
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions,
    condition::{AWAITING_RECONCILIATION, READY},
    keys,
    nodepool::{LAUNCHES_ALLOWED, NODE_CLASS_READY, NODE_REGISTRATION_HEALTHY, PRICE_PER_HOUR, VALIDATION_SUCCEEDED},
};
use tenon_model::{Invalid, Machine, NodePool, Price, Resources, Snapshot};

pub use self::hash::{HASH_VERSION, adopt, hash, needs_adopting};
use self::validate::validate;
use crate::{
    Settings,
    brake::{Brake, Holds},
};

/// Brings a pool's annotations and status up to date.
pub fn update(
    object: &mut api::NodePool,
    snapshot: &Snapshot,
    machines: &[Machine],
    holds: &Holds,
    settings: &Settings,
    now: Timestamp,
) {
    let Ok(pool) = NodePool::try_from(&*object) else { return };
    let brake = Brake::of(snapshot, &pool, settings.launch_backoff, now);
    let annotations = object.annotations_mut();
    annotations.insert(keys::NODE_POOL_HASH.to_owned(), hash(&pool.object));
    annotations.insert(keys::NODE_POOL_HASH_VERSION.to_owned(), HASH_VERSION.to_owned());
    annotations.remove(keys::BRAKE);
    annotations.extend(brake.ledger.annotation().map(|text| (keys::BRAKE.to_owned(), text)));
    annotations.insert(PRICE_PER_HOUR.to_owned(), format!("{:.3}", price(&pool.name, machines).dollars()));

    let usage = usage(&pool.name, machines);
    let class = snapshot.node_classes.get(pool.class_name());
    let status = object.status.get_or_insert_default();
    status.nodes = usage.get(Resources::NODES);
    status.resources = usage.to_api();
    status.node_class_observed_generation = class.and_then(|class| class.object.metadata.generation);
    let conditions = vec![
        validation(validate(&pool)),
        class_readiness(snapshot, &pool),
        registration(&brake),
        launches(&brake, holds.cause(&pool.name, now)),
    ];
    set_conditions(object, conditions, now);
}

/// Says on a pool why it cannot be read, if it cannot.
pub fn reject(object: &mut api::NodePool, now: Timestamp) {
    if let Err(fault) = NodePool::try_from(&*object) {
        set_conditions(object, vec![validation(Err(fault))], now);
    }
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

/// The sum of what its NodeClaims say, so that the two columns agree.
fn price(pool: &str, machines: &[Machine]) -> Price {
    let claims = machines.iter().filter_map(|it| it.claim).filter(|claim| claim.pool_name() == Some(pool));
    claims.filter_map(|claim| claim.annotation(PRICE_PER_HOUR)?.parse().ok()).map(Price::from_dollars).sum()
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

fn launches(brake: &Brake, hold: Option<&str>) -> Condition {
    if let Some(cause) = hold {
        return Condition::failed(LAUNCHES_ALLOWED, "WriteRefused", cause);
    }
    match brake.worst().zip(brake.describe()) {
        None => Condition::met(LAUNCHES_ALLOWED),
        Some((strikes, why)) if brake.is_waiting(strikes) => Condition::failed(LAUNCHES_ALLOWED, "BackingOff", why),
        Some((_, why)) => Condition::failed(LAUNCHES_ALLOWED, "Probing", why),
    }
}
