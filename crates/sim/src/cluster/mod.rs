//! What Kubernetes does by itself.
//!
//! This file decides who looks at a change, and `index` keeps the views that they share.
//!
//! - `scheduler`, with `filter` and `score`: kube-scheduler's default profile, without preemption or volumes.
//! - `claims`: ResourceClaims, allocated by count. Their selectors are not evaluated.
//! - `kubelet` and `pods`: a machine's Node and devices, and the pods that it runs.
//! - `nodes`: taints that follow from a Node's state, and what becomes of pods when it fails or goes.
//! - `workloads`: Deployments, ReplicaSets, StatefulSets, Jobs, DaemonSets and garbage collection.
//! - `budgets`: PodDisruptionBudgets and eviction.

mod budgets;
mod claims;
mod filter;
mod index;
mod kubelet;
mod nodes;
mod pods;
mod scheduler;
mod score;
mod workloads;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::{budgets::portion, filter::selects, index::Index};
pub use self::{
    pods::{READY_SECONDS, RUN_SECONDS, STOP_SECONDS},
    scheduler::GANG_MINIMUM,
};
use crate::{
    Object, PodRun,
    api::{BUDGETS, CLAIMS, DAEMON_SETS, NODES, PODS, SLICES, collection_for},
    object::key,
    world::{Task, World},
};

impl World {
    pub(crate) fn react(&mut self, collection: &str, old: Option<&Arc<Value>>, new: Option<&Arc<Value>>) {
        let Some(object) = new.or(old) else { return };
        let differs = |path: &str| old.map(|it| it.at(path)) != new.map(|it| it.at(path));
        if differs("/metadata/ownerReferences") {
            for owner in self.index.relink(collection, old, new) {
                self.soon(Task::Collect(owner));
            }
        }
        if new.is_none() && self.index.bury(object.uid()) {
            self.soon(Task::Collect(object.uid().to_owned()));
        }
        match collection {
            PODS => self.react_to_pod(object, old, new),
            NODES => {
                let name = object.name();
                self.index.put_node(name, new);
                if let Some((old, new)) = old.zip(new) {
                    self.note_lifted_taints(old, new);
                }
                if differs("/spec") || differs("/metadata/labels") || differs("/status/allocatable") {
                    self.reconsider(Some(name));
                    self.soon(Task::Daemons(name.to_owned()));
                }
                if new.is_none() {
                    self.node_has_gone(name);
                } else if differs("/spec") || differs("/status/conditions") {
                    self.soon(Task::Node(name.to_owned()));
                }
            }
            DAEMON_SETS if differs("/spec") => {
                self.index.node_names().into_iter().for_each(|node| self.soon(Task::Daemons(node)));
            }
            "deployments" | "replicasets" | "statefulsets" | "jobs" if differs("/spec") => {
                self.soon(Task::Workload(collection.to_owned(), object.key()));
                self.recount_budgets(object.namespace(), |_| true);
            }
            BUDGETS if differs("/spec") => self.soon(Task::Budget(object.key())),
            SLICES | CLAIMS => {
                self.index.put_devices(collection, old, new);
                self.reconsider(None);
            }
            "resourceclaimtemplates" => {
                self.index.pending_keys().into_iter().for_each(|pod| self.soon(Task::Claims(pod)));
            }
            _ => {}
        }
    }

    fn react_to_pod(&mut self, pod: &Arc<Value>, old: Option<&Arc<Value>>, new: Option<&Arc<Value>>) {
        let (now, name) = (self.now, pod.key());
        let labels = self.index.put_pod(&name, new).map(|pod| pod.labels.clone()).unwrap_or_default();
        let run = self.history.runs.entry(pod.uid().to_owned()).or_insert_with(|| PodRun {
            pod: name.clone(),
            is_daemon: pod.is_daemon(),
            created: now,
            node: None,
            started: None,
            told_to_stop: None,
            ended: None,
            succeeded: false,
        });
        let ends = run.ended.is_none() && (new.is_none() || pod.is_finished());
        run.node = pod.node_name().map(str::to_owned);
        run.told_to_stop = run.told_to_stop.or(pod.is_deleting().then_some(now));
        run.ended = run.ended.or(ends.then_some(now));
        run.succeeded = pod["status"]["phase"] == "Succeeded";
        self.history.turns.extend(ends.then(|| pod.uid().to_owned()));
        if ends && run.succeeded {
            *self.index.successes.entry(pod.owner().text("/uid").to_owned()).or_default() += 1;
        }

        let was_nominated = old.and_then(|old| old["status"]["nominatedNodeName"].as_str());
        if let Some(node) = pod.node_name().filter(|_| ends).or(was_nominated) {
            self.reconsider(Some(node));
        } else if pod.node_name().is_none() || old.is_none_or(|old| old.node_name().is_none()) {
            self.reconsider(None);
        }
        if pod.node_name().is_some() && new.is_some() && !pod.is_finished() {
            self.soon(Task::Pod(name.clone()));
        }
        if let Some(node) = pod.node_name().filter(|node| self.index.lifted_taints.contains_key(*node)) {
            self.soon(Task::Node(node.to_owned()));
        }
        if !pod.items("/spec/resourceClaims").is_empty() {
            if ends {
                self.release_claims(pod);
            } else if old.is_none() {
                self.soon(Task::Claims(name));
            }
        }
        if let Some(node) = pod.node_name().filter(|_| pod.is_daemon()) {
            self.wake_kubelet(node);
            if ends {
                self.soon(Task::Daemons(node.to_owned()));
            }
        } else if !pod.owner().is_null() && (ends || pod.is_deleting() || new.is_none()) {
            self.soon(Task::Workload(collection_for(pod.owner()), key(pod.namespace(), pod.owner().text("/name"))));
        }
        self.recount_budgets(pod.namespace(), |selector| tenon_checker::select::selects(selector, &labels));
    }
}
