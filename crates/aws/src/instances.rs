//! Finding, tagging and ending instances.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use aws_sdk_ec2::{
    operation::describe_instances::DescribeInstancesOutput,
    types::{self as ec2, Filter, InstanceLifecycleType, InstanceStateName},
};
use tenon_cloud::{
    CloudError, CloudResult, ErrorKind, Health, Instance, InstanceState, Instances, LAUNCH_TOKEN_TAG, LaunchOutcome,
    LaunchRequest, LaunchSpec, NODE_CLAIM_TAG,
};
use tenon_metrics::Metrics;
use tenon_model::CapacityType;

use crate::{
    Aws,
    batch::Batcher,
    call::{Ec2, Expected, count, timestamp},
    interruptions::health,
    tags::{self, Tags, filter},
};

/// DescribeInstanceStatus takes this many ids.
const MOST_STATUSES: usize = 100;
/// EC2 allows 1,000, but describes each instance in some 10 KiB, and the SDK holds a page twice over.
const INSTANCES_PER_PAGE: i32 = 250;

#[async_trait]
impl Instances for Aws {
    fn report_to(&self, metrics: &Arc<Metrics>) {
        self.describer.report_to(metrics, "describe_instances");
        self.examiner.report_to(metrics, "describe_instance_status");
        self.requests.report_to(metrics);
        self.terminator.report_to(metrics, "terminate_instances");
    }

    async fn prepare(&self, spec: &LaunchSpec, token: &str, count: u32) -> CloudResult<LaunchRequest> {
        self.prepare_fleet(spec, token, count).await
    }

    async fn launch(&self, request: &LaunchRequest) -> CloudResult<LaunchOutcome> {
        self.send_fleet(request).await
    }

    async fn launched_with(&self, token: &str) -> CloudResult<Vec<Instance>> {
        let with_token = vec![filter(format!("tag:{LAUNCH_TOKEN_TAG}"), [token])];
        describe(&self.ec2, with_token, |tags| !tags::is_foreign(&self.settings.cluster_name, tags)).await
    }

    async fn instances(&self) -> CloudResult<Vec<Instance>> {
        let states = ["pending", "running", "stopping", "stopped", "shutting-down"];
        let cluster = &self.settings.cluster_name;
        let filters = vec![filter("instance-state-name", states), tags::cluster_filter(cluster)];
        describe(&self.ec2, filters, |tags| tags::is_owned(cluster, tags)).await
    }

    async fn instance(&self, id: &str) -> CloudResult<Option<Instance>> {
        self.describer.ask(id).await
    }

    async fn health(&self, id: &str) -> CloudResult<Option<Health>> {
        self.examiner.ask(id).await
    }

    async fn terminate(&self, id: &str) -> CloudResult<()> {
        self.terminator.ask(id).await
    }

    async fn reboot(&self, id: &str) -> CloudResult<()> {
        self.ec2.call("RebootInstances", self.ec2.client.reboot_instances().instance_ids(id).send()).await.map(drop)
    }

    async fn tag(&self, instance: &Instance, node_claim: &str, node: &str) -> CloudResult<()> {
        let named = |key: &&str| (key.to_string(), if *key == NODE_CLAIM_TAG { node_claim } else { node }.to_owned());
        let missing: Tags = instance.missing_tags.iter().map(named).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let request = self.ec2.client.create_tags().resources(&instance.id).set_tags(Some(tags::to_ec2(&missing)));
        self.ec2.call("CreateTags", request.send()).await.map(drop)
    }

    async fn sweep_templates(&self, keep: &BTreeSet<String>) -> CloudResult<usize> {
        self.delete_idle_templates(keep).await
    }
}

pub(crate) fn describer(ec2: Arc<Ec2>, cluster: String) -> Batcher<Option<Instance>> {
    Batcher::new("DescribeInstances", move |ids| {
        let (ec2, cluster) = (Arc::clone(&ec2), cluster.clone());
        async move {
            let listed =
                describe(&ec2, vec![filter("instance-id", &ids)], |tags| !tags::is_foreign(&cluster, tags)).await;
            if listed.as_ref().is_err_and(may_be_zonal) {
                return futures::future::join_all(ids.iter().map(|id| describe_one(&ec2, &cluster, id))).await;
            }
            let find = |id: &String| Ok(listed.as_ref().map_err(Clone::clone)?.iter().find(|i| i.id == *id).cloned());
            ids.iter().map(find).collect()
        }
    })
}

pub(crate) fn examiner(ec2: Arc<Ec2>) -> Batcher<Option<Health>> {
    Batcher::new("DescribeInstanceStatus", move |ids| {
        let ec2 = Arc::clone(&ec2);
        async move {
            let mut answers = Vec::new();
            for ids in ids.chunks(MOST_STATUSES) {
                match statuses(&ec2, ids).await {
                    // This call has no filter by id, and one instance that is unknown fails it for all.
                    Err(error) if error.kind == ErrorKind::NotFound && ids.len() > 1 => {
                        for id in ids.chunks(1) {
                            answers.extend(by_id(id, statuses(&ec2, id).await));
                        }
                    }
                    listed => answers.extend(by_id(ids, listed)),
                }
            }
            answers
        }
    })
}

async fn statuses(ec2: &Ec2, ids: &[String]) -> CloudResult<Vec<Health>> {
    let request =
        ec2.client.describe_instance_status().set_instance_ids(Some(ids.to_vec())).include_all_instances(true);
    let reply = ec2.call("DescribeInstanceStatus", request.send()).await?;
    Ok(reply.instance_statuses().iter().filter_map(health).collect())
}

fn by_id(ids: &[String], listed: CloudResult<Vec<Health>>) -> impl Iterator<Item = CloudResult<Option<Health>>> {
    let listed = listed.found();
    ids.iter().map(move |id| {
        Ok(listed.as_ref().map_err(Clone::clone)?.iter().flatten().find(|it| it.instance == *id).cloned())
    })
}

pub(crate) fn terminator(ec2: Arc<Ec2>) -> Batcher<()> {
    Batcher::new("TerminateInstances", move |ids| {
        let ec2 = Arc::clone(&ec2);
        async move {
            ec2.wait_to_end(ids.len()).await;
            match terminate(&ec2, &ids).await {
                // One instance that is unknown, protected or in an impaired zone fails the call for all.
                Err(error) if (error.is_final() || may_be_zonal(&error)) && ids.len() > 1 => {
                    futures::future::join_all(ids.chunks(1).map(|id| terminate(&ec2, id))).await
                }
                answer => vec![answer; ids.len()],
            }
        }
    })
}

async fn terminate(ec2: &Ec2, ids: &[String]) -> CloudResult<()> {
    let request = ec2.client.terminate_instances().set_instance_ids(Some(ids.to_vec()));
    ec2.call("TerminateInstances", request.send()).await.map(drop)
}

async fn describe(ec2: &Ec2, filters: Vec<Filter>, keep: impl Fn(&Tags) -> bool) -> CloudResult<Vec<Instance>> {
    let request = ec2.client.describe_instances().set_filters(Some(filters));
    let (pages, mut instances) = (request.max_results(INSTANCES_PER_PAGE).into_paginator().send(), Vec::new());
    ec2.pages("DescribeInstances", pages, |page| instances.extend(read(&page, &keep))).await?;
    Ok(instances)
}

/// While a zone is impaired, EC2 fails every call but those that name only instances elsewhere, by id.
fn may_be_zonal(error: &CloudError) -> bool {
    error.kind == ErrorKind::Unavailable
}

async fn describe_one(ec2: &Ec2, cluster: &str, id: &str) -> CloudResult<Option<Instance>> {
    let reply = ec2.call("DescribeInstances", ec2.client.describe_instances().instance_ids(id).send()).await.found()?;
    let is_ours = |tags: &Tags| !tags::is_foreign(cluster, tags);
    Ok(reply.and_then(|reply| read(&reply, is_ours).find(|instance| instance.id == id)))
}

/// The instances of a reply whose tags pass `keep`.
fn read(reply: &DescribeInstancesOutput, keep: impl Fn(&Tags) -> bool) -> impl Iterator<Item = Instance> {
    let instances = reply.reservations().iter().flat_map(|group| group.instances());
    let tagged = instances.map(|instance| (instance, tags::from_ec2(instance.tags())));
    tagged.filter(move |(_, tags)| keep(tags)).filter_map(|(instance, tags)| convert(instance, &tags))
}

/// Only the id is insisted on: an instance that is left out would be taken for gone.
fn convert(instance: &ec2::Instance, tags: &Tags) -> Option<Instance> {
    let text = |text: Option<&str>| text.unwrap_or_default().to_owned();
    let placement = instance.placement();
    let capacity_type = capacity_type(instance);
    let interface_types = instance.network_interfaces().iter().filter_map(|interface| interface.interface_type());
    let reason = instance.state_reason().and_then(|reason| reason.message()).or(instance.state_transition_reason());
    Some(Instance {
        id: instance.instance_id.clone()?,
        instance_type: text(instance.instance_type().map(|kind| kind.as_str())),
        zone: text(placement.and_then(|placement| placement.availability_zone())),
        subnet: text(instance.subnet_id()),
        image: text(instance.image_id()),
        capacity_type,
        reservation: instance.capacity_reservation_id.clone().filter(|_| capacity_type == CapacityType::Reserved),
        state: match instance.state().and_then(|state| state.name()) {
            Some(InstanceStateName::Running) => InstanceState::Running,
            Some(InstanceStateName::Stopping) => InstanceState::Stopping,
            Some(InstanceStateName::Stopped) => InstanceState::Stopped,
            Some(InstanceStateName::ShuttingDown) => InstanceState::ShuttingDown,
            Some(InstanceStateName::Terminated) => InstanceState::Terminated,
            _ => InstanceState::Pending,
        },
        state_reason: reason.filter(|reason| !reason.is_empty()).map(str::to_owned),
        launched_at: instance.launch_time().and_then(timestamp).unwrap_or_else(jiff::Timestamp::now),
        launch_token: tags.get(LAUNCH_TOKEN_TAG).cloned(),
        missing_tags: tags::missing(tags),
        security_groups: instance.security_groups().iter().filter_map(|group| group.group_id.clone()).collect(),
        placement_group: placement.and_then(|placement| placement.group_id.clone()).filter(|id| !id.is_empty()),
        partition: Some(count(placement.and_then(|placement| placement.partition_number()))).filter(|n| *n > 0),
        has_efa: interface_types.into_iter().any(|kind| kind.starts_with("efa")),
    })
}

/// An instance that merely happened into an open reservation is on-demand.
fn capacity_type(instance: &ec2::Instance) -> CapacityType {
    let preference = instance.capacity_reservation_specification().and_then(|s| s.capacity_reservation_preference());
    let on_purpose = preference == Some(&ec2::CapacityReservationPreference::CapacityReservationsOnly);
    match instance.instance_lifecycle() {
        Some(InstanceLifecycleType::Spot) => CapacityType::Spot,
        _ if instance.spot_instance_request_id.is_some() => CapacityType::Spot,
        Some(InstanceLifecycleType::CapacityBlock) => CapacityType::Reserved,
        _ if on_purpose && instance.capacity_reservation_id.is_some() => CapacityType::Reserved,
        _ => CapacityType::OnDemand,
    }
}
