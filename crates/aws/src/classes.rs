//! The subnets, groups and reservations that a node class selects.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use async_trait::async_trait;
use aws_sdk_ec2::types::{self as ec2, Filter};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{
        Ami, CapacityReservation, CapacityReservationSelectorTerm, InstanceMatchCriteria, PlacementGroupSelector,
        ReservationState, ReservationType, SecurityGroup, Subnet,
    },
    keys,
};
use tenon_catalog::{PlacementGroup, PlacementStrategy};
use tenon_cloud::{Classes, CloudResult, FoundReservation, FoundSubnet, KubernetesVersion, LaunchSpec};

use crate::{
    Aws,
    call::{Expected, count, timestamp},
    tags::{Tags, filter, selector_filters},
};

// Ids go into filters: in a list of ids, one that is unknown fails the whole call.
#[async_trait]
impl Classes for Aws {
    async fn subnets(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundSubnet>> {
        let mut by_id = BTreeMap::new();
        for filters in class.spec.subnet_selector_terms.iter().filter_map(|t| by_first([("subnet-id", &t.id)], &t.tags))
        {
            let request = self.ec2.client.describe_subnets().set_filters(Some(filters)).max_results(500);
            let subnets =
                self.ec2.list("DescribeSubnets", request.into_paginator().send(), |page| page.subnets).await?;
            by_id.extend(subnets.into_iter().filter_map(subnet).map(|found| (found.subnet.id.clone(), found)));
        }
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
        let mut by_id = BTreeMap::new();
        for term in class.spec.capacity_reservation_selector_terms.iter().filter(|_| self.settings.reserved_capacity) {
            let found = self.reservations_of(term).await?.into_iter().filter_map(reservation);
            by_id.extend(found.map(|found| (found.reservation.id.clone(), found)));
        }
        Ok(by_id.into_values().collect())
    }

    async fn placement_group(&self, selector: &PlacementGroupSelector) -> CloudResult<Option<PlacementGroup>> {
        let request = (self.ec2.client.describe_placement_groups())
            .set_group_ids(selector.id.clone().map(|id| vec![id]))
            .set_filters(selector.name.as_ref().map(|name| vec![filter("group-name", [name])]));
        let reply = self.ec2.call("DescribePlacementGroups", request.send()).await.found()?;
        let groups = reply.iter().flat_map(|reply| reply.placement_groups());
        Ok(groups.filter(|group| group.state() == Some(&ec2::PlacementGroupState::Available)).find_map(|group| {
            let strategy = PlacementStrategy::parse(group.strategy()?.as_str())?;
            let partitions = count(group.partition_count.filter(|_| strategy == PlacementStrategy::Partition));
            Some(PlacementGroup { id: group.group_id.clone()?, strategy, partitions, zone: None })
        }))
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
    async fn reservations_of(
        &self,
        term: &CapacityReservationSelectorTerm,
    ) -> CloudResult<Vec<ec2::CapacityReservation>> {
        let request = self.ec2.client.describe_capacity_reservations();
        let request = match &term.id {
            // This call has no filter for ids.
            Some(id) => request.capacity_reservation_ids(id),
            None => {
                let criteria = term.instance_match_criteria.map(|criteria| match criteria {
                    InstanceMatchCriteria::Open => "open",
                    InstanceMatchCriteria::Targeted => "targeted",
                });
                let mut filters = selector_filters(&term.tags);
                filters.extend(criteria.map(|criteria| filter("instance-match-criteria", [criteria])));
                if filters.is_empty() {
                    return Ok(Vec::new());
                }
                filters.extend(term.owner_id.as_ref().map(|owner| filter("owner-id", [owner])));
                request.set_filters(Some(filters)).filters(filter("state", ["active"])).max_results(1000)
            }
        };
        let pages = request.into_paginator().send();
        match self.ec2.list("DescribeCapacityReservations", pages, |page| page.capacity_reservations).await {
            Err(error) if error.code.starts_with("InvalidCapacityReservationId.") => Ok(Vec::new()),
            listed => listed,
        }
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

fn reservation(found: ec2::CapacityReservation) -> Option<FoundReservation> {
    let targeted = found.instance_match_criteria == Some(ec2::InstanceMatchCriteria::Targeted);
    let is_block = found.reservation_type == Some(ec2::CapacityReservationType::CapacityBlock);
    let reservation = CapacityReservation {
        id: found.capacity_reservation_id?,
        availability_zone: found.availability_zone?,
        instance_type: found.instance_type?,
        owner_id: found.owner_id.unwrap_or_default(),
        instance_match_criteria: if targeted { InstanceMatchCriteria::Targeted } else { InstanceMatchCriteria::Open },
        end_time: found.end_date.as_ref().and_then(timestamp).map(Time),
        interruptible: found.interruptible.unwrap_or_default(),
        reservation_type: if is_block { ReservationType::CapacityBlock } else { ReservationType::Default },
        state: ReservationState::Active,
    };
    let active = found.state == Some(ec2::CapacityReservationState::Active);
    // An instance must match its reservation's platform.
    let for_windows = found.instance_platform.is_some_and(|platform| platform.as_str().starts_with("Windows"));
    let dedicated = found.tenancy == Some(ec2::CapacityReservationTenancy::Dedicated);
    let free = count(found.available_instance_count);
    (active && !for_windows).then_some(FoundReservation { reservation, free, dedicated, mismatch: None })
}
