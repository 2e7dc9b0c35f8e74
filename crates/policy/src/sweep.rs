//! Which instances and NodeClaims seem to have lost each other. Each is only a suspect until EC2 is asked again.

use std::collections::HashSet;

use jiff::Timestamp;
use tenon_api::nodeclaim::LAUNCHED;
use tenon_cloud::{Instance, InstanceState, instance_id};
use tenon_model::{Machine, Node, NodeClaim, Snapshot};

use crate::launch::Record;

/// Instances from before `settled` that no NodeClaim names, by their id or by their launch's token.
pub fn unclaimed<'a>(snapshot: &Snapshot, instances: &'a [Instance], settled: Timestamp) -> Vec<&'a Instance> {
    let claims = || snapshot.node_claims.values();
    let ids: HashSet<_> = claims().filter_map(|claim| instance_id(claim.provider_id()?)).collect();
    let tokens: HashSet<_> = claims().filter_map(|claim| Some(Record::of(claim)?.request.token)).collect();
    let is_claimed =
        |it: &Instance| ids.contains(&*it.id) || it.launch_token.as_ref().is_some_and(|it| tokens.contains(it));
    instances.iter().filter(|it| it.launched_at < settled && !is_ending(it) && !is_claimed(it)).collect()
}

/// NodeClaims launched before `settled` whose instance is not listed, and whether their Node is Ready.
pub fn without_instance(snapshot: &Snapshot, instances: &[Instance], settled: Timestamp) -> Vec<(NodeClaim, bool)> {
    let alive: HashSet<_> = instances.iter().filter(|it| !is_ending(it)).map(|it| it.id.as_str()).collect();
    let suspect = |machine: Machine| {
        let claim = machine.claim.filter(|claim| claim.is_managed() && claim.deletion().is_none())?;
        let is_listed = alive.contains(instance_id(claim.provider_id()?)?);
        let is_settled = claim.condition(LAUNCHED)?.since() < settled;
        (is_settled && !is_listed).then(|| (claim.clone(), machine.node.is_some_and(Node::is_ready)))
    };
    snapshot.machines().into_iter().filter_map(suspect).collect()
}

pub fn is_ending(instance: &Instance) -> bool {
    matches!(instance.state, InstanceState::ShuttingDown | InstanceState::Terminated)
}
