//! Gangs: pods that are of no use unless a minimum of them run together.
//!
//! Many APIs can say so. Each has a file here that reduces its objects to a `Group`, and `membership` reads which groups
//! a pod names. `gather` joins pods and groups into [`Gang`]s, and makes one of each ProvisioningRequest too. Nothing
//! past this module knows which API a gang came from.

mod attempt;
pub mod coscheduling;
pub mod kai;
pub mod kubeflow;
pub mod kubernetes;
pub mod kueue;
pub mod leader_worker_set;
pub mod volcano;

mod gather;
mod group;
mod membership;
mod yunikorn;

use std::{collections::HashMap, fmt, sync::Arc};

use jiff::Timestamp;

pub use self::{
    attempt::{Attempt, Seats},
    membership::Membership,
};
use crate::{Invalid, ObjectKey, ObjectRef, Pod, ProvisioningRequest, Resources, Table};

/// The most pods that a gang's minimum may have.
pub const MOST_PODS: usize = 16_384;

/// The objects that describe gangs.
#[derive(Clone, Debug, Default)]
pub struct GangState {
    pub volcano_groups: Table<ObjectKey, volcano::PodGroup>,
    pub volcano_jobs: Table<ObjectKey, volcano::Job>,
    pub volcano_queues: Table<String, volcano::Queue>,
    pub pytorch_jobs: Table<ObjectKey, kubeflow::PyTorchJob>,
    pub kai_groups: Table<ObjectKey, kai::PodGroup>,
    pub coscheduling_groups: Table<ObjectKey, coscheduling::PodGroup>,
    pub kubernetes_groups: Table<ObjectKey, kubernetes::PodGroup>,
    pub kubernetes_workloads: Table<ObjectKey, kubernetes::Workload>,
    pub kueue_workloads: Table<ObjectKey, kueue::Workload>,
    pub kueue_flavors: Table<String, kueue::ResourceFlavor>,
    pub leader_worker_sets: Table<ObjectKey, leader_worker_set::LeaderWorkerSet>,
    /// By booking: the latest attempts as the controller remembers them. They outlast their NodeClaims, and only pace
    /// the next attempt, so a restart may forget them.
    pub attempts: Table<String, Attempt>,
}

/// Displays as `PodGroup default/train`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId {
    /// Where several APIs have a kind of this name, it is followed by its group: `PodGroup.scheduling.run.ai`.
    pub kind: &'static str,
    pub key: ObjectKey,
    /// Which one, where the object has several gangs.
    pub part: Option<String>,
}

impl GangId {
    pub fn object(&self) -> ObjectRef {
        ObjectRef::namespaced(self.kind, &self.key)
    }

    /// The kind, as its objects spell it.
    pub fn short_kind(&self) -> &'static str {
        self.kind.split('.').next().unwrap_or(self.kind)
    }

    /// A label value that every release makes of it alike: its FNV-1a hash.
    fn booking(&self) -> String {
        let text = format!("{} {}", self.object(), self.part.as_deref().unwrap_or_default());
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("gang-{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
    }
}

impl fmt::Display for GangId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.short_kind(), self.key)?;
        self.part.as_ref().map_or(Ok(()), |part| write!(f, " (group {part})"))
    }
}

#[derive(Clone, Debug)]
pub struct Gang<'a> {
    pub id: GangId,
    /// The value of the label `tenon.sh/booked-for` on the nodes that are launched for it.
    pub booking: String,
    /// Set where the gang is a request, whose pods are made only after it has its room.
    pub request: Option<&'a ProvisioningRequest>,
    pub created: Option<Timestamp>,
    /// How many of its pods must have a node.
    pub minimum: usize,
    /// In an order that stays the same while pods come, since [`Seats`] go by position.
    pub sets: Vec<PodSet<'a>>,
    /// Pods that need no room, because each will take the place of a placeholder pod.
    pub covered: Vec<&'a Arc<Pod>>,
    /// It has no pods, and gets none until the cluster has room for them.
    pub awaits_room: bool,
    pub topology: Topology,
    /// The Volcano Queue whose quota it counts against.
    pub queue: Option<String>,
    /// What that queue must have left to admit it, if that is more than its pods ask for.
    pub min_resources: Resources,
    pub obstacle: Option<Obstacle>,
}

/// The pods of a gang that play one role.
#[derive(Clone, Debug, Default)]
pub struct PodSet<'a> {
    pub name: String,
    /// How many of the gang's minimum must be of this set.
    pub minimum: usize,
    /// How many pods it will have. Zero where only its pods tell.
    pub replicas: usize,
    /// What the pods that it still lacks will be like.
    pub template: Option<Arc<Pod>>,
    /// Oldest first, finished ones included.
    pub pods: Vec<&'a Arc<Pod>>,
}

impl PodSet<'_> {
    pub fn resembles(&self, pod: &Pod) -> bool {
        let shape = self.template.as_ref().map(|template| &template.shape);
        shape.is_some_and(|shape| shape.requests == pod.shape.requests && shape.claims == pod.shape.claims)
    }
}

/// How near to each other a gang's nodes must be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Topology {
    /// One zone if they use EFA or a cluster placement group.
    #[default]
    Unstated,
    AnyZones,
    PreferOneZone,
    OneZone,
    /// One value of a node label that divides a zone, such as a rack or an NVLink domain.
    OneDomain(String),
}

/// Why nothing is launched for a gang, whatever the pools offer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("{0}")]
    InvalidRequest(Invalid),
    #[error("PodTemplate {0} does not exist yet")]
    MissingTemplate(ObjectKey),
    #[error("PodTemplate {0} cannot be used: {1}")]
    BadTemplate(ObjectKey, Invalid),
    /// The default scheduler may know nothing of the group, and then binds the pods without it.
    #[error("its pods name it, and it does not exist")]
    MissingGroup { blocks_binding: bool },
    #[error("it cannot be used: {0}")]
    BadGroup(Invalid),
    #[error("it needs {minimum} pods, and {lacking} of them do not exist yet")]
    Incomplete { minimum: usize, lacking: usize },
    #[error("queue {queue} does not admit it: {cause}")]
    OverQuota { queue: String, cause: String },
}

impl Obstacle {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidRequest(_) => "InvalidRequest",
            Self::MissingTemplate(_) | Self::BadTemplate(..) => "PodTemplateNotFound",
            Self::MissingGroup { .. } => "GangNotFound",
            Self::BadGroup(_) => "GangInvalid",
            Self::Incomplete { .. } => "GangIncomplete",
            Self::OverQuota { .. } => "GangOverQuota",
        }
    }
}

impl<'a> Gang<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.sets.iter().flat_map(|set| set.pods.iter().copied())
    }
}

/// All the gangs of a snapshot, from [`crate::Snapshot::gangs`].
#[derive(Default)]
pub struct Gangs<'a> {
    /// The oldest first, and then by name.
    all: Vec<Gang<'a>>,
    by_pod: HashMap<&'a ObjectKey, usize>,
}

impl<'a> Gangs<'a> {
    /// The gang that a pod belongs to. A group with a minimum of one ties no pod to another, and is left out.
    pub fn of(&self, pod: &Pod) -> Option<&Gang<'a>> {
        self.all.get(*self.by_pod.get(&pod.key)?).filter(|gang| gang.minimum > 1)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Gang<'a>> {
        self.all.iter()
    }

    pub fn into_vec(self) -> Vec<Gang<'a>> {
        self.all
    }
}
