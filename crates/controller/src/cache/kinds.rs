//! The kinds that are watched, and how each gets into the snapshot.

use std::{any::Any, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ApiResource;
use serde::de::DeserializeOwned;
use tenon_model::gang::{coscheduling, kai, kubeflow, kubernetes, kueue, leader_worker_set, volcano};
use tenon_model::{self as model, Invalid, Key, ObjectKey, ObjectRef, Pod, Snapshot, Stored};
use tracing::warn;

use super::{GANGS, State, changes::Change};

/// Each needs `list` and `watch` in the chart's ClusterRole.
pub(super) static ALL: &[Kind] = &[
    Kind::of::<model::Pod>("pods", &["v1"]),
    Kind::of::<model::Node>("nodes", &["v1"]),
    Kind::of::<model::Namespace>("namespaces", &["v1"]),
    Kind::of::<model::VolumeClaim>("persistentvolumeclaims", &["v1"]),
    Kind::of::<model::Volume>("persistentvolumes", &["v1"]),
    Kind::of::<model::PodTemplate>("podtemplates", &["v1"]),
    Kind::of::<model::DaemonSet>("daemonsets", &["apps/v1"]),
    Kind::of::<model::PriorityClass>("priorityclasses", &["scheduling.k8s.io/v1"]),
    Kind::of::<model::RuntimeClass>("runtimeclasses", &["node.k8s.io/v1"]),
    Kind::of::<model::PodBudget>("poddisruptionbudgets", &["policy/v1"]),
    Kind::of::<model::StorageClass>("storageclasses", &["storage.k8s.io/v1"]),
    Kind::of::<model::AttachLimits>("csinodes", &["storage.k8s.io/v1"]),
    Kind::of::<model::VolumeAttachment>("volumeattachments", &["storage.k8s.io/v1"]),
    Kind::of::<model::NodePool>("nodepools", &["karpenter.sh/v1"]),
    Kind::of::<model::NodeClaim>("nodeclaims", &["karpenter.sh/v1"]),
    Kind::of::<model::NodeClass>("ec2nodeclasses", &["karpenter.k8s.aws/v1"]),
    Kind::of::<model::NodeOverlay>("nodeoverlays", &["karpenter.sh/v1alpha1"]).optional(),
    Kind::of::<model::ProvisioningRequest>("provisioningrequests", &["autoscaling.x-k8s.io/v1"]).optional(),
    Kind::of::<model::CapacityBuffer>("capacitybuffers", &["autoscaling.x-k8s.io/v1beta1"]).optional(),
    Kind::of::<model::device::DeviceClass>("deviceclasses", DRA).optional(),
    Kind::of::<model::device::ResourceSlice>("resourceslices", DRA).optional(),
    Kind::of::<model::device::ResourceClaim>("resourceclaims", DRA).optional(),
    Kind::of::<model::device::ResourceClaimTemplate>("resourceclaimtemplates", DRA).optional(),
    Kind::of::<model::device::DeviceTaintRule>("devicetaintrules", TAINT_RULES).optional(),
    Kind::of::<model::device::DeviceProfile>("deviceprofiles", &["tenon.sh/v1alpha1"]).optional(),
    Kind::of::<model::FleetLimit>("fleetlimits", &["tenon.sh/v1alpha1"]).if_permitted(),
    Kind::of::<model::LimitRange>("limitranges", &["v1"]).if_permitted(),
    Kind::of::<model::device::ClusterPolicy>("clusterpolicies", &["nvidia.com/v1"]).if_permitted(),
    Kind::of::<volcano::PodGroup>("podgroups", volcano::VERSIONS).of_gangs(),
    Kind::of::<volcano::Job>("jobs", volcano::JOB_VERSIONS).of_gangs(),
    Kind::of::<volcano::Queue>("queues", volcano::VERSIONS).of_gangs(),
    Kind::of::<kubeflow::PyTorchJob>("pytorchjobs", kubeflow::VERSIONS).of_gangs(),
    Kind::of::<kai::PodGroup>("podgroups", kai::VERSIONS).of_gangs(),
    Kind::of::<coscheduling::PodGroup>("podgroups", coscheduling::VERSIONS).of_gangs(),
    Kind::of::<kubernetes::PodGroup>("podgroups", kubernetes::POD_GROUP_VERSIONS).of_gangs(),
    Kind::of::<kubernetes::Workload>("workloads", kubernetes::WORKLOAD_VERSIONS).of_gangs(),
    Kind::of::<kueue::Workload>("workloads", kueue::VERSIONS).of_gangs(),
    Kind::of::<kueue::ResourceFlavor>("resourceflavors", kueue::VERSIONS).of_gangs(),
    Kind::of::<leader_worker_set::LeaderWorkerSet>("leaderworkersets", leader_worker_set::VERSIONS).of_gangs(),
];

/// Only one is ever read, by name.
pub(super) static CONFIG_MAP: Kind = Kind::of::<model::device::ConfigMap>("configmaps", &["v1"]).if_permitted();

const DRA: &[&str] = &["resource.k8s.io/v1"];
const TAINT_RULES: &[&str] = &["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"];

pub(super) fn named(name: &str) -> Option<&'static Kind> {
    ALL.iter().find(|kind| kind.name == name)
}

/// Stores an object that has been decoded. Decoding needs no lock; this does.
type Store = Box<dyn FnOnce(&mut State, &ObjectRef) -> Change>;

pub(super) struct Kind {
    pub name: &'static str,
    plural: &'static str,
    /// The first that the cluster serves is used.
    api_versions: &'static [&'static str],
    /// Whether Tenon works on a cluster that lacks it.
    pub is_optional: bool,
    /// Whether Tenon also works without the right to read it, which a ClusterRole written for an older release lacks.
    pub may_be_forbidden: bool,
    /// What is announced when one changes: its name, or a topic that it shares with others.
    pub topic: &'static str,
    pub decode: fn(&str) -> Store,
    pub remove: fn(&mut State, &ObjectRef) -> Change,
    pub held: fn(&Snapshot) -> Vec<ObjectRef>,
}

impl Kind {
    const fn of<T>(plural: &'static str, api_versions: &'static [&'static str]) -> Self
    where
        T: Stored<Source: DeserializeOwned> + PartialEq,
    {
        Self {
            name: T::KIND,
            plural,
            api_versions,
            is_optional: false,
            may_be_forbidden: false,
            topic: T::KIND,
            decode: decode::<T>,
            remove: remove::<T>,
            held: |snapshot| T::keys(snapshot).map(|key| key.refer(T::KIND)).collect(),
        }
    }

    const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    const fn if_permitted(self) -> Self {
        Self { may_be_forbidden: true, ..self.optional() }
    }

    const fn of_gangs(self) -> Self {
        Self { topic: GANGS, ..self.if_permitted() }
    }

    pub(super) fn refer(&self, namespace: &str, name: &str) -> ObjectRef {
        match namespace {
            "" => ObjectRef::cluster(self.name, name),
            _ => ObjectRef::namespaced(self.name, &ObjectKey::new(namespace, name)),
        }
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = ApiResource> {
        self.api_versions.iter().map(|api_version| {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            ApiResource {
                group: group.to_owned(),
                version: version.to_owned(),
                api_version: (*api_version).to_owned(),
                kind: self.name.split('.').next().unwrap_or(self.name).to_owned(),
                plural: self.plural.to_owned(),
            }
        })
    }
}

fn key_of<T: Stored>(object: &ObjectRef) -> T::Key {
    let (name, namespace) = (Some(object.name.clone()), object.namespace.clone());
    Key::of(&ObjectMeta { name, namespace, ..Default::default() })
}

fn decode<T: Stored<Source: DeserializeOwned> + PartialEq>(json: &str) -> Store {
    let upgraded = (T::KIND == Pod::KIND).then(|| upgrade_workload_ref(json)).flatten();
    let json = upgraded.as_deref().unwrap_or(json);
    let decoded = serde_json::from_str(json).map_err(|error| locate(json, &error));
    match decoded.and_then(|source| T::convert(&source)) {
        Ok(value) => Box::new(|state, object| insert(state, object, value)),
        Err(fault) => Box::new(|state, object| reject::<T>(state, object, fault)),
    }
}

/// A pod of Kubernetes 1.35 that is in a gang, as later releases would have it.
fn upgrade_workload_ref(json: &str) -> Option<String> {
    let mut pod: serde_json::Value = json.contains("\"workloadRef\"").then(|| serde_json::from_str(json).ok())??;
    let spec = pod.get_mut("spec")?.as_object_mut()?;
    let reference: kubernetes::WorkloadRef = serde_json::from_value(spec.remove("workloadRef")?).ok()?;
    spec.insert("schedulingGroup".to_owned(), serde_json::json!({"podGroupName": reference.pod_group_name()}));
    Some(pod.to_string())
}

/// Names the field at which decoding stopped, by reading the text up to there. Tracing the path while decoding would be
/// slow, and would compile every kind's decoder twice.
fn locate(json: &str, error: &serde_json::Error) -> Invalid {
    let earlier_lines: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let read = &json[..json.floor_char_boundary(earlier_lines + error.column())];
    // The decoder stops after a wrong scalar, and before a wrong map or list. Either way the cut must be in the field.
    let read = read.strip_suffix(|last| last != ':').unwrap_or(read).trim_end_matches(|it: char| it.is_ascii_digit());
    let traced =
        serde_path_to_error::deserialize::<_, serde_json::Value>(&mut serde_json::Deserializer::from_str(read));
    let path = traced.err().map(|traced| traced.path().to_string()).unwrap_or_default();
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
    Invalid::new(path.trim_end_matches(['?', '.']), cause)
}

fn insert<T: Stored + PartialEq>(state: &mut State, object: &ObjectRef, mut value: T) -> Change {
    let key = key_of::<T>(object);
    if let Some(pod) = (&mut value as &mut dyn Any).downcast_mut::<Pod>() {
        state.interner.intern(pod);
    } else if let Some(claim) = (&mut value as &mut dyn Any).downcast_mut() {
        state.interner.intern_claim(claim);
    }
    let old = T::get(&state.snapshot, &key).cloned();
    if old.as_deref() == Some(&value) {
        return Change::none();
    }
    Arc::make_mut(&mut state.snapshot).insert(key.clone(), value);
    state.registered.change(T::KIND, old.as_deref(), T::get(&state.snapshot, &key).map(|new| &**new))
}

fn reject<T: Stored>(state: &mut State, object: &ObjectRef, fault: Invalid) -> Change {
    if state.snapshot.unusable.get(object) == Some(&fault) {
        return Change::none();
    }
    warn!(%object, %fault, "an object cannot be used and is left out");
    remove::<T>(state, object);
    Arc::make_mut(&mut state.snapshot).reject::<T>(&key_of::<T>(object), fault);
    Change::to_all(T::KIND)
}

fn remove<T: Stored>(state: &mut State, object: &ObjectRef) -> Change {
    let old = Arc::make_mut(&mut state.snapshot).remove::<T>(&key_of::<T>(object));
    state.registered.change(T::KIND, old.as_deref(), None)
}
