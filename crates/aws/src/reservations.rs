//! The capacity reservations that a node class selects, and whether its instances can launch into them.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types as ec2;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{
        CapacityReservation, CapacityReservationSelectorTerm, InstanceMatchCriteria, ReservationState, ReservationType,
    },
};
use tenon_cloud::{CloudResult, FoundReservation};

use crate::{
    Aws,
    call::{count, timestamp},
    images::LINUX,
    tags::{filter, selector_filters},
};

impl Aws {
    pub(crate) async fn selected_reservations(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundReservation>> {
        let mut by_id = BTreeMap::new();
        for term in class.spec.capacity_reservation_selector_terms.iter().filter(|_| self.settings.reserved_capacity) {
            let listed = self.reservations_of(term).await?.into_iter();
            let active = listed.filter(|found| found.state == Some(ec2::CapacityReservationState::Active));
            by_id.extend(active.map(|found| (found.capacity_reservation_id.clone(), found)));
        }
        if by_id.is_empty() {
            return Ok(Vec::new());
        }
        let platforms = self.platforms(class).await?;
        let group = match &class.spec.placement_group_selector {
            Some(selector) => self.describe_placement_group(selector).await?.and_then(|group| group.group_name),
            None => None,
        };
        Ok(by_id.into_values().filter_map(|found| convert(found, &platforms, group.as_deref())).collect())
    }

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

fn convert(
    found: ec2::CapacityReservation,
    platforms: &BTreeSet<String>,
    group: Option<&str>,
) -> Option<FoundReservation> {
    let mismatch = mismatch(&found, platforms, group);
    let targeted = found.instance_match_criteria == Some(ec2::InstanceMatchCriteria::Targeted);
    let reservation = CapacityReservation {
        reservation_type: if is_block(&found) { ReservationType::CapacityBlock } else { ReservationType::Default },
        id: found.capacity_reservation_id?,
        availability_zone: found.availability_zone?,
        instance_type: found.instance_type?,
        owner_id: found.owner_id.unwrap_or_default(),
        instance_match_criteria: if targeted { InstanceMatchCriteria::Targeted } else { InstanceMatchCriteria::Open },
        end_time: found.end_date.as_ref().and_then(timestamp).map(Time),
        interruptible: found.interruptible.unwrap_or_default(),
        state: ReservationState::Active,
    };
    let dedicated = found.tenancy == Some(ec2::CapacityReservationTenancy::Dedicated);
    Some(FoundReservation { reservation, free: count(found.available_instance_count), dedicated, mismatch })
}

fn is_block(found: &ec2::CapacityReservation) -> bool {
    found.reservation_type == Some(ec2::CapacityReservationType::CapacityBlock)
}

/// `platforms` are those of the class's images, and `group` is the name of its placement group.
fn mismatch(found: &ec2::CapacityReservation, platforms: &BTreeSet<String>, group: Option<&str>) -> Option<String> {
    // Images and reservations spell some platforms differently.
    let plain = |name: &str| name.replace("Red Hat Enterprise Linux", "RHEL").trim_end_matches(" Linux").to_owned();
    let platform = found.instance_platform().map_or(LINUX, |platform| platform.as_str());
    if platforms.iter().all(|own| plain(own) != plain(platform)) {
        return Some(format!("it is for {platform}, and the class has no such image"));
    }
    let (_, needed) = found.placement_group_arn().filter(|_| !is_block(found))?.split_once(":placement-group/")?;
    (group != Some(needed)).then(|| format!("it is in placement group {needed}, which the class does not select"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_needs_an_image_of_its_platform_and_its_placement_group() {
        let tight = Some("arn:aws:ec2:us-east-1:111122223333:placement-group/tight");
        for (platform, arn, image, group, expected) in [
            (LINUX, None, LINUX, None, None),
            (LINUX, None, LINUX, Some("tight"), None),
            (LINUX, tight, LINUX, Some("tight"), None),
            ("RHEL with HA", None, "Red Hat Enterprise Linux with HA", None, None),
            ("Windows", None, LINUX, None, Some("it is for Windows")),
            (LINUX, None, "SUSE Linux", None, Some("it is for Linux/UNIX")),
            (LINUX, tight, LINUX, None, Some("it is in placement group tight")),
            (LINUX, tight, LINUX, Some("other"), Some("it is in placement group tight")),
        ] {
            let found = ec2::CapacityReservation::builder().instance_platform(platform.into());
            let found = found.set_placement_group_arn(arn.map(str::to_owned)).build();
            let said = mismatch(&found, &[image.to_owned()].into(), group);
            assert_eq!(said.as_deref().and_then(|said| said.split(',').next()), expected, "{platform} {arn:?}");
        }
    }
}
