//! The small objects that change how pods are scheduled or evicted.

use k8s_openapi::{
    api::{core::v1 as core, node::v1 as node, policy::v1 as policy, scheduling::v1 as scheduling},
    apimachinery::pkg::util::intstr::IntOrString,
};

use crate::{Invalid, Labels, Pod, Requirements, Resources, Toleration, meta::name_of};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    pub labels: Labels,
}

impl Namespace {
    /// The API server gives every namespace its name under this label.
    pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";
}

impl TryFrom<&core::Namespace> for Namespace {
    type Error = Invalid;

    fn try_from(namespace: &core::Namespace) -> Result<Self, Invalid> {
        let mut labels = namespace.metadata.labels.clone().unwrap_or_default();
        labels.insert(Self::NAME_LABEL.to_owned(), name_of(&namespace.metadata));
        Ok(Self { labels })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PriorityClass {
    pub value: i32,
    pub is_default: bool,
}

impl TryFrom<&scheduling::PriorityClass> for PriorityClass {
    type Error = Invalid;

    fn try_from(class: &scheduling::PriorityClass) -> Result<Self, Invalid> {
        Ok(Self { value: class.value.unwrap_or(0), is_default: class.global_default == Some(true) })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeClass {
    pub overhead: Resources,
    pub node_selector: Requirements,
    pub tolerations: Vec<Toleration>,
}

impl TryFrom<&node::RuntimeClass> for RuntimeClass {
    type Error = Invalid;

    fn try_from(class: &node::RuntimeClass) -> Result<Self, Invalid> {
        let overhead = class.overhead.as_ref().and_then(|overhead| overhead.pod_fixed.as_ref());
        let scheduling = class.scheduling.clone().unwrap_or_default();
        let tolerations = scheduling.tolerations.iter().flatten();
        Ok(Self {
            overhead: Resources::from_api("overhead.podFixed", overhead)?,
            node_selector: Requirements::from_labels(scheduling.node_selector.iter().flatten()),
            tolerations: Invalid::each("scheduling.tolerations", tolerations, TryFrom::try_from)?,
        })
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodBudget {
    /// `None` selects no pod.
    pub selector: Option<Requirements>,
    /// `None` until the controller manager has written a status, as in a manifest.
    pub disruptions_allowed: Option<i32>,
    /// Its spec leaves no room for an eviction, however healthy the pods.
    pub never_allows: bool,
    pub lets_unhealthy_go: bool,
}

impl PodBudget {
    /// Whether it selects a pod of its own namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

impl TryFrom<&policy::PodDisruptionBudget> for PodBudget {
    type Error = Invalid;

    fn try_from(budget: &policy::PodDisruptionBudget) -> Result<Self, Invalid> {
        let spec = budget.spec.clone().unwrap_or_default();
        let percent = |text: &str| Some(IntOrString::String(text.to_owned()));
        Ok(Self {
            selector: Requirements::from_selector("spec.selector", spec.selector.as_ref())?,
            disruptions_allowed: budget.status.as_ref().map(|status| status.disruptions_allowed.unwrap_or(0)),
            never_allows: spec.max_unavailable == Some(IntOrString::Int(0))
                || spec.max_unavailable == percent("0%")
                || spec.min_available == percent("100%"),
            lets_unhealthy_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
        })
    }
}
