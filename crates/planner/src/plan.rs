//! The planner's answer.

use std::sync::Arc;

use tenon_api as api;
use tenon_model::{CapacityType, Labels, ObjectKey, ObjectRef, Price, Resources};

use crate::Refusal;

/// Every pod that needs a node is in exactly one of `nodes`, `existing` and `unplaced`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// In the order in which they should open to pods.
    pub nodes: Vec<NewNode>,
    /// By name.
    pub existing: Vec<Placement>,
    /// By pod.
    pub unplaced: Vec<Unplaced>,
    pub warnings: Vec<Warning>,
    /// The placed pods, in an order in which kube-scheduler accepts each on its node. Only pods with affinity, anti-affinity
    /// or spread rules depend on it.
    pub binding_order: Vec<ObjectKey>,
}

impl Plan {
    /// What the new nodes cost together, each at its first choice.
    pub fn price(&self) -> Price {
        self.nodes.iter().map(|node| node.choice.price).sum()
    }
}

/// A node to launch.
#[derive(Clone, Debug, PartialEq)]
pub struct NewNode {
    /// Shared by equal nodes, of which a plan can have tens of thousands.
    pub spec: Arc<NodeSpec>,
    /// Without DaemonSets' pods.
    pub pods: Vec<ObjectKey>,
}

impl std::ops::Deref for NewNode {
    type Target = NodeSpec;

    fn deref(&self) -> &NodeSpec {
        &self.spec
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSpec {
    pub pool: String,
    pub choice: Choice,
    /// Other offerings that run the same pods at nearly the same price, cheapest first.
    pub fallbacks: Vec<Choice>,
    /// For its NodeClaim: the pool's labels, and a value for each custom key of the pool's requirements.
    pub labels: Labels,
    /// For its NodeClaim, besides those of the pool's template.
    pub annotations: Labels,
    /// For its NodeClaim: the pool's, narrowed so that they admit `choice`, some of `fallbacks` and nothing else.
    pub requirements: Vec<api::NodeSelectorRequirement>,
    /// Of its pods and its DaemonSets' together, less what DRA will serve.
    pub requests: Resources,
    /// Of `choice`, with the resources that device plugins will add.
    pub allocatable: Resources,
    pub devices: Vec<DeviceUse>,
    /// A pod planned for an earlier node could take the room of this one's pods, so it should wait its turn.
    pub contested: bool,
}

/// One way to buy a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: CapacityType,
    pub reservation: Option<String>,
    pub price: Price,
}

/// How much of one DRA driver's predicted devices a node's pods take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceUse {
    pub driver: String,
    pub used: usize,
    pub total: usize,
}

/// Pending pods that fit on a node that exists or is starting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The Node's name, or its NodeClaim's until there is one.
    pub name: String,
    pub claim: Option<String>,
    pub pods: Vec<ObjectKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub pod: ObjectKey,
    /// Shared by equal pods.
    pub refusal: Arc<Refusal>,
}

/// Something odd about one object, which stopped nothing else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Warning {
    pub object: ObjectRef,
    pub reason: &'static str,
    pub message: String,
}
