//! Which pods are worth the node that has room for them.
//!
//! Free room is not free. A job that lands on a dear node cannot be evicted, and keeps all of it for as long as it runs.
//! So a pod's *worth* is the price of the cheapest node that would run it alone, and a node takes a pod only if the time
//! that the pod is expected to add to its life costs no more than such a node would. `company`
//! corrects that time for the jobs that will come later.

mod company;
mod run_time;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use tenon_api::{keys, nodeclaim::INITIALIZED, nodepool::ConsolidationPolicy};
use tenon_catalog::Catalog;
use tenon_model::{CapacityType, Machine, NodePool, ObjectKey, Pod, Price, Snapshot};

pub(crate) use self::company::LoneJobs;
use self::{company::Job, run_time::RunTime};
use crate::{
    Options,
    disruption::why_pod_stays,
    scene::{Host, Scene, SiteSet, State},
    warnings::is_accelerator,
};

/// What a node of its own costs a pod besides its run time, in seconds: the boot, and the wait before it is removed.
const OVERHEAD: f64 = 480.0;
/// For this long after a node has initialized, the pods that it was bought for need not be worth it one by one.
const FILLING_TIME: Duration = Duration::from_mins(10);

/// The machine's pool, if the machine is paid for only while it has pods, and the pool lets Tenon close it for that.
pub fn paying_pool<'a>(snapshot: &'a Snapshot, machine: &Machine<'_>) -> Option<&'a NodePool> {
    let pool = snapshot.node_pools.get(machine.claim.filter(|claim| claim.is_managed())?.pool_name()?)?;
    let is_paid_anyway = pool.is_static()
        || pool.object.spec.disruption.consolidate_after.get().is_none()
        || machine.label(keys::CAPACITY_TYPE) == Some(CapacityType::Reserved.as_str());
    (!is_paid_anyway && pool.annotation(keys::CLOSE_COSTLY_NODES) != Some("false")).then_some(pool)
}

/// Whether consolidation cannot take a pod off its node, now or later.
pub fn is_pinned(snapshot: &Snapshot, pool: &NodePool, pod: &Pod, now: Timestamp) -> bool {
    pool.object.spec.disruption.consolidation_policy == ConsolidationPolicy::WhenEmpty
        || why_pod_stays(snapshot, Some(pool), pod, now).is_some_and(|protection| !protection.is_budget())
}

/// A replica of a service, which has no end in sight.
pub fn is_lasting(pod: &Pod) -> bool {
    pod.is_owned_by("ReplicaSet") || pod.is_owned_by("StatefulSet")
}

/// What the pools' offers make pods worth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prices {
    /// The cheapest node without accelerators, and the cheapest with.
    pub cheapest: [Option<Price>; 2],
    /// A pod that no new node could run is left out.
    pub worth: Vec<(ObjectKey, Price)>,
}

impl Prices {
    pub fn of(snapshot: &Snapshot, catalog: &Catalog, options: &Options, pods: &[&Pod]) -> Self {
        // The nodes that exist have no bearing on this, and would be most of the work.
        let bare = Snapshot {
            pods: Default::default(),
            nodes: Default::default(),
            node_claims: Default::default(),
            ..snapshot.clone()
        };
        let (scene, _) = Scene::new(&bare, catalog, options, &bare.machines(), pods);
        let mut prices = Self::default();
        for offer in scene.offers().iter().filter(|offer| offer.offering().reservation.is_none()) {
            let cheapest = &mut prices.cheapest[usize::from(offer.instance_type().facts.is_accelerated())];
            *cheapest = Some(cheapest.map_or(offer.price, |price| price.min(offer.price)));
        }
        for (index, group) in scene.groups.iter().enumerate() {
            let worth = scene.price_alone(index, &scene.sites.all_offers);
            prices.worth.extend(group.pods.iter().filter_map(|pod| Some((pod.key.clone(), worth?))));
        }
        prices
    }
}

/// The pods of a group that are about to be placed.
#[derive(Clone, Copy)]
pub(crate) struct Applicants<'s> {
    pub group: usize,
    pub count: usize,
    /// The offers that the limits allow.
    pub affordable: &'s SiteSet,
}

impl Scene<'_> {
    /// The price of the node that one pod of a group would get by itself: the first by pool weight, then by price.
    fn price_alone(&self, group: usize, among: &SiteSet) -> Option<Price> {
        self.launchable(group).fitting.intersection(among).next().map(|offer| self.offers()[offer].price)
    }

    /// Takes out of `hosts` those that would run the applicants at a loss.
    pub(crate) fn drop_costly_hosts(&self, hosts: &mut SiteSet, state: &State, applicants: Applicants<'_>) {
        let (Some(exempt), Some(now)) = (&self.options.admitted_anywhere, self.options.now) else { return };
        let guarded = hosts.ones().filter_map(|site| Some((site, self.guard(self.sites.host(site))?))).collect_vec();
        let group = &self.groups[applicants.group];
        // A pod that does not exist yet stands for a buffer or a request, which asks for room at any price.
        if guarded.is_empty() || group.pods.iter().any(|pod| pod.created.is_none() || exempt.contains(&pod.key)) {
            return;
        }
        let Some(worth) = self.price_alone(applicants.group, applicants.affordable) else { return };
        let limit = group.pods.iter().map(|pod| pod.run_limit).max_by_key(|limit| limit.unwrap_or(Duration::MAX));
        let own = RunTime::new(Duration::ZERO, limit.flatten());
        let run_time = own.beyond(&[]);
        let mut unserved = applicants.count;
        for (site, pool) in guarded {
            let host = self.sites.host(site);
            let pinned = host.work().filter(|pod| is_pinned(self.snapshot, pool, pod, now));
            let mut residents = pinned.map(|pod| RunTime::of(pod, now)).collect_vec();
            residents.extend((host.expected.is_some() || state.has_newcomers(site)).then_some(RunTime::UNKNOWN));
            let are_jobs = group.pods.iter().any(|pod| is_pinned(self.snapshot, pool, pod, now));
            // They can be moved when the others have ended.
            let can_ride = !are_jobs && !residents.is_empty();
            let is_a_loss = || {
                let job = Job { shape: &group.shape, worth, run_time, added_time: own.beyond(&residents) };
                let time = if are_jobs { self.time_charged(host, &job, now) } else { job.added_time };
                host.price.dollars() * time > worth.dollars() * (run_time + OVERHEAD)
            };
            let together = unserved.min(self.copies_on(applicants.group, host));
            if host.price <= worth.times(together as f64) {
                unserved -= together;
            } else if !can_ride && is_a_loss() {
                hosts.remove(site);
            }
        }
    }

    /// The host's pool, if Tenon decides which pods the host takes. kube-scheduler fills an open node by itself.
    fn guard(&self, host: &Host<'_>) -> Option<&NodePool> {
        // A node that Tenon did not buy does not say which pods it is for.
        let is_bought = host.expected.is_some() && host.machine.claim?.annotation(keys::BOOKING).is_some();
        paying_pool(self.snapshot, &host.machine).filter(|_| host.is_closed() || is_bought && accelerators(host) > 0)
    }

    /// Whether pods like those that a host was bought for have become applicants like any other.
    pub(crate) fn has_served_its_purpose(&self, host: &Host<'_>) -> bool {
        let (Some(claim), Some(now)) = (host.machine.claim, self.options.now) else { return false };
        let initialized = claim.condition(INITIALIZED).filter(|it| it.is_true());
        let has_had_its_time = initialized.is_some_and(|it| it.since().checked_add(FILLING_TIME).ok() < Some(now));
        let has_emptied = claim.last_pod_event().is_some() && host.is_idle();
        host.is_closed() && (has_had_its_time || has_emptied)
    }

    /// How many pods of a group the host has room for, at most.
    fn copies_on(&self, group: usize, host: &Host<'_>) -> usize {
        let group = &self.groups[group];
        let requests =
            group.shape.requests.iter().filter(|&(name, amount)| amount > 0 && host.allocatable.contains(name));
        let taken = |name| host.residents.requests().get(name);
        let by_room = requests.map(|(name, amount)| host.allocatable.get(name).saturating_sub(taken(name)) / amount);
        let by_devices = group.device_need.map(|_| accelerators(host).max(1));
        by_room.chain(by_devices).min().and_then(|copies| copies.try_into().ok()).unwrap_or(0)
    }
}

fn accelerators(host: &Host<'_>) -> i64 {
    host.capacity.iter().filter(|(name, _)| is_accelerator(name)).map(|(_, count)| count).max().unwrap_or(0)
}
