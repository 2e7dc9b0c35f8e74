//! Whether kube-scheduler would let a pod onto a node.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tenon_checker::select::{self, list, text};
use tenon_model::Labels;

use super::index::{Node, Pod};
use crate::{Object, cluster::GANG_MINIMUM, world::World};

pub(super) const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Pods counted by the value of a topology key.
pub(super) type Counts<'a> = BTreeMap<&'a str, i64>;

/// What is worked out once for a pod, and then asked of each node.
pub(super) struct Filter<'a> {
    world: &'a World,
    pod: &'a Pod,
    nominees: &'a [Arc<Pod>],
    spreads: Vec<(&'a Value, Counts<'a>)>,
    /// For each term of its affinity: the topology key, and where the pods are that match all terms.
    company: Vec<(&'a str, Counts<'a>)>,
    /// The labels of the domains that an anti-affinity, its own or another pod's, keeps it out of.
    shunned: Vec<(&'a str, &'a str)>,
}

impl<'a> Filter<'a> {
    /// Whether a change to something other than a node can make that node fit.
    pub(super) fn looks_beyond_node(world: &World, pod: &Pod) -> bool {
        let spec = pod.spec();
        let rules = [&spec["topologySpreadConstraints"], &spec["resourceClaims"], &spec["affinity"]["podAffinity"]];
        !world.index.with_affinity.is_empty()
            || !pod.object.annotation(GANG_MINIMUM).is_empty()
            || rules.iter().any(|rule| !rule.is_null())
    }

    pub(super) fn new(world: &'a World, pod: &'a Pod, nominees: &'a [Arc<Pod>]) -> Self {
        let spreads = list(&pod.spec()["topologySpreadConstraints"]).iter();
        let spreads = spreads.filter(|spread| spread["whenUnsatisfiable"] == "DoNotSchedule");
        let terms = |pod: &'a Pod, rule: &str| list(&pod.spec()["affinity"][rule][REQUIRED]);
        let wanted = terms(pod, "podAffinity");
        let is_company = |other: &Pod| wanted.iter().all(|term| term_selects(world, term, pod, other));
        let company = wanted.iter().map(|term| (key_of(term), count(world, key_of(term), |_| true, is_company)));
        let mut shunned = Vec::new();
        for term in terms(pod, "podAntiAffinity") {
            let counts = count(world, key_of(term), |_| true, |other| term_selects(world, term, pod, other));
            shunned.extend(counts.into_iter().filter(|(_, pods)| *pods > 0).map(|(domain, _)| (key_of(term), domain)));
        }
        for other in world.index.with_affinity.values() {
            let against = terms(other, "podAntiAffinity").iter().filter(|term| term_selects(world, term, other, pod));
            shunned.extend(against.filter_map(|term| Some((key_of(term), domain_of(world, other, key_of(term))?))));
        }
        let spreads = spreads.map(|spread| (spread, count_spread(world, pod, spread))).collect();
        Self { world, pod, nominees, spreads, company: company.collect(), shunned }
    }

    pub(super) fn admits(&self, node: &Node) -> bool {
        let tolerations = list(&self.pod.spec()["tolerations"]);
        let cordon = || [json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})];
        self.has_room(node)
            && selects(self.pod.spec(), &node.name, &node.labels)
            && select::tolerates_all(tolerations, node.object.items("/spec/taints"))
            && (!node.object.is_cordoned() || select::tolerates_all(tolerations, &cordon()))
            && self.has_ports(node)
            && self.keeps_spreads(node)
            && self.has_company(node)
            && !self.shunned.iter().any(|(key, domain)| node.labels.get(*key).is_some_and(|own| own == domain))
            && self.world.allocation(&self.pod.object, &node.name).is_some()
    }

    /// Pods that are nominated to the node count as if they were on it, unless they rank lower.
    fn has_room(&self, node: &Node) -> bool {
        let is_ahead = |other: &&Arc<Pod>| {
            other.object["status"]["nominatedNodeName"] == *node.name
                && other.key != self.pod.key
                && other.priority() >= self.pod.priority()
        };
        let (ahead, load): (Vec<_>, _) =
            (self.nominees.iter().filter(is_ahead).collect(), self.world.index.load(&node.name));
        self.pod.requests.iter().filter(|(_, amount)| **amount > 0).all(|(name, amount)| {
            let taken: i64 =
                ahead.iter().filter_map(|other| other.requests.get(name)).chain(load.requested.get(name)).sum();
            taken + amount <= node.allocatable.get(name).copied().unwrap_or(0)
        })
    }

    /// By resources and claimed devices alone.
    pub(super) fn copies_that_fit(&self, node: &Node) -> usize {
        let index = &self.world.index;
        let free = |name: &String| {
            node.allocatable.get(name).unwrap_or(&0) - index.load(&node.name).requested.get(name).unwrap_or(&0)
        };
        let by_resources = self
            .pod
            .requests
            .iter()
            .filter_map(|(name, amount)| usize::try_from(free(name).checked_div(*amount)?).ok());
        let [devices, taken] =
            [&index.devices, &index.allocated].map(|table| table.get(&node.name).map_or(0, |it| it.len()));
        let by_devices = devices.saturating_sub(taken).checked_div(list(&self.pod.spec()["resourceClaims"]).len());
        by_resources.chain(by_devices).min().unwrap_or(0)
    }

    fn has_ports(&self, node: &Node) -> bool {
        let others = || self.world.index.load(&node.name).pods.values().flat_map(|other| host_ports(other));
        host_ports(self.pod).all(|port| others().all(|taken| taken != port))
    }

    fn keeps_spreads(&self, node: &Node) -> bool {
        self.spreads.iter().all(|(spread, counts)| {
            let Some(domain) = node.labels.get(key_of(spread)) else { return false };
            let is_enough = counts.len() as i64 >= spread["minDomains"].as_i64().unwrap_or(1);
            let least = counts.values().min().filter(|_| is_enough).unwrap_or(&0);
            let here = counts.get(domain.as_str()).unwrap_or(&0) + i64::from(rule_selects(spread, self.pod, self.pod));
            Some(here - least) <= spread["maxSkew"].as_i64()
        })
    }

    /// The first of a group of pods that want each other may go anywhere.
    fn has_company(&self, node: &Node) -> bool {
        let terms = list(&self.pod.spec()["affinity"]["podAffinity"][REQUIRED]);
        let is_first = || {
            self.company.iter().all(|(_, counts)| counts.values().all(|pods| *pods == 0))
                && terms.iter().all(|term| term_selects(self.world, term, self.pod, self.pod))
        };
        self.company.iter().all(|(key, counts)| {
            node.labels.get(*key).is_some_and(|domain| counts.get(domain.as_str()) > Some(&0) || is_first())
        })
    }
}

impl World {
    /// Whether an anti-affinity, a bound pod's own or another's, is against a pod of the same node.
    pub(crate) fn has_shunned_neighbour(&self, key: &str, node: &str) -> bool {
        let Some(pod) = self.index.pods.get(key) else { return false };
        let shuns = |owner: &Pod, other: &Pod| {
            let terms = list(&owner.spec()["affinity"]["podAntiAffinity"][REQUIRED]);
            terms.iter().any(|term| term_selects(self, term, owner, other))
        };
        self.index.load(node).pods.values().any(|other| other.key != key && (shuns(pod, other) || shuns(other, pod)))
    }
}

fn host_ports(pod: &Pod) -> impl Iterator<Item = (i64, &str)> {
    let ports = list(&pod.spec()["containers"]).iter().flat_map(|container| list(&container["ports"]));
    ports.filter_map(|port| Some((port["hostPort"].as_i64()?, port["protocol"].as_str().unwrap_or("TCP"))))
}

/// By a pod spec's node selector and required node affinity.
pub(crate) fn selects(spec: &Value, node: &str, labels: &Labels) -> bool {
    select::has_all(&spec["nodeSelector"], labels)
        && select::selects_node(&spec["affinity"]["nodeAffinity"][REQUIRED], node, labels)
}

pub(super) fn key_of(rule: &Value) -> &str {
    text(&rule["topologyKey"])
}

pub(super) fn domain_of<'a>(world: &'a World, pod: &Pod, key: &str) -> Option<&'a str> {
    world.index.nodes.get(pod.object.node_name()?)?.labels.get(key).map(String::as_str)
}

pub(super) fn count<'a>(
    world: &'a World,
    key: &str,
    includes: impl Fn(&Node) -> bool,
    counts: impl Fn(&Pod) -> bool,
) -> Counts<'a> {
    let mut domains = Counts::new();
    for node in world.index.nodes.values().filter(|node| includes(node)) {
        if let Some(domain) = node.labels.get(key) {
            let pods = world.index.load(&node.name).pods.values();
            *domains.entry(domain).or_default() += pods.filter(|pod| counts(pod)).count() as i64;
        }
    }
    domains
}

/// Cordoned and tainted nodes make domains too, unless the constraint honours taints.
pub(super) fn count_spread<'a>(world: &'a World, pod: &Pod, spread: &Value) -> Counts<'a> {
    let tolerates =
        |node: &Node| select::tolerates_all(list(&pod.spec()["tolerations"]), node.object.items("/spec/taints"));
    let includes = |node: &Node| {
        (spread["nodeAffinityPolicy"] == "Ignore" || selects(pod.spec(), &node.name, &node.labels))
            && (spread["nodeTaintsPolicy"] != "Honor" || tolerates(node))
    };
    let counts = |other: &Pod| {
        rule_selects(spread, pod, other)
            && other.object.namespace() == pod.object.namespace()
            && !other.object.is_deleting()
    };
    count(world, key_of(spread), includes, counts)
}

fn rule_selects(rule: &Value, owner: &Pod, other: &Pod) -> bool {
    let mut own = list(&rule["matchLabelKeys"]).iter().filter_map(|key| owner.labels.get_key_value(text(key)));
    select::selects(&rule["labelSelector"], &other.labels)
        && own.all(|(key, value)| other.labels.get(key) == Some(value))
}

/// Whether a term of `owner`'s affinity or anti-affinity is about `other`.
pub(super) fn term_selects(world: &World, term: &Value, owner: &Pod, other: &Pod) -> bool {
    let (namespace, names) = (other.object.namespace(), list(&term["namespaces"]));
    let labels = || world.store.get("namespaces", namespace).map(|it| select::labels(it.at("/metadata/labels")));
    rule_selects(term, owner, other)
        && match &term["namespaceSelector"] {
            Value::Null if names.is_empty() => namespace == owner.object.namespace(),
            selector => names.contains(&namespace.into()) || select::selects(selector, &labels().unwrap_or_default()),
        }
}
