//! Reading and writing the cluster, as a user would. A name is `namespace/name`, or is taken to be in `default`.

use std::{fmt::Write, sync::Arc};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Machine, Object, PodRun, Removal, Sim,
    api::{NODE_CLAIMS, NODES, PODS, POOLS, Part, collection_for, collection_of, is_namespaced},
    documents,
    object::{key, set_condition},
    world::minutes,
};

fn locate(kind: &str, name: &str) -> (String, String) {
    let collection = collection_of(kind);
    let namespace = if is_namespaced(&collection) && !name.contains('/') { "default" } else { "" };
    (collection, key(namespace, name))
}

impl Sim {
    /// Creates an object, or replaces all of it but the metadata, which is merged. A status is written if there is one.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let (collection, mut object) = (collection_for(object), object.clone());
        if is_namespaced(&collection) && object.namespace().is_empty() {
            object["metadata"]["namespace"] = json!("default");
        }
        let (mut world, key) = (self.world(), object.key());
        world.note(format_args!("user: apply {collection} {key} {}", object["spec"]));
        let outcome = match world.store.get(&collection, &key) {
            Some(old) => {
                let stated = std::mem::replace(&mut object["metadata"], old["metadata"].clone());
                json_patch::merge(&mut object["metadata"], &stated);
                let part = if object["status"].is_null() { Part::Main } else { Part::Whole };
                world.update(&collection, object, part)
            }
            None => world.create(&collection, object),
        };
        assert!(outcome.is_ok(), "{collection} {key} is refused: {:?}", outcome.err());
    }

    #[track_caller]
    pub fn apply_all(&self, objects: &[Value]) {
        objects.iter().for_each(|object| self.apply(object));
    }

    #[track_caller]
    pub fn apply_yaml(&self, yaml: &str) {
        self.apply_all(&documents(yaml));
    }

    /// A JSON merge patch, which may touch the status too.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        let ((collection, key), mut object) = (locate(kind, name), Value::clone(&self.get(kind, name)));
        json_patch::merge(&mut object, &patch);
        let mut world = self.world();
        world.note(format_args!("user: patch {collection} {key} {patch}"));
        let outcome = world.update(&collection, object, Part::Whole);
        assert!(outcome.is_ok(), "the patch of {kind} {name} is refused: {:?}", outcome.err());
    }

    /// Sets a condition, such as one that a node monitoring agent would put on a Node.
    #[track_caller]
    pub fn set_condition(&self, kind: &str, name: &str, condition: Value) {
        let mut object = Value::clone(&self.get(kind, name));
        set_condition(&mut object, condition, self.now());
        self.patch(kind, name, json!({"status": {"conditions": object["status"]["conditions"]}}));
    }

    /// That the object has already gone is no error.
    pub fn delete(&self, kind: &str, name: &str) {
        let ((collection, key), mut world) = (locate(kind, name), self.world());
        world.note(format_args!("user: delete {collection} {key}"));
        world.discard(&collection, &key, None);
    }

    /// Has a running pod succeed now.
    #[track_caller]
    pub fn finish(&self, pod: &str) {
        self.patch("Pod", pod, json!({"status": {"phase": "Succeeded"}}));
        self.set_condition("Pod", pod, json!({"type": "Ready", "status": "False"}));
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<Arc<Value>> {
        let (collection, key) = locate(kind, name);
        self.world().store.get(&collection, &key)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Arc<Value> {
        let Some(object) = self.find(kind, name) else { panic!("there is no {kind} {name}") };
        object
    }

    /// In the order of their keys.
    pub fn list(&self, kind: &str) -> Vec<Arc<Value>> {
        self.world().store.all(&collection_of(kind)).cloned().collect()
    }

    /// The pods labelled `app=APP` that have not finished and are not being deleted.
    pub fn pods(&self, app: &str) -> Vec<Arc<Value>> {
        let is_active = |pod: &&Arc<Value>| pod.label("app") == app && !pod.is_finished() && !pod.is_deleting();
        self.world().store.all(PODS).filter(is_active).cloned().collect()
    }

    /// How many of [`Sim::pods`] are ready.
    pub fn ready(&self, app: &str) -> usize {
        self.pods(app).iter().filter(|pod| pod.is("Ready")).count()
    }

    /// Waits up to half an hour for `count` pods of an app to be ready, and returns the Nodes that its pods are on.
    #[track_caller]
    pub fn wait_ready(&self, app: &str, count: usize) -> Vec<Arc<Value>> {
        self.wait(&format!("{count} ready pods of {app}"), minutes(30), || self.ready(app) >= count);
        self.pods(app).iter().filter_map(|pod| pod.node_name()).unique().map(|node| self.get("Node", node)).collect()
    }

    /// The NodeClaim of a Node.
    #[track_caller]
    pub fn claim_of(&self, node: &str) -> Arc<Value> {
        let provider_id = self.machine(node).instance.provider_id();
        let claim = self.list("NodeClaim").into_iter().find(|claim| claim["status"]["providerID"] == provider_id);
        let Some(claim) = claim else { panic!("{node} has no NodeClaim") };
        claim
    }

    /// Every instance so far, in the order of launch.
    pub fn launches(&self) -> Vec<Machine> {
        self.world().ec2.machines.values().cloned().collect()
    }

    /// The instances that are being paid for.
    pub fn machines(&self) -> Vec<Machine> {
        self.world().ec2.live().filter(|machine| machine.ended_at.is_none()).cloned().collect()
    }

    /// The instance behind a Node, even one that has gone.
    #[track_caller]
    pub fn machine(&self, node: &str) -> Machine {
        let Some(machine) = self.world().ec2.behind(node).cloned() else { panic!("no instance is behind {node}") };
        machine
    }

    /// In dollars, so far.
    pub fn bill(&self) -> f64 {
        let world = self.world();
        world.ec2.machines.values().map(|machine| machine.cost(world.now)).sum()
    }

    /// The same without EC2's minimum of a minute for each instance.
    pub fn bill_for_time_run(&self) -> f64 {
        let world = self.world();
        world.ec2.machines.values().map(|machine| machine.cost_of_life(world.now)).sum()
    }

    /// The pods that the controller has evicted, deleted, or terminated an instance under. DaemonSets' are left out.
    pub fn removals(&self) -> Vec<Removal> {
        self.world().history.removals.clone()
    }

    /// The life of every pod so far but those of DaemonSets, in the order of creation.
    pub fn runs(&self) -> Vec<PodRun> {
        self.world().history.runs.values().filter(|run| !run.is_daemon).cloned().collect()
    }

    /// Each time so far that the controller has broken one of its rules.
    pub fn violations(&self) -> Vec<String> {
        self.world().audit.violations.clone()
    }

    /// What is wrong with the cluster as it stands, if it is at rest.
    pub fn loose_ends(&self) -> Vec<String> {
        self.world().loose_ends()
    }

    /// The state of pools, NodeClaims, Nodes and pods, a line each.
    pub fn summary(&self) -> String {
        let (world, mut text) = (self.world(), String::new());
        for collection in [POOLS, "provisioningrequests", NODE_CLAIMS, NODES, PODS] {
            for object in world.store.all(collection).filter(|it| !it.is_daemon() && !it.is_finished()) {
                let condition = |it: &Value| match it.text("/status") {
                    "True" => it.text("/type").to_owned(),
                    status => format!("{}={status}({}: {})", it.text("/type"), it.text("/reason"), it.text("/message")),
                };
                let facts = [
                    object.node_name().unwrap_or(object.text("/status/nodeName")),
                    object.label(tenon_api::keys::INSTANCE_TYPE),
                    if object.is_deleting() { "deleting" } else { "" },
                ];
                let taints = object.items("/spec/taints").iter().map(|taint| taint.text("/key"));
                let annotations = object["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
                let own = annotations.map(String::as_str).filter(|key| key.starts_with("tenon.sh/"));
                let facts = facts.into_iter().filter(|fact| !fact.is_empty()).chain(taints).chain(own).join(" ");
                let conditions = object.items("/status/conditions").iter().map(condition).join(" ");
                writeln!(text, "{collection} {}: {facts} [{conditions}]", object.key()).expect("a string takes text");
            }
        }
        text
    }
}
