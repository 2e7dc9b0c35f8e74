//! What pods ask of nodes beyond CPU and memory. Only what is asked for is guessed at, or learnt to be absent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tenon_catalog::capacity::EFA;
use tenon_catalog::devices::EFA_DRIVER;
use tenon_catalog::user_data::HUGE_PAGES;
use tenon_model::device::{Amount, ClaimSpec, DeviceState, Relation};
use tenon_model::{NodeClaim, PodShape, Resources, Snapshot};

/// On a NodeClaim: the labels that come after boot and that its pods need, joined by commas.
pub(crate) const AWAITED_LABELS: &str = "tenon.sh/awaited-labels";

#[derive(Default)]
pub(super) struct Asked {
    /// The most that one pod asks of each extended resource and size of huge page.
    pub(super) resources: Resources,
    /// The keys that some pod needs its node to have.
    pub(super) labels: BTreeSet<String>,
    /// The device attributes that selectors and constraints name, by domain and name. Each is set if the devices of
    /// a claim must differ in it.
    pub(super) attributes: BTreeMap<(String, String), bool>,
    /// By driver, the most devices that one claim asks for.
    pub(super) devices: BTreeMap<String, u64>,
    /// A node gets EFAs only if one of its pods needs one.
    pub(super) efa: bool,
}

impl Asked {
    /// For the pods that wait, and those that a ProvisioningRequest may announce.
    pub(super) fn of_pending(snapshot: &Snapshot) -> Self {
        let pending = snapshot.pods.pending().map(|pod| &pod.shape);
        let announced = snapshot.pod_templates.values().map(|template| &template.pod.shape);
        Self::of(snapshot, pending.chain(announced).unique_by(|shape| Arc::as_ptr(shape)).map(|shape| &**shape))
    }

    /// What the nodes that are still starting were bought for counts too.
    pub(super) fn of<'s>(snapshot: &Snapshot, shapes: impl Iterator<Item = &'s PodShape>) -> Self {
        let mut asked = Self::default();
        let mut has_claims = false;
        for shape in shapes {
            asked.add_requests(&shape.requests);
            asked.labels.extend(needed_labels(shape).map(str::to_owned));
            has_claims |= !shape.claims.is_empty();
        }
        for claim in snapshot.node_claims.values().filter(|claim| !claim.is_initialized()) {
            asked.add_requests(&claim.requests);
            asked.labels.extend(awaited_labels(claim).map(str::to_owned));
        }
        asked.add_claims(&snapshot.devices);
        asked.efa = asked.resources.contains(EFA) || has_claims && asked.devices.contains_key(EFA_DRIVER);
        asked
    }

    fn add_requests(&mut self, requests: &Resources) {
        for (name, amount) in requests.iter().filter(|(name, _)| is_optional(name)) {
            self.resources.set(name, amount.max(self.resources.get(name)));
        }
    }

    fn add_claims(&mut self, state: &DeviceState) {
        for spec in claim_specs(state) {
            for alternative in spec.requests.iter().flat_map(|request| &request.alternatives) {
                let of_class = state.classes.get(&alternative.class).map_or(&[][..], |class| &class.selectors);
                for selector in of_class.iter().chain(&alternative.selectors) {
                    for (domain, name) in attributes_in(selector) {
                        self.attributes.entry((domain.to_owned(), name.to_owned())).or_default();
                    }
                }
                let count = if let Amount::Count(count) = alternative.amount { count } else { 1 };
                if let Some(driver) = of_class.iter().find_map(|selector| driver_in(selector)) {
                    let most = self.devices.entry(driver.to_owned()).or_default();
                    *most = count.max(*most);
                }
            }
            for constraint in &spec.constraints {
                let (domain, name) = constraint.attribute.split_once('/').unwrap_or_default();
                *self.attributes.entry((domain.to_owned(), name.to_owned())).or_default() |=
                    constraint.relation == Relation::Distinct;
            }
        }
    }
}

/// Whether a node may lack a resource altogether.
pub(crate) fn is_optional(resource: &str) -> bool {
    resource.contains('/') || resource.starts_with(HUGE_PAGES)
}

/// The keys that a pod's required rules need on its node.
pub(super) fn needed_labels(shape: &PodShape) -> impl Iterator<Item = &str> {
    let terms = shape.node_affinity.iter().flat_map(|affinity| &affinity.terms);
    let requirements = shape.node_selector.iter().chain(terms.flat_map(|term| term.labels.iter()));
    let selected = requirements.filter(|requirement| !requirement.admits(None)).map(|it| it.key.as_str());
    selected.chain(topology_keys(shape))
}

pub(super) fn topology_keys(shape: &PodShape) -> impl Iterator<Item = &str> {
    let spreads = shape.spreads.iter().filter(|spread| spread.required).map(|spread| spread.topology_key.as_str());
    shape.affinity.iter().map(|term| term.topology_key.as_str()).chain(spreads)
}

pub(super) fn awaited_labels(claim: &NodeClaim) -> impl Iterator<Item = &str> {
    claim.annotation(AWAITED_LABELS).unwrap_or_default().split_terminator(',')
}

/// The claims that users wrote. Those made for a pod repeat a template.
pub(super) fn claim_specs(state: &DeviceState) -> impl Iterator<Item = &ClaimSpec> + Clone {
    let written = state.claims.values().filter(|claim| claim.owner.is_none()).map(|claim| &*claim.spec);
    state.claim_templates.values().map(|template| &*template.spec).chain(written)
}

/// The text between a pair of quotes at the start, and what follows it.
fn quoted(text: &str) -> Option<(&str, &str)> {
    text.trim_start().strip_prefix(['\'', '"'])?.split_once(['\'', '"'])
}

/// The `x` of `device.driver == 'x'`.
fn driver_in(selector: &str) -> Option<&str> {
    Some(quoted(selector.split_once("device.driver")?.1.trim_start().strip_prefix("==")?)?.0)
}

/// The domain and name of each `attributes['domain'].name` and `attributes['domain']['name']`.
fn attributes_in(selector: &str) -> impl Iterator<Item = (&str, &str)> {
    selector.split("attributes[").skip(1).filter_map(|text| {
        let (domain, rest) = quoted(text)?;
        let rest = rest.trim_start().strip_prefix(']')?;
        if let Some(index) = rest.strip_prefix('[') {
            return Some((domain, quoted(index.trim_start_matches('?'))?.0));
        }
        let field = rest.strip_prefix('.')?.trim_start_matches('?');
        let (name, rest) =
            field.split_at(field.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(field.len()));
        (!rest.starts_with('(')).then_some((domain, name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_shows_its_driver_and_attributes() {
        let selector = r#"device.driver=="d" && device.attributes['a'].one > 1 && device.attributes["b"]["two"] == 'x'
            && device.attributes['a'].?three.orValue(true) && device.attributes['a'].size() > 0"#;
        assert_eq!(driver_in(selector), Some("d"));
        assert_eq!(attributes_in(selector).collect_vec(), [("a", "one"), ("b", "two"), ("a", "three")]);
    }
}
