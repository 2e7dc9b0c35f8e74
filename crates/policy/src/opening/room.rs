//! Whether pods fit on a running node, and whether Tenon may bind them there itself.

use std::sync::Arc;

use tenon_model::{Closure, Node, NodeClaim, Pod, PodShape, Resources, Taint};

use super::View;

pub(crate) struct Room<'a> {
    pub claim: &'a NodeClaim,
    pub node: &'a Node,
    /// Those that are bound to it.
    pub pods: &'a [Arc<Pod>],
}

impl<'a> Room<'a> {
    pub(crate) fn of(view: &View<'a>, claim: &'a NodeClaim, node: &'a Node) -> Self {
        Self { claim, node, pods: view.snapshot.pods.on(&node.name).all() }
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
        let is_shunned = |pod: &Arc<Pod>| {
            let mut terms = self.pods.iter().flat_map(|other| &other.shape.anti_affinity);
            terms.any(|term| term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)))
        };
        !planned.is_empty()
            && self.claim.is_initialized()
            && node.is_ready()
            && node.cordoned
            && node.is_closed_for(closure)
            && !node.stays_cordoned()
            && planned.iter().all(|pod| is_plain(pod) && is_served(pod) && !is_shunned(pod))
            && self.fits(planned.iter())
    }
}

/// Only a scheduler can allocate claims, bind volumes and weigh affinities.
pub(super) fn is_plain(pod: &Pod) -> bool {
    let PodShape { claims, affinity, anti_affinity, host_ports, .. } = &*pod.shape;
    let has_rules = !(affinity.is_empty() && anti_affinity.is_empty() && host_ports.is_empty());
    let needs_more = !claims.is_empty() || pod.all_volume_claims().next().is_some();
    !has_rules && !needs_more && !pod.has_own_scheduler && pod.memberships.is_empty()
}
