use serde_json::{Value, json};
use tenon_api::EC2NodeClass;
use tenon_model::{CapacityType, Resources};

use super::*;

fn class(changes: Value, status: Value) -> EC2NodeClass {
    let mut spec = json!({
        "amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [], "securityGroupSelectorTerms": [],
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(json!({"metadata": {"name": "default"}, "spec": spec, "status": status})).unwrap()
}

fn resolved(name: &str, changes: Value) -> Option<InstanceType> {
    Catalog::builtin().instance_type(&class(changes, Value::Null), name)
}

#[test]
fn allocatable_follows_the_class() {
    let bottlerocket = json!([{"alias": "bottlerocket@latest"}]);
    let disk = |device, size| json!([{"deviceName": device, "ebs": {"volumeSize": size}}]);
    for (name, changes, expected) in [
        ("g5.xlarge", json!({}), "3920m 14162Mi 58 17Gi"),
        ("t4g.nano", json!({}), "1930m 15Mi 4 17Gi"),
        ("g5.xlarge", json!({"kubelet": {"maxPods": 10}}), "3920m 14162Mi 10 17Gi"),
        ("g5.xlarge", json!({"kubelet": {"maxPods": 10}, "amiSelectorTerms": bottlerocket}), "3920m 14690Mi 10 17Gi"),
        ("g5.xlarge", json!({"kubelet": {"podsPerCore": 2}}), "3920m 14162Mi 8 17Gi"),
        (
            "g5.xlarge",
            json!({"kubelet": {"kubeReserved": {"cpu": "1"}, "systemReserved": {"memory": "1Ti"}}}),
            "3 0 58 17Gi",
        ),
        (
            "g5.xlarge",
            json!({"kubelet": {"evictionHard": {"memory.available": "100%", "nodefs.available": "25%"}}}),
            "3920m 14262Mi 58 14Gi",
        ),
        (
            "g5.xlarge",
            json!({"kubelet": {
                "maxPods": "min(max_pods, vcpus * 5)",
                "kubeReserved": {"cpu": "instance_type.startsWith('g') ? 101 : 0", "memory": "max_pods * 11"},
                "systemReserved": {"ephemeral-storage": "double(default_enis) * 0.6", "memory": "31Mi"},
            }}),
            "3890m 14800Mi 20 15Gi",
        ),
        ("g5.xlarge", json!({"blockDeviceMappings": disk("/dev/xvda", "100Gi")}), "3920m 14162Mi 58 89Gi"),
        ("g5.xlarge", json!({"blockDeviceMappings": disk("/dev/xvdb", "100Gi")}), "3920m 14162Mi 58 17Gi"),
        ("g5.xlarge", json!({"instanceStorePolicy": "RAID0"}), "3920m 14162Mi 58 223926258176"),
    ] {
        let names = [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::EPHEMERAL_STORAGE];
        let amounts: Vec<_> = names.iter().map(|name| name.to_string()).zip(expected.split(' ')).collect();
        let mut expected = Resources::parse(amounts.iter().map(|(name, amount)| (name, amount))).unwrap();
        if name == "g5.xlarge" {
            expected.set(capacity::POD_ENI, 4);
        }
        assert_eq!(resolved(name, changes.clone()).unwrap().allocatable, expected, "{name} {changes}");
    }
}

#[test]
fn an_expression_leaves_out_the_types_that_it_fails_for() {
    let with = |text: &str| json!({"kubelet": {"maxPods": text}});
    let error = |text: &str| Catalog::builtin().expression_error(&class(with(text), Value::Null));
    assert_eq!((error("vcpus - 3"), resolved("m5.large", with("vcpus - 3"))), (None, None));
    for text in ["1 +", "gpus", "", &"(".repeat(500), &("1+".repeat(255) + "1"), &"9".repeat(999), "[1].map(x, x)[0]"] {
        assert!(matches!(error(text), Some(ExpressionError::Invalid { .. })), "{text}");
    }
    for text in
        ["1 / 0", "0.0 / 0.0", "instance_type", "9223372036854775807 + vcpus", "1e30", "no(1)", "max()", "A{a: 1}"]
    {
        assert!(error(text).is_some(), "{text}");
    }
}

#[test]
fn raid0_leaves_out_disks_that_are_not_nvme() {
    let d2 = resolved("d2.xlarge", json!({"instanceStorePolicy": "RAID0"})).unwrap();
    assert_eq!(d2.capacity.get(Resources::EPHEMERAL_STORAGE), 20 << 30);
}

#[test]
fn devices_count_as_capacity() {
    for (name, resource, count) in [
        ("p5.48xlarge", Resources::NVIDIA_GPU, 8),
        ("p5.48xlarge", capacity::EFA, 32),
        ("g4ad.8xlarge", capacity::AMD_GPU, 2),
        ("inf2.24xlarge", capacity::NEURON_CORE, 12),
        ("trn2.48xlarge", capacity::NEURON_CORE, 64),
        ("trn2u.48xlarge", capacity::NEURON, 16),
        ("trn3.48xlarge", capacity::NEURON, 16),
        ("m5.large", Resources::NVIDIA_GPU, 0),
        ("m5.large", capacity::POD_ENI, 9),
        ("t3.large", capacity::POD_ENI, 0),
    ] {
        assert_eq!(resolved(name, json!({})).unwrap().capacity.get(resource), count, "{name} {resource}");
    }
}

#[test]
fn a_fraction_of_a_gpu_is_one_device_but_no_whole_gpu() {
    let g6f = resolved("g6f.large", json!({})).unwrap();
    let gpus = g6f.facts.nvidia_gpus().unwrap();
    assert_eq!((gpus.count, gpus.fraction, g6f.capacity.get(Resources::NVIDIA_GPU)), (1, Some(8), 1));
    let own = g6f.labels.to_map();
    assert_eq!((&*own[labels::GPU_COUNT], &*own[labels::NVIDIA_GPU_PRESENT]), ("0", "true"));
}

#[test]
fn a_class_has_only_the_types_that_can_do_what_it_asks() {
    let efa_on = |card| {
        let primary = json!({"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"});
        json!({"networkInterfaces": [primary, {"networkCardIndex": card, "deviceIndex": 1, "interfaceType": "efa-only"}]})
    };
    for (changes, kept, dropped) in [
        (json!({}), "m6g.large", "a1.large"),
        (json!({"connectionTracking": {"udpTimeout": 30}}), "m5.metal", "m4.large"),
        (json!({"cpuOptions": {"nestedVirtualization": "enabled"}}), "m8i.large", "m5.large"),
        (efa_on(0), "g5.8xlarge", "g5.xlarge"),
        (efa_on(0), "p5.48xlarge", "p6-b300.48xlarge"),
        (efa_on(3), "p4d.24xlarge", "g5.8xlarge"),
    ] {
        assert!(resolved(kept, changes.clone()).is_some() && resolved(dropped, changes.clone()).is_none(), "{changes}");
    }
}

#[test]
fn a_type_is_offered_where_ec2_has_it_and_the_class_has_a_subnet() {
    let subnets = json!([{"id": "1", "zone": "us-east-1a"}, {"id": "2", "zone": "us-east-1d"}]);
    let offered = [("g5.xlarge".to_owned(), ["us-east-1b".to_owned(), "us-east-1d".to_owned()].into())];
    let catalog =
        Catalog { offered: Some(Arc::new(offered.into())), spot_prices: Some(Arc::default()), ..Catalog::builtin() };
    let g5 = catalog.instance_type(&class(json!({}), json!({"subnets": subnets})), "g5.xlarge").unwrap();
    let brief = |all: &[Offering]| all.iter().map(|o| (o.zone.to_string(), o.capacity_type)).collect::<Vec<_>>();
    assert_eq!(brief(&g5.offerings), [("us-east-1d".to_owned(), CapacityType::OnDemand)]);
    assert_eq!(brief(&g5.unpriced), [("us-east-1d".to_owned(), CapacityType::Spot)]);
}

#[test]
fn a_reservation_needs_no_list_price_but_a_free_slot_and_time_left() {
    for (free, state, available) in [(2, "active", true), (0, "active", false), (2, "expiring", false)] {
        let reservation = json!({
            "id": "cr-1", "availabilityZone": "us-east-1a", "instanceType": "p5e.48xlarge", "ownerID": "1",
            "instanceMatchCriteria": "targeted", "state": state,
        });
        let catalog = Catalog { free_slots: [("cr-1".to_owned(), free)].into(), ..Catalog::builtin() };
        let class = class(json!({}), json!({"capacityReservations": [reservation]}));
        let offerings = catalog.instance_type(&class, "p5e.48xlarge").unwrap().offerings;
        assert_eq!(
            offerings.iter().map(|o| (o.capacity_type, o.available)).collect::<Vec<_>>(),
            [(CapacityType::Reserved, available)]
        );
    }
}

#[test]
fn of_placement_groups_only_a_cluster_uses_reservations() {
    let reservation = json!({
        "id": "cr-1", "availabilityZone": "us-east-1a", "instanceType": "g5.xlarge", "ownerID": "1",
        "instanceMatchCriteria": "targeted",
    });
    let class = class(json!({}), json!({"capacityReservations": [reservation]}));
    for (strategy, expected) in [(PlacementStrategy::Cluster, true), (PlacementStrategy::Spread, false)] {
        let group = PlacementGroup { id: "pg-1".into(), strategy, partitions: 0, zone: None };
        let catalog = Catalog { placement_groups: [("default".into(), group)].into(), ..Catalog::builtin() };
        let offerings = catalog.instance_type(&class, "g5.xlarge").unwrap().offerings;
        assert_eq!(offerings.iter().any(|offering| offering.reservation.is_some()), expected, "{strategy:?}");
    }
}
