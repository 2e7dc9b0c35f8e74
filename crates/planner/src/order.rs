//! The order in which new nodes should open to pods.
//!
//! kube-scheduler does not follow the plan: it gives a node to whichever pending pod fits. So a node should open once
//! the pods that could take another's place on it are gone. Where no node is that safe, the one that fewest kinds of pod
//! can use goes first.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::Machine;

use crate::scene::{PodRef, Scene};

/// Equal new nodes with equal pods.
pub(crate) struct Lot<'p> {
    pub bin: usize,
    pub offer: usize,
    pub nodes: &'p [Vec<PodRef>],
    pub contested: bool,
}

/// Sorts the lots, and marks those whose room a pod of an earlier one could take. The nodes of earlier plans
/// that have yet to open, with their pods among `on_hosts`, come before them all.
pub(crate) fn for_opening(scene: &Scene<'_>, lots: &mut [Lot<'_>], on_hosts: &[(usize, PodRef)]) {
    let mut earlier = FixedBitSet::with_capacity(scene.groups.len());
    let waiting = on_hosts.iter().filter(|(site, _)| is_closed(scene.sites.host(*site).machine));
    earlier.extend(waiting.map(|(_, pod)| pod.group));
    let groups_of = |lot: &Lot<'_>| {
        let mut groups = FixedBitSet::with_capacity(scene.groups.len());
        groups.extend(lot.nodes.iter().take(1).flatten().map(|pod| pod.group));
        groups
    };
    let mut launching = earlier.clone();
    lots.iter().for_each(|lot| launching.union_with(&groups_of(lot)));
    let mut takers = FxHashMap::<usize, (usize, FixedBitSet)>::default();
    for offer in lots.iter().map(|lot| lot.offer) {
        takers.entry(offer).or_insert_with(|| {
            let groups: FixedBitSet = launching.ones().filter(|&group| scene.could_run_on(group, offer)).collect();
            (groups.count_ones(..), groups)
        });
    }
    lots.sort_by_key(|lot| (takers[&lot.offer].0, scene.offers()[lot.offer].price, lot.offer));
    let shelves = lots.chunk_by(|a, b| a.offer == b.offer).map(|lots| Shelf {
        offer: lots[0].offer,
        own: lots.iter().flat_map(|lot| lot.nodes.iter().take(1).flatten()).map(|pod| pod.group).collect(),
        takers: &takers[&lots[0].offer].1,
    });
    let turns = turns(shelves.collect(), scene.groups.len());
    // Among nodes of one kind, a large pod that strays takes one node, while small ones that stray spoil many.
    lots.sort_by_key(|lot| (turns[&lot.offer], Reverse(lot.nodes.first().map(Vec::len))));

    for lot in lots {
        let own = groups_of(lot);
        // Equal pods can swap places freely, unless that upsets a mix.
        let is_mixed = own.count_ones(..) > 1;
        lot.contested = takers[&lot.offer].1.intersection(&earlier).any(|group| is_mixed || !own.contains(group));
        earlier.union_with(&own);
    }
}

/// All the new nodes of one offer: the groups that they are for, and those that could run on them.
struct Shelf<'t> {
    offer: usize,
    own: FixedBitSet,
    takers: &'t FixedBitSet,
}

/// Each offer's turn. The first that no waiting stranger can use goes next, or failing that, simply the first.
fn turns(mut shelves: Vec<Shelf<'_>>, groups: usize) -> FxHashMap<usize, usize> {
    let mut shelves_left = vec![0_usize; groups];
    shelves.iter().flat_map(|shelf| shelf.own.ones()).for_each(|group| shelves_left[group] += 1);
    let mut waiting: FixedBitSet = (0..groups).filter(|&group| shelves_left[group] > 0).collect();
    let mut turns = FxHashMap::default();
    while !shelves.is_empty() {
        let is_safe = |shelf: &Shelf<'_>| shelf.takers.intersection(&waiting).all(|group| shelf.own.contains(group));
        let next = shelves.remove(shelves.iter().position(is_safe).unwrap_or(0));
        for group in next.own.ones() {
            shelves_left[group] -= 1;
            waiting.set(group, shelves_left[group] > 0);
        }
        turns.insert(next.offer, turns.len());
    }
    turns
}

fn is_closed(machine: Machine<'_>) -> bool {
    machine.claim.is_some_and(|claim| !claim.is_initialized())
        || machine.node.is_some_and(|node| node.annotations.contains_key(keys::HELD))
}

impl Scene<'_> {
    /// Whether kube-scheduler would let a pod of the group onto an empty node of the offer.
    fn could_run_on(&self, group: usize, offer: usize) -> bool {
        let (group, empty_node) = (&self.groups[group], self.empty_nodes.of(offer));
        group.sites.contains(offer)
            && group.size.iter().zip(&empty_node.room).all(|(size, room)| size <= room)
            && self.device_needs.holds(empty_node.device_set, &group.need_counts())
    }
}
