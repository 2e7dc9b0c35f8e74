//! The price list.

use serde_json::{Value, json};

use super::account::{Account, REGION};
use super::wire::Reply;
use crate::Object;
use crate::hardware::{MACHINES, Machine};

const PAGE: usize = 100;

pub(super) fn get_products(account: &Account, request: &Value) -> Reply {
    let products = MACHINES.iter().filter_map(|machine| Some(product(machine, account.on_demand_price(machine)?)));
    let matching: Vec<_> = products.filter(|product| passes(product, request.items("/Filters"))).collect();
    let start: usize = request.text("/NextToken").parse().unwrap_or(0);
    let page: Vec<_> = matching.iter().skip(start).take(PAGE).map(Value::to_string).collect();
    let next = (start + PAGE < matching.len()).then(|| (start + PAGE).to_string());
    Ok(json!({"FormatVersion": "aws_v1", "PriceList": page, "NextToken": next}))
}

fn passes(product: &Value, filters: &[Value]) -> bool {
    let attributes = product["product"]["attributes"].as_object().into_iter().flatten();
    let fields: Vec<_> = attributes.map(|(key, value)| (key.as_str(), value)).collect();
    filters.iter().all(|filter| match filter.text("/Field") {
        "productFamily" => product["product"]["productFamily"] == filter["Value"],
        field => fields.iter().any(|(key, value)| key.eq_ignore_ascii_case(field) && **value == filter["Value"]),
    })
}

fn product(machine: &Machine, price: f64) -> Value {
    let (family, tenancy) = match machine.name.ends_with(".metal") {
        true => ("Compute Instance (bare metal)", "Dedicated"),
        false => ("Compute Instance", "Shared"),
    };
    let dimension = json!({"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}});
    json!({
        "product": {
            "productFamily": family,
            "attributes": {
                "instanceType": machine.name, "regionCode": REGION, "servicecode": "AmazonEC2", "tenancy": tenancy,
                "operatingSystem": "Linux", "preInstalledSw": "NA", "capacitystatus": "Used", "marketoption": "OnDemand",
            },
        },
        "terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": {"SKU.TERM.RATE": dimension}}}},
    })
}
