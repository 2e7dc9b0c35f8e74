//! Kubernetes objects, held as JSON.

use jiff::Timestamp;
use serde_json::{Value, json};

/// The objects in a YAML text.
pub fn documents(yaml: &str) -> Vec<Value> {
    let mut all: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    all.retain(Value::is_object);
    all
}

/// Absent fields read as empty. A path is written `/status/phase`.
pub trait Object {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.at(path).as_str()?.parse().ok()
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// `namespace/name`, or the name alone if the object has no namespace.
    fn key(&self) -> String {
        key(self.namespace(), self.name())
    }

    fn label(&self, key: &str) -> &str {
        self.at("/metadata/labels")[key].as_str().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> &str {
        self.at("/metadata/annotations")[key].as_str().unwrap_or_default()
    }

    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions").iter().find(|entry| entry["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Whether the condition of this type is `True`.
    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn is_deleting(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    /// The reference to the object's controller, or null.
    fn owner(&self) -> &Value {
        self.items("/metadata/ownerReferences").iter().find(|it| it["controller"] == true).unwrap_or(&Value::Null)
    }

    /// The node that a pod is bound to.
    fn node_name(&self) -> Option<&str> {
        self.at("/spec/nodeName").as_str()
    }

    /// Whether a pod has succeeded or failed.
    fn is_finished(&self) -> bool {
        matches!(self.text("/status/phase"), "Succeeded" | "Failed")
    }

    /// Whether a pod belongs to a DaemonSet.
    fn is_daemon(&self) -> bool {
        self.owner()["kind"] == "DaemonSet"
    }

    fn has_taint(&self, key: &str) -> bool {
        self.items("/spec/taints").iter().any(|taint| taint["key"] == key)
    }

    fn is_cordoned(&self) -> bool {
        self.at("/spec/unschedulable") == true
    }
}

impl Object for Value {
    fn at(&self, path: &str) -> &Value {
        let step = |value: &'_ Value, name: &str| -> Option<usize> { value.as_array().and_then(|_| name.parse().ok()) };
        path.split('/').skip(1).fold(self, |value, name| step(value, name).map_or_else(|| &value[name], |i| &value[i]))
    }
}

pub(crate) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

/// The API server keeps whole seconds.
pub(crate) fn stamp(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// Makes `object` a dependent of `owner`, in the owner's namespace.
pub(crate) fn owned_by(mut object: Value, owner: &Value) -> Value {
    let (api_version, kind) = (&owner["apiVersion"], &owner["kind"]);
    object["metadata"]["ownerReferences"] = json!([{"apiVersion": api_version, "kind": kind, "name": owner.name(), "uid": owner.uid(), "controller": true}]);
    object["metadata"]["namespace"] = owner["metadata"]["namespace"].clone();
    object
}

/// Adds a condition or replaces the one of its type. The time of transition moves only with the status.
pub(crate) fn set_condition(object: &mut Value, mut condition: Value, now: Timestamp) {
    let old = object.condition(condition.text("/type"));
    let is_same = old["status"] == condition["status"];
    condition["lastTransitionTime"] = if is_same { old["lastTransitionTime"].clone() } else { stamp(now) };
    let mut all = object.items("/status/conditions").to_vec();
    match all.iter_mut().find(|old| old["type"] == condition["type"]) {
        Some(old) => *old = condition,
        None => all.push(condition),
    }
    object["status"]["conditions"] = all.into();
}

/// Whether `text` is `pattern`, in which a final `*` stands for any ending.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |prefix| text.starts_with(prefix))
}
