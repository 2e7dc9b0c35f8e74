//! Keeps each FleetLimit's status current. The planner enforces the limits; this only shows how much of them is in use.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{self as api, Condition, Conditions, fleet_limit::WITHIN_LIMITS};
use tenon_model::{FleetLimit, Resources, Snapshot};
use tenon_planner::{Usage, fleet_usage};

use crate::{
    Context, Result,
    cache::CATALOG,
    runtime::{api::Editable, jobs::Jobs, reconciler::Reconciler},
};

impl Editable for api::FleetLimit {}

pub(crate) struct FleetLimits;

#[async_trait]
impl Reconciler for FleetLimits {
    fn name(&self) -> &'static str {
        "fleetlimit"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["FleetLimit", "NodePool", "NodeClaim", "NodeOverlay", CATALOG]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let snapshot = cx.cache.snapshot();
        if snapshot.fleet_limits.is_empty() {
            return Ok(Duration::from_hours(1));
        }
        let (read, catalog, options) = (Arc::clone(&snapshot), cx.inventory.catalog(), cx.options(&snapshot));
        let usages = cx.clock.compute(move || fleet_usage(&read, &catalog, &options)).await?;
        for (limit, usage) in snapshot.fleet_limits.values().filter_map(|limit| Some((limit, usages.get(&limit.name)?)))
        {
            let status = Some(status(&snapshot, limit, usage, cx.now()));
            if status != limit.object.status {
                let (cx, object) = (Arc::clone(cx), limit.object.clone());
                let show = move |object: &mut api::FleetLimit| object.status.clone_from(&status);
                jobs.start(
                    "status",
                    &limit.name,
                    async move { cx.api.edit(&object, show).await.map(|_| Duration::ZERO) },
                );
            }
        }
        Ok(Duration::from_mins(1))
    }
}

fn status(
    snapshot: &Snapshot,
    limit: &FleetLimit,
    usage: &Usage,
    now: Timestamp,
) -> api::fleet_limit::FleetLimitStatus {
    let passed = limit.limits.iter().filter(|&(name, most)| usage.resources.get(name) > most).map(|(name, most)| {
        format!("{} {name} against {}", Resources::spell(name, usage.resources.get(name)), Resources::spell(name, most))
    });
    let too_dear =
        limit.price.filter(|most| usage.price > *most).map(|most| format!("{} an hour against {most}", usage.price));
    let condition = match passed.chain(too_dear).join(", ").as_str() {
        "" => Condition::met(WITHIN_LIMITS),
        passed => {
            let message =
                format!("the pools hold {passed}; no node is removed for that, and none that adds to it is launched");
            Condition::failed(WITHIN_LIMITS, "LimitExceeded", message)
        }
    };
    let mut status = limit.object.status.clone().unwrap_or_default();
    let pools = snapshot.node_pools.values().filter(|pool| pool.is_managed() && limit.selects(Some(pool)));
    status.node_pools = pools.map(|pool| pool.name.clone()).collect();
    status.resources = usage.resources.to_api();
    status.price_per_hour = Some(format!("{:.3}", usage.price.dollars()));
    status.conditions.set(condition.observed(limit.object.metadata.generation), now);
    status
}
