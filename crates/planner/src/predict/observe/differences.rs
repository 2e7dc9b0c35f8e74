//! Tells where a lesson differs from the prediction, in words.

use itertools::Itertools;
use tenon_catalog::InstanceType;
use tenon_catalog::user_data::HUGE_PAGES_2MI;
use tenon_model::Resources;

use super::devices;
use crate::predict::asked::is_optional;
use crate::predict::family::Style;
use crate::predict::lesson::{Failure, Lesson, Suspect};
use crate::predict::providers::Presence;
use crate::predict::supply::Supplies;

/// The kind of each difference, and a clause that tells it.
pub(in crate::predict) fn differences(
    instance_type: &InstanceType,
    predicted: &Supplies,
    lesson: &Lesson,
) -> Vec<(&'static str, String)> {
    let mut found = of_devices(predicted, lesson);
    for (key, value) in &lesson.labels {
        found.extend(
            predicted.late_labels.get(key).map(|own| ("labels", format!("the label {key} is {value}, not {own}"))),
        );
    }
    found.extend(lesson.absent_labels.iter().map(|key| ("labels", format!("the label {key} is not set"))));
    if let Some(memory) = lesson.allocatable_memory {
        let predicted = instance_type.allocatable.get(Resources::MEMORY);
        found.push(("memory", format!("allocatable memory is {}Mi, not {}Mi", memory >> 20, predicted >> 20)));
    }
    let sizes = lesson.sizes.iter().map(|(name, seen)| (name, seen, predicted.size(instance_type, name)));
    let pages = lesson.efa_huge_pages.map(|seen| (HUGE_PAGES_2MI, seen, predicted.efa_huge_pages));
    for (name, seen, expected) in sizes.chain(pages).filter(|(_, seen, expected)| seen != expected) {
        let kind = if is_optional(name) && expected > 0 { "resources" } else { "size" };
        let spell = |amount| {
            if name == Resources::EPHEMERAL_STORAGE {
                format!("{}Mi", amount >> 20)
            } else {
                Resources::spell(name, amount)
            }
        };
        found.push((kind, format!("{name} is {}, not {}", spell(seen), spell(expected))));
    }
    let daemon_sets = lesson.daemon_sets.keys();
    found.extend(
        daemon_sets.map(|key| ("size", format!("the pods of DaemonSet {key} request other amounts than its template"))),
    );
    for (name, Suspect { node, count }) in &lesson.suspects {
        let clause =
            format!("node {node} shows {count} of {name}, which counts as a fault of that node until another does");
        found.push(("suspect", clause));
    }
    for (family, Failure { node, .. }) in &lesson.failures {
        found.push(("suspect", format!("node {node} never offered its {family} devices")));
    }
    found
}

fn of_devices(predicted: &Supplies, lesson: &Lesson) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    let replaced = predicted.families.iter().filter(|supply| lesson.shows(supply.family, Style::Plugin));
    let names =
        replaced.flat_map(|supply| supply.resources.iter()).chain(lesson.resources.iter()).map(|(name, _)| name);
    for name in names.unique().filter(|name| lesson.resources.get(name) != predicted.resource(name)) {
        found
            .push(("resources", format!("{name} is {}, not {}", lesson.resources.get(name), predicted.resource(name))));
    }
    for seen in &lesson.slices {
        match predicted.slice(&seen.driver) {
            Some(predicted) => found.extend(devices::differences(predicted, seen)),
            None => found.push(("devices", format!("{} publishes {} devices, not 0", seen.driver, seen.devices.len()))),
        }
    }
    for supply in &predicted.families {
        for (style, presence) in [(Style::Plugin, &supply.plugin), (Style::Dra, &supply.dra)] {
            if let (Presence::Off(cause), true) = (presence, lesson.shows(supply.family, style)) {
                found.push(("devices", format!("{} runs, although {cause}", supply.family.program(style))));
            }
        }
    }
    found
}
