//! Gangs on the real control plane. The test stands in for the gang scheduler: it turns pods down, and binds them all at once.

use tenon_testbed::{Driver, Object, TestBed, Value, eventually, json, stays};

use crate::manifests::{annotated, gpu_pod, pool, requiring};
use crate::setup;

const VOLCANO: &str = "scheduling.volcano.sh";
const TYPE: &str = "g6.xlarge";

fn crd(kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]);
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{VOLCANO}")},
        "spec": {"group": VOLCANO, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
    })
}

fn of_volcano(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{VOLCANO}/v1beta1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Makes a group of four one-GPU pods, and turns each down.
async fn submit(bed: &TestBed, name: &str, spec: Value) {
    bed.apply_object(&of_volcano("PodGroup", name, spec)).await;
    for index in 0..4 {
        let mut pod = annotated(gpu_pod(name, 1), "scheduling.k8s.io/group-name", name);
        pod["metadata"]["name"] = format!("{name}-{index}").into();
        pod["spec"]["schedulerName"] = "volcano".into();
        bed.apply_object(&pod).await;
        let turned_down =
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        bed.patch_status("pod", pod.name(), turned_down).await;
    }
}

async fn bind_when_all_fit(bed: &TestBed, name: &str) {
    let open = async || {
        let is_open = |node: &Value| {
            node["spec"]["unschedulable"] != true && node["spec"]["taints"].as_array().is_none_or(Vec::is_empty)
        };
        let nodes: Vec<_> = bed.list("nodes").await.into_iter().filter(is_open).collect();
        (nodes.len() == 4).then_some(nodes)
    };
    for (index, node) in eventually("four nodes are open", open).await.iter().enumerate() {
        let pod = format!("{name}-{index}");
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": {"name": node.name()}});
        let path = format!("/api/v1/namespaces/default/pods/{pod}/binding");
        bed.send("POST".parse().unwrap(), &path, "application/json", &binding).await.unwrap();
    }
}

#[tokio::test]
async fn gangs_get_all_their_nodes_or_none_from_an_api_that_is_installed_late() {
    let bed = setup().driver(Driver::NvidiaPlugin).env("CAPACITY_BACKOFF", "10m").start().await;
    bed.apply_object(&requiring(pool("gpu", &["g6"]), "node.kubernetes.io/instance-type", "In", &[TYPE])).await;
    for crd in [crd("Queue", "Cluster"), crd("PodGroup", "Namespaced")] {
        bed.apply_object(&crd).await;
        bed.wait("customresourcedefinition", crd.name(), |crd| crd.is("Established")).await;
    }
    bed.apply_object(&of_volcano("Queue", "research", json!({"capability": {"nvidia.com/gpu": 2}}))).await;
    // Each CRD is noticed by itself. The complaint about a later Queue shows that the first has been read.
    bed.apply_object(&of_volcano("Queue", "unreadable", json!({"capability": {"cpu": "lots"}}))).await;
    eventually("queues are watched", async || bed.controller.log().contains("volcano.sh/unreadable")).await;

    submit(&bed, "greedy", json!({"minMember": 4, "queue": "research"})).await;
    submit(&bed, "malformed", json!({"minMember": "four"})).await;
    bed.wait_event("greedy-0", "queue research does not admit it").await;
    bed.wait_event("malformed-0", "GangInvalid").await;
    assert!(bed.aws.launches().is_empty());

    submit(&bed, "train", json!({"minMember": 4})).await;
    bind_when_all_fit(&bed, "train").await;
    bed.wait("pod", "train-3", |pod| pod["status"]["phase"] == "Running").await;
    assert_eq!(bed.aws.launches().len(), 4);

    for (zone, stock) in [("us-east-1a", 4 + 3), ("us-east-1b", 0), ("us-east-1c", 0)] {
        bed.aws.set_stock(TYPE, zone, stock);
    }
    submit(&bed, "unlucky", json!({"minMember": 4})).await;
    bed.wait_event("unlucky-0", "only 0 of 4 pods fit").await;
    bed.aws.wait_instances(4).await;
    stays("it holds no node", 2, async || bed.aws.instances().len() == 4).await;
    assert_eq!(bed.aws.launches().len(), 4 + 3);
    assert!(bed.audit().iter().all(|request| request.code != 403));
}
