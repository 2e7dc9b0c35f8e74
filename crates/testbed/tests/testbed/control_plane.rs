use tenon_testbed::{ControlPlane, Object};

#[tokio::test]
async fn the_scheduler_binds_a_claim_across_a_restart_and_nothing_is_left_behind() {
    let plane = ControlPlane::start().await;
    plane
        .apply(
            "
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: '4', memory: 8Gi, pods: '10'}}}
---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: any}, spec: {}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a}
spec: {driver: example.com, nodeName: a, pool: {name: a, generation: 1, resourceSliceCount: 1}, devices: [{name: d}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one}
spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: job}
spec: {containers: [{name: main, image: app}], resourceClaims: [{name: c, resourceClaimTemplateName: one}]}",
        )
        .await;
    assert_eq!(plane.wait_bound("job").await.name(), "a");

    plane.restart_api_server().await;
    assert_eq!(plane.list("resourceclaims").await[0].text("/status/allocation/devices/results/0/device"), "d");

    let (folder, address) = (plane.folder().to_owned(), plane.url().replace("https://", ""));
    drop(plane);
    assert!(!folder.exists());
    assert!(std::net::TcpStream::connect(address).is_err());
}
