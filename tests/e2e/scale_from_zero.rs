//! A GPU pod in a cluster without nodes gets exactly one.

use std::time::Duration;

use tenon_testbed::{Boot, ControlPlaneOptions, Driver, Object, Value, eventually, json, stays};

use crate::manifests::{claim_pod, deployment, gpu_pod, pool};
use crate::{bare_setup, project_file, setup};

#[tokio::test]
async fn a_claim_gets_one_node_and_deleting_the_nodeclaim_ends_it() {
    let bed = bare_setup().leader_election().driver(Driver::NvidiaDra).start().await;
    bed.apply(&project_file("config/samples/gpu-claim.yaml")).await;

    let node = bed.wait_bound("job").await;
    let allocated = &bed.list("resourceclaims").await[0]["status"]["allocation"]["devices"]["results"][0];
    assert_eq!((allocated.text("/driver"), allocated.text("/pool")), ("gpu.nvidia.com", node.name()));
    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    assert!(claim.is("Launched") && claim.is("Registered"));
    assert_eq!(claim.text("/status/nodeName"), node.name());
    assert_eq!(node.label("nvidia.com/gpu.present"), "true");
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge"]);

    bed.wait_event("job", "Nominated").await;
    assert_eq!(bed.controller.metric("karpenter_nodeclaims_created_total", &[("nodepool", "gpu")]).await, Some(1.0));
    assert!(bed.controller.probe("/healthz").await);
    let tagged = async || bed.aws.instances()[0].tags.get("karpenter.sh/nodeclaim").cloned();
    assert_eq!(eventually("the instance is tagged", tagged).await, claim.name());

    bed.delete("nodeclaim", claim.name()).await;
    bed.wait_gone("nodeclaim", claim.name()).await;
    bed.wait_gone("node", node.name()).await;
    assert!(bed.aws.instances().is_empty());

    assert_eq!(bed.aws.denied(), [""; 0]);
    let forbidden: Vec<_> = bed.audit().into_iter().filter(|request| request.code == 403).collect();
    assert!(forbidden.is_empty(), "{forbidden:?}");
    assert!(bed.controller.terminate().await.success());
    for line in bed.controller.log().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "not JSON: {line}");
    }
}

#[tokio::test]
async fn a_driver_that_publishes_45_seconds_late_causes_no_second_launch() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    bed.nodes.boot(Boot { driver_delay: Duration::from_secs(45), ..Boot::default() });
    bed.apply_all(&[pool("gpu", &["g4dn"]), claim_pod("job", "one-gpu")]).await;

    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Registered")).await;
    stays("the NodeClaim is not initialized before its GPU is there", 5, async || {
        !bed.get("nodeclaim", claim.name()).await.is("Initialized") || !bed.list("resourceslices").await.is_empty()
    })
    .await;
    bed.controller.restart().await;

    bed.wait_bound("job").await;
    bed.wait("nodeclaim", claim.name(), |claim| claim.is("Initialized")).await;
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge"]);
}

#[tokio::test]
async fn a_gpu_limit_gets_one_node_on_a_cluster_without_dra() {
    let without_dra = ControlPlaneOptions { dra: false, ..ControlPlaneOptions::default() };
    let bed = bare_setup().control_plane(without_dra).driver(Driver::NvidiaPlugin).start().await;
    bed.apply(&project_file("config/samples/gpu-limit.yaml")).await;

    bed.wait_bound("job").await;
    bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge"]);
    bed.controller.wait_log("resource.k8s.io").await;
}

#[tokio::test]
async fn odd_objects_stop_nothing_else() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.apply(
        "
apiVersion: v1
kind: Node
metadata: {name: foreign, labels: {nvidia.com/gpu.present: 'true', node.kubernetes.io/instance-type: g4dn.xlarge}}
status: {allocatable: {cpu: 500m, memory: 1Gi, pods: '10'}, conditions: [{type: Ready, status: 'True'}]}",
    )
    .await;
    let mut broken = pool("broken", &["g4dn"]);
    broken["spec"]["template"]["spec"]["nodeClassRef"]["name"] = json!("absent");
    let workload = deployment(&gpu_pod("job", 1), 2);
    bed.apply_all(&[broken, pool("gpu", &["g4dn"]), claim_pod("orphan", "absent"), gpu_pod("huge", 64), workload])
        .await;

    bed.wait_all_bound("app=job", 2).await;
    bed.wait_event("huge", "64").await;
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge", "g4dn.xlarge"]);
}

#[tokio::test]
async fn a_nodeclaim_made_by_hand_gets_its_node() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.apply_object(&pool("gpu", &["g5"])).await;
    bed.apply(
        "
apiVersion: karpenter.sh/v1
kind: NodeClaim
metadata: {name: mine, labels: {karpenter.sh/nodepool: gpu, team: vision}}
spec:
  nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
  requirements: [{key: karpenter.k8s.aws/instance-family, operator: In, values: [g5]}]
  resources: {requests: {nvidia.com/gpu: '2'}}",
    )
    .await;

    let claim = bed.wait("nodeclaim", "mine", |claim| claim.is("Initialized")).await;
    let node = bed.get("node", claim.text("/status/nodeName")).await;
    assert_eq!((node.label("team"), node.label("karpenter.sh/capacity-type")), ("vision", "spot"));
    assert_eq!(bed.aws.launched_types(), ["g5.12xlarge"]);

    bed.delete("node", node.name()).await;
    bed.wait_gone("nodeclaim", "mine").await;
    assert!(bed.aws.instances().is_empty());
}
