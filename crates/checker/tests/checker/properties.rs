//! What must hold of every plan.

use std::cell::Cell;

use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::StdRng};
use serde_json::Value;
use tenon_checker::generate::{self, Feature, catalog};
use tenon_checker::{Cluster, Layout, for_seeds, plan};
use tenon_model::CapacityType;

const PODS: usize = 20;

fn any_cluster(seed: u64) -> Vec<Value> {
    generate::cluster(seed, &Feature::all(), PODS)
}

fn local_rules_and(more: &[Feature]) -> impl Fn(u64) -> Vec<Value> {
    let features = [&Feature::LOCAL, more].concat();
    move |seed| generate::cluster(seed, &features, PODS)
}

#[test]
fn every_plan_passes_the_checker() {
    let (placed, unplaced) = (Cell::new(0), Cell::new(0));
    for_seeds(120, any_cluster, |objects| {
        let plan = plan(objects, catalog());
        placed.set(placed.get() + plan.binding_order.len());
        unplaced.set(unplaced.get() + plan.unplaced.len());
        Cluster::new(objects, catalog()).check_plan(&plan).map_err(|fault| fault.to_string())
    });
    assert!(placed.get() > unplaced.get(), "a plan that places little proves little: {placed:?}, {unplaced:?}");
}

#[test]
fn the_order_of_documents_changes_nothing() {
    for_seeds(40, any_cluster, |objects| {
        let mut shuffled = objects.to_vec();
        shuffled.shuffle(&mut StdRng::seed_from_u64(0));
        if plan(objects, catalog()) == plan(&shuffled, catalog()) { Ok(()) } else { Err("the plans differ".into()) }
    });
}

fn adds_nothing(objects: &[Value]) -> Result<(), String> {
    match plan(objects, catalog()).nodes.first() {
        None => Ok(()),
        Some(node) => Err(format!("the second plan launches {} for {:?}", node.choice.instance_type, node.pods)),
    }
}

#[test]
fn planning_again_adds_nothing_once_the_pods_run() {
    for_seeds(40, any_cluster, |objects| {
        adds_nothing(&Cluster::new(objects, catalog()).apply(&Layout::of(&plan(objects, catalog()), "new")))
    });
}

/// No cluster has both preferences and existing nodes. A pod that fits such a node is bound at once, whatever it prefers;
/// left pending, it may rightly get a new node once the other pods have spoiled that one for it.
#[test]
fn planning_again_adds_nothing_while_the_nodes_start() {
    let generate = |seed: u64| {
        let left_out = if seed.is_multiple_of(2) { Feature::Preferences } else { Feature::ExistingNodes };
        generate::cluster(seed, &Feature::all().into_iter().filter(|it| *it != left_out).collect::<Vec<_>>(), PODS)
    };
    for_seeds(60, generate, |objects| {
        adds_nothing(&Cluster::new(objects, catalog()).with_node_claims(&plan(objects, catalog())))
    });
}

/// Pods with a spread are left out: the planner counts zones that have no node yet, and kube-scheduler does not.
#[test]
fn no_refused_pod_could_be_added_to_the_plan() {
    let features: Vec<_> = Feature::all().into_iter().filter(|feature| *feature != Feature::MinValues).collect();
    let generate = |seed| generate::cluster(seed, &features, PODS);
    for_seeds(60, generate, |objects| {
        let (cluster, plan) = (Cluster::new(objects, catalog()), plan(objects, catalog()));
        let layout = Layout::of(&plan, "new");
        for unplaced in &plan.unplaced {
            let pod = unplaced.pod.to_string();
            if !cluster.manifest(&pod).to_string().contains("DoNotSchedule")
                && let Some(better) = cluster.add_pod(&layout, &pod)
            {
                let (node, purchase) = (better.bindings.last(), better.purchases.get(layout.purchases.len()));
                return Err(format!("{node:?} holds, with {purchase:?}; the plan says: {}", unplaced.refusal));
            }
        }
        Ok(())
    });
}

#[test]
fn a_lighter_pool_launches_only_for_a_pod_that_no_heavier_one_can_run() {
    for_seeds(40, local_rules_and(&[Feature::Weights]), |objects| {
        let cluster = Cluster::new(objects, catalog());
        let weight = |pool: &str| {
            objects.iter().find(|object| object["metadata"]["name"] == pool).unwrap()["spec"]["weight"].as_i64()
        };
        plan(objects, catalog()).nodes.iter().try_for_each(|node| {
            let has_heavier =
                |pod: String| cluster.hosts_of(&pod).iter().any(|it| weight(&it.pool) > weight(&node.pool));
            let needless = node.pods.iter().map(ToString::to_string).all(has_heavier);
            if needless {
                Err(format!("{:?} could all use a heavier pool than {}", node.pods, node.pool))
            } else {
                Ok(())
            }
        })
    });
}

#[test]
fn on_demand_is_bought_only_for_a_pod_that_the_pool_has_no_spot_for() {
    for_seeds(40, local_rules_and(&[Feature::Spot]), |objects| {
        let cluster = Cluster::new(objects, catalog());
        let plan = plan(objects, catalog());
        plan.nodes.iter().filter(|node| node.choice.capacity_type == CapacityType::OnDemand).try_for_each(|node| {
            let has_spot = |pod: String| {
                cluster.hosts_of(&pod).iter().any(|it| it.pool == node.pool && it.capacity_type == CapacityType::Spot)
            };
            let needless = node.pods.iter().map(ToString::to_string).all(has_spot);
            if needless { Err(format!("{:?} could all use spot in {}", node.pods, node.pool)) } else { Ok(()) }
        })
    });
}

#[test]
fn no_urgent_pod_is_refused_for_the_sake_of_ordinary_ones() {
    for_seeds(60, local_rules_and(&[Feature::Priorities, Feature::Limits, Feature::ExistingNodes]), |objects| {
        let (cluster, plan) = (Cluster::new(objects, catalog()), plan(objects, catalog()));
        let is_urgent = |pod: &str| cluster.manifest(pod)["spec"]["priorityClassName"] == "urgent";
        let mut urgent_only = Layout::of(&plan, "new");
        urgent_only.bindings.retain(|(pod, _)| is_urgent(pod));
        urgent_only.purchases.retain(|purchase| urgent_only.bindings.iter().any(|(_, node)| *node == purchase.name));
        let mut refused = plan.unplaced.iter().map(|unplaced| unplaced.pod.to_string()).filter(|pod| is_urgent(pod));
        match refused.find_map(|pod| cluster.add_pod(&urgent_only, &pod)) {
            Some(better) => Err(format!("{:?} holds without the ordinary pods", better.bindings.last())),
            None => Ok(()),
        }
    });
}
