//! The pods that workloads stand for.

use std::sync::Arc;

use tenon_model::ObjectKey;

use crate::{POD, load, pods, refusal};

const TEMPLATE: &str = "template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main}]}}";

/// `more` goes beside the name, and `rest` beside the spec.
fn workload(kind: &str, name: &str, more: &str, spec: &str, rest: &str) -> String {
    let (version, selector) = match kind {
        "Job" => ("batch/v1", ""),
        _ => ("apps/v1", "selector: {matchLabels: {app: web}},"),
    };
    format!(
        "{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, {more}}},
           spec: {{{selector} {TEMPLATE}, {spec}}}, {rest}}}\n---\n"
    )
}

fn web(kind: &str, spec: &str) -> String {
    workload(kind, "web", "", spec, "")
}

fn owned_by(kind: &str, name: &str) -> String {
    format!("ownerReferences: [{{apiVersion: apps/v1, kind: {kind}, name: {name}, uid: u, controller: true}}]")
}

fn bound(name: &str, more: &str, phase: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: web}}, {more}}},
           spec: {{nodeName: a, containers: [{{name: main}}]}}, status: {{phase: {phase}}}}}\n---\n"
    )
}

#[test]
fn a_workload_stands_for_the_pods_that_it_lacks() {
    let job = |spec, rest| workload("Job", "web", "", spec, rest);
    let three = || web("Deployment", "replicas: 3");
    let its_set = || workload("ReplicaSet", "web-5d4", &owned_by("Deployment", "web"), "replicas: 3", "");
    let its_pod = |name, phase| bound(name, &owned_by("ReplicaSet", "web-5d4"), phase);
    let complete = "status: {conditions: [{type: Complete, status: 'True'}]}";
    let ordinals = web("StatefulSet", "replicas: 3, ordinals: {start: 5}");
    for (case, mut documents, expected) in [
        ("one by default", vec![web("Deployment", "")], "web-0"),
        ("scaled to zero", vec![web("ReplicaSet", "replicas: 0")], ""),
        ("a dump", vec![three(), its_set(), its_pod("web-5d4-a", "Running")], "web-0 web-1"),
        ("a dump without the set", vec![three(), its_pod("web-5d4-a", "Running")], "web-0 web-1"),
        ("a set without its owner", vec![its_set(), its_pod("web-5d4-a", "Running")], "web-5d4-0 web-5d4-1"),
        ("an evicted pod", vec![three(), its_pod("web-5d4-a", "Failed")], "web-0 web-1 web-2"),
        ("a pod named after it", vec![three(), bound("web-1", "", "Running")], "web-0 web-2"),
        ("a stranger with its labels", vec![web("Deployment", ""), bound("other", "", "Running")], "web-0"),
        ("two kinds of one name", vec![web("Deployment", ""), web("StatefulSet", "")], "web-0 web-1"),
        ("ordinals", vec![ordinals, bound("web-6", &owned_by("StatefulSet", "web"), "Running")], "web-5 web-7"),
        ("parallelism", vec![job("parallelism: 2, completions: 9", "")], "web-0 web-1"),
        ("the last completion", vec![job("parallelism: 2, completions: 9", "status: {succeeded: 8}")], "web-0"),
        ("a work queue that is done", vec![job("parallelism: 2", "status: {succeeded: 1}")], ""),
        ("suspended", vec![job("suspend: true", "")], ""),
        ("complete", vec![job("", complete)], ""),
    ] {
        for _ in 0..2 {
            let pods = pods(&load(&documents.concat()));
            let pending: Vec<_> = pods.iter().filter(|pod| pod.is_pending()).map(|pod| pod.key.name.as_str()).collect();
            assert_eq!(pending.join(" "), expected, "{case}");
            documents.reverse();
        }
    }
}

#[test]
fn replicas_share_one_shape() {
    let pods = pods(&load(&web("Deployment", "replicas: 1000")));
    assert_eq!(pods.len(), 1000);
    assert!(pods.iter().all(|pod| Arc::ptr_eq(&pod.shape, &pods[0].shape)));
}

#[test]
fn too_many_pods_are_refused_before_any_is_made() {
    assert_eq!(
        refusal(&format!("{POD}---\n{}", web("Deployment", "replicas: 2000000000"))),
        "<text>:13: Deployment/default/web: the input stands for 2000000001 pods, over the limit of 1000000"
    );
}

#[test]
fn a_stateful_set_keeps_the_volumes_that_it_has_and_asks_for_the_rest() {
    let set = web("StatefulSet", "replicas: 2, volumeClaimTemplates: [{metadata: {name: data}, spec: {}}]");
    let kept = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data-web-0}, spec: {volumeName: old}}";
    let loaded = load(&format!("{set}{kept}"));
    let volume =
        |name: &String| loaded.snapshot.volume_claims[&ObjectKey::new("default", name)].request.volume_name.clone();
    let volumes: Vec<_> = pods(&loaded).iter().flat_map(|pod| &pod.volume_claims).map(volume).collect();
    assert_eq!(volumes, [Some("old".to_owned()), None]);
}

#[test]
fn a_limit_range_fills_in_only_the_requests_that_are_missing() {
    let range = "{apiVersion: v1, kind: LimitRange, metadata: {name: sizes},
                  spec: {limits: [{type: Container, default: {cpu: 2, memory: 1Gi}, defaultRequest: {cpu: 500m}}]}}";
    let bare = POD.replace("        memory: 2Gi\n", "");
    let loaded = load(&format!("{bare}---\n{}{range}", web("Deployment", "")));
    let requests = |pod: &tenon_model::Pod| (pod.shape.requests.get("cpu"), pod.shape.requests.get("memory"));
    assert_eq!(pods(&loaded).iter().map(requests).collect::<Vec<_>>(), [(1000, 1 << 30), (500, 1 << 30)]);
}
