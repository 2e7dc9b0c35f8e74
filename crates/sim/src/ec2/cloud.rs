//! The region, as the `Cloud` that the controller calls. Every class selects the same subnets and security group.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use serde_json::{from_value, json};
use tenon_api::{
    EC2NodeClass,
    ec2nodeclass::{Ami, PlacementGroupSelector, SecurityGroup, Subnet},
    keys,
};
use tenon_catalog::{InstanceFacts, PlacementGroup, PlacementStrategy, ZonalPrices};
use tenon_cloud::{
    Check, Choice, Classes, CloudError, CloudResult, FoundReservation, FoundSubnet, Health, Instance, Instances,
    Interruptions, KubernetesVersion, LAUNCH_TOKEN_TAG, LaunchOutcome, LaunchRequest, LaunchSpec, Message, Offers,
    TemplateChoices, digest,
};
use tenon_metrics::Metrics;
use tenon_model::{CapacityType, Price};

use super::{HARDWARE, Machine, REGION, Reservation, Template, ZONES, price, zone_id};
use crate::{
    How,
    fault::{AWS, Call},
    link::{Failure, Link},
    world::{Task, World, hours, seconds},
};

const LATENCY: Duration = Duration::from_millis(50);
const FLEET_LATENCY: Duration = Duration::from_millis(750);
/// EC2 denies knowing a new instance for this long, and forgets an ended one after this long.
const UNSEEN_FOR: Duration = seconds(2);
const REMEMBERED_FOR: Duration = hours(1);
const LONG_POLL: Duration = seconds(20);
const REDELIVERY: Duration = seconds(20);

impl Link {
    async fn aws<T>(
        &self,
        verb: &'static str,
        name: &str,
        act: impl FnOnce(&mut World) -> CloudResult<T>,
    ) -> CloudResult<T> {
        let latency = if verb == "launch" { FLEET_LATENCY } else { LATENCY };
        match self.call(Call { verb, collection: AWS, name, body: "" }, latency, act).await {
            Ok(reply) => reply,
            Err(Failure::Refused(_, code)) => Err(CloudError::from_code(verb, &code, "the call was refused")),
            Err(Failure::Lost) => Err(CloudError::unreachable(verb, "the connection was reset")),
        }
    }
}

impl World {
    fn can_see(&self, machine: &Machine) -> bool {
        self.now >= machine.instance.launched_at + UNSEEN_FOR
            && machine.ended_at.is_none_or(|at| self.now < at + REMEMBERED_FOR)
    }

    fn describe(&self, id: &str) -> Option<&Machine> {
        self.ec2.machines.get(id).filter(|machine| self.can_see(machine))
    }

    fn find(&self, id: &str) -> CloudResult<&Machine> {
        self.describe(id).ok_or_else(|| CloudError::from_code("DescribeInstances", "InvalidInstanceID.NotFound", id))
    }

    fn on_sale(&self) -> impl Iterator<Item = &Arc<InstanceFacts>> {
        HARDWARE.types.values().filter(|facts| self.ec2.sells(facts))
    }
}

fn health(machine: &Machine) -> Health {
    let status = if machine.impaired_since.is_some() { "impaired" } else { "ok" };
    Health {
        instance: machine.instance.id.clone(),
        instance_check: Check { status: status.to_owned(), failing_since: machine.impaired_since },
        system_check: Check { status: "ok".to_owned(), failing_since: None },
        events: machine.maintenance.clone(),
    }
}

#[async_trait]
impl Instances for Link {
    fn report_to(&self, _: &Arc<Metrics>) {}

    async fn prepare(&self, spec: &LaunchSpec, token: &str, count: u32) -> CloudResult<LaunchRequest> {
        let mut templates: BTreeMap<&str, TemplateChoices> = BTreeMap::new();
        for (rank, candidate) in (0..).zip(&spec.candidates) {
            let template = templates.entry(&candidate.image).or_insert_with(|| TemplateChoices {
                name: format!("tenon/{:x}", digest(&(&spec.labels, &spec.taints, &spec.class.spec, &candidate.image))),
                image: candidate.image.clone(),
                efa: spec.efa,
                choices: Vec::new(),
            });
            template.choices.push(Choice {
                instance_type: candidate.facts.name.clone(),
                zones: candidate.zones.clone(),
                rank,
            });
        }
        let subnets = spec.class.status.iter().flat_map(|status| &status.subnets);
        let request = LaunchRequest {
            token: token.to_owned(),
            count,
            market: spec.market.clone(),
            tags: [(keys::NODE_POOL, &*spec.node_pool), (LAUNCH_TOKEN_TAG, token)]
                .map(|(k, v)| (k.into(), v.into()))
                .into(),
            subnets: subnets.map(|subnet| (subnet.zone.clone(), subnet.id.clone())).collect(),
            templates: templates.into_values().collect(),
            placement_group: spec.placement_group.clone(),
            context: spec.context.clone(),
        };
        let template =
            Template { class: Arc::clone(&spec.class), labels: spec.labels.clone(), taints: spec.taints.clone() };
        let template = Arc::new(template);
        let create = |world: &mut World| {
            world.ec2.templates.extend(request.template_names().map(|name| (name.to_owned(), Arc::clone(&template))));
            Ok(request)
        };
        self.aws("prepare", &spec.node_pool, create).await
    }

    async fn launch(&self, request: &LaunchRequest) -> CloudResult<LaunchOutcome> {
        let pool = request.tags.get(keys::NODE_POOL).map_or("", String::as_str);
        self.aws("launch", pool, |world| world.create_fleet(request)).await
    }

    async fn launched_with(&self, token: &str) -> CloudResult<Vec<Instance>> {
        let find = |world: &mut World| {
            let launched = world.ec2.fleets.get(token).into_iter().flat_map(|fleet| &fleet.instances);
            Ok(launched.filter_map(|it| Some(world.describe(&it.id)?.instance.clone())).collect())
        };
        self.aws("launched_with", token, find).await
    }

    async fn instances(&self) -> CloudResult<Vec<Instance>> {
        let list = |world: &mut World| {
            Ok(world.ec2.live().filter(|it| world.can_see(it)).map(|it| it.instance.clone()).collect())
        };
        self.aws("instances", "", list).await
    }

    async fn instance(&self, id: &str) -> CloudResult<Option<Instance>> {
        self.aws("instance", id, |world| Ok(world.describe(id).map(|machine| machine.instance.clone()))).await
    }

    async fn health(&self, id: &str) -> CloudResult<Option<Health>> {
        self.aws("health", id, |world| Ok(world.describe(id).map(health))).await
    }

    async fn terminate(&self, id: &str) -> CloudResult<()> {
        let terminate = |world: &mut World| {
            let Machine { node, ended_at: None, .. } = world.find(id)?.clone() else { return Ok(()) };
            world.record_change(format!("terminate {id} of {node}"));
            world.index.pods_on(&node).into_iter().for_each(|pod| world.record_removal(pod, How::Terminated));
            world.shut_down(id, "Client.UserInitiatedShutdown");
            Ok(())
        };
        self.aws("terminate", id, terminate).await
    }

    async fn reboot(&self, id: &str) -> CloudResult<()> {
        let reboot = |world: &mut World| {
            let node = world.find(id)?.node.clone();
            world.record_change(format!("reboot {id} of {node}"));
            world.audit_reboot(&node);
            let (now, machine) = (world.now, world.ec2.machine(id));
            machine.reboots.push(now);
            machine.boots_at = now + machine.boot.join_after;
            world.soon(Task::Machine(id.to_owned()));
            Ok(())
        };
        self.aws("reboot", id, reboot).await
    }

    async fn tag(&self, instance: &Instance, _node_claim: &str, _node: &str) -> CloudResult<()> {
        let tag = |world: &mut World| {
            world.find(&instance.id)?;
            world.ec2.machine(&instance.id).instance.missing_tags.clear();
            Ok(())
        };
        self.aws("tag", &instance.id, tag).await
    }

    async fn sweep_templates(&self, _keep: &BTreeSet<String>) -> CloudResult<usize> {
        Ok(0)
    }
}

#[async_trait]
impl Offers for Link {
    fn region(&self) -> &str {
        REGION
    }

    async fn instance_types(&self) -> CloudResult<Vec<InstanceFacts>> {
        self.aws("instance_types", "", |world| Ok(world.on_sale().map(|facts| (**facts).clone()).collect())).await
    }

    async fn offered_zones(&self) -> CloudResult<BTreeMap<String, BTreeSet<String>>> {
        let everywhere = |facts: &Arc<InstanceFacts>| (facts.name.clone(), ZONES.map(String::from).into());
        self.aws("offered_zones", "", |world| Ok(world.on_sale().map(everywhere).collect())).await
    }

    async fn shifted_zones(&self) -> CloudResult<Option<BTreeSet<String>>> {
        Ok(None)
    }

    async fn on_demand_prices(&self) -> CloudResult<BTreeMap<String, Price>> {
        let priced = |facts: &Arc<InstanceFacts>| Some((facts.name.clone(), HARDWARE.on_demand_price(&facts.name)?));
        self.aws("on_demand_prices", "", |world| Ok(world.on_sale().filter_map(priced).collect())).await
    }

    async fn spot_prices(&self) -> CloudResult<ZonalPrices> {
        let priced = |facts: &Arc<InstanceFacts>| {
            HARDWARE.on_demand_price(&facts.name)?;
            let in_zone =
                |zone: &str| (zone.to_owned(), Price::from_dollars(price(&facts.name, zone, CapacityType::Spot)));
            Some((facts.name.clone(), ZONES.map(in_zone).into()))
        };
        self.aws("spot_prices", "", |world| Ok(world.on_sale().filter_map(priced).collect())).await
    }
}

#[async_trait]
impl Classes for Link {
    async fn subnets(&self, _: &EC2NodeClass) -> CloudResult<Vec<FoundSubnet>> {
        let found = |subnet| FoundSubnet { subnet, free_addresses: 60_000 };
        let usual = |zone: &str| Subnet {
            id: format!("subnet-{}", zone_id(zone)),
            zone: zone.to_owned(),
            zone_id: zone_id(zone),
        };
        let list = |world: &mut World| {
            world.ec2.selected.as_ref().map_or_else(|| ZONES.map(usual).into(), |it| it.subnets.clone())
        };
        self.aws("subnets", "", |world| Ok(list(world).into_iter().map(found).collect())).await
    }

    async fn security_groups(&self, _: &EC2NodeClass) -> CloudResult<Vec<SecurityGroup>> {
        let usual = || vec![SecurityGroup { id: "sg-1".into(), name: "nodes".into() }];
        let list =
            |world: &mut World| Ok(world.ec2.selected.as_ref().map_or_else(usual, |it| it.security_groups.clone()));
        self.aws("security_groups", "", list).await
    }

    /// One image for each architecture, with every driver: the one that the class names, or else the latest.
    async fn images(&self, class: &EC2NodeClass, _: KubernetesVersion) -> CloudResult<Vec<Ami>> {
        let named = class.spec.ami_selector_terms.iter().find_map(|term| term.id.clone());
        let image = |release: u32, arch: &str| Ami {
            id: named.clone().unwrap_or_else(|| format!("ami-{arch}{release:012}")),
            name: format!("amazon-eks-node-al2023-{arch}-nvidia-1.34-v{release}"),
            deprecated: false,
            requirements: from_value(json!([{"key": keys::ARCH, "operator": "In", "values": [arch]}]))
                .expect("a requirement"),
        };
        let list = |world: &mut World| match &world.ec2.selected {
            Some(selected) => Ok(selected.amis.clone()),
            None => Ok(["amd64", "arm64"].map(|arch| image(world.ec2.image_release, arch)).into()),
        };
        self.aws("images", "", list).await
    }

    async fn reservations(&self, class: &EC2NodeClass) -> CloudResult<Vec<FoundReservation>> {
        let terms = &class.spec.capacity_reservation_selector_terms;
        let list = |world: &mut World| {
            let is_selected = |it: &&Reservation| {
                terms.iter().any(|term| term.id.as_ref().is_none_or(|id| *id == it.id))
                    && it.ends_at.is_none_or(|end| world.now < end)
            };
            let found = |it: &Reservation| {
                let reservation = json!({
                    "id": it.id, "availabilityZone": it.zone, "instanceType": it.instance_type, "endTime": it.ends_at,
                    "ownerID": "111122223333", "instanceMatchCriteria": "targeted",
                    "reservationType": if it.is_capacity_block { "capacity-block" } else { "default" },
                });
                let reservation = from_value(reservation).expect("a reservation");
                FoundReservation { reservation, free: world.ec2.free_slots(it), dedicated: false, mismatch: None }
            };
            Ok(world.ec2.reservations.iter().filter(is_selected).map(found).collect())
        };
        self.aws("reservations", "", list).await
    }

    async fn placement_group(&self, _: &PlacementGroupSelector) -> CloudResult<Option<PlacementGroup>> {
        Ok(Some(PlacementGroup {
            id: "pg-1".to_owned(),
            strategy: PlacementStrategy::Cluster,
            partitions: 0,
            zone: None,
        }))
    }

    async fn ensure_instance_profile(&self, _: &EC2NodeClass, role: &str) -> CloudResult<String> {
        let recorded = |world: &mut World| world.ec2.selected.as_ref()?.instance_profile.clone();
        self.aws("ensure_instance_profile", role, |world| {
            Ok(recorded(world).unwrap_or_else(|| format!("profile-{role}")))
        })
        .await
    }

    async fn sweep_instance_profiles(&self, _keep: &BTreeSet<String>) -> CloudResult<()> {
        Ok(())
    }

    async fn validate(&self, _: &LaunchSpec) -> CloudResult<()> {
        self.aws("validate", "", |_| Ok(())).await
    }

    async fn release(&self, _: &EC2NodeClass) -> CloudResult<()> {
        self.aws("release", "", |_| Ok(())).await
    }
}

#[async_trait]
impl Interruptions for Link {
    async fn queue(&self) -> CloudResult<Option<&str>> {
        Ok(self.shared.world.lock().ec2.has_queue.then_some("interruptions"))
    }

    async fn receive(&self, _queue: &str) -> CloudResult<Vec<Message>> {
        let (sent, is_empty) = {
            let world = self.shared.world.lock();
            (Arc::clone(&world.ec2.message_sent), world.ec2.queue.values().all(|(_, due)| *due > world.now))
        };
        if is_empty {
            drop(tokio::time::timeout(LONG_POLL, sent.notified()).await);
        }
        let take = |world: &mut World| {
            let now = world.now;
            let due = world.ec2.queue.iter_mut().filter(|(_, (_, due))| *due <= now).take(10);
            let deliver = |(receipt, (body, due)): (&u64, &mut (String, _))| {
                *due = now + REDELIVERY;
                Message { body: body.clone(), receipt: receipt.to_string() }
            };
            Ok(due.map(deliver).collect())
        };
        self.aws("receive", "", take).await
    }

    async fn acknowledge(&self, _queue: &str, message: &Message) -> CloudResult<()> {
        let remove = |world: &mut World| {
            world.ec2.queue.retain(|receipt, _| receipt.to_string() != message.receipt);
            Ok(())
        };
        self.aws("acknowledge", "", remove).await
    }

    async fn unhealthy(&self) -> CloudResult<Vec<Health>> {
        let is_listed =
            |it: &&Machine| it.ended_at.is_none() && (it.impaired_since.is_some() || !it.maintenance.is_empty());
        self.aws("unhealthy", "", |world| Ok(world.ec2.live().filter(is_listed).map(health).collect())).await
    }
}
