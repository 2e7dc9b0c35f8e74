//! The part of kube-scheduler's configuration that changes where a pod fits. No API shows it, so users state it.

use std::str::FromStr;

use itertools::Itertools;
use k8s_openapi::api::core::v1::TopologySpreadConstraint;
use serde::Deserialize;
use tenon_model::{Labels, Spread};

#[derive(Clone, Debug)]
pub(crate) struct SchedulerConfig {
    pub default_spreads: Vec<Spread>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    pod_topology_spread: Plugin,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Plugin {
    default_constraints: Vec<Constraint>,
}

/// Without a selector or `matchLabelKeys`: kube-scheduler derives the selector for each pod.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Constraint {
    max_skew: i32,
    topology_key: String,
    when_unsatisfiable: String,
    min_domains: Option<i32>,
    node_affinity_policy: Option<String>,
    node_taints_policy: Option<String>,
}

impl TryFrom<Constraint> for Spread {
    type Error = tenon_model::Invalid;

    fn try_from(stated: Constraint) -> Result<Self, Self::Error> {
        let constraint = TopologySpreadConstraint {
            max_skew: stated.max_skew,
            topology_key: stated.topology_key,
            when_unsatisfiable: stated.when_unsatisfiable,
            min_domains: stated.min_domains,
            node_affinity_policy: stated.node_affinity_policy,
            node_taints_policy: stated.node_taints_policy,
            ..Default::default()
        };
        Self::new(&constraint, &Labels::new())
    }
}

impl FromStr for SchedulerConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let document = match text.trim() {
            "" => Document::default(),
            _ => serde_saphyr::from_str(text).map_err(|error| error.to_string())?,
        };
        let spreads = document.pod_topology_spread.default_constraints.into_iter().map(Spread::try_from);
        let default_spreads: Vec<_> = spreads.try_collect().map_err(|fault| fault.to_string())?;
        match default_spreads.iter().duplicates_by(|spread| (&spread.topology_key, spread.required)).next() {
            Some(twin) => Err(format!("two constraints on {} have the same whenUnsatisfiable", twin.topology_key)),
            None => Ok(Self { default_spreads }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_default_constraints_without_selectors_are_accepted() {
        let zone = "topologyKey: zone, whenUnsatisfiable: DoNotSchedule";
        let config = |list: String| format!("podTopologySpread: {{defaultConstraints: [{list}]}}");
        for (text, expected) in [
            (String::new(), "Ok([])"),
            (config(format!("{{maxSkew: 2, {zone}}}")), "max_skew: 2, min_domains: 1, required: true"),
            (config(format!("{{maxSkew: 0, {zone}}}")), "must be at least 1"),
            (config(format!("{{maxSkew: 1, {zone}, labelSelector: {{}}}}")), "unknown field `labelSelector`"),
            (config(format!("{{maxSkew: 1, {zone}}}, {{maxSkew: 2, {zone}}}")), "two constraints on zone"),
            (r#"{"profiles": []}"#.to_owned(), "unknown field `profiles`"),
        ] {
            let outcome = format!("{:?}", text.parse::<SchedulerConfig>().map(|config| config.default_spreads));
            assert!(outcome.contains(expected), "{text}: {outcome}");
        }
    }
}
