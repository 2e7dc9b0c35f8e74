//! What a node will offer before it exists: extended resources, ResourceSlices and the labels that come after boot.
//!
//! Each family of hardware becomes a `supply`, which the sources refine in turn: the catalog's tables, the cluster's
//! DaemonSets (`providers`) and the class's user data, then `DeviceProfile`s. Last comes what real nodes showed
//! (`observe`, `lesson`, `other_types`). Only nodes launched under today's profiles count, so a profile yields only where it has been
//! proved wrong. `missing` compares a real node with what it was bought for.

mod checkup;
mod family;
mod hardware;
mod lesson;
mod missing;
mod observe;
mod other_types;
mod providers;
mod setup;
mod supply;
mod survey;

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use tenon_api::EC2NodeClass;
use tenon_catalog::devices::bottlerocket::BuiltIn;
use tenon_catalog::{Catalog, InstanceType};
use tenon_model::device::DeviceProfile;
use tenon_model::{Labelled, NodeClass, NodePool, ObjectRef, Requirement, Snapshot};

pub use lesson::{Lesson, Lessons};
pub use missing::{Missing, Provider};
pub use observe::{Finding, profile_stamp};
pub use setup::Setup;
pub use survey::{Findings, profile_matches};

use crate::Warning;
use observe::Witnesses;
use providers::Providers;
use supply::Supplies;

pub use self::checkup::Service;

/// Serves one snapshot. Whatever takes time is worked out when it is first needed.
pub struct Predictor<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    providers: Providers<'a>,
    /// Strongest first.
    profiles: Vec<&'a DeviceProfile>,
    witnesses: OnceCell<Witnesses<'a>>,
    /// By class.
    built_in: RefCell<HashMap<String, Result<Option<BuiltIn>, String>>>,
    /// By pool.
    lessons: RefCell<HashMap<String, Rc<Lessons>>>,
    findings: RefCell<HashMap<String, Rc<Findings>>>,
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
        let providers = Providers::new(snapshot);
        Self {
            snapshot,
            catalog,
            providers,
            profiles,
            witnesses: OnceCell::new(),
            built_in: RefCell::default(),
            lessons: RefCell::default(),
            findings: RefCell::default(),
        }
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
        self.taught(Launch { pool, class: &class.object, instance_type, labels }).setups()
    }

    /// The prediction, corrected by what was stored and by the initialized nodes that exist now.
    fn taught(&self, launch: Launch) -> Supplies {
        let mut supplies = self.untaught(launch);
        let (stored, witnesses) = (self.stored_lesson(launch), self.witnesses_of(launch, |_| false));
        let lesson = if witnesses.is_empty() {
            self.learn_from_other_types(launch, &mut supplies);
            stored
        } else {
            Some(self.study(launch, &supplies, stored, &witnesses).lesson)
        };
        lesson.iter().for_each(|lesson| supplies.learn(lesson));
        supplies
    }

    fn untaught(&self, launch: Launch) -> Supplies {
        let profiles = self.profiles_of(launch.labels);
        let mut supplies = self.hardware(launch, &profiles);
        profiles.iter().rev().for_each(|profile| supplies.add_devices_of(profile));
        profiles.iter().rev().for_each(|profile| supplies.amend_by(profile));
        supplies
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
