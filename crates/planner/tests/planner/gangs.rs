//! Gangs of every API, ProvisioningRequests that share nodes, and FleetLimits.

use std::collections::BTreeSet;

use tenon_planner::{
    Options, Plan,
    gang::{self, Outlook},
};

use crate::fixture::{CATALOG, GPU, HOST, Pool, ZONE, app, class, object, pod_spec, pool, refused, snapshot, types};

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const IN_GROUP: &str = "annotations: {scheduling.k8s.io/group-name: run}";

fn outlook(objects: &[String]) -> Outlook {
    gang::preview(&snapshot(objects), &CATALOG, &Options::default())
}

fn preview(objects: &[String]) -> Plan {
    outlook(objects).plan
}

fn gpus(most: usize) -> String {
    pool("g4dn").yaml().replacen("spec: {", &format!("spec: {{limits: {{nvidia.com/gpu: {most}}}, "), 1)
}

/// One-GPU pods named `<name>-<index>`.
fn members(name: &str, count: usize, metadata: &str, spec: &str) -> String {
    let pod =
        |index| object("v1", "Pod", &format!("{name}-{index}, {metadata}"), &format!("spec: {}", pod_spec(GPU, spec)));
    (0..count).map(pod).collect()
}

fn volcano_group(spec: &str) -> String {
    object(VOLCANO, "PodGroup", "run", &format!("spec: {{{spec}}}"))
}

fn template() -> String {
    format!("{{spec: {}}}", pod_spec(GPU, ""))
}

fn gpu_node(name: &str, zone: &str) -> String {
    let labels = format!("{name}, labels: {{{HOST}: {name}, {ZONE}: us-east-1{zone}}}");
    object("v1", "Node", &labels, "status: {allocatable: {cpu: 4, pods: 9, nvidia.com/gpu: 1}}")
}

fn request(name: &str, count: usize) -> String {
    let spec = format!(
        "spec: {{provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io, \
         podSets: [{{count: {count}, podTemplateRef: {{name: job}}}}]}}"
    );
    object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name, &spec)
}

fn fleet_limit(spec: &str) -> String {
    object("tenon.sh/v1alpha1", "FleetLimit", "budget", &format!("spec: {{{spec}}}"))
}

fn zones(plan: &Plan) -> Vec<&str> {
    plan.nodes.iter().map(|node| node.choice.zone.trim_start_matches("us-east-1")).collect()
}

/// A gang of four one-GPU pods, in each API and in each state in which it is seen.
fn gangs_of_four() -> Vec<(&'static str, String)> {
    let four = |metadata, spec| members("w", 4, metadata, spec);
    let group = |api_version| object(api_version, "PodGroup", "run", "spec: {minMember: 4}");
    let task_groups =
        r#"yunikorn.apache.org/task-groups: '[{"name": "t", "minMember": 4, "minResource": {"nvidia.com/gpu": 1}}]'"#;
    let yunikorn =
        |more| format!("labels: {{applicationId: a}}, annotations: {{yunikorn.apache.org/task-group-name: t, {more}}}");
    let (described, placeholder) =
        (yunikorn(task_groups), yunikorn("internal.yunikorn.apache.org/placeholder: 'true'"));
    let sets = format!("[{{name: a, count: 1, template: {0}}}, {{name: b, count: 3, template: {0}}}]", template());
    let admitted = format!("spec: {{podSets: {sets}}}, status: {{conditions: [{{type: Admitted, status: 'True'}}]}}");
    let of_kueue = "labels: {kueue.x-k8s.io/podset: a}, annotations: {kueue.x-k8s.io/workload: run}";
    let replicas = format!("spec: {{leaderWorkerTemplate: {{size: 4, workerTemplate: {}}}}}", template());
    let tasks = format!(
        "spec: {{tasks: [{{name: a, replicas: 1, template: {0}}}, {{name: b, replicas: 3, template: {0}}}]}}",
        template()
    );
    vec![
        ("Volcano", group(VOLCANO) + &four(IN_GROUP, "")),
        ("Volcano Job", object("batch.volcano.sh/v1alpha1", "Job", "run", &tasks)),
        ("KAI", group("scheduling.run.ai/v2alpha2") + &four("annotations: {pod-group-name: run}", "")),
        (
            "coscheduling",
            group("scheduling.x-k8s.io/v1alpha1") + &four("labels: {scheduling.x-k8s.io/pod-group: run}", ""),
        ),
        ("YuniKorn, one pod", members("w", 1, &described, "")),
        ("YuniKorn, placeholders", members("w", 4, &described, "") + &members("p", 4, &placeholder, "")),
        (
            "Kubernetes 1.35",
            object(
                "scheduling.k8s.io/v1alpha1",
                "Workload",
                "run",
                "spec: {podGroups: [{name: g, policy: {gang: {minCount: 4}}}]}",
            ) + &four("", "workloadRef: {name: run, podGroup: g}"),
        ),
        (
            "Kubernetes 1.36",
            object("scheduling.k8s.io/v1alpha2", "PodGroup", "run", "spec: {schedulingPolicy: {gang: {minCount: 4}}}")
                + &four("", "schedulingGroup: {podGroupName: run}"),
        ),
        (
            "Kueue, leader first",
            object("kueue.x-k8s.io/v1beta2", "Workload", "run", &admitted) + &members("w", 1, of_kueue, ""),
        ),
        ("LeaderWorkerSet", object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "run", &replicas)),
    ]
}

#[test]
fn a_gang_of_any_api_gets_all_its_nodes_or_none() {
    for (api, gang) in gangs_of_four() {
        let whole = preview(&[gpus(4), gang.clone()]);
        assert_eq!((types(&whole), whole.unplaced.len()), (vec!["g4dn.xlarge"; 4], 0), "{api}");
        let none = preview(&[gpus(3), gang]);
        let (count, reason, message) = refused(&none);
        assert_eq!((none.nodes.len(), count, reason), (0, 4, "NodePoolLimit"), "{api}");
        assert!(message.contains("only 3 of 4 pods fit"), "{api}: {message}");
    }
}

#[test]
fn pods_that_require_each_other_on_a_label_that_comes_after_boot_are_a_gang() {
    let term = "{topologyKey: topology.k8s.aws/network-node-layer-2, labelSelector: {matchLabels: {app: job}}}";
    let near = format!("affinity: {{podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}");
    let launched =
        |spec| preview(&[Pool { spec, ..pool("p4d") }.yaml(), app("job", 2, "limits: {nvidia.com/gpu: 8}", &near)]);
    let (whole, none) = (launched(""), launched("limits: {nodes: 1}"));
    assert_eq!((zones(&whole), none.nodes.len(), none.unplaced.len()), (vec!["a", "a"], 0, 2));
    assert_eq!(whole.warnings.iter().filter(|warning| warning.reason == "TopologyNotPromised").count(), 1);
}

#[test]
fn members_beyond_the_minimum_plan_as_ordinary_pods() {
    let gang = volcano_group("minMember: 2") + &members("w", 5, IN_GROUP, "");
    let outcome = |pool| {
        let plan = preview(&[pool, gang.clone()]);
        (plan.nodes.len(), plan.unplaced.len())
    };
    assert_eq!([gpus(3), gpus(1), pool("p4d").yaml()].map(outcome), [(3, 2), (0, 5), (1, 0)]);
}

#[test]
fn a_gang_that_is_held_back_says_why_and_stops_no_other_pod() {
    let queue = |name, fields| object(VOLCANO, "Queue", name, fields);
    let queued = volcano_group("minMember: 2, queue: q") + &members("w", 2, IN_GROUP, "");
    let over_limit =
        "spec: {minMember: 2, queue: q}, status: {schedulingConditions: [{reasons: [{reason: OverLimit}]}]}";
    let of_kai = members("w", 2, "annotations: {pod-group-name: run}", "");
    let of_kueue = members("w", 2, "annotations: {kueue.x-k8s.io/workload: run}", "");
    let in_use = "spec: {capability: {nvidia.com/gpu: 4}}, status: {allocated: {nvidia.com/gpu: 3}}";
    for (gang, reason, words) in [
        (queued.clone() + &queue("q", in_use), "GangOverQuota", "queue q does not admit it: its capability of 4"),
        (queued.clone() + &queue("q", "spec: {parent: top}") + &queue("top", in_use), "GangOverQuota", "queue top"),
        (queued + &queue("q", "status: {state: Closed}"), "GangOverQuota", "its state is Closed"),
        (object("scheduling.run.ai/v2alpha2", "PodGroup", "run", over_limit) + &of_kai, "GangOverQuota", "queue q"),
        (
            object("kueue.x-k8s.io/v1beta2", "Workload", "run", "spec: {queueName: q}") + &of_kueue,
            "GangOverQuota",
            "queue q",
        ),
        (volcano_group("minMember: 3") + &members("w", 2, IN_GROUP, ""), "GangIncomplete", "1 of them do not exist"),
        (volcano_group("minMember: many") + &members("w", 2, IN_GROUP, ""), "GangInvalid", "spec.minMember"),
        (volcano_group("minMember: -1") + &members("w", 2, IN_GROUP, ""), "GangInvalid", "must be from 0"),
        (members("w", 2, IN_GROUP, "schedulerName: volcano"), "GangNotFound", "PodGroup default/run"),
    ] {
        let plan = preview(&[gpus(9), gang, app("other", 1, GPU, "")]);
        let (count, found, message) = refused(&plan);
        assert_eq!((plan.nodes.len(), count, found), (1, 2, reason), "{message}");
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(preview(&[gpus(9), members("w", 2, IN_GROUP, "")]).nodes.len(), 2, "the default scheduler binds these");
}

#[test]
fn gangs_and_their_further_members_share_one_quota() {
    let queue = object(VOLCANO, "Queue", "default", "spec: {capability: {nvidia.com/gpu: 3}}");
    let first = volcano_group("minMember: 2") + &members("w", 4, IN_GROUP, "");
    let second = first.replace("run", "second").replace("w-", "x-");
    let plan = preview(&[gpus(9), queue, first, second]);
    assert_eq!((plan.nodes.len(), refused(&plan).0, refused(&plan).1), (3, 5, "GangOverQuota"));
}

#[test]
fn a_gang_that_asks_for_one_zone_uses_free_room_in_one_only() {
    let spread_out = gpu_node("b", "b") + &gpu_node("c", "c");
    let launched = |spec| {
        let plan = preview(&[gpus(9), spread_out.clone(), volcano_group(spec), members("w", 3, IN_GROUP, "")]);
        (zones(&plan).concat(), plan.warnings.iter().any(|warning| warning.reason == "TopologyNotPromised"))
    };
    assert_eq!(launched("minMember: 3"), ("a".to_owned(), false));
    assert_eq!(launched("minMember: 3, networkTopology: {mode: soft}"), ("bb".to_owned(), false));
    assert_eq!(launched("minMember: 3, networkTopology: {mode: hard}"), ("bb".to_owned(), true));
}

#[test]
fn a_gang_whose_nodes_must_be_near_each_other_takes_one_capacity_block_that_holds_it() {
    let block = |id| {
        format!(
            "{{id: {id}, availabilityZone: us-east-1b, instanceType: g6.xlarge, ownerID: '012345678901', \
             instanceMatchCriteria: targeted, reservationType: capacity-block, state: active}}"
        )
    };
    let blocks = class("held", &format!("status: {{capacityReservations: [{}, {}]}}", block("cr-1"), block("cr-2")));
    let pool = Pool { class: "held", capacity_types: "reserved, on-demand", ..pool("g6") }.yaml();
    let cluster =
        snapshot(&[blocks, pool, volcano_group("minMember: 2, networkTopology: {}"), members("w", 2, IN_GROUP, "")]);
    let launched = |second_block| {
        let mut catalog = CATALOG.clone();
        catalog.free_slots.extend([("cr-1".to_owned(), 1), ("cr-2".to_owned(), second_block)]);
        let plan = gang::preview(&cluster, &catalog, &Options::default()).plan;
        let blocks: BTreeSet<_> = plan.nodes.iter().filter_map(|node| node.choice.reservation.clone()).collect();
        (blocks.len(), plan.warnings.iter().any(|warning| warning.reason == "TopologyNotPromised"))
    };
    assert_eq!([launched(2), launched(1)], [(1, false), (2, true)]);
}

#[test]
fn a_lost_node_is_replaced_in_the_gangs_zone() {
    let survivor = gpu_node("c", "c") + &members("old", 1, IN_GROUP, "nodeName: c");
    let gang = |spec| survivor.clone() + &volcano_group(spec) + &members("w", 1, IN_GROUP, "");
    assert_eq!(zones(&preview(&[gpus(9), gang("minMember: 2")])), ["c"]);

    let requirements = "{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}";
    let elsewhere = || Pool { requirements, ..pool("g4dn") }.yaml();
    assert_eq!(zones(&preview(&[elsewhere(), gang("minMember: 2")])), ["a"]);
    let (_, _, message) = refused(&preview(&[elsewhere(), gang("minMember: 2, networkTopology: {}")]));
    assert!(message.contains("in one zone (us-east-1c)"), "{message}");
}

#[test]
fn a_live_plan_leaves_a_gang_to_its_attempt_and_keeps_its_part_of_the_limits() {
    let marked = |pods: String| {
        pods.replace("}\n", ", status: {conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]}}\n")
    };
    let launched = |priority: i32| {
        let gang = volcano_group("minMember: 2") + &marked(members("w", 2, IN_GROUP, &format!("priority: {priority}")));
        let mut cluster = snapshot(&[gpus(3), gang, marked(members("other", 3, "", "priority: 5"))]);
        let ready = snapshot(&[class("default", READY)]);
        cluster.node_classes = ready.node_classes;
        let plan = gang::plan(&cluster, &CATALOG, &Options { only_unschedulable: true, ..Options::default() }).plan;
        assert!(plan.nodes.iter().flat_map(|node| &node.pods).all(|pod| pod.name.starts_with("other")));
        plan.nodes.len()
    };
    assert_eq!([launched(9), launched(1)], [1, 3]);
}

const READY: &str = "status: {conditions: [{type: Ready, status: 'True', reason: Ready, message: '', lastTransitionTime: '2026-01-01T00:00:00Z'}]}";

#[test]
fn requests_book_room_and_not_nodes() {
    let job = object("v1", "PodTemplate", "job", &format!("template: {}", template()));
    let outlook = outlook(&[pool("p4d").yaml(), job, request("a", 3), request("b", 3), request("c", 3)]);
    let launches = outlook.requests.values().map(|answer| answer.as_ref().unwrap().plan.nodes.len());
    assert_eq!(launches.collect::<Vec<_>>(), [1, 0, 1]);
    let filled = outlook.plan.nodes.iter().map(|node| (node.pods.len(), node.requests.get("nvidia.com/gpu")));
    assert_eq!(filled.collect::<Vec<_>>(), [(8, 8), (1, 1)]);
}

#[test]
fn a_fleet_limit_caps_the_pools_that_it_selects_in_dollars_too() {
    let pools = pool("g4dn").yaml().replace("name: main", "name: main, labels: {team: a}");
    let launched = |spec| preview(&[pools.clone(), fleet_limit(spec), app("job", 4, GPU, "")]);
    let capped = launched("pricePerHour: '1.10', nodePoolSelector: {matchLabels: {team: a}}");
    let (count, reason, message) = refused(&capped);
    assert_eq!((capped.nodes.len(), count, reason), (2, 2, "FleetLimit"));
    assert!(message.contains("FleetLimit budget: the limit of $1.100 an hour leaves $0.048"), "{message}");
    assert!(capped.nodes.iter().flat_map(|node| &node.fallbacks).all(|other| other.price.dollars() <= 0.55));
    assert_eq!(launched("pricePerHour: '1.10', nodePoolSelector: {matchLabels: {team: b}}").nodes.len(), 4);
}

#[test]
fn a_fleet_limit_holds_for_static_pools_gangs_and_leaving_nodes() {
    let limit = || fleet_limit("limits: {nvidia.com/gpu: 3}");
    let fixed = Pool { name: "fixed", spec: "replicas: 5", ..pool("g4dn") }.yaml();
    assert_eq!(preview(&[limit(), fixed]).nodes.len(), 3);

    let gang = volcano_group("minMember: 4") + &members("w", 4, IN_GROUP, "");
    assert_eq!(refused(&preview(&[limit(), pool("g4dn").yaml(), gang])).1, "FleetLimit");

    let labels = "old, deletionTimestamp: '2026-01-01T00:00:00Z', labels: {karpenter.sh/nodepool: main}";
    let leaving = object("v1", "Node", labels, "status: {capacity: {nvidia.com/gpu: 2}}");
    let launched = |cap: String| preview(&[cap, leaving.clone(), app("job", 3, GPU, "")]).nodes.len();
    assert_eq!([launched(limit() + &pool("g4dn").yaml()), launched(gpus(3))], [1, 3]);
}

#[test]
fn priority_decides_between_a_gang_and_pods_at_a_limit() {
    let winners = |priority: i32| {
        let gang = volcano_group("minMember: 2") + &members("w", 2, IN_GROUP, &format!("priority: {priority}"));
        let plan = preview(&[fleet_limit("limits: {nodes: 2}"), gpus(2), gang, members("other", 2, "", "priority: 5")]);
        plan.nodes.iter().flat_map(|node| &node.pods).map(|pod| pod.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!([winners(9), winners(1)], [["w-0", "w-1"], ["other-0", "other-1"]]);
}
