//! Watches the pods of each node come and go. A pod that has left leaves no time behind.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use tenon_model::{Machine, Pod, Residents, Snapshot};
use tenon_planner::{
    admission::{is_pinned, paying_pool},
    disruption::Lifetime,
};

use crate::time::whole_seconds;

#[derive(Default)]
pub struct Activity {
    /// By node: its pods at the last look, and when they last changed.
    nodes: HashMap<String, (Option<Arc<Residents>>, Option<Timestamp>)>,
    /// By pool: the pods that have ended though they could have been moved, for the caller to take.
    pub lifetimes: BTreeMap<String, Vec<Lifetime>>,
}

impl Activity {
    /// When the pods of a machine last changed. It must not be draining, or its evictions would count as endings.
    pub fn observe(&mut self, snapshot: &Snapshot, machine: &Machine<'_>, now: Timestamp) -> Option<Timestamp> {
        let node = &machine.node?.name;
        let residents = snapshot.pods.by_node().get(node);
        let Some((seen, changed)) = self.nodes.get_mut(node) else {
            let changed = work(residents).filter_map(|pod| pod.bound_at).max();
            self.nodes.insert(node.clone(), (residents.cloned(), changed));
            return changed;
        };
        if seen.as_ref().map(Arc::as_ptr) == residents.map(Arc::as_ptr) {
            return *changed;
        }
        let before = std::mem::replace(seen, residents.cloned());
        let mut arrivals: HashSet<_> = work(residents).map(|pod| (&pod.key, &pod.uid)).collect();
        let ended: Vec<_> = work(before.as_ref()).filter(|pod| !arrivals.remove(&(&pod.key, &pod.uid))).collect();
        if !arrivals.is_empty() || !ended.is_empty() {
            *changed = Some(whole_seconds(now));
        }
        if let Some(pool) = paying_pool(snapshot, machine) {
            let movable = ended.into_iter().filter(|pod| !is_pinned(snapshot, pool, pod, now));
            for bound in movable.filter_map(|pod| pod.bound_at) {
                self.lifetimes.entry(pool.name.clone()).or_default().push(Lifetime { bound, ended: now });
            }
        }
        *changed
    }

    /// Forgets the nodes and pools that have gone.
    pub fn prune(&mut self, snapshot: &Snapshot) {
        self.nodes.retain(|node, _| snapshot.nodes.contains_key(node));
        self.lifetimes.retain(|pool, _| snapshot.node_pools.contains_key(pool));
    }
}

fn work(residents: Option<&Arc<Residents>>) -> impl Iterator<Item = &Arc<Pod>> {
    residents.into_iter().flat_map(|it| it.all()).filter(|pod| pod.is_active() && !pod.belongs_to_node())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenon_api::{keys, nodeclaim::INITIALIZED};

    use super::*;
    use crate::{
        removal::marks::Marks,
        testing::{at, claim, merged, node, passed, pod, pool},
    };

    #[test]
    fn only_its_own_pods_keep_a_node_from_settling_and_only_movable_ones_leave_a_lifetime() {
        let pool = Arc::new(pool("pool", json!({"spec": {"disruption": {"consolidateAfter": "30s"}}})));
        let (claim, node) = (claim("c", passed(&[INITIALIZED], 0)), node("n", json!({})));
        let bound = |name, kind: &str, patch| {
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "o", "controller": true});
            let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at(40)});
            let object = json!({
                "metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": "n"}, "status": {"conditions": [scheduled]},
            });
            Arc::new(pod(name, merged(object, patch)))
        };
        let (work, daemon) = (bound("work", "ReplicaSet", json!({})), bound("daemon", "DaemonSet", json!({})));
        let pinned =
            bound("pinned", "ReplicaSet", json!({"metadata": {"annotations": {keys::DO_NOT_DISRUPT: "true"}}}));
        let (mut activity, mut marks) = (Activity::default(), Marks::on(&claim));
        for (second, pods, expected) in [
            (29, vec![], false),
            (30, vec![], true),
            (40, vec![&work, &pinned], false),
            (70, vec![&work, &pinned, &daemon], true),
            (80, vec![&daemon], false),
            (110, vec![], true),
        ] {
            let mut snapshot = Snapshot { pods: pods.into_iter().cloned().collect(), ..Snapshot::default() };
            snapshot.node_pools.insert(pool.name.clone(), Arc::clone(&pool));
            let changed = activity.observe(&snapshot, &Machine { claim: Some(&claim), node: Some(&node) }, at(second));
            marks.set_activity(&claim, Some(&pool), changed, at(second));
            assert_eq!(marks.consolidatable, expected, "at {second}");
        }
        assert_eq!(activity.lifetimes["pool"], [Lifetime { bound: at(40), ended: at(80) }]);
    }
}
