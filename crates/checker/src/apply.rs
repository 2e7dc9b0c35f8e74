//! The cluster's objects once a layout has come true.

use serde_json::{Value, json};
use tenon_planner::Plan;

use crate::check::{Layout, Purchase};
use crate::cluster::{Cluster, GPU, GPU_DRIVER, Pod, name};
use crate::select::{list, text};

fn node_class() -> Value {
    json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"})
}

impl Cluster<'_> {
    /// Every object, with the layout's nodes initialized and its pods running.
    pub fn apply(&self, layout: &Layout) -> Vec<Value> {
        let is_bound = |object: &Value| layout.bindings.iter().any(|(pod, _)| self.pods[pod].object == *object);
        let mut objects: Vec<_> = self.objects.iter().filter(|object| !is_bound(object)).cloned().collect();
        objects.extend(self.new_nodes(layout));
        for (pod, node) in &layout.bindings {
            let mut running = run(&self.pods[pod], node, &objects);
            // Admission has written its RuntimeClass's overhead into a pod that runs.
            for pod in running.iter_mut().filter(|object| !object["spec"]["runtimeClassName"].is_null()) {
                let class = self.find("RuntimeClass", "", text(&pod["spec"]["runtimeClassName"]));
                pod["spec"]["overhead"] = class["overhead"]["podFixed"].clone();
            }
            objects.extend(running);
        }
        objects
    }

    /// The layout's nodes, with their NodeClaims, devices and DaemonSets' pods.
    pub fn new_nodes(&self, layout: &Layout) -> Vec<Value> {
        let objects = layout.purchases.iter().flat_map(|purchase| {
            let mut pods = layout.bindings.iter().filter(|(_, node)| *node == purchase.name);
            self.new_node(purchase, pods.any(|(pod, _)| self.pods[pod].claimed_gpus > 0))
        });
        objects.collect()
    }

    fn new_node(&self, purchase: &Purchase, serves_claims: bool) -> Vec<Value> {
        let node = self.launch(purchase).expect("a purchase that its pool allows");
        let instance_type = &self.types[&purchase.instance_type];
        let mut status =
            json!({"capacity": instance_type.capacity.to_api(), "allocatable": instance_type.allocatable.to_api()});
        if node.claimable_gpus > 0 && !serves_claims {
            status["allocatable"][GPU] = node.claimable_gpus.to_string().into();
        } else if let Some(capacity) = status["capacity"].as_object_mut() {
            capacity.remove(GPU);
        }
        let mut metadata = json!({"name": node.name, "labels": node.labels});
        for label in ["karpenter.sh/registered", "karpenter.sh/initialized"] {
            metadata["labels"][label] = "true".into();
        }
        let provider_id = format!("aws:///{}/i-{}", purchase.zone, node.name);
        let met = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});

        let mut claim =
            json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "status": status});
        claim["spec"] = json!({"nodeClassRef": node_class(), "requirements": [], "taints": node.taints});
        claim["status"]["conditions"] = ["Launched", "Registered", "Initialized"].map(met).into();
        claim["status"]["providerID"] = provider_id.as_str().into();
        claim["status"]["nodeName"] = node.name.as_str().into();
        status["conditions"] = json!([met("Ready")]);
        let spec = json!({"providerID": provider_id, "taints": node.taints});

        let mut objects = vec![
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}),
            claim,
        ];
        objects.extend(serves_claims.then(|| slice(&node.name, node.claimable_gpus)));
        objects.extend(self.daemons_on(&node).into_iter().map(|daemon| daemon_pod(daemon, &node.name)));
        objects
    }

    /// Every object, and the NodeClaims that the controller would just have made for the plan.
    pub fn with_node_claims(&self, plan: &Plan) -> Vec<Value> {
        let claims = plan.nodes.iter().enumerate().map(|(index, node)| {
            let template = &self.pool(&node.pool)["template"]["spec"];
            json!({
                "apiVersion": "karpenter.sh/v1",
                "kind": "NodeClaim",
                "metadata": {"name": format!("new-{index}"), "labels": node.labels, "annotations": node.annotations},
                "spec": {
                    "nodeClassRef": node_class(),
                    "requirements": node.requirements,
                    "resources": {"requests": node.requests.to_api()},
                    "taints": template["taints"],
                    "startupTaints": template["startupTaints"],
                },
            })
        });
        self.objects.iter().cloned().chain(claims).collect()
    }
}

fn slice(node: &str, gpus: i64) -> Value {
    let device = |index| json!({"name": format!("gpu-{index}"), "attributes": {"type": {"string": "gpu"}}});
    json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": node},
        "spec": {
            "driver": GPU_DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": (0..gpus).map(device).collect::<Value>(),
        },
    })
}

fn daemon_pod(daemon: &Pod, node: &str) -> Value {
    let mut pod = bound(daemon, node);
    let set = name(&daemon.object);
    pod["metadata"]["name"] = format!("{set}-{node}").into();
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": set, "controller": true}]);
    pod
}

fn bound(pod: &Pod, node: &str) -> Value {
    let mut object = pod.object.clone();
    object["spec"]["nodeName"] = node.into();
    object["status"] = json!({"phase": "Running"});
    object
}

/// The pod on its node, and a claim that holds the next free GPUs if it asks for any.
fn run(pod: &Pod, node: &str, objects: &[Value]) -> Vec<Value> {
    let mut object = bound(pod, node);
    if pod.claimed_gpus == 0 {
        return vec![object];
    }
    let results = objects.iter().flat_map(|object| list(&object["status"]["allocation"]["devices"]["results"]));
    let taken = results.filter(|result| result["pool"] == node).count() as i64;
    let result =
        |index| json!({"request": "gpu", "driver": GPU_DRIVER, "pool": node, "device": format!("gpu-{index}")});
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let claim = json!({
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name(&object), "namespace": pod.namespace()},
        "spec": {"devices": {"requests": [
            {"name": "gpu", "exactly": {"deviceClassName": GPU_DRIVER, "count": pod.claimed_gpus}},
        ]}},
        "status": {"allocation": {
            "devices": {"results": (taken..taken + pod.claimed_gpus).map(result).collect::<Value>()},
            "nodeSelector": {"nodeSelectorTerms": [on_node]},
        }},
    });
    object["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name(&claim)}]);
    vec![claim, object]
}
