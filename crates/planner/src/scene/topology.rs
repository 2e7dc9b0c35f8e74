//! Turns affinities, spreads and host ports into counters.
//!
//! A *counter* counts the pods of one selection in each domain of one topology key. Over hostnames its number doubles
//! as a tally of each node's [`Tallies`](crate::tallies::Tallies); over any other key its counts are in the state's census.

use std::{collections::BTreeSet, rc::Rc};

use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{HostPort, Pod, PodShape, Snapshot, canonical_key};

use super::{
    Group, Preference, Scene, SiteSet, Sites,
    selections::{SelectionId, Selections, Term},
    sites::Column,
};
use crate::tallies::Marks;

/// Every subset of a pod's preferences may be tried, so those past this many stand or fall together.
const MOST_PREFERENCES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RuleKind {
    Spread,
    Apart,
    Near,
}

/// One affinity, anti-affinity or spread of a group.
pub(crate) struct Rule {
    pub kind: RuleKind,
    pub counter: usize,
    /// Its bit among the group's preferences; zero if it is required.
    pub bit: u32,
    pub counts_self: bool,
    pub max_skew: u32,
    pub min_domains: u32,
    pub honors_node_affinity: bool,
    /// The offers on which a DaemonSet's pod will be among those counted.
    pub daemons: Option<SiteSet>,
    pub tie: Option<String>,
}

impl Rule {
    pub(crate) fn holds_under(&self, preferences: u32) -> bool {
        self.bit & !preferences == 0
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    selection: SelectionId,
    key: String,
    /// A spread counts only on these sites, and leaves out pods that are being deleted.
    spread_over: Option<Rc<SiteSet>>,
    /// Kept apart from required ones, so that a cap that was only a wish can be dropped.
    is_wish: bool,
}

pub(crate) struct Counter {
    identity: Identity,
    /// `None` over hostnames.
    pub column: Option<Rc<Column>>,
    /// Some pod being placed has a rule on it, so the domain of every pod that it counts must be settled.
    pub is_watched: bool,
}

impl Counter {
    pub(crate) fn key(&self) -> &str {
        &self.identity.key
    }

    pub(crate) fn is_wish(&self) -> bool {
        self.identity.is_wish
    }

    pub(crate) fn eligible(&self) -> Option<&SiteSet> {
        self.identity.spread_over.as_deref()
    }

    /// The domain in which a pod on this site counts, if it does.
    pub(crate) fn domain_of(&self, site: usize) -> Option<usize> {
        self.column.as_ref()?.of(site).filter(|_| self.eligible().is_none_or(|eligible| eligible.contains(site)))
    }

    /// The sites of each domain. Empty over hostnames.
    pub(crate) fn parts(&self) -> &[SiteSet] {
        self.column.as_deref().map_or(&[], Column::parts)
    }
}

/// What a pod adds to the counters wherever it runs.
#[derive(Clone, Default)]
pub(crate) struct Residence {
    /// Its tallies, with the caps that bind later pods: those of host ports and required anti-affinity.
    pub marks: Marks,
    pub counted_in: Vec<usize>,
    /// The counters whose pods it keeps out of its domain. Not those over hostnames.
    pub guards: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Topology {
    pub counters: Vec<Counter>,
    ids: FxHashMap<Identity, usize>,
    by_selection: Vec<Vec<usize>>,
    /// The host ports that the pods being placed want. Each has a tally, numbered after the counters.
    ports: Vec<HostPort>,
}

impl Topology {
    pub(super) fn new(
        snapshot: &Snapshot,
        groups: &mut [Group<'_>],
        selections: &Selections,
        sites: &Sites<'_>,
    ) -> Self {
        let ports: BTreeSet<_> = groups.iter().flat_map(|group| group.shape.host_ports.iter().cloned()).collect();
        let mut topology = Self {
            by_selection: vec![Vec::new(); selections.len()],
            ports: ports.into_iter().collect(),
            ..Self::default()
        };
        let mut with_daemons = FxHashMap::<SelectionId, SiteSet>::default();
        for daemon in snapshot.daemon_sets.values() {
            for selection in selections.containing(&daemon.key.namespace, &daemon.labels) {
                let offers = &sites.open_to(&daemon.shape) & &sites.all_offers;
                with_daemons.entry(selection).or_insert_with(|| sites.none()).union_with(&offers);
            }
        }
        for group in groups.iter_mut() {
            group.rules = group.terms.iter().map(|term| topology.rule(group, term, sites, &with_daemons)).collect();
            rank_wishes(group);
        }

        let wanted: BTreeSet<SelectionId> = groups.iter().flat_map(|group| group.selections.iter().copied()).collect();
        for pod in sites.hosts.iter().flat_map(|host| host.pods()).filter(|_| !wanted.is_empty()) {
            for identity in guarded_by(&pod.key.namespace, &pod.shape, selections) {
                if wanted.contains(&identity.selection) {
                    topology.counter(identity, sites);
                }
            }
        }
        for group in groups {
            group.residence = topology.residence(group.namespace(), &group.shape, &group.selections, false, selections);
        }
        topology
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.counters.is_empty() && self.ports.is_empty()
    }

    /// For sorting: the fewer domains a group can use that must keep apart or be kept apart from, the sooner it should choose.
    pub(super) fn choice_of_domains(&self, group: &Group<'_>) -> usize {
        let rules = group.rules.iter().filter(|rule| rule.kind != RuleKind::Near);
        let counters = rules.map(|rule| rule.counter).chain(group.residence.counted_in.iter().copied());
        let parts = counters.map(|counter| self.counters[counter].parts()).filter(|parts| !parts.is_empty());
        parts
            .map(|parts| parts.iter().filter(|part| !part.is_disjoint(&group.sites)).count())
            .min()
            .unwrap_or(usize::MAX)
    }

    fn rule(
        &mut self,
        group: &Group<'_>,
        term: &Term,
        sites: &Sites<'_>,
        daemons: &FxHashMap<SelectionId, SiteSet>,
    ) -> Rule {
        let on_hosts = term.key == keys::HOSTNAME;
        let identity = Identity {
            selection: term.selection,
            key: term.key.clone(),
            spread_over: term.spread.as_ref().map(|spread| {
                let mut over = if spread.honors_node_affinity && !on_hosts {
                    sites.selected_by_pod(&group.shape)
                } else {
                    sites.all()
                };
                if spread.honors_taints && !on_hosts {
                    over.intersect_with(&sites.tolerated(&group.shape.tolerations));
                }
                // A node counts only if it has the keys of all the pod's constraints of the same strength.
                for other in group.shape.spreads.iter().filter(|other| other.required == spread.required && !on_hosts) {
                    let labelled =
                        tenon_model::Requirement { key: other.topology_key.clone(), test: tenon_model::Test::Exists };
                    over.intersect_with(&sites.matching(&labelled));
                }
                Rc::new(over)
            }),
            is_wish: on_hosts && term.weight.is_some() && term.kind != RuleKind::Near,
        };
        let counter = self.counter(identity, sites);
        self.counters[counter].is_watched = true;
        Rule {
            kind: term.kind,
            counter,
            bit: 0,
            counts_self: group.selections.contains(&term.selection),
            max_skew: term.spread.as_ref().map_or(0, |spread| spread.max_skew),
            min_domains: term.spread.as_ref().map_or(1, |spread| spread.min_domains),
            honors_node_affinity: term.spread.as_ref().is_some_and(|spread| spread.honors_node_affinity),
            daemons: daemons.get(&term.selection).filter(|_| term.kind != RuleKind::Spread).cloned(),
            tie: term.tie.clone(),
        }
    }

    fn counter(&mut self, identity: Identity, sites: &Sites<'_>) -> usize {
        *self.ids.entry(identity).or_insert_with_key(|identity| {
            self.by_selection[identity.selection].push(self.counters.len());
            let column = (identity.key != keys::HOSTNAME).then(|| sites.column(&identity.key));
            self.counters.push(Counter { identity: identity.clone(), column, is_watched: false });
            self.counters.len() - 1
        })
    }

    fn residence(
        &self,
        namespace: &str,
        shape: &PodShape,
        member_of: &[SelectionId],
        is_terminating: bool,
        selections: &Selections,
    ) -> Residence {
        let mut residence = Residence::default();
        for &counter in member_of.iter().flat_map(|&selection| &self.by_selection[selection]) {
            if !(is_terminating && self.counters[counter].eligible().is_some()) {
                residence.counted_in.push(counter);
                residence.marks.counted.extend(self.counters[counter].column.is_none().then_some(counter));
            }
        }
        for &counter in guarded_by(namespace, shape, selections).filter_map(|identity| self.ids.get(&identity)) {
            match self.counters[counter].column {
                Some(_) => residence.guards.push(counter),
                None => residence.marks.caps.push((counter, residence.counted_in.contains(&counter).into())),
            }
        }
        for (tally, port) in (self.counters.len()..).zip(&self.ports) {
            if shape.host_ports.iter().any(|own| own.clashes_with(port)) {
                residence.marks.counted.push(tally);
                residence.marks.caps.extend(shape.host_ports.contains(port).then_some((tally, 1)));
            }
        }
        residence
    }
}

impl Scene<'_> {
    pub(super) fn residence_of(&self, pod: &Pod) -> Residence {
        let member_of = self.selections.containing(&pod.key.namespace, &pod.labels);
        self.topology.residence(&pod.key.namespace, &pod.shape, &member_of, pod.deletion.is_some(), &self.selections)
    }

    /// The pods that a counter counts, in words.
    pub(crate) fn describe(&self, counter: usize) -> String {
        self.selections.describe(self.topology.counters[counter].identity.selection)
    }
}

fn guarded_by<'s>(
    namespace: &'s str,
    shape: &'s PodShape,
    selections: &'s Selections,
) -> impl Iterator<Item = Identity> + 's {
    shape.anti_affinity.iter().filter_map(move |term| {
        let key = canonical_key(&term.topology_key).to_owned();
        Some(Identity { selection: selections.find(namespace, term)?, key, spread_over: None, is_wish: false })
    })
}

/// Appends a group's preferred rules to its preferences: spreads, then anti-affinity, then affinity, each by weight.
fn rank_wishes(group: &mut Group<'_>) {
    let mut wishes: Vec<usize> = (0..group.terms.len()).filter(|&rule| group.terms[rule].weight.is_some()).collect();
    wishes.sort_by_key(|&rule| (group.terms[rule].kind, std::cmp::Reverse(group.terms[rule].weight)));
    group.preferences.extend(wishes.into_iter().map(Preference::Rule));
    for rank in 0..group.preferences.len() {
        if let Preference::Rule(rule) = group.preferences[rank] {
            group.rules[rule].bit = group.bit_of(rank);
        }
    }
}

impl Group<'_> {
    /// The set of all its preferences. Counting down from it drops the least important first.
    pub(crate) fn all_preferences(&self) -> u32 {
        (1 << self.preferences.len().min(MOST_PREFERENCES)) - 1
    }

    pub(crate) fn bit_of(&self, rank: usize) -> u32 {
        1 << self.preferences.len().min(MOST_PREFERENCES).saturating_sub(rank + 1)
    }
}
