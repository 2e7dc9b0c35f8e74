//! Brings one lesson up to date, witness by witness, newest first.

use itertools::Itertools;
use tenon_model::device::{ResourceSlice, ResourceSliceTemplate};
use tenon_model::{Node, Resources, Snapshot};

use super::{Witness, devices};
use crate::predict::Launch;
use crate::predict::family::{Family, Style};
use crate::predict::lesson::{Lesson, Suspect};
use crate::predict::providers::Presence;
use crate::predict::supply::{Supplies, Supply};

/// A node that has less of its predicted memory than this has lost some, or is held back on purpose.
const LEAST_MEMORY_PERCENT: i64 = 75;
/// A difference in memory below this is not worth a write.
const MEMORY_STEP: i64 = 1 << 20;
/// GPU Feature Discovery's labels that are the same on every node of a type and image.
const STEADY_LABELS: [&str; 9] = [
    "nvidia.com/cuda.",
    "nvidia.com/gpu.compute.",
    "nvidia.com/gpu.family",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.replicas",
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/mig.capable",
    "nvidia.com/mig.strategy",
];

pub(super) struct Study<'s> {
    pub(super) launch: Launch<'s>,
    pub(super) predicted: &'s Supplies,
    pub(super) snapshot: &'s Snapshot,
    pub(super) lesson: Lesson,
    /// The drivers and resources that a newer witness has settled.
    pub(super) sound: Vec<String>,
}

impl Study<'_> {
    /// Whether to believe a count that is `even` across the hardware, or else that a second node has shown.
    fn believes(&mut self, name: &str, node: &Node, seen: i64, even: bool) -> bool {
        if seen == 0 || self.sound.iter().any(|settled| settled == name) {
            return false;
        }
        let suspect = self.lesson.suspects.get(name);
        if even || suspect.is_some_and(|suspect| suspect.count == seen && suspect.node != node.name) {
            if even {
                self.lesson.suspects.remove(name);
                self.sound.push(name.to_owned());
            }
            return true;
        }
        if suspect.is_none_or(|suspect| suspect.count != seen) {
            self.lesson.suspects.insert(name.to_owned(), Suspect { node: node.name.clone(), count: seen });
        }
        false
    }

    /// Goes by capacity: an unhealthy device is taken only out of allocatable.
    pub(super) fn resources(&mut self, witness: Witness) {
        let node = witness.node;
        let advertised = if node.capacity.is_empty() { &node.allocatable } else { &node.capacity };
        let total = |resources: &Resources| resources.iter().fold(0, |sum, (_, count)| count.saturating_add(sum));
        for supply in &self.predicted.families {
            let owns = |name: &str| supply.family.owns(name);
            let seen: Resources = advertised.iter().filter(|(name, count)| *count > 0 && owns(name)).collect();
            let Some((name, _)) = supply.resources.iter().chain(seen.iter()).next() else { continue };
            if !self.believes(name, node, total(&seen), is_even(total(&seen), total(&supply.resources), supply.units)) {
                continue;
            }
            let is_news = seen != supply.resources
                || is_unexpected(&supply.plugin, supply, witness, Style::Dra)
                || self.lesson.resources.iter().any(|(name, _)| owns(name));
            let others = self.lesson.resources.iter().filter(|(name, _)| !owns(name));
            self.lesson.resources = others.chain(seen.iter().filter(|_| is_news)).collect();
        }
    }

    pub(super) fn slices(&mut self, witness: Witness, slices: &[&ResourceSlice]) {
        for mut seen in devices::templates(slices, self.predicted) {
            let supply = self.predicted.family(Family::of_driver(&seen.driver));
            let predicted = self.predicted.slice(&seen.driver);
            let kept = self.lesson.slices.iter().position(|known| known.driver == seen.driver);
            let (count, units) = devices::hardware(&seen, supply, predicted.or(kept.map(|at| &self.lesson.slices[at])));
            if !self.believes(&seen.driver, witness.node, count, count == units) {
                continue;
            }
            if let Some(predicted) = predicted.filter(|_| witness.claim.is_none()) {
                devices::fill_in(&mut seen, predicted);
            }
            match kept {
                Some(at) if devices::differences(&self.lesson.slices[at], &seen).is_empty() => {}
                Some(at) => self.lesson.slices[at] = seen,
                None if self.is_news(&seen, supply, witness) => self.lesson.slices.push(seen),
                None => {}
            }
        }
    }

    /// Slices are large, so one is kept only if it would change a plan.
    fn is_news(&self, seen: &ResourceSliceTemplate, supply: Option<&Supply>, witness: Witness) -> bool {
        let Some(predicted) = self.predicted.slice(&seen.driver) else {
            // Where there is a table and yet no prediction, no class selects the driver.
            return supply.is_none_or(|supply| supply.family == Family::Amd);
        };
        let settles_style = |supply: &Supply| {
            is_unexpected(&supply.dra, supply, witness, Style::Plugin)
                || self.lesson.resources.iter().any(|(name, _)| supply.family.owns(name))
        };
        !devices::differences(predicted, seen).is_empty()
            || supply.is_some_and(settles_style)
            || devices::answers_a_selector(predicted, seen, &self.snapshot.devices)
    }

    pub(super) fn labels(&mut self, node: &Node) {
        let steady = node.labels.iter().filter(|(key, _)| STEADY_LABELS.iter().any(|prefix| key.starts_with(prefix)));
        for (key, value) in steady.filter(|(key, _)| self.launch.labels.label(key).is_none()) {
            if self.sound.contains(key) {
                continue;
            }
            self.sound.push(key.clone());
            if self.predicted.late_labels.get(key) == Some(value) {
                self.lesson.labels.remove(key);
            } else {
                self.lesson.labels.insert(key.clone(), value.clone());
            }
        }
    }

    /// The least that a sound node has: a plan must fit every node of the type.
    pub(super) fn memory(&mut self, witnesses: &[Witness]) {
        let predicted = self.launch.instance_type.allocatable.get(Resources::MEMORY);
        let plausible =
            predicted / 100 * LEAST_MEMORY_PERCENT..=i64::from(self.launch.instance_type.facts.memory_mib) << 20;
        let seen = witnesses
            .iter()
            .filter(|one| one.claim.is_some())
            .map(|one| (one.node.allocatable.get(Resources::MEMORY), one.node));
        let Some((least, node)) =
            seen.filter(|(memory, _)| plausible.contains(memory)).min_by_key(|(memory, _)| *memory)
        else {
            return;
        };
        let least = least / MEMORY_STEP * MEMORY_STEP;
        if self.lesson.allocatable_memory.map_or((least - predicted).abs() >= MEMORY_STEP, |known| least < known) {
            self.lesson.allocatable_memory = Some(least);
            if self.lesson.node.is_empty() {
                (self.lesson.node, self.lesson.vouched) = (node.name.clone(), true);
            }
        }
    }

    pub(super) fn differences(&self) -> Vec<(&'static str, String)> {
        let (lesson, predicted) = (&self.lesson, self.predicted);
        let mut found = Vec::new();
        let replaced = predicted
            .families
            .iter()
            .filter(|supply| lesson.resources.iter().any(|(name, _)| supply.family.owns(name)));
        let names =
            replaced.flat_map(|supply| supply.resources.iter()).chain(lesson.resources.iter()).map(|(name, _)| name);
        for name in names.unique().filter(|name| lesson.resources.get(name) != predicted.resource(name)) {
            found.push((
                "resources",
                format!("{name} is {}, not {}", lesson.resources.get(name), predicted.resource(name)),
            ));
        }
        for seen in &lesson.slices {
            match predicted.slice(&seen.driver) {
                Some(predicted) => found.extend(devices::differences(predicted, seen)),
                None => {
                    found.push(("devices", format!("{} publishes {} devices, not 0", seen.driver, seen.devices.len())))
                }
            }
        }
        for (key, value) in &lesson.labels {
            found.extend(
                predicted.late_labels.get(key).map(|own| ("labels", format!("the label {key} is {value}, not {own}"))),
            );
        }
        if let Some(memory) = lesson.allocatable_memory {
            let predicted = self.launch.instance_type.allocatable.get(Resources::MEMORY);
            found.push(("memory", format!("allocatable memory is {}Mi, not {}Mi", memory >> 20, predicted >> 20)));
        }
        for (name, Suspect { node, count }) in &lesson.suspects {
            found.push((
                "suspect",
                format!("node {node} shows {count} of {name}, which counts as a fault of that node until another does"),
            ));
        }
        found
    }
}

/// Whether `units` pieces of hardware that were predicted to give `predicted` can all have given an equal part of `seen`.
fn is_even(seen: i64, predicted: i64, units: i64) -> bool {
    let units = units.max(1);
    // 12 of 16 on four GPUs may be three replicas of each, but is likelier one GPU lost.
    let lost_some = seen < predicted && seen > units && seen % (predicted / units).max(1) == 0;
    seen == predicted || seen % units == 0 && !lost_some
}

/// Whether seeing a program at work tells more than the cluster's DaemonSets did.
fn is_unexpected(presence: &Presence, supply: &Supply, witness: Witness, rival: Style) -> bool {
    match presence {
        Presence::Off(_) | Presence::Doubtful(_) => true,
        Presence::Assumed | Presence::Runs => witness.was_bought_for(supply.family, rival),
    }
}
