//! FleetLimits, with their selector and amounts parsed.

use tenon_api as api;

use crate::{Invalid, Labels, NodePool, Price, Requirements, Resources, meta::name_of};

#[derive(Clone, Debug, PartialEq)]
pub struct FleetLimit {
    pub name: String,
    selector: Requirements,
    pub limits: Resources,
    pub price: Option<Price>,
    pub object: api::FleetLimit,
}

impl FleetLimit {
    /// A pool that has been deleted counts as one without labels, for as long as its nodes run.
    pub fn selects(&self, pool: Option<&NodePool>) -> bool {
        let labels = pool.and_then(|pool| pool.object.metadata.labels.as_ref());
        self.selector.matches(labels.unwrap_or(&Labels::new()))
    }
}

impl TryFrom<&api::FleetLimit> for FleetLimit {
    type Error = Invalid;

    fn try_from(limit: &api::FleetLimit) -> Result<Self, Invalid> {
        let spec = &limit.spec;
        let price = |text: &str| {
            let dollars = text.parse().ok().filter(|dollars: &f64| *dollars >= 0.0);
            dollars.map(Price::from_dollars).ok_or_else(|| Invalid::new("spec.pricePerHour", "must be in dollars"))
        };
        let mut object = limit.clone();
        object.metadata.managed_fields = None;
        Ok(Self {
            name: name_of(&limit.metadata),
            selector: Requirements::from_selector("spec.nodePoolSelector", spec.node_pool_selector.as_ref())?
                .unwrap_or_default(),
            limits: Resources::from_api("spec.limits", Some(&spec.limits))?,
            price: spec.price_per_hour.as_deref().map(price).transpose()?,
            object,
        })
    }
}
