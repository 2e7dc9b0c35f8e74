//! Nodes that AWS takes back, or that break, are replaced.

use std::time::Duration;

use jiff::Timestamp;
use tenon_testbed::aws::{Instance, InstanceState};
use tenon_testbed::{Driver, Object, STOP_SECONDS, TestBed, Value, eventually, json, stays};

use crate::manifests::{annotated, claim_pod, deployment, in_pool, pool};
use crate::setup;

/// Gives a pool one node with one pod, which `change` may alter, and returns the instance.
async fn serve(bed: &TestBed, pool: Value, change: impl Fn(Value) -> Value) -> Instance {
    let name = pool.name().to_owned();
    bed.apply_all(&[pool, deployment(&change(in_pool(claim_pod(&name, "one-gpu"), &name)), 1)]).await;
    bed.wait_all_bound(&format!("app={name}"), 1).await;
    bed.aws.instances().into_iter().find(|it| it.pool() == name).unwrap()
}

fn protected(pod: Value) -> Value {
    annotated(pod, "karpenter.sh/do-not-disrupt", "true")
}

async fn wait_replaced(bed: &TestBed, old: &Instance, words: &str) {
    bed.wait_event(&old.node_name(), words).await;
    bed.wait_gone("node", &old.node_name()).await;
    let has_moved =
        |pod: &Value| pod.label("app") == old.pool() && pod.node_name().is_some_and(|it| it != old.node_name());
    bed.wait_any("pod", has_moved).await;
    assert_eq!(bed.aws.launches().iter().filter(|it| it.pool() == old.pool()).count(), 2, "{}", old.pool());
}

async fn a_spot_warning_launches_the_replacement_at_once_and_elsewhere(bed: &TestBed) {
    let mut pool = pool("spot", &["g5"]);
    pool["spec"]["template"]["spec"]["requirements"][1]["values"] = json!(["spot"]);
    let old = serve(bed, pool, |pod| annotated(pod, STOP_SECONDS, "10")).await;
    for junk in ["", "{not json", r#"{"source": "aws.ec2", "detail-type": "EC2 Spot Instance Interruption Warning"}"#] {
        bed.aws.send_message(junk);
    }
    bed.aws.send_spot_warning("i-someone-elses");
    bed.aws.send_event("aws.ec2", "EC2 Instance Rebalance Recommendation", json!({"instance-id": old.id}));
    bed.wait_any("event", |event| event["reason"] == "SpotRebalanceRecommendation").await;
    assert!(bed.select("nodeclaims", "karpenter.sh/nodepool=spot").await.iter().all(|it| !it.is_deleting()));

    bed.aws.send_spot_warning(&old.id);
    bed.aws.send_spot_warning(&old.id);
    let other = async || bed.aws.instances().into_iter().find(|it| it.pool() == "spot" && it.id != old.id);
    let new = eventually("the replacement is launched", other).await;
    assert!(bed.aws.instances().iter().any(|it| it.id == old.id), "it did not wait for the drain");
    assert_ne!((&new.instance_type, &new.zone), (&old.instance_type, &old.zone));
    wait_replaced(bed, &old, "SpotInterrupted").await;
}

async fn a_stopped_instance_is_not_held_by_its_pods(bed: &TestBed) {
    let old = serve(bed, pool("stopped", &["g4dn"]), protected).await;
    bed.aws.change(&old.id, |it| it.state = InstanceState::Stopped);
    let detail = json!({"instance-id": old.id, "state": "stopped"});
    bed.aws.send_event("aws.ec2", "EC2 Instance State-change Notification", detail);
    wait_replaced(bed, &old, "InstanceStopping").await;
}

async fn maintenance_drains_a_node(bed: &TestBed) {
    let old = serve(bed, pool("retired", &["g4dn"]), |pod| pod).await;
    let entities = json!([{"entityValue": old.id}]);
    let detail = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
    bed.aws.send_event("aws.health", "AWS Health Event", detail);
    wait_replaced(bed, &old, "AWS has scheduled maintenance").await;
}

async fn a_failed_status_check_ends_a_node(bed: &TestBed) {
    let old = serve(bed, pool("impaired", &["g4dn"]), |pod| pod).await;
    bed.aws.change(&old.id, |it| it.host_impaired_since = Some(Timestamp::now() - Duration::from_mins(2)));
    wait_replaced(bed, &old, "host fails EC2's status check").await;
}

#[tokio::test]
async fn word_from_aws_replaces_a_node() {
    let bed = setup().driver(Driver::NvidiaDra).set("settings.interruptionQueue=demo").env("SWEEP_INTERVAL", "2s");
    let bed = bed.set("settings.featureGates.nodeRepair=true").start().await;
    tokio::join!(
        a_spot_warning_launches_the_replacement_at_once_and_elsewhere(&bed),
        a_stopped_instance_is_not_held_by_its_pods(&bed),
        maintenance_drains_a_node(&bed),
        a_failed_status_check_ends_a_node(&bed),
    );
    eventually("every message is deleted", async || bed.aws.queue_length() == 0).await;
    let interrupted = [("reason", "spot_interrupted")];
    assert_eq!(bed.controller.metric("karpenter_nodeclaims_disrupted_total", &interrupted).await, Some(1.0));
    assert_eq!(bed.aws.denied(), [""; 0]);
}

fn impatient(name: &str) -> Value {
    annotated(pool(name, &["g4dn"]), "tenon.sh/repair-after", "3s")
}

async fn a_node_that_stays_unready_is_repaired(bed: &TestBed) {
    let old = serve(bed, impatient("unready"), protected).await;
    bed.nodes.change(&old.id, |boot| boot.not_ready = true);
    wait_replaced(bed, &old, "its condition Ready is False").await;
}

async fn a_drivers_taint_is_a_fault_and_an_operators_is_not(bed: &TestBed) {
    let old = serve(bed, impatient("tainted"), |pod| pod).await;
    bed.apply_object(&json!({
        "apiVersion": "resource.k8s.io/v1alpha3", "kind": "DeviceTaintRule", "metadata": {"name": "maintenance"},
        "spec": {"deviceSelector": {"pool": old.node_name()}, "taint": {"key": "example.com/hold", "effect": "NoSchedule"}},
    }))
    .await;
    stays("the node is left alone", 6, async || {
        bed.events(&old.node_name()).await.iter().all(|it| !it.contains("Disruption"))
    })
    .await;
    bed.nodes.change(&old.id, |boot| boot.device_taints = vec!["gpu.nvidia.com/xid=79:NoSchedule".into()]);
    wait_replaced(bed, &old, "with gpu.nvidia.com/xid").await;
}

async fn an_outage_of_a_whole_pool_is_not_repaired(bed: &TestBed) {
    let mut pool = impatient("outage");
    pool["spec"]["template"]["spec"]["requirements"][0] =
        json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["g4dn.xlarge"]});
    bed.apply_all(&[pool, deployment(&in_pool(claim_pod("outage", "one-gpu"), "outage"), 2)]).await;
    let pods = bed.wait_all_bound("app=outage", 2).await;
    pods.iter().for_each(|pod| bed.nodes.change(pod.node_name().unwrap(), |boot| boot.missing_gpus = 1));
    bed.wait_event(pods[0].node_name().unwrap(), "0 of its 1 GPUs; not repaired while 2 of its pool's 2 nodes").await;
    assert!(bed.select("nodeclaims", "karpenter.sh/nodepool=outage").await.iter().all(|it| !it.is_deleting()));
}

#[tokio::test]
async fn broken_nodes_are_repaired_behind_the_gate() {
    let bed = setup().driver(Driver::NvidiaDra).set("settings.featureGates.nodeRepair=true").start().await;
    tokio::join!(
        a_node_that_stays_unready_is_repaired(&bed),
        a_drivers_taint_is_a_fault_and_an_operators_is_not(&bed),
        an_outage_of_a_whole_pool_is_not_repaired(&bed),
    );
}
