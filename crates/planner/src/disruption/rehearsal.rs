//! Carries out moves on a copy of the snapshot, to show where consolidation would come to rest.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_api::{self as api, keys};
use tenon_catalog::Catalog;
use tenon_model::{ClaimSource, Node, NodeClaim, ObjectKey, Price, Snapshot};

use super::{Move, Settings, Stay, candidates::name_of, decide};
use crate::{NewNode, Options, scene::Scene};

/// Every move saves money, so the rounds end. This only bounds the wait on a very large cluster with small budgets.
const MOST_ROUNDS: usize = 200;
/// Each round looks at every node, and the late ones gain little. So once the rounds have looked at this many, they go on
/// only while each saves a share of the price, and only for as long as the default budget needs to halve a cluster twice.
const NODES_IN_FREE_ROUNDS: usize = 20_000;
const WORTHWHILE_SAVING: f64 = 0.002;
const MOST_LARGE_ROUNDS: usize = 14;

#[derive(Clone, Debug, Default)]
pub struct Rehearsal {
    /// In order, each with the names that it gave to the nodes that it launched.
    pub moves: Vec<(Move, Vec<String>)>,
    /// What the pools' nodes cost.
    pub price_before: Price,
    pub price_after: Price,
    /// False if the rounds ran out first.
    pub is_at_rest: bool,
    /// Why each node that is left stays.
    pub stays: BTreeMap<String, Stay>,
    /// The cluster after the last move.
    pub snapshot: Snapshot,
}

/// Consolidates until nothing more is gained, as if every move went as planned. Drift is left out.
pub fn rehearse(snapshot: &Snapshot, catalog: &Catalog, options: &Options, settings: &Settings) -> Rehearsal {
    let settings = Settings { is_rehearsal: true, ..settings.clone() };
    let mut rehearsal = Rehearsal { snapshot: snapshot.clone(), ..Rehearsal::default() };
    for claim in rehearsal.snapshot.node_claims.values_mut().filter(|claim| claim.is(api::nodeclaim::DRIFTED)) {
        let conditions = Arc::make_mut(claim).status.iter_mut().map(|status| &mut status.conditions);
        conditions.for_each(|conditions| conditions.retain(|condition| condition.type_ != api::nodeclaim::DRIFTED));
    }
    rehearsal.price_before = fleet_price(snapshot, catalog, options);
    let mut nodes_seen = 0;
    for round in 1..=MOST_ROUNDS {
        nodes_seen += rehearsal.snapshot.nodes.len();
        let decision = decide(&rehearsal.snapshot, catalog, options, &settings);
        rehearsal.stays = decision.stays;
        rehearsal.is_at_rest = decision.moves.is_empty();
        if rehearsal.is_at_rest {
            break;
        }
        let names = apply(&mut rehearsal.snapshot, catalog, &decision.moves);
        let saving: Price = decision.moves.iter().map(Move::saving).sum();
        rehearsal.moves.extend(decision.moves.into_iter().zip(names));
        let is_worth_more = round < MOST_LARGE_ROUNDS && saving >= rehearsal.price_before.times(WORTHWHILE_SAVING);
        if nodes_seen >= NODES_IN_FREE_ROUNDS && !is_worth_more {
            break;
        }
    }
    rehearsal.price_after = fleet_price(&rehearsal.snapshot, catalog, options);
    rehearsal
}

fn fleet_price(snapshot: &Snapshot, catalog: &Catalog, options: &Options) -> Price {
    let without_offers = Options { launch: false, ..options.clone() };
    let (scene, _) = Scene::new(snapshot, catalog, &without_offers, &snapshot.machines(), &[]);
    let hosts =
        scene.sites.hosts.iter().filter(|host| !host.is_leaving && host.machine.label(keys::NODE_POOL).is_some());
    hosts.map(|host| host.price).sum()
}

/// Changes a snapshot as the moves of one decision would, all their stages included, and returns the names of each one's
/// new nodes. Those have a NodeClaim without a status, so that their devices stay predicted.
pub fn apply(snapshot: &mut Snapshot, catalog: &Catalog, moves: &[Move]) -> Vec<Vec<String>> {
    for placement in moves.iter().flat_map(|made| &made.onto) {
        placement.pods.iter().for_each(|pod| rebind(snapshot, pod, &placement.name));
    }
    let numbers = snapshot.nodes.keys().filter_map(|name| name.strip_prefix("new-")?.parse::<u32>().ok());
    let mut fresh_names = (u64::from(numbers.max().unwrap_or(0)) + 1..).map(|number| format!("new-{number}"));
    let mut launch = |node| add_node(snapshot, catalog, node, fresh_names.next()?);
    let names = moves.iter().map(|made| made.launch.iter().filter_map(&mut launch).collect()).collect();

    let removed: HashSet<&str> = moves.iter().flat_map(Move::all_removed).map(String::as_str).collect();
    let machines = snapshot.machines().into_iter().filter(|machine| removed.contains(name_of(machine)));
    let nodes: HashSet<String> = machines.map(|machine| machine.name().to_owned()).collect();
    snapshot.node_claims.retain(|name, _| !removed.contains(name.as_str()));
    snapshot.nodes.retain(|name, _| !nodes.contains(name));
    let left_behind: Vec<_> = nodes.iter().flat_map(|node| snapshot.pods.on(node).all()).cloned().collect();
    left_behind.iter().for_each(|pod| drop(snapshot.pods.remove(&pod.key)));
    names
}

fn add_node(snapshot: &mut Snapshot, catalog: &Catalog, planned: &NewNode, name: String) -> Option<String> {
    let pool = snapshot.node_pools.get(&planned.pool)?;
    let choice = &planned.choice;
    let instance_type =
        catalog.instance_type(&snapshot.node_classes.get(pool.class_name())?.object, &choice.instance_type)?;
    let offering = instance_type.all_offerings().find(|offering| {
        offering.zone == choice.zone
            && offering.capacity_type == choice.capacity_type
            && offering.reservation.as_ref().map(|held| &held.id) == choice.reservation.as_ref()
    })?;
    let mut labels = instance_type.labels.to_map();
    labels.extend(offering.labels().into_iter().chain(planned.labels.clone()));

    let template = pool.object.spec.template.spec.clone();
    let claim = api::NodeClaim {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            labels: Some(labels.clone()),
            annotations: Some(planned.annotations.clone()),
            ..ObjectMeta::default()
        },
        spec: api::NodeClaimSpec {
            node_class_ref: template.node_class_ref,
            requirements: planned.requirements.clone(),
            resources: api::nodeclaim::ResourceRequirements { requests: planned.requests.to_api() },
            taints: template.taints,
            startup_taints: Vec::new(),
            expire_after: template.expire_after,
            termination_grace_period: template.termination_grace_period,
        },
        status: Some(api::NodeClaimStatus { provider_id: Some(name.clone()), ..Default::default() }),
    };
    let node = Node {
        name: name.clone(),
        provider_id: Some(name.clone()),
        labels,
        taints: pool.taints.clone(),
        allocatable: planned.allocatable.clone(),
        ..Node::default()
    };
    snapshot.insert(name.clone(), NodeClaim::try_from(&claim).ok()?);
    snapshot.insert(name.clone(), node);
    planned.pods.iter().for_each(|pod| rebind(snapshot, pod, &name));
    Some(name)
}

/// Binds a pod elsewhere. Its own claims lose their allocation, so that they are allocated afresh there.
fn rebind(snapshot: &mut Snapshot, key: &ObjectKey, node: &str) {
    snapshot.pods.edit(key, |pod| pod.node_name = Some(node.to_owned()));
    let Some(pod) = snapshot.pods.get(key) else { return };
    let named = pod.shape.claims.iter().filter_map(|claim| match &claim.source {
        ClaimSource::Claim(name) => Some(name),
        ClaimSource::Template(_) => None,
    });
    for name in named.chain(pod.generated_claims.iter().filter_map(|(_, made)| made.as_ref())) {
        let claim = snapshot.devices.claims.get_mut(&key.sibling(name)).filter(|claim| claim.reserved_for.len() <= 1);
        claim.into_iter().for_each(|claim| Arc::make_mut(claim).allocation = None);
    }
    if pod.shape.requests.iter().any(|(name, _)| name.contains('/')) {
        snapshot.devices.claims.retain(|claim_key, claim| {
            let is_its =
                claim_key.namespace == key.namespace && claim.owner.as_ref().is_some_and(|o| o.name == key.name);
            !(claim.for_extended_resources && is_its)
        });
    }
}
