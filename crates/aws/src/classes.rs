//! The subnets, security groups and placement group that a node class selects.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use async_trait::async_trait;
use aws_sdk_ec2::types::{self as ec2, Filter};
use kube::ResourceExt;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{Ami, PlacementGroupSelector, SecurityGroup, Subnet},
    keys,
};
use tenon_catalog::{PlacementGroup, PlacementStrategy};
use tenon_cloud::{Classes, CloudResult, FoundReservation, FoundSubnet, KubernetesVersion, LaunchSpec};

use crate::{
    Aws,
    call::{Expected, count},
    tags::{Tags, filter, selector_filters},
};

// Ids go into filters: in a list of ids, one that is unknown fails the whole call.
#[async_trait]
impl Classes for Aws {
    async fn subnets(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundSubnet>> {
        let mut listed = Vec::new();
        for filters in class.spec.subnet_selector_terms.iter().filter_map(|t| by_first([("subnet-id", &t.id)], &t.tags))
        {
            let request = self.ec2.client.describe_subnets().set_filters(Some(filters)).max_results(500);
            listed
                .extend(self.ec2.list("DescribeSubnets", request.into_paginator().send(), |page| page.subnets).await?);
        }
        self.keep_usable(class, &mut listed).await?;
        let by_id: BTreeMap<_, _> =
            listed.into_iter().filter_map(subnet).map(|it| (it.subnet.id.clone(), it)).collect();
        self.free_addresses.lock().extend(by_id.iter().map(|(id, found)| (id.clone(), found.free_addresses.into())));
        let mut subnets: Vec<_> = by_id.into_values().collect();
        subnets.sort_by_key(|found| Reverse(found.free_addresses));
        Ok(subnets)
    }

    async fn security_groups(&self, class: &EC2NodeClass) -> CloudResult<Vec<SecurityGroup>> {
        let terms = class.spec.security_group_selector_terms.iter();
        let mut names = BTreeMap::new();
        for filters in terms.filter_map(|t| by_first([("group-id", &t.id), ("group-name", &t.name)], &t.tags)) {
            let request = self.ec2.client.describe_security_groups().set_filters(Some(filters)).max_results(500);
            let pages = request.into_paginator().send();
            let groups = self.ec2.list("DescribeSecurityGroups", pages, |page| page.security_groups).await?;
            names.extend(groups.into_iter().filter_map(|g| Some((g.group_id?, g.group_name.unwrap_or_default()))));
        }
        Ok(names.into_iter().map(|(id, name)| SecurityGroup { id, name }).collect())
    }

    async fn images(&self, class: &EC2NodeClass, kubernetes: KubernetesVersion) -> CloudResult<Vec<Ami>> {
        match class.spec.alias() {
            Some(alias) => self.images_by_alias(alias, kubernetes).await,
            None => self.images_by_terms(&class.spec.ami_selector_terms).await,
        }
    }

    async fn reservations(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundReservation>> {
        self.selected_reservations(class).await
    }

    async fn placement_group(&self, selector: &PlacementGroupSelector) -> CloudResult<Option<PlacementGroup>> {
        let Some(group) = self.describe_placement_group(selector).await? else { return Ok(None) };
        let strategy = group.strategy().and_then(|strategy| PlacementStrategy::parse(strategy.as_str()));
        let Some((id, strategy)) = group.group_id.zip(strategy) else { return Ok(None) };
        let partitions = count(group.partition_count.filter(|_| strategy == PlacementStrategy::Partition));
        let zone = match group.group_name.filter(|_| strategy == PlacementStrategy::Cluster) {
            // If the zone cannot be read, a launch in the wrong one fails as a shortage, and the next is tried.
            Some(name) => self.zone_of_group(&name).await.unwrap_or_default(),
            None => None,
        };
        Ok(Some(PlacementGroup { id, strategy, partitions, zone }))
    }

    async fn ensure_instance_profile(&self, class: &EC2NodeClass, role: &str) -> CloudResult<String> {
        self.profile_for(class, role).await
    }

    async fn sweep_instance_profiles(&self, keep: &BTreeSet<String>) -> CloudResult<()> {
        self.delete_stale_profiles(keep).await
    }

    async fn validate(&self, spec: &LaunchSpec) -> CloudResult<()> {
        self.dry_run(spec).await
    }

    async fn release(&self, class: &EC2NodeClass) -> CloudResult<()> {
        for template in self.own_templates().await? {
            if template.tags.get(keys::NODE_CLASS) == Some(&class.name_any()) {
                self.delete_template(&template.name).await?;
            }
        }
        self.delete_profiles_of(class).await
    }
}

impl Aws {
    pub(crate) async fn describe_placement_group(
        &self,
        selector: &PlacementGroupSelector,
    ) -> CloudResult<Option<ec2::PlacementGroup>> {
        let request = (self.ec2.client.describe_placement_groups())
            .set_group_ids(selector.id.clone().map(|id| vec![id]))
            .set_filters(selector.name.as_ref().map(|name| vec![filter("group-name", [name])]));
        let reply = self.ec2.call("DescribePlacementGroups", request.send()).await.found()?;
        let mut groups = reply.and_then(|reply| reply.placement_groups).into_iter().flatten();
        Ok(groups.find(|group| group.state() == Some(&ec2::PlacementGroupState::Available)))
    }

    /// EC2 does not say which zone a cluster group is in, so this looks for one of its instances, anyone's.
    async fn zone_of_group(&self, name: &str) -> CloudResult<Option<String>> {
        let request = (self.ec2.client.describe_instances().max_results(50))
            .filters(filter("placement-group-name", [name]))
            .filters(filter("instance-state-name", ["pending", "running"]));
        let mut pages = request.into_paginator().send();
        while let Some(page) = self.ec2.call("DescribeInstances", pages.try_next()).await? {
            let instances = page.reservations().iter().flat_map(|launch| launch.instances());
            let mut placements = instances.filter_map(|instance| instance.placement());
            if let Some(member) = placements.find(|placement| placement.group_name() == Some(name)) {
                return Ok(member.availability_zone.clone());
            }
        }
        Ok(None)
    }

    /// Leaves out the subnets that have no address of the kind that the cluster's nodes need.
    async fn keep_usable(&self, class: &EC2NodeClass, subnets: &mut Vec<ec2::Subnet>) -> CloudResult<()> {
        let is_ipv6_only = |subnet: &ec2::Subnet| subnet.ipv6_native == Some(true);
        let has_ipv6 =
            |subnet: &ec2::Subnet| is_ipv6_only(subnet) || !subnet.ipv6_cidr_block_association_set().is_empty();
        if subnets.iter().any(has_ipv6) {
            let is_ipv6 = match self.settings.cluster_dns {
                Some(dns) => dns.is_ipv6(),
                None => self.cluster(class.spec.family()).await?.is_ipv6(),
            };
            subnets.retain(|subnet| if is_ipv6 { has_ipv6(subnet) } else { !is_ipv6_only(subnet) });
        }
        Ok(())
    }
}

/// A filter on the first field that is set, else on the tags. An empty term selects nothing, not everything.
fn by_first<const N: usize>(fields: [(&str, &Option<String>); N], tags: &Tags) -> Option<Vec<Filter>> {
    let field = fields.into_iter().find_map(|(name, value)| Some(vec![filter(name, [value.as_ref()?])]));
    Some(field.unwrap_or_else(|| selector_filters(tags))).filter(|filters| !filters.is_empty())
}

fn subnet(subnet: ec2::Subnet) -> Option<FoundSubnet> {
    // An IPv6-only subnet reports no free IPv4 address, and never runs out.
    let free_addresses =
        if subnet.ipv6_native == Some(true) { u32::MAX } else { count(subnet.available_ip_address_count) };
    let zone_id = subnet.availability_zone_id.unwrap_or_default();
    Some(FoundSubnet {
        subnet: Subnet { id: subnet.subnet_id?, zone: subnet.availability_zone?, zone_id },
        free_addresses,
    })
}
