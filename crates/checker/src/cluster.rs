//! The manifests as pods, nodes and pools.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tenon_api::EC2NodeClass;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::{Labels, Quantity};

use crate::select::{self, labels, list, text};

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const GPU_DRIVER: &str = "gpu.nvidia.com";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const POOL: &str = "karpenter.sh/nodepool";
pub(crate) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// In thousandths, whatever the resource.
pub type Amounts = BTreeMap<String, i64>;

pub fn amounts(list: &Value) -> Amounts {
    let amount = |value: &Value| {
        let spelled = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        spelled.parse::<Quantity>().expect("a quantity").millis()
    };
    list.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), amount(value))).collect()
}

pub(crate) fn combine(mut into: Amounts, other: &Amounts, by: fn(i64, i64) -> i64) -> Amounts {
    for (name, amount) in other {
        let entry = into.entry(name.clone()).or_default();
        *entry = by(*entry, *amount);
    }
    into
}

pub(crate) fn sum(into: Amounts, other: &Amounts) -> Amounts {
    combine(into, other, |a, b| a + b)
}

pub struct Cluster<'a> {
    pub(crate) objects: &'a [Value],
    pub(crate) types: BTreeMap<String, InstanceType>,
    pub(crate) nodes: Vec<Node>,
    /// By `namespace/name`.
    pub(crate) pods: BTreeMap<String, Pod>,
    pub(crate) daemons: Vec<Pod>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Value>,
    pub cordoned: bool,
    pub allocatable: Amounts,
    pub claimable_gpus: i64,
    pub attach_limit: Option<usize>,
    /// Not launched yet, so its GPUs go to claims or to limits, whichever its pods ask for.
    pub is_new: bool,
}

pub(crate) struct Pod {
    pub key: String,
    pub object: Value,
    pub labels: Labels,
    pub requests: Amounts,
    pub claimed_gpus: i64,
    pub tolerations: Vec<Value>,
    /// Its own, and its RuntimeClass's.
    pub node_selectors: [Value; 2],
}

impl Pod {
    pub(crate) fn namespace(&self) -> &str {
        self.key.split('/').next().unwrap_or_default()
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(text(&self.object["status"]["phase"]), "Succeeded" | "Failed")
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.spec()["nodeName"].is_null() && list(&self.spec()["schedulingGates"]).is_empty() && !self.is_finished()
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.node_selectors.iter().all(|selector| select::has_all(selector, &node.labels))
            && select::selects_node(&self.spec()["affinity"]["nodeAffinity"][REQUIRED], &node.name, &node.labels)
    }

    pub(crate) fn tolerates(&self, node: &Node) -> bool {
        select::tolerates_all(&self.tolerations, &node.taints)
    }
}

pub(crate) fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

impl<'a> Cluster<'a> {
    pub fn new(objects: &'a [Value], catalog: &Catalog) -> Self {
        let types = catalog.instance_types(&EC2NodeClass::default());
        let types = types.into_iter().map(|one| (one.name.clone(), one)).collect();
        let mut cluster = Self { objects, types, nodes: Vec::new(), pods: BTreeMap::new(), daemons: Vec::new() };
        cluster.nodes = cluster.all("Node").map(|node| cluster.node(node)).collect();
        cluster.daemons = cluster.all("DaemonSet").map(|set| cluster.pod(of_template(set, name(set)))).collect();
        let replicas = cluster.all("Deployment").flat_map(|owner| {
            let count = owner["spec"]["replicas"].as_u64().unwrap_or(1);
            (0..count).map(move |index| of_template(owner, &format!("{}-{index}", name(owner))))
        });
        let pods = cluster.all("Pod").cloned().chain(replicas).map(|pod| cluster.pod(pod));
        cluster.pods = pods.map(|pod| (pod.key.clone(), pod)).collect();
        cluster
    }

    /// The keys of the pods that need a node.
    pub fn pending(&self) -> impl Iterator<Item = &str> {
        self.pods.values().filter(|pod| pod.is_pending()).map(|pod| pod.key.as_str())
    }

    /// The manifest of the pod with this key.
    pub fn manifest(&self, pod: &str) -> &Value {
        &self.pods[pod].object
    }

    pub(crate) fn daemons_on(&self, node: &Node) -> Vec<&Pod> {
        self.daemons.iter().filter(|pod| pod.selects(node) && pod.tolerates(node)).collect()
    }

    pub(crate) fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    /// Null if there is none. Cluster-wide objects are found from any namespace.
    pub(crate) fn find(&self, kind: &'static str, namespace: &str, wanted: &str) -> &'a Value {
        let is_near = |object: &Value| object["metadata"]["namespace"].as_str().is_none_or(|own| own == namespace);
        self.all(kind).find(|object| name(object) == wanted && is_near(object)).unwrap_or(&Value::Null)
    }

    fn node(&self, node: &Value) -> Node {
        let slices = self.all("ResourceSlice").filter(|slice| slice["spec"]["nodeName"] == name(node));
        let allocated = |claim: &'a Value| list(&claim["status"]["allocation"]["devices"]["results"]);
        let taken = self.all("ResourceClaim").flat_map(allocated).filter(|result| result["pool"] == name(node)).count();
        let published: usize = slices.map(|slice| list(&slice["spec"]["devices"]).len()).sum();
        let limit = &self.find("CSINode", "", name(node))["spec"]["drivers"][0]["allocatable"]["count"];
        Node {
            name: name(node).to_owned(),
            labels: labels(&node["metadata"]["labels"]),
            taints: list(&node["spec"]["taints"]).to_vec(),
            cordoned: node["spec"]["unschedulable"] == true,
            allocatable: amounts(&node["status"]["allocatable"]),
            claimable_gpus: published as i64 - taken as i64,
            attach_limit: limit.as_u64().map(|limit| limit as usize),
            is_new: false,
        }
    }

    fn pod(&self, object: Value) -> Pod {
        let (namespace, spec) = (object["metadata"]["namespace"].as_str().unwrap_or("default"), &object["spec"]);
        let runtime = self.find("RuntimeClass", "", text(&spec["runtimeClassName"]));
        let overhead = if spec["overhead"].is_null() { &runtime["overhead"]["podFixed"] } else { &spec["overhead"] };
        let count = |request: &Value| request["exactly"]["count"].as_i64().unwrap_or(1);
        let requests = list(&spec["resourceClaims"]).iter().flat_map(|claim| {
            let template = self.find("ResourceClaimTemplate", namespace, text(&claim["resourceClaimTemplateName"]));
            list(&template["spec"]["spec"]["devices"]["requests"])
        });
        Pod {
            key: format!("{namespace}/{}", name(&object)),
            labels: labels(&object["metadata"]["labels"]),
            requests: sum(requests_of(spec), &amounts(overhead)),
            claimed_gpus: requests.map(count).sum(),
            tolerations: [list(&spec["tolerations"]), list(&runtime["scheduling"]["tolerations"])].concat(),
            node_selectors: [spec["nodeSelector"].clone(), runtime["scheduling"]["nodeSelector"].clone()],
            object,
        }
    }
}

fn of_template(owner: &Value, pod_name: &str) -> Value {
    let template = &owner["spec"]["template"];
    let namespace = owner["metadata"]["namespace"].as_str().unwrap_or("default");
    let metadata = json!({"name": pod_name, "namespace": namespace, "labels": template["metadata"]["labels"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

pub fn requests_of(spec: &Value) -> Amounts {
    let of = |container: &Value| {
        let mut requests = amounts(&container["resources"]["limits"]);
        requests.extend(amounts(&container["resources"]["requests"]));
        requests
    };
    let (mut sidecars, mut starting) = (Amounts::new(), Amounts::new());
    for container in list(&spec["initContainers"]) {
        let together = sum(of(container), &sidecars);
        starting = combine(starting, &together, i64::max);
        if container["restartPolicy"] == "Always" {
            sidecars = together;
        }
    }
    let running = list(&spec["containers"]).iter().fold(sidecars, |total, container| sum(total, &of(container)));
    let mut requests = combine(running, &starting, i64::max);
    requests.extend(amounts(&spec["resources"]["requests"]));
    requests.insert("pods".to_owned(), 1000);
    requests
}
