//! Keeps costly nodes closed, and lets in the pods that the plan has for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use tenon_model::{Closure, Pod, Residents, Snapshot, Table};
use tenon_planner::Options;
use tenon_policy::{
    admission::{Step, Worths, steps, stirred},
    brake::revision,
    opening::{View, nominees},
};
use tokio::sync::Notify;

use super::{bind, open};
use crate::{
    Context, Result,
    cache::CATALOG,
    removal,
    runtime::{jobs::Jobs, reconciler::Reconciler},
    topics::PLANNED,
};

/// Pods come first.
const TOPICS: &[&str] = &["Pod", "Node", "NodeClaim", "NodePool", CATALOG, PLANNED];
const WHILE_WAITING: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(10);

pub(crate) struct Admission {
    worths: Worths,
    catalog_changes: Arc<Notify>,
    /// The pools and classes that `worths` holds for.
    revisions: Vec<(String, String)>,
    changes_besides_pods: Arc<Notify>,
    /// The pods of each node at the last pass, if that left nothing to do.
    settled: Option<Table<String, Residents>>,
}

#[async_trait]
impl Reconciler for Admission {
    fn name(&self) -> &'static str {
        "admission"
    }

    fn is_urgent(&self) -> bool {
        true
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        TOPICS
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let is_more_than_pods = self.changes_besides_pods.notified().now_or_never().is_some();
        let mut settled = self.settled.take().filter(|_| !is_more_than_pods);
        let (snapshot, catalog, placements) = (cx.cache.snapshot(), cx.inventory.catalog(), cx.placements());
        if snapshot.node_claims.is_empty() {
            return Ok(AT_REST);
        }
        if self.is_outdated(&snapshot) {
            (self.worths, settled) = (Worths::default(), None);
            self.look_up(cx, &snapshot, Vec::new()).await?;
        }
        let (unpriced, is_waiting) = {
            let view = View { snapshot: &snapshot, placements: &placements, now: cx.now() };
            let machines = settled.map_or_else(|| snapshot.machines(), |before| stirred(&view, &before));
            let steps = steps(&view, &machines, &catalog, &self.worths);
            self.settled = steps.is_settled().then(|| snapshot.pods.by_node().clone());
            for (name, step) in steps.due {
                let (cx, node) = (Arc::clone(cx), name.to_owned());
                match step {
                    Step::Close => jobs.start("close", name, close(cx, node)),
                    Step::Open(pods) => {
                        jobs.start("open", name, open(cx, node, Closure::Cost, nominees(&snapshot, &pods)))
                    }
                    Step::Bind(pods) => {
                        jobs.start("bind", name, bind(cx, node, pods, "so that cheaper pods do not take its room"))
                    }
                }
            }
            (steps.unpriced, steps.is_waiting)
        };
        if !unpriced.is_empty() {
            return self.look_up(cx, &snapshot, unpriced).await.map(|()| Duration::ZERO);
        }
        Ok(if is_waiting { WHILE_WAITING } else { AT_REST })
    }
}

impl Admission {
    pub(crate) fn new(cx: &Context) -> Self {
        let catalog_changes =
            cx.cache.subscribe(&[CATALOG, "EC2NodeClass", "NodeOverlay", "DaemonSet", "DeviceProfile"]);
        let changes_besides_pods = cx.cache.subscribe(&TOPICS[1..]);
        Self { worths: Worths::default(), catalog_changes, revisions: Vec::new(), changes_besides_pods, settled: None }
    }

    /// A pool's status changes with every node, so pools are compared by their revision.
    fn is_outdated(&mut self, snapshot: &Snapshot) -> bool {
        let pools = snapshot.node_pools.values();
        let revisions: Vec<_> = pools.map(|pool| (pool.name.clone(), revision(snapshot, pool))).collect();
        let has_changed = self.catalog_changes.notified().now_or_never().is_some() || revisions != self.revisions;
        self.revisions = revisions;
        has_changed
    }

    async fn look_up(&mut self, cx: &Arc<Context>, snapshot: &Arc<Snapshot>, pods: Vec<Arc<Pod>>) -> Result<()> {
        let (catalog, snapshot, mut worths) = (cx.inventory.catalog(), Arc::clone(snapshot), self.worths.clone());
        // A brake that holds for minutes says nothing of what a pod is worth.
        let options = Options { throttles: BTreeMap::new(), ..cx.options(&snapshot) };
        let look_up = move || {
            worths.add(&snapshot, &catalog, &options, &pods);
            worths
        };
        self.worths = cx.clock.compute(look_up).await?;
        Ok(())
    }
}

async fn close(cx: Arc<Context>, node: String) -> Result<Duration> {
    removal::set_closed(&cx, &node, Closure::Cost, true).await.map(|()| Duration::ZERO)
}
