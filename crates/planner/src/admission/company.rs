//! How much of a node's price later jobs can be expected to pay.
//!
//! A job that keeps a shared node alive is no loss while others keep coming to fill it. The jobs that run now show whether
//! they do, so no record is needed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::{Pod, PodShape, Price, Taint};

use super::{accelerators, is_pinned, paying_pool};
use crate::scene::{Host, Scene};

/// An older job says little about what comes next.
const RECENT: Duration = Duration::from_hours(24);
/// What a recent job counts for. Demand comes in waves, and a node that is kept for one must also be paid for between them.
const TRUST: f64 = 0.25;

/// How many recent jobs have a node to themselves, by their shape and that node's price, which is what they are worth.
pub(crate) type LoneJobs = FxHashMap<(Arc<PodShape>, Price), usize>;

impl<'a> Scene<'a> {
    /// The part of the host's price that falls to a job for the time that it adds to the host's life.
    pub(super) fn burden(&self, host: &Host<'a>, shape: &PodShape, worth: Price, now: Timestamp) -> f64 {
        let pays_its_way = |share: f64, worth: Price| host.price.times(share) <= worth;
        let own = share(shape, host);
        if !pays_its_way(own, worth) {
            return 1.0;
        }
        let lone = self.lone_jobs.get_or_init(|| self.count_lone_jobs(now)).iter().map(|((shape, worth), &count)| {
            let share = share(shape, host);
            let would_come = own + share <= 1.0 && pays_its_way(share, *worth) && is_welcome(shape, host);
            if would_come { share * count as f64 } else { 0.0 }
        });
        let sharing = (!has_one_pod(host)).then(|| self.recent_jobs(host, now)).into_iter().flatten();
        let filled: f64 = lone.chain(sharing.map(|pod| share(&pod.shape, host))).sum();
        (1.0 - TRUST * filled).max(own)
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

fn has_one_pod(host: &Host<'_>) -> bool {
    host.work().count() == 1
}

fn is_welcome(shape: &PodShape, host: &Host<'_>) -> bool {
    let mut taints = host.taints.iter().filter(|taint| **taint != Taint::cordon());
    shape.selects_node(host.name(), host.labels()) && !taints.any(|taint| taint.repels(&shape.tolerations))
}

/// The largest part of any resource of the host that a pod takes. Claims count as one accelerator.
fn share(shape: &PodShape, host: &Host<'_>) -> f64 {
    let offered = |name| if host.allocatable.contains(name) { &*host.allocatable } else { &host.capacity }.get(name);
    let requests = shape.requests.iter().filter(|&(_, amount)| amount > 0);
    let by_claims = (!shape.claims.is_empty()).then(|| 1.0 / accelerators(host) as f64);
    requests.map(|(name, amount)| amount as f64 / offered(name) as f64).chain(by_claims).fold(0.0, f64::max)
}
