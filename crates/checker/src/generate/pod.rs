//! Random pods, in groups of equal ones.

use rand::RngExt;
use serde_json::{Value, json};

use super::Feature::*;
use super::{CAPACITY_TYPE, CPUS, FAMILY, Generator, TEAMS, ZONES};
use crate::cluster::{GPU, HOSTNAME, REQUIRED, ZONE};

pub(super) const CSI_DRIVER: &str = "ebs.csi.aws.com";
const APPS: [&str; 3] = ["web", "cache", "train"];
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

impl Generator {
    pub(super) fn add_pods(&mut self, prefix: &str, most: usize) {
        let mut left = self.rng.random_range(most.div_ceil(2)..=most);
        for group in 0.. {
            if left == 0 {
                return;
            }
            let count = self.rng.random_range(1..=left.min(most.div_ceil(3)));
            self.add_group(&format!("{prefix}g{group}"), count);
            left -= count;
        }
    }

    fn add_group(&mut self, group: &str, count: usize) {
        let [usual, other] = self.namespaces();
        let namespace = if self.rng.random_bool(0.8) { usual } else { other };
        let app = self.pick(&APPS);
        let labels = json!({"app": app, "revision": self.pick(&["1", "2"])});
        let mut spec = self.sizes();
        self.place(&mut spec);
        self.relate(&mut spec, app);
        let volume = self.uses(Volumes, 0.4).then(|| self.rng.random_range(0..3));
        let class = self.named(group);
        if volume.is_some() {
            let zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": self.some_of(&ZONES, 1)}]}]);
            let rest = json!({"provisioner": CSI_DRIVER, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zones});
            self.add("storage.k8s.io/v1", "StorageClass", json!({"name": class}), rest);
        }
        for index in 0..count {
            let metadata = json!({"name": format!("{group}-{index}"), "namespace": namespace, "labels": labels});
            let mut pod = json!({"spec": spec});
            if let Some(style) = volume {
                pod["spec"]["volumes"] = json!([self.volume(style, &class, &metadata)]);
            }
            if self.uses(Bystanders, 0.05) {
                pod["spec"]["schedulingGates"] = json!([{"name": "example.com/wait"}]);
            } else if self.uses(Bystanders, 0.05) {
                pod["status"]["phase"] = "Failed".into();
            }
            self.add("v1", "Pod", metadata, pod);
        }
    }

    fn sizes(&mut self) -> Value {
        let cpu = self.pick(&["100m", "500m", "900m", "1500m", "3", "5"]);
        let requests = json!({"cpu": cpu, "memory": self.pick(&["256Mi", "1Gi", "3Gi", "6Gi", "12Gi"])});
        let container =
            |name: &str, requests: Value| json!({"name": name, "image": "app", "resources": {"requests": requests}});
        let mut spec = json!({"containers": [container("main", requests)]});
        let gpus = self.pick(&[1, 1, 2]);
        if self.uses(Gpus, 0.3) {
            spec["containers"][0]["resources"]["limits"][GPU] = gpus.into();
        } else if self.uses(Claims, 0.3) {
            spec["containers"][0]["resources"]["claims"] = json!([{"name": "gpu"}]);
            spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": format!("gpus-{gpus}")}]);
        }
        if self.uses(Sizes, 0.3) {
            let mut sidecar = container("sidecar", json!({"cpu": "400m", "memory": "512Mi"}));
            sidecar["restartPolicy"] = "Always".into();
            let setup = container("setup", json!({"cpu": "1700m"}));
            spec["initContainers"] = if self.rng.random() { json!([sidecar, setup]) } else { json!([setup, sidecar]) };
        } else if self.uses(Sizes, 0.2) {
            spec["resources"]["requests"]["memory"] = "13Gi".into();
        }
        if self.uses(Sizes, 0.2) {
            spec["containers"][0]["resources"]["requests"]["ephemeral-storage"] = self.pick(&["7Gi", "10Gi"]).into();
        }
        if self.uses(Sizes, 0.2) {
            spec["runtimeClassName"] = "sandbox".into();
        }
        if self.uses(Priorities, 0.4) {
            spec["priorityClassName"] = "urgent".into();
        }
        spec
    }

    pub(super) fn node_selector(&mut self) -> Value {
        match self.rng.random_range(0..4) {
            0 => json!({ZONE: self.pick(&ZONES)}),
            1 => json!({"team": self.pick(&TEAMS)}),
            2 => json!({FAMILY: self.pick(&["m6i", "g5"])}),
            _ => json!({"kubernetes.io/arch": "amd64"}),
        }
    }

    fn node_term(&mut self) -> Value {
        let (key, operator, values) = match self.rng.random_range(0..7) {
            0 => (ZONE, "In", self.some_of(&ZONES, 1)),
            1 => (ZONE, "NotIn", vec![self.pick(&ZONES)]),
            2 => (CPUS, self.pick(&["Gt", "Lt"]), vec!["4"]),
            3 => ("team", self.pick(&["Exists", "DoesNotExist"]), Vec::new()),
            4 => ("team", "NotIn", vec![self.pick(&TEAMS)]),
            5 => (CAPACITY_TYPE, "In", vec!["on-demand"]),
            _ => (FAMILY, "NotIn", vec!["m6i", "g4dn"]),
        };
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    /// Rules about the node.
    fn place(&mut self, spec: &mut Value) {
        if self.uses(Selectors, 0.25) {
            spec["nodeSelector"] = self.node_selector();
        }
        if self.uses(Selectors, 0.3) {
            let terms: Value = (0..self.rng.random_range(1..=2)).map(|_| self.node_term()).collect();
            spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] = terms;
        }
        if self.uses(Preferences, 0.3) {
            spec["affinity"]["nodeAffinity"][PREFERRED] = json!([{"weight": 10, "preference": self.node_term()}]);
        }
        if self.uses(Taints, 0.7) {
            let team = self.pick(&TEAMS);
            spec["tolerations"] = json!([self.pick(&[
                json!({"operator": "Exists", "key": "dedicated"}),
                json!({"key": "dedicated", "value": team}),
                json!({"operator": "Exists", "key": "dedicated", "effect": "NoSchedule"}),
            ])]);
        }
        if self.uses(HostPorts, 0.3) {
            let (port, protocol) = (self.pick(&[8080, 9090]), self.pick(&["TCP", "TCP", "UDP"]));
            let address = self.pick(&["0.0.0.0", "127.0.0.1", "127.0.0.2"]);
            spec["containers"][0]["ports"] =
                json!([{"containerPort": port, "hostPort": port, "protocol": protocol, "hostIP": address}]);
            spec["hostNetwork"] = self.rng.random_bool(0.2).into();
        }
    }

    /// Rules about other pods.
    fn relate(&mut self, spec: &mut Value, app: &'static str) {
        for (feature, field) in [(Affinity, "podAffinity"), (AntiAffinity, "podAntiAffinity")] {
            if self.uses(feature, 0.3) {
                let count = self.pick(&[1, 1, 1, 2]);
                spec["affinity"][field][REQUIRED] = (0..count).map(|_| self.pod_term(app)).collect();
            }
            if self.uses(Preferences, 0.15) {
                spec["affinity"][field][PREFERRED] = json!([{"weight": 10, "podAffinityTerm": self.pod_term(app)}]);
            }
        }
        let mut spreads = Vec::new();
        for key in [ZONE, HOSTNAME, CAPACITY_TYPE] {
            if self.uses(Spread, if key == CAPACITY_TYPE { 0.05 } else { 0.35 }) {
                spreads.push(self.spread(key, app));
            } else if self.uses(Preferences, 0.1) {
                spreads.push(json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
                    "labelSelector": self.pod_selector(app)}));
            }
        }
        if !spreads.is_empty() {
            spec["topologySpreadConstraints"] = spreads.into();
        }
    }

    fn pod_selector(&mut self, own_app: &'static str) -> Value {
        match self.rng.random_range(0..10) {
            0..6 => json!({"matchLabels": {"app": own_app}}),
            6..9 => json!({"matchLabels": {"app": self.pick(&APPS)}}),
            _ => json!({"matchExpressions": [{"key": "app", "operator": "In", "values": self.some_of(&APPS, 2)}]}),
        }
    }

    fn pod_term(&mut self, app: &'static str) -> Value {
        let mut term = json!({"topologyKey": self.pick(&[ZONE, HOSTNAME]), "labelSelector": self.pod_selector(app)});
        match self.rng.random_range(0..10) {
            0 => term["namespaces"] = json!([self.pick(&self.namespaces())]),
            1 => term["namespaceSelector"] = json!({}),
            2 => term["namespaceSelector"] = json!({"matchLabels": {"team": self.pick(&TEAMS)}}),
            3 => term["matchLabelKeys"] = json!(["revision"]),
            _ => {}
        }
        term
    }

    fn spread(&mut self, key: &str, app: &'static str) -> Value {
        let mut spread = json!({"topologyKey": key, "maxSkew": self.pick(&[1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": self.pod_selector(app)});
        for (field, value) in [
            ("minDomains", json!(self.pick(&[2, 3, 4]))),
            ("matchLabelKeys", json!(["revision"])),
            ("nodeAffinityPolicy", json!("Ignore")),
            ("nodeTaintsPolicy", json!("Honor")),
        ] {
            if self.rng.random_bool(0.2) {
                spread[field] = value;
            }
        }
        spread
    }

    /// A generic ephemeral volume, a claim that waits for its pod, or one that is bound in some zone.
    fn volume(&mut self, style: u8, class: &str, pod: &Value) -> Value {
        let mut claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
        if style == 0 {
            return json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}});
        }
        let name = self.named(format!("data-{}", crate::select::text(&pod["name"])));
        let mut metadata = json!({"name": name, "namespace": pod["namespace"]});
        if style == 2 {
            let zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [self.pick(&ZONES)]}]});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "capacity": {"storage": "1Gi"},
                "csi": {"driver": CSI_DRIVER, "volumeHandle": name}, "claimRef": metadata,
                "nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}}});
            self.add("v1", "PersistentVolume", json!({"name": name}), json!({"spec": spec}));
            claim["volumeName"] = name.as_str().into();
            metadata["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
        }
        self.add("v1", "PersistentVolumeClaim", metadata, json!({"spec": claim}));
        json!({"name": "data", "persistentVolumeClaim": {"claimName": name}})
    }
}
