//! Fleets for consolidation to start from. The planner's tests use them too.

use tenon_catalog::Catalog;
use tenon_model::{Pods, Price, Resources, Snapshot};
use tenon_planner::{
    NewNode, Options,
    disruption::{self, Move, Reason},
};

/// Binds pods to new nodes as planned.
pub(crate) fn launch(snapshot: &mut Snapshot, catalog: &Catalog, launch: Vec<NewNode>) {
    let (remove, later, onto, pods, terminate_first) = Default::default();
    let (reason, price_before) = (Reason::Empty, Price::ZERO);
    let made = Move { reason, remove, later, price_before, launch, onto, pods, terminate_first };
    disruption::apply(snapshot, catalog, &[made]);
}

/// Binds every pod by first fit, largest pod first: a pod joins the first node that some type can still hold, and each
/// node ends as the cheapest type that holds its pods.
pub(crate) fn fill_biggest_first(snapshot: &mut Snapshot, catalog: &Catalog) {
    let mut single = snapshot.clone();
    for pool in single.node_pools.values_mut() {
        std::sync::Arc::make_mut(pool).limits.set(Resources::NODES, 1);
    }
    let mut pods: Vec<_> = single.pods.values().cloned().collect();
    pods.sort_by_key(|pod| {
        std::cmp::Reverse([Resources::CPU, Resources::MEMORY].map(|name| pod.shape.requests.get(name)))
    });

    let mut nodes = Vec::new();
    while !pods.is_empty() {
        single.pods = Pods::default();
        let (mut node, mut turned_down) = (None, None);
        pods.retain(|pod| {
            if turned_down.as_ref() == Some(&pod.shape) {
                return true;
            }
            single.pods.insert(pod.clone());
            let mut plan = tenon_planner::plan(&single, catalog, &Options::default());
            let fits = plan.unplaced.is_empty() && plan.nodes.len() == 1;
            if fits {
                node = plan.nodes.pop();
            } else {
                single.pods.remove(&pod.key);
                turned_down = Some(pod.shape.clone());
            }
            !fits
        });
        nodes.push(node.expect("a pod fits no node at all"));
    }
    launch(snapshot, catalog, nodes);
}
