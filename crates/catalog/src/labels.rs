//! The labels of an instance type, under Karpenter's names.

use compact_str::{CompactString, ToCompactString};
use tenon_api::keys;
use tenon_model::{Labelled, Labels};

use crate::InstanceFacts;

pub const ACCELERATOR_COUNT: &str = "karpenter.k8s.aws/instance-accelerator-count";
pub const ACCELERATOR_MANUFACTURER: &str = "karpenter.k8s.aws/instance-accelerator-manufacturer";
pub const ACCELERATOR_NAME: &str = "karpenter.k8s.aws/instance-accelerator-name";
pub const CATEGORY: &str = "karpenter.k8s.aws/instance-category";
pub const CLOCK_SPEED: &str = "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz";
pub const CPU: &str = "karpenter.k8s.aws/instance-cpu";
pub const CPU_MANUFACTURER: &str = "karpenter.k8s.aws/instance-cpu-manufacturer";
pub const EBS_BANDWIDTH: &str = "karpenter.k8s.aws/instance-ebs-bandwidth";
pub const ENCRYPTION_IN_TRANSIT: &str = "karpenter.k8s.aws/instance-encryption-in-transit-supported";
pub const FAMILY: &str = "karpenter.k8s.aws/instance-family";
pub const FLEX: &str = "karpenter.k8s.aws/instance-capability-flex";
pub const GENERATION: &str = "karpenter.k8s.aws/instance-generation";
pub const GPU_COUNT: &str = "karpenter.k8s.aws/instance-gpu-count";
pub const GPU_MANUFACTURER: &str = "karpenter.k8s.aws/instance-gpu-manufacturer";
pub const GPU_MEMORY: &str = "karpenter.k8s.aws/instance-gpu-memory";
pub const GPU_NAME: &str = "karpenter.k8s.aws/instance-gpu-name";
pub const HYPERVISOR: &str = "karpenter.k8s.aws/instance-hypervisor";
pub const LOCAL_NVME: &str = "karpenter.k8s.aws/instance-local-nvme";
pub const MEMORY: &str = "karpenter.k8s.aws/instance-memory";
pub const NETWORK_BANDWIDTH: &str = "karpenter.k8s.aws/instance-network-bandwidth";
pub const NITRO_SANDBOX: &str = "karpenter.k8s.aws/nitro-sandbox";
pub const SIZE: &str = "karpenter.k8s.aws/instance-size";
/// NVIDIA's DRA driver and device plugin select nodes by this.
pub const NVIDIA_GPU_PRESENT: &str = "nvidia.com/gpu.present";

// Set by the offering or the launch, not by the type.
pub const PLACEMENT_GROUP_ID: &str = "karpenter.k8s.aws/placement-group-id";
pub const PLACEMENT_GROUP_PARTITION: &str = "karpenter.k8s.aws/placement-group-partition";
pub const RESERVATION_ID: &str = "karpenter.k8s.aws/capacity-reservation-id";
pub const RESERVATION_INTERRUPTIBLE: &str = "karpenter.k8s.aws/capacity-reservation-interruptible";
pub const RESERVATION_TYPE: &str = "karpenter.k8s.aws/capacity-reservation-type";
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";

/// Whether the type and offering decide a label, so that where they do not set it, the node will not have it.
pub fn is_decided_by_offering(key: &str) -> bool {
    let own = ["karpenter.k8s.aws/instance-", "karpenter.k8s.aws/capacity-reservation-"];
    let standard = [keys::INSTANCE_TYPE, keys::ARCH, keys::OS, keys::WINDOWS_BUILD, keys::REGION, keys::ZONE];
    (key != TENANCY && own.iter().any(|prefix| key.starts_with(prefix)))
        || standard.contains(&key)
        || [keys::CAPACITY_TYPE, ZONE_ID, NITRO_SANDBOX, PLACEMENT_GROUP_ID].contains(&key)
}

/// Reads one label off a type. `None` if the type lacks it.
pub(crate) type Reader = fn(&InstanceFacts) -> Option<CompactString>;

const OF_TYPE: [(&str, Reader); 26] = [
    (keys::INSTANCE_TYPE, |facts| text(&facts.name)),
    (keys::ARCH, |facts| text(facts.arch.as_str())),
    (keys::OS, |_| text("linux")),
    (FAMILY, |facts| text(facts.family())),
    (SIZE, |facts| text(facts.size())),
    (CATEGORY, |facts| text(category(&facts.name))),
    (GENERATION, |facts| text(generation(facts.family())?)),
    (CPU, |facts| shown(facts.vcpus)),
    (CPU_MANUFACTURER, |facts| name(&facts.cpu_manufacturer)),
    (CLOCK_SPEED, |facts| shown(facts.clock_mhz?)),
    (MEMORY, |facts| shown(facts.memory_mib)),
    (HYPERVISOR, |facts| text(&facts.hypervisor)),
    (ENCRYPTION_IN_TRANSIT, |facts| shown(facts.network.encryption_in_transit)),
    (FLEX, |facts| shown(facts.family().contains("-flex"))),
    (NITRO_SANDBOX, |facts| shown(facts.enclaves)),
    (LOCAL_NVME, |facts| shown(facts.local_nvme.then_some(facts.local_storage_gb)?)),
    (NETWORK_BANDWIDTH, |facts| shown(facts.network.bandwidth_mbps?)),
    (EBS_BANDWIDTH, |facts| shown(facts.ebs_mbps?)),
    (GPU_NAME, |facts| name(&facts.gpus.as_ref()?.name)),
    (GPU_MANUFACTURER, |facts| name(&facts.gpus.as_ref()?.manufacturer)),
    // Pools keep fractions out with `Gt 0`, as EC2 counts whole GPUs.
    (GPU_COUNT, |facts| shown(facts.gpus.as_ref().map(|gpus| if gpus.fraction.is_some() { 0 } else { gpus.count })?)),
    (GPU_MEMORY, |facts| shown(facts.gpus.as_ref()?.memory_mib)),
    (NVIDIA_GPU_PRESENT, |facts| facts.nvidia_gpus().and(text("true"))),
    (ACCELERATOR_NAME, |facts| name(&facts.accelerators.as_ref()?.name)),
    (ACCELERATOR_MANUFACTURER, |facts| name(&facts.accelerators.as_ref()?.manufacturer)),
    (ACCELERATOR_COUNT, |facts| shown(facts.accelerators.as_ref()?.count)),
];

fn text(value: &str) -> Option<CompactString> {
    Some(value.into())
}

fn name(value: &str) -> Option<CompactString> {
    Some(kebab(value).into())
}

fn shown(value: impl ToCompactString) -> Option<CompactString> {
    Some(value.to_compact_string())
}

/// The labels of one type. A plan has a thousand of these, so each is a single allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeLabels(Vec<(&'static str, CompactString)>);

impl TypeLabels {
    /// Those that follow from the hardware alone.
    pub fn of(facts: &InstanceFacts) -> Self {
        let mut labels = Vec::with_capacity(OF_TYPE.len());
        labels.extend(OF_TYPE.iter().filter_map(|(key, read)| Some((*key, read(facts)?))));
        Self(labels)
    }

    pub fn to_map(&self) -> Labels {
        self.0.iter().map(|(key, value)| ((*key).to_owned(), value.as_str().to_owned())).collect()
    }

    pub(crate) fn add(&mut self, key: &'static str, value: &str) {
        self.0.push((key, value.into()));
    }
}

impl Labelled for TypeLabels {
    fn label(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| *own == key).map(|(_, value)| value.as_str())
    }
}

/// `None` unless the hardware alone decides the label.
pub(crate) fn reader(key: &str) -> Option<Reader> {
    OF_TYPE.iter().find(|(own, _)| *own == key && is_decided_by_offering(key)).map(|(_, read)| *read)
}

/// A name as it is spelled in label values: `RTX PRO 4500` becomes `rtx-pro-4500`.
pub fn kebab(name: &str) -> String {
    name.to_ascii_lowercase().replace(' ', "-")
}

/// The leading letters of a type or family: `gr` for `gr6`.
pub(crate) fn category(name: &str) -> &str {
    name.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(name)
}

/// The first digits of a family, past the memory size in names such as `u-6tb1`.
pub(crate) fn generation(family: &str) -> Option<&str> {
    let rest = family.strip_prefix(category(family))?;
    let rest = rest.strip_prefix('-').and_then(|sized| sized.split_once("tb")).map_or(rest, |(_, rest)| rest);
    rest.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_splits_into_category_and_generation() {
        for (family, expected) in [
            ("gr6", ("gr", Some("6"))),
            ("inf2", ("inf", Some("2"))),
            ("p6-b200", ("p", Some("6"))),
            ("u-6tb1", ("u", Some("1"))),
            ("u7i-12tb", ("u", Some("7"))),
            ("odd", ("odd", None)),
        ] {
            assert_eq!((category(family), generation(family)), expected, "{family}");
        }
    }
}
