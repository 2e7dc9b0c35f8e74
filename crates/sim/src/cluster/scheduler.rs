//! The scheduling queue: pods by priority and then by arrival, each tried again when something that it waits on changes.

use std::{cmp::Reverse, sync::Arc};

use itertools::Itertools;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::{
    filter::Filter,
    index::{Node, Pod},
    score,
};
use crate::{
    Object,
    api::PODS,
    object::set_condition,
    world::{Task, World},
};

/// On a pod: none of the pods with its label `app` is bound until this many can be. It stands in for every gang scheduler.
pub const GANG_MINIMUM: &str = "sim.tenon.sh/gang-minimum";

impl World {
    /// Has the scheduler look again, at `node` in particular.
    pub(super) fn reconsider(&mut self, node: Option<&str>) {
        if !self.index.pending.is_empty() {
            self.index.changed_nodes.extend(node.map(str::to_owned));
            self.soon(Task::Schedule);
        }
    }

    pub(crate) fn schedule(&mut self) {
        let (changed, now) = (std::mem::take(&mut self.index.changed_nodes), self.now);
        let queue = self.index.pending.iter().map(|(key, place)| (Arc::clone(&self.index.pods[key]), *place));
        let queue: Vec<_> = queue.sorted_by_key(|(pod, place)| (Reverse(pod.priority()), *place)).collect();
        let is_nominated = |pod: &&Arc<Pod>| pod.object["status"]["nominatedNodeName"].is_string();
        let mut nominees: Vec<_> = queue.iter().map(|(pod, _)| pod).filter(is_nominated).cloned().collect();
        for (pod, _) in queue {
            // A pod that fitted nowhere can only fit where something has changed, unless it depends on more than one node.
            let looks_everywhere = self.index.untried.contains(&pod.key) || Filter::looks_beyond_node(self, &pod);
            if !looks_everywhere && changed.is_empty() {
                continue;
            }
            let nodes = self.index.nodes.values().filter(|node| looks_everywhere || changed.contains(&node.name));
            let best = self.best_nodes(&pod, nodes.collect(), &nominees);
            match best.choose(&mut self.rng) {
                Some(node) => {
                    nominees.retain(|nominee| nominee.key != pod.key);
                    self.allocate_claims(&pod.object, node);
                    self.assign(&pod.object, node);
                }
                // Preemption finds no victim, and takes the nomination back. Writing that causes no try by itself, and a
                // gang's scheduler has its own ways.
                None if is_nominated(&&pod)
                    && !changed.is_empty()
                    && pod.object.annotation(GANG_MINIMUM).is_empty() =>
                {
                    nominees.retain(|nominee| nominee.key != pod.key);
                    self.edit(PODS, &pod.key, |pod| {
                        drop_nomination(pod);
                        set_condition(pod, refusal(), now);
                    });
                }
                None if pod.object.condition("PodScheduled")["reason"] == "Unschedulable" => {}
                None => self.edit(PODS, &pod.key, |pod| set_condition(pod, refusal(), now)),
            }
            self.index.untried.remove(&pod.key);
        }
    }

    fn best_nodes(&self, pod: &Pod, nodes: Vec<&Node>, nominees: &[Arc<Pod>]) -> Vec<String> {
        let filter = Filter::new(self, pod, nominees);
        let feasible: Vec<_> = nodes.into_iter().filter(|node| filter.admits(node)).collect();
        if !self.gang_can_start(pod, nominees) {
            return Vec::new();
        }
        let nominated = feasible.iter().find(|node| pod.object["status"]["nominatedNodeName"] == *node.name);
        let best = match nominated {
            Some(node) => vec![*node],
            None if feasible.len() < 2 => feasible,
            None => score::best(self, pod, &feasible),
        };
        best.into_iter().map(|node| node.name.clone()).collect()
    }

    fn gang_can_start(&self, pod: &Pod, nominees: &[Arc<Pod>]) -> bool {
        let (Ok(size), app) = (pod.object.annotation(GANG_MINIMUM).parse::<usize>(), pod.object.label("app")) else {
            return true;
        };
        let waiting = self.index.pending.keys().filter(|key| self.index.pods[*key].object.label("app") == app).count();
        let is_placed = |it: &&Arc<Pod>| {
            it.object.label("app") == app
                && it.object.node_name().is_some()
                && !it.object.is_finished()
                && !it.object.is_deleting()
        };
        // Pods that have succeeded count, even once they have been deleted.
        let succeeded = self.index.successes.get(pod.object.owner().text("/uid")).copied().unwrap_or(0) as usize;
        // The room that is kept for its own members is the gang's.
        let strangers: Vec<_> = nominees.iter().filter(|it| it.object.label("app") != app).cloned().collect();
        let filter = Filter::new(self, pod, &strangers);
        let room =
            self.index.nodes.values().filter(|node| filter.admits(node)).map(|node| filter.copies_that_fit(node)).sum();
        self.index.pods.values().filter(is_placed).count() + succeeded + waiting.min(room) >= size
    }

    /// A binding, which the API server takes whether or not the pod fits.
    pub(crate) fn assign(&mut self, pod: &Value, node: &str) {
        let now = self.now;
        if !pod.is_daemon() {
            self.note(format_args!("pod {} is bound to {node}", pod.key()));
        }
        self.edit(PODS, &pod.key(), |pod| {
            pod["spec"]["nodeName"] = node.into();
            drop_nomination(pod);
            set_condition(pod, json!({"type": "PodScheduled", "status": "True"}), now);
        });
        self.audit_binding(pod, node);
    }
}

fn refusal() -> Value {
    json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node is available"})
}

fn drop_nomination(pod: &mut Value) {
    pod["status"].as_object_mut().and_then(|status| status.remove("nominatedNodeName"));
}
