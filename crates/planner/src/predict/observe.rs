//! Compares real nodes with their prediction. A node that has settled is believed, whatever it shows.
//!
//! There is one exception. EC2 says how many GPUs a type has, so a count that does not divide evenly among them, such
//! as 7 of 8, is likelier a broken GPU. The type is then avoided, and the count believed once a second node shows it.
//! Taints and empty slices teach nothing.

mod devices;
mod differences;
mod failures;
mod labels;
mod sizes;
mod study;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use tenon_api::nodeclaim::{INITIALIZED, REGISTERED};
use tenon_api::{ConditionStatus, keys};
use tenon_model::device::{DeviceProfile, ResourceSlice};
use tenon_model::{Machine, Node, NodeClaim, Pod, Resources, Snapshot};

pub(super) use self::{differences::differences, labels::is_of_the_model};
use super::family::{Family, Style};
use super::lesson::{Lesson, digest};
use super::supply::Supplies;
use super::{LAUNCHED_WITH, Launch, Predictor};
use study::Study;

/// The newest few nodes of a type are enough to outvote a sick one.
const MAX_WITNESSES: usize = 4;
const HASH_ANNOTATION: &str = "karpenter.k8s.aws/ec2nodeclass-hash";

/// How much can be concluded from a node that is not initialized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Maturity {
    /// Nothing: drivers pass through states that are not final.
    Starting,
    /// What it shows, it has.
    Settled,
    /// What it does not show, it will not get.
    Final,
    /// It has failed.
    Overdue,
}

impl Maturity {
    /// As far as a NodeClaim's conditions tell.
    fn of(claim: &NodeClaim) -> Self {
        let has_timed_out = |stage| {
            claim
                .condition(stage)
                .is_some_and(|it| it.status == ConditionStatus::False && it.reason.ends_with("Timeout"))
        };
        match () {
            () if claim.is_initialized() => Self::Final,
            () if has_timed_out(INITIALIZED) || has_timed_out(REGISTERED) => Self::Overdue,
            () => Self::Starting,
        }
    }
}

/// What the nodes of one pool and type show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    pub lesson: Lesson,
    /// Where the prediction is wrong: the kind of difference (`devices`, `attributes`, `resources`, `labels`,
    /// `memory`, `size` or `suspect`), and a clause that tells it.
    pub differences: Vec<(&'static str, String)>,
    /// The DeviceProfiles that some of those differences contradict, each with a clause that tells how.
    pub contradicted: Vec<(String, String)>,
    /// The families of devices that a node offers in full.
    pub(super) working: Vec<Family>,
    /// What was predicted of each size that the lesson corrects.
    pub(super) predicted: Resources,
}

/// The DaemonSets' pods and the static pods on a node.
fn own_pods<'a>(snapshot: &'a Snapshot, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'a> {
    snapshot.pods.on(&node.name).own().iter().map(|pod| &**pod).filter(|pod| pod.is_active())
}

pub(super) struct Witnesses<'a> {
    /// By pool and instance type, newest first.
    machines: HashMap<(&'a str, &'a str), Vec<Machine<'a>>>,
    slices: HashMap<&'a str, Vec<&'a ResourceSlice>>,
    /// Those whose devices belong to no node.
    pub(super) drivers_without_nodes: HashSet<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) struct Witness<'a> {
    node: &'a Node,
    claim: Option<&'a NodeClaim>,
    is_final: bool,
}

/// The machines of one pool and type that were launched as a new one would be, and that have something to tell.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    witnesses: Vec<Witness<'a>>,
    overdue: Vec<(&'a NodeClaim, Option<&'a Node>)>,
}

impl Evidence<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.witnesses.is_empty() && self.overdue.is_empty()
    }

    pub(super) fn has_witnesses(&self) -> bool {
        !self.witnesses.is_empty()
    }
}

/// The value of a new NodeClaim's `tenon.sh/device-profiles` annotation: the profiles in force at its launch.
pub fn profile_stamp(snapshot: &Snapshot) -> Option<String> {
    let profiles = &snapshot.devices.profiles;
    (!profiles.is_empty()).then(|| profiles.values().map(|profile| profile_digest(profile)).join(","))
}

pub(super) fn profile_digest(profile: &DeviceProfile) -> String {
    digest((&profile.name, serde_json::to_string(&profile.object.spec).ok()))
}

impl<'a> Witnesses<'a> {
    /// The slices that belong to one node and to their pool's newest generation.
    pub(super) fn slices_of(&self, node: &str) -> Vec<&'a ResourceSlice> {
        ResourceSlice::newest(self.slices.get(node).cloned().unwrap_or_default())
    }

    /// The instance types that a pool has machines of, each with the claim of its newest.
    pub(super) fn types_of(&self, pool: &str) -> impl Iterator<Item = (&'a str, Option<&'a NodeClaim>)> {
        let own = self.machines.iter().filter(move |((name, _), _)| *name == pool);
        own.map(|((_, instance_type), all)| (*instance_type, all.first().and_then(|newest| newest.claim)))
    }

    fn new(snapshot: &'a Snapshot) -> Self {
        let key = |machine: &Machine<'a>| machine.label(keys::NODE_POOL).zip(machine.label(keys::INSTANCE_TYPE));
        let mut machines = snapshot.machines().into_iter().filter_map(|it| Some((key(&it)?, it))).into_group_map();
        for all in machines.values_mut() {
            all.sort_by_key(|one| (one.node.is_none(), Reverse(one.node.and_then(|node| node.created)), one.name()));
        }
        let slices = || snapshot.devices.slices.values();
        Self {
            machines,
            slices: slices().filter_map(|slice| Some((slice.node_name()?, &**slice))).into_group_map(),
            drivers_without_nodes: slices()
                .filter(|it| it.node_name().is_none())
                .map(|it| it.driver.as_str())
                .collect(),
        }
    }
}

impl Witness<'_> {
    /// Whether the pool launched it. Anyone can give a Node a pool's label.
    fn is_ours(&self) -> bool {
        self.claim.is_some() || self.node.label(keys::INITIALIZED).is_some()
    }
}

/// Whether a NodeClaim was bought for a family's devices in one style.
fn was_bought_for(claim: &NodeClaim, family: Family, style: Style) -> bool {
    let drivers = claim.annotation(keys::REQUESTED_DRA_DRIVERS).unwrap_or_default();
    let by_claim = drivers.split(',').any(|driver| family.driver() == Some(driver));
    if style == Style::Dra { by_claim } else { !by_claim && claim.requests.iter().any(|(name, _)| family.owns(name)) }
}

impl<'a> Predictor<'a> {
    pub(super) fn witnesses(&self) -> &Witnesses<'a> {
        self.witnesses.get_or_init(|| Witnesses::new(self.snapshot))
    }

    pub(super) fn evidence(&self, launch: Launch, maturity: impl Fn(&NodeClaim) -> Maturity) -> Evidence<'a> {
        let mut evidence = Evidence::default();
        let Some(all) = self.witnesses().machines.get(&(&launch.pool.name, &launch.instance_type.name)) else {
            return evidence;
        };
        let is_current = self.currency(launch);
        for machine in all {
            let maturity = match machine.claim {
                Some(claim) if !claim.is_initialized() => Maturity::of(claim).max(maturity(claim)),
                _ => Maturity::Final,
            };
            let is_wanted = maturity == Maturity::Overdue || evidence.witnesses.len() < MAX_WITNESSES;
            if maturity == Maturity::Starting || !is_wanted || !is_current(machine) {
                continue;
            }
            evidence
                .overdue
                .extend(machine.claim.filter(|_| maturity == Maturity::Overdue).map(|it| (it, machine.node)));
            let is_sound =
                |node: &&Node| node.is_ready() && !machine.is_deleting() && self.unfinished_setup(node).is_none();
            let witness = |node| Witness { node, claim: machine.claim, is_final: maturity >= Maturity::Final };
            evidence.witnesses.extend(machine.node.filter(is_sound).map(witness));
        }
        evidence
    }

    /// Tells whether a machine was launched as a new one would be. What cannot be checked passes, but for profiles.
    fn currency(&self, launch: Launch) -> impl Fn(&Machine) -> bool {
        let profiles: Vec<_> = self.profiles_of(launch.labels).into_iter().map(profile_digest).collect();
        let class_hash = launch.class.metadata.annotations.as_ref().and_then(|all| all.get(HASH_ANNOTATION));
        let images = launch.class.status.as_ref().map_or(&[][..], |status| &status.amis);
        let image = tenon_catalog::image_for(images, &launch.instance_type.labels).map(|image| image.id.as_str());
        let stamp = self.launch_stamp(launch.class);
        let agree = |own: Option<&str>, now: Option<&str>| own.zip(now).is_none_or(|(own, now)| own == now);
        move |machine| {
            // A pool may launch one type with different labels, which may decide the drivers that run.
            let mut open = launch.pool.requirements.iter().map(|own| own.key.as_str());
            let is_alike = open.all(|key| {
                tenon_catalog::labels::is_decided_by_offering(key)
                    || agree(machine.label(key), launch.labels.label(key))
            });
            let Some(claim) = machine.claim else { return is_alike && profiles.is_empty() };
            let mut stamps = claim.annotation(LAUNCHED_WITH).unwrap_or_default().split(',').zip(stamp.split(','));
            is_alike
                && agree(claim.image(), image)
                && agree(claim.annotation(HASH_ANNOTATION), class_hash.map(String::as_str))
                && agree(claim.annotation(keys::NODE_POOL_HASH), launch.pool.annotation(keys::NODE_POOL_HASH))
                && stamps.all(|(own, now)| own.is_empty() || now.is_empty() || own == now)
                && profiles.iter().all(|it| claim.annotation(keys::DEVICE_PROFILES).unwrap_or_default().contains(it))
        }
    }

    /// Brings a stored lesson up to date. The finding's differences and contradictions are left to the caller.
    pub(super) fn study(
        &self,
        launch: Launch,
        predicted: &Supplies,
        stored: Option<Lesson>,
        evidence: &Evidence,
    ) -> Finding {
        let blank =
            || Lesson { basis: self.basis(launch), settings: self.settings_digest(launch), ..Lesson::default() };
        let mut study =
            Study { predictor: self, launch, predicted, lesson: stored.unwrap_or_else(blank), sound: Vec::new() };
        for witness in &evidence.witnesses {
            study.crediting(witness, |study| {
                study.resources(*witness);
                study.slices(*witness, &self.witnesses().slices_of(&witness.node.name));
            });
        }
        let ours: Vec<_> = evidence.witnesses.iter().filter(|witness| witness.is_ours()).copied().collect();
        study.labels(&evidence.witnesses);
        study.daemons(&ours);
        study.sizes(&ours);
        evidence.overdue.iter().rev().for_each(|(claim, node)| study.failure(claim, *node));
        let working = study.sound.iter().filter_map(|name| Family::of_resource(name).or(Family::of_driver(name)));
        let sizes = study.lesson.all_sizes().map(|(name, _)| (name, predicted.size(launch.instance_type, name)));
        Finding { working: working.collect(), predicted: sizes.collect(), lesson: study.lesson, ..Finding::default() }
    }
}
