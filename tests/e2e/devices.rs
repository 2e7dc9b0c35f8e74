//! From no nodes to a bound pod, on devices that take more than counting.

use std::sync::Arc;

use tenon_testbed::{Boot, Driver, GpuLayout, Object, TestBed, Value, documents, eventually, json, stays};

use crate::manifests::{claim_pod, deployment, gpu_pod, pool};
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
}
