//! The checker can fail, on each of its rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_checker::generate::{self, Feature, catalog};
use tenon_checker::{Cluster, Rule, plan};
use tenon_planner::{Placement, Plan};

/// Plans that differ from `plan` in one way, which may or may not be a fault.
fn spoiled(plan: &Plan, existing: &[String]) -> Vec<Plan> {
    let mut all = Vec::new();
    let mut spoil = |change: &dyn Fn(&mut Plan)| {
        all.push(plan.clone());
        change(all.last_mut().unwrap());
    };
    for index in 0..plan.nodes.len() {
        spoil(&|plan| Arc::make_mut(&mut plan.nodes[index].spec).choice.zone = "us-east-1c".into());
        spoil(&|plan| Arc::make_mut(&mut plan.nodes[index].spec).choice.instance_type = "m6i.2xlarge".into());
        spoil(&|plan| Arc::make_mut(&mut plan.nodes[index].spec).pool = "pool-0".into());
        spoil(&|plan| plan.nodes.push(tenon_planner::NewNode { pods: Vec::new(), ..plan.nodes[index].clone() }));
        spoil(&|plan| {
            let node = Arc::make_mut(&mut plan.nodes[index].spec);
            let only = [node.choice.instance_type.clone()];
            let key = "node.kubernetes.io/instance-type";
            node.requirements.push(tenon_api::NodeSelectorRequirement::new(key, tenon_api::Operator::In, only));
        });
        spoil(&|plan| {
            let pods = std::mem::take(&mut plan.nodes[index].pods);
            plan.nodes[index.saturating_sub(1)].pods.extend(pods);
        });
        for name in existing {
            spoil(&|plan| {
                let pods = std::mem::take(&mut plan.nodes[index].pods);
                plan.existing.push(Placement { name: name.clone(), claim: None, pods });
            });
        }
    }
    all
}

#[test]
fn spoiled_plans_break_every_rule() {
    use Rule::*;
    #[rustfmt::skip]
    let mut unseen = BTreeSet::from([
        Cordon, Selector, Taint, Resources, Devices, HostPort, Volume, AttachLimit, Spread, Affinity, AntiAffinity,
        Offering, PoolRequirements, PoolLimit, MinValues, Accounts,
    ]);
    for seed in 0..300 {
        let objects = generate::cluster(seed, &Feature::all(), 12);
        let nodes = objects.iter().filter(|object| object["kind"] == "Node");
        let existing: Vec<_> = nodes.map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect();
        let cluster = Cluster::new(&objects, catalog());
        for plan in spoiled(&plan(&objects, catalog()), &existing) {
            if let Err(fault) = cluster.check_plan(&plan) {
                unseen.remove(&fault.rule);
            }
        }
        if unseen.is_empty() {
            return;
        }
    }
    panic!("no spoiled plan broke {unseen:?}");
}
