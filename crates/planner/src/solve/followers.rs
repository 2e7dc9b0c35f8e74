//! Looks ahead when placing a pod that others must be near to, so that it settles where they can follow.

use itertools::Itertools;

use super::{Bin, Solver, domains::Attempt};
use crate::{
    pack::{consume, copies},
    scene::SiteSet,
    tallies::Tally,
};

/// The pods that will join each pod of a group on its node: groups and counts. The tally counts the leaders.
pub(super) struct NodeFollowers(Tally, Vec<(usize, u32)>);

impl Solver<'_, '_> {
    /// The allowed sites in the order to try them: first where the pods that will follow this one can go too.
    pub(super) fn regions(&self, group: usize, attempt: &Attempt) -> Vec<SiteSet> {
        let counters = &self.scene.topology.counters;
        let followed =
            self.scene.groups[group].residence.counted_in.iter().filter(|id| self.followers.contains_key(id));
        let (on_hosts, in_domains): (Vec<usize>, Vec<_>) = followed.partition(|&&id| counters[id].column.is_none());

        let mut regions = match in_domains.into_iter().find(|&id| self.state.census(id).total == 0) {
            Some(counter) => {
                let affinity_group = self.affinity_group(counter);
                let parts = counters[counter].parts().iter().filter(|part| !part.is_disjoint(&attempt.allowed));
                let ranked = parts
                    .sorted_by_cached_key(|part| (self.hardship(&affinity_group, part), part.is_disjoint(&self.busy)));
                ranked.map(|part| part & &attempt.allowed).collect()
            }
            None => Vec::new(),
        };
        regions.push(attempt.allowed.clone());
        if let (Some(&counter), true) = (on_hosts.first(), attempt.company.is_empty()) {
            let roomy = self.sites_for_affinity_group(group, &self.affinity_group(counter));
            regions = regions.into_iter().flat_map(|region| [&region & &roomy, region]).collect();
        }
        regions
    }

    /// The groups that follow a counter's pods, directly or through each other, with their numbers of pods.
    fn affinity_group(&self, counter: usize) -> Vec<(usize, usize)> {
        let mut affinity_group = Vec::new();
        let mut counters = vec![counter];
        let mut next = 0;
        while let Some(followers) = counters.get(next).map(|counter| &self.followers[counter]) {
            next += 1;
            affinity_group.extend(followers);
            for &led in followers.iter().flat_map(|&(group, _)| &self.scene.groups[group].residence.counted_in) {
                let same_key = self.scene.topology.counters[led].key() == self.scene.topology.counters[counter].key();
                if same_key && self.followers.contains_key(&led) && !counters.contains(&led) {
                    counters.push(led);
                }
            }
        }
        affinity_group.into_iter().unique().collect()
    }

    /// How badly a domain suits an affinity group: the pods that it strands, how light their pools are, and a rough price.
    fn hardship(&self, affinity_group: &[(usize, usize)], domain: &SiteSet) -> (usize, i64, u64) {
        let (mut stranded, mut lightness, mut price) = (0, 0, 0_u64);
        for &(id, pods) in affinity_group {
            let group = &self.scene.groups[id];
            let hosts = &(&self.state.open & domain) & &*group.sites;
            let room_on = |site| {
                copies(&group.size, self.state.room(site))
                    .min(self.state.tallies(site).room_for(&group.residence.marks))
            };
            let homeless = pods.saturating_sub(hosts.ones().map(|site| room_on(site) as usize).sum());
            let offers = &(&self.scene.launchable(id).fitting & domain) & &self.affordable;
            let slots = |offer: usize| self.scene.limits.affordable(&self.scene.offers()[offer], &self.state.left);
            let each = |offer: usize| copies(&group.size, &self.scene.empty_nodes.of(offer).room).max(1) as usize;
            // An offer with too few slots, such as a small reservation, says little about the domain as a whole.
            let enough = offers.ones().find(|&offer| slots(offer).saturating_mul(each(offer)) >= homeless);
            match enough.or(offers.minimum()).filter(|_| homeless > 0) {
                Some(offer) => {
                    let nodes = homeless.div_ceil(each(offer));
                    stranded += nodes.saturating_sub(slots(offer));
                    lightness -= i64::from(self.scene.offers()[offer].pool().weight) - 100;
                    price =
                        price.saturating_add(self.scene.offers()[offer].price.micros().saturating_mul(nodes as u64));
                }
                None => stranded += homeless,
            }
        }
        (stranded, lightness, price)
    }

    /// The sites with room for one pod of `leader` and for its share of the pods that must join it.
    fn sites_for_affinity_group(&self, leader: usize, affinity_group: &[(usize, usize)]) -> SiteSet {
        let groups = &self.scene.groups;
        let leads_itself = affinity_group.iter().any(|&(group, _)| group == leader);
        let mut size = if leads_itself { vec![0; groups[leader].size.len()] } else { groups[leader].size.clone() };
        let mut sites = self.scene.sites.all();
        for &(id, pods) in affinity_group {
            let share = if leads_itself { pods } else { pods.div_ceil(groups[leader].pods.len()) };
            consume(&mut size, &groups[id].size, -(share as i64));
            sites.intersect_with(&groups[id].sites);
        }
        let mut offers = sites.clone();
        affinity_group.iter().for_each(|&(id, _)| offers.intersect_with(&self.scene.launchable(id).fitting));
        offers.extend(sites.intersection(&self.state.open).filter(|&site| copies(&size, self.state.room(site)) > 0));
        offers
    }

    /// `None` for a group that nothing follows onto its nodes, or that follows itself and so has no choice.
    pub(super) fn node_followers(&self, leader: usize) -> Option<NodeFollowers> {
        let group = &self.scene.groups[leader];
        let &tally = group.residence.marks.counted.iter().find(|tally| self.followers.contains_key(tally))?;
        let affinity_group = self.affinity_group(tally);
        let shares = affinity_group.iter().map(|&(id, pods)| (id, pods.div_ceil(group.pods.len()) as u32));
        affinity_group.iter().all(|&(id, _)| id != leader).then(|| NodeFollowers(tally, shares.collect()))
    }

    /// What a bin will cost once its leaders' retinues have joined them, if they can.
    pub(super) fn cost_with(&self, bin: &Bin, NodeFollowers(leaders, followers): &NodeFollowers) -> Option<f64> {
        let mut full = bin.clone();
        for &(id, share) in followers {
            let (count, marks) =
                (share.saturating_mul(bin.tallies.count(*leaders)), &self.scene.groups[id].residence.marks);
            if full.tallies.room_for(marks) < count {
                return None;
            }
            full.add(self.scene, id, count, &self.scene.launchable(id).suitable, marks);
        }
        full.narrow(self.scene);
        full.offers.minimum().map(|offer| self.scene.offers()[offer].cost())
    }
}
