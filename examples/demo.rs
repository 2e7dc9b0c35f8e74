//! What `hack/demo` runs: the real controller on the test bed, with a running commentary.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use tenon_testbed::{Boot, Driver, Object, Setup, TestBed};

/// Shows a GPU pod getting a node from an empty pool. Kubernetes is real; AWS and the node are simulated.
#[derive(Parser)]
#[command(bin_name = "hack/demo")]
struct Options {
    /// Leave everything running until Ctrl-C, and print a KUBECONFIG
    #[arg(long)]
    keep: bool,
    /// Ask for nvidia.com/gpu from the device plugin, not for a claim
    #[arg(long)]
    device_plugin: bool,
    /// Seconds from the driver's start until it offers the GPU
    #[arg(long, value_name = "SECONDS", default_value_t = 1)]
    driver_delay: u32,
    /// The controller to run
    #[arg(long, hide = true)]
    binary: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let (driver, sample) = match options.device_plugin {
        true => (Driver::NvidiaPlugin, "config/samples/gpu-limit.yaml"),
        false => (Driver::NvidiaDra, "config/samples/gpu-claim.yaml"),
    };
    println!("Starting etcd, kube-apiserver, kube-scheduler, kube-controller-manager, simulated AWS and Tenon.");
    let bed = Setup::new(options.binary.canonicalize()?, "charts/tenon").leader_election().driver(driver).start().await;
    let driver_delay = Duration::from_secs(options.driver_delay.into());
    bed.nodes.boot(Boot { join_after: Duration::from_secs(2), driver_delay, ..Boot::default() });

    println!("Applying {sample} to a cluster without nodes.\n");
    bed.apply(&std::fs::read_to_string(sample)?).await;
    narrate(&bed, driver, driver_delay).await;

    let launches = bed.aws.launches().len();
    ensure!(launches == 1, "expected one launch, and there were {launches}");
    println!("\nThe pod is bound after exactly one launch.");
    if options.keep {
        println!("\n  export KUBECONFIG={}\n", bed.kubeconfig().display());
        println!("Logs are beside that file. Ctrl-C stops and removes everything.");
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

async fn narrate(bed: &TestBed, driver: Driver, driver_delay: Duration) {
    let start = Instant::now();
    let say = |step: &str, detail: String| println!("{:>5.1}s  {step:<17}  {detail}", start.elapsed().as_secs_f64());

    let pod = bed.wait("pod", "job", |pod| pod.condition("PodScheduled")["reason"] == "Unschedulable").await;
    say("pending", format!("pod/job: {}", pod.condition("PodScheduled").text("/message")));

    let instance = bed.aws.wait_instances(1).await.remove(0);
    say("launched", format!("{} in {} at ${} an hour", instance.instance_type, instance.zone, instance.price));

    let node = instance.node_name();
    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Registered")).await;
    say("registered", format!("node/{node} for nodeclaim/{}", claim.name()));

    // Each wait has a deadline, which a long delay must not use up.
    tokio::time::sleep(driver_delay.saturating_sub(Duration::from_secs(1))).await;
    say("devices published", published(bed, driver, &node).await);

    let bound_to = bed.wait_bound("job").await;
    let claims = bed.list("resourceclaims").await;
    let device = claims.first().map(|claim| claim.text("/status/allocation/devices/results/0/device"));
    let allocation = device.map(|device| format!(", with {device} allocated to its claim")).unwrap_or_default();
    say("bound", format!("kube-scheduler put pod/job on {}{allocation}", bound_to.name()));
}

async fn published(bed: &TestBed, driver: Driver, node: &str) -> String {
    if driver == Driver::NvidiaPlugin {
        let count = "/status/allocatable/nvidia.com~1gpu";
        return format!(
            "nvidia.com/gpu: {}",
            bed.wait("node", node, |it| !it.text(count).is_empty()).await.text(count)
        );
    }
    let slice = bed.wait_any("resourceslice", |slice| slice.text("/spec/nodeName") == node).await;
    let gpu = &slice["spec"]["devices"][0];
    format!("{} with {}", gpu.text("/attributes/productName/string"), gpu.text("/capacity/memory/value"))
}
