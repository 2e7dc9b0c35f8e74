//! Which programs will serve a new node's accelerators, and what is in doubt, for `tenon doctor`.

use std::collections::BTreeMap;

use itertools::Itertools;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::{Labelled, NodeClass, NodePool, Snapshot};

use super::doubt::Subject;
use super::family::{Family, Style};
use super::providers::Presence;
use super::survey::launch_labels;
use super::{Launch, Predictor};

/// Each text names the programs concerned, or says why they stay away.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Served(String),
    /// A device plugin and a DRA driver would each hand out the same devices.
    ServedTwice(String),
    Doubtful(String),
    /// The cluster shows no program for this hardware at all.
    Unseen(String),
    Unserved(String),
}

/// Why a pool would launch a single probe node for some pods, in the words of a plan's warning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolDoubt {
    pub pool: String,
    /// The instance families that it concerns.
    pub families: Vec<String>,
    /// None of the pool's accelerated types is free of it.
    pub is_whole_pool: bool,
    pub message: String,
    pub advice: &'static str,
}

/// The doubts about each pool's accelerated types. Those about EFA count only if a pod or the class asks for one.
pub fn doubts(snapshot: &Snapshot, catalog: &Catalog) -> Vec<PoolDoubt> {
    let (predictor, mut found) = (Predictor::new(snapshot, catalog), Vec::new());
    for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
        let Some(class) = snapshot.node_classes.get(pool.class_name()) else { continue };
        let wants_efa = predictor.asked().efa || !class.object.spec.network_interfaces.is_empty();
        let is_about_efa = |subject: &Subject| match subject {
            Subject::Driver(driver) => Family::of_driver(driver) == Some(Family::Efa),
            other => *other == Subject::Plugin(Family::Efa),
        };
        let (mut types, mut doubted) = (0, BTreeMap::<_, Vec<_>>::new());
        for instance_type in catalog.instance_types(&class.object).iter().filter(|it| it.facts.is_accelerated()) {
            let variants = launch_labels(pool, instance_type);
            types += usize::from(!variants.is_empty());
            // Where a node may be served in either style, the first stands for both.
            let setups =
                variants.iter().filter_map(|it| predictor.setups(pool, class, instance_type, it).into_iter().next());
            let own = setups.flat_map(|setup| setup.doubts).filter(|doubt| wants_efa || !is_about_efa(&doubt.subject));
            for doubt in own.map(|doubt| (doubt.message, doubt.advice)).unique() {
                doubted.entry(doubt).or_default().push(instance_type.facts.family().to_owned());
            }
        }
        found.extend(doubted.into_iter().map(|((message, advice), families)| PoolDoubt {
            pool: pool.name.clone(),
            is_whole_pool: families.len() == types,
            families: families.into_iter().dedup().collect(),
            message,
            advice,
        }));
    }
    found
}

impl Predictor<'_> {
    /// One verdict for each kind of accelerator that the node has.
    pub fn services(
        &self,
        pool: &NodePool,
        class: &NodeClass,
        instance_type: &InstanceType,
        labels: &dyn Labelled,
    ) -> Vec<Service> {
        let supplies = self.taught(Launch { pool, class: &class.object, instance_type, labels }).families.into_iter();
        let accelerators = supplies.filter(|supply| !matches!(supply.family, Family::Efa | Family::ComputeDomain));
        let verdicts = accelerators.map(|supply| {
            let (plugin, driver) = (supply.family.program(Style::Plugin), supply.family.program(Style::Dra));
            match (supply.plugin, supply.dra) {
                (Presence::Runs, Presence::Runs) => Service::ServedTwice(format!("{plugin} and {driver}")),
                (Presence::Runs, _) => Service::Served(plugin),
                (_, Presence::Runs) => Service::Served(driver),
                (Presence::Doubtful(cause), _) | (_, Presence::Doubtful(cause)) => Service::Doubtful(cause),
                (Presence::Off(one), Presence::Off(other)) if one == other => Service::Unserved(one),
                (Presence::Off(one), Presence::Off(other)) => Service::Unserved(format!("{one}, and {other}")),
                (Presence::Assumed, _) | (_, Presence::Assumed) => Service::Unseen(format!("{plugin} or {driver}")),
            }
        });
        verdicts.collect()
    }
}
