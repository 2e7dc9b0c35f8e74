//! Settings that are valid, and that cannot be what their author meant.

use std::sync::Arc;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::Catalog;
use tenon_catalog::capacity::{AMD_GPU, EFA, GAUDI, NEURON, NEURON_CORE, POD_ENI};
use tenon_catalog::labels::{self, TypeLabels};
use tenon_model::{Labelled, NodePool, ObjectRef, Requirement, Resources, Snapshot};

use crate::{Warning, predict::Predictor};

/// What a pool's limits can count.
const COUNTED: [&str; 12] = [
    Resources::NVIDIA_GPU,
    Resources::CPU,
    Resources::MEMORY,
    Resources::PODS,
    Resources::NODES,
    Resources::EPHEMERAL_STORAGE,
    AMD_GPU,
    GAUDI,
    NEURON,
    NEURON_CORE,
    EFA,
    POD_ENI,
];

/// The slips in pools, profiles, overlays and pending pods, and the profiles that real nodes contradict.
pub fn slips(snapshot: &Snapshot, catalog: &Catalog) -> Vec<Warning> {
    let predictor = Predictor::new(snapshot, catalog);
    let contradictions = snapshot.node_pools.values().flat_map(|pool| predictor.contradictions(pool));
    let contradictions = contradictions.map(|(profile, how)| contradicted(&profile, &how));
    misspellings(snapshot, catalog).into_iter().chain(contradictions).collect()
}

pub(super) fn contradicted(profile: &str, how: &str) -> Warning {
    let message = format!("real nodes contradict it, and are believed: {how}");
    Warning { object: ObjectRef::cluster("DeviceProfile", profile), reason: "DeviceProfileContradicted", message }
}

pub(super) fn misspellings(snapshot: &Snapshot, catalog: &Catalog) -> Vec<Warning> {
    let pools = || snapshot.node_pools.values().filter(|pool| pool.is_managed());
    let mut warnings: Vec<_> = pools().flat_map(|pool| idle_limits(pool)).collect();
    let mut check = |object: &dyn Fn() -> ObjectRef, requirement: &Requirement| {
        warnings.extend(misspelt_values(requirement, catalog).into_iter().map(|(value, meant)| Warning {
            object: object(),
            reason: "UnknownLabelValue",
            message: format!("no node has {}={value}; did you mean {meant}?", requirement.key),
        }));
    };
    let of_pools = pools().map(|it| ("NodePool", &it.name, &it.requirements));
    let of_profiles = snapshot.devices.profiles.values().map(|it| ("DeviceProfile", &it.name, &it.requirements));
    let of_overlays = snapshot.node_overlays.values().map(|it| ("NodeOverlay", &it.name, &it.requirements));
    for (kind, name, requirements) in of_pools.chain(of_profiles).chain(of_overlays) {
        requirements.iter().for_each(|requirement| check(&|| ObjectRef::cluster(kind, name), requirement));
    }
    for pod in snapshot.pods.pending().unique_by(|pod| Arc::as_ptr(&pod.shape)) {
        let required = pod.shape.node_affinity.iter().flat_map(|affinity| &affinity.terms);
        let terms = required.chain(pod.shape.preferred_nodes.iter().map(|preferred| &preferred.term));
        for requirement in pod.shape.node_selector.iter().chain(terms.flat_map(|term| term.labels.iter())) {
            check(&|| ObjectRef::namespaced("Pod", &pod.key), requirement);
        }
    }
    warnings
}

fn idle_limits(pool: &NodePool) -> impl Iterator<Item = Warning> {
    pool.limits.iter().filter(|(name, _)| !COUNTED.contains(name)).map(|(name, _)| {
        let stem =
            |name: &str| name.rsplit(['/', '.']).next().unwrap_or(name).trim_end_matches('s').to_ascii_lowercase();
        let meant = COUNTED.into_iter().find(|counted| stem(counted) == stem(name));
        let meant = meant.or(name.starts_with("nvidia.com").then_some(Resources::NVIDIA_GPU));
        let hint = meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default();
        Warning {
            object: ObjectRef::cluster("NodePool", &pool.name),
            reason: "UnknownLimit",
            message: format!("the limit on {name} limits nothing, since no instance type counts such a resource{hint}"),
        }
    })
}

/// The values that no node can have, each with the one that it is nearly spelled as.
fn misspelt_values(requirement: &Requirement, catalog: &Catalog) -> Vec<(String, String)> {
    let key = requirement.key.as_str();
    if !labels::is_decided_by_offering(key) {
        return Vec::new();
    }
    let exists = |value: &str| match key {
        keys::CAPACITY_TYPE => ["on-demand", "spot", "reserved"].contains(&value),
        keys::ZONE => catalog.zones.iter().any(|zone| zone.name == value),
        _ => catalog.types.values().any(|facts| TypeLabels::of(facts).label(key) == Some(value)),
    };
    let corrected = |value: String| {
        let plain = labels::kebab(&value).replace('_', "-");
        let meant = match plain.as_str() {
            "x86-64" => "amd64",
            "aarch64" => "arm64",
            "ondemand" => "on-demand",
            other => other.trim_start_matches("nvidia-").trim_start_matches("tesla-"),
        };
        (meant != value && exists(meant) && !exists(&value)).then(|| meant.to_owned()).map(|meant| (value, meant))
    };
    requirement.values().into_iter().filter_map(corrected).collect()
}
