//! ProvisioningRequests, made as Kueue makes them: templates first, pods only once it is provisioned.

use std::time::Duration;

use tenon_testbed::{Boot, Driver, Fault, Object, TestBed, Value, eventually, json, stays};

use crate::manifests::{claim_pod, cpu_pod, gpu_pod, pool};
use crate::setup;

const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
const CHECK: &str = "check-capacity.autoscaling.x-k8s.io";
const KIND: &str = "provisioningrequest";
const ZONE: &str = "topology.kubernetes.io/zone";

pub(crate) fn template(name: &str, pod: &Value) -> Value {
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": name}, "template": template})
}

fn request(name: &str, class: &str, count: usize, parameters: Value) -> Value {
    let sets = json!([{"podTemplateRef": {"name": format!("ppt-{name}-main")}, "count": count}]);
    json!({
        "apiVersion": "autoscaling.x-k8s.io/v1",
        "kind": "ProvisioningRequest",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/managed": "true"}},
        "spec": {"provisioningClassName": class, "podSets": sets, "parameters": parameters},
    })
}

async fn ask(bed: &TestBed, name: &str, class: &str, pod: &Value, count: usize, parameters: Value) {
    bed.apply_object(&template(&format!("ppt-{name}-main"), pod)).await;
    bed.apply_object(&request(name, class, count, parameters)).await;
}

pub(crate) async fn ask_atomic(bed: &TestBed, name: &str, pod: &Value, count: usize) {
    ask(bed, name, ATOMIC, pod, count, json!({})).await;
}

pub(crate) async fn provisioned(bed: &TestBed, name: &str) -> Value {
    bed.wait(KIND, name, |request| request.is("Provisioned")).await
}

async fn waits_with(bed: &TestBed, name: &str, reason: &str) -> String {
    let request = bed.wait(KIND, name, |request| request.condition("Provisioned")["reason"] == reason).await;
    assert!(request.is("Accepted") && !request.is("Provisioned") && !request.is("Failed"));
    request.condition("Provisioned").text("/message").to_owned()
}

/// A pod as Kueue releases it: it names the request, and selects what the request's details say.
fn consumer(pod: &Value, name: &str, request: &Value) -> Value {
    let (mut pod, details) = (pod.clone(), &request["status"]["provisioningClassDetails"]);
    pod["metadata"]["name"] = name.into();
    pod["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"] = request.name().into();
    for (key, detail) in [(ZONE, "Zone"), ("tenon.sh/booked-for", "Booking")] {
        if details[detail].is_string() {
            pod["spec"]["nodeSelector"][key] = details[detail].clone();
        }
    }
    pod
}

fn pool_of(instance_type: &str) -> Value {
    let mut pool = pool("gpu", &[]);
    pool["spec"]["template"]["spec"]["requirements"][0] =
        json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [instance_type]});
    pool
}

fn zones(bed: &TestBed) -> Vec<String> {
    bed.aws.instances().into_iter().map(|instance| instance.zone).collect()
}

#[tokio::test]
async fn a_pod_with_an_ephemeral_volume_is_provisioned_in_its_storage_class_zone() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    bed.nodes.boot(Boot { driver_delay: Duration::from_secs(3), ..Boot::default() });
    bed.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: scratch}, provisioner: ebs.csi.aws.com,
          volumeBindingMode: WaitForFirstConsumer,
          allowedTopologies: [{matchLabelExpressions: [{key: topology.ebs.csi.aws.com/zone, values: [us-east-1b]}]}]}",
    )
    .await;
    let mut pod = claim_pod("job", "one-gpu");
    pod["spec"]["nodeSelector"] = json!({"karpenter.k8s.aws/instance-gpu-name": "l4"});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "scratch", "resources": {"requests": {"storage": "32Gi"}}});
    pod["spec"]["volumes"] = json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]);

    let requests =
        [request("job", ATOMIC, 1, json!({"BookingSeconds": "6"})), request("foreign", "other.example", 1, json!({}))];
    bed.apply_all(&[&requests[..], &[pool("gpu", &["g5", "g6"])]].concat()).await;
    assert_eq!(
        waits_with(&bed, "job", "PodTemplateNotFound").await,
        "PodTemplate default/ppt-job-main does not exist yet"
    );
    bed.apply_object(&template("ppt-job-main", &pod)).await;

    let request = provisioned(&bed, "job").await;
    assert!(!bed.list("resourceslices").await.is_empty(), "provisioned before its devices were there");
    assert_eq!(request["status"]["provisioningClassDetails"]["Zone"], "us-east-1b");
    assert_eq!((bed.aws.launched_types(), zones(&bed)), (vec!["g6.xlarge".into()], vec!["us-east-1b".into()]));

    let request = bed.wait(KIND, "job", |request| request.is("BookingExpired")).await;
    assert!(request.is("Provisioned") && !request.is("Failed"));
    bed.aws.wait_instances(0).await;
    assert_eq!(bed.get(KIND, "foreign").await["status"], Value::Null);
}

#[tokio::test]
async fn a_job_gets_all_its_nodes_in_the_zone_that_has_them_and_keeps_them_for_its_pods() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.aws.set_stock("g6.xlarge", "us-east-1a", 3);
    let mut pool = pool_of("g6.xlarge");
    pool["spec"]["limits"] = json!({"nodes": "4"});
    bed.apply_object(&pool).await;
    let pod = gpu_pod("train", 1);
    ask(&bed, "train", ATOMIC, &pod, 4, json!({"SameZone": "true"})).await;

    let request = provisioned(&bed, "train").await;
    assert_eq!(zones(&bed), ["us-east-1b"; 4]);
    assert_eq!(bed.aws.launches().len(), 3 + 4);
    assert_eq!(request["status"]["provisioningClassDetails"]["Zone"], "us-east-1b");

    // Neither another pod nor another request gets the booked room.
    bed.apply_object(&gpu_pod("stranger", 1)).await;
    bed.wait_event("stranger", "NodePoolLimit").await;
    ask(&bed, "second", CHECK, &pod, 1, json!({})).await;
    assert!(waits_with(&bed, "second", "CapacityIsNotFound").await.starts_with("only 0 of 1 pods fit"));
    let explained = bed.tenon(&["explain", "provreq/train", "--no-aws"]).success();
    assert_eq!(explained.matches("holds room for 1 pod").count(), 4, "{explained}");

    bed.apply_all(&[0, 1, 2, 3].map(|index| consumer(&pod, &format!("train-{index}"), &request))).await;
    let lost = bed.wait_all_bound("app=train", 4).await.remove(0);
    assert_eq!(bed.aws.launches().len(), 3 + 4);

    // A pod that has lost its node gets another, in the same zone and with the label that it selects.
    bed.delete("pod", "stranger").await;
    bed.wait_gone("pod", "stranger").await;
    bed.aws.restock();
    bed.delete("node", lost.node_name().unwrap()).await;
    bed.wait_gone("node", lost.node_name().unwrap()).await;
    bed.apply_object(&consumer(&pod, "train-4", &request)).await;
    bed.wait_bound("train-4").await;
    assert_eq!(zones(&bed), ["us-east-1b"; 4]);
    assert!(bed.audit().iter().all(|request| request.code != 403));
}

#[tokio::test]
async fn a_job_that_no_zone_can_hold_ends_with_no_instance_and_says_why() {
    let bed = setup().driver(Driver::NvidiaPlugin).env("CAPACITY_BACKOFF", "10m").start().await;
    for zone in ["us-east-1a", "us-east-1b", "us-east-1c"] {
        bed.aws.set_stock("g6.xlarge", zone, 3);
    }
    bed.apply_object(&pool_of("g6.xlarge")).await;
    let pod = gpu_pod("train", 1);
    ask(&bed, "train", ATOMIC, &pod, 4, json!({"SameZone": "true"})).await;

    let is_out = |request: &Value| request.condition("Provisioned").text("/message").contains("before that, attempt 3");
    let request = bed.wait(KIND, "train", is_out).await;
    let message = waits_with(&bed, "train", "CapacityIsNotFound").await;
    assert!(message.starts_with("only 0 of 4 pods fit in one zone") && message.contains("g6.xlarge"), "{message}");
    assert_eq!((bed.aws.instances().len(), bed.aws.launches().len()), (0, 9));

    bed.apply_object(&consumer(&pod, "early", &request)).await;
    bed.wait_event("early", "its ProvisioningRequest default/train is not provisioned yet").await;

    ask(&bed, "hurried", ATOMIC, &pod, 4, json!({"ValidUntilSeconds": "2"})).await;
    ask(&bed, "mistyped", ATOMIC, &pod, 1, json!({"ValidUntilSeconds": "soon"})).await;
    for (name, reason) in [("hurried", "Expired"), ("mistyped", "InvalidRequest")] {
        let request = bed.wait(KIND, name, |request| request.is("Failed")).await;
        assert_eq!(request.condition("Failed")["reason"], reason);
    }
    assert_eq!(bed.aws.launches().len(), 9);
}

#[tokio::test]
async fn a_request_that_turns_on_an_unknown_attribute_gets_one_node_and_then_the_rest() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    bed.nodes.boot(Boot { driver_delay: Duration::from_secs(4), ..Boot::default() });
    let expression = "device.attributes['gpu.nvidia.com'].driverVersion.isGreaterThan(semver('550.0.0'))";
    let wanted = json!({"deviceClassName": "gpu.nvidia.com", "selectors": [{"cel": {"expression": expression}}]});
    let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}});
    let recent = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": "recent"}, "spec": spec});
    bed.apply_all(&[pool_of("g6.xlarge"), recent]).await;
    ask_atomic(&bed, "train", &claim_pod("train", "recent"), 3).await;

    let request = provisioned(&bed, "train").await;
    assert!(request.condition("Provisioned").text("/message").ends_with(": 2 g6.xlarge in us-east-1a"), "{request}");
    assert_eq!(bed.aws.launches().len(), 1 + 2);
    bed.wait_event("train", "AwaitingProbe").await;
}

#[tokio::test]
async fn a_kill_in_mid_launch_ends_with_all_nodes_and_deletion_with_none() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.apply_object(&pool_of("g6.xlarge")).await;
    bed.wait("nodepool", "gpu", |pool| pool.is("Ready")).await;
    bed.aws.fail("CreateFleet", Fault::Stall, 1);
    ask(&bed, "train", ATOMIC, &gpu_pod("train", 1), 4, json!({})).await;
    eventually("the launch is under way", async || !bed.aws.has_faults_waiting()).await;
    bed.controller.restart().await;

    provisioned(&bed, "train").await;
    assert_eq!((bed.aws.instances().len(), bed.aws.launches().len()), (4, 4));
    bed.delete(KIND, "train").await;
    bed.aws.wait_instances(0).await;
}

#[tokio::test]
async fn checking_capacity_launches_nothing_and_counts_no_room_twice() {
    let bed = setup().start().await;
    bed.apply_object(&pool("cpu", &["m6i"])).await;
    bed.apply(
        "{apiVersion: v1, kind: Node, metadata: {name: spare},
          status: {allocatable: {cpu: '4', memory: 16Gi, pods: '20'}, conditions: [{type: Ready, status: 'True'}]}}",
    )
    .await;
    let pod = cpu_pod("work");
    ask(&bed, "first", CHECK, &pod, 3, json!({})).await;
    let first = provisioned(&bed, "first").await;
    ask(&bed, "too-many", CHECK, &pod, 2, json!({"noRetry": "true"})).await;
    let failed = bed.wait(KIND, "too-many", |request| request.is("Failed")).await;
    assert!(failed.condition("Failed").text("/message").starts_with("only 1 of 2 pods fit"), "{failed}");

    bed.apply_all(&["a", "b"].map(|name| consumer(&pod, name, &first))).await;
    bed.wait_all_bound("app=work", 2).await;
    ask(&bed, "the-rest", CHECK, &pod, 1, json!({})).await;
    provisioned(&bed, "the-rest").await;
    ask(&bed, "one-more", CHECK, &pod, 1, json!({})).await;
    waits_with(&bed, "one-more", "CapacityIsNotFound").await;

    bed.delete(KIND, "first").await;
    provisioned(&bed, "one-more").await;
    stays("nothing is launched", 1, async || bed.aws.launches().is_empty()).await;
}
