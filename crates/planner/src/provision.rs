//! From a snapshot to a plan for the pods that need a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;
use tenon_catalog::Catalog;
use tenon_model::{Machine, Pod, Snapshot};

use crate::{
    Options, Placement, Plan, Unplaced, diagnose, launch,
    scene::Scene,
    solve::{self, Effort, Solver},
    wanted, warnings,
};

/// Decides where each pod that needs a node goes, and which nodes to launch. The same input always gives the same plan.
pub fn plan(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Plan {
    let machines = snapshot.machines();
    plan_pods(snapshot, catalog, options, &machines, &wanted::pods(snapshot, options, &machines))
}

/// Plans for `pods` alone, which need not be in the snapshot.
pub(crate) fn plan_pods<'a>(
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    options: &'a Options,
    machines: &[Machine<'a>],
    pods: &[&'a Pod],
) -> Plan {
    let mut plan = Plan { warnings: warnings::of_cluster(snapshot, machines), ..Plan::default() };
    // A live controller mostly has nothing to place, and reports broken pools in their conditions.
    if pods.is_empty() && options.only_unschedulable {
        return plan;
    }
    let (scene, state) = Scene::new(snapshot, catalog, options, machines, pods);
    let solver = solve::solve(&scene, state, &solve::demand(scene.pods()), Effort::full(&scene));

    plan.nodes = launch::new_nodes(&scene, &solver, options.fallback_price_ratio);
    plan.existing = placements(&scene, &solver);
    plan.unplaced = unplaced(&scene, &solver);
    plan.unplaced.sort_by(|a, b| a.pod.cmp(&b.pod));

    let failed: BTreeSet<_> = plan.unplaced.iter().map(|unplaced| &unplaced.pod).collect();
    plan.binding_order =
        solver.order.iter().map(|&pod| &scene.pod(pod).key).filter(|key| !failed.contains(key)).cloned().collect();
    plan.warnings.extend(warnings::of_plan(&scene, &solver, catalog));
    plan.warnings.sort();
    plan.warnings.dedup();
    plan
}

pub(crate) fn placements(scene: &Scene<'_>, solver: &Solver<'_, '_>) -> Vec<Placement> {
    let by_site = solver.on_hosts.iter().map(|&(site, pod)| (site, scene.pod(pod).key.clone())).into_group_map();
    (by_site.into_iter())
        .map(|(site, pods)| {
            let machine = scene.sites.host(site).machine;
            let claim = machine.claim.map(|claim| claim.name.clone());
            Placement { name: machine.name().to_owned(), claim, pods: pods.into_iter().sorted().collect() }
        })
        .sorted_by(|a, b| (&a.name, &a.claim).cmp(&(&b.name, &b.claim)))
        .collect()
}

fn unplaced(scene: &Scene<'_>, solver: &Solver<'_, '_>) -> Vec<Unplaced> {
    let mut refusals = BTreeMap::new();
    let failed = solver.failed.iter().map(|&pod| {
        let refusal =
            refusals.entry(pod.group).or_insert_with(|| Arc::new(diagnose::refusal(scene, solver, pod.group)));
        Unplaced { pod: scene.pod(pod).key.clone(), refusal: Arc::clone(refusal) }
    });
    let rejected = (scene.rejected.iter())
        .map(|(pod, blocker)| Unplaced { pod: pod.key.clone(), refusal: Arc::new(blocker.clone().into()) });
    failed.chain(rejected).collect()
}
