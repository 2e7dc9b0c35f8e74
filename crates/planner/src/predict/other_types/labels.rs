//! Carries over the labels that come after boot, and their absence.

use itertools::Itertools;
use tenon_catalog::InstanceFacts;

use super::{Teacher, is_same_model};
use crate::predict::guess::{NODE_FEATURES, is_set_by_placement};
use crate::predict::observe::is_of_the_model;
use crate::predict::supply::Supplies;

/// A label that depends on the hardware is looked for on this many instance families of a pool at most.
const MOST_FAMILIES_TRIED: usize = 3;

/// `teachers` has the nearest last. Only the labels that are `wanted` are worth copying to every type.
pub(super) fn carry(
    teachers: &[Teacher],
    facts: &InstanceFacts,
    wanted: impl Fn(&str) -> bool,
    supplies: &mut Supplies,
) {
    for teacher in teachers {
        let lesson = &teacher.finding.lesson;
        let is_alike = teacher.facts.family() == facts.family();
        for key in lesson.absent_labels.iter().filter(|key| wanted(key)) {
            // If a label that the tables predict is absent, its labeller does not work.
            let is_predicted = supplies.late_labels.contains_key(key);
            if !depends_on_hardware(key) || is_alike || is_predicted || is_tried_enough(teachers, key) {
                supplies.lose_label(key, &lesson.node);
            }
        }
        for (key, value) in lesson.labels.iter().filter(|(key, _)| wanted(key)) {
            let is_open = !supplies.late_labels.contains_key(key);
            let has_same_hardware = is_alike && is_open || is_of_the_model(key) && is_same_model(facts, teacher.facts);
            if !depends_on_hardware(key) || has_same_hardware {
                supplies.absent_labels.remove(key);
                supplies.late_labels.insert(key.clone(), value.clone());
                supplies.teachers.insert(key.clone(), lesson.node.clone());
            } else if is_open && is_tried_enough(teachers, key) {
                supplies.lose_label(key, &lesson.node);
            }
        }
    }
}

fn depends_on_hardware(key: &str) -> bool {
    let is_of_the_image = ["/kernel-", "/system-", "nvidia.com/cuda."].iter().any(|part| key.contains(part));
    let is_discovered = [NODE_FEATURES, "nvidia.com/", "amd.com/", "neuron"].iter().any(|part| key.contains(part));
    is_set_by_placement(key) || is_discovered && !is_of_the_image
}

fn is_tried_enough(teachers: &[Teacher], key: &str) -> bool {
    let tried = teachers.iter().filter(|teacher| {
        teacher.finding.lesson.absent_labels.contains(key) || teacher.finding.lesson.labels.contains_key(key)
    });
    tried.unique_by(|teacher| teacher.facts.family()).count() >= MOST_FAMILIES_TRIED
}
