//! How one simulated node behaves.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Driver;

/// The default is a healthy node that joins at once. Most fields can be changed while it runs.
#[derive(Clone, Default)]
pub struct Boot {
    pub never_joins: bool,
    /// From the launch until the Node exists.
    pub join_after: Duration,
    /// The Node reports `Ready=False`.
    pub not_ready: bool,
    /// Taints, as `key=value:Effect`, that the Node registers with although nobody declared them.
    pub extra_taints: Vec<String>,
    /// Memory that the kubelet finds missing.
    pub missing_memory_mib: u64,
    /// Resources that no driver serves, such as the VPC resource controller's. They replace the machine's own amounts.
    pub extra_resources: Vec<(&'static str, u64)>,
    /// How many volumes the EBS CSI driver can attach. Without it, the node has no CSINode.
    pub attach_limit: Option<u64>,

    /// Drivers that are part of the image, and need no DaemonSet.
    pub built_in_drivers: Vec<Driver>,
    /// From a driver's start until it offers its devices.
    pub driver_delay: Duration,
    pub driver_health: DriverHealth,
    /// GPUs that the drivers do not find.
    pub missing_gpus: u64,
    pub gpu_layout: GpuLayout,
    /// How long the GPU Operator's MIG manager takes.
    pub partitioning_time: Duration,
    /// Taints, as `key=value:Effect`, on every published GPU.
    pub device_taints: Vec<String>,
    /// Has the last word on the `spec` of each ResourceSlice that the node publishes.
    pub edit_slices: Option<SliceEdit>,
}

pub type SliceEdit = Arc<dyn Fn(&mut Vec<Value>) + Send + Sync>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DriverHealth {
    #[default]
    Healthy,
    /// Its pod stays in `ImagePullBackOff`.
    CannotPull,
    /// Its pod is in `CrashLoopBackOff`.
    Crashing,
    /// Its pod runs and offers nothing.
    Silent,
}

/// Bottlerocket's own device plugin follows the user data instead.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum GpuLayout {
    #[default]
    Whole,
    /// The device plugin offers each GPU this many times.
    TimeSliced(u64),
    /// Each GPU is cut into as many MIG devices of this profile (`1g.10gb`) as fit.
    StaticMig(String),
    /// The DRA driver offers every MIG profile and placement, tied by counters.
    DynamicMig,
}
