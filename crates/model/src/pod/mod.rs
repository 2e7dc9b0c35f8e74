//! Pods. What replicas have in common is a shared [`PodShape`]; a [`Pod`] adds its identity and state.

mod affinity;
mod gpu_share;
mod requests;
mod shape;
mod table;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_api::{duration, keys};

pub use self::{
    affinity::{AffinityTerm, Peers, Preferred, Spread},
    gpu_share::GpuShare,
    shape::{ClaimSource, EphemeralVolume, HostPort, PodClaim, PodShape, ShapeDigest},
    table::{Pods, Residents},
};
use crate::{
    Invalid, Labels, ObjectKey, Owner, Requirements,
    gang::Membership,
    meta::{annotation, non_empty, relevant_annotations},
};

/// An annotation on a pod: about how long it runs, as a duration.
const EXPECTED_RUN_TIME: &str = "tenon.sh/expected-run-time";
/// KAI Scheduler can make pods there that ask autoscalers for whole GPUs. Tenon plans for the fractions themselves.
const KAI_SCALING_NAMESPACE: &str = "kai-scale-adjust";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

/// Why a container is not running, in the kubelet's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub container: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub key: ObjectKey,
    pub uid: String,
    pub labels: Arc<Labels>,
    /// Only those of Karpenter, Tenon, the autoscaling APIs, the workload controllers and YuniKorn.
    pub annotations: Labels,
    pub owner: Option<Owner>,
    pub shape: Arc<PodShape>,
    /// The PersistentVolumeClaims that it mounts by name. A StatefulSet's differ from replica to replica.
    pub volume_claims: Vec<String>,
    /// For each claim template that has been dealt with, the ResourceClaim made from it, if one was needed.
    pub generated_claims: Vec<(String, Option<String>)>,
    pub node_name: Option<String>,
    pub nominated_node: Option<String>,
    pub phase: Phase,
    pub gated: bool,
    /// kube-scheduler has tried and found no node.
    pub unschedulable: bool,
    /// YuniKorn has not tried, because the pod's queue is full.
    pub skipped: bool,
    /// It names a scheduler other than the default one.
    pub has_own_scheduler: bool,
    /// The groups that it names. [`crate::Snapshot::gangs`] tells which of them counts.
    pub memberships: Box<[Membership]>,
    pub ready: bool,
    pub waiting: Option<Box<Waiting>>,
    pub created: Option<Timestamp>,
    pub bound_at: Option<Timestamp>,
    pub started: Option<Timestamp>,
    /// When its grace period ends, once it is being deleted.
    pub deletion: Option<Timestamp>,
    pub grace_period_seconds: i64,
    /// The shortest of the run times that it declares, counted from its start.
    pub run_limit: Option<Duration>,
}

impl Pod {
    /// The pod that the API server would make of one that it has not seen yet.
    pub fn admitted(pod: &core::Pod) -> Result<Self, Invalid> {
        let mut pod = Self::try_from(pod)?;
        Arc::make_mut(&mut pod.shape).tolerate_extended_resources();
        Ok(pod)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && self.deletion.is_none()
    }

    pub fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// A DaemonSet's or a static pod: it lives and dies with its node.
    pub fn belongs_to_node(&self) -> bool {
        self.is_owned_by("DaemonSet")
            || self.is_owned_by("Node")
            || self.annotations.contains_key("kubernetes.io/config.mirror")
    }

    /// Its `do-not-disrupt` annotation is `true`, or a duration that has not run out since its start; or its
    /// `safe-to-evict` annotation is `false`.
    pub fn asks_not_to_be_disrupted(&self, now: Timestamp) -> bool {
        let lasts = |period| self.started.and_then(|start| start.checked_add(period).ok()).is_none_or(|end| now < end);
        self.annotations.get(keys::DO_NOT_DISRUPT).is_some_and(|value| {
            value == "true" || duration::parse(value).is_ok_and(|period| !period.is_zero() && lasts(period))
        }) || self.has_annotation(keys::SAFE_TO_EVICT, "false")
    }

    /// It says in so many words that it may be evicted.
    pub fn may_be_moved(&self) -> bool {
        self.has_annotation(keys::DO_NOT_DISRUPT, "false") || self.has_annotation(keys::SAFE_TO_EVICT, "true")
    }

    pub fn has_annotation(&self, key: &str, value: &str) -> bool {
        self.annotations.get(key).is_some_and(|own| own == value)
    }

    /// The name of the claim that one of its ephemeral volumes gets.
    pub fn claim_of(&self, volume: &EphemeralVolume) -> String {
        format!("{}-{}", self.key.name, volume.name)
    }

    /// The PersistentVolumeClaims that it mounts, by name or as ephemeral volumes.
    pub fn all_volume_claims(&self) -> impl Iterator<Item = ObjectKey> {
        let ephemeral = self.shape.ephemeral_volumes.iter().map(|volume| self.claim_of(volume));
        self.volume_claims.iter().cloned().chain(ephemeral).map(|name| self.key.sibling(name))
    }

    /// Selects it and its fellow replicas, as the selectors of its controller and its Services together would.
    pub fn replica_selector(&self) -> Option<Requirements> {
        const DIFFER: [&str; 3] =
            ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "controller-revision-hash"];
        let is_replica = ["ReplicaSet", "StatefulSet", "ReplicationController"].iter().any(|it| self.is_owned_by(it));
        let shared = self.labels.iter().filter(|(key, _)| !DIFFER.contains(&key.as_str()));
        is_replica.then(|| Requirements::from_labels(shared))
    }

    /// Waits for a node that a launch could provide.
    pub fn is_pending(&self) -> bool {
        self.node_name.is_none()
            && self.is_active()
            && !self.gated
            && !self.belongs_to_node()
            && self.key.namespace != KAI_SCALING_NAMESPACE
    }

    /// Will need another node if its own goes. A StatefulSet makes a pod's successor only once it is gone.
    pub fn is_reschedulable(&self) -> bool {
        !self.is_finished() && !self.belongs_to_node() && (self.deletion.is_none() || self.is_owned_by("StatefulSet"))
    }
}

impl TryFrom<&core::Pod> for Pod {
    type Error = Invalid;

    fn try_from(pod: &core::Pod) -> Result<Self, Invalid> {
        let spec = pod.spec.as_ref().ok_or_else(|| Invalid::new("spec", "is missing"))?;
        let no_status = core::PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let scheduled = condition("PodScheduled");
        let labels = pod.metadata.labels.clone().unwrap_or_default();
        let owner = Owner::of(&pod.metadata);

        let mut shape = PodShape::new(spec, status, &labels).map_err(|fault| fault.within("spec"))?;
        if owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet") && spec.node_name.is_some() {
            // It only names the node, and would give each of a DaemonSet's pods a shape of its own.
            shape.node_affinity = None;
        }
        let has_own_scheduler = non_empty(&spec.scheduler_name).is_some_and(|name| name != "default-scheduler");
        if has_own_scheduler || labels.contains_key("kai.scheduler/queue") {
            shape.gpu_share = GpuShare::of(&pod.metadata);
        }
        Ok(Self {
            run_limit: run_limit(pod, &labels),
            memberships: Membership::all(pod, &shape),
            has_own_scheduler,
            key: (&pod.metadata).into(),
            uid: pod.metadata.uid.clone().unwrap_or_default(),
            labels: Arc::new(labels),
            annotations: relevant_annotations(&pod.metadata),
            owner,
            shape: Arc::new(shape),
            volume_claims: (spec.volumes.iter().flatten())
                .filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
                .collect(),
            generated_claims: (status.resource_claim_statuses.iter().flatten())
                .map(|claim| (claim.name.clone(), non_empty(&claim.resource_claim_name)))
                .collect(),
            node_name: non_empty(&spec.node_name),
            nominated_node: non_empty(&status.nominated_node_name),
            phase: match status.phase.as_deref() {
                Some("Running") => Phase::Running,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Pending,
            },
            gated: spec.scheduling_gates.as_ref().is_some_and(|gates| !gates.is_empty()),
            unschedulable: scheduled.is_some_and(|condition| condition.reason.as_deref() == Some("Unschedulable")),
            skipped: scheduled.is_some_and(|condition| condition.reason.as_deref() == Some("SchedulingSkipped")),
            ready: condition("Ready").is_some_and(|condition| condition.status == "True"),
            waiting: first_waiting(status).map(Box::new),
            created: pod.metadata.creation_timestamp.as_ref().map(|time| time.0),
            bound_at: (scheduled.filter(|condition| condition.status == "True"))
                .and_then(|condition| Some(condition.last_transition_time.as_ref()?.0)),
            started: status.start_time.as_ref().map(|time| time.0),
            deletion: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            grace_period_seconds: spec.termination_grace_period_seconds.unwrap_or(30),
        })
    }
}

fn run_limit(pod: &core::Pod, labels: &Labels) -> Option<Duration> {
    let deadline = pod.spec.as_ref().and_then(|spec| u64::try_from(spec.active_deadline_seconds?).ok());
    let of_kueue = labels.get("kueue.x-k8s.io/max-exec-time-seconds").and_then(|text| text.parse().ok());
    let declared = |key| duration::parse(annotation(&pod.metadata, key)?).ok();
    let seconds = [deadline, of_kueue].into_iter().flatten().map(Duration::from_secs);
    let all = seconds.chain([keys::DO_NOT_DISRUPT, EXPECTED_RUN_TIME].into_iter().filter_map(declared));
    all.filter(|limit| !limit.is_zero()).min()
}

fn first_waiting(status: &core::PodStatus) -> Option<Waiting> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        Some(Waiting {
            container: container.name.clone(),
            reason: waiting.reason.clone().unwrap_or_default(),
            message: waiting.message.clone().unwrap_or_default(),
        })
    })
}
