//! What must hold once faults have stopped and nothing moves any more.

use std::sync::Arc;

use serde_json::Value;
use tenon_api::keys;
use tenon_catalog::{InstanceFacts, labels::TypeLabels};
use tenon_checker::select;
use tenon_model::CapacityType;

use super::Size;
use crate::{
    Machine, Object, ZONES,
    api::{NODE_CLAIMS, NODES, POOLS},
    cluster::GANG_MINIMUM,
    cluster::selects,
    ec2::{HARDWARE, price},
    world::World,
};

const CLOSED_FOR_COST: &str = "tenon.sh/closed-for-cost";
/// A pod surely fits on a new machine if it asks for no more than this share of the CPUs and the memory.
const SURE_FIT: f64 = 0.7;

impl World {
    pub(crate) fn loose_ends(&self) -> Vec<String> {
        let instances = self.ec2.machines.values().filter_map(|machine| self.loose_instance(machine));
        let claims = self.store.all(NODE_CLAIMS).filter_map(|claim| self.loose_claim(claim));
        let nodes =
            self.ec2.live().filter_map(|machine| Some(format!("node {} {}", machine.node, self.loose_node(machine)?)));
        let pools = self.store.all(POOLS).filter_map(|pool| self.loose_pool(pool));
        let pods = self.index.pending.keys().filter_map(|pod| self.stranded(pod));
        instances.chain(claims).chain(nodes).chain(pools).chain(pods).collect()
    }

    fn loose_instance(&self, machine: &Machine) -> Option<String> {
        let Machine { instance, node, ended_at, .. } = machine;
        if ended_at.is_none() && self.claim_of(machine).is_none() {
            Some(format!("instance {} is leaked", instance.id))
        } else if !self.audit.owners.contains_key(&instance.id) && machine.reclaimed_at.is_none() {
            Some(format!("instance {} was launched for no NodeClaim", instance.id))
        } else {
            ended_at.and(self.store.get(NODES, node)).map(|_| format!("node {node} has outlived its instance"))
        }
    }

    fn loose_claim(&self, claim: &Value) -> Option<String> {
        let id = tenon_cloud::instance_id(claim.text("/status/providerID"));
        let has_instance = id.is_some_and(|id| self.ec2.live.contains(id));
        (!has_instance).then(|| format!("NodeClaim {} has no instance", claim.name())).or_else(|| self.overheld(claim))
    }

    fn loose_node(&self, machine: &Machine) -> Option<&'static str> {
        let claim = self.claim_of(machine)?;
        let Some(node) = self.store.get(NODES, &machine.node) else {
            return Some("does not exist, and its instance runs");
        };
        let pool = self.store.get(POOLS, &machine.pool).unwrap_or_default();
        let work: Vec<_> = self.index.pods_on(&machine.node).into_iter().filter(|pod| !pod.is_daemon()).collect();
        let is_held = |pod: &Arc<Value>| {
            let budgets = self.budgets_of(pod);
            self.protection(pod, machine).is_some() || budgets.iter().any(|it| it["status"]["disruptionsAllowed"] == 0)
        };
        let is_waiting = work.iter().any(is_held);
        let can_move = || work.iter().all(|pod| self.sure_home(pod).is_some());
        // A node that is closed for maintenance has until then.
        let closed = self.audit.leaving.get(&machine.instance.id).map(|(since, _)| *since);
        let closed = closed.filter(|_| machine.reclaimed_at.is_none() || claim.is_deleting());
        if self.deadline(machine, closed).is_some_and(|deadline| deadline < self.now) && node.is("Ready") {
            return Some("has outlived its deadline");
        }
        let is_down =
            |it: &&Machine| self.is_leaving(it) || self.store.get(NODES, &it.node).is_none_or(|node| !node.is("Ready"));
        let used = self.ec2.live().filter(|it| it.pool == machine.pool).filter(is_down).count() as i64;
        if self.is_leaving(machine) {
            // Maintenance closes a node whatever the budget, and takes it early only within that.
            let awaits_aws =
                machine.reclaimed_at.is_some() && (!work.is_empty() || self.allowance(&pool, &["Drifted"]) < used);
            let awaits_room = !claim.is_deleting() && !can_move();
            return (!is_waiting && !awaits_aws && !awaits_room)
                .then_some("is closed in order to go, and nothing holds it");
        }
        if node.is_cordoned() && node.annotation(CLOSED_FOR_COST).is_empty() {
            return Some("is cordoned for no reason");
        }
        if !claim.is("Initialized") && !is_waiting {
            return Some("has never become usable");
        }
        let is_free =
            |reason| self.allowance(&pool, &[reason]) > used && node.annotation(keys::DO_NOT_DISRUPT) != "true";
        let consolidates =
            pool["spec"]["replicas"].is_null() && pool.at("/spec/disruption/consolidateAfter") != "Never";
        if work.is_empty() && consolidates && is_free("Empty") && self.store.all("capacitybuffers").next().is_none() {
            return Some("is empty, and stays");
        }
        let is_unlimited = self.is_unlimited(&machine.pool);

        (claim.is("Drifted") && is_free("Drifted") && !is_waiting && is_unlimited && can_move())
            .then_some("has drifted, and stays")
    }

    fn is_unlimited(&self, pool: &str) -> bool {
        self.limits_on(pool).iter().all(|(it, _)| it["spec"]["limits"].is_null() && it["kind"] == "NodePool")
    }

    fn loose_pool(&self, pool: &Value) -> Option<String> {
        let (wanted, name) = (pool["spec"]["replicas"].as_u64()? as usize, pool.name());
        let staying = self.ec2.live().filter(|machine| machine.pool == name && !self.is_leaving(machine)).count();
        let all = self.claims_in(name).count();

        (all < wanted && self.is_unlimited(name) || staying > wanted && self.allowance(pool, &["Drifted"]) > all as i64)
            .then(|| format!("pool {name} should have {wanted} nodes, and has {all}"))
    }

    fn stranded(&self, pod: &str) -> Option<String> {
        let object = &self.index.pods[pod].object;
        let home = self.sure_home(object).filter(|_| !object.is_daemon())?;
        Some(format!("pod {pod} is pending, and would fit on {home}"))
    }

    /// A machine that some pool could launch for a pod, beyond doubt.
    fn sure_home(&self, pod: &Value) -> Option<String> {
        let requests = tenon_checker::requests_of(&pod["spec"]);
        let amount = |name: &str| requests.get(name).copied().unwrap_or(0) as f64 / 1000.0;
        let gpus = amount("nvidia.com/gpu") + pod.items("/spec/resourceClaims").len() as f64;
        let is_large_enough = |facts: &&Arc<InstanceFacts>| {
            self.ec2.sells(facts)
                && amount("cpu") <= SURE_FIT * f64::from(facts.vcpus)
                && amount("memory") <= SURE_FIT * f64::from(facts.memory_mib) * f64::from(1 << 20)
                && gpus <= facts.nvidia_gpus().map_or(0.0, |gpus| gpus.count.into())
        };
        // Whether a spread or an affinity can be kept depends on more than one machine.
        let has_ties =
            !pod["spec"]["topologySpreadConstraints"].is_null() || !pod["spec"]["affinity"]["podAffinity"].is_null();
        let pools = self.store.all(POOLS).filter(|pool| pool["spec"]["replicas"].is_null() && !has_ties);
        // A gang needs all its members, and room for all of them.
        let gang = pod.annotation(GANG_MINIMUM).parse::<usize>().ok();
        let members = || {
            self.index.pods.values().filter(|it| it.object.label("app") == pod.label("app") && !it.object.is_finished())
        };
        for pool in
            pools.filter(|pool| gang.is_none_or(|size| members().count() >= size && self.is_unlimited(pool.name())))
        {
            let machine = pool.at("/spec/template/spec");
            if !select::tolerates_all(pod.items("/spec/tolerations"), machine.items("/taints")) {
                continue;
            }
            for facts in HARDWARE.types.values().filter(is_large_enough) {
                let mut labels = TypeLabels::of(facts).to_map();
                labels.extend(select::labels(pool.at("/spec/template/metadata/labels")));
                for (zone, market) in itertools::iproduct!(ZONES, [CapacityType::OnDemand, CapacityType::Spot]) {
                    let own =
                        [(keys::NODE_POOL, pool.name()), (keys::ZONE, zone), (keys::CAPACITY_TYPE, market.as_str())];
                    labels.extend(own.map(|(key, value)| (key.to_owned(), value.to_owned())));
                    let size = Size::of(facts, price(&facts.name, zone, CapacityType::OnDemand));
                    if select::meets_all(&machine["requirements"], &labels)
                        && selects(&pod["spec"], "", &labels)
                        && self.passed_limit(pool.name(), Some(size)).is_none()
                    {
                        return Some(format!("a {} of pool {}", facts.name, pool.name()));
                    }
                }
            }
        }
        None
    }
}
