//! Everything an end-to-end test needs, on loopback.
//!
//! - [`ControlPlane`]: real etcd, kube-apiserver, kube-scheduler and kube-controller-manager.
//! - [`Cluster`]: reads and writes objects as YAML and JSON, much as `kubectl` does.
//! - [`Aws`]: a simulated account, for the real SDK.
//! - [`Nodes`]: boots its instances, and plays their kubelets and drivers.
//! - [`TestBed`]: all of these, with the chart installed and a [`Controller`] running.
//! - [`eventually`] and [`stays`]: waiting.
//!
//! The crate shares no code with the product, so that the two can disagree. Its functions panic
//! where a test could only give up; a panic prints the logs and the cluster's objects.

#![allow(clippy::expect_used, clippy::panic, reason = "a broken test bed fails the test")]

pub mod aws;
mod background;
mod bed;
mod cluster;
mod control_plane;
mod controller;
mod hardware;
mod nodes;
mod object;
mod process;
mod wait;
mod web;

pub use aws::{Aws, Fault};
pub use bed::{NAMESPACE, Setup, TestBed};
pub use cluster::{ApiError, Cluster, documents};
pub use control_plane::{AuditedRequest, ControlPlane, ControlPlaneOptions};
pub use controller::Controller;
pub use nodes::{Boot, Driver, DriverHealth, GPU_OPERATOR, GpuLayout, Nodes, STOP_SECONDS, SliceEdit};
pub use object::Object;
pub use process::{Output, Port, Process, run, tool};
pub use serde_json::{Value, json};
pub use wait::{Outcome, eventually, eventually_within, stays};
pub use web::http_get;
