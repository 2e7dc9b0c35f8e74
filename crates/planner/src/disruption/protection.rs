//! The pods that must not be evicted.

use jiff::Timestamp;
use tenon_api::keys;
use tenon_model::{NodePool, Pod, Snapshot};

/// Reads as the rest of a sentence that starts with the pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Protection {
    #[error("has the annotation {0}")]
    Annotation(&'static str),
    #[error("is covered by PodDisruptionBudget {0}, which allows no eviction now")]
    Budget(String),
    #[error("is covered by both PodDisruptionBudgets {0} and {1}, and so cannot be evicted")]
    SeveralBudgets(String, String),
    #[error("runs on a GPU and belongs to no ReplicaSet, so evicting it could lose its work")]
    GpuWork,
    #[error("is one of a group of pods and belongs to no ReplicaSet, so evicting it could lose the work of all")]
    GangMember,
}

impl Protection {
    /// Whether it guards a job, which ends by itself.
    pub fn is_work(&self) -> bool {
        matches!(self, Self::GpuWork | Self::GangMember)
    }

    /// Whether the Eviction API enforces it, so that a drain need not.
    pub fn is_budget(&self) -> bool {
        matches!(self, Self::Budget(_) | Self::SeveralBudgets(..))
    }
}

/// What keeps a pod on a node of this pool or of none, if anything does.
pub fn why_pod_stays(snapshot: &Snapshot, pool: Option<&NodePool>, pod: &Pod, now: Timestamp) -> Option<Protection> {
    if !pod.is_active() {
        return None;
    }
    if pod.asks_not_to_be_disrupted(now) {
        let is_autoscalers = pod.annotations.get(keys::SAFE_TO_EVICT).is_some_and(|value| value == "false");
        return Some(Protection::Annotation(if is_autoscalers { keys::SAFE_TO_EVICT } else { keys::DO_NOT_DISRUPT }));
    }
    if pod.belongs_to_node() {
        return None;
    }
    let is_spared = !pod.may_be_moved() && pool.and_then(|pool| pool.annotation(keys::EVICT_GPU_JOBS)) != Some("true");
    let work = uses_accelerator(pod).then_some(Protection::GpuWork);
    let work = work.or((!pod.memberships.is_empty()).then_some(Protection::GangMember));
    work.filter(|_| is_spared && !pod.is_owned_by("ReplicaSet")).or_else(|| budget_against(snapshot, pod))
}

pub(super) fn uses_accelerator(pod: &Pod) -> bool {
    !pod.shape.claims.is_empty() || pod.shape.requests.iter().any(|(name, _)| crate::warnings::is_accelerator(name))
}

fn budget_against(snapshot: &Snapshot, pod: &Pod) -> Option<Protection> {
    let mut budgets = snapshot.budgets_of(pod);
    let (key, budget) = budgets.next()?;
    if let Some((other, _)) = budgets.next() {
        return Some(Protection::SeveralBudgets(key.name.clone(), other.name.clone()));
    }
    let is_spent = budget.disruptions_allowed.map_or(budget.never_allows, |allowed| allowed <= 0);
    (is_spent && (pod.ready || !budget.lets_unhealthy_go)).then(|| Protection::Budget(key.name.clone()))
}
