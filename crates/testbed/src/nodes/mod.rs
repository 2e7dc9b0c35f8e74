//! Simulated nodes. Each instance in the simulated account boots from the user data and the image
//! that it was launched with, registers a Node, runs the pods bound to it, and offers its devices
//! once a driver's pod is among them.

mod boot;
mod devices;
mod drivers;
mod kubelet;
mod mig;
mod operator;
mod pods;
mod registration;
mod user_data;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

pub use boot::{Boot, DriverHealth, GpuLayout, SliceEdit};
pub use drivers::Driver;
pub use operator::GPU_OPERATOR;
pub use pods::STOP_SECONDS;

use crate::Cluster;
use crate::aws::{Aws, Instance, InstanceState};
use crate::background::Background;

type BootRule = Box<dyn FnMut(&Instance) -> Boot + Send>;

/// What all nodes share.
struct World {
    cluster: Cluster,
    aws: Aws,
    pods: pods::BoundPods,
    rule: Mutex<BootRule>,
    /// Each instance's behaviour and how often that has changed, in the order of launches.
    boots: Mutex<Vec<(Boot, usize)>>,
    /// Each instance's state at the last tick, and how often it has been rebooted.
    states: Mutex<Vec<(InstanceState, usize)>>,
    notes: Mutex<Vec<String>>,
}

pub struct Nodes {
    world: Arc<World>,
    _simulation: Background,
}

impl Nodes {
    pub fn start(cluster: Cluster, aws: Aws) -> Self {
        let world = Arc::new(World {
            cluster,
            aws,
            pods: pods::BoundPods::default(),
            rule: Mutex::new(Box::new(|_| Boot::default())),
            boots: Mutex::default(),
            states: Mutex::default(),
            notes: Mutex::default(),
        });
        Self { _simulation: Background::run(world.clone().run()), world }
    }

    /// Sets the behaviour of the instances launched from now on.
    pub fn boot(&self, boot: Boot) {
        self.boot_with(move |_| boot.clone());
    }

    /// Decides the behaviour of each instance launched from now on, by its pool or number, say.
    pub fn boot_with(&self, rule: impl FnMut(&Instance) -> Boot + Send + 'static) {
        *self.world.rule.lock() = Box::new(rule);
    }

    /// Lets each new instance join at a random moment within `spread`.
    pub fn boot_in_random_order(&self, seed: u64, spread: Duration, boot: Boot) {
        let mut random = StdRng::seed_from_u64(seed);
        self.boot_with(move |_| Boot { join_after: spread.mul_f64(random.random()), ..boot.clone() });
    }

    /// Changes a node that is launched already, found by its name or its instance's id.
    pub fn change(&self, node: &str, change: impl FnOnce(&mut Boot)) {
        self.world.notice_launches();
        let mut number = 0;
        self.world.aws.change(node, |instance| number = instance.number);
        let (boot, version) = &mut self.world.boots.lock()[number];
        change(boot);
        *version += 1;
    }

    /// Why nodes did not join, and what the API server refused them.
    pub fn notes(&self) -> Vec<String> {
        self.world.notes.lock().clone()
    }
}

impl World {
    async fn run(self: Arc<Self>) {
        let world = self.clone();
        tokio::spawn(async move { world.pods.watch(&world.cluster).await });
        let mut started = 0;
        loop {
            let known = self.notice_launches();
            for instance in &self.aws.account().instances[started..known] {
                tokio::spawn(kubelet::live(self.clone(), instance.clone()));
            }
            started = known;
            tokio::time::sleep(kubelet::TICK).await;
        }
    }

    /// Gives each new instance its behaviour, and returns how many there have been.
    fn notice_launches(&self) -> usize {
        let (account, mut boots) = (self.aws.account(), self.boots.lock());
        for instance in &account.instances[boots.len()..] {
            boots.push(((self.rule.lock())(instance), 0));
        }
        *self.states.lock() = account.instances.iter().map(|instance| (instance.state, instance.reboots)).collect();
        boots.len()
    }

    fn observe(&self, instance: &Instance) -> ((InstanceState, usize), (Boot, usize)) {
        let state = self.states.lock()[instance.number];
        (state, self.boots.lock()[instance.number].clone())
    }

    fn note(&self, note: String) {
        let mut notes = self.notes.lock();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}
