//! What a node class selects: subnets, groups and reservations.

use serde_json::{Value, json};

use crate::aws::account::{ACCOUNT_ID, Account, PARTITIONS, REGION, zone_id};
use crate::aws::wire::{Listing, Reply, tag_set};

const VPC: &str = "vpc-01";

const SUBNETS: Listing = Listing {
    element: "subnetSet",
    filters: &[("subnet-id", "/subnetId"), ("availability-zone", "/availabilityZone"), ("state", "/state")],
    lookups: &[("/SubnetId", "/subnetId", "InvalidSubnetID.NotFound")],
    page_sizes: 5..=1000,
};

const SECURITY_GROUPS: Listing = Listing {
    element: "securityGroupInfo",
    filters: &[("group-id", "/groupId"), ("group-name", "/groupName")],
    lookups: &[("/GroupId", "/groupId", "InvalidGroup.NotFound")],
    page_sizes: 5..=1000,
};

const PLACEMENT_GROUPS: Listing = Listing {
    element: "placementGroupSet",
    filters: &[("group-name", "/groupName"), ("state", "/state"), ("strategy", "/strategy")],
    lookups: &[
        ("/GroupId", "/groupId", "InvalidPlacementGroup.Unknown"),
        ("/GroupName", "/groupName", "InvalidPlacementGroup.Unknown"),
    ],
    page_sizes: 0..=0,
};

const RESERVATIONS: Listing = Listing {
    element: "capacityReservationSet",
    filters: &[("state", "/state"), ("owner-id", "/ownerId"), ("instance-match-criteria", "/instanceMatchCriteria")],
    lookups: &[("/CapacityReservationId", "/capacityReservationId", "InvalidCapacityReservationId.NotFound")],
    page_sizes: 1..=1000,
};

pub(super) fn subnets(account: &Account, request: &Value) -> Reply {
    let described = account.subnets.iter().map(|subnet| {
        json!({
            "subnetId": subnet.id, "vpcId": VPC, "state": "available", "tagSet": tag_set(&subnet.tags),
            "availabilityZone": subnet.zone, "availabilityZoneId": zone_id(&subnet.zone),
            "availableIpAddressCount": if subnet.is_ipv6_only { 0 } else { subnet.free_addresses },
            "ipv6Native": subnet.is_ipv6_only, "mapPublicIpOnLaunch": false,
            "ipv6CidrBlockAssociationSet":
                (account.ipv6 || subnet.is_ipv6_only).then(|| json!([{"ipv6CidrBlock": "2001:db8::/64"}])),
        })
    });
    SUBNETS.answer(request, described)
}

pub(super) fn security_groups(account: &Account, request: &Value) -> Reply {
    let described = account.security_groups.iter().map(
        |group| json!({"groupId": group.id, "groupName": group.name, "vpcId": VPC, "tagSet": tag_set(&group.tags)}),
    );
    SECURITY_GROUPS.answer(request, described)
}

pub(super) fn placement_groups(account: &Account, request: &Value) -> Reply {
    let described = account.placement_groups.iter().map(|group| {
        json!({
            "groupId": group.id, "groupName": group.name, "state": "available", "strategy": group.strategy,
            "partitionCount": (group.strategy == "partition").then_some(PARTITIONS),
        })
    });
    PLACEMENT_GROUPS.answer(request, described)
}

pub(super) fn reservations(account: &Account, request: &Value) -> Reply {
    let group_arn = |name| format!("arn:aws:ec2:{REGION}:{ACCOUNT_ID}:placement-group/{name}");
    let described = account.reservations.iter().map(|reservation| {
        json!({
            "capacityReservationId": reservation.id, "ownerId": ACCOUNT_ID, "tagSet": tag_set(&reservation.tags),
            "instanceType": reservation.instance_type, "instancePlatform": reservation.platform,
            "tenancy": reservation.tenancy, "placementGroupArn": reservation.placement_group.as_ref().map(group_arn),
            "availabilityZone": reservation.zone, "availabilityZoneId": zone_id(&reservation.zone),
            "totalInstanceCount": reservation.count, "availableInstanceCount": account.free_slots(reservation),
            "state": if reservation.is_active() { "active" } else { "expired" },
            "endDate": reservation.ends_at.map(|end| end.to_string()),
            "endDateType": if reservation.ends_at.is_some() { "limited" } else { "unlimited" },
            "instanceMatchCriteria": "targeted",
            "reservationType": if reservation.is_capacity_block { "capacity-block" } else { "default" },
        })
    });
    RESERVATIONS.answer(request, described)
}
