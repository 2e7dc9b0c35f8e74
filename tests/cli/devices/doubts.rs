//! Yes, no or perhaps: what a plan does where its tables end.

use serde_json::json;

use super::{Cluster, DRA_IMAGE, PLUGIN_IMAGE, gpu_where, mig};

const ONE_GPU: &str = "nvidia.com/gpu: 1";
const WITH_EFA: &str = "nvidia.com/gpu: 8, vpc.amazonaws.com/efa: 4";
const NFD_IMAGE: &str = "registry.k8s.io/nfd/node-feature-discovery:v0.17.0";
const SLICED: &str = "sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}";

impl Cluster {
    pub(super) fn labelled(self, labels: &str) -> Self {
        self.edit("NodePool", &format!("spec: {{template: {{metadata: {{labels: {{{labels}}}}}}}}}"))
    }

    pub(super) fn selecting(self, count: usize, selector: &str) -> Self {
        let limits = format!("containers: [{{name: main, image: app, resources: {{limits: {{{ONE_GPU}}}}}}}]");
        self.pods(count, &format!("{limits}, nodeSelector: {{{selector}}}"))
    }

    /// The device plugin with these variables, and the ConfigMap `plugin` mounted.
    pub(super) fn plugin_with(self, variables: &str) -> Self {
        let pod = format!(
            "containers: [{{name: main, image: '{PLUGIN_IMAGE}', env: [{variables}]}}], volumes: [{{name: c, configMap: {{name: plugin}}}}]"
        );
        self.daemon_set("plugin", PLUGIN_IMAGE, &pod)
    }

    pub(super) fn config_map(mut self, data: serde_json::Value) -> Self {
        self.0.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plugin"}, "data": data}));
        self
    }

    fn cold_operator(self) -> Self {
        self.daemon_set("gpu-operator-node-feature-discovery-worker", NFD_IMAGE, "")
    }

    fn on_image(self, name: &str) -> Self {
        self.edit("EC2NodeClass", &format!("spec: {{amiFamily: AL2023, amiSelectorTerms: [{{name: '{name}'}}]}}"))
    }
}

#[test]
fn efa_is_doubted_where_the_other_drivers_are_in_sight_and_its_own_is_not() {
    let training = Cluster::of("p4d").limited_pods(4, WITH_EFA);
    training.plan().buys(&["p4d.24xlarge"; 4]);
    let training = training.daemon_set("plugin", PLUGIN_IMAGE, "");
    training.plan().probes("no DaemonSet in the cluster serves EFA");
    training.daemon_set("efa", "eks/aws-efa-k8s-device-plugin", "").plan().buys(&["p4d.24xlarge"; 4]);
}

#[test]
fn an_image_that_cannot_drive_a_gpu_is_avoided_or_gets_one_node() {
    let standard = Cluster::of("g6").on_image("amazon-eks-node-al2023-x86_64-standard-*").limited_pods(2, ONE_GPU);
    standard.plan().probes("has no NVIDIA drivers");
    standard.with("ClusterPolicy", "policy", "{}").plan().buys(&["g6.xlarge"; 2]);

    let roomy = gpu_where("MEMORY.isGreaterThan(quantity('30Gi'))");
    let priced = |families| {
        let g7 = "requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [g7.2xlarge]}]";
        Cluster::of(families).with("NodeOverlay", "price", &format!("{{{g7}, price: '1'}}")).asking(2, &roomy)
    };
    priced("g7, g6e").plan().buys(&["g6e.xlarge"; 2]);
    priced("g7").plan().probes("needs NVIDIA driver 595");
    priced("g7, g6e").on_image("ours-595").plan().buys(&["g7.2xlarge"; 2]);
}

#[test]
fn the_plugins_config_map_is_read_or_else_probed() {
    let default = "{name: CONFIG_FILE, value: /config/config.yaml}, {name: DEFAULT_CONFIG, value: whole}";
    let unread = Cluster::of("g6").plugin_with(default);
    unread.clone().limited_pods(4, ONE_GPU).plan().probes("ConfigMap default/plugin");
    unread.clone().limited_pods(4, "nvidia.com/gpu.shared: 1").plan().probes("ConfigMap default/plugin");
    unread.clone().sample("time-slicing").limited_pods(5, ONE_GPU).plan().buys(&["g6.xlarge"; 2]);

    let read = unread.config_map(json!({"whole": "version: v1", "sliced": SLICED, "broken": "sharing: ["}));
    let picking = |file: &str| {
        read.clone().labelled(&format!("nvidia.com/device-plugin.config: {file}")).limited_pods(4, ONE_GPU)
    };
    read.clone().limited_pods(4, ONE_GPU).plan().buys(&["g6.xlarge"; 4]);
    picking("sliced").plan().buys(&["g6.xlarge"]);
    picking("broken").plan().probes("cannot be read");
    read.limited_pods(1, "nvidia.com/gpu.shared: 1").plan().refuses("DriverWillNotRun", "advertise nvidia.com/gpu,");

    // A ConfigMap that is mounted for another purpose casts no doubt.
    Cluster::of("g6").plugin_with("").limited_pods(2, ONE_GPU).plan().buys(&["g6.xlarge"; 2]);
}

#[test]
fn a_cluster_policy_shows_what_the_operator_will_run() {
    let policy = |families, spec: &str| Cluster::of(families).cold_operator().with("ClusterPolicy", "policy", spec);
    let mixed = policy("p5", "mig: {strategy: mixed}").labelled("nvidia.com/mig.config: all-3g.40gb");
    mixed.clone().limited_pods(4, "nvidia.com/mig-3g.40gb: 1").plan().buys(&["p5.4xlarge"; 2]);
    mixed.limited_pods(1, ONE_GPU).plan().refuses("DriverWillNotRun", "advertise nvidia.com/mig-3g.40gb");
    let sliced =
        policy("g6", "devicePlugin: {config: {name: plugin, default: any}}").config_map(json!({"any": SLICED}));
    sliced.limited_pods(4, ONE_GPU).plan().buys(&["g6.xlarge"]);
    policy("g6", "gfd: {enabled: false}")
        .selecting(1, "nvidia.com/gpu.product: NVIDIA-L4")
        .plan()
        .refuses("NoMatchingLabels", "gpu.product");
}

#[test]
fn without_its_policy_a_cold_operator_has_its_defaults_but_for_mig() {
    let cold = |families| Cluster::of(families).cold_operator();
    cold("g4dn, g6").selecting(3, "nvidia.com/gpu.product: NVIDIA-L4").plan().buys(&["g6.xlarge"; 3]);
    let cut = cold("p5").labelled("nvidia.com/mig.config: all-1g.10gb");
    cut.clone().limited_pods(56, ONE_GPU).plan().buys(&["p5.48xlarge"]).warns("MIG strategy");
    cut.limited_pods(7, "nvidia.com/mig-1g.10gb: 1").plan().buys(&["p5.4xlarge"]).warns("MIG strategy");
}

#[test]
fn a_custom_mig_layout_is_probed_for_the_partitions_that_the_gpu_can_have() {
    let custom = || Cluster::of("g6, p5").labelled("nvidia.com/mig.config: ours");
    custom().limited_pods(1, "nvidia.com/mig-2g.20gb: 1").plan().buys(&["p5.4xlarge"]).warns("mig.config=ours");
    custom().asking(1, &mig("2g.20gb")).plan().buys(&["p5.4xlarge"]).warns("mig.config=ours");
    custom()
        .limited_pods(1, "nvidia.com/mig-2g.10gb: 1")
        .plan()
        .refuses("DriverWillNotRun", "not nvidia.com/mig-2g.10gb");
    custom().limited_pods(2, ONE_GPU).plan().buys(&["g6.xlarge"; 2]);
}

#[test]
fn a_resource_is_probed_only_where_something_could_provide_it() {
    let fuse = Cluster::of("m6i").limited_pods(3, "example.com/fuse: 1");
    fuse.plan().refuses("InsufficientResources", "example.com/fuse");
    let mounting = "volumes: [{name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}]";
    fuse.daemon_set("fuse", "example/fuse", mounting).plan().probes("DaemonSet default/fuse");

    let pages = Cluster::of("m6i").limited_pods(3, "hugepages-1Gi: 2Gi, memory: 1Gi");
    pages.plan().refuses("InsufficientResources", "huge pages come from");
    let script =
        json!({"spec": {"userData": "#!/bin/sh\necho 2 > /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"}});
    pages.clone().edit("EC2NodeClass", &script.to_string()).plan().probes("user data mentions it");
    pages.with("DeviceProfile", "pages", "resources: {hugepages-1Gi: 6Gi}").plan().buys(&["m6i.xlarge"]);
}

#[test]
fn the_huge_pages_of_an_efa_need_the_efa_and_come_out_of_memory() {
    let p4d = |limits: &str| Cluster::of("p4d").limited_pods(1, limits).plan();
    p4d("hugepages-2Mi: 1Gi, memory: 1Gi").refuses("InsufficientResources", "hugepages-2Mi");
    p4d("memory: 1050Gi").buys(&["p4d.24xlarge"]);
    p4d("memory: 1050Gi, vpc.amazonaws.com/efa: 1").refuses("InsufficientResources", "memory");
}

#[test]
fn only_a_type_with_enclaves_gets_a_sandbox_whatever_an_overlay_says() {
    let sandbox = "eks.amazonaws.com/nitro-sandbox";
    let cluster = Cluster::of("t3, m6i").limited_pods(1, &format!("{sandbox}: 1"));
    cluster.plan().buys(&["m6i.xlarge"]).warns("Nitro Enclaves");
    let overlay = format!("{{requirements: [], capacity: {{{sandbox}: '1'}}}}");
    cluster.with("NodeOverlay", "all", &overlay).plan().buys(&["m6i.xlarge"]);
}

#[test]
fn a_label_is_probed_only_where_its_labeller_runs() {
    let feature = "feature.node.kubernetes.io/cpu-cpuid.AVX512F: 'true'";
    Cluster::of("g6").selecting(3, feature).plan().refuses("NoMatchingLabels", "AVX512F");
    Cluster::of("g6").daemon_set("nfd-worker", NFD_IMAGE, "").selecting(3, feature).plan().probes("default/nfd-worker");
    Cluster::of("g6")
        .cold_operator()
        .selecting(3, "nvidia.com/cuda.driver.major: '580'")
        .plan()
        .probes("cuda.driver.major");
    Cluster::of("g6").cold_operator().selecting(3, "team: a").plan().refuses("NoMatchingLabels", "team");
}

#[test]
fn an_attribute_or_a_driver_without_a_table_is_probed_if_its_program_is_in_sight() {
    let driven = || Cluster::of("g6").daemon_set("dra", DRA_IMAGE, "");
    driven().asking(9, &gpu_where("GPU.partition4 == 1")).plan().probes("partition4");
    driven().asking(1, &gpu_where("GPU.productname == 'x'")).plan().refuses("DeviceSelectorError", "no such key");
    let amd = Cluster::of("g4ad").daemon_set("amd-gpu-dra-driver", "rocm/k8s-gpu-dra-driver", "");
    amd.asking(9, "deviceClassName: amd").plan().probes("gpu.amd.com");
}

#[test]
fn pods_that_must_share_a_network_node_get_one_zone_and_a_warning() {
    let near = |families| {
        let term = "{labelSelector: {matchLabels: {}}, topologyKey: topology.k8s.aws/network-node-layer-3}";
        let rule = format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
        let limits = "containers: [{name: main, image: app, resources: {limits: {nvidia.com/gpu: 8}}}]";
        Cluster::of(families).pods(3, &format!("{limits}, {rule}")).plan()
    };
    let plan = near("g5, p5");
    plan.buys(&["p5.48xlarge"; 3]).warns("TopologyNotPromised");
    assert!(crate::items(&plan.0["nodes"]).iter().all(|node| node["zone"] == plan.0["nodes"][0]["zone"]));
    near("g5").warns("g5 is not known to get it");
}

#[test]
fn shares_of_a_gpu_are_packed_gpu_by_gpu() {
    let sharing = |families, count, annotations: &str| {
        let pod = |cluster: Cluster, _| {
            cluster
                .pods(1, "schedulerName: kai-scheduler")
                .edit("Pod", &format!("metadata: {{annotations: {{{annotations}}}}}"))
        };
        (0..count).fold(Cluster::of(families), pod)
    };
    sharing("m6i, g6", 2, "gpu-fraction: '0.5'").plan().buys(&["g6.xlarge"]);
    sharing("g6", 2, "gpu-fraction: '0.5'").limited_pods(1, ONE_GPU).plan().buys(&["g6.xlarge"; 2]);
    sharing("p4d", 9, "gpu-fraction: '0.6'").plan().buys(&["p4d.24xlarge"; 2]);
    sharing("g4dn, g6", 1, "gpu-memory: '20000'").plan().buys(&["g6.xlarge"]);
    sharing("g6", 1, "gpu-fraction: '0.25', gpu-fraction-num-devices: '2'").plan().buys(&["g6.12xlarge"]);
    sharing("m6i", 1, "gpu-memory: '2000'").plan().refuses("InsufficientResources", "annotation gpu-memory");
}

#[test]
fn slips_in_a_limit_or_a_label_value_are_named() {
    let limited = Cluster::of("g6").edit("NodePool", "spec: {limits: {gpus: 2, cpu: 100}}").plan();
    limited.warns("did you mean nvidia.com/gpu?");
    assert_eq!(crate::items(&limited.0["warnings"]).len(), 1);
    let names = "requirements: [{key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [L4, a10g]}]";
    Cluster::of("g6")
        .edit("NodePool", &format!("spec: {{template: {{spec: {{{names}}}}}}}"))
        .plan()
        .warns("did you mean l4?");
    Cluster::of("g6").selecting(1, "kubernetes.io/arch: x86_64").plan().warns("did you mean amd64?");
}
