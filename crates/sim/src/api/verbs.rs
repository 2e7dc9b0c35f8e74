//! Creating, updating and deleting, with the API server's rules for versions, finalizers and grace.

use std::sync::Arc;

use rand::RngExt;
use serde_json::{Value, json};

use super::{PODS, admission};
use crate::{
    Object,
    object::stamp,
    world::{World, seconds},
};

/// Those that Kubernetes ends a generated name with.
const NAME_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const KEPT_BY_SERVER: [&str; 6] =
    ["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation", "resourceVersion"];

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(422, "Invalid", message)
    }

    fn conflict(key: &str) -> Self {
        Self::new(409, "Conflict", format!("operation cannot be fulfilled on {key}: the object has been modified"))
    }
}

type Outcome = Result<Arc<Value>, Refusal>;

/// The part of an object that a write may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Main,
    Status,
    Whole,
}

impl World {
    pub(crate) fn read(&self, collection: &str, key: &str) -> Outcome {
        let missing = || Refusal::new(404, "NotFound", format!("{collection} \"{key}\" not found"));
        self.store.get(collection, key).ok_or_else(missing)
    }

    /// An object that comes with a UID keeps it, and its age.
    pub(crate) fn create(&mut self, collection: &str, mut object: Value) -> Outcome {
        if object.name().is_empty() {
            let mut name = object.text("/metadata/generateName").to_owned();
            name.extend((0..5).map(|_| char::from(NAME_LETTERS[self.rng.random_range(0..NAME_LETTERS.len())])));
            object["metadata"]["name"] = name.into();
        }
        if self.store.get(collection, &object.key()).is_some() {
            let message = format!("{collection} \"{}\" already exists", object.key());
            return Err(Refusal::new(409, "AlreadyExists", message));
        }
        if object.uid().is_empty() {
            let metadata = &mut object["metadata"];
            metadata["uid"] = format!("00000000-0000-4000-8000-{:012x}", self.store.version + 1).into();
            (metadata["creationTimestamp"], metadata["generation"]) = (stamp(self.now), json!(1));
        }
        admission::admit(&self.store, collection, &mut object, None)?;
        Ok(self.commit(collection, None, object, true))
    }

    pub(crate) fn update(&mut self, collection: &str, mut sent: Value, part: Part) -> Outcome {
        let old = self.read(collection, &sent.key())?;
        check_preconditions(&old, &sent["metadata"])?;
        let (mut new, status) = match part {
            Part::Whole => (sent, None),
            Part::Main => (sent, Some(old["status"].clone())),
            Part::Status => (Value::clone(&old), Some(sent["status"].take())),
        };
        if let Some(status) = status {
            new["status"] = status;
        }
        for field in KEPT_BY_SERVER {
            new["metadata"][field] = old["metadata"][field].clone();
        }
        admission::admit(&self.store, collection, &mut new, Some(&old))?;
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        if new == *old {
            return Ok(old);
        }
        if new["metadata"]["deletionGracePeriodSeconds"] == 0 && new.items("/metadata/finalizers").is_empty() {
            // The reply shows the write, though only the deletion is stored.
            self.commit(collection, Some(&old), Value::clone(&old), false);
            return Ok(Arc::new(new));
        }
        Ok(self.commit(collection, Some(&old), new, true))
    }

    /// A write by the cluster's own parts, which are trusted to send what is valid. Does nothing if the object has gone.
    pub(crate) fn edit(&mut self, collection: &str, key: &str, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.store.get(collection, key) else { return };
        let mut new = Value::clone(&old);
        change(&mut new);
        if new != *old {
            self.commit(collection, Some(&old), new, true);
        }
    }

    /// `options` are `DeleteOptions`. Returns the object if it lingers.
    pub(crate) fn delete(
        &mut self,
        collection: &str,
        key: &str,
        options: &Value,
    ) -> Result<Option<Arc<Value>>, Refusal> {
        let old = self.read(collection, key)?;
        check_preconditions(&old, &options["preconditions"])?;
        let is_running = collection == PODS && old.node_name().is_some() && !old.is_finished();
        let asked = options["gracePeriodSeconds"].as_u64().or(old["spec"]["terminationGracePeriodSeconds"].as_u64());
        let grace = asked.filter(|_| is_running).unwrap_or(0);
        if grace == 0 && old.items("/metadata/finalizers").is_empty() {
            self.commit(collection, Some(&old), Value::clone(&old), false);
            return Ok(None);
        }
        // A second deletion can only shorten the grace, which still counts from the first.
        let earlier =
            old.time("/metadata/deletionTimestamp").zip(old["metadata"]["deletionGracePeriodSeconds"].as_u64());
        if earlier.is_some_and(|(_, earlier)| earlier <= grace) {
            return Ok(Some(old));
        }
        let began = earlier.map_or(self.now, |(end, grace)| end - seconds(grace));
        let mut new = Value::clone(&old);
        new["metadata"]["deletionTimestamp"] = stamp(self.now.max(began + seconds(grace)));
        new["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        if earlier.is_none() {
            next_generation(&mut new);
        }
        Ok(Some(self.commit(collection, Some(&old), new, true)))
    }

    /// A deletion by the cluster's own parts, to which "already gone" is success.
    pub(crate) fn discard(&mut self, collection: &str, key: &str, grace: Option<u64>) {
        drop(self.delete(collection, key, &json!({"gracePeriodSeconds": grace})));
    }

    fn commit(&mut self, collection: &str, old: Option<&Arc<Value>>, object: Value, exists: bool) -> Arc<Value> {
        let object = self.store.commit(collection, object, exists, self.now);
        self.react(collection, old, exists.then_some(&object));
        self.audit_change(collection, old.map(|old| &**old), &object, exists);
        object
    }
}

pub(super) fn check_preconditions(stored: &Value, expected: &Value) -> Result<(), Refusal> {
    let differs = |field: &&str| !expected[*field].is_null() && expected[*field] != stored["metadata"][*field];
    if ["uid", "resourceVersion"].iter().any(differs) { Err(Refusal::conflict(&stored.key())) } else { Ok(()) }
}

fn next_generation(object: &mut Value) {
    object["metadata"]["generation"] = (object["metadata"]["generation"].as_u64().unwrap_or(0) + 1).into();
}
