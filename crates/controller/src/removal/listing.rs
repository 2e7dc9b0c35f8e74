//! EC2's last word on each instance, as far as drift and lapsed reservations turn on it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tenon_cloud::{Instance, instance_id};
use tenon_model::NodeClaim;
use tenon_policy::removal::drift::Attachments;

use crate::{Context, Result};

/// By instance id. A whole fleet has few distinct values, so they are shared.
#[derive(Default)]
pub(super) struct Listing(Mutex<HashMap<String, Arc<Attachments>>>);

impl Listing {
    pub(super) fn of(&self, claim: &NodeClaim) -> Option<Arc<Attachments>> {
        self.0.lock().get(instance_id(claim.provider_id()?)?).cloned()
    }

    pub(super) async fn refresh(self: Arc<Self>, cx: Arc<Context>) -> Result<Duration> {
        let mut distinct = HashSet::new();
        let entry = |instance: Instance| {
            let own = Arc::new(Attachments::from(&instance));
            distinct.insert(Arc::clone(&own));
            (instance.id, distinct.get(&own).cloned().unwrap_or(own))
        };
        let listed = cx.cloud.instances().await?.into_iter().map(entry).collect();
        *self.0.lock() = listed;
        Ok(cx.settings.sweep_interval)
    }

    /// Reads one instance again, and tells whether the listing was right about it.
    pub(super) async fn confirm(&self, cx: &Context, claim: &NodeClaim) -> Result<bool> {
        let id = claim.provider_id().and_then(instance_id).unwrap_or_default();
        let fresh = cx.cloud.instance(id).await?.map(|instance| Arc::new(Attachments::from(&instance)));
        let mut known = self.0.lock();
        let listed = known.remove(id);
        known.extend(fresh.clone().map(|attachments| (id.to_owned(), attachments)));
        Ok(fresh.is_some() && fresh == listed)
    }
}
