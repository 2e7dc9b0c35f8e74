//! Where affinities and spreads allow a pod, given the pods placed so far.

use super::{Demand, Solver};
use crate::{
    scene::{Preference, Rule, RuleKind, SiteSet},
    tallies::{Marks, Tallies, Tally},
};

/// What the next pod of a group must keep to, under one set of its preferences.
pub(super) struct Attempt {
    pub allowed: SiteSet,
    pub marks: Marks,
    /// Tallies that its node must have a pod in, each with the offers on which a DaemonSet sees to that.
    pub company: Vec<(Tally, Option<SiteSet>)>,
    pub wants_earliest: bool,
}

impl Attempt {
    pub(super) fn admits(&self, tallies: &Tallies) -> bool {
        tallies.room_for(&self.marks) > 0 && self.company.iter().all(|&(tally, _)| tallies.count(tally) > 0)
    }
}

/// What one rule makes of the sites.
pub(crate) enum Verdict {
    Anywhere,
    Only(SiteSet),
    /// Only on a node that has a counted pod.
    InCompany,
    /// Only on a node whose count stays within this.
    Capped(u32),
}

impl Solver<'_, '_> {
    pub(super) fn attempt(&self, group_id: usize, preferences: u32) -> Attempt {
        let group = &self.scene.groups[group_id];
        let mut attempt = Attempt {
            allowed: SiteSet::clone(&group.sites),
            marks: group.residence.marks.clone(),
            company: Vec::new(),
            wants_earliest: false,
        };
        for (_, preference) in
            group.preferences.iter().enumerate().filter(|&(rank, _)| preferences & group.bit_of(rank) != 0)
        {
            match preference {
                Preference::EarliestAlternatives => attempt.wants_earliest = true,
                Preference::Sites(sites) => attempt.allowed.intersect_with(sites),
                Preference::Rule(_) => {}
            }
        }
        for rule in &group.rules {
            if !rule.holds_under(preferences) {
                // Having given up its own wish, the pod is not held to the same wish of its peers.
                attempt.marks.counted.retain(|&t| t != rule.counter || !self.scene.topology.counters[t].is_wish());
                continue;
            }
            match self.verdict(group_id, rule) {
                Verdict::Anywhere => {}
                Verdict::Only(sites) => attempt.allowed.intersect_with(&sites),
                Verdict::InCompany => attempt.company.push((rule.counter, rule.daemons.clone())),
                Verdict::Capped(cap) => attempt.marks.caps.push((rule.counter, cap)),
            }
            if let (RuleKind::Apart, Some(daemons)) = (rule.kind, &rule.daemons) {
                attempt.allowed.difference_with(daemons);
            }
        }
        self.guarded_against(group_id).for_each(|(_, part)| attempt.allowed.difference_with(part));
        attempt
    }

    /// The domains from which other pods' anti-affinity keeps a group, each with its counter.
    pub(crate) fn guarded_against(&self, group: usize) -> impl Iterator<Item = (usize, &SiteSet)> {
        self.scene.groups[group].residence.counted_in.iter().flat_map(|&counter| {
            let parts = self.scene.topology.counters[counter].parts().iter().zip(&self.state.census(counter).guards);
            parts.filter(|&(_, &guards)| guards > 0).map(move |(part, _)| (counter, part))
        })
    }

    pub(crate) fn verdict(&self, group: usize, rule: &Rule) -> Verdict {
        let counter = &self.scene.topology.counters[rule.counter];
        let census = self.state.census(rule.counter);
        // The first of a group that selects itself may go anywhere, or none ever could.
        let is_first = rule.counts_self && census.total == 0;
        let domains_where = |test: &dyn Fn(u32) -> bool| {
            let mut sites = self.scene.sites.none();
            let parts = counter.parts().iter().zip(&census.pods);
            parts.filter(|&(_, &pods)| test(pods)).for_each(|(part, _)| sites.union_with(part));
            sites
        };
        match (rule.kind, counter.column.is_some()) {
            (RuleKind::Near, false) if is_first => Verdict::Anywhere,
            (RuleKind::Near, false) => Verdict::InCompany,
            (RuleKind::Apart, false) => Verdict::Capped(rule.counts_self.into()),
            (RuleKind::Spread, false) => Verdict::Capped(rule.max_skew.saturating_add(self.emptiest_host(group, rule))),
            (RuleKind::Near, true) => {
                let mut near = domains_where(&|pods| is_first || pods > 0);
                rule.daemons.iter().for_each(|daemons| near.union_with(&(daemons & &domains_where(&|_| true))));
                Verdict::Only(near)
            }
            (RuleKind::Apart, true) => {
                let mut apart = domains_where(&|pods| pods > 0);
                apart.toggle_range(..);
                Verdict::Only(apart)
            }
            (RuleKind::Spread, true) => {
                let most = self.emptiest_domain(group, rule).saturating_add(rule.max_skew);
                let mut even = domains_where(&|pods| pods + u32::from(rule.counts_self) <= most);
                counter.eligible().iter().for_each(|eligible| even.intersect_with(eligible));
                Verdict::Only(even)
            }
        }
    }

    /// The domains that a spread is over: those that have a node, and those where one could be launched for the pod.
    pub(crate) fn spread_domains(&self, group: usize, rule: &Rule) -> Vec<usize> {
        let counter = &self.scene.topology.counters[rule.counter];
        let census = self.state.census(rule.counter);
        let launchable = std::cell::LazyCell::new(|| &self.scene.launchable(group).fitting & &self.affordable);
        (0..counter.parts().len())
            .filter(|&at| census.hosts[at] > 0 || census.pods[at] > 0 || !counter.parts()[at].is_disjoint(&launchable))
            .collect()
    }

    /// A spread leaves out the domains that have no node and could get none for its pod, but a node for other pods makes
    /// one count. This keeps fallbacks out of them, and returns those, by counter, that a first choice lies in.
    pub(super) fn domains_opened_unseen(&mut self, demand: &Demand) -> Vec<(usize, usize)> {
        let (scene, mut opened) = (self.scene, Vec::new());
        let groups = demand.iter().map(|pods| pods[0].group);
        for (group, rule) in groups.flat_map(|group| scene.groups[group].rules.iter().map(move |rule| (group, rule))) {
            let counter = &scene.topology.counters[rule.counter];
            if self.bins.is_empty()
                || !matches!(rule.kind, RuleKind::Spread)
                || !rule.holds_under(0)
                || counter.column.is_none()
            {
                continue;
            }
            // Pods do not tell: those of this plan may have come to a domain after the spread's own were placed.
            let (hosts, launchable) =
                (&self.state.census(rule.counter).hosts, &scene.launchable(group).fitting & &self.affordable);
            for (domain, part) in counter.parts().iter().enumerate() {
                if hosts[domain] > 0 || !part.is_disjoint(&launchable) {
                    continue;
                }
                let part = counter.eligible().map_or_else(|| part.clone(), |eligible| part & eligible);
                if self.bins.iter().any(|bin| part.contains(bin.chosen)) {
                    opened.push((rule.counter, domain));
                } else {
                    self.bins.iter_mut().for_each(|bin| bin.offers.difference_with(&part));
                }
            }
        }
        opened
    }

    fn emptiest_domain(&self, group: usize, rule: &Rule) -> u32 {
        let domains = self.spread_domains(group, rule);
        let pods = domains.iter().map(|&domain| self.state.census(rule.counter).pods[domain]);
        pods.min().filter(|_| domains.len() >= rule.min_domains as usize).unwrap_or(0)
    }

    /// While a node can be launched, an empty host is always to be had.
    fn emptiest_host(&self, group: usize, rule: &Rule) -> u32 {
        if !self.affordable.is_clear() || !self.bins.is_empty() {
            return 0;
        }
        let (sites, shape) = (&self.scene.sites, &self.scene.groups[group].shape);
        let hosts = sites.host_sites().filter(|&site| {
            let host = sites.host(site);
            !host.is_leaving && (!rule.honors_node_affinity || shape.selects_node(host.name(), host.labels()))
        });
        let counts: Vec<u32> = hosts.map(|site| self.state.tallies(site).count(rule.counter)).collect();
        counts.iter().copied().min().filter(|_| counts.len() >= rule.min_domains as usize).unwrap_or(0)
    }

    /// Whether each pod of a group changes, or depends on, the count of a zone or the like.
    pub(super) fn is_counted_in_domains(&self, group: usize) -> bool {
        let rules = self.scene.groups[group].rules.iter();
        self.counters_to_settle(group).next().is_some()
            || rules.into_iter().any(|rule| self.scene.topology.counters[rule.counter].column.is_some())
    }

    fn counters_to_settle(&self, group: usize) -> impl Iterator<Item = usize> {
        let (residence, counters) = (&self.scene.groups[group].residence, &self.scene.topology.counters);
        let watched =
            residence.counted_in.iter().filter(|&&id| counters[id].is_watched && counters[id].column.is_some());
        watched.chain(&residence.guards).copied()
    }

    /// Counts a pod in at the domains of `best`, and narrows `offers` to those in the same ones.
    pub(super) fn settle_domains(&mut self, group: usize, offers: &mut SiteSet, best: usize) {
        self.narrow_to_domains(group, offers, best);
        self.state.settle(self.scene, &self.scene.groups[group].residence, best);
    }

    pub(super) fn narrow_to_domains(&self, group: usize, offers: &mut SiteSet, best: usize) {
        for counter in self.counters_to_settle(group).map(|id| &self.scene.topology.counters[id]) {
            match counter.domain_of(best) {
                Some(domain) => {
                    offers.intersect_with(&counter.parts()[domain]);
                    counter.eligible().iter().for_each(|eligible| offers.intersect_with(eligible));
                }
                None => *offers = self.scene.sites.those(offers.ones().filter(|&o| counter.domain_of(o).is_none())),
            }
        }
    }
}
