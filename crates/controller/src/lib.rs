//! Watches, queues and writes. What to do is decided by `tenon-policy`.
//!
//! Watches keep one [`cache`] of the cluster. Each loop looks at it, asks a pure function, and writes what differs;
//! [`runtime`] is what they run on. All lasting state is on the objects, so any instant is a safe one to crash at.
//! In the order of a node's life:
//!
//! - [`inventory`] knows what EC2 sells, `nodeclass` what each class selects, and `nodepool` whether a pool can be used.
//! - `provision` turns pending pods into NodeClaims, and `request` does so for whole jobs. `launch` gets their instances.
//! - `lifecycle` registers and initializes their Nodes, or says why it cannot. `opening` lets pods on.
//! - `removal` alone closes, drains and ends nodes. `interruption` tells it what AWS says, and `sweep` what was left behind.
//!
//! Beside them, [`headroom`] follows CapacityBuffers, `devices` learns from real nodes, `overlay` reports conflicts, and
//! `observe` and `stall` feed the metrics. Loops share the [`Context`], the writes in `claims` and the `topics`.

#![warn(clippy::disallowed_methods)]

pub mod cache;
mod claims;
pub mod cluster;
mod context;
mod devices;
mod error;
mod fleet_limit;
pub mod headroom;
mod interruption;
pub mod inventory;
mod launch;
mod lifecycle;
mod nodeclass;
mod nodepool;
mod observe;
mod opening;
mod overlay;
mod provision;
mod removal;
mod request;
mod run;
pub mod runtime;
mod settings;
mod stall;
mod sweep;
#[cfg(test)]
mod testing;
mod topics;

pub use context::Context;
pub use error::{Error, Result};
pub use run::{Environment, run, serve};
pub use runtime::{clock::Clock, ids::Ids};
pub use settings::Settings;
