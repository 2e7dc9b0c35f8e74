//! What AWS's documentation allows it to do, and what it forbids us.

use tenon_testbed::{Fault, Object, Value, eventually, json};

use crate::manifests::{class, cpu_pod, in_pool, node_claim, pool};
use crate::setup;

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
