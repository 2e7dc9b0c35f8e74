//! The controller's rules, written a second time from the manual and checked against the world as it truly is.
//!
//! This file follows which nodes are leaving, and checks budgets, limits and the ownership of instances. `protection`
//! judges each pod that is removed, `gangs` each booking that ends, and `rest` what is left once nothing moves.

mod gangs;
mod protection;
mod rest;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tenon_api::keys;
use tenon_checker::{amounts, select};
use tenon_cloud::instance_id;

use crate::{
    Machine, Object,
    api::{NODE_CLAIMS, NODES, POOLS},
    cluster::{portion, selects},
    world::{World, minutes},
};

/// The controller may act on a budget that has been out of date for this long, since watches lag.
const STALENESS: Duration = minutes(2);
const BUDGET_REASONS: [&str; 4] = ["Empty", "Underutilized", "Drifted", "Unhealthy"];

#[derive(Default)]
pub(crate) struct Audit {
    pub violations: Vec<String>,
    pub faults_stopped: Option<Timestamp>,
    /// By instance id: the name of the NodeClaim that has it, or had it.
    owners: BTreeMap<String, String>,
    /// By instance id: since when its node has been closed in order to go, and whether that was the controller's choice.
    leaving: BTreeMap<String, (Timestamp, bool)>,
    /// By instance id: when its node was first closed for a cause that still stands, even if it has been opened since.
    first_closed: BTreeMap<String, Timestamp>,
    /// The instances whose Node or NodeClaim somebody else has deleted.
    deleted_by_others: BTreeSet<String>,
    /// By instance id: what it would have cost from its end until its NodeClaim showed that, or went.
    pub cost_past_end: BTreeMap<String, f64>,
    /// By pool: how many nodes its budgets have allowed to leave, each from a time on.
    allowances: BTreeMap<String, Vec<(Timestamp, i64)>>,
}

impl World {
    fn violation(&mut self, what: fmt::Arguments<'_>) {
        self.note(format_args!("VIOLATION: {what}"));
        self.audit.violations.push(what.to_string());
    }

    pub(crate) fn claim_of(&self, machine: &Machine) -> Option<Arc<Value>> {
        self.store.get(NODE_CLAIMS, self.audit.owners.get(&machine.instance.id)?)
    }

    /// A NodeClaim of the launch that made a machine which has no owner yet. One that is being deleted comes first.
    fn launcher_of(&self, machine: &Machine) -> Option<Arc<Value>> {
        let token = machine.instance.launch_token.as_deref()?;
        let members = self.claims_in(&machine.pool).filter(|claim| claim.annotation(keys::LAUNCH).contains(token));
        members.max_by_key(|claim| claim.is_deleting()).cloned()
    }

    fn claims_in<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Arc<Value>> {
        self.store.all(NODE_CLAIMS).filter(move |claim| claim.label(keys::NODE_POOL) == pool)
    }

    pub(crate) fn audit_change(&mut self, collection: &str, old: Option<&Value>, object: &Value, exists: bool) {
        let provider_id = match collection {
            POOLS => return self.note_allowance(object.name()),
            NODES => object.text("/spec/providerID"),
            NODE_CLAIMS => object.text("/status/providerID"),
            _ => return,
        };
        if collection == NODE_CLAIMS && (old.is_none() || !exists) {
            self.note_allowance(object.label(keys::NODE_POOL));
        }
        if let Some(fault) =
            old.filter(|_| collection == NODE_CLAIMS && !gangs::is_booked(object)).and_then(|old| self.overheld(old))
        {
            self.violation(format_args!("{fault}"));
        }
        let Some(id) = instance_id(provider_id).filter(|id| self.ec2.machines.contains_key(*id)) else { return };
        if collection == NODE_CLAIMS {
            let owner = self.audit.owners.entry(id.to_owned()).or_insert_with(|| object.name().to_owned()).clone();
            if owner != object.name() {
                self.violation(format_args!("instance {id} belongs to both {owner} and {}", object.name()));
            }
        }
        let was_whole = old.is_some_and(|old| !old.is_deleting());
        let machine = &self.ec2.machines[id];
        if let Some(end) = machine.ended_at
            && collection == NODE_CLAIMS
            && (!exists || object.is("InstanceTerminating"))
        {
            let hours = self.now.duration_since(end).as_secs_f64() / 3600.0;
            self.audit.cost_past_end.entry(id.to_owned()).or_insert(machine.price_per_hour * hours);
        }
        let was_ordered = self.claim_of(machine).is_some_and(|claim| claim.is_deleting()) && collection == NODES;
        if was_whole && (object.is_deleting() || !exists) && !self.controller_acts && !was_ordered {
            self.audit.deleted_by_others.insert(id.to_owned());
        }
        if !self.is_leaving(machine) {
            if !self.is_still_unwanted(machine) {
                self.audit.first_closed.remove(id);
            }
            self.audit.leaving.remove(id);
        } else if !self.audit.leaving.contains_key(id) {
            let (is_chosen, pool) = (self.controller_acts && !self.must_go(machine), machine.pool.clone());
            self.audit.leaving.insert(id.to_owned(), (self.now, is_chosen));
            self.audit.first_closed.entry(id.to_owned()).or_insert(self.now);
            if is_chosen {
                self.audit_budget(&pool);
            }
        }
    }

    fn is_leaving(&self, machine: &Machine) -> bool {
        let is_closed = |node: Arc<Value>| {
            node.is_deleting()
                || node.has_taint(keys::DISRUPTED_TAINT)
                || !node.annotation(keys::AWAITING_JOBS).is_empty()
        };
        self.store.get(NODES, &machine.node).is_some_and(is_closed)
            || self.claim_of(machine).is_some_and(|it| it.is_deleting())
    }

    fn is_still_unwanted(&self, machine: &Machine) -> bool {
        let is_marked = |claim: Arc<Value>| claim.is("Drifted") || !claim.annotation(keys::UNHEALTHY_SINCE).is_empty();
        self.claim_of(machine).is_some_and(is_marked) || self.is_over_its_size(&machine.pool)
    }

    fn is_over_its_size(&self, pool: &str) -> bool {
        let replicas = self.store.get(POOLS, pool).and_then(|pool| pool["spec"]["replicas"].as_u64());
        replicas.is_some_and(|replicas| self.claims_in(pool).count() as u64 > replicas)
    }

    /// Whether the node goes for a cause that no budget holds back.
    fn must_go(&self, machine: &Machine) -> bool {
        let Some((claim, _)) = self.claim_of(machine).zip(self.store.get(POOLS, &machine.pool)) else {
            return true;
        };
        let is_unused = || self.index.pods_on(&machine.node).iter().all(|pod| pod.is_daemon());
        let was_bought_in_vain = [keys::REPLACES, keys::SEATS].iter().any(|key| !claim.annotation(key).is_empty());
        !claim.is("Initialized")
            || machine.reclaimed_at.is_some()
            || machine.instance.reservation.is_some()
            || self.audit.deleted_by_others.contains(&machine.instance.id)
            || self.has_expired(machine)
            || self.is_over_its_size(&machine.pool)
            || (was_bought_in_vain && is_unused())
    }

    fn has_expired(&self, machine: &Machine) -> bool {
        self.claim_of(machine).and_then(|claim| protection::expiry(&claim)).is_some_and(|expiry| expiry <= self.now)
    }

    /// For the reason that the budgets are most generous to. Those with a schedule are not counted on.
    fn allowance(&self, pool: &Value, reasons: &[&str]) -> i64 {
        let size = self.claims_in(pool.name()).count() as i64;
        let Some(budgets) = pool.at("/spec/disruption/budgets").as_array() else { return portion(&"10%".into(), size) };
        let for_reason = |reason: &&str| {
            let applies =
                |budget: &&Value| budget["reasons"].as_array().is_none_or(|all| all.iter().any(|it| it == reason));
            let always = budgets.iter().filter(applies).filter(|budget| budget["schedule"].is_null());
            always.map(|budget| portion(&budget["nodes"], size)).min().unwrap_or(i64::MAX)
        };
        reasons.iter().map(for_reason).max().unwrap_or(0)
    }

    fn note_allowance(&mut self, pool: &str) {
        if let Some(allowed) = self.store.get(POOLS, pool).map(|pool| self.allowance(&pool, &BUDGET_REASONS)) {
            self.audit.allowances.entry(pool.to_owned()).or_default().push((self.now, allowed));
        }
    }

    fn audit_budget(&mut self, pool: &str) {
        let history = &self.audit.allowances[pool];
        let oldest = history.iter().rposition(|(since, _)| *since + STALENESS <= self.now).unwrap_or(0);
        let allowed = history[oldest..].iter().map(|(_, allowed)| *allowed).max().unwrap_or(0);
        let is_chosen =
            |it: &&Machine| self.audit.leaving.get(&it.instance.id).is_some_and(|(_, is_chosen)| *is_chosen);
        let running = self.ec2.live().filter(|machine| machine.pool == pool && machine.ended_at.is_none());
        // One that has since expired, or that AWS wants back, would stay closed whatever the budget.
        let leaving: Vec<_> = running
            .filter(is_chosen)
            .filter(|machine| !self.has_expired(machine) && machine.reclaimed_at.is_none())
            .map(|machine| machine.node.clone())
            .collect();
        if leaving.len() as i64 > allowed {
            self.violation(format_args!(
                "the budget of pool {pool} allows {allowed}, and {leaving:?} are being disrupted"
            ));
        }
    }

    /// The pool and each FleetLimit over it, with the pools that each covers.
    fn limits_on(&self, pool: &str) -> Vec<(Arc<Value>, Vec<String>)> {
        let covered = |limit: &Arc<Value>| {
            let selector = &limit["spec"]["nodePoolSelector"];
            // A pool that has been deleted has no labels, and its machines are paid for all the same.
            let selects = |name: &&str| {
                let pool = self.store.get(POOLS, name).unwrap_or_default();
                selector.is_null() || select::selects(selector, &select::labels(pool.at("/metadata/labels")))
            };
            let names: BTreeSet<_> = self.ec2.live().map(|it| &*it.pool).chain([pool]).collect();
            (Arc::clone(limit), names.into_iter().filter(selects).map(str::to_owned).collect::<Vec<_>>())
        };
        let shared = self.store.all("fleetlimits").map(covered).filter(|(_, pools)| pools.iter().any(|it| it == pool));
        shared.chain(self.store.get(POOLS, pool).map(|object| (object, vec![pool.to_owned()]))).collect()
    }

    /// The first limit that the pool's machines would pass, with `more` added. As in Karpenter, those that
    /// are being replaced or deleted do not count against a pool's own limits.
    fn passed_limit(&self, pool: &str, more: Option<Size>) -> Option<String> {
        self.limits_on(pool).into_iter().find_map(|(object, pools)| {
            let counts = |it: &&Machine| {
                let is_going =
                    self.claim_of(it).or_else(|| self.launcher_of(it)).is_some_and(|claim| claim.is_deleting())
                        || self
                            .store
                            .get(NODES, &it.node)
                            .is_some_and(|node| node.is_deleting() || node.has_taint(keys::DISRUPTED_TAINT));
                pools.contains(&it.pool) && it.ended_at.is_none() && (!is_going || object["kind"] == "FleetLimit")
            };
            let sizes: Vec<_> = self
                .ec2
                .live()
                .filter(counts)
                .map(|it| Size::of(&it.kind.facts, it.price_per_hour))
                .chain(more)
                .collect();
            let price = object
                .text("/spec/pricePerHour")
                .parse()
                .ok()
                .map(|dollars: f64| ("dollars an hour".to_owned(), dollars));
            let limits =
                amounts(&object["spec"]["limits"]).into_iter().map(|(name, millis)| (name, millis as f64 / 1000.0));
            limits.chain(price).find_map(|(name, limit)| {
                let used: f64 = sizes.iter().map(|size| size.amount(&name)).sum();
                (used > limit + 1e-6).then(|| {
                    format!("{} {} allows {limit} {name}, and has {used}", object.text("/kind"), object.name())
                })
            })
        })
    }

    /// A kubelet fails a pod that is bound to its node and does not fit, and nobody checks its anti-affinity again.
    pub(crate) fn audit_binding(&mut self, pod: &Value, name: &str) {
        let Some(node) = self.index.nodes.get(name).filter(|_| self.controller_acts) else { return };
        let requested = &self.index.load(name).requested;
        let is_overfull =
            requested.iter().any(|(resource, amount)| amount > node.allocatable.get(resource).unwrap_or(&0));
        if is_overfull
            || self.has_shunned_neighbour(&pod.key(), name)
            || !selects(&pod["spec"], name, &node.labels)
            || !pod["spec"]["resourceClaims"].is_null()
        {
            self.violation(format_args!("pod {} is bound to {name}, where it cannot run", pod.key()));
        }
    }

    pub(crate) fn audit_limits(&mut self, pool: &str) {
        if let Some(excess) = self.passed_limit(pool, None) {
            self.violation(format_args!("{excess}"));
        }
    }
}

/// What one machine counts for against a limit.
#[derive(Clone, Copy)]
struct Size {
    cpus: u32,
    gpus: u32,
    price: f64,
}

impl Size {
    fn of(facts: &tenon_catalog::InstanceFacts, price: f64) -> Self {
        Self { cpus: facts.vcpus, gpus: facts.nvidia_gpus().map_or(0, |gpus| gpus.count), price }
    }

    fn amount(self, resource: &str) -> f64 {
        match resource {
            "nodes" => 1.0,
            "cpu" => self.cpus.into(),
            "nvidia.com/gpu" => self.gpus.into(),
            "dollars an hour" => self.price,
            _ => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Object, Sim, json, manifests::*};

    #[test]
    fn a_binding_is_a_violation_only_where_the_pod_cannot_run() {
        let labelled = |pod| merged(pod, json!({"metadata": {"labels": {"app": "loner"}}}));
        for (case, newcomer, expected) in [
            ("it fits", pod("new", json!({"cpu": "100m"})), 0),
            ("too large", pod("new", json!({"cpu": "2"})), 1),
            ("shunned", labelled(pod("new", json!({"cpu": "100m"}))), 1),
        ] {
            let sim = Sim::new();
            sim.apply_all(&[pool("cpu", &["m6i.large"]), one_to_a_node(cpu_pod("loner"))]);
            let node = sim.wait_ready("loner", 1).remove(0);
            sim.stop();
            sim.patch("Node", node.name(), json!({"spec": {"unschedulable": true}}));
            sim.apply(&newcomer);
            let newcomer = sim.get("Pod", "new");
            sim.world().controller_acts = true;
            sim.world().assign(&newcomer, node.name());
            assert_eq!(sim.violations().len(), expected, "{case}");
        }
    }
}
