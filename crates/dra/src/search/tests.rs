use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::prelude::*;
use tenon_model::device::{
    Alternative, Attribute, ClaimSpec, Constraint, Device, DeviceClass, DeviceRequest, DeviceState, Relation,
    ResourceSliceTemplate,
};
use tenon_model::{Labels, Quantity};

use super::*;
use crate::cel::Selectors;
use crate::problem::fit;
use crate::{Allocator, SharedUsage};

fn amounts(name: &str, amount: i64) -> BTreeMap<String, Quantity> {
    [(name.to_owned(), Quantity::from_units(amount))].into()
}

fn template() -> impl Strategy<Value = ResourceSliceTemplate> {
    let device = (0..3_i64, 0..3_i64, prop::option::of((0..2, 1..4_i64)), prop::bool::weighted(0.2));
    prop::collection::vec(device, 1..9).prop_map(|devices| {
        let devices = devices.into_iter().enumerate().map(|(index, (kind, root, draws, shared))| Device {
            name: format!("d{index}"),
            attributes: [("kind".to_owned(), Attribute::Int(kind)), ("root".to_owned(), Attribute::Int(root))].into(),
            capacity: [("size".to_owned(), Quantity::from_units(4).into())].into(),
            consumes_counters: draws
                .map(|(set, amount)| (format!("s{set}"), amounts("c", amount)))
                .into_iter()
                .collect(),
            allow_multiple_allocations: shared,
            ..Device::default()
        });
        let shared_counters = ["s0", "s1"].map(|set| (set.to_owned(), amounts("c", 4))).into();
        ResourceSliceTemplate { shared_counters, ..ResourceSliceTemplate::new("d.test", devices) }
    })
}

fn claim() -> impl Strategy<Value = ClaimSpec> {
    let alternative =
        (0..5_i64, 1..3_u64, 1..5_i64, prop::bool::weighted(0.1)).prop_map(|(unwanted, count, size, admin_access)| {
            let selectors = vec![format!("device.attributes['d.test'].kind != {unwanted}")];
            Alternative {
                selectors,
                capacity: amounts("size", size),
                admin_access,
                ..Alternative::counted("any", count)
            }
        });
    let constraint =
        (any::<bool>(), prop::sample::subsequence(vec!["r0", "r1", "r2"], 0..3)).prop_map(|(matching, requests)| {
            Constraint {
                relation: if matching { Relation::Match } else { Relation::Distinct },
                attribute: "d.test/root".to_owned(),
                requests: requests.into_iter().map(str::to_owned).collect(),
            }
        });
    (prop::collection::vec(prop::collection::vec(alternative, 1..3), 1..4), prop::collection::vec(constraint, 0..2))
        .prop_map(|(requests, constraints)| {
            let named = requests
                .into_iter()
                .enumerate()
                .map(|(index, alternatives)| DeviceRequest { name: format!("r{index}"), alternatives });
            ClaimSpec { requests: named.collect(), constraints }
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..ProptestConfig::default() })]

    #[test]
    fn counting_groups_agrees_with_trying_everything(template in template(), claims in prop::collection::vec(claim(), 1..3)) {
        let mut state = DeviceState::default();
        let class = DeviceClass { name: "any".into(), created: None, selectors: Vec::new(), extended_resource: None };
        state.classes.insert(class.name.clone(), Arc::new(class));
        let node = Allocator::new(&state).predicted(&[template], &Labels::new());
        let claims: Vec<_> = claims.iter().collect();
        let problem = Problem::new(&node.view, node.room(&SharedUsage::default()), &claims, &state, &mut Selectors::default()).unwrap();

        let unlimited = || Steps { left: usize::MAX };
        let expected = in_order::solve(&problem, false, unlimited()).ok().unwrap().unwrap();
        let found = by_groups::solve(&problem, &mut unlimited()).ok().unwrap();
        prop_assert_eq!(found.is_some(), expected.is_some());

        let (mut room, mut matched) = (problem.room.clone(), BTreeMap::new());
        for (request, (choice, devices)) in problem.requests.iter().zip(found.unwrap_or_default()) {
            prop_assert_eq!(devices.len(), request.wants[choice].need);
            for device in devices {
                prop_assert!(device.fits(&room) && fit(&device.distinct, &room));
                device.take(&mut room);
                for (constraint, values) in &device.matches {
                    prop_assert_eq!(*matched.entry(*constraint).or_insert(values), values);
                }
            }
        }
    }
}
