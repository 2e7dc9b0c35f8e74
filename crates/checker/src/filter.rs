//! kube-scheduler's filters, each by its definition and with no index or cache.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::cluster::{Amounts, Cluster, GPU, Node, Pod, REQUIRED, sum};
use crate::select::{self, labels, list, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Cordon,
    Selector,
    Taint,
    Resources,
    Devices,
    HostPort,
    Volume,
    AttachLimit,
    Spread,
    Affinity,
    AntiAffinity,
    Offering,
    PoolRequirements,
    PoolLimit,
    MinValues,
    /// The plan disagrees with itself or leaves something out.
    Accounts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub rule: Rule,
    pub detail: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

pub(crate) fn ensure(holds: bool, rule: Rule, detail: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault { rule, detail: detail() }) }
}

/// Nodes, each with the pods that it holds.
pub(crate) struct Scheduler<'c> {
    pub cluster: &'c Cluster<'c>,
    pub nodes: Vec<(Node, Vec<&'c Pod>)>,
}

impl<'c> Scheduler<'c> {
    /// The cluster's nodes and pods, and `new` nodes with their DaemonSets' pods.
    pub(crate) fn new(cluster: &'c Cluster<'c>, new: impl IntoIterator<Item = Node>) -> Self {
        let existing = cluster.nodes.iter().map(|node| {
            let is_on_it = |pod: &&Pod| pod.spec()["nodeName"] == *node.name && !pod.is_finished();
            (node.clone(), cluster.pods.values().filter(is_on_it).collect())
        });
        let new = new.into_iter().map(|node| {
            let daemons = cluster.daemons_on(&node);
            (node, daemons)
        });
        Self { cluster, nodes: existing.chain(new).collect() }
    }

    pub(crate) fn bind(&mut self, pod: &'c Pod, index: usize) -> Result<(), Fault> {
        let (node, neighbours) = &self.nodes[index];
        let broken = self.cluster.local_rule(pod, node, neighbours).or_else(|| self.topology_rule(pod, node));
        if let Some(rule) = broken {
            return Err(Fault { rule, detail: format!("{} cannot go on {}", pod.key, node.name) });
        }
        self.nodes[index].1.push(pod);
        Ok(())
    }

    fn topology_rule(&self, pod: &Pod, node: &Node) -> Option<Rule> {
        (!self.spreads(pod, node))
            .then_some(Rule::Spread)
            .or_else(|| (!self.has_company(pod, node)).then_some(Rule::Affinity))
            .or_else(|| self.meets_an_enemy(pod, node).then_some(Rule::AntiAffinity))
    }

    fn placed(&self) -> impl Iterator<Item = (&Node, &Pod)> {
        self.nodes.iter().flat_map(|(node, pods)| pods.iter().map(move |pod| (node, *pod)))
    }

    fn spreads(&self, pod: &Pod, node: &Node) -> bool {
        let all = list(&pod.spec()["topologySpreadConstraints"]).iter();
        let binding: Vec<_> = all.filter(|spread| spread["whenUnsatisfiable"] == "DoNotSchedule").collect();
        let has_keys =
            |node: &Node| binding.iter().all(|spread| node.labels.contains_key(text(&spread["topologyKey"])));
        has_keys(node)
            && binding.iter().all(|spread| {
                let key = text(&spread["topologyKey"]);
                let counts = |other: &Pod| other.namespace() == pod.namespace() && matches_labels(spread, pod, other);
                let mut domains = BTreeMap::<&str, i64>::new();
                for (other, pods) in &self.nodes {
                    if has_keys(other)
                        && (spread["nodeAffinityPolicy"] == "Ignore" || pod.selects(other))
                        && (spread["nodeTaintsPolicy"] != "Honor" || pod.tolerates(other))
                    {
                        *domains.entry(&other.labels[key]).or_default() +=
                            pods.iter().filter(|p| counts(p)).count() as i64;
                    }
                }
                let enough = domains.len() as i64 >= spread["minDomains"].as_i64().unwrap_or(1);
                let least = domains.values().min().filter(|_| enough).unwrap_or(&0);
                let here = domains.get(node.labels[key].as_str()).unwrap_or(&0) + i64::from(counts(pod));
                Some(here - least) <= spread["maxSkew"].as_i64()
            })
    }

    /// Only a pod that matches every term counts for any of them.
    fn has_company(&self, pod: &Pod, node: &Node) -> bool {
        let terms = list(&pod.spec()["affinity"]["podAffinity"][REQUIRED]);
        let matches_all = |other: &Pod| terms.iter().all(|term| self.cluster.term_matches(term, pod, other));
        let has_key = |node: &Node, term: &Value| node.labels.contains_key(text(&term["topologyKey"]));
        let friends = || self.placed().filter(|(_, other)| matches_all(other)).map(|(node, _)| node);
        let is_first = || matches_all(pod) && !friends().any(|theirs| terms.iter().any(|term| has_key(theirs, term)));
        terms.iter().all(|term| has_key(node, term))
            && (terms.iter().all(|term| friends().any(|theirs| share_domain(term, node, theirs))) || is_first())
    }

    fn meets_an_enemy(&self, pod: &Pod, node: &Node) -> bool {
        self.placed().any(|(theirs, other)| {
            let shuns = |owner: &Pod, target: &Pod| {
                let mut terms = list(&owner.spec()["affinity"]["podAntiAffinity"][REQUIRED]).iter();
                terms.any(|term| share_domain(term, node, theirs) && self.cluster.term_matches(term, owner, target))
            };
            shuns(pod, other) || shuns(other, pod)
        })
    }
}

fn share_domain(term: &Value, one: &Node, other: &Node) -> bool {
    let key = text(&term["topologyKey"]);
    one.labels.get(key).is_some_and(|domain| other.labels.get(key) == Some(domain))
}

/// By a term's or a spread's `labelSelector` and `matchLabelKeys`.
fn matches_labels(rule: &Value, owner: &Pod, other: &Pod) -> bool {
    let agrees = |key: &Value| owner.labels.get(text(key)).is_none_or(|own| other.labels.get(text(key)) == Some(own));
    select::selects(&rule["labelSelector"], &other.labels) && list(&rule["matchLabelKeys"]).iter().all(agrees)
}

impl Cluster<'_> {
    /// The first rule that the pod would break, of those that look at one node alone.
    pub(crate) fn local_rule(&self, pod: &Pod, node: &Node, neighbours: &[&Pod]) -> Option<Rule> {
        let together = || neighbours.iter().copied().chain([pod]);
        let fits = || {
            let total = together().fold(Amounts::new(), |total, pod| sum(total, &pod.requests));
            pod.requests.keys().all(|name| total[name] <= node.allocatable.get(name).copied().unwrap_or(0))
        };
        let has_devices = || {
            let claimed: i64 = together().map(|pod| pod.claimed_gpus).sum();
            let mixes_styles = node.is_new && claimed > 0 && together().any(|pod| pod.requests.contains_key(GPU));
            claimed <= node.claimable_gpus && !mixes_styles
        };
        let can_attach = |limit| {
            volumes(pod).next().is_none() || together().flat_map(volumes).collect::<BTreeSet<_>>().len() <= limit
        };
        let rules: [(Rule, &dyn Fn() -> bool); 8] = [
            (Rule::Cordon, &|| !node.cordoned),
            (Rule::Selector, &|| pod.selects(node)),
            (Rule::Taint, &|| pod.tolerates(node)),
            (Rule::Resources, &fits),
            (Rule::Devices, &has_devices),
            (Rule::HostPort, &|| !neighbours.iter().any(|other| ports_clash(pod, other))),
            (Rule::Volume, &|| list(&pod.spec()["volumes"]).iter().all(|volume| self.reaches(pod, volume, node))),
            (Rule::AttachLimit, &|| node.attach_limit.is_none_or(can_attach)),
        ];
        rules.into_iter().find(|(_, holds)| !holds()).map(|(rule, _)| rule)
    }

    fn term_matches(&self, term: &Value, owner: &Pod, other: &Pod) -> bool {
        let (names, selector) = (list(&term["namespaces"]), &term["namespaceSelector"]);
        let in_scope = || {
            let namespace = self.find("Namespace", "", other.namespace());
            names.is_empty() && selector.is_null() && owner.namespace() == other.namespace()
                || names.iter().any(|name| name == other.namespace())
                || select::selects(selector, &labels(&namespace["metadata"]["labels"]))
        };
        matches_labels(term, owner, other) && in_scope()
    }

    fn reaches(&self, pod: &Pod, volume: &Value, node: &Node) -> bool {
        let claim = match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(claim) => &self.find("PersistentVolumeClaim", pod.namespace(), claim)["spec"],
            None => &volume["ephemeral"]["volumeClaimTemplate"]["spec"],
        };
        if let Some(bound) = claim["volumeName"].as_str() {
            let volume = self.find("PersistentVolume", "", bound);
            let nodes = &volume["spec"]["nodeAffinity"]["required"];
            return !volume.is_null() && select::selects_node(nodes, &node.name, &node.labels);
        }
        let class = self.find("StorageClass", "", text(&claim["storageClassName"]));
        let terms = list(&class["allowedTopologies"]);
        let allows = |term: &Value| select::meets_all(&term["matchLabelExpressions"], &node.labels);
        !class.is_null() && (terms.is_empty() || terms.iter().any(allows))
    }
}

/// The names of a pod's claims. Every volume here is of the one CSI driver.
fn volumes(pod: &Pod) -> impl Iterator<Item = String> {
    list(&pod.spec()["volumes"]).iter().map(|volume| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(claim) => format!("{}/{claim}", pod.namespace()),
        None => format!("{}-{}", pod.key, text(&volume["name"])),
    })
}

fn ports_clash(one: &Pod, other: &Pod) -> bool {
    fn ports(pod: &Pod) -> impl Iterator<Item = (i64, &str, &str)> {
        let field = if pod.spec()["hostNetwork"] == true { "containerPort" } else { "hostPort" };
        let all = list(&pod.spec()["containers"]).iter().flat_map(|container| list(&container["ports"]));
        all.filter_map(move |port| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP");
            Some((port[field].as_i64()?, protocol, port["hostIP"].as_str().unwrap_or("0.0.0.0")))
        })
    }
    ports(one)
        .any(|a| ports(other).any(|b| (a.0, a.1) == (b.0, b.1) && (a.2 == b.2 || [a.2, b.2].contains(&"0.0.0.0"))))
}
