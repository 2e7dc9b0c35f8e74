//! A cluster's dump holds real nodes, and the plan learns from them as the controller would.

use serde_json::json;

use super::{Cluster, PLUGIN_IMAGE, gpu_where};

const GPU: &str = "deviceClassName: gpu";
const ONE_GPU: &str = "nvidia.com/gpu: 1";

impl Cluster {
    /// An initialized node of the pool `gpu`, cordoned so that it only teaches.
    fn node(self, name: &str, instance_type: &str, resources: &str) -> Self {
        let labels = format!(
            "metadata: {{labels: {{karpenter.sh/nodepool: gpu, node.kubernetes.io/instance-type: {instance_type}}}}}"
        );
        let condition = |kind| {
            format!(
                "conditions: [{{type: {kind}, status: 'True', reason: Fine, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}}]"
            )
        };
        self.with("Node", name, &format!("{{providerID: 'aws:///us-east-1a/{name}', unschedulable: true}}"))
            .edit("Node", &labels)
            .edit(
                "Node",
                &format!("status: {{capacity: {{{resources}}}, allocatable: {{{resources}}}, {}}}", condition("Ready")),
            )
            .with(
                "NodeClaim",
                name,
                "{nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}, requirements: []}",
            )
            .edit("NodeClaim", &labels)
            .edit(
                "NodeClaim",
                &format!(
                    "status: {{providerID: 'aws:///us-east-1a/{name}', imageID: ami-1, {}}}",
                    condition("Initialized")
                ),
            )
    }

    /// The last node's slice, with so many GPUs that each have these further fields.
    fn gpus(self, count: usize, fields: &str) -> Self {
        let node = self.0.iter().rfind(|object| object["kind"] == "Node").unwrap()["metadata"]["name"]
            .as_str()
            .unwrap()
            .to_owned();
        let gpu = |index| {
            let attributes = json!({"type": {"string": "gpu"}, "uuid": {"string": format!("GPU-{node}-{index}")}, "driverVersion": {"version": "570.1.0"}});
            let mut gpu = json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "40Gi"}}});
            super::merge(&mut gpu, super::yaml(&format!("{{{fields}}}")));
            gpu
        };
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": (0..count).map(gpu).collect::<Vec<_>>()});
        self.with("ResourceSlice", &node, &spec.to_string())
    }
}

fn p4d(gpus: usize, fields: &str) -> Cluster {
    Cluster::of("p4d").node("a", "p4d.24xlarge", "").gpus(gpus, fields)
}

#[test]
fn one_node_teaches_attributes_and_memory_but_not_its_identity() {
    let version = |major| gpu_where(&format!("GPU.driverVersion.major() >= {major}"));
    p4d(8, "").asking(9, &version(570)).plan().buys(&["p4d.24xlarge"; 2]);
    p4d(8, "").asking(1, &version(580)).plan().refuses("NoMatchingDevice", "driverVersion");
    p4d(8, "").asking(1, &gpu_where("MEMORY == quantity('40Gi')")).plan().buys(&["p4d.24xlarge"]);
    p4d(8, "").asking(1, &gpu_where("GPU.uuid == 'GPU-a-0'")).plan().refuses("NoMatchingDevice", "particular uuid");
}

#[test]
fn one_node_teaches_sharing() {
    Cluster::of("g6").node("a", "g6.xlarge", "nvidia.com/gpu: 4").limited_pods(4, ONE_GPU).plan().buys(&["g6.xlarge"]);
}

#[test]
fn one_node_teaches_allocatable_memory_however_far_off() {
    let pod = "containers: [{name: main, image: app, resources: {requests: {memory: 6600Mi}}}]";
    Cluster::of("m6i").pods(1, pod).plan().buys(&["m6i.large"]);
    Cluster::of("m6i").node("a", "m6i.large", "memory: 6500Mi").pods(1, pod).plan().buys(&["m6i.xlarge"]);
    Cluster::of("m6i").node("a", "m6i.large", "memory: 2Gi").pods(1, pod).plan().buys(&["m6i.xlarge"]);
}

fn requesting(requests: &str) -> String {
    format!("containers: [{{name: main, image: app, resources: {{requests: {{{requests}}}}}}}]")
}

#[test]
fn every_size_is_learnt_in_both_directions_and_a_shortfall_holds_for_the_other_types() {
    let taught = |resources, requests| {
        Cluster::of("m6i").node("a", "m6i.xlarge", resources).pods(1, &requesting(requests)).plan()
    };
    taught("cpu: 2", "cpu: 5").buys(&["m6i.4xlarge"]);
    taught("cpu: 4", "cpu: 4").buys(&["m6i.xlarge"]);
    taught("ephemeral-storage: 90Gi", "ephemeral-storage: 50Gi").buys(&["m6i.xlarge"]);
    taught("ephemeral-storage: 8Gi", "ephemeral-storage: 12Gi").refuses("InsufficientResources", "learnt from node a");
    Cluster::of("m6i").node("a", "m6i.large", "pods: 2").pods(4, "").plan().buys(&["m6i.large"; 2]);
    let unheard_of = Cluster::of("m6i").node("a", "m6i.large", "example.com/encoder: 2, hugepages-2Mi: 1Gi");
    unheard_of
        .limited_pods(4, "example.com/encoder: 1, hugepages-2Mi: 512Mi, memory: 1Gi")
        .plan()
        .buys(&["m6i.large"; 2]);
}

#[test]
fn a_node_outranks_an_overlay_and_ends_a_guess() {
    let wanting =
        |cluster: Cluster| cluster.node("a", "m6i.large", "pods: 29").limited_pods(1, "example.com/encoder: 1").plan();
    let overlay = "{requirements: [], capacity: {example.com/encoder: '4'}}";
    wanting(Cluster::of("m6i").with("NodeOverlay", "o", overlay))
        .refuses("InsufficientResources", "learnt from node a");
    wanting(Cluster::of("m6i").daemon_set("encoder-device-plugin", "example/encoder", ""))
        .refuses("InsufficientResources", "learnt from node a");
}

#[test]
fn what_a_daemon_sets_pod_really_requests_is_learnt_unless_its_template_has_changed() {
    let owner = "{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: u, controller: true}";
    let grown = Cluster::of("m6i")
        .daemon_set("agent", "example/agent", "")
        .node("a", "m6i.xlarge", "")
        .pods(1, &format!("nodeName: a, {}", requesting("cpu: 2")))
        .edit("Pod", &format!("metadata: {{ownerReferences: [{owner}]}}"));
    grown.clone().pods(1, &requesting("cpu: 3")).plan().buys(&["m6i.2xlarge"]);
    let outdated = grown.edit("Pod", "metadata: {labels: {pod-template-generation: '1'}}");
    outdated.pods(1, &requesting("cpu: 3")).plan().buys(&["m6i.xlarge"]);
}

#[test]
fn a_label_that_came_after_boot_is_learnt_and_so_is_one_that_did_not() {
    let node = |cluster: Cluster| cluster.node("a", "g6.xlarge", ONE_GPU);
    let labelled = node(Cluster::of("g6")).edit("Node", "metadata: {labels: {example.com/burnt-in: 'yes'}}");
    labelled.clone().selecting(2, "example.com/burnt-in: 'yes'").plan().buys(&["g6.xlarge"; 2]);
    labelled.selecting(2, "example.com/burnt-in: 'no'").plan().refuses("NoMatchingLabels", "learnt from node a");
    let discovered = Cluster::of("g6").daemon_set("nfd-worker", "nfd/node-feature-discovery", "");
    node(discovered)
        .selecting(1, "feature.node.kubernetes.io/rdma: 'true'")
        .plan()
        .refuses("NoMatchingLabels", "learnt from node a");
}

#[test]
fn a_probe_ends_the_doubt_about_sharing_for_every_model() {
    let unread = Cluster::of("g4dn, g6").plugin_with("{name: CONFIG_FILE, value: /config/config.yaml}");
    let probed = unread.node("a", "g6.xlarge", "nvidia.com/gpu.shared: 4");
    probed.clone().limited_pods(8, "nvidia.com/gpu.shared: 1").plan().buys(&["g4dn.xlarge"; 2]);
    probed.limited_pods(1, ONE_GPU).plan().refuses("DriverWillNotRun", "advertise nvidia.com/gpu.shared");
}

#[test]
fn a_type_whose_node_failed_is_passed_over_and_a_failed_probe_is_a_no() {
    let failed = |cluster: Cluster, instance_type, requests: &str| {
        let condition = "{type: Initialized, status: 'False', reason: InitializationTimeout, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}";
        let claim =
            format!("{{spec: {{resources: {{requests: {{{requests}}}}}}}, status: {{conditions: [{condition}]}}}}");
        cluster.node("a", instance_type, "").edit("NodeClaim", &claim).limited_pods(2, requests)
    };
    failed(Cluster::of("g4dn, g6"), "g4dn.xlarge", ONE_GPU).plan().buys(&["g6.xlarge"; 2]);
    failed(Cluster::of("g4dn, g6"), "g4dn.xlarge", ONE_GPU)
        .node("b", "g4dn.2xlarge", ONE_GPU)
        .plan()
        .buys(&["g4dn.xlarge"; 2]);
    failed(Cluster::of("p4d, p5").daemon_set("plugin", PLUGIN_IMAGE, ""), "p4d.24xlarge", "vpc.amazonaws.com/efa: 4")
        .plan()
        .refuses("DriverWillNotRun", "node a, a p4d.24xlarge, never offered its EFA devices");
}

#[test]
fn a_lesson_holds_for_the_other_sizes_of_a_model_and_a_driver_version_for_every_model() {
    let shrunk = Cluster::of("g6, g6e").node("a", "g6.xlarge", "").gpus(1, "capacity: {memory: {value: 20Gi}}");
    shrunk.clone().asking(1, &gpu_where("MEMORY.isGreaterThan(quantity('22Gi'))")).plan().buys(&["g6e.xlarge"]);
    shrunk
        .asking(1, &gpu_where("GPU.driverVersion.major() >= 580"))
        .plan()
        .refuses("NoMatchingDevice", "driverVersion");
    Cluster::of("g6")
        .node("a", "g6.xlarge", "nvidia.com/gpu: 4")
        .limited_pods(1, "nvidia.com/gpu: 16")
        .plan()
        .buys(&["g6.12xlarge"]);

    let cut = Cluster::of("p5")
        .node("a", "p5.4xlarge", "")
        .gpus(2, "attributes: {type: {string: mig}, profile: {string: 3g.40gb}, parentUUID: {string: GPU-a}}");
    cut.clone().asking(1, GPU).plan().refuses("NoMatchingDevice", "class gpu");
    cut.asking(1, "deviceClassName: mig, count: 16").plan().buys(&["p5.48xlarge"]);
}

#[test]
fn a_node_that_came_up_in_the_other_style_ends_the_assumption() {
    let bought_for_claims = "metadata: {annotations: {karpenter.sh/requested-dra-drivers: gpu.nvidia.com}}";
    let wasted = Cluster::of("g4dn, g6").node("a", "g4dn.xlarge", ONE_GPU).edit("NodeClaim", bought_for_claims);
    wasted.asking(1, GPU).plan().refuses("DriverWillNotRun", "node a shows the NVIDIA device plugin");
}

#[test]
fn one_sick_node_poisons_nothing() {
    let eight = format!("{GPU}, count: 8");
    for sick in [p4d(0, ""), p4d(7, ""), p4d(8, "taints: [{key: gpu.nvidia.com/xid, value: '79', effect: NoSchedule}]")]
    {
        sick.asking(1, &eight).plan().buys(&["p4d.24xlarge"]);
    }
    Cluster::of("p4d")
        .node("a", "p4d.24xlarge", "nvidia.com/gpu: 7")
        .limited_pods(1, "nvidia.com/gpu: 8")
        .plan()
        .buys(&["p4d.24xlarge"]);
}

#[test]
fn a_type_whose_only_node_lacks_a_gpu_is_passed_over_for_the_next() {
    let short = Cluster::of("g5").node("a", "g5.12xlarge", "nvidia.com/gpu: 3");
    short.limited_pods(1, "nvidia.com/gpu: 4").plan().buys(&["g5.24xlarge"]);
}

#[test]
fn two_nodes_that_agree_are_believed_until_a_sound_one_shows() {
    let (eight, two) = (format!("{GPU}, count: 8"), p4d(7, "").node("b", "p4d.24xlarge", "").gpus(7, ""));
    two.clone().asking(1, &eight).plan().refuses("InsufficientDevices", "only 7");
    two.node("c", "p4d.24xlarge", "").gpus(8, "").asking(1, &eight).plan().buys(&["p4d.24xlarge"]);
}

#[test]
fn a_lesson_lapses_with_the_image_or_the_profile() {
    let taught = Cluster::of("g6").node("a", "g6.xlarge", "nvidia.com/gpu: 4").limited_pods(4, ONE_GPU);
    let image =
        |id| taught.clone().edit("EC2NodeClass", &format!("status: {{amis: [{{id: {id}, requirements: []}}]}}"));
    image("ami-1").plan().buys(&["g6.xlarge"]);
    image("ami-2").plan().buys(&["g6.xlarge"; 4]);
    taught.with("DeviceProfile", "new", "gpu: {timeSlicing: {replicas: 2}}").plan().buys(&["g6.xlarge"; 2]);
}

#[test]
fn a_driver_without_a_table_is_learnt() {
    let amd = Cluster::of("g4ad")
        .node("a", "g4ad.xlarge", "")
        .gpus(1, "")
        .edit("ResourceSlice", "spec: {driver: gpu.amd.com}");
    amd.asking(2, "deviceClassName: amd").plan().buys(&["g4ad.xlarge"; 2]);
}
