//! Follows the workloads of CapacityBuffers, and writes the buffers' status. Their launches are part of every plan.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::{apps::v1 as apps, core::v1::PodTemplateSpec};
use kube::{Api, Client};
use tenon_api::{
    self as api, Condition, ConditionStatus, Conditions,
    capacity_buffer::{ACTIVE_CAPACITY, PROVISIONING, READY_FOR_PROVISIONING},
};
use tenon_model::{ObjectKey, ObjectRef, PodTemplate, Scalable, Snapshot, Table};
use tenon_planner::gang::Headroom;
use tokio::time::Instant;
use tracing::warn;

use crate::{
    Context, Result,
    runtime::{jobs::Jobs, reconciler::Reconciler},
    topics::HEADROOM,
};

/// Workloads are not watched, since a cluster has many and buffers follow few.
const WORKLOAD_REFRESH: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Keeper {
    /// The workloads that were last read, and when.
    read: Option<(Vec<ObjectRef>, Instant)>,
}

#[async_trait]
impl Reconciler for Keeper {
    fn name(&self) -> &'static str {
        "headroom"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["NodePool", "NodeClaim", "CapacityBuffer", "PodTemplate", "Pod"]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn pass(&mut self, cx: &Arc<Context>, _: &mut Jobs) -> Result<Duration> {
        let (snapshot, gates) = (cx.cache.snapshot(), cx.settings.policy.feature_gates);
        if !gates.capacity_buffer || snapshot.capacity_buffers.is_empty() {
            return Ok(Duration::from_mins(1));
        }
        let followed: Vec<_> = snapshot.capacity_buffers.values().filter_map(|buffer| buffer.scalable()).collect();
        if self.read.as_ref().is_none_or(|(read, at)| *read != followed || at.elapsed() >= WORKLOAD_REFRESH) {
            let scalables = read_workloads(cx.api.client(), &snapshot).await;
            self.read = Some((followed, Instant::now()));
            if scalables != snapshot.scalables {
                cx.cache.amend(HEADROOM, |snapshot| snapshot.scalables = scalables);
            }
        }
        // A pod that binds into a buffer's room was never unschedulable, so nothing else would ask for a plan.
        cx.cache.announce(HEADROOM);
        Ok(WORKLOAD_REFRESH)
    }
}

/// The workloads that buffers follow. One that cannot be read just now keeps its last reading.
pub async fn read_workloads(client: &Client, snapshot: &Snapshot) -> Table<ObjectRef, Scalable> {
    let mut scalables = Table::default();
    for target in snapshot.capacity_buffers.values().filter_map(|buffer| buffer.scalable()) {
        let scalable = match read_workload(client, &target).await {
            Ok(found) => found.and_then(|(replicas, template)| {
                let replicas = usize::try_from(replicas.unwrap_or(1)).ok()?;
                Some(Arc::new(Scalable { replicas, template: PodTemplate::new(&template, None).ok()? }))
            }),
            Err(error) => {
                warn!(%target, %error, "cannot read the workload that a CapacityBuffer follows");
                snapshot.scalables.get(&target).cloned()
            }
        };
        scalables.extend(scalable.map(|scalable| (target, scalable)));
    }
    scalables
}

async fn read_workload(client: &Client, target: &ObjectRef) -> kube::Result<Option<(Option<i32>, PodTemplateSpec)>> {
    let (client, namespace, name) = (client.clone(), target.namespace.as_deref().unwrap_or_default(), &target.name);
    Ok(match target.kind {
        "Deployment" => {
            let found = Api::<apps::Deployment>::namespaced(client, namespace).get_opt(name).await?;
            found.map(|it| (it.spec.replicas, it.spec.template))
        }
        "StatefulSet" => {
            let found = Api::<apps::StatefulSet>::namespaced(client, namespace).get_opt(name).await?;
            found.map(|it| (it.spec.replicas, it.spec.template))
        }
        _ => {
            let found = Api::<apps::ReplicaSet>::namespaced(client, namespace).get_opt(name).await?;
            found.map(|it| (it.spec.replicas, it.spec.template.unwrap_or_default()))
        }
    })
}

/// Writes what a plan found into the buffers' status. The next plan makes up for a write that fails.
pub(crate) async fn report(cx: &Context, snapshot: &Snapshot, buffers: &BTreeMap<ObjectKey, Headroom>) {
    let now = cx.now();
    for (buffer, headroom) in buffers.iter().filter_map(|(key, it)| Some((snapshot.capacity_buffers.get(key)?, it))) {
        let generation = buffer.resolve(snapshot).ok().and_then(|(template, _)| template.generation);
        let change = |object: &mut api::CapacityBuffer| {
            let status = object.status.get_or_insert_default();
            status.replicas = i32::try_from(headroom.wanted).ok();
            status.pod_template_ref = object.spec.pod_template_ref.clone();
            status.pod_template_generation = generation;
            status.provisioning_strategy = Some(ACTIVE_CAPACITY.to_owned());
            for condition in conditions(headroom) {
                status.conditions.set(condition.observed(object.metadata.generation), now);
            }
        };
        if let Err(error) = cx.api.edit(&buffer.object, change).await {
            warn!(buffer = %buffer.key, %error, "cannot write a CapacityBuffer's status");
        }
    }
}

fn conditions(headroom: &Headroom) -> [Condition; 2] {
    if let Some(cause) = &headroom.unresolved {
        return [
            Condition::failed(READY_FOR_PROVISIONING, cause.reason(), cause.to_string()),
            Condition::failed(PROVISIONING, "NotReadyForProvisioning", cause.to_string()),
        ];
    }
    let room = match headroom.wanted {
        0 => Condition::failed(PROVISIONING, "BufferEmpty", "the buffer stands for no pod"),
        wanted if headroom.ready < wanted => {
            Condition::failed(PROVISIONING, "RequiresNewCapacity", headroom.to_string())
        }
        _ => Condition::new(PROVISIONING, ConditionStatus::True, "FitsExistingCapacity", headroom.to_string()),
    };
    [Condition::new(READY_FOR_PROVISIONING, ConditionStatus::True, "Resolved", "its pods are known"), room]
}
