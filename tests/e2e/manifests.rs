//! Objects that many tests need. Change a field by indexing: `pod["spec"]["priority"] = json!(1)`.

use tenon_testbed::{Value, documents, json};

pub(crate) const NODE_CLASS: &str = "
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
  securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: demo}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}}
";

/// The default class, with these fields of its spec replaced. Null removes one.
pub(crate) fn class(name: &str, changes: Value) -> Value {
    let mut class = documents(NODE_CLASS).remove(0);
    class["metadata"]["name"] = json!(name);
    let spec = class["spec"].as_object_mut().unwrap();
    spec.extend(changes.as_object().unwrap().clone());
    spec.retain(|_, value| !value.is_null());
    class
}

/// An on-demand pool of these instance families, whose nodes are never consolidated.
pub(crate) fn pool(name: &str, families: &[&str]) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {
            "disruption": {"consolidateAfter": "Never"},
            "template": {"spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": [
                    {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": families},
                    {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
                ],
            }},
        },
    })
}

/// A pool, with one more requirement.
pub(crate) fn requiring(mut pool: Value, key: &str, operator: &str, values: &[&str]) -> Value {
    let requirements = pool["spec"]["template"]["spec"]["requirements"].as_array_mut().unwrap();
    requirements.push(json!({"key": key, "operator": operator, "values": values}));
    pool
}

/// A pod labelled `app=NAME` that asks for 1 CPU and 2Gi.
pub(crate) fn cpu_pod(name: &str) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": "1", "memory": "2Gi"}}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"containers": [container]},
    })
}

/// A [`cpu_pod`] with a limit on `nvidia.com/gpu`.
pub(crate) fn gpu_pod(name: &str, gpus: u32) -> Value {
    let mut pod = cpu_pod(name);
    pod["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": gpus.to_string()});
    pod
}

/// A [`cpu_pod`] with a claim from a template, such as `one-gpu`.
pub(crate) fn claim_pod(name: &str, template: &str) -> Value {
    let mut pod = cpu_pod(name);
    pod["spec"]["resourceClaims"] = json!([{"name": "devices", "resourceClaimTemplateName": template}]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "devices"}]);
    pod
}

/// A Deployment of a pod, under the pod's name.
pub(crate) fn deployment(pod: &Value, replicas: usize) -> Value {
    let labels = &pod["metadata"]["labels"];
    let metadata = json!({"labels": labels, "annotations": pod["metadata"]["annotations"]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": pod["metadata"]["name"]},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": pod["spec"]},
        },
    })
}

/// A pod that only this pool can run.
pub(crate) fn in_pool(mut pod: Value, pool: &str) -> Value {
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": pool});
    pod
}

/// A NodeClaim of no pool, as a user would write one, for one on-demand instance type.
pub(crate) fn node_claim(name: &str, instance_type: &str) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": name},
        "spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [
                {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [instance_type]},
                {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
            ],
        },
    })
}

/// Any object, with one more annotation.
pub(crate) fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = json!(value);
    object
}
