//! The planner's rules, each on the smallest cluster that shows it. Generated clusters are in the checker's tests.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod consolidation;
mod disruption;
mod fixture;
mod gangs;
mod launches;
mod lessons;
mod pools;
mod topology;
mod volumes;
