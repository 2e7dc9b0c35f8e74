//! What a job costs on a shared node, given the other jobs that will come for its room.
//!
//! One that pays for its share is no loss while its like keep coming to fill the rest. One that does not is a loss even on a
//! node that must stay, if it keeps those out. The jobs that run now show how many come, so no record is needed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{Pod, PodShape, Price, Taint};

use super::{accelerators, is_pinned, paying_pool};
use crate::scene::{Host, Scene};

/// An older job says little about what comes next.
const RECENT: Duration = Duration::from_hours(24);
/// What a recent job counts for when a node is to live longer for its like. They come in waves, and the node must also be
/// paid for between two.
const TRUST: f64 = 0.25;

/// How many recent jobs have a node to themselves, by their shape and that node's price, which is what they are worth.
pub(crate) type LoneJobs = FxHashMap<(Arc<PodShape>, Price), usize>;

/// A job that asks for room on a host. Times are expected seconds.
pub(super) struct Job<'j> {
    pub shape: &'j PodShape,
    pub worth: Price,
    pub run_time: f64,
    /// The part of that for which the host would stay only for it.
    pub added_time: f64,
}

impl<'a> Scene<'a> {
    /// For how many seconds the job should be charged the host's whole price.
    pub(super) fn time_charged(&self, host: &Host<'a>, job: &Job<'_>, now: Timestamp) -> f64 {
        let own = share(job.shape, host);
        let demand = self.demand_for(host, 1.0 - own, now);
        if pays_its_way(job.shape, job.worth, host) {
            return job.added_time * (1.0 - TRUST * demand).max(own);
        }
        let free = 1.0 - host.work().map(|pod| share(&pod.shape, host)).sum::<f64>();
        let chance_of_crowding_out = (demand / free.max(own)).min(1.0);
        job.added_time + (job.run_time - job.added_time) * own * chance_of_crowding_out
    }

    /// How much of the host recent jobs would fill, of those that take at most `room` of it each.
    fn demand_for(&self, host: &Host<'a>, room: f64, now: Timestamp) -> f64 {
        let lone = self.lone_jobs.get_or_init(|| self.count_lone_jobs(now)).iter();
        let lone = lone.filter(|((shape, worth), _)| pays_its_way(shape, *worth, host) && is_welcome(shape, host));
        // A job with a limit may be here only since it is known to end soon.
        let sharing = self.recent_jobs(host, now).filter(|pod| pod.run_limit.is_none());
        let sharing = (!has_one_pod(host)).then_some(sharing).into_iter().flatten();
        let jobs = lone.map(|((shape, _), count)| (shape, *count)).chain(sharing.map(|pod| (&pod.shape, 1)));
        let shares = jobs.map(|(shape, count)| (share(shape, host), count));
        shares.filter(|(share, _)| *share <= room).map(|(share, count)| share * count as f64).sum()
    }

    fn count_lone_jobs(&self, now: Timestamp) -> LoneJobs {
        let mut counts = LoneJobs::default();
        for host in self.sites.hosts.iter().filter(|host| has_one_pod(host)) {
            for pod in self.recent_jobs(host, now) {
                *counts.entry((Arc::clone(&pod.shape), host.price)).or_default() += 1;
            }
        }
        counts
    }

    fn recent_jobs(&self, host: &Host<'a>, now: Timestamp) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (snapshot, pool) = (self.snapshot, paying_pool(self.snapshot, &host.machine));
        host.work().filter(move |pod| {
            pod.bound_at.is_some_and(|bound| bound.checked_add(RECENT).ok() > Some(now))
                && pool.is_some_and(|pool| is_pinned(snapshot, pool, pod, now))
        })
    }
}

fn pays_its_way(shape: &PodShape, worth: Price, host: &Host<'_>) -> bool {
    host.price.times(share(shape, host)) <= worth
}

fn has_one_pod(host: &Host<'_>) -> bool {
    host.work().count() == 1
}

fn is_welcome(shape: &PodShape, host: &Host<'_>) -> bool {
    shape.may_run_on(host.name(), host.labels(), host.taints.iter().filter(|taint| **taint != Taint::cordon()))
}

/// The largest part of any resource of the host that a pod takes. Claims count as one accelerator.
fn share(shape: &PodShape, host: &Host<'_>) -> f64 {
    let offered = |name| if host.allocatable.contains(name) { &host.allocatable } else { &host.capacity }.get(name);
    let requests = shape.requests.iter().filter(|&(_, amount)| amount > 0);
    let by_claims = (!shape.claims.is_empty()).then(|| 1.0 / accelerators(host) as f64);
    requests.map(|(name, amount)| amount as f64 / offered(name) as f64).chain(by_claims).fold(0.0, f64::max)
}
