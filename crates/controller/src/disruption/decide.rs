//! From the planner's answers to moves that are ready to be carried out. Pure.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_catalog::Catalog;
use tenon_model::{Effect, NodeClaim, ObjectKey, Pod, Snapshot, Taint};
use tenon_planner::{
    NewNode, Options,
    disruption::{self as planner, Decision, Reason, why_pod_stays},
};
use tenon_policy::Settings;
use tenon_policy::purpose::{Opening, Purpose};

use super::record::{Cause, Record};
use crate::{
    Ids,
    brake::{self, Brake},
    lifecycle::is_work,
    provision,
};

pub(super) struct Move {
    pub(super) record: Record,
    /// Each with the marks of its pods.
    pub(super) members: Vec<(Arc<NodeClaim>, BTreeSet<u32>)>,
    pub(super) launch: Vec<api::NodeClaim>,
    /// Its launches draw on a pool's limits or on a reservation.
    is_rationed: bool,
}

impl Move {
    /// Whether the cluster has changed in a way that reading the pods again would not show.
    pub(super) fn is_outdated(&self, basis: &Snapshot, current: &Snapshot) -> bool {
        let is_gone = |name| current.node_claims.get(name).is_none_or(|claim| claim.deletion().is_some());
        let is_rival = |claim: &Arc<NodeClaim>| !basis.node_claims.contains_key(&claim.name);
        self.record.members.iter().any(is_gone) || (self.is_rationed && current.node_claims.values().any(is_rival))
    }
}

pub(super) struct Decider<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    settings: &'a Settings,
    ids: &'a Ids,
    options: Options,
    pods: OnceCell<HashMap<&'a str, Vec<&'a Pod>>>,
    brakes: BTreeMap<String, Brake>,
    launches: usize,
    now: Timestamp,
}

impl<'a> Decider<'a> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        catalog: &'a Catalog,
        settings: &'a Settings,
        ids: &'a Ids,
        serves_dra: bool,
        now: Timestamp,
    ) -> Self {
        let options = provision::options(snapshot, settings, serves_dra, now);
        Self {
            snapshot,
            catalog,
            settings,
            ids,
            options,
            pods: OnceCell::new(),
            brakes: brake::all(snapshot, settings.launch_backoff, now),
            launches: 0,
            now,
        }
    }

    /// The planner's decision, with its moves taken out and made ready. `kept` names the NodeClaims to leave alone.
    pub(super) fn voluntary(&mut self, kept: BTreeMap<String, String>) -> (Decision, Vec<Move>) {
        let settings = planner::Settings { kept, ..planner_settings(self.settings, self.now) };
        let mut decision = planner::decide(self.snapshot, self.catalog, &self.options, &settings);
        let destinations = decision.moves.iter().map(|chosen| chosen.launch.len() + chosen.onto.len()).sum();
        let mut moves = Vec::new();
        for chosen in std::mem::take(&mut decision.moves) {
            // Where the replacement needs the old node's place, the provisioner launches it once that is free.
            let launch = if chosen.terminate_first { &[] } else { chosen.launch.as_slice() };
            // Every member's record names all the others, and empty nodes have no need of each other.
            let size = if chosen.reason == Reason::Empty { 1 } else { chosen.remove.len().max(1) };
            for names in chosen.remove.chunks(size) {
                moves.extend(self.prepare(chosen.reason.into(), names.to_vec(), launch, destinations).map(
                    |mut ready| {
                        ready.record.targets = chosen.onto.iter().map(|placement| placement.name.clone()).collect();
                        ready.record.overdue = chosen.overdue;
                        ready
                    },
                ));
            }
        }
        (decision, moves)
    }

    /// Why a pool can launch nothing, as a clause about it.
    pub(super) fn stopped_pools(&self) -> BTreeMap<String, String> {
        let stopped = self.options.throttles.iter().filter(|(_, throttle)| throttle.max_nodes == Some(0));
        stopped.map(|(pool, throttle)| (pool.clone(), throttle.cause.clone())).collect()
    }

    /// The move that finds room for the pods of a node that must go in any case. `None` if it would launch nothing.
    pub(super) fn retirement(&mut self, claim: &NodeClaim) -> Option<Move> {
        let node = claim.node_name()?;
        let mut closed = self.snapshot.clone();
        Arc::make_mut(closed.nodes.get_mut(node)?).taints.push(Taint::new(
            keys::DISRUPTED_TAINT,
            "",
            Effect::NoSchedule,
        ));
        let is_displaced =
            |pod: &ObjectKey| closed.pods.get(pod).is_some_and(|pod| pod.node_name.as_deref() == Some(node));
        let mut launch = tenon_planner::plan(&closed, self.catalog, &self.options).nodes;
        launch.retain(|new| new.pods.iter().any(is_displaced));
        if launch.is_empty() {
            None
        } else {
            self.prepare(Cause::Retired, vec![claim.name.clone()], &launch, launch.len())
        }
    }

    /// `None` if a brake holds its launches back. A move is never split, so only its first node can be refused.
    /// `destinations` counts the nodes between which evicted pods could go astray.
    fn prepare(&mut self, cause: Cause, names: Vec<String>, nodes: &[NewNode], destinations: usize) -> Option<Move> {
        let opening = if destinations > 1 { Opening::Handover } else { Opening::Free };
        let mut launch = Vec::new();
        for node in nodes {
            let purpose = Purpose {
                opening,
                rank: self.launches,
                ..provision::purpose(self.snapshot, self.catalog, node, self.now)
            };
            self.launches += 1;
            let admitted = self.brakes.get_mut(&node.pool)?.admit(&purpose, self.settings.unproven_price_limit);
            if admitted.is_err() && launch.is_empty() {
                return None;
            }
            launch.push(provision::claim_for(self.snapshot, node, &purpose, self.ids.number())?);
        }
        let member = |name: &String| {
            let claim = self.snapshot.node_claims.get(name)?;
            let pods = self
                .pods
                .get_or_init(|| self.snapshot.pods_by_node())
                .get(claim.node_name()?)
                .into_iter()
                .flatten()
                .filter(|pod| is_work(pod));
            Some((Arc::clone(claim), pods.map(|pod| Record::mark(pod)).collect()))
        };
        let members = names.iter().map(member).collect::<Option<_>>()?;
        let has_limits =
            |node: &NewNode| self.snapshot.node_pools.get(&node.pool).is_some_and(|pool| !pool.limits.is_empty());
        let record = Record {
            version: Record::VERSION,
            id: names.first()?.clone() + &format!("-{}", self.now.as_millisecond()),
            cause,
            started: self.now,
            members: names,
            replacements: launch.iter().map(ResourceExt::name_any).collect(),
            targets: Vec::new(),
            overdue: false,
            pods: BTreeSet::new(),
        };
        let is_rationed = nodes.iter().any(|node| has_limits(node) || node.choice.reservation.is_some());
        Some(Move { record, members, launch, is_rationed })
    }
}

/// How the controller's settings bear on the planner's choice of moves.
pub fn planner_settings(settings: &Settings, now: Timestamp) -> planner::Settings {
    planner::Settings {
        settle_time: settings.consolidation_settle_time,
        adoption_grace: settings.adoption_grace_period,
        least_saving: settings.consolidation_min_saving,
        spot_to_spot: settings.feature_gates.spot_to_spot_consolidation,
        spot_diversity: settings.spot_to_spot_min_types,
        ..planner::Settings::at(now)
    }
}

/// Why a node that a move has closed must stay after all.
pub(super) fn objection(
    snapshot: &Snapshot,
    claim: &NodeClaim,
    pods: &[Arc<Pod>],
    record: &Record,
    now: Timestamp,
) -> Option<String> {
    if record.cause == Cause::Retired {
        return None;
    }
    let node = snapshot.nodes.get(claim.node_name()?)?;
    if node.annotations.get(keys::DO_NOT_DISRUPT).is_some_and(|value| value == "true") {
        return Some(format!("Node {} has the annotation {}", node.name, keys::DO_NOT_DISRUPT));
    }
    let pool = snapshot.node_pools.get(claim.pool_name()?).filter(|_| !record.overdue)?;
    pods.iter().find_map(|pod| Some(format!("pod {} {}", pod.key, why_pod_stays(snapshot, Some(pool), pod, now)?)))
}
