//! Which programs will serve a new node's accelerators, for `tenon doctor`.

use tenon_catalog::InstanceType;
use tenon_model::{Labelled, NodeClass, NodePool};

use super::family::{Family, Style};
use super::providers::Presence;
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
