//! Snapshot to plan: what to launch, what to remove, why not.
//!
//! [`plan()`] goes through these stages, none of which does I/O or reads a clock:
//!
//! | Module | Job |
//! |---|---|
//! | `wanted` | which pods need a node |
//! | [`predict`] | the devices that a node will have |
//! | `scene` | pods in groups, and for each group the nodes and offers that its own rules allow |
//! | `solve` | existing nodes, and the rules between pods |
//! | `pack` | the cheapest new nodes for the rest |
//! | `order`, `launch` | the order in which those open; their fallbacks and requirements |
//! | `diagnose`, `warnings` | why a pod got no node; what else is odd |
//!
//! [`disruption`] runs the same stages on the pods of nodes that might go, and [`gang`] on pods that must all get a node
//! or none, and on pods that do not exist yet.

#![warn(clippy::disallowed_methods)]

pub mod admission;
mod diagnose;
pub mod disruption;
pub mod gang;
mod launch;
mod options;
mod order;
mod pack;
mod plan;
pub mod predict;
mod provision;
mod purpose;
mod refusal;
mod scene;
mod solve;
mod tallies;
mod usage;
mod wanted;
mod warnings;

pub use options::{Options, Throttle};
pub use plan::{Choice, DeviceUse, NewNode, NodeSpec, Placement, Plan, Unplaced, Warning};
pub use provision::plan;
pub use purpose::{Opening, Purpose};
pub use refusal::{Blocker, Refusal};
pub use usage::{Usage, fleet_usage};
