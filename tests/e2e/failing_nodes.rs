//! A node that does not work says why, is given up on at a deadline, and is not bought again and again.

use std::time::Duration;

use tenon_testbed::{
    Boot, Driver, DriverHealth, Fault, Object, TestBed, Value, aws::ImageFamily, eventually, json, stays,
};

use crate::manifests::{annotated, claim_pod, cpu_pod, deployment, gpu_pod, in_pool, node_claim, pool};
use crate::setup;

/// Waits for a NodeClaim of the pool whose condition has this reason and these words, and for an Event with them too.
async fn says(bed: &TestBed, pool: &str, stage: &str, reason: &str, words: &[&str]) -> Value {
    let speaks = |claim: &Value| {
        let condition = claim.condition(stage);
        claim.name().starts_with(pool)
            && condition.text("/reason") == reason
            && words.iter().all(|words| condition.text("/message").contains(words))
    };
    let claim = bed.wait_any("nodeclaim", speaks).await;
    bed.wait_event(claim.name(), &format!("{reason}: {}", claim.condition(stage).text("/message"))).await;
    claim
}

fn launches(bed: &TestBed, pool: &str) -> usize {
    bed.aws.launches().iter().filter(|instance| instance.pool() == pool).count()
}

#[tokio::test]
async fn a_pool_whose_nodes_never_join_is_explained_braked_and_passed_over() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    let old_image = "amazon-eks-node-al2023-x86_64-standard-1.29-v20250101";
    let image = bed.aws.account().images.add(old_image, ImageFamily::Al2023, false).id.clone();
    let mut class = json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "old"}});
    class["spec"] = bed.get("ec2nodeclass", "default").await["spec"].take();
    (class["spec"]["amiFamily"], class["spec"]["amiSelectorTerms"]) = (json!("AL2023"), json!([{"id": image}]));
    let mut broken = annotated(pool("broken", &["g4dn"]), "tenon.sh/registration-timeout", "6s");
    broken["spec"]["template"]["spec"]["nodeClassRef"]["name"] = json!("old");
    broken["spec"]["weight"] = json!(10);
    bed.nodes.boot_with(|instance| Boot { never_joins: instance.pool() == "broken", ..Boot::default() });
    bed.apply_object(&deployment(&gpu_pod("job", 1), 3)).await;
    eventually("the pods are turned down", async || {
        let pods = bed.select("pods", "app=job").await;
        pods.iter().filter(|pod| pod.condition("PodScheduled").text("/reason") == "Unschedulable").count() == 3
    })
    .await;
    bed.apply_all(&[class, broken]).await;

    let words = ["it is running", "status check", "is for Kubernetes 1.29", "has no NVIDIA drivers", "access entry"];
    let first = says(&bed, "broken", "Registered", "NodeNotFound", &words).await;
    bed.wait_event(first.name(), "did not join the cluster in 6s").await;
    let braked =
        bed.wait("nodepool", "broken", |it| it.condition("LaunchesAllowed").text("/reason") == "BackingOff").await;
    let message = braked.condition("LaunchesAllowed").text("/message");
    assert!(message.contains("its last 2 rounds") && message.contains("RegistrationTimeout"), "{message}");
    assert_eq!(braked.condition("NodeRegistrationHealthy").text("/reason"), "RegistrationFailed");
    assert_eq!(launches(&bed, "broken"), 1 + 1, "an image without drivers gets one node a round");
    bed.wait_event(bed.select("pods", "app=job").await[0].name(), "the next probe node starts at").await;
    bed.aws.wait_instances(0).await;

    bed.controller.restart().await;
    bed.apply_object(&pool("sound", &["g4dn"])).await;
    bed.wait_all_bound("app=job", 3).await;
    assert_eq!((launches(&bed, "broken"), launches(&bed, "sound")), (2, 3));

    bed.nodes.boot(Boot::default());
    let mended = json!({"spec": {"template": {"spec": {"nodeClassRef": {"name": "default"}}}}});
    bed.patch("nodepool", "broken", json!({"metadata": {"annotations": {"tenon.sh/registration-timeout": null}}}))
        .await;
    bed.patch("nodepool", "broken", mended).await;
    bed.apply_object(&gpu_pod("later", 1)).await;
    assert_eq!(bed.wait_bound("later").await.label("karpenter.sh/nodepool"), "broken");
    bed.wait("nodepool", "broken", |pool| pool.is("LaunchesAllowed") && pool.is("NodeRegistrationHealthy")).await;
}

#[tokio::test]
async fn a_node_without_its_devices_names_the_driver_and_the_state_of_its_pod() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.nodes.boot_with(|instance| match instance.pool() {
        "pull" => Boot { driver_health: DriverHealth::CannotPull, ..Boot::default() },
        "crash" => Boot { driver_health: DriverHealth::Crashing, ..Boot::default() },
        "silent" => Boot { driver_health: DriverHealth::Silent, ..Boot::default() },
        "tainted" => Boot { extra_taints: vec!["team=a:NoSchedule".into()], ..Boot::default() },
        "unready" => Boot { not_ready: true, ..Boot::default() },
        _ => Boot::default(),
    });
    let patient = |object| annotated(object, "tenon.sh/initialization-timeout", "40s");
    for name in ["pull", "crash", "silent", "tainted", "unready", "startup"] {
        let mut pool = patient(pool(name, &["g4dn"]));
        if name == "startup" {
            pool["spec"]["template"]["spec"]["startupTaints"] =
                json!([{"key": "example.com/warmup", "effect": "PreferNoSchedule"}]);
        }
        bed.apply_all(&[pool, in_pool(gpu_pod(name, 1), name)]).await;
    }
    let mut unselected = patient(node_claim("unselected", "g4dn.xlarge"));
    unselected["metadata"]["labels"] = json!({"nvidia.com/gpu.present": "false"});
    unselected["spec"]["resources"] = json!({"requests": {"nvidia.com/gpu": 1}});
    let driverless =
        annotated(node_claim("driverless", "g4dn.xlarge"), "karpenter.sh/requested-dra-drivers", "gpu.nvidia.com");
    bed.apply_all(&[unselected, patient(driverless)]).await;

    let (count, image) = ("advertises 0 of 1 nvidia.com/gpu", "nvcr.io/nvidia/k8s-device-plugin:v0.17.4");
    let missing = "ResourceNotRegistered";
    for (pool, reason, words) in [
        ("pull", missing, &[count, "is failing to pull its image", image][..]),
        ("crash", missing, &[count, "is crashing", "kubectl logs -n kube-system nvidia-device-plugin-"]),
        ("silent", missing, &[count, "is running but does not advertise", image]),
        ("tainted", missing, &[count, "nvidia-device-plugin is kept off", "does not tolerate the taint team=a"]),
        ("unselected", missing, &[count, "is kept off the node: it needs", "nvidia.com/gpu.present"]),
        ("driverless", "DRADriverPoolsNotPublished", &["gpu.nvidia.com has published 0 of 1", "no DaemonSet"]),
        ("unready", "NodeNotReady", &["is not Ready", "network plugin"]),
        ("startup", "StartupTaintsExist", &["still has the taint example.com/warmup"]),
    ] {
        says(&bed, pool, "Initialized", reason, words).await;
    }
    assert_eq!(bed.aws.launches().len(), 8, "no pod has bought a second node");
}

#[tokio::test]
async fn past_its_deadline_a_node_is_replaced_unless_work_runs_on_it() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let mut seen = std::collections::BTreeSet::new();
    bed.nodes.boot_with(move |instance| match (instance.pool(), seen.insert(instance.pool().to_owned())) {
        ("idle" | "busy", true) => Boot { driver_health: DriverHealth::Silent, ..Boot::default() },
        ("tainted", _) => {
            Boot { extra_taints: vec!["example.com/agent-not-ready:NoSchedule".into()], ..Boot::default() }
        }
        _ => Boot::default(),
    });
    let hasty = |name| annotated(pool(name, &["g4dn"]), "tenon.sh/initialization-timeout", "15s");
    let job = |pool| in_pool(claim_pod(pool, "one-gpu"), pool);
    let tainted = annotated(pool("tainted", &["m6i"]), "tenon.sh/initialization-timeout", "soon");
    bed.apply_all(&[
        hasty("idle"),
        hasty("busy"),
        tainted,
        job("idle"),
        job("busy"),
        in_pool(cpu_pod("web"), "tainted"),
    ])
    .await;

    let busy = bed.wait_any("nodeclaim", |claim| claim.name().starts_with("busy") && claim.is("Registered")).await;
    let mut work = cpu_pod("work");
    work["spec"]["nodeName"] = json!(busy.text("/status/nodeName"));
    bed.apply_object(&work).await;
    let idle = bed.wait_any("nodeclaim", |claim| claim.name().starts_with("idle")).await;
    bed.wait_event(
        idle.name(),
        "InitializationTimeout: not initialized after 15s: driver gpu.nvidia.com has published 0",
    )
    .await;
    says(&bed, busy.name(), "Initialized", "InitializationTimeout", &["kept because work runs on it"]).await;
    bed.wait_bound("idle").await;
    bed.wait_bound("busy").await;
    bed.wait_gone("nodeclaim", idle.name()).await;
    assert!(!bed.get("nodeclaim", busy.name()).await.is_deleting());

    // All this while, a taint that nobody declared has bought no second node.
    let waiting =
        bed.wait_any("nodeclaim", |it| it.condition("Initialized").text("/reason") == "UndeclaredTaintsExist").await;
    assert!(waiting.condition("Initialized").text("/message").contains("example.com/agent-not-ready:NoSchedule"));
    bed.wait_event("tainted", "InvalidAnnotation: tenon.sh/initialization-timeout: \"soon\"").await;
    bed.patch("node", waiting.text("/status/nodeName"), json!({"spec": {"taints": null}})).await;
    bed.wait_bound("web").await;
    assert_eq!(["idle", "busy", "tainted"].map(|pool| launches(&bed, pool)), [2, 2, 1]);
}

#[tokio::test]
async fn an_unproven_image_starts_within_a_price_and_a_failing_launch_has_a_deadline() {
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.nodes.boot(Boot { join_after: Duration::from_hours(1), ..Boot::default() });
    bed.apply_all(&[pool("big", &["p5"]), deployment(&gpu_pod("train", 8), 3)]).await;

    let first = bed.aws.wait_instances(1).await.remove(0);
    let deferred = |event: &Value| event.text("/message").contains("starting nodes may cost $100.00 an hour");
    bed.wait_any("event", deferred).await;
    stays("two p5 cost more than the limit", 2, async || bed.aws.launches().len() == 1).await;
    bed.nodes.boot(Boot::default());
    bed.nodes.change(&first.id, |boot| boot.join_after = Duration::ZERO);
    bed.wait_all_bound("app=train", 3).await;

    let refused = annotated(pool("refused", &["m6i"]), "tenon.sh/launch-timeout", "4s");
    bed.aws.fail("CreateFleet", Fault::Error("PendingVerification"), usize::MAX);
    bed.apply_all(&[refused, in_pool(cpu_pod("web"), "refused")]).await;
    bed.wait_any("event", |event| event.text("/reason") == "AccountPendingVerification").await;
    let braked =
        bed.wait("nodepool", "refused", |it| it.condition("LaunchesAllowed").text("/reason") == "BackingOff").await;
    let message = braked.condition("LaunchesAllowed").text("/message");
    assert!(message.contains("LaunchTimeout: no instance after 4s: CreateFleet: PendingVerification"), "{message}");
}

#[tokio::test]
async fn nodes_that_work_but_cannot_run_their_pod_stop_being_bought_for_it() {
    let bed = setup().start().await;
    // Each node loses the label that the pod needs as soon as it has it, for no reason that a plan could foresee.
    let mut pool = pool("cpu", &["m6i"]);
    pool["spec"]["template"]["metadata"] = json!({"labels": {"tier": "fast"}});
    pool["spec"]["template"]["spec"]["startupTaints"] = json!([{"key": "example.com/setup", "effect": "NoSchedule"}]);
    let mut picky = cpu_pod("picky");
    picky["spec"]["nodeSelector"] = json!({"tier": "fast"});
    bed.apply_all(&[pool, picky]).await;
    for _ in 0..2 {
        let is_new = |node: &Value| node.label("karpenter.sh/registered") == "true" && node.label("tier") == "fast";
        let node = bed.wait_any("node", is_new).await;
        bed.patch("node", node.name(), json!({"metadata": {"labels": {"tier": "slow"}}, "spec": {"taints": null}}))
            .await;
    }

    let event = bed.wait_event("picky", "the next probe node starts at").await;
    assert!(event.contains("PodsNotBound"), "{event}");
    let mut large = cpu_pod("large");
    large["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("6");
    bed.apply_object(&large).await;
    bed.aws.wait_instances(3).await;
    assert_eq!(bed.aws.launched_types(), ["m6i.large", "m6i.large", "m6i.2xlarge"], "other pods are still served");
}

#[tokio::test]
async fn many_stuck_nodes_are_all_explained_with_few_calls() {
    const NODES: usize = 80;
    let bed = setup().driver(Driver::NvidiaPlugin).start().await;
    bed.nodes.boot(Boot { never_joins: true, ..Boot::default() });
    let pods: Vec<_> = (0..NODES).map(|number| gpu_pod(&format!("job-{number}"), 1)).collect();
    bed.apply_all(&pods).await;
    bed.apply_object(&pool("gpu", &["g4dn"])).await;
    bed.aws.wait_instances(NODES).await;
    bed.patch("nodepool", "gpu", json!({"metadata": {"annotations": {"tenon.sh/registration-timeout": "100s"}}})).await;

    let is_explained = |claim: &&Value| claim.condition("Registered").text("/message").contains("status check");
    eventually("every NodeClaim is explained", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        bed.list("nodeclaims").await.iter().filter(is_explained).count() == NODES
    })
    .await;
    let calls = bed.aws.calls("DescribeInstanceStatus");
    assert!(calls.iter().any(|call| call.request.items("/InstanceId").len() > 1), "each was asked about alone");
}
