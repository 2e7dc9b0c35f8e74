//! Whether one alternative of a request accepts one device, whatever else is allocated.

use std::sync::Arc;

use tenon_model::Quantity;
use tenon_model::device::{Alternative, Capacity, DeviceState, DeviceTaint};

use crate::cel::{Selector, Selectors, Verdict};
use crate::node::Sighting;
use crate::pool::{Charge, Slot};
use crate::refusal::Refusal;

pub(crate) struct Filter<'a> {
    pub(crate) alternative: &'a Alternative,
    /// The class's, then the request's.
    pub(crate) selectors: Vec<Selector>,
    of_class: usize,
}

pub(crate) enum Assessment<'a> {
    OtherClass,
    Unselected {
        selector: Selector,
        particular: Option<Arc<str>>,
    },
    Error(Refusal),
    /// The device lacks this capacity, or no valid amount of it is large enough.
    TooSmall(&'a str),
    Accepted {
        /// The unknown attribute that a selector turns on.
        doubt: Option<Arc<str>>,
        /// What the request would take of a shared device's capacities.
        consumed: Vec<Charge>,
    },
}

impl<'a> Filter<'a> {
    pub(crate) fn new(alternative: &'a Alternative, state: &DeviceState, cel: &mut Selectors) -> Result<Self, Refusal> {
        let missing = || Refusal::MissingClass { class: alternative.class.clone() };
        let class = state.classes.get(&alternative.class).ok_or_else(missing)?;
        let selectors = class.selectors.iter().chain(&alternative.selectors).map(|text| cel.compile(text)).collect();
        Ok(Self { alternative, selectors, of_class: class.selectors.len() })
    }

    pub(crate) fn assess(&self, seen: Sighting, cel: &mut Selectors) -> Assessment<'a> {
        let mut doubt = None;
        for (index, &selector) in self.selectors.iter().enumerate() {
            match cel.judge(selector, &seen.pool.driver, &seen.slot.device) {
                Verdict::Yes => {}
                Verdict::Depends(attribute) => doubt = doubt.or(Some(attribute)),
                Verdict::No | Verdict::NotThatOne(_) if index < self.of_class => return Assessment::OtherClass,
                Verdict::No => return Assessment::Unselected { selector, particular: None },
                Verdict::NotThatOne(name) => return Assessment::Unselected { selector, particular: Some(name) },
                Verdict::Error(cause) => {
                    let device = format!("{}/{}", seen.pool.driver, seen.slot.device.name);
                    return Assessment::Error(Refusal::SelectorFailed {
                        selector: cel.excerpt(selector),
                        device,
                        cause,
                    });
                }
            }
        }
        match self.consumption(seen) {
            Ok(consumed) => Assessment::Accepted { doubt, consumed },
            Err(capacity) => Assessment::TooSmall(capacity),
        }
    }

    fn consumption(&self, seen: Sighting) -> Result<Vec<Charge>, &'a str> {
        let (device, requested) = (&seen.slot.device, &self.alternative.capacity);
        for (name, amount) in requested {
            let enough = |capacity| rounded(*amount, capacity).is_some_and(|taken| taken <= capacity.value);
            if !device.capacity.get(name).is_some_and(enough) {
                return Err(name);
            }
        }
        // Every capacity of a shared device is charged, asked for or not.
        let shared = device.capacity.iter().filter(|_| device.allow_multiple_allocations);
        let charges = shared.zip(seen.first_cell + seen.slot.first_capacity..).map(|((name, capacity), cell)| {
            let default = capacity.request_policy.as_ref().and_then(|policy| policy.default);
            let amount = requested.get(name).map_or(default, |amount| rounded(*amount, capacity));
            Charge { cell, amount: amount.unwrap_or(capacity.value).nanos() }
        });
        Ok(charges.collect())
    }

    pub(crate) fn untolerated<'s>(&self, slot: &'s Slot) -> Option<&'s (DeviceTaint, Option<String>)> {
        let tolerations = &self.alternative.tolerations;
        slot.taints.iter().find(|(taint, _)| !tolerations.iter().any(|toleration| toleration.tolerates(taint)))
    }
}

/// The least amount that the capacity's policy allows and that covers the request.
fn rounded(requested: Quantity, capacity: &Capacity) -> Option<Quantity> {
    let Some(policy) = &capacity.request_policy else { return Some(requested) };
    if !policy.valid_values.is_empty() {
        return policy.valid_values.iter().copied().find(|valid| *valid >= requested);
    }
    let min = policy.min.unwrap_or_default();
    let above = (requested.max(min) - min).nanos().unsigned_abs();
    let step = policy.step.map_or(1, |step| step.nanos().unsigned_abs().max(1));
    let amount = min + Quantity::from_nanos(above.next_multiple_of(step).cast_signed());
    policy.max.is_none_or(|max| amount <= max).then_some(amount)
}
