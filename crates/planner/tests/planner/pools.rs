//! Weights, limits, capacity types, overlays, custom labels and refusals.

use tenon_model::CapacityType;
use tenon_planner::Options;

use crate::fixture::*;

#[test]
fn a_heavier_pool_is_filled_to_its_limit_before_a_cheaper_one() {
    let heavy = Pool { name: "heavy", spec: "weight: 10, limits: {nvidia.com/gpu: 2}", ..pool("g6") };
    let plan = plan(&[heavy.yaml(), pool("g4dn").yaml(), app("job", 3, GPU, "")]);
    assert_eq!(types(&plan), ["g4dn.xlarge", "g6.xlarge", "g6.xlarge"]);
}

#[test]
fn a_limit_on_nodes_is_met_with_larger_ones() {
    let plan = plan(&[Pool { spec: "limits: {nodes: 1}", ..pool("g4dn") }.yaml(), app("job", 4, GPU, "")]);
    assert_eq!((types(&plan), plan.unplaced.len()), (vec!["g4dn.12xlarge"], 0));
}

#[test]
fn short_capacity_goes_to_the_higher_priority() {
    let plan = plan(&[
        Pool { spec: "limits: {nvidia.com/gpu: 4}", ..pool("g4dn") }.yaml(),
        object("scheduling.k8s.io/v1", "PriorityClass", "urgent", "value: 100"),
        app("batch", 4, GPU, ""),
        app("serve", 1, "limits: {nvidia.com/gpu: 3}", "priorityClassName: urgent"),
    ]);
    assert_eq!((zones(&plan, "serve").as_str(), zones(&plan, "batch").as_str()), ("a1", "a1"));
    let expected = "NodePool main: the limit of 4 nvidia.com/gpu leaves 0, and g4dn.xlarge needs 1";
    assert_eq!(refused(&plan), (3, "NodePoolLimit", expected.to_owned()));
}

#[test]
fn reserved_comes_before_spot_and_spot_before_on_demand() {
    let reservation = "status: {capacityReservations: [{id: cr-1, availabilityZone: us-east-1b, instanceType: g6.xlarge, \
                       ownerID: '012345678901', instanceMatchCriteria: open, reservationType: default, state: active}]}";
    let any = Pool { class: "held", capacity_types: "reserved, spot, on-demand", ..pool("g4dn, g6") };
    let mut catalog = CATALOG.clone();
    catalog.free_slots.insert("cr-1".to_owned(), 2);
    let snapshot = snapshot(&[class("held", reservation), any.yaml(), app("job", 3, GPU, "")]);
    let plan = tenon_planner::plan(&snapshot, &catalog, &Options::default());
    let mut bought: Vec<_> = plan.nodes.iter().map(|node| node.choice.capacity_type).collect();
    bought.sort();
    assert_eq!(bought, [CapacityType::Reserved, CapacityType::Reserved, CapacityType::Spot]);
}

#[test]
fn overlays_change_prices_and_add_resources() {
    let overlay = |name, change: &str| {
        let on_g5 = "[{key: karpenter.k8s.aws/instance-family, operator: In, values: [g5]}]";
        object("karpenter.sh/v1alpha1", "NodeOverlay", name, &format!("spec: {{requirements: {on_g5}, {change}}}"))
    };
    let discounted = plan(&[
        pool("g4dn, g5").yaml(),
        overlay("weak", "price: '9'"),
        overlay("strong", "weight: 5, priceAdjustment: '-50%'"),
        app("job", 1, GPU, ""),
    ]);
    assert_eq!((types(&discounted), discounted.price().dollars()), (vec!["g5.xlarge"], 0.503));

    let dongles = overlay("dongles", "capacity: {example.com/dongle: 2}");
    let extended = plan(&[pool("m6i, g5").yaml(), dongles, app("job", 3, "limits: {example.com/dongle: 1}", "")]);
    assert_eq!(types(&extended), ["g5.xlarge"; 2]);
}

#[test]
fn a_custom_key_takes_the_value_that_each_pod_asks_for() {
    for requirements in ["{key: team, operator: In, values: [red, green, blue]}", "{key: team, operator: Exists}"] {
        let team = |name: &str| app(name, 1, "", &format!("nodeSelector: {{team: {name}}}"));
        let plan = plan(&[Pool { requirements, ..pool("m6i") }.yaml(), team("green"), team("blue")]);
        assert_eq!(plan.nodes.len(), 2);
        assert!(plan.nodes.iter().all(|node| node.pods[0].name.starts_with(&node.labels["team"])), "{requirements}");
    }
}

#[test]
fn a_fraction_of_a_gpu_is_bought_only_on_purpose() {
    let fractions = "nodeSelector: {karpenter.k8s.aws/instance-family: g6f}";
    for (families, resources, spec, bought) in [
        ("g6, g6f", GPU, "", "g6.xlarge"),
        ("g6, g6f", "", "", "g6.xlarge"),
        ("g6, g6f", GPU, fractions, "g6f.large"),
        ("m6i, g6f", GPU, "", "g6f.large"),
    ] {
        assert_eq!(
            types(&plan(&[pool(families).yaml(), app("job", 1, resources, spec)])),
            [bought],
            "{families} {spec}"
        );
    }
}

#[test]
fn a_runtime_class_adds_its_overhead() {
    let sandbox = object("node.k8s.io/v1", "RuntimeClass", "sandbox", "handler: kata, overhead: {podFixed: {cpu: 1}}");
    let plan = plan(&[pool("m6i").yaml(), sandbox, app("job", 1, &cpu(1), "runtimeClassName: sandbox")]);
    assert_eq!(types(&plan), ["m6i.xlarge"]);
}

#[test]
fn a_refusal_names_the_nearest_pool_and_its_one_blocker() {
    let tainted = Pool { name: "gpu", template: "taints: [{key: gpu, effect: NoSchedule}]", ..pool("g4dn") };
    let pools =
        [tainted.yaml(), pool("m6i").yaml(), Pool { name: "broken", class: "gone", ..pool("p5") }.yaml()].concat();
    let tolerant = "tolerations: [{operator: Exists}]";
    for (resources, spec, message) in [
        (GPU, "", "NodePool gpu: the pod does not tolerate the taint gpu:NoSchedule"),
        (
            "limits: {nvidia.com/gpu: 9}",
            tolerant,
            "NodePool gpu: the pod needs 9 of nvidia.com/gpu; the most is 8 on g4dn.metal",
        ),
        ("requests: {cpu: 200}", "", "NodePool main: the pod needs 200 of cpu; the most is 127610m on m6i.32xlarge"),
        (
            "",
            "nodeSelector: {team: red}",
            "NodePool main: the pod needs team=red, and its nodes would have no such label",
        ),
    ] {
        let plan = plan(&[pools.clone(), app("job", 1, resources, spec)]);
        assert_eq!(refused(&plan).2, message);
        assert_eq!(plan.warnings[0].message, "it launches nothing: its EC2NodeClass gone does not exist");
    }
}
