//! Reads and writes of single objects.
//!
//! Every write is refused once the Lease has lapsed, has a timeout, and puts its result into the cache, so that the
//! next pass sees it without waiting for the watch. What can disrupt a pod needs a `Permit`, which only `removal` has.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use http::{Method, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1 as core;
use kube::{Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tenon_api as api;
use tenon_cloud::digest;
use tenon_metrics::{Counter, Histogram, Metrics};
use tenon_model::{Labels, NodeClaim, ObjectKey};
use tokio::{sync::Semaphore, time::Instant};

use super::{leader::Leadership, rate::RateLimit};
use crate::{Error, Result, Settings, cache::Cache, removal::permit::Permit};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Each request in flight takes a connection of its own.
const CONNECTIONS: usize = 24;
const CONFLICT_RETRIES: usize = 8;
const MOST_PRUNED: usize = 10_000;
const OVERLOAD_RETRIES: usize = 3;
/// The least that the API server asks for in `Retry-After`, a header that the client does not pass on.
const OVERLOAD_WAIT: Duration = Duration::from_secs(1);

static REQUESTS: Counter = Counter::new("client_go_request", "Requests to the API server, lists and watches left out");
static REQUEST_TIME: Histogram =
    Histogram::seconds("client_go_request_duration_seconds", "Time that those requests took");

/// A kind that can be read and created.
pub trait Object: Resource<DynamicType = ()> + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync {}

impl<K: Resource<DynamicType = ()> + Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync> Object for K {}

/// A kind that any loop may edit. Node is not one, as an edit could close it.
pub trait Editable: Object {}

impl Editable for core::Pod {}
impl Editable for api::CapacityBuffer {}
impl Editable for api::DeviceProfile {}
impl Editable for api::EC2NodeClass {}
impl Editable for api::NodeOverlay {}
impl Editable for api::NodePool {}
impl Editable for api::ProvisioningRequest {}

/// Which object: a name if its kind is cluster-scoped, else an [`ObjectKey`].
#[derive(Clone, Copy)]
pub struct Id<'a> {
    namespace: Option<&'a str>,
    name: &'a str,
}

impl<'a> From<&'a str> for Id<'a> {
    fn from(name: &'a str) -> Self {
        Self { namespace: None, name }
    }
}

impl<'a> From<&'a String> for Id<'a> {
    fn from(name: &'a String) -> Self {
        name.as_str().into()
    }
}

impl<'a> From<&'a ObjectKey> for Id<'a> {
    fn from(key: &'a ObjectKey) -> Self {
        Self { namespace: Some(&key.namespace), name: &key.name }
    }
}

/// An object's address.
struct Target {
    kind: String,
    group: String,
    version: String,
    collection: String,
    key: ObjectKey,
}

impl Target {
    fn new<K: Object>(id: Id<'_>) -> Self {
        let key = ObjectKey::new(id.namespace.unwrap_or_default(), id.name);
        let [kind, group, version] = [K::kind(&()), K::group(&()), K::version(&())].map(String::from);
        Self { kind, group, version, collection: K::url_path(&(), id.namespace), key }
    }

    fn of<K: Object>(object: &K) -> Self {
        let meta = object.meta();
        Self::new::<K>(Id { namespace: meta.namespace.as_deref(), name: meta.name.as_deref().unwrap_or_default() })
    }

    fn path(&self, suffix: &str) -> String {
        format!("{}/{}{suffix}", self.collection, self.key.name)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.key.name),
            _ => write!(f, "{} {}", self.kind, self.key),
        }
    }
}

pub struct ApiServer {
    client: Client,
    cache: Arc<Cache>,
    leadership: Arc<Leadership>,
    metrics: Arc<Metrics>,
    rate: RateLimit,
    connections: Semaphore,
    /// Digests of the patches that changed nothing, since the CRD lacks their fields. Each is for one version of an object.
    pruned: Mutex<HashSet<u64>>,
    /// An edit holds several copies of its object, so those that wait for the rate limit must not have begun.
    edits: Semaphore,
}

impl ApiServer {
    pub(crate) fn new(
        client: Client,
        cache: Arc<Cache>,
        leadership: Arc<Leadership>,
        metrics: Arc<Metrics>,
        settings: &Settings,
    ) -> Self {
        let rate = RateLimit::new(settings.kube_client_qps, settings.kube_client_burst);
        Self {
            client,
            cache,
            leadership,
            metrics,
            rate,
            connections: Semaphore::new(CONNECTIONS),
            pruned: Mutex::default(),
            edits: Semaphore::new(CONNECTIONS),
        }
    }

    /// For reads that have no method here. Writes through it would bypass the Lease and the cache.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Reads from the API server, not the cache.
    pub async fn get<'a, K: Object>(&self, id: impl Into<Id<'a>>) -> Result<Option<K>> {
        decode(self.read(&Target::new::<K>(id.into())).await?)
    }

    /// The pods bound to a node, from the API server.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<core::Pod>> {
        let target = Target::new::<core::Node>(node.into());
        let path = format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}");
        let list = self.send("list the pods of", &target, Method::GET, path, None).await?;
        Ok(serde_json::from_str::<kube::core::ObjectList<_>>(&list)?.items)
    }

    pub async fn create<K: Object>(&self, object: &K) -> Result<K> {
        let target = Target::of(object);
        let body = serde_json::to_value(object)?;
        let created = self.send("create", &target, Method::POST, target.collection.clone(), Some(body)).await?;
        self.cache.created(&target.kind, &created);
        Ok(serde_json::from_str(&created)?)
    }

    /// Applies `change` to `object`, usually the cache's copy, and writes what differs: first the object, then its
    /// status. If the copy proves stale, `change` is applied to a fresh one. Writes nothing if nothing differs.
    /// Returns the result, or `None` if the object has gone or another has taken its name.
    pub async fn edit<K: Editable>(&self, object: &K, change: impl FnMut(&mut K) + Send) -> Result<Option<K>> {
        let _turn = self.edits.acquire().await;
        Box::pin(self.apply(object, change)).await
    }

    /// [`edit`](Self::edit), for the cache's copy of a NodeClaim.
    pub async fn edit_claim(
        &self,
        claim: &NodeClaim,
        change: impl FnMut(&mut api::NodeClaim) + Send,
    ) -> Result<Option<api::NodeClaim>> {
        let _turn = self.edits.acquire().await;
        Box::pin(async { self.apply(&claim.to_api(), change).await }).await
    }

    /// Callers box it, so that an edit that waits for its turn takes no room.
    async fn apply<K: Object>(&self, object: &K, mut change: impl FnMut(&mut K) + Send) -> Result<Option<K>> {
        let target = Target::of(object);
        let (mut current, mut conflicts) = (object.clone(), 0);
        loop {
            let before = current.clone();
            change(&mut current);
            let Some(patch) = patch_between(&before, &current)? else { return Ok(Some(current)) };
            let version = current.meta().resource_version.clone();
            let attempt = digest(&(target.path(""), &version, &patch));
            if self.pruned.lock().contains(&attempt) {
                return Ok(Some(before));
            }
            match self.patch(&target, patch, version.clone()).await {
                Err(error) if error.code() == Some(409) && conflicts < CONFLICT_RETRIES => conflicts += 1,
                outcome => {
                    let written = decode::<K>(outcome?)?;
                    if written.as_ref().is_some_and(|written| written.meta().resource_version == version) {
                        self.note_pruned(attempt);
                    }
                    return Ok(written);
                }
            }
            match decode::<K>(self.read(&target).await?)? {
                Some(fresh) if fresh.meta().uid == object.meta().uid => current = fresh,
                _ => return Ok(None),
            }
        }
    }

    /// [`edit`](Self::edit), for a kind of which the cache keeps no whole copy.
    pub async fn update<'a, K: Editable>(
        &self,
        id: impl Into<Id<'a>>,
        change: impl FnMut(&mut K) + Send,
    ) -> Result<Option<K>> {
        match self.get(id).await? {
            Some(object) => self.edit(&object, change).await,
            None => Ok(None),
        }
    }

    /// Changes a Node's labels. Tells whether it exists.
    pub async fn label_node(&self, name: &str, mut change: impl FnMut(&mut Labels) + Send) -> Result<bool> {
        self.apply_to_node(name, |node| change(node.labels_mut())).await
    }

    /// Changes anything of a Node. Tells whether it exists.
    pub(crate) async fn edit_node(
        &self,
        _: &Permit,
        name: &str,
        change: impl FnMut(&mut core::Node) + Send,
    ) -> Result<bool> {
        self.apply_to_node(name, change).await
    }

    async fn apply_to_node(&self, name: &str, change: impl FnMut(&mut core::Node) + Send) -> Result<bool> {
        let Some(node) = self.get(name).await? else { return Ok(false) };
        let _turn = self.edits.acquire().await;
        Ok(Box::pin(self.apply(&node, change)).await?.is_some())
    }

    /// Deletes the object with this UID. That it has already gone is success.
    pub(crate) async fn delete<'a, K: Object>(&self, _: &Permit, id: impl Into<Id<'a>>, uid: &str) -> Result<()> {
        self.remove(&Target::new::<K>(id.into()), json!({"preconditions": {"uid": uid}})).await
    }

    /// Deletes a pod whatever its budget says, giving it `grace` to stop.
    pub(crate) async fn delete_pod(&self, _: &Permit, pod: &ObjectKey, uid: &str, grace: Duration) -> Result<()> {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace.as_secs()});
        self.remove(&Target::new::<core::Pod>(pod.into()), options).await
    }

    /// A budget's refusal is an error of which [`Error::is_held_by_budget`] is true.
    pub(crate) async fn evict(&self, _: &Permit, pod: &ObjectKey, uid: &str) -> Result<()> {
        let target = Target::new::<core::Pod>(pod.into());
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        unless_gone(self.send("evict", &target, Method::POST, target.path("/eviction"), Some(eviction)).await)
    }

    /// Binds a pending pod to a node, as a scheduler does. That it is bound already, or has gone, is success.
    pub async fn bind(&self, pod: &ObjectKey, uid: &str, node: &str) -> Result<()> {
        let target = Target::new::<core::Pod>(pod.into());
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.namespace, "name": pod.name, "uid": uid},
            "target": {"kind": "Node", "name": node},
        });
        unless_gone(self.send("bind", &target, Method::POST, target.path("/binding"), Some(binding)).await)
    }

    fn note_pruned(&self, attempt: u64) {
        let mut pruned = self.pruned.lock();
        if pruned.len() >= MOST_PRUNED {
            pruned.clear();
        }
        pruned.insert(attempt);
    }

    async fn read(&self, target: &Target) -> Result<Option<String>> {
        found(self.send("get", target, Method::GET, target.path(""), None).await)
    }

    async fn remove(&self, target: &Target, options: Value) -> Result<()> {
        match self.send("delete", target, Method::DELETE, target.path(""), Some(options)).await {
            Ok(reply) => self.cache.written(&target.kind, &reply),
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn patch(&self, target: &Target, mut patch: Value, mut version: Option<String>) -> Result<Option<String>> {
        let status = patch.as_object_mut().and_then(|patch| patch.remove("status"));
        let main = Some(patch).filter(|patch| *patch != json!({}));
        let mut latest = None;
        for (suffix, patch) in [("", main), ("/status", status.map(|status| json!({"status": status})))] {
            let Some(mut patch) = patch else { continue };
            patch["metadata"]["resourceVersion"] = json!(version);
            let reply = self.send("update", target, Method::PATCH, target.path(suffix), Some(patch)).await;
            let Some(reply) = found(reply)? else {
                self.cache.missed(&target.kind, &target.key, version.as_deref());
                return Ok(None);
            };
            self.cache.written(&target.kind, &reply);
            version = crate::cache::Identity::of(&reply)?.resource_version;
            latest = Some(reply);
        }
        Ok(latest)
    }

    /// A request that priority and fairness turns away has had no effect, so any can be sent again.
    async fn send(
        &self,
        verb: &'static str,
        target: &Target,
        method: Method,
        path: String,
        body: Option<Value>,
    ) -> Result<String> {
        let mut retries = 0;
        loop {
            match self.send_once(verb, target, &method, &path, body.as_ref()).await {
                Err(error) if error.is_overload() && retries < OVERLOAD_RETRIES => retries += 1,
                outcome => return outcome,
            }
            tokio::time::sleep(OVERLOAD_WAIT).await;
        }
    }

    async fn send_once(
        &self,
        verb: &'static str,
        target: &Target,
        method: &Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, content_type)
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .map_err(|cause| Error::kubernetes(verb, target, kube::Error::HttpError(cause)))?;
        self.rate.take().await;
        let _connection = self.connections.acquire().await;
        if method != Method::GET {
            self.leadership.check()?;
        }
        let sent = Instant::now();
        let outcome = match tokio::time::timeout(TIMEOUT, self.client.request_text(request)).await {
            Ok(reply) => reply.map_err(|cause| Error::kubernetes(verb, target, cause)),
            Err(_) => Err(Error::Timeout { verb, object: target.to_string() }),
        };
        self.measure(target, method, path, sent.elapsed(), outcome.as_ref().err());
        outcome
    }

    /// The client does not pass on which code of success it got, so that is the one that the method usually gets.
    fn measure(&self, target: &Target, method: &Method, path: &str, took: Duration, error: Option<&Error>) {
        let (verb, success) = match *method {
            Method::POST => ("CREATE", 201),
            _ => (method.as_str(), 200),
        };
        let code =
            error.map_or(Some(success), Error::code).map_or_else(|| "<error>".to_owned(), |code| code.to_string());
        self.metrics.count(&REQUESTS, &[("method", method.as_str()), ("code", &code)]);
        let subresource = path.strip_prefix(&target.path("/")).unwrap_or_default();
        let Target { kind, group, version, .. } = target;
        let labels =
            [("verb", verb), ("group", group), ("version", version), ("kind", kind), ("subresource", subresource)];
        self.metrics.time(&REQUEST_TIME, &labels, took);
    }
}

/// Most edits change nothing, and comparing is much cheaper than serializing.
fn patch_between<K: Object>(before: &K, after: &K) -> Result<Option<Value>> {
    if before == after {
        return Ok(None);
    }
    Ok(merge_patch(&serde_json::to_value(before)?, &serde_json::to_value(after)?))
}

/// A conflict means that the pod is no longer the one that was meant, or no longer as it was.
fn unless_gone(reply: Result<String>) -> Result<()> {
    match reply {
        Err(error) if !matches!(error.code(), Some(404 | 409)) => Err(error),
        _ => Ok(()),
    }
}

fn found(reply: Result<String>) -> Result<Option<String>> {
    match reply {
        Err(error) if error.code() == Some(404) => Ok(None),
        reply => reply.map(Some),
    }
}

fn decode<K: Object>(reply: Option<String>) -> Result<Option<K>> {
    Ok(reply.as_deref().map(serde_json::from_str).transpose()?)
}

/// The JSON merge patch that turns `before` into `after`. It leaves alone the fields that our types do not know.
fn merge_patch(before: &Value, after: &Value) -> Option<Value> {
    let (Value::Object(before), Value::Object(after)) = (before, after) else {
        return (before != after).then(|| after.clone());
    };
    let removed = before.keys().filter(|key| !after.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = after
        .iter()
        .filter_map(|(key, new)| Some((key.clone(), merge_patch(before.get(key).unwrap_or(&Value::Null), new)?)));
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use http::StatusCode;

    use super::*;
    use crate::testing::api_server;

    #[tokio::test]
    async fn an_overloaded_server_is_asked_again_and_a_budget_is_not() {
        static REQUESTS: AtomicUsize = AtomicUsize::new(0);
        let client = api_server(|| async {
            let message = "Cannot evict pod as it would violate the pod's disruption budget.";
            let body = match REQUESTS.fetch_add(1, Ordering::Relaxed) {
                0 => "Too many requests, please try again later.".to_owned(),
                _ => json!({"kind": "Status", "status": "Failure", "code": 429, "message": message}).to_string(),
            };
            (StatusCode::TOO_MANY_REQUESTS, body)
        });
        let settings = Settings { disable_leader_election: true, ..Settings::default() };
        let leadership = Arc::new(Leadership::new(&settings));
        let api = ApiServer::new(client.await, Arc::default(), leadership, Arc::default(), &settings);
        let refusal = api.evict(&Permit::for_tests(), &ObjectKey::new("default", "pod"), "uid").await.unwrap_err();
        assert_eq!((refusal.is_held_by_budget(), REQUESTS.load(Ordering::Relaxed)), (true, 2));
    }

    #[test]
    fn a_patch_holds_only_what_differs() {
        let before = json!({"same": 1, "gone": 2, "map": {"same": 1, "other": 1}, "list": [1, 2]});
        let after = json!({"same": 1, "new": {"a": 3}, "map": {"same": 1, "other": 2}, "list": [1]});
        let patch = json!({"gone": null, "new": {"a": 3}, "map": {"other": 2}, "list": [1]});
        assert_eq!(merge_patch(&before, &after), Some(patch));
        assert_eq!(merge_patch(&before, &before), None);
    }
}
