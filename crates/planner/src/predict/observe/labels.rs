//! Learns the labels that programs give a node after boot.

use std::collections::BTreeSet;

use itertools::Itertools;
use tenon_catalog::labels::is_decided_by_offering;
use tenon_model::{Labelled, Over};

use super::{Study, Witness};
use crate::predict::Launch;
use crate::predict::asked::awaited_labels;
use crate::predict::guess::{NODE_FEATURES, is_set_by_placement};

/// GPU Feature Discovery's labels that are the same on every node with one model of GPU and one image.
const OF_THE_MODEL: [&str; 9] = [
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
/// Keys that start with one of these tell of one node, or of its purchase.
const OF_ONE_NODE: [&str; 11] = [
    "karpenter.",
    "tenon.sh/",
    "topology.",
    "failure-domain.",
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "k8s.io/",
    "node.kubernetes.io/exclude-from-",
    "nvidia.com/gfd.timestamp",
    "nvidia.com/gpu-driver-upgrade",
    "resource.nvidia.com/",
];

pub(in crate::predict) fn is_of_the_model(key: &str) -> bool {
    OF_THE_MODEL.iter().any(|prefix| key.starts_with(prefix))
}

impl Study<'_, '_> {
    pub(super) fn labels(&mut self, witnesses: &[Witness]) {
        let shown = witnesses.iter().flat_map(|witness| {
            let keys = witness.node.labels.keys().map(String::as_str);
            keys.filter(|key| is_of_the_model(key) || witness.is_ours())
        });
        let awaited = witnesses.iter().flat_map(|witness| witness.claim).flat_map(awaited_labels);
        let wanted: BTreeSet<&str> = self.predictor.asked().labels.iter().map(String::as_str).chain(awaited).collect();
        let keys: BTreeSet<&str> = shown.chain(wanted.iter().copied()).collect();
        for key in keys {
            // Node Feature Discovery sets a hundred labels, which would not fit into the annotation.
            let is_wanted = wanted.contains(key) || self.predictor.providers.is_selected_by_a_daemon_set(key);
            if self.comes_after_boot(key) && (is_wanted || !key.contains(NODE_FEATURES)) {
                self.label(key, witnesses, wanted.contains(key));
            }
        }
    }

    fn comes_after_boot(&self, key: &str) -> bool {
        let is_of_one_node = OF_ONE_NODE.iter().any(|prefix| key.starts_with(prefix)) && !is_set_by_placement(key);
        let is_of_the_pool = self.launch.pool.requirements.iter().any(|requirement| requirement.key == key);
        !is_of_one_node && !is_of_the_pool && !is_decided_by_offering(key) && self.launch.labels.label(key).is_none()
    }

    fn label(&mut self, key: &str, witnesses: &[Witness], is_wanted: bool) {
        let (having, lacking): (Vec<&Witness>, Vec<_>) = witnesses.iter().partition(|it| it.node.label(key).is_some());
        // A label can come late, so its absence counts only on a node that has had its time.
        let denier =
            lacking.iter().filter(|witness| is_wanted && witness.is_final && witness.is_ours()).find(|witness| {
                having.is_empty() || witness.claim.is_some_and(|claim| awaited_labels(claim).contains(&key))
            });
        if let Some(denier) = denier {
            if self.was_expected(key) {
                self.crediting(denier, |study| {
                    study.lesson.labels.remove(key);
                    study.lesson.absent_labels.insert(key.to_owned());
                });
            }
            return;
        }
        let Some(newest) = having.first() else { return };
        let value = newest.node.label(key).unwrap_or_default();
        let is_own_name =
            value.len() > 8 && newest.node.provider_id.iter().chain([&newest.node.name]).any(|it| it.contains(value));
        let is_alike = having.iter().all(|other| other.node.label(key) == Some(value));
        let is_of_the_type = is_of_the_model(key) || is_alike && !is_own_name && !is_set_by_placement(key);
        if !lacking.is_empty() && !is_of_the_model(key) && is_alike {
            return;
        }
        self.crediting(newest, |study| {
            let (lesson, is_predicted) = (&mut study.lesson, study.predicted.late_labels.label(key) == Some(value));
            lesson.absent_labels.remove(key);
            lesson.labels.remove(key);
            lesson.labels.extend((is_of_the_type && !is_predicted).then(|| (key.to_owned(), value.to_owned())));
        });
    }

    fn was_expected(&self, key: &str) -> bool {
        let launch = Launch { labels: &Over(self.launch.labels, &self.predicted.late_labels), ..self.launch };
        launch.labels.label(key).is_some()
            || self.lesson.labels.contains_key(key)
            || self.predictor.could_label(launch, key).is_some()
    }
}
