//! Nodes, whoever launched them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;

use crate::{
    Invalid, Labels, Resources, Taint,
    meta::{name_of, non_empty, relevant_annotations},
};

/// Leaves out heartbeats and versions, so two readings are equal unless something that matters has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    /// Only those of Karpenter, Tenon and the autoscaling APIs.
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub provider_id: Option<String>,
    /// New after each reboot.
    pub boot_id: String,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<NodeCondition>,
    /// Deprecated, and left empty by kubelets.
    pub phase: String,
    pub created: Option<Timestamp>,
    pub deletion: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCondition {
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub since: Option<Timestamp>,
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }
}

impl TryFrom<&core::Node> for Node {
    type Error = Invalid;

    fn try_from(node: &core::Node) -> Result<Self, Invalid> {
        let (no_spec, no_status) = Default::default();
        let spec: &core::NodeSpec = node.spec.as_ref().unwrap_or(&no_spec);
        let status: &core::NodeStatus = node.status.as_ref().unwrap_or(&no_status);
        let condition = |condition: &core::NodeCondition| NodeCondition {
            kind: condition.type_.clone(),
            status: condition.status.clone(),
            reason: condition.reason.clone().unwrap_or_default(),
            since: condition.last_transition_time.as_ref().map(|time| time.0),
        };
        let allocatable = status.allocatable.as_ref().or(status.capacity.as_ref());
        Ok(Self {
            name: name_of(&node.metadata),
            uid: node.metadata.uid.clone().unwrap_or_default(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            annotations: relevant_annotations(&node.metadata),
            finalizers: node.metadata.finalizers.clone().unwrap_or_default(),
            provider_id: non_empty(&spec.provider_id),
            boot_id: status.node_info.as_ref().map(|info| info.boot_id.clone()).unwrap_or_default(),
            taints: Invalid::each("spec.taints", spec.taints.iter().flatten(), TryFrom::try_from)?,
            cordoned: spec.unschedulable == Some(true),
            capacity: Resources::from_api("status.capacity", status.capacity.as_ref())?,
            allocatable: Resources::from_api("status.allocatable", allocatable)?,
            conditions: status.conditions.iter().flatten().map(condition).collect(),
            phase: status.phase.clone().unwrap_or_default(),
            created: node.metadata.creation_timestamp.as_ref().map(|time| time.0),
            deletion: node.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        })
    }
}
