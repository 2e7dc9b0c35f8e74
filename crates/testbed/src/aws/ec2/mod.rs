//! EC2's actions.

mod fleet;
mod instances;
mod interfaces;
mod resources;
mod templates;
mod types;

use serde_json::{Value, json};

use super::account::Account;
use super::wire::{Refusal, Reply};

pub(super) fn call(account: &mut Account, action: &str, request: &Value) -> Reply {
    if account.empty_first_pages && request.get("MaxResults").is_some() && request.get("NextToken").is_none() {
        return Ok(json!({"nextToken": "0"}));
    }
    if matches!(action, "DescribeInstances" | "TerminateInstances") {
        instances::check_zones(account, request)?;
    }
    match action {
        "DescribeInstanceTypes" => types::describe(account, request),
        "DescribeInstanceTypeOfferings" => types::offerings(request),
        "DescribeSpotPriceHistory" => types::spot_prices(account, request),
        "DescribeImages" => account.images.describe(request),
        "DescribeSubnets" => resources::subnets(account, request),
        "DescribeSecurityGroups" => resources::security_groups(account, request),
        "DescribePlacementGroups" => resources::placement_groups(account, request),
        "DescribeCapacityReservations" => resources::reservations(account, request),
        "CreateLaunchTemplate" => templates::create(account, request),
        "DescribeLaunchTemplates" => templates::describe(account, request),
        "DeleteLaunchTemplate" => templates::delete(account, request),
        "CreateFleet" => fleet::create(account, request),
        "DescribeInstances" => instances::describe(account, request),
        "DescribeInstanceStatus" => instances::status(account, request),
        "CreateTags" => instances::tag(account, request),
        "RebootInstances" => instances::reboot(account, request),
        "TerminateInstances" => instances::terminate(account, request),
        _ => Err(Refusal::new("InvalidAction", format!("{action} is not simulated"))),
    }
}

/// A dry run checks what can be told from the request and the account's rules, and not whether there is capacity.
pub(super) fn dry_run(account: &Account, action: &str, request: &Value) -> Reply {
    match action {
        "CreateFleet" => fleet::check_request(account, request)?,
        "RunInstances" => fleet::check_run(account, request)?,
        _ => {}
    }
    Err(Refusal::new("DryRunOperation", "It would have succeeded."))
}
