//! What Volcano's queues have left. The other schedulers say themselves when a gang is over quota.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_model::{
    Gang, Resources, Table,
    gang::{Obstacle, volcano::Queue},
};

use super::{Booking, Bookings};

pub(super) struct Quotas<'a> {
    queues: &'a Table<String, Queue>,
    used: BTreeMap<&'a str, Resources>,
}

impl<'a> Quotas<'a> {
    pub(super) fn new(queues: &'a Table<String, Queue>, bookings: &Bookings<'_>) -> Self {
        let mut quotas = Self { queues, used: BTreeMap::new() };
        if queues.is_empty() {
            return quotas;
        }
        for Booking { gang, .. } in bookings.all() {
            let running = gang.pods().filter(|pod| pod.node_name.is_some() && !pod.is_finished());
            running.for_each(|pod| quotas.charge(gang, &pod.shape.requests));
        }
        // A queue's status lags behind its pods, and a file may have either without the other.
        for (name, queue) in queues {
            quotas.used.entry(name).or_default().raise_to(&queue.allocated);
        }
        for booking in bookings.iter().filter(|booking| booking.stands()) {
            quotas.charge(&booking.gang, &demand(booking));
        }
        quotas
    }

    /// Whether a gang's queue and those above it have room for more.
    pub(super) fn check(&self, gang: &Gang<'_>, demand: &Resources) -> Result<(), Obstacle> {
        for (name, queue) in self.lineage(gang) {
            let refuse = |cause| Err(Obstacle::OverQuota { queue: name.to_owned(), cause });
            if let Some(state) = &queue.closed_state {
                return refuse(format!("its state is {state}"));
            }
            for (resource, quota) in queue.capability.iter() {
                let left = quota.saturating_sub(self.used.get(name).map_or(0, |used| used.get(resource))).max(0);
                if demand.get(resource) > left {
                    let [quota, left, needed] =
                        [quota, left, demand.get(resource)].map(|it| Resources::spell(resource, it));
                    return refuse(format!("its capability of {quota} {resource} leaves {left}, short of {needed}"));
                }
            }
        }
        Ok(())
    }

    pub(super) fn charge(&mut self, gang: &Gang<'_>, demand: &Resources) {
        for (name, _) in self.lineage(gang) {
            self.used.entry(name).or_default().add(demand);
        }
    }

    /// A queue that cannot be found sets no quota.
    fn lineage(&self, gang: &Gang<'_>) -> Vec<(&'a str, &'a Queue)> {
        let queues = self.queues;
        let find =
            |name: &Option<String>| queues.get_key_value(name.as_ref()?).map(|(name, it)| (name.as_str(), &**it));
        let upwards = std::iter::successors(find(&gang.queue), |(_, queue)| find(&queue.parent));
        // Parents may form a circle.
        upwards.take(queues.len()).unique_by(|(name, _)| *name).collect()
    }
}

/// What the rest of a gang's minimum asks of its queue.
pub(super) fn demand(Booking { gang, minimum, .. }: &Booking<'_>) -> Resources {
    let mut demand = Resources::default();
    for (set, need) in gang.sets.iter().zip(&minimum.needs).filter(|_| gang.queue.is_some()) {
        let absent = set.template.iter().flat_map(|template| std::iter::repeat_n(template, need.absent));
        need.pods.iter().copied().chain(absent).for_each(|pod| demand.add(&pod.shape.requests));
    }
    if gang.pods().all(|pod| pod.node_name.is_none()) {
        demand.raise_to(&gang.min_resources);
    }
    demand
}
