//! The hash that drift is judged by, and the adoption of NodeClaims that bear Karpenter's.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tenon_api::{self as api, keys, nodeclaim::DRIFTED};
use tenon_cloud::digest;
use tenon_model::NodeClaim;

/// Karpenter's hash cannot be reproduced. Under another version, each side stamps the other's NodeClaims afresh
/// instead of finding them drifted.
pub const HASH_VERSION: &str = "tenon-v1";

/// Covers the parts of the template whose change makes a node drift. The order of taints and the spelling of
/// durations do not count. Changing what goes in here needs a new [`HASH_VERSION`].
pub fn hash(pool: &api::NodePool) -> String {
    let api::nodepool::NodeClaimTemplate { metadata, spec } = &pool.spec.template;
    let taints = [&spec.taints, &spec.startup_taints].map(|taints| {
        let taints = taints.iter().map(|it| (&it.key, it.value.as_deref().unwrap_or_default(), &it.effect));
        taints.collect::<BTreeSet<_>>()
    });
    let durations = [spec.expire_after.get(), spec.termination_grace_period.as_ref().map(|period| period.get())];
    let class = [&spec.node_class_ref.group, &spec.node_class_ref.kind, &spec.node_class_ref.name];
    let seconds = durations.map(|duration| duration.map(|duration| duration.as_secs()));
    digest(&json!([metadata.labels, metadata.annotations, taints, class, seconds])).to_string()
}

pub fn needs_adopting(claim: &NodeClaim) -> bool {
    claim.is_managed() && claim.annotation(keys::NODE_POOL_HASH_VERSION).is_some_and(|version| version != HASH_VERSION)
}

/// A NodeClaim that had already drifted keeps its old hash, and so stays drifted.
pub fn adopt(claim: &mut api::NodeClaim, hash: &str, now: Timestamp) {
    let is_drifted = claim.condition(DRIFTED).is_some_and(|it| it.is_true() && it.reason == "NodePoolDrifted");
    let annotations = claim.annotations_mut();
    annotations.insert(keys::NODE_POOL_HASH_VERSION.to_owned(), HASH_VERSION.to_owned());
    annotations.insert(keys::ADOPTED.to_owned(), format!("{now:.0}"));
    if !is_drifted {
        annotations.insert(keys::NODE_POOL_HASH.to_owned(), hash.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pool_with_template;

    #[test]
    fn the_hash_follows_what_a_node_is_built_from_and_nothing_else() {
        let (a, b) = (json!({"key": "a", "effect": "NoSchedule"}), json!({"key": "b", "effect": "NoExecute"}));
        let of = |spec| hash(&pool_with_template(spec).object);
        let original = of(json!({"taints": [a, b], "expireAfter": "1h"}));
        let wider = json!([{"key": "k", "operator": "Exists"}]);
        assert_eq!(original, of(json!({"taints": [b, a], "expireAfter": "60m", "requirements": wider})));
        assert_ne!(original, of(json!({"taints": [a], "startupTaints": [b], "expireAfter": "1h"})));
        assert_ne!(original, of(json!({"taints": [a, b], "expireAfter": "Never"})));
        assert_eq!(
            (HASH_VERSION, original.as_str()),
            ("tenon-v1", "8058301963450197909"),
            "a new hash needs a new version"
        );
    }
}
