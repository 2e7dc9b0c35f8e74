//! Whether a real node has the devices that it was bought for.

use std::collections::BTreeMap;
use std::fmt;

use tenon_catalog::InstanceType;
use tenon_model::device::{DeviceTaint, ResourceSlice, ScopedTaint};
use tenon_model::{DaemonSet, Node, NodeClaim, ObjectKey, Over};

use super::asked::awaited_labels;
use super::family::{Family, Role, Style};
use super::providers::{brief, untolerated};
use super::supply::Supplies;
use super::{Launch, Predictor};

/// One thing that keeps a node from being initialized.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    Devices {
        driver: String,
        expected: i64,
        seen: i64,
        provider: Option<Provider>,
    },
    Resource {
        name: String,
        expected: i64,
        seen: i64,
        provider: Option<Provider>,
    },
    StartupTaint {
        driver: String,
        device: String,
        taint: DeviceTaint,
    },
    /// One that comes after boot, and that its pods select on.
    Label {
        key: String,
    },
    /// Its GPUs are still being partitioned. The text is a clause.
    Setup(String),
}

/// The DaemonSet that should supply what is missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    pub daemon_set: ObjectKey,
    /// The taint or selector that keeps its pod off the node, as a clause such as "does not tolerate ...".
    pub kept_off: Option<String>,
}

impl Missing {
    pub fn provider(&self) -> Option<&Provider> {
        match self {
            Self::Devices { provider, .. } | Self::Resource { provider, .. } => provider.as_ref(),
            Self::StartupTaint { .. } | Self::Label { .. } | Self::Setup(_) => None,
        }
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Devices { driver, expected, seen, .. } => {
                write!(f, "driver {driver} has published {seen} of {expected} devices")
            }
            Self::Resource { name, expected, seen, .. } => write!(f, "the node advertises {seen} of {expected} {name}"),
            Self::StartupTaint { driver, device, taint } => {
                write!(f, "device {driver}/{device} still has the startup taint {taint}")
            }
            Self::Label { key } => write!(f, "the node does not have the label {key} yet"),
            Self::Setup(cause) => f.write_str(cause),
        }
    }
}

impl Predictor<'_> {
    /// What a node still lacks of its claim's extended resources and of the devices that its pods `need`, by driver.
    ///
    /// Once the node has taught that its type has fewer than it was bought for, it is held only to those: it is
    /// sound, and the next plan buys the rest.
    pub fn missing(
        &self,
        claim: &NodeClaim,
        node: &Node,
        instance_type: Option<&InstanceType>,
        need: &BTreeMap<String, usize>,
    ) -> Vec<Missing> {
        let supplies =
            instance_type.and_then(|instance_type| self.supplies_of(claim, instance_type)).unwrap_or_default();
        let slices = self.witnesses().slices_of(&node.name);
        let mut missing = Vec::from_iter(self.unfinished_setup(node).map(Missing::Setup));
        for (driver, &needed) in need {
            let predicted = supplies.slice(driver).map_or(needed, |slice| slice.devices.len());
            let seen = published(&slices, driver);
            if seen < needed.clamp(1, predicted.max(1)) {
                let provider = self.provider(Family::of_driver(driver), Style::Dra, node);
                let (expected, seen) = (predicted.max(1) as i64, seen as i64);
                missing.push(Missing::Devices { driver: driver.clone(), expected, seen, provider });
            }
        }
        for (name, needed) in claim.requests.iter().filter(|(name, needed)| *needed > 0 && name.contains('/')) {
            let family = Family::of_resource(name);
            let by_claim = family.and_then(Family::driver).is_some_and(|driver| need.contains_key(driver))
                || !need.is_empty() && family.is_none() && self.snapshot.devices.class_for_resource(name).is_some();
            let (predicted, seen) = (supplies.resource(name), node.allocatable.get(name));
            let expected = if predicted > 0 { predicted } else { needed };
            if !by_claim && !supplies.is_absent(name) && seen < needed.min(expected) {
                missing.push(Missing::Resource {
                    name: name.to_owned(),
                    expected,
                    seen,
                    provider: self.provider(family, Style::Plugin, node),
                });
            }
        }
        let awaited =
            awaited_labels(claim).filter(|key| node.label(key).is_none() && !supplies.absent_labels.contains(*key));
        missing.extend(awaited.map(|key| Missing::Label { key: key.to_owned() }));
        missing.extend(supplies.startup_taints.iter().filter_map(|scoped| self.lingering(scoped, &slices)));
        missing
    }

    fn supplies_of(&self, claim: &NodeClaim, instance_type: &InstanceType) -> Option<Supplies> {
        let pool = self.snapshot.node_pools.get(claim.pool_name()?)?;
        let class = &self.snapshot.node_classes.get(claim.class_name())?.object;
        let labels = Over(claim.labels(), &instance_type.labels);
        Some(self.taught(Launch { pool, class, instance_type, labels: &labels }))
    }

    fn provider(&self, family: Option<Family>, style: Style, node: &Node) -> Option<Provider> {
        let sets = self.providers.of(Role::Serves(family?, style));
        let providers = sets.map(|set| Provider { daemon_set: set.key.clone(), kept_off: kept_off(set, node) });
        providers.min_by_key(|provider| provider.kept_off.is_some())
    }

    /// The driver may put the taint on its devices, or an operator may, by a rule for this node's pool.
    fn lingering(&self, scoped: &ScopedTaint, slices: &[&ResourceSlice]) -> Option<Missing> {
        slices.iter().filter(|slice| scoped.covers(&slice.driver)).find_map(|slice| {
            slice.devices.iter().find_map(|device| {
                let rules = self.snapshot.devices.taint_rules.values().filter(|rule| {
                    rule.pool.as_ref() == Some(&slice.pool)
                        && rule.driver.as_ref().is_none_or(|driver| *driver == slice.driver)
                        && rule.device.as_ref().is_none_or(|name| *name == device.name)
                });
                let mut taints = device.taints.iter().chain(rules.map(|rule| &rule.taint));
                let taint = taints.find(|taint| taint.key == scoped.taint.key && taint.blocks())?.clone();
                Some(Missing::StartupTaint { driver: slice.driver.clone(), device: device.name.clone(), taint })
            })
        })
    }
}

/// The scheduler uses no device of a pool until all of its slices are there.
fn published(slices: &[&ResourceSlice], driver: &str) -> usize {
    let own = || slices.iter().filter(|slice| slice.driver == driver);
    let complete = own().filter(|slice| {
        usize::try_from(slice.slice_count) == Ok(own().filter(|other| other.pool == slice.pool).count())
    });
    let devices = complete.flat_map(|slice| &slice.devices);
    devices
        .filter(|device| Family::of_driver(driver) != Some(Family::Efa) || tenon_catalog::devices::is_efa(device))
        .count()
}

fn kept_off(set: &DaemonSet, node: &Node) -> Option<String> {
    if let Some(taint) = untolerated(set, &node.taints) {
        return Some(format!("does not tolerate the taint {taint}"));
    }
    if let Some(unmet) = set.shape.node_selector.iter().find(|requirement| !requirement.matches_node(&node.labels)) {
        return Some(format!("selects {}, which the node does not meet", brief(unmet)));
    }
    let affinity = set.shape.node_affinity.as_ref().filter(|affinity| !affinity.matches(&node.name, &node.labels))?;
    let unmet = affinity.terms.iter().filter_map(|term| term.labels.iter().find(|one| !one.matches_node(&node.labels)));
    Some(format!("needs {}, which the node does not meet", unmet.map(brief).collect::<Vec<_>>().join(" or ")))
}
