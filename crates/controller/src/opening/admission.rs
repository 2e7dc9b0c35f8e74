//! Keeps costly nodes closed, and lets in the pods that the plan has for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::FutureExt;
use tenon_model::{Closure, Pod, Snapshot};
use tenon_planner::Options;
use tenon_policy::{
    admission::{Step, Surroundings, Worths, steps},
    brake::revision,
    opening::{View, nominees},
};
use tokio::sync::Notify;

use super::{bind, open};
use crate::{
    Context, Result,
    cache::{CATALOG, GANGS, Scope},
    removal,
    runtime::{agenda::Agenda, jobs::Jobs, reconciler::Reconciler},
    topics::PLANNED,
};

const WHILE_WAITING: Duration = Duration::from_secs(5);

pub(crate) struct Admission {
    worths: Worths,
    catalog_changes: Arc<Notify>,
    /// The pools and classes that `worths` holds for.
    revisions: Vec<(String, String)>,
    agenda: Agenda,
    surroundings: Surroundings,
    surroundings_changes: Arc<Notify>,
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
        &["Pod", "Node", "NodeClaim", "NodePool", CATALOG, PLANNED]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let may_have_moved = self.surroundings_changes.notified().now_or_never().is_some();
        let ((mut scope, snapshot), catalog) = (self.agenda.take(&cx.cache), cx.inventory.catalog());
        if snapshot.node_claims.is_empty() {
            return Ok(self.agenda.wait());
        }
        if self.is_outdated(&snapshot) {
            self.worths = Worths::default();
            return self.look_up(cx, &snapshot, Vec::new()).await;
        }
        let (unpriced, is_waiting) = {
            let placements = cx.placements();
            let view = View { snapshot: &snapshot, placements: &placements, now: cx.now() };
            if may_have_moved || scope == Scope::All {
                let before = std::mem::replace(&mut self.surroundings, Surroundings::of(&view));
                match before.differences(&self.surroundings) {
                    Some(nodes) => scope.add(nodes),
                    None => scope = Scope::All,
                }
            }
            // Any pending pod bears on these. Once their pods are gone from the plan, they need one more look.
            let awaited = placements.by_claim.keys().filter_map(|name| snapshot.node_claims.get(name));
            for claim in awaited.filter(|claim| claim.node_name().is_some()) {
                scope.add([&*claim.name]);
                self.agenda.keep(&claim.name);
            }
            let steps = steps(&view, &scope.machines(&snapshot), &catalog, &self.worths, &self.surroundings);
            for (name, step) in steps.due {
                self.agenda.keep(name);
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
            return self.look_up(cx, &snapshot, unpriced).await;
        }
        Ok(if is_waiting { WHILE_WAITING } else { self.agenda.wait() })
    }
}

impl Admission {
    pub(crate) fn new(cx: &Context) -> Self {
        let catalog_changes =
            cx.cache.subscribe(&[CATALOG, "EC2NodeClass", "NodeOverlay", "DaemonSet", "DeviceProfile"]);
        Self {
            worths: Worths::default(),
            catalog_changes,
            revisions: Vec::new(),
            agenda: Agenda::new(&cx.cache, &["Pod", "Node", "NodeClaim", "NodePool"]),
            surroundings: Surroundings::default(),
            surroundings_changes: cx.cache.subscribe(&["Node", "NodeClaim", "ProvisioningRequest", GANGS, PLANNED]),
        }
    }

    /// A pool's status changes with every node, so pools are compared by their revision.
    fn is_outdated(&mut self, snapshot: &Snapshot) -> bool {
        let pools = snapshot.node_pools.values();
        let revisions: Vec<_> = pools.map(|pool| (pool.name.clone(), revision(snapshot, pool))).collect();
        let has_changed = self.catalog_changes.notified().now_or_never().is_some() || revisions != self.revisions;
        self.revisions = revisions;
        has_changed
    }

    /// Ends the pass. The next comes at once, and takes in all machines.
    async fn look_up(&mut self, cx: &Arc<Context>, snapshot: &Arc<Snapshot>, pods: Vec<Arc<Pod>>) -> Result<Duration> {
        self.agenda.keep_all();
        let (catalog, snapshot, mut worths) = (cx.inventory.catalog(), Arc::clone(snapshot), self.worths.clone());
        // A brake that holds for minutes says nothing of what a pod is worth.
        let options = Options { throttles: BTreeMap::new(), ..cx.options(&snapshot) };
        let look_up = move || {
            worths.add(&snapshot, &catalog, &options, &pods);
            worths
        };
        self.worths = cx.clock.compute(look_up).await?;
        Ok(Duration::ZERO)
    }
}

async fn close(cx: Arc<Context>, node: String) -> Result<Duration> {
    removal::set_closed(&cx, &node, Closure::Cost, true).await.map(|()| Duration::ZERO)
}
