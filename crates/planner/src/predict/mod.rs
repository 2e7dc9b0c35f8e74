//! What a node will offer before it exists: resources, ResourceSlices and the labels that come after boot.
//!
//! Whatever a pod asks of a node has one of three answers.
//!
//! - **Yes.** Each family of hardware becomes a `supply`, which the sources refine in turn: the catalog's tables, the
//!   cluster's DaemonSets (`providers`, `gpu_settings`) and the class's user data, then `DeviceProfile`s and overlays.
//!   Last comes what real nodes showed (`observe`, `lesson`, `other_types`). Only nodes launched under today's profiles
//!   count, so a profile yields only where it has been proved wrong.
//! - **Perhaps.** Where a program in sight could provide what a pod has `asked` for, `guess` adds it with a `doubt`,
//!   and the solver launches one node.
//! - **No.** Everything else. A `setup` keeps the proof for the refusal.
//!
//! `missing` compares a real node with what it was bought for.

mod asked;
mod checkup;
mod doubt;
mod family;
mod gpu_settings;
mod guess;
mod hardware;
mod lesson;
mod missing;
mod observe;
mod other_types;
mod providers;
mod region;
mod runtime_class;
mod setup;
mod supply;
mod survey;

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use tenon_api::EC2NodeClass;
use tenon_catalog::capacity::NITRO_SANDBOX;
use tenon_catalog::devices::bottlerocket::BuiltIn;
use tenon_catalog::devices::plugin_config::PluginConfig;
use tenon_catalog::user_data::{HUGE_PAGES_2MI, UserData};
use tenon_catalog::{Catalog, InstanceType, images};
use tenon_model::device::DeviceProfile;
use tenon_model::{Labelled, NodeClass, NodeOverlay, NodePool, ObjectRef, Over, PodShape, Requirement, Snapshot};

use self::{asked::Asked, family::Family, observe::Witnesses, providers::Providers, supply::Supplies};
pub(crate) use self::{
    asked::{AWAITED_LABELS, is_optional},
    doubt::{ANY_VALUE, Doubt, SAME_IN_ZONE, Use, needs_label, placement_of},
    gpu_settings::is_being_partitioned,
    runtime_class::{admitted, admitted_daemon},
    setup::ATTACHMENTS,
};
pub use self::{
    checkup::{PoolDoubt, Service, doubts},
    lesson::{DaemonRequests, Failure, Lesson, Lessons, Suspect},
    missing::{Missing, Provider},
    observe::{Finding, Maturity, profile_stamp},
    region::adopt_region,
    setup::Setup,
    survey::{Findings, profile_matches},
};
use crate::Warning;
pub use crate::warnings::slips;

/// On a NodeClaim: digests of the settings that it was launched with. It teaches only while they stand.
pub(crate) const LAUNCHED_WITH: &str = "tenon.sh/launched-with";

/// Serves one snapshot. Whatever takes time is worked out when it is first needed.
pub struct Predictor<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    providers: Providers<'a>,
    /// Strongest first.
    profiles: Vec<&'a DeviceProfile>,
    /// Those that add resources, weakest first.
    overlays: Vec<&'a NodeOverlay>,
    asked: OnceCell<Asked>,
    witnesses: OnceCell<Witnesses<'a>>,
    cluster_digest: OnceCell<String>,
    /// By the file's text.
    plugin_configs: RefCell<HashMap<&'a str, Result<PluginConfig, String>>>,
    /// By class.
    class_settings: RefCell<HashMap<String, Rc<ClassSettings>>>,
    /// By pool.
    lessons: RefCell<HashMap<String, Rc<Lessons>>>,
    findings: RefCell<HashMap<String, Rc<Findings>>>,
}

/// What is read from a class once for all of its types.
struct ClassSettings {
    built_in: Result<Option<BuiltIn>, String>,
    user_data: UserData,
    lower_case_user_data: String,
    digest: String,
}

/// One instance type, as one pool would launch it.
#[derive(Clone, Copy)]
struct Launch<'a> {
    pool: &'a NodePool,
    class: &'a EC2NodeClass,
    instance_type: &'a InstanceType,
    /// Those that the node has from the start.
    labels: &'a dyn Labelled,
}

impl<'a> Predictor<'a> {
    pub fn new(snapshot: &'a Snapshot, catalog: &'a Catalog) -> Self {
        let mut profiles: Vec<_> = snapshot.devices.profiles.values().map(|profile| &**profile).collect();
        profiles.sort_by_key(|profile| Reverse(profile.weight));
        let mut overlays: Vec<_> = snapshot.node_overlays.values().map(|overlay| &**overlay).collect();
        overlays.retain(|overlay| !overlay.capacity.is_empty());
        overlays.sort_by_key(|overlay| overlay.weight);
        Self {
            snapshot,
            catalog,
            providers: Providers::new(snapshot),
            profiles,
            overlays,
            asked: OnceCell::new(),
            witnesses: OnceCell::new(),
            cluster_digest: OnceCell::new(),
            plugin_configs: RefCell::default(),
            class_settings: RefCell::default(),
            lessons: RefCell::default(),
            findings: RefCell::default(),
        }
    }

    /// NodeOverlays count unless this turns them off.
    #[must_use]
    pub fn with_overlays(mut self, are_used: bool) -> Self {
        self.overlays.retain(|_| are_used);
        self
    }

    /// Guesses for these pods, rather than for those that are pending.
    pub(crate) fn for_pods<'s>(self, shapes: impl Iterator<Item = &'s PodShape>) -> Self {
        Self { asked: Asked::of(self.snapshot, shapes).into(), ..self }
    }

    /// The ways in which a new node may turn out. There are several where the cluster does not show whether a device
    /// plugin or a DRA driver will serve some hardware: one node never has both. Device plugins come first.
    pub fn setups(
        &self,
        pool: &NodePool,
        class: &NodeClass,
        instance_type: &InstanceType,
        labels: &dyn Labelled,
    ) -> Vec<Setup> {
        let launch = Launch { pool, class: &class.object, instance_type, labels };
        let mut supplies = self.taught(launch);
        self.guess(launch, &mut supplies);
        supplies.setups(instance_type, self.asked().efa)
    }

    /// The prediction, corrected by what was stored and by the initialized nodes that exist now.
    fn taught(&self, launch: Launch) -> Supplies {
        let mut supplies = self.untaught(launch, &self.profiles_of(launch.labels));
        let findings = self.pool_findings(launch.pool);
        if findings.is_empty() && launch.pool.annotation(tenon_api::keys::LEARNT).is_none() {
            return supplies;
        }
        let (stored, evidence) = (self.stored_lesson(launch), self.evidence(launch, |_| Maturity::Starting));
        let lesson = if evidence.has_witnesses() {
            Some(self.study(launch, &supplies, stored, &evidence).lesson)
        } else {
            self.learn_from_other_types(launch, &findings, &mut supplies);
            stored
        };
        lesson.iter().for_each(|lesson| supplies.learn(lesson));
        self.apply_failures(launch, &findings, &mut supplies);
        supplies
    }

    fn untaught(&self, launch: Launch, profiles: &[&DeviceProfile]) -> Supplies {
        let (class, facts) = (self.class_settings(launch), &launch.instance_type.facts);
        let launch = Launch { labels: &Over(launch.labels, &class.user_data.labels), ..launch };
        let mut supplies = self.hardware(launch, profiles);
        supplies.late_labels.extend(class.user_data.labels.clone());
        supplies.resources.override_with(&class.user_data.huge_pages);
        profiles.iter().rev().for_each(|profile| supplies.add_devices_of(profile));
        self.apply_overlays(launch, &mut supplies);
        if !facts.enclaves && supplies.resources.contains(NITRO_SANDBOX) {
            supplies.resources.set(NITRO_SANDBOX, 0);
        }
        if supplies.family(Some(Family::Efa)).is_some() && !supplies.resources.contains(HUGE_PAGES_2MI) {
            // A class that lists its interfaces attaches the EFAs to every node.
            match images::huge_pages_for_efa(launch.class.spec.family(), facts) {
                bytes if bytes == 0 || launch.class.spec.network_interfaces.is_empty() => {
                    supplies.efa_huge_pages = bytes
                }
                bytes => supplies.resources.set(HUGE_PAGES_2MI, bytes),
            }
        }
        self.guess_devices(launch, &mut supplies);
        profiles.iter().rev().for_each(|profile| supplies.amend_by(profile));
        supplies
    }

    /// Resources cannot differ by zone or capacity type, so an overlay's requirements on those are ignored.
    fn apply_overlays(&self, launch: Launch, supplies: &mut Supplies) {
        let holds =
            |wanted: &Requirement| providers::is_of_the_purchase(&wanted.key) || wanted.matches_node(&launch.labels);
        for overlay in self.overlays.iter().filter(|overlay| overlay.requirements.iter().all(holds)) {
            overlay.capacity.iter().for_each(|(name, amount)| supplies.set_resource(name, amount, None));
            supplies.is_overlaid = true;
        }
    }

    fn asked(&self) -> &Asked {
        self.asked.get_or_init(|| Asked::of_pending(self.snapshot))
    }

    fn class_settings(&self, launch: Launch) -> Rc<ClassSettings> {
        let (name, spec) = (launch.class.metadata.name.as_deref().unwrap_or_default(), &launch.class.spec);
        if let Some(settings) = self.class_settings.borrow().get(name) {
            return Rc::clone(settings);
        }
        let settings = Rc::new(ClassSettings {
            built_in: BuiltIn::of(spec),
            user_data: UserData::of(spec),
            lower_case_user_data: spec.user_data.as_deref().unwrap_or_default().to_ascii_lowercase(),
            digest: lesson::class_digest(launch.class),
        });
        self.class_settings.borrow_mut().insert(name.to_owned(), Rc::clone(&settings));
        settings
    }

    fn profiles_of(&self, labels: &dyn Labelled) -> Vec<&'a DeviceProfile> {
        self.profiles.iter().copied().filter(|profile| profile.describes(&labels)).collect()
    }
}

/// The profiles that are ignored, and why.
pub(crate) fn ignored_profiles(snapshot: &Snapshot) -> impl Iterator<Item = Warning> {
    snapshot.devices.profiles.values().filter_map(|profile| {
        let (object, problem) = (ObjectRef::cluster("DeviceProfile", &profile.name), profile.problem.as_ref()?);
        Some(Warning { object, reason: "InvalidDeviceProfile", message: format!("the profile is ignored: {problem}") })
    })
}

/// The rules over node labels that a prediction turns on: the selectors of drivers, and of profiles.
pub(crate) fn deciding_rules(snapshot: &Snapshot) -> impl Iterator<Item = &Requirement> {
    let shapes = snapshot.daemon_sets.values().filter(|set| !family::roles(set).is_empty()).map(|set| &set.shape);
    let of_drivers = shapes.flat_map(|shape| {
        let terms = shape.node_affinity.iter().flat_map(|affinity| &affinity.terms);
        shape.node_selector.iter().chain(terms.flat_map(|term| term.labels.iter()))
    });
    of_drivers.chain(snapshot.devices.profiles.values().flat_map(|profile| profile.requirements.iter()))
}
