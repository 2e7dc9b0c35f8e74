//! Instance types, where they are offered, and at what price.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use async_trait::async_trait;
use aws_sdk_ec2::{
    error::SdkError,
    types::{LocationType, SpotPrice},
};
use aws_sdk_pricing::types::{Filter, FilterType};
use serde_json::Value;
use tenon_catalog::{InstanceFacts, ZonalPrices};
use tenon_cloud::{CloudResult, Offers};
use tenon_model::Price;

use crate::{Aws, call::call, facts, tags::filter};

// These listings are large, so each page is reduced before the next is fetched.
#[async_trait]
impl Offers for Aws {
    fn region(&self) -> &str {
        &self.region
    }

    async fn instance_types(&self) -> CloudResult<Vec<InstanceFacts>> {
        let request = self.ec2.client.describe_instance_types().max_results(100);
        let pages = request.filters(filter("supported-virtualization-type", ["hvm"])).into_paginator().send();
        let mut types = Vec::new();
        let listing = self.ec2.pages("DescribeInstanceTypes", pages, |page| {
            types.extend(page.instance_types().iter().filter_map(facts::convert));
        });
        listing.await?;
        Ok(types)
    }

    async fn offered_zones(&self) -> CloudResult<BTreeMap<String, BTreeSet<String>>> {
        let request = self.ec2.client.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
        let mut zones: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        let listing = self.ec2.pages(
            "DescribeInstanceTypeOfferings",
            request.max_results(1000).into_paginator().send(),
            |page| {
                for offering in page.instance_type_offerings.unwrap_or_default() {
                    if let Some(instance_type) = offering.instance_type {
                        zones.entry(instance_type.as_str().to_owned()).or_default().extend(offering.location);
                    }
                }
            },
        );
        listing.await?;
        Ok(zones)
    }

    async fn shifted_zones(&self) -> CloudResult<Option<BTreeSet<String>>> {
        if self.settings.zonal_shift { self.read_shifts().await.map(Some) } else { Ok(None) }
    }

    async fn on_demand_prices(&self) -> CloudResult<BTreeMap<String, Price>> {
        if self.settings.isolated_vpc || self.region.starts_with("us-gov") || self.region.contains("-iso") {
            return Ok(BTreeMap::new());
        }
        // Bare metal is listed only as dedicated.
        let mut prices = self.list_prices("Dedicated", "Compute Instance (bare metal)").await?;
        prices.extend(self.list_prices("Shared", "Compute Instance").await?);
        Ok(prices)
    }

    async fn spot_prices(&self) -> CloudResult<ZonalPrices> {
        let request = self.ec2.client.describe_spot_price_history().start_time(SystemTime::now().into());
        let request = request.product_descriptions("Linux/UNIX").product_descriptions("Linux/UNIX (Amazon VPC)");
        let (pages, mut latest) = (request.max_results(1000).into_paginator().send(), LatestPrices::default());
        let listing = self.ec2.pages("DescribeSpotPriceHistory", pages, |page| {
            page.spot_price_history().iter().for_each(|record| latest.note(record));
        });
        listing.await?;
        Ok(latest.into())
    }
}

/// By type and zone. A pool can have several records, and EC2 promises no order.
#[derive(Default)]
struct LatestPrices(BTreeMap<(String, String), (i64, Price)>);

impl LatestPrices {
    fn note(&mut self, record: &SpotPrice) {
        let price = record.spot_price().and_then(positive_price);
        if let (Some(kind), Some(zone), Some(price)) = (record.instance_type(), record.availability_zone(), price) {
            let seen = (record.timestamp().map_or(0, |time| time.secs()), price);
            let known = self.0.entry((kind.as_str().to_owned(), zone.to_owned())).or_insert(seen);
            *known = seen.max(*known);
        }
    }
}

impl From<LatestPrices> for ZonalPrices {
    fn from(latest: LatestPrices) -> Self {
        let mut prices = Self::new();
        for ((kind, zone), (_, price)) in latest.0 {
            prices.entry(kind).or_default().insert(zone, price);
        }
        prices
    }
}

impl Aws {
    async fn list_prices(&self, tenancy: &str, product_family: &str) -> CloudResult<BTreeMap<String, Price>> {
        let terms = [
            ("regionCode", self.region.as_str()),
            ("serviceCode", "AmazonEC2"),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", tenancy),
            ("productFamily", product_family),
        ];
        let filters = terms
            .map(|(field, value)| Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build());
        let request = self.pricing.get_products().service_code("AmazonEC2").max_results(100);
        let mut pages = request.set_filters(Some(filters.into_iter().flatten().collect())).into_paginator().send();
        let listing = async {
            let mut prices = BTreeMap::new();
            while let Some(page) = pages.try_next().await? {
                prices.extend(page.price_list().iter().filter_map(|product| list_price(product)));
            }
            Ok::<_, SdkError<_>>(prices)
        };
        call("GetProducts", listing).await
    }
}

/// The price list is served from a few regions only.
pub(crate) fn price_list_region(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("ap") => "ap-south-1",
        Some("eu") => "eu-central-1",
        Some("cn") => "cn-northwest-1",
        _ => "us-east-1",
    }
}

fn list_price(product: &str) -> Option<(String, Price)> {
    let product: Value = serde_json::from_str(product).ok()?;
    let terms = product.pointer("/terms/OnDemand")?.as_object()?.values();
    let dimensions = terms.filter_map(|term| term.get("priceDimensions")?.as_object()).flat_map(|all| all.values());
    let mut amounts = dimensions.filter_map(|d| d.pointer("/pricePerUnit/USD").or(d.pointer("/pricePerUnit/CNY")));
    let price = amounts.find_map(|amount| positive_price(amount.as_str()?))?;
    Some((product.pointer("/product/attributes/instanceType")?.as_str()?.to_owned(), price))
}

/// A price of zero is a placeholder, and would win every plan.
fn positive_price(text: &str) -> Option<Price> {
    text.parse().ok().map(Price::from_dollars).filter(|price| *price > Price::ZERO)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn product(amount: &str) -> String {
        let term = json!({"priceDimensions": {"A.B.C": {"pricePerUnit": {"USD": amount}}}});
        json!({"product": {"attributes": {"instanceType": "g5.xlarge"}}, "terms": {"OnDemand": {"A.B": term}}})
            .to_string()
    }

    #[test]
    fn only_a_positive_list_price_counts() {
        assert_eq!(list_price(&product("1.0060000000")), Some(("g5.xlarge".into(), Price::from_micros(1_006_000))));
        for broken in [product("0.0000000000"), product("free"), "{".into(), "{}".into()] {
            assert_eq!(list_price(&broken), None, "{broken}");
        }
    }
}
