//! The cluster as planning sees it.
//!
//! Each API object is reduced at the edge to the fields that Tenon uses, in types that are valid once built; a
//! conversion that fails gives an [`Invalid`]. A [`Snapshot`] holds one table per kind. Manifests are loaded into one,
//! the controller keeps one current, and every decision is a pure function of one.

mod capacity_buffer;
mod closure;
mod daemon_set;
pub mod device;
mod fleet_limit;
pub mod gang;
mod intern;
mod invalid;
mod labels;
mod limit_range;
mod meta;
mod node;
mod node_claim;
mod node_class;
mod node_overlay;
mod node_pool;
mod pod;
mod policy;
mod price;
mod provisioning_request;
mod quantity;
mod requirement;
mod resources;
mod snapshot;
mod storage;
mod table;
mod taint;

pub use capacity_buffer::{CapacityBuffer, Scalable, Unresolved};
pub use closure::Closure;
pub use daemon_set::{DaemonSet, Program};
pub use fleet_limit::FleetLimit;
pub use gang::{Attempt, Gang, GangId, Gangs, Seats};
pub use intern::Interner;
pub use invalid::Invalid;
pub use labels::{Labelled, Labels, Over};
pub use limit_range::LimitRange;
pub use meta::{ObjectKey, ObjectRef, Owner};
pub use node::{Node, NodeCondition};
pub use node_claim::{ClaimTerms, NodeClaim};
pub use node_class::NodeClass;
pub use node_overlay::{NodeOverlay, PriceChange};
pub use node_pool::NodePool;
pub use pod::{
    AffinityTerm, ClaimSource, EphemeralVolume, GpuShare, HostPort, Peers, Phase, Pod, PodClaim, PodShape, Pods,
    Preferred, Residents, ShapeDigest, Spread, Waiting,
};
pub use policy::{Namespace, PodBudget, PriorityClass, RuntimeClass};
pub use price::{CapacityType, NotACapacityType, Price};
pub use provisioning_request::{PodTemplate, ProvisioningRequest, RequestClass, RequestParameters};
pub use quantity::{NotAQuantity, Quantity};
pub use requirement::{NodeSelector, NodeSelectorTerm, Requirement, Requirements, Test, canonical_key, node_label};
pub use resources::Resources;
pub use snapshot::{Key, Machine, Snapshot, Stored};
pub use storage::{AttachLimits, EBS_DRIVER, StorageClass, Volume, VolumeAttachment, VolumeClaim, VolumeRequest};
pub use table::Table;
pub use taint::{Effect, Taint, Toleration, TolerationValue};
