//! Which GPUs and EFAs share a PCIe root. The grouping is a property of the machine; the roots' names are not known.

use tenon_model::device::{Attribute, UnknownKind};

use crate::InstanceFacts;

pub(super) const ROOT: &str = "resource.kubernetes.io/pcieRoot";

enum Wiring {
    OneRoot,
    /// So many GPUs on each root, and the EFAs spread evenly over those roots.
    Shared(u32),
    /// So many GPUs on each root, and no EFA among them.
    Apart(u32),
}

fn wiring(facts: &InstanceFacts) -> Wiring {
    match facts.family() {
        "g4dn" if facts.is_metal() => Wiring::Apart(2),
        "g4dn" | "g5" | "g5g" | "p3dn" => Wiring::OneRoot,
        "p5" | "p5e" | "p6-b300" => Wiring::Shared(1),
        "p4d" | "p4de" | "p5en" | "p6-b200" => Wiring::Shared(2),
        // The g6 families, and whatever is unconfirmed: no node is bought in the hope that two devices share a root.
        _ => Wiring::Apart(1),
    }
}

fn root(name: &str, index: u32) -> Attribute {
    Attribute::unknown(format!("{name}-{index}"), UnknownKind::String)
}

pub(super) fn gpu_root(facts: &InstanceFacts, gpu: u32) -> Attribute {
    match wiring(facts) {
        Wiring::OneRoot => root("root", 0),
        Wiring::Shared(gpus) | Wiring::Apart(gpus) => root("root", gpu / gpus),
    }
}

pub(super) fn efa_root(facts: &InstanceFacts, efa: u32) -> Attribute {
    match wiring(facts) {
        Wiring::OneRoot => root("root", 0),
        Wiring::Shared(each) => {
            let roots = facts.gpus.as_ref().map_or(1, |gpus| gpus.count.div_ceil(each).max(1));
            root("root", efa / facts.network.efas.div_ceil(roots).max(1))
        }
        Wiring::Apart(_) => root("efa-root", efa),
    }
}
