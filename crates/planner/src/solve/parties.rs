//! Looks ahead when placing a pod that others must be near to, so that it settles where they can follow.

use itertools::Itertools;

use super::{Bin, Solver, domains::Attempt};
use crate::{
    crowd::Tally,
    pack::{consume, copies},
    scene::SiteSet,
};

/// The pods that will join each pod of a group on its node: groups and counts. The tally counts the leaders.
pub(super) struct Retinue(Tally, Vec<(usize, u32)>);

impl Solver<'_, '_> {
    /// The allowed sites in the order to try them: first where the pods that will follow this one can go too.
    pub(super) fn regions(&self, group: usize, attempt: &Attempt) -> Vec<SiteSet> {
        let counters = &self.scene.topology.counters;
        let followed =
            self.scene.groups[group].residence.counted_in.iter().filter(|id| self.followers.contains_key(id));
        let (on_hosts, in_domains): (Vec<usize>, Vec<_>) = followed.partition(|&&id| counters[id].column.is_none());

        let mut regions = match in_domains.into_iter().find(|&id| self.state.census(id).total == 0) {
            Some(counter) => {
                let party = self.party(counter);
                let parts = counters[counter].parts().iter().filter(|part| !part.is_disjoint(&attempt.allowed));
                let ranked =
                    parts.sorted_by_cached_key(|part| (self.hardship(&party, part), part.is_disjoint(&self.busy)));
                ranked.map(|part| part & &attempt.allowed).collect()
            }
            None => Vec::new(),
        };
        regions.push(attempt.allowed.clone());
        if let (Some(&counter), true) = (on_hosts.first(), attempt.company.is_empty()) {
            let roomy = self.sites_for_party(group, &self.party(counter));
            regions = regions.into_iter().flat_map(|region| [&region & &roomy, region]).collect();
        }
        regions
    }

    /// The groups that follow a counter's pods, directly or through each other, with their numbers of pods.
    fn party(&self, counter: usize) -> Vec<(usize, usize)> {
        let mut party = Vec::new();
        let mut counters = vec![counter];
        let mut next = 0;
        while let Some(followers) = counters.get(next).map(|counter| &self.followers[counter]) {
            next += 1;
            party.extend(followers);
            for &led in followers.iter().flat_map(|&(group, _)| &self.scene.groups[group].residence.counted_in) {
                let same_key = self.scene.topology.counters[led].key() == self.scene.topology.counters[counter].key();
                if same_key && self.followers.contains_key(&led) && !counters.contains(&led) {
                    counters.push(led);
                }
            }
        }
        party.into_iter().unique().collect()
    }

    /// How badly a domain suits a party: the pods that it strands, how light their pools are, and a rough price.
    fn hardship(&self, party: &[(usize, usize)], domain: &SiteSet) -> (usize, i64, u64) {
        let (mut stranded, mut lightness, mut price) = (0, 0, 0_u64);
        for &(id, pods) in party {
            let group = &self.scene.groups[id];
            let hosts = &(&self.state.open & domain) & &*group.sites;
            let room_on = |site| {
                copies(&group.size, self.state.room(site)).min(self.state.crowd(site).room_for(&group.residence.marks))
            };
            let homeless = pods.saturating_sub(hosts.ones().map(|site| room_on(site) as usize).sum());
            let offers = &(&self.scene.launchable(id).fitting & domain) & &self.affordable;
            let slots = |offer: usize| self.scene.limits.affordable(&self.scene.offers()[offer], &self.state.left);
            let each = |offer: usize| copies(&group.size, &self.scene.frames.of(offer).room).max(1) as usize;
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
    fn sites_for_party(&self, leader: usize, party: &[(usize, usize)]) -> SiteSet {
        let groups = &self.scene.groups;
        let leads_itself = party.iter().any(|&(group, _)| group == leader);
        let mut size = if leads_itself { vec![0; groups[leader].size.len()] } else { groups[leader].size.clone() };
        let mut sites = self.scene.sites.all();
        for &(id, pods) in party {
            let share = if leads_itself { pods } else { pods.div_ceil(groups[leader].pods.len()) };
            consume(&mut size, &groups[id].size, -(share as i64));
            sites.intersect_with(&groups[id].sites);
        }
        let mut offers = sites.clone();
        party.iter().for_each(|&(id, _)| offers.intersect_with(&self.scene.launchable(id).fitting));
        offers.extend(sites.intersection(&self.state.open).filter(|&site| copies(&size, self.state.room(site)) > 0));
        offers
    }

    /// `None` for a group that nothing follows onto its nodes, or that follows itself and so has no choice.
    pub(super) fn retinue(&self, leader: usize) -> Option<Retinue> {
        let group = &self.scene.groups[leader];
        let &tally = group.residence.marks.counted.iter().find(|tally| self.followers.contains_key(tally))?;
        let party = self.party(tally);
        let shares = party.iter().map(|&(id, pods)| (id, pods.div_ceil(group.pods.len()) as u32));
        party.iter().all(|&(id, _)| id != leader).then(|| Retinue(tally, shares.collect()))
    }

    /// What a bin will cost once its leaders' retinues have joined them, if they can.
    pub(super) fn cost_with(&self, bin: &Bin, Retinue(leaders, followers): &Retinue) -> Option<f64> {
        let mut full = bin.clone();
        for &(id, share) in followers {
            let (count, marks) =
                (share.saturating_mul(bin.crowd.count(*leaders)), &self.scene.groups[id].residence.marks);
            if full.crowd.room_for(marks) < count {
                return None;
            }
            full.add(self.scene, id, count, &self.scene.launchable(id).suitable, marks);
        }
        full.narrow(self.scene);
        full.offers.minimum().map(|offer| self.scene.offers()[offer].cost())
    }
}
