//! The answer "perhaps": something that a new node may or may not have. One node is launched to find out.

use std::fmt;

use tenon_api::keys;
use tenon_catalog::labels::{RESERVATION_ID, RESERVATION_TYPE};
use tenon_model::device::ClaimSpec;
use tenon_model::{Labelled, PodShape, Resources};

use super::asked::{needed_labels, topology_keys};
use super::family::{Family, Style};

/// Stands for the value of a label that a node may get. It passes every selector.
pub(crate) const ANY_VALUE: &str = "(unknown)";
/// Stands for the value of a label that tells where EC2 has placed a node. Nodes of one zone are taken to share it.
pub(crate) const SAME_IN_ZONE: &str = "(by placement)";

/// The value that stands in for [`SAME_IN_ZONE`] on a node: its Capacity Block's id, or else its zone.
pub(crate) fn placement_of(labels: &impl Labelled) -> Option<&str> {
    let block = labels.label(RESERVATION_ID).filter(|_| labels.label(RESERVATION_TYPE) == Some("capacity-block"));
    block.or_else(|| labels.label(keys::ZONE))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Doubt {
    pub(crate) subject: Subject,
    /// A clause about the pool.
    pub(crate) message: String,
    pub(super) advice: &'static str,
}

/// What is in doubt. Its text names the question in a probe node's annotation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Plugin(Family),
    Driver(String),
    Resource(String),
    Label(String),
    Attribute(String),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plugin(family) => write!(f, "plugin:{}", family.name()),
            Self::Driver(name) => write!(f, "driver:{name}"),
            Self::Resource(name) => write!(f, "resource:{name}"),
            Self::Label(key) => write!(f, "label:{key}"),
            Self::Attribute(name) => write!(f, "attribute:{name}"),
        }
    }
}

/// What one pod would use of a node.
pub(crate) struct Use<'a> {
    pub shape: &'a PodShape,
    pub requests: &'a Resources,
    pub claims: &'a [&'a ClaimSpec],
    /// Those whose devices its claims would get.
    pub drivers: &'a [&'a str],
    pub labels: &'a dyn Labelled,
}

impl Doubt {
    pub(crate) fn concerns(&self, pod: &Use<'_>) -> bool {
        match &self.subject {
            Subject::Plugin(family) => pod.requests.iter().any(|(name, count)| count > 0 && family.owns(name)),
            Subject::Driver(driver) => pod.drivers.contains(&driver.as_str()),
            Subject::Resource(name) => pod.requests.get(name) > 0,
            Subject::Label(key) => needs_label(pod.shape, key, pod.labels),
            Subject::Attribute(name) => pod.claims.iter().any(|claim| {
                let selectors = claim.requests.iter().flat_map(|it| &it.alternatives).flat_map(|it| &it.selectors);
                selectors.chain(claim.constraints.iter().map(|it| &it.attribute)).any(|text| text.contains(name))
            }),
        }
    }
}

/// Whether a pod could not run on a node if the node lacked a label, and all others whose values are unknown.
pub(crate) fn needs_label(shape: &PodShape, key: &str, labels: &dyn Labelled) -> bool {
    struct Without<'a>(&'a str, &'a dyn Labelled);
    impl Labelled for Without<'_> {
        fn label(&self, key: &str) -> Option<&str> {
            self.1.label(key).filter(|value| key != self.0 && *value != ANY_VALUE)
        }
    }
    let rest = Without(key, labels);
    let selects_rest =
        || shape.node_selector.matches_node(&rest) && shape.node_affinity.iter().all(|terms| terms.matches("", &rest));
    topology_keys(shape).any(|own| own == key) || needed_labels(shape).any(|own| own == key) && !selects_rest()
}

/// Why a family's devices may not be what we predict.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cause {
    pub(super) kind: CauseKind,
    /// A clause.
    pub(super) text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CauseKind {
    /// A DaemonSet's selector or tolerations may keep it off the node.
    Selector,
    NoProgram,
    NoDriverInImage,
    OldDriverInImage,
    /// The device plugin's configuration cannot be read.
    PluginConfig,
    MigLayout,
    /// A node like this one lacked some or all of its devices.
    FailedNode,
}

impl CauseKind {
    /// Whether a working node with another model of GPU leaves the doubt standing.
    pub(super) fn depends_on_model(self) -> bool {
        matches!(self, Self::OldDriverInImage | Self::MigLayout | Self::FailedNode)
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Selector => "add that label to the pool's template, unless something sets it after boot",
            Self::NoProgram => "install it; if the image brings its own, say so in a DeviceProfile",
            Self::NoDriverInImage => "select the image's nvidia variant, or have the GPU Operator install the driver",
            Self::OldDriverInImage => "build an image with a newer driver, or leave the family out of the pool",
            Self::PluginConfig => "let Tenon read that ConfigMap, or state the sharing in a DeviceProfile",
            Self::MigLayout => "state the partitions in a DeviceProfile",
            Self::FailedNode => {
                "read that node's Events; removing the pool's annotation tenon.sh/learnt ends the doubt"
            }
        }
    }
}

impl Cause {
    pub(super) fn new(kind: CauseKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    /// `None` where the cause does not touch that style.
    pub(super) fn doubt(&self, family: Family, style: Style) -> Option<Doubt> {
        let subject = match style {
            Style::Plugin => Subject::Plugin(family),
            Style::Dra if self.kind == CauseKind::PluginConfig => return None,
            Style::Dra => Subject::Driver(family.driver()?.to_owned()),
        };
        let (program, text) = (family.program(style), &self.text);
        let message = match self.kind {
            CauseKind::Selector | CauseKind::NoProgram => format!("{program} may not run on its nodes: {text}"),
            CauseKind::PluginConfig | CauseKind::MigLayout => format!("what {program} will offer is not known: {text}"),
            _ => format!("{program} may not find its devices: {text}"),
        };
        Some(Doubt { subject, message, advice: self.kind.advice() })
    }
}
