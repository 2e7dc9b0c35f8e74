//! Every field of an EC2NodeClass reaches EC2 or the node, and a class that cannot work says why.

use tenon_testbed::aws::{ImageFamily, Instance, NetworkCard, PlacementGroup, Subnet};
use tenon_testbed::{Boot, Driver, Object, TestBed, Value, eventually, json};

use crate::bare_setup;
use crate::manifests::{class, cpu_pod, gpu_pod, in_pool, pool, requiring};

const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";

/// Gives a pod a class and pool of its own, and returns its Node and instance once it is bound.
async fn launch(bed: &TestBed, pod: Value, family: &str, changes: Value) -> (Value, Instance) {
    launch_in(bed, pool(pod.name(), &[family]), pod, changes).await
}

/// The same, with a pool of the pod's name.
async fn launch_in(bed: &TestBed, mut pool: Value, mut pod: Value, changes: Value) -> (Value, Instance) {
    let name = pod.name().to_owned();
    pool["spec"]["template"]["spec"]["nodeClassRef"]["name"] = json!(name);
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": name});
    bed.apply_all(&[class(&name, changes), pool, pod]).await;
    let node = bed.wait_bound(&name).await;
    let instance = bed.aws.instances().into_iter().find(|instance| instance.node_name() == node.name());
    (node, instance.unwrap())
}

async fn every_setting_reaches_the_launch_template(bed: &TestBed) {
    let group = PlacementGroup { id: "pg-01".into(), name: "tight".into(), strategy: "cluster".into() };
    bed.aws.account().placement_groups.push(group);
    let disk = json!({"volumeSize": "100G", "volumeType": "gp3", "iops": 4000, "kmsKeyID": "key", "encrypted": true});
    let changes = json!({
        "subnetSelectorTerms": [{"id": "subnet-0b"}, {"id": "subnet-0unknown"}],
        "securityGroupSelectorTerms": [{"name": "nodes"}],
        "placementGroupSelector": {"name": "tight"},
        "userData": "#!/bin/bash\necho \"it's $HOME\"",
        "tags": {"team": "a & <b>", "Name": "mine", "name": "too"},
        "kubelet": {"maxPods": 17, "cpuManagerPolicy": "static"},
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": disk}],
        "instanceStorePolicy": "RAID0",
        "metadataOptions": {"httpPutResponseHopLimit": 2},
        "connectionTracking": {"udpTimeout": 45},
        "associatePublicIPAddress": false,
        "ipPrefixCount": 1,
        "detailedMonitoring": true,
        "context": "ctx",
    });
    let (node, instance) = launch(bed, gpu_pod("full", 1), "g5", changes).await;
    let profile = bed.get("ec2nodeclass", "full").await.text("/status/instanceProfile").to_owned();
    for (pointer, expected) in [
        ("/IamInstanceProfile/Name", profile.as_str()),
        ("/BlockDeviceMapping/0/Ebs/VolumeSize", "94"),
        ("/BlockDeviceMapping/0/Ebs/Iops", "4000"),
        ("/BlockDeviceMapping/0/Ebs/KmsKeyId", "key"),
        ("/MetadataOptions/HttpPutResponseHopLimit", "2"),
        ("/MetadataOptions/HttpTokens", "required"),
        ("/NetworkInterface/0/SecurityGroupId/0", "sg-01"),
        ("/NetworkInterface/0/ConnectionTrackingSpecification/UdpTimeout", "45"),
        ("/NetworkInterface/0/AssociatePublicIpAddress", "false"),
        ("/NetworkInterface/0/Ipv4PrefixCount", "1"),
        ("/Monitoring/Enabled", "true"),
        ("/Placement/GroupId", "pg-01"),
    ] {
        assert_eq!(instance.template.text(pointer), expected, "{pointer} in {:#}", instance.template);
    }
    assert!(["echo \"it's $HOME\"", "RAID0", "cpuManagerPolicy"].iter().all(|text| instance.user_data.contains(text)));
    assert_eq!(
        (&*instance.subnet_id, &*instance.tags["team"], &*instance.tags["Name"]),
        ("subnet-0b", "a & <b>", "mine")
    );
    assert_eq!(bed.aws.account().instance_profiles[&profile].role.as_deref(), Some("node"));
    assert!(bed.aws.calls("CreateFleet").iter().any(|call| call.request["Context"] == "ctx"));
    let lone = &instance.template["NetworkInterface"][0];
    assert_eq!((lone.get("NetworkCardIndex"), lone.get("InterfaceType")), (None, None));
    assert_eq!(node.text("/status/allocatable/pods"), "17");
    assert_eq!(node.label("karpenter.k8s.aws/placement-group-id"), "pg-01");
}

async fn bottlerocket_boots_from_merged_toml(bed: &TestBed) {
    let custom = "[settings.kubernetes.node-labels]\nmine = 'yes'";
    let changes = json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": custom, "instanceStorePolicy": "RAID0"});
    let (node, instance) = launch(bed, cpu_pod("bottlerocket"), "m7g", changes).await;
    assert_eq!((node.label("mine"), node.label("kubernetes.io/arch")), ("yes", "arm64"));
    assert!(
        instance.user_data.contains("\"bind\"") && !instance.user_data.contains("--dirs"),
        "{}",
        instance.user_data
    );
    assert_eq!(instance.template.text("/BlockDeviceMapping/1/DeviceName"), "/dev/xvdb");
}

async fn al2_boots_from_the_newest_image_of_that_name(bed: &TestBed) {
    let mut add = |name| bed.aws.account().images.add(name, ImageFamily::Al2, false).id.clone();
    let [_, newest, _] = ["mine-1", "mine-2", "other"].map(&mut add);
    let changes = json!({"amiFamily": "AL2", "amiSelectorTerms": [{"name": "mine-*"}]});
    assert_eq!(launch(bed, cpu_pod("al2"), "m6i", changes).await.1.image_id, newest);
}

async fn a_pod_that_uses_efa_gets_every_interface(bed: &TestBed) {
    let mut pod = gpu_pod("efa", 8);
    pod["spec"]["containers"][0]["resources"]["limits"]["vpc.amazonaws.com/efa"] = json!("1");
    let (node, instance) = launch(bed, pod, "p4d", json!({})).await;
    assert_eq!(instance.template.items("/NetworkInterface").len(), 4);
    assert_eq!(node.text("/status/allocatable/vpc.amazonaws.com~1efa"), "4");
}

#[tokio::test]
async fn each_family_boots_and_each_setting_acts() {
    let bed = bare_setup().driver(Driver::NvidiaPlugin).driver(Driver::EfaPlugin).start().await;
    tokio::join!(
        every_setting_reaches_the_launch_template(&bed),
        bottlerocket_boots_from_merged_toml(&bed),
        al2_boots_from_the_newest_image_of_that_name(&bed),
        a_pod_that_uses_efa_gets_every_interface(&bed),
    );
    assert_eq!(bed.aws.launches().len(), 4);

    // Deleting a class waits for its nodes, and then leaves nothing of it in AWS.
    let profile = bed.get("ec2nodeclass", "full").await.text("/status/instanceProfile").to_owned();
    bed.delete("ec2nodeclass", "full").await;
    bed.wait_event("full", "WaitingOnNodeClaimTermination").await;
    bed.delete("nodepool", "full").await;
    bed.wait_gone("ec2nodeclass", "full").await;
    assert_eq!((bed.aws.instances().len(), bed.aws.denied()), (3, Vec::new()));
    let account = bed.aws.account();
    assert!(!account.instance_profiles.contains_key(&profile) && account.instance_profiles.len() == 3);
    assert!(account.launch_templates.iter().all(|template| template.tags["karpenter.k8s.aws/ec2nodeclass"] != "full"));
}

fn add_group(bed: &TestBed, id: &str, name: &str, strategy: &str) {
    let mut account = bed.aws.account();
    account.placement_groups.retain(|group| group.name != name);
    account.placement_groups.push(PlacementGroup { id: id.into(), name: name.into(), strategy: strategy.into() });
}

async fn a_custom_image_from_a_parameter_boots_from_untouched_user_data(bed: &TestBed) {
    let image = bed.aws.account().images.add("mine", ImageFamily::Al2, false).id.clone();
    bed.aws.account().images.parameters.extend([("/mine".into(), image.clone()), ("/any".into(), "ami-*".into())]);
    bed.aws.account().policy_overrides.insert("GetParameter".into(), true);
    let script = format!(
        "#!/bin/sh\n/etc/eks/bootstrap.sh demo --apiserver-endpoint {} --b64-cluster-ca {} \
         --kubelet-extra-args --register-with-taints=karpenter.sh/unregistered:NoExecute",
        bed.url(),
        bed.certificate_authority()
    );
    let from = |name| json!({"amiFamily": "Custom", "amiSelectorTerms": [{"ssmParameter": name}], "userData": script});
    let (node, instance) = launch(bed, cpu_pod("custom"), "m6i", from("/mine")).await;
    assert_eq!((&instance.image_id, &instance.user_data), (&image, &script));
    assert_eq!((node.label("karpenter.sh/nodepool"), instance.template.get("BlockDeviceMapping")), ("custom", None));

    bed.apply_object(&class("any", from("/any"))).await;
    bed.wait_event("any", "AMINotFound").await;
}

fn interfaces(instance: &Instance) -> Vec<String> {
    let brief =
        |it: &Value| ["/NetworkCardIndex", "/DeviceIndex", "/InterfaceType"].map(|field| it.text(field)).join(" ");
    instance.template.items("/NetworkInterface").iter().map(brief).collect()
}

/// Gives the p4de cards that are not all alike, as newer types have, and the first zone an IPv6-only subnet.
fn add_odd_network(aws: &tenon_testbed::Aws) {
    let card = |interfaces, types: &[&'static str]| NetworkCard { interfaces, types: types.to_vec() };
    let both = ["interface", "efa", "efa-only"];
    let cards = vec![card(15, &["interface"]), card(1, &["efa-only"]), card(1, &both), card(2, &both)];
    let mut account = aws.account();
    account.network_cards.insert("p4de.24xlarge".into(), cards);
    let subnet = Subnet { id: "subnet-06".into(), is_ipv6_only: true, ..account.subnets[0].clone() };
    account.subnets.push(subnet);
}

async fn each_card_gets_the_efa_that_it_takes(bed: &TestBed) {
    let mut pod = cpu_pod("cards");
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({"vpc.amazonaws.com/efa": "3"});
    let (_, instance) = launch(bed, pod, "p4de", json!({})).await;
    assert_eq!(interfaces(&instance), ["0 0 interface", "1 0 efa-only", "2 0 efa", "3 1 efa"]);
}

async fn listed_interfaces_are_attached_as_listed(bed: &TestBed) {
    let interface =
        |card, device, kind| json!({"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind});
    let listed = [interface(0, 0, "interface"), interface(0, 1, "efa-only"), interface(2, 0, "efa-only")];
    let mut pod = cpu_pod("listed");
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({"vpc.amazonaws.com/efa": "2"});
    let (node, instance) = launch(bed, pod, "p4d", json!({"networkInterfaces": listed, "ipPrefixCount": 1})).await;
    assert_eq!(interfaces(&instance), ["0 0 interface", "0 1 efa-only", "2 0 efa-only"]);
    assert_eq!(node.text("/status/allocatable/vpc.amazonaws.com~1efa"), "2");
}

async fn a_node_is_labelled_with_its_partition_whoever_chose_it(bed: &TestBed) {
    const PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
    const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
    add_group(bed, "pg-02", "racks", "partition");
    let racks = || json!({"placementGroupSelector": {"id": "pg-02"}});
    let dedicated =
        requiring(requiring(pool("third", &["m6i"]), PARTITION, "In", &["3"]), TENANCY, "In", &["dedicated"]);
    let (free, third, some) = tokio::join!(
        launch(bed, cpu_pod("free"), "m6i", racks()),
        launch_in(bed, dedicated, cpu_pod("third"), racks()),
        launch_in(bed, requiring(pool("some", &["m6i"]), PARTITION, "Exists", &[]), cpu_pod("some"), racks()),
    );
    for (node, instance) in [&free, &third, &some] {
        assert_eq!(node.label(PARTITION), instance.partition.unwrap().to_string());
    }
    assert_eq!(free.1.template["Placement"], json!({"GroupId": "pg-02", "Tenancy": "default"}));
    assert_eq!(
        third.1.template["Placement"],
        json!({"GroupId": "pg-02", "Tenancy": "dedicated", "PartitionNumber": "3"})
    );
    assert_eq!(third.0.label(TENANCY), "dedicated");
}

async fn kubelet_expressions_give_the_node_what_was_planned(bed: &TestBed) {
    let kubelet = json!({"maxPods": "min(110, vcpus * 8)", "kubeReserved": {"cpu": "max_pods * 7"}});
    let (node, _) = launch(bed, cpu_pod("computed"), "m6i", json!({"kubelet": kubelet})).await;
    let claim = bed.select("nodeclaims", "karpenter.sh/nodepool=computed").await.remove(0);
    for object in [node, claim] {
        assert_eq!((object.text("/status/allocatable/pods"), object.text("/status/allocatable/cpu")), ("16", "1880m"));
    }
}

async fn a_pod_that_asks_for_a_sandbox_gets_a_type_with_enclaves_turned_on(bed: &TestBed) {
    let sandbox = json!({"eks.amazonaws.com/nitro-sandbox": "1"});
    let capable = json!([{"key": "karpenter.k8s.aws/nitro-sandbox", "operator": "In", "values": ["true"]}]);
    let spec = json!({"requirements": capable, "capacity": sandbox});
    let overlay =
        json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "s"}, "spec": spec});
    let (mut pool, mut pod) = (pool("sandbox", &["m6i"]), in_pool(cpu_pod("sandbox"), "sandbox"));
    pool["spec"]["template"]["spec"]["nodeClassRef"]["name"] = json!("sandbox");
    pod["spec"]["containers"][0]["resources"]["limits"] = sandbox;
    bed.apply_all(&[overlay, class("sandbox", json!({})), pool, pod]).await;
    let launched = async || bed.aws.instances().into_iter().find(|instance| instance.pool() == "sandbox");
    let instance = eventually("it has an instance", launched).await;
    assert_eq!((&*instance.instance_type, instance.template.text("/EnclaveOptions/Enabled")), ("m6i.xlarge", "true"));
}

/// The m6i.large, which would do otherwise, has nine.
async fn a_pod_that_needs_branch_interfaces_gets_a_type_with_enough(bed: &TestBed) {
    let mut pod = cpu_pod("branches");
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({POD_ENI: "10"});
    assert_eq!(launch(bed, pod, "m6i", json!({})).await.1.instance_type, "m6i.xlarge");
}

#[tokio::test]
async fn the_rarer_settings_act() {
    let bed = bare_setup().driver(Driver::EfaPlugin).aws(add_odd_network).start().await;
    bed.nodes.boot_with(|instance| {
        let trunk = (instance.pool() == "branches").then_some((POD_ENI, 18));
        Boot { extra_resources: trunk.into_iter().collect(), ..Boot::default() }
    });
    tokio::join!(
        a_pod_that_needs_branch_interfaces_gets_a_type_with_enough(&bed),
        a_custom_image_from_a_parameter_boots_from_untouched_user_data(&bed),
        listed_interfaces_are_attached_as_listed(&bed),
        each_card_gets_the_efa_that_it_takes(&bed),
        a_node_is_labelled_with_its_partition_whoever_chose_it(&bed),
        kubelet_expressions_give_the_node_what_was_planned(&bed),
        a_pod_that_asks_for_a_sandbox_gets_a_type_with_enclaves_turned_on(&bed),
    );
    assert_eq!(bed.aws.launches().len(), 9);
    assert!(bed.aws.launches().iter().all(|instance| instance.subnet_id != "subnet-06"), "the cluster is IPv4");
    assert!(bed.list("nodeclaims").await.iter().all(|claim| !claim.is("Drifted")));
}

#[tokio::test]
async fn a_node_drifts_when_its_reservation_or_placement_group_is_no_longer_selected() {
    let bed = bare_setup().env("SUBNET_REFRESH_INTERVAL", "1s").env("SWEEP_INTERVAL", "1s").start().await;
    let reservation = bed.aws.add_reservation("m6i.large", "us-east-1b", 1);
    add_group(&bed, "pg-old", "tight", "cluster");
    let mut reserved = pool("reserved", &["m6i"]);
    reserved["spec"]["template"]["spec"]["requirements"][1]["values"] = json!(["reserved", "on-demand"]);
    let terms = json!({"capacityReservationSelectorTerms": [{"tags": {"karpenter.sh/discovery": "demo"}}]});
    let (held, placed) = tokio::join!(
        launch_in(&bed, reserved, cpu_pod("reserved"), terms),
        launch(&bed, cpu_pod("placed"), "m6i", json!({"placementGroupSelector": {"name": "tight"}})),
    );
    assert_eq!(held.1.reservation_id, Some(reservation));

    bed.aws.account().reservations[0].tags.clear();
    add_group(&bed, "pg-new", "tight", "cluster");
    bed.wait_event(held.0.name(), "CapacityReservationDrift").await;
    bed.wait_event(placed.0.name(), "PlacementGroupDrift").await;
    bed.wait_gone("node", held.0.name()).await;
    bed.wait_gone("node", placed.0.name()).await;
    let successors = bed.aws.launches().split_off(2);
    assert!(successors.len() == 2 && successors.iter().all(|instance| instance.reservation_id.is_none()));
    assert!(successors.iter().any(|instance| instance.template["Placement"]["GroupId"] == "pg-new"));
}

#[tokio::test]
async fn a_class_that_cannot_work_says_why() {
    let bed = bare_setup().start().await;
    the_api_server_refuses_a_class_that_breaks_a_rule(&bed).await;
    let alias = |alias| json!([{"alias": alias}]);
    let cases = [
        (json!({"subnetSelectorTerms": [{"tags": {"no": "*"}}]}), "SubnetsReady", "SubnetsNotFound"),
        (json!({"securityGroupSelectorTerms": [{"id": "sg-none"}]}), "SecurityGroupsReady", "SecurityGroupsNotFound"),
        (json!({"amiFamily": "Custom", "amiSelectorTerms": [{"id": "ami-none"}]}), "AMIsReady", "AMINotFound"),
        (json!({"amiSelectorTerms": alias("al2@latest")}), "AMIsReady", "UnsupportedAlias"),
        (json!({"placementGroupSelector": {"id": "pg-none"}}), "PlacementGroupReady", "PlacementGroupNotFound"),
        (json!({"amiSelectorTerms": alias("windows2022@latest")}), "ValidationSucceeded", "WindowsNotSupported"),
        (json!({"userData": "#".repeat(16_000)}), "ValidationSucceeded", "UserDataSizeLimitExceeded"),
        (
            json!({"amiSelectorTerms": alias("bottlerocket@latest"), "userData": "["}),
            "ValidationSucceeded",
            "InvalidUserData",
        ),
        (json!({"kubelet": {"maxPods": "gpus * 8"}}), "ValidationSucceeded", "KubeletExpressionInvalid"),
        (json!({"kubelet": {"maxPods": "0 - vcpus"}}), "ValidationSucceeded", "KubeletExpressionEvaluationFailed"),
        (json!({"role": null, "instanceProfile": "none"}), "ValidationSucceeded", "InstanceProfileNotFound"),
    ];
    for (index, (changes, condition, reason)) in cases.into_iter().enumerate() {
        let name = format!("broken-{index}");
        bed.apply_object(&class(&name, changes)).await;
        let class = bed.wait("ec2nodeclass", &name, |class| class.condition("Ready")["status"] == "False").await;
        assert_eq!(class.condition(condition)["reason"], reason, "{:#}", class["status"]);
    }

    bed.aws.deny("RunInstances");
    bed.apply_object(&class("denied", json!({}))).await;
    assert!(bed.wait_event("denied", "RunInstancesAuthCheckFailed").await.contains("UnauthorizedOperation"));
    bed.aws.account().policy_overrides.clear();
    bed.wait("ec2nodeclass", "denied", |class| class.is("Ready")).await;
    doctor_voices_doubts_before_anything_is_launched(&bed).await;
    assert!(bed.aws.launches().is_empty());
}

async fn doctor_voices_doubts_before_anything_is_launched(bed: &TestBed) {
    let name = "amazon-eks-node-al2023-x86_64-standard-1.34-v20250101";
    let image = bed.aws.account().images.add(name, ImageFamily::Al2023, false).id.clone();
    let mut gpus = pool("gpus", &["g5"]);
    gpus["spec"]["template"]["spec"]["nodeClassRef"]["name"] = json!("driverless");
    gpus["spec"]["limits"] = json!({"gpu": "2"});
    bed.apply(&Driver::NvidiaPlugin.manifest()).await;
    bed.apply_all(&[class("driverless", json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": image}]})), gpus])
        .await;
    bed.wait("ec2nodeclass", "driverless", |class| class.is("Ready")).await;
    let report = bed.tenon(&["doctor", "--no-aws"]).stdout;
    for words in [name, "nvidia.com/gpu"] {
        let says = |line: &str| !line.starts_with("ok") && line.contains("NodePool/gpus") && line.contains(words);
        assert!(report.lines().any(says), "{words}: {report}");
    }
}

async fn the_api_server_refuses_a_class_that_breaks_a_rule(bed: &TestBed) {
    let stored = bed.apply_object(&class("fine", json!({"metadataOptions": {"httpTokens": "optional"}}))).await;
    assert_eq!(stored["spec"]["metadataOptions"]["httpPutResponseHopLimit"], 1);

    let interface = |device, kind| json!({"networkCardIndex": 0, "deviceIndex": device, "interfaceType": kind});
    for (changes, words) in [
        (json!({"instanceProfile": "p"}), "exactly one of role and instanceProfile"),
        (json!({"amiSelectorTerms": [{"id": "ami-1"}]}), "amiFamily is required"),
        (json!({"amiFamily": "AL2"}), "the alias's family"),
        (json!({"amiSelectorTerms": [{"alias": "al2023@latest"}, {"id": "ami-1"}]}), "the only term"),
        (json!({"amiSelectorTerms": [{"alias": "ubuntu@latest"}]}), "alias"),
        (json!({"subnetSelectorTerms": [{"tags": {"a": ""}}]}), "cannot be empty"),
        (json!({"securityGroupSelectorTerms": [{"id": "sg-1", "name": "n"}]}), "cannot be combined"),
        (json!({"capacityReservationSelectorTerms": [{"ownerID": "111122223333"}]}), "a term needs"),
        (json!({"tags": {"karpenter.sh/nodepool": "p"}}), "reserved"),
        (json!({"kubelet": {"kubeReserved": {"gpu": "1"}}}), "the keys can be"),
        (json!({"kubelet": {"kubeReserved": {"cpu": "-1"}}}), "kubeReserved.cpu"),
        (json!({"kubelet": {"maxPods": -1}}), "maxPods"),
        (json!({"kubelet": {"evictionSoft": {"memory.available": "5%"}}}), "needs an evictionSoftGracePeriod"),
        (json!({"kubelet": {"evictionHard": {"memory.available": "101%"}}}), "evictionHard"),
        (json!({"blockDeviceMappings": [{"ebs": {"volumeSize": "59001Gi"}}]}), "volumeSize"),
        (json!({"networkInterfaces": [interface(1, "interface")]}), "card 0, device 0"),
        (json!({"networkInterfaces": [interface(0, "interface"), interface(0, "efa-only")]}), "listed once"),
        (json!({"connectionTracking": {}}), "at least one timeout"),
    ] {
        let refusal = bed.try_apply_object(&class("broken", changes.clone())).await.unwrap_err();
        assert!(format!("{refusal:?}").contains(words), "{changes}: {refusal:?}");
    }
}
