//! One replica acts at a time, and Tenon takes Karpenter's place only when told to.

use tenon_testbed::{Object, TestBed, Value, eventually, json, stays};

use crate::manifests::{cpu_pod, node_claim, pool};
use crate::setup;

const LEASE: &str = "kube-system/karpenter-leader-election";

async fn holder(bed: &TestBed) -> String {
    bed.get("lease", LEASE).await.text("/spec/holderIdentity").to_owned()
}

async fn give_lease_to(bed: &TestBed, holder: &str, seconds: u32) {
    bed.patch("lease", LEASE, json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": seconds}})).await;
}

#[tokio::test]
async fn a_leader_that_loses_the_lease_stops_and_another_carries_on() {
    let bed = setup().leader_election().env("LEADER_ELECTION_LEASE_DURATION", "6s").start().await;
    let standby = bed.spawn_controller(&[]);
    standby.wait_ready().await;
    standby.wait_log("standing by").await;

    // Frozen past its term, with work waiting for the moment that it wakes.
    bed.controller.process().pause();
    bed.apply_object(&node_claim("first", "m6i.large")).await;
    bed.wait("nodeclaim", "first", |claim| claim.is("Initialized")).await;
    bed.controller.process().resume();
    let status = eventually("the old leader exits", async || bed.controller.process().exit_status()).await;
    assert_eq!(status.code(), Some(1));
    bed.controller.wait_log("no longer holds the Lease").await;
    assert_eq!(bed.aws.calls("CreateFleet").len(), 1);

    bed.controller.restart_with(&[("LEADER_ELECTION_LEASE_DURATION", "60s")]).await;
    let leader = holder(&bed).await;
    assert!(standby.terminate().await.success());
    eventually("the Lease is handed on", async || holder(&bed).await != leader).await;

    give_lease_to(&bed, "tenon_elsewhere", 600).await;
    eventually("the leader sees that and exits", async || bed.controller.process().exit_status()).await;
    assert_eq!(holder(&bed).await, "tenon_elsewhere");
}

/// Makes an object look as Karpenter would have left it.
async fn stamp_as_karpenter(bed: &TestBed, kind: &str, name: &str, stamps: &[(&str, &str)]) {
    let mut annotations = json!({"tenon.sh/purpose": null, "tenon.sh/brake": null});
    for (key, version) in stamps {
        annotations[*key] = json!("1234567890");
        annotations[format!("{key}-version")] = json!(version);
    }
    bed.patch(kind, name, json!({"metadata": {"annotations": annotations}})).await;
}

#[tokio::test]
async fn karpenters_nodes_are_adopted_unchanged_but_only_when_told_to_take_over() {
    const POOL: (&str, &str) = ("karpenter.sh/nodepool-hash", "v3");
    const CLASS: (&str, &str) = ("karpenter.k8s.aws/ec2nodeclass-hash", "v6");
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: karpenter, namespace: kube-system}}";
    let under_its_account =
        setup().apply(account).set("serviceAccount.create=false").set("serviceAccount.name=karpenter");
    let bed = under_its_account
        .leader_election()
        .env("SWEEP_INTERVAL", "1s")
        .env("INSTANCE_VISIBILITY_DELAY", "0s")
        .start()
        .await;
    bed.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("web")]).await;
    let node = bed.wait_bound("web").await;
    let claim = bed.wait_any("nodeclaim", |claim| claim.annotation("karpenter.k8s.aws/tagged") == "true").await;
    bed.controller.kill();
    stamp_as_karpenter(&bed, "nodepool", "cpu", &[POOL]).await;
    stamp_as_karpenter(&bed, "ec2nodeclass", "default", &[CLASS]).await;
    stamp_as_karpenter(&bed, "nodeclaim", claim.name(), &[POOL, CLASS]).await;
    bed.aws.change(node.name(), |instance| instance.tags.retain(|key, _| !key.starts_with("tenon.sh/")));

    // Karpenter has stopped, as it does for a restart.
    give_lease_to(&bed, "", 1).await;
    bed.controller.restart().await;
    bed.controller.wait_log("set settings.takeOver=true").await;
    assert_eq!(bed.controller.metric("tenon_awaiting_takeover", &[]).await, Some(1.0));
    stays("the Lease stays free for Karpenter", 3, async || holder(&bed).await.is_empty()).await;

    give_lease_to(&bed, "karpenter-7d9_1", 600).await;
    bed.controller.restart_with(&[("TAKE_OVER", "true")]).await;
    stays("a running Karpenter keeps the Lease", 3, async || holder(&bed).await == "karpenter-7d9_1").await;
    give_lease_to(&bed, "", 1).await;

    // Karpenter restamps whatever bears another version, so nothing drifts on the way back either.
    let pool = bed.wait("nodepool", "cpu", |pool| pool.annotation("karpenter.sh/nodepool-hash-version") != "v3").await;
    let is_adopted = |claim: &Value| {
        claim.annotation(POOL.0) == pool.annotation(POOL.0)
            && claim.annotation("karpenter.k8s.aws/ec2nodeclass-hash-version") != "v6"
            && !claim.annotation("tenon.sh/adopted").is_empty()
    };
    bed.wait("nodeclaim", claim.name(), is_adopted).await;
    stays("the node is neither drifted nor replaced", 4, async || {
        let now = bed.get("nodeclaim", claim.name()).await;
        !now.is("Drifted") && !now.is_deleting() && now["spec"] == claim["spec"] && bed.aws.instances().len() == 1
    })
    .await;
    assert_eq!(bed.aws.launches().len(), 1);
}
