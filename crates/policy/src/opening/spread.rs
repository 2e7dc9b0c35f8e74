//! Pods that must be spread over zones.
//!
//! kube-scheduler binds them one by one, each to a zone that is not ahead. So they cannot fill nodes that open in turn,
//! and other pods take their room. Instead their nodes wait for each other, and Tenon binds them all as planned.
//! It binds the other plain pods of those nodes with them, since what room is left then suits only some mixes of pods.

use std::{collections::HashSet, sync::Arc};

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
            keys.iter().filter_map(|key| snapshot.pods.get(key)).filter(|pod| pod.is_pending() && is_plain(pod))
        };
        let starting = queue.iter().filter(|place| matches!(place.state, State::Coming | State::Booting(_)));
        let incomplete: HashSet<_> =
            starting.flat_map(planned).filter(|pod| is_spread(pod)).map(|pod| &pod.shape).collect();
        let mut spreads = Self::default();
        for place in queue.iter().filter(|place| matches!(place.state, State::Ready(_))) {
            let mut pods: Vec<_> = planned(place).filter(|pod| is_spread(pod)).cloned().collect();
            let claim = place.claim.and_then(|name| snapshot.node_claims.get(name)).filter(|_| !pods.is_empty());
            let room = claim.zip(snapshot.nodes.get(place.node)).map(|(claim, node)| Room::of(view, claim, node));
            let Some(room) = room.filter(|room| room.can_bind(&pods, Closure::Turn)) else { continue };
            spreads.awaited_on.insert(place.node);
            if pods.extract_if(.., |pod| incomplete.contains(&pod.shape)).count() == 0 {
                let others = planned(place).filter(|pod| pod.shape.spreads.is_empty()).cloned();
                let all: Vec<_> = pods.iter().cloned().chain(others).collect();
                pods = if room.can_bind(&all, Closure::Turn) { all } else { pods };
            }
            spreads.due.extend((!pods.is_empty()).then_some((place.node, pods)));
        }
        spreads
    }
}

fn is_spread(pod: &Pod) -> bool {
    pod.shape.spreads.iter().any(|spread| spread.required && spread.topology_key != keys::HOSTNAME)
}
