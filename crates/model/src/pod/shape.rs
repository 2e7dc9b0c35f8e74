//! What a pod asks of a node.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use k8s_openapi::api::core::v1 as core;

use super::{AffinityTerm, GpuShare, Preferred, Spread, affinity, requests};
use crate::{
    Effect, Invalid, Labels, NodeSelector, NodeSelectorTerm, Requirements, Resources, Taint, Toleration, VolumeRequest,
    meta::non_empty,
};

/// All that scheduling reads from a pod's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    /// What the scheduler charges a node, overhead and one of `pods` included.
    pub requests: Resources,
    pub limits: Resources,
    /// The extended resources of which some one container asks for more than one.
    pub multiples: Vec<String>,
    /// Whether admission has added a RuntimeClass's overhead yet.
    pub has_overhead: bool,
    pub runtime_class: Option<String>,
    pub priority: Option<i32>,
    pub priority_class: Option<String>,
    pub node_selector: Requirements,
    pub node_affinity: Option<NodeSelector>,
    pub preferred_nodes: Vec<Preferred<NodeSelectorTerm>>,
    pub tolerations: Vec<Toleration>,
    pub affinity: Vec<AffinityTerm>,
    pub anti_affinity: Vec<AffinityTerm>,
    pub preferred_affinity: Vec<Preferred<AffinityTerm>>,
    pub preferred_anti_affinity: Vec<Preferred<AffinityTerm>>,
    pub spreads: Vec<Spread>,
    pub host_network: bool,
    pub host_ports: Vec<HostPort>,
    pub ephemeral_volumes: Vec<EphemeralVolume>,
    pub claims: Vec<PodClaim>,
    pub gpu_share: Option<GpuShare>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: i32,
    pub protocol: String,
    /// `None` stands for every address.
    pub ip: Option<String>,
}

impl HostPort {
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_none() || other.ip.is_none() || self.ip == other.ip)
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.port, self.protocol)
    }
}

/// A generic ephemeral volume. Its claim will be named `<pod>-<name>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EphemeralVolume {
    pub name: String,
    pub request: VolumeRequest,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodClaim {
    pub name: String,
    pub source: ClaimSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClaimSource {
    /// A ResourceClaim, which other pods may name too.
    Claim(String),
    /// A ResourceClaimTemplate, from which each pod gets a claim of its own.
    Template(String),
}

impl PodShape {
    /// The shape of the pods that a template with these labels will make.
    pub fn of_template(spec: &core::PodSpec, labels: &Labels) -> Result<Self, Invalid> {
        Self::new(spec, &core::PodStatus::default(), labels)
    }

    pub(super) fn new(spec: &core::PodSpec, status: &core::PodStatus, labels: &Labels) -> Result<Self, Invalid> {
        let (requests, limits) = requests::of_pod(spec, status)?;
        let mut shape = Self {
            requests,
            limits,
            multiples: requests::multiples(spec),
            has_overhead: spec.overhead.is_some(),
            runtime_class: non_empty(&spec.runtime_class_name),
            priority: spec.priority,
            priority_class: non_empty(&spec.priority_class_name),
            node_selector: Requirements::from_labels(spec.node_selector.iter().flatten()),
            tolerations: Invalid::each("tolerations", spec.tolerations.iter().flatten(), TryFrom::try_from)?,
            spreads: Invalid::each(
                "topologySpreadConstraints",
                spec.topology_spread_constraints.iter().flatten(),
                |constraint| Spread::new(constraint, labels),
            )?,
            host_network: spec.host_network == Some(true),
            host_ports: host_ports(spec),
            ephemeral_volumes: ephemeral_volumes(spec)?,
            claims: Invalid::each("resourceClaims", spec.resource_claims.iter().flatten(), pod_claim)?,
            ..Self::default()
        };
        if let Some(rules) = &spec.affinity {
            affinity::read(rules, labels, &mut shape).map_err(|fault| fault.within("affinity"))?;
        }
        Ok(shape)
    }

    /// Adds what the admission plugin ExtendedResourceToleration, which EKS runs, gives to a pod that is created.
    pub fn tolerate_extended_resources(&mut self) {
        let extended = self.requests.iter().filter(|(name, _)| name.contains('/') && !name.contains("kubernetes.io/"));
        for toleration in extended.map(|(name, _)| Toleration::of_key(name, Effect::NoSchedule)) {
            if !self.tolerations.contains(&toleration) {
                self.tolerations.push(toleration);
            }
        }
    }

    /// Whether the node selector and the required node affinity both pass.
    pub fn selects_node(&self, node_name: &str, labels: &Labels) -> bool {
        self.node_selector.matches_node(labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node_name, labels))
    }

    /// Whether it also tolerates those taints of the node that keep pods off.
    pub fn may_run_on<'t>(
        &self,
        node_name: &str,
        labels: &Labels,
        taints: impl IntoIterator<Item = &'t Taint>,
    ) -> bool {
        self.selects_node(node_name, labels) && !taints.into_iter().any(|taint| taint.repels(&self.tolerations))
    }

    /// A short name for this shape that is the same in every process of one release.
    pub fn digest(&self) -> ShapeDigest {
        let mut hasher = std::hash::DefaultHasher::new();
        self.hash(&mut hasher);
        ShapeDigest(hasher.finish())
    }
}

/// Names a [`PodShape`] in annotations. After an upgrade it may name none, so it serves only for hints and back-offs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeDigest(u64);

impl fmt::Display for ShapeDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl std::str::FromStr for ShapeDigest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// The ports of the containers that run for the pod's whole life.
fn host_ports(spec: &core::PodSpec) -> Vec<HostPort> {
    let sidecars = spec.init_containers.iter().flatten().filter(|container| requests::is_sidecar(container));
    (spec.containers.iter().chain(sidecars))
        .flat_map(|container| container.ports.iter().flatten())
        .filter_map(|port| {
            let on_host_network = (spec.host_network == Some(true)).then_some(port.container_port);
            Some(HostPort {
                port: port.host_port.filter(|&port| port > 0).or(on_host_network)?,
                protocol: non_empty(&port.protocol).unwrap_or_else(|| "TCP".to_owned()),
                ip: non_empty(&port.host_ip).filter(|ip| ip != "0.0.0.0"),
            })
        })
        .collect()
}

fn ephemeral_volumes(spec: &core::PodSpec) -> Result<Vec<EphemeralVolume>, Invalid> {
    let volumes = Invalid::each("volumes", spec.volumes.iter().flatten(), |volume| {
        let Some(template) = volume.ephemeral.as_ref().and_then(|source| source.volume_claim_template.as_ref()) else {
            return Ok(None);
        };
        let request = VolumeRequest::new(&template.spec, template.metadata.as_ref())
            .map_err(|fault| fault.within("ephemeral.volumeClaimTemplate.spec"))?;
        Ok(Some(EphemeralVolume { name: volume.name.clone(), request }))
    })?;
    Ok(volumes.into_iter().flatten().collect())
}

fn pod_claim(claim: &core::PodResourceClaim) -> Result<PodClaim, Invalid> {
    let source = match (non_empty(&claim.resource_claim_name), non_empty(&claim.resource_claim_template_name)) {
        (Some(name), None) => ClaimSource::Claim(name),
        (None, Some(name)) => ClaimSource::Template(name),
        _ => return Err(Invalid::new("", "needs exactly one of resourceClaimName and resourceClaimTemplateName")),
    };
    Ok(PodClaim { name: claim.name.clone(), source })
}
