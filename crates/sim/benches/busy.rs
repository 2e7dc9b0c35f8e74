//! The controller's cost on a large, busy cluster: the simulated one, in real time. Linux only, as it reads `/proc`.
//!
//! The cluster lives on the main thread, which is not counted. `TENON_BENCH_SCALE=0.1` shrinks it and the waits.

#![allow(clippy::unwrap_used, clippy::expect_used)]

use std::{
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    time::{Duration, Instant},
};

use tenon_sim::{Boot, Driver, Object, Sim, Value, json, manifests::*, minutes, seconds};

/// The binary's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PODS_ON_A_NODE: usize = 30;
/// Replacing a pod makes three changes: it is deleted, its successor is bound, and that starts.
const REPLACE_EVERY: Duration = Duration::from_millis(300);
const SCRAPE_EVERY: Duration = seconds(30);

fn main() {
    // Cargo passes this flag only for `cargo bench`.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let scale: f64 = std::env::var("TENON_BENCH_SCALE").map_or(1.0, |text| text.parse().expect("a number"));
    large(scale);
    with_hopeless_requests(scale);
}

fn large(scale: f64) {
    let mut cluster = Cluster::new((5_000.0 * scale) as usize);
    let memory_before = memory_mib("VmRSS:");
    cluster.sim.start();
    cluster.churn(seconds(1), |_| false);
    let _scraper = scrape(&cluster.sim);
    let share = cluster.share_of_a_core(minutes(2).mul_f64(scale));
    let (nodes, memory) = (cluster.nodes.len(), memory_mib("VmHWM:") - memory_before);
    println!("{nodes} nodes and {} pods: {share:.1}% of a core, peak memory {memory:.0} MiB", nodes * PODS_ON_A_NODE);
    cluster.time_new_pods((100.0 * scale) as usize);
}

/// Each request is of a size of its own, and only the pool's limit refutes it, so its nodes must be planned first.
fn with_hopeless_requests(scale: f64) {
    let mut cluster = Cluster::new(50);
    let limited = json!({"spec": {"limits": {"nvidia.com/gpu": "16"}}});
    cluster.sim.apply(&merged(pool("training", &["g5", "g6", "g6e", "p4d", "p5"]), limited));
    for number in 0..60 {
        let (name, parameters) = (format!("hopeless-{number}"), json!({"SameZone": "true"}));
        cluster.sim.apply_all(&request(&name, &[(in_pool(gpu_pod(&name, 1), "training"), 17 + number)], parameters));
    }
    cluster.sim.start();
    let share = cluster.share_of_a_core(seconds(30).mul_f64(scale));
    println!("50 nodes and 60 requests that can never fit: {share:.1}% of a core");
    cluster.time_new_pods((30.0 * scale) as usize);
    let requests = cluster.sim.list("ProvisioningRequest");
    assert!(requests.iter().all(|it| !it.is("Provisioned") && !it.is("Failed")), "a request has stopped waiting");
}

struct Cluster {
    sim: Sim,
    nodes: Vec<String>,
    /// Pods are numbered, and the oldest is always the one to be replaced.
    oldest: usize,
    next_change: Instant,
}

impl Cluster {
    /// Full nodes of one type, while the controller is stopped.
    fn new(nodes: usize) -> Self {
        let sim = Sim::with(|setup| {
            (setup.is_in_real_time, setup.start, setup.driver) = (true, jiff::Timestamp::now(), Driver::None);
            setup.boot =
                Boot { join_after: seconds(5), ready_after: seconds(0), built_in_plugin: true, ..Boot::default() };
        });
        let consolidating = json!({"spec": {"disruption": {"consolidateAfter": "30s"}}});
        // Or consolidation would move the services onto the jobs' nodes.
        let taints = json!({"spec": {"template": {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}}});
        sim.apply_all(&[merged(pool("cpu", &["c6a.4xlarge"]), consolidating), merged(pool("gpu", &["g4dn"]), taints)]);
        sim.apply(&in_pool(cpu_pod("first"), "cpu"));
        let first = sim.wait_ready("first", 1).remove(0);
        sim.advance(seconds(3));
        sim.stop();
        sim.delete("Pod", "first");
        let copies = (1..nodes).map(|_| sim.copy_machine(first.name()));
        let cluster = Self {
            nodes: copies.chain([first.name().to_owned()]).collect(),
            sim,
            oldest: 0,
            next_change: Instant::now(),
        };
        for number in 0..nodes * PODS_ON_A_NODE {
            cluster.sim.apply(&cluster.replica(number));
        }
        cluster.sim.advance(seconds(1));
        Self { next_change: Instant::now(), ..cluster }
    }

    /// Of a ReplicaSet of thirty, on thirty nodes.
    fn replica(&self, number: usize) -> Value {
        let workload = number / PODS_ON_A_NODE % self.nodes.len();
        let owner = format!("service-{workload}-{workload:010x}");
        let pod = pod(&owner, json!({"cpu": "520m", "memory": format!("{}Mi", 500 + workload % 200)}));
        let owners =
            json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": true}]);
        let (name, namespace) = (format!("{owner}-{number:05x}"), format!("team-{}", workload % 100));
        let metadata = json!({"name": name, "namespace": namespace, "ownerReferences": owners});
        merged(pod, json!({"metadata": metadata, "spec": {"nodeName": self.nodes[number % self.nodes.len()]}}))
    }

    /// Keeps replacing pods, for `limit` or until `is_done`.
    fn churn(&mut self, limit: Duration, is_done: impl Fn(&Sim) -> bool) {
        let end = Instant::now() + limit;
        while Instant::now() < end && !is_done(&self.sim) {
            if Instant::now() >= self.next_change {
                self.sim.delete("Pod", &self.replica(self.oldest).key());
                self.sim.apply(&self.replica(self.oldest + self.nodes.len() * PODS_ON_A_NODE));
                (self.oldest, self.next_change) = (self.oldest + 1, self.next_change + REPLACE_EVERY);
            }
            self.sim.advance(Duration::from_millis(5));
        }
    }

    /// In percent, over the second of two windows, since each loop may work freely for a while after a start.
    fn share_of_a_core(&mut self, window: Duration) -> f64 {
        self.churn(window, |_| false);
        let before = controller_time();
        self.churn(window, |_| false);
        let share = (controller_time() - before).div_duration_f64(window) * 100.0;
        assert_eq!(self.sim.machines().len(), self.nodes.len(), "the cluster is not at rest");
        share
    }

    fn time_new_pods(&mut self, count: usize) {
        let mut waits: Vec<_> = (0..count).map(|number| self.wait_for_a_claim(number)).collect();
        waits.sort();
        let [median, high] = [50, 99].map(|rank| waits[(count * rank).div_ceil(100) - 1]);
        println!("a pod to its NodeClaim, {count} times: median {median:.0?}, 99th percentile {high:.0?}");
    }

    fn wait_for_a_claim(&mut self, number: usize) -> Duration {
        self.churn(seconds(1), |_| false);
        let (claims, start) = (self.sim.list("NodeClaim").len(), Instant::now());
        let tolerant = json!({"spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}});
        self.sim.apply(&merged(in_pool(gpu_pod(&format!("job-{number}"), 1), "gpu"), tolerant));
        self.churn(minutes(1), |sim| sim.list("NodeClaim").len() > claims);
        start.elapsed()
    }
}

/// Reads the metrics as Prometheus would, until the result is dropped.
fn scrape(sim: &Sim) -> Sender<()> {
    let (metrics, (guard, dropped)) = (sim.metrics(), channel());
    std::thread::spawn(move || {
        while dropped.recv_timeout(SCRAPE_EVERY) == Err(RecvTimeoutError::Timeout) {
            metrics.write_to(drop).expect("metrics");
        }
    });
    guard
}

fn memory_mib(field: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux's /proc");
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<f64>().unwrap() / 1024.0
}

/// The processor time of every thread but this one.
fn controller_time() -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let [all, own] = ["self", "thread-self"].map(|which| {
        let stat = std::fs::read_to_string(format!("/proc/{which}/stat")).expect("Linux's /proc");
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
    });
    all.saturating_sub(own)
}
