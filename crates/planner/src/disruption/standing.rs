//! The plans that still stand. Nodes turn out a few percent larger than predicted, so any plan can be bettered by that much
//! once they run, and that is no reason to evict the pods of a workload that has not changed.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tenon_model::Price;

use super::trial::{Success, Target};
use crate::{Purpose, scene::Scene};

/// Of the price of all the nodes that a move removes or sends pods to.
const LEAST_SAVING: f64 = 0.05;

/// By site, when the host was planned, if no pod has come to the nodes of that plan or left them since.
pub(super) struct StandingPlans(FxHashMap<usize, Timestamp>);

impl StandingPlans {
    pub(super) fn of(scene: &Scene<'_>) -> Self {
        let mut plans = BTreeMap::<Timestamp, (Vec<usize>, usize)>::new();
        for site in scene.sites.host_sites() {
            if let Some(purpose) = scene.sites.host(site).machine.claim.and_then(Purpose::of) {
                let (sites, pods) = plans.entry(purpose.planned).or_default();
                sites.push(site);
                *pods = pods.saturating_add(purpose.pods);
            }
        }
        // kube-scheduler may have put a pod on another node of the plan, so only all of them together tell.
        plans.retain(|planned, (sites, count)| {
            let pods = || sites.iter().flat_map(|&site| scene.sites.host(site).work());
            pods().all(|pod| pod.created <= Some(*planned)) && pods().count() >= *count
        });
        Self(plans.iter().flat_map(|(planned, (sites, _))| sites.iter().map(|&site| (site, *planned))).collect())
    }

    /// Whether a move only shuffles the pods of one such plan, for too little.
    pub(super) fn rule_out(&self, scene: &Scene<'_>, targets: &[&Target<'_>], success: &Success) -> bool {
        let receivers = success.receivers.iter().map(|(site, _)| *site);
        let sites = targets.iter().map(|target| target.site).chain(receivers).unique().collect_vec();
        let price: Price = sites.iter().map(|&site| scene.sites.host(site).price).sum();
        let is_one_plan = matches!(sites.iter().map(|site| self.0.get(site)).all_equal_value(), Ok(Some(_)));
        is_one_plan && success.made.saving() < price.times(LEAST_SAVING)
    }
}
