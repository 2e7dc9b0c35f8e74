//! What caps launches: the pools' limits, FleetLimits, throttles, and the free slots of capacity reservations.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;
use tenon_api::keys;
use tenon_model::{FleetLimit, Price, Requirements, Resources, Snapshot};

use super::{Host, Offer, Sites};
use crate::{Blocker, Options, refusal::roughly};

pub(crate) struct Limits<'a> {
    all: Vec<Limit<'a>>,
    by_pool: Vec<Vec<usize>>,
    by_reservation: BTreeMap<String, usize>,
    /// What is taken of each limit besides what [`Self::held_by`] says. Removing a host gives none of it back.
    taken: Vec<i64>,
}

struct Limit<'a> {
    total: i64,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Resource { pool: &'a str, name: &'a str },
    Fleet { limit: &'a FleetLimit, measure: Measure<'a> },
    Throttle(&'a str),
    Reservation(String),
}

/// What a FleetLimit counts.
#[derive(Clone, Copy)]
enum Measure<'a> {
    Resource(&'a str),
    /// In millionths of a dollar an hour.
    Price,
}

impl Measure<'_> {
    fn of(self, capacity: &Resources, price: Price) -> i64 {
        match self {
            Self::Resource(name) => amount(capacity, name),
            Self::Price => price.micros().try_into().unwrap_or(i64::MAX),
        }
    }

    fn spell(self, amount: i64) -> String {
        match self {
            Self::Resource(name) => roughly(name, amount),
            Self::Price => Price::from_micros(amount.try_into().unwrap_or(0)).to_string(),
        }
    }
}

impl<'a> Limits<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, options: &'a Options, sites: &Sites<'a>) -> Self {
        let mut all: Vec<_> = snapshot.fleet_limits.values().flat_map(|limit| of_fleet(limit)).collect();
        let fleet_wide = all.len();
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
            let selects = |own: &Limit<'_>| matches!(own.kind, Kind::Fleet { limit, .. } if limit.selects(Some(pool)));
            by_pool.push((first..all.len()).chain(all[..fleet_wide].iter().positions(selects)).collect());
        }
        let mut by_reservation = BTreeMap::new();
        for reservation in sites.market.offers.iter().filter_map(|offer| offer.offering().reservation.as_ref()) {
            by_reservation.entry(reservation.id.clone()).or_insert_with(|| {
                all.push(Limit { total: reservation.free.into(), kind: Kind::Reservation(reservation.id.clone()) });
                all.len() - 1
            });
        }
        let taken = all.iter().map(|limit| limit.taken_of_fleet(snapshot, &sites.hosts)).collect();
        let mut limits = Self { all, by_pool, by_reservation, taken };
        limits.allow_for_fallbacks(sites);
        limits
    }

    /// A NodeClaim that has not launched yet may get any offering that it lists, so it counts as the largest.
    fn allow_for_fallbacks(&mut self, sites: &Sites<'_>) {
        let unlaunched = sites.hosts.iter().filter(|_| !self.all.is_empty()).filter_map(|host| {
            let claim = host.machine.claim.filter(|claim| claim.provider_id().is_none() && !host.is_leaving)?;
            Some(((claim.pool_name()?, &claim.requirements), host))
        });
        for ((pool, requirements), hosts) in unlaunched.into_group_map() {
            let listed = [keys::INSTANCE_TYPE, keys::ZONE, keys::CAPACITY_TYPE];
            let listed = requirements.iter().filter(|requirement| listed.contains(&requirement.key.as_str()));
            let admitted = sites.matching_all(&Requirements(listed.cloned().collect()));
            let offers = admitted.intersection(&sites.all_offers).map(|offer| &sites.market.offers[offer]);
            let charges = offers.filter(|offer| offer.pool().name == pool).flat_map(|offer| self.charges(offer));
            for (index, most) in charges.into_grouping_map().max() {
                let counted =
                    |host: &&Host<'_>| self.all[index].kind.measure().map(|it| it.of(&host.capacity, host.price));
                let beyond = hosts.iter().filter_map(counted).map(|counted| most.saturating_sub(counted).max(0));
                self.taken[index] = beyond.fold(self.taken[index], i64::saturating_add);
            }
        }
    }

    /// What each limit leaves once the hosts are counted. A pool's own limits leave out the nodes that are on their way
    /// out, so that their pods can move. Until one is deleted its move may be undone, so only its replacement can have
    /// its place.
    pub(super) fn left(&self, hosts: &[Host<'_>]) -> Vec<i64> {
        let staying = hosts.iter().filter(|host| !host.is_leaving).filter_map(|host| host.machine.claim);
        let replaced = LazyCell::new(|| staying.flat_map(|claim| claim.replaces()).collect::<BTreeSet<_>>());
        let is_exempt = |Host { machine, is_leaving, .. }: &Host<'_>| {
            *is_leaving && (machine.is_deleting() || machine.claim.is_none_or(|claim| replaced.contains(&*claim.name)))
        };
        let mut left: Vec<i64> =
            self.all.iter().zip(&self.taken).map(|(limit, taken)| limit.total.saturating_sub(*taken)).collect();
        for host in hosts.iter().filter(|host| !is_exempt(host)) {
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

    /// What a host takes of FleetLimits, which it gives back only once it has gone.
    pub(crate) fn fleet_share_of(&self, host: &Host<'_>, snapshot: &Snapshot) -> Vec<(usize, i64)> {
        let shares = self.all.iter().map(|limit| limit.taken_of_fleet(snapshot, std::slice::from_ref(host)));
        shares.enumerate().filter(|&(_, share)| share > 0).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What one node of an offer takes of each limit.
    pub(crate) fn charges<'s>(&'s self, offer: &'s Offer<'_>) -> impl Iterator<Item = (usize, i64)> + 's {
        let reservation = offer.offering().reservation.as_ref().and_then(|held| self.by_reservation.get(&held.id));
        let charge = |&limit: &usize| {
            let measure = self.all[limit].kind.measure();
            (limit, measure.map_or(1, |measure| measure.of(&offer.instance_type().capacity, offer.price)))
        };
        self.by_pool[offer.purchase.pool.index].iter().chain(reservation).map(charge).filter(|&(_, charge)| charge > 0)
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
            Kind::Fleet { limit, measure } => {
                let [total, left, needed] = [self.all[index].total, left[index], needed].map(|it| measure.spell(it));
                let unit = if let Measure::Resource(name) = measure { name } else { "an hour" };
                let instance_type = &offer.instance_type().name;
                let cause = format!("the limit of {total} {unit} leaves {left}, and {instance_type} needs {needed}");
                Blocker::FleetLimit { name: limit.name.clone(), cause }
            }
            Kind::Throttle(cause) => Blocker::Throttled((*cause).to_owned()),
            Kind::Reservation(id) => Blocker::ReservationFull(id.clone()),
        })
    }
}

impl<'a> Kind<'a> {
    /// `None` where the limit counts new nodes only.
    fn measure(&self) -> Option<Measure<'a>> {
        match self {
            Self::Resource { name, .. } => Some(Measure::Resource(name)),
            Self::Fleet { measure, .. } => Some(*measure),
            Self::Throttle(_) | Self::Reservation(_) => None,
        }
    }
}

impl Limit<'_> {
    fn taken_of_fleet(&self, snapshot: &Snapshot, hosts: &[Host<'_>]) -> i64 {
        let Kind::Fleet { limit, measure } = self.kind else { return 0 };
        let counted = hosts.iter().filter(|host| host.counts_against(limit, snapshot));
        counted.map(|host| measure.of(&host.capacity, host.price)).fold(0, i64::saturating_add)
    }
}

impl Host<'_> {
    /// A node counts until it has gone, since it is paid for until then.
    pub(crate) fn counts_against(&self, limit: &FleetLimit, snapshot: &Snapshot) -> bool {
        self.machine.label(keys::NODE_POOL).is_some_and(|name| {
            let pool = snapshot.node_pools.get(name).map(|pool| &**pool);
            pool.is_none_or(|pool| pool.is_managed()) && limit.selects(pool)
        })
    }
}

fn of_fleet(limit: &FleetLimit) -> impl Iterator<Item = Limit<'_>> {
    let resources = limit.limits.iter().map(|(name, total)| (Measure::Resource(name), total));
    let price = limit.price.map(|price| (Measure::Price, Measure::Price.of(&limit.limits, price)));
    resources.chain(price).map(move |(measure, total)| Limit { total, kind: Kind::Fleet { limit, measure } })
}

fn amount(capacity: &Resources, name: &str) -> i64 {
    if name == Resources::NODES { 1 } else { capacity.get(name) }
}
