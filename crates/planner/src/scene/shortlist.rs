//! Figures that let many small placements be tried quickly on one scene.

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Preference, Scene, SiteSet};

impl Scene<'_> {
    /// The offers that no cheaper one can stand in for, for any of the scene's pods. The packer needs no others.
    pub(crate) fn shortlist(&self) -> SiteSet {
        let launchable = (0..self.groups.len()).map(|group| self.launchable(group));
        let wished =
            self.groups.iter().flat_map(|group| &group.preferences).filter_map(|preference| match preference {
                Preference::Sites(sites) => Some(sites),
                Preference::EarliestAlternatives | Preference::Rule(_) => None,
            });
        let by_daemons = self.groups.iter().flat_map(|group| &group.rules).flat_map(|rule| &rule.daemons);
        let eligible = self.topology.counters.iter().filter_map(|counter| counter.eligible());
        let sets = launchable
            .map(|found| &found.suitable)
            .chain(wished)
            .chain(by_daemons)
            .chain(eligible)
            .unique()
            .collect_vec();
        let columns = self.topology.counters.iter().filter_map(|counter| counter.column.as_ref());
        let columns = columns.unique_by(|column| std::rc::Rc::as_ptr(column)).collect_vec();

        let mut rivals = FxHashMap::<_, Vec<usize>>::default();
        let mut shortlist = self.sites.none();
        for id in self.empty_nodes.available.ones() {
            let (offer, empty_node) = (&self.offers()[id], self.empty_nodes.of(id));
            let in_sets: FixedBitSet = sets.iter().positions(|set| set.contains(id)).collect();
            let domains = columns.iter().map(|column| column.of(id)).collect_vec();
            let bought = (offer.offering().capacity_type, offer.offering().reservation.as_ref().map(|held| &held.id));
            let rivals =
                rivals.entry((offer.purchase.pool.index, empty_node.device_set, bought, in_sets, domains)).or_default();
            let stands_in = |&rival: &usize| {
                let is_charged_no_less =
                    |(limit, charge)| self.limits.charges(offer).any(|own| own >= (limit, charge) && own.0 == limit);
                self.empty_nodes.of(rival).room.iter().zip(&empty_node.room).all(|(theirs, ours)| theirs >= ours)
                    && self.limits.charges(&self.offers()[rival]).all(is_charged_no_less)
            };
            if !rivals.iter().rev().any(stands_in) {
                rivals.push(id);
                shortlist.insert(id);
            }
        }
        shortlist
    }

    /// The least that one pod's share of a new node costs, in dollars an hour.
    pub(crate) fn worth(&self, group: usize, among: &SiteSet) -> f64 {
        let (fitting, group) = (&self.launchable(group).fitting, &self.groups[group]);
        let need_counts = group.need_counts();
        let cost = |offer: usize| {
            let empty_node = self.empty_nodes.of(offer);
            let shares = group.size.iter().zip(&empty_node.room).map(|(&size, &room)| size as f64 / room.max(1) as f64);
            let mut share = shares.fold(0.0, f64::max);
            self.device_needs.walk(empty_node.device_set, &need_counts, |taken| {
                share = taken.shares.iter().map(|s| s.fraction).fold(share, f64::max)
            });
            share * self.offers()[offer].price.dollars()
        };
        fitting.intersection(among).map(cost).min_by(f64::total_cmp).unwrap_or(0.0)
    }
}
