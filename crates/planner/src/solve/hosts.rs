//! Placing pods on nodes that exist or are starting.
//!
//! A tight packing cannot be found again by first fit, and a pod that seemed not to fit would launch a second node. So
//! a NodeClaim records the shapes of the pods that it was bought for, with their counts.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tenon_api::keys;
use tenon_model::{Closure, ShapeDigest};

use super::{Demand, Run, Solver, domains::Attempt};
use crate::{
    scene::{DeviceNeedId, Group, Host, PodRef, SiteSet, Taken},
    tallies::Tallies,
};

/// By shape: the hosts that were bought for more of it than they have, and how many more.
type Unclaimed = FxHashMap<ShapeDigest, BTreeMap<usize, usize>>;

/// The value of the annotation [`keys::BOOKING`]: `digest:count`, joined by commas.
pub(crate) fn bought_for(shapes: impl Iterator<Item = (ShapeDigest, usize)>) -> String {
    let counts: BTreeMap<_, _> = shapes.into_grouping_map().sum().into_iter().collect();
    counts.iter().map(|(digest, count)| format!("{digest}:{count}")).join(",")
}

fn shapes_bought_for(host: &Host<'_>) -> impl Iterator<Item = (ShapeDigest, usize)> {
    let text = host.machine.claim.and_then(|claim| claim.annotation(keys::BOOKING)).unwrap_or_default();
    text.split(',').filter_map(|entry| {
        let (digest, count) = entry.split_once(':')?;
        Some((digest.parse().ok()?, count.parse().ok()?))
    })
}

impl Group<'_> {
    /// The device needs that its next pod takes on a node: its own, and those of shared claims that are not there yet.
    pub(super) fn device_needs_on(&self, tallies: &Tallies) -> Vec<DeviceNeedId> {
        let ties = self.rules.iter().filter(|rule| rule.tie.is_some());
        let shared = self.shared_device_needs.iter().zip(ties).filter(|(_, tie)| tallies.count(tie.counter) == 0);
        self.device_need.into_iter().chain(shared.map(|(&device_need, _)| device_need)).collect()
    }
}

impl Solver<'_, '_> {
    /// Places the pods that have been nominated to a node, then those that a node was bought for.
    pub(super) fn place_where_expected(&mut self, demand: &mut Demand) {
        let scene = self.scene;
        let by_name = std::cell::LazyCell::new(|| -> FxHashMap<&str, usize> {
            scene.sites.host_sites().map(|site| (scene.sites.host(site).name(), site)).collect()
        });
        for pods in demand.iter_mut() {
            pods.retain(|&pod| {
                let name = scene.pod(pod).nominated_node.as_deref().filter(|_| scene.pod(pod).node_name.is_none());
                !name.and_then(|name| by_name.get(name)).is_some_and(|&site| self.place_nominated(pod, site))
            });
        }

        let mut unclaimed = if self.effort.keeps_bookings { self.unclaimed_room(demand) } else { FxHashMap::default() };
        if !unclaimed.is_empty() && !scene.topology.counters.is_empty() {
            // As in the plan that bought the nodes, so that their pods do not close a domain to those that came first.
            let mut others = scene.sites.all();
            unclaimed.values().flat_map(BTreeMap::keys).for_each(|&site| others.remove(site));
            demand.iter_mut().filter(|pods| !pods.is_empty()).for_each(|pods| self.place_among(pods, &others));
        } else if !self.effort.is_trial {
            self.place_without_waiting(demand, &mut unclaimed);
        }
        self.place_all_as_bought(demand, &mut unclaimed, &scene.sites.all());
    }

    /// A pod whose node is still starting takes room that has come free on a closed node, as it would on an open one.
    fn place_without_waiting(&mut self, demand: &mut Demand, unclaimed: &mut Unclaimed) {
        let (scene, sites) = (self.scene, &self.scene.sites);
        let is_running = |site: &usize| sites.host(*site).expected.is_none();
        if unclaimed.values().flat_map(BTreeMap::keys).all(is_running) {
            return;
        }
        let is_closed = |site: &usize| {
            let host = sites.host(*site);
            host.is_closed() && !host.machine.node.is_some_and(|node| node.is_closed_for(Closure::Turn))
        };
        let running = sites.those(sites.host_sites().filter(is_running));
        let closed = sites.those(running.ones().filter(is_closed));
        if closed.is_clear() {
            return;
        }
        self.place_all_as_bought(demand, unclaimed, &running);
        // Stand-ins, members of gangs and the pods of a move keep the nodes that were got for them.
        let is_free = |pod: &PodRef| {
            let pod = scene.pod(*pod);
            pod.created.is_some() && pod.node_name.is_none() && pod.memberships.is_empty() && pod.request().is_none()
        };
        for pods in demand.iter_mut().filter(|pods| !pods.is_empty() && pods.iter().all(is_free)) {
            self.place_among(pods, &closed);
        }
    }

    fn place_all_as_bought(&mut self, demand: &mut Demand, unclaimed: &mut Unclaimed, among: &SiteSet) {
        let scene = self.scene;
        // A spread lets each zone fill only as fast as the others, so one pass may not do.
        let mut progressed = !unclaimed.is_empty();
        while std::mem::take(&mut progressed) {
            for pods in demand.iter_mut().filter(|pods| !pods.is_empty()) {
                if let Some(slots) = unclaimed.get_mut(&scene.groups[pods[0].group].digest()) {
                    progressed |= self.place_as_bought(pods, slots, among) && !scene.topology.is_empty();
                }
            }
        }
    }

    fn place_nominated(&mut self, pod: PodRef, site: usize) -> bool {
        let attempt = self.attempt(pod.group, 0);
        let placed = self.place_on_host(&mut self.start_run(pod.group), pod, &attempt, &self.scene.sites.those([site]));
        // Preemption is making room there, and the pod needs no other node while its victims shut down.
        let is_awaited = !placed
            && self.state.open.contains(site)
            && self.scene.sites.host(site).pods().any(|victim| victim.deletion.is_some());
        self.on_hosts.extend(is_awaited.then_some((site, pod)));
        self.order.extend((placed || is_awaited).then_some(pod));
        placed || is_awaited
    }

    fn unclaimed_room(&self, demand: &Demand) -> Unclaimed {
        let scene = self.scene;
        let is_pending = |pod: &PodRef| scene.pod(*pod).node_name.is_none();
        // By shape: whether any such pod is pending, rather than about to be evicted.
        let wanted = std::cell::LazyCell::new(|| {
            let groups = demand.iter().filter(|pods| !pods.is_empty());
            let shapes = groups.map(|pods| (scene.groups[pods[0].group].digest(), pods.iter().any(is_pending)));
            shapes.into_grouping_map().max()
        });
        let mut placed = self.on_hosts.iter().map(|&(site, pod)| (site, scene.pod(pod))).into_group_map();
        let mut digests = FxHashMap::default();
        let mut unclaimed = Unclaimed::default();
        for site in self.state.open.ones().filter(|&site| !scene.has_served_its_purpose(scene.sites.host(site))) {
            let host = scene.sites.host(site);
            let newcomers = placed.remove(&site).unwrap_or_default();
            // What an old node was once bought for must not upset the places that a move has found for its pods.
            let is_fresh = std::cell::LazyCell::new(|| {
                let mut replaced = host.machine.claim.into_iter().flat_map(|claim| claim.replaces());
                host.expected.is_some() || replaced.any(|name| scene.snapshot.node_claims.contains_key(name))
            });
            let applies = |digest: &ShapeDigest| wanted.get(digest).is_some_and(|&is_pending| is_pending || *is_fresh);
            for (digest, count) in shapes_bought_for(host).filter(|(digest, _)| applies(digest)) {
                let pods = host.pods().chain(newcomers.iter().copied());
                let have = pods.filter(|pod| {
                    *digests.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| pod.shape.digest()) == digest
                });
                if let missing @ 1.. = count.saturating_sub(have.count()) {
                    unclaimed.entry(digest).or_default().insert(site, missing);
                }
            }
        }
        unclaimed
    }

    fn place_among(&mut self, pods: &mut Vec<PodRef>, hosts: &SiteSet) {
        let mut run = self.start_run(pods[0].group);
        run.hosts.intersect_with(hosts);
        self.keep_worthwhile(&mut run, pods.len());
        let fits = |&&pod: &&PodRef| {
            let attempt = self.attempt(pod.group, self.scene.groups[pod.group].all_preferences());
            let region = self.regions(pod.group, &attempt).swap_remove(0);
            self.place_on_host(&mut run, pod, &attempt, &region)
        };
        let placed = pods.iter().take_while(fits).count();
        self.order.extend(pods.drain(..placed));
    }

    fn place_as_bought(&mut self, pods: &mut Vec<PodRef>, slots: &mut BTreeMap<usize, usize>, among: &SiteSet) -> bool {
        let mut run = self.start_run(pods[0].group);
        run.hosts.intersect_with(&self.scene.sites.those(slots.keys().copied().filter(|&site| among.contains(site))));
        let mut placed = 0;
        while let Some(&pod) = pods.get(placed).filter(|_| !run.hosts.is_clear()) {
            let found = (0..=self.scene.groups[pod.group].all_preferences()).rev().any(|preferences| {
                let attempt = self.attempt(pod.group, preferences);
                self.place_on_host(&mut run, pod, &attempt, &attempt.allowed)
            });
            let Some(&(site, _)) = self.on_hosts.last().filter(|_| found) else { break };
            placed += 1;
            slots.entry(site).and_modify(|missing| *missing -= 1);
            if slots.get(&site) == Some(&0) {
                slots.remove(&site);
                run.hosts.remove(site);
            }
        }
        self.order.extend(pods.drain(..placed));
        placed > 0
    }

    /// Puts a pod on the first host of `region` that takes it.
    pub(super) fn place_on_host(&mut self, run: &mut Run, pod: PodRef, attempt: &Attempt, region: &SiteSet) -> bool {
        let scene = self.scene;
        let group = &scene.groups[pod.group];
        for site in (&run.hosts & region).ones() {
            if group.size.iter().zip(self.state.room(site)).any(|(size, room)| size > room) {
                run.hosts.remove(site);
                continue;
            }
            if !attempt.admits(self.state.tallies(site)) {
                // Without preferences or company to wait for, a node that is too crowded now stays so.
                if group.preferences.is_empty() && attempt.company.is_empty() && !self.affordable.is_clear() {
                    run.hosts.remove(site);
                }
                continue;
            }
            match self.take_devices(pod.group, site) {
                Ok(()) => {}
                Err(refusal) if refusal.is_error() && scene.sites.host(site).expected.is_none() => {
                    self.errors.insert(pod.group, (site, refusal));
                    return false;
                }
                Err(_) => {
                    run.hosts.remove(site);
                    if let Some(need) = group.device_need.filter(|_| group.shared_device_needs.is_empty()) {
                        self.exhausted.entry(need).or_insert_with(|| scene.sites.none()).insert(site);
                    }
                    continue;
                }
            }
            self.state.take_room(site, &group.size);
            self.state.settle(scene, &group.residence, site);
            self.on_hosts.push((site, pod));
            return true;
        }
        false
    }

    fn take_devices(&mut self, group: usize, site: usize) -> Result<(), Box<tenon_dra::Refusal>> {
        let group = &self.scene.groups[group];
        let device_needs = group.device_needs_on(self.state.tallies(site));
        let host = self.scene.sites.host(site);
        let mut allocation = tenon_dra::Allocation::default();
        if !device_needs.is_empty() {
            allocation = self.scene.device_needs.allocate(
                &device_needs,
                self.state.devices(site),
                &self.state.shared,
                &host.allocatable,
            )?;
            self.state.take_devices(site, &allocation);
        }
        if let Some(forecast) = &host.expected {
            let questions = self.scene.questions_on(&forecast.setup, host.labels(), group, &[Taken::from(&allocation)]);
            self.probed.extend(questions.into_iter().map(|question| question.key));
        }
        Ok(())
    }
}
