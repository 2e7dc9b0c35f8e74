//! Each sample in `config/samples/device-profiles` does what its comment says.

use super::{Cluster, PLUGIN_IMAGE, gpu_where, mig};

const GPU: &str = "deviceClassName: gpu";

#[test]
fn a_profile_outranks_the_daemon_sets() {
    let cluster = Cluster::of("g4dn").daemon_set("plugin", PLUGIN_IMAGE, "").sample("served-by");
    cluster.clone().asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
    cluster.limited_pods(1, "nvidia.com/gpu: 1").plan().refuses("DriverWillNotRun", "DeviceProfile served-by");
}

#[test]
fn sharing_multiplies_what_the_plugin_advertises() {
    Cluster::of("g6").sample("time-slicing").limited_pods(5, "nvidia.com/gpu: 1").plan().buys(&["g6.xlarge"; 2]);
    Cluster::of("g6").sample("mps").limited_pods(2, "nvidia.com/gpu.shared: 1").plan().buys(&["g6.xlarge"]);
}

#[test]
fn the_heavier_profile_wins() {
    let heavier = Cluster::of("g6").sample("time-slicing").with(
        "DeviceProfile",
        "z",
        "{weight: 1, gpu: {timeSlicing: {replicas: 8}}}",
    );
    heavier.limited_pods(8, "nvidia.com/gpu: 1").plan().buys(&["g6.xlarge"]);
}

#[test]
fn static_partitions_serve_either_style() {
    let cluster = || Cluster::of("p5").sample("static-mig");
    cluster().asking(3, &mig("1g.10gb")).asking(1, &mig("3g.40gb")).plan().buys(&["p5.4xlarge"]);
    cluster().limited_pods(2, "nvidia.com/mig-3g.40gb: 1").plan().buys(&["p5.4xlarge"; 2]);
    cluster().asking(1, GPU).plan().refuses("NoMatchingDevice", "class gpu");
    let wrong = Cluster::of("p4d").with("DeviceProfile", "wrong", "gpu: {mig: {profiles: {3g.40gb: 2}}}");
    wrong.asking(1, &mig("3g.40gb")).plan().refuses("DriverWillNotRun", "has no MIG profile 3g.40gb");
}

#[test]
fn dynamic_partitions_draw_on_the_counters_of_their_gpu() {
    let cluster = || Cluster::of("p5").sample("dynamic-mig");
    cluster().asking(1, &mig("4g.40gb")).asking(1, &mig("3g.40gb")).plan().buys(&["p5.4xlarge"]);
    cluster().asking(2, &mig("4g.40gb")).plan().buys(&["p5.4xlarge"; 2]);
    cluster().asking(1, &mig("1g.10gb")).asking(1, GPU).plan().buys(&["p5.4xlarge"; 2]);
    Cluster::of("p4d").sample("dynamic-mig").asking(56, &mig("1g.5gb")).plan().buys(&["p4d.24xlarge"]);
    cluster().asking(1, &format!("{}, count: 25", mig("2g.20gb"))).plan().refuses("InsufficientDevices", "25 devices");
}

#[test]
fn claims_share_a_gpu_by_memory() {
    let asking = |count| {
        Cluster::of("g6")
            .sample("consumable-shares")
            .asking(count, &format!("{GPU}, capacity: {{requests: {{memory: 7Gi}}}}"))
    };
    asking(3).plan().buys(&["g6.xlarge"]);
    asking(4).plan().buys(&["g6.xlarge"; 2]);
    asking(1).asking(1, GPU).plan().buys(&["g6.xlarge"; 2]);
}

#[test]
fn overrides_settle_unknown_values_and_correct_known_ones() {
    let wanted = gpu_where("GPU.driverVersion.major() >= 580 && MEMORY.isGreaterThan(quantity('23.5Gi'))");
    Cluster::of("g6").sample("overrides").asking(2, &wanted).plan().buys(&["g6.xlarge"; 2]);
}

#[test]
fn other_drivers_and_plugins_are_known_only_from_a_profile() {
    Cluster::of("g4ad").asking(1, "deviceClassName: amd").plan().refuses("NoMatchingDevice", "class amd");
    Cluster::of("g4ad").sample("other-driver").asking(2, "deviceClassName: amd").plan().buys(&["g4ad.8xlarge"]);
    Cluster::of("m6i")
        .sample("extended-resource")
        .limited_pods(3, "example.com/encoder: 1")
        .plan()
        .buys(&["m6i.large"; 2]);
}

#[test]
fn taints_must_be_tolerated_and_startup_taints_need_not_be() {
    let tolerant = format!("{GPU}, tolerations: [{{key: example.com/reserved, value: research}}]");
    Cluster::of("g6")
        .sample("taints")
        .asking(1, GPU)
        .plan()
        .refuses("UntoleratedDeviceTaint", "example.com/reserved=research");
    Cluster::of("g6").sample("taints").asking(1, &tolerant).plan().buys(&["g6.xlarge"]);
    Cluster::of("g6").sample("startup-taints").asking(1, GPU).plan().buys(&["g6.xlarge"]);
}

#[test]
fn an_invalid_profile_warns_and_stops_nothing() {
    let invalid =
        Cluster::of("g6").with("DeviceProfile", "both", "gpu: {timeSlicing: {replicas: 2}, mps: {replicas: 2}}");
    invalid.asking(1, GPU).plan().buys(&["g6.xlarge"]).warns("exclude each other");
}
