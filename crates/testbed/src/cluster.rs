//! An administrator's client. Kinds are named as for `kubectl` (`"pod"`, `"nodeclaims"`), and
//! objects as `"name"` or `"namespace/name"`; the namespace defaults to `default`.

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, stream};
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Object, eventually};

const MERGE_PATCH: &str = "application/merge-patch+json";
const AGGREGATED_DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A refusal by the API server. The code is 0 when no answer came.
#[derive(Debug, Clone)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: status.code, message: status.message.clone() },
            other => Self { code: 0, message: other.to_string() },
        }
    }
}

/// The objects in a YAML text.
pub fn documents(yaml: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    all.into_iter().filter(|document| !document.is_null()).collect()
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    fn all(&self) -> String {
        format!("{}/{}", self.root(), self.plural)
    }

    fn collection(&self, namespace: &str) -> String {
        match (self.namespaced, namespace) {
            (false, _) => self.all(),
            (true, "") => self.collection("default"),
            (true, _) => format!("{}/namespaces/{namespace}/{}", self.root(), self.plural),
        }
    }

    fn object(&self, key: &str) -> String {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        format!("{}/{name}", self.collection(namespace))
    }

    fn root(&self) -> String {
        format!("/{}/{}", if self.api_version == "v1" { "api" } else { "apis" }, self.api_version)
    }
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    resources: Arc<Mutex<Vec<Resource>>>,
}

impl Cluster {
    pub(crate) async fn connect(kubeconfig: &Path) -> Self {
        let file = kube::config::Kubeconfig::read_from(kubeconfig).expect("read the kubeconfig");
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.expect("a kubeconfig");
        config.proxy_url = None;
        Self { client: config.try_into().expect("a client"), resources: Arc::default() }
    }

    /// For typed access and watches.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Applies each document in order, on the server side, and then its `status` if it has one.
    pub async fn apply(&self, yaml: &str) {
        if let Err(error) = self.try_apply(yaml).await {
            panic!("cannot apply: {}", error.message);
        }
    }

    pub async fn try_apply(&self, yaml: &str) -> Result<(), ApiError> {
        for object in documents(yaml) {
            self.try_apply_object(&object).await?;
        }
        Ok(())
    }

    /// Applies one object, and returns it as stored.
    pub async fn apply_object(&self, object: &Value) -> Value {
        let result = self.try_apply_object(object).await;
        result.unwrap_or_else(|error| panic!("cannot apply {} {}: {}", object["kind"], object.key(), error.message))
    }

    pub async fn try_apply_object(&self, object: &Value) -> Result<Value, ApiError> {
        let path = self.resource_of(object).await.object(&object.key());
        let apply = format!("{path}?fieldManager=test&force=true");
        let stored = self.send(Method::PATCH, &apply, "application/apply-patch+yaml", object).await?;
        match &object["status"] {
            Value::Null => Ok(stored),
            status => self.merge(&format!("{path}/status"), &json!({"status": status})).await,
        }
    }

    /// Applies many objects that do not depend on each other, several at a time.
    pub async fn apply_all(&self, objects: &[Value]) {
        stream::iter(objects).map(|object| self.apply_object(object)).buffer_unordered(16).count().await;
    }

    pub async fn find(&self, kind: &str, key: &str) -> Option<Value> {
        match self.read(&self.resource(kind).await.object(key)).await {
            Ok(object) => Some(object),
            Err(error) if error.code == 404 => None,
            Err(error) => panic!("cannot get {kind} {key}: {}", error.message),
        }
    }

    pub async fn get(&self, kind: &str, key: &str) -> Value {
        self.find(kind, key).await.unwrap_or_else(|| panic!("there is no {kind} {key}"))
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.select(kind, "").await
    }

    /// The objects that match a label selector such as `app=web,tier=1`.
    pub async fn select(&self, kind: &str, labels: &str) -> Vec<Value> {
        let first = format!("{}?limit=500&labelSelector={labels}", self.resource(kind).await.all());
        let (mut objects, mut path) = (Vec::new(), first.clone());
        loop {
            let mut page = self.read(&path).await.unwrap_or_else(|error| panic!("cannot list {kind}: {error:?}"));
            objects.extend(page["items"].as_array_mut().map(std::mem::take).unwrap_or_default());
            match page.text("/metadata/continue") {
                "" => return objects,
                token => path = format!("{first}&continue={token}"),
            }
        }
    }

    /// Sends a JSON merge patch: null removes a field, and a list replaces the whole list.
    pub async fn patch(&self, kind: &str, key: &str, patch: Value) -> Value {
        let result = self.merge(&self.resource(kind).await.object(key), &patch).await;
        result.unwrap_or_else(|error| panic!("cannot patch {kind} {key}: {}", error.message))
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, key: &str, status: Value) -> Value {
        let path = format!("{}/status", self.resource(kind).await.object(key));
        let result = self.merge(&path, &json!({"status": status})).await;
        result.unwrap_or_else(|error| panic!("cannot patch the status of {kind} {key}: {}", error.message))
    }

    /// Asks for deletion without waiting for it. An object that is gone already is fine.
    pub async fn delete(&self, kind: &str, key: &str) {
        self.remove(&self.resource(kind).await.object(key), json!({"propagationPolicy": "Background"})).await;
    }

    /// Deletes all objects of a kind in a namespace (`""` if it has none), with no grace period.
    pub async fn delete_all(&self, kind: &str, namespace: &str) {
        let options = json!({"propagationPolicy": "Background", "gracePeriodSeconds": 0});
        self.remove(&self.resource(kind).await.collection(namespace), options).await;
    }

    /// Waits until the object exists and passes `test`.
    pub async fn wait(&self, kind: &str, key: &str, test: impl Fn(&Value) -> bool) -> Value {
        let what = format!("{kind} {key} is as expected");
        eventually(&what, async || self.find(kind, key).await.filter(&test)).await
    }

    /// Waits until some object of the kind passes `test`.
    pub async fn wait_any(&self, kind: &str, test: impl Fn(&Value) -> bool) -> Value {
        let what = format!("some {kind} is as expected");
        eventually(&what, async || self.list(kind).await.into_iter().find(&test)).await
    }

    /// Waits until there are exactly `count` objects of the kind.
    pub async fn wait_count(&self, kind: &str, count: usize) -> Vec<Value> {
        let what = format!("there are {count} of kind {kind}");
        eventually(&what, async || Some(self.list(kind).await).filter(|all| all.len() == count)).await
    }

    pub async fn wait_gone(&self, kind: &str, key: &str) {
        eventually(&format!("{kind} {key} is gone"), async || self.find(kind, key).await.is_none()).await;
    }

    /// Waits until the scheduler has bound the pod, and returns its Node.
    pub async fn wait_bound(&self, pod: &str) -> Value {
        let node = async || self.find("node", self.find("pod", pod).await?.node_name()?).await;
        eventually(&format!("pod {pod} is bound"), node).await
    }

    /// Waits until exactly `count` live pods match the label selector, and all are bound.
    pub async fn wait_all_bound(&self, labels: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} pods with {labels} are bound"), async || {
            let mut pods = self.select("pods", labels).await;
            pods.retain(|pod| !pod.is_deleting());
            (pods.len() == count && pods.iter().all(|pod| pod.node_name().is_some())).then_some(pods)
        })
        .await
    }

    /// The Events about the object with this name, each as `Reason: message`.
    pub async fn events(&self, name: &str) -> Vec<String> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={name}");
        let events = self.read(&path).await.expect("list events");
        let line = |event: &Value| format!("{}: {}", event.text("/reason"), event.text("/message"));
        events.items("/items").iter().map(line).collect()
    }

    /// Waits for an Event about the named object whose `Reason: message` contains `text`.
    pub async fn wait_event(&self, name: &str, text: &str) -> String {
        let event = async || self.events(name).await.into_iter().find(|event| event.contains(text));
        eventually(&format!("{name} has an Event with {text:?}"), event).await
    }

    /// Any other request, by path.
    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value, ApiError> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
        Ok(self.client.request(request.body(body.to_string().into_bytes()).expect("a request")).await?)
    }

    pub(crate) async fn read(&self, path: &str) -> Result<Value, ApiError> {
        Ok(self.client.request(Request::get(path).body(Vec::new()).expect("a request")).await?)
    }

    pub(crate) async fn read_text(&self, path: &str) -> Result<String, ApiError> {
        Ok(self.client.request_text(Request::get(path).body(Vec::new()).expect("a request")).await?)
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        self.send(Method::POST, path, "application/json", body).await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(Method::PATCH, path, MERGE_PATCH, patch).await
    }

    async fn remove(&self, path: &str, options: Value) {
        match self.send(Method::DELETE, path, "application/json", &options).await {
            Err(error) if error.code != 404 => panic!("cannot delete {path}: {}", error.message),
            _ => {}
        }
    }

    async fn resource(&self, name: &str) -> Resource {
        self.resolve(name, |resource| resource.plural == name || resource.kind.eq_ignore_ascii_case(name)).await
    }

    async fn resource_of(&self, object: &Value) -> Resource {
        let (api_version, kind) = (object.text("/apiVersion"), object.text("/kind"));
        self.resolve(kind, |resource| resource.api_version == api_version && resource.kind == kind).await
    }

    /// Waits, because a kind is served a moment after its CRD is stored.
    async fn resolve(&self, name: &str, wanted: impl Fn(&Resource) -> bool) -> Resource {
        let cached = || self.resources.lock().iter().find(|resource| wanted(resource)).cloned();
        eventually(&format!("the API server serves {name}"), async || {
            if cached().is_none() {
                let found = [self.discover("/api").await?, self.discover("/apis").await?].concat();
                *self.resources.lock() = found;
            }
            cached()
        })
        .await
    }

    async fn discover(&self, root: &str) -> Option<Vec<Resource>> {
        let request = Request::get(root).header(header::ACCEPT, AGGREGATED_DISCOVERY).body(Vec::new()).ok()?;
        let groups: Value = self.client.request(request).await.ok()?;
        let mut resources = Vec::new();
        for group in groups.items("/items") {
            for version in group.items("/versions") {
                let api_version = format!("{}/{}", group.name(), version.text("/version"));
                resources.extend(version.items("/resources").iter().map(|resource| Resource {
                    api_version: api_version.trim_start_matches('/').to_owned(),
                    kind: resource.text("/responseKind/kind").to_owned(),
                    plural: resource.text("/resource").to_owned(),
                    namespaced: resource["scope"] == "Namespaced",
                }));
            }
        }
        Some(resources)
    }
}
