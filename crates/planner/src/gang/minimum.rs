//! Which pods a gang still needs a node for, to reach its minimum.

use std::{cmp::Reverse, sync::Arc};

use tenon_model::{
    Gang, Phase, Pod,
    gang::{PodSet, Topology},
};

#[derive(Default)]
pub(super) struct Minimum<'a> {
    /// By pod set.
    pub needs: Vec<Need<'a>>,
    /// The pods that wait beyond the minimum.
    pub extras: Vec<&'a Arc<Pod>>,
    /// Pods of the minimum that do not exist, and of which there is no template.
    pub unknown: usize,
}

#[derive(Default)]
pub(super) struct Need<'a> {
    pub pods: Vec<&'a Arc<Pod>>,
    /// Pods that do not exist yet.
    pub absent: usize,
}

impl Need<'_> {
    pub(super) fn count(&self) -> usize {
        self.pods.len() + self.absent
    }
}

impl<'a> Minimum<'a> {
    pub(super) fn of(gang: &Gang<'a>) -> Self {
        if gang.request.is_some() {
            let needs = gang.sets.iter().map(|set| Need { pods: Vec::new(), absent: set.minimum });
            return Self { needs: needs.collect(), ..Self::default() };
        }
        let waiting: Vec<Vec<_>> =
            gang.sets.iter().map(|set| set.pods.iter().copied().filter(|pod| pod.is_pending()).collect()).collect();
        let (counts, unknown) = if ties_pods(gang) { share_out(gang, &waiting) } else { (vec![0; waiting.len()], 0) };
        let mut minimum = Self { unknown, ..Self::default() };
        for (mut pods, count) in waiting.into_iter().zip(counts) {
            minimum.extras.extend(pods.drain(count.min(pods.len())..));
            minimum.needs.push(Need { absent: count - pods.len(), pods });
        }
        minimum
    }

    pub(super) fn count(&self) -> usize {
        self.needs.iter().map(Need::count).sum()
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.needs.iter().flat_map(|need| need.pods.iter().copied())
    }
}

/// Volcano and KAI put even a lone pod in a group. Such pods pack better when they are planned with all the others.
fn ties_pods(gang: &Gang<'_>) -> bool {
    let sets_a_zone = matches!(gang.topology, Topology::OneZone | Topology::OneDomain(_)) && gang.pods().count() > 1;
    gang.minimum > 1 || gang.awaits_room || sets_a_zone
}

/// How many pods of each set to find a node for, and how many more the gang lacks. Each set gets its own minimum first.
fn share_out(gang: &Gang<'_>, waiting: &[Vec<&Arc<Pod>>]) -> (Vec<usize>, usize) {
    let (mut counts, mut spare) = (Vec::new(), Vec::new());
    let (mut unknown, mut rest) = (0, gang.minimum);
    for (set, waiting) in gang.sets.iter().zip(waiting) {
        let placed = placed(set);
        let available = waiting.len().max(set.template.as_ref().map_or(0, |_| set.replicas.saturating_sub(placed)));
        let wanted = set.minimum.saturating_sub(placed);
        counts.push(wanted.min(available));
        spare.push(available.saturating_sub(wanted));
        unknown += wanted.saturating_sub(available);
        rest = rest.saturating_sub(placed.max(set.minimum));
    }
    let mut order: Vec<_> = (0..counts.len()).collect();
    order.sort_by_key(|&set| Reverse(gang.sets[set].template.as_ref().and_then(|pod| pod.shape.priority).unwrap_or(0)));
    for set in order {
        let more = spare[set].min(rest);
        counts[set] += more;
        rest -= more;
    }
    (counts, unknown + rest)
}

/// A pod that has succeeded has done its part, and the schedulers count it too.
fn placed(set: &PodSet<'_>) -> usize {
    set.pods.iter().filter(|pod| pod.phase == Phase::Succeeded || pod.node_name.is_some() && pod.is_active()).count()
}
