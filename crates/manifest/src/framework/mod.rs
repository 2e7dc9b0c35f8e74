//! The workloads of frameworks and operators, and the pods that they still lack.
//!
//! `table` says where each kind keeps its templates, `runtime` completes the kinds that take theirs from another object,
//! and `expand` makes the pods. `unknown` notices the kinds that are in no table and would run pods all the same.
//!
//! Their CRDs are not ours, so a fault in one is a warning and never an error.

mod expand;
mod runtime;
mod table;
pub(crate) mod unknown;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tenon_model::{ObjectKey, ObjectRef, Owner, Pod, Snapshot};

use self::{
    expand::Expansion,
    runtime::Runtimes,
    table::{CONDITIONS, FRAMEWORKS, Framework, RAY_CLUSTER_LABEL},
};
use crate::error::{Error, Origin, Warning};
use crate::workload::{Workloads, check_total, suspended};

/// A kind that is read here.
#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub name: &'static str,
    /// Unset for a kind that runs no pods, and that workloads refer to.
    framework: Option<&'static Framework>,
}

impl Kind {
    pub(crate) fn of(api_version: &str, name: &str) -> Option<Self> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let framework = FRAMEWORKS.iter().find(|row| (row.group, row.kind) == (group, name));
        let referred = || runtime::KINDS.iter().find(|known| **known == (group, name)).map(|(_, name)| *name);
        Some(Self { name: framework.map(|row| row.kind).or_else(referred)?, framework })
    }
}

struct Object {
    framework: &'static Framework,
    key: ObjectKey,
    json: Value,
    origin: Origin,
}

#[derive(Default)]
pub(crate) struct Frameworks {
    objects: BTreeMap<(ObjectKey, &'static str), Object>,
    runtimes: Runtimes,
}

/// By namespace, kind and name.
pub(crate) type Owners = BTreeSet<(String, String, String)>;

impl Frameworks {
    pub(crate) fn add(&mut self, kind: Kind, key: ObjectKey, json: Value, origin: Origin) {
        match kind.framework {
            Some(framework) => {
                drop(self.objects.insert((key.clone(), kind.name), Object { framework, key, json, origin }))
            }
            None => self.runtimes.add(kind.name, key, json),
        }
    }

    /// Adds the pods that the top-level workloads would make. Returns the workloads whose children must add none.
    pub(crate) fn add_pods(
        mut self,
        snapshot: &mut Snapshot,
        builtin: &Workloads,
        include_suspended: bool,
        warnings: &mut Vec<Warning>,
    ) -> Result<Owners, Error> {
        warnings.extend(self.runtimes.add_claim_templates(snapshot));
        let mut expansions = Vec::new();
        for object in self.objects.values_mut().filter(|object| !object.has_ended()) {
            let completed = self.runtimes.complete(object, builtin);
            match completed.and_then(|()| Expansion::of(object, snapshot)) {
                Ok(expansion) => expansions.push(expansion),
                Err(cause) => warnings.push(skipped(object.reference(), cause)),
            }
        }
        // A CronJob's Jobs run beside the one that it stands for.
        let speak_for_children = expansions.iter().map(|it| it.object).filter(|object| !object.is_scheduled());
        let owners: Owners = speak_for_children
            .map(|object| (object.key.namespace.clone(), object.framework.kind.to_owned(), object.key.name.clone()))
            .collect();
        expansions.retain(|it| it.object.owner().is_none_or(|owner| !is_among(&owners, &it.object.key, &owner)));
        expansions.retain(|it| match it.object.pause().filter(|_| !include_suspended) {
            Some(cause) => {
                warnings.push(suspended(it.object.reference(), cause));
                false
            }
            None => true,
        });

        expand::subtract_held(&mut expansions, snapshot);
        let total = expansions.iter().map(Expansion::lacking).fold(snapshot.pods.len(), usize::saturating_add);
        if let Some(Expansion { object, .. }) = expansions.iter().max_by_key(|it| it.lacking()) {
            check_total(total, &object.reference(), &object.origin)?;
        }
        expansions.iter().for_each(|expansion| expansion.add_pods(snapshot));
        Ok(owners)
    }
}

pub(crate) fn is_among(owners: &Owners, child: &ObjectKey, owner: &Owner) -> bool {
    owners.contains(&(child.namespace.clone(), owner.kind.clone(), owner.name.clone()))
}

pub(crate) fn skipped(object: ObjectRef, cause: impl std::fmt::Display) -> Warning {
    Warning { object, reason: "WorkloadSkipped", message: format!("the plan leaves out its pods: {cause}") }
}

impl Object {
    fn reference(&self) -> ObjectRef {
        ObjectRef::namespaced(self.framework.kind, &self.key)
    }

    fn owner(&self) -> Option<Owner> {
        let owners = items(&self.json["metadata"]["ownerReferences"]);
        let owner = owners.iter().find(|owner| owner["controller"] == true).or(owners.first())?;
        Some(Owner { kind: owner["kind"].as_str()?.to_owned(), name: owner["name"].as_str()?.to_owned() })
    }

    fn has_ended(&self) -> bool {
        let status = &self.json["status"];
        let has_ended = |(field, ends): (&str, &[&str])| {
            let is_end = |value: &Value| value.as_str().is_some_and(|value| ends.contains(&value));
            let is_met = |condition: &Value| condition["status"] == "True" && is_end(&condition["type"]);
            if field == CONDITIONS { items(&status[field]).iter().any(is_met) } else { is_end(at(status, field)) }
        };
        !self.json["metadata"]["deletionTimestamp"].is_null() || self.framework.end.is_some_and(has_ended)
    }

    fn is_scheduled(&self) -> bool {
        self.framework.kind == "CronJob"
    }

    /// Why it runs no pod now, though it will.
    fn pause(&self) -> Option<&'static str> {
        let is_suspended = self.framework.suspend.is_some_and(|field| *at(&self.json, field) == true);
        let is_idle = self.framework.kind == "InferenceService" && *at(&self.json, "spec.predictor.minReplicas") == 0;
        let causes =
            [(self.is_scheduled(), "runs on a schedule"), (is_suspended, "is suspended"), (is_idle, "scales to zero")];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }
}

/// The pods of a workload, built in or of a framework. `kind` may be in lower case.
pub fn pods_of<'a>(snapshot: &'a Snapshot, kind: &str, key: &'a ObjectKey) -> Vec<&'a Pod> {
    let labels = FRAMEWORKS.iter().filter(|row| row.kind.eq_ignore_ascii_case(kind)).filter_map(|row| row.name_label);
    let labels: Vec<_> = labels.collect();
    let is_its = |pod: &&Pod| {
        let mut labelled = labels.iter().filter_map(|label| Some((*label, pod.labels.get(*label)?)));
        owners_of(pod).any(|(own, name)| own.eq_ignore_ascii_case(kind) && name == key.name)
            || labelled.any(|(label, name)| names_behind(label, name).any(|name| name == key.name))
    };
    snapshot.pods.in_namespace(&key.namespace).map(|pod| &**pod).filter(is_its).collect()
}

/// The kind that `name` spells, in any case, if it makes pods.
pub fn workload_kind(name: &str) -> Option<&'static str> {
    let builtin = ["Deployment", "ReplicaSet", "StatefulSet", "Job"];
    builtin.into_iter().chain(FRAMEWORKS.iter().map(|row| row.kind)).find(|kind| kind.eq_ignore_ascii_case(name))
}

/// A pod's owner, and the workloads after which that owner may be named.
fn owners_of(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    pod.owner.iter().flat_map(|owner| {
        let above: &[&str] = match owner.kind.as_str() {
            "ReplicaSet" => &["Deployment", "Rollout"],
            "Job" => &["CronJob"],
            _ => &[],
        };
        let stem = owner.name.rsplit_once('-').map(|(stem, _)| stem);
        let above = above.iter().filter_map(move |kind| Some((*kind, stem?)));
        [(owner.kind.as_str(), owner.name.as_str())].into_iter().chain(above)
    })
}

/// The workloads that a label's value may stand for. A RayJob or RayService names its cluster after itself.
fn names_behind<'v>(label: &str, value: &'v str) -> impl Iterator<Item = &'v str> + use<'v> {
    let stem = value.rsplit_once('-').map(|(stem, _)| stem.trim_end_matches("-raycluster"));
    [value].into_iter().chain(stem.filter(|_| label == RAY_CLUSTER_LABEL))
}

/// The value at a path without `*`, or null.
fn at<'v>(value: &'v Value, path: &str) -> &'v Value {
    path.split('.').filter(|field| !field.is_empty()).fold(value, |value, field| &value[field])
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
