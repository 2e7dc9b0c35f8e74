//! Network cards, and EC2's rules for the interfaces of a launch.

use serde_json::Value;

use crate::Object;
use crate::aws::account::{Account, NetworkCard, Subnet};
use crate::aws::wire::{Refusal, require};
use crate::hardware::Machine;

const INVALID: &str = "InvalidParameterValue";

pub(super) fn cards(account: &Account, machine: &Machine) -> Vec<NetworkCard> {
    let types = if machine.efas > 0 { vec!["interface", "efa", "efa-only"] } else { vec!["interface"] };
    let usual = || vec![NetworkCard { interfaces: machine.interfaces_per_card, types }; machine.network_cards as usize];
    account.network_cards.get(machine.name).cloned().unwrap_or_else(usual)
}

/// An interface's card and device.
pub(super) fn position(interface: &Value) -> [usize; 2] {
    ["/NetworkCardIndex", "/DeviceIndex"].map(|field| interface.text(field).parse().unwrap_or(0))
}

pub(super) fn check(account: &Account, machine: &Machine, subnet: &Subnet, all: &[Value]) -> Result<(), Refusal> {
    let cards = cards(account, machine);
    for interface in all {
        let ([index, device], kind) = (position(interface), interface["InterfaceType"].as_str().unwrap_or("interface"));
        let card =
            cards.get(index).ok_or_else(|| Refusal::new(INVALID, "The instance type has no such network card."))?;
        require(card.types.contains(&kind), INVALID, format!("Network card {index} does not support {kind}."))?;
        require((device as u64) < card.interfaces, INVALID, format!("Network card {index} has no device {device}."))?;
        let has = |field: &str| interface.get(field).is_some();
        let has_ipv6 = has("Ipv6PrefixCount") || has("Ipv6AddressCount");
        let needs_address = has_ipv6 || has("Ipv4PrefixCount") || [index, device] == [0, 0];
        require(kind != "efa-only" || !needs_address, INVALID, "An EFA-only interface takes no address.")?;
        require(!has_ipv6 || account.ipv6 || subnet.is_ipv6_only, INVALID, "The subnet has no IPv6 CIDR block.")?;
    }
    let efas = all.iter().filter(|it| it.text("/InterfaceType").starts_with("efa")).count();
    require(efas as u64 <= machine.efas, INVALID, "The instance type does not support that many EFAs.")
}
