//! Launch templates. Each is named after its content, so it never changes and making it twice does no harm.

use std::{collections::BTreeSet, time::Duration};

use aws_sdk_ec2::types::{self as ec2, RequestLaunchTemplateData, ResourceType};
use base64::prelude::*;
use jiff::Timestamp;
use serde::Serialize;
use tenon_api::ec2nodeclass::{BlockDeviceMapping, EC2NodeClassSpec, HttpTokens, Toggle};
use tenon_catalog::capacity;
use tenon_cloud::{Candidate, CloudResult, LaunchSpec, Market, digest};
use tenon_model::Quantity;
use tokio::time::Instant;

use crate::{
    Aws,
    call::{Expected, timestamp},
    cluster::Cluster,
    interfaces::{self, Interface, Kind},
    tags::{self, Tags},
    user_data,
};

/// Covers the time from a template's use until the launch is recorded.
const GRACE: Duration = Duration::from_secs(60);

/// All that a launch template's content depends on.
#[derive(Serialize)]
pub(crate) struct Template<'a> {
    class: &'a EC2NodeClassSpec,
    tags: &'a Tags,
    image: &'a str,
    user_data: String,
    profile: Option<&'a str>,
    groups: Vec<String>,
    interfaces: Vec<Interface>,
    market: &'a Market,
    dedicated: bool,
    enclaves: bool,
    placement_group: Option<&'a str>,
    partition: Option<u32>,
    ipv6: bool,
    avoid_open_reservations: bool,
    /// The isolated regions refuse the metadata service's IPv6 setting, even when it is off.
    isolated_region: bool,
}

pub(crate) struct ListedTemplate {
    pub(crate) name: String,
    pub(crate) tags: Tags,
    created: Option<Timestamp>,
}

impl Aws {
    pub(crate) fn template<'a>(
        &self,
        cluster: &Cluster,
        spec: &'a LaunchSpec,
        candidate: &'a Candidate,
        tags: &'a Tags,
    ) -> CloudResult<Template<'a>> {
        let status = spec.class.status.as_ref();
        let in_block = matches!(spec.market, Market::CapacityBlock(_));
        Ok(Template {
            class: &spec.class.spec,
            tags,
            image: &candidate.image,
            user_data: user_data::render(cluster, spec, candidate)?,
            profile: status.and_then(|status| status.instance_profile.as_deref()),
            groups: status.iter().flat_map(|status| &status.security_groups).map(|group| group.id.clone()).collect(),
            interfaces: interfaces::of(&spec.class.spec, spec.efa, &candidate.facts.network),
            market: &spec.market,
            dedicated: spec.dedicated,
            enclaves: spec.enclaves,
            placement_group: spec.placement_group.as_deref().filter(|_| !in_block),
            partition: spec.partition.filter(|_| !in_block),
            ipv6: cluster.is_ipv6(),
            avoid_open_reservations: self.settings.reserved_capacity,
            isolated_region: self.region.contains("-iso"),
        })
    }

    pub(crate) async fn ensure_template(&self, name: &str, template: &Template<'_>) -> CloudResult<()> {
        if !self.templates.lock().contains_key(name) {
            let request = (self.ec2.client.create_launch_template())
                .launch_template_name(name)
                .launch_template_data(template.data())
                .tag_specifications(tags::specification(ResourceType::LaunchTemplate, template.tags));
            let created = self.ec2.call("CreateLaunchTemplate", request.send()).await;
            created.or_code("InvalidLaunchTemplateName.AlreadyExistsException")?;
        }
        self.templates.lock().insert(name.to_owned(), Instant::now());
        Ok(())
    }

    pub(crate) async fn delete_idle_templates(&self, keep: &BTreeSet<String>) -> CloudResult<usize> {
        let mut deleted = 0;
        for template in self.own_templates().await? {
            let is_new = template.created.is_some_and(|at| at > Timestamp::now() - GRACE);
            let in_use = self.templates.lock().get(&template.name).is_some_and(|used| used.elapsed() < GRACE);
            if !is_new && !in_use && !keep.contains(&template.name) {
                self.delete_template(&template.name).await?;
                deleted += 1;
            }
        }
        Ok(deleted)
    }

    pub(crate) async fn own_templates(&self) -> CloudResult<Vec<ListedTemplate>> {
        let cluster = &self.settings.cluster_name;
        let request =
            self.ec2.client.describe_launch_templates().filters(tags::cluster_filter(cluster)).max_results(200);
        let listed = self
            .ec2
            .list("DescribeLaunchTemplates", request.into_paginator().send(), |page| page.launch_templates)
            .await?;
        let convert = |template: ec2::LaunchTemplate| {
            let (tags, created) = (tags::from_ec2(template.tags()), template.create_time().and_then(timestamp));
            Some(ListedTemplate { name: template.launch_template_name?, tags, created })
        };
        Ok(listed.into_iter().filter_map(convert).filter(|template| tags::is_owned(cluster, &template.tags)).collect())
    }

    pub(crate) async fn delete_template(&self, name: &str) -> CloudResult<()> {
        self.templates.lock().remove(name);
        let request = self.ec2.client.delete_launch_template().launch_template_name(name);
        self.ec2.call("DeleteLaunchTemplate", request.send()).await.found().map(drop)
    }
}

impl Template<'_> {
    /// Another release may make other content of the same inputs.
    pub(crate) fn name(&self) -> String {
        format!("tenon.sh/{}", digest(&(env!("CARGO_PKG_VERSION"), self)))
    }

    pub(crate) fn has_efa(&self) -> bool {
        self.interfaces.iter().any(|interface| interface.kind != Kind::Plain)
    }

    fn data(&self) -> RequestLaunchTemplateData {
        let profile = ec2::LaunchTemplateIamInstanceProfileSpecificationRequest::builder();
        let monitoring = ec2::LaunchTemplatesMonitoringRequest::builder();
        let enclaves = ec2::LaunchTemplateEnclaveOptionsRequest::builder();
        let nested = self.class.cpu_options.and_then(|cpu| cpu.nested_virtualization);
        let cpu = |on| ec2::LaunchTemplateCpuOptionsRequest::builder().nested_virtualization(word(on).into()).build();
        RequestLaunchTemplateData::builder()
            .image_id(self.image)
            .set_user_data((!self.user_data.is_empty()).then(|| BASE64_STANDARD.encode(&self.user_data)))
            .set_iam_instance_profile(self.profile.map(|name| profile.name(name).build()))
            .set_block_device_mappings(Some(capacity::volumes(self.class).iter().map(volume).collect()))
            .set_network_interfaces(Some(self.interfaces.iter().map(|interface| self.interface(*interface)).collect()))
            .monitoring(monitoring.enabled(self.class.detailed_monitoring.unwrap_or_default()).build())
            .metadata_options(self.metadata())
            .set_cpu_options(nested.map(cpu))
            .set_enclave_options(self.enclaves.then(|| enclaves.enabled(true).build()))
            .placement(self.placement())
            .set_capacity_reservation_specification(self.reservation())
            .set_instance_market_options(self.market_options())
            .set_tag_specifications(Some(self.tag_specifications()))
            .build()
    }

    fn interface(&self, interface: Interface) -> ec2::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest {
        let (card, kind) = interface.card_and_type(&self.interfaces);
        let built = ec2::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder()
            .set_network_card_index(card)
            .device_index(interface.device)
            .set_interface_type(kind)
            .set_groups(Some(self.groups.clone()));
        if interface.kind == Kind::EfaOnly {
            return built.build();
        }
        let is_primary = interface.is_primary();
        let prefixes = self.class.ip_prefix_count.filter(|count| *count > 0);
        let tracking = self.class.connection_tracking.map(|timeouts| {
            ec2::ConnectionTrackingSpecificationRequest::builder()
                .set_tcp_established_timeout(timeouts.tcp_established_timeout)
                .set_udp_stream_timeout(timeouts.udp_stream_timeout)
                .set_udp_timeout(timeouts.udp_timeout)
                .build()
        });
        built
            .set_associate_public_ip_address(self.class.associate_public_ip_address.filter(|_| is_primary))
            .set_connection_tracking_specification(tracking)
            .set_ipv4_prefix_count(prefixes.filter(|_| !self.ipv6))
            .set_ipv6_prefix_count(prefixes.filter(|_| self.ipv6))
            .set_ipv6_address_count(self.ipv6.then_some(1))
            .set_primary_ipv6((self.ipv6 && is_primary).then_some(true))
            .build()
    }

    fn metadata(&self) -> ec2::LaunchTemplateInstanceMetadataOptionsRequest {
        let options = self.class.metadata_options;
        let tokens = match options.http_tokens {
            HttpTokens::Required => ec2::LaunchTemplateHttpTokensState::Required,
            HttpTokens::Optional => ec2::LaunchTemplateHttpTokensState::Optional,
        };
        ec2::LaunchTemplateInstanceMetadataOptionsRequest::builder()
            .http_endpoint(word(options.http_endpoint).into())
            .set_http_protocol_ipv6((!self.isolated_region).then(|| word(options.http_protocol_ipv6).into()))
            .http_put_response_hop_limit(narrow(options.http_put_response_hop_limit))
            .http_tokens(tokens)
            // Our tag keys have slashes, which EC2 refuses where tags are served as metadata.
            .instance_metadata_tags(ec2::LaunchTemplateInstanceMetadataTagsState::Disabled)
            .build()
    }

    fn placement(&self) -> ec2::LaunchTemplatePlacementRequest {
        ec2::LaunchTemplatePlacementRequest::builder()
            .tenancy(if self.dedicated { ec2::Tenancy::Dedicated } else { ec2::Tenancy::Default })
            .set_group_id(self.placement_group.map(str::to_owned))
            .set_partition_number(self.partition.map(|partition| narrow(partition.into())))
            .build()
    }

    fn reservation(&self) -> Option<ec2::LaunchTemplateCapacityReservationSpecificationRequest> {
        use ec2::CapacityReservationPreference as Preference;
        let built = ec2::LaunchTemplateCapacityReservationSpecificationRequest::builder();
        let Some(id) = self.market.reservation() else {
            return self
                .avoid_open_reservations
                .then(|| built.capacity_reservation_preference(Preference::None).build());
        };
        let target = ec2::CapacityReservationTarget::builder().capacity_reservation_id(id).build();
        Some(
            built
                .capacity_reservation_preference(Preference::CapacityReservationsOnly)
                .capacity_reservation_target(target)
                .build(),
        )
    }

    fn market_options(&self) -> Option<ec2::LaunchTemplateInstanceMarketOptionsRequest> {
        let market = match self.market {
            Market::CapacityBlock(_) => ec2::MarketType::CapacityBlock,
            Market::InterruptibleReservation(_) => ec2::MarketType::InterruptibleCapacityReservation,
            _ => return None,
        };
        Some(ec2::LaunchTemplateInstanceMarketOptionsRequest::builder().market_type(market).build())
    }

    /// For the resources that a fleet cannot tag itself.
    fn tag_specifications(&self) -> Vec<ec2::LaunchTemplateTagSpecificationRequest> {
        let spot =
            matches!(self.market, Market::Spot | Market::SpotByPriority).then_some(ResourceType::SpotInstancesRequest);
        let tagged = |resource| {
            let built = ec2::LaunchTemplateTagSpecificationRequest::builder().resource_type(resource);
            built.set_tags(Some(tags::to_ec2(self.tags))).build()
        };
        [ResourceType::NetworkInterface].into_iter().chain(spot).map(tagged).collect()
    }
}

fn volume(mapping: &BlockDeviceMapping) -> ec2::LaunchTemplateBlockDeviceMappingRequest {
    let ebs = mapping.ebs.as_ref().map(|ebs| {
        let bytes = ebs.volume_size.as_ref().and_then(|size| size.parse::<Quantity>().ok()).map(Quantity::units);
        ec2::LaunchTemplateEbsBlockDeviceRequest::builder()
            .set_delete_on_termination(ebs.delete_on_termination)
            .set_encrypted(ebs.encrypted)
            .set_iops(ebs.iops.map(narrow))
            .set_throughput(ebs.throughput.map(narrow))
            .set_kms_key_id(ebs.kms_key_id.clone())
            .set_snapshot_id(ebs.snapshot_id.clone())
            .set_volume_size(bytes.map(|bytes| narrow(bytes.saturating_add((1 << 30) - 1) >> 30)))
            .set_volume_type(ebs.volume_type.as_deref().map(Into::into))
            .set_volume_initialization_rate(ebs.volume_initialization_rate)
            .build()
    });
    ec2::LaunchTemplateBlockDeviceMappingRequest::builder()
        .set_device_name(mapping.device_name.clone())
        .set_ebs(ebs)
        .build()
}

fn word(toggle: Toggle) -> &'static str {
    match toggle {
        Toggle::Enabled => "enabled",
        Toggle::Disabled => "disabled",
    }
}

/// A figure out of range stays out of EC2's range, for EC2 to refuse by name.
fn narrow(figure: i64) -> i32 {
    i32::try_from(figure).unwrap_or(i32::MAX)
}
