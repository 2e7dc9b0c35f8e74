//! Kueue's Workloads, where no ProvisioningRequest asks for their nodes.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use tenon_api::provisioning_request::CONSUME;

use super::{
    Obstacle, Topology,
    group::{Foreign, Group, Role, Unread, count, template},
};
use crate::{Invalid, Labels, Owner, Requirements, Table, Toleration};

pub const VERSIONS: &[&str] = &["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"];

pub(super) const WORKLOAD: &str = "kueue.x-k8s.io/workload";
/// Groups plain pods, and is the name of their Workload.
pub(super) const POD_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
pub(super) const POD_SET: &str = "kueue.x-k8s.io/podset";
/// The name of a plain pod's pod set.
pub(super) const ROLE_HASH: &str = "kueue.x-k8s.io/role-hash";

#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// Unset once it has finished, and where a ProvisioningRequest speaks for it.
    group: Option<Group>,
    /// For each pod set, the ResourceFlavors that it was given.
    flavors: Vec<Vec<String>>,
    /// The job.
    pub(super) owner: Option<Owner>,
}

impl Workload {
    pub(super) fn is_gang(&self) -> bool {
        self.group.is_some()
    }

    /// Whether Kueue holds its job back.
    pub fn is_queued(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.obstacle.is_some())
    }

    /// With templates as Kueue releases them: tied to the nodes of their flavors.
    pub(super) fn group(&self, flavors: &Table<String, ResourceFlavor>) -> Option<Group> {
        let mut group = self.group.clone()?;
        for (set, names) in group.sets.iter_mut().zip(&self.flavors) {
            for flavor in names.iter().filter_map(|name| flavors.get(name)) {
                if let Some(shape) = set.template.as_mut().map(|pod| Arc::make_mut(&mut Arc::make_mut(pod).shape)) {
                    shape.node_selector.0.extend(flavor.node_selector.iter().cloned());
                    shape.tolerations.extend(flavor.tolerations.iter().cloned());
                }
            }
        }
        Some(group)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    queue_name: String,
    pod_sets: Vec<PodSet>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSet {
    name: Option<String>,
    count: Option<i64>,
    template: core::PodTemplateSpec,
    topology_request: TopologyRequest,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct TopologyRequest {
    required: Option<String>,
    preferred: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    conditions: Vec<Condition>,
    admission: Option<Admission>,
    admission_checks: Vec<Check>,
    /// Pods that have succeeded and will have no successor.
    reclaimable_pods: Vec<Assignment>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Admission {
    pod_set_assignments: Vec<Assignment>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Assignment {
    name: String,
    count: Option<i64>,
    flavors: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Check {
    pod_set_updates: Vec<PodSetUpdate>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodSetUpdate {
    annotations: Labels,
}

pub type AnyWorkload = Foreign<WorkloadSpec, WorkloadStatus>;

impl TryFrom<&AnyWorkload> for Workload {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, status }: &AnyWorkload) -> Result<Self, Invalid> {
        let no_status = WorkloadStatus::default();
        let status = status.as_ref().unwrap_or(&no_status);
        let is = |kind: &str| status.conditions.iter().any(|it| it.r#type == kind && it.status == "True");
        let mut updates = status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
        let has_request = updates.any(|update| CONSUME.iter().any(|key| update.annotations.contains_key(*key)));
        let mut workload = Self { group: None, flavors: Vec::new(), owner: Owner::of(metadata) };
        if is("Finished") || has_request {
            return Ok(workload);
        }
        // Most Workloads wait in a queue, so their templates are not kept.
        if !is("Admitted") || is("Evicted") {
            let (queue, cause) = (spec.queue_name.clone(), "Kueue has not admitted the Workload".to_owned());
            let obstacle = Some(Obstacle::OverQuota { queue, cause });
            workload.group = Some(Group { obstacle, ..Group::new(metadata, 0, Topology::Unstated) });
            return Ok(workload);
        }
        let sets = Invalid::each("spec.podSets", &spec.pod_sets, |set| {
            let name = set.name.as_deref().unwrap_or("main");
            let assigned = status.admission.iter().flat_map(|it| &it.pod_set_assignments).find(|it| it.name == name);
            let done = status.reclaimable_pods.iter().find(|it| it.name == name).and_then(|it| it.count);
            let admitted = count("count", assigned.and_then(|it| it.count).or(set.count).unwrap_or(1))?;
            let mut flavors: Vec<_> = assigned.iter().flat_map(|it| it.flavors.values().cloned()).collect();
            flavors.dedup();
            workload.flavors.push(flavors);
            let template = template(&set.template).map_err(|fault| fault.within("template"))?;
            let done = done.and_then(|done| usize::try_from(done).ok()).unwrap_or(0);
            Ok(Role::whole(name, admitted.saturating_sub(done), Some(template)))
        })?;
        let required = spec.pod_sets.iter().find_map(|set| set.level("required", &set.topology_request.required));
        let preferred = spec.pod_sets.iter().find_map(|set| set.level("preferred", &set.topology_request.preferred));
        let minimum = sets.iter().map(|set| set.minimum).sum();
        workload.group = Some(Group { sets, ..Group::new(metadata, minimum, Topology::of_keys(required, preferred)) });
        Ok(workload)
    }
}

impl PodSet {
    fn level<'s>(&'s self, strength: &str, requested: &'s Option<String>) -> Option<&'s str> {
        let key = format!("kueue.x-k8s.io/podset-{strength}-topology");
        requested.as_deref().or_else(|| crate::meta::annotation(self.template.metadata.as_ref()?, &key))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceFlavor {
    node_selector: Requirements,
    tolerations: Vec<Toleration>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FlavorSpec {
    node_labels: Labels,
    tolerations: Vec<core::Toleration>,
}

pub type AnyResourceFlavor = Foreign<FlavorSpec, Unread>;

impl TryFrom<&AnyResourceFlavor> for ResourceFlavor {
    type Error = Invalid;

    fn try_from(Foreign { spec, .. }: &AnyResourceFlavor) -> Result<Self, Invalid> {
        Ok(Self {
            node_selector: Requirements::from_labels(&spec.node_labels),
            tolerations: Invalid::each("spec.tolerations", &spec.tolerations, TryFrom::try_from)?,
        })
    }
}
