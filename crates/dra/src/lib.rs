//! Decides which devices a pod's claims would get on a node, as kube-scheduler would.
//!
//! An [`Allocator`] serves one plan. It shows a node's devices as [`NodeDevices`], whether a driver has published them
//! or they are predicted, and answers a pod's claims with an [`Allocation`] or a [`Refusal`].
//!
//! - `pool`: slices joined into pools, with everything that can run out as a numbered *cell*.
//! - `node`: the pools that a node sees, and what is left of their cells.
//! - `cel`, `filter`: which devices a request accepts.
//! - `problem`: a pod's claims on one node, reduced to candidates that charge cells.
//! - `search`: finds candidates that fit together.
//! - `allocation`, `refusal`, `diagnosis`: the answers.

mod allocation;
mod allocator;
mod cel;
mod diagnosis;
mod filter;
mod node;
mod pool;
mod problem;
mod refusal;
mod search;

pub use allocation::{Allocation, Pick, Share};
pub use allocator::{Allocator, Extended};
pub use node::{NodeDevices, SharedUsage};
pub use pool::Dimension;
pub use refusal::Refusal;
