//! The real kube-scheduler accepts each planned pod on its planned node.
//!
//! A pod is steered by an extended resource that only its node has. A selector or a taint would change which nodes
//! count for its spread.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_checker::generate::{self, Feature, catalog};
use tenon_checker::{Cluster, Layout, plan, seeds, to_yaml};
use tenon_testbed::{ControlPlane, Object, eventually_within};

const SEAT: &str = "example.com/seat-";

#[tokio::test(flavor = "multi_thread")]
async fn kube_scheduler_accepts_each_pod_on_its_planned_node() {
    let plane = ControlPlane::start().await;
    let (mut accepted, mut refused) = (0, 0);
    for seed in seeds(15) {
        let objects = generate::cluster(seed, &Feature::all(), 12);
        let cluster = Cluster::new(&objects, catalog());
        let plan = plan(&objects, catalog());
        let layout = Layout::of(&plan, &format!("s{seed}-new"));
        build(&plane, &[objects.clone(), cluster.new_nodes(&layout)].concat()).await;

        for (pod, node) in &layout.bindings {
            if let Err(why) = schedule(&plane, cluster.manifest(pod), node, true).await {
                panic!("seed {seed}: {pod} is not accepted on {node}: {why}\n{layout:#?}\n{}", to_yaml(&objects));
            }
            accepted += 1;
        }
        // The control: where the checker refuses a pod, so does kube-scheduler.
        if let (Some(unplaced), Some((_, node))) = (plan.unplaced.first(), layout.bindings.last()) {
            let mut wrong = layout.clone();
            wrong.bindings.push((unplaced.pod.to_string(), node.clone()));
            if let Err(fault) = cluster.check(&wrong) {
                let verdict = schedule(&plane, cluster.manifest(&unplaced.pod.to_string()), node, false).await;
                assert!(verdict.is_err(), "seed {seed}: only the checker finds {fault}\n{}", to_yaml(&objects));
                refused += 1;
            }
        }
        for namespace in objects.iter().filter(|object| object["kind"] == "Namespace") {
            plane.delete_all("pod", namespace.name()).await;
        }
        plane.delete_all("node", "").await;
    }
    println!("kube-scheduler accepted {accepted} planned pods, and refused {refused} controls");
    assert!(accepted > 0);
}

/// Creates all that the scheduler reads, but for the pods that it is yet to place.
async fn build(plane: &ControlPlane, objects: &[Value]) {
    let stage = |object: &Value| match object.text("/kind") {
        "NodePool" | "NodeClaim" | "EC2NodeClass" | "DaemonSet" => None,
        // A claim that is seen before its volume is marked as lost.
        "Namespace" | "RuntimeClass" | "PriorityClass" | "PersistentVolume" => Some(0),
        "PersistentVolumeClaim" => Some(2),
        "Pod" => object.node_name().map(|_| 3),
        _ => Some(1),
    };
    for turn in 0..4 {
        let mut batch: Vec<_> = objects.iter().filter(|object| stage(object) == Some(turn)).cloned().collect();
        let accounts = batch.iter().filter(|object| object["kind"] == "Namespace").map(|namespace| {
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": namespace.name()}})
        });
        let accounts: Vec<_> = accounts.collect();
        for object in &mut batch {
            // The garbage collector would take a pod whose DaemonSet is not there.
            object["metadata"].as_object_mut().unwrap().remove("ownerReferences");
            // Without the claim's UID it would read as another claim's. The controller manager writes it afresh.
            if object["kind"] == "PersistentVolume" {
                object["spec"].as_object_mut().unwrap().remove("claimRef");
            }
            if object["kind"] == "Node" {
                let seat = format!("{SEAT}{}", object.name());
                object["status"]["allocatable"][seat] = "1000".into();
            }
        }
        plane.apply_all(&batch).await;
        plane.apply_all(&accounts).await;
    }
}

/// Offers the pod one node. A refusal is final unless `patient`: the scheduler's caches may lag behind new objects.
async fn schedule(plane: &ControlPlane, pod: &Value, node: &str, patient: bool) -> Result<(), String> {
    const PATIENCE: Duration = Duration::from_secs(45);
    let mut pod = pod.clone();
    pod["spec"]["containers"][0]["resources"]["limits"][format!("{SEAT}{node}")] = 1.into();
    plane.apply_object(&pod).await;

    let volume =
        pod.items("/spec/volumes").first().map(|volume| match volume.text("/persistentVolumeClaim/claimName") {
            "" => format!("{}-{}", pod.key(), volume.text("/name")),
            claim => format!("{}/{claim}", pod.text("/metadata/namespace")),
        });
    let start = std::time::Instant::now();
    eventually_within(4 * PATIENCE, "kube-scheduler decides", async || {
        let live = plane.get("pod", &pod.key()).await;
        // With no provisioner about, a pod whose volume is yet to be made gets as far as having its node chosen.
        let claim = if let Some(key) = &volume { plane.find("persistentvolumeclaim", key).await } else { None };
        let chosen = claim.is_some_and(|claim| claim.annotation("volume.kubernetes.io/selected-node") == node);
        let scheduled = live.condition("PodScheduled");
        let gave_up = scheduled["status"] == "False" && (!patient || start.elapsed() > PATIENCE);
        (chosen || live.node_name() == Some(node)).then_some(Ok(())).or(gave_up.then(|| Err(scheduled.to_string())))
    })
    .await
}
