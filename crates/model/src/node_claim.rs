//! NodeClaims, with their spec and estimates parsed.

use std::{
    hash::{Hash, Hasher},
    mem::take,
    ops::Deref,
    sync::Arc,
    time::Duration,
};

use compact_str::CompactString;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tenon_api::{
    self as api, Condition, Conditions, keys,
    nodeclaim::{CONSOLIDATABLE, DISRUPTION_REASON, INITIALIZED, NodeClaimStatus, REBOOTING},
};

use crate::{Invalid, Labels, Requirements, Resources, Taint, node_pool::requirements};

/// What differs between the NodeClaims of one batch. The rest is shared, and [`Self::to_api`] puts it all together again.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeClaim {
    pub name: String,
    /// Empty in a manifest.
    pub uid: String,
    version: Option<CompactString>,
    created: Option<Timestamp>,
    deletion: Option<Timestamp>,
    /// Those under `tenon.sh/`.
    own_annotations: Box<[(CompactString, Box<str>)]>,
    pub(crate) other_annotations: Arc<Labels>,
    /// Without its resource lists, which are in its terms.
    pub status: Option<NodeClaimStatus>,
    pub(crate) terms: Arc<ClaimTerms>,
}

/// The bulk of a NodeClaim, which those of one batch have in common.
#[derive(Debug, PartialEq)]
pub struct ClaimTerms {
    pub requirements: Requirements,
    pub requests: Resources,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    /// Estimates, empty until it has launched.
    pub capacity: Resources,
    pub allocatable: Resources,
    /// The object, less all that [`NodeClaim`] has a field for.
    blank: api::NodeClaim,
}

impl Eq for ClaimTerms {}

impl Hash for ClaimTerms {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.blank.metadata.labels, &self.requirements, &self.requests).hash(state);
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
        let mut object = self.blank.clone();
        let meta = &mut object.metadata;
        meta.name = Some(self.name.clone());
        meta.uid = Some(self.uid.clone()).filter(|uid| !uid.is_empty());
        meta.resource_version = self.version.as_deref().map(str::to_owned);
        (meta.creation_timestamp, meta.deletion_timestamp) = (self.created.map(Time), self.deletion.map(Time));
        if let Some(annotations) = &mut meta.annotations {
            annotations.clone_from(&self.other_annotations);
            annotations.extend(self.own_annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        }
        let NodeClaimStatus { capacity, allocatable, .. } = object.status.take().unwrap_or_default();
        object.status = self.status.clone().map(|status| NodeClaimStatus { capacity, allocatable, ..status });
        object
    }

    pub fn spec(&self) -> &api::NodeClaimSpec {
        &self.blank.spec
    }

    pub fn labels(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        self.blank.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        if is_own(key) {
            self.own_annotations.iter().find(|(own, _)| own == key).map(|(_, value)| &**value)
        } else {
            self.other_annotations.get(key).map(String::as_str)
        }
    }

    pub fn finalizers(&self) -> &[String] {
        self.blank.metadata.finalizers.as_deref().unwrap_or_default()
    }

    pub fn pool_name(&self) -> Option<&str> {
        self.label(keys::NODE_POOL)
    }

    pub fn class_name(&self) -> &str {
        &self.spec().node_class_ref.name
    }

    /// Whether its class is of the kind that Tenon serves.
    pub fn is_managed(&self) -> bool {
        self.spec().node_class_ref.is_supported()
    }

    pub fn provider_id(&self) -> Option<&str> {
        self.status.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
    }

    pub fn node_name(&self) -> Option<&str> {
        self.status.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn image(&self) -> Option<&str> {
        self.status.as_ref()?.image_id.as_deref()
    }

    pub fn last_pod_event(&self) -> Option<Timestamp> {
        self.status.as_ref()?.last_pod_event_time.as_ref().map(|time| time.0)
    }

    /// A copy without what each pod event rewrites.
    #[must_use]
    pub fn without_activity(&self) -> Self {
        let mut copy = Self { version: None, ..self.clone() };
        if let Some(status) = &mut copy.status {
            status.last_pod_event_time = None;
            status.conditions.retain(|condition| condition.type_ != CONSOLIDATABLE);
        }
        copy
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.find(type_)
    }

    pub fn is(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(Condition::is_true)
    }

    pub fn is_initialized(&self) -> bool {
        self.is(INITIALIZED)
    }

    /// Whether a move or a reboot has it in hand. A move writes its record first, and may crash before its condition.
    pub fn is_being_disrupted(&self) -> bool {
        self.annotation(keys::DISRUPTION).is_some() || self.is(DISRUPTION_REASON) || self.is(REBOOTING)
    }

    /// The NodeClaims whose pods a move launched it for, in any stage. They may have gone.
    pub fn replaces(&self) -> impl Iterator<Item = &str> + Clone {
        [keys::REPLACES, keys::AWAITS].into_iter().filter_map(|key| self.annotation(key)).flat_map(|all| all.split(','))
    }

    /// Its `terminationGracePeriod`.
    pub fn grace_period(&self) -> Option<Duration> {
        self.spec().termination_grace_period.as_ref().map(|period| period.get())
    }

    /// An annotation that holds a time in RFC 3339.
    pub fn time(&self, annotation: &str) -> Option<Timestamp> {
        self.annotation(annotation)?.parse().ok()
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.created
    }

    pub fn deletion(&self) -> Option<Timestamp> {
        self.deletion
    }
}

fn is_own(annotation: &str) -> bool {
    annotation.starts_with("tenon.sh/")
}

impl TryFrom<&api::NodeClaim> for NodeClaim {
    type Error = Invalid;

    fn try_from(claim: &api::NodeClaim) -> Result<Self, Invalid> {
        let mut blank = claim.clone();
        let mut status = blank.status.take();
        blank.status = status.as_mut().map(|status| NodeClaimStatus {
            capacity: take(&mut status.capacity),
            allocatable: take(&mut status.allocatable),
            ..NodeClaimStatus::default()
        });
        let (meta, estimates) = (&mut blank.metadata, claim.status.as_ref());
        meta.managed_fields = None;
        let mut annotations = meta.annotations.as_mut().map(take).unwrap_or_default();
        let own = annotations.extract_if(.., |key, _| is_own(key));
        Ok(Self {
            name: meta.name.take().unwrap_or_default(),
            uid: meta.uid.take().unwrap_or_default(),
            version: meta.resource_version.take().map(Into::into),
            created: meta.creation_timestamp.take().map(|time| time.0),
            deletion: meta.deletion_timestamp.take().map(|time| time.0),
            own_annotations: own.map(|(key, value)| (key.into(), value.into())).collect(),
            other_annotations: Arc::new(annotations),
            status,
            terms: Arc::new(ClaimTerms {
                requirements: requirements(&claim.spec.requirements).map_err(|fault| fault.within("spec"))?,
                requests: Resources::from_api("spec.resources.requests", Some(&claim.spec.resources.requests))?,
                taints: Invalid::each("spec.taints", &claim.spec.taints, TryFrom::try_from)?,
                startup_taints: Invalid::each("spec.startupTaints", &claim.spec.startup_taints, TryFrom::try_from)?,
                capacity: Resources::from_api("status.capacity", estimates.map(|status| &status.capacity))?,
                allocatable: Resources::from_api("status.allocatable", estimates.map(|status| &status.allocatable))?,
                blank,
            }),
        })
    }
}
