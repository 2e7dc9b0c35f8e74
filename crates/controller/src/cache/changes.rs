//! Says what a change to one object means to the loops: which topics it falls under, and which machines it concerns.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
};

use tenon_model::{Node, NodeClaim, NodePool, Pod, device::ResourceSlice};

use super::{ACTIVITY, ROOM_FREED, STARTING_POD, UNSCHEDULABLE_POD};

/// A loop that falls this far behind looks at everything, so that it is not owed a list without end.
const MOST_NAMES: usize = 10_000;

/// The machines that changes concern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    All,
    /// By any name that [`tenon_model::Snapshot::machines_named`] takes.
    Only(HashSet<String>),
}

impl Scope {
    pub(crate) fn none() -> Self {
        Self::Only(HashSet::new())
    }

    pub(crate) fn add<'a>(&mut self, more: impl IntoIterator<Item = &'a str>) {
        let Self::Only(names) = self else { return };
        names.extend(more.into_iter().map(str::to_owned));
        if names.len() > MOST_NAMES {
            *self = Self::All;
        }
    }

    pub(crate) fn widen(&mut self, other: &Self) {
        match other {
            Self::All => *self = Self::All,
            Self::Only(names) => self.add(names.iter().map(String::as_str)),
        }
    }
}

pub(super) struct Change {
    pub topics: Vec<&'static str>,
    pub scope: Scope,
}

impl Change {
    pub(super) fn none() -> Self {
        Self { topics: Vec::new(), scope: Scope::none() }
    }

    pub(super) fn to_all(topic: &'static str) -> Self {
        Self { topics: vec![topic], scope: Scope::All }
    }
}

/// The NodeClaims of the Nodes that have registered, by Node.
#[derive(Default)]
pub(super) struct Registered(HashMap<String, Registration>);

struct Registration {
    claim: String,
    is_initialized: bool,
}

impl Registered {
    /// Takes note of an object that has come, gone or changed.
    pub(super) fn change<T: Any>(&mut self, kind: &'static str, old: Option<&T>, new: Option<&T>) -> Change {
        let mut change = Change { topics: vec![kind], scope: Scope::none() };
        if let Some(pods) = both(old, new) {
            self.pod(pods, &mut change);
        } else if let Some(claims) = both(old, new) {
            self.claim(claims, &mut change);
        } else if let Some(nodes) = both::<Node>(old, new) {
            for node in nodes.into_iter().flatten() {
                match self.0.get(&node.name) {
                    Some(registration) => change.scope.add([&*registration.claim]),
                    None => change.scope.add(node.provider_id.as_deref().into_iter().chain([&*node.name])),
                }
            }
        } else if let Some(slices) = both::<ResourceSlice>(old, new) {
            for node in slices.into_iter().flatten().map(ResourceSlice::node_name) {
                let Some(node) = node else { return Change::to_all(kind) };
                change.scope.add(self.0.get(node).map(|registration| &*registration.claim));
            }
        } else if let Some([Some(old), Some(new)]) = both::<NodePool>(old, new)
            && old.without_tallies() == new.without_tallies()
        {
            return Change::none();
        } else {
            return Change::to_all(kind);
        }
        change
    }

    fn pod(&self, pods: [Option<&Pod>; 2], change: &mut Change) {
        let is_turned_down = pods.map(|pod| pod.is_some_and(|pod| pod.unschedulable && pod.is_pending()));
        let takes_room = pods.map(|pod| pod.is_some_and(|pod| pod.node_name.is_some() && !pod.is_finished()));
        change.topics.extend((is_turned_down == [false, true]).then_some(UNSCHEDULABLE_POD));
        change.topics.extend((takes_room == [true, false]).then_some(ROOM_FREED));
        for registration in pods.into_iter().filter_map(|pod| self.0.get(pod?.node_name.as_deref()?)) {
            change.topics.extend((!registration.is_initialized).then_some(STARTING_POD));
            change.scope.add([&*registration.claim]);
        }
    }

    fn claim(&mut self, [old, new]: [Option<&NodeClaim>; 2], change: &mut Change) {
        if old.zip(new).is_some_and(|(old, new)| old.without_activity() == new.without_activity()) {
            change.topics = vec![ACTIVITY];
            return;
        }
        change.scope.add(new.or(old).map(|claim| &*claim.name));
        if let Some(old) = old {
            self.0.remove(old.node_name().unwrap_or_default());
            // A Node that loses its NodeClaim is a machine of its own.
            let ties = [NodeClaim::node_name, NodeClaim::provider_id].into_iter();
            change.scope.add(ties.filter_map(|tie| tie(old).filter(|name| new.and_then(tie) != Some(name))));
        }
        if let Some((claim, node)) = new.zip(new.and_then(NodeClaim::node_name)) {
            let registration = Registration { claim: claim.name.clone(), is_initialized: claim.is_initialized() };
            self.0.insert(node.to_owned(), registration);
        }
    }
}

/// The two readings of an object, if it is a `K`.
fn both<'a, K: Any>(old: Option<&'a impl Any>, new: Option<&'a impl Any>) -> Option<[Option<&'a K>; 2]> {
    let readings =
        [old.and_then(|it| (it as &dyn Any).downcast_ref()), new.and_then(|it| (it as &dyn Any).downcast_ref())];
    readings.iter().any(Option::is_some).then_some(readings)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cache::Cache;

    const TOPICS: &[&str] = &["Pod", "Node", "NodeClaim", "NodePool", "ResourceSlice", ACTIVITY, STARTING_POD];

    fn claim(status: Value) -> Value {
        let spec = json!({"nodeClassRef": {"group": "g", "kind": "k", "name": "n"}, "requirements": []});
        json!({"metadata": {"name": "c"}, "spec": spec, "status": status})
    }

    fn pool(weight: u32, nodes: u32) -> Value {
        let template = json!({"spec": claim(json!({}))["spec"]});
        let metadata = json!({"name": "p", "annotations": {tenon_api::nodepool::PRICE_PER_HOUR: nodes.to_string()}});
        json!({"metadata": metadata, "spec": {"weight": weight, "template": template}, "status": {"nodes": nodes}})
    }

    #[test]
    fn a_change_reaches_the_loops_and_machines_that_it_concerns_and_no_others() {
        let cache = Cache::default();
        let feeds: Vec<_> = TOPICS.chunks(1).map(|topic| (topic[0], cache.follow(topic))).collect();
        feeds.iter().for_each(|(_, feed)| drop(feed.take()));
        let node =
            |label: &str| json!({"metadata": {"name": "n", "labels": {"l": label}}, "spec": {"providerID": "i"}});
        let pod =
            |name: &str, node: &str| json!({"metadata": {"name": name}, "spec": {"nodeName": node, "containers": []}});
        let initialized = json!([{
            "type": "Initialized", "status": "True", "reason": "r", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]);
        let working = json!({"providerID": "i", "nodeName": "n", "conditions": initialized});
        let mut active = working.clone();
        active["lastPodEventTime"] = json!("2026-01-02T00:00:00Z");
        for (kind, object, expected) in [
            ("NodeClaim", claim(json!({"providerID": "i"})), "NodeClaim: c"),
            ("Node", node("joined"), "Node: i n"),
            ("NodeClaim", claim(json!({"providerID": "i", "nodeName": "n"})), "NodeClaim: c"),
            ("Node", node("registered"), "Node: c"),
            ("Pod", pod("driver", "n"), "Pod: c, StartingPod: c"),
            ("NodeClaim", claim(working), "NodeClaim: c"),
            ("Pod", pod("work", "n"), "Pod: c"),
            ("Pod", pod("elsewhere", "unmanaged"), ""),
            ("NodeClaim", claim(active), ""),
            ("NodeClaim", claim(json!({})), "NodeClaim: c i n"),
            ("Pod", pod("late", "n"), ""),
            ("NodePool", pool(1, 1), "NodePool: all"),
            ("NodePool", pool(1, 2), ""),
            ("NodePool", pool(2, 2), "NodePool: all"),
        ] {
            cache.observe(kind, &object.to_string());
            let told = feeds.iter().filter_map(|(topic, feed)| match feed.take() {
                Scope::All => Some(format!("{topic}: all")),
                Scope::Only(names) if names.is_empty() => None,
                Scope::Only(names) => Some(format!("{topic}: {}", itertools::join(itertools::sorted(names), " "))),
            });
            assert_eq!(itertools::join(told, ", "), expected, "{kind} {object}");
            assert_eq!(cache.snapshot().unusable.len(), 0);
        }
    }
}
