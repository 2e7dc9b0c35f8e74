//! Which network interfaces an instance is launched with.

use serde::Serialize;
use tenon_api::ec2nodeclass::{EC2NodeClassSpec, InterfaceType};
use tenon_catalog::Network;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Interface {
    pub(crate) card: i32,
    pub(crate) device: i32,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum Kind {
    Plain,
    /// An EFA that carries IP traffic too.
    Efa,
    EfaOnly,
}

impl Kind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Plain => "interface",
            Self::Efa => "efa",
            Self::EfaOnly => "efa-only",
        }
    }
}

const PRIMARY: Interface = Interface { card: 0, device: 0, kind: Kind::Plain };

impl Interface {
    pub(crate) fn is_primary(self) -> bool {
        (self.card, self.device) == (PRIMARY.card, PRIMARY.device)
    }

    /// Its card and type, as a request names them. A lone plain interface names neither, and so gets EC2's defaults.
    pub(crate) fn card_and_type(self, all: &[Self]) -> (Option<i32>, Option<String>) {
        (all != [PRIMARY]).then(|| (self.card, self.kind.as_str().to_owned())).unzip()
    }
}

/// Those that the class lists. Otherwise the primary interface and, if `efa` is set, as many EFAs as the type takes.
pub(crate) fn of(class: &EC2NodeClassSpec, efa: bool, network: &Network) -> Vec<Interface> {
    if !class.network_interfaces.is_empty() {
        let listed = class.network_interfaces.iter().map(|listed| {
            let kind = if listed.interface_type == InterfaceType::EfaOnly { Kind::EfaOnly } else { Kind::Plain };
            Interface { card: listed.network_card_index, device: listed.device_index, kind }
        });
        return listed.collect();
    }
    let efas = (0..network.cards).filter_map(|index| efa_on(network, index));
    let mut interfaces: Vec<_> = efas.take(if efa { network.efas as usize } else { 0 }).collect();
    if !interfaces.first().is_some_and(|first| first.is_primary()) {
        interfaces.insert(0, PRIMARY);
    }
    interfaces
}

/// The EFA that one card takes, if it takes any.
fn efa_on(network: &Network, index: u32) -> Option<Interface> {
    let takes = network.card(index)?;
    let (kind, device) = match (index, takes.efa, takes.efa_only) {
        (0, true, _) => (Kind::Efa, 0),
        // Further cards have their IP interface at device 1, if they have room for two.
        (_, true, _) => (Kind::Efa, u32::from(takes.interfaces > 1)),
        // The primary interface needs an address, so this goes beside it.
        (0, false, true) => (Kind::EfaOnly, 1),
        (_, false, true) => (Kind::EfaOnly, 0),
        (_, false, false) => return None,
    };
    (device < takes.interfaces).then_some(Interface {
        card: index.try_into().ok()?,
        device: device.try_into().ok()?,
        kind,
    })
}

#[cfg(test)]
mod tests {
    use tenon_catalog::{Catalog, NetworkCard};

    use super::*;

    fn layout(network: &Network, efa: bool) -> String {
        let all = of(&EC2NodeClassSpec::default(), efa, network).into_iter();
        all.map(|it| format!("{}.{} {}", it.card, it.device, it.kind.as_str())).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn efas_go_one_to_a_card_and_only_when_asked_for() {
        let catalog = Catalog::builtin();
        let of_type = |name, efa| layout(&catalog.facts(name).unwrap().network, efa);
        assert_eq!(of_type("p4d.24xlarge", true), "0.0 efa, 1.1 efa, 2.1 efa, 3.1 efa");
        assert_eq!(of_type("p4d.24xlarge", false), "0.0 interface");
        assert_eq!(of_type("m5.large", true), "0.0 interface");
        assert_eq!(of_type("hpc6id.32xlarge", true), "0.0 efa, 1.0 efa", "each card takes one interface");
        let b300 = of_type("p6-b300.48xlarge", true);
        assert!(b300.starts_with("0.0 interface, 1.1 efa") && b300.ends_with("16.1 efa"), "{b300}");
    }

    #[test]
    fn each_card_gets_what_ec2_says_that_it_takes() {
        let plain = NetworkCard { interfaces: 4, plain: true, efa: false, efa_only: false };
        let both = NetworkCard { efa: true, efa_only: true, ..plain };
        let only = NetworkCard { plain: false, efa_only: true, ..plain };
        let beside = NetworkCard { efa_only: true, ..plain };
        for (cards, efas, expected) in [
            (vec![plain, only, both, only], 3, "0.0 interface, 1.0 efa-only, 2.1 efa, 3.0 efa-only"),
            (vec![both, plain, NetworkCard { interfaces: 1, ..both }], 2, "0.0 efa, 2.0 efa"),
            (vec![beside, only], 2, "0.0 interface, 0.1 efa-only, 1.0 efa-only"),
            (vec![NetworkCard { interfaces: 1, ..beside }, only], 1, "0.0 interface, 1.0 efa-only"),
            (vec![both, both, both], 2, "0.0 efa, 1.1 efa"),
        ] {
            let network = Network { cards: cards.len() as u32, efas, reported_cards: cards, ..Network::default() };
            assert_eq!(layout(&network, true), expected);
        }
    }
}
