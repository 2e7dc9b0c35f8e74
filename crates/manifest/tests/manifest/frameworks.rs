//! The pods that other projects' workloads stand for, and the warnings for those that are left out.

use tenon_manifest::{Loaded, Loader, pods_of};
use tenon_model::ObjectKey;

use crate::{load, pods, refusal};

const TEMPLATE: &str = "{spec: {containers: [{name: node, resources: {limits: {nvidia.com/gpu: 1}}}]}}";

/// An object named `w`. In `fields`, `$` stands for a pod template.
fn object(api_version: &str, kind: &str, fields: &str) -> String {
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: w}}, {}}}\n",
        fields.replace('$', TEMPLATE)
    )
}

fn running(name: &str, labels: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{{labels}}}}}, spec: {{nodeName: a, containers: [{{name: c}}]}}}}\n"
    )
}

fn pending(loaded: &Loaded) -> String {
    pods(loaded).iter().filter(|pod| pod.is_pending()).map(|pod| pod.key.name.as_str()).collect::<Vec<_>>().join(" ")
}

fn warnings(loaded: &Loaded) -> Vec<String> {
    loaded
        .warnings
        .iter()
        .map(|warning| format!("{} {}: {}", warning.object, warning.reason, warning.message))
        .collect()
}

const RAY: &str =
    "headGroupSpec: {template: $}, workerGroupSpecs: [{groupName: g, minReplicas: 1, numOfHosts: 2, template: $}]";
const JOBS: &str =
    "replicatedJobs: [{name: node, replicas: 1, template: {spec: {parallelism: 3, completions: 2, template: $}}}]";

fn job_set(more: &str) -> String {
    object("jobset.x-k8s.io/v1alpha2", "JobSet", &format!("spec: {{{JOBS}, {more}}}"))
}

fn pytorch(rest: &str) -> String {
    let spec = "spec: {pytorchReplicaSpecs: {Master: {template: $}, Worker: {replicas: 2, template: $}}}";
    object("kubeflow.org/v1", "PyTorchJob", &format!("{spec}, {rest}"))
}

fn train_job(trainer: &str) -> String {
    object("trainer.kubeflow.org/v1alpha1", "TrainJob", &format!("spec: {{runtimeRef: {{name: w}}, {trainer}}}"))
}

fn training_runtime() -> String {
    let spec = format!("spec: {{mlPolicy: {{numNodes: 1}}, template: {{spec: {{{JOBS}}}}}}}");
    object("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", &spec)
}

fn service(more: &str) -> String {
    let model = "model: {modelFormat: {name: llm}, resources: {limits: {nvidia.com/gpu: 2}}}";
    object("serving.kserve.io/v1beta1", "InferenceService", &format!("spec: {{predictor: {{{model}, {more}}}}}"))
}

fn serving_runtime() -> String {
    let spec = "spec: {supportedModelFormats: [{name: llm, autoSelect: true}], containers: [{name: kserve-container}]}";
    object("serving.kserve.io/v1alpha1", "ClusterServingRuntime", spec)
}

#[test]
fn each_kind_stands_for_the_pods_that_it_lacks() {
    let ray = |kind, field| object("ray.io/v1", kind, &format!("spec: {{{field}: {{{RAY}}}}}"));
    let rays = "w-g-0 w-g-1 w-headgroup-0";
    let groups = "spec: {replicas: 2, leaderWorkerTemplate: {size: 2, workerTemplate: $}}";
    let groups = || object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", groups);
    let mpi = "spec: {mpiReplicaSpecs: {Launcher: {template: $}, Worker: {replicas: 2, template: $}}}";
    let owned = "ownerReferences: [{apiVersion: v1, kind: JobSet, name: w, uid: u, controller: true}]";
    let child =
        object("batch/v1", "Job", "spec: {template: $}").replace("name: w}", &format!("name: w-node-0, {owned}}}"));
    let worker = running("x", "training.kubeflow.org/job-name: w, training.kubeflow.org/replica-type: worker");
    let head = running("x", "ray.io/cluster: w-raycluster-abcde, ray.io/group: headgroup");
    let by_reference =
        object("argoproj.io/v1alpha1", "Rollout", "spec: {replicas: 2, workloadRef: {kind: Deployment, name: w}}");
    for (case, mut documents, expected) in [
        ("JobSet", vec![job_set("")], "w-node-0 w-node-1"),
        ("with its Job", vec![job_set(""), child], "w-node-0 w-node-1"),
        ("LeaderWorkerSet", vec![groups()], "w-0 w-0-1 w-1 w-1-1"),
        ("with a leader", vec![groups(), running("w-1", "")], "w-0 w-0-1 w-1-1"),
        ("RayCluster", vec![object("ray.io/v1", "RayCluster", &format!("spec: {{{RAY}}}"))], rays),
        ("RayJob", vec![ray("RayJob", "rayClusterSpec")], rays),
        ("RayService with its head", vec![ray("RayService", "rayClusterConfig"), head], "w-g-0 w-g-1"),
        ("PyTorchJob", vec![pytorch("")], "w-master-0 w-worker-0 w-worker-1"),
        ("with a worker", vec![pytorch(""), worker], "w-master-0 w-worker-0"),
        ("finished", vec![pytorch("status: {conditions: [{type: Succeeded, status: 'True'}]}")], ""),
        ("TFJob", vec![object("kubeflow.org/v1", "TFJob", "spec: {tfReplicaSpecs: {PS: {template: $}}}")], "w-ps-0"),
        ("MPIJob", vec![object("kubeflow.org/v2beta1", "MPIJob", mpi)], "w-launcher-0 w-worker-0 w-worker-1"),
        ("TrainJob", vec![train_job(""), training_runtime()], "w-node-0"),
        ("with its own size", vec![train_job("trainer: {numNodes: 2}"), training_runtime()], "w-node-0 w-node-1"),
        (
            "Volcano",
            vec![object("batch.volcano.sh/v1alpha1", "Job", "spec: {tasks: [{replicas: 1, template: $}]}")],
            "w-default0-0",
        ),
        ("KServe", vec![service("minReplicas: 2"), serving_runtime()], "w-predictor-0 w-predictor-1"),
        ("Rollout", vec![object("argoproj.io/v1alpha1", "Rollout", "spec: {template: $}")], "w-0"),
        (
            "by reference",
            vec![by_reference, object("apps/v1", "Deployment", "spec: {replicas: 0, template: $}")],
            "w-0 w-1",
        ),
    ] {
        for _ in 0..2 {
            let loaded = load(&documents.concat());
            assert_eq!((pending(&loaded).as_str(), warnings(&loaded)), (expected, Vec::new()), "{case}");
            documents.reverse();
        }
    }
}

#[test]
fn a_workload_overrides_its_runtime() {
    let steered = "podTemplateOverrides: [{targetJobs: [{name: node}], spec: {nodeSelector: {a: b}}}]";
    let job = train_job(&format!("trainer: {{resourcesPerNode: {{limits: {{nvidia.com/gpu: 2}}}}}}, {steered}"));
    for text in [job + &training_runtime(), service("nodeSelector: {a: b}") + &serving_runtime()] {
        let shape = &pods(&load(&text))[0].shape;
        assert_eq!((shape.requests.get("nvidia.com/gpu"), shape.node_selector.0.len()), (2, 1), "{text}");
    }
}

#[test]
fn what_would_run_pods_is_never_left_out_in_silence() {
    let unknown = |fields| object("example.com/v1", "Thing", fields);
    for (text, expected) in [
        (unknown("spec: {parts: [{template: $}]}"), "it holds a pod template, and Tenon does not know the kind Thing"),
        (unknown("spec: {executor: {gpu: {quantity: 1}}}"), "Thing/default/w WorkloadSkipped"),
        (unknown("spec: {limits: {aws.amazon.com/neuron: 1}}"), "it asks for a device"),
        (train_job(""), "its ClusterTrainingRuntime w is not in the input"),
        (service(""), "the input has no ServingRuntime"),
        (
            pytorch("").replace("replicas: 2", "replicas: -2"),
            "spec.pytorchReplicaSpecs.Worker.replicas: must be a whole",
        ),
        (
            pytorch("").replace("pytorchReplicaSpecs", "replicaSpecs"),
            "it has no pod template under spec.pytorchReplicaSpecs",
        ),
        (
            job_set("").replace("gpu: 1", "gpu: many"),
            "spec.replicatedJobs[0].template.spec.template.spec.containers[0]",
        ),
    ] {
        let loaded = load(&text);
        assert!(
            pending(&loaded).is_empty() && warnings(&loaded).concat().contains(expected),
            "{:?}",
            warnings(&loaded)
        );
    }
    let harmless =
        unknown("spec: {gpus: 0}") + &object("v1", "ResourceQuota", "spec: {hard: {requests.nvidia.com/gpu: 8}}");
    assert_eq!(warnings(&load(&(harmless + &training_runtime()))), Vec::<String>::new());
}

#[test]
fn a_suspended_or_scheduled_workload_makes_its_pods_only_on_request() {
    for (text, state, expected) in [
        (job_set("suspend: true"), "JobSet/default/w WorkloadSuspended: it is suspended", "w-node-0 w-node-1"),
        (object("batch/v1", "Job", "spec: {suspend: true, template: $}"), "it is suspended", "w-0"),
        (object("batch/v1", "CronJob", "spec: {jobTemplate: {spec: {template: $}}}"), "it runs on a schedule", "w-0"),
        (service("minReplicas: 0") + &serving_runtime(), "it scales to zero", "w-predictor-0"),
    ] {
        let loaded = load(&text);
        assert!(pending(&loaded).is_empty() && warnings(&loaded).concat().contains(state), "{:?}", warnings(&loaded));
        let mut loader = Loader::default().include_suspended(true);
        loader.read_text("input", &text).unwrap();
        let loaded = loader.finish().unwrap();
        assert_eq!((pending(&loaded).as_str(), warnings(&loaded)), (expected, Vec::new()));
    }
}

#[test]
fn a_job_with_a_scheduling_policy_is_the_gang_that_its_operator_would_make() {
    let minimums = |text: &str| load(text).snapshot.gangs().iter().map(|gang| gang.minimum).collect::<Vec<_>>();
    let with_policy = pytorch("").replacen("spec: {", "spec: {runPolicy: {schedulingPolicy: {minAvailable: 2}}, ", 1);
    assert_eq!((minimums(&pytorch("")), minimums(&with_policy)), (vec![], vec![2]));
}

#[test]
fn a_workloads_pods_are_found_by_its_kind_and_name() {
    let (loaded, key) = (load(&(pytorch("") + &job_set(""))), ObjectKey::new("default", "w"));
    assert_eq!(["pytorchjob", "jobset", "rayjob"].map(|kind| pods_of(&loaded.snapshot, kind, &key).len()), [3, 2, 0]);
}

#[test]
fn too_many_pods_are_refused_before_any_is_made() {
    let message = refusal(&pytorch("").replace("replicas: 2", "replicas: 18446744073709"));
    assert!(message.contains("PyTorchJob/default/w: the input stands for 18446744073710 pods"), "{message}");
}
