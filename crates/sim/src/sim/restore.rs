//! Machines that come ready-made: those that were recorded on the test bed, and copies of a running one.

use std::sync::Arc;

use serde_json::{Value, from_value, json};
use tenon_api::{EC2NodeClass, keys};
use tenon_checker::select;
use tenon_cloud::{Instance, InstanceState, LAUNCH_TOKEN_TAG, NODE_CLAIM_TAG};
use tenon_model::{CapacityType, Effect, Taint};

use crate::{
    Driver, Machine, Object, Sim,
    api::{NODE_CLAIMS, NODES, collection_for},
    ec2::Template,
    manifests::merged,
    world::seconds,
};

impl Sim {
    /// Starts a few seconds after the record's last launch. `state` has `objects`, among them one EC2NodeClass, and
    /// on-demand `instances` with their tags. Those that have no Node yet go on to boot.
    pub fn restore(state: &Value) -> Self {
        let (objects, instances) = (state.items("/objects"), state.items("/instances"));
        let last_launch = instances.iter().filter_map(|instance| instance.time("/launchedAt")).max().expect("a launch");
        let sim = Self::with(|setup| (setup.start, setup.driver) = (last_launch + seconds(5), Driver::None));
        let of_kind = |kind| objects.iter().filter(move |object| object["kind"] == kind);
        let class = of_kind("EC2NodeClass").next().expect("a class");
        sim.delete("EC2NodeClass", class.name());
        let class: Arc<EC2NodeClass> = from_value(class.clone()).expect("a class that can be read");

        let mut world = sim.world();
        world.ec2.selected = class.status.clone();
        for recorded in instances {
            let (instance, node) = (instance_of(recorded), recorded.text("/node"));
            let (id, token) = (instance.id.clone(), instance.launch_token.clone().expect("a launch token"));
            let is_its = |claim: &&Value| {
                claim["status"]["providerID"] == instance.provider_id()
                    || claim.annotation(keys::LAUNCH).contains(&token)
            };
            let mut labels =
                select::labels(of_kind("NodeClaim").find(is_its).expect("a NodeClaim").at("/metadata/labels"));
            labels.insert(keys::CAPACITY_TYPE.to_owned(), instance.capacity_type.to_string());
            let taints = vec![Taint::new(keys::UNREGISTERED_TAINT, "", Effect::NoExecute)];
            let pool = recorded["tags"][keys::NODE_POOL].text("").to_owned();
            world.ec2.fleets.entry(token).or_default().instances.push(instance.clone());
            world.add_machine(
                instance,
                node.to_owned(),
                pool,
                Arc::new(Template { class: Arc::clone(&class), labels, taints }),
            );
            if of_kind("Node").any(|it| it.name() == node) {
                let machine = world.ec2.machine(&id);
                (machine.has_joined, machine.silent_since, machine.boot.built_in_plugin) = (true, None, true);
                machine.boots_at = machine.instance.launched_at - machine.boot.ready_after;
            }
        }
        for object in objects {
            world.create(&collection_for(object), object.clone()).expect("a valid object");
        }
        drop(world);
        sim
    }

    /// Adds an instance, a Node and a NodeClaim like those of `node`, and returns the new Node's name.
    pub fn copy_machine(&self, node: &str) -> String {
        let (machine, mut world) = (self.machine(node), self.world());
        let claim = world.claim_of(&machine).expect("a NodeClaim");
        let number = world.ec2.machines.len() + 1;
        let (id, name) = (format!("i-{number:017}"), format!("node-{number}"));
        let instance = Instance { id: id.clone(), launch_token: None, ..machine.instance.clone() };
        world.ec2.nodes.insert(name.clone(), id.clone());
        world.ec2.live.insert(id.clone());
        world.ec2.machines.insert(id.clone(), Machine { instance, node: name.clone(), ..machine.clone() });

        let mut copy = |collection, key: &str| {
            let text = world.read(collection, key).expect("the original").to_string();
            let text = text.replace(&machine.instance.id, &id).replace(&format!("\"{node}\""), &format!("\"{name}\""));
            let metadata = json!({"name": name, "uid": null});
            let object = merged(serde_json::from_str(&text).expect("JSON"), json!({"metadata": metadata}));
            world.create(collection, object).expect("a valid object")
        };
        copy(NODE_CLAIMS, claim.name());
        copy(NODES, node);
        name
    }
}

fn instance_of(recorded: &Value) -> Instance {
    let (text, tags) = (|path| recorded.text(path).to_owned(), &recorded["tags"]);
    Instance {
        id: text("/id"),
        instance_type: text("/type"),
        zone: text("/zone"),
        subnet: text("/subnet"),
        image: text("/image"),
        capacity_type: CapacityType::OnDemand,
        reservation: None,
        state: InstanceState::Running,
        state_reason: None,
        launched_at: recorded.time("/launchedAt").expect("a time of launch"),
        launch_token: tags[LAUNCH_TOKEN_TAG].as_str().map(str::to_owned),
        missing_tags: [NODE_CLAIM_TAG, "Name"].into_iter().filter(|tag| tags[tag].is_null()).collect(),
        security_groups: Vec::new(),
        placement_group: None,
        partition: None,
        has_efa: false,
    }
}
