//! NodePools, with their template parsed.

use std::collections::BTreeMap;

use tenon_api::{self as api, keys};

use crate::{Invalid, Labels, Requirement, Requirements, Resources, Taint, Test, canonical_key, meta::name_of};

#[derive(Clone, Debug, PartialEq)]
pub struct NodePool {
    pub name: String,
    /// The template's labels, and those that name the pool and its class.
    pub labels: Labels,
    pub requirements: Requirements,
    pub min_values: BTreeMap<String, usize>,
    pub taints: Vec<Taint>,
    pub startup_taints: Vec<Taint>,
    pub limits: Resources,
    pub weight: i32,
    pub object: api::NodePool,
}

impl NodePool {
    pub fn class_name(&self) -> &str {
        &self.object.spec.template.spec.node_class_ref.name
    }

    /// Whether its class is of the kind that Tenon serves.
    pub fn is_managed(&self) -> bool {
        self.object.spec.template.spec.node_class_ref.is_supported()
    }

    /// A static pool keeps a set number of nodes, whatever is pending.
    pub fn is_static(&self) -> bool {
        self.object.spec.replicas.is_some()
    }

    pub fn is_deleting(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    /// Its object, without the sums over its nodes and pods. Those change all the time, and nothing need react at once.
    pub fn without_tallies(&self) -> api::NodePool {
        let mut object = self.object.clone();
        object.metadata.resource_version = None;
        let tallies = [api::nodepool::PRICE_PER_HOUR, keys::LIFETIMES];
        object.metadata.annotations.get_or_insert_default().retain(|key, _| !tallies.contains(&key.as_str()));
        if let Some(status) = &mut object.status {
            (status.nodes, status.resources) = Default::default();
        }
        object
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        crate::meta::annotation(&self.object.metadata, key)
    }
}

impl TryFrom<&api::NodePool> for NodePool {
    type Error = Invalid;

    fn try_from(pool: &api::NodePool) -> Result<Self, Invalid> {
        let name = name_of(&pool.metadata);
        let template = &pool.spec.template;
        let in_template = |fault: Invalid| fault.within("spec.template.spec");
        let mut labels = template.metadata.labels.clone();
        labels.insert(keys::NODE_POOL.to_owned(), name.clone());
        labels.insert(keys::NODE_CLASS.to_owned(), template.spec.node_class_ref.name.clone());

        let mut min_values = BTreeMap::new();
        for requirement in &template.spec.requirements {
            if let Some(count) = requirement.min_values.and_then(|count| usize::try_from(count).ok()) {
                let most = min_values.entry(canonical_key(&requirement.key).to_owned()).or_insert(count);
                *most = count.max(*most);
            }
        }
        let mut object = pool.clone();
        object.metadata.managed_fields = None;
        Ok(Self {
            name,
            labels,
            requirements: requirements(&template.spec.requirements).map_err(in_template)?,
            min_values,
            taints: Invalid::each("taints", &template.spec.taints, TryFrom::try_from).map_err(in_template)?,
            startup_taints: Invalid::each("startupTaints", &template.spec.startup_taints, TryFrom::try_from)
                .map_err(in_template)?,
            limits: Resources::from_api("spec.limits", Some(&pool.spec.limits))?,
            weight: pool.spec.weight.unwrap_or(0),
            object,
        })
    }
}

pub(crate) fn requirements(entries: &[api::NodeSelectorRequirement]) -> Result<Requirements, Invalid> {
    Invalid::each("requirements", entries, TryFrom::try_from).map(Requirements)
}

impl TryFrom<&api::NodeSelectorRequirement> for Requirement {
    type Error = Invalid;

    fn try_from(entry: &api::NodeSelectorRequirement) -> Result<Self, Invalid> {
        Self::parse(canonical_key(&entry.key), &format!("{:?}", entry.operator), &entry.values)
    }
}

impl From<&Requirement> for api::NodeSelectorRequirement {
    fn from(requirement: &Requirement) -> Self {
        // The strict comparisons are the ones that the CRDs of every Karpenter release take.
        let strict = |operator, bound: i64| Self::new(&requirement.key, operator, [bound.to_string()]);
        let operator = match requirement.test {
            Test::In(_) => api::Operator::In,
            Test::NotIn(_) => api::Operator::NotIn,
            Test::Exists => api::Operator::Exists,
            Test::DoesNotExist => api::Operator::DoesNotExist,
            Test::AtLeast(bound @ 1..) => return strict(api::Operator::Gt, bound - 1),
            Test::AtLeast(_) => api::Operator::Gte,
            Test::AtMost(bound) => return strict(api::Operator::Lt, bound.saturating_add(1)),
        };
        Self::new(&requirement.key, operator, requirement.values())
    }
}
