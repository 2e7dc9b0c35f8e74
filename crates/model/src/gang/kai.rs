//! KAI Scheduler's PodGroups. KAI marks pods as unschedulable even over quota, and says so only in the group's status.

use serde::Deserialize;

use super::{
    Obstacle, Topology,
    group::{Foreign, Group, Role, count},
};
use crate::Invalid;

pub const VERSIONS: &[&str] = &["scheduling.run.ai/v2alpha2"];

pub(super) const GROUP_NAME: &str = "pod-group-name";
pub(super) const SUBGROUP: &str = "kai.scheduler/subgroup-name";
const QUOTA_REFUSALS: [&str; 3] = ["OverLimit", "NonPreemptibleOverQuota", "QueueDoesNotExist"];

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup(pub(super) Group);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    min_member: i64,
    queue: String,
    sub_groups: Vec<SubGroup>,
    topology_constraint: Constraint,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SubGroup {
    name: String,
    min_member: i64,
    parent: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    required_topology_level: Option<String>,
    preferred_topology_level: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    scheduling_conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    status: String,
    reasons: Vec<Explanation>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Explanation {
    reason: String,
}

pub type AnyPodGroup = Foreign<Spec, Status>;

impl TryFrom<&AnyPodGroup> for PodGroup {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, status }: &AnyPodGroup) -> Result<Self, Invalid> {
        let has_pods = |own: &&SubGroup| spec.sub_groups.iter().all(|other| other.parent.as_ref() != Some(&own.name));
        let sets = Invalid::each("spec.subGroups", spec.sub_groups.iter().filter(has_pods), |own| {
            Ok(Role { name: own.name.clone(), minimum: count("minMember", own.min_member)?, ..Role::default() })
        })?;
        let minimum = count("spec.minMember", spec.min_member)?.max(sets.iter().map(|set| set.minimum).sum());
        let Constraint { required_topology_level: required, preferred_topology_level: preferred } =
            &spec.topology_constraint;
        let conditions = status.iter().flat_map(|status| &status.scheduling_conditions);
        let mut reasons = conditions.filter(|condition| condition.status != "False").flat_map(|it| &it.reasons);
        let obstacle = reasons.find(|it| QUOTA_REFUSALS.contains(&it.reason.as_str())).map(|it| Obstacle::OverQuota {
            queue: spec.queue.clone(),
            cause: format!("KAI Scheduler reports {}", it.reason),
        });
        let topology = Topology::of_keys(required.as_deref(), preferred.as_deref());
        Ok(Self(Group { sets, obstacle, ..Group::new(metadata, minimum, topology) }))
    }
}
