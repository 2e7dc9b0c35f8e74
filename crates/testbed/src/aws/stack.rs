//! The controller's IAM policies in a CloudFormation template, evaluated as IAM would.

use serde_json::Value;

use super::account::{ACCOUNT_ID, Account, CLUSTER_ARN, CLUSTER_NAME, REGION};
use super::wire::{Tags, glob, read_tags, strings, tags_for};
use crate::Object;

/// The role that the template makes for nodes, as the tests' classes name it.
const NODE_ROLE: &str = "node";

pub(super) struct StackPolicy {
    statements: Vec<Value>,
}

/// One action on one resource. A call can need many.
struct Right {
    action: String,
    resource: String,
    /// Condition keys and their values. A key can appear more than once.
    context: Vec<(String, String)>,
}

impl StackPolicy {
    /// Reads the policies that are written as JSON under `!Sub`.
    pub(super) fn of(template: &str) -> Self {
        let values = [
            ("AWS::Partition", "aws"),
            ("AWS::Region", REGION),
            ("AWS::AccountId", ACCOUNT_ID),
            ("ClusterName", CLUSTER_NAME),
            ("NodeRole.Arn", &role_arn(NODE_ROLE)),
            ("Queue.Arn", &queue_arn(CLUSTER_NAME)),
        ];
        let filled =
            values.iter().fold(template.to_owned(), |text, (name, it)| text.replace(&format!("${{{name}}}"), it));
        let statements = filled.split("PolicyDocument: !Sub |").skip(1).flat_map(|text| {
            let policy = serde_json::Deserializer::from_str(text).into_iter::<Value>().next();
            let policy = policy.expect("a policy").expect("a policy in JSON");
            assert!(policy.to_string().len() <= 6144, "a managed policy holds 6,144 characters");
            assert!(!policy.to_string().contains("${"), "the policy has an unknown variable: {policy}");
            policy.items("/Statement").to_vec()
        });
        Self { statements: statements.collect() }
    }

    pub(super) fn allows(&self, account: &Account, action: &str, request: &Value) -> bool {
        rights(account, action, request).iter().all(|right| self.statements.iter().any(|it| grants(it, right)))
    }
}

fn grants(statement: &Value, right: &Right) -> bool {
    assert_eq!(statement["Effect"], "Allow", "only grants are simulated");
    let covers = |field: &str, name: &str| one_or_more(&statement[field]).any(|pattern| glob(pattern, name));
    let mut conditions = statement["Condition"].as_object().into_iter().flatten();
    covers("Action", &right.action)
        && covers("Resource", &right.resource)
        && conditions.all(|(operator, tests)| {
            tests.as_object().into_iter().flatten().all(|(key, wanted)| holds(operator, key, wanted, right))
        })
}

fn holds(operator: &str, key: &str, wanted: &Value, right: &Right) -> bool {
    let mut values = right.context.iter().filter(|(known, _)| known == key).map(|(_, value)| value);
    let is_wanted = |value: &String| one_or_more(wanted).any(|it| it == value);
    match operator {
        "StringEquals" => values.any(is_wanted),
        "ForAllValues:StringEquals" => values.all(is_wanted),
        "Null" => is_wanted(&values.next().is_none().to_string()),
        _ => panic!("the operator {operator} is not simulated"),
    }
}

fn one_or_more(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

impl Right {
    fn new(action: &str, resource: impl Into<String>) -> Self {
        Self { action: action.to_owned(), resource: resource.into(), context: Vec::new() }
            .with("aws:RequestedRegion", REGION)
    }

    fn with(mut self, key: &str, value: &str) -> Self {
        self.context.push((key.to_owned(), value.to_owned()));
        self
    }

    fn on_tagged(self, tags: &Tags) -> Self {
        tags.iter().fold(self, |right, (key, value)| right.with(&format!("aws:ResourceTag/{key}"), value))
    }

    fn tagging(self, tags: &Tags) -> Self {
        let add = |right: Self, (key, value): (&String, &String)| {
            right.with(&format!("aws:RequestTag/{key}"), value).with("aws:TagKeys", key)
        };
        tags.iter().fold(self, add)
    }
}

/// What a call needs, by AWS's Service Authorization Reference. A resource that does not exist needs nothing.
fn rights(account: &Account, action: &str, request: &Value) -> Vec<Right> {
    let ec2 = format!("ec2:{action}");
    let on_instances = |pointer| {
        let named = account.instances.iter().filter(|it| strings(request, pointer).contains(&it.id.as_str()));
        let tags = read_tags(request.items("/Tag"));
        named.map(|it| Right::new(&ec2, ec2_arn("instance")).on_tagged(&it.tags).tagging(&tags)).collect()
    };
    let name = request.text("/InstanceProfileName");
    let path = account.instance_profiles.get(name).map(|it| it.path.as_str()).or(request["Path"].as_str());
    let on_profile = |action: &str| {
        let arn = |path| format!("arn:aws:iam::{ACCOUNT_ID}:instance-profile{path}{name}");
        path.map(|path| Right::new(&format!("iam:{action}"), arn(path)))
    };
    match action {
        "CreateLaunchTemplate" => create(action, "launch-template", &tags_for(request, "launch-template")),
        "DeleteLaunchTemplate" => on_template(account, action, request).into_iter().collect(),
        "RunInstances" => launch(account, action, request, &request["LaunchTemplate"]),
        "CreateFleet" => {
            let templates = request.items("/LaunchTemplateConfigs").iter().map(|it| &it["LaunchTemplateSpecification"]);
            // A fleet launches with the caller's right to RunInstances.
            let both = |template| [action, "RunInstances"].map(|action| launch(account, action, request, template));
            templates.flat_map(both).flatten().chain(create(action, "fleet", &tags_for(request, "fleet"))).collect()
        }
        "CreateTags" => on_instances("/ResourceId"),
        "TerminateInstances" | "RebootInstances" => on_instances("/InstanceId"),
        "CreateInstanceProfile" => on_profile(action).into_iter().chain(on_profile("TagInstanceProfile")).collect(),
        "AddRoleToInstanceProfile" => on_profile(action).into_iter().chain([pass(request.text("/RoleName"))]).collect(),
        "ListInstanceProfiles" => vec![Right::new("iam:ListInstanceProfiles", "*")],
        _ if action.ends_with("InstanceProfile") => on_profile(action).into_iter().collect(),
        "GetParameter" => {
            vec![Right::new("ssm:GetParameter", format!("arn:aws:ssm:{REGION}::parameter{}", request.text("/Name")))]
        }
        "GetProducts" => vec![Right::new("pricing:GetProducts", "*")],
        "DescribeCluster" => {
            vec![Right::new("eks:DescribeCluster", CLUSTER_ARN.replace(CLUSTER_NAME, request.text("/name")))]
        }
        "GetManagedResource" => {
            let right = Right::new("arc-zonal-shift:GetManagedResource", "*");
            vec![right.with("arc-zonal-shift:ResourceIdentifier", request.text("/arn"))]
        }
        "GetQueueUrl" | "ReceiveMessage" | "DeleteMessage" => {
            let queue = request["QueueName"].as_str().or(request.text("/QueueUrl").rsplit('/').next());
            vec![Right::new(&format!("sqs:{action}"), queue_arn(queue.unwrap_or_default()))]
        }
        _ => vec![Right::new(&ec2, "*")],
    }
}

/// The right to make a resource, and to tag it while it is made.
fn create(action: &str, resource: &str, tags: &Tags) -> Vec<Right> {
    let right = |action: &str| Right::new(&format!("ec2:{action}"), ec2_arn(resource)).tagging(tags);
    vec![right(action), right("CreateTags").with("ec2:CreateAction", action)]
}

fn on_template(account: &Account, action: &str, named: &Value) -> Option<Right> {
    let tags = &account.launch_template(named).ok()?.tags;
    Some(Right::new(&format!("ec2:{action}"), ec2_arn("launch-template")).on_tagged(tags))
}

fn launch(account: &Account, action: &str, request: &Value, template: &Value) -> Vec<Right> {
    let Ok(data) = account.launch_template(template).map(|template| &template.data) else { return Vec::new() };
    let is_spot = request.text("/TargetCapacitySpecification/DefaultTargetCapacityType") == "spot";
    let made =
        ["instance", "volume", "network-interface"].into_iter().chain(is_spot.then_some("spot-instances-request"));
    let made =
        made.flat_map(|it| create(action, it, &tags_for(data, it).into_iter().chain(tags_for(request, it)).collect()));
    let used = [
        ("image", "/ImageId"),
        ("subnet", "/NetworkInterface"),
        ("security-group", "/NetworkInterface/0/SecurityGroupId"),
        ("snapshot", "/BlockDeviceMapping/0/Ebs/SnapshotId"),
        ("placement-group", "/Placement/GroupId"),
        ("capacity-reservation", "/CapacityReservationSpecification/CapacityReservationTarget"),
    ];
    let used = used.into_iter().filter(|(_, field)| data.pointer(field).is_some());
    let profile = account.instance_profiles.get(data.text("/IamInstanceProfile/Name"));
    (used.map(|(resource, _)| Right::new(&format!("ec2:{action}"), ec2_arn(resource))))
        .chain(made)
        .chain(on_template(account, action, template))
        .chain(profile.and_then(|profile| profile.role.as_deref()).map(pass))
        .collect()
}

fn pass(role: &str) -> Right {
    Right::new("iam:PassRole", role_arn(role)).with("iam:PassedToService", "ec2.amazonaws.com")
}

/// The ARNs of images and snapshots name no account.
fn ec2_arn(resource: &str) -> String {
    let account = if matches!(resource, "image" | "snapshot") { "" } else { ACCOUNT_ID };
    format!("arn:aws:ec2:{REGION}:{account}:{resource}/id")
}

fn role_arn(name: &str) -> String {
    format!("arn:aws:iam::{ACCOUNT_ID}:role/{name}")
}

fn queue_arn(name: &str) -> String {
    format!("arn:aws:sqs:{REGION}:{ACCOUNT_ID}:{name}")
}
