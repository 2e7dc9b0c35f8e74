//! From no nodes to a bound pod, on devices that take more than counting.

use std::sync::Arc;
use std::time::Duration;

use tenon_testbed::{
    Boot, Driver, GPU_OPERATOR, GpuLayout, Object, TestBed, Value, documents, eventually, json, stays,
};

use crate::manifests::{claim_pod, cpu_pod, deployment, gpu_pod, in_pool, pool};
use crate::{project_file, project_path, setup};

fn sample(name: &str) -> String {
    project_file(&format!("config/samples/device-profiles/{name}.yaml"))
}

fn template(name: &str, devices: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": {"spec": {"devices": devices}}})
}

fn selecting(name: &str, class: &str, selector: &str) -> Value {
    let exactly = json!({"deviceClassName": class, "selectors": [{"cel": {"expression": selector}}]});
    template(name, json!({"requests": [{"name": "gpu", "exactly": exactly}]}))
}

async fn allocated(bed: &TestBed) -> Vec<String> {
    let claims = bed.list("resourceclaims").await;
    claims
        .iter()
        .flat_map(|claim| claim.items("/status/allocation/devices/results"))
        .map(|it| it.text("/device").to_owned())
        .collect()
}

#[tokio::test]
async fn mig_claims_share_one_gpu() {
    let bed = setup().driver(Driver::NvidiaDra).apply(&sample("dynamic-mig")).start().await;
    bed.nodes.boot(Boot { gpu_layout: GpuLayout::DynamicMig, ..Boot::default() });
    let small = selecting("small", "mig.nvidia.com", "device.attributes['gpu.nvidia.com'].profile == '2g.20gb'");
    bed.apply_all(&[pool("gpu", &["g6", "p5"]), small]).await;
    bed.apply_object(&deployment(&claim_pod("job", "small"), 3)).await;

    bed.wait_all_bound("app=job", 3).await;
    assert_eq!(bed.aws.launched_types(), ["p5.4xlarge"]);
    assert!(allocated(&bed).await.iter().all(|device| device.starts_with("gpu-0-mig-2g20gb")));

    let profile = bed.wait("deviceprofile", "dynamic-mig", |profile| profile.is("Ready")).await;
    assert_eq!(
        profile["status"]["matches"],
        json!([{"nodePool": "gpu", "instanceTypes": ["p5.48xlarge", "p5.4xlarge"]}])
    );
    bed.patch("deviceprofile", "dynamic-mig", json!({"spec": {"gpu": {"servedBy": "DevicePlugin"}}})).await;
    let invalid = bed.wait("deviceprofile", "dynamic-mig", |profile| !profile.is("Ready")).await;
    assert!(invalid.text("/status/conditions/0/message").contains("need servedBy DRA"), "{invalid}");

    for file in project_path("config/samples/device-profiles").read_dir().unwrap() {
        let written = documents(&std::fs::read_to_string(file.unwrap().path()).unwrap()).remove(0);
        let stored = bed.apply_object(&written).await;
        assert!(written["spec"].as_object().unwrap().keys().all(|field| !stored["spec"][field].is_null()), "{stored}");
    }
}

#[tokio::test]
async fn a_gpu_and_an_efa_on_one_root_get_a_machine_that_is_wired_so() {
    let bed = setup().driver(Driver::NvidiaDra).driver(Driver::EfaDra).start().await;
    let request = |name, class| json!({"name": name, "exactly": {"deviceClassName": class}});
    let requests = [request("gpu", "gpu.nvidia.com"), request("nic", "efa.networking.k8s.aws")];
    let pair = template(
        "pair",
        json!({"requests": requests, "constraints": [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]}),
    );
    bed.apply_all(&[pool("gpu", &["g6e", "p5"]), pair, claim_pod("job", "pair")]).await;

    bed.wait_bound("job").await;
    assert_eq!(bed.aws.launched_types(), ["p5.4xlarge"]);
    assert_eq!(allocated(&bed).await.len(), 2);
}

#[tokio::test]
async fn a_time_sliced_pool_puts_four_pods_on_one_gpu() {
    let bed = setup().start().await;
    let user_data = "[settings.kubelet-device-plugins.nvidia]\ndevice-sharing-strategy = 'time-slicing'\n\
                     time-slicing = {replicas = 4, rename-by-default = false}";
    let class = json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": user_data});
    let generation =
        bed.patch("ec2nodeclass", "default", json!({"spec": class})).await["metadata"]["generation"].clone();
    bed.wait("ec2nodeclass", "default", |class| {
        class.is("Ready") && class.items("/status/conditions").iter().all(|it| it["observedGeneration"] == generation)
    })
    .await;
    let mut pod = gpu_pod("job", 1);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("500m");
    bed.apply_all(&[pool("gpu", &["g6"]), deployment(&pod, 4)]).await;

    bed.wait_all_bound("app=job", 4).await;
    assert_eq!(bed.aws.launched_types(), ["g6.xlarge"]);
}

#[tokio::test]
async fn a_startup_taint_is_waited_out_without_a_second_launch() {
    let bed = setup().driver(Driver::NvidiaDra).apply(&sample("startup-taints")).start().await;
    bed.nodes
        .boot(Boot { device_taints: vec!["example.com/burn-in=running:NoSchedule".to_owned()], ..Boot::default() });
    bed.apply_all(&[pool("gpu", &["g4dn"]), claim_pod("job", "one-gpu")]).await;

    let claim = bed
        .wait_any("nodeclaim", |claim| claim["status"]["conditions"].to_string().contains("example.com/burn-in"))
        .await;
    stays("one node waits", 4, async || {
        bed.aws.instances().len() == 1 && !bed.get("nodeclaim", claim.name()).await.is("Initialized")
    })
    .await;
    bed.nodes.change(claim.text("/status/nodeName"), |boot| boot.device_taints.clear());

    bed.wait_bound("job").await;
    bed.wait("nodeclaim", claim.name(), |claim| claim.is("Initialized")).await;
    assert_eq!(bed.aws.launched_types(), ["g4dn.xlarge"]);
}

#[tokio::test]
async fn a_gpu_with_less_memory_than_predicted_costs_one_launch_even_across_a_restart() {
    let bed = setup().driver(Driver::NvidiaDra).start().await;
    let shrink_l4 = |slices: &mut Vec<Value>| {
        let devices = slices.iter_mut().filter_map(|slice| slice["devices"].as_array_mut()).flatten();
        for device in devices.filter(|device| device.text("/attributes/productName/string") == "NVIDIA L4") {
            device["capacity"]["memory"]["value"] = json!("20Gi");
        }
    };
    bed.nodes.boot(Boot { edit_slices: Some(Arc::new(shrink_l4)), ..Boot::default() });
    let roomy = selecting(
        "roomy",
        "gpu.nvidia.com",
        "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('22Gi'))",
    );
    bed.apply_all(&[pool("gpu", &["g6", "g6e"]), roomy, claim_pod("first", "roomy")]).await;

    bed.wait_bound("first").await;
    assert_eq!(bed.aws.launched_types(), ["g6.xlarge", "g6e.xlarge"]);
    bed.wait_event("gpu", "gpu.nvidia.com/memory is 20Gi, not 23034Mi").await;
    let labels = [("instance_type", "g6.xlarge"), ("kind", "attributes")];
    eventually("the metric shows it", async || {
        bed.controller.metric("tenon_prediction_differences", &labels).await.filter(|count| *count >= 1.0)
    })
    .await;

    let wasted = bed.select("nodeclaims", "node.kubernetes.io/instance-type=g6.xlarge").await.remove(0);
    bed.delete("nodeclaim", wasted.name()).await;
    bed.wait_gone("nodeclaim", wasted.name()).await;
    bed.controller.restart().await;
    bed.apply_object(&claim_pod("second", "roomy")).await;
    bed.wait_bound("second").await;
    assert_eq!(bed.aws.launched_types(), ["g6.xlarge", "g6e.xlarge", "g6e.xlarge"]);
}

#[tokio::test]
async fn a_node_with_fewer_replicas_than_predicted_keeps_its_pods_and_the_rest_get_more_nodes() {
    let bed = setup().driver(Driver::NvidiaPlugin).apply(&sample("time-slicing")).start().await;
    bed.nodes.boot(Boot { gpu_layout: GpuLayout::TimeSliced(2), ..Boot::default() });
    let mut pod = gpu_pod("job", 1);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!("500m");
    bed.apply_all(&[pool("gpu", &["g6"]), deployment(&pod, 4)]).await;

    bed.wait_all_bound("app=job", 4).await;
    bed.wait_event("gpu", "nvidia.com/gpu is 2, not 4").await;
    eventually("both nodes are initialized", async || {
        bed.list("nodeclaims").await.iter().all(|claim| claim.is("Initialized"))
    })
    .await;
    assert_eq!(bed.aws.launched_types(), ["g6.xlarge", "g6.xlarge"]);
    let is_contradicted = |profile: &Value| profile.condition("Ready").text("/reason") == "DeviceProfileContradicted";
    assert!(!bed.wait("deviceprofile", "time-slicing", is_contradicted).await.is("Ready"));
}

fn limited(name: &str, limits: Value) -> Value {
    let mut pod = cpu_pod(name);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": limits});
    pod
}

#[tokio::test]
async fn the_training_pod_of_the_efa_guide_binds_and_a_cold_gpu_operator_with_mig_needs_one_node() {
    let bed = setup().apply(GPU_OPERATOR).driver(Driver::EfaPlugin).start().await;
    bed.nodes.boot(Boot { partitioning_time: Duration::from_secs(4), ..Boot::default() });
    let mut cut = pool("cut", &["p5"]);
    cut["spec"]["template"]["metadata"] = json!({"labels": {"nvidia.com/mig.config": "all-1g.10gb"}});
    let notebook = in_pool(limited("notebook", json!({"nvidia.com/gpu": 1})), "cut");
    bed.apply_object(&deployment(&notebook, 56)).await;
    eventually("the pods are turned down", async || {
        let pods = bed.select("pods", "app=notebook").await;
        pods.iter().filter(|pod| pod.condition("PodScheduled").text("/reason") == "Unschedulable").count() == 56
    })
    .await;
    bed.apply_object(&cut).await;

    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Initialized")).await;
    let node = bed.get("node", claim.text("/status/nodeName")).await;
    assert_eq!(node.label("nvidia.com/mig.config.state"), "success");
    bed.wait_all_bound("app=notebook", 56).await;
    assert_eq!(bed.aws.launched_types(), ["p5.48xlarge"]);

    let limits =
        json!({"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 32, "hugepages-2Mi": "5120Mi", "memory": "32000Mi"});
    bed.apply_all(&[pool("training", &["p4d", "p5"]), in_pool(limited("train", limits), "training")]).await;
    bed.wait_bound("train").await;
    assert_eq!(bed.aws.launched_types(), ["p5.48xlarge"; 2]);
}

#[tokio::test]
async fn a_node_that_is_smaller_than_predicted_in_any_resource_costs_one_launch() {
    const GIB: u64 = 1 << 30;
    let disks = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disk}, provisioner: ebs.csi.aws.com, \
                 volumeBindingMode: WaitForFirstConsumer}";
    let bed = setup().driver(Driver::NvidiaPlugin).driver(Driver::EfaPlugin).apply(disks).start().await;
    bed.nodes.boot_with(|instance| {
        let having = |name, amount| Boot { extra_resources: vec![(name, amount)], ..Boot::default() };
        match (instance.pool(), instance.instance_type.as_str()) {
            ("cpu", "m6i.xlarge") => having("cpu", 2),
            ("cpu", _) => having("cpu", 4),
            ("memory", _) => Boot { missing_memory_mib: 6 << 10, ..Boot::default() },
            ("gpus", "g5.12xlarge") => Boot { missing_gpus: 1, ..Boot::default() },
            ("disk", _) => having("ephemeral-storage", 8 * GIB),
            // The EFA plugin's pod takes that one.
            ("pods", _) => having("pods", 1),
            ("pages", _) => having("hugepages-2Mi", GIB / 2),
            ("encoders", _) => having("example.com/encoder", 2),
            ("volumes", _) => Boot { attach_limit: Some(1), ..Boot::default() },
            _ => Boot::default(),
        }
    });
    let promised = json!({
        "apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "promised"},
        "spec": {"requirements": [], "capacity": {"hugepages-2Mi": "1Gi", "example.com/encoder": "4"}},
    });
    bed.apply_object(&promised).await;
    // Where a larger type makes up for the loss, the pod gets one. Elsewhere it is refused.
    let cases = [
        ("cpu", json!({"cpu": 3}), &["m6i.xlarge", "m6i.2xlarge"][..]),
        ("memory", json!({"memory": "12Gi"}), &["m6i.xlarge", "m6i.2xlarge"]),
        ("gpus", json!({"nvidia.com/gpu": 4}), &["g5.12xlarge", "g5.24xlarge"]),
        ("disk", json!({"ephemeral-storage": "12Gi"}), &["m6i.large"]),
        ("pods", json!({}), &["m6i.large"]),
        ("pages", json!({"hugepages-2Mi": "1Gi", "memory": "1Gi"}), &["m6i.large"]),
        ("encoders", json!({"example.com/encoder": 3}), &["m6i.large"]),
        ("volumes", json!({}), &["m6i.large"]),
    ];
    for (name, limits, _) in &cases {
        let mut pod = in_pool(limited(name, limits.clone()), name);
        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "disk", "resources": {"requests": {"storage": "1Gi"}}});
        let volumes =
            ["a", "b"].map(|name| json!({"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}));
        pod["spec"]["volumes"] = json!(Some(volumes).filter(|_| *name == "volumes"));
        let mut pool = pool(name, &[if *name == "gpus" { "g5" } else { "m6i" }]);
        if *name == "pods" {
            pool["spec"]["template"]["spec"]["startupTaints"] = json!([{"key": "setup", "effect": "NoSchedule"}]);
        }
        bed.apply_all(&[pool, pod]).await;
    }
    // The taint keeps the pod from winning the race for that node's one place.
    let is_registered = |node: &Value| node.label("karpenter.sh/registered") == "true";
    let node = bed.wait_any("Node", |it| it.label("karpenter.sh/nodepool") == "pods" && is_registered(it)).await;
    bed.wait_any("Pod", |pod| pod["spec"]["nodeName"] == node.name()).await;
    bed.patch("Node", node.name(), json!({"spec": {"taints": null}})).await;
    for (name, _, types) in &cases {
        if types.len() == 2 {
            bed.wait_bound(name).await;
        } else {
            bed.wait_event(name, "learnt from node").await;
        }
    }
    for (name, _, types) in &cases {
        let launches = bed.aws.launches().into_iter().filter(|instance| instance.pool() == *name);
        assert_eq!(launches.map(|instance| instance.instance_type).collect::<Vec<_>>(), *types, "{name}");
    }
}
