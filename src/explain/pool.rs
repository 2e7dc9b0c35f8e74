//! Whether a pool can launch, what it holds, and which pods it turns away.

use std::collections::BTreeMap;

use tenon_model::{NodePool, Resources};
use tenon_policy::{brake::Brake, nodepool};

use super::{Explanation, View};
use crate::output::words;

pub(super) fn explain(view: &View<'_>, pool: &NodePool) -> Explanation {
    if !pool.is_managed() {
        return Explanation::new("NotManaged", "its node class is of another provider, so Tenon leaves it alone");
    }
    let brake = Brake::of(view.snapshot, pool, view.settings.launch_backoff, view.now);
    let state = match (nodepool::obstacle(view.snapshot, pool), brake.describe()) {
        (Some(cause), _) => Explanation::new("NotReady", cause),
        (None, Some(cause)) => Explanation {
            advice: Some("Mend that cause. Any edit of the pool or its class then lifts the hold.".to_owned()),
            ..Explanation::new("LaunchesHeld", format!("its launches are held back: {cause}"))
        },
        (None, None) => Explanation::new("Ready", "it can launch nodes"),
    };

    let decision = view.decide(view.snapshot);
    let own = |name: &str| name == pool.name;
    let warnings = decision.plan.warnings.iter().filter(|it| it.object.kind == "NodePool" && own(&it.object.name));
    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for unplaced in decision.plan.unplaced.iter().filter(|it| it.refusal.pool.as_deref().is_some_and(own)) {
        refused.entry(unplaced.refusal.blocker.to_string()).or_default().push(&unplaced.pod);
    }
    let refused = refused.into_iter().map(|(cause, pods)| format!("it cannot run {}: {cause}", words::pods(pods)));
    let deferred = decision.deferred.iter().find(|(node, _)| own(&node.pool));
    state
        .with([size(view, pool)])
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
