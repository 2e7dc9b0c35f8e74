//! Instant fleets.

use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::interfaces;
use super::templates::user_data;
use crate::Object;
use crate::aws::account::{Account, Instance, InstanceState, LINUX, LaunchTemplate, PARTITIONS, Subnet};
use crate::aws::wire::{Refusal, Reply, check_tags, glob, require, tags_for};
use crate::hardware::Machine;

const SPREAD_GROUP_SIZE: usize = 7;

/// One override of one launch template.
struct Candidate {
    template: LaunchTemplate,
    machine: &'static Machine,
    subnet: Subnet,
    image_id: String,
    market: String,
    price: f64,
    priority: f64,
}

pub(super) fn create(account: &mut Account, request: &Value) -> Reply {
    let token = request.text("/ClientToken");
    require(token.len() <= 64 && token.is_ascii(), "InvalidParameterValue", "a token has up to 64 ASCII characters")?;
    if let Some((first, reply)) = account.fleets.get(token) {
        require(first == request, "IdempotentParameterMismatch", "The token was used with other parameters.")?;
        return Ok(reply.clone());
    }
    check_request(account, request)?;
    let mut wanted = target_capacity(request);

    let fleet_id = account.new_id("fleet");
    let (mut launched, mut errors) = (Vec::new(), Vec::new());
    for candidate in candidates(account, request)? {
        let mut ids = Vec::new();
        while wanted > 0 {
            if let Err(refusal) = candidate.check(account) {
                errors.push(candidate.entry(json!({"errorCode": refusal.code, "errorMessage": refusal.message})));
                break;
            }
            ids.push(candidate.launch(account, request, &fleet_id)?);
            wanted -= 1;
        }
        if !ids.is_empty() {
            launched.push(candidate.entry(json!({"instanceIds": ids, "instanceType": candidate.machine.name})));
        }
    }
    let reply = json!({"fleetId": fleet_id, "fleetInstanceSet": launched, "errorSet": errors});
    if !token.is_empty() {
        account.fleets.insert(token.to_owned(), (request.clone(), reply.clone()));
    }
    Ok(reply)
}

fn target_capacity(request: &Value) -> usize {
    request.text("/TargetCapacitySpecification/TotalTargetCapacity").parse().unwrap_or(0)
}

pub(super) fn check_request(account: &Account, request: &Value) -> Result<(), Refusal> {
    require(request["Type"] == "instant", "InvalidParameterValue", "only instant fleets are simulated")?;
    let is_in_range = (1..=10_000).contains(&target_capacity(request));
    require(is_in_range, "InvalidTargetCapacitySpecification", "ask for 1 to 10000")?;
    require(request.items("/LaunchTemplateConfigs").len() <= 50, "InvalidParameterValue", "give at most 50 templates")?;
    check_tags(&tags_for(request, "instance"))?;
    candidates(account, request).map(drop)
}

/// Checks a call to RunInstances. The account has no default VPC, so each interface needs a subnet from the call.
pub(super) fn check_run(account: &Account, request: &Value) -> Result<(), Refusal> {
    let template = account.launch_template(&request["LaunchTemplate"])?;
    for interface in template.data.items("/NetworkInterface") {
        let same = |given: &&Value| interfaces::position(given) == interfaces::position(interface);
        let has_subnet =
            request.items("/NetworkInterface").iter().find(same).is_some_and(|it| it["SubnetId"].is_string());
        require(has_subnet, "MissingInput", "Each network interface requires a subnet.")?;
    }
    let choice =
        json!({"InstanceType": request["InstanceType"], "SubnetId": request.text("/NetworkInterface/0/SubnetId")});
    Candidate::new(account, template, &choice, "on-demand")?.check_template(account)
}

/// In the order that the fleet's allocation strategy tries them.
fn candidates(account: &Account, request: &Value) -> Result<Vec<Candidate>, Refusal> {
    let market = request.text("/TargetCapacitySpecification/DefaultTargetCapacityType");
    let mut all: Vec<Candidate> = Vec::new();
    for config in request.items("/LaunchTemplateConfigs") {
        let template = account.launch_template(&config["LaunchTemplateSpecification"])?;
        for choice in config.items("/Overrides") {
            all.push(Candidate::new(account, template, choice, market)?);
        }
    }
    require(!all.is_empty(), "InvalidFleetConfiguration", "the fleet names no instance type")?;
    let options = if market == "spot" { "SpotOptions" } else { "OnDemandOptions" };
    let by_priority = request[options].text("/AllocationStrategy").ends_with("prioritized");
    let rank = |candidate: &Candidate| if by_priority { candidate.priority } else { candidate.price };
    all.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    Ok(all)
}

impl Candidate {
    fn new(account: &Account, template: &LaunchTemplate, choice: &Value, market: &str) -> Result<Self, Refusal> {
        let (name, subnet_id) = (choice.text("/InstanceType"), choice.text("/SubnetId"));
        let machine = Machine::named(name)
            .ok_or_else(|| Refusal::new("InvalidFleetConfiguration", format!("there is no instance type {name}")))?;
        let subnet = account.subnets.iter().find(|subnet| subnet.id == subnet_id);
        let subnet = subnet.ok_or_else(|| Refusal::new("InvalidSubnetID.NotFound", subnet_id))?.clone();
        let price =
            if market == "spot" { account.spot_price(machine, &subnet.zone) } else { account.on_demand_price(machine) };
        Ok(Self {
            image_id: choice["ImageId"].as_str().unwrap_or(template.data.text("/ImageId")).to_owned(),
            priority: choice.text("/Priority").parse().unwrap_or(f64::MAX),
            price: price.unwrap_or_default(),
            template: template.clone(),
            market: market.to_owned(),
            machine,
            subnet,
        })
    }

    fn reservation_id(&self) -> Option<&str> {
        let target = &self.template.data["CapacityReservationSpecification"]["CapacityReservationTarget"];
        target["CapacityReservationId"].as_str()
    }

    fn check(&self, account: &Account) -> Result<(), Refusal> {
        self.check_template(account)?;
        let (name, zone) = (self.machine.name, &self.subnet.zone);
        let unsold = format!(
            "Your requested instance type ({name}) is not supported in your requested Availability Zone ({zone})."
        );
        require(!account.unsold_types.iter().any(|it| it == name), "InvalidFleetConfiguration", unsold)?;
        require(self.subnet.free_addresses > 0, "InsufficientFreeAddressesInSubnet", &self.subnet.id)?;
        self.check_placement(account)?;
        match self.reservation_id() {
            Some(id) => self.check_reservation(account, id),
            None => self.check_quota(account).and_then(|()| self.check_stock(account)),
        }
    }

    fn check_template(&self, account: &Account) -> Result<(), Refusal> {
        let (data, invalid) = (&self.template.data, "InvalidParameterValue");
        let image = account.images.get(&self.image_id);
        let image = image.ok_or_else(|| Refusal::new("InvalidAMIID.NotFound", &self.image_id))?;
        require(image.architecture == self.machine.architecture(), invalid, "The image's architecture differs.")?;
        let profile = data.text("/IamInstanceProfile/Name");
        require(account.instance_profiles.contains_key(profile), invalid, "Invalid IAM Instance Profile name")?;
        let has_enclaves = data.text("/EnclaveOptions/Enabled") != "true" || self.machine.has_enclaves();
        require(has_enclaves, invalid, "The instance type does not support enclaves.")?;
        interfaces::check(account, self.machine, &self.subnet, data.items("/NetworkInterface"))?;
        let is_allowed = account.only_types.is_none_or(|pattern| glob(pattern, self.machine.name))
            && account.only_tenancy.is_none_or(|tenancy| tenancy == self.tenancy());
        require(is_allowed, "UnauthorizedOperation", "A service control policy denies this launch.")
    }

    fn tenancy(&self) -> &str {
        self.template.data["Placement"]["Tenancy"].as_str().unwrap_or("default")
    }

    fn check_placement(&self, account: &Account) -> Result<(), Refusal> {
        let placement = &self.template.data["Placement"];
        let Some(group) = account.placement_group(&self.template.data) else { return Ok(()) };
        let members = account.alive().filter(|instance| instance.template["Placement"]["GroupId"] == group.id);
        let (here, elsewhere): (Vec<_>, Vec<_>) = members.partition(|instance| instance.zone == self.subnet.zone);
        let partitions = if group.strategy == "partition" { PARTITIONS } else { 0 };
        let exists = placement.text("/PartitionNumber").parse().ok().is_none_or(|it| (1..=partitions).contains(&it));
        require(exists, "InvalidParameterValue", "The placement group has no such partition.")?;
        match group.strategy.as_str() {
            "cluster" => {
                require(elsewhere.is_empty(), "InvalidPlacementGroup.InUse", "The placement group is in another zone.")
            }
            "spread" => {
                let message = "You have reached the limit of instances in this spread placement group.";
                require(here.len() < SPREAD_GROUP_SIZE, "InsufficientInstanceCapacity", message)
            }
            _ => Ok(()),
        }
    }

    fn check_reservation(&self, account: &Account, id: &str) -> Result<(), Refusal> {
        let reservation = account.reservations.iter().find(|reservation| reservation.id == id);
        let reservation = reservation.ok_or_else(|| Refusal::new("InvalidCapacityReservationId.NotFound", id))?;
        let for_block = self.template.data.text("/InstanceMarketOptions/MarketType") == "capacity-block";
        let group = account.placement_group(&self.template.data).map(|group| &group.name);
        let suits = reservation.instance_type == self.machine.name
            && reservation.zone == self.subnet.zone
            && (reservation.tenancy, reservation.platform) == (self.tenancy(), LINUX)
            && reservation.placement_group.as_ref().is_none_or(|own| Some(own) == group)
            && reservation.is_capacity_block == for_block
            && self.market == if for_block { "capacity-block" } else { "on-demand" };
        require(suits, "InvalidParameterCombination", format!("The request does not match reservation {id}."))?;
        let has_room = reservation.is_active() && account.free_slots(reservation) > 0;
        require(has_room, "ReservationCapacityExceeded", format!("Reservation {id} has no capacity left."))
    }

    fn check_quota(&self, account: &Account) -> Result<(), Refusal> {
        let group = self.machine.quota_group();
        let Some(quota) = account.quotas.get(&(group.to_owned(), self.market.clone())) else { return Ok(()) };
        let machines = account.alive().filter(|instance| instance.market == self.market).map(Instance::machine);
        let used: u64 = machines.filter(|machine| machine.quota_group() == group).map(|machine| machine.vcpus).sum();
        let code = if self.market == "spot" { "MaxSpotInstanceCountExceeded" } else { "VcpuLimitExceeded" };
        require(used + self.machine.vcpus <= *quota, code, format!("Your vCPU limit of {quota} does not allow this."))
    }

    fn check_stock(&self, account: &Account) -> Result<(), Refusal> {
        let (name, zone) = (self.machine.name, &self.subnet.zone);
        let is_short = account.stock.iter().any(|stock| {
            let covers = |name: &str, zone: &str, market: &str| {
                glob(&stock.instance_type, name) && glob(&stock.zone, zone) && glob(&stock.market, market)
            };
            let unreserved = account.alive().filter(|it| it.reservation_id.is_none());
            let taken = unreserved.filter(|it| covers(&it.instance_type, &it.zone, &it.market));
            covers(name, zone, &self.market) && taken.count() >= stock.count
        });
        require(!is_short, "InsufficientInstanceCapacity", format!("There is not enough {name} capacity in {zone}."))
    }

    fn launch(&self, account: &mut Account, request: &Value, fleet_id: &str) -> Result<String, Refusal> {
        let mut tags = tags_for(&self.template.data, "instance");
        tags.extend(tags_for(request, "instance"));
        tags.insert("aws:ec2:fleet-id".to_owned(), fleet_id.to_owned());
        tags.insert("aws:ec2launchtemplate:id".to_owned(), self.template.id.clone());
        let placement = &self.template.data["Placement"];
        let is_partitioned = account.placement_group(&self.template.data).is_some_and(|it| it.strategy == "partition");
        let chosen = is_partitioned.then_some(1 + account.instances.len() % PARTITIONS);
        let instance = Instance {
            partition: placement.text("/PartitionNumber").parse().ok().or(chosen),
            id: account.new_id("i"),
            number: account.instances.len(),
            instance_type: self.machine.name.to_owned(),
            zone: self.subnet.zone.clone(),
            subnet_id: self.subnet.id.clone(),
            image_id: self.image_id.clone(),
            market: self.market.clone(),
            reservation_id: self.reservation_id().map(str::to_owned),
            price: self.price,
            state: InstanceState::Pending,
            state_since: Instant::now(),
            tags,
            user_data: user_data(&self.template.data)?,
            template: self.template.data.clone(),
            client_token: request.text("/ClientToken").to_owned(),
            launched_at: Timestamp::now(),
            impaired_since: None,
            host_impaired_since: None,
            scheduled_event: None,
            event_not_before: None,
            reboots: 0,
        };
        Ok(account.instances.push_mut(instance).id.clone())
    }

    /// Adds to an entry of the reply which override it is about.
    fn entry(&self, mut fields: Value) -> Value {
        fields["lifecycle"] = json!(if self.market == "spot" { "spot" } else { "on-demand" });
        fields["launchTemplateAndOverrides"] = json!({
            "launchTemplateSpecification": {"launchTemplateId": self.template.id, "version": "1"},
            "overrides": {"instanceType": self.machine.name, "subnetId": self.subnet.id},
        });
        fields
    }
}
