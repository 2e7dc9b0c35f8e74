//! Writes that several loops make for NodeClaims: creating them, reporting on them, and counting their failures.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesOrdered};
use kube::ResourceExt;
use tenon_api::{self as api, Condition, keys};
use tenon_metrics::Counter;
use tenon_model::{NodeClaim, NodePool};
use tenon_policy::{
    brake::{self, Brake},
    machine::set_condition,
};
use tracing::{info, warn};

use crate::{
    Context, Result,
    runtime::events::{Event, Subject},
    topics::HOLDS,
};

static FRUITLESS: Counter = Counter::new("tenon_fruitless_launches", "NodeClaims that served none of their pods");
const CREATIONS_AT_ONCE: usize = 16;

const ATTEMPTS: u32 = 5;

static CREATED: Counter = Counter::new("karpenter_nodeclaims_created", "NodeClaims that Tenon created");

/// Creates NodeClaims, and returns what became of each, in order. `reason` labels the metric.
///
/// They are drawn from `claims` only as their turn comes, so that a large plan never has them all in memory.
pub(crate) async fn create(
    cx: &Context,
    claims: impl IntoIterator<Item = api::NodeClaim>,
    reason: &str,
) -> Vec<Result<String>> {
    let (mut creations, mut outcomes) = (FuturesOrdered::new(), Vec::new());
    for claim in claims {
        creations.push_back(create_one(cx, claim, reason));
        if creations.len() == CREATIONS_AT_ONCE {
            outcomes.extend(creations.next().await);
        }
    }
    outcomes.append(&mut creations.collect().await);
    outcomes
}

async fn create_one(cx: &Context, claim: api::NodeClaim, reason: &str) -> Result<String> {
    let name = claim.name_any();
    let pool = claim.labels().get(keys::NODE_POOL).map_or("", String::as_str);
    let mut attempt = 1;
    while let Err(error) = cx.api.create(&claim).await {
        match error.code() {
            // An earlier attempt went through. The next plan must see it, though the watch may be down.
            Some(409) if attempt > 1 => {
                let created = cx.api.get::<api::NodeClaim>(&name).await?;
                cx.cache.created("NodeClaim", &serde_json::to_string(&created)?);
                break;
            }
            None | Some(429 | 500..) if attempt < ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(200) * attempt).await
            }
            Some(400..=408 | 410..=428) => {
                // The message names the NodeClaim, whose name is new each time.
                let answer = error.status().map(|status| status.message.replace(&name, pool)).unwrap_or_default();
                hold(cx, pool, format!("the API server refuses its NodeClaims: {answer}"));
                return Err(error);
            }
            _ => return Err(error),
        }
        attempt += 1;
    }
    let relaxed = claim.annotations().get(keys::MIN_VALUES_RELAXED).map_or("false", String::as_str);
    cx.metrics.count(&CREATED, &[("reason", reason), ("nodepool", pool), ("min_values_relaxed", relaxed)]);
    cx.stall.moved();
    info!(nodeclaim = name, nodepool = pool, reason, "created");
    Ok(name)
}

/// Sets a condition, and with `warn` publishes its words as an Event too.
pub(crate) async fn report(cx: &Context, claim: &NodeClaim, condition: Condition, warn: bool) -> Result<()> {
    if warn {
        warn_of(cx, claim, &condition);
    }
    let now = cx.now();
    cx.api.edit_claim(claim, |claim| set_condition(claim, condition.clone(), now)).await.map(drop)
}

pub(crate) fn warn_of(cx: &Context, claim: &NodeClaim, condition: &Condition) {
    cx.events.publish(Event::warning(Subject::claim(claim), &condition.reason, &condition.message));
}

/// Publishes an Event on a NodeClaim and on its Node.
pub(crate) fn announce(cx: &Context, claim: &NodeClaim, event: impl Fn(Subject) -> Event) {
    let node = claim.node_name().and_then(|name| Some(Subject::node(cx.cache.snapshot().nodes.get(name)?)));
    for subject in node.into_iter().chain([Subject::claim(claim)]) {
        cx.events.publish(event(subject));
    }
}

/// Counts a fruitless NodeClaim against its pool. One that has initialized counts only against its shapes. If that
/// cannot be written, the pool is held instead, so that it does not launch without a brake.
///
/// Call it before deleting the claim: counting twice does no harm.
pub(crate) async fn strike(cx: &Context, claim: &NodeClaim, reason: &str, cause: &str) {
    let (snapshot, now) = (cx.cache.snapshot(), cx.now());
    let Some(pool) = claim.pool_name().and_then(|name| snapshot.node_pools.get(name)) else { return };
    warn!(nodeclaim = claim.name, nodepool = pool.name, reason, cause, "a launch bore no fruit");
    cx.metrics.count(&FRUITLESS, &[("nodepool", &pool.name), ("reason", reason)]);
    let Some(failure) = brake::failure(&snapshot, pool, claim, reason, cause) else { return };
    let add = |object: &mut api::NodePool| {
        let Ok(pool) = NodePool::try_from(&*object) else { return };
        let mut ledger = Brake::of(&snapshot, &pool, cx.settings.policy.launch_backoff, now).ledger;
        ledger.strike(&failure, now);
        object.annotations_mut().extend(ledger.annotation().map(|text| (keys::BRAKE.to_owned(), text)));
    };
    if let Err(error) = cx.api.edit(&pool.object, add).await {
        hold(cx, &pool.name, format!("a launch failed ({reason}), and that cannot be noted on it: {error}"));
    }
}

fn hold(cx: &Context, pool: &str, cause: String) {
    if let Some(pool) = cx.cache.snapshot().node_pools.get(pool) {
        cx.events.publish(Event::warning(Subject::of(&pool.object), "WriteRefused", &cause));
    }
    cx.holds.lock().hold(pool, cause, cx.now());
    cx.cache.announce(HOLDS);
}
