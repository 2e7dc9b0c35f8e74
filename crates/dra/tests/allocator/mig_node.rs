//! A p5.48xlarge under dynamic MIG, and claims that it cannot meet. The benchmark uses them too.

use std::sync::Arc;

use tenon_catalog::Catalog;
use tenon_catalog::devices::nvidia::Layout;
use tenon_model::device::{
    Alternative, ClaimSpec, Constraint, DeviceClass, DeviceRequest, DeviceState, GpuSetup, Partitioning, Relation,
    ResourceSliceTemplate,
};

pub(crate) fn state() -> DeviceState {
    let selectors =
        vec!["device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == 'mig'".to_owned()];
    let class = DeviceClass { name: "mig".to_owned(), created: None, selectors, extended_resource: None };
    DeviceState { classes: [(class.name.clone(), Arc::new(class))].into_iter().collect(), ..DeviceState::default() }
}

pub(crate) fn slice() -> ResourceSliceTemplate {
    let setup = GpuSetup { partitioning: Some(Partitioning::Dynamic), ..GpuSetup::default() };
    Layout::of(Catalog::builtin().facts("p5.48xlarge").unwrap(), &setup).unwrap().unwrap().slice()
}

/// Each request is a count and a pattern for the profile.
pub(crate) fn claim(requests: &[(u64, &str)], relation: Option<Relation>) -> ClaimSpec {
    let request = |(index, (count, profile)): (usize, &(u64, &str))| {
        let selectors = vec![format!("device.attributes['gpu.nvidia.com'].profile.matches('^{profile}$')")];
        DeviceRequest {
            name: format!("r{index}"),
            alternatives: vec![Alternative { selectors, ..Alternative::counted("mig", *count) }],
        }
    };
    let on_parent =
        |relation| Constraint { relation, attribute: "gpu.nvidia.com/parentUUID".to_owned(), requests: Vec::new() };
    ClaimSpec {
        requests: requests.iter().enumerate().map(request).collect(),
        constraints: relation.map(on_parent).into_iter().collect(),
    }
}

pub(crate) fn impossible_claims() -> Vec<(&'static str, ClaimSpec)> {
    vec![
        ("25 of 2g.20gb", claim(&[(25, "2g.20gb")], None)),
        ("9 with media engines", claim(&[(9, "1g.10gb.me")], None)),
        ("8 of 4g.40gb and 9 of 2g.20gb", claim(&[(8, "4g.40gb"), (9, "2g.20gb")], None)),
        ("23 of 1g.10gb, then 5 of 7g.80gb", claim(&[(23, "1g.10gb"), (5, "7g.80gb")], None)),
        ("25 of any profile, then 5 of 7g.80gb", claim(&[(25, ".*"), (5, "7g.80gb")], None)),
        (
            "15 of 3g.40gb, 3 of 1g.10gb and 1 of 2g.20gb",
            claim(&[(15, "3g.40gb"), (3, "1g.10gb"), (1, "2g.20gb")], None),
        ),
        ("17 requests for one 3g.40gb", claim(&[(1, "3g.40gb"); 17], None)),
        ("8 of any profile on one GPU", claim(&[(8, ".*")], Some(Relation::Match))),
        ("9 of any profile on different GPUs", claim(&[(9, ".*")], Some(Relation::Distinct))),
    ]
}
