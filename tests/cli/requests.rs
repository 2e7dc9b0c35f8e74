//! `tenon plan` on ProvisioningRequests, CapacityBuffers and static pools.

use serde_json::{Value, json};

use crate::{Run, items, read, tenon_with};

const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// The objects of a case, with its pod made into the PodTemplate `job`.
fn with_template(case: &str) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&read(&format!("tests/cases/{case}.yaml"))).unwrap();
    let pod = objects.pop().unwrap();
    objects.push(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "job"}, "template": {"spec": pod["spec"]}}));
    objects
}

fn request(name: &str, count: usize, parameters: Value) -> Value {
    let sets = json!([{"podTemplateRef": {"name": "job"}, "count": count}]);
    let spec = json!({"provisioningClassName": ATOMIC, "podSets": sets, "parameters": parameters});
    json!({"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": {"name": name}, "spec": spec})
}

fn buffer(spec: Value) -> Value {
    json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": "spare"}, "spec": spec})
}

fn pool(objects: &mut [Value]) -> &mut Value {
    &mut objects.iter_mut().find(|object| object["kind"] == "NodePool").unwrap()["spec"]
}

fn plan(objects: &[Value]) -> Run {
    tenon_with(&["plan", "-f", "-", "-o", "json"], json!(objects).to_string())
}

fn purchases(run: &Run) -> Vec<String> {
    let purchase = |node: &Value| format!("{} {}", node["instanceType"], node["zone"]).replace('"', "");
    items(&run.json()["nodes"]).iter().map(purchase).collect()
}

#[test]
fn a_pod_set_plans_exactly_as_its_pod_would() {
    for case in ["claim-from-zero", "ephemeral-volume", "gpu-and-efa-on-one-root", "tolerated-device"] {
        let as_pod = tenon_with(&["plan", "-f", "-", "-o", "json"], read(&format!("tests/cases/{case}.yaml")));
        let as_request = plan(&[with_template(case), vec![request("train", 1, json!({}))]].concat());
        assert_eq!((as_request.code, purchases(&as_request)), (0, purchases(&as_pod)), "{case}");
    }
}

#[test]
fn a_request_that_a_limit_cuts_short_gets_nothing_and_the_next_may_fit() {
    let mut objects = with_template("claim-from-zero");
    pool(&mut objects)["limits"] = json!({"nvidia.com/gpu": "5"});
    objects.extend([request("a", 3, json!({})), request("b", 3, json!({})), request("c", 2, json!({}))]);
    let run = plan(&objects);
    let plan = run.json();
    assert_eq!((run.code, items(&plan["nodes"]).len(), items(&plan["unplaced"]).len()), (3, 5, 3));
    let answers = items(&plan["provisioningRequests"]);
    assert_eq!(answers.iter().map(|answer| answer["fits"] == true).collect::<Vec<_>>(), [true, false, true]);
    let message = answers[1]["message"].as_str().unwrap();
    assert!(message.starts_with("only 2 of 3 pods fit: NodePool gpu: the limit of 5 nvidia.com/gpu"), "{message}");
}

#[test]
fn pods_that_use_efa_share_a_zone_unless_the_request_says_otherwise() {
    let mut objects = with_template("gpu-and-efa-on-one-root");
    let template = &mut objects.last_mut().unwrap()["template"];
    template["metadata"] = json!({"labels": {"app": "job"}});
    let apart = json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "job"}}});
    template["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([apart]);
    let answer = |parameters| plan(&[objects.clone(), vec![request("train", 2, parameters)]].concat()).json();

    let message = answer(json!({}))["provisioningRequests"][0]["message"].to_string();
    assert!(message.contains("only 1 of 2 pods fit in one zone"), "{message}");
    assert_eq!(items(&answer(json!({"SameZone": "false"}))["nodes"]).len(), 2);
}

#[test]
fn a_buffer_is_as_large_as_its_replicas_share_and_limits_say() {
    let mut objects = with_template("claim-from-zero");
    let template = objects.last().unwrap()["template"].clone();
    let spec = json!({"replicas": 5, "template": template});
    objects.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "model"}, "spec": spec}));
    let (template, workload) =
        (json!({"name": "job"}), json!({"apiGroup": "apps", "kind": "Deployment", "name": "model"}));
    for (spec, spare) in [
        (json!({"podTemplateRef": template, "replicas": 2}), 2),
        (json!({"podTemplateRef": template, "limits": {"cpu": "3500m"}}), 3),
        (json!({"podTemplateRef": template, "replicas": 9, "limits": {"memory": "8Gi"}}), 4),
        (json!({"scalableRef": workload, "percentage": 21, "replicas": 1}), 2),
        (json!({"podTemplateRef": template, "replicas": 2, "provisioningStrategy": "other"}), 0),
    ] {
        let run = plan(&[objects.clone(), vec![buffer(spec.clone())]].concat());
        assert_eq!((run.code, purchases(&run).len()), (0, 5 + spare), "{spec}");
    }
}

#[test]
fn real_pods_come_before_a_buffer() {
    let mut objects = with_template("claim-from-zero");
    pool(&mut objects)["limits"] = json!({"nvidia.com/gpu": "1"});
    let spec = objects.last().unwrap()["template"]["spec"].clone();
    objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "work"}, "spec": spec}));
    objects.push(buffer(json!({"podTemplateRef": {"name": "job"}, "replicas": 1})));
    let run = plan(&objects);
    assert_eq!((run.code, &run.json()["nodes"][0]["pods"]), (0, &json!(["default/work"])));
    assert_eq!(run.json()["warnings"][0]["reason"], "BufferNotFilled");
}

#[test]
fn a_static_pool_launches_its_replicas_within_its_limit_and_takes_pods_on_them() {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&read("tests/cases/claim-from-zero.yaml")).unwrap();
    pool(&mut objects)["replicas"] = 3.into();
    pool(&mut objects)["limits"] = json!({"nodes": "2"});
    let run = plan(&objects);
    assert_eq!((run.code, purchases(&run)), (0, vec!["g4dn.xlarge us-east-1a".to_owned(); 2]), "{}", run.stdout);
    assert_eq!(run.json()["nodes"][0]["pods"], json!(["default/job"]));
    assert_eq!(run.json()["warnings"][0]["reason"], "StaticPoolShort");
}
