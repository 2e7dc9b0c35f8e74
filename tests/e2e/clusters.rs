//! Clusters that are not the usual one: IPv6, cut off from the internet, behind a proxy, shifted out of a zone, or with other CRDs.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tenon_testbed::{Object, TestBed, Value, documents, eventually, json, run, stays};

use crate::manifests::{class, cpu_pod, pool, requiring};
use crate::requests::{ask_atomic, provisioned};
use crate::{project_file, setup};

const ZONE: &str = "topology.kubernetes.io/zone";

#[tokio::test]
async fn nodes_of_an_ipv6_cluster_get_ipv6_addresses_and_dns() {
    let bed = setup().aws(|aws| aws.account().ipv6 = true).start().await;
    bed.delete("service", "kube-system/kube-dns").await;
    bed.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: kube-dns, namespace: kube-system},
          spec: {ipFamilies: [IPv6], clusterIP: 'fd00:100::a', ports: [{port: 53}]}}",
    )
    .await;
    bed.controller.restart().await;
    bed.patch("ec2nodeclass", "default", json!({"spec": {"ipPrefixCount": 1}})).await;
    bed.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("web")]).await;
    bed.wait_bound("web").await;

    let instance = bed.aws.instances().remove(0);
    let fields = ["PrimaryIpv6", "Ipv6AddressCount", "Ipv6PrefixCount", "Ipv4PrefixCount"];
    assert_eq!(fields.map(|it| instance.template.text(&format!("/NetworkInterface/0/{it}"))), ["true", "1", "1", ""]);
    assert!(["\"fd00:100::a\"", "\"fd00:100::/108\""].iter().all(|text| instance.user_data.contains(text)));
}

#[tokio::test]
async fn an_isolated_vpc_goes_by_built_in_prices_and_others_sweep_unused_profiles() {
    let dear = |aws: &tenon_testbed::aws::Aws| aws.account().prices.extend([("m6i.large".to_owned(), 0.1)]);
    let bed = setup().set("settings.isolatedVPC=true").aws(dear).start().await;
    bed.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("web")]).await;
    bed.wait_bound("web").await;
    let price = async || bed.controller.metric("tenon_nodepool_price_per_hour", &[]).await;
    assert_eq!(price().await, Some(0.096));

    // The node, which is kept from drifting away, has the first role's profile, and the class the second's.
    let frozen = json!({"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}});
    bed.patch("nodepool", "cpu", frozen).await;
    bed.apply_object(&class("default", json!({"role": "second"}))).await;
    bed.wait("ec2nodeclass", "default", |class| class.condition("Ready")["observedGeneration"] == 2).await;
    let profiles = || bed.aws.account().instance_profiles.keys().cloned().collect::<Vec<_>>();
    let in_use = profiles();
    assert_eq!(in_use.len(), 2);
    {
        let all = &mut bed.aws.account().instance_profiles;
        let (new, mut foreign) = (all[&in_use[0]].clone(), all[&in_use[0]].clone());
        foreign.path = foreign.path.replace("/demo/", "/demo-2/");
        all.extend([("foreign".to_owned(), foreign), ("unused".to_owned(), new.clone())]);
        all.values_mut().for_each(|profile| profile.created_at -= Duration::from_hours(2));
        all.insert("new".to_owned(), new);
    }
    assert!(bed.aws.calls("GetProducts").is_empty() && bed.aws.calls("ListInstanceProfiles").is_empty());

    bed.controller.restart_with(&[("ISOLATED_VPC", "false")]).await;
    eventually("the unused profile is deleted", async || profiles().len() < 5).await;
    assert_eq!(profiles(), [in_use, vec!["foreign".to_owned(), "new".to_owned()]].concat());
    assert_eq!(price().await, Some(0.1));

    let in_region =
        |region| run(bed.command().env("AWS_REGION", region).env("ISOLATED_VPC", "false").arg("doctor")).stdout;
    assert!(in_region("us-gov-west-1").contains("list prices of us-east-1 stand in"));
    assert!(!in_region("us-east-1").contains("stand in"));
}

/// A proxy that joins every tunnel to `target`, whatever is asked for. Returns its URL, and each request's first line.
fn start_proxy(target: String) -> (String, mpsc::Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let tunnel = move |mut client: TcpStream| -> io::Result<()> {
        let head: Vec<_> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        drop(sender.send(head.into_iter().next().unwrap_or_default()));
        let server = TcpStream::connect(&target)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(tunnel(client))));
    (url, requests)
}

#[tokio::test]
async fn the_api_server_is_reached_through_https_proxy_and_told_who_calls() {
    let bed = setup().start().await;
    let api_server = bed.url().trim_start_matches("https://").to_owned();
    let (proxy, requests) = start_proxy(api_server.clone());
    bed.controller.restart_with(&[("HTTPS_PROXY", &proxy)]).await;
    bed.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("web")]).await;
    bed.wait_bound("web").await;
    assert!(requests.try_recv().unwrap().starts_with(&format!("CONNECT {api_server}")));
    let claim = bed.list("nodeclaims").await.remove(0);
    assert!(claim.items("/metadata/managedFields").iter().any(|fields| fields["manager"] == "tenon"), "{claim}");
}

#[tokio::test]
async fn nothing_is_launched_in_a_zone_while_the_cluster_is_shifted_away_from_it() {
    let shifted = setup().aws(|aws| aws.account().shifted_zone = Some("us-east-1a".into()));
    let bed = shifted.set("settings.enableZonalShift=true").start().await;
    let mut pinned = cpu_pod("pinned");
    pinned["spec"]["nodeSelector"] = json!({ZONE: "us-east-1a"});
    bed.apply_all(&[pool("cpu", &["m6i"]), cpu_pod("web"), pinned]).await;
    assert_ne!(bed.wait_bound("web").await.label(ZONE), "us-east-1a");
    bed.wait_event("pinned", "a zonal shift has moved the cluster away from us-east-1a").await;
    assert_eq!((bed.aws.launches().len(), bed.aws.denied()), (1, Vec::new()));

    // A shift that can no longer be read holds nothing up.
    bed.aws.deny("GetManagedResource");
    bed.wait_bound("pinned").await;
    assert_eq!(bed.controller.log().matches("cannot read zonal shifts").count(), 1);
}

/// Takes fields out of one of the chart's CRDs, so that the API server prunes them.
async fn forget(bed: &TestBed, file: &str, fields: &[&str]) {
    let mut crd = documents(&project_file(&format!("charts/tenon/crds/{file}.yaml"))).remove(0);
    for field in fields {
        let path = field.replace('.', "/properties/").replace("[]", "/items");
        let (parent, name) = path.rsplit_once('/').unwrap();
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        schema.pointer_mut(&format!("/{parent}")).and_then(Value::as_object_mut).unwrap().remove(name).unwrap();
    }
    crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    bed.patch("customresourcedefinition", crd.name(), json!({"spec": crd["spec"]})).await;
}

async fn refuse_newer_requirements(bed: &TestBed) {
    let mut crd = bed.get("customresourcedefinition", "nodeclaims.karpenter.sh").await;
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let requirement = &mut spec["properties"]["requirements"]["items"]["properties"];
    requirement["operator"]["enum"] = json!(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]);
    requirement["key"]["x-kubernetes-validations"] = json!([{"rule": "self != 'karpenter.k8s.aws/instance-tenancy'"}]);
    bed.patch("customresourcedefinition", crd.name(), json!({"spec": crd["spec"]})).await;
}

/// Karpenter 1.0 had none of these fields, values and kinds, and Helm leaves its CRDs as they are.
#[tokio::test]
async fn older_crds_prune_what_they_do_not_know_and_a_missing_one_may_come_later() {
    let bed = setup().env("SUBNET_REFRESH_INTERVAL", "1h").env("AMI_REFRESH_INTERVAL", "1h").start().await;
    bed.controller.kill();
    forget(&bed, "karpenter.sh_nodepools", &["status.nodes", "status.nodeClassObservedGeneration"]).await;
    forget(&bed, "karpenter.k8s.aws_ec2nodeclasses", &["status.capacityReservations", "status.amis[].deprecated"])
        .await;
    refuse_newer_requirements(&bed).await;
    for name in ["nodeoverlays.karpenter.sh", "provisioningrequests.autoscaling.x-k8s.io"] {
        bed.delete("customresourcedefinition", name).await;
        bed.wait_gone("customresourcedefinition", name).await;
    }
    bed.controller.restart().await;

    let recent = requiring(pool("cpu", &["m6i"]), "karpenter.k8s.aws/instance-generation", "Gt", &["2"]);
    let small = requiring(recent, "karpenter.k8s.aws/instance-cpu", "Lt", &["4"]);
    bed.apply_all(&[small, cpu_pod("web")]).await;
    bed.wait_bound("web").await;
    bed.wait_any("nodeclaim", |claim| claim.annotation("karpenter.k8s.aws/tagged") == "true").await;
    let pool = bed.wait("nodepool", "cpu", |pool| pool.is("NodeRegistrationHealthy")).await;
    assert!(pool["status"].get("nodes").is_none() && pool.is("Ready"), "{pool:#}");
    let writes = || bed.audit().iter().filter(|it| it.verb == "patch" && it.resource != "nodeclaims").count();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let settled = writes();
    stays("what was pruned is not written again and again", 6, async || writes() == settled).await;

    bed.apply(&project_file("charts/tenon/crds/autoscaling.x-k8s.io_provisioningrequests.yaml")).await;
    bed.wait("customresourcedefinition", "provisioningrequests.autoscaling.x-k8s.io", |it| it.is("Established")).await;
    ask_atomic(&bed, "late", &cpu_pod("job"), 2).await;
    provisioned(&bed, "late").await;
    assert!(bed.aws.launches().len() > 1);
}
