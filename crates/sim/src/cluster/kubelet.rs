//! A machine's life as the cluster sees it: it registers, becomes ready, offers its GPUs, and falls silent.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_api::keys;
use tenon_catalog::labels::{NVIDIA_GPU_PRESENT, ZONE_ID};
use tenon_cloud::InstanceState;
use tenon_model::Resources;

use crate::{
    Machine, Object,
    api::{NODES, SLICES},
    ec2::{REGION, zone_id},
    object::{owned_by, set_condition},
    world::{Task, World, seconds},
};

/// kube-controller-manager's `--node-monitor-grace-period`.
const SILENCE_TOLERATED: Duration = seconds(50);
const PLUGIN_IMAGES: [&str; 1] = ["nvidia/k8s-device-plugin"];
const DRA_IMAGES: [&str; 2] = ["k8s-dra-driver-gpu", "dra-driver-nvidia-gpu"];
const DRA_DRIVER: &str = "gpu.nvidia.com";

impl World {
    /// A Node that no machine stands behind has a kubelet that never fails.
    pub(crate) fn has_kubelet(&self, node: &str) -> bool {
        self.ec2.behind(node).is_none_or(|machine| machine.silent_since.is_none())
    }

    pub(super) fn wake_kubelet(&mut self, node: &str) {
        if let Some(machine) = self.ec2.behind(node) {
            self.soon(Task::Machine(machine.instance.id.clone()));
        }
    }

    pub(crate) fn run_machine(&mut self, id: &str) {
        self.advance_instance(id);
        let (now, task, machine) = (self.now, Task::Machine(id.to_owned()), self.ec2.machines[id].clone());
        let Machine { boot, node, instance, .. } = &machine;
        let is_up = matches!(instance.state, InstanceState::Pending | InstanceState::Running)
            && !boot.is_silent
            && self.has_come(machine.boots_at, &task);
        let silent_since = (!is_up).then(|| machine.silent_since.unwrap_or(now));
        let state = self.ec2.machine(id);
        (state.silent_since, state.has_joined) = (silent_since, machine.has_joined || is_up);

        if let Some(since) = silent_since {
            if machine.has_joined && self.has_come(since + SILENCE_TOLERATED, &task) {
                self.report_ready(node, "Unknown", "NodeStatusUnknown");
                // The cloud's node controller removes a silent Node whose instance has ended.
                if instance.state == InstanceState::Terminated {
                    self.discard(NODES, node, None);
                }
            }
            return;
        }
        // A running kubelet does not register again when its Node is deleted.
        if !machine.has_joined {
            self.note(format_args!("node {node} joins"));
            self.create(NODES, registration(&machine, now)).expect("a valid Node");
        }
        if machine.silent_since.is_some() {
            self.index.pods_on(node).iter().for_each(|pod| self.soon(Task::Pod(pod.key())));
            self.edit(NODES, node, |node| node["status"]["nodeInfo"]["bootID"] = boot_id(&machine));
        }
        if !boot.not_ready && self.has_come(machine.boots_at + boot.ready_after, &task) {
            self.report_ready(node, "True", "KubeletReady");
        } else {
            self.report_ready(node, "False", "KubeletNotReady");
        }
        self.offer_gpus(&machine, &task);
    }

    fn report_ready(&mut self, node: &str, status: &str, reason: &str) {
        let (now, condition) = (self.now, json!({"type": "Ready", "status": status, "reason": reason}));
        if self.store.get(NODES, node).is_some_and(|node| node.condition("Ready")["status"] != status) {
            self.note(format_args!("node {node} is Ready={status}"));
            self.edit(NODES, node, |node| set_condition(node, condition, now));
        }
    }

    /// A driver offers GPUs a while after its pod has started, and for as long as that runs.
    fn offer_gpus(&mut self, machine: &Machine, task: &Task) {
        let (Some(gpus), Some(node)) = (machine.kind.facts.nvidia_gpus(), self.store.get(NODES, &machine.node)) else {
            return;
        };
        let (count, pods) = (gpus.count.saturating_sub(machine.boot.missing_gpus), self.index.pods_on(&machine.node));
        let mut works = |images: &[&str]| {
            let runs = |container: &Value| images.iter().any(|image| container.text("/image").contains(image));
            let driver = pods.iter().find(|pod| pod.items("/spec/containers").iter().any(runs));
            let started = driver.and_then(|pod| self.history.runs[pod.uid()].started);
            started.is_some_and(|started| self.has_come(started + machine.boot.driver_delay, task))
        };
        let (has_plugin, has_dra) = (works(&PLUGIN_IMAGES) || machine.boot.built_in_plugin, works(&DRA_IMAGES));

        // The kubelet keeps the name of a resource whose plugin has gone, at zero.
        let (offered, amount) =
            (&node["status"]["capacity"][Resources::NVIDIA_GPU], if has_plugin { count } else { 0 });
        if (has_plugin || !offered.is_null()) && offered.text("").parse() != Ok(amount) {
            self.edit(NODES, &machine.node, |node| {
                for list in ["capacity", "allocatable"] {
                    node["status"][list][Resources::NVIDIA_GPU] = amount.to_string().into();
                }
            });
        }
        let name = format!("{}-{DRA_DRIVER}", machine.node);
        let device = |minor| {
            let attributes =
                json!({"type": {"string": "gpu"}, "uuid": {"string": format!("GPU-{}-{minor}", machine.node)}});
            let capacity = json!({"memory": {"value": format!("{}Mi", gpus.memory_mib)}});
            json!({"name": format!("gpu-{minor}"), "attributes": attributes, "capacity": capacity})
        };
        let devices: Value = (0..count).map(device).collect();
        if !has_dra {
            self.discard(SLICES, &name, None);
        } else if self.store.get(SLICES, &name).is_some() {
            self.edit(SLICES, &name, |slice| slice["spec"]["devices"] = devices);
        } else {
            let pool = json!({"name": machine.node, "generation": 1, "resourceSliceCount": 1});
            let spec = json!({"driver": DRA_DRIVER, "nodeName": machine.node, "pool": pool, "devices": devices});
            let slice = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec});
            self.create(SLICES, owned_by(slice, &node)).expect("a valid ResourceSlice");
        }
    }
}

fn boot_id(machine: &Machine) -> Value {
    format!("{}-{}", machine.instance.id, machine.reboots.len()).into()
}

fn registration(machine: &Machine, now: Timestamp) -> Value {
    let Machine { instance, kind, template, .. } = machine;
    let mut labels = json!(template.labels);
    for (key, value) in [
        (keys::HOSTNAME, machine.node.as_str()),
        (keys::OS, "linux"),
        (keys::ARCH, kind.facts.arch.as_str()),
        (keys::INSTANCE_TYPE, &instance.instance_type),
        (keys::REGION, REGION),
        (keys::ZONE, &instance.zone),
        (ZONE_ID, &zone_id(&instance.zone)),
    ] {
        labels[key] = value.into();
    }
    if kind.facts.nvidia_gpus().is_some() {
        labels[NVIDIA_GPU_PRESENT] = "true".into();
    }
    let basic = |all: &Resources| {
        let mut amounts = all.to_api();
        amounts.retain(|name, _| !name.contains('/'));
        amounts
    };
    let mut taints: Vec<_> = template.taints.iter().map(|taint| json!(taint.to_api())).collect();
    taints.push(json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}));
    let mut node = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": machine.node, "labels": labels},
        "spec": {"providerID": instance.provider_id(), "taints": taints},
        "status": {
            "capacity": basic(&kind.capacity),
            "allocatable": basic(&kind.allocatable),
            "nodeInfo": {"kubeletVersion": "v1.34.2", "bootID": boot_id(machine)},
        },
    });
    set_condition(&mut node, json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady"}), now);
    node
}
