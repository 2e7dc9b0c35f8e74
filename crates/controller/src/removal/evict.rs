//! Takes pods off a node.

use futures::future::join_all;
use itertools::Itertools;
use tenon_metrics::Counter;
use tenon_policy::removal::drain::Drain;

use super::permit::PERMIT;
use crate::{
    Context,
    runtime::events::{Event, Subject},
};

static EVICTIONS: Counter = Counter::new("karpenter_pods_eviction_requests", "Evictions asked for, by response code");

/// Evicts and deletes what is due. Returns a clause for each pod that stays.
pub(super) async fn evict(cx: &Context, drain: &Drain<'_>, why: &str) -> Vec<String> {
    let evictions = drain.evict.iter().map(|pod| async move {
        let outcome = cx.api.evict(PERMIT, &pod.key, &pod.uid).await;
        let code = outcome.as_ref().map_or_else(|error| error.code().unwrap_or(0), |()| 200);
        cx.metrics.count(&EVICTIONS, &[("code", &code.to_string())]);
        let Err(error) = outcome else {
            cx.events.publish(Event::normal(Subject::pod(pod), "Evicted", format!("evicted, because {why}")));
            return None;
        };
        let snapshot = cx.cache.snapshot();
        let budgets = snapshot.budgets_of(pod).map(|(key, _)| key).join(" and ");
        let is_held = error.is_held_by_budget() && !budgets.is_empty();
        Some(if is_held {
            format!("pod {} is held by PodDisruptionBudget {budgets}", pod.key)
        } else {
            error.to_string()
        })
    });
    let deletions = drain.delete.iter().map(|(pod, grace)| async move {
        let outcome = cx.api.delete_pod(PERMIT, &pod.key, &pod.uid, *grace).await;
        let message = "deleted, because its node's terminationGracePeriod, or AWS's notice, is running out";
        outcome.map(|()| cx.events.publish(Event::normal(Subject::pod(pod), "Disrupted", message))).err()
    });
    let (evicted, deleted) = tokio::join!(join_all(evictions), join_all(deletions));
    evicted.into_iter().flatten().chain(deleted.into_iter().flatten().map(|error| error.to_string())).collect()
}
