//! What an object says of a gang, whatever its API.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::Deserialize;
use tenon_api::keys;

use super::{MOST_PODS, Obstacle, PodSet, Topology};
use crate::{Invalid, Pod, PodTemplate, Resources, canonical_key, meta::annotation};

/// An annotation on a group or its pods: `true` asks for one zone, and `false` allows several.
pub(super) const SAME_ZONE: &str = "tenon.sh/same-zone";

/// An object of another project's API, of which `Spec` and `Status` hold only the fields in use.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Foreign<Spec: Default, Status: Default> {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
    pub(super) status: Option<Status>,
}

/// For a kind whose status is not read.
#[derive(Debug, Default, Deserialize)]
pub struct Unread {}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Group {
    pub created: Option<Timestamp>,
    pub minimum: usize,
    pub sets: Vec<Role>,
    pub topology: Topology,
    pub queue: Option<String>,
    pub min_resources: Resources,
    /// The scheduler's own word that it holds the gang back.
    pub obstacle: Option<Obstacle>,
}

/// A [`PodSet`], before its pods are known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Role {
    pub name: String,
    pub minimum: usize,
    pub replicas: usize,
    pub template: Option<Arc<Pod>>,
}

impl Group {
    pub(super) fn new(meta: &ObjectMeta, minimum: usize, topology: Topology) -> Self {
        Self {
            created: meta.creation_timestamp.as_ref().map(|time| time.0),
            minimum,
            topology: topology.or_as_annotated(annotation(meta, SAME_ZONE)),
            ..Self::default()
        }
    }
}

impl Role {
    /// A role of which the gang needs every pod.
    pub(super) fn whole(name: &str, count: usize, template: Option<Arc<Pod>>) -> Self {
        Self { name: name.to_owned(), minimum: count, replicas: count, template }
    }

    pub(super) fn without_pods<'a>(&self) -> PodSet<'a> {
        let Self { name, minimum, replicas, template } = self.clone();
        PodSet { name, minimum, replicas, template, pods: Vec::new() }
    }
}

impl Topology {
    /// For a gang that must have, or else would like, one value of a node label.
    pub(super) fn of_keys(required: Option<&str>, preferred: Option<&str>) -> Self {
        let narrows = |key: &&str| !key.is_empty() && canonical_key(key) != keys::REGION;
        match (required.filter(narrows), preferred.filter(narrows)) {
            (Some(key), _) if [keys::ZONE, "topology.k8s.aws/zone-id"].contains(&canonical_key(key)) => Self::OneZone,
            (Some(key), _) => Self::OneDomain(key.to_owned()),
            (None, Some(_)) => Self::PreferOneZone,
            (None, None) => Self::Unstated,
        }
    }

    /// What the scheduler requires wins over the annotation.
    pub(super) fn or_as_annotated(self, same_zone: Option<&str>) -> Self {
        match (&self, same_zone) {
            (Self::Unstated | Self::PreferOneZone, Some("true")) => Self::OneZone,
            (Self::Unstated | Self::PreferOneZone, Some("false")) => Self::AnyZones,
            _ => self,
        }
    }
}

/// A number of pods.
pub(super) fn count(field: &str, number: i64) -> Result<usize, Invalid> {
    let count = usize::try_from(number).ok().filter(|count| *count <= MOST_PODS);
    count.ok_or_else(|| Invalid::new(field, format_args!("must be from 0 to {MOST_PODS}, and is {number}")))
}

pub(super) fn template(template: &core::PodTemplateSpec) -> Result<Arc<Pod>, Invalid> {
    Ok(Arc::new(PodTemplate::new(template, None)?.pod))
}
