//! Instance profiles.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::account::{ACCOUNT_ID, Account, InstanceProfile};
use super::wire::{Refusal, Reply, check_tags, read_tags, require};
use crate::Object;

pub(super) fn call(account: &mut Account, action: &str, request: &Value) -> Reply {
    let name = request.text("/InstanceProfileName");
    let profiles = &mut account.instance_profiles;
    match action {
        "ListInstanceProfiles" => {
            let matching = profiles.iter().filter(|(_, it)| it.path.starts_with(request.text("/PathPrefix")));
            let mut rest = matching.filter(|(name, _)| name.as_str() >= request.text("/Marker"));
            // A page may be shorter than was asked for, and leaves the tags out.
            let listed: Value =
                rest.by_ref().take(2).map(|(name, profile)| describe(name, profile, Value::Null)).collect();
            let next = rest.next().map(|(name, _)| name);
            return Ok(json!({"InstanceProfiles": listed, "IsTruncated": next.is_some(), "Marker": next}));
        }
        "CreateInstanceProfile" => {
            require(!profiles.contains_key(name), "EntityAlreadyExists", format!("{name} already exists"))?;
            require((1..=128).contains(&name.len()), "ValidationError", "a name has 1 to 128 characters")?;
            let path = request["Path"].as_str().unwrap_or("/").to_owned();
            let tags = read_tags(request.items("/Tags"));
            check_tags(&tags)?;
            let is_legal = |c: char| c.is_alphanumeric() || "_.:/=+-@ ".contains(c);
            let are_legal = tags.iter().all(|(key, value)| key.chars().chain(value.chars()).all(is_legal));
            require(are_legal, "ValidationError", "a tag has a character that IAM does not take")?;
            let keys: BTreeSet<_> = tags.keys().map(|key| key.to_lowercase()).collect();
            require(keys.len() == tags.len(), "InvalidInput", "two tag keys differ only in case")?;
            profiles.insert(name.to_owned(), InstanceProfile { path, role: None, tags, created_at: Timestamp::now() });
        }
        _ => {}
    }
    let missing = || Refusal::new("NoSuchEntity", format!("Instance Profile {name} cannot be found."));
    let profile = profiles.get_mut(name).ok_or_else(missing)?;
    match action {
        "AddRoleToInstanceProfile" => {
            require(profile.role.is_none(), "LimitExceeded", "an instance profile holds one role")?;
            profile.role = Some(request.text("/RoleName").to_owned());
        }
        "RemoveRoleFromInstanceProfile" => {
            profile.role.take_if(|role| role == request.text("/RoleName")).ok_or_else(missing)?;
        }
        "DeleteInstanceProfile" => {
            require(profile.role.is_none(), "DeleteConflict", "remove the role first")?;
            profiles.remove(name);
        }
        _ => {
            let tags = profile.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
            return Ok(json!({"InstanceProfile": describe(name, profile, tags)}));
        }
    }
    Ok(json!({}))
}

fn describe(name: &str, profile: &InstanceProfile, tags: Value) -> Value {
    let created = profile.created_at.to_string();
    let role = |role: &String| {
        let arn = format!("arn:aws:iam::{ACCOUNT_ID}:role/{role}");
        json!({"RoleName": role, "RoleId": "AROA0", "Path": "/", "Arn": arn, "CreateDate": created})
    };
    json!({
        "InstanceProfileName": name, "InstanceProfileId": "AIPA0", "Path": profile.path, "CreateDate": created,
        "Arn": format!("arn:aws:iam::{ACCOUNT_ID}:instance-profile{}{name}", profile.path),
        "Roles": profile.role.iter().map(role).collect::<Value>(), "Tags": tags,
    })
}
