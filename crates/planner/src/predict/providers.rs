//! Whether the DaemonSet of a driver, plugin or labeller will run on a node to come.

use std::collections::BTreeSet;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::labels;
use tenon_model::{
    DaemonSet, Labelled, Labels, NodePool, Requirement, Snapshot, Taint, Test, canonical_key, node_label,
};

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
    sets: Vec<(Role, &'a DaemonSet)>,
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
        let all = || snapshot.daemon_sets.values().map(|set| &**set);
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
            sets: all().flat_map(|set| roles(set).into_iter().map(move |role| (role, set))).collect(),
            pool_keys: snapshot.node_pools.values().flat_map(|pool| keys_of(pool)).map(String::as_str).collect(),
            operator_labels: selected
                .filter(|key| key.starts_with(OPERATOR_LABELS))
                .map(|key| (key.clone(), "true".to_owned()))
                .collect(),
            claimable: Family::ALL.into_iter().filter(may_select).collect(),
        }
    }

    pub(super) fn of(&self, role: Role) -> impl Iterator<Item = &'a DaemonSet> {
        self.sets.iter().filter(move |(own, _)| *own == role).map(|(_, set)| *set)
    }

    pub(super) fn images(&self) -> impl Iterator<Item = &str> {
        self.sets.iter().flat_map(|(_, set)| &set.containers).map(|program| program.image.as_str())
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
            return Presence::Off(format!("DaemonSet {} does not tolerate the taint {taint}", set.key));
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
            let best = open.map(|term| all(&term.labels)).max();
            best.unwrap_or_else(|| Presence::Off(format!("DaemonSet {} selects nodes by name", set.key)))
        });
        all(&set.shape.node_selector).min(terms.unwrap_or(Presence::Runs))
    }

    fn meets(&self, set: &DaemonSet, requirement: &Requirement, pool: &NodePool, labels: &dyn Labelled) -> Presence {
        let key = canonical_key(&requirement.key);
        let value = node_label(&labels, key);
        if requirement.admits(value) || value.is_none() && pool_may_meet(pool, requirement, key) {
            return Presence::Runs;
        }
        let selects = format!("DaemonSet {} selects {}", set.key, brief(requirement));
        match value {
            Some(value) => Presence::Off(format!("{selects}, and the node has {key}={value}")),
            None if self.pool_keys.contains(key) || LAUNCH_LABELS.iter().any(|prefix| key.starts_with(prefix)) => {
                Presence::Off(format!("{selects}, a label that this pool does not set"))
            }
            None => Presence::Doubtful(format!("{selects}, a label that no pool sets")),
        }
    }
}

/// Whether a label says where and how a node was bought. Predictions are made without those.
pub(super) fn is_of_the_purchase(key: &str) -> bool {
    let of_reservations = [labels::RESERVATION_ID, labels::RESERVATION_TYPE, labels::RESERVATION_INTERRUPTIBLE];
    [keys::ZONE, labels::ZONE_ID, keys::CAPACITY_TYPE].contains(&key) || of_reservations.contains(&key)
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
