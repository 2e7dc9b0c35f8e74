use base64::prelude::{BASE64_STANDARD, Engine};
use tenon_testbed::aws::{ImageFamily, RawClient, Xml};
use tenon_testbed::{Aws, Boot, ControlPlane, Driver, GpuLayout, Nodes, Object};

fn tags(position: usize, resource: &str) -> String {
    let tags =
        [("kubernetes.io/cluster/demo", "owned"), ("eks:eks-cluster-name", "demo"), ("karpenter.sh/nodepool", "p")];
    let stem = format!("TagSpecification.{position}");
    let tag = |(n, (key, value))| format!("&{stem}.Tag.{n}.Key={key}&{stem}.Tag.{n}.Value={value}");
    format!("&{stem}.ResourceType={resource}{}", (1..).zip(tags).map(tag).collect::<String>())
}

/// Makes the launch template `nodes`, with a GPU image.
async fn prepare(aws: &Aws, user_data: &str) -> RawClient {
    let client = RawClient::new(aws.url());
    for action in ["CreateInstanceProfile", "AddRoleToInstanceProfile"] {
        aws.account().policy_overrides.insert(action.to_owned(), true);
        client.iam(action, "InstanceProfileName=node&RoleName=node").await;
    }
    let image = aws.account().images.add("gpu", ImageFamily::Al2023, true).id.clone();
    let data = format!(
        "LaunchTemplateName=nodes&LaunchTemplateData.ImageId={image}&LaunchTemplateData.IamInstanceProfile.Name=node\
         &LaunchTemplateData.UserData={}",
        BASE64_STANDARD.encode(user_data)
    );
    assert_eq!(client.ec2("CreateLaunchTemplate", &data).await.first("Code"), "UnauthorizedOperation");
    client.ec2("CreateLaunchTemplate", &(data + &tags(1, "launch-template"))).await.first("launchTemplateId");
    client
}

async fn launch(client: &RawClient, instance_type: &str, count: usize, token: &str) -> Xml {
    let config = "LaunchTemplateConfigs.1";
    let request = format!(
        "Type=instant&ClientToken={token}&{config}.LaunchTemplateSpecification.LaunchTemplateName=nodes\
         &{config}.Overrides.1.InstanceType={instance_type}&{config}.Overrides.1.SubnetId=subnet-0a\
         &TargetCapacitySpecification.TotalTargetCapacity={count}\
         &TargetCapacitySpecification.DefaultTargetCapacityType=on-demand"
    );
    client.ec2("CreateFleet", &[request, tags(1, "fleet"), tags(2, "instance"), tags(3, "volume")].concat()).await
}

#[tokio::test]
async fn fleets_honour_stock_quotas_and_tokens_and_the_policy_limits_tags() {
    let aws = Aws::start("", "");
    let client = prepare(&aws, "").await;
    aws.set_stock("g5.*", "us-east-1a", 2);
    aws.set_quota("G", "on-demand", 12);

    let partial = launch(&client, "g5.xlarge", 3, "a").await;
    assert_eq!((partial.first("errorCode"), aws.instances().len()), ("InsufficientInstanceCapacity", 2));
    assert_eq!(launch(&client, "g5.xlarge", 3, "a").await.0, partial.0);
    assert_eq!(launch(&client, "g5.xlarge", 1, "a").await.first("Code"), "IdempotentParameterMismatch");
    assert_eq!(launch(&client, "g6.xlarge", 2, "b").await.first("errorCode"), "VcpuLimitExceeded");
    assert_eq!(aws.launched_types(), ["g5.xlarge", "g5.xlarge", "g6.xlarge"]);

    let tag = |key| format!("ResourceId.1={}&Tag.1.Key={key}&Tag.1.Value=x", aws.instances()[0].id);
    assert_eq!(client.ec2("CreateTags", &tag("Name")).await.first("return"), "true");
    assert_eq!(client.ec2("CreateTags", &tag("team")).await.first("Code"), "UnauthorizedOperation");
}

#[tokio::test]
async fn a_node_publishes_its_devices_only_once_the_driver_can_run_there() {
    let plane = ControlPlane::start().await;
    let aws = Aws::start(&plane.url(), &plane.certificate_authority());
    let nodes = Nodes::start(plane.connect().await, aws.clone());
    nodes.boot(Boot { gpu_layout: GpuLayout::DynamicMig, ..Boot::default() });
    plane.apply(&Driver::NvidiaDra.manifest()).await;
    let user_data = format!(
        "{{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {{cluster:
          {{name: demo, cidr: 10.100.0.0/16, apiServerEndpoint: '{}', certificateAuthority: {}}}}}}}",
        plane.url(),
        plane.certificate_authority()
    );
    launch(&prepare(&aws, &user_data).await, "p5.4xlarge", 1, "a").await;
    let name = aws.instances()[0].node_name();

    let node = plane.wait("node", &name, |node| node.is("Ready") && node.items("/spec/taints").is_empty()).await;
    assert_eq!(node.text("/status/allocatable/cpu"), "15890m");
    assert!(plane.list("resourceslices").await.is_empty());

    let present = tenon_testbed::json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}});
    plane.patch("node", &name, present).await;
    plane.wait_any("resourceslice", |slice| slice.items("/spec/devices").len() == 26).await;
    nodes.change(&name, |boot| boot.gpu_layout = GpuLayout::Whole);
    plane.wait_any("resourceslice", |slice| slice.items("/spec/devices").len() == 1).await;

    aws.terminate(&name);
    for kind in ["nodes", "pods", "resourceslices"] {
        plane.wait_count(kind, 0).await;
    }
    assert_eq!(nodes.notes(), [""; 0]);
}
