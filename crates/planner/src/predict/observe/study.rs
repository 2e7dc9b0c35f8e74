//! Brings one lesson up to date, witness by witness, newest first.

use tenon_model::device::{ResourceSlice, ResourceSliceTemplate};
use tenon_model::{Node, Resources};

use super::{Witness, devices, was_bought_for};
use crate::predict::family::{Family, Style};
use crate::predict::lesson::{Lesson, Suspect};
use crate::predict::providers::Presence;
use crate::predict::supply::{Supplies, Supply};
use crate::predict::{Launch, Predictor};

pub(super) struct Study<'s, 'a> {
    pub(super) predictor: &'s Predictor<'a>,
    pub(super) launch: Launch<'s>,
    pub(super) predicted: &'s Supplies,
    pub(super) lesson: Lesson,
    /// The drivers and resources that a newer witness has settled.
    pub(super) sound: Vec<String>,
}

impl Study<'_, '_> {
    /// Names the witness in the lesson if a step changes that.
    pub(super) fn crediting(&mut self, witness: &Witness, step: impl FnOnce(&mut Self)) {
        let before = self.lesson.clone();
        step(self);
        if self.lesson != before {
            (self.lesson.node, self.lesson.vouched) = (witness.node.name.clone(), witness.claim.is_some());
        }
    }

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
            // The kubelet keeps a plugin's last count in capacity while the plugin restarts.
            if seen.iter().all(|(name, _)| node.allocatable.get(name) == 0) {
                continue;
            }
            let Some((name, _)) = supply.resources.iter().chain(seen.iter()).next() else { continue };
            if !self.believes(name, node, total(&seen), is_even(total(&seen), total(&supply.resources), supply.units)) {
                continue;
            }
            let is_news = seen != supply.resources
                || !supply.doubts.is_empty()
                || is_unexpected(&supply.plugin, supply, witness, Style::Dra)
                || self.lesson.shows(supply.family, Style::Plugin);
            let others = self.lesson.resources.iter().filter(|(name, _)| !owns(name));
            self.lesson.resources = others.chain(seen.iter().filter(|_| is_news)).collect();
        }
    }

    pub(super) fn slices(&mut self, witness: Witness, slices: &[&ResourceSlice]) {
        for mut seen in devices::templates(slices, self.predicted) {
            let supply = self.predicted.family(Family::of_driver(&seen.driver));
            let predicted = self.predicted.slice(&seen.driver);
            let kept = self.lesson.slices.iter().position(|known| known.driver == seen.driver);
            let is_guess = self.predicted.guessed_drivers.contains(&seen.driver);
            let predicted = predicted.filter(|_| !is_guess);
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
                None if is_guess || self.is_news(&seen, supply, witness) => self.lesson.slices.push(seen),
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
                || !supply.doubts.is_empty()
                || self.lesson.shows(supply.family, Style::Plugin)
        };
        !devices::differences(predicted, seen).is_empty()
            || supply.is_some_and(settles_style)
            || devices::answers_a_selector(predicted, seen, &self.predictor.snapshot.devices)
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
        Presence::Assumed | Presence::Runs => {
            witness.claim.is_some_and(|claim| was_bought_for(claim, supply.family, rival))
        }
    }
}
