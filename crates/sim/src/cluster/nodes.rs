//! The node lifecycle controller, eviction by taint, and the collector of pods whose node has gone.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_checker::select;

use super::filter::REQUIRED;
use crate::{
    Object,
    api::{NODES, PODS},
    object::{set_condition, stamp},
    world::{Task, World, seconds},
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// How long the pod collector waits for a missing node to come back.
const QUARANTINE: Duration = seconds(40);
/// Nodes and pods reach kube-controller-manager by separate watches, so it can see a pod before it sees a taint go.
const TAINT_LAG: Duration = Duration::from_millis(200);

impl World {
    pub(crate) fn watch_over_node(&mut self, name: &str) {
        let Some(node) = self.store.get(NODES, name) else { return };
        let (now, ready) = (self.now, node.condition("Ready").text("/status"));
        let mut taints = node.items("/spec/taints").to_vec();
        for (key, effect, is_due) in [
            (NOT_READY, "NoSchedule", ready == "False"),
            (NOT_READY, "NoExecute", ready == "False"),
            (UNREACHABLE, "NoSchedule", ready == "Unknown"),
            (UNREACHABLE, "NoExecute", ready == "Unknown"),
            (UNSCHEDULABLE, "NoSchedule", node.is_cordoned()),
        ] {
            let is_it = |taint: &Value| taint["key"] == key && taint["effect"] == effect;
            if !is_due {
                taints.retain(|taint| !is_it(taint));
            } else if !taints.iter().any(is_it) {
                taints.push(json!({"key": key, "effect": effect, "timeAdded": stamp(now)}));
            }
        }
        if taints != node.items("/spec/taints") {
            self.edit(NODES, name, |node| node["spec"]["taints"] = taints.into());
            // It has seen the version that it edits.
            self.index.lifted_taints.remove(name);
            return;
        }
        self.index.lifted_taints.retain(|_, (at, _)| now < *at + TAINT_LAG);
        taints.extend(self.index.lifted_taints.get(name).into_iter().flat_map(|(_, lifted)| lifted).cloned());
        taints.retain(|taint| taint["effect"] == "NoExecute");
        for pod in self.index.pods_on(name) {
            if ready == "Unknown" && pod.is("Ready") {
                self.edit(PODS, &pod.key(), |pod| set_condition(pod, json!({"type": "Ready", "status": "False"}), now));
            }
            let end = taints
                .iter()
                .filter_map(|taint| Some(taint.time("/timeAdded").unwrap_or(now) + patience(&pod, taint)?));
            if end.min().is_some_and(|end| !pod.is_deleting() && self.has_come(end, &Task::Node(name.to_owned()))) {
                self.note(format_args!("pod {} is deleted for a taint of {name}", pod.key()));
                self.discard(PODS, &pod.key(), None);
            }
        }
    }

    pub(super) fn note_lifted_taints(&mut self, old: &Value, new: &Value) {
        let is_lifted = |taint: &&Value| taint["effect"] == "NoExecute" && !new.items("/spec/taints").contains(taint);
        let lifted: Vec<_> = old.items("/spec/taints").iter().filter(is_lifted).cloned().collect();
        if !lifted.is_empty() {
            self.index.lifted_taints.insert(new.name().to_owned(), (self.now, lifted));
        }
    }

    pub(super) fn node_has_gone(&mut self, name: &str) {
        self.note(format_args!("node {name} has gone"));
        self.has_come(self.now + QUARANTINE, &Task::Orphans(name.to_owned()));
    }

    pub(crate) fn collect_pods_of(&mut self, node: &str) {
        let meant_for = |pod: &Value| {
            let terms =
                pod.at("/spec/affinity/nodeAffinity")[REQUIRED].at("/nodeSelectorTerms/0/matchFields/0/values/0");
            pod.node_name().map_or_else(|| pod.is_daemon() && terms == node, |bound| bound == node)
        };
        let orphans: Vec<_> = self.store.all(PODS).filter(|pod| meant_for(pod)).map(|pod| pod.key()).collect();
        orphans.iter().for_each(|pod| self.discard(PODS, pod, Some(0)));
    }
}

/// How long a pod stays under a `NoExecute` taint, or `None` for ever.
fn patience(pod: &Value, taint: &Value) -> Option<Duration> {
    let covers =
        |toleration: &&Value| select::tolerates_all(std::slice::from_ref(*toleration), std::slice::from_ref(taint));
    let toleration = pod.items("/spec/tolerations").iter().find(covers);
    toleration.map_or(Some(Duration::ZERO), |toleration| toleration["tolerationSeconds"].as_u64().map(seconds))
}
