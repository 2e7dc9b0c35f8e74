//! Reading, tagging and ending instances.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Object;
use crate::aws::account::{ACCOUNT_ID, Account, Instance, InstanceState, zone_id};
use crate::aws::wire::{Listing, Refusal, Reply, check_tags, read_tags, require, strings, tag_set};

const NOT_FOUND: &str = "InvalidInstanceID.NotFound";

const INSTANCES: Listing = Listing {
    element: "reservationSet",
    filters: &[
        ("instance-id", "/instanceId"),
        ("instance-state-name", "/instanceState/name"),
        ("placement-group-name", "/placement/groupName"),
        ("client-token", "/clientToken"),
    ],
    lookups: &[("/InstanceId", "/instanceId", NOT_FOUND)],
    page_sizes: 5..=1000,
};

const STATUSES: Listing = Listing {
    element: "instanceStatusSet",
    filters: &[
        ("instance-status.status", "/instanceStatus/status"),
        ("system-status.status", "/systemStatus/status"),
        ("event.code", "/eventsSet/0/code"),
    ],
    lookups: &[("/InstanceId", "/instanceId", NOT_FOUND)],
    page_sizes: 5..=1000,
};

fn visible(account: &Account) -> impl Iterator<Item = &Instance> {
    account.instances.iter().filter(|instance| account.is_visible(instance))
}

/// One unknown id fails the whole call.
fn positions(account: &Account, ids: &[&str]) -> Result<Vec<usize>, Refusal> {
    require((1..=1000).contains(&ids.len()), "InvalidParameterValue", "give 1 to 1000 instances")?;
    let position = |id: &&str| {
        let found = visible(account).find(|instance| instance.id == *id).map(|instance| instance.number);
        found.ok_or_else(|| Refusal::new(NOT_FOUND, format!("The instance ID '{id}' does not exist")))
    };
    ids.iter().map(position).collect()
}

pub(super) fn check_zones(account: &Account, request: &Value) -> Result<(), Refusal> {
    let Some(zone) = &account.impaired_zone else { return Ok(()) };
    let ids = strings(request, "/InstanceId");
    let is_there = |instance: &Instance| instance.zone == *zone && ids.contains(&instance.id.as_str());
    require(!ids.is_empty() && !account.instances.iter().any(is_there), "Unavailable", format!("{zone} is impaired"))
}

pub(super) fn describe(account: &Account, request: &Value) -> Reply {
    let mut reply = INSTANCES.answer(request, visible(account).map(|instance| description(account, instance)))?;
    for entry in reply["reservationSet"].as_array_mut().into_iter().flatten() {
        *entry = json!({"ownerId": ACCOUNT_ID, "instancesSet": [entry.take()]});
    }
    Ok(reply)
}

pub(super) fn status(account: &Account, request: &Value) -> Reply {
    require(request.items("/InstanceId").len() <= 100, "InvalidParameterValue", "give at most 100 instances")?;
    let check = |impaired_since: Option<Timestamp>| match impaired_since {
        None => json!({"status": "ok", "details": [{"name": "reachability", "status": "passed"}]}),
        Some(since) => json!({
            "status": "impaired",
            "details": [{"name": "reachability", "status": "failed", "impairedSince": since.to_string()}],
        }),
    };
    let statuses = visible(account).map(|instance| {
        let not_before = instance.event_not_before.map(|time| time.to_string());
        let event = |code| json!([{"code": code, "description": code, "notBefore": not_before}]);
        json!({
            "instanceId": instance.id, "availabilityZone": instance.zone, "instanceState": state(instance.state),
            "instanceStatus": check(instance.impaired_since), "systemStatus": check(instance.host_impaired_since),
            "eventsSet": instance.scheduled_event.as_ref().map(event),
        })
    });
    let mut reply = STATUSES.answer(request, statuses)?;
    if let Some(page) = reply["instanceStatusSet"].as_array_mut() {
        page.retain(|it| request["IncludeAllInstances"] == "true" || it.text("/instanceState/name") == "running");
    }
    Ok(reply)
}

pub(super) fn tag(account: &mut Account, request: &Value) -> Reply {
    for position in positions(account, &strings(request, "/ResourceId"))? {
        let mut tags = account.instances[position].tags.clone();
        tags.extend(read_tags(request.items("/Tag")));
        check_tags(tags.iter().filter(|(key, _)| !key.starts_with("aws:")))?;
        account.instances[position].tags = tags;
    }
    Ok(json!({"return": true}))
}

pub(super) fn reboot(account: &mut Account, request: &Value) -> Reply {
    for position in positions(account, &strings(request, "/InstanceId"))? {
        let instance = &mut account.instances[position];
        require(instance.state != InstanceState::Stopped, "IncorrectState", "A stopped instance cannot be rebooted.")?;
        instance.reboots += usize::from(instance.is_alive());
    }
    Ok(json!({"return": true}))
}

pub(super) fn terminate(account: &mut Account, request: &Value) -> Reply {
    let mut changes = Vec::new();
    for position in positions(account, &strings(request, "/InstanceId"))? {
        let instance = &mut account.instances[position];
        let before = state(instance.state);
        instance.shut_down();
        changes
            .push(json!({"instanceId": instance.id, "previousState": before, "currentState": state(instance.state)}));
    }
    Ok(json!({"instancesSet": changes}))
}

fn state(state: InstanceState) -> Value {
    let (code, name) = match state {
        InstanceState::Pending => (0, "pending"),
        InstanceState::Running => (16, "running"),
        InstanceState::ShuttingDown => (32, "shutting-down"),
        InstanceState::Terminated => (48, "terminated"),
        InstanceState::Stopped => (80, "stopped"),
    };
    json!({"code": code, "name": name})
}

fn description(account: &Account, instance: &Instance) -> Value {
    let template = &instance.template;
    let groups = [strings(template, "/SecurityGroupId"), strings(template, "/NetworkInterface/0/SecurityGroupId")];
    let interface = |spec: &Value| json!({"interfaceType": spec["InterfaceType"].as_str().unwrap_or("interface")});
    let preference = &template["CapacityReservationSpecification"]["CapacityReservationPreference"];
    json!({
        "instanceId": instance.id, "instanceType": instance.instance_type, "imageId": instance.image_id,
        "instanceState": state(instance.state), "launchTime": instance.launched_at.to_string(),
        "privateDnsName": instance.node_name(), "subnetId": instance.subnet_id, "clientToken": instance.client_token,
        "architecture": instance.machine().architecture(), "tagSet": tag_set(&instance.tags),
        "placement": {
            "availabilityZone": instance.zone, "availabilityZoneId": zone_id(&instance.zone),
            "tenancy": template["Placement"]["Tenancy"].as_str().unwrap_or("default"),
            "groupId": template["Placement"]["GroupId"], "partitionNumber": instance.partition,
            "groupName": account.placement_group(template).map(|group| &group.name),
        },
        "groupSet": groups.concat().iter().map(|id| json!({"groupId": id})).collect::<Value>(),
        "networkInterfaceSet": template.items("/NetworkInterface").iter().map(interface).collect::<Value>(),
        "instanceLifecycle": (instance.market != "on-demand").then_some(&instance.market),
        "spotInstanceRequestId": (instance.market == "spot").then(|| format!("sir-{}", instance.number)),
        "capacityReservationId": instance.reservation_id,
        "capacityReservationSpecification": {"capacityReservationPreference": preference},
    })
}
