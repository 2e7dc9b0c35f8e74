//! From a planned node to a NodeClaim.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use tenon_api::{self as api, keys, nodeclaim::ResourceRequirements};
use tenon_catalog::{Catalog, image_for, labels};
use tenon_model::{NodeClass, NodePool, Snapshot};
use tenon_planner::{NewNode, Purpose};

use crate::{brake, nodeclass, nodepool};

/// What a node is bought for. The caller sets its rank and how it opens.
pub fn purpose(snapshot: &Snapshot, catalog: &Catalog, node: &NewNode, now: Timestamp) -> Purpose {
    let pool = snapshot.node_pools.get(&node.pool);
    let status = pool.and_then(|pool| snapshot.node_classes.get(pool.class_name())?.object.status.as_ref());
    let type_labels = catalog.facts(&node.choice.instance_type).map(|facts| labels::TypeLabels::of(facts));
    let image = status.zip(type_labels).and_then(|(status, labels)| image_for(&status.amis, &labels));
    let pods = node.pods.iter().filter_map(|key| snapshot.pods.get(key));
    let used = node.devices.iter().filter(|devices| devices.used > 0);
    Purpose {
        version: Purpose::VERSION,
        planned: now,
        pods: node.pods.len(),
        shapes: pods.map(|pod| pod.shape.digest().to_string()).collect(),
        devices: used.map(|it| (it.driver.clone(), it.used)).collect(),
        price: node.choice.price.dollars(),
        image: image.map(|image| image.id.clone()).unwrap_or_default(),
        revision: pool.map(|pool| brake::revision(snapshot, pool)).unwrap_or_default(),
        ..Purpose::default()
    }
}

/// The NodeClaim for a planned node, under a name drawn from `random`. `None` if its pool or class is not in `snapshot`.
pub fn claim_for(snapshot: &Snapshot, node: &NewNode, purpose: &Purpose, random: u64) -> Option<api::NodeClaim> {
    let pool = snapshot.node_pools.get(&node.pool)?;
    let mut claim = claim_from_template(pool, snapshot.node_classes.get(pool.class_name())?, purpose, random);
    claim.labels_mut().extend(node.labels.clone());
    claim.annotations_mut().extend(node.annotations.clone());
    claim.spec.requirements = node.requirements.clone();
    claim.spec.resources = ResourceRequirements { requests: node.requests.to_api() };
    Some(claim)
}

/// A NodeClaim that asks for any node that the pool allows.
fn claim_from_template(pool: &NodePool, class: &NodeClass, purpose: &Purpose, random: u64) -> api::NodeClaim {
    let template = pool.object.spec.template.clone();
    let mut annotations = template.metadata.annotations;
    annotations.extend(nodeclass::stamp(&class.object));
    annotations.insert(keys::NODE_POOL_HASH.to_owned(), nodepool::hash(&pool.object));
    annotations.insert(keys::NODE_POOL_HASH_VERSION.to_owned(), nodepool::HASH_VERSION.to_owned());
    annotations.extend(serde_json::to_string(purpose).ok().map(|text| (keys::PURPOSE.to_owned(), text)));
    let owner = pool.object.owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: Some(true), ..owner });
    api::NodeClaim {
        metadata: ObjectMeta {
            name: Some(fresh_name(&pool.name, random)),
            labels: Some(pool.labels.clone()),
            annotations: Some(annotations),
            owner_references: Some(owner.into_iter().collect()),
            ..Default::default()
        },
        spec: api::NodeClaimSpec {
            node_class_ref: template.spec.node_class_ref,
            requirements: template.spec.requirements,
            resources: ResourceRequirements::default(),
            taints: template.spec.taints,
            startup_taints: template.spec.startup_taints,
            expire_after: template.spec.expire_after,
            termination_grace_period: template.spec.termination_grace_period,
        },
        status: None,
    }
}

/// The name is ours to choose, not the API server's, so that a creation whose reply was lost can be repeated.
///
/// Kubernetes' five letters would repeat within a few thousand nodes, and a move must never take another's node for its own.
fn fresh_name(pool: &str, random: u64) -> String {
    // Without vowels, as in Kubernetes, so that no word is spelled by chance.
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix: String =
        random.to_le_bytes().iter().map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()])).collect();
    format!("{}-{suffix}", pool[..pool.floor_char_boundary(54)].trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_fit_in_a_label_and_do_not_repeat_in_a_large_fleet() {
        assert_eq!(fresh_name(&"p".repeat(100), 0).len(), 63);
        // With five letters, fourteen of these would repeat on average.
        let names: HashSet<_> = (0..20_000).map(|seed| fresh_name("gpu", tenon_cloud::digest(&seed))).collect();
        assert!(names.len() >= 19_999, "{} distinct names", names.len());
    }
}
