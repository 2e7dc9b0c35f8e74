use super::{Cluster, DRA_IMAGE, PLUGIN_IMAGE, mig};

const GPU: &str = "deviceClassName: gpu";
const ONE_GPU: &str = "nvidia.com/gpu: 1";
const TAINTED: &str = "spec: {template: {spec: {taints: [{key: team, effect: NoSchedule}]}}}";

#[test]
fn every_vendors_extended_resource_gets_its_hardware() {
    for (limits, instance_type) in [
        (ONE_GPU, "g4dn.xlarge"),
        ("amd.com/gpu: 2", "g4ad.8xlarge"),
        ("aws.amazon.com/neuron: 1", "inf2.xlarge"),
        ("aws.amazon.com/neuroncore: 4", "inf2.24xlarge"),
        ("nvidia.com/gpu: 1, vpc.amazonaws.com/efa: 1", "g4dn.8xlarge"),
    ] {
        Cluster::of("g4dn, g4ad, inf2").limited_pods(1, limits).plan().buys(&[instance_type]);
    }
}

#[test]
fn without_any_driver_in_sight_a_node_serves_one_style() {
    Cluster::of("p4d").asking(1, GPU).limited_pods(1, ONE_GPU).plan().buys(&["p4d.24xlarge"; 2]);
}

#[test]
fn limits_and_claims_draw_on_the_same_gpus_where_the_class_answers_to_the_resource() {
    let cluster = Cluster::of("p4d").daemon_set("dra", DRA_IMAGE, "");
    cluster.clone().one_ledger().asking(4, GPU).limited_pods(4, ONE_GPU).plan().buys(&["p4d.24xlarge"]);
    cluster.clone().one_ledger().asking(5, GPU).limited_pods(4, ONE_GPU).plan().buys(&["p4d.24xlarge"; 2]);
    cluster.clone().limited_pods(1, "deviceclass.resource.kubernetes.io/gpu: 2").plan().buys(&["p4d.24xlarge"]);
    cluster.limited_pods(1, ONE_GPU).plan().refuses("DriverWillNotRun", "no DaemonSet runs the NVIDIA device plugin");
}

#[test]
fn a_driver_that_provably_stays_off_is_named() {
    let tolerant = "spec: {tolerations: [{operator: Exists}]}";
    let tainted = |image| Cluster::of("g4dn").edit("NodePool", TAINTED).daemon_set("driver", image, "");
    let words = "DaemonSet default/driver does not tolerate the taint team";
    tainted(DRA_IMAGE).asking(1, GPU).edit("Pod", tolerant).plan().refuses("DriverWillNotRun", words);
    tainted(DRA_IMAGE)
        .one_ledger()
        .limited_pods(1, ONE_GPU)
        .edit("Pod", tolerant)
        .plan()
        .refuses("DriverWillNotRun", words);
    tainted(PLUGIN_IMAGE).limited_pods(1, ONE_GPU).edit("Pod", tolerant).plan().refuses("DriverWillNotRun", words);
    tainted("eks/dranet:v1")
        .asking(1, "deviceClassName: efa")
        .edit("Pod", tolerant)
        .plan()
        .refuses("DriverWillNotRun", words);

    let contradicted = Cluster::of("g4dn").edit("NodePool", "spec: {template: {metadata: {labels: {dra: 'false'}}}}");
    contradicted
        .daemon_set("driver", DRA_IMAGE, "nodeSelector: {dra: 'true'}")
        .asking(1, GPU)
        .plan()
        .refuses("DriverWillNotRun", "dra=false");
    Cluster::of("g4dn")
        .daemon_set("plugin", PLUGIN_IMAGE, "")
        .asking(1, GPU)
        .plan()
        .refuses("DriverWillNotRun", "NVIDIA DRA driver");
}

#[test]
fn each_style_goes_to_the_pool_where_its_driver_runs() {
    let cluster = Cluster::of("g4dn")
        .edit("NodePool", "spec: {template: {metadata: {labels: {style: dra}}}}")
        .pool("classic", "g6")
        .edit("NodePool", "spec: {template: {metadata: {labels: {style: plugin}}}}")
        .daemon_set("dra", DRA_IMAGE, "nodeSelector: {style: dra}")
        .daemon_set("plugin", PLUGIN_IMAGE, "nodeSelector: {style: plugin}");
    cluster.clone().limited_pods(1, ONE_GPU).plan().buys(&["g6.xlarge"]);
    cluster.clone().one_ledger().limited_pods(1, ONE_GPU).plan().buys(&["g4dn.xlarge"]);
    cluster.asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
}

#[test]
fn a_label_that_the_pool_leaves_open_gets_the_value_that_brings_the_driver() {
    let open = "spec: {template: {spec: {requirements: [{key: karpenter.k8s.aws/instance-family, operator: In, values: [g4dn]},
                {key: dra, operator: In, values: ['false', 'true']}]}}}";
    let cluster =
        Cluster::of("g4dn").edit("NodePool", open).daemon_set("driver", DRA_IMAGE, "nodeSelector: {dra: 'true'}");
    cluster.asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
}

#[test]
fn a_selector_on_a_label_that_nobody_is_seen_to_set_gets_one_probe() {
    Cluster::of("g4dn")
        .daemon_set("driver", DRA_IMAGE, "nodeSelector: {example.com/ready: 'true'}")
        .asking(9, GPU)
        .plan()
        .probes("default/driver");
}

#[test]
fn labels_that_come_after_boot_are_expected_where_their_labeller_runs() {
    let found =
        Cluster::of("g4dn, g5, m6i").daemon_set("nfd-worker", "registry.k8s.io/nfd/node-feature-discovery:v0.17.0", "");
    let on_nvidia = "nodeSelector: {feature.node.kubernetes.io/pci-10de.present: 'true'}";
    found.clone().daemon_set("driver", DRA_IMAGE, on_nvidia).asking(2, GPU).plan().buys(&["g4dn.xlarge"; 2]);

    let operated = found.daemon_set(
        "nvidia-device-plugin-daemonset",
        PLUGIN_IMAGE,
        "nodeSelector: {nvidia.com/gpu.deploy.device-plugin: 'true'}",
    );
    let wanting = |cluster: Cluster, selector: &str| {
        cluster.limited_pods(1, ONE_GPU).edit("Pod", &format!("spec: {{nodeSelector: {{{selector}}}}}")).plan()
    };
    wanting(operated.clone(), "nvidia.com/gpu.product: NVIDIA-A10G")
        .refuses("NoMatchingLabels", "nvidia.com/gpu.product");
    let labelled = operated.daemon_set(
        "gpu-feature-discovery",
        PLUGIN_IMAGE,
        "nodeSelector: {nvidia.com/gpu.deploy.gpu-feature-discovery: 'true'}",
    );
    wanting(labelled.clone(), "nvidia.com/gpu.product: NVIDIA-A10G").buys(&["g5.xlarge"]);
    wanting(labelled.clone(), "nvidia.com/gpu.family: turing, nvidia.com/gpu.count: '4'").buys(&["g4dn.12xlarge"]);
    wanting(labelled.sample("time-slicing"), "nvidia.com/gpu.product: Tesla-T4-SHARED").buys(&["g4dn.xlarge"]);
}

#[test]
fn bottlerockets_user_data_decides_how_gpus_are_shared() {
    let sliced =
        || Cluster::of("g6").bottlerocket("device-sharing-strategy = 'time-slicing'\ntime-slicing.replicas = 4");
    sliced().limited_pods(4, "nvidia.com/gpu.shared: 1").plan().buys(&["g6.xlarge"]);
    sliced().limited_pods(1, ONE_GPU).plan().refuses("DriverWillNotRun", "advertise nvidia.com/gpu.shared");
    assert!(sliced().limited_pods(1, "nvidia.com/gpu.shared: 2").plan().types().is_empty());
    sliced().asking(1, GPU).plan().refuses("DriverWillNotRun", "Bottlerocket's own device plugin is on");

    let cut = "device-partitioning-strategy = 'mig'\nmig.profile = {'h100.80gb' = '1g.10gb'}";
    Cluster::of("p5").bottlerocket(cut).limited_pods(7, ONE_GPU).plan().buys(&["p5.4xlarge"]);

    let off = || Cluster::of("g6").bottlerocket("enabled = false");
    off().asking(2, GPU).plan().buys(&["g6.xlarge"; 2]);
    off().limited_pods(1, ONE_GPU).plan().refuses("DriverWillNotRun", "turns Bottlerocket's device plugin off");
    Cluster::of("g6").bottlerocket("").daemon_set("dra", DRA_IMAGE, "").asking(1, GPU).plan().warns("GpuServedTwice");
}

#[test]
fn the_drivers_own_settings_are_read() {
    let gates = format!(
        "containers: [{{name: gpus, image: '{DRA_IMAGE}', env: [{{name: FEATURE_GATES, value: 'DynamicMIG=true,'}}]}}]"
    );
    Cluster::of("p4d, p5").daemon_set("dra", DRA_IMAGE, &gates).asking(7, &mig("1g.10gb")).plan().buys(&["p5.4xlarge"]);

    let shares = "metadata: {annotations: {karpenter.k8s.aws/nvidia-consumable-capacity: '3'}}";
    Cluster::of("g6").edit("EC2NodeClass", shares).asking(4, GPU).plan().buys(&["g6.xlarge"; 2]);

    let managed = Cluster::of("p5")
        .edit("NodePool", "spec: {template: {metadata: {labels: {nvidia.com/mig.config: all-2g.20gb}}}}");
    managed.limited_pods(4, ONE_GPU).plan().buys(&["p5.4xlarge"; 2]);
}
