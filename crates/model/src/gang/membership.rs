//! The groups that a pod names.

use k8s_openapi::api::core::v1 as core;

use super::{kai, kueue, leader_worker_set, volcano, yunikorn};
use crate::{Pod, PodShape, meta::annotation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub(super) api: Api,
    /// In the pod's namespace. Where an object has several groups, its name is followed by `/` and the group's.
    pub(super) group: String,
    /// The name of its pod set.
    pub(super) set: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Api {
    Kubernetes,
    VolcanoJob,
    Volcano,
    Kai,
    Coscheduling,
    YuniKorn,
    Kueue,
    LeaderWorkerSet,
    /// No API: the pods require each other on a label that a node gets only once it runs.
    Affinity,
}

impl Pod {
    /// Whether it names a PodGroup, of any API.
    pub fn names_a_pod_group(&self) -> bool {
        self.memberships.iter().any(|it| [Api::Kubernetes, Api::Volcano, Api::Kai, Api::Coscheduling].contains(&it.api))
    }
}

impl Membership {
    /// The scheduler's own groups come first, since they decide what binds.
    pub(crate) fn all(pod: &core::Pod, shape: &PodShape) -> Box<[Self]> {
        let meta = &pod.metadata;
        let label = |key: &str| meta.labels.as_ref()?.get(key).map(String::as_str);
        let noted = |key: &str| annotation(meta, key);
        let either = |key: &str| label(key).or_else(|| noted(key));

        let native = pod.spec.as_ref().and_then(|spec| spec.scheduling_group.as_ref()?.pod_group_name.as_deref());
        let of_volcano = volcano::GROUP_NAMES.into_iter().find_map(noted);
        let of_yunikorn = yunikorn::APP_IDS.into_iter().find_map(either);
        let of_yunikorn =
            of_yunikorn.filter(|_| noted(yunikorn::TASK_GROUPS).or(noted(yunikorn::TASK_GROUP)).is_some());
        let of_kueue = noted(kueue::WORKLOAD).or_else(|| label(kueue::POD_GROUP));
        let replica = label(leader_worker_set::NAME).zip(label(leader_worker_set::GROUP_INDEX));
        let replica = replica.map(|(name, index)| format!("{name}/{index}"));
        let role = label(leader_worker_set::WORKER_INDEX).map(leader_worker_set::role);
        let near = near_after_boot(pod, shape);
        let named = [
            (Api::Kubernetes, native, None),
            (Api::VolcanoJob, either(volcano::JOB_NAME), either(volcano::TASK)),
            (Api::Volcano, of_volcano, either(volcano::TASK)),
            (Api::Kai, noted(kai::GROUP_NAME), label(kai::SUBGROUP)),
            (Api::Coscheduling, label(super::coscheduling::GROUP_NAME), None),
            (Api::YuniKorn, of_yunikorn, noted(yunikorn::TASK_GROUP)),
            (Api::Kueue, of_kueue, label(kueue::POD_SET).or_else(|| noted(kueue::ROLE_HASH))),
            (Api::LeaderWorkerSet, replica.as_deref(), role),
            (Api::Affinity, near.as_deref(), None),
        ];
        let membership = |(api, group, set): (Api, Option<&str>, Option<&str>)| {
            Some(Self { api, group: group.filter(|name| !name.is_empty())?.to_owned(), set: set.map(str::to_owned) })
        };
        named.into_iter().filter_map(membership).collect()
    }
}

/// `<selector>/<topology key>` of a required affinity that a pod has for its own like, on such a label.
fn near_after_boot(pod: &core::Pod, shape: &PodShape) -> Option<String> {
    let is_late = |key: &str| {
        ["nvidia.com/gpu.clique", "topology.k8s.aws/ultraserver-id"].contains(&key)
            || key.starts_with("topology.k8s.aws/network-node-layer-")
    };
    shape.affinity.iter().filter(|term| is_late(&term.topology_key)).find_map(|term| {
        let selector =
            term.selector.as_ref().filter(|it| pod.metadata.labels.as_ref().is_some_and(|own| it.matches(own)))?;
        let tests: Vec<_> = selector.iter().map(|test| format!("{}={}", test.key, test.values().join(","))).collect();
        Some(format!("{}/{}", tests.join(",").replace('/', "_"), term.topology_key))
    })
}
