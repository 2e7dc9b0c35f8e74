//! Everything that is known of a cluster at one moment.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use itertools::Itertools;
use k8s_openapi::{
    api::{apps, core, node, policy, resource, scheduling, storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenon_api as api;

use crate::{
    AttachLimits, CapacityBuffer, DaemonSet, FleetLimit, Invalid, LimitRange, Namespace, Node, NodeClaim, NodeClass,
    NodeOverlay, NodePool, ObjectKey, ObjectRef, Pod, PodBudget, PodTemplate, Pods, PriorityClass, ProvisioningRequest,
    Residents, RuntimeClass, Scalable, StorageClass, Table, Volume, VolumeAttachment, VolumeClaim, device,
    gang::{GangState, coscheduling, kai, kubeflow, kubernetes, kueue, leader_worker_set, volcano},
    meta::name_of,
};

/// A clone is cheap, since it shares the tables.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub pods: Pods,
    pub nodes: Table<String, Node>,
    pub daemon_sets: Table<ObjectKey, DaemonSet>,
    pub namespaces: Table<String, Namespace>,
    pub limit_ranges: Table<ObjectKey, LimitRange>,
    pub priority_classes: Table<String, PriorityClass>,
    pub runtime_classes: Table<String, RuntimeClass>,
    pub pod_budgets: Table<ObjectKey, PodBudget>,
    pub volume_claims: Table<ObjectKey, VolumeClaim>,
    pub volumes: Table<String, Volume>,
    pub storage_classes: Table<String, StorageClass>,
    pub attach_limits: Table<String, AttachLimits>,
    pub volume_attachments: Table<String, VolumeAttachment>,
    pub node_pools: Table<String, NodePool>,
    pub node_claims: Table<String, NodeClaim>,
    pub node_classes: Table<String, NodeClass>,
    pub node_overlays: Table<String, NodeOverlay>,
    pub fleet_limits: Table<String, FleetLimit>,
    pub devices: device::DeviceState,
    pub pod_templates: Table<ObjectKey, PodTemplate>,
    pub provisioning_requests: Table<ObjectKey, ProvisioningRequest>,
    pub gangs: GangState,
    pub capacity_buffers: Table<ObjectKey, CapacityBuffer>,
    /// The workloads that buffers follow.
    pub scalables: Table<ObjectRef, Scalable>,
    /// Objects that exist but are in no table, and why.
    pub unusable: BTreeMap<ObjectRef, Invalid>,
    /// The optional kinds that Tenon has no right to read. Their tables are empty, whatever the cluster holds.
    pub forbidden: BTreeSet<&'static str>,
}

/// A NodeClaim and its Node, or whichever of the two exists.
#[derive(Clone, Copy, Debug)]
pub struct Machine<'a> {
    pub claim: Option<&'a NodeClaim>,
    pub node: Option<&'a Node>,
}

impl<'a> Machine<'a> {
    /// The Node's name, or the claim's until there is a Node.
    pub fn name(&self) -> &'a str {
        self.node.map(|node| node.name.as_str()).or(self.claim.map(|claim| claim.name.as_str())).unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.node.and_then(|node| node.label(key)).or_else(|| self.claim?.label(key))
    }

    pub fn is_deleting(&self) -> bool {
        self.node.is_some_and(|node| node.deletion.is_some()) || self.claim.is_some_and(|c| c.deletion().is_some())
    }
}

impl Snapshot {
    /// Adds an object, or replaces the one that has its key.
    pub fn insert<T: Stored>(&mut self, key: T::Key, value: T) {
        if !self.unusable.is_empty() {
            self.unusable.remove(&key.refer(T::KIND));
        }
        T::put(self, key, Arc::new(value));
    }

    /// Forgets an object, usable or not.
    pub fn remove<T: Stored>(&mut self, key: &T::Key) -> Option<Arc<T>> {
        self.unusable.remove(&key.refer(T::KIND));
        T::take(self, key)
    }

    /// Notes that an object exists but cannot be used, in place of any earlier reading of it.
    pub fn reject<T: Stored>(&mut self, key: &T::Key, fault: Invalid) {
        T::take(self, key);
        self.unusable.insert(key.refer(T::KIND), fault);
    }

    /// Pairs NodeClaims with their Nodes. Claims come first, by name, and then the Nodes that have none.
    pub fn machines(&self) -> Vec<Machine<'_>> {
        let mut unclaimed: Vec<_> = self.nodes.values().map(|node| Some(&**node)).collect();
        let ids = self.nodes.values().enumerate().filter_map(|(at, node)| Some((node.provider_id.as_deref()?, at)));
        let mut by_provider_id = FxHashMap::with_capacity_and_hasher(unclaimed.len(), FxBuildHasher);
        by_provider_id.extend(ids);
        let names = LazyCell::new(|| Vec::from_iter(self.nodes.keys().map(String::as_str)));
        let mut machines: Vec<_> = (self.node_claims.values())
            .map(|claim| {
                let by_id = claim.provider_id().and_then(|id| by_provider_id.get(id).copied());
                let at = by_id.or_else(|| claim.node_name().and_then(|name| names.binary_search(&name).ok()));
                Machine { claim: Some(claim), node: at.and_then(|at| unclaimed[at].take()) }
            })
            .collect();
        machines.extend(unclaimed.into_iter().flatten().map(|node| Machine { claim: None, node: Some(node) }));
        machines
    }

    /// The machines that have one of `names` as their NodeClaim's name, their Node's name or their provider id.
    ///
    /// The time does not grow with the cluster as long as all are names of NodeClaims that have registered.
    pub fn machines_named(&self, names: &HashSet<String>) -> Vec<Machine<'_>> {
        let registered = |name: &String| {
            let claim = self.node_claims.get(name)?;
            let node =
                self.nodes.get(claim.node_name()?).filter(|it| it.provider_id.as_deref() == claim.provider_id())?;
            Some(Machine { claim: Some(claim), node: Some(node) })
        };
        let is_named = |machine: &Machine<'_>| {
            let of_claim = machine.claim.map(|claim| [Some(&*claim.name), claim.provider_id()]);
            let of_node = machine.node.map(|node| [Some(&*node.name), node.provider_id.as_deref()]);
            of_claim.into_iter().chain(of_node).flatten().flatten().any(|name| names.contains(name))
        };
        let found: Option<Vec<_>> = names.iter().sorted().map(registered).collect();
        found.unwrap_or_else(|| self.machines().into_iter().filter(is_named).collect())
    }

    /// The pods that are bound to a machine's Node.
    pub fn residents(&self, machine: &Machine<'_>) -> &Residents {
        machine.node.map_or(Residents::none(), |node| self.pods.on(&node.name))
    }

    /// The PodDisruptionBudgets that select a pod. The Eviction API refuses a pod that has several.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a ObjectKey, &'a PodBudget)> {
        Self::in_namespace(&self.pod_budgets, &pod.key.namespace).filter(|(_, budget)| budget.selects(pod))
    }

    /// The objects of one namespace, from a table of a namespaced kind.
    pub fn in_namespace<'a, T>(
        table: &'a Table<ObjectKey, T>,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a T)> {
        (table.range(ObjectKey::new(namespace, "")..))
            .take_while(move |(key, _)| key.namespace == namespace)
            .map(|(key, value)| (key, &**value))
    }
}

/// How the objects of a table are named: `String` for a cluster-wide kind, [`ObjectKey`] for a namespaced one.
pub trait Key: Ord + Clone + std::fmt::Display + Send + Sync + 'static {
    fn of(meta: &ObjectMeta) -> Self;
    fn refer(&self, kind: &'static str) -> ObjectRef;
}

impl Key for String {
    fn of(meta: &ObjectMeta) -> Self {
        name_of(meta)
    }

    fn refer(&self, kind: &'static str) -> ObjectRef {
        ObjectRef::cluster(kind, self)
    }
}

impl Key for ObjectKey {
    fn of(meta: &ObjectMeta) -> Self {
        meta.into()
    }

    fn refer(&self, kind: &'static str) -> ObjectRef {
        ObjectRef::namespaced(kind, self)
    }
}

/// A kind that has a table in the [`Snapshot`]. Files and watches are both read through this.
pub trait Stored: Sized + Send + Sync + 'static {
    const KIND: &'static str;
    /// The API object that it is made from.
    type Source;
    type Key: Key;

    fn convert(source: &Self::Source) -> Result<Self, Invalid>;
    fn get<'a>(snapshot: &'a Snapshot, key: &Self::Key) -> Option<&'a Arc<Self>>;
    fn keys(snapshot: &Snapshot) -> impl Iterator<Item = &Self::Key>;
    fn put(snapshot: &mut Snapshot, key: Self::Key, value: Arc<Self>);
    fn take(snapshot: &mut Snapshot, key: &Self::Key) -> Option<Arc<Self>>;
}

impl Stored for Pod {
    const KIND: &'static str = "Pod";
    type Source = core::v1::Pod;
    type Key = ObjectKey;

    fn convert(source: &Self::Source) -> Result<Self, Invalid> {
        Self::try_from(source)
    }

    fn get<'a>(snapshot: &'a Snapshot, key: &ObjectKey) -> Option<&'a Arc<Self>> {
        snapshot.pods.get(key)
    }

    fn keys(snapshot: &Snapshot) -> impl Iterator<Item = &ObjectKey> {
        snapshot.pods.keys()
    }

    fn put(snapshot: &mut Snapshot, _: ObjectKey, pod: Arc<Self>) {
        snapshot.pods.insert(pod);
    }

    fn take(snapshot: &mut Snapshot, key: &ObjectKey) -> Option<Arc<Self>> {
        snapshot.pods.remove(key)
    }
}

macro_rules! stored {
    ($($kind:literal: $source:ty => $model:ty, $key:ty, $($table:ident).+;)*) => {$(
        impl $crate::Stored for $model {
            const KIND: &'static str = $kind;
            type Source = $source;
            type Key = $key;

            fn convert(source: &$source) -> Result<Self, $crate::Invalid> {
                Self::try_from(source)
            }

            fn get<'a>(snapshot: &'a Snapshot, key: &$key) -> Option<&'a Arc<Self>> {
                snapshot.$($table).+.get(key)
            }

            fn keys(snapshot: &Snapshot) -> impl Iterator<Item = &$key> {
                snapshot.$($table).+.keys()
            }

            fn put(snapshot: &mut Snapshot, key: $key, value: Arc<Self>) {
                snapshot.$($table).+.insert(key, value);
            }

            fn take(snapshot: &mut Snapshot, key: &$key) -> Option<Arc<Self>> {
                snapshot.$($table).+.remove(key)
            }
        }
    )*};
}

stored! {
    "Node": core::v1::Node => Node, String, nodes;
    "DaemonSet": apps::v1::DaemonSet => DaemonSet, ObjectKey, daemon_sets;
    "Namespace": core::v1::Namespace => Namespace, String, namespaces;
    "LimitRange": core::v1::LimitRange => LimitRange, ObjectKey, limit_ranges;
    "PriorityClass": scheduling::v1::PriorityClass => PriorityClass, String, priority_classes;
    "RuntimeClass": node::v1::RuntimeClass => RuntimeClass, String, runtime_classes;
    "PodDisruptionBudget": policy::v1::PodDisruptionBudget => PodBudget, ObjectKey, pod_budgets;
    "PersistentVolumeClaim": core::v1::PersistentVolumeClaim => VolumeClaim, ObjectKey, volume_claims;
    "PersistentVolume": core::v1::PersistentVolume => Volume, String, volumes;
    "StorageClass": storage::v1::StorageClass => StorageClass, String, storage_classes;
    "CSINode": storage::v1::CSINode => AttachLimits, String, attach_limits;
    "VolumeAttachment": storage::v1::VolumeAttachment => VolumeAttachment, String, volume_attachments;
    "NodePool": api::NodePool => NodePool, String, node_pools;
    "NodeClaim": api::NodeClaim => NodeClaim, String, node_claims;
    "EC2NodeClass": api::EC2NodeClass => NodeClass, String, node_classes;
    "NodeOverlay": api::NodeOverlay => NodeOverlay, String, node_overlays;
    "FleetLimit": api::FleetLimit => FleetLimit, String, fleet_limits;
    "PodTemplate": core::v1::PodTemplate => PodTemplate, ObjectKey, pod_templates;
    "ProvisioningRequest": api::ProvisioningRequest => ProvisioningRequest, ObjectKey, provisioning_requests;
    "CapacityBuffer": api::CapacityBuffer => CapacityBuffer, ObjectKey, capacity_buffers;
    "DeviceClass": resource::v1::DeviceClass => device::DeviceClass, String, devices.classes;
    "ResourceSlice": resource::v1::ResourceSlice => device::ResourceSlice, String, devices.slices;
    "ResourceClaim": resource::v1::ResourceClaim => device::ResourceClaim, ObjectKey, devices.claims;
    "ResourceClaimTemplate": resource::v1::ResourceClaimTemplate => device::ResourceClaimTemplate, ObjectKey, devices.claim_templates;
    "DeviceTaintRule": device::AnyDeviceTaintRule => device::DeviceTaintRule, String, devices.taint_rules;
    "DeviceProfile": api::DeviceProfile => device::DeviceProfile, String, devices.profiles;
    "ConfigMap": core::v1::ConfigMap => device::ConfigMap, ObjectKey, devices.config_maps;
    "ClusterPolicy": device::AnyClusterPolicy => device::ClusterPolicy, String, devices.cluster_policies;
    "PodGroup.scheduling.volcano.sh": volcano::AnyPodGroup => volcano::PodGroup, ObjectKey, gangs.volcano_groups;
    "Job.batch.volcano.sh": volcano::AnyJob => volcano::Job, ObjectKey, gangs.volcano_jobs;
    "Queue.scheduling.volcano.sh": volcano::AnyQueue => volcano::Queue, String, gangs.volcano_queues;
    "PyTorchJob": kubeflow::AnyPyTorchJob => kubeflow::PyTorchJob, ObjectKey, gangs.pytorch_jobs;
    "PodGroup.scheduling.run.ai": kai::AnyPodGroup => kai::PodGroup, ObjectKey, gangs.kai_groups;
    "PodGroup.scheduling.x-k8s.io": coscheduling::AnyPodGroup => coscheduling::PodGroup, ObjectKey, gangs.coscheduling_groups;
    "PodGroup.scheduling.k8s.io": kubernetes::AnyPodGroup => kubernetes::PodGroup, ObjectKey, gangs.kubernetes_groups;
    "Workload.scheduling.k8s.io": kubernetes::AnyWorkload => kubernetes::Workload, ObjectKey, gangs.kubernetes_workloads;
    "Workload.kueue.x-k8s.io": kueue::AnyWorkload => kueue::Workload, ObjectKey, gangs.kueue_workloads;
    "ResourceFlavor": kueue::AnyResourceFlavor => kueue::ResourceFlavor, String, gangs.kueue_flavors;
    "LeaderWorkerSet": leader_worker_set::AnyLeaderWorkerSet => leader_worker_set::LeaderWorkerSet, ObjectKey, gangs.leader_worker_sets;
}
