//! What else would have been possible, found by trying everything.

use std::cmp::Reverse;

use itertools::Itertools;
use tenon_model::Price;

use crate::check::{Layout, Purchase};
use crate::cluster::{Cluster, Node, Pod};
use crate::filter::Scheduler;

/// Orders layouts from best to worst: more pods first, then a lower price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outcome {
    pub placed: Reverse<usize>,
    pub price: Price,
}

impl Cluster<'_> {
    /// The layout with one more pod, on one of its nodes or a further one, if there is such a layout.
    pub fn add_pod(&self, layout: &Layout, pod: &str) -> Option<Layout> {
        let with = |purchase: Option<Purchase>, node: &str| {
            let mut layout = layout.clone();
            layout.purchases.extend(purchase);
            layout.bindings.push((pod.to_owned(), node.to_owned()));
            self.check(&layout).is_ok().then_some(layout)
        };
        let mut present = self.nodes.iter().map(|node| &node.name).chain(layout.purchases.iter().map(|one| &one.name));
        let further = || self.hosts(&[&self.pods[pod]], &self.purchases("further"));
        present
            .find_map(|node| with(None, node))
            .or_else(|| further().into_iter().find_map(|purchase| with(Some(purchase), "further")))
    }

    /// The purchases that could run the pod with nothing else about.
    pub fn hosts_of(&self, pod: &str) -> Vec<Purchase> {
        self.hosts(&[&self.pods[pod]], &self.purchases("alone"))
    }

    fn hosts(&self, pods: &[&Pod], purchases: &[(Purchase, Node)]) -> Vec<Purchase> {
        let able = purchases.iter().filter(|(_, node)| self.holds(node, self.daemons_on(node), pods));
        able.map(|(purchase, _)| purchase.clone()).collect()
    }

    fn holds<'p>(&self, node: &Node, mut neighbours: Vec<&'p Pod>, pods: &[&'p Pod]) -> bool {
        pods.iter().all(|pod| {
            let fits = self.local_rule(pod, node, &neighbours).is_none();
            neighbours.push(pod);
            fits
        })
    }

    /// The best of all layouts. For a handful of pods only.
    pub fn best(&self) -> (Outcome, Layout) {
        let pods: Vec<_> = self.pending().map(|key| &self.pods[key]).collect();
        let mut search = Search {
            cluster: self,
            existing: Scheduler::new(self, []).nodes,
            purchases: self.purchases(""),
            hosts: Default::default(),
            best: (Outcome { placed: Reverse(0), price: Price::ZERO }, Layout::default()),
        };
        search.group(&pods, &mut vec![Vec::new(); self.nodes.len()]);
        search.best
    }
}

struct Search<'c> {
    cluster: &'c Cluster<'c>,
    existing: Vec<(Node, Vec<&'c Pod>)>,
    purchases: Vec<(Purchase, Node)>,
    /// What could hold a group of pods, by their keys.
    hosts: std::collections::HashMap<Vec<&'c str>, Vec<Purchase>>,
    best: (Outcome, Layout),
}

impl<'c> Search<'c> {
    /// Puts each pod in one of the groups, in a new one, or nowhere. The first groups are the existing nodes'.
    fn group(&mut self, pods: &[&'c Pod], groups: &mut Vec<Vec<&'c Pod>>) {
        let Some((pod, rest)) = pods.split_first() else { return self.buy(groups, &mut Vec::new()) };
        for index in 0..groups.len() {
            groups[index].push(pod);
            if self.may_hold(index, &groups[index]) {
                self.group(rest, groups);
            }
            groups[index].pop();
        }
        groups.push(vec![pod]);
        self.group(rest, groups);
        groups.pop();
        self.group(rest, groups);
    }

    /// Whether the rules that look at one node let an existing one take a group.
    fn may_hold(&self, index: usize, group: &[&'c Pod]) -> bool {
        self.existing.get(index).is_none_or(|(node, running)| self.cluster.holds(node, running.clone(), group))
    }

    /// Buys a node for each new group, in every way that could beat the best so far.
    fn buy(&mut self, groups: &[Vec<&'c Pod>], bought: &mut Vec<Purchase>) {
        let cluster = self.cluster;
        let placed = Reverse(groups.iter().map(Vec::len).sum());
        let outcome = Outcome { placed, price: bought.iter().map(|purchase| cluster.price(purchase)).sum() };
        if outcome >= self.best.0 {
            return;
        }
        let Some(group) = groups.get(cluster.nodes.len() + bought.len()) else {
            return self.bind(groups, bought, outcome);
        };
        let keys = group.iter().map(|pod| pod.key.as_str()).collect();
        for host in self.hosts.entry(keys).or_insert_with(|| cluster.hosts(group, &self.purchases)).clone() {
            bought.push(Purchase { name: format!("new-{}", bought.len()), ..host });
            self.buy(groups, bought);
            bought.pop();
        }
    }

    fn bind(&mut self, groups: &[Vec<&'c Pod>], bought: &[Purchase], outcome: Outcome) {
        let Ok(mut scheduler) = self.cluster.scheduler(bought) else { return };
        let seats = groups.iter().enumerate().flat_map(|(node, pods)| pods.iter().map(move |pod| (*pod, node)));
        if let Some(bindings) = bind_in_any_order(&mut scheduler, &seats.collect_vec()) {
            self.best = (outcome, Layout { purchases: bought.to_vec(), bindings });
        }
    }
}

fn bind_in_any_order<'c>(scheduler: &mut Scheduler<'c>, seats: &[(&'c Pod, usize)]) -> Option<Vec<(String, String)>> {
    if seats.is_empty() {
        return Some(Vec::new());
    }
    (0..seats.len()).find_map(|first| {
        let mut rest = seats.to_vec();
        let (pod, node) = rest.remove(first);
        scheduler.bind(pod, node).ok()?;
        let later = bind_in_any_order(scheduler, &rest);
        scheduler.nodes[node].1.pop();
        Some([vec![(pod.key.clone(), scheduler.nodes[node].0.name.clone())], later?].concat())
    })
}
