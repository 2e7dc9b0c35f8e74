//! Every decision over time, as pure functions of a snapshot and a moment. The controller carries them out.
//!
//! In the order of a node's life:
//!
//! | Module | Decides |
//! |---|---|
//! | [`nodepool`], [`nodeclass`], [`brake`] | whether a pool can launch, and how fast |
//! | [`provision`], [`request`] | what to launch: for pods, and for gangs |
//! | [`launch`], [`lifecycle`] | a machine's next step, until its node works |
//! | [`opening`], [`admission`] | when a node is opened to pods, and to which |
//! | [`cost`] | what a node costs, and whose cost that is |
//! | [`removal`] | whether, when and how a node goes |
//! | [`sweep`] | what has been left behind |

#![warn(clippy::disallowed_methods)]

pub mod admission;
pub mod brake;
pub mod cost;
pub mod launch;
pub mod lifecycle;
pub mod machine;
pub mod nodeclass;
pub mod nodepool;
pub mod opening;
pub mod provision;
pub mod removal;
pub mod request;
mod settings;
pub mod sweep;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod time;

pub use settings::{FeatureGates, Settings};
