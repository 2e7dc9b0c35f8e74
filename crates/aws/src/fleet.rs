//! Preparing and sending instant fleets.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::{
    operation::create_fleet::{CreateFleetOutput, builders::CreateFleetFluentBuilder},
    types::{self as ec2, DefaultTargetCapacityType, ResourceType},
};
use jiff::Timestamp;
use tenon_api::keys;
use tenon_cloud::{
    Choice, CloudError, CloudResult, ErrorKind, Instance, InstanceState, LAUNCH_TOKEN_TAG, LaunchFailure,
    LaunchOutcome, LaunchRequest, LaunchSpec, Market, TemplateChoices,
};

use crate::{Aws, tags};

const ACTION: &str = "CreateFleet";

impl Aws {
    pub(crate) async fn prepare_fleet(&self, spec: &LaunchSpec, token: &str, count: u32) -> CloudResult<LaunchRequest> {
        let cluster = self.cluster(spec.class.spec.family()).await?;
        let mut tags = tags::of_class(&cluster.name, &spec.class);
        tags.insert(keys::NODE_POOL.to_owned(), spec.node_pool.clone());
        let subnets = self.pick_subnets(spec, count);
        let mut templates: Vec<TemplateChoices> = Vec::new();
        for (rank, candidate) in (0..).zip(&spec.candidates) {
            let zones = candidate.zones.iter().filter(|zone| subnets.contains_key(*zone)).cloned().collect();
            let choice = Choice { instance_type: candidate.facts.name.clone(), zones, rank };
            if choice.zones.is_empty() {
                continue;
            }
            let template = self.template(&cluster, spec, candidate, &tags)?;
            let name = template.name();
            if let Some(shared) = templates.iter_mut().find(|known| known.name == name) {
                shared.choices.push(choice);
            } else {
                self.ensure_template(&name, &template).await?;
                let (image, efa) = (candidate.image.clone(), template.has_efa());
                templates.push(TemplateChoices { name, image, efa, choices: vec![choice] });
            }
        }
        if templates.is_empty() {
            return Err(CloudError::invalid(ACTION, "LaunchFailed", "the node class has no subnet or image yet"));
        }
        tags.insert(LAUNCH_TOKEN_TAG.to_owned(), token.to_owned());
        let (token, market, context) = (token.to_owned(), spec.market.clone(), spec.context.clone());
        Ok(LaunchRequest {
            token,
            count,
            market,
            tags,
            subnets,
            templates,
            placement_group: spec.placement_group.clone(),
            context,
        })
    }

    /// In each zone, the subnet with the most free addresses. What the pods may take is deducted until the next look.
    fn pick_subnets(&self, spec: &LaunchSpec, count: u32) -> BTreeMap<String, String> {
        let zones: BTreeSet<_> = spec.candidates.iter().flat_map(|candidate| &candidate.zones).collect();
        let pods = spec.candidates.first().map_or(0, |candidate| candidate.max_pods).saturating_mul(count.into());
        let mut free = self.free_addresses.lock();
        let pick = |zone: &String| {
            let subnets = spec.class.status.iter().flat_map(|status| &status.subnets).filter(|s| s.zone == *zone);
            let subnet = subnets.rev().max_by_key(|subnet| free.get(&subnet.id).copied().unwrap_or(0))?;
            free.entry(subnet.id.clone()).and_modify(|free| *free = free.saturating_sub(pods));
            Some((zone.clone(), subnet.id.clone()))
        };
        zones.into_iter().filter_map(pick).collect()
    }

    pub(crate) async fn send_fleet(&self, request: &LaunchRequest) -> CloudResult<LaunchOutcome> {
        let sent = self.ec2.call(ACTION, self.fleet(request).client_token(&request.token).send()).await;
        let outcome = match sent {
            Ok(reply) => outcome(request, &reply, Timestamp::now()),
            Err(error) if error.is_shortage() => {
                LaunchOutcome { instances: Vec::new(), failures: failures(request, None, &error).collect() }
            }
            Err(error) => {
                self.note(request, &error, None);
                return Err(error);
            }
        };
        outcome.failures.iter().for_each(|failure| self.note(request, &failure.error, Some(&failure.zone)));
        Ok(outcome)
    }

    /// Corrects what a failure has shown to be out of date.
    pub(crate) fn note(&self, request: &LaunchRequest, error: &CloudError, zone: Option<&str>) {
        match (error.kind, zone.and_then(|zone| request.subnets.get(zone))) {
            (ErrorKind::NotFound, _) => {
                self.templates.lock().retain(|name, _| request.template_names().all(|n| n != name))
            }
            (ErrorKind::Addresses, Some(subnet)) => drop(self.free_addresses.lock().insert(subnet.clone(), i64::MIN)),
            _ => {}
        }
    }

    pub(crate) fn fleet(&self, request: &LaunchRequest) -> CreateFleetFluentBuilder {
        let resources = [ResourceType::Instance, ResourceType::Volume, ResourceType::Fleet];
        let fleet = (self.ec2.client.create_fleet().r#type(ec2::FleetType::Instant))
            .set_launch_template_configs(Some(request.templates.iter().map(|t| template_config(request, t)).collect()))
            .set_tag_specifications(Some(resources.map(|resource| tags::specification(resource, &request.tags)).into()))
            .set_context(request.context.clone());
        let spot = |strategy| ec2::SpotOptionsRequest::builder().allocation_strategy(strategy).build();
        let (capacity_type, fleet) = match request.market {
            // By our order rather than EC2's prices, which know nothing of overlays or of the plan.
            Market::OnDemand | Market::Reservation(_) => {
                let options = ec2::OnDemandOptionsRequest::builder();
                let options = options.allocation_strategy(ec2::FleetOnDemandAllocationStrategy::Prioritized);
                (DefaultTargetCapacityType::OnDemand, fleet.on_demand_options(options.build()))
            }
            Market::Spot => (
                DefaultTargetCapacityType::Spot,
                fleet.spot_options(spot(ec2::SpotAllocationStrategy::PriceCapacityOptimized)),
            ),
            Market::SpotByPriority => {
                let strategy = ec2::SpotAllocationStrategy::CapacityOptimizedPrioritized;
                (DefaultTargetCapacityType::Spot, fleet.spot_options(spot(strategy)))
            }
            Market::CapacityBlock(_) => (DefaultTargetCapacityType::CapacityBlock, fleet),
            Market::InterruptibleReservation(_) => {
                let options = ec2::ReservedCapacityOptionsRequest::builder();
                let options = options.reservation_types(ec2::FleetReservationType::InterruptibleCapacityReservation);
                (DefaultTargetCapacityType::ReservedCapacity, fleet.reserved_capacity_options(options.build()))
            }
        };
        let target = ec2::TargetCapacitySpecificationRequest::builder().default_target_capacity_type(capacity_type);
        fleet.target_capacity_specification(target.set_total_target_capacity(request.count.try_into().ok()).build())
    }
}

fn template_config(request: &LaunchRequest, template: &TemplateChoices) -> ec2::FleetLaunchTemplateConfigRequest {
    let named = ec2::FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(&template.name);
    let overrides = template.choices.iter().flat_map(|choice| {
        choice.zones.iter().map(|zone| {
            ec2::FleetLaunchTemplateOverridesRequest::builder()
                .instance_type(choice.instance_type.as_str().into())
                .set_subnet_id(request.subnets.get(zone).cloned())
                .priority(choice.rank.into())
                .build()
        })
    });
    let config = ec2::FleetLaunchTemplateConfigRequest::builder()
        .launch_template_specification(named.version("$Latest").build());
    config.set_overrides(Some(overrides.collect())).build()
}

type Pool<'a> = (&'a TemplateChoices, &'a Choice, &'a String);

/// The pools that an entry of a reply can be about. EC2 echoes the override, though not always all of it.
fn pools_meant<'a>(
    request: &'a LaunchRequest,
    echo: Option<&'a ec2::LaunchTemplateAndOverridesResponse>,
) -> impl Iterator<Item = Pool<'a>> {
    let echo = echo.and_then(|echo| echo.overrides());
    request.offerings().filter(move |(_, choice, zone)| {
        echo.is_none_or(|echo| {
            echo.instance_type().is_none_or(|kind| kind.as_str() == choice.instance_type)
                && echo.subnet_id.as_ref().is_none_or(|subnet| request.subnets.get(*zone) == Some(subnet))
                && echo.availability_zone().is_none_or(|named| named == *zone)
        })
    })
}

fn failures<'a>(
    request: &'a LaunchRequest,
    echo: Option<&'a ec2::LaunchTemplateAndOverridesResponse>,
    error: &'a CloudError,
) -> impl Iterator<Item = LaunchFailure> {
    pools_meant(request, echo).map(|(_, choice, zone)| LaunchFailure {
        instance_type: choice.instance_type.clone(),
        zone: zone.clone(),
        error: error.clone(),
    })
}

fn outcome(request: &LaunchRequest, reply: &CreateFleetOutput, now: Timestamp) -> LaunchOutcome {
    let mut outcome = LaunchOutcome::default();
    for failed in reply.errors() {
        let (code, message) = (failed.error_code().unwrap_or_default(), failed.error_message().unwrap_or_default());
        let error = CloudError::from_code(ACTION, code, message);
        outcome.failures.extend(failures(request, failed.launch_template_and_overrides(), &error));
    }
    for group in reply.instances() {
        let is_its_type =
            |(_, choice, _): &Pool| group.instance_type().is_none_or(|t| t.as_str() == choice.instance_type);
        let mut meant = pools_meant(request, group.launch_template_and_overrides()).filter(is_its_type);
        let Some((template, choice, zone)) = meant.next().or_else(|| request.offerings().find(is_its_type)) else {
            continue;
        };
        outcome.instances.extend(group.instance_ids().iter().map(|id| Instance {
            id: id.clone(),
            instance_type: choice.instance_type.clone(),
            zone: zone.clone(),
            subnet: request.subnets.get(zone).cloned().unwrap_or_default(),
            image: template.image.clone(),
            capacity_type: request.market.capacity_type(),
            reservation: request.market.reservation().map(str::to_owned),
            state: InstanceState::Pending,
            state_reason: None,
            launched_at: now,
            launch_token: Some(request.token.clone()),
            missing_tags: tags::missing(&request.tags),
            security_groups: Vec::new(),
            placement_group: request.placement_group.clone(),
            partition: None,
            has_efa: template.efa,
        }));
    }
    if outcome == LaunchOutcome::default() {
        // Without a failure to remember, the same offerings would be tried again at once.
        let error = CloudError::from_code(ACTION, "UnfulfillableCapacity", "the reply has no instance and no error");
        outcome.failures.extend(failures(request, None, &error));
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> LaunchRequest {
        let recorded = r#"{
            "token": "t", "count": 3, "market": "spot", "tags": {}, "subnets": {"a": "subnet-a", "b": "subnet-b"},
            "templates": [{"name": "n", "image": "ami-1", "choices": [
                {"type": "g5.xlarge", "zones": ["a", "b"], "rank": 0}, {"type": "g6.xlarge", "zones": ["a"], "rank": 1}
            ]}]
        }"#;
        serde_json::from_str(recorded).unwrap()
    }

    fn echo(instance_type: &str, subnet: &str) -> ec2::LaunchTemplateAndOverridesResponse {
        let overrides =
            ec2::FleetLaunchTemplateOverrides::builder().instance_type(instance_type.into()).subnet_id(subnet);
        ec2::LaunchTemplateAndOverridesResponse::builder().overrides(overrides.build()).build()
    }

    #[test]
    fn a_partly_filled_reply_gives_its_instances_and_its_classed_errors() {
        let launched = ec2::CreateFleetInstance::builder().instance_ids("i-1").instance_ids("i-2");
        let failed = ec2::CreateFleetError::builder().error_code("VcpuLimitExceeded");
        let reply = CreateFleetOutput::builder()
            .instances(launched.launch_template_and_overrides(echo("g5.xlarge", "subnet-b")).build())
            .errors(failed.launch_template_and_overrides(echo("g6.xlarge", "subnet-a")).build());
        let outcome = outcome(&request(), &reply.build(), Timestamp::UNIX_EPOCH);
        let ids: Vec<_> = outcome.instances.iter().map(Instance::provider_id).collect();
        assert_eq!(ids, ["aws:///b/i-1", "aws:///b/i-2"]);
        let failures: Vec<_> = outcome.failures.iter().map(|f| (&*f.instance_type, &*f.zone, f.error.kind)).collect();
        assert_eq!(failures, [("g6.xlarge", "a", ErrorKind::Quota)]);
    }

    #[test]
    fn an_error_that_names_no_override_is_about_them_all() {
        let failed = ec2::CreateFleetError::builder().error_code("UnfulfillableCapacity").build();
        let outcome = outcome(&request(), &CreateFleetOutput::builder().errors(failed).build(), Timestamp::UNIX_EPOCH);
        assert_eq!((outcome.failures.len(), outcome.fault()), (3, None));
    }

    #[test]
    fn an_empty_reply_counts_as_sold_out() {
        let outcome = outcome(&request(), &CreateFleetOutput::builder().build(), Timestamp::UNIX_EPOCH);
        assert_eq!((outcome.failures.len(), outcome.fault()), (3, None));
    }
}
