//! Pods that must be spread over zones.
//!
//! kube-scheduler binds them one by one, each to a zone that is not ahead. So they cannot fill nodes that open in turn,
//! and other pods take their room. Instead their nodes wait for each other, and Tenon binds them all as planned.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use tenon_api::keys;
use tenon_model::{Closure, Pod};

use super::{
    View,
    room::{Room, is_plain},
    turn::{Place, State},
};

#[derive(Default)]
pub(super) struct Spreads<'a> {
    /// By node, the pods to bind now.
    pub due: Vec<(&'a str, Vec<Arc<Pod>>)>,
    /// The nodes that should stay closed until such pods are bound.
    pub awaited_on: HashSet<&'a str>,
}

impl<'a> Spreads<'a> {
    pub(super) fn of(view: &View<'a>, queue: &[Place<'a>]) -> Self {
        let snapshot = view.snapshot;
        let planned = |place: &Place<'_>| {
            let keys = place.claim.map(|claim| view.placements.pods_for(claim)).unwrap_or_default();
            keys.iter().filter_map(|key| snapshot.pods.get(key)).filter(|pod| is_spread(pod))
        };
        let starting = queue.iter().filter(|place| matches!(place.state, State::Coming | State::Booting(_)));
        let incomplete: HashSet<_> = starting.flat_map(planned).map(|pod| &pod.shape).collect();
        let mut ready = BTreeMap::new();
        for place in queue.iter().filter(|place| matches!(place.state, State::Ready(_))) {
            let pods: Vec<_> = planned(place).cloned().collect();
            let claim = place.claim.and_then(|name| snapshot.node_claims.get(name)).filter(|_| !pods.is_empty());
            let room = claim.zip(snapshot.nodes.get(place.node)).map(|(claim, node)| Room::of(view, claim, node));
            if room.is_some_and(|room| room.can_bind(&pods, Closure::Turn)) {
                ready.insert(place.node, pods);
            }
        }
        let awaited_on = ready.keys().copied().collect();
        ready.values_mut().for_each(|pods| pods.retain(|pod| !incomplete.contains(&pod.shape)));
        Self { due: ready.into_iter().filter(|(_, pods)| !pods.is_empty()).collect(), awaited_on }
    }
}

fn is_spread(pod: &Pod) -> bool {
    let spans_nodes = pod.shape.spreads.iter().any(|spread| spread.required && spread.topology_key != keys::HOSTNAME);
    spans_nodes && pod.is_pending() && is_plain(pod)
}
