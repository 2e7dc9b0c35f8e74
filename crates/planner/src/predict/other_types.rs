//! Carries a lesson over to a pool's other types, so that a wrong prediction is not paid for once for each size.
//!
//! A driver's version is the image's, whatever the GPU. Attributes, partitions and replicas hold for the same GPU model.
//! `sizes` and `labels` have the rules for the rest.

mod labels;
mod sizes;

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_catalog::InstanceFacts;
use tenon_catalog::devices::nvidia::{GPU_DRIVER, Layout};
use tenon_model::Resources;
use tenon_model::device::{Attribute, Device, GpuSetup, Partitioning, ResourceSliceTemplate};

use super::doubt::CauseKind;
use super::family::{Family, Style};
use super::guess::is_guessed;
use super::lesson::Lesson;
use super::supply::{Supplies, Supply};
use super::{Finding, Findings, Launch, Predictor};

const OF_THE_IMAGE: [&str; 4] = ["driverVersion", "cudaDriverVersion", "neuronDriverVersion", "draDriverVersion"];
/// These differ between the sizes of one model even where they are the same on all devices of a node.
const OF_THE_MACHINE: [&str; 6] = ["pci", "numa", "instanceType", "deviceId", "topology", "memorySlice"];

/// Another type of the pool, and what its nodes have shown.
struct Teacher<'a> {
    facts: &'a InstanceFacts,
    finding: &'a Finding,
}

impl Predictor<'_> {
    /// What the lessons of the pool's other types say of this one.
    pub(super) fn learn_from_other_types(&self, launch: Launch, findings: &Findings, supplies: &mut Supplies) {
        let facts = &*launch.instance_type.facts;
        let wanted = |key: &str| self.asked().labels.contains(key) || self.providers.is_selected_by_a_daemon_set(key);
        let has_devices = |it: &Finding| !it.lesson.resources.is_empty() || !it.lesson.slices.is_empty();
        let has_news = !supplies.families.is_empty() && findings.values().any(has_devices)
            || sizes::may_carry(findings)
            || findings
                .values()
                .any(|it| it.lesson.labels.keys().chain(&it.lesson.absent_labels).any(|key| wanted(key)));
        if !has_news {
            return;
        }
        let basis = self.basis(launch);
        let others = findings.iter().filter(|(name, finding)| **name != facts.name && finding.lesson.basis == basis);
        let others = others.filter_map(|(name, finding)| Some(Teacher { facts: self.catalog.facts(name)?, finding }));
        // The nearest come last, and so win.
        let teachers: Vec<_> =
            others.sorted_by_key(|it| (is_same_model(facts, it.facts), facts.family() == it.facts.family())).collect();
        let is_partitioned = launch.labels.label(super::gpu_settings::MIG_CONFIG).is_some();
        teachers.iter().for_each(|teacher| carry_devices(teacher, facts, is_partitioned, supplies));
        sizes::carry(&teachers, launch.instance_type, supplies);
        labels::carry(&teachers, facts, wanted, supplies);
    }
}

fn carry_devices(teacher: &Teacher, facts: &InstanceFacts, is_partitioned: bool, supplies: &mut Supplies) {
    let (other, lesson) = (teacher.facts, &teacher.finding.lesson);
    for efa in supplies.families.iter_mut().filter(|supply| supply.family == Family::Efa) {
        if lesson.shows(Family::Efa, Style::Plugin) || lesson.shows(Family::Efa, Style::Dra) {
            efa.doubts.clear();
        }
    }
    let accelerators = || supplies.families.iter().filter(|supply| supply.family != Family::Efa);
    let carried = Lesson {
        resources: accelerators()
            .find_map(|it| resources(it, facts, other, lesson, is_partitioned))
            .unwrap_or_default(),
        slices: accelerators().filter_map(|supply| slice(supply, facts, other, lesson)).collect(),
        node: lesson.node.clone(),
        vouched: lesson.vouched,
        ..Lesson::default()
    };
    supplies.learn_devices(&carried, is_same_model(facts, other));
}

pub(super) fn is_same_model(left: &InstanceFacts, right: &InstanceFacts) -> bool {
    let gpu = |facts: &InstanceFacts| facts.gpus.as_ref().map(|gpus| (gpus.name.clone(), gpus.memory_mib));
    let chip = |facts: &InstanceFacts| facts.accelerators.as_ref().map(|chips| chips.name.clone());
    gpu(left) == gpu(right) && chip(left) == chip(right)
}

fn units(facts: &InstanceFacts) -> i64 {
    let count = facts.gpus.as_ref().map(|gpus| gpus.count).or(facts.accelerators.as_ref().map(|chips| chips.count));
    count.unwrap_or(1).max(1).into()
}

/// Of another model only bad news carries over: its surplus may be partitions that this one cannot have.
fn resources(
    supply: &Supply,
    facts: &InstanceFacts,
    other: &InstanceFacts,
    lesson: &Lesson,
    is_partitioned: bool,
) -> Option<Resources> {
    let seen = lesson.resources.iter().filter(|(name, _)| supply.family.owns(name));
    let scaled = seen.map(|(name, count)| {
        (count % units(other) == 0).then(|| (name, (count / units(other)).saturating_mul(supply.units)))
    });
    let scaled: Resources = scaled.collect::<Option<_>>()?;
    // The plugin's sharing is the same on every model.
    let shows_sharing = supply.doubts.iter().any(|cause| cause.kind == CauseKind::PluginConfig) && !is_partitioned;
    let carries = is_same_model(facts, other) || shows_sharing || scaled.fits_in(&supply.resources);
    (!scaled.is_empty() && carries).then_some(scaled)
}

fn slice(
    supply: &Supply,
    facts: &InstanceFacts,
    other: &InstanceFacts,
    lesson: &Lesson,
) -> Option<ResourceSliceTemplate> {
    let predicted = supply.slice.as_ref()?;
    let seen = lesson.slices.iter().find(|seen| seen.driver == predicted.driver)?;
    let same_model = is_same_model(facts, other);
    let recut = same_model && seen.driver == GPU_DRIVER && kinds(seen) != kinds(predicted);
    let mut slice = if recut { cut_like(seen, facts, other)? } else { predicted.clone() };
    slice.edit(|device| {
        let alike: Vec<_> = seen.devices.iter().filter(|one| !same_model || kind(one) == kind(device)).collect();
        let Some(first) = alike.first() else { return };
        let carries = |name: &str| {
            OF_THE_IMAGE.contains(&name) || same_model && !OF_THE_MACHINE.iter().any(|part| name.contains(part))
        };
        let uniform = |name: &String, value| alike.iter().all(|one| one.attributes.get(name) == Some(value));
        let known = first
            .attributes
            .iter()
            .filter(|(name, value)| carries(name) && !matches!(value, Attribute::Unknown(_)) && uniform(name, value));
        device.attributes.retain(|name, value| !is_guessed(value) || first.attributes.contains_key(name));
        device.attributes.extend(known.map(|(name, value)| (name.clone(), value.clone())));
        if same_model {
            device.attributes.retain(|name, _| !carries(name) || first.attributes.contains_key(name));
            device.capacity.extend(
                first
                    .capacity
                    .iter()
                    .filter(|(name, _)| carries(name))
                    .map(|(name, value)| (name.clone(), value.clone())),
            );
            device.allow_multiple_allocations = first.allow_multiple_allocations;
        }
    });
    Some(slice)
}

/// Tells a whole GPU from each size of partition.
pub(super) fn kind(device: &Device) -> [Option<String>; 2] {
    ["type", "profile"].map(|name| device.attributes.get(name).map(ToString::to_string))
}

fn kinds(slice: &ResourceSliceTemplate) -> Vec<[Option<String>; 2]> {
    let all = slice.devices.iter().map(|device| kind(device));
    all.filter(|[of_type, _]| of_type.as_deref() != Some("vfio")).sorted().dedup().collect()
}

/// This type's GPUs, partitioned as the other's were seen to be.
fn cut_like(
    seen: &ResourceSliceTemplate,
    facts: &InstanceFacts,
    other: &InstanceFacts,
) -> Option<ResourceSliceTemplate> {
    let counts = seen.devices.iter().filter_map(|device| Some(device.attributes.get("profile")?.to_string())).counts();
    let each = |(profile, count): (String, usize)| {
        Some((profile, u32::try_from(i64::try_from(count).ok()? / units(other)).ok()?))
    };
    let profiles: BTreeMap<_, _> = counts.into_iter().map(each).collect::<Option<_>>()?;
    let partitioning = match (profiles.is_empty(), seen.shared_counters.is_empty()) {
        (true, _) => None,
        (false, true) => Some(Partitioning::Static { profiles, mixed: true }),
        (false, false) => Some(Partitioning::Dynamic),
    };
    Some(Layout::of(facts, &GpuSetup { partitioning, ..GpuSetup::default() }).ok()??.slice())
}
