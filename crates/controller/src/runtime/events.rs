//! Kubernetes Events: published without waiting, not repeated, and dropped rather than queued without end.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::Resource;
use parking_lot::Mutex;
use tenon_model::{Node, NodeClaim, ObjectRef, Pod};
use tenon_policy::time::after;
use tokio::{sync::mpsc, time::Instant};
use tracing::debug;

use super::{api::ApiServer, clock::Clock, rate::RateLimit};

const QUEUE_LENGTH: usize = 2000;
const MAX_MESSAGE_BYTES: usize = 4096;
const COMPONENT: &str = "tenon";

/// The object that an Event is about.
#[derive(Clone, Debug)]
pub struct Subject(core::ObjectReference);

impl Subject {
    pub fn of<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self(object.object_ref(&()))
    }

    fn core(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> Self {
        Self(core::ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some(kind.to_owned()),
            namespace: namespace.map(str::to_owned),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            ..Default::default()
        })
    }

    /// For an object whose UID is not known.
    pub fn named(object: &ObjectRef) -> Self {
        let (kind, name) = (Some(object.kind.to_owned()), Some(object.name.clone()));
        Self(core::ObjectReference { kind, name, namespace: object.namespace.clone(), ..Default::default() })
    }

    pub fn pod(pod: &Pod) -> Self {
        Self::core("Pod", Some(&pod.key.namespace), &pod.key.name, &pod.uid)
    }

    pub fn claim(claim: &NodeClaim) -> Self {
        let api_version = Some(tenon_api::NodeClaim::api_version(&()).into_owned());
        Self(core::ObjectReference { api_version, ..Self::core("NodeClaim", None, &claim.name, &claim.uid).0 })
    }

    pub fn node(node: &Node) -> Self {
        Self::core("Node", None, &node.name, &node.uid)
    }
}

#[derive(Debug)]
pub struct Event {
    subject: Subject,
    type_: &'static str,
    reason: String,
    message: String,
    quiet_for: Duration,
}

impl Event {
    pub fn normal(subject: Subject, reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self { subject, type_: "Normal", reason: reason.to_owned(), message, quiet_for: Duration::from_mins(2) }
    }

    pub fn warning(subject: Subject, reason: &str, message: impl Into<String>) -> Self {
        Self { type_: "Warning", ..Self::normal(subject, reason, message) }
    }

    /// How long the same words about the same object are not published again. The default is two minutes.
    #[must_use]
    pub fn quiet_for(self, quiet_for: Duration) -> Self {
        Self { quiet_for, ..self }
    }

    fn into_api(self, now: Timestamp) -> core::Event {
        let Subject(subject) = self.subject;
        let prefix = subject.name.as_deref().unwrap_or_default();
        let prefix = prefix[..prefix.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        core::Event {
            metadata: ObjectMeta {
                name: Some(format!("{prefix}.{:x}", now.as_nanosecond())),
                namespace: Some(subject.namespace.clone().unwrap_or_else(|| "default".to_owned())),
                ..Default::default()
            },
            involved_object: subject,
            type_: Some(self.type_.to_owned()),
            reason: Some(self.reason),
            message: Some(self.message),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            source: Some(core::EventSource { component: Some(COMPONENT.to_owned()), host: None }),
            reporting_component: Some(COMPONENT.to_owned()),
            ..Default::default()
        }
    }
}

pub struct Events {
    /// Pods have a queue of their own, so that ten thousand of them cannot crowd out the word on a failing node.
    about_pods: mpsc::Sender<Event>,
    about_others: mpsc::Sender<Event>,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    hasher: RandomState,
    quiet_until: HashMap<u64, Instant>,
    purge_at: usize,
}

impl Recent {
    fn key(&self, Event { subject: Subject(subject), reason, message, .. }: &Event) -> u64 {
        self.hasher.hash_one((&subject.uid, &subject.name, reason, message))
    }
}

/// The receiving end of [`Events`].
pub(crate) struct Outbox {
    about_pods: mpsc::Receiver<Event>,
    about_others: mpsc::Receiver<Event>,
}

impl Events {
    pub(crate) fn new() -> (Self, Outbox) {
        let (pods, others) = (mpsc::channel(QUEUE_LENGTH), mpsc::channel(QUEUE_LENGTH));
        let events = Self { about_pods: pods.0, about_others: others.0, recent: Mutex::default() };
        (events, Outbox { about_pods: pods.1, about_others: others.1 })
    }

    pub fn is_repeat(&self, event: &Event) -> bool {
        let recent = self.recent.lock();
        recent.quiet_until.get(&recent.key(event)).is_some_and(|until| *until > Instant::now())
    }

    /// Tells whether the Event was queued, which it is not if it is a repeat.
    pub fn publish(&self, event: Event) -> bool {
        if self.is_repeat(&event) {
            return false;
        }
        let (mut recent, now) = (self.recent.lock(), Instant::now());
        let (subject, key) = (&event.subject.0, recent.key(&event));
        if recent.quiet_until.len() >= recent.purge_at {
            recent.quiet_until.retain(|_, until| *until > now);
            recent.purge_at = 2 * recent.quiet_until.len() + 64;
        }
        let queue = if subject.kind.as_deref() == Some("Pod") { &self.about_pods } else { &self.about_others };
        let until = now + event.quiet_for;
        let queued = queue.try_send(event).is_ok();
        if queued {
            recent.quiet_until.insert(key, until);
        }
        queued
    }
}

impl Outbox {
    pub(crate) async fn deliver(mut self, api: &ApiServer, clock: Clock) {
        let (rate, mut last) = (RateLimit::new(25, 100), Timestamp::MIN);
        loop {
            rate.take().await;
            let event = tokio::select! {
                biased;
                Some(event) = self.about_others.recv() => event,
                Some(event) = self.about_pods.recv() => event,
                else => return,
            };
            // The time is part of an Event's name, so no two may share one.
            last = clock.now().max(after(last, Duration::from_nanos(1)));
            if let Err(error) = api.create(&event.into_api(last)).await {
                debug!(%error, "an Event was lost");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_words_about_the_same_object_are_a_repeat() {
        let (events, _outbox) = Events::new();
        let publish =
            |uid, message| events.publish(Event::warning(Subject::core("Node", None, "n", uid), "R", message));
        assert_eq!(
            [publish("1", "a"), publish("1", "a"), publish("1", "b"), publish("2", "a")],
            [true, false, true, true]
        );
    }
}
