//! CapacityBuffers and static pools.

use tenon_testbed::{Driver, Object, Value, eventually, json, stays};

use crate::manifests::{claim_pod, cpu_pod, deployment, pool};
use crate::requests::template;
use crate::setup;

fn buffer(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_buffer_of_two_gpus_is_kept_and_refilled_after_use() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let pod = claim_pod("model", "one-gpu");
    let mut pool = pool("gpu", &["g4dn"]);
    pool["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
    let spare = buffer("spare", json!({"podTemplateRef": {"name": "model"}, "replicas": 2}));
    bed.apply_all(&[pool, template("model", &pod), spare]).await;
    let is_full = |buffer: &Value| buffer.is("Provisioning");
    assert_eq!(bed.wait("capacitybuffer", "spare", is_full).await["status"]["replicas"], 2);
    stays("its two empty nodes stay", 5, async || bed.aws.instances().len() == 2).await;

    let before = bed.list("nodes").await;
    bed.apply_object(&deployment(&pod, 1)).await;
    let bound = bed.wait_all_bound("app=model", 1).await;
    assert!(before.iter().any(|node| Some(node.name()) == bound[0].node_name()));
    bed.aws.wait_instances(3).await;

    let target = json!({"apiGroup": "apps", "kind": "Deployment", "name": "model"});
    bed.apply_object(&buffer("share", json!({"scalableRef": target, "percentage": 10}))).await;
    assert_eq!(bed.wait("capacitybuffer", "share", is_full).await["status"]["replicas"], 1);
    bed.aws.wait_instances(4).await;
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge"; 4]);
    assert!(bed.audit().iter().all(|request| request.code != 403));
}

#[tokio::test]
async fn a_static_pool_keeps_its_size_and_sheds_empty_nodes_first() {
    let bed = setup().start().await;
    let mut pool = pool("fixed", &["m6i"]);
    pool["spec"]["replicas"] = 3.into();
    bed.apply_object(&pool).await;
    let first = bed.aws.wait_instances(3).await.remove(0);

    let mut large = cpu_pod("large");
    large["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "8".into();
    bed.apply_all(&[cpu_pod("small"), large]).await;
    let busy = bed.wait_bound("small").await;
    bed.wait_event("large", "FailedScheduling").await;

    let is_idle = |claim: &Value| claim.is("Initialized") && claim.text("/status/nodeName") != busy.name();
    bed.delete("nodeclaim", bed.wait_any("nodeclaim", is_idle).await.name()).await;
    eventually("the node is replaced", async || bed.aws.launches().len() == 4).await;

    bed.patch("nodepool", "fixed", json!({"spec": {"replicas": 1}})).await;
    assert_eq!(bed.wait_count("nodes", 1).await[0].name(), busy.name());
    assert_eq!(bed.aws.launched_types(), vec![first.instance_type; 4]);
}
