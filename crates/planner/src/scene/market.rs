//! Everything that the pools could launch.

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use itertools::izip;
use rustc_hash::FxHashMap;
use tenon_api::{self as api, Conditions, condition::READY, keys, nodepool::VALIDATION_SUCCEEDED};
use tenon_catalog::{
    ClassTypes, InstanceType, Offering,
    labels::{TENANCY, is_decided_by_offering},
};
use tenon_model::{
    CapacityType, Labelled, Labels, NodeClass, NodePool, ObjectRef, Over, Price, Requirement, Requirements, Resources,
    Snapshot, canonical_key,
};

use super::{
    flavors::{self, Mentions},
    overlays::Overlays,
};
use crate::{
    Options,
    predict::{Predictor, SAME_IN_ZONE, Setup, placement_of},
};

pub(crate) struct Market<'a> {
    /// Heaviest first.
    pub pools: Vec<Rc<Pool<'a>>>,
    /// By pool weight, then by price.
    pub offers: Vec<Offer<'a>>,
    /// The pools that offer nothing because something is wrong with them, and what.
    pub broken: Vec<(&'a str, String)>,
}

pub(crate) struct Pool<'a> {
    pub index: usize,
    pub spec: &'a NodePool,
    /// For its NodeClaims' [`crate::predict::LAUNCHED_WITH`].
    pub launch_stamp: Option<String>,
    /// By name, the DeviceProfiles that its nodes contradict, and how.
    pub contradictions: BTreeMap<String, String>,
}

/// One instance type, with one way of serving its devices. Most pools would set a type up alike, and share it.
pub(crate) struct Build {
    pub instance_type: Rc<InstanceType>,
    pub setup: Setup,
    pub allocatable: Resources,
    /// For each of the type's offerings, the unpriced ones last: its place in [`Builds::ways`].
    ways: Vec<usize>,
}

/// How one pool buys a node of any type.
pub(crate) struct Purchase<'a> {
    pub pool: Rc<Pool<'a>>,
    /// The pool's labels, and a value for each custom one.
    pub flavor: Rc<Labels>,
    /// The zone, the capacity type and the reservation.
    labels: Labels,
}

/// A build, bought in one way. There can be millions, so each owns nothing.
pub(crate) struct Offer<'a> {
    pub build: Rc<Build>,
    pub purchase: Rc<Purchase<'a>>,
    /// The position among the type's offerings, the unpriced ones last.
    offering: u32,
    pub price: Price,
    pub price_overlaid: bool,
}

impl<'a> Offer<'a> {
    pub(crate) fn pool(&self) -> &'a NodePool {
        self.purchase.pool.spec
    }

    pub(crate) fn instance_type(&self) -> &InstanceType {
        &self.build.instance_type
    }

    pub(crate) fn offering(&self) -> &Offering {
        let InstanceType { offerings, unpriced, .. } = self.instance_type();
        let position = self.offering as usize;
        offerings.get(position).unwrap_or_else(|| &unpriced[position - offerings.len()])
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        match key {
            keys::REGISTERED | keys::INITIALIZED => Some("true"),
            _ => self.own_label(key).or_else(|| self.own_label(canonical_key(key))),
        }
    }

    /// Joining the layers for each of thousands of offers would take longer than a small plan does.
    fn own_label(&self, key: &str) -> Option<&str> {
        let (Build { instance_type, setup, .. }, Purchase { flavor, labels, .. }) = (&*self.build, &*self.purchase);
        let layers: [&dyn Labelled; 4] = [labels, flavor, &instance_type.labels, &setup.late_labels];
        let value = layers.into_iter().find_map(|labels| labels.label(key))?;
        if value == SAME_IN_ZONE { placement_of(labels) } else { Some(value) }
    }

    pub(crate) fn labels(&self) -> Labels {
        let (Build { instance_type, setup, .. }, Purchase { flavor, labels, .. }) = (&*self.build, &*self.purchase);
        let weakest_first = [&setup.late_labels, &instance_type.labels.to_map(), flavor, labels];
        weakest_first.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// What the packer minimizes. The small terms make it prefer fewer nodes, and the smaller of two reserved ones.
    pub(crate) fn cost(&self) -> f64 {
        let reserved = self.offering().capacity_type == CapacityType::Reserved;
        self.price.dollars() + 1e-7 + if reserved { 1e-6 * f64::from(self.instance_type().facts.vcpus) } else { 0.0 }
    }
}

impl Labelled for Offer<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        Offer::label(self, key)
    }
}

/// The instance types of each class, by its name.
pub(super) type Types<'a> = BTreeMap<&'a str, ClassTypes<'a>>;

impl<'a> Market<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        options: &Options,
        types: &Types<'_>,
        predictor: &Predictor<'a>,
        mentions: &Mentions,
    ) -> Self {
        let mut specs: Vec<&NodePool> = snapshot.node_pools.values().map(|pool| &**pool).collect();
        specs.retain(|pool| options.launch && pool.is_managed() && !pool.is_static() && !pool.is_deleting());
        specs.sort_by_key(|&pool| Reverse((pool.weight, &pool.name)));

        let overlays = Overlays::new(snapshot, options);
        let mut market = Self { pools: Vec::new(), offers: Vec::new(), broken: Vec::new() };
        let mut builds = Builds::default();
        for spec in specs {
            let pool = Rc::new(Pool {
                index: market.pools.len(),
                spec,
                launch_stamp: snapshot.node_classes.get(spec.class_name()).map(|it| predictor.launch_stamp(&it.object)),
                contradictions: predictor.contradictions(spec),
            });
            let offers = usable_class(snapshot, options, spec).and_then(|class| {
                let shelf = Shelf::new(&pool, class, predictor, &overlays, &mut builds);
                shelf.stock(&types[&*class.name], mentions)
            });
            match offers {
                Ok(offers) => {
                    market.offers.extend(offers);
                    market.pools.push(pool);
                }
                Err(cause) => market.broken.push((&spec.name, cause)),
            }
        }
        // Stable, so that ties go by pool, type, setup and zone.
        market.offers.sort_by_cached_key(|offer| {
            (Reverse(offer.pool().weight), offer.cost().to_bits(), offer.offering().capacity_type)
        });
        market
    }
}

/// A live class must have been found ready. One from a manifest has no status, and is taken at its word.
fn usable_class<'a>(snapshot: &'a Snapshot, options: &Options, pool: &NodePool) -> Result<&'a NodeClass, String> {
    let name = pool.class_name();
    if let Some(fault) = pool.object.condition(VALIDATION_SUCCEEDED).filter(|c| c.status == api::ConditionStatus::False)
    {
        return Err(format!("it is not valid: {}", fault.message));
    }
    let Some(class) = snapshot.node_classes.get(name) else {
        return Err(match snapshot.unusable.get(&ObjectRef::cluster(keys::NODE_CLASS_KIND, name)) {
            Some(fault) => format!("its EC2NodeClass {name} cannot be used: {fault}"),
            None => format!("its EC2NodeClass {name} does not exist"),
        });
    };
    if class.object.metadata.deletion_timestamp.is_some() {
        return Err(format!("its EC2NodeClass {name} is being deleted"));
    }
    let no_conditions = Vec::new();
    let conditions = class.object.status.as_ref().map_or(&no_conditions, |status| &status.conditions);
    if conditions.find(READY).map_or(!options.only_unschedulable, api::Condition::is_true) {
        return Ok(class);
    }
    let cause = conditions.iter().find(|c| c.type_ != READY && c.status == api::ConditionStatus::False);
    let cause = cause.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
    Err(format!("its EC2NodeClass {name} is not ready{cause}"))
}

/// What the pools share.
#[derive(Default)]
struct Builds {
    /// The last that was made for the first, second and further setup of each type.
    last: FxHashMap<(*const InstanceType, usize), Rc<Build>>,
    /// One offering for each zone, capacity type and reservation.
    ways: Vec<Offering>,
}

impl Builds {
    fn of(&mut self, instance_type: &Rc<InstanceType>, nth: usize, setup: Setup) -> Rc<Build> {
        let key = (Rc::as_ptr(instance_type), nth);
        if let Some(same) = self.last.get(&key).filter(|last| last.setup == setup) {
            return Rc::clone(same);
        }
        let mut allocatable = instance_type.allocatable.clone();
        allocatable.override_with(&setup.resources);
        let ways = instance_type.all_offerings().map(|it| self.way_of(it)).collect();
        let build = Rc::new(Build { instance_type: Rc::clone(instance_type), setup, allocatable, ways });
        self.last.insert(key, Rc::clone(&build));
        build
    }

    fn way_of(&mut self, offering: &Offering) -> usize {
        let same = |known: &Offering| {
            known.capacity_type == offering.capacity_type
                && known.zone == offering.zone
                && known.reservation == offering.reservation
        };
        self.ways.iter().position(same).unwrap_or_else(|| {
            self.ways.push(offering.clone());
            self.ways.len() - 1
        })
    }
}

/// Makes the offers of one pool.
struct Shelf<'a, 'b> {
    pool: &'b Rc<Pool<'a>>,
    class: &'a NodeClass,
    predictor: &'b Predictor<'a>,
    overlays: &'b Overlays<'b>,
    builds: &'b mut Builds,
    /// The pool's requirements and labels, as far as the type or the offering decides them.
    on_type: Requirements,
    on_offering: Requirements,
    /// For the current flavor, by way of buying. `None` where the pool does not allow it.
    purchases: Vec<Option<Rc<Purchase<'a>>>>,
}

impl<'a, 'b> Shelf<'a, 'b> {
    fn new(
        pool: &'b Rc<Pool<'a>>,
        class: &'a NodeClass,
        predictor: &'b Predictor<'a>,
        overlays: &'b Overlays<'b>,
        builds: &'b mut Builds,
    ) -> Self {
        let labels = pool.spec.labels.iter().map(|(key, value)| Requirement::equals(canonical_key(key), value));
        let decided = pool.spec.requirements.iter().cloned().chain(labels).filter(|r| is_decided_by_offering(&r.key));
        let (on_offering, on_type) = decided.partition(|requirement| is_of_offering(&requirement.key));
        let (on_type, on_offering) = (Requirements(on_type), Requirements(on_offering));
        Self { pool, class, predictor, overlays, builds, on_type, on_offering, purchases: Vec::new() }
    }

    fn allowed(&self, types: &ClassTypes<'_>) -> Result<Vec<Rc<InstanceType>>, String> {
        let mut allowed = types.meeting(&self.on_type);
        allowed.retain(|instance_type| self.on_type.matches(&instance_type.labels));
        if !allowed.is_empty() {
            return Ok(allowed);
        }
        let mut left = types.meeting(&Requirements::default());
        let takes_the_last = |requirement: &&Requirement| {
            left.extract_if(.., |instance_type| !requirement.matches(&instance_type.labels)).count() > 0
                && left.is_empty()
        };
        Err(match self.on_type.iter().find(takes_the_last) {
            Some(requirement) => format!("no instance type meets {requirement} together with its other requirements"),
            None => format!("its EC2NodeClass {} can launch no instance type", self.class.name),
        })
    }

    fn stock(mut self, types: &ClassTypes<'_>, mentions: &Mentions) -> Result<Vec<Offer<'a>>, String> {
        let allowed = self.allowed(types)?;
        let mut offers = Vec::new();
        for flavor in flavors::of(self.pool.spec, mentions)? {
            self.purchases.clear();
            allowed.iter().for_each(|instance_type| self.stock_type(&flavor, instance_type, &mut offers));
        }
        if !offers.is_empty() {
            return Ok(offers);
        }
        let mut offerings = allowed.iter().flat_map(|known| known.all_offerings());
        Err(match allowed.first() {
            Some(first) if offerings.any(|offering| self.on_offering.matches(&offering.labels())) => {
                format!("no type that it allows, such as {}, has a known price; a NodeOverlay can give one", first.name)
            }
            _ => {
                let wanted: Vec<_> = self.on_offering.iter().map(ToString::to_string).collect();
                format!("none of its instance types is offered with {}", wanted.join(" and "))
            }
        })
    }

    fn stock_type(&mut self, flavor: &Rc<Labels>, instance_type: &Rc<InstanceType>, offers: &mut Vec<Offer<'a>>) {
        let labels = Over(flavor, &instance_type.labels);
        let dedicated = flavor.label(TENANCY) == Some("dedicated");
        for (nth, setup) in
            self.predictor.setups(self.pool.spec, self.class, instance_type, &labels).into_iter().enumerate()
        {
            let build = self.builds.of(instance_type, nth, setup);
            self.allow_new_ways(flavor);
            for (offering, &way, position) in izip!(instance_type.all_offerings(), &build.ways, 0..) {
                let Some(purchase) = self.purchases[way].clone().filter(|_| offering.serves_tenancy(dedicated)) else {
                    continue;
                };
                let (build, price) = (Rc::clone(&build), offering.price);
                let mut offer = Offer { build, purchase, offering: position, price, price_overlaid: false };
                let listed = ((position as usize) < instance_type.offerings.len()).then_some(price);
                let overlaid = self.overlays.price(|key| offer.label(key), offering.capacity_type, listed);
                if let Some(price) = overlaid.or(listed) {
                    (offer.price, offer.price_overlaid) = (price, overlaid.is_some());
                    offers.push(offer);
                }
            }
        }
    }

    fn allow_new_ways(&mut self, flavor: &Rc<Labels>) {
        for labels in self.builds.ways[self.purchases.len()..].iter().map(Offering::labels) {
            let is_allowed = self.on_offering.matches(&labels);
            let purchase = || Rc::new(Purchase { pool: Rc::clone(self.pool), flavor: Rc::clone(flavor), labels });
            self.purchases.push(is_allowed.then(purchase));
        }
    }
}

/// Whether a label differs between the offerings of one type.
fn is_of_offering(key: &str) -> bool {
    [keys::ZONE, keys::CAPACITY_TYPE, tenon_catalog::labels::ZONE_ID].contains(&key)
        || key.starts_with("karpenter.k8s.aws/capacity-reservation-")
}
