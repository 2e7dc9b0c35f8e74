//! Carries over what a smaller node has shown. A surplus is left for each type to show by itself.

use tenon_catalog::InstanceType;
use tenon_model::Resources;

use super::Teacher;
use crate::predict::asked::is_optional;
use crate::predict::supply::Supplies;
use crate::predict::{ATTACHMENTS, Finding, Findings};

/// Estimates are off by up to this share in the normal course of things.
const NOISE_PERCENT: i64 = 2;

/// A quick test, since most pools have nothing of the kind to carry.
pub(super) fn may_carry(findings: &Findings) -> bool {
    findings.values().any(|finding| {
        let lesson = &finding.lesson;
        !lesson.daemon_sets.is_empty()
            || !lesson.static_pods.is_empty()
            || lesson.efa_huge_pages.is_some()
            || lesson.all_sizes().any(|(name, _)| is_optional(name) || shortfall(finding, name).is_some())
    })
}

/// What was seen of a resource and what was predicted, if the first is clearly less.
fn shortfall(finding: &Finding, name: &str) -> Option<(i64, i64)> {
    let (seen, predicted) = (finding.lesson.size(name)?, finding.predicted.get(name));
    (seen < predicted - predicted / 100 * NOISE_PERCENT).then_some((seen, predicted))
}

/// `teachers` has the nearest last.
pub(super) fn carry(teachers: &[Teacher], instance_type: &InstanceType, supplies: &mut Supplies) {
    let Some(nearest) = teachers.last() else { return };
    // A shortfall is the class's only if every type shows it. One alone may have met a sick machine.
    for (name, _) in nearest.finding.lesson.all_sizes().filter(|(name, _)| !is_optional(name)) {
        let own = supplies.size(instance_type, name);
        let amounts: Option<Vec<_>> = teachers.iter().map(|it| reduced(it, name, own, instance_type)).collect();
        if let Some(mildest) = amounts.into_iter().flatten().max() {
            supplies.set_size(name, mildest, &nearest.finding.lesson.node);
        }
    }
    for lesson in teachers.iter().map(|teacher| &teacher.finding.lesson) {
        for (name, seen) in lesson.sizes.iter().filter(|(name, _)| is_optional(name)) {
            match supplies.size(instance_type, name) {
                0 if seen > 0 => supplies.on_other_types.set(name, seen),
                own if seen < own || seen == 0 => supplies.set_size(name, seen, &lesson.node),
                _ => {}
            }
        }
        supplies.efa_huge_pages = lesson.efa_huge_pages.unwrap_or(i64::MAX).min(supplies.efa_huge_pages);
        supplies.static_pods.raise_to(&lesson.static_pods);
    }
    let mut daemon_sets = teachers.iter().map(|teacher| &teacher.finding.lesson.daemon_sets);
    supplies.daemon_sets = daemon_sets.rfind(|sets| !sets.is_empty()).cloned().unwrap_or_default();
}

/// What is left of this type's `own` amount if it loses what the teacher lost.
fn reduced(teacher: &Teacher, name: &str, mut own: i64, instance_type: &InstanceType) -> Option<i64> {
    let (seen, mut predicted) = shortfall(teacher.finding, name)?;
    // An attach limit that is far off was set outright, and one that is near lost a few slots.
    if name == Resources::PODS || name.starts_with(ATTACHMENTS) && seen < predicted / 2 {
        return Some(own.min(seen));
    }
    if let Some(capacity) = teacher.finding.lesson.cpu_capacity.filter(|_| name == Resources::CPU) {
        // CPUs that are switched off, as without hyperthreading, are the same share of every size.
        let off_per_cpu = 1000 - capacity / i64::from(teacher.facts.vcpus.max(1));
        predicted -= off_per_cpu * i64::from(teacher.facts.vcpus);
        own -= off_per_cpu * i64::from(instance_type.facts.vcpus);
    }
    let lost = i128::from(predicted - seen).max(0);
    // A smaller type loses in proportion, so that one large machine's loss does not rule it out.
    let lost = lost.min(lost * i128::from(own) / i128::from(predicted.max(1)));
    Some((own - i64::try_from(lost).ok()?).max(0))
}
