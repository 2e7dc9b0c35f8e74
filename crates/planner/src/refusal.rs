//! Why a pod gets no node.

use std::fmt;

use tenon_model::{HostPort, ObjectKey, Resources, Taint};

/// The pool that came nearest to running a pod, and the one thing that stopped it.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// `None` where the fault is the pod's own, or there is no pool.
    pub pool: Option<String>,
    pub blocker: Blocker,
    /// What else the user should know of that pool, as a clause: the DeviceProfile that its nodes contradict, say.
    pub note: Option<String>,
}

impl Refusal {
    /// A fixed word for Events, metric labels and JSON.
    pub fn reason(&self) -> &'static str {
        self.blocker.reason()
    }
}

impl From<Blocker> for Refusal {
    fn from(blocker: Blocker) -> Self {
        Self { pool: None, blocker, note: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(f, "NodePool {pool}: {}", self.blocker)?,
            None => self.blocker.fmt(f)?,
        }
        self.note.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Blocker {
    #[error("the pod has resource claims, and DRA is turned off")]
    DraIgnored,
    #[error("{kind} {name} {problem}")]
    Reference { kind: &'static str, name: String, problem: String },
    #[error("volume {claim} {problem}")]
    Volume { claim: String, problem: String },
    #[error("no existing node has room, and there is no NodePool to launch one from")]
    NoPool,
    #[error("no existing node has room")]
    NoRoom,
    #[error("{0}")]
    PoolUnusable(String),
    #[error("the pod does not tolerate the taint {0}")]
    Taint(Taint),
    #[error("{asker} needs {wanted}, {offered}")]
    Labels { asker: String, wanted: String, offered: String },
    #[error(
        "the only types that fit are fractions of a GPU, such as {example}; select them by label or by a claim's memory"
    )]
    OnlyFractions { example: String },
    #[error(
        "the pod needs {} of {resource}{}; the most is {} on {instance_type}",
        Resources::spell(.resource, *.wanted),
        if *.besides { " together with its other requests" } else { "" },
        roughly(.resource, *.most),
    )]
    TooLarge { resource: String, wanted: i64, most: i64, instance_type: String, besides: bool },
    #[error("the pod asks KAI Scheduler for part of a GPU with the annotation {0}, and no type has GPUs for that")]
    GpuShare(String),
    #[error("{0}")]
    DriverAbsent(String),
    #[error("{0}")]
    Claim(Box<tenon_dra::Refusal>),
    #[error("on {place}, {refusal}")]
    Devices { place: String, refusal: Box<tenon_dra::Refusal> },
    #[error("a container asks for several of {0}, which the device plugin shares and gives out one at a time")]
    OnePerContainer(String),
    #[error("DaemonSet {daemon_set} holds host port {port} on every node that could run the pod")]
    HostPort { port: HostPort, daemon_set: ObjectKey },
    #[error("{0}")]
    Unavailable(String),
    #[error("minValues asks for {wanted} values of {key}, and the types that fit have {found}")]
    MinValues { key: String, wanted: usize, found: usize },
    #[error("{0}")]
    Spread(String),
    #[error("{0}")]
    Affinity(String),
    #[error("{0}")]
    AntiAffinity(String),
    #[error("the pod shares ResourceClaim {0} with pods whose node has no more room")]
    SharedClaim(String),
    #[error("one node is launched first, to find out whether it suits the pod")]
    AwaitingProbe,
    #[error(
        "the limit of {} {resource} leaves {}, and {instance_type} needs {}",
        Resources::spell(.resource, *.limit),
        roughly(.resource, *.left),
        roughly(.resource, *.needed),
    )]
    Limit { resource: String, limit: i64, left: i64, needed: i64, instance_type: String },
    #[error("capacity reservation {0} has no slot left")]
    ReservationFull(String),
    #[error("launches are held back: {0}")]
    Throttled(String),
    #[error("{0}")]
    Request(String),
    #[error("FleetLimit {name}: {cause}")]
    FleetLimit { name: String, cause: String },
    #[error("{message}")]
    Gang { reason: &'static str, message: String },
}

impl Blocker {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::DraIgnored => "DraIgnored",
            Self::Reference { .. } => "MissingReference",
            Self::Volume { .. } => "VolumeNotUsable",
            Self::NoPool => "NoNodePool",
            Self::NoRoom => "NoRoom",
            Self::PoolUnusable(_) => "NodePoolUnusable",
            Self::Taint(_) => "UntoleratedTaint",
            Self::Labels { .. } => "NoMatchingLabels",
            Self::OnlyFractions { .. } => "OnlyFractionalGpus",
            Self::TooLarge { .. } | Self::GpuShare(_) => "InsufficientResources",
            Self::DriverAbsent(_) => "DriverWillNotRun",
            Self::Claim(refusal) | Self::Devices { refusal, .. } => refusal.reason(),
            Self::OnePerContainer(_) => "SharedGpuLimit",
            Self::HostPort { .. } => "HostPortConflict",
            Self::Unavailable(_) => "CapacityUnavailable",
            Self::MinValues { .. } => "MinValuesNotMet",
            Self::Spread(_) => "TopologySpread",
            Self::Affinity(_) => "PodAffinity",
            Self::AntiAffinity(_) => "PodAntiAffinity",
            Self::SharedClaim(_) => "SharedClaimNodeFull",
            Self::AwaitingProbe => "AwaitingProbe",
            Self::Limit { .. } => "NodePoolLimit",
            Self::ReservationFull(_) => "ReservationFull",
            Self::Throttled(_) => "LaunchesHeld",
            Self::Request(_) => "AwaitingProvisioningRequest",
            Self::FleetLimit { .. } => "FleetLimit",
            Self::Gang { reason, .. } => reason,
        }
    }
}

/// Allocatable bytes are rarely round, so they are cut to whole mebibytes.
pub(crate) fn roughly(resource: &str, amount: i64) -> String {
    const MIB: i64 = 1 << 20;
    let is_bytes = resource == Resources::MEMORY || resource == Resources::EPHEMERAL_STORAGE;
    Resources::spell(resource, if is_bytes && amount > MIB { amount / MIB * MIB } else { amount.max(0) })
}
