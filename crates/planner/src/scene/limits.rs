//! What caps launches: the pools' limits, throttles, and the free slots of capacity reservations.

use std::collections::BTreeMap;

use tenon_api::keys;
use tenon_model::Resources;

use super::{Host, Offer, Sites};
use crate::{Blocker, Options};

pub(crate) struct Limits<'a> {
    all: Vec<Limit<'a>>,
    by_pool: Vec<Vec<usize>>,
    by_reservation: BTreeMap<String, usize>,
}

struct Limit<'a> {
    total: i64,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Resource { pool: &'a str, name: &'a str },
    Throttle(&'a str),
    Reservation(String),
}

impl<'a> Limits<'a> {
    pub(super) fn new(options: &'a Options, sites: &Sites<'a>) -> Self {
        let mut all = Vec::new();
        let mut by_pool = Vec::new();
        for pool in sites.market.pools.iter().map(|pool| pool.spec) {
            let first = all.len();
            all.extend(
                pool.limits
                    .iter()
                    .map(|(name, total)| Limit { total, kind: Kind::Resource { pool: &pool.name, name } }),
            );
            all.extend(options.throttles.get(&pool.name).and_then(|throttle| {
                Some(Limit { total: throttle.max_nodes?.into(), kind: Kind::Throttle(&throttle.cause) })
            }));
            by_pool.push((first..all.len()).collect());
        }
        let mut by_reservation = BTreeMap::new();
        for reservation in sites.market.offers.iter().filter_map(|offer| offer.offering().reservation.as_ref()) {
            by_reservation.entry(reservation.id.clone()).or_insert_with(|| {
                all.push(Limit { total: reservation.free.into(), kind: Kind::Reservation(reservation.id.clone()) });
                all.len() - 1
            });
        }
        Self { all, by_pool, by_reservation }
    }

    /// What each limit leaves once the hosts are counted. Leaving nodes are not: their pods must be able to move.
    pub(super) fn left(&self, hosts: &[Host<'_>]) -> Vec<i64> {
        let mut left: Vec<i64> = self.all.iter().map(|limit| limit.total).collect();
        for host in hosts.iter().filter(|host| !host.is_leaving) {
            self.held_by(host).for_each(|(limit, amount)| left[limit] = left[limit].saturating_sub(amount));
        }
        left
    }

    pub(super) fn held_by<'s>(&'s self, host: &'s Host<'_>) -> impl Iterator<Item = (usize, i64)> + 's {
        let host_pool = host.machine.label(keys::NODE_POOL);
        self.all.iter().enumerate().filter_map(move |(index, limit)| match &limit.kind {
            Kind::Resource { pool, name } if host_pool == Some(pool) => Some((index, amount(&host.capacity, name))),
            Kind::Reservation(id) if host.expected.as_ref().is_some_and(|it| it.reservation.as_ref() == Some(id)) => {
                Some((index, 1))
            }
            _ => None,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What one node of an offer takes of each limit.
    pub(crate) fn charges<'s>(&'s self, offer: &'s Offer<'_>) -> impl Iterator<Item = (usize, i64)> + 's {
        let reservation = offer.offering().reservation.as_ref().and_then(|held| self.by_reservation.get(&held.id));
        let charge = |&limit: &usize| match &self.all[limit].kind {
            Kind::Resource { name, .. } => (limit, amount(&offer.instance_type().capacity, name)),
            Kind::Throttle(_) | Kind::Reservation(_) => (limit, 1),
        };
        self.by_pool[offer.build.pool.index].iter().chain(reservation).map(charge).filter(|&(_, charge)| charge > 0)
    }

    /// The first limit that has no room for `nodes` of an offer.
    pub(crate) fn exceeded(&self, offer: &Offer<'_>, nodes: i64, left: &[i64]) -> Option<(usize, i64)> {
        self.charges(offer).find(|&(limit, charge)| charge.saturating_mul(nodes) > left[limit])
    }

    /// How many nodes of an offer the limits allow.
    pub(crate) fn affordable(&self, offer: &Offer<'_>, left: &[i64]) -> usize {
        self.charges(offer).map(|(limit, charge)| (left[limit].max(0) / charge) as usize).min().unwrap_or(usize::MAX)
    }

    /// Takes `nodes` of an offer out of `left`; a negative count gives them back.
    pub(crate) fn charge(&self, offer: &Offer<'_>, nodes: i64, left: &mut [i64]) {
        for (limit, charge) in self.charges(offer) {
            left[limit] = left[limit].saturating_sub(charge.saturating_mul(nodes));
        }
    }

    pub(crate) fn blocker(&self, offer: &Offer<'_>, left: &[i64]) -> Option<Blocker> {
        let (index, needed) = self.exceeded(offer, 1, left)?;
        Some(match &self.all[index].kind {
            Kind::Resource { name, .. } => Blocker::Limit {
                resource: (*name).to_owned(),
                limit: self.all[index].total,
                left: left[index],
                needed,
                instance_type: offer.instance_type().name.clone(),
            },
            Kind::Throttle(cause) => Blocker::Throttled((*cause).to_owned()),
            Kind::Reservation(id) => Blocker::ReservationFull(id.clone()),
        })
    }
}

fn amount(capacity: &Resources, name: &str) -> i64 {
    if name == Resources::NODES { 1 } else { capacity.get(name) }
}
