//! The dry runs that decide whether a node class can launch.

use std::sync::Arc;

use tenon_api::{EC2NodeClass, keys};
use tenon_catalog::{InstanceType, labels};
use tenon_model::{Labelled, NodePool, Snapshot};

use crate::{
    Classes, CloudResult, LaunchSpec, Market,
    spec::{Needs, candidates, unregistered},
};

/// Types that any image of their architecture boots on.
const ORDINARY_TYPES: [&str; 2] = ["m5.large", "m6g.large"];
/// A class that fails tries them all each time, and EC2 allows two RunInstances calls a second.
const MOST_DRY_RUNS: usize = 6;

/// Launches to try a class with. An account may forbid some types or tenancies, so they follow the class's pools.
pub struct DryRuns(Vec<LaunchSpec>);

impl DryRuns {
    /// `types` are those of `class`. `None` if it can launch nothing.
    pub fn new(class: EC2NodeClass, types: &[InstanceType], snapshot: &Snapshot) -> Option<Self> {
        let class = Arc::new(class);
        let uses_class =
            |pool: &&Arc<NodePool>| pool.is_managed() && class.metadata.name.as_deref() == Some(pool.class_name());
        let pools = snapshot.node_pools.values().filter(uses_class).map(|pool| Needs::of_pool(pool));
        let mut specs: Vec<LaunchSpec> = Vec::new();
        for spec in pools.flat_map(|needs| launches(&class, types, &needs)) {
            if specs.len() < MOST_DRY_RUNS && !specs.contains(&spec) {
                specs.push(spec);
            }
        }
        if specs.is_empty() {
            specs = launches(&class, types, &Needs::default());
        }
        (!specs.is_empty()).then_some(Self(specs))
    }

    /// Succeeds once EC2 accepts one launch, so that a forbidden pool does not stop the others. Else the first refusal.
    pub async fn run(&self, cloud: &(impl Classes + ?Sized)) -> CloudResult<()> {
        let mut refusal = None;
        for spec in &self.0 {
            match cloud.validate(spec).await {
                Err(error) if !error.is_final() => return Err(error),
                Err(error) if !error.is_shortage() => refusal = refusal.or(Some(error)),
                _ => return Ok(()),
            }
        }
        refusal.map_or(Ok(()), Err)
    }
}

/// One launch of a type without an accelerator and one of a type with, as far as `needs` admits such types.
fn launches(class: &Arc<EC2NodeClass>, types: &[InstanceType], needs: &Needs) -> Vec<LaunchSpec> {
    // As long as a pool's name can be, since the name counts towards the size of the user data.
    let node_pool = format!("{:-<62}x", "validation");
    let launch = |accelerated: bool| {
        let offers = needs.offers(types.iter().filter(|kind| kind.facts.is_accelerated() == accelerated));
        let offer = offers.min_by_key(|(kind, offering)| {
            let is_unusual = !ORDINARY_TYPES.contains(&&*kind.name);
            (!offering.available, offering.reservation.is_some(), is_unusual, offering.price)
        })?;
        let labels = [(keys::NODE_POOL, node_pool.clone()), (keys::NODE_CLASS, class.metadata.name.clone()?)];
        Some(LaunchSpec {
            class: Arc::clone(class),
            labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            node_pool: node_pool.clone(),
            taints: vec![unregistered()],
            market: Market::OnDemand,
            candidates: candidates(class, &[offer]),
            efa: false,
            dedicated: needs.dedicated(),
            enclaves: false,
            placement_group: offer.0.labels.label(labels::PLACEMENT_GROUP_ID).map(str::to_owned),
            partition: None,
            context: class.spec.context.clone(),
        })
    };
    [false, true].into_iter().filter_map(launch).collect()
}
