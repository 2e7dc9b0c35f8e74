//! Views of the store that are kept current with each change, so that nothing has to scan it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;
use tenon_checker::{Amounts, amounts, requests_of, select};
use tenon_model::Labels;

use crate::{Object, api::SLICES};

pub(crate) struct Pod {
    pub key: String,
    pub object: Arc<Value>,
    pub labels: Labels,
    pub requests: Arc<Amounts>,
}

impl Pod {
    pub(crate) fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub(crate) fn priority(&self) -> i64 {
        self.spec()["priority"].as_i64().unwrap_or(0)
    }
}

pub(crate) struct Node {
    pub name: String,
    pub object: Arc<Value>,
    pub labels: Labels,
    pub allocatable: Amounts,
}

/// The unfinished pods that are bound to a node, and what they request.
#[derive(Default)]
pub(crate) struct Load {
    pub pods: BTreeMap<String, Arc<Pod>>,
    pub requested: Amounts,
}

/// A device of a ResourceSlice: its driver and its name.
pub(crate) type Device = (String, String);

#[derive(Default)]
pub(crate) struct Index {
    pub pods: BTreeMap<String, Arc<Pod>>,
    pub nodes: BTreeMap<String, Node>,
    /// By the node's name, which may no longer exist.
    loads: BTreeMap<String, Load>,
    /// The pods that wait for the scheduler, each with its place in the order of arrival.
    pub pending: BTreeMap<String, u64>,
    /// The pending pods that have not been tried since they last changed.
    pub untried: BTreeSet<String>,
    /// The nodes that have changed since the scheduler last ran.
    pub changed_nodes: BTreeSet<String>,
    /// By node: when it last lost `NoExecute` taints, and which.
    pub lifted_taints: BTreeMap<String, (Timestamp, Vec<Value>)>,
    /// The bound pods that have pod affinity or anti-affinity, which bears on other pods too.
    pub with_affinity: BTreeMap<String, Arc<Pod>>,
    /// By node.
    pub devices: BTreeMap<String, BTreeSet<Device>>,
    pub allocated: BTreeMap<String, BTreeSet<Device>>,
    /// By the owner's UID: each dependent's collection and key.
    dependents: BTreeMap<String, BTreeSet<(String, String)>>,
    /// The UIDs of deleted objects.
    deleted: BTreeSet<String>,
    /// By the owner's UID: how many of its pods have succeeded.
    pub successes: BTreeMap<String, u64>,

    arrivals: u64,
}

impl Index {
    pub(crate) fn load(&self, node: &str) -> &Load {
        static NONE: Load = Load { pods: BTreeMap::new(), requested: Amounts::new() };
        self.loads.get(node).unwrap_or(&NONE)
    }

    pub(crate) fn pods_on(&self, node: &str) -> Vec<Arc<Value>> {
        self.load(node).pods.values().map(|pod| Arc::clone(&pod.object)).collect()
    }

    pub(crate) fn node_names(&self) -> Vec<String> {
        self.nodes.keys().cloned().collect()
    }

    pub(crate) fn pending_keys(&self) -> Vec<String> {
        self.pending.keys().cloned().collect()
    }

    pub(crate) fn dependents(&self, owner: &str) -> Vec<(String, String)> {
        self.dependents.get(owner).into_iter().flatten().cloned().collect()
    }

    pub(super) fn put_node(&mut self, name: &str, node: Option<&Arc<Value>>) {
        self.nodes.remove(name);
        self.nodes.extend(node.map(|node| {
            let (labels, allocatable) = (select::labels(node.at("/metadata/labels")), node.at("/status/allocatable"));
            let name = name.to_owned();
            (name.clone(), Node { name, object: Arc::clone(node), labels, allocatable: amounts(allocatable) })
        }));
    }

    /// Returns the pod's latest state, even if it has gone.
    pub(super) fn put_pod(&mut self, key: &str, object: Option<&Arc<Value>>) -> Option<Arc<Pod>> {
        let (old, place) = (self.pods.remove(key), self.pending.remove(key));
        if let Some(old) = &old {
            self.count(old, -1);
        }
        let Some(object) = object else { return old };
        let requests = old.map_or_else(|| Arc::new(requests_of(&object["spec"])), |old| Arc::clone(&old.requests));
        let labels = select::labels(object.at("/metadata/labels"));
        let pod = Arc::new(Pod { key: key.to_owned(), object: Arc::clone(object), labels, requests });
        self.count(&pod, 1);
        let is_gated = !object.items("/spec/schedulingGates").is_empty();
        if object.node_name().is_none() && !is_gated && !object.is_deleting() && !object.is_finished() {
            self.arrivals += 1;
            self.pending.insert(key.to_owned(), place.unwrap_or(self.arrivals));
            self.untried.insert(key.to_owned());
        }
        self.pods.insert(key.to_owned(), Arc::clone(&pod));
        Some(pod)
    }

    fn count(&mut self, pod: &Arc<Pod>, sign: i64) {
        let Some(node) = pod.object.node_name().filter(|_| !pod.object.is_finished()) else { return };
        let load = self.loads.entry(node.to_owned()).or_default();
        for (name, amount) in pod.requests.iter() {
            *load.requested.entry(name.clone()).or_default() += sign * amount;
        }
        if sign < 0 {
            load.pods.remove(&pod.key);
            self.with_affinity.remove(&pod.key);
            return;
        }
        load.pods.insert(pod.key.clone(), Arc::clone(pod));
        if ["podAffinity", "podAntiAffinity"].iter().any(|rule| !pod.spec()["affinity"][rule].is_null()) {
            self.with_affinity.insert(pod.key.clone(), Arc::clone(pod));
        }
    }

    /// Takes in a change to a ResourceSlice or a ResourceClaim. A pool of devices is named after its node.
    pub(super) fn put_devices(&mut self, collection: &str, old: Option<&Arc<Value>>, new: Option<&Arc<Value>>) {
        let listed = |object: &Value| -> Vec<[String; 3]> {
            if collection == SLICES {
                let (node, driver) = (object.text("/spec/nodeName"), object.text("/spec/driver"));
                object
                    .items("/spec/devices")
                    .iter()
                    .map(|it| [node, driver, it.text("/name")].map(String::from))
                    .collect()
            } else {
                let results = object.items("/status/allocation/devices/results").iter();
                results.map(|it| ["/pool", "/driver", "/device"].map(|field| it.text(field).to_owned())).collect()
            }
        };
        let table = if collection == SLICES { &mut self.devices } else { &mut self.allocated };
        for [node, driver, name] in old.into_iter().flat_map(|old| listed(old)) {
            table.entry(node).or_default().remove(&(driver, name));
        }
        for [node, driver, name] in new.into_iter().flat_map(|new| listed(new)) {
            table.entry(node).or_default().insert((driver, name));
        }
    }

    /// Follows a change of owners. Returns those of the new ones that have already been deleted.
    pub(super) fn relink(
        &mut self,
        collection: &str,
        old: Option<&Arc<Value>>,
        new: Option<&Arc<Value>>,
    ) -> Vec<String> {
        let links = |object: Option<&Arc<Value>>| -> Vec<_> {
            let Some(object) = object else { return Vec::new() };
            let owners = object.items("/metadata/ownerReferences").iter();
            owners.map(|owner| (owner.text("/uid").to_owned(), (collection.to_owned(), object.key()))).collect()
        };
        for (owner, dependent) in links(old) {
            self.dependents.entry(owner).or_default().remove(&dependent);
        }
        let mut gone = Vec::new();
        for (owner, dependent) in links(new) {
            gone.extend(self.deleted.get(&owner).cloned());
            self.dependents.entry(owner).or_default().insert(dependent);
        }
        gone
    }

    /// Notes a deletion, and tells whether it leaves dependents.
    pub(super) fn bury(&mut self, uid: &str) -> bool {
        self.deleted.insert(uid.to_owned());
        self.dependents.get(uid).is_some_and(|dependents| !dependents.is_empty())
    }
}
