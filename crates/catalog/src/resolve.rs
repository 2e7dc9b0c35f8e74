//! From a region's catalog to the instance types of one node class.

use std::{collections::BTreeMap, sync::Arc};

use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{
        Ami, AmiFamily, CapacityReservation, EC2NodeClassSpec, InterfaceType, ReservationState, ReservationType, Toggle,
    },
    keys,
};
use tenon_model::{CapacityType, Labelled, Price, Requirement};

use crate::{
    Catalog, ExpressionError, InstanceFacts, InstanceType, Offering, PlacementGroup, PlacementStrategy, QuotaGroup,
    Reservation, Shortage, attachments,
    capacity::{self, Sizing},
    labels::{self, TypeLabels},
};

impl Catalog {
    /// The types that a class can launch, by name. Its status, where it has one, narrows zones and images.
    pub fn instance_types(&self, class: &EC2NodeClass) -> Vec<InstanceType> {
        let resolver = Resolver::new(self, class);
        self.types.values().filter_map(|facts| resolver.resolve(facts)).collect()
    }

    /// One of [`Self::instance_types`].
    pub fn instance_type(&self, class: &EC2NodeClass, name: &str) -> Option<InstanceType> {
        Resolver::new(self, class).resolve(self.facts(name)?)
    }

    /// Why the class's kubelet expressions leave it no type. One that fails for some types only leaves those out.
    pub fn expression_error(&self, class: &EC2NodeClass) -> Option<ExpressionError> {
        let sizing = Sizing::new(&class.spec, self.overhead);
        let mut errors = self.types.values().map(|facts| sizing.settings(facts).err());
        errors.next()?.filter(|_| errors.all(|error| error.is_some()))
    }
}

/// The image that a type with these labels boots.
pub fn image_for<'a>(images: &'a [Ami], labels: &impl Labelled) -> Option<&'a Ami> {
    images.iter().find(|image| {
        image.requirements.iter().all(|required| {
            let values = required.values.as_deref().unwrap_or_default();
            Requirement::parse(&required.key, &required.operator, values).is_ok_and(|test| test.matches(labels))
        })
    })
}

pub(crate) struct Resolver<'a> {
    catalog: &'a Catalog,
    spec: &'a EC2NodeClassSpec,
    sizing: Sizing<'a>,
    own_volumes: usize,
    images: &'a [Ami],
    reservations: &'a [CapacityReservation],
    placement: Option<&'a PlacementGroup>,
    zones: BTreeMap<&'a str, ClassZone<'a>>,
}

struct ClassZone<'a> {
    id: &'a str,
    /// Why the class can launch nothing here, if it cannot.
    closed: Option<Shortage>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(catalog: &'a Catalog, class: &'a EC2NodeClass) -> Self {
        let status = class.status.as_ref();
        let mut zones = BTreeMap::new();
        for subnet in status.iter().flat_map(|status| &status.subnets) {
            let shortage = Shortage::Addresses { subnet: subnet.id.clone() };
            let full = catalog.shortages.get(&shortage).cloned();
            let zone = zones.entry(&*subnet.zone).or_insert(ClassZone { id: &subnet.zone_id, closed: Some(shortage) });
            zone.closed = zone.closed.take().and(full);
        }
        if zones.is_empty() {
            zones.extend(catalog.zones.iter().map(|zone| (&*zone.name, ClassZone { id: &zone.id, closed: None })));
        }
        let placement = class.metadata.name.as_ref().and_then(|name| catalog.placement_groups.get(name));
        if let Some(PlacementGroup { id, zone: Some(own), .. }) = placement {
            for (_, other) in zones.iter_mut().filter(|(name, _)| **name != own.as_str()) {
                other.closed = Some(Shortage::Confined { placement_group: id.clone(), zone: own.clone() });
            }
        }
        for (name, zone) in zones.iter_mut().filter(|(_, zone)| catalog.shifted_zones.contains(zone.id)) {
            zone.closed = Some(Shortage::Shift { zone: (*name).to_owned() });
        }
        Self {
            catalog,
            spec: &class.spec,
            sizing: Sizing::new(&class.spec, catalog.overhead),
            own_volumes: capacity::volumes(&class.spec).len(),
            images: status.map_or(&[], |status| &status.amis),
            reservations: status.map_or(&[], |status| &status.capacity_reservations),
            placement,
            zones,
        }
    }

    pub(crate) fn resolve(&self, facts: &Arc<InstanceFacts>) -> Option<InstanceType> {
        if !self.suits(facts) {
            return None;
        }
        let mut labels = TypeLabels::of(facts);
        if !self.images.is_empty() {
            image_for(self.images, &labels)?;
        }
        labels.add(keys::REGION, self.region());
        self.placement.iter().for_each(|group| labels.add(labels::PLACEMENT_GROUP_ID, &group.id));
        let (pods, computed) = self.sizing.settings(facts).ok()?;
        let mut capacity = self.sizing.capacity(facts, pods);
        let allocatable = self.sizing.allocatable(facts, &capacity, &computed);
        capacity.add(&capacity::devices(facts, self.spec));
        let (offerings, unpriced) = self.offerings(facts);
        let (name, partitions) = (facts.name.clone(), self.placement.map_or(0, |group| group.partitions));
        Some(InstanceType {
            name,
            facts: Arc::clone(facts),
            labels,
            capacity,
            allocatable,
            ebs_limit: attachments::ebs_limit(facts, self.own_volumes),
            computed,
            partitions,
            offerings,
            unpriced,
        })
    }

    /// Offline, a class's status can come from another region than the catalog's prices.
    fn region(&self) -> &str {
        match self.zones.keys().next() {
            Some(zone) if !zone.starts_with(&self.catalog.region) => zone.trim_end_matches(char::is_alphabetic),
            _ => &self.catalog.region,
        }
    }

    fn suits(&self, facts: &InstanceFacts) -> bool {
        let family = self.spec.family();
        let nested = self.spec.cpu_options.and_then(|cpu| cpu.nested_virtualization) == Some(Toggle::Enabled);
        // The first Graviton lacks instructions that AL2023 needs.
        let boots = !family.is_windows() && (family != AmiFamily::AL2023 || facts.family() != "a1");
        boots
            && (!nested || facts.nested_virtualization)
            && (self.spec.connection_tracking.is_none() || facts.hypervisor != "xen")
            && self.placement.is_none_or(|group| facts.placement_strategies.contains(&group.strategy))
            && self.holds_interfaces(facts)
    }

    fn holds_interfaces(&self, facts: &InstanceFacts) -> bool {
        let network = &facts.network;
        let listed_fit = self.spec.network_interfaces.iter().all(|listed| {
            let card = u32::try_from(listed.network_card_index).ok().and_then(|index| network.card(index));
            card.is_some_and(|card| {
                let takes_it = if listed.interface_type == InterfaceType::EfaOnly { card.efa_only } else { card.plain };
                network.ena && takes_it && i64::from(listed.device_index) < i64::from(card.interfaces)
            })
        });
        listed_fit && capacity::efa_only_cards(self.spec).count() <= network.efas as usize
    }

    /// Those with a price, and those without.
    fn offerings(&self, facts: &InstanceFacts) -> (Vec<Offering>, Vec<Offering>) {
        let catalog = self.catalog;
        let reserved = self.reservations.iter().filter(|reservation| reservation.instance_type == facts.name);
        let mut priced: Vec<_> = reserved.filter_map(|reservation| self.reserved_offering(reservation)).collect();
        let mut unpriced = Vec::new();
        let offered = catalog.offered.as_ref().map(|offered| offered.get(&facts.name));
        let on_demand = catalog.on_demand_price(&facts.name);
        for (&name, zone) in &self.zones {
            if offered.is_some_and(|zones| !zones.is_some_and(|zones| zones.contains(name))) {
                continue;
            }
            let spot = facts.spot.then(|| (CapacityType::Spot, catalog.spot_price(&facts.name, name)));
            for (capacity_type, price) in [(CapacityType::OnDemand, on_demand)].into_iter().chain(spot) {
                let shortage = zone.closed.as_ref().or_else(|| self.shortage(facts, name, capacity_type)).cloned();
                let offering = offering(name, zone, capacity_type, price.unwrap_or_default(), shortage);
                if price.is_some() { &mut priced } else { &mut unpriced }.push(offering);
            }
        }
        (priced, unpriced)
    }

    fn reserved_offering(&self, reserved: &CapacityReservation) -> Option<Offering> {
        let zone = self.zones.get(&*reserved.availability_zone)?;
        // EC2 uses no reservation in the other kinds of group. A block's instances are launched outside any.
        let is_spread_out = self.placement.is_some_and(|group| group.strategy != PlacementStrategy::Cluster);
        if is_spread_out && reserved.reservation_type != ReservationType::CapacityBlock {
            return None;
        }
        let used_up = Shortage::Reservation { id: reserved.id.clone() };
        let usable = reserved.state == ReservationState::Active && !self.catalog.shortages.contains(&used_up);
        let free = self.catalog.free_slots.get(&reserved.id).copied().filter(|_| usable).unwrap_or(0);
        let reservation = Reservation {
            id: reserved.id.clone(),
            kind: reserved.reservation_type,
            interruptible: reserved.interruptible,
            dedicated: self.catalog.dedicated_reservations.contains(&reserved.id),
            free,
            ends_at: reserved.end_time.as_ref().map(|time| time.0),
        };
        let shortage = zone.closed.clone().or((free == 0).then_some(used_up));
        let offering = offering(&reserved.availability_zone, zone, CapacityType::Reserved, Price::ZERO, shortage);
        Some(Offering { reservation: Some(Box::new(reservation)), ..offering })
    }

    fn shortage(&self, facts: &InstanceFacts, in_zone: &str, bought: CapacityType) -> Option<&'a Shortage> {
        self.catalog.shortages.iter().find(|shortage| match shortage {
            Shortage::Capacity { instance_type, zone, capacity_type, placement_group } => {
                (instance_type, &**zone, *capacity_type) == (&facts.name, in_zone, bought)
                    && placement_group.as_ref().is_none_or(|id| self.placement.is_some_and(|own| own.id == *id))
            }
            Shortage::Quota { group, capacity_type, vcpus } => {
                *capacity_type == bought && facts.vcpus >= *vcpus && QuotaGroup::of(&facts.name) == *group
            }
            Shortage::Spot => bought == CapacityType::Spot,
            Shortage::Addresses { .. }
            | Shortage::Reservation { .. }
            | Shortage::Shift { .. }
            | Shortage::Confined { .. } => false,
        })
    }
}

fn offering(
    name: &str,
    zone: &ClassZone,
    capacity_type: CapacityType,
    price: Price,
    shortage: Option<Shortage>,
) -> Offering {
    Offering {
        zone: name.into(),
        zone_id: zone.id.into(),
        capacity_type,
        price,
        available: shortage.is_none(),
        shortage: shortage.map(Box::new),
        reservation: None,
    }
}
