//! Short ways into a Kubernetes object held as JSON.

use serde_json::Value;

/// Absent fields read as empty, so that a poll can look at an object that is not finished yet.
pub trait Object {
    /// The string at a JSON pointer such as `/status/phase`.
    fn text(&self, pointer: &str) -> &str;
    /// The array at a JSON pointer.
    fn items(&self, pointer: &str) -> &[Value];
    fn label(&self, key: &str) -> &str;
    fn annotation(&self, key: &str) -> &str;
    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// `namespace/name`, or the name alone for a cluster-scoped object.
    fn key(&self) -> String {
        match self.text("/metadata/namespace") {
            "" => self.name().to_owned(),
            namespace => format!("{namespace}/{}", self.name()),
        }
    }

    /// Whether the condition of this type is `True`.
    fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    /// The node that a pod is bound to.
    fn node_name(&self) -> Option<&str> {
        Some(self.text("/spec/nodeName")).filter(|name| !name.is_empty())
    }

    fn has_taint(&self, key: &str) -> bool {
        self.items("/spec/taints").iter().any(|taint| taint["key"] == key)
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn label(&self, key: &str) -> &str {
        self["metadata"]["labels"][key].as_str().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> &str {
        self["metadata"]["annotations"][key].as_str().unwrap_or_default()
    }

    fn condition(&self, kind: &str) -> &Value {
        self.items("/status/conditions").iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }
}
