//! A second opinion on plans, for tests.
//!
//! The checker reads the manifests as plain JSON and has its own, slow and literal, version of each scheduling rule.
//! Of the product it takes only the catalog's facts and the parser of quantities, so a mistake in the model's
//! conversions shows as surely as one in the planner.
//!
//! - `cluster` and `select`: pods, nodes and pools, and how labels and taints match.
//! - `filter`: whether kube-scheduler accepts one pod on one node.
//! - `check`: whether a whole [`Layout`], or a plan, holds.
//! - `search`: what else would have been possible, by trying everything.
//! - `apply`: the objects of the cluster once a layout has come true.
//! - `generate` and `shrink`: random clusters, and the smallest that still shows a fault.
//!
//! Of DRA it knows whole GPUs claimed by count. The allocator has its own comparison with kube-scheduler.

#![allow(clippy::expect_used, clippy::panic, reason = "input that the checker cannot read fails the test")]

mod apply;
mod check;
mod cluster;
mod filter;
pub mod generate;
mod search;
pub mod select;
mod shrink;

pub use check::{Layout, Purchase};
pub use cluster::{Amounts, Cluster, amounts, requests_of};
pub use filter::{Fault, Rule};
pub use search::Outcome;
pub use shrink::{for_seeds, plan, seeds, to_yaml};
