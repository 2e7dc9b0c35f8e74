//! CapacityBuffers, under the chart's RBAC. The simulator shows that their nodes stay.

use tenon_testbed::{Driver, Object, Value, json};

use crate::manifests::{claim_pod, deployment, pool};
use crate::requests::template;
use crate::setup;

fn buffer(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn a_buffer_of_two_gpus_is_filled_and_filled_again_after_use() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let pod = claim_pod("model", "one-gpu");
    let mut pool = pool("gpu", &["g4dn"]);
    pool["spec"]["disruption"] = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
    let spare = buffer("spare", json!({"podTemplateRef": {"name": "model"}, "replicas": 2}));
    bed.apply_all(&[pool, template("model", &pod), spare]).await;
    let is_full = |buffer: &Value| buffer.is("Provisioning");
    assert_eq!(bed.wait("capacitybuffer", "spare", is_full).await["status"]["replicas"], 2);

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
