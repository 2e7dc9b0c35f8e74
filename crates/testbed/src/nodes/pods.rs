//! The kubelet's part for pods: starting them, and confirming that they have stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::DriverHealth;
use crate::{ApiError, Cluster, Object};

/// Annotates a pod with how many seconds it takes to stop, within its grace period. The default is 0.
pub const STOP_SECONDS: &str = "testbed.tenon.sh/stop-seconds";

/// Pods by node, then by uid.
type Table = BTreeMap<String, BTreeMap<String, Arc<Value>>>;

/// All bound pods, kept current by one watch for every node.
#[derive(Default)]
pub(super) struct BoundPods(Mutex<Table>);

impl BoundPods {
    pub(super) fn on(&self, node: &str) -> Vec<Arc<Value>> {
        self.0.lock().get(node).map(|pods| pods.values().cloned().collect()).unwrap_or_default()
    }

    pub(super) async fn watch(&self, cluster: &Cluster) {
        let api = kube::Api::<DynamicObject>::all_with(cluster.client(), &ApiResource::erase::<Pod>(&()));
        let mut events = watcher(api, watcher::Config::default().fields("spec.nodeName!=")).boxed();
        let mut relisted = Table::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => relisted.clear(),
                Ok(Event::InitApply(pod)) => store(&mut relisted, pod, true),
                Ok(Event::InitDone) => *self.0.lock() = std::mem::take(&mut relisted),
                Ok(Event::Apply(pod)) => store(&mut self.0.lock(), pod, true),
                Ok(Event::Delete(pod)) => store(&mut self.0.lock(), pod, false),
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }
}

fn store(table: &mut Table, mut pod: DynamicObject, exists: bool) {
    pod.metadata.managed_fields = None;
    let pod = json!(pod);
    let on_node = table.entry(pod.text("/spec/nodeName").to_owned()).or_default();
    let uid = pod.text("/metadata/uid").to_owned();
    if exists {
        on_node.insert(uid, Arc::new(pod));
    } else {
        on_node.remove(&uid);
    }
}

pub(super) fn is_finished(pod: &Value) -> bool {
    matches!(pod.text("/status/phase"), "Succeeded" | "Failed")
}

/// Whether a pod that is being deleted has had its time to stop.
pub(super) fn has_stopped(pod: &Value) -> bool {
    let Ok(deadline) = pod.text("/metadata/deletionTimestamp").parse::<Timestamp>() else { return false };
    let grace = pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0);
    let spare = grace.saturating_sub(pod.annotation(STOP_SECONDS).parse().unwrap_or(0));
    Timestamp::now() + Duration::from_secs(spare) >= deadline
}

fn path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name())
}

pub(super) async fn report(cluster: &Cluster, pod: &Value, health: DriverHealth) -> Result<(), ApiError> {
    let now = format!("{:.0}", Timestamp::now());
    let (phase, state, restarts) = match health {
        DriverHealth::Healthy | DriverHealth::Silent => ("Running", json!({"running": {"startedAt": now}}), 0),
        DriverHealth::CannotPull => ("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}}), 0),
        DriverHealth::Crashing => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}}), 5),
    };
    let is_ready = state.get("running").is_some();
    let container = |spec: &Value| {
        json!({
            "name": spec["name"], "image": spec["image"], "imageID": "", "state": state,
            "ready": is_ready, "restartCount": restarts,
        })
    };
    let condition =
        |kind, holds| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let status = json!({
        "phase": phase,
        "startTime": now,
        "conditions": [condition("PodScheduled", true), condition("ContainersReady", is_ready), condition("Ready", is_ready)],
        "containerStatuses": pod.items("/spec/containers").iter().map(container).collect::<Value>(),
    });
    // The version keeps this from undoing a test's own change, such as a finished phase.
    let patch = json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status});
    cluster.merge(&format!("{}/status", path(pod)), &patch).await.map(drop)
}

pub(super) async fn remove(cluster: &Cluster, pod: &Value) -> Result<(), ApiError> {
    let same_pod = json!({"uid": pod["metadata"]["uid"]});
    // A Job counts its pod, and lets it go, only once the phase is final.
    if !is_finished(pod) && !pod.items("/metadata/finalizers").is_empty() {
        let failed = json!({"metadata": same_pod, "status": {"phase": "Failed"}});
        cluster.merge(&format!("{}/status", path(pod)), &failed).await?;
    }
    let options = json!({"gracePeriodSeconds": 0, "preconditions": same_pod});
    cluster.send(Method::DELETE, &path(pod), "application/json", &options).await.map(drop)
}
