//! Learns how much of each resource a node has for pods, and what its own pods take of that.

use std::collections::{BTreeMap, BTreeSet};

use tenon_catalog::capacity::EFA;
use tenon_catalog::user_data::{HUGE_PAGES, HUGE_PAGES_2MI};
use tenon_model::{Pod, Resources};

use super::{Study, Witness, own_pods};
use crate::predict::asked::is_optional;
use crate::predict::family::Family;
use crate::predict::lesson::DaemonRequests;
use crate::predict::runtime_class::admitted_daemon;
use crate::predict::setup::ATTACHMENTS;

/// A difference in bytes below this is not worth a write.
const BYTES_STEP: i64 = 1 << 20;
/// Machines of one type differ a little in memory. Within this share, the least that was ever seen stands.
const NOISE_PERCENT: i64 = 2;

impl Study<'_, '_> {
    /// Takes the least that any node has: a plan must fit every node of the type.
    pub(super) fn sizes(&mut self, witnesses: &[Witness]) {
        let shown: Vec<_> = witnesses.iter().map(|witness| (witness, self.sizes_of(witness))).collect();
        let requested = witnesses.iter().flat_map(|witness| witness.claim).flat_map(|claim| claim.requests.iter());
        let wanted = requested.chain(self.predictor.asked().resources.iter()).filter(|(name, _)| is_optional(name));
        let names = shown.iter().flat_map(|(_, sizes)| sizes.iter()).chain(wanted).map(|(name, _)| name);
        let is_of_a_family = |name: &&str| self.predicted.family(Family::of_resource(name)).is_some();
        let names: BTreeSet<&str> = names.filter(|name| !is_of_a_family(name)).collect();
        for name in names {
            let is_shown = shown.iter().any(|(_, sizes)| sizes.contains(name));
            let amounts = shown.iter().filter_map(|(witness, sizes)| {
                // A resource can come late, so its absence counts only on a node that has had its time.
                let was_awaited = witness.claim.is_some_and(|claim| claim.requests.contains(name));
                let lacks_it = witness.is_final && is_optional(name) && (was_awaited || !is_shown);
                let counts = (sizes.contains(name) || lacks_it) && !self.has_efa_pages(witness, name);
                counts.then(|| (sizes.get(name), *witness))
            });
            if let Some((least, witness)) = amounts.min_by_key(|(amount, _)| *amount) {
                self.crediting(witness, |study| study.note_size(name, least));
            }
        }
        for witness in witnesses.iter().rev() {
            self.crediting(witness, |study| study.note_machine(witness));
        }
    }

    /// Memory is counted before huge pages come out of it, since those differ with the interfaces that are attached.
    fn sizes_of(&self, witness: &Witness) -> Resources {
        let node = witness.node;
        let stated = node.allocatable.iter().filter(|(name, amount)| {
            !name.starts_with("attachable-volumes-") && (*amount > 0 || name.starts_with(HUGE_PAGES))
        });
        let mut sizes: Resources = stated.collect();
        if sizes.contains(Resources::MEMORY) {
            let pages = sizes.iter().filter(|(name, _)| name.starts_with(HUGE_PAGES)).map(|(_, bytes)| bytes);
            sizes.set(Resources::MEMORY, pages.fold(sizes.get(Resources::MEMORY), i64::saturating_add));
        }
        for (driver, limit) in self.predictor.snapshot.attach_limits.get(&node.name).iter().flat_map(|it| &it.0) {
            sizes.set(format!("{ATTACHMENTS}{driver}"), *limit);
        }
        sizes
    }

    fn has_efa_pages(&self, witness: &Witness, name: &str) -> bool {
        let has_efa = witness.node.capacity.get(EFA) > 0 || witness.claim.is_some_and(|it| it.requests.contains(EFA));
        name == HUGE_PAGES_2MI && self.predicted.efa_huge_pages > 0 && has_efa
    }

    fn note_size(&mut self, name: &str, seen: i64) {
        let is_bytes = [Resources::MEMORY, Resources::EPHEMERAL_STORAGE].contains(&name);
        let step = if is_bytes { BYTES_STEP } else { 1 };
        let (seen, predicted) = (seen / step * step, self.predicted.size(self.launch.instance_type, name));
        let known = self.lesson.size(name);
        if known.is_some_and(|known| is_bytes && (0..=known / 100 * NOISE_PERCENT).contains(&(seen - known))) {
            return;
        }
        let ends_a_guess = || seen == 0 && self.predictor.could_provide(self.launch, name).is_some();
        let is_news = seen.abs_diff(predicted) >= step.unsigned_abs() || ends_a_guess();
        self.lesson.set_size(name, is_news.then_some(seen));
    }

    fn note_machine(&mut self, witness: &Witness) {
        let (node, facts) = (witness.node, &self.launch.instance_type.facts);
        if node.capacity.contains(Resources::CPU) {
            let cpu = node.capacity.get(Resources::CPU);
            self.lesson.cpu_capacity = (cpu < i64::from(facts.vcpus) * 1000).then_some(cpu);
        }
        if self.has_efa_pages(witness, HUGE_PAGES_2MI) && node.allocatable.contains(Resources::MEMORY) {
            let bytes = node.allocatable.get(HUGE_PAGES_2MI);
            self.lesson.efa_huge_pages = (bytes != self.predicted.efa_huge_pages).then_some(bytes);
        }
    }

    /// Webhooks and autoscalers change what a DaemonSet's pods request, and static pods have no template at all.
    pub(super) fn daemons(&mut self, witnesses: &[Witness]) {
        let snapshot = self.predictor.snapshot;
        let mut of_sets = BTreeMap::<_, Resources>::new();
        let mut of_static_pods = Resources::default();
        for witness in witnesses {
            let mut sum = Resources::default();
            for pod in own_pods(snapshot, witness.node) {
                match pod.owner.as_ref().filter(|owner| owner.kind == "DaemonSet") {
                    Some(owner) => {
                        let set = snapshot.daemon_sets.get_key_value(&pod.key.sibling(&owner.name));
                        if let Some((key, _)) = set.filter(|(_, set)| is_of(pod, set.template_generation.as_deref())) {
                            of_sets.entry(key).or_default().raise_to(&pod.shape.requests);
                        }
                    }
                    None => sum.add(&pod.shape.requests),
                }
            }
            of_static_pods.raise_to(&sum);
        }
        let Some(newest) = witnesses.first() else { return };
        self.crediting(newest, |study| {
            let lesson = &mut study.lesson;
            if !of_static_pods.is_empty() || witnesses.iter().any(|witness| witness.is_final) {
                lesson.static_pods = of_static_pods;
            }
            for (key, seen) in of_sets {
                let stated = admitted_daemon(snapshot, &snapshot.daemon_sets[key]).requests.clone();
                lesson.daemon_sets.remove(&key.to_string());
                lesson.daemon_sets.extend((seen != stated).then(|| (key.to_string(), DaemonRequests { stated, seen })));
            }
        });
    }
}

/// Whether a pod was made from today's template.
fn is_of(pod: &Pod, template_generation: Option<&str>) -> bool {
    pod.labels.get("pod-template-generation").is_none_or(|own| template_generation == Some(own))
}
