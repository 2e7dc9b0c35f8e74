//! Karpenter's standard IAM policy, tag conditions included.

use serde_json::Value;

use super::account::{Account, CLUSTER_ARN, CLUSTER_NAME, REGION};
use super::wire::{Tags, read_tags, strings, tags_for};
use crate::Object;

const POOL: &str = "karpenter.sh/nodepool";
const CLUSTER: &str = "eks:eks-cluster-name";
const LATE_TAGS: [&str; 3] = ["Name", "karpenter.sh/nodeclaim", CLUSTER];

const UNCONDITIONAL: [&str; 17] = [
    "DescribeCapacityReservations",
    "DescribeImages",
    "DescribeInstances",
    "DescribeInstanceStatus",
    "DescribeInstanceTypeOfferings",
    "DescribeInstanceTypes",
    "DescribeLaunchTemplates",
    "DescribePlacementGroups",
    "DescribeSecurityGroups",
    "DescribeSpotPriceHistory",
    "DescribeSubnets",
    "GetProducts",
    "ListInstanceProfiles",
    "GetInstanceProfile",
    "GetQueueUrl",
    "ReceiveMessage",
    "DeleteMessage",
];

/// A resource that does not exist is let through, so that the call itself can say so.
pub(super) fn allows(account: &Account, action: &str, request: &Value) -> bool {
    if let Some(granted) = account.policy_overrides.get(action) {
        return *granted;
    }
    if let Some(policy) = &account.stack_policy {
        return policy.allows(account, action, request);
    }
    let template_is_ours = |named: &Value| account.launch_template(named).map_or(true, |found| is_managed(&found.tags));
    let instances_are_ours = |pointer| {
        let ids = strings(request, pointer);
        account.instances.iter().filter(|it| ids.contains(&it.id.as_str())).all(|it| is_managed(&it.tags))
    };
    let profile = account.instance_profiles.get(request.text("/InstanceProfileName"));
    match action {
        "CreateLaunchTemplate" => tags_what_it_creates(request, &["launch-template"]),
        "CreateFleet" => {
            let mut configs = request.items("/LaunchTemplateConfigs").iter();
            tags_what_it_creates(request, &["fleet", "instance", "volume"])
                && configs.all(|config| template_is_ours(&config["LaunchTemplateSpecification"]))
        }
        "RunInstances" => tags_what_it_creates(request, &["instance"]) && template_is_ours(&request["LaunchTemplate"]),
        "CreateTags" => {
            let tags = read_tags(request.items("/Tag"));
            instances_are_ours("/ResourceId")
                && tags.keys().all(|key| LATE_TAGS.contains(&key.as_str()))
                && tags.get(CLUSTER).is_none_or(|name| name == CLUSTER_NAME)
        }
        "TerminateInstances" => instances_are_ours("/InstanceId"),
        "DeleteLaunchTemplate" => template_is_ours(request),
        "CreateInstanceProfile" => {
            let tags = read_tags(request.items("/Tags"));
            is_managed_profile(&tags) && has(&tags, CLUSTER, CLUSTER_NAME)
        }
        "AddRoleToInstanceProfile" | "RemoveRoleFromInstanceProfile" | "DeleteInstanceProfile" => {
            profile.is_none_or(|profile| is_managed_profile(&profile.tags))
        }
        "GetParameter" => request.text("/Name").starts_with("/aws/service/"),
        "DescribeCluster" => request["name"] == CLUSTER_NAME,
        "GetManagedResource" => request["arn"] == CLUSTER_ARN,
        _ => UNCONDITIONAL.contains(&action),
    }
}

fn has(tags: &Tags, key: &str, value: &str) -> bool {
    tags.get(key).is_some_and(|found| found == value)
}

fn is_owned(tags: &Tags) -> bool {
    has(tags, &format!("kubernetes.io/cluster/{CLUSTER_NAME}"), "owned")
}

fn is_managed(tags: &Tags) -> bool {
    is_owned(tags) && tags.contains_key(POOL)
}

fn is_managed_profile(tags: &Tags) -> bool {
    is_owned(tags)
        && has(tags, "topology.kubernetes.io/region", REGION)
        && tags.contains_key("karpenter.k8s.aws/ec2nodeclass")
}

fn tags_what_it_creates(request: &Value, resources: &[&str]) -> bool {
    let mut tags = resources.iter().map(|resource| tags_for(request, resource));
    tags.all(|tags| is_managed(&tags) && has(&tags, CLUSTER, CLUSTER_NAME))
}
