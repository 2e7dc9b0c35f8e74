//! CapacityBuffers: stand-ins that take whatever room real pods leave, and launch nodes for the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tenon_model::{ObjectKey, ObjectRef, Pod, PodShape, Snapshot, Unresolved};

use super::{keys_of, stand_ins};
use crate::{Options, Plan, Refusal, Warning};

/// How much of a buffer's room there is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headroom {
    /// In pods.
    pub wanted: usize,
    /// On nodes that can take a pod now.
    pub ready: usize,
    /// The machines that hold some of it, those that are still starting included.
    pub hosts: BTreeSet<String>,
    /// Why a part of it cannot be had.
    pub refusal: Option<Arc<Refusal>>,
    pub unresolved: Option<Unresolved>,
}

impl std::fmt::Display for Headroom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(cause) = &self.unresolved {
            return cause.fmt(f);
        }
        write!(f, "there is room for {} of {} pods", self.ready, self.wanted)?;
        match &self.refusal {
            Some(refusal) => write!(f, "; {refusal}"),
            None if self.ready < self.wanted => f.write_str("; new nodes give the rest"),
            None => Ok(()),
        }
    }
}

pub(super) struct Buffers(BTreeMap<ObjectKey, Result<Vec<Arc<Pod>>, Unresolved>>);

impl Buffers {
    pub(super) fn of(snapshot: &Snapshot, options: &Options) -> Self {
        let active = snapshot.capacity_buffers.values().filter(|buffer| options.fill_buffers && buffer.is_active());
        let pods = active.map(|buffer| {
            let pods = buffer.resolve(snapshot).map(|(template, size)| {
                // A volume belongs to one pod, and would tie the spare room to that pod's zone.
                let shape = PodShape {
                    priority: Some(i32::MIN),
                    ephemeral_volumes: Vec::new(),
                    ..PodShape::clone(&template.pod.shape)
                };
                let pod = Pod { shape: Arc::new(shape), volume_claims: Vec::new(), ..template.pod.clone() };
                stand_ins(&pod, &buffer.key, "spare", size)
            });
            (buffer.key.clone(), pods)
        });
        Self(pods.collect())
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = Arc<Pod>> {
        self.0.values().flatten().flatten().cloned()
    }

    /// Takes the stand-ins out of `plan`, but for those on new nodes, which say what these are for.
    pub(super) fn account(self, snapshot: &Snapshot, plan: &mut Plan) -> BTreeMap<ObjectKey, Headroom> {
        let account = |(key, pods): (ObjectKey, Result<Vec<_>, _>)| {
            let headroom = match pods {
                Ok(pods) => take_out(snapshot, plan, &pods),
                Err(unresolved) => Headroom { unresolved: Some(unresolved), ..Headroom::default() },
            };
            let cause = headroom.unresolved.as_ref().map(Unresolved::to_string);
            if let Some(message) = cause.or(headroom.refusal.as_ref().map(ToString::to_string)) {
                let object = ObjectRef::namespaced("CapacityBuffer", &key);
                plan.warnings.push(Warning { object, reason: "BufferNotFilled", message });
            }
            (key, headroom)
        };
        self.0.into_iter().map(account).collect()
    }
}

fn take_out(snapshot: &Snapshot, plan: &mut Plan, pods: &[Arc<Pod>]) -> Headroom {
    let own = keys_of(pods);
    let mut headroom = Headroom { wanted: pods.len(), ..Headroom::default() };
    for node in &mut plan.existing {
        let count = node.pods.extract_if(.., |pod| own.contains(pod)).count();
        let claim = node.claim.as_ref().and_then(|name| snapshot.node_claims.get(name));
        headroom.ready += if claim.is_none_or(|claim| claim.is_initialized()) { count } else { 0 };
        headroom.hosts.extend((count > 0).then(|| node.name.clone()));
    }
    plan.existing.retain(|node| !node.pods.is_empty());
    plan.binding_order.retain(|pod| !own.contains(pod));
    headroom.refusal = plan.unplaced.extract_if(.., |it| own.contains(&it.pod)).last().map(|it| it.refusal);
    headroom
}
