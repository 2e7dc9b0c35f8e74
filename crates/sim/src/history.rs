//! What has happened to pods, and what the controller has done.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Object,
    world::{World, between},
};

#[derive(Default)]
pub(crate) struct History {
    /// By UID.
    pub runs: BTreeMap<String, PodRun>,
    /// A pod's UID, each time that one starts or ends.
    pub turns: Vec<String>,
    pub removals: Vec<Removal>,
    pub events: Vec<Value>,
    /// The controller's last change to the cluster or to an instance. Events do not count.
    pub last_change: Option<(Timestamp, String)>,
}

/// The life of one pod.
#[derive(Clone, Debug)]
pub struct PodRun {
    /// `namespace/name`.
    pub pod: String,
    pub is_daemon: bool,
    pub created: Timestamp,
    pub node: Option<String>,
    pub started: Option<Timestamp>,
    pub told_to_stop: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub succeeded: bool,
}

impl PodRun {
    /// From its creation to its start.
    pub fn wait(&self) -> Option<Duration> {
        Some(between(self.created, self.started?))
    }
}

/// The controller took a pod off its node.
#[derive(Clone, Debug)]
pub struct Removal {
    pub at: Timestamp,
    /// The pod, as it was just before.
    pub pod: Arc<Value>,
    pub node: String,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    Evicted,
    /// Deleted, which no PodDisruptionBudget can refuse.
    Deleted,
    /// Its instance was terminated under it.
    Terminated,
}

impl World {
    pub(crate) fn record_change(&mut self, what: String) {
        self.note(format_args!("> {what}"));
        self.history.last_change = Some((self.now, what));
    }

    /// Pods of DaemonSets, and pods that had ended or were ending anyway, are left out.
    pub(crate) fn record_removal(&mut self, pod: Arc<Value>, how: How) {
        let Some(node) = pod.node_name().map(str::to_owned) else { return };
        self.audit_removal(&pod, &node, how);
        if !pod.is_daemon() && !pod.is_finished() && !pod.is_deleting() {
            self.note(format_args!("pod {} on {node}: {how:?}", pod.key()));
            self.history.removals.push(Removal { at: self.now, pod, node, how });
        }
    }
}
