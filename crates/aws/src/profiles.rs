//! Instance profiles that are made for a class's `role`.

use std::collections::BTreeSet;

use aws_sdk_iam::types::{InstanceProfile, Tag};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tenon_api::{EC2NodeClass, keys};
use tenon_cloud::{CloudResult, digest};

use crate::{
    Aws,
    call::{Expected, call, timestamp},
    tags,
};

/// Covers the time from a profile's creation until a class's status names it.
const GRACE: SignedDuration = SignedDuration::from_hours(1);

impl Aws {
    pub(crate) async fn profile_for(&self, class: &EC2NodeClass, role: &str) -> CloudResult<String> {
        let role = role.rsplit('/').next().unwrap_or(role);
        let holds_role = |profile: &InstanceProfile| profile.roles.iter().any(|held| held.role_name == role);
        if let Some(current) = class.status.as_ref().and_then(|status| status.instance_profile.as_ref())
            && self.profile(current).await?.is_some_and(|profile| holds_role(&profile))
        {
            return Ok(current.clone());
        }
        // Running nodes keep the old role, so another role gets another profile. A retry arrives at the same name.
        let cluster: String = self.settings.cluster_name.chars().take(100).collect();
        let name = format!("{cluster}_{}", digest(&(self.class_path(class), role)));
        match self.profile(&name).await? {
            Some(profile) if holds_role(&profile) => return Ok(name),
            Some(_) => {}
            None => self.create_profile(class, &name).await?,
        }
        let request = self.iam.add_role_to_instance_profile().instance_profile_name(&name).role_name(role);
        match call("AddRoleToInstanceProfile", request.send()).await {
            // The call has no token, so its retry after a lost reply finds the profile full.
            Err(error) if !self.profile(&name).await?.is_some_and(|profile| holds_role(&profile)) => Err(error),
            _ => Ok(name),
        }
    }

    pub(crate) async fn profile(&self, name: &str) -> CloudResult<Option<InstanceProfile>> {
        let request = self.iam.get_instance_profile().instance_profile_name(name);
        Ok(call("GetInstanceProfile", request.send()).await.found()?.and_then(|reply| reply.instance_profile))
    }

    pub(crate) async fn delete_stale_profiles(&self, keep: &BTreeSet<String>) -> CloudResult<()> {
        let is_old =
            |profile: &InstanceProfile| timestamp(&profile.create_date).is_some_and(|at| at < Timestamp::now() - GRACE);
        self.delete_profiles(self.cluster_path(), |p| is_old(p) && !keep.contains(&p.instance_profile_name)).await
    }

    pub(crate) async fn delete_profiles_of(&self, class: &EC2NodeClass) -> CloudResult<()> {
        // A class that names its own profile must be deletable without any access to IAM.
        if class.spec.role.is_none() { Ok(()) } else { self.delete_profiles(self.class_path(class), |_| true).await }
    }

    async fn create_profile(&self, class: &EC2NodeClass, name: &str) -> CloudResult<()> {
        tags::check(&class.spec.tags)?;
        let mut tags = tags::of_class(&self.settings.cluster_name, class);
        tags.insert(keys::REGION.to_owned(), self.region.clone());
        let tags = tags::for_iam(tags).into_iter();
        let tags = tags.flat_map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        let request = self.iam.create_instance_profile().instance_profile_name(name).path(self.class_path(class));
        call("CreateInstanceProfile", request.set_tags(Some(tags)).send()).await.or_code("EntityAlreadyExists")
    }

    async fn delete_profiles(&self, path: String, unwanted: impl Fn(&InstanceProfile) -> bool) -> CloudResult<()> {
        if self.settings.isolated_vpc {
            return Ok(());
        }
        let listing = self.iam.list_instance_profiles().path_prefix(&path).into_paginator().items().send();
        for profile in call("ListInstanceProfiles", listing.try_collect()).await? {
            if !profile.path.starts_with(&path) || !unwanted(&profile) {
                continue;
            }
            let name = &profile.instance_profile_name;
            for role in &profile.roles {
                let request = self.iam.remove_role_from_instance_profile().instance_profile_name(name);
                call("RemoveRoleFromInstanceProfile", request.role_name(&role.role_name).send()).await.found()?;
            }
            let request = self.iam.delete_instance_profile().instance_profile_name(name);
            call("DeleteInstanceProfile", request.send()).await.found()?;
        }
        Ok(())
    }

    /// Karpenter's, so that either controller cleans up after the other.
    fn cluster_path(&self) -> String {
        format!("/karpenter/{}/{}/", self.region, self.settings.cluster_name)
    }

    fn class_path(&self, class: &EC2NodeClass) -> String {
        format!("{}{}/", self.cluster_path(), class.uid().unwrap_or_else(|| class.name_any()))
    }
}
