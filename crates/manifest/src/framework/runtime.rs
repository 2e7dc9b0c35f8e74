//! Workloads that take their pods from another object, and objects that stand for another.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::resource::v1 as resource;
use serde_json::{Map, Value, json};
use tenon_model::{ObjectKey, ObjectRef, Snapshot, device::ResourceClaimTemplate};

use super::{Object, at, items};
use crate::error::Warning;
use crate::workload::Workloads;

/// By group and name.
pub(super) const KINDS: &[(&str, &str)] = &[
    ("trainer.kubeflow.org", "TrainingRuntime"),
    ("trainer.kubeflow.org", "ClusterTrainingRuntime"),
    ("serving.kserve.io", "ServingRuntime"),
    ("serving.kserve.io", "ClusterServingRuntime"),
    ("resource.nvidia.com", "ComputeDomain"),
];

const CHANNEL_CLASS: &str = "compute-domain-default-channel.nvidia.com";

/// By kind, namespace and name. A cluster-wide kind has no namespace.
#[derive(Default)]
pub(super) struct Runtimes(BTreeMap<(&'static str, ObjectKey), Value>);

impl Runtimes {
    pub(super) fn add(&mut self, kind: &'static str, key: ObjectKey, json: Value) {
        self.0.insert((kind, if kind.starts_with("Cluster") { ObjectKey::new("", key.name) } else { key }), json);
    }

    /// Those of a kind that a workload in `namespace` can use, each with its name.
    fn visible<'s>(&'s self, kind: &'s str, namespace: &'s str) -> impl Iterator<Item = (&'s str, &'s Value)> {
        let all =
            self.0.iter().filter(move |((own, key), _)| *own == kind && ["", namespace].contains(&&*key.namespace));
        all.map(|((_, key), json)| (key.name.as_str(), json))
    }

    /// NVIDIA's driver makes a ResourceClaimTemplate for each ComputeDomain.
    pub(super) fn add_claim_templates(&self, snapshot: &mut Snapshot) -> Vec<Warning> {
        let request = json!({"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}});
        let mut warnings = Vec::new();
        for ((kind, key), domain) in self.0.iter().filter(|((kind, _), _)| *kind == "ComputeDomain") {
            let name = at(domain, "spec.channel.resourceClaimTemplate.name");
            let metadata = json!({"name": name, "namespace": key.namespace});
            let made = json!({"metadata": metadata, "spec": {"spec": {"devices": {"requests": [request]}}}});
            let made = serde_json::from_value::<resource::ResourceClaimTemplate>(made).ok();
            match name.as_str().zip(made.and_then(|made| ResourceClaimTemplate::try_from(&made).ok())) {
                Some((name, made)) => {
                    snapshot.devices.claim_templates.entry(key.sibling(name)).or_insert(Arc::new(made));
                }
                None => warnings.push(Warning {
                    object: ObjectRef::namespaced(kind, key),
                    reason: "UnusableObject",
                    message: "it is left out: spec.channel.resourceClaimTemplate.name: is required".to_owned(),
                }),
            }
        }
        warnings
    }

    /// Puts a workload's templates where its row in the table looks for them.
    pub(super) fn complete(&self, object: &mut Object, builtin: &Workloads) -> Result<(), String> {
        let (spec, namespace) = (&object.json["spec"], &object.key.namespace);
        let more = match object.framework.kind {
            "TrainJob" => self.of_train_job(spec, namespace)?,
            "InferenceService" => self.of_service(spec, namespace)?,
            "Rollout" if spec["template"].is_null() => of_rollout(spec, &object.key, builtin)?,
            "RayJob" if spec["rayClusterSpec"].is_null() && spec["submitterPodTemplate"].is_null() => {
                return Err("it runs on a RayCluster that is not its own".to_owned());
            }
            _ => return Ok(()),
        };
        merge(field(&mut object.json, "spec"), &more);
        Ok(())
    }

    fn of_train_job(&self, job: &Value, namespace: &str) -> Result<Value, String> {
        let reference = &job["runtimeRef"];
        let kind = reference["kind"].as_str().unwrap_or("ClusterTrainingRuntime");
        let name = reference["name"].as_str().unwrap_or_default();
        let runtime = self.visible(kind, namespace).find(|(own, _)| *own == name).map(|(_, runtime)| &runtime["spec"]);
        let runtime = runtime.ok_or_else(|| format!("its {kind} {name} is not in the input"))?;

        let mut jobs = items(at(runtime, "template.spec.replicatedJobs")).to_vec();
        let step = |job: &Value| {
            job["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] == "trainer"
        };
        // Under MPI the launcher has the trainer's label, and the nodes do not.
        let nodes = jobs.iter().position(|job| job["name"] == "node").or_else(|| jobs.iter().position(step));
        let launcher_is_node = *at(runtime, "mlPolicy.mpi.runLauncherAsNode") == true;
        let count = at(job, "trainer.numNodes").as_u64().or(at(runtime, "mlPolicy.numNodes").as_u64()).unwrap_or(1);
        let count = if launcher_is_node { count.saturating_sub(1).max(1) } else { count };
        for (index, replicated) in jobs.iter_mut().enumerate() {
            let (name, is_node) = (replicated["name"].clone(), nodes == Some(index));
            let trains = is_node || launcher_is_node && step(replicated);
            if is_node {
                merge(
                    replicated,
                    &json!({"replicas": 1, "template": {"spec": {"parallelism": count, "completions": count}}}),
                );
            }
            let pod = field(replicated, "template.spec.template.spec");
            let resources = at(job, "trainer.resourcesPerNode");
            if let Some(container) = main_container(pod, "node").filter(|_| trains && !resources.is_null()) {
                *field(container, "resources") = resources.clone();
            }
            overrides(job, &name).for_each(|patch| steer(pod, patch));
        }
        Ok(json!({"replicatedJobs": jobs, "podGroupPolicy": runtime["podGroupPolicy"]}))
    }

    fn of_service(&self, service: &Value, namespace: &str) -> Result<Value, String> {
        let mut components = Map::new();
        for name in ["predictor", "transformer", "explainer"] {
            let own = &service[name];
            let mut pod = match items(&own["containers"]).is_empty() || !own["model"].is_null() {
                _ if !own["workerSpec"].is_null() => {
                    return Err("Tenon cannot size a predictor of several nodes".to_owned());
                }
                true if name == "predictor" => self.served_by_runtime(own, namespace)?,
                true => continue,
                false => json!({"containers": own["containers"]}),
            };
            steer(&mut pod, own);
            if let Some(container) = main_container(&mut pod, "kserve-container") {
                set_kserve_defaults(container);
            }
            let replicas = own["minReplicas"].as_u64().unwrap_or(1).max(1);
            let template =
                json!({"metadata": {"labels": own["labels"], "annotations": own["annotations"]}, "spec": pod});
            components.insert(name.to_owned(), json!({"replicas": replicas, "template": template}));
        }
        Ok(json!({"components": components}))
    }

    fn served_by_runtime(&self, predictor: &Value, namespace: &str) -> Result<Value, String> {
        // The older form has a field named after the model's format.
        let fields = predictor.as_object().into_iter().flatten();
        let older = fields.map(|(key, value)| (key.as_str(), value)).find(|(_, value)| !value["storageUri"].is_null());
        let (format, model) = match (at(predictor, "model.modelFormat.name").as_str(), older) {
            (None, Some(older)) => older,
            (format, _) => (format.unwrap_or_default(), &predictor["model"]),
        };
        let serves = |it: &Value| {
            it["autoSelect"] == true && it["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(format))
        };
        let mut runtimes =
            self.visible("ServingRuntime", namespace).chain(self.visible("ClusterServingRuntime", namespace));
        let runtime = match model["runtime"].as_str() {
            Some(wanted) => runtimes.find(|(name, _)| *name == wanted),
            None => runtimes.find(|(_, runtime)| items(at(runtime, "spec.supportedModelFormats")).iter().any(serves)),
        };
        let (_, runtime) = runtime.ok_or("the input has no ServingRuntime or ClusterServingRuntime for its model")?;
        let mut pod = json!({"containers": at(runtime, "spec.containers")});
        steer(&mut pod, &runtime["spec"]);
        if let Some(container) = main_container(&mut pod, "kserve-container") {
            merge(field(container, "resources"), &model["resources"]);
        }
        Ok(pod)
    }
}

fn of_rollout(rollout: &Value, key: &ObjectKey, builtin: &Workloads) -> Result<Value, String> {
    let [kind, name] = ["kind", "name"].map(|field| rollout["workloadRef"][field].as_str().unwrap_or_default());
    let pod = builtin.template_of(kind, key.sibling(name));
    let pod =
        pod.ok_or_else(|| format!("it has no template, and its workloadRef {kind}/{name} is not in the input"))?;
    Ok(json!({"template": {"metadata": pod.metadata, "spec": pod.spec}}))
}

/// The parts of a TrainJob that change the pod spec of one of its runtime's jobs, in the forms of all releases.
fn overrides<'v>(job: &'v Value, name: &'v Value) -> impl Iterator<Item = &'v Value> {
    let targets = move |it: &&Value| items(&it["targetJobs"]).iter().any(|target| target["name"] == *name);
    let of_specs = items(&job["podSpecOverrides"]).iter().filter(targets);
    let of_templates = items(&job["podTemplateOverrides"]).iter().filter(targets).map(|it| &it["spec"]);
    let patches = items(&job["runtimePatches"]).iter();
    let patched = patches.flat_map(|patch| items(at(patch, "trainingRuntimeSpec.template.spec.replicatedJobs")));
    let patched = patched.filter(move |it| it["name"] == *name).map(|it| at(it, "template.spec.template.spec"));
    of_specs.chain(of_templates).chain(patched)
}

/// Adds to a pod spec the fields of `other` that bear on where the pod runs.
fn steer(pod: &mut Value, other: &Value) {
    for name in ["nodeSelector", "affinity", "schedulerName", "runtimeClassName", "priorityClassName"] {
        merge(field(pod, name), &other[name]);
    }
    for name in ["tolerations", "topologySpreadConstraints", "resourceClaims", "volumes"] {
        *field(pod, name) = items(&pod[name]).iter().chain(items(&other[name])).cloned().collect();
    }
}

fn set_kserve_defaults(container: &mut Value) {
    for (name, amount) in [("cpu", "1"), ("memory", "2Gi")] {
        if ["requests", "limits"].iter().all(|list| container["resources"][list][name].is_null()) {
            *field(field(container, "resources.requests"), name) = amount.into();
        }
    }
}

fn main_container<'v>(pod: &'v mut Value, name: &str) -> Option<&'v mut Value> {
    let containers = pod.get_mut("containers")?.as_array_mut()?;
    let index = containers.iter().position(|container| container["name"] == name).unwrap_or(0);
    containers.get_mut(index)
}

/// Mappings merge, and any other value but null replaces.
fn merge(base: &mut Value, other: &Value) {
    match other {
        Value::Null => {}
        Value::Object(entries) => entries.iter().for_each(|(key, value)| merge(entry(base, key), value)),
        _ => *base = other.clone(),
    }
}

/// The value at a path, made on the way if it is absent.
fn field<'v>(value: &'v mut Value, path: &str) -> &'v mut Value {
    path.split('.').fold(value, entry)
}

fn entry<'v>(value: &'v mut Value, key: &str) -> &'v mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    &mut value[key]
}
