//! Hands the pods that need new nodes to the packer, one pool weight at a time, and makes bins of its answer.

use std::{collections::BTreeMap, rc::Rc};

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::Price;

use super::{Bin, Effort, Solver, domains::Attempt};
use crate::{
    pack::{self, BinType, Filling, Load, Problem, SizeTable},
    scene::{DeviceNeedId, DeviceSetId, NeedCounts, PodRef, Scene, SiteSet},
    tallies::Marks,
};

/// The packer's unit for a node's whole share of a device dimension.
const WHOLE: i64 = 1 << 40;

/// Size, device need, marks and the address of a shared set of offers.
type LotKey = (Vec<i64>, Option<DeviceNeedId>, Marks, *const SiteSet);

#[derive(Default)]
pub(super) struct Batch {
    lots: Vec<Lot>,
    ids: FxHashMap<LotKey, usize>,
    offer_sets: FxHashSet<Rc<SiteSet>>,
}

/// Pods that are alike to the packer, though they may be of several groups.
struct Lot {
    /// Any one of those groups.
    group: usize,
    offers: Rc<SiteSet>,
    marks: Marks,
    pods: std::collections::VecDeque<PodRef>,
}

impl Batch {
    pub(super) fn add(&mut self, scene: &Scene<'_>, pods: &[PodRef], offers: SiteSet, marks: &Marks) {
        let offers = self.offer_sets.get(&offers).cloned().unwrap_or_else(|| {
            let offers = Rc::new(offers);
            self.offer_sets.insert(Rc::clone(&offers));
            offers
        });
        let group = &scene.groups[pods[0].group];
        let lot = *self
            .ids
            .entry((group.size.clone(), group.device_need, marks.clone(), Rc::as_ptr(&offers)))
            .or_insert_with(|| {
                self.lots.push(Lot { group: pods[0].group, offers, marks: marks.clone(), pods: Default::default() });
                self.lots.len() - 1
            });
        self.lots[lot].pods.extend(pods);
    }
}

impl Solver<'_, '_> {
    /// Returns the pods for which the limits allow no node.
    pub(super) fn pack_batch(&mut self) -> Vec<PodRef> {
        let scene = self.scene;
        let mut lots = std::mem::take(&mut self.batch).lots;
        let mut unpacked = Vec::new();
        for pools in scene.sites.market.pools.chunk_by(|a, b| a.spec.weight == b.spec.weight) {
            lots.iter_mut().for_each(|lot| self.top_up(lot));
            lots.retain(|lot| !lot.pods.is_empty());
            if lots.is_empty() {
                break;
            }
            let mut tier = scene.sites.none();
            pools.iter().for_each(|pool| tier.union_with(&scene.empty_nodes.by_pool[pool.index]));
            tier.intersect_with(&self.affordable_offers());
            self.effort.shortlist.iter().for_each(|shortlist| tier.intersect_with(shortlist));
            unpacked.extend(self.pack_tier(&mut lots, &tier));
        }
        lots.iter_mut().for_each(|lot| self.top_up(lot));
        unpacked.extend(lots.into_iter().flat_map(|lot| lot.pods));
        unpacked
    }

    /// Fills the spare room of the nodes that are being bought anyway.
    fn top_up(&mut self, lot: &mut Lot) {
        let scene = self.scene;
        let size = &scene.groups[lot.group].size;
        let mut index = 0;
        while let (Some(bin), Some(&pod)) = (self.bins.get(index), lot.pods.front()) {
            let room = &scene.empty_nodes.of(bin.chosen).room;
            let may_fit = lot.offers.contains(bin.chosen)
                && itertools::izip!(size, &bin.used, room)
                    .all(|(size, used, room)| size.saturating_add(*used) <= *room)
                && bin.tallies.room_for(&lot.marks) > 0;
            match may_fit
                .then(|| bin.with(scene, lot.group, &lot.offers, &lot.marks))
                .filter(|grown| self.is_sound(grown))
            {
                Some(grown) => {
                    self.commit(Some(index), grown, pod);
                    lot.pods.pop_front();
                }
                None => index += 1,
            }
        }
    }

    fn is_sound(&self, bin: &Bin) -> bool {
        let pool = self.scene.offers()[bin.chosen].purchase.pool.index;
        bin.offers.contains(bin.chosen)
            && (self.scene.options.relax_min_values || self.scene.unmet_min_values(pool, &bin.offers).is_none())
    }

    /// Packs what it can of the lots into the offers of one tier. Returns pods that it took and then found no node for.
    fn pack_tier(&mut self, lots: &mut [Lot], tier: &SiteSet) -> Vec<PodRef> {
        let scene = self.scene;
        let mut lots: Vec<&mut Lot> = (lots.iter_mut())
            .filter(|lot| !(&*lot.offers & tier).is_disjoint(&scene.launchable(lot.group).fitting))
            .collect();
        if lots.is_empty() {
            return Vec::new();
        }
        let loads = pack_lots(scene, &lots, tier, &self.state.left, &self.effort);

        let first = self.bins.len();
        let mut misfits = Vec::new();
        for Load { bin: chosen, filling, times } in loads {
            let mut bin = Bin { chosen, nodes: vec![Vec::new(); times as usize], ..Bin::empty(scene) };
            for &(lot, count) in &filling {
                bin.add(scene, lots[lot].group, count, &lots[lot].offers, &lots[lot].marks);
            }
            bin.narrow(scene);
            let is_sound = self.is_sound(&bin);
            for node in &mut bin.nodes {
                for &(lot, count) in &filling {
                    let pods = lots[lot].pods.drain(..count as usize);
                    if is_sound { node.extend(pods) } else { misfits.extend(pods.map(|pod| (lot, pod))) }
                }
            }
            if is_sound {
                scene.limits.charge(&scene.offers()[chosen], times.into(), &mut self.state.left);
                self.bins.push(bin);
            }
        }
        (first..self.bins.len()).for_each(|bin| self.shop_around(bin));

        // The packer knows nothing of `minValues`. A node too full to meet them is made again, one pod at a time.
        let mut unpacked = Vec::new();
        for (lot, pods) in &misfits.into_iter().sorted_by_key(|&(lot, _)| lot).chunk_by(|&(lot, _)| lot) {
            let Lot { group, offers, marks, .. } = &*lots[lot];
            let attempt = Attempt {
                allowed: SiteSet::clone(offers),
                marks: marks.clone(),
                company: vec![],
                wants_earliest: false,
            };
            let mut run = self.start_run(*group);
            unpacked.extend(pods.map(|(_, pod)| pod).filter(|&pod| !self.place_again(&mut run, pod, &attempt)));
        }
        unpacked
    }

    /// Moves a bin to the best of its offers that the limits allow.
    fn shop_around(&mut self, index: usize) {
        let (offers, limits) = (self.scene.offers(), &self.scene.limits);
        let (chosen, nodes) = (self.bins[index].chosen, self.bins[index].nodes.len() as i64);
        limits.charge(&offers[chosen], -nodes, &mut self.state.left);
        let is_affordable = |offer: usize| limits.exceeded(&offers[offer], nodes, &self.state.left).is_none();
        let best =
            self.best_offer(self.bins[index].nodes[0][0].group, &mut self.bins[index].offers.clone(), is_affordable);
        let best = best.unwrap_or(chosen);
        limits.charge(&offers[best], nodes, &mut self.state.left);
        self.bins[index].chosen = best;
    }
}

fn pack_lots(scene: &Scene<'_>, lots: &[&mut Lot], tier: &SiteSet, limits: &[i64], effort: &Effort<'_>) -> Vec<Load> {
    let (bins, tables) = bin_types(scene, lots, tier, effort.ceiling);
    let (device_sets, tables): (Vec<DeviceSetId>, Vec<_>) = tables.into_iter().unzip();
    let confirm = |table: usize, filling: &Filling| {
        let mut need_counts = NeedCounts::new();
        for &(lot, count) in filling.iter().filter(|_| table > 0) {
            scene.groups[lots[lot].group]
                .device_need
                .into_iter()
                .for_each(|device_need| *need_counts.entry(device_need).or_default() += count);
        }
        scene.device_needs.holds(device_sets[table], &need_counts)
    };
    let items = lots.iter().map(|lot| pack::Item { count: lot.pods.len() as u32, marks: lot.marks.clone() }).collect();
    let ceiling = effort.ceiling.map_or(f64::INFINITY, Price::dollars);
    let problem = Problem { items, bins, tables, limits: limits.to_vec(), confirm: &confirm, ceiling };
    match effort.packings {
        Some(packings) => packings.solve(problem, effort.steps),
        None => pack::solve(problem, effort.steps),
    }
}

/// The offers of a tier that the packer can tell apart, and the tables of sizes that they refer to.
fn bin_types(
    scene: &Scene<'_>,
    lots: &[&mut Lot],
    tier: &SiteSet,
    ceiling: Option<Price>,
) -> (Vec<BinType>, Vec<(DeviceSetId, SizeTable)>) {
    let sets: Vec<&Rc<SiteSet>> = lots.iter().map(|lot| &lot.offers).unique_by(|set| Rc::as_ptr(set)).collect();
    let lots_by_set = lots.iter().map(|lot| Rc::as_ptr(&lot.offers)).zip(0..).into_group_map();
    let mut candidates = scene.sites.none();
    lots.iter().for_each(|lot| candidates.union_with(&(&*lot.offers & &scene.launchable(lot.group).fitting)));
    candidates.intersect_with(tier);

    // Table 0 is for offers on which none of the lots takes a device.
    let mut tables = vec![(0, size_table(scene, lots, None).0)];
    let mut table_ids = FxHashMap::<DeviceSetId, (usize, usize)>::default();
    let mut sets_by_pool = vec![Vec::new(); scene.empty_nodes.by_pool.len()];
    for (index, set) in sets.iter().enumerate() {
        for pool in set.intersection(&candidates).map(|offer| scene.offers()[offer].purchase.pool.index) {
            if sets_by_pool[pool].last() != Some(&index) {
                sets_by_pool[pool].push(index);
            }
        }
    }
    // By pool, reservation and sets of offers: the lots that they accept, and the empty nodes that have a bin type.
    let mut classes = FxHashMap::<_, (Rc<FixedBitSet>, FixedBitSet)>::default();
    let mut key = (0, None, Vec::new());
    let mut rooms = FxHashMap::<usize, Rc<[i64]>>::default();
    let mut bins = Vec::new();
    for id in candidates.ones().filter(|&id| ceiling.is_none_or(|ceiling| scene.offers()[id].price <= ceiling)) {
        let (offer, empty_node, node_id) = (&scene.offers()[id], scene.empty_nodes.of(id), scene.empty_nodes.id_of(id));
        let (pool, reservation, in_sets) = &mut key;
        (*pool, *reservation) = (offer.purchase.pool.index, offer.offering().reservation.as_ref().map(|it| &it.id));
        in_sets.splice(.., sets_by_pool[*pool].iter().copied().filter(|&set| sets[set].contains(id)));
        let (accepts, seen) = match classes.get_mut(&key) {
            Some(class) => class,
            None => {
                let mut accepts = FixedBitSet::with_capacity(lots.len());
                accepts.extend(key.2.iter().flat_map(|&set| &lots_by_set[&Rc::as_ptr(sets[set])]).copied());
                classes.entry(key.clone()).or_insert((Rc::new(accepts), FixedBitSet::new()))
            }
        };
        // The first of the offers that differ only in price is the cheapest.
        if seen.contains(node_id) {
            continue;
        }
        seen.grow_and_insert(node_id);
        let (table, shares) = *table_ids.entry(empty_node.device_set).or_insert_with(|| {
            match size_table(scene, lots, Some(empty_node.device_set)) {
                (_, false) => (0, 0),
                (table, true) => {
                    let shares = table.dimensions - scene.dimensions.len();
                    tables.push((empty_node.device_set, table));
                    (tables.len() - 1, shares)
                }
            }
        });
        let room = || empty_node.room.iter().copied().chain(std::iter::repeat_n(WHOLE, shares)).collect();
        bins.push(BinType {
            id,
            cost: offer.cost(),
            room: Rc::clone(rooms.entry(node_id).or_insert_with(room)),
            accepts: Rc::clone(accepts),
            table,
            charges: scene.limits.charges(offer).collect(),
        });
    }
    (bins, tables)
}

/// The lots' sizes, followed by their shares of a device set's devices; and whether any of them takes a device there.
fn size_table(scene: &Scene<'_>, lots: &[&mut Lot], device_set: Option<DeviceSetId>) -> (SizeTable, bool) {
    let step = |lot: &Lot| Some(scene.device_needs.step(device_set?, scene.groups[lot.group].device_need?));
    let steps: Vec<_> = lots.iter().map(|lot| step(lot)).collect();
    let allocations = || steps.iter().map(|step| Some(&step.as_deref()?.as_ref().ok()?.allocation));
    let takes_devices = allocations().flatten().any(|allocation| !allocation.devices.is_empty());
    if device_set.is_some() && !takes_devices {
        return (SizeTable { dimensions: 0, sizes: Vec::new() }, false);
    }
    let shared = allocations().flatten().flat_map(|allocation| &allocation.shares).map(|share| share.dimension);
    let columns: BTreeMap<_, usize> = shared.unique().zip(scene.dimensions.len()..).collect();
    let dimensions = scene.dimensions.len() + columns.len();
    let mut sizes = vec![0; lots.len() * dimensions];
    for (row, lot, allocation) in itertools::izip!(sizes.chunks_exact_mut(dimensions), lots, allocations()) {
        row[..scene.dimensions.len()].copy_from_slice(&scene.groups[lot.group].size);
        for share in allocation.iter().flat_map(|allocation| &allocation.shares) {
            // Rounded down with a margin, so that thirds and sevenths still add up to no more than one.
            row[columns[&share.dimension]] += (share.fraction * (WHOLE - 1024) as f64) as i64;
        }
    }
    (SizeTable { dimensions, sizes }, takes_devices)
}
