//! Whether pods fit on a running node, and whether Tenon may bind them there itself.

use std::sync::Arc;

use tenon_api::keys;
use tenon_model::{Closure, Namespace, Node, NodeClaim, Pod, PodShape, Resources, Table, Taint};

use super::View;

pub(crate) struct Room<'a> {
    pub claim: &'a NodeClaim,
    pub node: &'a Node,
    /// Those that are bound to it.
    pub pods: &'a [Arc<Pod>],
    namespaces: &'a Table<String, Namespace>,
}

impl<'a> Room<'a> {
    pub(crate) fn of(view: &View<'a>, claim: &'a NodeClaim, node: &'a Node) -> Self {
        Self { claim, node, pods: view.snapshot.pods.on(&node.name).all(), namespaces: &view.snapshot.namespaces }
    }

    /// Whether the node has the labels, taints and resources for some pods, besides those that it runs.
    pub(crate) fn fits<'p>(&self, pods: impl Iterator<Item = &'p Arc<Pod>> + Clone) -> bool {
        let (node, mut requests) = (self.node, Resources::default());
        self.pods.iter().filter(|pod| !pod.is_finished()).for_each(|pod| requests.add(&pod.shape.requests));
        pods.clone().for_each(|pod| requests.add(&pod.shape.requests));
        let taints = node.taints.iter().filter(|taint| **taint != Taint::cordon() && self.claim.is_initialized());
        let is_welcome = |pod: &Arc<Pod>| pod.shape.may_run_on(&node.name, &node.labels, taints.clone());
        // A resource that the node does not list may yet come with a driver, or be served by DRA.
        let has_room = |(name, amount)| !node.allocatable.contains(name) || amount <= node.allocatable.get(name);
        pods.into_iter().all(is_welcome) && requests.iter().all(has_room)
    }

    /// Whether planned pods can be bound while the node stays closed for `closure`, which keeps kube-scheduler from
    /// giving the same room away.
    pub(crate) fn can_bind(&self, planned: &[Arc<Pod>], closure: Closure) -> bool {
        let node = self.node;
        let is_served = |pod: &Arc<Pod>| pod.shape.requests.iter().all(|(name, _)| node.allocatable.contains(name));
        let residents = || self.pods.iter().filter(|pod| !pod.is_finished());
        !planned.is_empty()
            && self.claim.is_initialized()
            && node.is_ready()
            && node.cordoned
            && node.is_closed_for(closure)
            && !node.stays_cordoned()
            && planned.iter().all(|pod| is_plain(pod) && is_served(pod))
            && !planned.iter().any(|pod| self.shuns(pod, residents().chain(planned)))
            && !residents().any(|pod| self.shuns(pod, planned.iter()))
            && self.fits(planned.iter())
    }

    /// Whether a term of the owner's anti-affinity is about one of the other pods.
    fn shuns<'p>(&self, owner: &Pod, pods: impl Iterator<Item = &'p Arc<Pod>> + Clone) -> bool {
        let others = pods.filter(|pod| pod.key != owner.key);
        let mut shunned = owner.shape.anti_affinity.iter().map(|term| term.peers(&owner.key.namespace));
        shunned.any(|peers| others.clone().any(|pod| peers.include(&pod.key.namespace, &pod.labels, self.namespaces)))
    }
}

/// Only a scheduler can allocate claims, bind volumes and weigh affinities. Anti-affinity by node is the exception: it
/// turns on the pods of one node, and nobody else adds any while that is closed.
pub(super) fn is_plain(pod: &Pod) -> bool {
    let PodShape { claims, affinity, anti_affinity, host_ports, .. } = &*pod.shape;
    let looks_beyond_node = anti_affinity.iter().any(|term| term.topology_key != keys::HOSTNAME);
    let has_rules = !affinity.is_empty() || looks_beyond_node || !host_ports.is_empty();
    let needs_more = !claims.is_empty() || pod.all_volume_claims().next().is_some();
    !has_rules && !needs_more && !pod.has_own_scheduler && pod.memberships.is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenon_api::nodeclaim::INITIALIZED;

    use super::*;
    use crate::testing::{claim, merged, node, passed, pod};

    fn web(namespace: &str) -> Value {
        json!({"metadata": {"namespace": namespace, "labels": {"app": "web"}}})
    }

    fn shunning_web(base: Value, term: Value) -> Value {
        let term =
            merged(json!({"topologyKey": keys::HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}), term);
        let rule = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        merged(base, json!({"spec": {"affinity": rule}}))
    }

    #[test]
    fn a_pod_with_anti_affinity_is_bound_only_where_its_node_alone_shows_that_it_holds() {
        let held = json!({
            "metadata": {"annotations": {Closure::Turn.annotation(): "true"}},
            "spec": {"unschedulable": true}, "status": {"allocatable": {"pods": "9"}},
        });
        let (claim, node) = (claim("c", passed(&[INITIALIZED], 0)), node("n", held));
        let with = |term| shunning_web(web("a"), term);
        let selecting = |name| with(json!({"namespaceSelector": {"matchLabels": {Namespace::NAME_LABEL: name}}}));
        let (loner, finished) = (with(json!({})), merged(web("a"), json!({"status": {"phase": "Succeeded"}})));
        for (case, residents, planned, expected) in [
            ("alone", vec![], vec![loner.clone()], true),
            ("two at once", vec![], vec![loner.clone(), loner.clone()], false),
            ("beside one that it shuns", vec![web("a")], vec![loner.clone()], false),
            ("beside one that shuns it", vec![loner.clone()], vec![web("a")], false),
            ("beside one that has finished", vec![finished], vec![loner.clone()], true),
            ("in another namespace", vec![web("b")], vec![loner.clone()], true),
            ("which it names", vec![web("b")], vec![with(json!({"namespaces": ["b"]}))], false),
            ("or selects", vec![web("b")], vec![with(json!({"namespaceSelector": {}}))], false),
            ("or selects by name", vec![web("b")], vec![selecting("b")], false),
            ("or does not select", vec![web("b")], vec![selecting("c")], true),
            ("by zone", vec![], vec![with(json!({"topologyKey": keys::ZONE}))], false),
        ] {
            let pods = |prefix: &str, patches: Vec<Value>| -> Vec<_> {
                let named = |(index, patch)| Arc::new(pod(&format!("{prefix}-{index}"), patch));
                patches.into_iter().enumerate().map(named).collect()
            };
            let room =
                Room { claim: &claim, node: &node, pods: &pods("resident", residents), namespaces: &Table::default() };
            assert_eq!(room.can_bind(&pods("planned", planned), Closure::Turn), expected, "{case}");
        }
    }
}
