//! kube-scheduler's scoring plugins, with their default weights. GPUs count in none of them.

use itertools::Itertools;
use serde_json::{Value, json};
use tenon_api::keys::{HOSTNAME, ZONE};
use tenon_checker::select::{self, list};

use super::{
    filter::{REQUIRED, count, count_spread, domain_of, key_of, term_selects},
    index::{Node, Pod},
};
use crate::{Object, api::collection_for, object::key, world::World};

const TOP: i64 = 100;
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// What a pod that requests none of a resource is taken to use, in thousandths.
const NOMINAL: [(&str, i64); 2] = [("cpu", 100), ("memory", (200 << 20) * 1000)];

/// The nodes with the highest score.
pub(super) fn best<'a>(world: &World, pod: &Pod, nodes: &[&'a Node]) -> Vec<&'a Node> {
    let each = |score: &dyn Fn(&Node) -> i64| nodes.iter().map(|node| score(node)).collect::<Vec<_>>();
    let plugins = [
        (1, each(&|node| least_allocated(world, pod, node))),
        (1, each(&|node| balance(world, pod, node))),
        (3, scaled(each(&|node| disliked_taints(pod, node))).into_iter().map(|score| TOP - score).collect()),
        (2, scaled(each(&|node| preference(pod, node)))),
        (2, spread(world, pod, nodes)),
        (2, pod_affinity(world, pod, nodes)),
    ];
    let total = |at: &usize| plugins.iter().map(|(weight, scores)| weight * scores[*at]).sum::<i64>();
    (0..nodes.len()).max_set_by_key(total).into_iter().map(|at| nodes[at]).collect()
}

fn scaled(scores: Vec<i64>) -> Vec<i64> {
    let most = scores.iter().copied().max().unwrap_or(0).max(1);
    scores.into_iter().map(|score| score * TOP / most).collect()
}

fn share(node: &Node, resource: &str, requested: i64) -> f64 {
    (requested as f64 / node.allocatable.get(resource).copied().unwrap_or(0).max(1) as f64).min(1.0)
}

fn least_allocated(world: &World, pod: &Pod, node: &Node) -> i64 {
    let free = |(resource, nominal): (&str, i64)| {
        let pods = world.index.load(&node.name).pods.values().map(|pod| &**pod).chain([pod]);
        let requested = pods.map(|pod| pod.requests.get(resource).copied().unwrap_or(nominal)).sum();
        ((1.0 - share(node, resource, requested)) * TOP as f64) as i64
    };
    NOMINAL.into_iter().map(free).sum::<i64>() / 2
}

fn balance(world: &World, pod: &Pod, node: &Node) -> i64 {
    if NOMINAL.iter().all(|(resource, _)| !pod.requests.contains_key(*resource)) {
        return 0;
    }
    let used = &world.index.load(&node.name).requested;
    let [cpu, memory] =
        NOMINAL.map(|(name, _)| share(node, name, used.get(name).into_iter().chain(pod.requests.get(name)).sum()));
    ((1.0 - (cpu - memory).abs() / 2.0) * TOP as f64) as i64
}

fn disliked_taints(pod: &Pod, node: &Node) -> i64 {
    let tolerates = |taint: &Value| {
        list(&pod.spec()["tolerations"]).iter().any(|it| {
            ["", "PreferNoSchedule"].contains(&it.text("/effect"))
                && ["", taint.text("/key")].contains(&it.text("/key"))
                && (it["operator"] == "Exists" || it.text("/value") == taint.text("/value"))
        })
    };
    node.object.items("/spec/taints").iter().filter(|it| it["effect"] == "PreferNoSchedule" && !tolerates(it)).count()
        as i64
}

fn preference(pod: &Pod, node: &Node) -> i64 {
    let terms = list(&pod.spec()["affinity"]["nodeAffinity"][PREFERRED]).iter();
    let met = terms.filter(|term| select::meets_all(&term["preference"]["matchExpressions"], &node.labels));
    met.filter_map(|term| term["weight"].as_i64()).sum()
}

/// A pod of a ReplicaSet or a StatefulSet that states no constraint is spread over hosts and zones all the same.
fn soft_spreads(world: &World, pod: &Pod) -> Vec<Value> {
    let (stated, owner) = (list(&pod.spec()["topologySpreadConstraints"]), pod.object.owner());
    if !stated.is_empty() || !matches!(owner.text("/kind"), "ReplicaSet" | "StatefulSet") {
        return stated.iter().filter(|spread| spread["whenUnsatisfiable"] == "ScheduleAnyway").cloned().collect();
    }
    let Some(owner) = world.store.get(&collection_for(owner), &key(pod.object.namespace(), owner.text("/name"))) else {
        return Vec::new();
    };
    let by = |(key, skew)| json!({"topologyKey": key, "maxSkew": skew, "labelSelector": owner["spec"]["selector"]});
    [(HOSTNAME, 3), (ZONE, 5)].map(by).into()
}

fn spread(world: &World, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let mut crowding = vec![0.0; nodes.len()];
    for spread in soft_spreads(world, pod) {
        let (counts, key) = (count_spread(world, pod, &spread), key_of(&spread));
        let weight = ((nodes.iter().filter_map(|node| node.labels.get(key)).unique().count() + 2) as f64).ln();
        for (sum, node) in crowding.iter_mut().zip(nodes) {
            if let Some(pods) = node.labels.get(key).and_then(|domain| counts.get(domain.as_str())) {
                *sum += *pods as f64 * weight + spread["maxSkew"].as_f64().unwrap_or(1.0) - 1.0;
            }
        }
    }
    let crowding: Vec<_> = crowding.into_iter().map(|sum| sum.round() as i64).collect();
    let (least, most) = crowding.iter().copied().minmax().into_option().unwrap_or_default();
    crowding.into_iter().map(|own| if most == 0 { TOP } else { TOP * (most + least - own) / most }).collect()
}

fn pod_affinity(world: &World, pod: &Pod, nodes: &[&Node]) -> Vec<i64> {
    let mut pull = vec![0; nodes.len()];
    let mut add = |key: &str, domain: &str, weight: i64| {
        let within =
            pull.iter_mut().zip(nodes).filter(|(_, node)| node.labels.get(key).is_some_and(|own| own == domain));
        within.for_each(|(sum, _)| *sum += weight);
    };
    for (term, weight) in preferred_terms(pod) {
        let counts = count(world, key_of(term), |_| true, |other| term_selects(world, term, pod, other));
        counts.into_iter().for_each(|(domain, pods)| add(key_of(term), domain, weight * pods));
    }
    for other in world.index.with_affinity.values() {
        let required = list(&other.spec()["affinity"]["podAffinity"][REQUIRED]).iter().map(|term| (term, 1));
        for (term, weight) in preferred_terms(other).chain(required) {
            if let Some(domain) =
                domain_of(world, other, key_of(term)).filter(|_| term_selects(world, term, other, pod))
            {
                add(key_of(term), domain, weight);
            }
        }
    }
    let least = pull.iter().copied().min().unwrap_or(0);
    scaled(pull.into_iter().map(|own| own - least).collect())
}

/// With a negative weight for anti-affinity.
fn preferred_terms(pod: &Pod) -> impl Iterator<Item = (&Value, i64)> {
    [("podAffinity", 1), ("podAntiAffinity", -1)].into_iter().flat_map(|(rule, sign)| {
        let terms = list(&pod.spec()["affinity"][rule][PREFERRED]).iter();
        terms.map(move |term| (&term["podAffinityTerm"], sign * term["weight"].as_i64().unwrap_or(0)))
    })
}
