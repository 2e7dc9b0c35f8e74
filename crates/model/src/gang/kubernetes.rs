//! Kubernetes's own gangs: the Workload of 1.35, and the PodGroup of later releases.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Topology,
    group::{Foreign, Group, Unread, count},
};
use crate::Invalid;

pub const POD_GROUP_VERSIONS: &[&str] =
    &["scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2"];
pub const WORKLOAD_VERSIONS: &[&str] = &["scheduling.k8s.io/v1alpha1"];

/// What a pod of 1.35 has in `spec.workloadRef`. Later releases have dropped the field, so readers of pods put
/// [`Self::pod_group_name`] in `spec.schedulingGroup` before they decode one.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadRef {
    name: String,
    pod_group: String,
    pod_group_replica_key: String,
}

impl WorkloadRef {
    /// No PodGroup has a slash in its name.
    pub fn pod_group_name(&self) -> String {
        match self.pod_group_replica_key.as_str() {
            "" => format!("{}/{}", self.name, self.pod_group),
            replica => format!("{}/{}/{replica}", self.name, self.pod_group),
        }
    }
}

/// Without `gang`, the policy is `basic`: each pod is scheduled alone.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Policy {
    gang: GangPolicy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GangPolicy {
    min_count: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup(pub(super) Group);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupSpec {
    scheduling_policy: Policy,
    scheduling_constraints: Constraints,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Constraints {
    topology: Vec<Constraint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Constraint {
    key: String,
}

pub type AnyPodGroup = Foreign<PodGroupSpec, Unread>;

impl TryFrom<&AnyPodGroup> for PodGroup {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, .. }: &AnyPodGroup) -> Result<Self, Invalid> {
        let minimum = count("spec.schedulingPolicy.gang.minCount", spec.scheduling_policy.gang.min_count)?;
        let key = spec.scheduling_constraints.topology.first().map(|constraint| constraint.key.as_str());
        Ok(Self(Group::new(metadata, minimum, Topology::of_keys(key, None))))
    }
}

/// Its groups, by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload(pub(super) BTreeMap<String, Group>);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    pod_groups: Vec<NamedGroup>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NamedGroup {
    name: String,
    policy: Policy,
}

pub type AnyWorkload = Foreign<WorkloadSpec, Unread>;

impl TryFrom<&AnyWorkload> for Workload {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, .. }: &AnyWorkload) -> Result<Self, Invalid> {
        let groups = Invalid::each("spec.podGroups", &spec.pod_groups, |group| {
            let minimum = count("policy.gang.minCount", group.policy.gang.min_count)?;
            Ok((group.name.clone(), Group::new(metadata, minimum, Topology::Unstated)))
        })?;
        Ok(Self(groups.into_iter().collect()))
    }
}
