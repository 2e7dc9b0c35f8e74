//! The GPU Operator's work on one node: labels, then its DaemonSets, then MIG partitions.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::kubelet::create;
use super::registration::Host;
use super::{Boot, GpuLayout};
use crate::{ApiError, Cluster, Object};

/// The operator before it has seen a GPU node, as YAML. Its MIG strategy is `single`.
pub const GPU_OPERATOR: &str = include_str!("../../fixtures/gpu-operator.yaml");

/// Each DaemonSet's name and image, and the end of the label that it selects.
const OPERANDS: [(&str, &str, &str); 2] = [
    ("nvidia-device-plugin-daemonset", "example.com/nvidia/k8s-device-plugin", "device-plugin"),
    ("nvidia-mig-manager", "example.com/nvidia/k8s-mig-manager", "mig-manager"),
];
const MIG_STATE: &str = "nvidia.com/mig.config.state";

#[derive(Default)]
pub(super) enum Operator {
    #[default]
    Unaware,
    Labelled,
    Partitioning(Instant),
    /// The plugin has yet to advertise the partitions.
    Partitioned(GpuLayout),
    Done(GpuLayout),
}

impl Operator {
    /// How the MIG manager has cut the GPUs. Until it has, the plugin advertises them whole.
    pub(super) fn layout(&self) -> Option<&GpuLayout> {
        if let Self::Partitioned(layout) | Self::Done(layout) = self { Some(layout) } else { None }
    }

    /// Takes the next step, if one is due.
    pub(super) async fn sync(
        &mut self,
        cluster: &Cluster,
        host: &Host,
        pods: &[Arc<Value>],
        boot: &Boot,
    ) -> Result<(), ApiError> {
        let runs = |name: &str| pods.iter().any(|pod| pod.name().starts_with(name));
        let profile = host.settings.labels.get("nvidia.com/mig.config").and_then(|layout| layout.strip_prefix("all-"));
        let (next, labels) = match (&*self, profile) {
            (Self::Unaware, _) if runs("gpu-operator-") && host.instance.machine().nvidia().is_some() => {
                for operand in OPERANDS {
                    create(cluster, "/apis/apps/v1/namespaces/kube-system/daemonsets", &daemon_set(operand)).await?;
                }
                let deploy = OPERANDS.iter().map(|(.., label)| format!("nvidia.com/gpu.deploy.{label}"));
                let keys = deploy.chain(["feature.node.kubernetes.io/pci-10de.present".to_owned()]);
                (Self::Labelled, keys.map(|key| (key, "true")).collect())
            }
            (Self::Labelled, Some(_)) if runs("nvidia-mig-manager") => {
                (Self::Partitioning(Instant::now()), json!({MIG_STATE: "pending"}))
            }
            (Self::Partitioning(since), Some(profile)) if since.elapsed() >= boot.partitioning_time => {
                (Self::Partitioned(GpuLayout::StaticMig(profile.to_owned())), json!({}))
            }
            (Self::Partitioned(layout), _) => (Self::Done(layout.clone()), json!({MIG_STATE: "success"})),
            _ => return Ok(()),
        };
        let path = format!("/api/v1/nodes/{}", host.instance.node_name());
        cluster.merge(&path, &json!({"metadata": {"labels": labels}})).await?;
        *self = next;
        Ok(())
    }
}

fn daemon_set((name, image, label): (&str, &str, &str)) -> Value {
    let labels = json!({"app": name});
    let pod = json!({
        "nodeSelector": {format!("nvidia.com/gpu.deploy.{label}"): "true"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "containers": [{"name": "main", "image": image, "env": [{"name": "MIG_STRATEGY", "value": "single"}]}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
