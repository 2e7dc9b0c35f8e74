//! What nodes are held to by their class: the hash of its spec, and the end of its Capacity Blocks.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{CapacityReservation, EC2NodeClassSpec, ReservationType},
    keys,
};
use tenon_cloud::digest;

use crate::time::before;

/// Unlike any of Karpenter's. On meeting another version, either controller stamps claims anew instead of replacing them.
pub const HASH_VERSION: &str = "tenon-v1";

/// The annotations that a NodeClaim gets from the class that it is launched with.
pub fn stamp(class: &EC2NodeClass) -> Vec<(String, String)> {
    let profile = class.status.as_ref().and_then(|status| status.instance_profile.clone());
    let profile = profile.map(|name| (keys::INSTANCE_PROFILE_NAME.to_owned(), name));
    hash_annotations(&class.spec).into_iter().chain(profile).collect()
}

pub fn hash_annotations(spec: &EC2NodeClassSpec) -> [(String, String); 2] {
    [
        (keys::NODE_CLASS_HASH.to_owned(), hash(spec)),
        (keys::NODE_CLASS_HASH_VERSION.to_owned(), HASH_VERSION.to_owned()),
    ]
}

/// Selectors are left out: what they select is compared instead.
pub fn hash(spec: &EC2NodeClassSpec) -> String {
    let hashed = EC2NodeClassSpec {
        subnet_selector_terms: Vec::new(),
        security_group_selector_terms: Vec::new(),
        ami_selector_terms: Vec::new(),
        capacity_reservation_selector_terms: Vec::new(),
        ip_prefix_count: None,
        ami_family: Some(spec.family()),
        detailed_monitoring: spec.detailed_monitoring.filter(|on| *on),
        ..spec.clone()
    };
    digest(&canonical(serde_json::to_value(hashed).unwrap_or_default())).to_string()
}

/// Sorted, and without what is empty, so that neither rewording a class nor a new optional field changes its hash.
fn canonical(value: Value) -> Option<Value> {
    let nonempty = |mut items: Vec<Value>| {
        items.sort_by_cached_key(Value::to_string);
        (!items.is_empty()).then_some(Value::Array(items))
    };
    match value {
        Value::Null => None,
        Value::String(text) if text.is_empty() => None,
        Value::Array(items) => nonempty(items.into_iter().filter_map(canonical).collect()),
        Value::Object(fields) => nonempty(
            fields.into_iter().filter_map(|(key, value)| Some(vec![key.into(), canonical(value)?].into())).collect(),
        ),
        other => Some(other),
    }
}

/// When EC2 starts to end a Capacity Block's instances: 30 minutes before its end, and for an UltraServer 60.
pub fn reclaimed_at(reservation: &CapacityReservation) -> Option<Timestamp> {
    let family = reservation.instance_type.split('.').next().unwrap_or_default();
    let is_ultraserver = family.starts_with("p6e") || (family.starts_with("trn") && family.ends_with('u'));
    let end =
        reservation.end_time.as_ref().filter(|_| reservation.reservation_type == ReservationType::CapacityBlock)?;
    Some(before(end.0, Duration::from_mins(if is_ultraserver { 60 } else { 30 })))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn hash_with(changes: Value) -> String {
        let mut spec = json!({
            "role": "node", "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": [{"id": "subnet-1"}], "securityGroupSelectorTerms": [{"id": "sg-1"}],
            "blockDeviceMappings": [{"deviceName": "a"}, {"deviceName": "b"}],
        });
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        hash(&serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn only_a_change_to_the_machine_changes_the_hash() {
        for (changes, same) in [
            (json!({"subnetSelectorTerms": [{"id": "subnet-2"}], "ipPrefixCount": 1}), true),
            (json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": "ami-1"}]}), true),
            (json!({"blockDeviceMappings": [{"deviceName": "b"}, {"deviceName": "a"}]}), true),
            (json!({"kubelet": {}, "userData": "", "detailedMonitoring": false}), true),
            (json!({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}), false),
            (json!({"kubelet": {"cpuCFSQuota": false}}), false),
            (json!({"role": "other"}), false),
        ] {
            assert_eq!(hash_with(changes.clone()) == hash_with(json!({})), same, "{changes}");
        }
    }

    /// Were it to move without `HASH_VERSION`, an upgrade would replace every node.
    #[test]
    fn the_hash_is_the_same_in_every_release() {
        assert_eq!((HASH_VERSION, hash_with(json!({})).as_str()), ("tenon-v1", "2688753178933125146"));
    }
}
