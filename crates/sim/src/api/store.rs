//! Objects with their resource versions, and the watches on them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Object;

/// A watch can resume from this many changes back.
const CHANGES_KEPT: usize = 100;
/// It grows to keep all that are younger than this.
const CHANGES_KEPT_FOR: Duration = Duration::from_secs(75);
/// Longer than a reply takes, so that a writer usually hears of its own write first.
const USUAL_LAG: Duration = Duration::from_millis(3);

#[derive(Default)]
pub(crate) struct Store {
    pub version: u64,
    collections: BTreeMap<String, Collection>,
    /// By continue token: a list's version, and the objects that it has not given yet.
    lists: BTreeMap<String, (u64, std::vec::IntoIter<Arc<Value>>)>,
    tokens_made: u64,
}

/// A part of a list. All parts show the objects as they were at its start.
pub(super) struct Page {
    pub version: u64,
    pub items: Vec<Arc<Value>>,
    pub token: Option<String>,
}

#[derive(Default)]
struct Collection {
    objects: BTreeMap<String, Arc<Value>>,
    recent: VecDeque<Change>,
    /// No watch can resume from before this version.
    compacted: u64,
    watches: Vec<UnboundedSender<Change>>,
    extra_lag: Duration,
}

#[derive(Clone)]
pub(super) struct Change {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    pub kind: &'static str,
    pub object: Arc<Value>,
    pub version: u64,
    /// When watchers hear of it.
    pub arrives: Timestamp,
}

impl Store {
    pub(crate) fn get(&self, collection: &str, key: &str) -> Option<Arc<Value>> {
        self.collections.get(collection)?.objects.get(key).cloned()
    }

    pub(crate) fn all(&self, collection: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        self.collections.get(collection).into_iter().flat_map(|collection| collection.objects.values())
    }

    fn collection(&mut self, name: &str) -> &mut Collection {
        self.collections.entry(name.to_owned()).or_default()
    }

    /// Stores an object under a new version, or removes it.
    pub(super) fn commit(&mut self, collection: &str, mut object: Value, exists: bool, now: Timestamp) -> Arc<Value> {
        self.version += 1;
        let version = self.version;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let (object, collection) = (Arc::new(object), self.collection(collection));
        let kind = if exists {
            collection.objects.insert(object.key(), Arc::clone(&object)).map_or("ADDED", |_| "MODIFIED")
        } else {
            collection.objects.remove(&object.key());
            "DELETED"
        };
        let arrives = now + USUAL_LAG + collection.extra_lag;
        let change = Change { kind, object: Arc::clone(&object), version, arrives };
        collection.watches.retain(|watch| watch.send(change.clone()).is_ok());
        collection.recent.push_back(change);
        while collection.recent.len() > CHANGES_KEPT
            && let Some(oldest) = collection.recent.pop_front_if(|oldest| oldest.arrives + CHANGES_KEPT_FOR < now)
        {
            collection.compacted = oldest.version;
        }
        object
    }

    pub(super) fn first_page(&mut self, objects: Vec<Arc<Value>>, limit: usize) -> Page {
        self.page(self.version, objects.into_iter(), limit)
    }

    /// `None` if the token has expired.
    pub(super) fn next_page(&mut self, token: &str, limit: usize) -> Option<Page> {
        let (version, rest) = self.lists.remove(token)?;
        Some(self.page(version, rest, limit))
    }

    fn page(&mut self, version: u64, mut rest: std::vec::IntoIter<Arc<Value>>, limit: usize) -> Page {
        let items = rest.by_ref().take(limit).collect();
        self.tokens_made += 1;
        let token = (rest.len() > 0).then(|| self.tokens_made.to_string());
        self.lists.extend(token.clone().map(|token| (token, (version, rest))));
        Page { version, items, token }
    }

    /// The changes after a version, or `None` if that is too old.
    pub(super) fn watch(&mut self, collection: &str, after: u64) -> Option<UnboundedReceiver<Change>> {
        let collection = Some(self.collection(collection)).filter(|collection| collection.compacted <= after)?;
        let (sender, receiver) = unbounded_channel();
        for change in collection.recent.iter().filter(|change| change.version > after) {
            sender.send(change.clone()).ok()?;
        }
        collection.watches.push(sender);
        Some(receiver)
    }

    pub(crate) fn set_lag(&mut self, collection: &str, lag: Duration) {
        self.collection(collection).extra_lag = lag;
    }

    pub(crate) fn clear_lags(&mut self) {
        self.collections.values_mut().for_each(|collection| collection.extra_lag = Duration::ZERO);
    }

    /// Ends every watch and forgets the past, as a restart of the API server does.
    pub(crate) fn expire_watches(&mut self) {
        self.lists.clear();
        for collection in self.collections.values_mut() {
            collection.watches.clear();
            collection.recent.clear();
            collection.compacted = self.version;
        }
    }
}
