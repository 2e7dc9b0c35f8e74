//! Custom resource types, from which the CRDs are generated.
//!
//! Each kind has a module. They share [`Condition`], [`NodeSelectorRequirement`], the two duration types and the
//! label, annotation and taint names in [`keys`]. Doc comments on fields become the CRDs' descriptions.
//!
//! Karpenter's own CRDs prune fields that they do not know, so its kinds get no fields of ours: what Tenon adds goes
//! into annotations, conditions and the group `tenon.sh`.

pub mod capacity_buffer;
pub mod condition;
pub mod device_profile;
pub mod duration;
pub mod ec2nodeclass;
pub mod fleet_limit;
pub mod keys;
pub mod nodeclaim;
pub mod nodeoverlay;
pub mod nodepool;
pub mod provisioning_request;
pub mod requirement;
pub mod schema;

pub use capacity_buffer::CapacityBuffer;
pub use condition::{Condition, ConditionStatus, Conditions};
pub use device_profile::{DeviceProfile, DeviceProfileSpec, DeviceProfileStatus};
pub use duration::{DurationOrNever, SpelledDuration};
pub use ec2nodeclass::EC2NodeClass;
pub use fleet_limit::FleetLimit;
pub use nodeclaim::{NodeClaim, NodeClaimSpec, NodeClaimStatus, NodeClassRef};
pub use nodeoverlay::{NodeOverlay, NodeOverlaySpec};
pub use nodepool::{NodePool, NodePoolSpec, NodePoolStatus};
pub use provisioning_request::ProvisioningRequest;
pub use requirement::{NodeSelectorRequirement, Operator};
pub use schema::ResourceList;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// Every definition that the chart installs.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        EC2NodeClass::crd(),
        DeviceProfile::crd(),
        FleetLimit::crd(),
        NodeClaim::crd(),
        NodeOverlay::crd(),
        NodePool::crd(),
        ProvisioningRequest::crd(),
        CapacityBuffer::crd(),
    ]
}
