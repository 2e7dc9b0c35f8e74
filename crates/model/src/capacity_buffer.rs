//! CapacityBuffers, and how many pods of what kind each stands for.

use tenon_api::{self as api, capacity_buffer::ACTIVE_CAPACITY};

use crate::{Invalid, ObjectKey, ObjectRef, PodTemplate, Resources, Snapshot};

#[derive(Clone, Debug, PartialEq)]
pub struct CapacityBuffer {
    pub key: ObjectKey,
    pub limits: Resources,
    pub object: api::CapacityBuffer,
}

/// A workload that a buffer follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scalable {
    pub replicas: usize,
    pub template: PodTemplate,
}

/// Why a buffer keeps no room.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("PodTemplate {0} does not exist or cannot be used")]
    PodTemplateNotFound(ObjectKey),
    #[error("{0} does not exist or cannot be used")]
    ScalableRefNotFound(ObjectRef),
    #[error("the buffer needs a podTemplateRef, or a scalableRef to a Deployment, StatefulSet or ReplicaSet")]
    NoReference,
    #[error("the buffer needs replicas, a percentage, or limits on something that its pods request")]
    NoSize,
    #[error("the buffer stands for {0} pods, and the most is {MOST_PODS}", MOST_PODS = CapacityBuffer::MOST_PODS)]
    TooLarge(usize),
}

impl Unresolved {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::PodTemplateNotFound(_) => "PodTemplateNotFound",
            Self::ScalableRefNotFound(_) => "ScalableRefNotFound",
            Self::NoReference | Self::NoSize | Self::TooLarge(_) => "ResolutionFailed",
        }
    }
}

impl CapacityBuffer {
    /// Each is a pod in every plan, so one buffer must not be able to slow them all.
    pub const MOST_PODS: usize = 16_384;

    /// Whether it is Tenon's to keep.
    pub fn is_active(&self) -> bool {
        self.object.spec.provisioning_strategy == ACTIVE_CAPACITY && self.object.metadata.deletion_timestamp.is_none()
    }

    pub fn scalable(&self) -> Option<ObjectRef> {
        let target =
            self.object.spec.scalable_ref.as_ref().filter(|it| matches!(it.api_group.as_str(), "" | "apps"))?;
        let kind = ["Deployment", "StatefulSet", "ReplicaSet"].into_iter().find(|kind| *kind == target.kind)?;
        Some(ObjectRef::namespaced(kind, &self.key.sibling(&target.name)))
    }

    /// The pod that it keeps room for, and how many of them.
    pub fn resolve<'a>(&self, snapshot: &'a Snapshot) -> Result<(&'a PodTemplate, usize), Unresolved> {
        let spec = &self.object.spec;
        let (template, followed) = match (&spec.pod_template_ref, self.scalable()) {
            (Some(reference), _) => {
                let key = self.key.sibling(&reference.name);
                (&**snapshot.pod_templates.get(&key).ok_or(Unresolved::PodTemplateNotFound(key))?, None)
            }
            (None, Some(target)) => {
                let workload = snapshot.scalables.get(&target).ok_or(Unresolved::ScalableRefNotFound(target))?;
                (&workload.template, Some(workload.replicas))
            }
            (None, None) => return Err(Unresolved::NoReference),
        };
        let count = |field: Option<i32>| usize::try_from(field?).ok();
        let share =
            count(spec.percentage).zip(followed).map(|(percent, all)| percent.saturating_mul(all).div_ceil(100));
        let fitting =
            self.limits.iter().filter_map(|(name, limit)| limit.checked_div(template.pod.shape.requests.get(name)));
        let fitting = fitting.min().map(|count| usize::try_from(count).unwrap_or(0));
        match count(spec.replicas).max(share).into_iter().chain(fitting).min().ok_or(Unresolved::NoSize)? {
            size if size > Self::MOST_PODS => Err(Unresolved::TooLarge(size)),
            size => Ok((template, size)),
        }
    }
}

impl TryFrom<&api::CapacityBuffer> for CapacityBuffer {
    type Error = Invalid;

    fn try_from(buffer: &api::CapacityBuffer) -> Result<Self, Invalid> {
        let mut object = buffer.clone();
        object.metadata.managed_fields = None;
        let limits = Resources::from_api("spec.limits", Some(&buffer.spec.limits))?;
        Ok(Self { key: (&buffer.metadata).into(), limits, object })
    }
}
