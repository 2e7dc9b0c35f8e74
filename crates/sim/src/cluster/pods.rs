//! A kubelet's part for pods. They run nothing: annotations say how long each step takes.

use serde_json::{Value, json};

use crate::{
    Object,
    api::PODS,
    object::{set_condition, stamp},
    world::{Task, World, seconds},
};

/// On a pod: it succeeds after running for this many seconds. Without it, it runs for ever.
pub const RUN_SECONDS: &str = "sim.tenon.sh/run-seconds";
/// On a pod: it becomes ready this many seconds after it starts. The default is 0.
pub const READY_SECONDS: &str = "sim.tenon.sh/ready-seconds";
/// On a pod: it takes this many seconds to stop, or its grace period if that is shorter. The default is 0.
pub const STOP_SECONDS: &str = "sim.tenon.sh/stop-seconds";

impl World {
    pub(crate) fn run_pod(&mut self, key: &str) {
        let Some(pod) = self.store.get(PODS, key).filter(|pod| !pod.is_finished()) else { return };
        let Some(node) = pod.node_name().filter(|node| self.has_kubelet(node)) else { return };
        let (now, task) = (self.now, Task::Pod(key.to_owned()));
        let span = |annotation| pod.annotation(annotation).parse().ok().map(seconds);
        let run = self.history.runs.get_mut(pod.uid()).expect("every pod has a history");
        self.history.turns.extend(run.started.is_none().then(|| pod.uid().to_owned()));
        let (started, told_to_stop) =
            (*run.started.get_or_insert(pod.time("/status/startTime").unwrap_or(now)), run.told_to_stop);

        let stop = told_to_stop.map(|told| told + span(STOP_SECONDS).unwrap_or_default());
        let deadline = pod["spec"]["activeDeadlineSeconds"].as_u64().map(|limit| started + seconds(limit));
        let failures = [stop, pod.time("/metadata/deletionTimestamp"), deadline].map(|end| Some((end?, "Failed")));
        let success = span(RUN_SECONDS).map(|run| (started + run, "Succeeded"));
        let end = failures.into_iter().chain([success]).flatten().min().filter(|(end, _)| self.has_come(*end, &task));
        let phase = end.map_or("Running", |(_, phase)| phase);
        let is_ready = end.is_none() && self.has_come(started + span(READY_SECONDS).unwrap_or_default(), &task);
        if end.is_some() && !pod.is_daemon() {
            self.note(format_args!("pod {key} on {node} has ended: {phase}"));
        }
        if pod["status"]["phase"] != phase || pod.is("Ready") != is_ready {
            let state = if end.is_some() { json!({"terminated": {"exitCode": 0}}) } else { json!({"running": {}}) };
            let container = |spec: &Value| json!({"name": spec["name"], "image": spec["image"], "imageID": "", "ready": is_ready, "restartCount": 0, "state": state});
            let containers = pod.items("/spec/containers").iter().map(container).collect();
            self.edit(PODS, key, |pod| {
                let status = &mut pod["status"];
                (status["phase"], status["startTime"]) = (phase.into(), stamp(started));
                status["containerStatuses"] = containers;
                set_condition(pod, json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }}), now);
            });
        }
        if end.is_some() && pod.is_deleting() {
            self.discard(PODS, key, Some(0));
        }
    }
}
