//! What to ask EC2 for on behalf of a NodeClaim.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use tenon_api::{EC2NodeClass, ec2nodeclass::ReservationType, keys};
use tenon_catalog::{
    ClassTypes, Computed, InstanceFacts, InstanceType, Offering, Shortage, capacity, devices::EFA_DRIVER, image_for,
    labels,
};
use tenon_model::{
    CapacityType, Effect, Labelled, Labels, NodeClaim, NodePool, Over, Requirement, Requirements, Resources, Taint,
    Test,
};

use super::Market;

/// Each type may need a launch template of its own, and a fleet takes this many.
const MOST_TYPES: usize = 50;

/// A launch, before it has a token and a count. NodeClaims with equal specs can share one fleet.
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchSpec {
    pub class: Arc<EC2NodeClass>,
    /// Empty for a NodeClaim of no pool.
    pub node_pool: String,
    /// What the kubelet registers with.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub market: Market,
    /// Cheapest first.
    pub candidates: Vec<Candidate>,
    /// Whether to attach every EFA that the type takes.
    pub efa: bool,
    pub dedicated: bool,
    pub enclaves: bool,
    pub placement_group: Option<String>,
    pub partition: Option<u32>,
    pub context: Option<String>,
}

/// A type that would do.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub facts: Arc<InstanceFacts>,
    pub image: String,
    pub max_pods: i64,
    pub computed: Computed,
    /// Cheapest first.
    pub zones: Vec<String>,
}

/// Why a NodeClaim cannot be launched as it stands. Its pods should be planned again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NothingToLaunch {
    #[error("no instance type of the node class meets the requirements")]
    NoMatch,
    #[error("the node class's placement group has not been found")]
    NoPlacementGroup,
    #[error("the node class's placement group has {0} partitions, and the requirements allow none of them")]
    NoPartition(u32),
    #[error("{}", describe(.0))]
    Shortages(BTreeSet<Shortage>),
}

fn describe(shortages: &BTreeSet<Shortage>) -> String {
    const SHOWN: usize = 3;
    let shown: Vec<_> = shortages.iter().rev().take(SHOWN).map(Shortage::to_string).collect();
    match shortages.len().saturating_sub(SHOWN) {
        0 => shown.join("; "),
        more => format!("{}; and {more} more", shown.join("; ")),
    }
}

pub(crate) type Offer<'a> = (&'a InstanceType, &'a Offering);

impl LaunchSpec {
    /// Chooses among `types`, which are those of `class`: reserved capacity if there is any, else spot, else on-demand.
    pub fn new(claim: &NodeClaim, class: &Arc<EC2NodeClass>, types: &ClassTypes<'_>) -> Result<Self, NothingToLaunch> {
        let needs = Needs::of(claim);
        let types = types.meeting(&needs.requirements);
        let (available, blocked): (Vec<_>, Vec<_>) =
            needs.offers(types.iter().map(Rc::as_ref)).partition(|(_, offering)| offering.available);
        let offers = best_offers(available);
        let Some(&(first_type, first)) = offers.first() else {
            let shortages: BTreeSet<_> = blocked.iter().filter_map(|(_, o)| o.shortage.as_deref().cloned()).collect();
            return Err(if shortages.is_empty() {
                NothingToLaunch::NoMatch
            } else {
                NothingToLaunch::Shortages(shortages)
            });
        };
        let placement_group = first_type.labels.label(labels::PLACEMENT_GROUP_ID).map(str::to_owned);
        if placement_group.is_none() && class.spec.placement_group_selector.is_some() {
            return Err(NothingToLaunch::NoPlacementGroup);
        }
        let flagged = |key| claim.annotation(key) == Some("true");
        let claims_efa =
            claim.annotation(keys::REQUESTED_DRA_DRIVERS).is_some_and(|d| d.split(',').any(|d| d == EFA_DRIVER));
        let mut labels = claim.labels().clone();
        labels.extend(first.reservation.iter().flat_map(|reservation| reservation.labels()));
        labels.insert(keys::CAPACITY_TYPE.to_owned(), first.capacity_type.to_string());
        let dedicated = needs.dedicated();
        labels.extend(dedicated.then(|| (labels::TENANCY.to_owned(), "dedicated".to_owned())));
        Ok(Self {
            class: Arc::clone(class),
            node_pool: labels.get(keys::NODE_POOL).cloned().unwrap_or_default(),
            labels,
            taints: taints(claim),
            market: market(first, flagged(keys::PRICE_OVERLAY_APPLIED)),
            candidates: candidates(class, &offers),
            efa: claims_efa || needs.requests.get(capacity::EFA) > 0,
            dedicated,
            enclaves: needs.enclaves(),
            placement_group,
            partition: needs.partition(first_type.partitions)?,
            context: class.spec.context.clone().filter(|_| !flagged(keys::MIN_VALUES_RELAXED)),
        })
    }
}

/// What a NodeClaim or a pool asks of a machine.
#[derive(Default)]
pub(crate) struct Needs {
    requirements: Requirements,
    requests: Resources,
}

impl Needs {
    fn of(claim: &NodeClaim) -> Self {
        Self::new(claim.labels(), &claim.requirements, claim.requests.clone())
    }

    pub(crate) fn of_pool(pool: &NodePool) -> Self {
        Self::new(&pool.labels, &pool.requirements, Resources::default())
    }

    fn new(labels: &Labels, stated: &Requirements, requests: Resources) -> Self {
        let mut requirements = Requirements::from_labels(labels);
        requirements.0.extend(stated.iter().cloned());
        for required in &mut requirements.0 {
            required.key = tenon_model::canonical_key(&required.key).to_owned();
        }
        Self { requirements, requests }
    }

    /// Only where shared hardware is ruled out.
    pub(crate) fn dedicated(&self) -> bool {
        !self.admits(labels::TENANCY, "default") && self.admits(labels::TENANCY, "dedicated")
    }

    fn on<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Requirement> {
        self.requirements.iter().filter(move |required| required.key == key)
    }

    fn admits(&self, key: &str, value: &str) -> bool {
        self.on(key).all(|required| required.admits(Some(value)))
    }

    fn enclaves(&self) -> bool {
        self.requests.get(capacity::NITRO_SANDBOX) > 0
    }

    /// The first that is allowed, unless all are: EC2 spreads instances evenly when it may choose.
    fn partition(&self, partitions: u32) -> Result<Option<u32>, NothingToLaunch> {
        let key = labels::PLACEMENT_GROUP_PARTITION;
        let allowed: Vec<_> = (1..=partitions).filter(|partition| self.admits(key, &partition.to_string())).collect();
        match allowed.first() {
            Some(first) => Ok(Some(*first).filter(|_| allowed.len() < partitions as usize)),
            None if partitions == 0 && self.on(key).all(|required| required.admits(None)) => Ok(None),
            None => Err(NothingToLaunch::NoPartition(partitions)),
        }
    }

    pub(crate) fn offers<'a>(
        &'a self,
        types: impl Iterator<Item = &'a InstanceType>,
    ) -> impl Iterator<Item = Offer<'a>> {
        let types = types.filter(|kind| self.fits(kind));
        let types = types.filter(|kind| kind.facts.enclaves || !self.enclaves());
        types.flat_map(|kind| kind.offerings.iter().map(move |offering| (kind, offering))).filter(|(kind, offering)| {
            let own = Over(offering.labels(), &kind.labels);
            let mut decided = self.requirements.iter().filter(|required| labels::is_decided_by_offering(&required.key));
            offering.serves_tenancy(self.dedicated()) && decided.all(|required| required.matches(&own))
        })
    }

    /// A list of types comes from the planner, which knows more than the catalog: shared GPUs, learnt memory.
    fn fits(&self, kind: &InstanceType) -> bool {
        // No table knows how many sandboxes an image has room for.
        let requests = || self.requests.iter().filter(|(name, _)| *name != capacity::NITRO_SANDBOX);
        let room = |name| if kind.allocatable.contains(name) { &kind.allocatable } else { &kind.capacity }.get(name);
        self.on(keys::INSTANCE_TYPE).any(|required| matches!(required.test, Test::In(_)))
            || requests().all(|(name, amount)| amount <= room(name))
    }
}

/// The offers of one capacity type, cheapest first. One fleet can draw on only one reservation.
fn best_offers(mut offers: Vec<Offer>) -> Vec<Offer> {
    let on_demand = offers.iter().filter(|(_, offering)| offering.capacity_type == CapacityType::OnDemand);
    if let Some(ceiling) = on_demand.map(|(_, offering)| offering.price).min() {
        offers.retain(|(_, offering)| offering.capacity_type != CapacityType::Spot || offering.price <= ceiling);
    }
    let preferred = offers.iter().map(|(_, offering)| offering.capacity_type).min();
    offers.retain(|(_, offering)| Some(offering.capacity_type) == preferred);
    offers.sort_by_key(|(kind, offering)| {
        // Reserved capacity is all free: take the smallest machine, from the reservation least likely to end.
        let reserved = offering.reservation.as_ref().map(|r| (kind.facts.vcpus, r.interruptible, r.kind));
        (offering.price, reserved)
    });
    if preferred == Some(CapacityType::Reserved) {
        offers.truncate(1);
    }
    offers
}

pub(crate) fn candidates(class: &EC2NodeClass, offers: &[Offer]) -> Vec<Candidate> {
    let images = class.status.as_ref().map_or(&[][..], |status| &status.amis);
    let mut candidates: Vec<Candidate> = Vec::new();
    for (kind, offering) in offers {
        if let Some(known) = candidates.iter_mut().find(|known| known.facts.name == kind.name) {
            known.zones.push(offering.zone.to_string());
        } else if candidates.len() < MOST_TYPES {
            candidates.extend(image_for(images, &kind.labels).map(|image| Candidate {
                facts: Arc::clone(&kind.facts),
                image: image.id.clone(),
                max_pods: kind.capacity.get(Resources::PODS),
                computed: kind.computed.clone(),
                zones: vec![offering.zone.to_string()],
            }));
        }
    }
    candidates
}

fn market(offering: &Offering, overlaid: bool) -> Market {
    match (offering.reservation.as_deref(), offering.capacity_type) {
        (Some(block), _) if block.kind == ReservationType::CapacityBlock => Market::CapacityBlock(block.id.clone()),
        (Some(lent), _) if lent.interruptible => Market::InterruptibleReservation(lent.id.clone()),
        (Some(reservation), _) => Market::Reservation(reservation.id.clone()),
        (None, CapacityType::Spot) if overlaid => Market::SpotByPriority,
        (None, CapacityType::Spot) => Market::Spot,
        (None, _) => Market::OnDemand,
    }
}

pub(crate) fn unregistered() -> Taint {
    Taint::new(keys::UNREGISTERED_TAINT, "", Effect::NoExecute)
}

/// The kubelet refuses two taints of one key and effect.
fn taints(claim: &NodeClaim) -> Vec<Taint> {
    let mut taints = vec![unregistered()];
    for taint in claim.taints.iter().chain(&claim.startup_taints) {
        if !taints.iter().any(|known| known.is_same_as(taint)) {
            taints.push(taint.clone());
        }
    }
    taints
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenon_catalog::Catalog;
    use tenon_model::Price;

    use super::*;

    fn choose(
        catalog: &Catalog,
        requirements: &[(&str, &[&str])],
        requests: Value,
    ) -> Result<LaunchSpec, NothingToLaunch> {
        let reservation = json!({
            "id": "cr-1", "availabilityZone": "b", "instanceType": "p5e.48xlarge", "ownerID": "1",
            "instanceMatchCriteria": "targeted", "reservationType": "capacity-block",
        });
        let class = json!({
            "metadata": {"name": "default"},
            "spec": {"subnetSelectorTerms": [], "securityGroupSelectorTerms": [], "amiSelectorTerms": []},
            "status": {
                "subnets": [{"id": "subnet-a", "zone": "a"}, {"id": "subnet-b", "zone": "b"}],
                "amis": [{"id": "ami-1", "requirements": [{"key": keys::ARCH, "operator": "In", "values": ["amd64"]}]}],
                "capacityReservations": [reservation],
            },
        });
        let requirements: Vec<_> =
            requirements.iter().map(|(k, v)| json!({"key": k, "operator": "In", "values": v})).collect();
        let class_ref = json!({"group": "g", "kind": "k", "name": "default"});
        let spec =
            json!({"nodeClassRef": class_ref, "requirements": requirements, "resources": {"requests": requests}});
        let claim: tenon_api::NodeClaim =
            serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": spec})).unwrap();
        let class = Arc::new(serde_json::from_value(class).unwrap());
        LaunchSpec::new(&NodeClaim::try_from(&claim).unwrap(), &class, &ClassTypes::new(catalog, &class))
    }

    fn summary(spec: LaunchSpec) -> (Market, String) {
        let candidates: Vec<_> =
            spec.candidates.iter().map(|c| format!("{} {}", c.facts.name, c.zones.join(","))).collect();
        (spec.market, candidates.join("; "))
    }

    #[test]
    fn reserved_comes_before_spot_and_spot_before_on_demand_unless_it_is_dearer() {
        let types: &[(&str, &[&str])] = &[(keys::INSTANCE_TYPE, &["g5.xlarge", "g4dn.xlarge", "p5e.48xlarge"])];
        let spot = |a, b| {
            let zones = [("a".to_owned(), Price::from_dollars(a)), ("b".to_owned(), Price::from_dollars(b))];
            Catalog {
                spot_prices: Some(Arc::new([("g5.xlarge".to_owned(), zones.into())].into())),
                ..Catalog::builtin()
            }
        };
        let reserved = Catalog { free_slots: [("cr-1".to_owned(), 1)].into(), ..spot(0.4, 0.3) };
        for (catalog, market, candidates) in [
            (reserved, Market::CapacityBlock("cr-1".into()), "p5e.48xlarge b"),
            (spot(0.4, 0.3), Market::Spot, "g5.xlarge b,a"),
            (spot(0.4, 0.6), Market::Spot, "g5.xlarge a"),
            (spot(0.6, 0.6), Market::OnDemand, "g4dn.xlarge a,b; g5.xlarge a,b"),
        ] {
            assert_eq!(summary(choose(&catalog, types, json!({})).unwrap()), (market, candidates.to_owned()));
        }
    }

    #[test]
    fn a_claim_made_by_hand_gets_a_type_that_fits_its_requests() {
        let requirements: &[(&str, &[&str])] =
            &[(labels::FAMILY, &["g5"]), ("team", &["a"]), (labels::TENANCY, &["dedicated"])];
        let spec = choose(&Catalog::builtin(), requirements, json!({"nvidia.com/gpu": 2})).unwrap();
        assert_eq!((spec.candidates[0].facts.name.as_str(), spec.dedicated), ("g5.12xlarge", true));
        assert_eq!(
            choose(&Catalog::builtin(), requirements, json!({"nvidia.com/gpu": 9})),
            Err(NothingToLaunch::NoMatch)
        );
    }

    #[test]
    fn no_more_types_are_offered_than_a_fleet_takes_launch_templates() {
        let spec = choose(&Catalog::builtin(), &[(keys::CAPACITY_TYPE, &["on-demand"])], json!({}));
        assert_eq!(spec.unwrap().candidates.len(), 50);
    }

    #[test]
    fn a_partition_is_named_only_if_it_exists_and_the_choice_is_narrowed() {
        for (partitions, wanted, expected) in [
            (3, &["3", "2"][..], Ok(Some(2))),
            (2, &["1", "2"], Ok(None)),
            (3, &["4"], Err(NothingToLaunch::NoPartition(3))),
            (0, &["1"], Err(NothingToLaunch::NoPartition(0))),
        ] {
            let strategy = tenon_catalog::PlacementStrategy::Partition;
            let group = tenon_catalog::PlacementGroup { id: "pg-1".into(), strategy, partitions, zone: None };
            let catalog = Catalog { placement_groups: [("default".into(), group)].into(), ..Catalog::builtin() };
            let spec = choose(&catalog, &[(labels::PLACEMENT_GROUP_PARTITION, wanted)], json!({}));
            assert_eq!(spec.map(|spec| spec.partition), expected, "{wanted:?} of {partitions}");
        }
    }

    #[test]
    fn when_all_is_sold_out_the_refusal_says_what_is() {
        let catalog =
            Catalog { shortages: [Shortage::Addresses { subnet: "subnet-a".into() }].into(), ..Catalog::builtin() };
        let refusal = choose(&catalog, &[(keys::ZONE, &["a"])], json!({})).unwrap_err();
        assert_eq!(refusal.to_string(), "subnet-a has no free IP address");
    }
}
