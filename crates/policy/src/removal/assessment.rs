//! What the judge would make of a cluster that no controller is watching, for the commands that only look.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tenon_catalog::Catalog;
use tenon_model::{NodeClaim, Price, Snapshot};
use tenon_planner::{
    Options,
    disruption::{self as planner, Decision, Reason, Stay, Terms, allowances},
};

use super::{
    Cause,
    activity::Activity,
    drift::Attachments,
    judge::{Ruling, judge},
    moves::planner_settings,
    review::{Inputs, review},
};
use crate::{Settings, cost};

pub struct Assessment<'a> {
    /// By NodeClaim, for those that something wants gone.
    pub rulings: BTreeMap<String, Ruling>,
    /// By NodeClaim: the reason and the message of its drift.
    pub drift: BTreeMap<String, (String, String)>,
    /// The cluster, with the drift written on its NodeClaims as the controller would.
    marked: Snapshot,
    replacements: BTreeMap<String, Terms>,
    catalog: &'a Catalog,
    settings: &'a Settings,
    now: Timestamp,
}

/// What it takes to replace all drifted nodes.
pub struct Rollout {
    /// By NodeClaim: what would keep it from being replaced.
    pub held_by: BTreeMap<String, String>,
    /// Of all the pools' nodes.
    pub price_before: Price,
    pub price_after: Price,
}

impl<'a> Assessment<'a> {
    /// `instance_of` may know nothing, and then the stored word on subnets, groups and reservations stands.
    pub fn of(
        snapshot: &Snapshot,
        catalog: &'a Catalog,
        settings: &'a Settings,
        instance_of: &dyn Fn(&NodeClaim) -> Option<Arc<Attachments>>,
        now: Timestamp,
    ) -> Self {
        let gates = settings.feature_gates;
        let inputs = Inputs { snapshot, catalog, instance_of, gates, now };
        let judgement = judge(snapshot, review(&inputs, &mut Activity::default()), gates);
        let (mut marked, mut drift, mut rulings) = (snapshot.clone(), BTreeMap::new(), BTreeMap::new());
        for case in &judgement.cases {
            let (claim, marks) = (case.review.claim, &case.review.marks);
            if !case.review.is_settled() {
                let mut object = claim.to_api();
                marks.write(&mut object, now);
                marked
                    .node_claims
                    .extend(NodeClaim::try_from(&object).ok().map(|it| (claim.name.clone(), Arc::new(it))));
            }
            drift.extend(marks.drift.clone().map(|drift| (claim.name.clone(), drift)));
            rulings.extend(case.ruling.clone().map(|ruling| (claim.name.clone(), ruling)));
        }
        Self { rulings, drift, marked, replacements: judgement.replacements(), catalog, settings, now }
    }

    /// The moves that would begin now, and why the other nodes stay.
    pub fn search(&self, options: &Options) -> Decision {
        self.search_on(options, self.replacements.clone())
    }

    fn search_on(&self, options: &Options, replace: BTreeMap<String, Terms>) -> Decision {
        let settings = planner::Settings { replace, ..planner_settings(self.settings, self.now) };
        planner::decide(&self.marked, self.catalog, options, &settings)
    }

    pub fn rollout(&self, options: &Options) -> Rollout {
        let at_once = self.drift.keys().map(|name| (name.clone(), Terms { budget: None, is_overdue: true }));
        let decision =
            if self.drift.is_empty() { Decision::default() } else { self.search_on(options, at_once.collect()) };
        let allowances = allowances(&self.marked, self.now);
        let held_by = |name: &String| {
            let pool = self.marked.node_claims.get(name)?.pool_name()?;
            match (self.rulings.get(name), decision.stays.get(name)) {
                (Some(Ruling::Stay(_, obstacle)), _) => Some(obstacle.to_string()),
                (Some(Ruling::Wait { pod, protection, .. }), _) => Some(format!("pod {} {protection}", pod.key)),
                (_, Some(stay @ Stay::Stranded { .. })) => Some(stay.to_string()),
                (Some(ruling), _)
                    if ruling.wish().cause == Cause::Drift && allowances.is_closed(pool, Reason::Drifted) =>
                {
                    Some(Stay::Budget(Reason::Drifted).to_string())
                }
                _ => None,
            }
        };
        let price_before: Price = self
            .marked
            .machines()
            .iter()
            .filter(|it| it.claim.is_some())
            .map(|it| cost::price_of(it, self.catalog))
            .sum();
        // A node that is ended first gets a successor like itself.
        let replaced = decision.moves.iter().filter(|made| made.reason == Reason::Drifted && !made.terminate_first);
        let (removed, added): (Vec<_>, Vec<_>) = replaced.map(|made| (made.price_before, made.price_after())).unzip();
        Rollout {
            held_by: self.drift.keys().filter_map(|name| Some((name.clone(), held_by(name)?))).collect(),
            price_before,
            price_after: (price_before + added.into_iter().sum()).saturating_sub(removed.into_iter().sum()),
        }
    }
}
