//! The generated CRDs, as the real API server enforces them, and pools that it lets through but that cannot work.

use tenon_testbed::{Fault, Object, Value, eventually, json};

use crate::manifests::{cpu_pod, node_claim, pool};
use crate::{project_path, setup};

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('/').skip(1).fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

#[tokio::test]
async fn the_crds_fill_in_defaults_and_refuse_what_breaks_a_rule() {
    let plane = tenon_testbed::ControlPlane::start().await;
    plane.kubectl(&["apply", "--server-side", "-f", &project_path("charts/tenon/crds").to_string_lossy()]).success();
    plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"]).success();
    let bare = || with(pool("p", &["m6i"]), "/spec/disruption", Value::Null);
    let stored = plane.apply_object(&with(bare(), "/spec/limits", json!({"cpu": 10, "memory": "1Ti"}))).await;
    let disruption = json!({"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": [{"nodes": "10%"}]});
    assert_eq!((&stored["spec"]["disruption"], stored.text("/spec/template/spec/expireAfter")), (&disruption, "720h"));

    let set = |pointer, value| with(with(bare(), "/metadata/name", json!("new")), pointer, value);
    let require = |key: &str, operator: &str, values: Value| {
        set("/spec/template/spec/requirements", json!([{"key": key, "operator": operator, "values": values}]))
    };
    let budget = |budget: Value| set("/spec/disruption", json!({"budgets": [budget]}));
    let overlay = |mut spec: Value| {
        spec["requirements"] = json!([]);
        json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "o"}, "spec": spec})
    };
    plane.apply_object(&node_claim("c", "m6i.large")).await;
    for (object, words) in [
        (require("a", "In", json!([])), "In needs at least one value"),
        (require("a", "Gt", json!(["1", "2"])), "exactly one value"),
        (require("a", "Lte", json!(["x"])), "an integer of 0 or more"),
        (require("a", "Near", json!(["1"])), "Unsupported value"),
        (require("karpenter.sh/x", "Exists", json!([])), "karpenter.sh is restricted"),
        (require("karpenter.sh/nodepool", "Exists", json!([])), "karpenter.sh/nodepool is restricted"),
        (require("kubernetes.io/hostname", "Exists", json!([])), "hostname is restricted"),
        (
            set(
                "/spec/template/spec/requirements",
                json!([{"key": "a", "operator": "In", "values": ["1"], "minValues": 2}]),
            ),
            "at least minValues",
        ),
        (
            set("/spec/template/metadata", json!({"labels": {"karpenter.sh/nodepool": "x"}})),
            "karpenter.sh is restricted",
        ),
        (set("/spec/template/spec/taints", json!([{"key": "a", "effect": "Never"}])), "Unsupported value"),
        (set("/spec/template/spec/expireAfter", json!("30d")), "expireAfter"),
        (set("/spec/template/spec/terminationGracePeriod", json!("Never")), "terminationGracePeriod"),
        (set("/spec/limits", json!({"memory": "2GB"})), "limits.memory"),
        (set("/spec/weight", json!(101)), "weight"),
        (with(set("/spec/weight", json!(1)), "/spec/replicas", json!(1)), "cannot have a weight"),
        (with(set("/spec/limits", json!({"cpu": 1})), "/spec/replicas", json!(1)), "can limit only nodes"),
        (with(bare(), "/spec/replicas", json!(1)), "replicas cannot be added"),
        (with(bare(), "/spec/template/spec/nodeClassRef/kind", json!("Other")), "kind is immutable"),
        (budget(json!({"nodes": "101%"})), "nodes"),
        (budget(json!({"schedule": "@daily"})), "schedule and duration go together"),
        (budget(json!({"schedule": "@daily", "duration": "30s"})), "duration"),
        (node_claim("c", "m6i.xlarge"), "spec is immutable"),
        (overlay(json!({"price": "1", "priceAdjustment": "+1"})), "exclude each other"),
        (overlay(json!({"priceAdjustment": "-101%"})), "priceAdjustment"),
        (overlay(json!({"capacity": {"cpu": 1}})), "cannot change cpu"),
    ] {
        let refusal = plane.try_apply_object(&object).await.map(|it| it["spec"].to_string()).unwrap_err();
        assert!(refusal.message.contains(words), "{words}: {}", refusal.message);
    }
    plane.apply_object(&budget(json!({"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h0m0s"}))).await;
    plane.apply_object(&overlay(json!({"priceAdjustment": "-15.5%", "capacity": {"example.com/fuse": 1}}))).await;
}

#[tokio::test]
async fn pools_that_cannot_work_say_why_and_stop_no_other() {
    let bed = setup().start().await;
    let first = |name, pointer, value| with(with(pool(name, &["m6i"]), "/spec/weight", json!(100)), pointer, value);
    let taint = json!([{"key": "a", "effect": "PreferNoSchedule"}]);
    let foreign = json!({"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"});
    let huge = json!([{"key": "a", "operator": "Gt", "values": ["9".repeat(30)]}]);
    bed.apply_all(&[
        with(first("twice", "/spec/template/spec/taints", taint.clone()), "/spec/template/spec/startupTaints", taint),
        first("classless", "/spec/template/spec/nodeClassRef/name", json!("absent")),
        first("auto-mode", "/spec/template/spec/nodeClassRef", foreign.clone()),
        first("unreadable", "/spec/template/spec/requirements", huge),
        with(node_claim("auto-mode", "m6i.large"), "/spec/nodeClassRef", foreign),
        pool("sound", &["m6i"]),
        cpu_pod("web"),
    ])
    .await;
    bed.apply(
        "
apiVersion: v1
kind: Node
metadata: {name: foreign, labels: {nvidia.com/gpu.present: 'true', node.kubernetes.io/instance-type: g4dn.xlarge}}
status: {allocatable: {cpu: 100m, memory: 1Gi, pods: '10'}, conditions: [{type: Ready, status: 'True'}]}",
    )
    .await;

    assert_eq!(bed.wait_bound("web").await.label("karpenter.sh/nodepool"), "sound");
    for (name, condition, words) in [
        ("twice", "ValidationSucceeded", "a:PreferNoSchedule is given twice"),
        ("unreadable", "ValidationSucceeded", "spec.template.spec.requirements[0]"),
        ("classless", "NodeClassReady", "EC2NodeClass absent does not exist"),
    ] {
        let pool = bed.wait("nodepool", name, |pool| pool.condition(condition).text("/message").contains(words)).await;
        assert_eq!(pool.condition("Ready").text("/status"), "False");
    }
    let sound = bed.wait("nodepool", "sound", |pool| pool.text("/status/resources/cpu") == "2").await;
    assert!(sound.is("Ready") && sound["status"]["nodes"] == 1);
    for kind in ["nodepool", "nodeclaim"] {
        assert!(bed.get(kind, "auto-mode").await["status"].is_null(), "another provider's {kind} is left alone");
    }
    bed.wait_event("foreign", "GpuNotAdvertised").await;
    assert_eq!(bed.controller.metric("tenon_warnings", &[("reason", "GpuNotAdvertised")]).await, Some(1.0));
    assert_eq!(bed.aws.launches().len(), 1);
    assert_eq!(bed.controller.metric("tenon_provisioning_stalled", &[]).await, Some(0.0));

    // What does stop every pool is said so.
    bed.controller.kill();
    bed.aws.fail("DescribeInstanceTypes", Fault::Error("UnauthorizedOperation"), usize::MAX);
    bed.controller.revive();
    bed.controller.wait_log("provisioning has been stalled for").await;
    assert_eq!(bed.controller.metric("tenon_provisioning_stalled", &[]).await, Some(1.0));
    bed.aws.stop_failing();
    eventually("it recovers", async || bed.controller.metric("tenon_provisioning_stalled", &[]).await == Some(0.0))
        .await;
}
