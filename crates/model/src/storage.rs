//! Volumes, as far as they decide where a pod can run.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1 as core, storage::v1 as storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::{
    Invalid, Labels, NodeSelector, NodeSelectorTerm, ObjectKey, Requirement, Requirements, Resources,
    meta::{annotation, non_empty},
};

pub const EBS_DRIVER: &str = "ebs.csi.aws.com";
const IN_TREE_EBS: &str = "kubernetes.io/aws-ebs";
const LEGACY_CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// The spec of a PersistentVolumeClaim, or of a template for one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeRequest {
    /// `None` asks for the default class, and the empty string for no class.
    pub class: Option<String>,
    pub volume_name: Option<String>,
    pub bytes: i64,
    pub access_modes: BTreeSet<String>,
    pub selector: Option<Requirements>,
}

impl VolumeRequest {
    pub fn new(spec: &core::PersistentVolumeClaimSpec, meta: Option<&ObjectMeta>) -> Result<Self, Invalid> {
        let legacy_class = meta.and_then(|meta| annotation(meta, LEGACY_CLASS_ANNOTATION));
        let requests = spec.resources.as_ref().and_then(|resources| resources.requests.as_ref());
        Ok(Self {
            class: legacy_class.map(str::to_owned).or_else(|| spec.storage_class_name.clone()),
            volume_name: non_empty(&spec.volume_name),
            bytes: Resources::from_api("resources.requests", requests)?.get("storage"),
            access_modes: spec.access_modes.iter().flatten().cloned().collect(),
            selector: Requirements::from_selector("selector", spec.selector.as_ref())?,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeClaim {
    pub request: VolumeRequest,
    /// The node that kube-scheduler chose, while the volume is still being made.
    pub selected_node: Option<String>,
    pub lost: bool,
    pub deleting: bool,
}

impl TryFrom<&core::PersistentVolumeClaim> for VolumeClaim {
    type Error = Invalid;

    fn try_from(claim: &core::PersistentVolumeClaim) -> Result<Self, Invalid> {
        let request = claim.spec.as_ref().map(|spec| VolumeRequest::new(spec, Some(&claim.metadata)));
        Ok(Self {
            request: request.transpose().map_err(|fault| fault.within("spec"))?.unwrap_or_default(),
            selected_node: annotation(&claim.metadata, "volume.kubernetes.io/selected-node").map(str::to_owned),
            lost: claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Lost"),
            deleting: claim.metadata.deletion_timestamp.is_some(),
        })
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub driver: Option<String>,
    pub nodes: Option<NodeSelector>,
    pub class: String,
    pub bytes: i64,
    pub access_modes: BTreeSet<String>,
    pub labels: Labels,
    /// The claim that it is bound to or kept for.
    pub claim: Option<ObjectKey>,
    pub deleting: bool,
}

impl TryFrom<&core::PersistentVolume> for Volume {
    type Error = Invalid;

    fn try_from(volume: &core::PersistentVolume) -> Result<Self, Invalid> {
        let spec = volume.spec.as_ref().ok_or_else(|| Invalid::new("spec", "is missing"))?;
        let labels = volume.metadata.labels.clone().unwrap_or_default();
        let affinity = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref());
        let affinity = affinity.map(NodeSelector::try_from).transpose();
        let in_tree = spec.aws_elastic_block_store.as_ref().map(|_| EBS_DRIVER.to_owned());
        Ok(Self {
            driver: spec.csi.as_ref().map(|csi| csi.driver.clone()).or(in_tree),
            nodes: affinity.map_err(|fault| fault.within("spec.nodeAffinity.required"))?.or_else(|| zones_in(&labels)),
            class: spec.storage_class_name.clone().unwrap_or_default(),
            bytes: Resources::from_api("spec.capacity", spec.capacity.as_ref())?.get("storage"),
            access_modes: spec.access_modes.iter().flatten().cloned().collect(),
            labels,
            claim: (spec.claim_ref.as_ref())
                .and_then(|claim| Some(ObjectKey::new(claim.namespace.as_ref()?, claim.name.as_ref()?))),
            deleting: volume.metadata.deletion_timestamp.is_some(),
        })
    }
}

/// Older volumes name their zones in a label, joined by `__`.
fn zones_in(labels: &Labels) -> Option<NodeSelector> {
    let (key, zones) = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"]
        .into_iter()
        .find_map(|key| labels.get_key_value(key))?;
    Some(Requirements(vec![Requirement::one_of(key, zones.split("__"))]).into())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    /// `None` for a class whose volumes are all made by hand.
    pub driver: Option<String>,
    pub waits_for_consumer: bool,
    pub nodes: Option<NodeSelector>,
    pub is_default: bool,
    pub created: Option<Timestamp>,
}

impl TryFrom<&storage::StorageClass> for StorageClass {
    type Error = Invalid;

    fn try_from(class: &storage::StorageClass) -> Result<Self, Invalid> {
        let term = |term: &core::TopologySelectorTerm| NodeSelectorTerm {
            labels: (term.match_label_expressions.iter().flatten())
                .map(|entry| Requirement::one_of(&entry.key, &entry.values))
                .collect(),
            name: Requirements::default(),
        };
        let terms: Vec<_> = class.allowed_topologies.iter().flatten().map(term).collect();
        Ok(Self {
            driver: match class.provisioner.as_str() {
                "kubernetes.io/no-provisioner" => None,
                IN_TREE_EBS => Some(EBS_DRIVER.to_owned()),
                driver => Some(driver.to_owned()),
            },
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            nodes: (!terms.is_empty()).then_some(NodeSelector { terms }),
            is_default: [
                "storageclass.kubernetes.io/is-default-class",
                "storageclass.beta.kubernetes.io/is-default-class",
            ]
            .into_iter()
            .any(|key| annotation(&class.metadata, key) == Some("true")),
            created: class.metadata.creation_timestamp.as_ref().map(|time| time.0),
        })
    }
}

/// A CSINode: how many volumes each driver can attach to the node of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttachLimits(pub BTreeMap<String, i64>);

impl TryFrom<&storage::CSINode> for AttachLimits {
    type Error = Invalid;

    fn try_from(node: &storage::CSINode) -> Result<Self, Invalid> {
        let limit = |driver: &storage::CSINodeDriver| {
            Some((driver.name.clone(), i64::from(driver.allocatable.as_ref()?.count?)))
        };
        Ok(Self(node.spec.drivers.iter().filter_map(limit).collect()))
    }
}

/// A volume that is attached to a node, or is being attached or detached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub node: String,
    /// The PersistentVolume's name. An inline volume has none.
    pub volume: Option<String>,
}

impl TryFrom<&storage::VolumeAttachment> for VolumeAttachment {
    type Error = Invalid;

    fn try_from(attachment: &storage::VolumeAttachment) -> Result<Self, Invalid> {
        let spec = &attachment.spec;
        Ok(Self { node: spec.node_name.clone(), volume: spec.source.persistent_volume_name.clone() })
    }
}
