//! The controller's memory, latency and idle cost on the test bed. Linux only, as it reads `/proc`.
//!
//! Arguments name the rows to run (`memory`, `latency`, `idle`); the default is all.
//! `TENON_BENCH_SCALE=0.1` shrinks every row, for a quick check that they work. `TENON_BINARY` names another build.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::time::{Duration, Instant};

use tenon_testbed::{Boot, ControlPlaneOptions, Driver, Object, Setup, Value, documents, eventually_within, json};

const PATIENCE: Duration = Duration::from_secs(1800);
const PLATFORM: &str = include_str!("../tests/workloads/platform.yaml");

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // Cargo passes this flag only for `cargo bench`.
    if !arguments.iter().any(|argument| argument == "--bench") {
        return;
    }
    let wanted = |row: &str| arguments.len() == 1 || arguments.iter().any(|argument| argument == row);
    if wanted("latency") {
        latency(scaled(30)).await;
    }
    if wanted("idle") {
        idle(scaled(500), Duration::from_secs(scaled(120) as u64)).await;
    }
    if wanted("memory") {
        memory(scaled(54)).await;
    }
}

fn scaled(size: usize) -> usize {
    let scale: f64 = std::env::var("TENON_BENCH_SCALE").map_or(1.0, |text| text.parse().expect("a number"));
    (size as f64 * scale).ceil() as usize
}

/// The default settings, with the pools and the DaemonSet of `platform.yaml`.
fn setup() -> Setup {
    let binary = std::env::var_os("TENON_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_tenon").into());
    let mut setup = Setup::new(binary, concat!(env!("CARGO_MANIFEST_DIR"), "/charts/tenon"));
    for object in documents(PLATFORM).iter().filter(|object| object["kind"] != "Deployment") {
        setup = setup.apply(&object.to_string());
    }
    setup.leader_election().driver(Driver::NvidiaPlugin)
}

fn deployments() -> Vec<Value> {
    documents(PLATFORM).into_iter().filter(|object| object["kind"] == "Deployment").collect()
}

/// A pod that fills a g4dn.xlarge.
fn gpu_pod(number: usize) -> Value {
    let resources = json!({"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"nvidia.com/gpu": "1"}});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": format!("job-{number}"), "labels": {"app": "job"}},
        "spec": {
            "containers": [{"name": "main", "image": "app", "resources": resources}],
            "tolerations": [{"operator": "Exists", "key": "nvidia.com/gpu"}],
        },
    })
}

fn status_mib(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("Linux's /proc");
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<f64>().unwrap() / 1024.0
}

fn processor_time(process: u32) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("Linux's /proc");
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

/// From a start with all pods pending until every node that they need has been launched.
async fn memory(times: usize) {
    // Nodes never join, so the cap on unproven pools would hold back nearly all launches.
    let setup = setup().env("UNPROVEN_PRICE_LIMIT", "1000000");
    // kube-scheduler's Events on so many pods would swamp a small machine, so the pods come with its verdict.
    let bare = ControlPlaneOptions { scheduler: false, controller_manager: false, ..ControlPlaneOptions::default() };
    let bed = setup.control_plane(bare).start().await;
    bed.controller.terminate().await;
    bed.nodes.boot(Boot { never_joins: true, ..Boot::default() });
    let mut pods = Vec::new();
    for (workload, deployment) in deployments().iter().enumerate() {
        for _ in 0..deployment["spec"]["replicas"].as_u64().unwrap() as usize * times {
            let mut pod = replica(pods.len(), workload, deployment);
            let verdict = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            pod["status"] = json!({"conditions": [verdict]});
            pods.push(pod);
        }
    }
    bed.apply_all(&pods).await;

    let started = Instant::now();
    bed.controller.restart().await;
    let launched = eventually_within(PATIENCE, "every NodeClaim has launched", async || {
        let before = bed.aws.instances().len();
        tokio::time::sleep(Duration::from_secs(15)).await;
        let is_still = before > 0 && bed.aws.instances().len() == before;
        let claims = if is_still { bed.list("nodeclaims").await } else { Vec::new() };
        (is_still && claims.len() == before && claims.iter().all(|claim| claim.is("Launched"))).then_some(before)
    })
    .await;
    let pods = pods.len();
    let peak = status_mib(bed.controller.process().id(), "VmHWM:");
    let (code, took) = (status_mib(bed.controller.process().id(), "RssFile:"), started.elapsed());
    let share = processor_time(bed.controller.process().id()).div_duration_f64(took) * 100.0;
    println!("{pods} pending pods, {launched} nodes launched in {took:.0?}: {share:.0}% of a core");
    println!("  peak memory {peak:.0} MiB, {code:.0} of it code");
}

/// From just before a pod is sent to the API server until its CreateFleet reaches EC2.
async fn latency(pods: usize) {
    let bed = setup().start().await;
    let mut times = Vec::new();
    // The first pod waits for the node class to be resolved, and is not counted.
    for number in 0..=pods {
        let start = Instant::now();
        let pod = bed.apply_object(&gpu_pod(number)).await;
        bed.wait_bound(pod.name()).await;
        times.extend((number > 0).then(|| bed.aws.calls("CreateFleet")[number].at - start));
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    times.sort();
    println!("a pod to its CreateFleet, {pods} times: median {:.0?}, worst {:.0?}", times[pods / 2], times[pods - 1]);
}

async fn idle(nodes: usize, window: Duration) {
    let bed = setup().start().await;
    bed.apply_all(&(0..nodes).map(gpu_pod).collect::<Vec<_>>()).await;
    let writes = || {
        let is_write = |verb: &str| !matches!(verb, "get" | "list" | "watch");
        bed.audit().into_iter().filter(|it| is_write(&it.verb) && it.resource != "leases").collect::<Vec<_>>()
    };
    eventually_within(PATIENCE, "every pod is bound", async || {
        tokio::time::sleep(Duration::from_secs(5)).await;
        bed.select("pods", "app=job").await.iter().all(|pod| pod.node_name().is_some())
    })
    .await;
    // Time for tagging, and for the first look at consolidation, which each write once.
    tokio::time::sleep(window.mul_f64(0.75)).await;

    let process = bed.controller.process().id();
    let (time_before, writes_before) = (processor_time(process), writes().len());
    tokio::time::sleep(window).await;
    let share = (processor_time(process) - time_before).div_duration_f64(window) * 100.0;
    let writes = writes().split_off(writes_before);
    let (nodes, memory) = (bed.aws.instances().len(), status_mib(process, "VmRSS:"));
    println!("idle for {window:?} with {nodes} nodes: {share:.2}% of a core, {} writes, {memory:.0} MiB", writes.len());
    for write in writes.iter().take(5) {
        println!("  {} {}", write.verb, write.uri);
    }
}

fn uid(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012x}")
}

fn replica(number: usize, workload: usize, deployment: &Value) -> Value {
    let owner = format!("{}-{workload:010x}", deployment.name());
    let metadata = json!({
        "name": format!("{owner}-{number:05x}"),
        "labels": {"app": deployment.name(), "pod-template-hash": format!("{workload:010x}")},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": uid(workload)}],
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": deployment["spec"]["template"]["spec"]})
}
