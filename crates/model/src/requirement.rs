//! Tests on labels: single requirements, and the selectors made of them.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1 as meta};
use tenon_api::keys;

use crate::{Invalid, Labelled};

/// What a label's value must be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    AtLeast(i64),
    AtMost(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

impl Requirement {
    pub fn equals(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self::one_of(key, [value])
    }

    pub fn one_of(key: impl Into<String>, values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key: key.into(), test: Test::In(values.into_iter().map(Into::into).collect()) }
    }

    pub fn parse(key: &str, operator: &str, values: &[String]) -> Result<Self, Invalid> {
        let bound = || match values {
            [value] => value.parse::<i64>().ok(),
            _ => None,
        };
        let bound = || bound().ok_or_else(|| Invalid::new("values", format_args!("{operator} needs one integer")));
        let test = match operator {
            "In" => Test::In(values.iter().cloned().collect()),
            "NotIn" => Test::NotIn(values.iter().cloned().collect()),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::DoesNotExist,
            "Gt" => Test::AtLeast(bound()?.saturating_add(1)),
            "Gte" => Test::AtLeast(bound()?),
            "Lt" => Test::AtMost(bound()?.saturating_sub(1)),
            "Lte" => Test::AtMost(bound()?),
            other => return Err(Invalid::new("operator", format_args!("{other:?} is not an operator"))),
        };
        Ok(Self { key: key.to_owned(), test })
    }

    /// Whether a label with this value, or its absence, passes.
    pub fn admits(&self, value: Option<&str>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.test {
            Test::In(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Test::Exists => value.is_some(),
            Test::DoesNotExist => value.is_none(),
            Test::AtLeast(bound) => number().is_some_and(|number| number >= *bound),
            Test::AtMost(bound) => number().is_some_and(|number| number <= *bound),
        }
    }

    pub fn matches(&self, labels: &impl Labelled) -> bool {
        self.admits(labels.label(&self.key))
    }

    /// Like [`Self::matches`], but a key such as a CSI driver's zone falls back on the label that it mirrors.
    pub fn matches_node(&self, labels: &impl Labelled) -> bool {
        self.admits(node_label(labels, &self.key))
    }

    /// The values that the API would list.
    pub fn values(&self) -> Vec<String> {
        match &self.test {
            Test::In(values) | Test::NotIn(values) => values.iter().cloned().collect(),
            Test::Exists | Test::DoesNotExist => Vec::new(),
            Test::AtLeast(bound) | Test::AtMost(bound) => vec![bound.to_string()],
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values().join(", "));
        match &self.test {
            Test::In(one) if one.len() == 1 => write!(f, "{key}={values}"),
            Test::In(_) => write!(f, "{key} in ({values})"),
            Test::NotIn(_) => write!(f, "{key} not in ({values})"),
            Test::Exists => write!(f, "a label {key}"),
            Test::DoesNotExist => write!(f, "no label {key}"),
            Test::AtLeast(_) => write!(f, "{key} >= {values}"),
            Test::AtMost(_) => write!(f, "{key} <= {values}"),
        }
    }
}

/// The node label that `key` mirrors, or `key` itself.
pub fn canonical_key(key: &str) -> &str {
    match key {
        "topology.ebs.csi.aws.com/zone" => keys::ZONE,
        other => keys::normalize(other),
    }
}

/// A node's value for `key`, or for the label that `key` mirrors.
pub fn node_label<'a>(labels: &'a impl Labelled, key: &str) -> Option<&'a str> {
    labels.label(key).or_else(|| labels.label(canonical_key(key)))
}

/// Requirements that must all hold. None at all match everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirements(pub Vec<Requirement>);

impl Requirements {
    pub fn from_labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        labels.into_iter().map(|(key, value)| Requirement::equals(key, value)).collect()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Requirement> {
        self.0.iter()
    }

    pub fn matches(&self, labels: &impl Labelled) -> bool {
        self.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn matches_node(&self, labels: &impl Labelled) -> bool {
        self.iter().all(|requirement| requirement.matches_node(labels))
    }

    /// Reads an optional label selector. An absent one, which selects nothing, stays `None`.
    pub fn from_selector(field: &str, selector: Option<&meta::LabelSelector>) -> Result<Option<Self>, Invalid> {
        selector.map(Self::try_from).transpose().map_err(|fault| fault.within(field))
    }
}

impl FromIterator<Requirement> for Requirements {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        Self(requirements.into_iter().collect())
    }
}

impl TryFrom<&meta::LabelSelector> for Requirements {
    type Error = Invalid;

    fn try_from(selector: &meta::LabelSelector) -> Result<Self, Invalid> {
        let mut all = Self::from_labels(selector.match_labels.iter().flatten());
        all.0.extend(Invalid::each("matchExpressions", selector.match_expressions.iter().flatten(), |entry| {
            Requirement::parse(&entry.key, &entry.operator, entry.values.as_deref().unwrap_or_default())
        })?);
        Ok(all)
    }
}

/// One alternative of a [`NodeSelector`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeSelectorTerm {
    pub labels: Requirements,
    /// Tests on `metadata.name`, the only field that the API lets a term select.
    pub name: Requirements,
}

impl NodeSelectorTerm {
    /// A term without any test selects no node.
    pub fn is_empty(&self) -> bool {
        self.labels.0.is_empty() && self.name.0.is_empty()
    }

    pub fn matches(&self, node_name: &str, labels: &impl Labelled) -> bool {
        !self.is_empty()
            && self.labels.matches_node(labels)
            && self.name.iter().all(|requirement| requirement.admits(Some(node_name)))
    }
}

impl TryFrom<&core::NodeSelectorTerm> for NodeSelectorTerm {
    type Error = Invalid;

    fn try_from(term: &core::NodeSelectorTerm) -> Result<Self, Invalid> {
        let convert = |field, entries: &Option<Vec<core::NodeSelectorRequirement>>| {
            Invalid::each(field, entries.iter().flatten(), |entry| {
                Requirement::parse(&entry.key, &entry.operator, entry.values.as_deref().unwrap_or_default())
            })
            .map(Requirements)
        };
        Ok(Self {
            labels: convert("matchExpressions", &term.match_expressions)?,
            name: convert("matchFields", &term.match_fields)?,
        })
    }
}

/// Selects the nodes that match any term.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeSelector {
    pub terms: Vec<NodeSelectorTerm>,
}

impl NodeSelector {
    pub fn matches(&self, node_name: &str, labels: &impl Labelled) -> bool {
        self.terms.iter().any(|term| term.matches(node_name, labels))
    }
}

impl From<Requirements> for NodeSelector {
    fn from(labels: Requirements) -> Self {
        Self { terms: vec![NodeSelectorTerm { labels, name: Requirements::default() }] }
    }
}

impl TryFrom<&core::NodeSelector> for NodeSelector {
    type Error = Invalid;

    fn try_from(selector: &core::NodeSelector) -> Result<Self, Invalid> {
        Ok(Self { terms: Invalid::each("nodeSelectorTerms", &selector.node_selector_terms, TryFrom::try_from)? })
    }
}

impl fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |term: &NodeSelectorTerm| {
            term.labels.iter().chain(term.name.iter()).map(ToString::to_string).collect::<Vec<_>>().join(" and ")
        };
        let terms: Vec<_> = self.terms.iter().filter(|term| !term.is_empty()).map(spell).collect();
        f.write_str(&if terms.is_empty() { "an empty node selector".to_owned() } else { terms.join(", or ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Labels;

    #[test]
    fn operators_treat_absent_and_non_numeric_values_as_kubernetes_does() {
        for (operator, value, admitted) in [
            ("In", Some("4"), true),
            ("In", None, false),
            ("NotIn", None, true),
            ("NotIn", Some("4"), false),
            ("Gt", Some("4"), false),
            ("Gte", Some("4"), true),
            ("Lt", Some("3"), true),
            ("Lte", Some("5"), false),
            ("Lt", Some("few"), false),
            ("Lt", None, false),
        ] {
            let requirement = Requirement::parse("key", operator, &["4".to_owned()]).unwrap();
            assert_eq!(requirement.admits(value), admitted, "{operator} 4 on {value:?}");
        }
    }

    #[test]
    fn a_csi_zone_key_falls_back_on_the_standard_one() {
        let labels = Labels::from([("topology.kubernetes.io/zone".to_owned(), "b".to_owned())]);
        assert!(Requirement::equals("topology.ebs.csi.aws.com/zone", "b").matches_node(&labels));
    }

    #[test]
    fn an_empty_term_selects_no_node() {
        assert!(!NodeSelector::from(Requirements::default()).matches("node", &Labels::new()));
    }
}
