//! The API server's HTTP face, as a service under a `kube::Client`.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http::{Method, Request, Response, request::Parts};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep_until, timeout},
};

use super::{
    NODES, PODS, Part, Refusal, collection,
    store::{Change, Page},
    verbs::check_preconditions,
};
use crate::{
    How, Object,
    fault::Call,
    link::{Epoch, Failure, Link},
    object::key,
    world::World,
};

const LATENCY: Duration = Duration::from_millis(2);
/// A client gives up on a watch that is silent for 295 s.
const BOOKMARK_EVERY: Duration = Duration::from_secs(290);
const LOGGED_BODY_BYTES: usize = 400;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(crate) fn client(link: Link) -> kube::Client {
    kube::Client::new(tower::service_fn(move |request| serve(link.clone(), request)), "default")
}

/// What a request asks for.
#[derive(Default)]
struct Route {
    verb: &'static str,
    collection: String,
    namespace: String,
    name: String,
    subresource: String,
    query: BTreeMap<String, String>,
}

impl Route {
    fn of(Parts { method, uri, .. }: &Parts) -> Self {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (group, rest) = match segments.as_slice() {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            rest => ("", rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let [plural, name, subresource] = [0, 1, 2].map(|at| rest.get(at).copied().unwrap_or_default().to_owned());
        let query: BTreeMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let verb = match *method {
            Method::POST if subresource == "eviction" => "evict",
            Method::POST if subresource == "binding" => "bind",
            Method::POST => "create",
            Method::PUT | Method::PATCH => "update",
            Method::DELETE => "delete",
            _ if query.contains_key("watch") => "watch",
            _ if name.is_empty() && plural != "version" => "list",
            _ => "get",
        };
        Self { verb, collection: collection(&plural, group), namespace: namespace.to_owned(), name, subresource, query }
    }
}

enum Reply {
    Object(Arc<Value>),
    List(Page),
    Watch(u64, UnboundedReceiver<Change>),
}

impl Reply {
    fn of(value: Value) -> Self {
        Self::Object(Arc::new(value))
    }

    fn success() -> Self {
        Self::of(json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success"}))
    }
}

async fn serve(link: Link, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let (route, bytes) = (Route::of(&head), body.collect_bytes().await.map_err(io::Error::other)?);
    let (text, sent) = (String::from_utf8_lossy(&bytes), serde_json::from_slice(&bytes).unwrap_or(Value::Null));
    let name = if route.verb == "create" { sent.name().to_owned() } else { route.name.clone() };
    let call = Call { verb: route.verb, collection: &route.collection, name: &name, body: &text };
    let act = |world: &mut World| {
        let version = world.store.version;
        let reply = world.answer(&route, head.method == Method::PATCH, sent);
        if world.store.version != version && route.collection != "leases" {
            let shown = &text[..text.floor_char_boundary(LOGGED_BODY_BYTES)];
            world.record_change(format!("{} {} {name} {shown}", route.verb, route.collection));
        }
        reply
    };
    let reply = match link.call(call, LATENCY, act).await {
        Ok(reply) => reply,
        Err(Failure::Refused(code, _)) => Err(Refusal::new(code, "Injected", "the request was refused")),
        Err(Failure::Lost) => return Err(io::ErrorKind::ConnectionReset.into()),
    };
    let whole = |text: String| Full::new(Bytes::from(text)).boxed_unsync();
    let (code, body) = match reply {
        Ok(Reply::Object(object)) => (200, whole(encode(&object))),
        Ok(Reply::List(Page { version, items, token })) => {
            let items = items.iter().map(|item| encode(item)).join(",");
            let metadata = json!({"resourceVersion": version.to_string(), "continue": token});
            (200, whole(format!(r#"{{"apiVersion":"v1","kind":"List","metadata":{metadata},"items":[{items}]}}"#)))
        }
        Ok(Reply::Watch(version, changes)) => (200, events(link.shared.epoch, version, changes)),
        Err(refusal) => (refusal.code, whole(encode(&status(&refusal)))),
    };
    Response::builder().status(code).body(body).map_err(io::Error::other)
}

fn encode(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

fn status(Refusal { code, reason, message }: &Refusal) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn events(epoch: Epoch, version: u64, changes: UnboundedReceiver<Change>) -> Body {
    let next = move |(version, mut changes): (u64, UnboundedReceiver<Change>)| async move {
        let (kind, object, version) = match timeout(BOOKMARK_EVERY, changes.recv()).await {
            Ok(change) => {
                let change = change?;
                sleep_until(epoch.instant_of(change.arrives)).await;
                (change.kind, encode(&change.object), change.version)
            }
            Err(_) => {
                let mark =
                    format!(r#"{{"apiVersion":"v1","kind":"Any","metadata":{{"resourceVersion":"{version}"}}}}"#);
                ("BOOKMARK", mark, version)
            }
        };
        let line = format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
        Some((Ok(Frame::data(Bytes::from(line))), (version, changes)))
    };
    StreamBody::new(stream::unfold((version, changes), next)).boxed_unsync()
}

impl World {
    fn answer(&mut self, route: &Route, is_patch: bool, mut sent: Value) -> Result<Reply, Refusal> {
        let (collection, key) = (route.collection.as_str(), key(&route.namespace, &route.name));
        if matches!(route.verb, "create" | "update") && !route.namespace.is_empty() {
            sent["metadata"]["namespace"] = route.namespace.as_str().into();
        }
        match route.verb {
            "get" if collection == "version" => {
                Ok(Reply::of(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.2"})))
            }
            "get" => self.read(collection, &key).map(Reply::Object),
            "list" => {
                let limit = route.query.get("limit").and_then(|it| it.parse().ok()).unwrap_or(usize::MAX);
                let page = match route.query.get("continue") {
                    Some(token) => self.store.next_page(token, limit),
                    None => Some(self.store.first_page(self.list(route), limit)),
                };
                page.map(Reply::List).ok_or_else(|| Refusal::new(410, "Expired", "the continue token is too old"))
            }
            "watch" => {
                let after = route.query.get("resourceVersion").and_then(|it| it.parse().ok()).unwrap_or(0);
                let expired = || Refusal::new(410, "Expired", "too old resource version");
                Ok(match self.store.watch(collection, after) {
                    Some(changes) => Reply::Watch(after, changes),
                    None => Reply::of(json!({"type": "ERROR", "object": status(&expired())})),
                })
            }
            "create" if collection == "events" => {
                self.history.events.push(sent.clone());
                Ok(Reply::of(sent))
            }
            "create" => {
                sent["metadata"]["uid"].take();
                if collection != NODES {
                    sent["status"].take();
                }
                self.create(collection, sent).map(Reply::Object)
            }
            "update" => {
                if is_patch {
                    let patch = std::mem::replace(&mut sent, Value::clone(&*self.read(collection, &key)?));
                    json_patch::merge(&mut sent, &patch);
                }
                let part = if route.subresource == "status" { Part::Status } else { Part::Main };
                self.update(collection, sent, part).map(Reply::Object)
            }
            "bind" => {
                let pod = self.read(PODS, &key)?;
                check_preconditions(&pod, &sent["metadata"])?;
                if pod.node_name().is_some() || pod.is_deleting() || !pod.items("/spec/schedulingGates").is_empty() {
                    return Err(Refusal::new(409, "Conflict", format!("pod {key} cannot be assigned to a node")));
                }
                self.assign(&pod, sent.text("/target/name"));
                Ok(Reply::success())
            }
            "evict" => {
                let pod = self.read(PODS, &key)?;
                self.evict(&pod, &sent["deleteOptions"])?;
                self.record_removal(pod, How::Evicted);
                Ok(Reply::success())
            }
            _ => {
                let object = self.read(collection, &key)?;
                let lingering = self.delete(collection, &key, &sent)?;
                if collection == PODS {
                    self.record_removal(object, How::Deleted);
                }
                Ok(lingering.map_or_else(Reply::success, Reply::Object))
            }
        }
    }

    fn list(&self, route: &Route) -> Vec<Arc<Value>> {
        assert!(!route.query.contains_key("labelSelector"), "the simulator does not list by label");
        let field = route.query.get("fieldSelector").and_then(|selector| selector.split_once('='));
        let field = field.map(|(name, value)| (format!("/{}", name.replace('.', "/")), value));
        let is_wanted = |object: &&Arc<Value>| {
            (route.namespace.is_empty() || object.namespace() == route.namespace)
                && field.as_ref().is_none_or(|(path, value)| object.text(path) == *value)
        };
        self.store.all(&route.collection).filter(is_wanted).cloned().collect()
    }
}
