//! A node goes only after its pods, in order, and its volumes.

use tenon_testbed::{Driver, Object, STOP_SECONDS, TestBed, Value, eventually, json, stays};

use crate::manifests::{annotated, claim_pod, cpu_pod, in_pool, node_claim, pool};
use crate::setup;

fn budget(app: &str) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    })
}

async fn run_on(bed: &TestBed, node: &str, mut pod: Value) {
    pod["spec"]["nodeName"] = json!(node);
    pod["spec"]["containers"][0]["resources"] = json!({});
    let pod = bed.apply_object(&pod).await;
    bed.wait("pod", pod.name(), |pod| pod.is("Ready")).await;
}

async fn drain_says(bed: &TestBed, claim: &str, words: &str) {
    bed.wait("nodeclaim", claim, |claim| claim.condition("Drained").text("/message").contains(words)).await;
}

#[tokio::test]
async fn a_drain_honours_budgets_and_order_and_waits_for_volumes() {
    // Without its priority the driver's wave would come before that of the critical pod that holds a claim.
    let driver = Driver::NvidiaDra.manifest().replace("priorityClassName: system-node-critical", "");
    let bed = setup().apply(&driver).start().await;
    let mut holder = annotated(in_pool(claim_pod("holder", "one-gpu"), "gpu"), STOP_SECONDS, "3");
    holder["spec"]["priorityClassName"] = json!("system-cluster-critical");
    bed.apply_all(&[pool("gpu", &["g4dn"]), holder, budget("guarded")]).await;
    let node = bed.wait_bound("holder").await;
    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    run_on(&bed, node.name(), cpu_pod("guarded")).await;
    run_on(&bed, node.name(), annotated(cpu_pod("training"), "karpenter.sh/do-not-disrupt", "true")).await;
    bed.apply_object(&json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": "data"},
        "spec": {"attacher": "ebs.csi.aws.com", "nodeName": node.name(), "source": {"persistentVolumeName": "pv-data"}},
    }))
    .await;
    bed.patch("nodepool", "gpu", json!({"spec": {"limits": {"nodes": 1}}})).await;
    let is_there = async |app: &str| bed.select("pods", app).await.iter().any(|pod| !pod.is_deleting());
    let driver_runs = async || {
        bed.list("pods")
            .await
            .iter()
            .any(|it| it.name().starts_with("dra-driver") && it.node_name() == Some(node.name()) && !it.is_deleting())
    };

    bed.delete("node", node.name()).await;
    drain_says(&bed, claim.name(), "pod default/guarded is held by PodDisruptionBudget default/guarded").await;
    bed.wait_event(node.name(), "pod default/training has karpenter.sh/do-not-disrupt").await;
    let closed = bed.get("node", node.name()).await;
    assert!(closed.has_taint("karpenter.sh/disrupted"));
    assert_eq!(closed.label("node.kubernetes.io/exclude-from-external-load-balancers"), "karpenter");
    bed.controller.restart().await;
    stays("later waves wait", 2, async || is_there("app=holder").await && is_there("app=guarded").await).await;

    bed.delete("poddisruptionbudget", "guarded").await;
    bed.delete("pod", "training").await;
    eventually("the claim's holder has gone", async || {
        let driver_ran = driver_runs().await;
        let is_gone = bed.find("pod", "holder").await.is_none();
        assert!(driver_ran || is_gone, "the driver went before the holder");
        is_gone
    })
    .await;
    bed.wait_event("guarded", "Evicted").await;
    bed.wait_event(node.name(), "AwaitingVolumeDetachment: waiting for pv-data to detach").await;
    assert!(!driver_runs().await);
    assert_eq!(bed.aws.instances()[0].node_name(), node.name());

    bed.delete("volumeattachment", "data").await;
    bed.wait_gone("nodeclaim", claim.name()).await;
    bed.wait_gone("node", node.name()).await;
    assert!(bed.aws.instances().iter().all(|instance| instance.node_name() != node.name()));
}

#[tokio::test]
async fn a_termination_grace_period_outranks_every_protection_and_deleting_a_pool_ends_its_nodes() {
    let bed = setup().start().await;
    let mut bounded = node_claim("bounded", "m6i.large");
    bounded["spec"]["terminationGracePeriod"] = json!("8s");
    bed.apply_all(&[bounded, budget("stubborn"), pool("cpu", &["m6i"]), in_pool(cpu_pod("web"), "cpu")]).await;
    let claim = bed.wait("nodeclaim", "bounded", |claim| claim.is("Initialized")).await;
    let mut stubborn = annotated(cpu_pod("stubborn"), "karpenter.sh/do-not-disrupt", "true");
    stubborn["spec"]["terminationGracePeriodSeconds"] = json!(2);
    run_on(&bed, claim.text("/status/nodeName"), stubborn).await;
    bed.wait_bound("web").await;

    bed.delete("nodeclaim", "bounded").await;
    bed.delete("nodepool", "cpu").await;
    drain_says(&bed, "bounded", "pod default/stubborn has karpenter.sh/do-not-disrupt").await;
    bed.wait_event("bounded", "TerminationGracePeriodExpiring: all pods will be deleted by").await;
    bed.wait_event("stubborn", "Disrupted: deleted, because its node's terminationGracePeriod").await;
    bed.wait_count("nodeclaims", 0).await;
    bed.wait_count("nodes", 0).await;
    assert!(bed.aws.instances().is_empty());
}
