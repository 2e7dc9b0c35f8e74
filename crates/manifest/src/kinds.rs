//! The kinds that affect a plan, and how each is read.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use tenon_model::device::{ClusterPolicy, ConfigMap, DeviceClass, DeviceProfile, DeviceTaintRule};
use tenon_model::device::{ResourceClaim, ResourceClaimTemplate, ResourceSlice};
use tenon_model::gang::{coscheduling, kai, kubernetes, kueue, leader_worker_set, volcano};
use tenon_model::{self as model, Invalid, Key, ObjectKey, ObjectRef, Pod, Stored};

use crate::error::{Fault, Origin, nearest, quoted};
use crate::loader::Store;
use crate::validate::{self, Rules, validate};
use crate::workload::Workload;
use crate::yaml::{self, Node, UnknownField, Value};
use crate::{limits, schema, upgrade};

const CORE: &[&str] = &["v1"];
const APPS: &[&str] = &["apps/v1"];
const STORAGE: &[&str] = &["storage.k8s.io/v1"];
const DEVICES: &[&str] = &["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1beta1"];
const TAINT_RULES: &[&str] = &["resource.k8s.io/v1", "resource.k8s.io/v1beta2", "resource.k8s.io/v1alpha3"];

const KINDS: &[Kind] = &[
    Kind::namespaced("Pod", CORE, validate::POD, read_pod),
    Kind::namespaced("Deployment", APPS, validate::WORKLOAD, |o, s| read_workload(o, s, Workload::of_deployment)),
    Kind::namespaced("ReplicaSet", APPS, validate::WORKLOAD, |o, s| read_workload(o, s, Workload::of_replica_set)),
    Kind::namespaced("StatefulSet", APPS, validate::WORKLOAD, |o, s| read_workload(o, s, Workload::of_stateful_set)),
    Kind::namespaced("Job", &["batch/v1"], validate::WORKLOAD, |o, s| read_workload(o, s, Workload::of_job)),
    Kind::builtin::<model::LimitRange>(CORE, &[]),
    Kind::builtin::<model::DaemonSet>(APPS, validate::WORKLOAD),
    Kind::builtin::<model::PodTemplate>(CORE, validate::POD_TEMPLATE),
    Kind::builtin::<model::Node>(CORE, validate::NODE),
    Kind::builtin::<model::Namespace>(CORE, &[]),
    Kind::builtin::<model::PriorityClass>(&["scheduling.k8s.io/v1"], &[]),
    Kind::builtin::<model::RuntimeClass>(&["node.k8s.io/v1"], &[]),
    Kind::builtin::<model::PodBudget>(&["policy/v1"], validate::DISRUPTION_BUDGET),
    Kind::builtin::<model::VolumeClaim>(CORE, &[]),
    Kind::builtin::<model::Volume>(CORE, validate::VOLUME),
    Kind::builtin::<model::StorageClass>(STORAGE, validate::STORAGE_CLASS),
    Kind::builtin::<model::AttachLimits>(STORAGE, &[]),
    Kind::builtin::<DeviceClass>(DEVICES, &[]),
    Kind::builtin::<ResourceSlice>(DEVICES, &[]),
    Kind::builtin::<ResourceClaim>(DEVICES, &[]),
    Kind::builtin::<ResourceClaimTemplate>(DEVICES, &[]),
    Kind::builtin::<DeviceTaintRule>(TAINT_RULES, &[]),
    Kind::custom::<model::NodePool>(&["karpenter.sh/v1"]),
    Kind::custom::<model::NodeClaim>(&["karpenter.sh/v1"]),
    Kind::custom::<model::NodeOverlay>(&["karpenter.sh/v1alpha1"]),
    Kind::custom::<model::NodeClass>(&["karpenter.k8s.aws/v1"]),
    Kind::custom::<model::ProvisioningRequest>(&["autoscaling.x-k8s.io/v1", "autoscaling.x-k8s.io/v1beta1"]),
    Kind::custom::<model::CapacityBuffer>(&["autoscaling.x-k8s.io/v1beta1"]),
    Kind::custom::<DeviceProfile>(&["tenon.sh/v1alpha1"]),
    Kind::custom::<model::FleetLimit>(&["tenon.sh/v1alpha1"]),
    Kind::foreign::<ConfigMap>(CORE),
    Kind::foreign::<ClusterPolicy>(&["nvidia.com/v1"]),
    Kind::foreign::<volcano::PodGroup>(volcano::VERSIONS),
    Kind::foreign::<volcano::Job>(volcano::JOB_VERSIONS),
    Kind::foreign::<leader_worker_set::LeaderWorkerSet>(leader_worker_set::VERSIONS),
    Kind::foreign::<volcano::Queue>(volcano::VERSIONS),
    Kind::foreign::<kai::PodGroup>(kai::VERSIONS),
    Kind::foreign::<coscheduling::PodGroup>(coscheduling::VERSIONS),
    Kind::foreign::<kubernetes::PodGroup>(kubernetes::POD_GROUP_VERSIONS),
    Kind::foreign::<kubernetes::Workload>(kubernetes::WORKLOAD_VERSIONS),
    Kind::foreign::<kueue::Workload>(kueue::VERSIONS),
    Kind::foreign::<kueue::ResourceFlavor>(kueue::VERSIONS),
];

/// One object on its way in.
pub(crate) struct Object<'a> {
    pub node: Node<'a>,
    pub origin: Origin,
    rules: Rules,
    pub unknown: Vec<UnknownField>,
}

type Reader = fn(&mut Object<'_>, &mut Store) -> Result<(), Fault>;

pub(crate) struct Kind {
    pub name: &'static str,
    /// The newest first.
    api_versions: &'static [&'static str],
    refer: fn(&ObjectMeta, &'static str) -> ObjectRef,
    checks: Checks,
    reader: Reader,
}

/// Where the rules of a kind are.
#[derive(Clone, Copy)]
enum Checks {
    Builtin(Rules),
    /// In a CRD of ours.
    Schema,
    /// With another project. We read a few of its fields, and a fault in those sets only that object aside.
    Foreign,
}

impl Kind {
    const fn namespaced(name: &'static str, api_versions: &'static [&str], rules: Rules, reader: Reader) -> Self {
        Self { name, api_versions, refer: refer::<ObjectKey>, checks: Checks::Builtin(rules), reader }
    }

    const fn builtin<T: Stored<Source: DeserializeOwned>>(api_versions: &'static [&str], rules: Rules) -> Self {
        Self {
            name: T::KIND,
            api_versions,
            refer: refer::<T::Key>,
            checks: Checks::Builtin(rules),
            reader: read_builtin::<T>,
        }
    }

    const fn custom<T: Stored<Source: DeserializeOwned + CustomResourceExt>>(api_versions: &'static [&str]) -> Self {
        Self { name: T::KIND, api_versions, refer: refer::<T::Key>, checks: Checks::Schema, reader: read_custom::<T> }
    }

    const fn foreign<T: Stored<Source: DeserializeOwned>>(api_versions: &'static [&str]) -> Self {
        Self { name: T::KIND, api_versions, refer: refer::<T::Key>, checks: Checks::Foreign, reader: read_foreign::<T> }
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self.checks, Checks::Foreign)
    }

    pub(crate) fn is_custom(&self) -> bool {
        matches!(self.checks, Checks::Schema)
    }

    pub(crate) fn refer(&self, node: &Node<'_>, name: String) -> ObjectRef {
        let namespace = node.get("metadata").and_then(|metadata| metadata.text_of("namespace")).map(str::to_owned);
        (self.refer)(&ObjectMeta { name: Some(name), namespace, ..ObjectMeta::default() }, self.name)
    }

    pub(crate) fn object<'a>(&self, node: Node<'a>, origin: Origin) -> Object<'a> {
        let rules = if let Checks::Builtin(rules) = self.checks { rules } else { &[] };
        Object { node, origin, rules, unknown: Vec::new() }
    }

    pub(crate) fn read(&self, object: &mut Object<'_>, store: &mut Store) -> Result<(), Fault> {
        if object.node.text_of("apiVersion") == Some("resource.k8s.io/v1beta1") {
            upgrade::from_v1beta1(self.name, &mut object.node);
        }
        upgrade::workload_refs(self.name, &mut object.node);
        // The generated types would insist on their own version.
        object.node.remove("apiVersion");
        object.node.remove("kind");
        (self.reader)(object, store)
    }
}

fn refer<K: Key>(metadata: &ObjectMeta, kind: &'static str) -> ObjectRef {
    K::of(metadata).refer(kind)
}

/// The kind of an object, or `None` for one that does not affect a plan.
pub(crate) fn of(node: &Node<'_>) -> Result<Option<&'static Kind>, Fault> {
    if !matches!(node.value, Value::Map(_)) {
        return Err(Fault::at(node.line, format_args!("a document {}", node.is_not("a Kubernetes object"))));
    }
    let field = |name| node.text_of(name).ok_or_else(|| Fault::in_field(node.line_of(name), name, "is required"));
    let (name, api_version) = (field("kind")?, field("apiVersion")?);
    let is_it = |kind: &&Kind| kind.name.split('.').next() == Some(name) && kind.api_versions.contains(&api_version);
    if let Some(kind) = KINDS.iter().find(is_it) {
        return Ok(Some(kind));
    }
    let related = KINDS.iter().filter(|kind| !kind.is_foreign() && are_related(kind.api_versions[0], api_version));
    match related.clone().find(|kind| kind.name == name) {
        Some(Kind { api_versions, .. }) => {
            let cause = format!("{name} is not served as {}; use {}", api_version.escape_debug(), api_versions[0]);
            Err(Fault::at(node.line_of("apiVersion"), cause))
        }
        // Further off, it may be a real kind: VolumeAttachment, ResourceClaimParameters.
        None => match nearest(name, related.map(|kind| kind.name)).filter(|near| near.len().abs_diff(name.len()) < 2) {
            Some(near) => {
                let cause = format!("there is no kind {}; did you mean {near}?", quoted(name));
                Err(Fault::at(node.line_of("kind"), cause))
            }
            None => Ok(None),
        },
    }
}

/// Whether a kind's name means the same under both. No CRD can be in a group without a dot.
fn are_related(api_version: &str, other: &str) -> bool {
    fn custom_group(api_version: &str) -> Option<&str> {
        let group = api_version.split('/').next().filter(|group| group.contains('.'))?;
        Some(if group == "karpenter.k8s.aws" { "karpenter.sh" } else { group })
    }
    custom_group(api_version) == custom_group(other)
}

impl Object<'_> {
    /// Whether it comes from an API server, which then has found it valid, whatever we make of it.
    fn was_admitted(&self) -> bool {
        self.node.get("metadata").is_some_and(|metadata| metadata.get("resourceVersion").is_some())
    }

    fn decode<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        let decoded = yaml::decode(&self.node, &mut self.unknown)?;
        self.validate()?;
        Ok(decoded)
    }

    fn validate(&self) -> Result<(), Fault> {
        if self.was_admitted() {
            return Ok(());
        }
        validate(&self.node, validate::ANY_OBJECT)?;
        validate(&self.node, self.rules)
    }

    fn key<K: Key>(&self) -> K {
        let field = |name| Some(self.node.get("metadata")?.text_of(name)?.to_owned());
        K::of(&ObjectMeta { name: field("name"), namespace: field("namespace"), ..ObjectMeta::default() })
    }

    fn refuse(&self, invalid: &Invalid) -> Fault {
        Fault::in_field(self.node.line_of(&invalid.field), &invalid.field, &invalid.cause)
    }

    fn store<T: Stored>(&self, converted: Result<T, Invalid>, store: &mut Store) -> Result<(), Fault> {
        match converted {
            Ok(value) => store.snapshot.insert(self.key(), value),
            Err(invalid) if self.was_admitted() => store.snapshot.reject::<T>(&self.key(), invalid),
            Err(invalid) => return Err(self.refuse(&invalid)),
        }
        Ok(())
    }
}

fn read_builtin<T: Stored<Source: DeserializeOwned>>(object: &mut Object<'_>, store: &mut Store) -> Result<(), Fault> {
    let source = object.decode()?;
    object.store(T::convert(&source), store)
}

fn read_custom<T>(object: &mut Object<'_>, store: &mut Store) -> Result<(), Fault>
where
    T: Stored<Source: DeserializeOwned + CustomResourceExt>,
{
    let admitted = schema::admit::<T::Source>(&object.node, &mut object.unknown)?;
    object.validate()?;
    // The schema has passed it, so the API server would too. What fails from here on is valid, and cannot work.
    let decoded = serde_path_to_error::deserialize(admitted);
    let decoded = decoded.map_err(|error| Invalid::new(error.path().to_string(), error.inner()));
    match decoded.and_then(|source| T::convert(&source)) {
        Ok(value) => store.snapshot.insert(object.key(), value),
        Err(invalid) => store.snapshot.reject::<T>(&object.key(), invalid),
    }
    Ok(())
}

fn read_foreign<T: Stored<Source: DeserializeOwned>>(object: &mut Object<'_>, store: &mut Store) -> Result<(), Fault> {
    let decoded = yaml::decode(&object.node, &mut Vec::new()).map_err(Fault::into_invalid);
    match decoded.and_then(|source| T::convert(&source)) {
        Ok(value) => store.snapshot.insert(object.key(), value),
        Err(invalid) => store.snapshot.reject::<T>(&object.key(), invalid),
    }
    Ok(())
}

fn read_pod(object: &mut Object<'_>, store: &mut Store) -> Result<(), Fault> {
    if store.snapshot.pods.len() >= limits::PODS {
        return Err(Fault::at(object.node.line, format_args!("the input is over the limit of {} pods", limits::PODS)));
    }
    let source: core::Pod = object.decode()?;
    let mut converted = if object.was_admitted() { Pod::try_from(&source) } else { Pod::admitted(&source) };
    if let Ok(pod) = &mut converted {
        store.interner.intern(pod);
        if pod.is_pending() && !object.was_admitted() {
            store.unadmitted.insert(pod.key.clone(), Box::new(source));
        } else {
            store.unadmitted.remove(&pod.key);
        }
    }
    object.store(converted, store)
}

fn read_workload<S: DeserializeOwned>(
    object: &mut Object<'_>,
    store: &mut Store,
    convert: fn(S) -> Result<Workload, Invalid>,
) -> Result<(), Fault> {
    let workload = convert(object.decode()?).map_err(|invalid| object.refuse(&invalid))?;
    store.workloads.0.insert(workload.id.clone(), (workload, object.origin.clone()));
    Ok(())
}
