//! Fills the gaps in a prediction with guesses, where a pod asks for something that a program in sight could provide.

use tenon_catalog::capacity::NITRO_SANDBOX;
use tenon_catalog::devices::nvidia;
use tenon_catalog::images::Image;
use tenon_catalog::user_data::HUGE_PAGES;
use tenon_catalog::{InstanceFacts, labels};
use tenon_model::device::{Attribute, Device, ResourceSliceTemplate, UnknownKind};
use tenon_model::{Over, canonical_key};

use super::doubt::{ANY_VALUE, Cause, CauseKind, Doubt, SAME_IN_ZONE, Subject};
use super::family::{Family, Role, Style};
use super::gpu_settings::{MIG_CONFIG, MIG_RESOURCE, PLUGIN_CONFIG};
use super::providers::{Presence, is_of_the_purchase};
use super::supply::{Supplies, Supply};
use super::{Launch, Predictor};

pub(super) const NODE_FEATURES: &str = "feature.node.kubernetes.io/";
const NETWORK_LAYER: &str = "topology.k8s.aws/network-node-layer-";
const CLIQUE: &str = "nvidia.com/gpu.clique";
/// NVIDIA's driver has only ever published these on other devices or in old releases, so asking for one is an error.
const NOT_ON_GPUS: [&str; 5] = ["index", "minor", "profile", "parentUUID", "pcieBusID"];
const MOST_GUESSED_DEVICES: u64 = 32;

impl Predictor<'_> {
    pub(super) fn guess(&self, launch: Launch, supplies: &mut Supplies) {
        let late = supplies.late_labels.clone();
        let launch = Launch { labels: &Over(launch.labels, &late), ..launch };
        for (name, wanted) in self.asked().resources.iter() {
            if supplies.resource(name) == 0
                && !supplies.is_absent(name)
                && !launch.instance_type.allocatable.contains(name)
            {
                self.guess_resource(launch, name, wanted, supplies);
            }
        }
        for key in self.asked().labels.iter().filter(|key| launch.labels.label(key).is_none()) {
            if !supplies.absent_labels.contains(key) {
                self.guess_label(launch, key, supplies);
            }
        }
    }

    fn guess_resource(&self, launch: Launch, name: &str, wanted: i64, supplies: &mut Supplies) {
        if let Some(gpus) = supplies.families.iter_mut().find(|it| it.family == Family::Nvidia && it.family.owns(name))
            && let Some(count) = renamed_or_partitioned(gpus, &launch.instance_type.facts, name, wanted)
        {
            return gpus.resources.set(name, count);
        }
        let seen = supplies.on_other_types.get(name);
        let of_other_type = || (seen > 0).then(|| "nodes of another type in the pool have it".to_owned());
        let Some(provider) = self.could_provide(launch, name).or_else(of_other_type) else { return };
        supplies.resources.set(name, if seen > 0 { seen } else { wanted });
        supplies.doubts.push(Doubt {
            subject: Subject::Resource(name.to_owned()),
            message: format!("only a running node can show how much {name} it has: {provider}"),
            advice: "state the amount in a DeviceProfile or a NodeOverlay",
        });
    }

    /// What could give the node a resource that no table predicts, as a clause.
    pub(super) fn could_provide(&self, launch: Launch, name: &str) -> Option<String> {
        let facts = &*launch.instance_type.facts;
        if name == NITRO_SANDBOX {
            return facts.enclaves.then(|| "the type has Nitro Enclaves, and the rest is up to the image".to_owned());
        }
        if name.starts_with(HUGE_PAGES) {
            let is_read = !self.class_settings(launch).user_data.huge_pages.is_empty();
            let is_custom = || Image::of(launch.class, launch.instance_type).stock.is_none();
            return (self.mentioned_by(launch, "hugepage").filter(|_| !is_read))
                .or_else(|| is_custom().then(|| "the class's own image may set huge pages aside".to_owned()));
        }
        let has_hardware = match Family::of_resource(name) {
            Some(Family::Nvidia) => facts.nvidia_gpus().is_some(),
            Some(_) => false,
            None if name.starts_with("aws.ec2.nitro/") => facts.enclaves,
            None => !name.starts_with("vpc.amazonaws.com/") && (facts.gpus.is_some() || !name.contains("gpu")),
        };
        if !has_hardware || self.snapshot.devices.class_for_resource(name).is_some() {
            return None;
        }
        if Family::Nvidia.owns(name) {
            let plugin = self.providers.running(Role::Serves(Family::Nvidia, Style::Plugin), launch);
            let is_shared = name.ends_with(".shared") && plugin.is_some_and(|set| self.providers.is_inferred(set));
            return is_shared.then(|| "the GPU Operator does not show its device plugin yet".to_owned());
        }
        self.mentioned_by(launch, name).or_else(|| {
            let set = self.providers.running(Role::OtherPlugin, launch)?;
            Some(format!("DaemonSet {} runs a device plugin that Tenon does not know", set.key))
        })
    }

    fn guess_label(&self, launch: Launch, key: &str, supplies: &mut Supplies) {
        let by_placement = is_set_by_placement(key);
        let is_sure = by_placement && self.is_known_to_get(launch, key);
        let labeller = if is_sure { None } else { self.could_label(launch, key) };
        if is_sure || labeller.is_some() {
            supplies.late_labels.insert(key.to_owned(), if by_placement { SAME_IN_ZONE } else { ANY_VALUE }.to_owned());
        }
        supplies.doubts.extend(labeller.map(|labeller| Doubt {
            subject: Subject::Label(key.to_owned()),
            message: format!("only a running node can show its label {key}: {labeller}"),
            advice: "select on a label of the instance type instead, or set the label in the pool's template",
        }));
    }

    /// The types for which EC2 documents a network topology, and those whose GPUs have NVLink switches.
    fn is_known_to_get(&self, launch: Launch, key: &str) -> bool {
        let facts = &*launch.instance_type.facts;
        let is_one_of = |families: &[&str]| families.iter().any(|family| facts.name.starts_with(family));
        let layers = if is_one_of(&["p6-"]) {
            4
        } else {
            3 * u8::from(is_one_of(&["g6e.", "g7e.", "p3dn", "p4d", "p5.48", "p5e", "p6e", "trn1", "trn2"]))
        };
        match key.strip_prefix(NETWORK_LAYER) {
            Some(layer) => layer.parse().is_ok_and(|layer: u8| (1..=layers).contains(&layer)),
            None => key == CLIQUE && is_one_of(&["p5.48", "p5e", "p6", "p7"]),
        }
    }

    /// What could give the node a label that no table predicts, as a clause.
    pub(super) fn could_label(&self, launch: Launch, key: &str) -> Option<String> {
        let facts = &*launch.instance_type.facts;
        let runs = |role| self.providers.running(role, launch).map(|set| format!("DaemonSet {} may set it", set.key));
        if is_set_by_placement(key) {
            let may_have = if key == CLIQUE { facts.nvidia_gpus().is_some() } else { facts.is_accelerated() };
            return may_have.then(|| format!("{} is not known to get it", facts.family()));
        }
        let is_ours = self.providers.is_set_at_launch(key) || labels::is_decided_by_offering(key);
        if is_ours || is_of_the_purchase(key) || canonical_key(key) != key || [MIG_CONFIG, PLUGIN_CONFIG].contains(&key)
        {
            return None;
        }
        if key.starts_with("nvidia.com/") {
            return runs(Role::GpuFeatureDiscovery).filter(|_| facts.nvidia_gpus().is_some());
        }
        if key.contains(NODE_FEATURES) {
            // 10de is NVIDIA's PCI id.
            return runs(Role::NodeFeatureDiscovery).filter(|_| facts.nvidia_gpus().is_some() || !key.contains("10de"));
        }
        // A short key turns up in any text by chance.
        let spelled = if key.contains('/') { key.to_owned() } else { format!("{key}=") };
        self.mentioned_by(launch, &spelled).or_else(|| runs(Role::OtherLabeller))
    }

    fn mentioned_by(&self, launch: Launch, name: &str) -> Option<String> {
        let name = name.to_ascii_lowercase();
        if self.class_settings(launch).lower_case_user_data.contains(&name) {
            return Some("the class's user data mentions it".to_owned());
        }
        self.providers.mentioning(&name, launch).map(|set| format!("DaemonSet {} mentions it", set.key))
    }

    /// Devices for the drivers that run and have no table, and the attributes that claims name and the tables lack.
    pub(super) fn guess_devices(&self, launch: Launch, supplies: &mut Supplies) {
        let asked = self.asked();
        let blank = |driver: &str, count: u64| {
            let device = |index| Device { name: format!("device-{index}"), ..Device::default() };
            ResourceSliceTemplate::new(driver, (0..count.min(MOST_GUESSED_DEVICES)).map(device))
        };
        for (driver, &count) in &asked.devices {
            if supplies.slice(driver).is_some() {
                continue;
            }
            let (set, count) = match supplies.family(Family::of_driver(driver)) {
                Some(amd) if amd.family == Family::Amd => {
                    (self.providers.running(Role::Serves(Family::Amd, Style::Dra), launch), amd.units.unsigned_abs())
                }
                _ if Family::of_driver(driver).is_some() || self.is_published_apart_from_nodes(driver) => continue,
                _ => (self.providers.running(Role::OtherDriver, launch), count),
            };
            if let Some(set) = set {
                supplies.guess_slice(
                    blank(driver, count),
                    Doubt {
                        subject: Subject::Driver(driver.clone()),
                        message: format!(
                            "only a running node can show what DaemonSet {} publishes for {driver}",
                            set.key
                        ),
                        advice: "list its devices in a DeviceProfile",
                    },
                );
            }
        }
        let is_seen = |supply: &Supply| {
            supply.dra == Presence::Runs && self.providers.of(Role::Serves(supply.family, Style::Dra)).next().is_some()
        };
        let of_families = supplies.families.iter_mut().filter(|it| is_seen(it)).filter_map(|it| it.slice.as_mut());
        let guessed = supplies.slices.iter_mut().filter(|slice| supplies.guessed_drivers.contains(&slice.driver));
        for slice in of_families.chain(guessed) {
            for ((domain, name), &differs) in &asked.attributes {
                guess_attribute(slice, domain, name, differs);
            }
        }
    }

    fn is_published_apart_from_nodes(&self, driver: &str) -> bool {
        self.witnesses().drivers_without_nodes.contains(driver)
    }
}

/// Whether a label's value tells where EC2 has put the instance.
pub(super) fn is_set_by_placement(key: &str) -> bool {
    key.starts_with(NETWORK_LAYER) || [CLIQUE, "topology.k8s.aws/ultraserver-id"].contains(&key)
}

/// How much of an NVIDIA resource the plugin might advertise under a configuration or a layout that we cannot read.
fn renamed_or_partitioned(gpus: &Supply, facts: &InstanceFacts, name: &str, wanted: i64) -> Option<i64> {
    let is_open = |kind| gpus.doubts.iter().any(|cause: &Cause| cause.kind == kind);
    let Some(profile) = name.strip_prefix(MIG_RESOURCE) else {
        return is_open(CauseKind::PluginConfig).then_some(wanted.max(gpus.units));
    };
    let is_partitioned = gpus.is_partitioned && is_open(CauseKind::PluginConfig);
    let each = match nvidia::has_known_partitions(facts) {
        true => nvidia::most_partitions(facts, &profile.trim_end_matches(".shared").replace(".me", "+me"))?,
        false => 1,
    };
    (is_partitioned || is_open(CauseKind::MigLayout)).then(|| gpus.units * i64::from(each))
}

fn guess_attribute(slice: &mut ResourceSliceTemplate, domain: &str, name: &str, differs: bool) {
    let driver = slice.driver.clone();
    let is_of_another_driver = domain != driver && !domain.starts_with("resource.");
    // A name that differs from a known one only in case is a slip.
    let is_known = slice.devices.iter().flat_map(|device| device.attributes.keys()).any(|known| {
        let (known_domain, known_name) = known.split_once('/').unwrap_or((&driver, known));
        known_domain == domain && known_name.eq_ignore_ascii_case(name)
    });
    if is_of_another_driver || is_known || driver == nvidia::GPU_DRIVER && NOT_ON_GPUS.contains(&name) {
        return;
    }
    let key = if domain == driver { name.to_owned() } else { format!("{domain}/{name}") };
    slice.edit(|device| {
        let group = if differs { format!("{key} of {}", device.name) } else { key.clone() };
        device.attributes.insert(key.clone(), Attribute::unknown(group, UnknownKind::Unlisted));
    });
}

pub(super) fn is_guessed(attribute: &Attribute) -> bool {
    matches!(attribute, Attribute::Unknown(unknown) if unknown.kind == UnknownKind::Unlisted)
}
