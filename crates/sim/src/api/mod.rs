//! The API server.
//!
//! `store` keeps objects and feeds watches, `verbs` changes them, `admission` and `schema` complete and check what is
//! sent, and `http` serves all that to a `kube::Client`. Any kind is served, in any version.

mod admission;
mod http;
mod schema;
mod store;
mod verbs;

use serde_json::Value;

pub(crate) use self::{
    admission::is_namespaced,
    http::client,
    store::Store,
    verbs::{Part, Refusal},
};
use crate::Object;

pub(crate) const BUDGETS: &str = "poddisruptionbudgets";
pub(crate) const CLAIMS: &str = "resourceclaims";
pub(crate) const DAEMON_SETS: &str = "daemonsets";
pub(crate) const NODES: &str = "nodes";
pub(crate) const NODE_CLAIMS: &str = "nodeclaims";
pub(crate) const POOLS: &str = "nodepools";
pub(crate) const PODS: &str = "pods";
pub(crate) const SLICES: &str = "resourceslices";

/// Where objects are kept: under their plural, followed by their group unless that is Kubernetes's or one of ours.
fn collection(plural: &str, group: &str) -> String {
    let is_ours = matches!(group, "karpenter.sh" | "karpenter.k8s.aws" | "tenon.sh" | "autoscaling.x-k8s.io");
    if is_ours || !group.contains('.') || group.ends_with(".k8s.io") {
        plural.to_owned()
    } else {
        format!("{plural}.{group}")
    }
}

/// The collection of a kind such as `Pod`, or `Job.batch.volcano.sh`.
pub(crate) fn collection_of(kind: &str) -> String {
    let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
    let singular = kind.to_lowercase();
    let plural = match singular.strip_suffix("cy") {
        Some(stem) => format!("{stem}cies"),
        None if singular.ends_with('s') => format!("{singular}es"),
        None => format!("{singular}s"),
    };
    collection(&plural, group)
}

/// The collection of an object, or of what a reference points to.
pub(crate) fn collection_for(object: &Value) -> String {
    let group = object.text("/apiVersion").split_once('/').map_or("", |(group, _)| group);
    collection_of(&format!("{}.{group}", object.text("/kind")))
}
