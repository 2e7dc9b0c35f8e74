//! The pods that Tenon binds to new nodes itself, since kube-scheduler would not put them where they were planned.
//!
//! - A node that was bought for a mix of pods suits only that mix. Nominations do not hold it together: the scheduler
//!   drops that of any pod that it happens to try while the node is still closed.
//! - Pods that must be spread over zones are bound one by one, each to a zone that is not ahead. So they cannot fill nodes
//!   that open in turn. Instead their nodes wait for each other, and then get all their pods.

use std::{collections::HashSet, sync::Arc};

use tenon_api::keys;
use tenon_model::{Closure, Pod};

use super::{
    View,
    room::{Room, is_plain},
    turn::{Place, State},
};

#[derive(Default)]
pub(super) struct Bindings<'a> {
    /// By node, the pods to bind now.
    pub due: Vec<(&'a str, Vec<Arc<Pod>>)>,
    /// The nodes that should stay closed until such pods are bound.
    pub awaited_on: HashSet<&'a str>,
    /// One of those waits for the next plan.
    pub needs_plan: bool,
}

impl<'a> Bindings<'a> {
    pub(super) fn of(view: &View<'a>, queue: &[Place<'a>]) -> Self {
        let snapshot = view.snapshot;
        let bindable = |place: &Place<'_>| {
            let keys = place.claim.map(|claim| view.placements.pods_for(claim)).unwrap_or_default();
            keys.iter().filter_map(|key| snapshot.pods.get(key)).filter(|pod| is_plain(pod))
        };
        let planned = |place: &Place<'_>| bindable(place).filter(|pod| pod.is_pending());
        let starting = queue.iter().filter(|place| matches!(place.state, State::Coming | State::Booting(_)));
        let incomplete: HashSet<_> =
            starting.flat_map(planned).filter(|pod| is_spread(pod)).map(|pod| &pod.shape).collect();
        let mut bindings = Self::default();
        for place in queue.iter().filter(|place| matches!(place.state, State::Ready(_))) {
            let mut pods: Vec<_> = planned(place).filter(|pod| is_spread(pod)).cloned().collect();
            let is_particular = !pods.is_empty() || place.purpose.shapes.len() > 1;
            let claim = place.claim.and_then(|name| snapshot.node_claims.get(name)).filter(|_| is_particular);
            let Some((claim, node)) = claim.zip(snapshot.nodes.get(place.node)) else { continue };
            if bindable(place).next().is_some() && view.placements.is_outdated_for(snapshot, &claim.name, place.node) {
                bindings.awaited_on.insert(place.node);
                bindings.needs_plan = true;
                continue;
            }
            let can_bind = |pods: &[Arc<Pod>]| Room::of(view, claim, node).can_bind(pods, Closure::Turn);
            if !pods.is_empty() && !can_bind(&pods) {
                continue;
            }
            let is_waiting = pods.extract_if(.., |pod| incomplete.contains(&pod.shape)).count() > 0;
            if !is_waiting {
                let others = planned(place).filter(|pod| pod.shape.spreads.is_empty()).cloned();
                let all: Vec<_> = pods.iter().cloned().chain(others).collect();
                pods = if can_bind(&all) { all } else { pods };
            }
            bindings.awaited_on.extend((is_waiting || !pods.is_empty()).then_some(place.node));
            bindings.due.extend((!pods.is_empty()).then_some((place.node, pods)));
        }
        bindings
    }
}

fn is_spread(pod: &Pod) -> bool {
    pod.shape.spreads.iter().any(|spread| spread.required && spread.topology_key != keys::HOSTNAME)
}
