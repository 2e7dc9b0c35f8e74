//! The drivers that simulated nodes can run.

use serde_json::Value;

use crate::Object;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Driver {
    /// Publishes GPUs as ResourceSlices. Its DeviceClass also serves `nvidia.com/gpu`.
    NvidiaDra,
    /// Advertises `nvidia.com/gpu`.
    NvidiaPlugin,
    /// Publishes the EFAs that were attached at launch as a ResourceSlice.
    EfaDra,
    /// Advertises `vpc.amazonaws.com/efa`.
    EfaPlugin,
    /// Advertises `aws.amazon.com/neuron` and `aws.amazon.com/neuroncore`.
    NeuronPlugin,
    /// Advertises `amd.com/gpu`.
    AmdPlugin,
}

const IMAGES: [(&str, Driver); 7] = [
    ("k8s-dra-driver-gpu", Driver::NvidiaDra),
    ("dra-driver-nvidia-gpu", Driver::NvidiaDra),
    ("nvidia/k8s-device-plugin", Driver::NvidiaPlugin),
    ("dranet", Driver::EfaDra),
    ("aws-efa-k8s-device-plugin", Driver::EfaPlugin),
    ("neuron-device-plugin", Driver::NeuronPlugin),
    ("rocm/k8s-device-plugin", Driver::AmdPlugin),
];

impl Driver {
    /// Its DaemonSet and DeviceClasses, as YAML.
    pub fn manifest(self) -> String {
        match self {
            Self::NvidiaDra => include_str!("../../fixtures/nvidia-dra.yaml").to_owned(),
            Self::NvidiaPlugin => include_str!("../../fixtures/nvidia-plugin.yaml").to_owned(),
            Self::EfaDra => include_str!("../../fixtures/efa-dra.yaml").to_owned(),
            Self::EfaPlugin => everywhere("aws-efa-k8s-device-plugin", "example.com/eks/aws-efa-k8s-device-plugin"),
            Self::NeuronPlugin => everywhere("neuron-device-plugin", "example.com/neuron/neuron-device-plugin"),
            Self::AmdPlugin => everywhere("amdgpu-device-plugin", "rocm/k8s-device-plugin"),
        }
    }

    /// The driver that a pod runs, going by its images.
    pub(super) fn of(pod: &Value) -> Option<Self> {
        let runs = |image: &str| pod.items("/spec/containers").iter().any(|it| it.text("/image").contains(image));
        IMAGES.into_iter().find(|(image, _)| runs(image)).map(|(_, driver)| driver)
    }
}

fn everywhere(name: &str, image: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: {name}, namespace: kube-system}}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{tolerations: [{{operator: Exists}}], containers: [{{name: plugin, image: {image}}}]}}
"
    )
}
