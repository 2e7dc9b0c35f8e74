//! Chooses values for the custom labels that a pool's requirements leave open, such as `team In [a, b]`.
//!
//! Only values that some pod, driver or profile asks about make a difference, so only those become separate offers.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use tenon_catalog::labels::{TENANCY, is_decided_by_offering};
use tenon_model::{Labels, NodePool, NodeSelector, Requirement, Snapshot, Test};

use super::Group;
use crate::predict::deciding_rules;

/// Every flavor multiplies the pool's offers.
const MOST_FLAVORS: usize = 256;

/// For each custom key that pods select on or spread over, the values that tell their selectors apart.
pub(super) type Mentions = BTreeMap<String, Mention>;

#[derive(Default)]
pub(super) struct Mention {
    values: BTreeSet<String>,
    is_topology: bool,
}

pub(super) fn mentions(snapshot: &Snapshot, groups: &[Group<'_>]) -> Mentions {
    let open: BTreeSet<&str> = (snapshot.node_pools.values().flat_map(|pool| pool.requirements.iter()))
        .map(|requirement| requirement.key.as_str())
        .filter(|key| !is_decided_by_offering(key))
        .collect();
    let mut mentions = Mentions::new();
    for rule in deciding_rules(snapshot).filter(|rule| open.contains(rule.key.as_str())) {
        mentions.entry(rule.key.clone()).or_default().values.extend(rule.values());
    }
    for group in groups.iter().filter(|_| !open.is_empty()) {
        let shape = &group.shape;
        let selectors = shape.node_affinity.iter().chain(group.needs.selectors.iter().map(|(_, selector)| selector));
        let terms =
            selectors.flat_map(|NodeSelector { terms }| terms).chain(shape.preferred_nodes.iter().map(|p| &p.term));
        for wanted in shape.node_selector.iter().chain(terms.flat_map(|term| term.labels.iter())) {
            if open.contains(wanted.key.as_str()) {
                mentions.entry(wanted.key.clone()).or_default().values.extend(wanted.values());
            }
        }
        for term in group.terms.iter().filter(|term| open.contains(term.key.as_str())) {
            mentions.entry(term.key.clone()).or_default().is_topology = true;
        }
    }
    mentions
}

/// The label sets that a pool's nodes can be given.
pub(super) fn of(pool: &NodePool, mentions: &Mentions) -> Result<Vec<Rc<Labels>>, String> {
    let mut by_key = BTreeMap::<&str, Vec<&Requirement>>::from([(TENANCY, Vec::new())]);
    for requirement in pool.requirements.iter().filter(|requirement| !is_decided_by_offering(&requirement.key)) {
        by_key.entry(&requirement.key).or_default().push(requirement);
    }
    let mut flavors = vec![pool.labels.clone()];
    for (key, requirements) in by_key {
        let values = values(key, &requirements, pool.labels.get(key), mentions.get(key));
        if values.is_empty() {
            return Err(format!("its requirements and labels leave no value for {key}"));
        }
        let with = |flavor: &Labels, value: &Option<String>| {
            let mut flavor = flavor.clone();
            flavor.extend(value.clone().map(|value| (key.to_owned(), value)));
            flavor
        };
        let product = flavors.iter().flat_map(|flavor| values.iter().map(|value| with(flavor, value)));
        flavors = product.take(MOST_FLAVORS).collect();
    }
    Ok(flavors.into_iter().map(Rc::new).collect())
}

/// The values worth offering, the default first. `None` leaves the label off.
fn values(key: &str, rules: &[&Requirement], fixed: Option<&String>, mention: Option<&Mention>) -> Vec<Option<String>> {
    let admitted = |value: &Option<String>| rules.iter().all(|rule| rule.admits(value.as_deref()));
    if let Some(fixed) = fixed {
        return [Some(fixed.clone())].into_iter().filter(admitted).collect();
    }
    let unset = (key == TENANCY).then(|| "default".to_owned());
    let own = rules.iter().filter(|rule| !matches!(rule.test, Test::NotIn(_))).flat_map(|rule| rule.values());
    let made_up = (usize::from(key == tenon_catalog::labels::PLACEMENT_GROUP_PARTITION)..=MOST_FLAVORS)
        .map(|number| number.to_string())
        .filter(|_| rules.iter().any(|rule| matches!(rule.test, Test::Exists | Test::AtLeast(_) | Test::AtMost(_))));
    let listed: Vec<_> = std::iter::once(unset).chain(own.map(Some)).filter(admitted).collect();
    let mut candidates = listed.iter().cloned().chain(made_up.map(Some).filter(admitted));
    let Some(mention) = mention else { return candidates.next().into_iter().collect() };

    let is_mentioned = |value: &Option<String>| value.as_ref().is_some_and(|value| mention.values.contains(value));
    // One value that no pod names serves those that ask for `NotIn` or `Exists`.
    let unnamed = candidates.find(|value| value.is_some() && !is_mentioned(value));
    let compares = |value: &Option<String>| value.as_ref().is_some_and(|value| value.parse::<i64>().is_ok());
    let kept = listed.iter().enumerate().filter(|(at, value)| *at == 0 || mention.is_topology || compares(value));
    let mentioned = mention.values.iter().cloned().map(Some).filter(admitted);
    itertools::Itertools::unique(kept.map(|(_, value)| value.clone()).chain(unnamed).chain(mentioned)).collect()
}
