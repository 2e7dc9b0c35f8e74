//! Objects for unit tests: a plain one of each kind, changed by a JSON merge patch.

#![allow(clippy::unwrap_used, reason = "only tests use it")]

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_api::keys;
use tenon_model::{Node, NodeClaim, NodeClass, NodeOverlay, NodePool, Pod, Snapshot, Stored};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub fn merged(base: Value, patch: Value) -> Value {
    let Value::Object(patch) = patch else { return patch };
    let mut base = if let Value::Object(base) = base { base } else { Default::default() };
    for (key, value) in patch {
        let old = base.remove(&key).unwrap_or_default();
        base.extend((!value.is_null()).then(|| (key, merged(old, value))));
    }
    base.into()
}

fn build<T: Stored<Source: DeserializeOwned>>(name: &str, base: Value, patch: Value) -> T {
    let named = merged(base, json!({"metadata": {"name": name, "uid": name, "creationTimestamp": at(0)}}));
    T::convert(&serde_json::from_value(merged(named, patch)).unwrap()).unwrap()
}

fn template() -> Value {
    json!({"nodeClassRef": {"group": keys::NODE_CLASS_GROUP, "kind": keys::NODE_CLASS_KIND, "name": "default"}, "requirements": []})
}

pub fn pool(name: &str, patch: Value) -> NodePool {
    build(name, json!({"spec": {"template": {"spec": template()}}}), patch)
}

pub fn pool_with_template(spec: Value) -> NodePool {
    pool("pool", json!({"spec": {"template": {"spec": spec}}}))
}

pub fn overlay(name: &str, patch: Value) -> NodeOverlay {
    build(name, json!({"spec": {"requirements": []}}), patch)
}

pub fn class(patch: Value) -> NodeClass {
    let spec = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [], "securityGroupSelectorTerms": []});
    build("default", json!({"spec": spec}), patch)
}

pub fn claim(name: &str, patch: Value) -> NodeClaim {
    build(name, json!({"metadata": {"labels": {keys::NODE_POOL: "pool"}}, "spec": template()}), patch)
}

/// The patch for a claim that has an instance, and passed these stages at one moment.
pub fn passed(stages: &[&str], second: i64) -> Value {
    let condition = |stage| json!({"type": stage, "status": "True", "lastTransitionTime": at(second)});
    let conditions: Vec<_> = stages.iter().map(condition).collect();
    json!({"status": {"providerID": "aws:///z/i-1", "imageID": "ami-1", "conditions": conditions}})
}

/// Registered and Ready.
pub fn node(name: &str, patch: Value) -> Node {
    let metadata = json!({"labels": {keys::REGISTERED: "true"}, "finalizers": [keys::TERMINATION_FINALIZER]});
    build(name, json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}), patch)
}

pub fn pod(name: &str, patch: Value) -> Pod {
    build(name, json!({"spec": {"containers": []}}), patch)
}

pub fn snapshot(claims: impl IntoIterator<Item = NodeClaim>) -> Snapshot {
    let mut snapshot = Snapshot::default();
    claims.into_iter().for_each(|claim| snapshot.insert(claim.name.clone(), claim));
    snapshot
}
