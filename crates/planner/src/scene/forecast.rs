//! What a starting node will be once it is up, going by its NodeClaim.

use std::{cell::RefCell, rc::Rc};

use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_catalog::{ClassTypes, InstanceType, Offering};
use tenon_model::{Labelled, Labels, NodeClaim, Requirements, Resources, Snapshot};

use crate::predict::{Predictor, SAME_IN_ZONE, Setup, is_optional, placement_of};

pub(crate) struct Forecast {
    pub labels: Labels,
    pub allocatable: Resources,
    pub setup: Setup,
    pub instance_type: Option<Rc<InstanceType>>,
    /// The capacity reservation that it is about to take a slot of.
    pub reservation: Option<String>,
}

/// All that a forecast reads of a NodeClaim. A burst has thousands of claims and few kinds of them.
#[derive(PartialEq, Eq, Hash)]
struct Kind<'a> {
    class: &'a str,
    labels: &'a Labels,
    /// Unset once it has launched.
    requirements: Option<&'a Requirements>,
    requests: &'a Resources,
    allocatable: &'a Resources,
    drivers: &'a str,
}

pub(super) struct Forecaster<'a, 'p, 'c> {
    snapshot: &'a Snapshot,
    predictor: &'p Predictor<'c>,
    known: RefCell<FxHashMap<Kind<'a>, Rc<Forecast>>>,
}

impl<'a, 'p, 'c> Forecaster<'a, 'p, 'c> {
    pub(super) fn new(snapshot: &'a Snapshot, predictor: &'p Predictor<'c>) -> Self {
        Self { snapshot, predictor, known: RefCell::default() }
    }

    /// `types` are those of the claim's class.
    pub(super) fn of(&self, claim: &'a NodeClaim, types: Option<&ClassTypes<'_>>) -> Rc<Forecast> {
        let kind = Kind {
            class: claim.class_name(),
            labels: claim.labels(),
            requirements: claim.provider_id().is_none().then_some(&claim.requirements),
            requests: &claim.requests,
            allocatable: &claim.allocatable,
            drivers: claim.annotation(keys::REQUESTED_DRA_DRIVERS).unwrap_or_default(),
        };
        Rc::clone(self.known.borrow_mut().entry(kind).or_insert_with_key(|kind| Rc::new(self.forecast(kind, types))))
    }

    fn forecast(&self, kind: &Kind<'_>, types: Option<&ClassTypes<'_>>) -> Forecast {
        let candidates = types.map(|types| candidates(kind, types)).unwrap_or_default();
        let (instance_type, offering) = likely_purchase(kind, &candidates).unzip();
        let offering = offering.flatten();
        let mut labels = instance_type.map(|known| known.labels.to_map()).unwrap_or_default();
        labels.extend(offering.map(Offering::labels).unwrap_or_default());
        labels.extend(kind.labels.clone());

        let pool = kind.labels.get(keys::NODE_POOL).and_then(|name| self.snapshot.node_pools.get(name));
        let setups = match (pool, self.snapshot.node_classes.get(kind.class), instance_type) {
            (Some(pool), Some(class), Some(known)) => self.predictor.setups(pool, class, known, &labels),
            _ => Vec::new(),
        };
        let setup = intended_setup(kind, setups);
        let mut allocatable = match (instance_type, &setup) {
            (Some(known), Some(_)) => known.allocatable.clone(),
            _ => kind.allocatable.clone(),
        };
        let setup = setup.unwrap_or_default();
        allocatable.override_with(&setup.resources);
        // What it was bought for is there too, unless a real node has shown otherwise since.
        allocatable.raise_to(&kind.requests.iter().filter(|(name, _)| setup.teacher_of(name).is_none()).collect());
        let placement = placement_of(&labels).unwrap_or_default().to_owned();
        for (key, value) in &setup.late_labels {
            labels.entry(key.clone()).or_insert_with(|| if value == SAME_IN_ZONE { &placement } else { value }.clone());
        }
        labels.extend([keys::REGISTERED, keys::INITIALIZED].map(|key| (key.to_owned(), "true".to_owned())));
        let reservation = offering.and_then(|offering| Some(offering.reservation.as_ref()?.id.clone()));
        Forecast { labels, allocatable, setup, instance_type: instance_type.cloned(), reservation }
    }
}

/// Where a node could serve its GPUs either way, its claim shows which way its pods asked for.
fn intended_setup(kind: &Kind<'_>, mut setups: Vec<Setup>) -> Option<Setup> {
    let is_offered = |name: &str| setups.iter().any(|setup| setup.resources.get(name) > 0);
    let serves = |setup: &Setup| {
        kind.drivers.split_terminator(',').all(|driver| setup.slices.iter().any(|slice| slice.driver == driver))
            && kind.requests.iter().all(|(name, _)| setup.resources.get(name) > 0 || !is_offered(name))
    };
    let at = setups.iter().position(serves).unwrap_or(0);
    (at < setups.len()).then(|| setups.swap_remove(at))
}

fn candidates(kind: &Kind<'_>, types: &ClassTypes<'_>) -> Vec<Rc<InstanceType>> {
    match kind.requirements {
        Some(requirements) => types.meeting(requirements),
        None => kind.labels.get(keys::INSTANCE_TYPE).and_then(|name| types.named(name)).into_iter().collect(),
    }
}

/// The type that a claim got; or, before its launch, the type and offering that it will try first.
fn likely_purchase<'t>(
    kind: &Kind<'_>,
    types: &'t [Rc<InstanceType>],
) -> Option<(&'t Rc<InstanceType>, Option<&'t Offering>)> {
    let Some(requirements) = kind.requirements else {
        return types.first().map(|known| (known, None));
    };
    let admits = |labels: &dyn Labelled| {
        requirements.iter().all(|wanted| labels.label(&wanted.key).is_none_or(|value| wanted.admits(Some(value))))
    };
    let fits = |known: &InstanceType| {
        kind.requests.iter().all(|(name, amount)| is_optional(name) || amount <= known.allocatable.get(name))
    };
    (types.iter().filter(|known| admits(&known.labels) && fits(known)))
        .flat_map(|known| known.all_offerings().map(move |offering| (known, offering)))
        .filter(|(_, offering)| admits(&offering.labels()))
        .min_by_key(|(_, offering)| (!offering.available, offering.capacity_type, offering.price))
        .map(|(known, offering)| (known, Some(offering)))
}
