//! The room that is left on the new nodes of the gangs that have been granted, which later gangs may book.

use rustc_hash::FxHashMap;
use tenon_model::ObjectKey;

use crate::{
    NewNode,
    scene::{Group, Scene},
    solve::{Bin, Demand},
};

pub(super) struct Spares {
    /// The number of the first of `nodes` among all the new nodes of a plan.
    first: usize,
    /// Each stands for one node, whose offer is settled and whose pods are not listed.
    nodes: Vec<Bin>,
    /// By group: how many of `nodes`, from the first, are known to have no room for it. Room only shrinks.
    full: FxHashMap<usize, usize>,
}

impl Spares {
    pub(super) fn new(first: usize) -> Self {
        Self { first, nodes: Vec::new(), full: FxHashMap::default() }
    }

    /// Nodes that may have room for these pods, each with its number. No more are needed than there are pods.
    pub(super) fn for_demand(&mut self, scene: &Scene<'_>, demand: &Demand) -> Vec<(usize, Bin)> {
        let mut found = Vec::new();
        for pods in demand {
            let (group, full) = (&scene.groups[pods[0].group], self.full.entry(pods[0].group).or_default());
            let roomy = (*full..self.nodes.len()).filter(|&node| has_room(scene, &self.nodes[node], group));
            let roomy: Vec<_> = roomy.take(pods.len()).collect();
            *full = roomy.first().copied().unwrap_or(self.nodes.len());
            found.extend(roomy);
        }
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|node| (self.first + node, self.nodes[node].clone())).collect()
    }

    /// Takes back nodes from [`Self::for_demand`], with the room that a gang has booked on them.
    pub(super) fn update(&mut self, filled: Vec<(usize, Bin)>) {
        for (number, bin) in filled {
            self.nodes[number - self.first] = Bin { nodes: vec![Vec::new()], ..bin };
        }
    }

    /// Adds a gang's new nodes in the order of `launched`, which were made from `bins`.
    pub(super) fn add(&mut self, scene: &Scene<'_>, bins: &[Bin], launched: &[NewNode]) {
        let pods = bins.iter().flat_map(|bin| bin.nodes.iter().flatten().map(move |&pod| (&scene.pod(pod).key, bin)));
        let bin_of: FxHashMap<&ObjectKey, &Bin> = pods.collect();
        let bins = launched.iter().filter_map(|node| bin_of.get(node.pods.first()?));
        self.nodes.extend(bins.map(|bin| Bin {
            offers: scene.sites.those([bin.chosen]),
            chosen: bin.chosen,
            used: bin.used.clone(),
            tallies: bin.tallies.clone(),
            need_counts: bin.need_counts.clone(),
            nodes: vec![Vec::new()],
        }));
    }
}

fn has_room(scene: &Scene<'_>, node: &Bin, group: &Group<'_>) -> bool {
    let empty = scene.empty_nodes.of(node.chosen);
    let has_devices = || {
        let mut need_counts = node.need_counts.clone();
        group.device_need.into_iter().for_each(|need| *need_counts.entry(need).or_default() += 1);
        scene.device_needs.holds(empty.device_set, &need_counts)
    };
    group.sites.contains(node.chosen)
        && itertools::izip!(&group.size, &node.used, &empty.room)
            .all(|(size, used, room)| size.saturating_add(*used) <= *room)
        && has_devices()
}
