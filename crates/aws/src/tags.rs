//! The tags that mark a resource as this cluster's, and filters on tags.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use kube::ResourceExt;
use tenon_api::{EC2NodeClass, keys};
use tenon_cloud::{CloudError, CloudResult, NODE_CLAIM_TAG};

pub(crate) type Tags = BTreeMap<String, String>;

const CLUSTER: &str = "eks:eks-cluster-name";
const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";
const MOST_TAGS: usize = 50;
/// Those that a launch adds: the three of [`of_class`], the pool and the token.
const OWN_TAGS: usize = 5;

/// The class's own tags, and those that the IAM policy demands of everything made for it.
pub(crate) fn of_class(cluster: &str, class: &EC2NodeClass) -> Tags {
    let mut tags = class.spec.tags.clone();
    tags.insert(format!("{CLUSTER_PREFIX}{cluster}"), "owned".to_owned());
    tags.insert(CLUSTER.to_owned(), cluster.to_owned());
    tags.insert(keys::NODE_CLASS.to_owned(), class.name_any());
    tags
}

/// EC2's rules for a class's own tags, which no dry run checks.
pub(crate) fn check(tags: &Tags) -> CloudResult<()> {
    let broken = |(key, value): (&String, &String)| {
        let rule = if key.chars().count() > 128 || value.chars().count() > 256 {
            "a key has at most 128 characters, and a value 256"
        } else if key.to_ascii_lowercase().starts_with("aws:") {
            "the prefix aws: is reserved"
        } else {
            return None;
        };
        Some(format!("spec.tags has {key:.140}, but {rule}"))
    };
    let too_many = (tags.len() + OWN_TAGS > MOST_TAGS)
        .then(|| format!("spec.tags has {} tags, a launch adds {OWN_TAGS}, and EC2 takes {MOST_TAGS}", tags.len()));
    let fault = too_many.or_else(|| tags.iter().find_map(broken));
    fault.map_or(Ok(()), |message| Err(CloudError::invalid("check tags", "TagValidationFailed", message)))
}

/// The tags that name an instance's NodeClaim and Node, where it lacks them and has room. AWS's own take up none.
pub(crate) fn missing(tags: &Tags) -> Vec<&'static str> {
    let room = MOST_TAGS.saturating_sub(tags.keys().filter(|key| !key.starts_with("aws:")).count());
    [NODE_CLAIM_TAG, "Name"].into_iter().filter(|key| !tags.contains_key(*key)).take(room).collect()
}

/// The tags that IAM takes too. Unlike EC2 it knows little punctuation, and tells no keys apart by case.
pub(crate) fn for_iam(tags: Tags) -> Tags {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c));
    // Lower case sorts last and so wins, as the tags that the policy demands must.
    let plain = tags.into_iter().filter(|(key, value)| is_plain(key) && is_plain(value));
    plain.map(|tag| (tag.0.to_lowercase(), tag)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Checked on every reply too: a filter's value is a pattern, and nothing of another cluster may ever be touched.
pub(crate) fn is_owned(cluster: &str, tags: &Tags) -> bool {
    tags.get(CLUSTER).is_some_and(|name| name == cluster)
        && tags.contains_key(keys::NODE_POOL)
        && tags.contains_key(keys::NODE_CLASS)
}

/// Whether the tags name another cluster and not this one. An instance that has merely lost tags is not foreign.
pub(crate) fn is_foreign(cluster: &str, tags: &Tags) -> bool {
    let in_keys = || tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_PREFIX));
    match tags.get(CLUSTER) {
        Some(name) => name != cluster,
        None => in_keys().next().is_some() && in_keys().all(|name| name != cluster),
    }
}

pub(crate) fn cluster_filter(cluster: &str) -> Filter {
    filter(format!("tag:{CLUSTER}"), [cluster])
}

/// The filters of a selector term's `tags`.
pub(crate) fn selector_filters(tags: &Tags) -> Vec<Filter> {
    let one = |(key, value): (&String, &String)| match value.as_str() {
        "*" => filter("tag-key", [key]),
        _ => filter(format!("tag:{key}"), [value]),
    };
    tags.iter().map(one).collect()
}

pub(crate) fn filter(name: impl Into<String>, values: impl IntoIterator<Item: Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

pub(crate) fn to_ec2(tags: &Tags) -> Vec<Tag> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

pub(crate) fn from_ec2(tags: &[Tag]) -> Tags {
    tags.iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
}

pub(crate) fn specification(resource: ResourceType, tags: &Tags) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(Some(to_ec2(tags))).build()
}
