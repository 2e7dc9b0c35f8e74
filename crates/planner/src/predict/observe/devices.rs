//! Turns a real node's slices into templates, and compares templates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use tenon_catalog::devices::is_efa;
use tenon_model::device::{Attribute, Device, DeviceState, ResourceSlice, ResourceSliceTemplate, UnknownKind};

use crate::predict::asked::claim_specs;
use crate::predict::family::Family;
use crate::predict::guess::is_guessed;
use crate::predict::other_types::kind;
use crate::predict::supply::{Supplies, Supply};

/// An attribute whose name holds one of these, in lower case, is new on every node.
const IDENTIFYING: [&str; 7] = ["uuid", "serial", "guid", "devicegroup", "networknodelayer", "capacityblockid", "/mac"];

/// One for each driver whose pools are complete, without what is true of this node alone.
pub(super) fn templates(slices: &[&ResourceSlice], predicted: &Supplies) -> Vec<ResourceSliceTemplate> {
    let complete = |slice: &ResourceSlice| {
        let siblings = slices.iter().filter(|other| (&other.driver, &other.pool) == (&slice.driver, &slice.pool));
        usize::try_from(slice.slice_count) == Ok(siblings.count())
    };
    let mut identities = Vec::new();
    let mut templates = Vec::new();
    for driver in slices.iter().map(|slice| &slice.driver).sorted().dedup() {
        let own = || slices.iter().filter(|slice| slice.driver == *driver);
        if !own().all(|slice| complete(slice)) {
            continue;
        }
        let mut devices: Vec<_> = own().flat_map(|slice| &slice.devices).cloned().collect();
        devices.sort_by(|left, right| left.name.cmp(&right.name));
        let shared_counters = own().flat_map(|slice| slice.shared_counters.clone()).collect();
        let mut template = ResourceSliceTemplate { driver: driver.clone(), shared_counters, devices };
        let stated = predicted.slice(driver);
        template.edit(|device| {
            let twin = stated.and_then(|slice| slice.devices.iter().find(|other| other.name == device.name));
            device.taints = twin.map(|twin| twin.taints.clone()).unwrap_or_default();
            anonymize(device, &mut identities);
        });
        templates.push(template);
    }
    templates
}

/// Keeps of each identifying value only which other devices of the node have it too.
fn anonymize(device: &mut Device, identities: &mut Vec<String>) {
    for (name, value) in &mut device.attributes {
        let name = name.to_ascii_lowercase();
        let Attribute::String(text) = value else { continue };
        if IDENTIFYING.iter().any(|part| name.contains(part)) {
            let group = identities.iter().position(|known| known == text).unwrap_or(identities.len());
            identities.resize(identities.len().max(group + 1), text.clone());
            let prefix = ["GPU-", "MIG-"].into_iter().find(|prefix| text.starts_with(prefix));
            *value = Attribute::unique(group.to_string(), prefix.unwrap_or_default());
        }
    }
}

/// How many pieces of hardware a slice shows, and how many there should be.
pub(super) fn hardware(
    seen: &ResourceSliceTemplate,
    supply: Option<&Supply>,
    expected: Option<&ResourceSliceTemplate>,
) -> (i64, i64) {
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let devices = || seen.devices.iter();
    match supply.map(|supply| (supply.family, supply.units)) {
        Some((Family::Efa, units)) => (count(devices().filter(|device| is_efa(device)).count()), units),
        // Partitions go by the GPU that they are cut from.
        Some((Family::Nvidia, units)) => {
            let gpu =
                |device: &Arc<Device>| device.attributes.get("parentUUID").or(device.attributes.get("uuid")).cloned();
            let usable = devices().filter(|device| device.attributes.get("type") != Some(&"vfio".into()));
            (count(usable.map(|device| gpu(device).ok_or(&device.name)).unique().count()), units)
        }
        Some((_, units)) => (count(seen.devices.len()), units),
        None => {
            let expected = expected.map_or(0, |slice| slice.devices.len());
            (count(seen.devices.len()), count(expected.max(seen.devices.len())))
        }
    }
}

/// Adds what a slice leaves out from a predicted device of the same kind. A hand-written one may leave out a lot.
pub(super) fn fill_in(seen: &mut ResourceSliceTemplate, predicted: &ResourceSliceTemplate) {
    let mut position = 0;
    seen.edit(|device| {
        let alike: Vec<_> = predicted.devices.iter().filter(|other| kind(other) == kind(device)).collect();
        if let Some(model) = alike.get(position).or(alike.first()) {
            let listed = model.attributes.clone().into_iter().filter(|(_, value)| !is_guessed(value));
            device.attributes = listed.chain(device.attributes.clone()).collect();
            device.capacity = model.capacity.clone().into_iter().chain(device.capacity.clone()).collect();
        }
        position += 1;
    });
}

/// The values that each attribute and capacity takes in a slice. An unknown one agrees with anything.
fn values(slice: &ResourceSliceTemplate) -> BTreeMap<&str, Option<BTreeSet<String>>> {
    let mut values = BTreeMap::new();
    for device in &slice.devices {
        let attributes = device.attributes.iter().map(|(name, value)| match value {
            Attribute::Unknown(_) => (name, None),
            known => (name, Some(known.to_string())),
        });
        let capacities = device.capacity.iter().map(|(name, capacity)| (name, Some(capacity.value.to_string())));
        let shared = ("allowMultipleAllocations", Some(device.allow_multiple_allocations.to_string()));
        let named = attributes.chain(capacities).map(|(name, value)| {
            (name.strip_prefix(&slice.driver).map_or(name.as_str(), |id| id.trim_start_matches('/')), value)
        });
        for (name, value) in named.chain([shared]) {
            let all = values.entry(name).or_insert_with(|| Some(BTreeSet::new()));
            *all = all.take().zip(value).map(|(all, value)| all.into_iter().chain([value]).collect());
        }
    }
    values
}

/// Which devices have equal values of an attribute, as the sizes of those groups.
fn grouping(slice: &ResourceSliceTemplate, attribute: &str) -> Vec<usize> {
    slice.devices.iter().filter_map(|device| device.attributes.get(attribute)).counts().into_values().sorted().collect()
}

pub(super) fn differences(
    predicted: &ResourceSliceTemplate,
    seen: &ResourceSliceTemplate,
) -> Vec<(&'static str, String)> {
    const ROOT: &str = "resource.kubernetes.io/pcieRoot";
    let driver = &seen.driver;
    if predicted.devices.len() != seen.devices.len() {
        return vec![(
            "devices",
            format!("{driver} publishes {} devices, not {}", seen.devices.len(), predicted.devices.len()),
        )];
    }
    let real = values(seen);
    let differing = values(predicted).into_iter().filter_map(|(name, expected)| match (expected?, real.get(name)) {
        (expected, Some(Some(real))) if expected != *real => {
            Some(format!("{driver}/{name} is {}, not {}", real.iter().join(" or "), expected.iter().join(" or ")))
        }
        (_, None) => Some(format!("{driver}/{name} is not published")),
        _ => None,
    });
    let (roots, real_roots) = (grouping(predicted, ROOT), grouping(seen, ROOT));
    let regrouped = (roots != real_roots && !real_roots.is_empty())
        .then(|| format!("the devices of {driver} are on {} PCIe roots, not {}", real_roots.len(), roots.len()));
    differing.chain(regrouped).map(|text| ("attributes", text)).collect()
}

/// Whether some selector or constraint names an attribute that the prediction leaves open or lacks.
pub(super) fn answers_a_selector(
    predicted: &ResourceSliceTemplate,
    seen: &ResourceSliceTemplate,
    state: &DeviceState,
) -> bool {
    let learnable =
        |value: &Attribute| matches!(value, Attribute::Unknown(it) if !matches!(it.kind, UnknownKind::UniqueAfter(_)));
    let unknown = predicted.devices.iter().flat_map(|device| &device.attributes).filter(|(_, value)| learnable(value));
    let expected = values(predicted);
    let unforeseen = values(seen).into_keys().filter(|name| !expected.contains_key(name));
    let open: BTreeSet<_> =
        unknown.map(|(name, _)| name.as_str()).chain(unforeseen).filter_map(|name| name.rsplit('/').next()).collect();

    let specs = || claim_specs(state);
    let of_claims = specs()
        .flat_map(|spec| &spec.requests)
        .flat_map(|request| &request.alternatives)
        .flat_map(|one| &one.selectors);
    let constrained = specs().flat_map(|spec| &spec.constraints).map(|constraint| &constraint.attribute);
    let mut texts = state.classes.values().flat_map(|class| &class.selectors).chain(of_claims).chain(constrained);
    texts.any(|text| open.iter().any(|name| text.contains(name)))
}
