//! How many EBS volumes a node's pods can have attached.
//!
//! The figures are EC2's limits as the EBS CSI driver lists them. Where the number of local disks is not known, it is
//! estimated from the size, and a real node's CSINode corrects it.

use crate::{InstanceFacts, labels};

/// What the EBS CSI driver will report: the type's limit, less the node's own volumes.
pub(crate) fn ebs_limit(facts: &InstanceFacts, own_volumes: usize) -> i64 {
    (of_type(facts) - own_volumes.max(1) as i64).max(1)
}

fn of_type(facts: &InstanceFacts) -> i64 {
    let family = facts.family();
    match facts.name.as_str() {
        _ if facts.hypervisor == "xen" => 39,
        "g5.48xlarge" => 9,
        "p3dn.24xlarge" => 17,
        "trn1.32xlarge" | "trn1n.32xlarge" | "inf2.24xlarge" | "inf2.48xlarge" | "dl1.24xlarge" => 28,
        _ if family.starts_with("p4d") => 28,
        _ if family.starts_with("hpc7") => 27,
        _ if has_own_limit(facts) => by_size(facts),
        _ if facts.is_metal() => 31,
        // Accelerators and local disks take slots of the same limit.
        _ => (27 - accelerators(facts) - local_disks(facts)).max(3),
    }
}

/// Newer types have a limit for EBS alone, which grows with their size.
fn has_own_limit(facts: &InstanceFacts) -> bool {
    let (family, category) = (facts.family(), labels::category(&facts.name));
    let generation: u32 = labels::generation(family).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    match category {
        "f" | "trn" => generation >= 2,
        "p" => generation >= 5,
        "g" | "gr" => generation >= 6,
        _ => generation >= 7 && !family.contains("7g"),
    }
}

fn by_size(facts: &InstanceFacts) -> i64 {
    let size = facts.size().trim_start_matches("metal-");
    let multiple: u32 = size.split('x').next().and_then(|digits| digits.parse().ok()).unwrap_or(1);
    let is_capped = ["p", "trn"].contains(&labels::category(&facts.name)) || facts.family().ends_with("gn");
    match (facts.is_metal(), multiple) {
        (true, ..=24) => 39,
        (true, _) => 79,
        (false, ..=12) => 32,
        (false, ..=18) => 48,
        (false, _) if is_capped || multiple <= 24 => 64,
        (false, ..=32) => 88,
        (false, _) => 128,
    }
}

fn accelerators(facts: &InstanceFacts) -> i64 {
    facts
        .gpus
        .as_ref()
        .map(|gpus| gpus.count)
        .or(facts.accelerators.as_ref().map(|chips| chips.count))
        .unwrap_or(0)
        .into()
}

fn local_disks(facts: &InstanceFacts) -> i64 {
    let disks_of = |gb: u32| i64::from(facts.local_storage_gb.div_ceil(gb));
    match facts.family() {
        _ if facts.local_storage_gb == 0 => 0,
        "d3" => disks_of(2_000),
        "d3en" => disks_of(14_000),
        "i3en" | "im4gn" | "is4gen" => disks_of(7_500),
        _ if facts.is_accelerated() || facts.family().starts_with('i') => disks_of(3_800),
        _ if facts.vcpus <= 8 => 1,
        _ if facts.vcpus <= 48 => 2,
        _ => 4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Catalog;

    #[test]
    fn each_kind_of_limit_matches_the_drivers_figure() {
        let catalog = Catalog::builtin();
        for (name, limit) in [
            ("m6i.xlarge", 27),
            ("m7g.large", 27),
            ("m6i.metal", 31),
            ("m5d.24xlarge", 23),
            ("i4i.32xlarge", 19),
            ("d3.8xlarge", 3),
            ("c4.large", 39),
            ("g4dn.12xlarge", 22),
            ("g5.xlarge", 25),
            ("g6.xlarge", 32),
            ("m7i.16xlarge", 48),
            ("m7a.32xlarge", 88),
            ("g6e.48xlarge", 128),
            ("m7i.metal-24xl", 39),
            ("p4d.24xlarge", 28),
            ("p5.48xlarge", 64),
        ] {
            assert_eq!(of_type(catalog.facts(name).unwrap()), limit, "{name}");
        }
    }
}
