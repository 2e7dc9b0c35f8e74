//! Tells what a search for moves has found, in Events and metrics.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tenon_api::nodeclaim::{CONSOLIDATABLE, DRIFTED};
use tenon_metrics::{Gauge, Histogram, owned};
use tenon_model::{NodeClaim, Snapshot};
use tenon_planner::{
    Options,
    disruption::{Allowances, Decision, Reason, Stay, allowances},
};
use tenon_policy::{machine::work_on, removal::record::Motive, time::elapsed};

use crate::{
    Context,
    claims::announce,
    runtime::events::{Event, Subject},
};

/// Long, so that a cluster at rest writes nothing. `tenon explain` tells at any time.
pub(super) const QUIET: Duration = Duration::from_hours(12);
const REASONS: [Reason; 3] = [Reason::Empty, Reason::Underutilized, Reason::Drifted];

static ALLOWED: Gauge = Gauge::new("karpenter_nodepools_allowed_disruptions", "Nodes that a pool's budgets let go now");
static ELIGIBLE: Gauge = Gauge::new("karpenter_voluntary_disruption_eligible_nodes", "Nodes that a search looks at");
static SEARCH: Histogram = Histogram::seconds(
    "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
    "Time that a search for moves took",
);

pub(super) fn decision(cx: &Context, snapshot: &Snapshot, decision: &Decision, options: &Options, started: Timestamp) {
    cx.metrics.time(&SEARCH, &[("reason", "all"), ("consolidation_type", "")], elapsed(started, cx.now()));
    let mut stuck_pools = BTreeSet::new();
    for (claim, stay) in decision.stays.iter().filter_map(|(name, stay)| Some((snapshot.node_claims.get(name)?, stay)))
    {
        let is_stranded = claim.is(DRIFTED) && matches!(stay, Stay::Stranded { .. });
        let is_blocked = matches!(stay, Stay::Annotated | Stay::Protected { .. } | Stay::Budget(_));
        if is_stranded || (is_blocked && (claim.is(DRIFTED) || claim.is(CONSOLIDATABLE))) {
            announce(cx, claim, |subject| {
                Event::normal(subject, "DisruptionBlocked", stay.to_string()).quiet_for(QUIET)
            });
        }
        stuck_pools.extend(claim.pool_name().filter(|_| is_stranded));
    }
    let stopped = |pool| Some(&options.throttles.get(pool).filter(|throttle| throttle.max_nodes == Some(0))?.cause);
    for (pool, cause) in stuck_pools.into_iter().filter_map(|name| snapshot.node_pools.get(name).zip(stopped(name))) {
        let message = format!("its drifted nodes stay, and nothing is launched to replace them, as {cause}");
        cx.events.publish(
            Event::warning(Subject::of(&pool.object), "RolloutStopped", message).quiet_for(Duration::from_mins(15)),
        );
    }
    measure(cx, snapshot, started);
}

fn measure(cx: &Context, snapshot: &Snapshot, now: Timestamp) {
    let allowances = allowances(snapshot, now);
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed());
    let allowed = pools.flat_map(|pool| {
        Allowances::REASONS.map(|reason| {
            let labels = owned(&[("nodepool", &pool.name), ("reason", &format!("{reason:?}"))]);
            (labels, allowances.left(&pool.name, reason).min(i32::MAX as usize) as f64)
        })
    });
    cx.metrics.replace(&ALLOWED, allowed);

    let reason_for = |claim: &NodeClaim| {
        let is_empty = || work_on(snapshot, claim.node_name().unwrap_or_default()).next().is_none();
        let unused = claim.is(CONSOLIDATABLE).then(|| if is_empty() { Reason::Empty } else { Reason::Underutilized });
        claim.is(DRIFTED).then_some(Reason::Drifted).or(unused)
    };
    let staying = snapshot.node_claims.values().filter(|claim| claim.is_managed() && claim.deletion().is_none());
    let eligible: Vec<_> = staying.filter_map(|claim| reason_for(claim)).collect();
    for reason in REASONS {
        let count = eligible.iter().filter(|own| **own == reason).count();
        cx.metrics.set(&ELIGIBLE, &[("reason", Motive::from(reason).label())], count as f64);
    }
}
