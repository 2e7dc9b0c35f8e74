//! NodeOverlays: corrections to the price and capacity of instance types.

use tenon_api as api;

use crate::{Invalid, Price, Requirements, Resources, meta::name_of, node_pool::requirements};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeOverlay {
    pub name: String,
    pub requirements: Requirements,
    pub price: Option<PriceChange>,
    pub capacity: Resources,
    pub weight: i32,
    pub object: api::NodeOverlay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriceChange {
    To(f64),
    ByDollars(f64),
    ByPercent(f64),
}

impl PriceChange {
    pub fn apply(self, price: Price) -> Price {
        match self {
            Self::To(dollars) => Price::from_dollars(dollars),
            Self::ByDollars(dollars) => Price::from_dollars(price.dollars() + dollars),
            Self::ByPercent(percent) => price.times(1.0 + percent / 100.0),
        }
    }
}

impl TryFrom<&api::NodeOverlay> for NodeOverlay {
    type Error = Invalid;

    fn try_from(overlay: &api::NodeOverlay) -> Result<Self, Invalid> {
        let spec = &overlay.spec;
        let number = |field: &str, text: &str| {
            let number = text.parse().ok().filter(|number: &f64| number.is_finite());
            number.ok_or_else(|| Invalid::new(field, format_args!("{text:?} is not a number")))
        };
        let price = match (&spec.price, &spec.price_adjustment) {
            (Some(price), _) => Some(PriceChange::To(number("spec.price", price)?)),
            (None, Some(change)) => Some(match change.strip_suffix('%') {
                Some(percent) => PriceChange::ByPercent(number("spec.priceAdjustment", percent)?),
                None => PriceChange::ByDollars(number("spec.priceAdjustment", change)?),
            }),
            (None, None) => None,
        };
        let mut object = overlay.clone();
        object.metadata.managed_fields = None;
        Ok(Self {
            name: name_of(&overlay.metadata),
            requirements: requirements(&spec.requirements).map_err(|fault| fault.within("spec"))?,
            price,
            capacity: Resources::from_api("spec.capacity", Some(&spec.capacity))?,
            weight: spec.weight.unwrap_or(0),
            object,
        })
    }
}
