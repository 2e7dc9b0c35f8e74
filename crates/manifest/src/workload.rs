//! Deployments, ReplicaSets, StatefulSets and Jobs, and the pods that they still lack.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use tenon_model::{
    Invalid, ObjectKey, ObjectRef, Owner, Phase, Pod, PodTemplate, Requirements, Scalable, Snapshot, VolumeClaim,
};

use crate::error::{Error, Origin, Warning};
use crate::framework::{Owners, is_among};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    /// First, because its pods' names are not ours to choose.
    StatefulSet,
    Deployment,
    ReplicaSet,
    Job,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::StatefulSet => "StatefulSet",
            Self::Deployment => "Deployment",
            Self::ReplicaSet => "ReplicaSet",
            Self::Job => "Job",
        }
    }

    fn named(name: &str) -> Option<Self> {
        [Self::StatefulSet, Self::Deployment, Self::ReplicaSet, Self::Job].into_iter().find(|kind| kind.name() == name)
    }
}

pub(crate) type Id = (Kind, ObjectKey);

pub(crate) struct Workload {
    pub id: Id,
    owner: Option<Owner>,
    deleting: bool,
    suspended: bool,
    selector: Option<Requirements>,
    demand: Demand,
    /// The template as a pod, and what the model makes of it. All replicas share the latter's shape.
    pub template: core::Pod,
    pub prototype: Pod,
}

enum Demand {
    Replicas(usize),
    Ordinals { first: usize, count: usize, volumes: Vec<(String, Arc<VolumeClaim>)> },
    Completions { parallelism: usize, completions: Option<usize>, succeeded: usize },
}

fn count(field: Option<i32>, default: usize) -> usize {
    field.map_or(default, |count| usize::try_from(count).unwrap_or(0))
}

impl Workload {
    fn new(
        kind: Kind,
        meta: &ObjectMeta,
        selector: Option<&LabelSelector>,
        template: core::PodTemplateSpec,
        demand: Demand,
    ) -> Result<Self, Invalid> {
        let key = ObjectKey::from(meta);
        let template = core::Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
        let mut prototype = Pod::admitted(&template).map_err(|fault| fault.within("spec.template"))?;
        // A Deployment's pods belong to its ReplicaSet, and consolidation goes by that.
        let owner_kind = if kind == Kind::Deployment { Kind::ReplicaSet } else { kind };
        prototype.owner = Some(Owner { kind: owner_kind.name().to_owned(), name: key.name.clone() });
        Ok(Self {
            id: (kind, key),
            owner: Owner::of(meta),
            deleting: meta.deletion_timestamp.is_some(),
            suspended: false,
            selector: Requirements::from_selector("spec.selector", selector)?.filter(|selector| !selector.0.is_empty()),
            demand,
            template,
            prototype,
        })
    }

    pub(crate) fn of_deployment(deployment: apps::Deployment) -> Result<Self, Invalid> {
        let spec = deployment.spec;
        let demand = Demand::Replicas(count(spec.replicas, 1));
        Self::new(Kind::Deployment, &deployment.metadata, Some(&spec.selector), spec.template, demand)
    }

    pub(crate) fn of_replica_set(set: apps::ReplicaSet) -> Result<Self, Invalid> {
        let spec = set.spec;
        let demand = Demand::Replicas(count(spec.replicas, 1));
        Self::new(Kind::ReplicaSet, &set.metadata, Some(&spec.selector), spec.template.unwrap_or_default(), demand)
    }

    pub(crate) fn of_stateful_set(set: apps::StatefulSet) -> Result<Self, Invalid> {
        let mut spec = set.spec;
        let templates = spec.volume_claim_templates.iter().flatten();
        let volumes = Invalid::each("spec.volumeClaimTemplates", templates, |claim| {
            Ok((claim.metadata.name.clone().unwrap_or_default(), Arc::new(VolumeClaim::try_from(claim)?)))
        })?;
        if let Some(own) = spec.template.spec.as_mut().and_then(|spec| spec.volumes.as_mut()) {
            own.retain(|volume| volumes.iter().all(|(name, _)| *name != volume.name));
        }
        let first = count(spec.ordinals.and_then(|ordinals| ordinals.start), 0);
        let demand = Demand::Ordinals { first, count: count(spec.replicas, 1), volumes };
        Self::new(Kind::StatefulSet, &set.metadata, Some(&spec.selector), spec.template, demand)
    }

    pub(crate) fn of_job(job: batch::Job) -> Result<Self, Invalid> {
        let (mut spec, status) = (job.spec.unwrap_or_default(), job.status.unwrap_or_default());
        let is_over = status.completion_time.is_some()
            || status.conditions.iter().flatten().any(|condition| {
                let ends = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"];
                condition.status == "True" && ends.contains(&condition.type_.as_str())
            });
        let demand = Demand::Completions {
            parallelism: if is_over { 0 } else { count(spec.parallelism, 1) },
            completions: spec.completions.map(|completions| count(Some(completions), 0)),
            succeeded: count(status.succeeded, 0),
        };
        if spec.manual_selector != Some(true) {
            let labels = spec.template.metadata.get_or_insert_default().labels.get_or_insert_default();
            for key in ["job-name", "batch.kubernetes.io/job-name"] {
                labels.entry(key.to_owned()).or_insert_with(|| job.metadata.name.clone().unwrap_or_default());
            }
        }
        let suspended = spec.suspend == Some(true);
        Ok(Self { suspended, ..Self::new(Kind::Job, &job.metadata, spec.selector.as_ref(), spec.template, demand)? })
    }

    fn reference(&self) -> ObjectRef {
        ObjectRef::namespaced(self.id.0.name(), &self.id.1)
    }

    fn pod_key(&self, index: usize) -> ObjectKey {
        self.id.1.sibling(format!("{}-{index}", self.id.1.name))
    }

    /// How many pods it would add to those that it has.
    fn lacks(&self, has: Held) -> usize {
        let wanted = match self.demand {
            _ if self.deleting => 0,
            Demand::Replicas(count) | Demand::Ordinals { count, .. } => count,
            Demand::Completions { parallelism, completions, succeeded } => {
                match (completions, succeeded.max(has.succeeded)) {
                    (Some(completions), succeeded) => parallelism.min(completions.saturating_sub(succeeded)),
                    (None, 0) => parallelism,
                    // Without a number of completions, the first success ends the work.
                    (None, _) => 0,
                }
            }
        };
        wanted.saturating_sub(has.active)
    }

    fn add_pods(&self, lacking: usize, snapshot: &mut Snapshot) {
        let (indexes, volumes) = match &self.demand {
            Demand::Ordinals { first, count, volumes } => (*first..first + count, volumes.as_slice()),
            Demand::Replicas(_) | Demand::Completions { .. } => (0..usize::MAX, [].as_slice()),
        };
        // A StatefulSet makes a finished pod again, under the same name.
        let is_taken = |pod: &Arc<Pod>| self.id.0 != Kind::StatefulSet || !pod.is_finished();
        let keys = indexes.map(|index| self.pod_key(index));
        let free: Vec<_> = keys.filter(|key| !snapshot.pods.get(key).is_some_and(is_taken)).take(lacking).collect();
        for key in free {
            let mut pod = Pod { key: key.clone(), ..self.prototype.clone() };
            for (volume, claim) in volumes {
                let claim_key = key.sibling(format!("{volume}-{}", key.name));
                pod.volume_claims.push(claim_key.name.clone());
                snapshot.volume_claims.entry(claim_key).or_insert_with(|| Arc::clone(claim));
            }
            snapshot.pods.insert(Arc::new(pod));
        }
    }
}

pub(crate) fn suspended(object: ObjectRef, cause: &str) -> Warning {
    let message = format!("it {cause}, so the plan leaves out its pods; --include-suspended prices it as if it ran");
    Warning { object, reason: "WorkloadSuspended", message }
}

/// Refuses input that stands for more pods than the limit, and names the workload that has most of them.
pub(crate) fn check_total(total: usize, largest: &ObjectRef, origin: &Origin) -> Result<(), Error> {
    if total <= limits::PODS {
        return Ok(());
    }
    Err(Error {
        file: origin.file.to_string(),
        line: Some(origin.line),
        object: Some(largest.to_string()),
        cause: format!("the input stands for {total} pods, over the limit of {}", limits::PODS),
    })
}

/// The pods of one workload that the input holds.
#[derive(Clone, Copy, Default)]
struct Held {
    active: usize,
    succeeded: usize,
}

#[derive(Default)]
pub(crate) struct Workloads(pub BTreeMap<Id, (Workload, Origin)>);

impl Workloads {
    pub(crate) fn template_of(&self, kind: &str, key: ObjectKey) -> Option<&core::Pod> {
        self.0.get(&(Kind::named(kind)?, key)).map(|(workload, _)| &workload.template)
    }

    /// Drops the workloads whose pods those of `owners` stand for.
    pub(crate) fn forget_children_of(&mut self, owners: &Owners) {
        self.0.retain(|(_, key), (workload, _)| workload.owner.as_ref().is_none_or(|it| !is_among(owners, key, it)));
    }

    /// Adds the pods that the top-level workloads would make.
    pub(crate) fn add_pods(
        &self,
        snapshot: &mut Snapshot,
        include_suspended: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        let held = self.held(snapshot);
        let top_level = self.0.values().filter(|(workload, _)| self.owner_of(workload).is_none());
        let lacking = top_level.map(|(workload, origin)| {
            (workload, origin, workload.lacks(held.get(&workload.id).copied().unwrap_or_default()))
        });
        let (paused, lacking): (Vec<_>, Vec<_>) = lacking.partition(|(it, ..)| it.suspended && !include_suspended);
        let paused = paused.into_iter().filter(|(.., count)| *count > 0);
        warnings.extend(paused.map(|(workload, ..)| suspended(workload.reference(), "is suspended")));

        let total = lacking.iter().fold(snapshot.pods.len(), |total, (.., count)| total.saturating_add(*count));
        if let Some((workload, origin, _)) = lacking.iter().max_by_key(|(.., count)| count) {
            check_total(total, &workload.reference(), origin)?;
        }
        lacking.into_iter().for_each(|(workload, _, count)| workload.add_pods(count, snapshot));
        Ok(())
    }

    /// Adds the workloads that CapacityBuffers follow.
    pub(crate) fn add_scalables(&self, snapshot: &mut Snapshot) {
        for target in snapshot.capacity_buffers.values().filter_map(|buffer| buffer.scalable()) {
            let key = ObjectKey::new(target.namespace.clone().unwrap_or_default(), &target.name);
            if let Some((workload, _)) = Kind::named(target.kind).and_then(|kind| self.0.get(&(kind, key))) {
                let template = PodTemplate { pod: workload.prototype.clone(), generation: None };
                let replicas = workload.lacks(Held::default());
                snapshot.scalables.insert(target, Arc::new(Scalable { replicas, template }));
            }
        }
    }

    fn held(&self, snapshot: &Snapshot) -> HashMap<&Id, Held> {
        let mut held = HashMap::<_, Held>::new();
        if self.0.is_empty() {
            return held;
        }
        for pod in snapshot.pods.values() {
            if let Some(workload) = self.workload_of(pod) {
                let held = held.entry(&self.owner_of(workload).unwrap_or(workload).id).or_default();
                held.active += usize::from(pod.is_active());
                held.succeeded += usize::from(pod.phase == Phase::Succeeded);
            }
        }
        held
    }

    fn find(&self, kind: Kind, beside: &ObjectKey, name: &str) -> Option<&Workload> {
        self.0.get(&(kind, beside.sibling(name))).map(|(workload, _)| workload)
    }

    /// The Deployment in the input that a ReplicaSet belongs to. An owner outside the input makes no pods here.
    fn owner_of(&self, workload: &Workload) -> Option<&Workload> {
        let (kind, key) = &workload.id;
        let owner = workload.owner.as_ref().filter(|owner| *kind == Kind::ReplicaSet && owner.kind == "Deployment")?;
        self.find(Kind::Deployment, key, &owner.name)
    }

    fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        let Some(owner) = &pod.owner else { return self.adopter_of(pod) };
        let kind = Kind::named(&owner.kind)?;
        self.find(kind, &pod.key, &owner.name).or_else(|| {
            // The input may lack the ReplicaSet, whose name is its Deployment's and a hash.
            let (deployment, _hash) = owner.name.rsplit_once('-').filter(|_| kind == Kind::ReplicaSet)?;
            self.find(Kind::Deployment, &pod.key, deployment).filter(|workload| workload.may_own(pod))
        })
    }

    /// A pod that names no owner belongs to the workload after which it is named, if that one's selector agrees.
    fn adopter_of(&self, pod: &Pod) -> Option<&Workload> {
        let stems = pod.key.name.rmatch_indices('-').map(|(end, _)| &pod.key.name[..end]);
        let kinds = [Kind::StatefulSet, Kind::Deployment, Kind::ReplicaSet, Kind::Job];
        stems
            .flat_map(|stem| kinds.into_iter().filter_map(move |kind| self.find(kind, &pod.key, stem)))
            .find(|workload| workload.may_own(pod))
    }
}

impl Workload {
    fn may_own(&self, pod: &Pod) -> bool {
        match &self.selector {
            Some(selector) => selector.matches(&pod.labels),
            None => self.prototype.labels.iter().any(|(key, value)| pod.labels.get(key) == Some(value)),
        }
    }
}
