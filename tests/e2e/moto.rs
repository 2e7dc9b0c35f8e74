//! moto, an AWS mock that we did not write, checks our side of the wire. Its instances never boot.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;
use tenon_testbed::aws::RawClient;
use tenon_testbed::{Driver, Object, Port, Process, documents, eventually, http_get, json, tool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::bare_setup;
use crate::manifests::{NODE_CLASS, claim_pod, class, node_claim, pool};

async fn start() -> (Port, Process, TempDir) {
    let (port, folder) = (Port::reserve(), tempfile::tempdir().unwrap());
    let mut server = Command::new(tool("moto_server"));
    server.args(["-H", "127.0.0.1", "-p", &port.number.to_string()]);
    let process = Process::spawn(&server, &folder.path().join("moto.log"));
    eventually("moto answers", async || http_get(&format!("{}/moto-api/", port.url())).await).await;
    (port, process, folder)
}

/// A way to moto on which the first CreateFleet arrives and is never answered.
async fn losing_a_reply(moto: u16) -> String {
    static IS_LOST: AtomicBool = AtomicBool::new(false);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let relay = move |mut client: TcpStream| async move {
        let mut server = TcpStream::connect(("127.0.0.1", moto)).await?;
        let (mut request, mut reply, mut is_held) = ([0; 4096], [0; 4096], false);
        loop {
            tokio::select! {
                read = client.read(&mut request) => {
                    let bytes @ [_, ..] = &request[..read?] else { return std::io::Result::Ok(()) };
                    let is_fleet = String::from_utf8_lossy(bytes).contains("Action=CreateFleet");
                    is_held |= is_fleet && !IS_LOST.swap(true, Ordering::Relaxed);
                    server.write_all(bytes).await?;
                }
                read = server.read(&mut reply), if !is_held => {
                    let bytes @ [_, ..] = &reply[..read?] else { return Ok(()) };
                    client.write_all(bytes).await?;
                }
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client));
        }
    });
    url
}

/// Makes what the node class selects, and returns an image's id.
async fn prepare(moto: &RawClient) -> String {
    let vpc = moto.ec2("CreateVpc", "CidrBlock=10.0.0.0/16").await.first("vpcId").to_owned();
    let subnet =
        moto.ec2("CreateSubnet", &format!("VpcId={vpc}&CidrBlock=10.0.0.0/20&AvailabilityZone=us-east-1a")).await;
    let group = moto.ec2("CreateSecurityGroup", &format!("VpcId={vpc}&GroupName=nodes&GroupDescription=nodes")).await;
    for id in [subnet.first("subnetId"), group.first("groupId")] {
        moto.ec2("CreateTags", &format!("ResourceId.1={id}&Tag.1.Key=karpenter.sh/discovery&Tag.1.Value=demo")).await;
    }
    moto.iam("CreateRole", "RoleName=node&AssumeRolePolicyDocument={}").await.first("Arn");
    let cluster = json!({
        "name": "demo", "roleArn": "arn:aws:iam::123456789012:role/node", "resourcesVpcConfig": {},
        "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.100.0.0/16"},
    });
    moto.eks("/clusters", &cluster).await;
    moto.ec2("DescribeImages", "Filter.1.Name=architecture&Filter.1.Value.1=x86_64").await.first("imageId").to_owned()
}

#[tokio::test]
async fn an_instance_is_launched_and_ended_although_the_price_list_fails() {
    let (port, _server, _folder) = start().await;
    let moto = RawClient::new(&port.url());
    let mut objects = documents(NODE_CLASS);
    objects[0]["spec"]["amiSelectorTerms"] = json!([{"id": prepare(&moto).await}]);
    objects[0]["spec"]["amiFamily"] = json!("AL2023");
    objects.extend([pool("gpu", &["g4dn"]), claim_pod("job", "one-gpu")]);

    let bed = bare_setup().env("AWS_ENDPOINT_URL", &port.url()).driver(Driver::NvidiaDra).start().await;
    bed.apply_all(&objects).await;

    let claim = bed.wait_any("nodeclaim", |claim| claim.is("Launched")).await;
    let live = "Filter.1.Name=instance-state-name&Filter.1.Value.1=running&Filter.1.Value.2=pending";
    let instances = moto.ec2("DescribeInstances", live).await;
    assert_eq!(instances.all("instanceType"), ["g4dn.xlarge"]);
    assert_eq!(claim.text("/status/providerID"), format!("aws:///us-east-1a/{}", instances.first("instanceId")));
    assert!(instances.all("key").contains(&"karpenter.sh/nodepool"));
    assert!(bed.controller.wait_log("GetProducts").await.contains("WARN"));

    bed.delete("pod", "job").await;
    bed.delete("nodeclaim", claim.name()).await;
    bed.wait_gone("nodeclaim", claim.name()).await;
    assert_eq!(moto.ec2("DescribeInstances", live).await.all("instanceId"), [""; 0]);

    let row = |table: &str, name: &str| table.lines().find(|row| row.starts_with(name)).map(str::to_owned);
    let regenerated = bed.tenon(&["catalog", "--regenerate"]).success();
    let built_in = crate::project_file("crates/catalog/data/instance-types.csv");
    for name in ["g6f.large,", "p5.48xlarge,", "inf2.24xlarge,", "m5.metal,"] {
        assert_eq!(row(&regenerated, name), Some(row(&built_in, name).unwrap()));
    }
}

/// moto ignores client tokens, so here only the token's tag prevents a second instance.
#[tokio::test(flavor = "multi_thread")]
async fn a_kill_in_mid_launch_leaves_one_instance_for_the_claim() {
    let (port, _server, _folder) = start().await;
    let moto = RawClient::new(&port.url());
    let image = json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": prepare(&moto).await}]});
    let setup = bare_setup().env("AWS_ENDPOINT_URL", &losing_a_reply(port.number).await).env("DISABLE_DRY_RUN", "true");
    let bed = setup.start().await;
    bed.apply_all(&[class("default", image), node_claim("one", "m6i.large")]).await;
    let ours = "Filter.1.Name=tag-key&Filter.1.Value.1=tenon.sh/launch-token";
    let ids = async || moto.ec2("DescribeInstances", ours).await.all("instanceId").join(" ");
    let id = eventually("moto has launched", async || Some(ids().await).filter(|ids| !ids.is_empty())).await;
    bed.controller.kill();
    assert!(!bed.get("nodeclaim", "one").await.is("Launched"));

    bed.controller.restart().await;
    let claim = bed.wait("nodeclaim", "one", |claim| claim.is("Launched")).await;
    assert_eq!((claim.text("/status/providerID"), ids().await), (&*format!("aws:///us-east-1a/{id}"), id.clone()));
}
