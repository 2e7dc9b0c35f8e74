//! The real binary, under the chart's ServiceAccount, on a real control plane with simulated AWS
//! and nodes. docs/testing.md describes the test bed.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod aws_rules;
mod capacity;
mod chart;
mod clusters;
mod commands;
mod devices;
mod differential;
mod disruption;
mod failing_nodes;
mod faults;
mod gangs;
mod guides;
mod headroom;
mod interruptions;
mod launches;
mod leadership;
mod manifests;
mod manual;
mod monitoring;
mod moto;
mod node_classes;
mod released;
mod requests;
mod samples;
mod scale_from_zero;
mod scenarios;
mod stretches;
mod takeover;
mod termination;
mod workloads;

use std::path::{Path, PathBuf};

use tenon_testbed::Setup;

/// A test bed with the EC2NodeClass `default`, and no pool or driver yet.
fn setup() -> Setup {
    bare_setup().apply(manifests::NODE_CLASS)
}

/// `TENON_BINARY` names another build to test, such as an installed one.
fn bare_setup() -> Setup {
    let binary = std::env::var_os("TENON_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_tenon").into());
    Setup::new(binary, project_path("charts/tenon"))
}

fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn project_file(path: &str) -> String {
    std::fs::read_to_string(project_path(path)).unwrap()
}
