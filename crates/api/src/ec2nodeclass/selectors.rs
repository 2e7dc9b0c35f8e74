//! How a class names the AWS resources that it uses. The fields of one term must all match.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects subnets by tags or by id.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.tags) || has(self.id)", "message": "a term needs tags or an id"},
]))]
pub struct SubnetSelectorTerm {
    /// Tags that must all be present. The value `*` matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 20))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(k, k != '' && self[k] != '')", "message": "tag keys and values cannot be empty"},
    ]))]
    pub tags: BTreeMap<String, String>,
    /// The subnet's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "subnet-[0-9a-z]+"))]
    pub id: Option<String>,
}

/// Selects security groups by tags, id or name.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.tags) || has(self.id) || has(self.name)", "message": "a term needs tags, an id or a name"},
]))]
pub struct SecurityGroupSelectorTerm {
    /// Tags that must all be present. The value `*` matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 20))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(k, k != '' && self[k] != '')", "message": "tag keys and values cannot be empty"},
    ]))]
    pub tags: BTreeMap<String, String>,
    /// The group's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "sg-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The group's name, as opposed to its `Name` tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Selects images.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.alias) || has(self.id) || has(self.name) || has(self.tags) || has(self.ssmParameter)",
        "message": "a term needs an alias, id, name, tags or ssmParameter",
    },
    {
        "rule": "!has(self.id) || !(has(self.alias) || has(self.tags) || has(self.name) || has(self.owner))",
        "message": "id cannot be combined with alias, tags, name or owner",
    },
    {
        "rule": "!has(self.alias) || !(has(self.tags) || has(self.name) || has(self.owner))",
        "message": "alias cannot be combined with tags, name or owner",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct AmiSelectorTerm {
    /// An EKS-optimized image as `family@version`, such as `al2023@latest` or `bottlerocket@v1.63.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 30), regex(pattern = "^((al2|al2023|bottlerocket)@.+|windows(2019|2022|2025)@latest)$"))]
    pub alias: Option<String>,
    /// The image's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "ami-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The image's name, with EC2's wildcards. Without `owner`, only your own and Amazon's images match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// An account id, `self`, `amazon` or `aws-marketplace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Tags that must all be present. The value `*` matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 20))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(k, k != '' && self[k] != '')", "message": "tag keys and values cannot be empty"},
    ]))]
    pub tags: BTreeMap<String, String>,
    /// The name or ARN of an SSM parameter that holds an image id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssm_parameter: Option<String>,
}

/// An operating system, and with it a format of user data.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[schemars(extend("maxLength" = 12))]
pub enum AmiFamily {
    AL2,
    AL2023,
    Bottlerocket,
    Custom,
    Windows2019,
    Windows2022,
    Windows2025,
}

impl AmiFamily {
    pub fn is_windows(self) -> bool {
        matches!(self, Self::Windows2019 | Self::Windows2022 | Self::Windows2025)
    }
}

impl fmt::Display for AmiFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A parsed `family@version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias<'a> {
    pub family: AmiFamily,
    /// `None` stands for `latest`.
    pub version: Option<&'a str>,
}

impl<'a> Alias<'a> {
    pub fn parse(alias: &'a str) -> Option<Self> {
        let (family, version) = alias.split_once('@')?;
        let family = match family {
            "al2" => AmiFamily::AL2,
            "al2023" => AmiFamily::AL2023,
            "bottlerocket" => AmiFamily::Bottlerocket,
            "windows2019" => AmiFamily::Windows2019,
            "windows2022" => AmiFamily::Windows2022,
            "windows2025" => AmiFamily::Windows2025,
            _ => return None,
        };
        Some(Self { family, version: (version != "latest").then_some(version) })
    }
}

/// Selects capacity reservations, Capacity Blocks among them.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.tags) || has(self.id) || has(self.instanceMatchCriteria)",
        "message": "a term needs tags, an id or instanceMatchCriteria",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct CapacityReservationSelectorTerm {
    /// Tags that must all be present. The value `*` matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 20))]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self.all(k, k != '' && self[k] != '')", "message": "tag keys and values cannot be empty"},
    ]))]
    pub tags: BTreeMap<String, String>,
    /// The reservation's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^cr-[0-9a-z]+$"))]
    pub id: Option<String>,
    /// The account that owns the reservation.
    #[serde(rename = "ownerID", skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[0-9]{12}$"))]
    pub owner_id: Option<String>,
    /// Whether the reservation takes any matching instance, or only those that name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_match_criteria: Option<InstanceMatchCriteria>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum InstanceMatchCriteria {
    #[default]
    Open,
    Targeted,
}

/// Names one placement group.
#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.id)", "message": "set exactly one of name and id"},
]))]
pub struct PlacementGroupSelector {
    /// The group's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// The group's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^pg-[0-9a-z]+$"))]
    pub id: Option<String>,
}
