//! What the differential test cannot show: predicted devices, usage over several pods, and the words of a refusal.

#![allow(clippy::unwrap_used, clippy::result_large_err)]

mod mig_node;

use tenon_dra::{Allocation, Allocator, NodeDevices, Refusal, SharedUsage};
use tenon_model::device::{ClaimSpec, DeviceState, Relation};
use tenon_model::{Labels, ObjectKey, Resources};

const HEADER: &str = "apiVersion: resource.k8s.io/v1\nkind:";

/// A class `any`, a slice with this reach and these devices, a claim `default/c` with these requests, and the rest.
fn cluster(reach: &str, devices: &str, requests: &str, rest: &str) -> DeviceState {
    let text = format!(
        "{HEADER} DeviceClass\nmetadata: {{name: any}}\nspec: {{extendedResourceName: d.test/device}}\n---
{HEADER} ResourceSlice\nmetadata: {{name: s}}
spec: {{driver: d.test, {reach}, pool: {{name: p, generation: 1, resourceSliceCount: 1}}, devices: [{devices}]}}\n---
{HEADER} ResourceClaim\nmetadata: {{name: c}}\nspec: {{devices: {{requests: [{requests}]}}}}\n---\n{rest}"
    );
    tenon_manifest::from_str(&text).unwrap().snapshot.devices
}

fn one(fields: &str) -> String {
    format!("{{name: r, exactly: {{deviceClassName: any, {fields}}}}}")
}

fn spec(state: &DeviceState) -> &ClaimSpec {
    &state.claims[&ObjectKey::new("default", "c")].spec
}

fn allocate(state: &DeviceState) -> Result<Allocation, Refusal> {
    let allocator = Allocator::new(state);
    allocator.allocate(&allocator.published("node", &Labels::new()), &SharedUsage::default(), &[spec(state)])
}

/// How many pods with this claim fit, one after the other.
fn fill(allocator: &Allocator, node: &mut NodeDevices, shared: &mut SharedUsage, claim: &ClaimSpec) -> usize {
    let next = || allocator.allocate(node, shared, &[claim]).ok().map(|allocation| allocation.commit(node, shared));
    std::iter::from_fn(next).take(100).count()
}

#[test]
fn a_refusal_names_the_one_thing_in_the_way() {
    let devices = "{name: a, capacity: {memory: {value: 8Gi}}, taints: [{key: k, effect: NoSchedule}]}, {name: b, capacity: {memory: {value: 4Gi}}}";
    for (fields, reason, message) in [
        ("count: 3", "InsufficientDevices", "request r needs 3 devices, and only 2 can serve it"),
        ("count: 2", "UntoleratedDeviceTaint", "request r does not tolerate the device taint k:NoSchedule"),
        ("count: 33", "InvalidClaim", "a claim needs 33 devices, and a claim can hold at most 32"),
        (
            "capacity: {requests: {memory: 9Gi}}",
            "NoMatchingDevice",
            "request r needs 9Gi of memory, and the most that a device gives is 8Gi",
        ),
        (
            "selectors: [{cel: {expression: 'false'}}]",
            "NoMatchingDevice",
            "request r finds 2 devices of class any, and none passes `false`",
        ),
        (
            "selectors: [{cel: {expression: 'device.attributes[\"d.test\"].x'}}]",
            "DeviceSelectorError",
            "the selector `device.attributes[\"d.test\"].x` fails on device d.test/a: no such key: x",
        ),
    ] {
        let refusal = allocate(&cluster("nodeName: node", devices, &one(fields), "")).unwrap_err();
        assert_eq!((refusal.reason(), refusal.to_string().as_str()), (reason, message));
    }
}

#[test]
fn only_taints_that_block_count() {
    for (effect, fits) in [("None", true), ("SomethingNew", true), ("NoSchedule", false), ("NoExecute", false)] {
        let device = format!("{{name: a, taints: [{{key: k, effect: {effect}}}]}}");
        assert_eq!(allocate(&cluster("nodeName: node", &device, &one(""), "")).is_ok(), fits, "{effect}");
    }
}

#[test]
fn a_faulty_pool_is_skipped_and_makes_all_an_error() {
    let twin = format!(
        "{HEADER} ResourceSlice\nmetadata: {{name: t}}
spec: {{driver: d.test, nodeName: node, pool: {{name: p, generation: 1, resourceSliceCount: 1}}, devices: [{{name: b}}]}}"
    );
    let unknown_counter = "{name: a, consumesCounters: [{counterSet: s, counters: {c: {value: '1'}}}]}";
    for (devices, rest, defect) in [("{name: a}", twin.as_str(), "is incomplete"), (unknown_counter, "", "is invalid")]
    {
        for (fields, is_error) in [("count: 1", false), ("allocationMode: All", true)] {
            let refusal = allocate(&cluster("nodeName: node", devices, &one(fields), rest)).unwrap_err();
            assert!(refusal.is_error() == is_error && refusal.to_string().contains(defect), "{refusal}");
        }
    }
}

#[test]
fn a_selector_fails_even_on_a_device_of_the_slice_that_serves_another_node() {
    let devices = "{name: a, nodeName: other}, {name: b, nodeName: node, attributes: {x: {bool: true}}}";
    let outcome = |fields| allocate(&cluster("perDeviceNodeSelection: true", devices, &one(fields), ""));
    assert_eq!(outcome("count: 1").unwrap().devices[0].device.name, "b");
    assert!(outcome("selectors: [{cel: {expression: 'device.attributes[\"d.test\"].x'}}]").unwrap_err().is_error());
}

#[test]
fn one_overdrawn_counter_stops_every_partition_of_the_pool() {
    let draws = |name, set| {
        format!("{{name: {name}, consumesCounters: [{{counterSet: {set}, counters: {{c: {{value: '2'}}}}}}]}}")
    };
    let holder = format!(
        "{HEADER} ResourceClaim\nmetadata: {{name: held}}\nspec: {{devices: {{requests: [{}]}}}}
status: {{allocation: {{devices: {{results: [{{request: r, driver: d.test, pool: p, device: a}}]}}}}}}",
        one("")
    );
    for (size, fits) in [(2, true), (1, false)] {
        let sets = format!(
            "nodeName: node, sharedCounters: [{{name: s, counters: {{c: {{value: '{size}'}}}}}}, {{name: t, counters: {{c: {{value: '2'}}}}}}]"
        );
        assert_eq!(
            allocate(&cluster(&sets, &[draws("a", "s"), draws("b", "t")].join(", "), &one(""), &holder)).is_ok(),
            fits
        );
    }
}

#[test]
fn list_attributes_match_on_a_common_element() {
    for (last, fits) in [("[2, 9]", true), ("[1, 3]", false)] {
        let devices = ["[1, 2]", "[2, 3]", last]
            .into_iter()
            .enumerate()
            .map(|(i, list)| format!("{{name: d{i}, attributes: {{numa: {{ints: {list}}}}}}}"));
        let requests = format!("{}], constraints: [{{matchAttribute: d.test/numa}}", one("count: 3"));
        assert_eq!(
            allocate(&cluster("nodeName: node", &devices.collect::<Vec<_>>().join(", "), &requests, "")).is_ok(),
            fits
        );
    }
}

#[test]
fn a_device_that_reaches_two_nodes_is_given_out_once() {
    let state = cluster("allNodes: true", "{name: a}, {name: b}", &one(""), "");
    let (allocator, mut shared) = (Allocator::new(&state), SharedUsage::default());
    assert!(!allocate(&state).unwrap().node_local);
    let mut nodes = [allocator.published("node", &Labels::new()), allocator.predicted(&[], &Labels::new())];
    assert_eq!(nodes.each_mut().map(|node| fill(&allocator, node, &mut shared, spec(&state))), [2, 0]);
}

#[test]
fn extended_resources_and_claims_draw_on_one_ledger_and_a_release_gives_back() {
    let holder = format!(
        "{HEADER} ResourceClaim\nmetadata: {{name: held}}\nspec: {{devices: {{requests: [{}]}}}}
status: {{allocation: {{devices: {{results: [{{request: r, driver: d.test, pool: p, device: a}}]}}}}}}",
        one("")
    );
    let state = cluster("nodeName: node", "{name: a}, {name: b}", &one(""), &holder);
    let (allocator, mut shared) = (Allocator::new(&state), SharedUsage::default());
    let requests = Resources::from_iter([("d.test/device", 1), ("cpu", 1)]);
    assert_eq!(allocator.extended(&requests, &requests), None);
    let extended = allocator.extended(&requests, &Resources::default()).unwrap();

    let mut node = allocator.published("node", &Labels::new());
    assert_eq!(fill(&allocator, &mut node, &mut shared, &extended.claim), 1);
    assert_eq!(fill(&allocator, &mut node, &mut shared, spec(&state)), 0);
    node.release(&mut shared, &state.claims[&ObjectKey::new("default", "held")]);
    assert_eq!(fill(&allocator, &mut node, &mut shared, spec(&state)), 1);
}

#[test]
fn as_many_partitions_fit_as_the_shares_allow() {
    let state = mig_node::state();
    let allocator = Allocator::new(&state);
    let empty = allocator.predicted(&[mig_node::slice()], &Labels::new());
    for (profile, most) in
        [("1g.10gb", 56), ("1g.10gb.me", 8), ("1g.20gb", 32), ("2g.20gb", 24), ("3g.40gb", 16), ("7g.80gb", 8)]
    {
        let claim = mig_node::claim(&[(1, profile)], None);
        assert_eq!(fill(&allocator, &mut empty.clone(), &mut SharedUsage::default(), &claim), most, "{profile}");
        let shares = allocator.allocate(&empty, &SharedUsage::default(), &[&claim]).unwrap().shares;
        assert!(
            !shares.is_empty() && shares.iter().all(|share| share.fraction * most as f64 <= 1.0 + 1e-9),
            "{profile}: {shares:?}"
        );
    }
}

#[test]
fn impossible_mig_claims_are_refuted_and_their_neighbours_solved() {
    let state = mig_node::state();
    let allocator = Allocator::new(&state);
    let node = allocator.predicted(&[mig_node::slice()], &Labels::new());
    let outcome = |claim: &ClaimSpec| allocator.allocate(&node, &SharedUsage::default(), &[claim]);
    for (name, claim) in mig_node::impossible_claims() {
        let expected = if claim.constraints.is_empty() { "InsufficientDevices" } else { "DeviceConstraintNotMet" };
        assert_eq!(outcome(&claim).map(|_| ()).map_err(|refusal| refusal.reason()), Err(expected), "{name}");
    }
    for (requests, relation) in [
        (&[(8, "2g.20gb"), (8, "4g.40gb")][..], None),
        (&[(21, "1g.10gb"), (5, "7g.80gb")], None),
        (&[(4, "1g.10gb"), (1, "3g.40gb")], Some(Relation::Match)),
        (&[(8, ".*")], Some(Relation::Distinct)),
    ] {
        let wanted = requests.iter().map(|(count, _)| count).sum::<u64>();
        assert_eq!(outcome(&mig_node::claim(requests, relation)).map(|found| found.devices.len() as u64), Ok(wanted));
    }
}

#[test]
fn a_search_that_is_too_long_has_a_reason_of_its_own() {
    // Pigeons that each avoid other holes: no two requests and no two devices are alike.
    let devices: Vec<_> = (0..31).map(|n| format!("{{name: d{n}, attributes: {{id: {{int: {n}}}}}}}")).collect();
    let request = |n| {
        let test = format!(
            "cel.bind(id, device.attributes[\"d.test\"].id, {})",
            if n < 29 { format!("id != {n} && id < 28") } else { "id >= 28".to_owned() }
        );
        format!("{{name: r{n}, exactly: {{deviceClassName: any, selectors: [{{cel: {{expression: '{test}'}}}}]}}}}")
    };
    let requests: Vec<_> = (0..30).map(request).collect();
    let refusal = allocate(&cluster("nodeName: node", &devices.join(", "), &requests.join(", "), "")).unwrap_err();
    assert_eq!((refusal.reason(), refusal.is_error()), ("DeviceSearchTooLong", false));
}
