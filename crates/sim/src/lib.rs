//! The real controller, with all its loops, on an in-memory cluster and cloud and a paused clock.
//!
//! ```text
//! Sim ── starts, kills ──> controller ── link (latency, faults) ──> World: api, cluster, ec2
//! ```
//!
//! - `sim` is what a scenario drives, and [`manifests`] has the objects that many need.
//! - `world` holds all state and an agenda of what is due when. Nothing polls: a change puts a task on the agenda.
//! - `api` is the API server, `cluster` the scheduler, kubelets and built-in controllers, and `ec2` the cloud.
//! - `link` carries the controller's calls to those, and is where a [`Fault`] strikes.
//! - `history` is what happened to pods, and `log` tells the whole run in words.
//! - `audit` checks each thing that the controller does, and the state that it leaves at rest.
//! - [`seeds`] draws whole runs at random, and [`replay`] plays a trace of jobs for its bill.
//!
//! Nothing here uses `tenon-policy`, so a wrong rule there is not repeated here.

#![allow(clippy::expect_used, clippy::panic, reason = "a scenario that cannot be played fails its test")]

mod api;
mod audit;
mod cluster;
mod ec2;
mod fault;
mod history;
mod link;
mod log;
pub mod manifests;
mod object;
pub mod replay;
pub mod seeds;
mod sim;
mod world;

pub use serde_json::{Value, json};

pub use self::{
    cluster::{READY_SECONDS, RUN_SECONDS, STOP_SECONDS},
    ec2::{Boot, Machine, Reservation, ZONES},
    fault::Fault,
    history::{How, PodRun, Removal},
    object::{Object, documents},
    sim::{Driver, Setup, Sim},
    world::{days, hours, minutes, seconds},
};
