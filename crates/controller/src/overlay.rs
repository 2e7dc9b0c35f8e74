//! Keeps each NodeOverlay's status current. The planner applies overlays; this only tells their owners of conflicts.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tenon_api::{self as api, Condition, Conditions, nodepool::VALIDATION_SUCCEEDED};
use tenon_catalog::labels;
use tenon_model::{Labelled, NodeOverlay, Requirement, Snapshot};

use crate::{
    Context, Result,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

pub(crate) struct Overlays;

#[async_trait]
impl Reconciler for Overlays {
    fn name(&self) -> &'static str {
        "nodeoverlay"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodeOverlay"]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, catalog) = (cx.cache.snapshot(), cx.inventory.catalog());
        let types = catalog.types.values().filter(|_| snapshot.node_overlays.len() > 1);
        let types: Vec<_> = types.map(|facts| labels::TypeLabels::of(facts)).collect();
        for overlay in snapshot.node_overlays.values() {
            let condition = if cx.settings.policy.feature_gates.node_overlay {
                judge(&snapshot, overlay, &types)
            } else {
                Condition::failed(VALIDATION_SUCCEEDED, "FeatureGateOff", "the gate NodeOverlay is off")
            };
            let condition = condition.observed(overlay.object.metadata.generation);
            let now = cx.now();
            let show = move |overlay: &mut api::NodeOverlay| {
                let conditions = &mut overlay.status.get_or_insert_default().conditions;
                conditions.set(condition.clone(), now);
                conditions.roll_up(&[VALIDATION_SUCCEEDED], condition.observed_generation, now);
            };
            let (cx, object) = (Arc::clone(cx), overlay.object.clone());
            let mut wanted = object.clone();
            show(&mut wanted);
            if wanted != object {
                jobs.start(
                    "status",
                    &overlay.name,
                    async move { cx.api.edit(&object, show).await.map(|_| Duration::ZERO) },
                );
            }
        }
        Ok(Duration::from_hours(1))
    }
}

/// Of two overlays of one weight that change the same thing on the same type, the later name wins.
fn judge(snapshot: &Snapshot, overlay: &NodeOverlay, types: &[impl Labelled]) -> Condition {
    let rivals = snapshot.node_overlays.values().filter(|it| it.weight == overlay.weight && it.name > overlay.name);
    let mut conflicts = rivals.filter_map(|rival| {
        let price = overlay.price.and(rival.price).map(|_| "price");
        let what =
            price.or_else(|| overlay.capacity.iter().map(|(name, _)| name).find(|it| rival.capacity.contains(it)))?;
        let both: Vec<_> = overlay.requirements.iter().chain(rival.requirements.iter()).collect();
        types.iter().any(|labels| can_meet(labels, &both)).then(|| {
            format!(
                "{} has the same weight and also sets {what}, and wins where both apply: change a weight",
                rival.name
            )
        })
    });
    match conflicts.next() {
        Some(message) => Condition::failed(VALIDATION_SUCCEEDED, "Conflict", message),
        None => Condition::met(VALIDATION_SUCCEEDED),
    }
}

/// Whether a node of a type can meet all of `requirements`, given any value for the labels that the type leaves open.
fn can_meet(type_labels: &impl Labelled, requirements: &[&Requirement]) -> bool {
    requirements.iter().all(|requirement| {
        let on_key = || requirements.iter().filter(|other| other.key == requirement.key);
        let is_met_by = |value: Option<&str>| on_key().all(|other| other.admits(value));
        match type_labels.label(&requirement.key) {
            Some(value) => is_met_by(Some(value)),
            None => {
                let mut named = on_key().flat_map(|other| other.values());
                is_met_by(None) || is_met_by(Some("another")) || named.any(|value| is_met_by(Some(&value)))
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tenon_api::keys::{CAPACITY_TYPE, INSTANCE_TYPE};

    use super::*;
    use tenon_policy::testing::{merged, overlay};

    #[test]
    fn overlays_conflict_only_where_they_change_the_same_thing_at_the_same_weight() {
        let priced = |key: &str, value: &str| json!({"spec": {"price": "1", "requirements": [{"key": key, "operator": "In", "values": [value]}]}});
        let spot = |patch: Value| merged(priced(CAPACITY_TYPE, "spot"), json!({"spec": patch}));
        let types = vec![tenon_model::Labels::from([(INSTANCE_TYPE.into(), "m6i.large".into())])];
        for (case, rival, conflicts) in [
            ("overlapping", priced(INSTANCE_TYPE, "m6i.large"), true),
            ("no such type", priced(INSTANCE_TYPE, "m9.large"), false),
            ("other offerings", priced(CAPACITY_TYPE, "on-demand"), false),
            ("another weight", spot(json!({"weight": 2})), false),
            ("capacity, not price", spot(json!({"price": null, "capacity": {"example.com/fuse": 1}})), false),
        ] {
            let mut snapshot = Snapshot::default();
            snapshot.insert("b".to_owned(), overlay("b", rival));
            assert_eq!(!judge(&snapshot, &overlay("a", spot(json!({}))), &types).is_true(), conflicts, "{case}");
        }
    }
}
