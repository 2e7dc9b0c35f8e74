//! How many nodes each pool may lose now, and how many pods each PodDisruptionBudget.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::{
    keys,
    nodeclaim::{INITIALIZED, INSTANCE_TERMINATING},
    nodepool::Budget,
};
use tenon_model::{Machine, NodeClaim, NodePool, ObjectKey, Pod, Snapshot};

use super::{Protection, Reason};
use crate::wanted::is_leaving;

#[derive(Clone, Debug)]
pub struct Allowances<'a> {
    snapshot: &'a Snapshot,
    pools: BTreeMap<&'a str, Allowance>,
    /// By PodDisruptionBudget, its pods on nodes that are leaving. Its status does not count them until they are evicted.
    promised: BTreeMap<ObjectKey, i32>,
}

#[derive(Clone, Debug, Default)]
struct Allowance {
    /// The smallest active budget for each reason. A reason that none names is unlimited.
    caps: Vec<(Reason, usize)>,
    nodes: usize,
    leaving: usize,
    not_ready: usize,
}

impl Allowances<'_> {
    pub const REASONS: [Reason; 4] = [Reason::Empty, Reason::Underutilized, Reason::Drifted, Reason::Unhealthy];

    /// How many more nodes of a pool may go for a reason. `usize::MAX` stands for any number.
    pub fn left(&self, pool: &str, reason: Reason) -> usize {
        let Some(allowance) = self.pools.get(pool) else { return 0 };
        let cap = allowance.caps.iter().find(|(capped, _)| *capped == reason);
        // Or a node that is not ready would use up the budget for its own repair.
        let down = allowance.leaving + if reason == Reason::Unhealthy { 0 } else { allowance.not_ready };
        cap.map_or(usize::MAX, |(_, cap)| cap.saturating_sub(down))
    }

    /// Whether a budget allows nothing for now, however many nodes finish leaving.
    pub fn is_closed(&self, pool: &str, reason: Reason) -> bool {
        self.pools.get(pool).is_some_and(|allowance| allowance.caps.contains(&(reason, 0)))
    }

    /// Whether a pod's PodDisruptionBudget covers a pod on a node that is leaving.
    pub fn shares_a_budget_with_a_leaving_pod(&self, pod: &Pod) -> bool {
        self.snapshot.budgets_of(pod).any(|(key, _)| self.promised.contains_key(key))
    }

    /// Why a pod must wait for other nodes to go first: their pods take all that its PodDisruptionBudget allows.
    pub fn turn_taken(&self, pod: &Pod) -> Option<Protection> {
        self.snapshot.budgets_of(pod).filter(|_| !self.promised.is_empty()).find_map(|(key, budget)| {
            let is_spent = *self.promised.get(key)? >= budget.disruptions_allowed?;
            is_spent.then(|| Protection::Budget(key.name.clone()))
        })
    }

    /// Counts one more node of a pool as leaving, with its pods.
    pub fn spend<'p>(&mut self, pool: &str, pods: impl IntoIterator<Item = &'p Pod>) {
        self.pools.get_mut(pool).into_iter().for_each(|allowance| allowance.leaving += 1);
        self.promise(pods);
    }

    fn promise<'p>(&mut self, pods: impl IntoIterator<Item = &'p Pod>) {
        for pod in pods.into_iter().filter(|pod| !pod.is_finished() && !pod.belongs_to_node()) {
            for (key, _) in self.snapshot.budgets_of(pod) {
                *self.promised.entry(key.clone()).or_default() += 1;
            }
        }
    }
}

pub fn allowances(snapshot: &Snapshot, now: Timestamp) -> Allowances<'_> {
    of_machines(snapshot, &snapshot.machines(), now)
}

pub(super) fn of_machines<'a>(snapshot: &'a Snapshot, machines: &[Machine<'_>], now: Timestamp) -> Allowances<'a> {
    let mut pools: BTreeMap<_, _> =
        snapshot.node_pools.keys().map(|name| (name.as_str(), Allowance::default())).collect();
    let mut leaving = Vec::new();
    for machine in machines {
        let is_terminating = machine.claim.is_some_and(|claim| claim.is(INSTANCE_TERMINATING));
        let Some(node) = machine.node.filter(|_| !is_terminating) else { continue };
        let is_going = is_leaving(machine) || machine.claim.is_some_and(NodeClaim::is_being_disrupted);
        leaving.extend(is_going.then_some(node.name.as_str()));
        let is_starting = machine.claim.is_some_and(|c| c.condition(INITIALIZED).is_some_and(|c| !c.is_true()));
        if let Some(pool) = machine.label(keys::NODE_POOL).and_then(|pool| pools.get_mut(pool)).filter(|_| !is_starting)
        {
            pool.nodes += 1;
            pool.leaving += usize::from(is_going);
            pool.not_ready += usize::from(!is_going && node.condition("Ready").is_some() && !node.is_ready());
        }
    }
    for (allowance, pool) in pools.values_mut().zip(snapshot.node_pools.values()) {
        allowance.caps = caps(pool, allowance.nodes, now);
    }
    let mut allowances = Allowances { snapshot, pools, promised: BTreeMap::new() };
    if !snapshot.pod_budgets.is_empty() {
        allowances.promise(leaving.into_iter().flat_map(|node| snapshot.pods.on(node).all()).map(|pod| &**pod));
    }
    allowances
}

fn caps(pool: &NodePool, nodes: usize, now: Timestamp) -> Vec<(Reason, usize)> {
    let smallest = |reason| {
        let budgets = pool.object.spec.disruption.budgets.iter();
        let applying = budgets.filter(|budget| budget.reasons.is_empty() || budget.reasons.contains(&reason));
        Some((reason, applying.filter_map(|budget| cap(budget, nodes, now)).min()?))
    };
    Allowances::REASONS.into_iter().filter_map(smallest).collect()
}

/// What a budget allows, if it is active. One that cannot be read allows nothing.
fn cap(budget: &Budget, nodes: usize, now: Timestamp) -> Option<usize> {
    match is_active(budget, now) {
        None => Some(0),
        Some(false) => None,
        Some(true) => Some(match budget.nodes.strip_suffix('%') {
            Some(percent) => percent.parse().map_or(0, |percent| nodes.saturating_mul(percent).div_ceil(100)),
            None => budget.nodes.parse().unwrap_or(0),
        }),
    }
}

/// Whether its schedule, in UTC, fired within its duration before now.
fn is_active(budget: &Budget, now: Timestamp) -> Option<bool> {
    let Some(schedule) = &budget.schedule else { return Some(true) };
    let fields = match schedule.as_str() {
        "@annually" | "@yearly" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        fields => fields,
    };
    let cron = cronexpr::parse_crontab(&format!("{} UTC", fields.to_uppercase().replace('?', "*"))).ok()?;
    let window_start = now.checked_sub(budget.duration.as_ref()?.get()).ok()?;
    Some(cron.find_next(window_start).is_ok_and(|next| next.timestamp() <= now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheduled_budget_holds_for_its_duration() {
        let budget = |schedule: &str| Budget {
            nodes: "25%".to_owned(),
            schedule: Some(schedule.to_owned()),
            duration: Some("8h".parse().unwrap()),
            ..Budget::default()
        };
        for (schedule, now, allowed) in [
            ("0 9 * * mon-fri", "2026-03-02T09:00:00Z", Some(3)),
            ("0 9 * * mon-fri", "2026-03-02T16:59:59Z", Some(3)),
            ("0 9 * * mon-fri", "2026-03-02T17:00:01Z", None),
            ("0 9 * * mon-fri", "2026-03-01T12:00:00Z", None),
            ("@midnight", "2026-03-01T07:00:00Z", Some(3)),
            ("now and then", "2026-03-01T07:00:00Z", Some(0)),
        ] {
            assert_eq!(cap(&budget(schedule), 9, now.parse().unwrap()), allowed, "{schedule} at {now}");
        }
    }
}
