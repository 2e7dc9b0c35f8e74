//! YuniKorn's gangs, which have no object. A pod describes them, and YuniKorn makes a placeholder pod for each member.

use std::sync::Arc;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use tenon_api::ResourceList;

use super::{
    Obstacle, PodSet,
    group::{Group, Role, count, template},
};
use crate::{Invalid, Labels, Pod};

pub(super) const KIND: &str = "Application.yunikorn.apache.org";
pub(super) const APP_IDS: [&str; 3] = ["yunikorn.apache.org/app-id", "applicationId", "spark-app-selector"];
pub(super) const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub(super) const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
const PLACEHOLDER: [&str; 2] = ["internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder"];
const QUEUE: [&str; 2] = ["yunikorn.apache.org/queue", "queue"];

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TaskGroup {
    name: String,
    min_member: i64,
    min_resource: Option<ResourceList>,
    labels: Option<Labels>,
    node_selector: Option<Labels>,
    tolerations: Option<Vec<core::Toleration>>,
    affinity: Option<core::Affinity>,
}

pub(super) fn group(pods: &[&Arc<Pod>]) -> Result<Group, Invalid> {
    let field = format!("metadata.annotations[{TASK_GROUPS}]");
    let described = pods.iter().find_map(|pod| pod.annotations.get(TASK_GROUPS));
    let groups: Vec<TaskGroup> =
        serde_json::from_str(described.map_or("[]", String::as_str)).map_err(|cause| Invalid::new(&field, cause))?;
    let sets = Invalid::each(&field, &groups, |group| {
        Ok(Role::whole(&group.name, count("minMember", group.min_member)?, Some(template(&group.placeholder())?)))
    })?;
    let placeholders = pods.iter().filter(|pod| pod.is_active() && is_placeholder(pod)).count();
    let minimum = if sets.is_empty() { placeholders } else { sets.iter().map(|set| set.minimum).sum() };

    let waiting = || pods.iter().filter(|pod| pod.is_pending());
    let is_skipped = waiting().any(|pod| pod.skipped) && !waiting().any(|pod| pod.unschedulable);
    let queue =
        pods.iter().find_map(|pod| QUEUE.iter().find_map(|key| pod.labels.get(*key).or(pod.annotations.get(*key))));
    let obstacle = is_skipped.then(|| Obstacle::OverQuota {
        queue: queue.cloned().unwrap_or_else(|| "of the application".to_owned()),
        cause: "YuniKorn reports SchedulingSkipped".to_owned(),
    });
    Ok(Group { minimum, sets, obstacle, ..Group::default() })
}

impl TaskGroup {
    fn placeholder(&self) -> core::PodTemplateSpec {
        let resources = core::ResourceRequirements { limits: self.min_resource.clone(), ..Default::default() };
        let spec = core::PodSpec {
            containers: vec![core::Container { resources: Some(resources), ..Default::default() }],
            node_selector: self.node_selector.clone(),
            tolerations: self.tolerations.clone(),
            affinity: self.affinity.clone(),
            ..Default::default()
        };
        let metadata = ObjectMeta { labels: self.labels.clone(), ..Default::default() };
        core::PodTemplateSpec { metadata: Some(metadata), spec: Some(spec) }
    }
}

fn is_placeholder(pod: &Pod) -> bool {
    PLACEHOLDER.iter().any(|key| pod.has_annotation(key, "true"))
}

/// Takes out of a set the waiting pods that will replace its placeholders, or each member would count twice.
pub(super) fn take_covered<'a>(set: &mut PodSet<'a>) -> Vec<&'a Arc<Pod>> {
    // One that is being deleted is being replaced just now.
    let placeholders = set.pods.iter().filter(|pod| !pod.is_finished() && is_placeholder(pod)).count();
    set.pods.extract_if(.., |pod| pod.is_pending() && !is_placeholder(pod)).take(placeholders).collect()
}
