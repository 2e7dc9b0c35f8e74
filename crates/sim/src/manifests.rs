//! Objects that many scenarios need. Change one by indexing, or with [`merged`].

use std::time::Duration;

use serde_json::{Value, json};

pub use crate::cluster::GANG_MINIMUM;
use crate::{Object, RUN_SECONDS};

/// What every simulated cluster starts with: namespaces, the EC2NodeClass `default` and the claim template `one-gpu`.
pub(crate) fn basics() -> [Value; 4] {
    let namespace = |name| object("v1", "Namespace", name, json!({}));
    let found = json!([{"tags": {"karpenter.sh/discovery": "demo"}}]);
    let class = json!({
        "role": "node",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": found,
        "securityGroupSelectorTerms": found,
    });
    let one_gpu =
        json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]}}});
    [
        namespace("default"),
        namespace("kube-system"),
        object("karpenter.k8s.aws/v1", "EC2NodeClass", "default", class),
        object("resource.k8s.io/v1", "ResourceClaimTemplate", "one-gpu", one_gpu),
    ]
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Any object, with a JSON merge patch applied.
pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

/// Any object, with one more annotation.
pub fn annotated(object: Value, key: &str, value: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {key: value}}}))
}

/// An on-demand pool of these families (`g4dn`) or types (`g4dn.xlarge`), whose nodes are never consolidated.
pub fn pool(name: &str, machines: &[&str]) -> Value {
    let names_types = machines.iter().any(|machine| machine.contains('.'));
    let key = if names_types { "node.kubernetes.io/instance-type" } else { "karpenter.k8s.aws/instance-family" };
    let machine = json!({
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
        "requirements": [
            {"key": key, "operator": "In", "values": machines},
            {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        ],
    });
    let spec = json!({"disruption": {"consolidateAfter": "Never"}, "template": {"spec": machine}});
    object("karpenter.sh/v1", "NodePool", name, spec)
}

/// A pool, with this requirement in place of any that it had on the key.
pub fn requiring(mut pool: Value, key: &str, operator: &str, values: &[&str]) -> Value {
    let kept = pool.items("/spec/template/spec/requirements").iter().filter(|old| old["key"] != key).cloned();
    let all = kept.chain([json!({"key": key, "operator": operator, "values": values})]).collect();
    pool["spec"]["template"]["spec"]["requirements"] = all;
    pool
}

/// A pod labelled `app=NAME` that requests these resources.
pub fn pod(name: &str, requests: Value) -> Value {
    let containers = json!([{"name": "main", "image": "app", "resources": {"limits": requests}}]);
    let mut pod = merged(
        object("v1", "Pod", name, json!({"containers": containers})),
        json!({"metadata": {"labels": {"app": name}}}),
    );
    pod["spec"]["containers"][0]["resources"]["requests"] = requests;
    pod
}

/// A [`pod`] with 1 CPU and 2Gi.
pub fn cpu_pod(name: &str) -> Value {
    pod(name, json!({"cpu": "1", "memory": "2Gi"}))
}

/// A [`cpu_pod`] with `nvidia.com/gpu` too.
pub fn gpu_pod(name: &str, gpus: u32) -> Value {
    pod(name, json!({"cpu": "1", "memory": "2Gi", "nvidia.com/gpu": gpus.to_string()}))
}

/// A [`cpu_pod`] with a claim from a template, such as `one-gpu`.
pub fn claim_pod(name: &str, template: &str) -> Value {
    let mut pod = merged(
        cpu_pod(name),
        json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}}),
    );
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
    pod
}

/// A pod that succeeds after running for this long.
pub fn running_for(pod: Value, time: Duration) -> Value {
    annotated(pod, RUN_SECONDS, &time.as_secs().to_string())
}

/// A pod that only this pool can run.
pub fn in_pool(pod: Value, pool: &str) -> Value {
    merged(pod, json!({"spec": {"nodeSelector": {"karpenter.sh/nodepool": pool}}}))
}

/// A pod that shares no node with another of its app.
pub fn one_to_a_node(pod: Value) -> Value {
    let term =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": pod.label("app")}}});
    merged(
        pod,
        json!({"spec": {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}),
    )
}

fn workload(api_version: &str, kind: &str, pod: &Value, spec: Value) -> Value {
    let template = merged(pod.clone(), json!({"apiVersion": null, "kind": null, "metadata": {"name": null}}));
    let shared = json!({"selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template});
    object(api_version, kind, pod.name(), merged(shared, spec))
}

/// A Deployment of a pod, under the pod's name. So are the other workloads named.
pub fn deployment(pod: &Value, replicas: usize) -> Value {
    workload("apps/v1", "Deployment", pod, json!({"replicas": replicas}))
}

pub fn stateful_set(pod: &Value, replicas: usize) -> Value {
    workload("apps/v1", "StatefulSet", pod, json!({"replicas": replicas, "podManagementPolicy": "Parallel"}))
}

pub fn daemon_set(pod: &Value) -> Value {
    workload("apps/v1", "DaemonSet", pod, json!({}))
}

/// A Job that runs `pods` copies of a pod at once.
pub fn job(pod: &Value, pods: usize) -> Value {
    let template = json!({"spec": {"restartPolicy": "Never"}});
    workload(
        "batch/v1",
        "Job",
        pod,
        json!({"parallelism": pods, "completions": pods, "selector": null, "template": template}),
    )
}

pub fn pod_template(pod: &Value) -> Value {
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": pod.name()}, "template": template})
}

/// A PodDisruptionBudget over the pods labelled `app=APP`.
pub fn pod_budget(app: &str, max_unavailable: u32) -> Value {
    let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}});
    object("policy/v1", "PodDisruptionBudget", app, spec)
}

pub const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// The templates of some pod sets, and a ProvisioningRequest for them.
pub fn request(name: &str, sets: &[(Value, usize)], parameters: Value) -> Vec<Value> {
    let counts: Vec<_> =
        sets.iter().map(|(pod, count)| json!({"podTemplateRef": {"name": pod.name()}, "count": count})).collect();
    let spec = json!({"provisioningClassName": ATOMIC, "podSets": counts, "parameters": parameters});
    let request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name, spec);
    sets.iter().map(|(pod, _)| pod_template(pod)).chain([request]).collect()
}

/// The APIs that make a gang of pods.
pub const GANG_APIS: [&str; 7] =
    ["volcano", "kai", "coscheduling", "yunikorn", "kubernetes", "kueue", "leaderworkerset"];

/// A gang in one of [`GANG_APIS`], under the pod's name: the object that describes it, and a Job of `size` such pods.
pub fn gang(api: &str, pod: &Value, size: usize) -> Vec<Value> {
    let name = pod.name();
    let group = |api_version| Some(object(api_version, "PodGroup", name, json!({"minMember": size})));
    let noted = |annotations| json!({"metadata": {"annotations": annotations}});
    let labelled = |labels| json!({"metadata": {"labels": labels}});
    let (owner, mark) = match api {
        "volcano" => (group("scheduling.volcano.sh/v1beta1"), noted(json!({"scheduling.k8s.io/group-name": name}))),
        "kai" => (group("scheduling.run.ai/v2alpha2"), noted(json!({"pod-group-name": name}))),
        "coscheduling" => {
            (group("scheduling.x-k8s.io/v1alpha1"), labelled(json!({"scheduling.x-k8s.io/pod-group": name})))
        }
        "yunikorn" => {
            let (requests, selector) = (pod.at("/spec/containers/0/resources/requests"), pod.at("/spec/nodeSelector"));
            let groups =
                json!([{"name": "main", "minMember": size, "minResource": requests, "nodeSelector": selector}]);
            let keys = json!({
                "yunikorn.apache.org/app-id": name,
                "yunikorn.apache.org/task-group-name": "main",
                "yunikorn.apache.org/task-groups": groups.to_string(),
            });
            (None, noted(keys))
        }
        "kubernetes" => {
            let spec = json!({"schedulingPolicy": {"gang": {"minCount": size}}});
            let mark = json!({"spec": {"schedulingGroup": {"podGroupName": name}}});
            (Some(object("scheduling.k8s.io/v1beta1", "PodGroup", name, spec)), mark)
        }
        "kueue" => {
            let spec = json!({"podSets": [{"name": "main", "count": size, "template": {"spec": pod["spec"]}}]});
            let admitted = json!({"status": {"conditions": [{"type": "Admitted", "status": "True"}]}});
            let workload = merged(object("kueue.x-k8s.io/v1beta2", "Workload", name, spec), admitted);
            (Some(workload), noted(json!({"kueue.x-k8s.io/workload": name})))
        }
        _ => {
            let key = |name| format!("leaderworkerset.sigs.k8s.io/{name}");
            (None, labelled(json!({key("name"): name, key("group-index"): "0"})))
        }
    };
    let pod = annotated(merged(pod.clone(), mark), GANG_MINIMUM, &size.to_string());
    owner.into_iter().chain([job(&pod, size)]).collect()
}
