//! Whether a move saves more than it costs before its pods end by themselves.

use std::{collections::HashMap, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use tenon_model::{NodePool, Pod, Price};

use super::{
    lifetimes::{Lifetimes, Outlook},
    trial::{Success, Target},
};
use crate::{
    NewNode,
    admission::{is_pinned, paying_pool},
    scene::Scene,
};

/// An eviction counts as this many hours of the pod's share of a node: for two nodes at once, and for its start afresh.
const EVICTION_HOURS: f64 = 0.5;
/// Savings are summed over steps that start this short and grow by half, which reaches a day in `STEPS`.
const FIRST_STEP: Duration = Duration::from_mins(1);
const STEPS: i32 = 17;

pub(super) struct Payback<'s, 'a> {
    scene: &'s Scene<'a>,
    now: Timestamp,
    /// By pool, once it has been asked for.
    outlooks: HashMap<&'a str, Option<Outlook>>,
}

impl<'s, 'a> Payback<'s, 'a> {
    pub(super) fn new(scene: &'s Scene<'a>, now: Timestamp) -> Self {
        Self { scene, now, outlooks: HashMap::new() }
    }

    /// `worth` gives what the shares of the targets' pods cost an hour. Where nothing is known, pods last for ever.
    pub(super) fn is_likely(
        &mut self,
        targets: &[&Target<'a>],
        success: &Success,
        worth: impl FnOnce() -> f64,
    ) -> bool {
        let (scene, now) = (self.scene, self.now);
        let Some(pool) = targets.first().and_then(|it| paying_pool(scene.snapshot, &it.candidate.machine)) else {
            return true;
        };
        let Some(outlook) = self.outlooks.entry(&pool.name).or_insert_with(|| outlook(scene, pool, now)) else {
            return true;
        };
        let age = |pod: &Pod| pod.bound_at.and_then(|it| now.duration_since(it).try_into().ok()).unwrap_or_default();
        let mut before: Vec<Tenancy> =
            targets.iter().map(|it| (it.price, it.candidate.pods.iter().map(|pod| age(pod)).collect())).collect();
        let ages =
            |node: &NewNode| node.pods.iter().filter_map(|key| Some(age(scene.snapshot.pods.get(key)?))).collect();
        let mut after: Vec<Tenancy> = success.made.launch.iter().map(|node| (node.choice.price, ages(node))).collect();
        // Room on another node is free only for as long as that node's own pods keep it.
        for (site, newcomers) in &success.receivers.iter().sorted_by_key(|(site, _)| site).chunk_by(|(site, _)| *site) {
            let host = scene.sites.host(site);
            if paying_pool(scene.snapshot, &host.machine).is_some() {
                let residents = || host.work().map(age);
                let newcomers = newcomers.map(|(_, pod)| age(scene.pod(*pod)));
                before.push((host.price, residents().collect()));
                after.push((host.price, residents().chain(newcomers).collect()));
            }
        }
        saving(outlook, &before, &after) >= EVICTION_HOURS * worth()
    }
}

fn outlook(scene: &Scene<'_>, pool: &NodePool, now: Timestamp) -> Option<Outlook> {
    let is_of_pool = |machine: &_| paying_pool(scene.snapshot, machine).is_some_and(|it| it.name == pool.name);
    let pods = scene.sites.hosts.iter().filter(|host| is_of_pool(&host.machine)).flat_map(|host| host.work());
    let movable = pods.filter(|pod| !is_pinned(scene.snapshot, pool, pod, now));
    Lifetimes::of(pool)?.outlook(movable.filter_map(|pod| pod.bound_at), now)
}

/// A node's price, and the ages of its pods. It is paid for until the last of them has ended.
type Tenancy = (Price, Vec<Duration>);

/// The dollars that are expected to be saved, up to the moment at which another move would be the better course.
fn saving(outlook: &Outlook, before: &[Tenancy], after: &[Tenancy]) -> f64 {
    let rate = |nodes: &[Tenancy], time: Duration| -> f64 {
        let is_empty = |ages: &[Duration]| ages.iter().map(|&age| 1.0 - outlook.outlasts(age, time)).product::<f64>();
        nodes.iter().map(|(price, ages)| price.dollars() * (1.0 - is_empty(ages))).sum()
    };
    let (mut start, mut total, mut most) = (Duration::ZERO, 0.0, 0.0_f64);
    for step in (0..STEPS).map(|index| FIRST_STEP.mul_f64(1.5_f64.powi(index))) {
        let middle = start + step / 2;
        total += (rate(before, middle) - rate(after, middle)) * step.as_secs_f64() / 3600.0;
        (start, most) = (start + step, most.max(total));
    }
    most
}
