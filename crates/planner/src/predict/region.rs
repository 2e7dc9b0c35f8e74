//! Lets an offline plan use the zones that its input names. The built-in catalog knows only us-east-1's.

use std::collections::BTreeSet;

use itertools::Itertools;
use tenon_api::keys;
use tenon_catalog::labels::ZONE_ID;
use tenon_catalog::{Catalog, PRICES_REGION, Zone};
use tenon_model::{NodeSelector, ObjectRef, Requirement, Snapshot, Test, canonical_key};

use crate::Warning;

/// Moves the built-in catalog to the region that the pools, or else the nodes, or else the pods and volumes name.
pub fn adopt_region(catalog: &mut Catalog, snapshot: &Snapshot) -> Option<Warning> {
    let of_pools = snapshot.node_pools.values().flat_map(|pool| {
        let labels = pool.labels.iter().map(|(key, value)| Requirement::equals(key, value));
        pool.requirements.iter().cloned().chain(labels)
    });
    let subnets = snapshot.node_classes.values().flat_map(|class| &class.object.status).flat_map(|it| &it.subnets);
    let of_pools = of_pools.chain(subnets.map(|subnet| Requirement::equals(keys::ZONE, &subnet.zone)));
    let of_nodes = snapshot.nodes.values().filter_map(|node| node.label(keys::ZONE)).unique();
    let shapes = snapshot.pods.values().map(|pod| &pod.shape).unique_by(|shape| std::sync::Arc::as_ptr(shape));
    let volumes = snapshot.volumes.values().flat_map(|volume| &volume.nodes);
    let selectors = (shapes.clone().flat_map(|shape| &shape.node_affinity))
        .chain(volumes.chain(snapshot.storage_classes.values().flat_map(|class| &class.nodes)));
    let terms = selectors.flat_map(|NodeSelector { terms }| terms).flat_map(|term| term.labels.iter());
    let sources = [
        Places::of(of_pools),
        Places::of(of_nodes.map(|zone| Requirement::equals(keys::ZONE, zone))),
        Places::of(shapes.flat_map(|shape| shape.node_selector.iter()).chain(terms).cloned()),
    ];
    let regions = &sources.iter().find(|places| !places.regions.is_empty())?.regions;
    let region = regions.iter().find(|region| *region != PRICES_REGION)?;

    let named = sources.iter().flat_map(|places| &places.zones).filter(|zone| region_of(zone) == Some(region));
    let names: BTreeSet<_> = named.cloned().chain(['a', 'b', 'c'].map(|letter| format!("{region}{letter}"))).collect();
    // Which id a zone's name stands for differs by account, so any pairing will do.
    let mut ids = sources.iter().flat_map(|places| &places.zone_ids).unique().cloned();
    if !regions.contains(PRICES_REGION) {
        catalog.zones.clear();
        catalog.region.clone_from(region);
    }
    catalog.zones.extend(names.into_iter().map(|name| Zone { name, id: ids.next().unwrap_or_default() }));
    Some(Warning {
        object: ObjectRef::cluster("Region", region),
        reason: "PricedInAnotherRegion",
        message: format!(
            "offline plans take the prices and instance types of {PRICES_REGION}; --from-cluster gets the region's own"
        ),
    })
}

#[derive(Default)]
struct Places {
    regions: BTreeSet<String>,
    zones: BTreeSet<String>,
    zone_ids: BTreeSet<String>,
}

impl Places {
    fn of(requirements: impl Iterator<Item = Requirement>) -> Self {
        let mut places = Self::default();
        for Requirement { key, test } in requirements {
            let Test::In(values) = test else { continue };
            match canonical_key(&key) {
                keys::REGION => places.regions.extend(values.into_iter().filter(|name| is_region(name))),
                keys::ZONE => places.zones.extend(values),
                ZONE_ID => places.zone_ids.extend(values),
                _ => {}
            }
        }
        places.regions.extend(places.zones.iter().filter_map(|zone| region_of(zone)).map(str::to_owned));
        places.regions.extend(places.zone_ids.iter().filter_map(|id| region_of_id(id)));
        places
    }
}

/// Whether a name reads like `eu-central-1`.
fn is_region(name: &str) -> bool {
    name.split('-').count() >= 3 && name.find('-') == Some(2) && name.ends_with(|c: char| c.is_ascii_digit())
}

/// `us-west-2` for `us-west-2a`. A Local Zone's name starts with its region's too.
fn region_of(zone: &str) -> Option<&str> {
    let region = &zone[..=zone.find(|c: char| c.is_ascii_digit())?];
    (is_region(region) && region != zone).then_some(region)
}

/// `us-west-2` for `usw2-az1`.
fn region_of_id(id: &str) -> Option<String> {
    let (code, _) = id.split_once("-az")?;
    let (area, rest) = code.split_at_checked(2)?;
    let (letters, number) = rest.split_at(rest.find(|c: char| c.is_ascii_digit())?);
    let word = |letter| ["north", "south", "east", "west", "central"].into_iter().find(|it| it.starts_with(letter));
    Some(format!("{area}-{}-{number}", letters.chars().map(word).collect::<Option<String>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_names_its_region_and_so_does_its_id() {
        assert_eq!(
            ["us-gov-west-1b", "us-west-2-lax-1a", "zone-1", "a"].map(region_of),
            [Some("us-gov-west-1"), Some("us-west-2"), None, None]
        );
        assert_eq!(region_of_id("apne1-az4").as_deref(), Some("ap-northeast-1"));
    }
}
