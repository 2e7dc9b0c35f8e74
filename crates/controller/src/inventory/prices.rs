//! The region's prices, and what stands in for those that cannot be read.

use std::{collections::BTreeMap, sync::Arc};

use tenon_catalog::{Catalog, PRICES_REGION, ZonalPrices};
use tenon_cloud::{CloudError, CloudResult};
use tenon_model::Price;
use tracing::warn;

use super::Inventory;

/// What AWS has told so far.
#[derive(Default)]
pub(super) struct Prices {
    on_demand: BTreeMap<String, Price>,
    spot: Option<Arc<ZonalPrices>>,
}

impl Prices {
    /// China's prices are in yuan and the built-in ones in dollars, so there the two are never mixed.
    fn apply_to(&self, catalog: &mut Catalog) {
        let is_in_yuan = catalog.region.starts_with("cn-");
        if is_in_yuan && self.on_demand.is_empty() {
            return;
        }
        let on_demand = Arc::make_mut(&mut catalog.on_demand_prices);
        if is_in_yuan {
            on_demand.clear();
        }
        on_demand.extend(self.on_demand.clone());
        catalog.spot_prices.clone_from(&self.spot);
    }
}

impl Inventory {
    pub(super) async fn read_list_prices(&self) -> CloudResult<()> {
        let read = self.cloud.on_demand_prices().await?;
        self.update_prices(|prices| prices.on_demand.extend(read));
        if let Some(gap) = self.lack_of_list_prices() {
            warn!("{}, so the list prices of {PRICES_REGION} stand in; a NodeOverlay can correct them", gap.message);
        }
        Ok(())
    }

    pub(super) async fn read_spot_prices(&self) -> CloudResult<()> {
        let read = self.cloud.spot_prices().await?;
        if !read.is_empty() {
            self.update_prices(|prices| prices.spot = Some(Arc::new(read)));
        }
        Ok(())
    }

    /// Set where another region's prices are in use, as in GovCloud or an isolated VPC.
    pub(super) fn lack_of_list_prices(&self) -> Option<CloudError> {
        let region = self.cloud.region();
        let is_lacking = region != PRICES_REGION && self.prices.lock().on_demand.is_empty();
        let message = format!("no price list of {region} is within reach");
        is_lacking.then(|| CloudError::invalid("GetProducts", "BuiltInPrices", message))
    }

    fn update_prices(&self, update: impl FnOnce(&mut Prices)) {
        let mut prices = self.prices.lock();
        update(&mut prices);
        self.change(|catalog| prices.apply_to(catalog));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_dollars_fill_gaps_but_are_never_mixed_with_yuan() {
        let [listed, spot, built_in] = [9.0, 3.0, 1.006].map(|amount| Some(Price::from_dollars(amount)));
        for (region, has_list, expected) in [
            ("eu-west-1", true, (listed, spot, true)),
            ("us-gov-west-1", false, (built_in, spot, true)),
            ("cn-north-1", true, (listed, spot, false)),
            ("cn-north-1", false, (built_in, built_in, true)),
        ] {
            let by_zone = [("z".to_owned(), spot.unwrap())].into();
            let prices = Prices {
                on_demand: listed
                    .filter(|_| has_list)
                    .map(|price| ("g5.xlarge".to_owned(), price))
                    .into_iter()
                    .collect(),
                spot: Some(Arc::new([("g5.xlarge".to_owned(), by_zone)].into())),
            };
            let mut catalog = Catalog { region: region.to_owned(), ..Catalog::builtin() };
            prices.apply_to(&mut catalog);
            let has_others = catalog.on_demand_price("g6.xlarge").is_some();
            let found = (catalog.on_demand_price("g5.xlarge"), catalog.spot_price("g5.xlarge", "z"), has_others);
            assert_eq!(found, expected, "{region}");
        }
    }
}
