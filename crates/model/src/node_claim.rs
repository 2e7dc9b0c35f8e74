//! NodeClaims, with their spec and estimates parsed.

use std::{
    hash::{Hash, Hasher},
    mem::take,
    ops::Deref,
    sync::Arc,
};

use jiff::Timestamp;
use tenon_api::{self as api, keys, nodeclaim::INITIALIZED};

use crate::{
    Invalid, Labels, Requirements, Resources, Taint,
    meta::{annotation, name_of},
    node_pool::requirements,
};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeClaim {
    pub name: String,
    pub(crate) terms: Arc<ClaimTerms>,
    /// Without its labels, requirements and resource lists, which are in its terms. [`Self::to_api`] has everything.
    pub object: api::NodeClaim,
}

/// The bulk of a NodeClaim, which those of one batch have in common.
#[derive(Debug, PartialEq)]
pub struct ClaimTerms {
    labels: Labels,
    pub requirements: Requirements,
    pub requests: Resources,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// Estimates, empty until it has launched.
    pub capacity: Resources,
    pub allocatable: Resources,
    stated_requirements: Vec<api::NodeSelectorRequirement>,
    /// Requests, capacity and allocatable, as they are spelled.
    stated_resources: [api::ResourceList; 3],
}

impl Eq for ClaimTerms {}

impl Hash for ClaimTerms {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.labels, &self.requirements, &self.requests).hash(state);
    }
}

impl Deref for NodeClaim {
    type Target = ClaimTerms;

    fn deref(&self) -> &ClaimTerms {
        &self.terms
    }
}

impl NodeClaim {
    /// The object as it was read, less its managed fields.
    pub fn to_api(&self) -> api::NodeClaim {
        let mut object = self.object.clone();
        let [requests, capacity, allocatable] = self.stated_resources.clone();
        object.metadata.labels.iter_mut().for_each(|labels| labels.clone_from(&self.labels));
        (object.spec.requirements, object.spec.resources.requests) = (self.stated_requirements.clone(), requests);
        if let Some(status) = &mut object.status {
            (status.capacity, status.allocatable) = (capacity, allocatable);
        }
        object
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.object.metadata, key)
    }

    pub fn pool_name(&self) -> Option<&str> {
        self.label(keys::NODE_POOL)
    }

    pub fn class_name(&self) -> &str {
        &self.object.spec.node_class_ref.name
    }

    /// Whether its class is of the kind that Tenon serves.
    pub fn is_managed(&self) -> bool {
        self.object.spec.node_class_ref.is_supported()
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.object.status.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn node_name(&self) -> Option<&str> {
        self.object.status.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn is_initialized(&self) -> bool {
        self.object.is(INITIALIZED)
    }

    /// The NodeClaims whose pods a move launched it for, in any stage. They may have gone.
    pub fn replaces(&self) -> impl Iterator<Item = &str> + Clone {
        [keys::REPLACES, keys::AWAITS].into_iter().filter_map(|key| self.annotation(key)).flat_map(|all| all.split(','))
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.object.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn deletion(&self) -> Option<Timestamp> {
        self.object.metadata.deletion_timestamp.as_ref().map(|time| time.0)
    }
}

impl TryFrom<&api::NodeClaim> for NodeClaim {
    type Error = Invalid;

    fn try_from(claim: &api::NodeClaim) -> Result<Self, Invalid> {
        let status = claim.status.as_ref();
        let mut object = claim.clone();
        object.metadata.managed_fields = None;
        let estimates =
            object.status.as_mut().map(|status| (take(&mut status.capacity), take(&mut status.allocatable)));
        let (capacity, allocatable) = estimates.unwrap_or_default();
        let terms = ClaimTerms {
            labels: object.metadata.labels.as_mut().map(take).unwrap_or_default(),
            requirements: requirements(&claim.spec.requirements).map_err(|fault| fault.within("spec"))?,
            requests: Resources::from_api("spec.resources.requests", Some(&claim.spec.resources.requests))?,
            taints: Invalid::each("spec.taints", &claim.spec.taints, TryFrom::try_from)?,
            startup_taints: Invalid::each("spec.startupTaints", &claim.spec.startup_taints, TryFrom::try_from)?,
            capacity: Resources::from_api("status.capacity", status.map(|status| &status.capacity))?,
            allocatable: Resources::from_api("status.allocatable", status.map(|status| &status.allocatable))?,
            stated_requirements: take(&mut object.spec.requirements),
            stated_resources: [take(&mut object.spec.resources.requests), capacity, allocatable],
        };
        Ok(Self { name: name_of(&claim.metadata), terms: Arc::new(terms), object })
    }
}
