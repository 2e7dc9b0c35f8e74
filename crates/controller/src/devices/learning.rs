//! Stores on each NodePool where its real nodes differ from the prediction.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use kube::ResourceExt;
use tenon_api::{self as api, keys};
use tenon_metrics::{Gauge, owned};
use tenon_model::NodePool;
use tenon_planner::predict::{Findings, Lessons, Predictor};

use super::settling::Settling;
use crate::{
    Context, Result,
    cache::{CATALOG, STARTING_POD},
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

static DIFFERENCES: Gauge = Gauge::new(
    "tenon_prediction_differences",
    "Ways in which real nodes of a pool and type differ from the prediction",
);

#[derive(Default)]
pub(crate) struct Learner {
    settling: Settling,
}

#[async_trait]
impl Reconciler for Learner {
    fn name(&self) -> &'static str {
        "learning"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &[
            "NodePool",
            "EC2NodeClass",
            "NodeClaim",
            "Node",
            "DaemonSet",
            "ResourceSlice",
            "DeviceProfile",
            STARTING_POD,
            CATALOG,
        ]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, catalog, now) = (cx.cache.snapshot(), cx.inventory.catalog(), cx.now());
        let predictor =
            Predictor::new(&snapshot, &catalog).with_overlays(cx.settings.policy.feature_gates.node_overlay);
        self.settling.follow(&snapshot, now);
        let mut series = HashMap::<_, f64>::new();
        for pool in snapshot.node_pools.values().filter(|pool| pool.is_managed()) {
            let findings = predictor.findings(pool, |claim| self.settling.maturity(&snapshot, claim, now));
            for (name, finding) in &findings {
                for (kind, _) in &finding.differences {
                    let labels = owned(&[("nodepool", &pool.name), ("instance_type", name), ("kind", kind)]);
                    *series.entry(labels).or_default() += 1.0;
                }
            }
            let wanted = Lessons::of(pool).updated(&findings, now).encode();
            if wanted.as_deref() != pool.annotation(keys::LEARNT) {
                jobs.start("store", &pool.name, store(Arc::clone(cx), Arc::clone(pool), wanted, findings));
            }
        }
        cx.metrics.replace(&DIFFERENCES, series);
        Ok(self.settling.next_look(&snapshot, now))
    }
}

async fn store(cx: Arc<Context>, pool: Arc<NodePool>, text: Option<String>, findings: Findings) -> Result<Duration> {
    let change = |object: &mut api::NodePool| {
        object.annotations_mut().remove(keys::LEARNT);
        object.annotations_mut().extend(text.clone().map(|text| (keys::LEARNT.to_owned(), text)));
    };
    cx.api.edit(&pool.object, change).await?;
    let before = Lessons::of(&pool);
    let news =
        findings.iter().filter(|(name, it)| !it.differences.is_empty() && before.0.get(*name) != Some(&it.lesson));
    for (name, finding) in news {
        let clauses: Vec<_> = finding.differences.iter().map(|(_, clause)| clause.as_str()).collect();
        let (subject, message) =
            (Subject::of(&pool.object), format!("{name} differs from its prediction: {}", clauses.join("; ")));
        // Sizes are only ever estimates, so a correction is no cause for alarm.
        let routine = finding.differences.iter().all(|(kind, _)| ["memory", "size"].contains(kind));
        let event = if routine {
            Event::normal(subject, "PredictionDiffers", message)
        } else {
            Event::warning(subject, "PredictionDiffers", message)
        };
        cx.events.publish(event);
    }
    Ok(Duration::from_secs(1))
}
