//! The controllers that make pods, and the garbage collector.
//!
//! A Deployment whose template changes replaces all its pods at once, and a StatefulSet starts its pods in parallel.

use std::{cmp::Reverse, sync::Arc};

use serde_json::{Value, json};
use tenon_checker::select;

use super::filter::{REQUIRED, selects};
use crate::{
    Object,
    api::{DAEMON_SETS, PODS, Part},
    object::{key, owned_by, set_condition},
    world::World,
};

const REPLICA_SETS: &str = "replicasets";
const DAEMON_TOLERATIONS: [(&str, &str); 3] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];

impl World {
    pub(crate) fn keep_workload(&mut self, collection: &str, key: &str) {
        let Some(owner) = self.store.get(collection, key).filter(|owner| !owner.is_deleting()) else { return };
        let replicas = owner["spec"]["replicas"].as_u64().unwrap_or(1);
        match collection {
            "deployments" => self.keep_deployment(&owner, replicas),
            REPLICA_SETS => self.keep_count(&owner, replicas),
            "statefulsets" => self.keep_stateful_set(&owner, replicas),
            "jobs" => self.keep_job(&owner),
            _ => {}
        }
    }

    fn owned(&self, owner: &Value) -> Vec<Arc<Value>> {
        self.index
            .dependents(owner.uid())
            .iter()
            .filter_map(|(collection, key)| self.store.get(collection, key))
            .collect()
    }

    fn add_pod(&mut self, pod: Value) {
        if let Err(refusal) = self.create(PODS, pod) {
            assert_eq!(refusal.code, 409, "a workload's pod is refused: {}", refusal.message);
        }
    }

    fn keep_deployment(&mut self, deployment: &Value, replicas: u64) {
        let hash = format!("{:06x}", tenon_cloud::digest(&deployment["spec"]["template"]) >> 40);
        let name = format!("{}-{hash}", deployment.name());
        for old in self.owned(deployment).iter().filter(|set| set.name() != name) {
            self.discard(REPLICA_SETS, &old.key(), None);
        }
        let (mut template, mut selector) =
            (deployment["spec"]["template"].clone(), deployment["spec"]["selector"].clone());
        template["metadata"]["labels"]["pod-template-hash"] = json!(hash);
        selector["matchLabels"]["pod-template-hash"] = json!(hash);
        let spec = json!({"replicas": replicas, "selector": selector, "template": template});
        let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}, "spec": spec});
        let set = owned_by(set, deployment);
        let written = match self.store.get(REPLICA_SETS, &set.key()) {
            Some(_) => self.update(REPLICA_SETS, set, Part::Main),
            None => self.create(REPLICA_SETS, set),
        };
        written.expect("a valid ReplicaSet");
    }

    /// Of too many pods, those go first that are unbound, then unready, then beside most of their kind, then newest.
    fn keep_count(&mut self, owner: &Value, wanted: u64) {
        let mut active = self.owned(owner);
        active.retain(|pod| !pod.is_finished() && !pod.is_deleting());
        (active.len() as u64..wanted).for_each(|_| self.add_pod(pod_of(owner)));
        if active.len() as u64 > wanted {
            let nodes: Vec<_> = active.iter().map(|pod| pod.node_name().map(str::to_owned)).collect();
            active.sort_by_cached_key(|pod| {
                let beside = nodes.iter().filter(|node| node.as_deref() == pod.node_name()).count();
                (Reverse((pod.node_name().is_some(), pod.is("Ready"))), beside, pod.uid().to_owned())
            });
            active.iter().skip(wanted as usize).for_each(|pod| self.discard(PODS, &pod.key(), None));
        }
    }

    fn keep_stateful_set(&mut self, set: &Value, replicas: u64) {
        let names: Vec<_> = (0..replicas).map(|ordinal| format!("{}-{ordinal}", set.name())).collect();
        for pod in self.owned(set).iter().filter(|pod| pod.is_finished() || !names.iter().any(|it| it == pod.name())) {
            self.discard(PODS, &pod.key(), None);
        }
        for name in names {
            if self.store.get(PODS, &key(set.namespace(), &name)).is_none() {
                let mut pod = pod_of(set);
                pod["metadata"]["name"] = name.into();
                self.add_pod(pod);
            }
        }
    }

    /// A pod that fails is replaced, however often.
    fn keep_job(&mut self, job: &Value) {
        let (spec, now) = (&job["spec"], self.now);
        let succeeded = self.index.successes.get(job.uid()).copied().unwrap_or(0);
        let parallelism = spec["parallelism"].as_u64().unwrap_or(1);
        let left = spec["completions"].as_u64().unwrap_or(parallelism).saturating_sub(succeeded);
        self.keep_count(job, if spec["suspend"] == true { 0 } else { left.min(parallelism) });
        self.edit("jobs", &job.key(), |job| {
            job["status"]["succeeded"] = succeeded.into();
            if left == 0 {
                set_condition(job, json!({"type": "Complete", "status": "True"}), now);
            }
        });
    }

    /// A DaemonSet's pod starts only where it tolerates every taint, and stays unless a `NoExecute` one forbids it.
    pub(crate) fn place_daemons(&mut self, name: &str) {
        let Some(node) = self.index.nodes.get(name) else { return };
        let (labels, taints) = (node.labels.clone(), node.object.items("/spec/taints").to_vec());
        let on_node = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}]});
        let waiting = self.index.pending.keys().map(|key| &self.index.pods[key].object);
        let waiting = waiting.filter(|pod| pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] == on_node).cloned();
        let present: Vec<_> = waiting.chain(self.index.pods_on(name)).collect();
        for set in self.store.all(DAEMON_SETS).cloned().collect::<Vec<_>>() {
            let (spec, existing) =
                (set.at("/spec/template/spec"), present.iter().find(|pod| pod.owner()["uid"] == set.uid()));
            match existing {
                Some(pod) if !selects(spec, name, &labels) => self.discard(PODS, &pod.key(), None),
                None if selects(spec, name, &labels) => {
                    let added = DAEMON_TOLERATIONS
                        .map(|(key, effect)| json!({"key": key, "operator": "Exists", "effect": effect}));
                    let tolerations = [spec.items("/tolerations"), &added].concat();
                    if select::tolerates_all(&tolerations, &taints) {
                        let mut pod = pod_of(&set);
                        pod["spec"]["tolerations"] = tolerations.into();
                        pod["spec"]["affinity"]["nodeAffinity"][REQUIRED] = on_node.clone();
                        self.add_pod(pod);
                    }
                }
                _ => {}
            }
        }
    }

    pub(crate) fn collect_dependents(&mut self, owner: &str) {
        for (collection, key) in self.index.dependents(owner) {
            self.discard(&collection, &key, None);
        }
    }
}

fn pod_of(owner: &Value) -> Value {
    let template = &owner["spec"]["template"];
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
    pod["metadata"]["generateName"] = format!("{}-", owner.name()).into();
    if owner["kind"] == "Job" {
        pod["metadata"]["labels"]["batch.kubernetes.io/job-name"] = owner.name().into();
    }
    owned_by(pod, owner)
}
