//! The real pods of gangs: which take booked seats, which plan like any pod, and which must wait.

use std::{collections::HashSet, sync::Arc, time::Duration};

use itertools::Itertools;
use tenon_api::{
    keys,
    provisioning_request::{BOOKING_DETAIL, ZONE_DETAIL},
};
use tenon_model::{Pod, gang::Obstacle};

use super::{Booking, Bookings, chain::Chain, domain::Domain, home_zone, keys_of, quota::Quotas};
use crate::{Blocker, Options, Refusal, Unplaced};

/// How long a pod of the default scheduler waits for the group that it names. A CRD is noticed within half of it.
const GROUP_GRACE: Duration = Duration::from_secs(30);

/// The pods that need a node and are planned one by one: those of no gang, and those beyond a minimum that has its room.
pub(super) fn ordinary(chain: &mut Chain<'_>, bookings: &Bookings<'_>, quotas: &mut Quotas<'_>) -> Vec<Arc<Pod>> {
    let (mut loose, options) = (chain.wanted.clone(), chain.options.clone());
    let mut pods = Vec::new();
    for booking in bookings.all().iter().filter(|booking| !is_disregarded(booking, &options)) {
        let gang = &booking.gang;
        for pod in &gang.covered {
            loose.remove(&pod.key);
        }
        let own = gang.pods().filter(|pod| loose.remove(&pod.key).is_some()).cloned();
        let (waiting, displaced): (Vec<_>, Vec<_>) = own.partition(|pod| pod.node_name.is_none());
        if gang.request.is_some() || waiting.is_empty() && displaced.is_empty() {
            continue;
        }
        let zone = zone_of(chain, booking);
        pods.extend(chain.region().near_home(gang, zone.as_deref(), &displaced));
        if booking.has_its_minimum() {
            pods.extend(extras(chain, booking, quotas, zone.as_deref()));
        }
    }
    loose.into_values().cloned().chain(pods).sorted_by(|a, b| a.key.cmp(&b.key)).collect()
}

/// A label or annotation may be left over from another cluster, and then means nothing to the default scheduler.
pub(super) fn is_disregarded(Booking { gang, .. }: &Booking<'_>, options: &Options) -> bool {
    let has_waited = |now: jiff::Timestamp| {
        gang.created.is_none_or(|created| now.duration_since(created).unsigned_abs() > GROUP_GRACE)
    };
    gang.obstacle == Some(Obstacle::MissingGroup { blocks_binding: false }) && options.now.is_none_or(has_waited)
}

/// The pods beyond a gang's minimum, as far as its queue admits them. The rest become unplaced.
pub(super) fn extras(
    chain: &mut Chain<'_>,
    booking: &Booking<'_>,
    quotas: &mut Quotas<'_>,
    zone: Option<&str>,
) -> Vec<Arc<Pod>> {
    let (gang, mut admitted) = (&booking.gang, Vec::new());
    let is_unstarted = booking.lacking() == 0 && gang.pods().all(|pod| pod.node_name.is_none());
    for &pod in booking.minimum.extras.iter().filter(|pod| pod.unschedulable || !chain.options.only_unschedulable) {
        let mut demand = pod.shape.requests.clone();
        if is_unstarted && admitted.is_empty() {
            demand.raise_to(&gang.min_resources);
        }
        match quotas.check(gang, &demand) {
            Ok(()) => {
                quotas.charge(gang, &pod.shape.requests);
                admitted.push(Arc::clone(pod));
            }
            Err(obstacle) => {
                let refusal = refusal(booking, obstacle.reason(), &obstacle);
                chain.plan.unplaced.push(Unplaced { pod: pod.key.clone(), refusal });
            }
        }
    }
    chain.region().near_home(gang, zone, &admitted)
}

/// The zone that all of a gang's nodes must be in, once it has any.
fn zone_of(chain: &Chain<'_>, booking: &Booking<'_>) -> Option<String> {
    let gang = &booking.gang;
    if let Some(request) = gang.request {
        return request.object.detail(ZONE_DETAIL).map(str::to_owned);
    }
    let booked = || {
        let mut zones = booking.members.iter().chain(&booking.borrowed).map(|machine| machine.label(keys::ZONE));
        zones.all_equal_value().ok()?.filter(|_| chain.region().needs_one_zone(gang))
    };
    home_zone(chain.snapshot, chain.catalog, gang).or_else(booked).map(str::to_owned)
}

/// Plans the waiting pods of the gangs that hold room, onto their seats. Returns those of provisioned gangs that have
/// lost their seat or never had one, and now plan like any pod.
pub(super) fn seat(chain: &mut Chain<'_>, bookings: &Bookings<'_>) -> Vec<Arc<Pod>> {
    let mut by_gang = Vec::new();
    for booking in bookings.all() {
        let waiting = seat_takers(chain, booking);
        if !waiting.is_empty() {
            let nominated = waiting.into_iter().map(|(set, pod)| match chain.take_seat(booking, set, pod) {
                Some(node) => Arc::new(Pod { nominated_node: Some(node), ..Pod::clone(pod) }),
                None => Arc::clone(pod),
            });
            let pods: Vec<_> = nominated.collect();
            by_gang.push((booking, zone_of(chain, booking).map_or(Domain::Anywhere, Domain::Zone).confine(&pods)));
        }
    }
    let all: Vec<_> = by_gang.iter().flat_map(|(_, pods)| pods.iter().cloned()).collect();
    if all.is_empty() {
        return all;
    }
    let mut plan = chain.try_on_booked_nodes(&all);
    let unseated: HashSet<_> = std::mem::take(&mut plan.unplaced).into_iter().map(|it| it.pod).collect();
    chain.commit(plan, &all, false);

    let mut others = Vec::new();
    for (booking, mut pods) in by_gang.into_iter().filter(|(booking, _)| booking.provisioned().is_some()) {
        pods.retain(|pod| unseated.contains(&pod.key));
        let label = booking.gang.request.and_then(|request| request.object.detail(BOOKING_DETAIL));
        match label.filter(|_| !pods.is_empty()) {
            Some(label) => launch_with_label(chain, &pods, label),
            None => others.extend(pods),
        }
    }
    others
}

/// A request's pods need no room before it is provisioned. A group's are there all along.
fn seat_takers<'a>(chain: &Chain<'_>, booking: &Booking<'a>) -> Vec<(usize, &'a Arc<Pod>)> {
    let gang = &booking.gang;
    if let Some(request) = gang.request {
        let sets = gang.sets.iter().enumerate().filter(|_| request.class.is_some() && request.is_provisioned());
        let pods = sets.flat_map(|(index, set)| set.pods.iter().map(move |pod| (index, *pod)));
        return pods.filter(|(_, pod)| chain.wanted.contains_key(&pod.key)).collect();
    }
    let needs = booking.minimum.needs.iter().enumerate().filter(|_| booking.stands());
    needs.flat_map(|(set, need)| need.pods.iter().map(move |pod| (set, *pod))).collect()
}

/// Kueue may have tied the pods to the booking's label, so a node that replaces a lost one needs it too.
fn launch_with_label(chain: &mut Chain<'_>, pods: &[Arc<Pod>], label: &str) {
    let plan = chain.try_out(pods, |snapshot, _| {
        for pool in snapshot.node_pools.values_mut().map(Arc::make_mut) {
            pool.labels.insert(keys::BOOKED_FOR.to_owned(), label.to_owned());
        }
    });
    chain.commit(plan, pods, false);
}

/// Lists as unplaced the waiting pods of a gang that does not have its room, but for `except`. A launch for them alone
/// would give the job a part of its nodes.
pub(super) fn hold_back(chain: &mut Chain<'_>, booking: &Booking<'_>, refusal: &Arc<Refusal>, except: &[Arc<Pod>]) {
    let except = keys_of(except);
    let is_listed = |pod: &&Arc<Pod>| pod.unschedulable || !chain.options.only_unschedulable;
    let pods = booking.gang.pods().filter(|pod| pod.is_pending() && !except.contains(&pod.key)).filter(is_listed);
    let unplaced: Vec<_> = pods.map(|pod| Unplaced { pod: pod.key.clone(), refusal: Arc::clone(refusal) }).collect();
    chain.plan.unplaced.extend(unplaced);
}

pub(super) fn refusal(booking: &Booking<'_>, reason: &'static str, words: impl std::fmt::Display) -> Arc<Refusal> {
    let message = format!("{}: {words}", booking.gang.id);
    let blocker =
        if booking.gang.request.is_some() { Blocker::Request(message) } else { Blocker::Gang { reason, message } };
    Arc::new(blocker.into())
}
