//! What users do: make pools, run work, and change their minds.

use rand::RngExt;
use serde_json::{Value, json};
use tenon_api::keys;

use super::Run;
use crate::{Driver, Object, READY_SECONDS, STOP_SECONDS, Sim, ZONES, manifests::*, seconds};

const POOLS: [(&str, &[&str]); 4] = [
    ("gpu", &["g4dn", "g5"]),
    ("cpu", &["c6i", "m6i"]),
    ("spare", &["g4dn", "m6i"]),
    ("fixed", &["g4dn.xlarge", "g4dn.12xlarge"]),
];
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// A job that waits for its ProvisioningRequest, as under Kueue.
pub(super) struct Request {
    pod: Value,
    count: usize,
}

impl Request {
    pub(super) fn is_answered(&self, sim: &Sim) -> bool {
        sim.find("ProvisioningRequest", self.pod.name()).is_none_or(|it| it.is("Provisioned") || it.is("Failed"))
    }

    pub(super) fn follow_up(self, sim: &Sim) {
        if sim.find("ProvisioningRequest", self.pod.name()).is_some_and(|request| request.is("Provisioned")) {
            let pod = annotated(self.pod.clone(), "autoscaling.x-k8s.io/consume-provisioning-request", self.pod.name());
            sim.apply(&job(&annotated(pod, "autoscaling.x-k8s.io/provisioning-class-name", ATOMIC), self.count));
        }
    }
}

impl Run<'_> {
    pub(super) fn set_up(&mut self) {
        for (number, (name, machines)) in POOLS.into_iter().enumerate() {
            if number < 2 || self.chance(0.35) {
                self.add_pool(name, machines);
            }
        }
        if self.chance(0.2) {
            let limit = self.pick(&[json!({"limits": {"nvidia.com/gpu": "8"}}), json!({"pricePerHour": "6.5"})]);
            self.sim.apply(&object("tenon.sh/v1alpha1", "FleetLimit", "fleet", limit));
        }
        if self.chance(0.4) {
            let agent = merged(
                pod("agent", json!({"cpu": "100m"})),
                json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
            );
            self.sim.apply(&daemon_set(&agent));
        }
        (0..self.rng.random_range(1..4)).for_each(|_| self.add_workload());
    }

    fn add_pool(&mut self, name: &str, machines: &[&str]) {
        let markets = self.pick(&[&["on-demand"][..], &["on-demand"], &["spot", "on-demand"]]);
        let mut pool = requiring(pool(name, machines), keys::CAPACITY_TYPE, "In", markets);
        pool["spec"]["template"]["spec"]["expireAfter"] = self.pick(&["Never", "Never", "Never", "40m", "2h"]).into();
        pool["spec"]["template"]["spec"]["terminationGracePeriod"] =
            self.pick(&[None, None, Some("5m"), Some("1h")]).into();
        pool["spec"]["disruption"]["budgets"] = self.budgets();
        if name == "fixed" {
            pool["spec"]["replicas"] = self.rng.random_range(0..4).into();
        } else {
            pool["spec"]["disruption"]["consolidateAfter"] = self.pick(&["0s", "30s", "5m", "Never"]).into();
            pool["spec"]["disruption"]["consolidationPolicy"] =
                self.pick(&["WhenEmpty", "WhenEmptyOrUnderutilized", "WhenEmptyOrUnderutilized"]).into();
            pool["spec"]["weight"] = self.pick(&[None, Some(10), Some(50)]).into();
            if self.chance(0.3) {
                pool["spec"]["limits"] =
                    self.pick(&[json!({"nodes": "3"}), json!({"cpu": "48"}), json!({"nvidia.com/gpu": "6"})]);
            }
        }
        if self.chance(0.1) {
            pool = annotated(pool, keys::EVICT_GPU_JOBS, "true");
        }
        self.sim.apply(&pool);
    }

    fn budgets(&mut self) -> Value {
        let nodes = self.pick(&["0", "1", "2", "10%", "50%", "100%", "100%"]);
        let mut budgets = vec![json!({"nodes": nodes})];
        if self.chance(0.15) {
            budgets.push(json!({"nodes": "0", "reasons": [self.pick(&["Drifted", "Underutilized", "Empty"])]}));
        }
        budgets.into()
    }

    fn pod(&mut self) -> Value {
        self.made += 1;
        let name = format!("app-{}", self.made);
        let (cpu, memory) = self.pick(&[("500m", "1Gi"), ("1", "2Gi"), ("2", "8Gi"), ("5", "10Gi")]);
        let mut pod = match (self.pick(&[0, 0, 1, 1, 1, 4]), self.driver) {
            (0, _) => cpu_pod(&name),
            (_, Driver::Dra) => claim_pod(&name, "one-gpu"),
            (gpus, _) => gpu_pod(&name, gpus),
        };
        for list in ["requests", "limits"] {
            json_patch::merge(
                &mut pod["spec"]["containers"][0]["resources"][list],
                &json!({"cpu": cpu, "memory": memory}),
            );
        }
        pod["spec"]["terminationGracePeriodSeconds"] = self.pick(&[30, 30, 5, 200]).into();
        pod = annotated(pod, READY_SECONDS, self.pick(&["0", "10", "120"]));
        pod = annotated(pod, STOP_SECONDS, self.pick(&["0", "3", "100"]));
        let protections = [
            (keys::DO_NOT_DISRUPT, "true"),
            (keys::DO_NOT_DISRUPT, "20m"),
            (keys::DO_NOT_DISRUPT, "false"),
            (SAFE_TO_EVICT, "true"),
            (SAFE_TO_EVICT, "false"),
        ];
        if self.chance(0.3) {
            let (key, value) = self.pick(&protections);
            pod = annotated(pod, key, value);
        }
        match self.rng.random_range(0..10) {
            0 | 1 => one_to_a_node(pod),
            2 => merged(pod, json!({"spec": {"nodeSelector": {keys::ZONE: self.pick(&ZONES)}}})),
            3 => {
                let selector = json!({"matchLabels": {"app": name}});
                let spread = json!({"maxSkew": 1, "topologyKey": keys::ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
                merged(pod, json!({"spec": {"topologySpreadConstraints": [spread]}}))
            }
            _ => pod,
        }
    }

    fn add_workload(&mut self) {
        let (pod, count) = (self.pod(), self.rng.random_range(1..5));
        let finite = running_for(pod.clone(), seconds(self.pick(&[30, 300, 1500, 5400])));
        let workload = match self.rng.random_range(0..11) {
            0..4 => deployment(&pod, count),
            4 => stateful_set(&pod, count),
            5..8 => job(&finite, count),
            8 => finite,
            9 => return self.request(finite, count),
            _ => {
                return self.sim.apply_all(&gang(
                    self.pick(&GANG_APIS),
                    &merged(finite, json!({"spec": {"affinity": null, "topologySpreadConstraints": null}})),
                    count.max(2),
                ));
            }
        };
        self.sim.apply(&workload);
        if !workload["spec"]["replicas"].is_null() && self.chance(0.5) {
            let budget = pod_budget(pod.name(), self.pick(&[1, 1, 1, 2, 0]));
            self.sim.apply(&budget);
        }
    }

    fn request(&mut self, pod: Value, count: usize) {
        let parameters = json!({"ValidUntilSeconds": "1800", "SameZone": self.pick(&["true", "false"])});
        self.sim.apply_all(&request(pod.name(), &[(pod.clone(), count)], parameters));
        self.requests.push(Request { pod, count });
    }

    pub(super) fn act_as_user(&mut self) {
        let sim = self.sim;
        let (kind, patch) = match self.rng.random_range(0..20) {
            0..8 => return self.add_workload(),
            8 => return sim.release_image(),
            9..12 => {
                let kind = self.pick(&["Deployment", "Deployment", "Job", "StatefulSet", "ProvisioningRequest"]);
                return self.any(kind).into_iter().for_each(|name| sim.delete(kind, &name));
            }
            12 => {
                let kind = self.pick(&["Node", "Node", "NodeClaim", "NodeClaim", "Pod", "Pod", "NodePool"]);
                return self.any(kind).into_iter().for_each(|name| sim.delete(kind, &name));
            }
            13..16 => ("Deployment", json!({"spec": {"replicas": self.rng.random_range(0..7)}})),
            16 => ("NodePool", json!({"spec": {"disruption": {"budgets": self.budgets()}}})),
            17 if sim.find("NodePool", "fixed").is_some() => {
                return sim.patch("NodePool", "fixed", json!({"spec": {"replicas": self.rng.random_range(0..4)}}));
            }
            _ => {
                let labels = json!({"revision": self.pick(&["a", "b", "c"])});
                ("NodePool", json!({"spec": {"template": {"metadata": {"labels": labels}}}}))
            }
        };
        if let Some(name) = self.any(kind) {
            sim.patch(kind, &name, patch);
        }
    }

    /// Stops all faults. Nodes that keep expiring would never be at rest, so new ones no longer do.
    pub(super) fn make_peace(&mut self) {
        let sim = self.sim;
        sim.heal();
        sim.boot(|boot| *boot = self.boot.clone());
        for machine in sim.machines() {
            sim.change(&machine.node, |boot| *boot = self.boot.clone());
            sim.fail_status_check(&machine.node, false);
        }
        for pool in sim.list("NodePool") {
            sim.patch("NodePool", pool.name(), json!({"spec": {"template": {"spec": {"expireAfter": "Never"}}}}));
        }
        let now = sim.now();
        sim.world().audit.faults_stopped = Some(now);
    }
}
