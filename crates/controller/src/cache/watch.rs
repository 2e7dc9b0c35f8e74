//! Paged lists and watches.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::try_join_all};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
    runtime::watcher::{self, Event, watcher},
};
use tenon_model::Snapshot;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    Cache, Origin,
    kinds::{self, Kind},
    raw::Raw,
};
use crate::{Error, Result};

const PAGE_SIZE: u32 = 500;
const PAGE_TIMEOUT: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(1);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// How soon a CRD that is installed later is noticed.
const REDISCOVERY: Duration = Duration::from_secs(15);

/// Reads the cluster once, with nothing but `list`. Kinds that it does not serve are left empty.
pub async fn load(client: &Client) -> Result<Snapshot> {
    let cache = Cache::default();
    let lists = kinds::ALL.iter().map(|kind| {
        let cache = &cache;
        list(client, kind, move |raw| cache.put(kind, &raw.identity, raw.json.get(), Origin::Watch))
    });
    try_join_all(lists).await?;
    Ok(Arc::unwrap_or_clone(cache.state.into_inner().snapshot))
}

/// Every object of a kind as JSON, from the API server. `None` if the kind is not served.
pub(crate) async fn list_json(client: &Client, kind: &str) -> Result<Option<Vec<String>>> {
    let (Some(kind), mut objects) = (kinds::named(kind), Vec::new()) else { return Ok(None) };
    let served = list(client, kind, |raw| objects.push(raw.json.get().to_owned())).await?;
    Ok(served.then_some(objects))
}

/// Tells whether the kind is served.
async fn list(client: &Client, kind: &Kind, mut each: impl FnMut(Raw)) -> Result<bool> {
    'versions: for resource in kind.resources() {
        let api = Api::<Raw>::all_with(client.clone(), &resource);
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let page = match timeout(PAGE_TIMEOUT, api.list(&params)).await {
                Ok(Ok(page)) => page,
                Ok(Err(error)) if is_not_found(&error) => continue 'versions,
                Ok(Err(error)) => return Err(Error::kubernetes("list", &resource.plural, error)),
                Err(_) => return Err(Error::Timeout { verb: "list", object: resource.plural }),
            };
            page.items.into_iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Starts a watch on every kind. They end with `tasks`.
pub(crate) fn watch_all(client: &Client, cache: &Arc<Cache>, tasks: &mut JoinSet<()>) {
    for kind in kinds::ALL {
        tasks.spawn(follow(client.clone(), Arc::clone(cache), kind));
    }
}

async fn follow(client: Client, cache: Arc<Cache>, kind: &'static Kind) {
    let mut known_absent = false;
    loop {
        for resource in kind.resources() {
            watch_while_served(&client, &cache, kind, &resource).await;
        }
        if kind.is_optional {
            if !known_absent || cache.serves(kind.name) {
                info!(kind = kind.name, "the cluster does not serve this kind; going on without it");
            }
            cache.end_list(kind, cache.begin_list(kind), false);
        } else if !known_absent {
            warn!(kind = kind.name, "the cluster does not serve this kind; nothing is done until its CRD is installed");
        }
        known_absent = true;
        sleep(if kind.is_optional { REDISCOVERY } else { RETRY }).await;
    }
}

async fn watch_while_served(client: &Client, cache: &Cache, kind: &Kind, resource: &ApiResource) {
    let api = Api::<Raw>::all_with(client.clone(), resource);
    let mut events = pin!(watcher(api, watcher::Config::default().page_size(PAGE_SIZE)));
    let (mut unlisted, mut complained) = (HashSet::new(), None::<Instant>);
    let refer = |raw: &Raw| kind.refer(&raw.identity.namespace, &raw.identity.name);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unlisted = cache.begin_list(kind),
            Ok(Event::InitApply(raw) | Event::Apply(raw)) => {
                unlisted.remove(&refer(&raw));
                cache.put(kind, &raw.identity, raw.json.get(), Origin::Watch);
                tokio::task::consume_budget().await;
            }
            Ok(Event::InitDone) => cache.end_list(kind, std::mem::take(&mut unlisted), true),
            Ok(Event::Delete(raw)) => cache.remove(kind, &refer(&raw)),
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if is_not_found(&error) =>
            {
                return;
            }
            // The version that we resume from has expired, which is routine. A list follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                cache.note_failure(kind);
                if complained.is_none_or(|at| at.elapsed() > COMPLAIN_EVERY) {
                    warn!(kind = kind.name, %error, "a watch failed and will be resumed");
                    complained = Some(Instant::now());
                }
                sleep(RETRY).await;
            }
        }
    }
}

fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}
