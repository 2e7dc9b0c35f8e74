//! The status of PodDisruptionBudgets, and the Eviction API that spends it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tenon_checker::select;

use crate::{
    Object,
    api::{BUDGETS, PODS, Refusal, collection_for},
    object::key,
    world::{Task, World},
};

impl World {
    fn budgets_in(&self, namespace: &str, selects: impl Fn(&Value) -> bool) -> Vec<Arc<Value>> {
        let all = self.store.all(BUDGETS);
        all.filter(|budget| budget.namespace() == namespace && selects(&budget["spec"]["selector"])).cloned().collect()
    }

    pub(crate) fn budgets_of(&self, pod: &Value) -> Vec<Arc<Value>> {
        let labels = select::labels(pod.at("/metadata/labels"));
        self.budgets_in(pod.namespace(), |selector| select::selects(selector, &labels))
    }

    pub(super) fn recount_budgets(&mut self, namespace: &str, selects: impl Fn(&Value) -> bool) {
        self.budgets_in(namespace, selects).iter().for_each(|budget| self.soon(Task::Budget(budget.key())));
    }

    pub(crate) fn count_budget(&mut self, key: &str) {
        let Some(budget) = self.store.get(BUDGETS, key) else { return };
        let spec = &budget["spec"];
        let covered = self.index.pods.values().filter(|pod| select::selects(&spec["selector"], &pod.labels));
        let pods: Vec<_> =
            covered.map(|pod| &*pod.object).filter(|pod| pod.namespace() == budget.namespace()).collect();
        let healthy = pods.iter().filter(|pod| pod.is("Ready") && !pod.is_deleting()).count() as i64;
        let expected = if spec["minAvailable"].is_number() { pods.len() as i64 } else { self.scale_of(&pods) };
        let desired = match &spec["maxUnavailable"] {
            Value::Null => portion(&spec["minAvailable"], expected),
            unavailable => (expected - portion(unavailable, expected)).max(0),
        };
        let status = json!({
            "observedGeneration": budget["metadata"]["generation"],
            "expectedPods": expected,
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": if expected > 0 { (healthy - desired).max(0) } else { 0 },
        });
        self.edit(BUDGETS, key, |budget| budget["status"] = status);
    }

    /// The replicas that the pods' controllers ask for. Bare pods and Jobs have no scale, so they add nothing.
    fn scale_of(&self, pods: &[&Value]) -> i64 {
        let scale = |pod: &&Value| {
            let owner =
                self.store.get(&collection_for(pod.owner()), &key(pod.namespace(), pod.owner().text("/name")))?;
            Some((owner.uid().to_owned(), owner["spec"]["replicas"].as_i64()?))
        };
        pods.iter().filter_map(scale).collect::<BTreeMap<_, _>>().values().sum()
    }

    pub(crate) fn evict(&mut self, pod: &Value, options: &Value) -> Result<(), Refusal> {
        let is_exempt = pod["status"]["phase"] != "Running" || pod.is_deleting();
        let mut spent = None;
        match self.budgets_of(pod).as_slice() {
            _ if is_exempt => {}
            [] => {}
            [budget] => {
                let count = |field: &str| budget["status"][field].as_i64().unwrap_or(0);
                let is_whole = count("currentHealthy") >= count("desiredHealthy") && count("desiredHealthy") > 0;
                let is_lenient = is_whole || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow";
                if pod.is("Ready") || !is_lenient {
                    let is_current = budget["status"]["observedGeneration"] == budget["metadata"]["generation"];
                    if !is_current || count("disruptionsAllowed") == 0 {
                        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
                        return Err(Refusal::new(429, "TooManyRequests", message));
                    }
                    spent = Some((budget.key(), count("disruptionsAllowed") - 1));
                }
            }
            _ => {
                let message =
                    "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
                return Err(Refusal::new(500, "InternalError", message));
            }
        }
        self.delete(PODS, &pod.key(), options)?;
        if let Some((budget, left)) = spent {
            self.edit(BUDGETS, &budget, |budget| budget["status"]["disruptionsAllowed"] = left.into());
        }
        Ok(())
    }
}

/// A count, or a percentage of `whole` rounded up.
pub(crate) fn portion(amount: &Value, whole: i64) -> i64 {
    match amount.text("").strip_suffix('%').and_then(|percent| percent.parse::<i64>().ok()) {
        Some(percent) => (whole * percent + 99) / 100,
        None => amount.as_i64().or_else(|| amount.text("").parse().ok()).unwrap_or(0),
    }
}
