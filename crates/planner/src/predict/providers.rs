//! Whether the DaemonSet of a driver, plugin or labeller will run on a node to come.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::labels;
use tenon_model::device::{AnyClusterPolicy, ClusterPolicy};
use tenon_model::{
    DaemonSet, Labelled, Labels, NodePool, Requirement, Snapshot, Taint, Test, canonical_key, node_label,
};

use super::Launch;
use super::family::{Family, Role, roles};

/// The GPU Operator sets these to true on every NVIDIA node, and its DaemonSets select on them.
const OPERATOR_LABELS: &str = "nvidia.com/gpu.deploy.";
/// A node has all of these that it will ever have when it registers.
const LAUNCH_LABELS: [&str; 6] = [
    "karpenter.sh/",
    "karpenter.k8s.aws/",
    "kubernetes.io/",
    "node.kubernetes.io/",
    "topology.kubernetes.io/",
    "eks.amazonaws.com/",
];

/// What the GPU Operator runs when it is installed with its default values.
static DEFAULT_POLICY: LazyLock<ClusterPolicy> =
    LazyLock::new(|| ClusterPolicy::try_from(&AnyClusterPolicy::default()).unwrap_or_default());

/// Ordered from worst to best. The text says why, as a clause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    Off(String),
    Doubtful(String),
    /// The cluster shows no program for this hardware at all.
    Assumed,
    Runs,
}

pub(super) struct Providers<'a> {
    snapshot: &'a Snapshot,
    /// The operands first, so that a DaemonSet that exists wins a tie.
    sets: Vec<(Role, &'a DaemonSet)>,
    /// The DaemonSets that the GPU Operator will make once a GPU node exists.
    operands: Vec<&'a DaemonSet>,
    /// Every DaemonSet, with its images, commands and variables as one text in lower case.
    texts: OnceCell<Vec<(&'a DaemonSet, String)>>,
    /// The label keys that some DaemonSet selects.
    selected_keys: BTreeSet<&'a str>,
    /// The label keys that some pool sets.
    pool_keys: BTreeSet<&'a str>,
    operator_labels: Labels,
    /// The families whose devices some DeviceClass may select.
    claimable: Vec<Family>,
}

impl Presence {
    pub(super) fn is_off(&self) -> bool {
        matches!(self, Self::Off(_))
    }
}

impl<'a> Providers<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Self {
        let operands = operands(snapshot);
        let all = || operands.iter().copied().chain(snapshot.daemon_sets.values().map(|set| &**set));
        let keys_of = |pool: &'a NodePool| pool.labels.keys().chain(pool.requirements.iter().map(|one| &one.key));
        let selected = all().flat_map(|set| set.shape.node_selector.iter()).map(|requirement| &requirement.key);
        let may_select = |family: &Family| {
            let Some(driver) = family.driver() else { return false };
            snapshot.devices.classes.values().any(|class| {
                let mentions = |text: &str| class.selectors.iter().any(|selector| selector.contains(text));
                mentions(driver) || !mentions("device.driver ==")
            })
        };
        Self {
            snapshot,
            texts: OnceCell::new(),
            selected_keys: all().flat_map(|set| super::asked::needed_labels(&set.shape)).collect(),
            sets: all().flat_map(|set| roles(set).into_iter().map(move |role| (role, set))).collect(),
            pool_keys: snapshot.node_pools.values().flat_map(|pool| keys_of(pool)).map(String::as_str).collect(),
            operator_labels: selected
                .filter(|key| key.starts_with(OPERATOR_LABELS))
                .map(|key| (key.clone(), "true".to_owned()))
                .collect(),
            claimable: Family::ALL.into_iter().filter(may_select).collect(),
            operands,
        }
    }

    pub(super) fn of(&self, role: Role) -> impl Iterator<Item = &'a DaemonSet> {
        self.sets.iter().filter(move |(own, _)| *own == role).map(|(_, set)| *set)
    }

    /// Each program, once for each of its roles.
    pub(super) fn all(&self) -> impl Iterator<Item = (Role, &'a DaemonSet)> {
        self.sets.iter().copied()
    }

    /// Whether a DaemonSet is one that the GPU Operator has yet to make.
    pub(super) fn is_operand(&self, set: &DaemonSet) -> bool {
        self.operands.iter().any(|operand| std::ptr::eq(*operand, set))
    }

    /// Whether it is an operand whose settings are only the defaults, since no ClusterPolicy is in sight.
    pub(super) fn is_inferred(&self, set: &DaemonSet) -> bool {
        self.snapshot.devices.cluster_policies.is_empty() && self.is_operand(set)
    }

    /// Whether a program that is not in sight is unlikely to exist. A few manifests say nothing of the rest of a cluster.
    pub(super) fn shows_all_programs(&self) -> bool {
        self.snapshot.namespaces.contains_key("kube-system")
            || self.sets.iter().any(|(role, _)| matches!(role, Role::Serves(..)))
            || self.snapshot.daemon_sets.keys().any(|key| ["aws-node", "kube-proxy"].contains(&key.name.as_str()))
    }

    /// Whether a node that lacks a label when it registers will never get it.
    pub(super) fn is_set_at_launch(&self, key: &str) -> bool {
        self.pool_keys.contains(key) || LAUNCH_LABELS.iter().any(|prefix| key.starts_with(prefix))
    }

    pub(super) fn is_selected_by_a_daemon_set(&self, key: &str) -> bool {
        self.selected_keys.contains(key)
    }

    /// The DaemonSet in a role that is likeliest to run on the node, unless all are sure not to.
    pub(super) fn running(&self, role: Role, launch: Launch) -> Option<&'a DaemonSet> {
        self.best(role, launch.pool, launch.labels).filter(|(presence, _)| !presence.is_off()).map(|(_, set)| set)
    }

    /// A DaemonSet that may run on the node and that has `text`, in lower case, in its name, commands or variables.
    pub(super) fn mentioning(&self, text: &str, launch: Launch) -> Option<&'a DaemonSet> {
        let texts = self.texts.get_or_init(|| {
            let text_of = |set: &DaemonSet| {
                let words =
                    set.containers.iter().flat_map(|it| it.words.iter().chain(it.env.values()).chain([&it.image]));
                words.chain([&set.key.name]).join(" ").to_ascii_lowercase()
            };
            self.snapshot.daemon_sets.values().map(|set| (&**set, text_of(set))).collect()
        });
        let mut sets = texts.iter().filter(|(_, own)| own.contains(text)).map(|(set, _)| *set);
        sets.find(|set| !self.presence(set, launch.pool, launch.labels).is_off())
    }

    pub(super) fn operator_labels(&self) -> &Labels {
        &self.operator_labels
    }

    pub(super) fn is_claimable(&self, family: Family) -> bool {
        self.claimable.contains(&family)
    }

    /// The DaemonSet in a role that is likeliest to run, if there is any.
    pub(super) fn best(&self, role: Role, pool: &NodePool, labels: &dyn Labelled) -> Option<(Presence, &'a DaemonSet)> {
        self.of(role).map(|set| (self.presence(set, pool, labels), set)).max_by(|(left, _), (right, _)| left.cmp(right))
    }

    /// Startup taints are left out: they delay a driver, but are meant to go.
    fn presence(&self, set: &DaemonSet, pool: &NodePool, labels: &dyn Labelled) -> Presence {
        if let Some(taint) = untolerated(set, &pool.taints) {
            return match self.is_inferred(set) {
                true => {
                    Presence::Doubtful(format!("by default, the GPU Operator's pods do not tolerate the taint {taint}"))
                }
                false => Presence::Off(format!("DaemonSet {} does not tolerate the taint {taint}", set.key)),
            };
        }
        let all = |requirements: &tenon_model::Requirements| {
            requirements
                .iter()
                .map(|requirement| self.meets(set, requirement, pool, labels))
                .min()
                .unwrap_or(Presence::Runs)
        };
        // A term that names a node can match no node to come.
        let terms = set.shape.node_affinity.as_ref().map(|affinity| {
            let open = affinity.terms.iter().filter(|term| term.name.iter().all(|name| name.admits(Some(""))));
            // Mostly one term holds, and wording why the others do not is the larger part of the work.
            if open.clone().any(|term| term.labels.iter().all(|requirement| holds(requirement, pool, labels))) {
                return Presence::Runs;
            }
            let best = open.map(|term| all(&term.labels)).max();
            best.unwrap_or_else(|| Presence::Off(format!("DaemonSet {} selects nodes by name", set.key)))
        });
        all(&set.shape.node_selector).min(terms.unwrap_or(Presence::Runs))
    }

    fn meets(&self, set: &DaemonSet, requirement: &Requirement, pool: &NodePool, labels: &dyn Labelled) -> Presence {
        if holds(requirement, pool, labels) {
            return Presence::Runs;
        }
        let key = canonical_key(&requirement.key);
        let selects = format!("DaemonSet {} selects {}", set.key, brief(requirement));
        match node_label(&labels, key) {
            Some(value) => Presence::Off(format!("{selects}, and the node has {key}={value}")),
            None if self.is_set_at_launch(key) => {
                Presence::Off(format!("{selects}, a label that this pool does not set"))
            }
            None => Presence::Doubtful(format!("{selects}, a label that no pool sets")),
        }
    }
}

/// Without a ClusterPolicy, the operator shows only by the name of its Node Feature Discovery worker or its own pod.
fn operands(snapshot: &Snapshot) -> Vec<&DaemonSet> {
    let (sets, policies) = (&snapshot.daemon_sets, &snapshot.devices.cluster_policies);
    let is_named_so =
        |key: &tenon_model::ObjectKey| [&key.name, &key.namespace].iter().any(|it| it.contains("gpu-operator"));
    let mut own_pods =
        ["gpu-operator", "nvidia-gpu-operator"].into_iter().flat_map(|it| snapshot.pods.in_namespace(it));
    let is_cold = policies.is_empty()
        && !sets.values().any(|set| selects_operator_label(set))
        && (sets.values().any(|set| is_named_so(&set.key) && roles(set) == [Role::NodeFeatureDiscovery])
            || own_pods.any(|pod| pod.key.name.starts_with("gpu-operator")));
    let policies = policies.values().map(|policy| &**policy).chain(is_cold.then(|| &*DEFAULT_POLICY));
    let is_made = |name: &str| sets.values().any(|set| set.key.name == name && selects_operator_label(set));
    policies.flat_map(|policy| &policy.operands).filter(|operand| !is_made(&operand.key.name)).collect()
}

pub(super) fn selects_operator_label(set: &DaemonSet) -> bool {
    set.shape.node_selector.iter().any(|requirement| requirement.key.starts_with(OPERATOR_LABELS))
}

/// Whether a label says where and how a node was bought. Predictions are made without those.
pub(super) fn is_of_the_purchase(key: &str) -> bool {
    let of_reservations = [labels::RESERVATION_ID, labels::RESERVATION_TYPE, labels::RESERVATION_INTERRUPTIBLE];
    [keys::ZONE, labels::ZONE_ID, keys::CAPACITY_TYPE].contains(&key) || of_reservations.contains(&key)
}

fn holds(requirement: &Requirement, pool: &NodePool, labels: &dyn Labelled) -> bool {
    let key = canonical_key(&requirement.key);
    let value = node_label(&labels, key);
    requirement.admits(value) || value.is_none() && pool_may_meet(pool, requirement, key)
}

/// Whether the label is still open, like the zone, and the pool allows a value that will do.
fn pool_may_meet(pool: &NodePool, wanted: &Requirement, key: &str) -> bool {
    let mut own = pool.requirements.iter().filter(|own| own.key == key).peekable();
    let set_later = is_of_the_purchase(key)
        || [keys::HOSTNAME, keys::REGISTERED].contains(&key)
        || own.peek().is_some_and(|own| matches!(own.test, Test::In(_)));
    set_later
        && own.all(|own| match &own.test {
            Test::In(values) => values.iter().any(|value| wanted.admits(Some(value))),
            _ => true,
        })
}

pub(super) fn untolerated<'t>(set: &DaemonSet, taints: &'t [Taint]) -> Option<&'t Taint> {
    taints.iter().find(|taint| taint.repels(&set.shape.tolerations))
}

/// Some charts list a hundred instance types.
pub(super) fn brief(requirement: &Requirement) -> String {
    match &requirement.test {
        Test::In(values) if values.len() > 4 => {
            format!("{} in {} and {} more", requirement.key, values.iter().take(3).join(", "), values.len() - 3)
        }
        _ => requirement.to_string(),
    }
}
