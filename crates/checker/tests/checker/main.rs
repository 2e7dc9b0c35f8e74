//! The planner against the checker, and both against kube-scheduler.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod brute_force;
mod properties;
mod scheduler;
mod sensitivity;
