//! Whether a pool can launch, what it holds, and which pods it turns away. And the same of its class.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use tenon_api::{
    Condition, ConditionStatus, condition::READY, nodeclaim::DISRUPTION_REASON, nodepool::LAUNCHES_ALLOWED,
};
use tenon_model::{NodeClass, NodePool, Resources};
use tenon_policy::{brake::Brake, nodepool, removal::judge::Ruling};

use super::{Explanation, View, advice};
use crate::output::words;

pub(crate) fn explain(view: &View<'_>, pool: &NodePool) -> Explanation {
    if !pool.is_managed() {
        return Explanation::new("NotManaged", "its node class is of another provider, so Tenon leaves it alone");
    }
    let brake = Brake::of(view.snapshot, pool, view.settings.launch_backoff, view.now);
    let state = match (nodepool::obstacle(view.snapshot, pool), brake.describe()) {
        (Some(cause), _) => Explanation::new("NotReady", cause),
        (None, Some(cause)) => Explanation {
            advice: "Fix that cause. Any edit of the pool or its class then lifts the hold.".to_owned(),
            ..Explanation::new("LaunchesHeld", format!("its launches are held back: {cause}"))
        },
        // Only the controller knows of writes that the API server has refused.
        (None, None) => match pool.object.condition(LAUNCHES_ALLOWED).filter(|it| it.reason == "WriteRefused") {
            Some(held) => Explanation::new(&held.reason, format!("its launches are held back: {}", held.message)),
            None => Explanation::new("Ready", "it can launch nodes"),
        },
    };

    let decision = view.decide(view.snapshot);
    let own = |name: &str| name == pool.name;
    let warnings = decision.plan.warnings.iter().filter(|it| it.object.kind == "NodePool" && own(&it.object.name));
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for unplaced in decision.plan.unplaced.iter().filter(|it| it.refusal.pool.as_deref().is_some_and(own)) {
        refused.entry(unplaced.refusal.blocker.to_string()).or_default().push(&unplaced.pod);
    }
    let refused = refused.into_iter().map(|(cause, pods)| format!("it cannot run {}: {cause}", words::pods(pods)));
    let refusal = decision.plan.unplaced.iter().find(|it| it.refusal.pool.as_deref().is_some_and(own));
    let state = match refusal.filter(|_| state.reason == "Ready") {
        Some(unplaced) => Explanation { advice: advice::for_reason(unplaced.refusal.reason()), ..state },
        None => state,
    };
    let deferred = decision.deferred.iter().find(|(node, _)| own(&node.pool));
    state
        .with([size(view, pool)])
        .with(Rollout::of(view, &pool.name))
        .with(limits(pool))
        .with(deferred.map(|(_, wait)| format!("further nodes wait: {wait}")))
        .with(refused)
        .with(warnings.map(|warning| &warning.message))
}

fn size(view: &View<'_>, pool: &NodePool) -> String {
    let claims = || view.snapshot.node_claims.values().filter(|claim| claim.pool_name() == Some(&pool.name));
    let leaving = claims().filter(|claim| claim.deletion().is_some()).count();
    let starting = claims().filter(|claim| claim.deletion().is_none() && !claim.is_initialized()).count();
    let wanted = pool.object.spec.replicas.map(|replicas| format!(", and keeps {replicas}")).unwrap_or_default();
    format!("it has {} ({starting} starting, {leaving} leaving){wanted}", words::counted(claims().count(), "node"))
}

fn limits(pool: &NodePool) -> Option<String> {
    let used = Resources::from_api("", pool.object.status.as_ref().map(|status| &status.resources)).unwrap_or_default();
    let share = |(name, limit)| {
        format!("{} of {} {name}", Resources::spell(name, used.get(name)), Resources::spell(name, limit))
    };
    let shares: Vec<_> = pool.limits.iter().map(share).collect();
    (!shares.is_empty()).then(|| format!("of its limits it uses {}", shares.join(", ")))
}

/// How far the replacement of a pool's drifted nodes has come.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rollout {
    up_to_date: usize,
    /// The next two count among these.
    drifted: usize,
    being_replaced: usize,
    held: usize,
}

impl Rollout {
    /// `None` if no node has drifted.
    pub(crate) fn of(view: &View<'_>, pool: &str) -> Option<Self> {
        let (assessment, mut rollout) = (view.assessment(), Self::default());
        let claims = view.snapshot.node_claims.values();
        for claim in claims.filter(|claim| claim.pool_name() == Some(pool) && claim.deletion().is_none()) {
            let (has_drifted, is_moving) = (assessment.drift.contains_key(&claim.name), claim.is(DISRUPTION_REASON));
            let is_held = matches!(assessment.rulings.get(&claim.name), Some(Ruling::Stay(..) | Ruling::Wait { .. }));
            rollout.up_to_date += usize::from(!has_drifted);
            rollout.drifted += usize::from(has_drifted);
            rollout.being_replaced += usize::from(has_drifted && is_moving);
            rollout.held += usize::from(has_drifted && is_held && !is_moving);
        }
        Some(rollout).filter(|rollout| rollout.drifted > 0)
    }
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { up_to_date, drifted, being_replaced, held } = self;
        let all = words::counted(up_to_date + drifted, "node");
        write!(
            f,
            "rollout: {up_to_date} of {all} up to date, {being_replaced} being replaced, {held} held by protections"
        )
    }
}

pub(crate) fn explain_class(view: &View<'_>, class: &NodeClass) -> Explanation {
    let status = class.object.status.clone().unwrap_or_default();
    let current = || status.conditions.iter().filter(|it| it.observed_generation == class.object.metadata.generation);
    let is_cause = |it: &&Condition| {
        it.status == ConditionStatus::False && it.type_ != READY && it.reason != "DependenciesNotReady"
    };
    let state = match (current().find(is_cause), current().any(|it| it.type_ == READY && it.is_true())) {
        (Some(fault), _) => Explanation {
            advice: advice::for_reason("NotReady"),
            ..Explanation::new(&fault.reason, format!("it is not ready: {}", fault.message))
        },
        (None, true) => Explanation::new("Ready", "it can launch nodes"),
        (None, false) => Explanation::new("LaunchPending", "the controller has not checked it since its last edit"),
    };
    let listed = |what: &str, names: Vec<&str>| (!names.is_empty()).then(|| format!("{what} {}", names.join(", ")));
    let pools = view.snapshot.node_pools.values().filter(|pool| pool.class_name() == class.name);
    state
        .with(listed("it is the class of NodePool", pools.map(|pool| &*pool.name).collect()))
        .with(listed("it selects the images", status.amis.iter().map(|image| &*image.id).collect()))
        .with(listed("it selects the subnets", status.subnets.iter().map(|subnet| &*subnet.id).collect()))
        .with(listed("it selects the reservations", status.capacity_reservations.iter().map(|it| &*it.id).collect()))
}
