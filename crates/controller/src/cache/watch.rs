//! Paged lists and watches.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, future::try_join_all};
use kube::{
    Api, Client,
    api::{ApiResource, ListParams},
    runtime::watcher::{self, Event, watcher},
};
use tenon_model::{ObjectKey, Snapshot, Table, device::ConfigMap};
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

/// What one list or watch covers: all objects of a kind, or one of them.
#[derive(Clone)]
struct Scope {
    kind: &'static Kind,
    only: Option<ObjectKey>,
}

/// Why a version of a kind cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    NotServed,
    Forbidden,
}

impl Scope {
    fn all(kind: &'static Kind) -> Self {
        Self { kind, only: None }
    }

    fn config_map(key: &ObjectKey) -> Self {
        Self { kind: &kinds::CONFIG_MAP, only: Some(key.clone()) }
    }

    fn api(&self, client: &Client, resource: &ApiResource) -> Api<Raw> {
        match &self.only {
            Some(key) => Api::namespaced_with(client.clone(), &key.namespace, resource),
            None => Api::all_with(client.clone(), resource),
        }
    }

    fn field_selector(&self) -> Option<String> {
        self.only.as_ref().map(|key| format!("metadata.name={}", key.name))
    }

    fn absence(&self, error: &kube::Error) -> Option<Absence> {
        match error {
            kube::Error::Api(status) if status.code == 404 => Some(Absence::NotServed),
            kube::Error::Api(status) if status.code == 403 && self.kind.may_be_forbidden => Some(Absence::Forbidden),
            _ => None,
        }
    }
}

/// Reads the cluster once, with nothing but `list`. Kinds that it does not serve are left empty.
pub async fn load(client: &Client) -> Result<Snapshot> {
    load_scopes(client, kinds::ALL.iter().map(Scope::all).collect()).await
}

/// Reads the one ConfigMap that the settings may name.
pub async fn load_config_map(client: &Client, key: Option<&ObjectKey>) -> Result<Table<ObjectKey, ConfigMap>> {
    Ok(load_scopes(client, key.map(Scope::config_map).into_iter().collect()).await?.devices.config_maps)
}

async fn load_scopes(client: &Client, scopes: Vec<Scope>) -> Result<Snapshot> {
    let cache = Cache::default();
    let lists = scopes.iter().map(|scope| {
        let cache = &cache;
        list(client, scope, move |raw| cache.put(scope.kind, &raw.identity, raw.json.get(), Origin::Watch))
    });
    let absences = try_join_all(lists).await?;
    for (scope, absence) in scopes.iter().zip(absences) {
        cache.note_forbidden(scope.kind, absence == Some(Absence::Forbidden));
    }
    Ok(Arc::unwrap_or_clone(cache.state.into_inner().snapshot))
}

/// Every object of a kind as JSON, from the API server. `None` if the kind is not served.
pub(crate) async fn list_json(client: &Client, kind: &str) -> Result<Option<Vec<String>>> {
    let (Some(kind), mut objects) = (kinds::named(kind), Vec::new()) else { return Ok(None) };
    let absence = list(client, &Scope::all(kind), |raw| objects.push(raw.json.get().to_owned())).await?;
    Ok(absence.is_none().then_some(objects))
}

async fn list(client: &Client, scope: &Scope, mut each: impl FnMut(Raw)) -> Result<Option<Absence>> {
    let mut absence = None;
    'versions: for resource in scope.kind.resources() {
        let api = scope.api(client, &resource);
        let mut params =
            ListParams { field_selector: scope.field_selector(), ..ListParams::default() }.limit(PAGE_SIZE);
        loop {
            let page = match timeout(PAGE_TIMEOUT, api.list(&params)).await {
                Ok(Ok(page)) => page,
                Ok(Err(error)) => {
                    absence = scope.absence(&error);
                    if absence.is_some() {
                        continue 'versions;
                    }
                    return Err(Error::kubernetes("list", &resource.plural, error));
                }
                Err(_) => return Err(Error::Timeout { verb: "list", object: resource.plural }),
            };
            page.items.into_iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(None);
            }
        }
    }
    Ok(absence)
}

/// Starts a watch on every kind. They end with `tasks`.
pub(crate) fn watch_all(client: &Client, cache: &Arc<Cache>, tasks: &mut JoinSet<()>) {
    for kind in kinds::ALL {
        tasks.spawn(follow(client.clone(), Arc::clone(cache), Scope::all(kind)));
    }
}

/// Starts a watch on the one ConfigMap that the settings may name. The cache is not in sync until it has been read.
pub(crate) fn watch_config_map(client: &Client, cache: &Arc<Cache>, key: Option<&ObjectKey>, tasks: &mut JoinSet<()>) {
    if let Some(scope) = key.map(Scope::config_map) {
        cache.state.lock().also_awaited.push(scope.kind.name);
        tasks.spawn(follow(client.clone(), Arc::clone(cache), scope));
    }
}

async fn follow(client: Client, cache: Arc<Cache>, scope: Scope) {
    let (kind, mut reported) = (scope.kind, None);
    loop {
        let mut absence = Absence::NotServed;
        for resource in kind.resources() {
            absence = watch_while_served(&client, &cache, &scope, &resource).await;
        }
        if reported.replace(absence) != Some(absence) || kind.is_optional && cache.serves(kind.name) {
            let (is_optional, kind) = (kind.is_optional, kind.name);
            match absence {
                Absence::Forbidden => warn!(kind, "Tenon may not read this kind; going on without it"),
                Absence::NotServed if is_optional => {
                    info!(kind, "the cluster does not serve this kind; going on without it")
                }
                Absence::NotServed => {
                    warn!(kind, "the cluster does not serve this kind; nothing is done until its CRD is installed");
                }
            }
        }
        if kind.is_optional {
            cache.note_forbidden(kind, absence == Absence::Forbidden);
            cache.end_list(kind, cache.begin_list(kind), false);
        }
        sleep(if kind.is_optional { REDISCOVERY } else { RETRY }).await;
    }
}

async fn watch_while_served(client: &Client, cache: &Cache, scope: &Scope, resource: &ApiResource) -> Absence {
    let kind = scope.kind;
    let config = watcher::Config { field_selector: scope.field_selector(), ..watcher::Config::default() };
    let mut events = pin!(watcher(scope.api(client, resource), config.page_size(PAGE_SIZE)));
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
            Ok(Event::InitDone) => {
                cache.note_forbidden(kind, false);
                cache.end_list(kind, std::mem::take(&mut unlisted), true);
            }
            Ok(Event::Delete(raw)) => cache.remove(kind, &refer(&raw)),
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if let Some(absence) = scope.absence(&error) =>
            {
                return absence;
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
    Absence::NotServed
}
