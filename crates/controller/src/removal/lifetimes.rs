//! Stores on each pool how long its pods have lived.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_model::{NodePool, Snapshot};
use tenon_planner::disruption::{Lifetime, Lifetimes};
use tenon_policy::{removal::activity::Activity, time::whole_seconds};

use crate::{Context, Result, runtime::jobs::Jobs};

const STEP: &str = "lifetimes";
/// A pool is written no more often than this.
const REST: Duration = Duration::from_mins(10);

/// Those of a write that fails are lost, which only makes the pool's pods seem a little longer-lived.
pub(super) fn start(cx: &Arc<Context>, jobs: &mut Jobs, snapshot: &Snapshot, activity: &mut Activity) {
    for pool in snapshot.node_pools.values() {
        let key = format!("nodepool/{}", pool.name);
        if jobs.is_free(STEP, &key)
            && jobs.room(STEP) > 0
            && let Some(lifetimes) = activity.lifetimes.remove(&pool.name)
        {
            jobs.start(STEP, &key, store(Arc::clone(cx), Arc::clone(pool), lifetimes));
        }
    }
}

async fn store(cx: Arc<Context>, pool: Arc<NodePool>, lifetimes: Vec<Lifetime>) -> Result<Duration> {
    let now = cx.now();
    let mut record = Lifetimes::of(&pool).unwrap_or_else(|| Lifetimes::new(whole_seconds(now)));
    record.add(&lifetimes, now);
    let note = |object: &mut api::NodePool| {
        object.annotations_mut().extend(record.encode().map(|text| (keys::LIFETIMES.to_owned(), text)));
    };
    cx.api.edit(&pool.object, note).await.map(|_| REST)
}
