//! What AWS's documentation allows it to do, and what it forbids us.

use tenon_testbed::aws::{PlacementGroup, RawClient};
use tenon_testbed::{Boot, Fault, Object, Value, eventually, json, stays};

use crate::manifests::{class, cpu_pod, in_pool, node_claim, pool, requiring};
use crate::{project_file, setup};

#[tokio::test]
async fn launches_stay_within_aws_limits_and_outlast_its_odd_replies() {
    let odd = setup().aws(|aws| {
        aws.account().empty_first_pages = true;
        aws.account().unsold_types.push("c6i.large".into());
        aws.fail("AddRoleToInstanceProfile", Fault::LostReply, 1);
    });
    let bed = odd.start().await;

    // A type that is listed but not sold is passed over.
    bed.apply_all(&[pool("compute", &["c6i"]), in_pool(cpu_pod("web"), "compute")]).await;
    bed.wait_bound("web").await;
    assert_eq!(bed.aws.launched_types(), ["c6i.xlarge"]);
    let events = bed.events("default").await;
    assert!(events.iter().all(|event| !event.contains("LimitExceeded")), "the role was added at once: {events:?}");

    let labels = [("instance_type", "c6i.xlarge"), ("capacity_type", "spot"), ("zone", "us-east-1a")];
    let spot = bed.controller.metric("karpenter_cloudprovider_instance_type_offering_price_estimate", &labels).await;
    assert_eq!(spot, Some(0.068), "the latest price counts");

    // With this many tags there is room for only one of the two that follow a launch.
    let tags = |count: usize| (0..count).map(|index| (format!("tag-{index}"), "x")).collect::<Value>();
    let mut claim = node_claim("tagged", "m6i.large");
    claim["spec"]["nodeClassRef"]["name"] = json!("many");
    bed.apply_all(&[class("many", json!({"tags": tags(44)})), claim]).await;
    bed.wait("nodeclaim", "tagged", |claim| claim.annotation("karpenter.k8s.aws/tagged") == "true").await;
    assert_eq!(bed.aws.launches()[1].tags["karpenter.sh/nodeclaim"], "tagged");

    for (name, tags) in [("more", tags(46)), ("long", json!({"a": "x".repeat(257)})), ("own", json!({"aws:a": "b"}))] {
        bed.apply_object(&class(name, json!({"tags": tags}))).await;
        bed.wait_event(name, "TagValidationFailed").await;
    }
}

#[tokio::test]
async fn an_impaired_zone_holds_up_no_termination_elsewhere() {
    let bed = setup().start().await;
    let in_zone = |zone: &str| {
        let mut claim = node_claim(zone, "m6i.large");
        let requirement = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone]});
        claim["spec"]["requirements"].as_array_mut().unwrap().push(requirement);
        claim
    };
    bed.apply_all(&[in_zone("us-east-1a"), in_zone("us-east-1b")]).await;
    eventually("both are initialized", async || bed.list("nodeclaims").await.iter().all(|it| it.is("Initialized")))
        .await;

    bed.aws.account().impaired_zone = Some("us-east-1a".into());
    bed.delete_all("nodeclaims", "").await;
    bed.wait_gone("nodeclaim", "us-east-1b").await;
    assert_eq!((bed.list("nodeclaims").await.len(), bed.aws.instances().len()), (1, 1));

    bed.aws.account().impaired_zone = None;
    bed.wait_gone("nodeclaim", "us-east-1a").await;
    assert!(bed.aws.instances().is_empty());
}

#[tokio::test]
async fn the_stacks_policies_allow_all_that_tenon_does_and_nothing_to_other_instances() {
    let stack = setup().aws(|aws| aws.use_policies_of(&project_file("config/cloudformation.yaml")));
    let bed = stack.set("settings.interruptionQueue=demo,settings.enableZonalShift=true").start().await;
    let group = PlacementGroup { id: "pg-01".into(), name: "tight".into(), strategy: "cluster".into() };
    bed.aws.account().placement_groups.push(group);
    let reservation = bed.aws.add_reservation("m6i.large", "us-east-1a", 1);
    let disk = json!({"deviceName": "/dev/xvda", "ebs": {"snapshotID": "snap-1"}});
    let everything = json!({
        "subnetSelectorTerms": [{"id": "subnet-0a"}], "capacityReservationSelectorTerms": [{"id": reservation}],
        "placementGroupSelector": {"name": "tight"}, "blockDeviceMappings": [disk],
    });
    bed.apply_object(&class("default", everything)).await;
    bed.wait("ec2nodeclass", "default", |class| class.items("/status/capacityReservations").len() == 1).await;
    for market in ["reserved", "spot"] {
        let mut claim = node_claim(market, "m6i.large");
        claim["spec"]["requirements"][1]["values"] = json!([market]);
        bed.apply_object(&claim).await;
        bed.wait("nodeclaim", market, |claim| claim.annotation("karpenter.k8s.aws/tagged") == "true").await;
    }

    let (client, launched) = (RawClient::new(bed.aws.url()), bed.aws.launches());
    client.ec2("RebootInstances", &format!("InstanceId.1={}", launched[0].id)).await;
    assert_eq!(bed.aws.launches()[0].reboots, 1);
    bed.aws.send_spot_warning(&launched[1].id);
    bed.wait_gone("nodeclaim", "spot").await;
    bed.delete("nodeclaim", "reserved").await;
    bed.delete("ec2nodeclass", "default").await;
    bed.wait_gone("ec2nodeclass", "default").await;
    assert_eq!(bed.aws.denied(), [""; 0]);
    assert!(bed.aws.account().instance_profiles.is_empty() && bed.aws.account().launch_templates.is_empty());

    let tags =
        launched[0].tags.iter().map(|(key, value)| (key.replace("demo", "other"), value.replace("demo", "other")));
    let other = bed.aws.launch_copy(&launched[0], tags.collect());
    for action in ["TerminateInstances", "RebootInstances", "CreateTags"] {
        let reply = client.ec2(action, &format!("InstanceId.1={other}&ResourceId.1={other}&Tag.1.Key=Name")).await;
        assert_eq!(reply.first("Code"), "UnauthorizedOperation", "{action}");
    }
}

#[tokio::test]
async fn a_class_is_validated_with_what_its_pools_admit() {
    let strict = setup().aws(|aws| {
        let mut account = aws.account();
        (account.only_types, account.only_tenancy) = (Some("g*"), Some("dedicated"));
    });
    let bed = strict.env("SUBNET_REFRESH_INTERVAL", "1s").start().await;
    bed.wait_event("default", "RunInstancesAuthCheckFailed").await;

    // The first pool is forbidden, and so is the cheapest type of the second.
    let dedicated =
        requiring(pool("mixed", &["m6i", "g5"]), "karpenter.k8s.aws/instance-tenancy", "In", &["dedicated"]);
    bed.apply_all(&[pool("forbidden", &["c6i"]), dedicated]).await;
    bed.wait("ec2nodeclass", "default", |class| class.is("Ready")).await;
    assert!(bed.aws.launches().is_empty());
}

#[tokio::test]
async fn an_instance_is_not_taken_for_ended_when_it_loses_a_tag_or_ec2_lags() {
    let bed = setup().env("SWEEP_INTERVAL", "1s").env("INSTANCE_VISIBILITY_DELAY", "0s").start().await;
    let lost_tags = [("unlisted", "eks:eks-cluster-name"), ("forbidden", "karpenter.sh/nodepool")];
    for (number, (name, lost)) in lost_tags.into_iter().enumerate() {
        bed.apply_object(&node_claim(name, "m6i.large")).await;
        bed.wait("nodeclaim", name, |claim| claim.annotation("karpenter.k8s.aws/tagged") == "true").await;
        bed.aws.account().instances[number].tags.remove(lost);
    }
    bed.nodes.boot(Boot { never_joins: true, ..Boot::default() });
    bed.apply_object(&node_claim("slow", "m6i.large")).await;
    bed.wait("nodeclaim", "slow", |claim| claim.is("Launched")).await;
    bed.aws.account().instances[2].launched_at += std::time::Duration::from_hours(1);
    let are_kept = async || bed.list("nodeclaims").await.iter().filter(|claim| !claim.is_deleting()).count() == 3;
    stays("all three are kept, although no listing has them", 4, are_kept).await;

    bed.delete("nodeclaim", "unlisted").await;
    bed.delete("nodeclaim", "forbidden").await;
    bed.wait_gone("nodeclaim", "unlisted").await;
    assert!(!bed.aws.launches()[0].is_alive());

    // IAM lets only tagged instances be ended, so the NodeClaim stays to show what still runs.
    bed.wait_event("forbidden", "cannot be terminated").await;
    assert!(bed.find("nodeclaim", "forbidden").await.is_some() && bed.aws.launches()[1].is_alive());
    bed.aws.account().instances[1].tags.insert("karpenter.sh/nodepool".into(), String::new());
    bed.wait_gone("nodeclaim", "forbidden").await;
    assert_eq!(bed.aws.instances().len(), 1);
}
