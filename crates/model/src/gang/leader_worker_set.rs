//! LeaderWorkerSets. Each replica is a gang, whose workers may be made only once its leader runs.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::{
    MOST_PODS, Topology,
    group::{Foreign, Group, Role, Unread, count, template},
};
use crate::{Invalid, Pod, meta::annotation};

pub const VERSIONS: &[&str] = &["leaderworkerset.x-k8s.io/v1"];

pub const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
pub const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
pub const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
const EXCLUSIVE_TOPOLOGY: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

pub(super) fn role(worker_index: &str) -> &'static str {
    if worker_index == "0" { "leader" } else { "worker" }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaderWorkerSet(Group);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    leader_worker_template: Templates,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Templates {
    size: Option<i64>,
    leader_template: Option<core::PodTemplateSpec>,
    worker_template: core::PodTemplateSpec,
}

pub type AnyLeaderWorkerSet = Foreign<Spec, Unread>;

impl TryFrom<&AnyLeaderWorkerSet> for LeaderWorkerSet {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, .. }: &AnyLeaderWorkerSet) -> Result<Self, Invalid> {
        let Templates { size, leader_template, worker_template } = &spec.leader_worker_template;
        let read =
            |field, own| template(own).map_err(|fault| fault.within(format!("spec.leaderWorkerTemplate.{field}")));
        let worker = read("workerTemplate", worker_template)?;
        let leader = leader_template.as_ref().map_or(Ok(Arc::clone(&worker)), |own| read("leaderTemplate", own))?;
        let size = count("spec.leaderWorkerTemplate.size", size.unwrap_or(1))?;
        let topology = Topology::of_keys(annotation(metadata, EXCLUSIVE_TOPOLOGY), None);
        Ok(Self(sized(Group::new(metadata, 0, topology), size, Some(leader), Some(worker))))
    }
}

fn sized(group: Group, size: usize, leader: Option<Arc<Pod>>, worker: Option<Arc<Pod>>) -> Group {
    let sets = vec![Role::whole(role("0"), 1, leader), Role::whole(role("1"), size.saturating_sub(1), worker)];
    Group { minimum: size, sets, ..group }
}

/// One replica. Its pods know its size best, since an edit of the set reaches the replicas one by one.
pub(super) fn group(set: Option<&LeaderWorkerSet>, pods: &[&Arc<Pod>]) -> Group {
    let noted = |key: &str| pods.iter().find_map(|pod| pod.annotations.get(key)).map(String::as_str);
    let size = noted(SIZE).and_then(|text| text.parse().ok()).filter(|size| *size <= MOST_PODS);
    if let Some(LeaderWorkerSet(group)) = set {
        let template = |set: usize| group.sets.get(set).and_then(|role| role.template.clone());
        return sized(group.clone(), size.unwrap_or(group.minimum), template(0), template(1));
    }
    // With no worker to go by, waiting for one could be waiting for ever.
    let has_worker = pods.iter().any(|pod| pod.labels.get(WORKER_INDEX).is_some_and(|index| index != "0"));
    let group = Group { topology: Topology::of_keys(noted(EXCLUSIVE_TOPOLOGY), None), ..Group::default() };
    match size.filter(|_| has_worker) {
        Some(size) => sized(group, size, None, None),
        None => Group { minimum: pods.iter().filter(|pod| pod.is_active() && !pod.gated).count(), ..group },
    }
}
