//! What pods ask for (classes, claims, claim templates) and what the scheduler gave them.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::resource::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as RawQuantity;

use super::{DeviceToleration, distinct, each, quantity, required};
use crate::{Invalid, NodeSelector, ObjectKey, Quantity};

const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClass {
    pub name: String,
    pub created: Option<Timestamp>,
    /// CEL expressions.
    pub selectors: Vec<String>,
    pub extended_resource: Option<String>,
}

/// The part of a claim that decides which devices it gets. Configuration never does, and is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimSpec {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<Constraint>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceRequest {
    pub name: String,
    /// One for `exactly`; for `firstAvailable`, in order of preference.
    pub alternatives: Vec<Alternative>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Alternative {
    /// Unset for `exactly`.
    pub name: Option<String>,
    pub class: String,
    /// CEL expressions, tried after the class's.
    pub selectors: Vec<String>,
    pub amount: Amount,
    pub admin_access: bool,
    pub tolerations: Vec<DeviceToleration>,
    pub capacity: BTreeMap<String, Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Amount {
    Count(u64),
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Constraint {
    pub relation: Relation,
    /// `domain/identifier`.
    pub attribute: String,
    /// `request` or `request/alternative`. Empty means all.
    pub requests: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    Match,
    Distinct,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceClaimTemplate {
    pub key: ObjectKey,
    pub spec: Arc<ClaimSpec>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceClaim {
    pub key: ObjectKey,
    pub spec: Arc<ClaimSpec>,
    pub deleting: bool,
    /// The pod that the claim was made for, from a template or from its extended resources.
    pub owner: Option<Consumer>,
    /// The scheduler made the claim to serve its owner's extended resources.
    pub for_extended_resources: bool,
    pub allocation: Option<ClaimAllocation>,
    pub reserved_for: Vec<Consumer>,
}

/// An object, nearly always a pod, in the claim's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumer {
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClaimAllocation {
    pub devices: Vec<AllocatedDevice>,
    /// Where the claim's pods can run. Unset means anywhere.
    pub node_selector: Option<NodeSelector>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocatedDevice {
    pub driver: String,
    pub pool: String,
    pub device: String,
    /// Such an allocation occupies nothing.
    pub admin_access: bool,
    /// The capacities consumed, if the claim has only a share of the device.
    pub share: Option<BTreeMap<String, Quantity>>,
}

impl Alternative {
    /// A request for any `count` devices of a class.
    pub fn counted(class: &str, count: u64) -> Self {
        Self {
            name: None,
            class: class.to_owned(),
            selectors: Vec::new(),
            amount: Amount::Count(count),
            admin_access: false,
            tolerations: Vec::new(),
            capacity: BTreeMap::new(),
        }
    }

    fn exactly(field: &str, raw: &k8s::ExactDeviceRequest) -> Result<Self, Invalid> {
        let amount = match (raw.allocation_mode.as_deref().unwrap_or_default(), raw.count.unwrap_or(0)) {
            ("" | "ExactCount", count @ 0..) => Amount::Count(count.unsigned_abs().max(1)),
            ("" | "ExactCount", _) => return Err(Invalid::new(format!("{field}.count"), "must be at least 1")),
            ("All", 0) => Amount::All,
            ("All", _) => return Err(Invalid::new(format!("{field}.count"), "cannot be set with allocationMode All")),
            (other, _) => {
                return Err(Invalid::new(
                    format!("{field}.allocationMode"),
                    format!("{other:?} is not ExactCount or All"),
                ));
            }
        };
        let capacity = raw.capacity.as_ref().and_then(|capacity| capacity.requests.as_ref());
        Ok(Self {
            name: None,
            class: required(&format!("{field}.deviceClassName"), &raw.device_class_name)?,
            selectors: selectors(field, raw.selectors.as_ref())?,
            amount,
            admin_access: raw.admin_access == Some(true),
            tolerations: each(
                &format!("{field}.tolerations"),
                raw.tolerations.as_ref(),
                16,
                DeviceToleration::convert,
            )?,
            capacity: amounts(&format!("{field}.capacity.requests"), capacity)?,
        })
    }

    fn listed(field: &str, raw: &k8s::DeviceSubRequest) -> Result<Self, Invalid> {
        let exact = k8s::ExactDeviceRequest {
            allocation_mode: raw.allocation_mode.clone(),
            capacity: raw.capacity.clone(),
            count: raw.count,
            device_class_name: raw.device_class_name.clone(),
            selectors: raw.selectors.clone(),
            tolerations: raw.tolerations.clone(),
            ..Default::default()
        };
        Ok(Self { name: Some(required(&format!("{field}.name"), &raw.name)?), ..Self::exactly(field, &exact)? })
    }
}

impl DeviceRequest {
    /// How constraints, results and messages name one of the request's alternatives.
    pub fn path(&self, alternative: &Alternative) -> String {
        alternative.name.as_ref().map_or_else(|| self.name.clone(), |name| format!("{}/{name}", self.name))
    }

    fn convert(field: &str, raw: &k8s::DeviceRequest) -> Result<Self, Invalid> {
        let listed = format!("{field}.firstAvailable");
        let alternatives = match (&raw.exactly, raw.first_available.as_ref().filter(|list| !list.is_empty())) {
            (Some(exactly), None) => vec![Alternative::exactly(&format!("{field}.exactly"), exactly)?],
            (None, Some(list)) => each(&listed, Some(list), 8, Alternative::listed)?,
            _ => return Err(Invalid::new(field, "needs exactly one of exactly and firstAvailable")),
        };
        distinct(&listed, alternatives.iter().filter_map(|alternative| alternative.name.as_ref()))?;
        Ok(Self { name: required(&format!("{field}.name"), &raw.name)?, alternatives })
    }
}

impl Constraint {
    pub fn covers(&self, request: &DeviceRequest, alternative: &Alternative) -> bool {
        self.requests.is_empty() || self.requests.iter().any(|path| names(path, request, alternative))
    }

    fn convert(field: &str, raw: &k8s::DeviceConstraint, known: &[DeviceRequest]) -> Result<Self, Invalid> {
        let (relation, attribute) = match (&raw.match_attribute, &raw.distinct_attribute) {
            (Some(attribute), None) => (Relation::Match, attribute.clone()),
            (None, Some(attribute)) => (Relation::Distinct, attribute.clone()),
            _ => return Err(Invalid::new(field, "needs exactly one of matchAttribute and distinctAttribute")),
        };
        if !attribute.contains('/') {
            return Err(Invalid::new(field, format!("the attribute {attribute:?} needs a domain, as in driver/name")));
        }
        let requests = each(&format!("{field}.requests"), raw.requests.as_ref(), 32, |field, path| {
            let found = known.iter().any(|request| request.alternatives.iter().any(|one| names(path, request, one)));
            if found { Ok(path.clone()) } else { Err(Invalid::new(field, format!("no request is named {path:?}"))) }
        })?;
        Ok(Self { relation, attribute, requests })
    }
}

fn names(path: &str, request: &DeviceRequest, alternative: &Alternative) -> bool {
    match path.split_once('/') {
        Some((parent, name)) => parent == request.name && alternative.name.as_deref() == Some(name),
        None => path == request.name,
    }
}

impl ClaimSpec {
    fn convert(field: &str, raw: Option<&k8s::ResourceClaimSpec>) -> Result<Arc<Self>, Invalid> {
        let Some(raw) = raw.and_then(|spec| spec.devices.as_ref()) else { return Ok(Arc::default()) };
        let listed = format!("{field}.devices.requests");
        let requests = each(&listed, raw.requests.as_ref(), 32, DeviceRequest::convert)?;
        distinct(&listed, requests.iter().map(|request| &request.name))?;
        let constraints = each(&format!("{field}.devices.constraints"), raw.constraints.as_ref(), 32, |field, raw| {
            Constraint::convert(field, raw, &requests)
        })?;
        Ok(Arc::new(Self { requests, constraints }))
    }
}

pub(super) fn selectors(field: &str, raw: Option<&Vec<k8s::DeviceSelector>>) -> Result<Vec<String>, Invalid> {
    each(&format!("{field}.selectors"), raw, 32, |field, selector| {
        required(&format!("{field}.cel.expression"), selector.cel.as_ref().map_or("", |cel| &cel.expression))
    })
}

fn amounts(field: &str, raw: Option<&BTreeMap<String, RawQuantity>>) -> Result<BTreeMap<String, Quantity>, Invalid> {
    let convert = |(name, amount): (&String, _)| Ok((name.clone(), quantity(&format!("{field}[{name}]"), amount)?));
    raw.into_iter().flatten().map(convert).collect()
}

impl TryFrom<&k8s::DeviceClass> for DeviceClass {
    type Error = Invalid;

    fn try_from(raw: &k8s::DeviceClass) -> Result<Self, Invalid> {
        let spec = raw.spec.as_ref();
        Ok(Self {
            name: raw.metadata.name.clone().unwrap_or_default(),
            created: raw.metadata.creation_timestamp.as_ref().map(|time| time.0),
            selectors: selectors("spec", spec.and_then(|spec| spec.selectors.as_ref()))?,
            extended_resource: spec.and_then(|spec| spec.extended_resource_name.clone()),
        })
    }
}

impl TryFrom<&k8s::ResourceClaimTemplate> for ResourceClaimTemplate {
    type Error = Invalid;

    fn try_from(raw: &k8s::ResourceClaimTemplate) -> Result<Self, Invalid> {
        let spec = raw.spec.as_ref().and_then(|template| template.spec.as_ref());
        Ok(Self { key: (&raw.metadata).into(), spec: ClaimSpec::convert("spec.spec", spec)? })
    }
}

impl TryFrom<&k8s::ResourceClaim> for ResourceClaim {
    type Error = Invalid;

    fn try_from(raw: &k8s::ResourceClaim) -> Result<Self, Invalid> {
        let (metadata, status) = (&raw.metadata, raw.status.as_ref());
        let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let reserved_for = status.and_then(|status| status.reserved_for.as_ref()).into_iter().flatten();
        Ok(Self {
            key: metadata.into(),
            spec: ClaimSpec::convert("spec", raw.spec.as_ref())?,
            deleting: metadata.deletion_timestamp.is_some(),
            owner: owner.map(|owner| Consumer { name: owner.name.clone(), uid: owner.uid.clone() }),
            for_extended_resources: metadata.annotations.iter().any(|all| all.contains_key(EXTENDED_RESOURCE_CLAIM)),
            allocation: status.and_then(|status| status.allocation.as_ref()).map(TryInto::try_into).transpose()?,
            reserved_for: reserved_for.map(|pod| Consumer { name: pod.name.clone(), uid: pod.uid.clone() }).collect(),
        })
    }
}

impl TryFrom<&k8s::AllocationResult> for ClaimAllocation {
    type Error = Invalid;

    fn try_from(raw: &k8s::AllocationResult) -> Result<Self, Invalid> {
        let results = raw.devices.as_ref().and_then(|devices| devices.results.as_ref());
        let devices = each("status.allocation.devices.results", results, 32, |field, result| {
            let consumed = amounts(&format!("{field}.consumedCapacity"), result.consumed_capacity.as_ref())?;
            Ok(AllocatedDevice {
                driver: result.driver.clone(),
                pool: result.pool.clone(),
                device: result.device.clone(),
                admin_access: result.admin_access == Some(true),
                share: (result.share_id.is_some() || !consumed.is_empty()).then_some(consumed),
            })
        })?;
        Ok(Self { devices, node_selector: raw.node_selector.as_ref().map(TryInto::try_into).transpose()? })
    }
}
