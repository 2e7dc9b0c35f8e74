//! Rules about where a pod stands relative to nodes and to other pods.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;

use super::PodShape;
use crate::{Invalid, Labels, Namespace, Requirement, Requirements, Table, Test};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Preferred<T> {
    pub weight: i32,
    pub term: T,
}

/// The pods to be near to, or away from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    pub topology_key: String,
    /// With `matchLabelKeys` and `mismatchLabelKeys` folded in. `None` selects no pod.
    pub selector: Option<Requirements>,
    /// With no namespace selector either, the pod's own namespace is meant.
    pub namespaces: BTreeSet<String>,
    pub namespace_selector: Option<Requirements>,
}

/// The pods that a term or a spread counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peers {
    pub namespaces: BTreeSet<String>,
    pub namespace_selector: Option<Requirements>,
    /// `None` selects no pod.
    pub labels: Option<Requirements>,
}

impl Peers {
    /// Whether a pod with this namespace and these labels is one of them.
    pub fn include(&self, namespace: &str, labels: &Labels, known: &Table<String, Namespace>) -> bool {
        let selects_namespace = |selector: &Requirements| match known.get(namespace) {
            Some(known) => selector.matches(&known.labels),
            None => selector.matches(&Labels::from([(Namespace::NAME_LABEL.to_owned(), namespace.to_owned())])),
        };
        self.labels.as_ref().is_some_and(|selector| selector.matches(labels))
            && (self.namespaces.contains(namespace) || self.namespace_selector.as_ref().is_some_and(selects_namespace))
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub topology_key: String,
    /// With `matchLabelKeys` folded in. `None` selects no pod.
    pub selector: Option<Requirements>,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `DoNotSchedule`, as against `ScheduleAnyway`.
    pub required: bool,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

impl Spread {
    pub fn new(constraint: &core::TopologySpreadConstraint, labels: &Labels) -> Result<Self, Invalid> {
        let positive = |field: &str, number: i32| {
            u32::try_from(number).ok().filter(|&n| n > 0).ok_or_else(|| Invalid::new(field, "must be at least 1"))
        };
        let mut selector = Requirements::from_selector("labelSelector", constraint.label_selector.as_ref())?;
        fold_in(&mut selector, &constraint.match_label_keys, labels, Test::In);
        Ok(Self {
            topology_key: constraint.topology_key.clone(),
            selector,
            max_skew: positive("maxSkew", constraint.max_skew)?,
            min_domains: positive("minDomains", constraint.min_domains.unwrap_or(1))?,
            required: match constraint.when_unsatisfiable.as_str() {
                "DoNotSchedule" => true,
                "ScheduleAnyway" => false,
                other => {
                    let cause = format!("{other:?} is not DoNotSchedule or ScheduleAnyway");
                    return Err(Invalid::new("whenUnsatisfiable", cause));
                }
            },
            honors_node_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
            honors_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
        })
    }
}

impl AffinityTerm {
    fn new(term: &core::PodAffinityTerm, labels: &Labels) -> Result<Self, Invalid> {
        let mut selector = Requirements::from_selector("labelSelector", term.label_selector.as_ref())?;
        fold_in(&mut selector, &term.match_label_keys, labels, Test::In);
        fold_in(&mut selector, &term.mismatch_label_keys, labels, Test::NotIn);
        Ok(Self {
            topology_key: term.topology_key.clone(),
            selector,
            namespaces: term.namespaces.iter().flatten().cloned().collect(),
            namespace_selector: Requirements::from_selector("namespaceSelector", term.namespace_selector.as_ref())?,
        })
    }

    /// `namespace` is that of the pod that has the term.
    pub fn peers(&self, namespace: &str) -> Peers {
        let mut namespaces = self.namespaces.clone();
        if namespaces.is_empty() && self.namespace_selector.is_none() {
            namespaces.insert(namespace.to_owned());
        }
        Peers { namespaces, namespace_selector: self.namespace_selector.clone(), labels: self.selector.clone() }
    }
}

/// Adds a test on the pod's own value of each key, unless the API server already has.
fn fold_in(
    selector: &mut Option<Requirements>,
    keys: &Option<Vec<String>>,
    labels: &Labels,
    test: fn(BTreeSet<String>) -> Test,
) {
    let Some(Requirements(all)) = selector else { return };
    for (key, value) in keys.iter().flatten().filter_map(|key| labels.get_key_value(key)) {
        let requirement = Requirement { key: key.clone(), test: test([value.clone()].into()) };
        if !all.contains(&requirement) {
            all.push(requirement);
        }
    }
}

pub(super) fn read(affinity: &core::Affinity, labels: &Labels, shape: &mut PodShape) -> Result<(), Invalid> {
    if let Some(nodes) = &affinity.node_affinity {
        read_node_affinity(nodes, shape).map_err(|fault| fault.within("nodeAffinity"))?;
    }
    if let Some(near) = &affinity.pod_affinity {
        (shape.affinity, shape.preferred_affinity) = pod_terms(
            &near.required_during_scheduling_ignored_during_execution,
            &near.preferred_during_scheduling_ignored_during_execution,
            labels,
        )
        .map_err(|fault| fault.within("podAffinity"))?;
    }
    if let Some(away) = &affinity.pod_anti_affinity {
        (shape.anti_affinity, shape.preferred_anti_affinity) = pod_terms(
            &away.required_during_scheduling_ignored_during_execution,
            &away.preferred_during_scheduling_ignored_during_execution,
            labels,
        )
        .map_err(|fault| fault.within("podAntiAffinity"))?;
    }
    Ok(())
}

fn read_node_affinity(nodes: &core::NodeAffinity, shape: &mut PodShape) -> Result<(), Invalid> {
    let required = nodes.required_during_scheduling_ignored_during_execution.as_ref();
    shape.node_affinity = required.map(TryFrom::try_from).transpose().map_err(|f: Invalid| f.within(REQUIRED))?;
    let preferred = nodes.preferred_during_scheduling_ignored_during_execution.iter().flatten();
    shape.preferred_nodes = Invalid::each(PREFERRED, preferred, |entry| {
        let term = (&entry.preference).try_into().map_err(|fault: Invalid| fault.within("preference"))?;
        Ok(Preferred { weight: entry.weight, term })
    })?;
    Ok(())
}

fn pod_terms(
    required: &Option<Vec<core::PodAffinityTerm>>,
    preferred: &Option<Vec<core::WeightedPodAffinityTerm>>,
    labels: &Labels,
) -> Result<(Vec<AffinityTerm>, Vec<Preferred<AffinityTerm>>), Invalid> {
    let required = Invalid::each(REQUIRED, required.iter().flatten(), |term| AffinityTerm::new(term, labels))?;
    let preferred = Invalid::each(PREFERRED, preferred.iter().flatten(), |entry| {
        let term = AffinityTerm::new(&entry.pod_affinity_term, labels).map_err(|f| f.within("podAffinityTerm"))?;
        Ok(Preferred { weight: entry.weight, term })
    })?;
    Ok((required, preferred))
}
