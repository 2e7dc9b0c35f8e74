//! What is wrong with a node that once worked.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tenon_api::{duration, keys};
use tenon_catalog::Catalog;
use tenon_model::{Node, NodeClaim, NodePool, Snapshot, device::ResourceSlice};

use super::{notices::Notices, reboot};

const NVIDIA_DRIVER: &str = "gpu.nvidia.com";
const NVIDIA_RESOURCES: &str = "nvidia.com/";
const GPU_TOLERATION: Duration = Duration::from_mins(10);
/// A status check that fails for less may be a reboot.
const CHECK_TOLERATION: Duration = Duration::from_mins(2);
const NODE_TOLERATION: Duration = Duration::from_mins(30);

/// The kubelet's condition, and those of EKS's node monitoring agent.
const CONDITIONS: [(&str, Duration); 6] = [
    ("AcceleratedHardwareReady", GPU_TOLERATION),
    ("Ready", NODE_TOLERATION),
    ("ContainerRuntimeReady", NODE_TOLERATION),
    ("KernelReady", NODE_TOLERATION),
    ("NetworkingReady", NODE_TOLERATION),
    ("StorageReady", NODE_TOLERATION),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    /// The `reason` label of the metric.
    pub(super) label: &'static str,
    pub(super) message: String,
    pub(super) since: Option<Timestamp>,
    toleration: Duration,
    pub(super) is_cured_by_reboot: bool,
}

impl Fault {
    fn new(message: String, since: Option<Timestamp>, toleration: Duration) -> Self {
        Self { label: "unhealthy", message, since, toleration, is_cured_by_reboot: false }
    }

    pub(super) fn of_status_checks(notices: &Notices) -> Option<Self> {
        let failed = |label, what: &str, since| Self {
            label,
            ..Self::new(format!("the {what} fails EC2's status check"), Some(since), CHECK_TOLERATION)
        };
        let of_host = notices.system_check_failing_since.map(|since| failed("system_status", "instance's host", since));
        of_host.or_else(|| Some(failed("instance_status", "instance", notices.instance_check_failing_since?)))
    }

    pub(super) fn toleration(&self, pool: Option<&NodePool>) -> Duration {
        repair_after(pool).unwrap_or(self.toleration)
    }
}

fn repair_after(pool: Option<&NodePool>) -> Option<Duration> {
    duration::parse(pool?.annotation(keys::REPAIR_AFTER)?).ok()
}

/// A node that has not been Ready for less than this may only be restarting its kubelet, and its pods may be well.
pub(super) fn longest_flap(pool: Option<&NodePool>) -> Duration {
    repair_after(pool).map_or(CHECK_TOLERATION, |after| after.min(CHECK_TOLERATION))
}

pub(super) struct Examiner<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    /// NVIDIA's, by node.
    slices: HashMap<&'a str, Vec<&'a ResourceSlice>>,
}

impl<'a> Examiner<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, catalog: &'a Catalog) -> Self {
        let mut slices: HashMap<_, Vec<_>> = HashMap::new();
        for slice in snapshot.devices.slices.values().filter(|slice| slice.driver == NVIDIA_DRIVER) {
            slice.node_name().into_iter().for_each(|node| slices.entry(node).or_default().push(&**slice));
        }
        Self { snapshot, catalog, slices }
    }

    pub(super) fn fault(&self, claim: &NodeClaim, node: &Node) -> Option<Fault> {
        let unmet = CONDITIONS.into_iter().find_map(|(kind, toleration)| {
            let condition =
                node.condition(kind).filter(|it| it.status == "False" || (kind == "Ready" && it.status != "True"))?;
            let message = format!("its condition {kind} is {} ({})", condition.status, condition.reason);
            Some(Fault {
                is_cured_by_reboot: reboot::cures(&condition.reason),
                ..Fault::new(message, condition.since, toleration)
            })
        });
        unmet.or_else(|| Some(Fault::new(self.gpu_fault(claim, node)?, None, GPU_TOLERATION)))
    }

    /// Taints that a DeviceTaintRule adds are not in the slices, so an operator's are never seen here.
    fn gpu_fault(&self, claim: &NodeClaim, node: &Node) -> Option<String> {
        let by_claim = claim
            .annotation(keys::REQUESTED_DRA_DRIVERS)
            .is_some_and(|all| all.split(',').any(|it| it == NVIDIA_DRIVER));
        if !by_claim && !claim.requests.iter().any(|(name, _)| name.starts_with(NVIDIA_RESOURCES)) {
            return None;
        }
        let fitted = i64::from(self.catalog.facts(claim.label(keys::INSTANCE_TYPE)?)?.nvidia_gpus()?.count);
        let slices = ResourceSlice::newest(self.slices.get(&*node.name).cloned().unwrap_or_default());
        let devices = || slices.iter().flat_map(|slice| &slice.devices);
        let total = |resources: &tenon_model::Resources| {
            resources
                .iter()
                .filter(|(name, _)| name.starts_with(NVIDIA_RESOURCES))
                .map(|(_, count)| count)
                .fold(0, i64::saturating_add)
        };
        // Sharing and partitioning only add devices, and a plugin takes unhealthy ones out of allocatable.
        let offered = total(&node.allocatable).saturating_add(devices().count() as i64);
        let expected = fitted.max(total(&node.capacity));
        if offered < expected {
            return Some(format!("it offers {offered} of its {expected} GPUs"));
        }
        let profiles = self.snapshot.devices.profiles.values().filter(|profile| profile.describes(&node.labels));
        let declared: Vec<_> = profiles.flat_map(|profile| &profile.taints).map(|scoped| &scoped.taint.key).collect();
        devices().find_map(|device| {
            let mut taints = device.taints.iter().filter(|taint| matches!(&*taint.effect, "NoSchedule" | "NoExecute"));
            let taint = taints.find(|taint| !declared.contains(&&taint.key))?;
            Some(format!("its driver has tainted {} with {}", device.name, taint.key))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{claim, node};

    fn fault(requests: Value, status: Value) -> Option<String> {
        let labels = json!({keys::INSTANCE_TYPE: "g5.12xlarge"});
        let claim = claim("c", json!({"metadata": {"labels": labels}, "spec": {"resources": {"requests": requests}}}));
        let (snapshot, catalog) = (Snapshot::default(), Catalog::builtin());
        Examiner::new(&snapshot, &catalog)
            .fault(&claim, &node("n", json!({"status": status})))
            .map(|fault| fault.message)
    }

    #[test]
    fn gpus_are_missing_only_from_a_node_that_was_bought_for_them() {
        let gpus = |name: &str, capacity: u32, allocatable: u32| json!({"capacity": {name: capacity.to_string()}, "allocatable": {name: allocatable.to_string()}});
        for (status, expected) in [
            (gpus("nvidia.com/gpu", 4, 4), None),
            (gpus("nvidia.com/mig-1g.10gb", 28, 28), None),
            (gpus("nvidia.com/gpu", 3, 3), Some("it offers 3 of its 4 GPUs")),
            (gpus("nvidia.com/gpu", 16, 12), Some("it offers 12 of its 16 GPUs")),
        ] {
            assert_eq!(fault(json!({"nvidia.com/gpu": 1}), status.clone()).as_deref(), expected, "{status}");
            assert_eq!(fault(json!({"cpu": 1}), status), None);
        }
    }

    #[test]
    fn only_the_kubelets_own_silence_is_a_fault() {
        let unknown = |kind| fault(json!({}), json!({"conditions": [{"type": kind, "status": "Unknown"}]}));
        assert_eq!(
            (unknown("Ready"), unknown("StorageReady")),
            (Some("its condition Ready is Unknown ()".to_owned()), None)
        );
    }
}
