//! Static pools, which keep a set number of nodes whatever is pending.

use std::sync::Arc;

use tenon_api::keys;
use tenon_model::{
    HostPort, Machine, NodePool, ObjectKey, ObjectRef, Pod, PodShape, Requirement, Requirements, Resources, Snapshot,
    Toleration,
};

use super::{chain::Chain, stand_ins};
use crate::Warning;

/// Bounds one plan. The next takes up the rest.
const MOST_AT_ONCE: usize = 5000;

/// The static pools, each with its size and the machines that count towards it.
pub fn static_pools(snapshot: &Snapshot) -> Vec<(&NodePool, usize, Vec<Machine<'_>>)> {
    let served = snapshot.node_pools.values().filter(|pool| pool.is_managed() && !pool.is_deleting());
    let sized = served.filter_map(|pool| {
        let wanted = usize::try_from(pool.object.spec.replicas?).ok()?;
        let mut members = snapshot.machines();
        members.retain(|machine| machine.claim.is_some_and(|claim| claim.pool_name() == Some(&pool.name)));
        members.retain(|machine| !machine.is_deleting());
        Some((&**pool, wanted, members))
    });
    sized.collect()
}

/// Launches what the pools lack, as the cheapest nodes for as many empty pods that cannot share one.
pub(super) fn fill(chain: &mut Chain<'_>) {
    for (pool, wanted, members) in static_pools(chain.snapshot) {
        let lacking = wanted.saturating_sub(members.len());
        if lacking == 0 || !chain.options.fill_static_pools {
            continue;
        }
        let shape = PodShape {
            requests: [(Resources::PODS, 1)].into_iter().collect(),
            node_selector: Requirements(vec![Requirement::equals(keys::NODE_POOL, &pool.name)]),
            tolerations: vec![Toleration { key: None, value: None, effect: None }],
            host_ports: vec![HostPort { port: 0, protocol: String::new(), ip: None }],
            ..PodShape::default()
        };
        let template = Pod { shape: Arc::new(shape), ..Pod::default() };
        let pods = stand_ins(&template, &ObjectKey::new("", &pool.name), "replica", lacking.min(MOST_AT_ONCE));
        let mut plan = chain.try_out(&pods, |snapshot, options| {
            options.off_limits.extend(snapshot.machines().iter().map(|machine| machine.name().to_owned()));
            // Only this pool launches. The others stay in the snapshot, since a FleetLimit counts their nodes.
            for other in snapshot.node_pools.values_mut().map(Arc::make_mut) {
                other.object.spec.replicas = (other.name != pool.name).then_some(0);
            }
        });
        plan.nodes.iter_mut().for_each(|node| node.pods.clear());
        plan.binding_order.clear();
        // With the other pools shut, the rest would be false alarms.
        plan.warnings.retain(|warning| warning.object == ObjectRef::cluster("NodePool", &pool.name));
        let object = ObjectRef::cluster("NodePool", &pool.name);
        if let Some(unplaced) = std::mem::take(&mut plan.unplaced).first() {
            let short = lacking.saturating_sub(plan.nodes.len());
            let message = format!("{short} of its {wanted} nodes cannot be launched: {}", unplaced.refusal.blocker);
            plan.warnings.push(Warning { object, reason: "StaticPoolShort", message });
        } else if lacking > MOST_AT_ONCE {
            let message =
                format!("it lacks {lacking} nodes, and one plan holds and prices only {MOST_AT_ONCE} of them");
            plan.warnings.push(Warning { object, reason: "StaticPoolTruncated", message });
        }
        chain.commit(plan, &[], true);
    }
}
