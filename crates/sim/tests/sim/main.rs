//! Scenarios: the real controller through hours and days, in the simulator. docs/testing.md describes it.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bill;
mod cost;
mod faults;
mod gangs;
mod headroom;
mod launches;
mod model;
mod released;
mod removal;
mod repair;
mod seeds;
mod workloads;
