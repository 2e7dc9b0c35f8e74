//! Random clusters. Names carry the seed, so that several can pass through one API server.

mod pod;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tenon_catalog::Catalog;

use crate::check::{Layout, Purchase};
use crate::cluster::{Cluster, GPU, GPU_DRIVER, POOL, ZONE, name};

const CPU_TYPES: [&str; 6] = ["m6i.large", "m6i.xlarge", "m6i.2xlarge", "c6i.2xlarge", "r6i.large", "m6g.xlarge"];
const GPU_TYPES: [&str; 4] = ["g4dn.xlarge", "g5.xlarge", "g5.2xlarge", "g5.12xlarge"];
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
const CPUS: &str = "karpenter.k8s.aws/instance-cpu";
const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const TEAMS: [&str; 2] = ["red", "blue"];

/// Ten real types. Two are missing from one zone each, and spot prices differ by zone.
pub fn catalog() -> &'static Catalog {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
        let mut catalog = Catalog::builtin();
        let names = || CPU_TYPES.into_iter().chain(GPU_TYPES);
        catalog.set_types(names().map(|name| (*catalog.types[name]).clone()).collect::<Vec<_>>());
        let zones = |name: &'static str| {
            let is_missing =
                move |zone| matches!((name, zone), ("g5.xlarge", "us-east-1a") | ("m6i.large", "us-east-1c"));
            ZONES.into_iter().filter(move |zone| !is_missing(zone)).map(str::to_owned)
        };
        let spot = names().enumerate().map(|(index, name)| {
            let price = |turn: usize| catalog.on_demand_prices[name].times(0.4 + 0.05 * ((index + turn) % 3) as f64);
            (name.to_owned(), zones(name).zip((0..).map(price)).collect())
        });
        catalog.spot_prices = Some(Arc::new(spot.collect()));
        catalog.offered = Some(Arc::new(names().map(|name| (name.to_owned(), zones(name).collect())).collect()));
        catalog
    });
    &CATALOG
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// Init containers, sidecars, pod-level requests, ephemeral storage and RuntimeClasses.
    Sizes,
    Gpus,
    Claims,
    Selectors,
    Taints,
    HostPorts,
    DaemonSets,
    Volumes,
    Spread,
    Affinity,
    AntiAffinity,
    Preferences,
    Priorities,
    /// Pods that are gated or finished.
    Bystanders,
    ExistingNodes,
    Spot,
    Weights,
    Limits,
    MinValues,
}

use Feature::*;

impl Feature {
    /// Those that each concern one node alone, and never make a dearer node the right one.
    pub const LOCAL: [Self; 9] = [Sizes, Gpus, Claims, Selectors, Taints, HostPorts, DaemonSets, Volumes, Bystanders];
    pub const TOPOLOGY: [Self; 3] = [Spread, Affinity, AntiAffinity];
    pub const POLICY: [Self; 6] = [Preferences, Priorities, Spot, Weights, Limits, MinValues];

    pub fn all() -> Vec<Self> {
        [&Self::LOCAL[..], &Self::TOPOLOGY, &Self::POLICY, &[ExistingNodes]].concat()
    }
}

/// A cluster with up to `most_pods` pending. Each seed uses about half of the features, since a fault that two of them
/// cause is easily hidden by a third.
pub fn cluster(seed: u64, features: &[Feature], most_pods: usize) -> Vec<Value> {
    let mut rng = StdRng::seed_from_u64(seed);
    let features = features.iter().copied().filter(|_| rng.random_bool(0.5)).collect();
    let mut generator = Generator { seed, rng, features, objects: Vec::new() };
    generator.add_surroundings();
    for index in 0..generator.rng.random_range(1..=3) {
        generator.add_pool(index);
    }
    for index in 0..2 {
        generator.add_daemon_set(index);
    }
    if generator.features.contains(&ExistingNodes) {
        generator.add_past(most_pods);
    }
    generator.add_pods("", most_pods);
    generator.objects
}

struct Generator {
    seed: u64,
    rng: StdRng,
    features: BTreeSet<Feature>,
    objects: Vec<Value>,
}

impl Generator {
    fn uses(&mut self, feature: Feature, chance: f64) -> bool {
        self.features.contains(&feature) && self.rng.random_bool(chance)
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options.choose(&mut self.rng).expect("some options").clone()
    }

    fn some_of(&mut self, options: &[&'static str], least: usize) -> Vec<&'static str> {
        let count = self.rng.random_range(least..=options.len());
        options.sample(&mut self.rng, count).copied().collect()
    }

    fn named(&self, stem: impl std::fmt::Display) -> String {
        format!("s{}-{stem}", self.seed)
    }

    fn namespaces(&self) -> [String; 2] {
        [self.named("one"), self.named("two")]
    }

    fn add(&mut self, api_version: &str, kind: &str, metadata: Value, mut rest: Value) {
        (rest["apiVersion"], rest["kind"], rest["metadata"]) = (api_version.into(), kind.into(), metadata);
        self.objects.push(rest);
    }

    fn add_surroundings(&mut self) {
        let by_tag = json!([{"tags": {"cluster": "test"}}]);
        let spec = json!({"role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": by_tag, "securityGroupSelectorTerms": by_tag});
        self.add("karpenter.k8s.aws/v1", "EC2NodeClass", json!({"name": "default"}), json!({"spec": spec}));
        let selectors = json!([{"cel": {"expression": format!("device.driver == '{GPU_DRIVER}'")}}]);
        self.add(
            "resource.k8s.io/v1",
            "DeviceClass",
            json!({"name": GPU_DRIVER}),
            json!({"spec": {"selectors": selectors}}),
        );
        let sandbox = json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "250m", "memory": "300Mi"}},
            "scheduling": {"nodeSelector": {"kubernetes.io/arch": "amd64"}}});
        self.add("node.k8s.io/v1", "RuntimeClass", json!({"name": "sandbox"}), sandbox);
        self.add(
            "scheduling.k8s.io/v1",
            "PriorityClass",
            json!({"name": "urgent"}),
            json!({"value": 100, "preemptionPolicy": "Never"}),
        );
        for (namespace, team) in self.namespaces().into_iter().zip(TEAMS) {
            self.add("v1", "Namespace", json!({"name": namespace, "labels": {"team": team}}), json!({}));
            for count in 1..=2 {
                let request = json!({"name": "gpu", "exactly": {"deviceClassName": GPU_DRIVER, "count": count}});
                let metadata = json!({"name": format!("gpus-{count}"), "namespace": namespace});
                let rest = json!({"spec": {"spec": {"devices": {"requests": [request]}}}});
                self.add("resource.k8s.io/v1", "ResourceClaimTemplate", metadata, rest);
            }
        }
    }

    fn add_pool(&mut self, index: usize) {
        let rule =
            |key: &str, operator: &str, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        let capacity_types = if self.uses(Spot, 0.7) { &["on-demand", "spot"][..] } else { &["on-demand"] };
        let mut requirements = vec![rule(CAPACITY_TYPE, "In", capacity_types)];
        let mut types = self.some_of(&CPU_TYPES, 2);
        if self.uses(Gpus, 0.8) || self.uses(Claims, 0.8) {
            types.extend(self.some_of(&GPU_TYPES, 2));
        }
        requirements.push(rule("node.kubernetes.io/instance-type", "In", &types));
        let mut template = json!({"spec": {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}}});
        if self.uses(Selectors, 0.4) {
            requirements.push(rule(ZONE, "In", &self.some_of(&ZONES, 1)));
        }
        if self.uses(Selectors, 0.3) {
            let (operator, bound) = self.pick(&[("Gt", "2"), ("Gte", "4"), ("Lt", "8"), ("Lte", "8")]);
            requirements.push(rule(CPUS, operator, &[bound]));
        }
        if self.uses(Selectors, 0.4) {
            template["metadata"]["labels"]["team"] = self.pick(&TEAMS).into();
        } else if self.uses(Selectors, 0.4) {
            requirements.push(rule("team", "In", &TEAMS));
        }
        if self.uses(MinValues, 0.5) {
            requirements.push(json!({"key": FAMILY, "operator": "Exists", "minValues": 2}));
        }
        if self.uses(Taints, 0.5) {
            let effect = self.pick(&["NoSchedule", "NoExecute"]);
            template["spec"]["taints"] = json!([{"key": "dedicated", "value": self.pick(&TEAMS), "effect": effect}]);
        } else if self.uses(Preferences, 0.2) {
            template["spec"]["taints"] = json!([{"key": "dedicated", "effect": "PreferNoSchedule"}]);
        }
        if self.uses(Taints, 0.2) {
            template["spec"]["startupTaints"] = json!([{"key": "booting", "effect": "NoSchedule"}]);
        }
        template["spec"]["requirements"] = requirements.into();
        let mut spec = json!({"template": template});
        if self.uses(Weights, 0.7) {
            spec["weight"] = self.rng.random_range(1..=3).into();
        }
        if self.uses(Limits, 0.7) {
            let (resource, limit) =
                self.pick(&[("cpu", "8"), ("cpu", "20"), ("memory", "64Gi"), ("nodes", "2"), (GPU, "2")]);
            spec["limits"][resource] = limit.into();
        }
        self.add("karpenter.sh/v1", "NodePool", json!({"name": format!("pool-{index}")}), json!({"spec": spec}));
    }

    fn add_daemon_set(&mut self, index: usize) {
        if !self.uses(DaemonSets, 0.7) {
            return;
        }
        let name = format!("daemon-{index}");
        let requests = json!({"cpu": self.pick(&["100m", "400m"]), "memory": self.pick(&["200Mi", "1Gi"])});
        let mut spec = json!({"containers": [{"name": "main", "image": "app", "resources": {"requests": requests}}]});
        if self.rng.random_bool(0.6) {
            spec["tolerations"] = json!([{"operator": "Exists"}]);
        }
        if self.uses(Selectors, 0.5) {
            spec["nodeSelector"] = self.node_selector();
        }
        if self.uses(HostPorts, 0.3) {
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080 + index}]);
        }
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": spec}});
        self.add("apps/v1", "DaemonSet", json!({"name": name, "namespace": self.named("one")}), json!({"spec": spec}));
    }

    /// Nodes that were bought at random, with those of some earlier pods that happened to fit them.
    fn add_past(&mut self, most_pods: usize) {
        self.add_pods("old-", most_pods);
        let objects = std::mem::take(&mut self.objects);
        let cluster = Cluster::new(&objects, catalog());
        let purchases = cluster.purchases("");
        let mut layout = Layout::default();
        for index in 0..self.rng.random_range(1..=most_pods.div_ceil(4)) {
            if let Some((purchase, _)) = purchases.choose(&mut self.rng) {
                layout.purchases.push(Purchase { name: self.named(format!("node-{index}")), ..purchase.clone() });
            }
            if cluster.check(&layout).is_err() {
                layout.purchases.pop();
            }
        }
        for pod in cluster.pending() {
            let Some(node) = layout.purchases.choose(&mut self.rng) else { break };
            layout.bindings.push((pod.to_owned(), node.name.clone()));
            if cluster.check(&layout).is_err() {
                layout.bindings.pop();
            }
        }
        self.objects = cluster.apply(&layout);
        self.objects.retain(|object| object["kind"] != "Pod" || !object["spec"]["nodeName"].is_null());
        layout.purchases.iter().for_each(|purchase| self.vary_node(&purchase.name));
    }

    fn vary_node(&mut self, node: &str) {
        let (is_foreign, is_cordoned) = (self.rng.random_bool(0.3), self.rng.random_bool(0.15));
        self.objects.retain(|object| !(is_foreign && object["kind"] == "NodeClaim" && name(object) == node));
        for object in self.objects.iter_mut().filter(|object| object["kind"] == "Node" && name(object) == node) {
            object["spec"]["unschedulable"] = is_cordoned.into();
            if let Some(labels) = object["metadata"]["labels"].as_object_mut().filter(|_| is_foreign) {
                labels.remove(POOL);
            }
        }
        if self.uses(Volumes, 0.7) {
            let driver = json!({"name": pod::CSI_DRIVER, "nodeID": node, "topologyKeys": [ZONE],
                "allocatable": {"count": self.rng.random_range(1..=3)}});
            self.add("storage.k8s.io/v1", "CSINode", json!({"name": node}), json!({"spec": {"drivers": [driver]}}));
        }
    }
}
