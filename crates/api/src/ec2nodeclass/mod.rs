//! `EC2NodeClass`: the AWS side of a node, from its image to its disks.
//!
//! `selectors` finds AWS resources, `machine` and `kubelet` configure the instance, and `status` is what was found.

mod kubelet;
mod machine;
mod selectors;
mod status;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{kubelet::*, machine::*, selectors::*, status::*};

/// How instances are launched: network, image, identity, disks and kubelet settings.
#[derive(CustomResource, JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[kube(
    group = "karpenter.k8s.aws",
    version = "v1",
    kind = "EC2NodeClass",
    plural = "ec2nodeclasses",
    shortname = "ec2nc",
    shortname = "ec2ncs",
    category = "karpenter",
    status = "EC2NodeClassStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "The AWS settings of the nodes that a NodePool launches.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Role","type":"string","priority":1,"jsonPath":".spec.role"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.role) != has(self.instanceProfile)", "message": "set exactly one of role and instanceProfile"},
    {
        "rule": "has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))",
        "message": "amiFamily is required unless amiSelectorTerms has an alias",
    },
    {
        "rule": "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.lowerAscii().startsWith(self.amiFamily.lowerAscii() + '@'))",
        "message": "amiFamily must be the alias's family, or Custom",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct EC2NodeClassSpec {
    /// Subnets to launch in. One that matches any term is selected.
    #[schemars(length(min = 1, max = 30))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.exists(t, !(has(t.id) && has(t.tags)))",
            "message": "id cannot be combined with tags in one term",
        },
    ]))]
    pub subnet_selector_terms: Vec<SubnetSelectorTerm>,

    /// Security groups to attach. One that matches any term is selected.
    #[schemars(length(min = 1, max = 30))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.exists(t, !(has(t.id) && (has(t.tags) || has(t.name))))",
            "message": "id cannot be combined with tags or name in one term",
        },
        {
            "rule": "self.exists(t, !(has(t.name) && (has(t.tags) || has(t.id))))",
            "message": "name cannot be combined with tags or id in one term",
        },
    ]))]
    pub security_group_selector_terms: Vec<SecurityGroupSelectorTerm>,

    /// Images to boot. Each instance type gets the newest match that suits it.
    #[schemars(length(min = 1, max = 30))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.size() == 1 || !self.exists(t, has(t.alias))", "message": "an alias must be the only term"},
    ]))]
    pub ami_selector_terms: Vec<AmiSelectorTerm>,

    /// Decides the format of user data and the default disks. An alias implies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,

    /// On-demand reservations and Capacity Blocks to fill before anything is bought.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.size() == 0 || self.exists(t, !(has(t.id) && (has(t.tags) || has(t.ownerID) || has(t.instanceMatchCriteria))))",
            "message": "id cannot be combined with other fields in one term",
        },
    ]))]
    pub capacity_reservation_selector_terms: Vec<CapacityReservationSelectorTerm>,

    /// An existing placement group to launch into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_group_selector: Option<PlacementGroupSelector>,

    /// The nodes' IAM role, for which an instance profile is made. Excludes `instanceProfile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub role: Option<String>,

    /// An existing instance profile, used as it is. Excludes `role`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub instance_profile: Option<String>,

    /// Merged with the settings that join the node to the cluster, in the format of the image family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,

    /// Added to instances, volumes, network interfaces, launch templates and instance profiles.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(k, k != '')", "message": "a tag key cannot be empty"},
        {
            "rule": "self.all(k, !k.startsWith('kubernetes.io/cluster'))",
            "message": "tags that start with kubernetes.io/cluster are reserved",
        },
        {
            "rule": "!('eks:eks-cluster-name' in self || 'karpenter.sh/nodepool' in self || 'karpenter.sh/nodeclaim' in self || 'karpenter.k8s.aws/ec2nodeclass' in self)",
            "message": "the tags eks:eks-cluster-name, karpenter.sh/nodepool, karpenter.sh/nodeclaim and karpenter.k8s.aws/ec2nodeclass are reserved",
        },
    ]))]
    pub tags: BTreeMap<String, String>,

    /// Kubelet settings. They also shape the allocatable resources that are planned with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<Kubelet>,

    /// Volumes to attach. Any entry replaces all of the image family's defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1",
            "message": "only one mapping can be the root volume",
        },
    ]))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,

    /// `RAID0` joins the instance's local disks and uses them as the node's ephemeral storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<InstanceStorePolicy>,

    /// The exact interfaces to attach. Types that cannot hold them are not launched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 150))]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self.size() == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0 && i.interfaceType == 'interface')",
            "message": "card 0, device 0 must be listed, with the type interface",
        },
        {
            "rule": "self.all(i, self.exists_one(j, j.networkCardIndex == i.networkCardIndex && j.deviceIndex == i.deviceIndex))",
            "message": "each pair of networkCardIndex and deviceIndex can be listed once",
        },
        {
            "rule": "self.all(i, i.interfaceType != 'efa-only' || self.exists_one(j, j.networkCardIndex == i.networkCardIndex && j.interfaceType == 'efa-only'))",
            "message": "a network card takes one efa-only interface at most",
        },
    ]))]
    pub network_interfaces: Vec<NetworkInterface>,

    /// Access to the instance metadata service. By default pods off the host network cannot reach it.
    #[serde(default)]
    pub metadata_options: MetadataOptions,

    /// Idle timeouts of tracked connections. Setting it limits the class to Nitro types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_tracking: Option<ConnectionTracking>,

    /// Processor features.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_options: Option<CpuOptions>,

    /// Whether instances get a public IPv4 address. Unset leaves it to the subnet.
    #[serde(rename = "associatePublicIPAddress", skip_serializing_if = "Option::is_none")]
    pub associate_public_ip_address: Option<bool>,

    /// Address prefixes to attach at launch: IPv6 ones in an IPv6 cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,

    /// Turns on CloudWatch's one-minute instance metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,

    /// Passed to CreateFleet as its `Context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

impl EC2NodeClassSpec {
    /// The image alias, if the class has one that is well formed.
    pub fn alias(&self) -> Option<Alias<'_>> {
        self.ami_selector_terms.iter().find_map(|term| Alias::parse(term.alias.as_deref()?))
    }

    /// The family in effect: `amiFamily`, else the alias's.
    pub fn family(&self) -> AmiFamily {
        self.ami_family.or_else(|| Some(self.alias()?.family)).unwrap_or(AmiFamily::Custom)
    }
}
