//! The PodGroups of the scheduler plugin Coscheduling.

use serde::Deserialize;

use super::{
    Topology,
    group::{Foreign, Group, Unread, count},
};
use crate::Invalid;

pub const VERSIONS: &[&str] = &["scheduling.x-k8s.io/v1alpha1"];

pub const GROUP_NAME: &str = "scheduling.x-k8s.io/pod-group";

#[derive(Clone, Debug, PartialEq)]
pub struct PodGroup(pub(super) Group);

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    min_member: i64,
}

pub type AnyPodGroup = Foreign<Spec, Unread>;

impl TryFrom<&AnyPodGroup> for PodGroup {
    type Error = Invalid;

    fn try_from(Foreign { metadata, spec, .. }: &AnyPodGroup) -> Result<Self, Invalid> {
        Ok(Self(Group::new(metadata, count("spec.minMember", spec.min_member)?, Topology::Unstated)))
    }
}
