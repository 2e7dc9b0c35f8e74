//! Checking a launch without making one.

use aws_sdk_ec2::types::{self as ec2, ResourceType};
use tenon_cloud::{CloudError, CloudResult, LaunchRequest, LaunchSpec};

use crate::{Aws, call::Expected, interfaces, tags, user_data};

/// How EC2 says that a dry run would have succeeded.
const DRY_RUN_PASSED: &str = "DryRunOperation";

impl Aws {
    pub(crate) async fn dry_run(&self, spec: &LaunchSpec) -> CloudResult<()> {
        tags::check(&spec.class.spec.tags)?;
        let cluster = self.cluster(spec.class.spec.family()).await?;
        spec.candidates.iter().try_for_each(|candidate| user_data::render(&cluster, spec, candidate).map(drop))?;
        if let Some(name) = spec.class.spec.instance_profile.as_ref().filter(|_| !self.settings.isolated_vpc)
            && let Ok(None) = self.profile(name).await
        {
            let message = format!("there is no instance profile named {name}");
            return Err(CloudError::invalid("GetInstanceProfile", "InstanceProfileNotFound", message));
        }
        if self.settings.disable_dry_run {
            return Ok(());
        }
        let refused =
            |reason| move |e: CloudError| if e.reason == "Unauthorized" { CloudError { reason, ..e } } else { e };
        let request =
            self.prepare_fleet(spec, "dry-run", 1).await.map_err(refused("CreateLaunchTemplateAuthCheckFailed"))?;
        let fleet = self.ec2.call("CreateFleet", self.fleet(&request).dry_run(true).send()).await;
        let checked = match fleet.or_code(DRY_RUN_PASSED) {
            Ok(()) => self.dry_run_instance(spec, &request).await.map_err(refused("RunInstancesAuthCheckFailed")),
            Err(error) => Err(refused("CreateFleetAuthCheckFailed")(error)),
        };
        checked.inspect_err(|error| self.note(&request, error, None))
    }

    /// A fleet's dry run does not check what the fleet would go on to do, such as passing the role.
    async fn dry_run_instance(&self, spec: &LaunchSpec, request: &LaunchRequest) -> CloudResult<()> {
        let Some((template, choice, zone)) = request.offerings().next() else { return Ok(()) };
        let Some(candidate) = spec.candidates.iter().find(|it| it.facts.name == choice.instance_type) else {
            return Ok(());
        };
        // A fleet gives its subnet to every interface of the template. Here each must be given it by name.
        let all = interfaces::of(&spec.class.spec, spec.efa, &candidate.facts.network);
        let in_subnet = all.iter().map(|interface| {
            let (card, kind) = interface.card_and_type(&all);
            ec2::InstanceNetworkInterfaceSpecification::builder()
                .set_network_card_index(card)
                .device_index(interface.device)
                .set_interface_type(kind)
                .set_subnet_id(request.subnets.get(zone).cloned())
                .build()
        });
        let template =
            ec2::LaunchTemplateSpecification::builder().launch_template_name(&template.name).version("$Latest");
        let resources = [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface];
        let tagged = resources.map(|resource| tags::specification(resource, &request.tags));
        let run = (self.ec2.client.run_instances().dry_run(true).min_count(1).max_count(1))
            .launch_template(template.build())
            .instance_type(choice.instance_type.as_str().into())
            .set_network_interfaces(Some(in_subnet.collect()))
            .set_tag_specifications(Some(tagged.into()));
        self.ec2.call("RunInstances", run.send()).await.or_code(DRY_RUN_PASSED)
    }
}
