//! Watches and reconcilers.
//!
//! Watches keep one [`cache`] of the cluster. Each loop looks at all of it, decides with a pure function, and writes
//! what differs; [`runtime`] is what they run on. All lasting state is on the objects, so any instant is a safe one to
//! crash at. In the order of a node's life:
//!
//! - [`inventory`] knows what EC2 sells, and [`nodeclass`] what each class selects.
//! - [`nodepool`] says whether a pool can be used, and [`brake`] whether it has been wasting launches.
//! - [`provision`] turns pending pods into NodeClaims, and `launch` turns those into instances, through the `Cloud`.
//! - [`lifecycle`] registers and initializes their Nodes, or says why it cannot. `opening` lets pods on in turn.
//! - [`disruption`] decides when a working node goes, unless `interruption` hears from AWS that it must.
//! - `request` answers ProvisioningRequests, and [`headroom`] keeps static pools and CapacityBuffers.
//! - `termination` drains a node and ends its instance, and `sweep` finds what was left behind.
//!
//! Beside them, `devices` learns from real nodes, `overlay` reports conflicts, and `observe` and `stall` feed the metrics.

#![warn(clippy::disallowed_methods)]

pub mod brake;
pub mod cache;
pub mod cluster;
mod context;
mod devices;
pub mod disruption;
mod error;
pub mod headroom;
mod interruption;
pub mod inventory;
mod launch;
pub mod lifecycle;
pub mod nodeclass;
pub mod nodepool;
mod observe;
mod opening;
mod overlay;
pub mod provision;
mod request;
mod run;
pub mod runtime;
mod settings;
mod stall;
mod sweep;
mod termination;
#[cfg(test)]
mod testing;

pub use context::Context;
pub use error::{Error, Result};
pub use run::{Environment, run, serve};
pub use runtime::{clock::Clock, ids::Ids};
pub use settings::Settings;
