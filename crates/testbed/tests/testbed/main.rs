//! The test bed's own tests: what end-to-end tests rely on it for.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod control_plane;
mod simulation;
