use super::{Cluster, gpu_where, mig};

const GPU: &str = "deviceClassName: gpu";

#[test]
fn selectors_see_the_memory_that_the_driver_publishes() {
    let at_least = |memory| gpu_where(&format!("MEMORY.compareTo(quantity('{memory}')) >= 0"));
    Cluster::of("g4dn, g6, g6e").asking(1, &at_least("16Gi")).plan().buys(&["g6.xlarge"]);
    Cluster::of("g4dn, g6, g6e").asking(1, &at_least("24Gi")).plan().buys(&["g6e.xlarge"]);
    Cluster::of("g4dn, p5").asking(1, &at_least("80Gi")).plan().refuses("NoMatchingDevice", "80Gi");
    Cluster::of("g4dn, g6")
        .asking(1, &format!("{GPU}, capacity: {{requests: {{memory: 20Gi}}}}"))
        .plan()
        .buys(&["g6.xlarge"]);
    Cluster::of("g6, g6f").asking(1, &at_least("5Gi")).plan().buys(&["g6f.2xlarge"]);
    Cluster::of("g6, g6f").asking(1, GPU).plan().buys(&["g6.xlarge"]);
}

#[test]
fn all_takes_a_whole_node() {
    Cluster::of("g6").asking(2, &format!("{GPU}, allocationMode: All")).plan().buys(&["g6.xlarge", "g6.xlarge"]);
    Cluster::of("p4d")
        .asking(1, &format!("{GPU}, allocationMode: All"))
        .asking(1, GPU)
        .plan()
        .buys(&["p4d.24xlarge"; 2]);
    Cluster::of("m6i")
        .asking(1, &format!("{GPU}, allocationMode: All"))
        .plan()
        .refuses("NoMatchingDevice", "class gpu");
}

#[test]
fn an_earlier_alternative_wins_even_when_it_is_dearer() {
    let (l40s, t4) = (gpu_where("GPU.productName == 'NVIDIA L40S'"), gpu_where("GPU.productName == 'Tesla T4'"));
    let devices =
        format!("requests: [{{name: r, firstAvailable: [{{name: big, {l40s}}}, {{name: small, count: 2, {t4}}}]}}]");
    Cluster::of("g4dn, g6e").claiming(1, &devices).plan().buys(&["g6e.xlarge"]);
    Cluster::of("g4dn, g5").claiming(1, &devices).plan().buys(&["g4dn.12xlarge"]);
    Cluster::of("g4dn, g6e").claiming(1, &devices.replace("count: 2, ", "")).plan().buys(&["g6e.xlarge"]);
}

#[test]
fn admin_access_occupies_nothing() {
    Cluster::of("g4dn").asking(1, GPU).asking(2, &format!("{GPU}, adminAccess: true")).plan().buys(&["g4dn.xlarge"]);
}

#[test]
fn constraints_follow_the_wiring_of_the_machine() {
    let gpus = |count, relation| {
        format!(
            "requests: [{{name: r, exactly: {{{GPU}, count: {count}}}}}], constraints: [{{{relation}: resource.kubernetes.io/pcieRoot}}]"
        )
    };
    Cluster::of("g5, g6").claiming(1, &gpus(2, "matchAttribute")).plan().buys(&["g5.12xlarge"]);
    Cluster::of("g4dn, g6").claiming(1, &gpus(2, "distinctAttribute")).plan().buys(&["g6.12xlarge"]);
    Cluster::of("p4d").claiming(1, &gpus(3, "matchAttribute")).plan().refuses("DeviceConstraintNotMet", "pcieRoot");

    let pair = format!(
        "requests: [{{name: gpu, exactly: {{{GPU}}}}}, {{name: nic, exactly: {{deviceClassName: efa}}}}],
         constraints: [{{matchAttribute: resource.kubernetes.io/pcieRoot}}]"
    );
    Cluster::of("g6e").claiming(1, &pair).plan().refuses("DeviceConstraintNotMet", "pcieRoot");
    Cluster::of("g4dn").claiming(1, &pair).plan().buys(&["g4dn.8xlarge"]);
    Cluster::of("p4d").claiming(5, &pair).plan().buys(&["p4d.24xlarge"; 2]);
}

#[test]
fn neuron_devices_come_in_connected_groups() {
    let group = |count| {
        format!(
            "requests: [{{name: r, exactly: {{deviceClassName: neuron, count: {count}}}}}], constraints: [{{matchAttribute: resource.aws.com/devicegroup4_id}}]"
        )
    };
    Cluster::of("trn1").claiming(4, &group(4)).plan().buys(&["trn1.32xlarge"]);
    Cluster::of("trn1").claiming(1, &group(5)).plan().refuses("DeviceConstraintNotMet", "devicegroup4_id");
    Cluster::of("inf2, g4dn").asking(1, "deviceClassName: neuron").plan().buys(&["inf2.xlarge"]);
}

#[test]
fn a_node_has_one_compute_domain_channel() {
    Cluster::of("p4d").asking(2, "deviceClassName: channel").plan().buys(&["p4d.24xlarge"; 2]);
}

#[test]
fn pods_that_name_one_claim_share_its_node() {
    let shared = Cluster::of("g4dn").with(
        "ResourceClaim",
        "shared",
        &format!("devices: {{requests: [{{name: r, exactly: {{{GPU}}}}}]}}"),
    );
    let pod = "resourceClaims: [{name: c, resourceClaimName: shared}], containers: [{name: main, image: app, resources: {requests: {cpu: '2'}}}]";
    shared.pods(3, pod).plan().buys(&["g4dn.2xlarge"]);
}

#[test]
fn admin_access_needs_a_namespace_that_allows_it() {
    let cluster =
        Cluster::of("g4dn").with("Namespace", "default", "{}").asking(1, &format!("{GPU}, adminAccess: true"));
    cluster.plan().refuses("MissingReference", "admin-access=true");
    cluster
        .edit("Namespace", "metadata: {labels: {resource.kubernetes.io/admin-access: 'true'}}")
        .plan()
        .buys(&["g4dn.xlarge"]);
}

#[test]
fn a_claim_holds_256_pods_and_is_allocated_anew_once_its_node_has_gone() {
    let shared = Cluster::of("g6").with(
        "ResourceClaim",
        "shared",
        &format!("devices: {{requests: [{{name: r, exactly: {{{GPU}}}}}]}}"),
    );
    let pod = "resourceClaims: [{name: c, resourceClaimName: shared}]";
    assert_eq!(crate::items(&shared.clone().pods(260, pod).plan().0["unplaced"]).len(), 4);

    let gone = "status: {allocation: {devices: {results: [{request: r, driver: gpu.nvidia.com, pool: gone, device: gpu-0}]},
                nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [gone]}]}]}}}";
    let stranded = shared.edit("ResourceClaim", gone).pods(1, pod);
    stranded.plan().buys(&["g6.xlarge"]);
    let held = stranded.edit("ResourceClaim", "status: {reservedFor: [{resource: pods, name: other, uid: '1'}]}");
    held.plan().refuses("NoMatchingLabels", "its allocated ResourceClaim");
}

#[test]
fn a_daemon_sets_claim_takes_a_device_of_every_node() {
    let agent = |access| {
        Cluster::of("g4dn")
            .with(
                "ResourceClaimTemplate",
                "agent",
                &format!("spec: {{devices: {{requests: [{{name: r, exactly: {{{GPU}, adminAccess: {access}}}}}]}}}}"),
            )
            .daemon_set("agent", "agent", "resourceClaims: [{name: c, resourceClaimTemplateName: agent}]")
    };
    agent(false).asking(1, GPU).plan().buys(&["g4dn.12xlarge"]);
    agent(true).asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
}

#[test]
fn a_rule_covers_future_nodes_unless_it_names_a_pool_or_is_tolerated() {
    let rule = |selector: &str, effect| {
        Cluster::of("g4dn").with(
            "DeviceTaintRule",
            "drain",
            &format!("{{deviceSelector: {selector}, taint: {{key: example.com/drain, effect: {effect}}}}}"),
        )
    };
    rule("{}", "NoExecute").asking(1, GPU).plan().refuses("UntoleratedDeviceTaint", "DeviceTaintRule drain");
    rule("{device: gpu-0}", "NoSchedule").asking(1, GPU).plan().buys(&["g4dn.12xlarge"]);
    rule("{pool: some-node}", "NoSchedule").asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
    rule("{driver: dra.net}", "NoSchedule").asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
    rule("{}", "None").asking(1, GPU).plan().buys(&["g4dn.xlarge"]);
    rule("{}", "NoSchedule")
        .asking(1, &format!("{GPU}, tolerations: [{{key: example.com/drain, operator: Exists}}]"))
        .plan()
        .buys(&["g4dn.xlarge"]);
}

#[test]
fn a_value_that_is_unknown_before_launch_is_never_invented() {
    let recent = gpu_where("GPU.driverVersion.isGreaterThan(semver('550.0.0'))");
    Cluster::of("g4dn").asking(9, &recent).plan().probes("driverVersion");
    Cluster::of("g4dn")
        .asking(1, &gpu_where("GPU.uuid == 'GPU-1234'"))
        .plan()
        .refuses("NoMatchingDevice", "particular uuid");
    Cluster::of("g4dn")
        .asking(1, &gpu_where("GPU.index == 0"))
        .plan()
        .refuses("DeviceSelectorError", "no such key: index");
    Cluster::of("g4dn")
        .asking(1, &gpu_where("MEMORY > quantity('1Gi')"))
        .plan()
        .refuses("DeviceSelectorError", "no such overload");
}

#[test]
fn a_hostile_claim_is_refused_and_its_neighbour_is_served() {
    let endless = "lists.range(999).all(a, lists.range(999).all(b, lists.range(999).all(c, true)))".to_owned();
    for exactly in [
        gpu_where(&endless),
        gpu_where(&"(".repeat(9000)),
        format!("{GPU}, count: 33"),
        "deviceClassName: absent".to_owned(),
    ] {
        let plan = Cluster::of("g4dn, g5, g6").asking(1, &exactly).asking(1, GPU).plan();
        assert_eq!((plan.types(), crate::items(&plan.0["unplaced"]).len()), (vec!["g4dn.xlarge"], 1), "{:#}", plan.0);
    }
}

#[test]
fn a_device_that_every_node_reaches_needs_no_special_node() {
    let slice = "{driver: fabric.test, allNodes: true, pool: {name: p, generation: 1, resourceSliceCount: 1}, devices: [{name: a}]}";
    let cluster =
        Cluster::of("m6i").class("fabric", "device.driver == 'fabric.test'").with("ResourceSlice", "fabric", slice);
    cluster.clone().asking(1, "deviceClassName: fabric").plan().buys(&["m6i.large"]);
    assert_eq!(crate::items(&cluster.asking(2, "deviceClassName: fabric").plan().0["unplaced"]).len(), 1);
}

#[test]
fn a_mig_claim_buys_nothing_where_no_gpu_is_partitioned() {
    Cluster::of("p5").asking(1, &mig("1g.10gb")).plan().refuses("NoMatchingDevice", "class mig");
}
