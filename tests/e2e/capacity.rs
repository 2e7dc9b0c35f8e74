//! What happens when EC2 has less than was asked for, and when capacity was reserved.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tenon_testbed::aws::PlacementGroup;
use tenon_testbed::{Driver, Object, TestBed, Value, eventually, json, stays};

use crate::manifests::{class, cpu_pod, deployment, gpu_pod, in_pool, pool, requiring};
use crate::setup;

const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

/// A pool of these types and capacity types, and `replicas` pods that each fill one of its nodes.
fn workload(name: &str, types: &[&str], capacity_types: &[&str], gpus: u32, replicas: usize) -> [Value; 2] {
    let mut pool = pool(name, &[]);
    pool["spec"]["template"]["spec"]["requirements"] = json!([
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types},
        {"key": CAPACITY_TYPE, "operator": "In", "values": capacity_types},
    ]);
    let mut pod = gpu_pod(name, gpus);
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": name});
    [pool, deployment(&pod, replicas)]
}

/// How many live instances of a pool there are of each kind.
fn tally(bed: &TestBed, pool: &str, kind: impl Fn(&tenon_testbed::aws::Instance) -> String) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    bed.aws.instances().iter().filter(|it| it.pool() == pool).for_each(|it| *counts.entry(kind(it)).or_default() += 1);
    counts
}

async fn wait_pod_event(bed: &TestBed, app: &str, text: &str) {
    let pod = bed.wait_any("pod", |pod| pod.label("app") == app).await;
    bed.wait_event(pod.name(), text).await;
}

#[tokio::test]
async fn a_shortage_is_routed_around_or_named() {
    let bed = setup().driver(Driver::NvidiaPlugin).env("CAPACITY_BACKOFF", "4s").start().await;

    // A partly filled fleet keeps what it got, and the rest goes to a type that is too dear to be a fallback.
    bed.aws.set_stock("g4dn.xlarge", "*", 2);
    bed.apply_all(&workload("partial", &["g4dn.xlarge", "g5.xlarge"], &["on-demand"], 1, 3)).await;
    bed.wait_all_bound("app=partial", 3).await;
    let types = tally(&bed, "partial", |it| it.instance_type.clone());
    assert_eq!(types, [("g4dn.xlarge".into(), 2), ("g5.xlarge".into(), 1)].into());

    // A spot quota sends the pod to on-demand.
    bed.aws.set_quota("G", "spot", 0);
    bed.apply_all(&workload("spot", &["g6.xlarge"], &["spot", "on-demand"], 1, 1)).await;
    bed.wait_all_bound("app=spot", 1).await;
    assert_eq!(tally(&bed, "spot", |it| it.market.clone()), [("on-demand".into(), 1)].into());

    // With nowhere to go, the pod is told which quota stops it, and launches once that is raised.
    bed.aws.set_quota("P", "on-demand", 0);
    let before = bed.aws.calls("CreateFleet").len();
    bed.apply_all(&workload("quota", &["p4d.24xlarge", "p5.48xlarge"], &["on-demand"], 8, 1)).await;
    wait_pod_event(&bed, "quota", "Running On-Demand P instances").await;
    let asked = || bed.aws.calls("CreateFleet").split_off(before);
    eventually("EC2 has been asked three times", async || asked().len() >= 3).await;
    let waits: Vec<_> = asked().windows(2).map(|pair| (pair[1].at - pair[0].at).as_secs()).collect();
    assert!(waits[0] >= 4 && waits[1] >= 8, "the quota covers the p5 too, for longer each time: {waits:?}");
    bed.aws.account().quotas.clear();
    bed.wait_all_bound("app=quota", 1).await;
    assert_eq!(bed.aws.launches().len(), 5);
}

#[tokio::test]
async fn reserved_capacity_is_filled_first_and_left_when_it_ends() {
    let bed = setup().driver(Driver::NvidiaPlugin).env("SUBNET_REFRESH_INTERVAL", "2s").env("SWEEP_INTERVAL", "2s");
    let bed = bed.env("UNPROVEN_PRICE_LIMIT", "1000").start().await;
    let day = Duration::from_hours(24);
    let blocks = [("us-east-1a", 1), ("us-east-1a", 2), ("us-east-1b", 1)];
    let blocks = blocks.map(|(zone, count)| (bed.aws.add_capacity_block("p5e.48xlarge", zone, count, day), count));
    let reservation = bed.aws.add_reservation("g5.xlarge", "us-east-1c", 2);
    let terms = json!([{"tags": {"karpenter.sh/discovery": "demo"}}]);
    bed.patch("ec2nodeclass", "default", json!({"spec": {"capacityReservationSelectorTerms": terms}})).await;
    bed.wait("ec2nodeclass", "default", |class| class.items("/status/capacityReservations").len() == 4).await;

    // The p5e has no list price, so its fifth pod can go nowhere.
    bed.apply_all(&workload("blocks", &["p5e.48xlarge"], &["reserved", "on-demand"], 8, 5)).await;
    bed.apply_all(&workload("odcr", &["g4dn.xlarge", "g5.xlarge"], &["reserved", "on-demand"], 1, 3)).await;
    let bound = async || bed.select("pods", "app=blocks").await.iter().filter(|pod| pod.node_name().is_some()).count();
    eventually("four pods run in the blocks", async || bound().await == 4).await;
    bed.wait_all_bound("app=odcr", 3).await;
    let source = |it: &tenon_testbed::aws::Instance| it.reservation_id.clone().unwrap_or(it.instance_type.clone());
    assert_eq!(tally(&bed, "blocks", source), blocks.clone().into());
    assert_eq!(tally(&bed, "odcr", source), [(reservation.clone(), 2), ("g4dn.xlarge".into(), 1)].into());
    assert_eq!(bed.list("nodeclaims").await.len(), 7, "no more are planned than there are slots");

    let in_reservation = format!("karpenter.k8s.aws/capacity-reservation-id={reservation}");
    let nodes = bed.select("nodes", &in_reservation).await;
    assert_eq!(nodes.iter().map(|node| node.label(CAPACITY_TYPE)).collect::<Vec<_>>(), ["reserved"; 2]);
    bed.aws.end_reservation(&reservation);
    for node in &nodes {
        let node = bed.wait("node", node.name(), |node| node.label(CAPACITY_TYPE) == "on-demand").await;
        assert_eq!(node.label("karpenter.k8s.aws/capacity-reservation-id"), "");
    }
    eventually("its NodeClaims follow", async || bed.select("nodeclaims", &in_reservation).await.is_empty()).await;

    let (ending, _) = &blocks[1];
    let soon = Some(Timestamp::now() + Duration::from_mins(39));
    bed.aws.account().reservations.iter_mut().filter(|it| it.id == *ending).for_each(|it| it.ends_at = soon);
    eventually("the ending block is drained", async || !tally(&bed, "blocks", source).contains_key(ending)).await;
    stays("nothing else goes or comes", 3, async || bed.aws.instances().len() == 5 && bed.aws.launches().len() == 7)
        .await;
    assert_eq!(bed.aws.denied(), [""; 0]);
}

#[tokio::test]
async fn a_reservation_is_used_only_on_its_own_terms_and_never_blocks_the_fallback() {
    // However slowly the test runs, reservations are not read again and launch templates are not swept.
    let periods = ["SUBNET_REFRESH_INTERVAL", "AMI_REFRESH_INTERVAL", "SWEEP_INTERVAL"];
    let bed = periods.into_iter().fold(setup(), |setup, period| setup.env(period, "1h")).start().await;
    let [dedicated, windows, placed, changed] = ["m6i.large", "m6i.large", "m6i.large", "c6i.xlarge"]
        .map(|name| bed.aws.add_reservation(name, "us-east-1b", 1));
    {
        let all = &mut bed.aws.account().reservations;
        (all[0].tenancy, all[1].platform, all[2].placement_group) = ("dedicated", "Windows", Some("tight".into()));
    }
    let terms = json!([{"tags": {"karpenter.sh/discovery": "demo"}}]);
    bed.apply_object(&class("default", json!({"capacityReservationSelectorTerms": terms}))).await;
    let class = bed
        .wait("ec2nodeclass", "default", |it| it.is("Ready") && it.items("/status/capacityReservations").len() == 2)
        .await;
    let left_out = class.condition("CapacityReservationsReady").text("/message");
    assert!(left_out.contains(&format!("{windows}: it is for Windows")), "{left_out}");
    assert!(left_out.contains(&format!("{placed}: it is in placement group tight")), "{left_out}");
    // EC2 now refuses it, for a reason that is no shortage and that Tenon has not seen.
    bed.aws.account().reservations[3].tenancy = "dedicated";

    let reserving = |name, family| {
        let mut pool = pool(name, &[family]);
        pool["spec"]["template"]["spec"]["requirements"][1]["values"] = json!(["reserved", "on-demand"]);
        pool
    };
    let alone = requiring(reserving("alone", "m6i"), "karpenter.k8s.aws/instance-tenancy", "In", &["dedicated"]);
    for (pool, expected) in
        [(reserving("shared", "m6i"), None), (alone, Some(dedicated)), (reserving("refused", "c6i"), None)]
    {
        let name = pool.name().to_owned();
        bed.apply_all(&[pool, in_pool(cpu_pod(&name), &name)]).await;
        bed.wait_bound(&name).await;
        assert_eq!(bed.aws.launches().pop().unwrap().reservation_id, expected, "{name}");
    }
    let targets = bed.aws.account().launch_templates.iter().map(|it| it.data.to_string()).collect::<String>();
    assert!(targets.contains(&changed) && !targets.contains(&windows) && !targets.contains(&placed));
    assert_eq!(bed.aws.calls("CreateFleet").len(), 4, "only the changed one was tried in vain");
}

#[tokio::test]
async fn a_cluster_placement_group_keeps_to_the_zone_of_its_instances() {
    let bed = setup().start().await;
    let group = PlacementGroup { id: "pg-01".into(), name: "tight".into(), strategy: "cluster".into() };
    bed.aws.account().placement_groups.push(group);
    bed.apply_all(&[class("default", json!({"placementGroupSelector": {"name": "tight"}})), pool("cpu", &["m6i"])])
        .await;
    bed.wait("ec2nodeclass", "default", |class| class.condition("Ready")["observedGeneration"] == 2).await;
    let in_zone = |name, zone: &str| {
        let mut pod = cpu_pod(name);
        pod["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": zone});
        pod
    };
    bed.apply_object(&in_zone("first", "us-east-1c")).await;
    bed.wait_bound("first").await;

    // A new process has only EC2 to tell it the zone.
    bed.controller.restart().await;
    bed.apply_all(&[cpu_pod("second"), in_zone("elsewhere", "us-east-1a")]).await;
    assert_eq!(bed.wait_bound("second").await.label("topology.kubernetes.io/zone"), "us-east-1c");
    bed.wait_event("elsewhere", "placement group pg-01 has instances in us-east-1c").await;
    assert_eq!(bed.aws.calls("CreateFleet").len(), 2);
}
