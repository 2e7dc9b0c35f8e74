//! Where consolidation comes to rest.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tenon_api::{Condition, Conditions, keys};
use tenon_model::{ObjectKey, Price, Resources, Snapshot};
use tenon_planner::{
    Options,
    disruption::{self, Lifetime, Lifetimes, Move, Settings},
};

use crate::fixture::*;

#[path = "../../benches/planning/fleets.rs"]
mod fleets;

pub(crate) fn workload(name: &str) -> Snapshot {
    let path = format!("{}/../../tests/workloads/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    tenon_manifest::from_str(&std::fs::read_to_string(path).unwrap()).unwrap().snapshot
}

fn settings() -> Settings {
    Settings { is_rehearsal: true, ..Settings::at(Timestamp::UNIX_EPOCH) }
}

/// The benchmark does the same for every workload, and prints the figures.
#[test]
fn a_biggest_first_fleet_comes_to_rest_near_a_fresh_plan() {
    for name in ["two-pods-dra", "llm-serving"] {
        let mut snapshot = workload(name);
        let fresh = tenon_planner::plan(&snapshot, &CATALOG, &Options::default()).price();
        fleets::fill_biggest_first(&mut snapshot, &CATALOG);
        let rest = disruption::rehearse(&snapshot, &CATALOG, &Options::default(), &settings());
        assert!(rest.price_before > fresh.times(1.5), "{name} starts at {}", rest.price_before);
        assert!(rest.price_after <= fresh.times(1.05), "{name} rests at {}, not {fresh}", rest.price_after);
        assert_eq!(rest.snapshot.pods.len(), snapshot.pods.len());
    }
}

/// Nodes that are each as cheap as can be, and together dearer than need be: half hold only pods that want CPU, and half
/// only pods that want memory.
fn lopsided_cluster(pairs: usize) -> Snapshot {
    let apps = (0..pairs).flat_map(|pair| {
        [("cpu", "cpu: 7, memory: 2Gi"), ("memory", "cpu: 500m, memory: 24Gi")]
            .map(|(name, requests)| app(&format!("{name}-{pair}"), 1, &format!("requests: {{{requests}}}"), ""))
    });
    a_node_for_each_pod(snapshot(&[pool("c6i, m6i, r6i").yaml(), apps.collect()]))
}

fn a_node_for_each_pod(mut cluster: Snapshot) -> Snapshot {
    let empty = cluster.clone();
    for pod in empty.pods.values() {
        let alone = Snapshot { pods: [pod.clone()].into_iter().collect(), ..empty.clone() };
        fleets::launch(&mut cluster, &CATALOG, tenon_planner::plan(&alone, &CATALOG, &Options::default()).nodes);
    }
    cluster
}

/// Carries out only the first stage of a move, as the controller does.
fn apply_first_stage(snapshot: &mut Snapshot, made: &Move) {
    let is_leaving = |pod: &ObjectKey| made.remove.iter().any(|it| snapshot.pods[pod].node_name.as_ref() == Some(it));
    let mut stage = Move { later: Vec::new(), ..made.clone() };
    stage.launch.iter_mut().for_each(|node| node.pods.retain(is_leaving));
    disruption::apply(snapshot, &CATALOG, &[stage]);
}

#[test]
fn nodes_that_get_cheaper_only_together_go_in_stages_within_the_budget() {
    let mut cluster = lopsided_cluster(2);
    let promised = disruption::rehearse(&cluster, &CATALOG, &Options::default(), &settings());
    assert!(promised.price_after < promised.price_before.times(0.9), "{}", promised.price_after);

    let mut stages = Vec::new();
    while let [made] = &*disruption::decide(&cluster, &CATALOG, &Options::default(), &settings()).moves {
        stages.push((made.remove.len(), made.later.len(), made.launch.len()));
        apply_first_stage(&mut cluster, made);
        assert_sound(&cluster, 0);
    }
    assert_eq!(stages, [(1, 1, 1), (1, 0, 0), (1, 1, 1), (1, 0, 0)]);
    assert_eq!((price(&cluster), cluster.pods.len()), (promised.price_after, 4));
}

#[test]
fn a_replacement_waits_for_a_later_stage_only_so_long() {
    let mut cluster = lopsided_cluster(1);
    let made = disruption::decide(&cluster, &CATALOG, &Options::default(), &settings()).moves.remove(0);
    apply_first_stage(&mut cluster, &made);
    let replacement = Arc::make_mut(cluster.node_claims.get_mut("new-3").unwrap());
    let conditions = &mut replacement.status.as_mut().unwrap().conditions;
    conditions.set(Condition::met("Initialized"), Timestamp::UNIX_EPOCH);

    let kept = BTreeMap::from([(made.later[0].clone(), "something holds it".to_owned())]);
    let decide_at = |minute: i64| {
        let now = Timestamp::from_second(60 * minute).unwrap();
        disruption::decide(&cluster, &CATALOG, &Options::default(), &Settings { now, kept: kept.clone(), ..settings() })
    };
    assert_eq!(decide_at(14).stays["new-3"].to_string(), format!("it was launched for the pods of {}", made.later[0]));
    assert_eq!(decide_at(15).moves[0].remove, ["new-3"]);
    assert_eq!([14, 15].map(|minute| Vec::from_iter(decide_at(minute).abandoned)), [vec![], made.later.clone()]);
}

#[test]
fn a_node_that_a_move_in_stages_left_behind_joins_no_other() {
    let cluster = lopsided_cluster(1);
    let decide =
        |abandoned| disruption::decide(&cluster, &CATALOG, &Options::default(), &Settings { abandoned, ..settings() });
    let later = decide([].into()).moves.remove(0).later;
    let again = decide(later.iter().cloned().collect());
    assert_eq!((again.moves, Vec::from_iter(again.abandoned)), (vec![], later));
}

#[test]
fn a_move_leaves_out_a_node_that_it_would_only_build_again() {
    // The bystander's node wastes the most, so the other two are tried together only along with it.
    let sixth = "nodeSelector: {karpenter.k8s.aws/instance-generation: '6'}";
    let cluster = a_node_for_each_pod(snapshot(&[
        Pool { spec: "disruption: {budgets: [{nodes: 100%}]}", ..pool("c6i, m6i, r6i, g4dn") }.yaml(),
        app("cpu", 1, "requests: {cpu: 7, memory: 2Gi}", sixth),
        app("memory", 1, "requests: {cpu: 500m, memory: 24Gi}", sixth),
        app("bystander", 1, &cpu("100m"), "nodeSelector: {karpenter.k8s.aws/instance-family: g4dn}"),
    ]));
    let moves = disruption::decide(&cluster, &CATALOG, &Options::default(), &settings()).moves;
    let evicted: Vec<_> = moves.iter().flat_map(|made| &made.pods).map(|pod| pod.name.as_str()).collect();
    assert_eq!(evicted, ["cpu-0", "memory-0"]);
}

#[test]
fn a_pod_moves_to_spare_room_only_if_that_node_is_likely_to_stay_anyway() {
    let minute = |number: i64| Timestamp::from_second(60 * number).unwrap();
    let now = minute(6_000);
    let mut record = Lifetimes::new(minute(0));
    record.add(&[Lifetime { bound: minute(1), ended: minute(7) }; 1_000], now);

    for (owners_age, moves) in [(3_000, 1), (1, 0)] {
        let mut cluster = a_node_for_each_pod(snapshot(&[
            pool("m6i").yaml(),
            app("guest", 1, &cpu(1), ""),
            app("owner", 1, &cpu(9), ""),
        ]));
        let pool = Arc::make_mut(cluster.node_pools.get_mut("main").unwrap());
        pool.object.metadata.annotations = Some([(keys::LIFETIMES.to_owned(), record.encode().unwrap())].into());
        for (pod, age) in [("guest-0", 3_000), ("owner-0", owners_age)] {
            cluster.pods.edit(&ObjectKey::new("default", pod), |pod| pod.bound_at = Some(minute(6_000 - age)));
        }
        let decision = disruption::decide(&cluster, &CATALOG, &Options::default(), &Settings { now, ..settings() });
        assert_eq!(decision.moves.len(), moves, "beside a pod of {owners_age} minutes");
    }
}

fn price(snapshot: &Snapshot) -> Price {
    let types = snapshot.nodes.values().map(|node| node.label("node.kubernetes.io/instance-type").unwrap());
    types.map(|name| CATALOG.on_demand_price(name).unwrap()).sum()
}

/// Some Deployments that ran on the cheapest fleet until half of their pods went. Returns the pool's budget too.
fn shrunken_cluster(seed: u64) -> (Snapshot, usize) {
    let mut random = StdRng::seed_from_u64(seed);
    let budgets = [1, 2, 5];
    let budget = budgets[random.random_range(0..budgets.len())];
    let spec = format!("disruption: {{consolidateAfter: 0s, budgets: [{{nodes: '{budget}'}}]}}").leak();
    let mut objects = vec![Pool { spec, ..pool("m6i, g4dn") }.yaml()];
    for index in 0..random.random_range(2..6) {
        let gpus = [0, 0, 1, 2][random.random_range(0..4)];
        let (cores, memory) = (random.random_range(1..9), random.random_range(1..30));
        let resources = format!("requests: {{cpu: {cores}, memory: {memory}Gi}}, limits: {{nvidia.com/gpu: {gpus}}}");
        let apart = format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: \
             [{{topologyKey: {HOST}, labelSelector: {{matchLabels: {{app: lone-{index}}}}}}}]}}}}"
        );
        let (name, rules) = if random.random_bool(0.3) { ("lone", apart) } else { ("app", String::new()) };
        objects.push(app(&format!("{name}-{index}"), random.random_range(2..9), &resources, &rules));
    }
    let mut snapshot = snapshot(&objects);
    let plan = tenon_planner::plan(&snapshot, &CATALOG, &Options::default());
    fleets::launch(&mut snapshot, &CATALOG, plan.nodes);
    snapshot.pods.retain(|_| random.random_bool(0.5));
    (snapshot, budget)
}

/// Every pod is on a node that exists and has room, and no two that must keep apart share one.
fn assert_sound(snapshot: &Snapshot, seed: u64) {
    let mut used = BTreeMap::<&str, (Resources, Vec<&Arc<tenon_model::Labels>>)>::new();
    for pod in snapshot.pods.values() {
        let node = &snapshot.nodes[pod.node_name.as_deref().unwrap()];
        let (sum, neighbours) = used.entry(&node.name).or_default();
        sum.add(&pod.shape.requests);
        assert!(sum.fits_in(&node.allocatable), "seed {seed}: {} is overfull", node.name);
        assert!(pod.shape.anti_affinity.is_empty() || !neighbours.contains(&&pod.labels), "seed {seed}: {}", pod.key);
        neighbours.push(&pod.labels);
    }
}

#[test]
fn no_move_raises_the_price_strands_a_pod_or_exceeds_a_budget_and_moves_come_to_an_end() {
    let mut moves = 0;
    for seed in 0..40 {
        let (mut snapshot, budget) = shrunken_cluster(seed);
        let (pods, lasting) = (snapshot.pods.len(), settings());
        for round in 0.. {
            assert!(round < 50, "seed {seed} does not come to rest");
            let decision = disruption::decide(&snapshot, &CATALOG, &Options::default(), &settings());
            let with_memory = disruption::decide(&snapshot, &CATALOG, &Options::default(), &lasting);
            assert_eq!(decision.moves, with_memory.moves, "seed {seed}");
            assert!(decision.moves.iter().map(|made| made.remove.len()).sum::<usize>() <= budget, "seed {seed}");
            for made in &decision.moves {
                let before = price(&snapshot);
                disruption::apply(&mut snapshot, &CATALOG, std::slice::from_ref(made));
                assert!(price(&snapshot) < before, "seed {seed}: {made:?}");
                assert_eq!(snapshot.pods.len(), pods, "seed {seed}: {made:?}");
                assert_sound(&snapshot, seed);
                moves += 1;
            }
            if decision.moves.is_empty() {
                break;
            }
        }
    }
    assert!(moves > 80, "only {moves} moves were checked");
}
