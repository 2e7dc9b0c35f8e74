//! ProvisioningRequests, and the templates of their pods.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tenon_api::{
    self as api, keys,
    provisioning_request::{ATOMIC_SCALE_UP, BOOKING_EXPIRED, CHECK_CAPACITY, CONSUME, FAILED, PROVISIONED},
};

use crate::{Attempt, Invalid, ObjectKey, Pod, meta::annotation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTemplate {
    /// A pod made from it, as yet without a name.
    pub pod: Pod,
    pub generation: Option<i64>,
}

impl PodTemplate {
    pub fn new(template: &core::PodTemplateSpec, generation: Option<i64>) -> Result<Self, Invalid> {
        let metadata = template.metadata.clone().unwrap_or_default();
        Ok(Self { pod: Pod::admitted(&core::Pod { metadata, spec: template.spec.clone(), status: None })?, generation })
    }
}

impl TryFrom<&core::PodTemplate> for PodTemplate {
    type Error = Invalid;

    fn try_from(object: &core::PodTemplate) -> Result<Self, Invalid> {
        let template = object.template.as_ref().ok_or_else(|| Invalid::new("template", "is missing"))?;
        Self::new(template, object.metadata.generation).map_err(|fault| fault.within("template"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProvisioningRequest {
    pub key: ObjectKey,
    /// `None` for a request that is another provisioner's to answer.
    pub class: Option<RequestClass>,
    /// A bad one is the request's own failure, to be reported in its status.
    pub parameters: Result<RequestParameters, Invalid>,
    pub attempt: Attempt,
    pub object: api::ProvisioningRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestClass {
    /// Never launches.
    CheckCapacity,
    AtomicScaleUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestParameters {
    /// Counted from the request's creation.
    pub valid_for: Duration,
    /// Counted from `Provisioned=True`.
    pub booked_for: Duration,
    /// `None` leaves it to whether the pods use EFA or a cluster placement group.
    pub same_zone: Option<bool>,
    /// Whether new nodes stay cordoned until the first of the request's pods exists.
    pub hold_nodes: bool,
    pub no_retry: bool,
}

impl ProvisioningRequest {
    /// The value of the label that its nodes carry. A later request of the same name has another.
    pub fn booking(&self) -> String {
        const LONGEST_LABEL: usize = 63;
        let from_name = || format!("{}.{}", self.key.name, self.key.namespace).chars().take(LONGEST_LABEL).collect();
        self.object.metadata.uid.clone().unwrap_or_else(from_name)
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.object.metadata.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn is_provisioned(&self) -> bool {
        self.object.is(PROVISIONED)
    }

    /// Ours, and neither failed, deleted nor past its booking: it waits for room or holds some.
    pub fn is_live(&self) -> bool {
        self.class.is_some()
            && self.object.metadata.deletion_timestamp.is_none()
            && !self.object.is(FAILED)
            && !self.object.is(BOOKING_EXPIRED)
    }

    pub fn is_waiting(&self) -> bool {
        self.is_live() && !self.is_provisioned()
    }
}

impl Pod {
    /// The ProvisioningRequest that it says it was made for.
    pub fn request(&self) -> Option<ObjectKey> {
        CONSUME.iter().find_map(|key| self.annotations.get(*key)).map(|name| self.key.sibling(name))
    }
}

impl TryFrom<&api::ProvisioningRequest> for ProvisioningRequest {
    type Error = Invalid;

    fn try_from(request: &api::ProvisioningRequest) -> Result<Self, Invalid> {
        let parameters = &request.spec.parameters;
        let attempt = annotation(&request.metadata, keys::ATTEMPT).and_then(Attempt::parse);
        let mut object = request.clone();
        object.metadata.managed_fields = None;
        Ok(Self {
            key: (&request.metadata).into(),
            class: match request.spec.provisioning_class_name.as_str() {
                // The parameter names a particular Cluster Autoscaler.
                CHECK_CAPACITY if !parameters.contains_key("processorInstance") => Some(RequestClass::CheckCapacity),
                ATOMIC_SCALE_UP => Some(RequestClass::AtomicScaleUp),
                _ => None,
            },
            parameters: RequestParameters::parse(parameters),
            attempt: attempt.unwrap_or_default(),
            object,
        })
    }
}

impl RequestParameters {
    fn parse(all: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        fn one<T: std::str::FromStr>(
            all: &BTreeMap<String, String>,
            name: &str,
            wanted: &str,
        ) -> Result<Option<T>, Invalid> {
            let invalid = |text| Invalid::new(format!("spec.parameters.{name}"), format!("{text:?} is not {wanted}"));
            let found = all.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, text)| text.to_ascii_lowercase().parse().map_err(|_| invalid(text))).transpose()
        }
        let seconds = |name| Ok::<_, Invalid>(one(all, name, "a whole number of seconds")?.map(Duration::from_secs));
        let switch = |name| one(all, name, "true or false");
        Ok(Self {
            valid_for: seconds("ValidUntilSeconds")?.unwrap_or(Duration::from_hours(7 * 24)),
            booked_for: seconds("BookingSeconds")?.unwrap_or(Duration::from_mins(10)),
            same_zone: switch("SameZone")?,
            hold_nodes: switch("HoldNodes")?.unwrap_or(true),
            no_retry: switch("noRetry")?.unwrap_or(false),
        })
    }
}
