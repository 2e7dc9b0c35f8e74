//! Times whole `tenon plan` processes, from start to exit, with JSON going to a file. `TENON_BINARY` names another build.

#![allow(clippy::expect_used)]

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use nix::sys::resource::{UsageWho, getrusage};

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let read = |path: &str| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect("a sample");
    let one_pod = read("tests/cases/claim-from-zero.yaml");
    let any_type = one_pod.replace("operator: In\n        values: [g4dn]", "operator: Exists");
    let platform = read("tests/workloads/platform-dra.yaml");
    // Smallest first: the peak that the kernel reports is that of all children so far.
    time("one pod, one family", &one_pod, 21);
    time("one pod, any type", &any_type, 21);
    time("platform-dra times 54", &with_replicas_times(&platform, 54), 9);
    time("platform-dra times 540", &with_replicas_times(&platform, 540), 5);
}

fn with_replicas_times(manifest: &str, factor: u32) -> String {
    let scale = |line: &str| match line.split_once("replicas: ") {
        Some((indent, count)) => format!("{indent}replicas: {}\n", count.parse::<u32>().expect("a count") * factor),
        None => format!("{line}\n"),
    };
    manifest.lines().map(scale).collect()
}

fn time(name: &str, manifest: &str, runs: usize) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (input, output) = (folder.path().join("input.yaml"), folder.path().join("plan.json"));
    fs::write(&input, manifest).expect("the input is written");
    let binary = std::env::var_os("TENON_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_tenon").into());
    let run = |_| {
        let mut command = Command::new(&binary);
        command.args(["plan", "-o", "json", "-f"]).arg(&input).stdout(File::create(&output).expect("a file"));
        let start = Instant::now();
        assert!(command.status().expect("tenon runs").success(), "{name} left pods unplaced");
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..runs).map(run).collect();
    times.sort();
    let peak = getrusage(UsageWho::RUSAGE_CHILDREN).expect("the children's usage").max_rss() / 1024;
    let plan = fs::read_to_string(&output).expect("the plan");
    println!("{name}: {:.2?}, {peak} MiB; {} new nodes", times[runs / 2], plan.matches("\"instanceType\"").count());
}
