//! Remembers the types whose nodes never offered their devices, so that the next cheapest is tried in their place.

use tenon_catalog::InstanceFacts;
use tenon_model::{Node, NodeClaim};

use super::own_pods;
use super::{Study, was_bought_for};
use crate::predict::doubt::{Cause, CauseKind};
use crate::predict::family::{Family, Style};
use crate::predict::lesson::Failure;
use crate::predict::other_types::is_same_model;
use crate::predict::providers::Presence;
use crate::predict::supply::Supplies;
use crate::predict::{Findings, Launch, Predictor};

impl Study<'_, '_> {
    /// Takes note of a NodeClaim whose time to initialize has run out.
    pub(super) fn failure(&mut self, claim: &NodeClaim, node: Option<&Node>) {
        let (snapshot, witnesses) = (self.predictor.snapshot, self.predictor.witnesses());
        let ready = node.filter(|node| node.is_ready());
        let mut waiting = ready.iter().flat_map(|node| own_pods(snapshot, node)).flat_map(|it| &it.waiting);
        // A driver that cannot be pulled says nothing about the type.
        if waiting.any(|waiting| waiting.reason.contains("Image")) {
            return;
        }
        for family in self.predicted.families.iter().map(|supply| supply.family) {
            let is_needed = [Style::Plugin, Style::Dra].into_iter().any(|style| was_bought_for(claim, family, style));
            let shows_any = |node: &Node| {
                node.capacity.iter().any(|(name, count)| count > 0 && family.owns(name))
                    || witnesses
                        .slices_of(&node.name)
                        .iter()
                        .any(|it| family.driver() == Some(&it.driver) && !it.devices.is_empty())
            };
            if is_needed && !node.is_some_and(shows_any) {
                let failure =
                    Failure { node: node.map_or(&claim.name, |it| &it.name).clone(), was_ready: ready.is_some() };
                self.lesson.failures.insert(family.name().to_owned(), failure);
            }
        }
    }
}

fn is_alike(family: Family, left: &InstanceFacts, right: &InstanceFacts) -> bool {
    if family == Family::Efa { left.family() == right.family() } else { is_same_model(left, right) }
}

impl Predictor<'_> {
    /// A failure was that of one machine if a node with the same hardware works.
    pub(in crate::predict) fn excuse_failures(&self, findings: &mut Findings) {
        let working = findings.iter().flat_map(|(name, finding)| finding.working.iter().map(move |it| (name, *it)));
        let working: Vec<_> = working.filter_map(|(name, family)| Some((self.catalog.facts(name)?, family))).collect();
        for (name, finding) in findings {
            let Some(facts) = self.catalog.facts(name) else { continue };
            finding.lesson.failures.retain(|failed, _| {
                !working.iter().any(|(other, family)| family.name() == failed && is_alike(*family, facts, other))
            });
        }
    }

    /// A failure turns a yes into a perhaps. Where there was doubt already, the failed node was the probe, and the
    /// answer is no.
    pub(in crate::predict) fn apply_failures(&self, launch: Launch, findings: &Findings, supplies: &mut Supplies) {
        let facts = &*launch.instance_type.facts;
        for supply in &mut supplies.families {
            let is_probing = |presence: &Presence| matches!(presence, Presence::Doubtful(_));
            let is_served = supply.plugin == Presence::Runs || supply.dra == Presence::Runs;
            let has_shared_doubt = !is_served && (is_probing(&supply.plugin) || is_probing(&supply.dra))
                || supply.doubts.iter().any(|cause| !cause.kind.depends_on_model());
            let first_doubt = supply.doubts.iter().find(|cause| cause.kind != CauseKind::FailedNode).cloned();
            for (name, finding) in findings {
                let Some(Failure { node, was_ready }) = finding.lesson.failures.get(supply.family.name()) else {
                    continue;
                };
                let alike = self.catalog.facts(name).is_some_and(|other| is_alike(supply.family, facts, other));
                let text = format!("node {node}, a {name}, never offered its {} devices", supply.family.name());
                if *was_ready && (has_shared_doubt || alike && first_doubt.is_some()) {
                    let cause = first_doubt.iter().fold(text, |text, cause| format!("{}, and {text}", cause.text));
                    (supply.plugin, supply.dra) = (Presence::Off(cause.clone()), Presence::Off(cause));
                } else if alike {
                    supply.doubts.push(Cause::new(CauseKind::FailedNode, text));
                }
            }
        }
    }
}
