//! The controller's only copy of the cluster: a [`Snapshot`], kept current by watches and by our own writes.
//!
//! `kinds` lists what is watched, `watch` feeds the cache, and [`load`] reads the same kinds once. `changes` says who
//! must hear of a change, and a `selection` follows some NodeClaims by that.

mod changes;
mod kinds;
mod raw;
mod selection;
mod watch;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tenon_model::{Interner, ObjectKey, ObjectRef, Snapshot};
use tokio::{sync::Notify, time::Instant};

pub use self::watch::{load, load_config_map};
pub(crate) use self::{
    changes::Scope,
    raw::Identity,
    selection::ClaimSelection,
    watch::{list_json, watch_all, watch_config_map},
};
use self::{
    changes::{Change, Registered},
    kinds::Kind,
};

/// A topic beside the kinds' names: kube-scheduler has turned down a pod that it had not turned down before.
pub const UNSCHEDULABLE_POD: &str = "UnschedulablePod";
/// A topic beside the kinds' names: offerings or prices have changed.
pub const CATALOG: &str = "Catalog";
/// A topic in place of their kinds' names: a group, a queue or a workload that makes gangs has changed.
pub const GANGS: &str = "Gangs";
/// A topic beside the kinds' names: a pod that took up room on a node has finished or gone.
pub const ROOM_FREED: &str = "RoomFreed";
/// A topic beside the kinds' names: a pod has changed on a node that is not initialized yet.
pub const STARTING_POD: &str = "StartingPod";
/// A topic in place of "NodeClaim": nothing has changed on one but how long its pods have been still.
pub const ACTIVITY: &str = "Activity";

/// A watch that is resumed says nothing, so it counts as sound again when it has not failed for this long.
const RECOVERY: Duration = Duration::from_secs(5);

const DELETED_NODES_KEPT: usize = 1000;

/// The kinds that are watched, each in its newest version.
pub fn watched() -> impl Iterator<Item = kube::api::ApiResource> {
    kinds::ALL.iter().filter_map(|kind| kind.resources().next())
}

#[derive(Default)]
pub struct Cache {
    state: Mutex<State>,
    subscribers: Listeners<Notify>,
    followers: Listeners<Feed>,
}

/// Each with its topics.
type Listeners<T> = Mutex<Vec<(&'static [&'static str], Weak<T>)>>;

/// Collects the machines that changes concern.
pub(crate) struct Feed(Mutex<Scope>);

impl Feed {
    /// What has changed since the last call. Take the snapshot afterwards, so that it holds all those changes.
    pub(crate) fn take(&self) -> Scope {
        std::mem::replace(&mut self.0.lock(), Scope::none())
    }
}

#[derive(Default)]
struct State {
    /// Copied on write, and only while a reader still holds the previous state.
    snapshot: Arc<Snapshot>,
    interner: Interner,
    registered: Registered,
    /// The last `resourceVersion` of each object that we may write, to order our writes against watch events.
    versions: HashMap<ObjectRef, u64>,
    /// The kinds that have been listed in full, and whether the cluster serves them.
    served: HashMap<&'static str, bool>,
    /// Kinds beside the usual ones that must be listed before the cache is in sync.
    also_awaited: Vec<&'static str>,
    /// The provider ids of the Nodes that were deleted last.
    deleted_nodes: VecDeque<String>,
    /// The first and the last failure of each kind's latest run of them.
    failures: BTreeMap<&'static str, (Instant, Instant)>,
}

/// Where a reading of an object came from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Watch,
    Creation,
    Write,
}

impl Cache {
    /// The cluster at this moment. Drop it soon: while it is held, the next change to a kind copies its table.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.state.lock().snapshot)
    }

    /// Whether an instance has had a Node, which was deleted not long ago.
    pub fn saw_node_deleted(&self, provider_id: &str) -> bool {
        self.state.lock().deleted_nodes.iter().any(|id| id == provider_id)
    }

    /// Whether the cluster serves a kind, in any version that we read.
    pub fn serves(&self, kind: &str) -> bool {
        self.state.lock().served.get(kind) == Some(&true)
    }

    /// The kinds that have not been listed in full yet.
    pub fn unsynced(&self) -> Vec<&'static str> {
        let state = self.state.lock();
        let awaited = kinds::ALL.iter().map(|kind| kind.name).chain(state.also_awaited.iter().copied());
        awaited.filter(|name| !state.served.contains_key(name)).collect()
    }

    /// The kind whose watch has been failing for longest, and since when.
    pub(crate) fn failing(&self) -> Option<(Instant, &'static str)> {
        let state = self.state.lock();
        let current = state.failures.iter().filter(|(_, (_, last))| last.elapsed() < RECOVERY);
        current.map(|(kind, (first, _))| (*first, *kind)).min()
    }

    fn note_failure(&self, kind: &Kind) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let run = state.failures.get(kind.name).filter(|(_, last)| last.elapsed() < RECOVERY);
        let first = run.map_or(now, |(first, _)| *first);
        state.failures.insert(kind.name, (first, now));
    }

    fn note_forbidden(&self, kind: &Kind, is_forbidden: bool) {
        let snapshot = &mut self.state.lock().snapshot;
        if snapshot.forbidden.contains(kind.name) != is_forbidden {
            let forbidden = &mut Arc::make_mut(snapshot).forbidden;
            forbidden.retain(|name| *name != kind.name);
            forbidden.extend(is_forbidden.then_some(kind.name));
        }
    }

    /// Notified after each change to one of `topics`. Changes that nobody was waiting for count as one.
    pub fn subscribe(&self, topics: &'static [&'static str]) -> Arc<Notify> {
        let notify = Arc::new(Notify::new());
        self.subscribers.lock().push((topics, Arc::downgrade(&notify)));
        notify
    }

    /// Tells which machines the changes to `topics` concern. At first, that is all of them.
    pub(crate) fn follow(&self, topics: &'static [&'static str]) -> Arc<Feed> {
        let feed = Arc::new(Feed(Mutex::new(Scope::All)));
        self.followers.lock().push((topics, Arc::downgrade(&feed)));
        feed
    }

    /// Wakes the loops that follow a topic.
    pub fn announce(&self, topic: &str) {
        self.announce_for(topic, &Scope::All);
    }

    fn announce_for(&self, topic: &str, scope: &Scope) {
        tell(&self.followers, topic, |feed| feed.0.lock().widen(scope));
        tell(&self.subscribers, topic, Notify::notify_one);
    }

    /// Changes a part of the snapshot that no watch fills.
    pub fn amend(&self, topic: &str, change: impl FnOnce(&mut Snapshot)) {
        change(Arc::make_mut(&mut self.state.lock().snapshot));
        self.announce(topic);
    }

    /// Takes in an object as a watch would.
    #[cfg(test)]
    pub(crate) fn observe(&self, kind: &str, json: &str) {
        self.take_in(kind, json, Origin::Watch);
    }

    pub(crate) fn created(&self, kind: &str, json: &str) {
        self.take_in(kind, json, Origin::Creation);
    }

    pub(crate) fn written(&self, kind: &str, json: &str) {
        self.take_in(kind, json, Origin::Write);
    }

    /// A write found that the object, which we hold at `version`, no longer exists.
    pub(crate) fn missed(&self, kind: &str, key: &ObjectKey, version: Option<&str>) {
        let Some(kind) = kinds::named(kind) else { return };
        let object = kind.refer(&key.namespace, &key.name);
        let held = self.state.lock().versions.get(&object).copied();
        if held.is_some() && held == version.and_then(|version| version.parse().ok()) {
            self.remove(kind, &object);
        }
    }

    fn take_in(&self, kind: &str, json: &str, origin: Origin) {
        if let (Some(kind), Ok(identity)) = (kinds::named(kind), Identity::of(json)) {
            self.put(kind, &identity, json, origin);
        }
    }

    fn put(&self, kind: &Kind, identity: &Identity, json: &str, origin: Origin) {
        let object = kind.refer(&identity.namespace, &identity.name);
        // Each of our writes comes back on a watch, and need not be decoded twice.
        if !self.state.lock().is_news(&object, identity, origin) {
            return;
        }
        let store = (kind.decode)(json);
        let mut state = self.state.lock();
        if state.admit(&object, identity, origin) {
            let change = store(&mut state, &object);
            drop(state);
            self.announce_all(kind, change);
        }
    }

    fn remove(&self, kind: &Kind, object: &ObjectRef) {
        let mut state = self.state.lock();
        state.versions.remove(object);
        state.note_deleted(object);
        let change = (kind.remove)(&mut state, object);
        drop(state);
        self.announce_all(kind, change);
    }

    fn announce_all(&self, kind: &Kind, Change { topics, scope }: Change) {
        for topic in topics {
            self.announce_for(if topic == kind.name { kind.topic } else { topic }, &scope);
        }
    }

    /// Returns what is held of a kind, for the list to strike off. A list outranks any version seen before it began,
    /// since versions go backwards when etcd is restored.
    fn begin_list(&self, kind: &Kind) -> HashSet<ObjectRef> {
        let mut state = self.state.lock();
        state.versions.iter_mut().filter(|(object, _)| object.kind == kind.name).for_each(|(_, version)| *version = 0);
        let unusable = state.snapshot.unusable.keys().filter(|object| object.kind == kind.name).cloned();
        (kind.held)(&state.snapshot).into_iter().chain(unusable).collect()
    }

    fn end_list(&self, kind: &Kind, unlisted: HashSet<ObjectRef>, served: bool) {
        unlisted.iter().for_each(|object| self.remove(kind, object));
        self.state.lock().served.insert(kind.name, served);
    }
}

/// Tells the listeners to a topic, and forgets those that have gone.
fn tell<T>(listeners: &Listeners<T>, topic: &str, tell: impl Fn(&T)) {
    listeners.lock().retain(|(topics, listener)| {
        !topics.contains(&topic) || listener.upgrade().inspect(|listener| tell(listener)).is_some()
    });
}

/// Pods have none here: they are many, and no decision waits for our own write to one.
fn ordered_version(object: &ObjectRef, identity: &Identity) -> Option<u64> {
    identity.resource_version.as_deref().filter(|_| object.kind != "Pod")?.parse().ok()
}

impl State {
    /// Whether a reading is newer than what is held. The reply to a write never brings back a deleted object.
    fn is_news(&self, object: &ObjectRef, identity: &Identity, origin: Origin) -> bool {
        let versions = self.versions.get(object).zip(ordered_version(object, identity));
        versions.map_or(origin != Origin::Write, |(held, version)| *held < version)
    }

    /// Takes note of a reading if it is news, and says whether it is.
    fn admit(&mut self, object: &ObjectRef, identity: &Identity, origin: Origin) -> bool {
        let is_news = self.is_news(object, identity, origin);
        self.versions.extend(ordered_version(object, identity).filter(|_| is_news).map(|it| (object.clone(), it)));
        is_news
    }

    fn note_deleted(&mut self, object: &ObjectRef) {
        let node = self.snapshot.nodes.get(&object.name).filter(|_| object.kind == "Node");
        self.deleted_nodes.extend(node.and_then(|node| node.provider_id.clone()));
        if self.deleted_nodes.len() > DELETED_NODES_KEPT {
            self.deleted_nodes.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    fn node(name: &str, version: u32, label: &str) -> String {
        json!({"metadata": {"name": name, "resourceVersion": version.to_string(), "labels": {"l": label}}}).to_string()
    }

    fn labels(cache: &Cache) -> Vec<String> {
        cache.snapshot().nodes.values().map(|node| node.labels["l"].clone()).collect()
    }

    #[test]
    fn the_newest_reading_wins_whichever_arrives_last() {
        let cache = Cache::default();
        cache.observe("Node", &node("a", 1, "first"));
        cache.written("Node", &node("a", 3, "ours"));
        cache.observe("Node", &node("a", 2, "late event"));
        assert_eq!(labels(&cache), ["ours"]);
        cache.observe("Node", &node("a", 5, "theirs"));
        cache.written("Node", &node("a", 4, "late reply"));
        cache.written("Node", &node("deleted", 6, "late reply"));
        assert_eq!(labels(&cache), ["theirs"]);
    }

    #[test]
    fn a_list_drops_what_it_lacks_but_not_what_was_created_while_it_ran() {
        let (cache, kind) = (Cache::default(), kinds::named("Node").unwrap());
        cache.observe("Node", &node("a", 1, "deleted unseen"));
        let unlisted = cache.begin_list(kind);
        cache.created("Node", &node("b", 2, "new"));
        cache.end_list(kind, unlisted, true);
        assert_eq!(labels(&cache), ["new"]);
    }

    #[test]
    fn an_undecodable_object_is_set_aside_until_it_is_mended() {
        let cache = Cache::default();
        cache.observe("Node", r#"{"metadata": {"name": "a", "resourceVersion": "1"}, "spec": {"taints": 7}}"#);
        assert_eq!(cache.snapshot().unusable[&ObjectRef::cluster("Node", "a")].field, "spec.taints");
        cache.observe("Node", &node("a", 2, "mended"));
        assert_eq!((labels(&cache), cache.snapshot().unusable.len()), (vec!["mended".to_owned()], 0));
    }

    #[test]
    fn a_fault_names_its_field_whatever_stands_there() {
        for (spec, field) in [
            (json!({"podCIDR": "é", "taints": "é"}), "spec.taints"),
            (json!({"taints": {"a": 1}}), "spec.taints"),
            (json!({"podCIDR": [1]}), "spec.podCIDR"),
            (json!({"podCIDR": true}), "spec.podCIDR"),
            (json!({"taints": [{"key": "a"}, {"key": 123}]}), "spec.taints[1].key"),
        ] {
            let (cache, node) = (Cache::default(), json!({"metadata": {"name": "a"}, "spec": spec}));
            for text in [format!("{node}"), format!("{node:#}")] {
                cache.observe("Node", &text);
                assert_eq!(cache.snapshot().unusable[&ObjectRef::cluster("Node", "a")].field, field, "{text}");
            }
        }
    }

    #[test]
    fn a_change_to_fields_that_are_not_kept_wakes_nobody() {
        let cache = Cache::default();
        cache.observe("Node", &node("a", 1, "same"));
        let changes = cache.subscribe(&["Node"]);
        cache.observe("Node", &node("a", 2, "same"));
        assert!(changes.notified().now_or_never().is_none());
        cache.observe("Node", &node("a", 3, "other"));
        assert!(changes.notified().now_or_never().is_some());
    }

    #[test]
    fn equal_node_claims_share_their_terms_and_read_back_whole() {
        let claim = |name: &str| {
            json!({
                "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim",
                "metadata": {
                    "name": name, "uid": name, "resourceVersion": "7", "labels": {"l": "v"}, "finalizers": ["f"],
                    "creationTimestamp": "2026-01-01T00:00:00Z", "deletionTimestamp": "2026-01-02T00:00:00Z",
                    "annotations": {"tenon.sh/purpose": name, "team": name},
                },
                "spec": {
                    "nodeClassRef": {"group": "g", "kind": "k", "name": "n"}, "expireAfter": "720h",
                    "requirements": [{"key": "l", "operator": "In", "values": ["v"], "minValues": 1}],
                    "resources": {"requests": {"cpu": "1000m"}},
                },
                "status": {"providerID": name, "capacity": {"cpu": "4"}, "allocatable": {"cpu": "3920m"}},
            })
        };
        let cache = Cache::default();
        ["a", "b"].iter().for_each(|name| cache.observe("NodeClaim", &claim(name).to_string()));
        let claims = &cache.snapshot().node_claims;
        assert!(std::ptr::eq(claims["a"].labels(), claims["b"].labels()));
        assert_eq!(json!(claims["b"].to_api()), claim("b"));
    }
}
