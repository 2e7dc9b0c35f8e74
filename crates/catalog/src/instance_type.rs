//! An instance type as one node class would launch it.

use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use tenon_api::{ec2nodeclass::ReservationType, keys};
use tenon_model::{CapacityType, Labels, Price, Resources};

use crate::{
    Computed, InstanceFacts, Shortage,
    labels::{self, TypeLabels},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstanceType {
    pub name: String,
    pub facts: Arc<InstanceFacts>,
    /// All that do not depend on the offering.
    pub labels: TypeLabels,
    /// What counts against a pool's limits: the four basic resources, branch interfaces and the hardware's devices.
    pub capacity: Resources,
    /// What is left for pods of all but the devices. Which devices a node advertises depends on the drivers that run.
    pub allocatable: Resources,
    /// How many EBS volumes its pods can have attached.
    pub ebs_limit: i64,
    pub computed: Computed,
    /// How many partitions the class's placement group has, if it is of that kind.
    pub partitions: u32,
    pub offerings: Vec<Offering>,
    /// What EC2 offers at no known price. They can be used once a NodeOverlay prices them.
    pub unpriced: Vec<Offering>,
}

impl InstanceType {
    /// With or without a price, those without last.
    pub fn all_offerings(&self) -> impl Iterator<Item = &Offering> {
        self.offerings.iter().chain(&self.unpriced)
    }
}

/// One way to buy a type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offering {
    pub zone: CompactString,
    pub zone_id: CompactString,
    pub capacity_type: CapacityType,
    /// Zero for reserved capacity, which is paid for already.
    pub price: Price,
    pub available: bool,
    /// Why it is not available.
    pub shortage: Option<Box<Shortage>>,
    pub reservation: Option<Box<Reservation>>,
}

impl Offering {
    /// A reservation is for one tenancy. Other offerings serve both.
    pub fn serves_tenancy(&self, dedicated: bool) -> bool {
        self.reservation.as_ref().is_none_or(|reservation| reservation.dedicated == dedicated)
    }

    /// The labels that a node gets from being bought this way.
    pub fn labels(&self) -> Labels {
        let capacity_type = self.capacity_type.as_str();
        let own = [(keys::ZONE, &*self.zone), (labels::ZONE_ID, &self.zone_id), (keys::CAPACITY_TYPE, capacity_type)];
        let own = own.into_iter().filter(|(_, value)| !value.is_empty()).map(|(k, v)| (k.to_owned(), v.to_owned()));
        own.chain(self.reservation.iter().flat_map(|reservation| reservation.labels())).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub id: String,
    pub kind: ReservationType,
    pub interruptible: bool,
    /// It takes only instances of dedicated tenancy. Otherwise it takes none of them.
    pub dedicated: bool,
    /// Slots without an instance. NodeClaims that have not launched yet are not deducted.
    pub free: u32,
    pub ends_at: Option<Timestamp>,
}

impl Reservation {
    pub fn labels(&self) -> [(String, String); 3] {
        let kind = match self.kind {
            ReservationType::Default => "default",
            ReservationType::CapacityBlock => "capacity-block",
        };
        [
            (labels::RESERVATION_ID.to_owned(), self.id.clone()),
            (labels::RESERVATION_TYPE.to_owned(), kind.to_owned()),
            (labels::RESERVATION_INTERRUPTIBLE.to_owned(), self.interruptible.to_string()),
        ]
    }
}
