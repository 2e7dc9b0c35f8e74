//! How many nodes each pool may lose now.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::{
    keys,
    nodeclaim::{DISRUPTION_REASON, INITIALIZED, INSTANCE_TERMINATING},
    nodepool::Budget,
};
use tenon_model::{Machine, NodePool, Snapshot};

use super::Reason;
use crate::wanted::is_leaving;

#[derive(Clone, Debug, Default)]
pub struct Allowances(BTreeMap<String, Allowance>);

#[derive(Clone, Debug)]
struct Allowance {
    /// The smallest active budget for each reason. A reason that none names is unlimited.
    caps: Vec<(Reason, usize)>,
    /// Nodes that are on their way out or not ready, which use up every budget.
    down: usize,
}

impl Allowances {
    /// How many more nodes of a pool may go for a reason. `usize::MAX` stands for any number.
    pub fn left(&self, pool: &str, reason: Reason) -> usize {
        let Some(allowance) = self.0.get(pool) else { return 0 };
        let cap = allowance.caps.iter().find(|(capped, _)| *capped == reason);
        cap.map_or(usize::MAX, |(_, cap)| cap.saturating_sub(allowance.down))
    }

    pub(super) fn spend(&mut self, pool: &str) {
        self.0.get_mut(pool).into_iter().for_each(|allowance| allowance.down += 1);
    }
}

pub fn allowances(snapshot: &Snapshot, now: Timestamp) -> Allowances {
    of_machines(snapshot, &snapshot.machines(), now)
}

pub(super) fn of_machines(snapshot: &Snapshot, machines: &[Machine<'_>], now: Timestamp) -> Allowances {
    let mut counts = BTreeMap::<&str, (usize, usize)>::new();
    for machine in machines {
        let is = |condition| machine.claim.is_some_and(|claim| claim.is(condition));
        let is_starting = machine.claim.is_some_and(|c| c.condition(INITIALIZED).is_some_and(|c| !c.is_true()));
        let (Some(pool), Some(node)) = (machine.label(keys::NODE_POOL), machine.node) else { continue };
        if !is_starting && !is(INSTANCE_TERMINATING) {
            let is_sick = node.condition("Ready").is_some() && !node.is_ready();
            let (nodes, down) = counts.entry(pool).or_default();
            *nodes += 1;
            *down += usize::from(is_sick || is_leaving(machine) || is(DISRUPTION_REASON));
        }
    }
    let allowance = |pool: &NodePool| {
        let (nodes, down) = counts.get(pool.name.as_str()).copied().unwrap_or_default();
        let cap = |reason| {
            let budgets = pool.object.spec.disruption.budgets.iter();
            let applying = budgets.filter(|budget| budget.reasons.is_empty() || budget.reasons.contains(&reason));
            Some((reason, applying.filter_map(|budget| cap(budget, nodes, now)).min()?))
        };
        Allowance {
            caps: [Reason::Empty, Reason::Drifted, Reason::Underutilized].into_iter().filter_map(cap).collect(),
            down,
        }
    };
    Allowances(snapshot.node_pools.values().map(|pool| (pool.name.clone(), allowance(pool))).collect())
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
