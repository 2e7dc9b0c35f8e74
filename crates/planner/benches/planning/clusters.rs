//! Generated inputs. Each is the same on every run.

use std::{collections::BTreeMap, fmt::Write};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tenon_catalog::{Catalog, InstanceFacts};
use tenon_model::{Price, Snapshot};

const CLASS_AND_POOL: &str = "
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: default}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{id: subnet-1}]
  securityGroupSelectorTerms: [{id: sg-1}]
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: main}
spec:
  disruption: {consolidateAfter: 0s, budgets: [{nodes: '100%'}]}
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
";

fn load(objects: &str) -> Snapshot {
    read(&format!("{CLASS_AND_POOL}{objects}"))
}

pub(crate) fn read(manifest: &str) -> Snapshot {
    tenon_manifest::from_str(manifest).expect("a valid manifest").snapshot
}

fn pod(text: &mut String, name: &str, label: &str, millicores: u32, mebibytes: u32, spec: &str) {
    let resources = format!("{{requests: {{cpu: {millicores}m, memory: {mebibytes}Mi}}}}");
    let spec = format!("{{containers: [{{name: main, image: app, resources: {resources}}}], {spec}}}");
    let _ = writeln!(
        text,
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{{label}}}}}, spec: {spec}}}"
    );
}

/// 400 made-up types. Type n has n CPUs, 2n GiB and room for 10n pods, at a price in proportion.
pub(crate) fn made_up_catalog() -> Catalog {
    let facts = |n: u32| {
        let mut facts =
            InstanceFacts { name: format!("made{n}.large"), vcpus: n, memory_mib: 2048 * n, ..Default::default() };
        (facts.network.cards, facts.network.interfaces_per_card, facts.network.ipv4_per_interface) = (1, 1, 10 * n - 1);
        facts
    };
    let prices: BTreeMap<_, _> =
        (1..=400).map(|n| (facts(n).name, Price::from_micros(40_000 * u64::from(n)))).collect();
    Catalog::of((1..=400).map(facts), prices)
}

/// The mix of Karpenter's own benchmark: a fifth each without rules, with a zone spread, a hostname spread, zonal
/// affinity, and hostname anti-affinity.
pub(crate) fn mixed_rules(pods: usize) -> Snapshot {
    let mut random = StdRng::seed_from_u64(1);
    let mut text = String::new();
    for index in 0..pods {
        let (own, other) = (random.random_range(0..7), random.random_range(0..7));
        let spread = |key: &str| {
            let rule = format!("topologyKey: {key}, labelSelector: {{matchLabels: {{group: g{other}}}}}");
            format!("topologySpreadConstraints: [{{maxSkew: 1, whenUnsatisfiable: DoNotSchedule, {rule}}}]")
        };
        let affinity = |kind: &str, key: &str, label: &str| {
            let term = format!("{{topologyKey: {key}, labelSelector: {{matchLabels: {{{label}}}}}}}");
            format!("affinity: {{{kind}: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}")
        };
        let (group, peers) = (format!("group: g{own}"), format!("peers: p{own}"));
        let (label, spec) = match index % 5 {
            0 => (&*group, String::new()),
            1 => (&*group, spread("topology.kubernetes.io/zone")),
            2 => (&*group, spread("kubernetes.io/hostname")),
            3 => (&*peers, affinity("podAffinity", "topology.kubernetes.io/zone", &peers)),
            _ => ("app: lone", affinity("podAntiAffinity", "kubernetes.io/hostname", "app: lone")),
        };
        let millicores = [100, 250, 500, 1000, 1500].choose(&mut random).copied().unwrap_or_default();
        let mebibytes = [100, 256, 512, 1024, 2048, 4096].choose(&mut random).copied().unwrap_or_default();
        pod(&mut text, &format!("pod-{index}"), label, millicores, mebibytes, &spec);
    }
    load(&text)
}

/// Pods of which no two have the same size, and mostly full nodes that have room for about half of them.
pub(crate) fn all_different(pods: u32, nodes: u32) -> Snapshot {
    let mut random = StdRng::seed_from_u64(2);
    let mut text = String::new();
    for node in 0..nodes {
        let status = "{allocatable: {cpu: 16, memory: 64Gi, pods: 110}}";
        let _ =
            writeln!(text, "---\n{{apiVersion: v1, kind: Node, metadata: {{name: node-{node}}}, status: {status}}}");
        let (millicores, mebibytes) = (random.random_range(13_000..16_000), random.random_range(50_000..65_000));
        pod(&mut text, &format!("old-{node}"), "", millicores, mebibytes, &format!("nodeName: node-{node}"));
    }
    for index in 0..pods {
        pod(&mut text, &format!("new-{index}"), "", random.random_range(100..4000), 128 + index, "");
    }
    load(&text)
}

/// Nodes of 30 pods each, drawn from as many Deployments as there are nodes. Each is the cheapest type that holds its pods.
pub(crate) fn running(nodes: usize, catalog: &Catalog) -> Snapshot {
    let mut random = StdRng::seed_from_u64(3);
    let sizes: Vec<(u32, u32)> =
        (0..nodes).map(|_| (random.random_range(100..900), random.random_range(200..3400))).collect();
    let class = &load("").node_classes["default"].object;
    let types = catalog.instance_types(class);
    let mut by_price: Vec<_> = types.iter().filter(|known| known.facts.arch.as_str() == "amd64").collect();
    by_price.retain(|known| !known.offerings.is_empty() && !known.facts.is_accelerated());
    by_price.sort_by_key(|known| known.offerings[0].price);

    let mut text = String::new();
    for node in 0..nodes {
        let (mut millicores, mut mebibytes) = (0, 0);
        for index in 0..30 {
            let app = random.random_range(0..nodes);
            (millicores, mebibytes) = (millicores + sizes[app].0, mebibytes + sizes[app].1);
            let spec = format!("nodeName: node-{node}, nodeSelector: {{kubernetes.io/arch: amd64}}");
            pod(&mut text, &format!("pod-{node}-{index}"), &format!("app: a{app}"), sizes[app].0, sizes[app].1, &spec);
        }
        let holds = |known: &&&tenon_catalog::InstanceType| {
            let room = |name| known.allocatable.get(name);
            room("cpu") >= millicores.into() && room("memory") >> 20 >= mebibytes.into() && room("pods") >= 30
        };
        let known = by_price.iter().find(holds).expect("some type holds 30 small pods");
        running_node(&mut text, node, known);
    }
    load(&text)
}

fn running_node(text: &mut String, number: usize, known: &tenon_catalog::InstanceType) {
    let mut labels = known.labels.to_map();
    let own = [("karpenter.sh/nodepool", "main"), ("topology.kubernetes.io/zone", "us-east-1a")];
    labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let object = serde_json::json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": format!("node-{number}"), "labels": labels},
        "status": {"allocatable": known.allocatable.to_api()},
    });
    let _ = writeln!(text, "---\n{object}");
}

/// Half-full nodes of one type, each with eight pods of a size of its own.
pub(crate) fn half_full(nodes: usize, catalog: &Catalog) -> String {
    let mut random = StdRng::seed_from_u64(4);
    let known = catalog.instance_type(&load("").node_classes["default"].object, "m6i.4xlarge").expect("it is listed");
    let mut text = String::new();
    for node in 0..nodes {
        let (millicores, mebibytes) = (random.random_range(800..1200), random.random_range(3000..4400));
        let spec = format!("nodeName: node-{node}");
        (0..8).for_each(|index| pod(&mut text, &format!("pod-{node}-{index}"), "", millicores, mebibytes, &spec));
        running_node(&mut text, node, &known);
    }
    CLASS_AND_POOL.to_owned() + &text
}

/// ProvisioningRequests of four one-GPU pods, each in one zone.
pub(crate) fn requests(count: usize) -> String {
    let worker = "{containers: [{name: main, image: app, resources: {limits: {nvidia.com/gpu: 1}}}]}";
    let mut text = format!(
        "---\n{{apiVersion: v1, kind: PodTemplate, metadata: {{name: worker}}, template: {{spec: {worker}}}}}\n"
    );
    let spec = "{provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, parameters: {SameZone: 'true'}, \
        podSets: [{count: 4, podTemplateRef: {name: worker}}]}";
    for index in 0..count {
        let kind = "apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest";
        let _ = writeln!(text, "---\n{{{kind}, metadata: {{name: request-{index}}}, spec: {spec}}}");
    }
    CLASS_AND_POOL.to_owned() + &text
}

/// A Deployment of four replicas, whose size no other number has.
fn deployment(text: &mut String, number: usize, spec: &str) {
    let (labels, memory) = (format!("{{app: app-{number}}}"), 1000 + number);
    let resources = format!("{{requests: {{cpu: {}m, memory: {memory}Mi}}}}", 500 + number % 1000);
    let spec = format!("{{containers: [{{name: main, image: app, resources: {resources}}}], {spec}}}");
    let spec = format!(
        "{{replicas: 4, selector: {{matchLabels: {labels}}}, template: {{metadata: {{labels: {labels}}}, spec: {spec}}}}}"
    );
    let _ = writeln!(
        text,
        "---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: app-{number}}}, spec: {spec}}}"
    );
}

/// Nodes with four free GPUs in ResourceSlices, and as many Deployments whose pods each claim one.
pub(crate) fn slices(nodes: usize) -> String {
    let mut text = CLASS_AND_POOL.to_owned();
    let dra = "---\napiVersion: resource.k8s.io/v1\nkind:";
    let selectors = "[{cel: {expression: \"device.driver == 'gpu.nvidia.com'\"}}]";
    let _ = writeln!(text, "{dra} DeviceClass\nmetadata: {{name: gpu}}\nspec: {{selectors: {selectors}}}");
    let claim = "{devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}";
    let _ = writeln!(text, "{dra} ResourceClaimTemplate\nmetadata: {{name: gpu}}\nspec: {{spec: {claim}}}");
    for node in 0..nodes {
        let status = "{allocatable: {cpu: 48, memory: 180Gi, pods: 110}}";
        let _ =
            writeln!(text, "---\n{{apiVersion: v1, kind: Node, metadata: {{name: node-{node}}}, status: {status}}}");
        let device = |gpu| format!("{{name: gpu-{gpu}, attributes: {{uuid: {{string: GPU-{node}-{gpu}}}}}}}");
        let (devices, pool) =
            ([0, 1, 2, 3].map(device).join(", "), format!("{{name: node-{node}, resourceSliceCount: 1}}"));
        let spec = format!("{{driver: gpu.nvidia.com, nodeName: node-{node}, pool: {pool}, devices: [{devices}]}}");
        let _ = writeln!(text, "{dra} ResourceSlice\nmetadata: {{name: node-{node}}}\nspec: {spec}");
        deployment(&mut text, node, "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]");
    }
    text
}

/// Pools that allow every type, each with a Deployment of its own.
pub(crate) fn pools(count: usize) -> String {
    let (class, pool) = CLASS_AND_POOL.split_once("---\n").expect("two documents");
    let mut text = class.to_owned();
    for number in 0..count {
        let _ = write!(text, "---\n{}", pool.replace("name: main", &format!("name: pool-{number}")));
        deployment(&mut text, number, &format!("nodeSelector: {{karpenter.sh/nodepool: pool-{number}}}"));
    }
    text
}
