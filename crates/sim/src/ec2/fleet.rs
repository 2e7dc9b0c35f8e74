//! Launching and ending instances.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tenon_api::keys;
use tenon_cloud::{
    CloudError, CloudResult, Instance, InstanceState, LaunchFailure, LaunchOutcome, LaunchRequest, Market,
    NODE_CLAIM_TAG, TemplateChoices,
};

use super::{HARDWARE, Machine, Template, price};
use crate::{
    object::matches,
    world::{Task, World, seconds},
};

const ACTION: &str = "CreateFleet";
const PENDING_FOR: Duration = seconds(5);

/// A type in a zone, and the template that it boots from.
type Offering<'a> = (&'a TemplateChoices, &'a str, &'a str);

impl World {
    /// The same token gives the same reply.
    pub(super) fn create_fleet(&mut self, request: &LaunchRequest) -> CloudResult<LaunchOutcome> {
        if let Some(outcome) = self.ec2.fleets.get(&request.token) {
            return Ok(outcome.clone());
        }
        if let Some(name) = request.template_names().find(|name| !self.ec2.templates.contains_key(*name)) {
            return Err(CloudError::from_code(ACTION, "InvalidLaunchTemplateName.NotFoundException", name));
        }
        let (mut outcome, count) = (LaunchOutcome::default(), request.count as usize);
        for (template, instance_type, zone) in offerings(request) {
            while outcome.instances.len() < count {
                if let Err(code) = self.take_stock(instance_type, zone, &request.market) {
                    let error = CloudError::from_code(ACTION, code, "there is not enough capacity");
                    outcome.failures.push(LaunchFailure {
                        instance_type: instance_type.into(),
                        zone: zone.into(),
                        error,
                    });
                    break;
                }
                outcome.instances.push(self.launch(request, (template, instance_type, zone)));
            }
        }
        self.ec2.fleets.insert(request.token.clone(), outcome.clone());
        Ok(outcome)
    }

    fn take_stock(&mut self, instance_type: &str, zone: &str, market: &Market) -> Result<(), &'static str> {
        if let Some(id) = market.reservation() {
            let has_slot = self.ec2.reservations.iter().any(|it| it.id == id && self.ec2.free_slots(it) > 0);
            return if has_slot { Ok(()) } else { Err("ReservationCapacityExceeded") };
        }
        // The latest word on an offering holds.
        let stock = self.ec2.stock.iter_mut().rfind(|stock| {
            matches(&stock.types, instance_type)
                && matches(&stock.zones, zone)
                && stock.capacity_type.is_none_or(|only| only == market.capacity_type())
        });
        if let Some(stock) = stock {
            stock.left = stock.left.checked_sub(1).ok_or("InsufficientInstanceCapacity")?;
        }
        Ok(())
    }

    fn launch(&mut self, request: &LaunchRequest, (template, instance_type, zone): Offering<'_>) -> Instance {
        let number = self.ec2.machines.len() + 1;
        let instance = Instance {
            id: format!("i-{number:017}"),
            instance_type: instance_type.to_owned(),
            zone: zone.to_owned(),
            subnet: request.subnets[zone].clone(),
            image: template.image.clone(),
            capacity_type: request.market.capacity_type(),
            reservation: request.market.reservation().map(str::to_owned),
            state: InstanceState::Pending,
            state_reason: None,
            launched_at: self.now,
            launch_token: Some(request.token.clone()),
            missing_tags: vec![NODE_CLAIM_TAG, "Name"],
            security_groups: Vec::new(),
            placement_group: request.placement_group.clone(),
            partition: None,
            has_efa: template.efa,
        };
        let (node, template) = (format!("node-{number}"), Arc::clone(&self.ec2.templates[&template.name]));
        let pool = request.tags.get(keys::NODE_POOL).cloned().unwrap_or_default();
        let market = instance.capacity_type;
        self.record_change(format!(
            "launch {} for {node}: {instance_type} {market} in {zone}, pool {pool}",
            instance.id
        ));
        self.add_machine(instance.clone(), node, pool.clone(), template);
        self.audit_limits(&pool);
        instance
    }

    pub(crate) fn add_machine(&mut self, mut instance: Instance, node: String, pool: String, template: Arc<Template>) {
        let id = instance.id.clone();
        let groups = template.class.status.iter().flat_map(|status| &status.security_groups);
        instance.security_groups = groups.map(|group| group.id.clone()).collect();
        let kind =
            HARDWARE.instance_type(&template.class, &instance.instance_type).expect("a type that the class can use");
        let machine = Machine {
            price_per_hour: price(&instance.instance_type, &instance.zone, instance.capacity_type),
            boots_at: instance.launched_at + self.ec2.boot.join_after,
            boot: self.ec2.boot.clone(),
            kind: Arc::new(kind),
            node: node.clone(),
            instance,
            pool,
            template,
            ended_at: None,
            reboots: Vec::new(),
            has_joined: false,
            silent_since: Some(self.now),
            reclaimed_at: None,
            impaired_since: None,
            maintenance: Vec::new(),
        };
        self.ec2.nodes.insert(node, id.clone());
        self.ec2.live.insert(id.clone());
        self.ec2.machines.insert(id.clone(), machine);
        self.soon(Task::Machine(id));
    }

    pub(crate) fn shut_down(&mut self, id: &str, reason: &str) {
        let (now, machine) = (self.now, self.ec2.machine(id));
        if machine.ended_at.is_none() {
            (machine.ended_at, machine.instance.state_reason) = (Some(now), Some(reason.to_owned()));
            self.note(format_args!("instance {id} shuts down: {reason}"));
            self.change_state(id, InstanceState::ShuttingDown);
            self.run_machine(id);
        }
    }

    /// Makes the changes of state that time brings.
    pub(crate) fn advance_instance(&mut self, id: &str) {
        let (task, machine) = (Task::Machine(id.to_owned()), &self.ec2.machines[id]);
        let (state, reclaimed_at) = (machine.instance.state, machine.reclaimed_at);
        let (running_at, gone_at) =
            (machine.instance.launched_at + PENDING_FOR, machine.ended_at.map(|at| at + machine.boot.shutdown));
        if state == InstanceState::Pending && self.has_come(running_at, &task) {
            self.ec2.machine(id).instance.state = InstanceState::Running;
        }
        if state == InstanceState::ShuttingDown && gone_at.is_some_and(|at| self.has_come(at, &task)) {
            self.ec2.live.remove(id);
            self.change_state(id, InstanceState::Terminated);
        }
        if reclaimed_at.is_some_and(|at| self.has_come(at, &task)) {
            self.shut_down(id, "Server.InternalError");
        }
    }

    fn change_state(&mut self, id: &str, state: InstanceState) {
        self.ec2.machine(id).instance.state = state;
        let detail = json!({"instance-id": id, "state": state.to_string()});
        self.announce("aws.ec2", "EC2 Instance State-change Notification", &detail);
    }
}

/// In the order in which EC2 tries them: by price for spot, and otherwise as the request ranks them.
fn offerings(request: &LaunchRequest) -> Vec<Offering<'_>> {
    let mut all = Vec::new();
    for (template, choice) in request.templates.iter().flat_map(|it| it.choices.iter().map(move |choice| (it, choice)))
    {
        for zone in &choice.zones {
            let by_price = price(&choice.instance_type, zone, request.market.capacity_type());
            let rank = if request.market == Market::Spot { by_price } else { f64::from(choice.rank) };
            all.push((rank, (template, choice.instance_type.as_str(), zone.as_str())));
        }
    }
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    all.into_iter().map(|(_, offering)| offering).collect()
}
