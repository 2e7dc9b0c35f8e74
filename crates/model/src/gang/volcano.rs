//! Volcano's PodGroups, Jobs and Queues.
//!
//! Volcano compares a group with the nodes that exist, so the phase `Pending` can mean that it is
//! over quota or just that Tenon has work to do. Only the Queue tells which.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use tenon_api::ResourceList;

use super::{
    Topology,
    group::{Foreign, Group, Role, count, template},
};
use crate::{Invalid, Owner, Resources, meta::non_empty};

pub const VERSIONS: &[&str] = &["scheduling.volcano.sh/v1beta1"];
pub const JOB_VERSIONS: &[&str] = &["batch.volcano.sh/v1alpha1"];

pub const GROUP_NAME: &str = "scheduling.k8s.io/group-name";
pub(super) const GROUP_NAMES: [&str; 2] = [GROUP_NAME, "scheduling.volcano.sh/group-name"];
pub const JOB_NAME: &str = "volcano.sh/job-name";
pub const TASK: &str = "volcano.sh/task-spec";

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup {
    pub(super) group: Group,
    pub(super) owner: Option<Owner>,
    /// It has yet to run. Its pods may be made only a while after Volcano has admitted it.
    pub(super) is_pending: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroupSpec {
    min_member: i64,
    min_task_member: BTreeMap<String, i64>,
    min_resources: Option<ResourceList>,
    queue: Option<String>,
    network_topology: Option<NetworkTopology>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct NetworkTopology {
    mode: Option<String>,
}

pub type AnyPodGroup = Foreign<PodGroupSpec, Phase>;

impl TryFrom<&AnyPodGroup> for PodGroup {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, status }: &AnyPodGroup) -> Result<Self, Invalid> {
        let task = |(name, minimum): (&String, &i64)| {
            Ok(Role { name: name.clone(), minimum: count("spec.minTaskMember", *minimum)?, ..Role::default() })
        };
        let tasks = spec.min_task_member.iter().map(task).collect::<Result<_, Invalid>>()?;
        let minimum = count("spec.minMember", spec.min_member)?;
        let group = Group {
            min_resources: Resources::from_api("spec.minResources", spec.min_resources.as_ref())?,
            ..queued(Group::new(metadata, minimum, topology(spec.network_topology.as_ref())), tasks, &spec.queue)
        };
        Ok(Self { group, owner: Owner::of(metadata), is_pending: status.as_ref().is_none_or(Phase::is_pending) })
    }
}

/// A Job says all that its PodGroup does, and has the templates too.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub(super) group: Group,
    /// It has yet to run, and has no pod until Volcano admits it.
    pub(super) is_pending: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSpec {
    min_available: i64,
    tasks: Vec<Task>,
    queue: Option<String>,
    network_topology: Option<NetworkTopology>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Task {
    name: Option<String>,
    replicas: i64,
    min_available: Option<i64>,
    template: core::PodTemplateSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobStatus {
    state: Phase,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Phase {
    phase: String,
}

impl Phase {
    fn is_pending(&self) -> bool {
        ["", "Pending", "Inqueue"].contains(&self.phase.as_str())
    }
}

pub type AnyJob = Foreign<JobSpec, JobStatus>;

impl TryFrom<&AnyJob> for Job {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, status }: &AnyJob) -> Result<Self, Invalid> {
        let mut indexes = 0..;
        let tasks = Invalid::each("spec.tasks", &spec.tasks, |task| {
            let index = indexes.next().unwrap_or_default();
            Ok(Role {
                name: non_empty(&task.name).unwrap_or_else(|| format!("default{index}")),
                minimum: count("minAvailable", task.min_available.unwrap_or(task.replicas).min(task.replicas))?,
                replicas: usize::try_from(task.replicas).unwrap_or(0),
                template: Some(template(&task.template).map_err(|fault| fault.within("template"))?),
            })
        })?;
        let minimum = match count("spec.minAvailable", spec.min_available)? {
            0 => tasks.iter().map(|task| task.minimum).sum(),
            stated => stated,
        };
        Ok(Self {
            group: queued(Group::new(metadata, minimum, topology(spec.network_topology.as_ref())), tasks, &spec.queue),
            is_pending: status.as_ref().is_none_or(|status| status.state.is_pending())
                && metadata.deletion_timestamp.is_none(),
        })
    }
}

fn queued(group: Group, mut tasks: Vec<Role>, queue: &Option<String>) -> Group {
    // Volcano disregards the tasks' own minimums where they add up to more than the group's.
    if tasks.iter().map(|task| task.minimum).sum::<usize>() > group.minimum {
        tasks.iter_mut().for_each(|task| task.minimum = 0);
    }
    Group { sets: tasks, queue: Some(non_empty(queue).unwrap_or_else(|| "default".to_owned())), ..group }
}

fn topology(wanted: Option<&NetworkTopology>) -> Topology {
    match wanted.map(|wanted| wanted.mode.as_deref()) {
        None => Topology::Unstated,
        Some(Some("soft")) => Topology::PreferOneZone,
        Some(_) => Topology::OneDomain("volcano.sh/hypernode".to_owned()),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub parent: Option<String>,
    /// Its quota. A resource that it does not name has none.
    pub capability: Resources,
    pub allocated: Resources,
    /// Unset while it is open.
    pub closed_state: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueSpec {
    parent: Option<String>,
    capability: Option<ResourceList>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    state: Option<String>,
    allocated: Option<ResourceList>,
}

pub type AnyQueue = Foreign<QueueSpec, QueueStatus>;

impl TryFrom<&AnyQueue> for Queue {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, status }: &AnyQueue) -> Result<Self, Invalid> {
        let capability = Resources::from_api("spec.capability", spec.capability.as_ref())?;
        // For CPU and memory, zero stands for no quota.
        let is_quota =
            |&(name, amount): &(&str, i64)| amount > 0 || ![Resources::CPU, Resources::MEMORY].contains(&name);
        // Volcano itself can fill in the root's, with what the nodes that exist have.
        let is_root = metadata.name.as_deref() == Some("root");
        Ok(Self {
            parent: non_empty(&spec.parent),
            capability: capability.iter().filter(|quota| !is_root && is_quota(quota)).collect(),
            allocated: Resources::from_api("status.allocated", status.as_ref().and_then(|it| it.allocated.as_ref()))?,
            closed_state: status.as_ref().and_then(|status| non_empty(&status.state)).filter(|state| state != "Open"),
        })
    }
}
