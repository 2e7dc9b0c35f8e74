//! Turns bins into nodes to launch: fallbacks, requirements and annotations.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use itertools::Itertools;
use tenon_api::{self as api, keys};
use tenon_catalog::{
    capacity::EFA,
    devices::EFA_DRIVER,
    labels::{RESERVATION_ID, TENANCY},
};
use tenon_model::{CapacityType, Labels, Requirement, Resources};

use crate::{
    Choice, DeviceUse, NewNode, NodeSpec,
    order::{self, Lot},
    predict::{AWAITED_LABELS, LAUNCHED_WITH, needs_label, profile_stamp},
    scene::{Offer, PROBES, PodRef, Scene},
    solve::{Bin, Solver, bought_for},
};

/// As many as one CreateFleet request is given.
const MOST_TYPES: usize = 50;

/// The solver's new nodes, in the order in which they should open.
pub(crate) fn new_nodes(scene: &Scene<'_>, solver: &Solver<'_, '_>, fallback_price_ratio: f64) -> Vec<NewNode> {
    let same_groups =
        |a: &Vec<PodRef>, b: &Vec<PodRef>| a.iter().map(|pod| pod.group).eq(b.iter().map(|pod| pod.group));
    let mut lots: Vec<Lot<'_>> = (solver.bins.iter().enumerate())
        .flat_map(|(index, bin)| {
            bin.nodes.chunk_by(same_groups).map(move |nodes| Lot {
                bin: index,
                offer: bin.chosen,
                nodes,
                contested: false,
            })
        })
        .collect();
    order::for_opening(scene, &mut lots, &solver.on_hosts);

    // Even if every node falls back on its largest type, the limits must hold.
    let count = lots.iter().map(|lot| lot.nodes.len() as i64).sum::<i64>().max(1);
    let slack: Vec<i64> = solver.state.left.iter().map(|left| left.max(&0) / count).collect();
    let mut nodes = Vec::new();
    for lot in lots {
        let spec =
            Arc::new(Draft { scene, bin: &solver.bins[lot.bin], slack: &slack, fallback_price_ratio }.spec(&lot));
        nodes.extend(lot.nodes.iter().map(|pods| NewNode {
            spec: Arc::clone(&spec),
            pods: pods.iter().map(|&pod| scene.pod(pod).key.clone()).sorted().collect(),
        }));
    }
    nodes
}

struct Draft<'s, 'a> {
    scene: &'s Scene<'a>,
    bin: &'s Bin,
    slack: &'s [i64],
    fallback_price_ratio: f64,
}

impl<'s, 'a> Draft<'s, 'a> {
    fn spec(&self, lot: &Lot<'_>) -> NodeSpec {
        let (scene, chosen) = (self.scene, self.chosen());
        let pods = lot.nodes.first().map_or(&[][..], Vec::as_slice);
        let devices = self.devices();
        let drivers: BTreeSet<&str> =
            devices.iter().filter(|used| used.used > 0).map(|used| used.driver.as_str()).collect();
        let requests = self.requests(pods, &drivers);
        let fallbacks = self.fallbacks(&requests, &drivers);
        let (requirements, relaxed) = self.requirements(&fallbacks);

        let shapes =
            pods.iter().map(|pod| pod.group).dedup_with_count().map(|(n, group)| (scene.groups[group].digest(), n));
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let groups = || pods.iter().map(|pod| pod.group).unique();
        let guesses = groups().filter(|&group| scene.launchable(group).is_a_guess);
        let questions = guesses.flat_map(|group| scene.questions(self.bin.chosen, &scene.groups[group]));
        let late_labels =
            chosen.build.setup.late_labels.keys().filter(|key| !chosen.purchase.flavor.contains_key(*key));
        let awaited =
            late_labels.filter(|key| groups().any(|group| needs_label(&scene.groups[group].shape, key, chosen)));
        let list = |items: BTreeSet<String>| (!items.is_empty()).then(|| items.iter().join(","));
        let annotations = [
            (PROBES, list(questions.map(|question| question.key).collect())),
            (AWAITED_LABELS, list(awaited.cloned().collect())),
            (LAUNCHED_WITH, chosen.purchase.pool.launch_stamp.clone()),
            (keys::DEVICE_PROFILES, profile_stamp(scene.snapshot)),
            (keys::BOOKING, Some(bought_for(shapes))),
            (keys::REQUESTED_DRA_DRIVERS, (!drivers.is_empty()).then(|| drivers.iter().join(","))),
            (keys::MIN_VALUES_RELAXED, Some(relaxed.to_string())),
            (keys::PRICE_OVERLAY_APPLIED, flag(fallbacks.iter().chain([&chosen]).any(|offer| offer.price_overlaid))),
            (keys::CAPACITY_OVERLAY_APPLIED, flag(chosen.build.setup.is_overlaid)),
        ];
        NodeSpec {
            pool: chosen.pool().name.clone(),
            choice: choice(chosen),
            fallbacks: fallbacks.iter().map(|offer| choice(offer)).collect(),
            labels: Labels::clone(&chosen.purchase.flavor),
            annotations: annotations.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
            requirements,
            requests,
            allocatable: Resources::clone(&chosen.build.allocatable),
            devices,
            contested: lot.contested,
        }
    }

    fn chosen(&self) -> &'s Offer<'a> {
        &self.scene.offers()[self.bin.chosen]
    }

    fn devices(&self) -> Vec<DeviceUse> {
        let mut used = BTreeMap::<String, BTreeSet<String>>::new();
        self.scene.device_needs.walk(
            self.scene.empty_nodes.of(self.bin.chosen).device_set,
            &self.bin.need_counts,
            |allocation| {
                for pick in &allocation.devices {
                    used.entry(pick.driver.to_string()).or_default().insert(pick.device.name.clone());
                }
            },
        );
        (self.chosen().build.setup.slices.iter())
            .map(|slice| DeviceUse {
                driver: slice.driver.clone(),
                used: used.get(&slice.driver).map_or(0, BTreeSet::len),
                total: slice.devices.len(),
            })
            .collect()
    }

    fn requests(&self, pods: &[PodRef], drivers: &BTreeSet<&str>) -> Resources {
        let mut sum = Resources::clone(&self.scene.empty_nodes.of(self.bin.chosen).overhead);
        pods.iter().for_each(|pod| sum.add(&self.scene.groups[pod.group].shape.requests));
        // The node is of no use to a share of a GPU until the plugin advertises the GPUs.
        let shared_gpus =
            pods.iter().filter_map(|pod| self.scene.groups[pod.group].shape.gpu_share).map(|it| it.devices).max();
        sum.add(&shared_gpus.map(|gpus| (Resources::NVIDIA_GPU, gpus.into())).into_iter().collect());
        let mut requests: Resources =
            sum.iter().filter(|(name, _)| self.chosen().build.allocatable.get(name) > 0).collect();
        // This is how a NodeClaim asks for EFA interfaces to be attached, however they are served.
        if drivers.contains(EFA_DRIVER) && !requests.contains(EFA) {
            requests.set(EFA, 1);
        }
        requests
    }

    /// The offers that serve the pods in the same way and stay near the price, and any more that `minValues` needs.
    fn fallbacks(&self, requests: &Resources, drivers: &BTreeSet<&str>) -> Vec<&'s Offer<'a>> {
        let (scene, chosen) = (self.scene, self.chosen());
        if chosen.offering().capacity_type == CapacityType::Reserved {
            return Vec::new();
        }
        let mut allowance = self.slack.to_vec();
        scene.limits.charge(chosen, -1, &mut allowance);
        let is_alike = |offer: &&Offer<'_>| {
            let setup = &offer.build.setup;
            Rc::ptr_eq(&offer.purchase.flavor, &chosen.purchase.flavor)
                && offer.offering().capacity_type != CapacityType::Reserved
                && requests.iter().all(|(name, _)| name == EFA || offer.build.allocatable.get(name) > 0)
                && drivers.iter().all(|driver| setup.slices.iter().any(|slice| slice.driver == *driver))
                && scene.limits.exceeded(offer, 1, &allowance).is_none()
        };
        let cap = chosen.price.times(self.fallback_price_ratio);
        let mut missing = MinValues::of(chosen);
        let mut seen = BTreeSet::from([identity(chosen)]);
        let mut types = BTreeSet::from([identity(chosen).0]);
        let mut fallbacks = Vec::new();
        let mut needed_kinds = BTreeSet::from([identity(chosen).2]);
        let in_pool = &scene.empty_nodes.by_pool[chosen.purchase.pool.index];
        let same_pool = || self.bin.offers.intersection(in_pool).map(|offer| &scene.offers()[offer]);
        for offer in same_pool() {
            if offer.price > cap && missing.are_met() {
                break;
            }
            let (name, facts) = (identity(offer).0, &offer.instance_type().facts);
            let is_near = offer.price <= cap
                && (types.len() < MOST_TYPES || types.contains(name))
                && (!facts.is_accelerated() || chosen.instance_type().facts.is_accelerated());
            if is_alike(&offer) && (is_near || missing.wants(offer)) && seen.insert(identity(offer)) {
                needed_kinds.extend(missing.wants(offer).then_some(identity(offer).2));
                missing.note(offer);
                types.insert(name);
                fallbacks.push(offer);
            }
        }
        // Requirements cannot give each type zones of its own, so the types that `minValues` needs come in all of them.
        if !chosen.pool().min_values.is_empty() {
            let is_needed = |(name, _, kind)| types.contains(name) && needed_kinds.contains(&kind);
            fallbacks
                .extend(same_pool().filter(is_alike).filter(|o| is_needed(identity(o)) && seen.insert(identity(o))));
            fallbacks.sort_by_key(|offer| offer.price);
        }
        fallbacks
    }

    /// Requirements can only list types, zones and capacity types apart, and admit every combination of them. So a
    /// fallback is listed only if all the combinations that it opens are fallbacks too, or not on sale.
    fn requirements(&self, fallbacks: &[&Offer<'_>]) -> (Vec<api::NodeSelectorRequirement>, bool) {
        let chosen = self.chosen();
        let sound: BTreeSet<_> = fallbacks.iter().chain([&chosen]).map(|offer| identity(offer)).collect();
        let is_closed = |offer: &Offer<'_>, zones: &BTreeSet<&str>, kinds: &BTreeSet<CapacityType>| {
            let mut opened = (offer.instance_type().offerings.iter()).filter(|other| {
                other.available && zones.contains(other.zone.as_str()) && kinds.contains(&other.capacity_type)
            });
            opened.all(|other| sound.contains(&(identity(offer).0, other.zone.as_str(), other.capacity_type)))
        };
        let mut listed = vec![chosen];
        let mut zones = BTreeSet::from([identity(chosen).1]);
        let mut kinds = BTreeSet::from([identity(chosen).2]);
        let mut missing = MinValues::of(chosen);
        // Each further zone makes it harder to list a type, so types go first where `minValues` counts on them.
        let widens =
            |offer: &Offer<'_>| (identity(offer).1, identity(offer).2) != (identity(chosen).1, identity(chosen).2);
        for &offer in fallbacks.iter().sorted_by_key(|offer| !chosen.pool().min_values.is_empty() && widens(offer)) {
            let (name, zone, kind) = identity(offer);
            let (new_zone, new_kind) = (zones.insert(zone), kinds.insert(kind));
            let is_new_type = listed.iter().all(|known| identity(known).0 != name);
            let others_stay_closed =
                !(new_zone || new_kind) || listed.iter().all(|known| is_closed(known, &zones, &kinds));
            if others_stay_closed && (!is_new_type || is_closed(offer, &zones, &kinds)) {
                listed.extend(is_new_type.then_some(offer));
                missing.note(offer);
            } else {
                zones.retain(|known| !(new_zone && *known == zone));
                kinds.retain(|known| !(new_kind && *known == kind));
            }
        }

        let mut narrowed = vec![
            Requirement::one_of(keys::INSTANCE_TYPE, listed.iter().map(|offer| identity(offer).0)),
            Requirement::one_of(keys::ZONE, zones),
            Requirement::one_of(keys::CAPACITY_TYPE, kinds.iter().map(|kind| kind.as_str())),
        ];
        narrowed
            .extend(chosen.offering().reservation.as_ref().map(|held| Requirement::equals(RESERVATION_ID, &held.id)));
        // Karpenter's older CRDs refuse the key for tenancy, so the default goes by the label alone.
        let custom = chosen.purchase.flavor.iter().filter(|(key, value)| {
            if *key == TENANCY { *value != "default" } else { !chosen.pool().labels.contains_key(*key) }
        });
        narrowed.extend(custom.map(|(key, value)| Requirement::equals(key, value)));
        let inherited = chosen.pool().requirements.iter().filter(|own| narrowed.iter().all(|new| new.key != own.key));
        let mut requirements: Vec<api::NodeSelectorRequirement> = inherited.chain(&narrowed).map(Into::into).collect();
        // The API refuses a `minValues` above the number of values.
        for requirement in requirements.iter_mut().filter(|_| missing.are_met()) {
            let wanted = chosen.pool().min_values.get(&requirement.key);
            let allowed =
                |&&wanted: &&usize| requirement.operator != api::Operator::In || wanted <= requirement.values.len();
            requirement.min_values = wanted.filter(allowed).and_then(|&wanted| wanted.try_into().ok());
        }
        (requirements, !missing.are_met())
    }
}

/// For each key with `minValues`: how many values are wanted, and those seen so far.
struct MinValues<'o>(Vec<(&'o str, usize, BTreeSet<&'o str>)>);

impl<'o> MinValues<'o> {
    fn of(first: &'o Offer<'_>) -> Self {
        let keys = first.pool().min_values.iter();
        Self(keys.map(|(key, &wanted)| (key.as_str(), wanted, first.label(key).into_iter().collect())).collect())
    }

    fn are_met(&self) -> bool {
        self.0.iter().all(|(_, wanted, seen)| seen.len() >= *wanted)
    }

    /// Whether an offer has a value that is still missing.
    fn wants(&self, offer: &Offer<'_>) -> bool {
        self.0
            .iter()
            .any(|(key, wanted, seen)| seen.len() < *wanted && offer.label(key).is_some_and(|v| !seen.contains(v)))
    }

    fn note(&mut self, offer: &'o Offer<'_>) {
        self.0.iter_mut().for_each(|(key, _, seen)| seen.extend(offer.label(key)));
    }
}

fn identity<'o>(offer: &'o Offer<'_>) -> (&'o str, &'o str, CapacityType) {
    (&offer.instance_type().name, &offer.offering().zone, offer.offering().capacity_type)
}

fn choice(offer: &Offer<'_>) -> Choice {
    let offering = offer.offering();
    Choice {
        instance_type: offer.instance_type().name.clone(),
        zone: offering.zone.to_string(),
        capacity_type: offering.capacity_type,
        reservation: offering.reservation.as_ref().map(|reservation| reservation.id.clone()),
        price: offer.price,
    }
}
