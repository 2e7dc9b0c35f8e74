//! Compares real nodes with their prediction, and tells a wrong prediction from a sick node.
//!
//! EC2 says how many GPUs a type has, and every one of them is set up alike. So a count that divides evenly among them
//! is a fact of the type, such as other sharing, and one node is enough to learn it. Any other count, such as 7 of 8,
//! is taken for a fault of that node until a second one shows the same. Taints and empty slices teach nothing.

mod devices;
mod study;

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use tenon_api::keys;
use tenon_model::device::{DeviceProfile, ResourceSlice};
use tenon_model::{Machine, Node, NodeClaim, Snapshot};

use super::family::{Family, Style};
use super::lesson::{Lesson, digest};
use super::supply::Supplies;
use super::{Launch, Predictor};
use study::Study;

/// The newest few nodes of a type are enough to outvote a sick one.
const MAX_WITNESSES: usize = 4;
const HASH_ANNOTATION: &str = "karpenter.k8s.aws/ec2nodeclass-hash";

/// What the nodes of one pool and type show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    pub lesson: Lesson,
    /// Where the prediction is wrong: the kind of difference (`devices`, `attributes`, `resources`, `labels`,
    /// `memory` or `suspect`), and a clause that tells it.
    pub differences: Vec<(&'static str, String)>,
}

pub(super) struct Witnesses<'a> {
    /// By pool and instance type, newest first.
    machines: HashMap<(&'a str, &'a str), Vec<Witness<'a>>>,
    slices: HashMap<&'a str, Vec<&'a ResourceSlice>>,
}

#[derive(Clone, Copy)]
pub(super) struct Witness<'a> {
    node: &'a Node,
    claim: Option<&'a NodeClaim>,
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

    /// The instance types that a pool has nodes of, each with the claim of its newest.
    pub(super) fn types_of(&self, pool: &str) -> impl Iterator<Item = (&'a str, Option<&'a NodeClaim>)> {
        let own = self.machines.iter().filter(move |((name, _), _)| *name == pool);
        own.map(|((_, instance_type), all)| (*instance_type, all.first().and_then(|newest| newest.claim)))
    }

    fn new(snapshot: &'a Snapshot) -> Self {
        let mut machines = HashMap::<_, Vec<_>>::new();
        for machine @ Machine { claim, node } in snapshot.machines() {
            let key = machine.label(keys::NODE_POOL).zip(machine.label(keys::INSTANCE_TYPE));
            if let Some((key, node)) = key.zip(node).filter(|(_, node)| node.is_ready() && !machine.is_deleting()) {
                machines.entry(key).or_default().push(Witness { node, claim });
            }
        }
        machines.values_mut().for_each(|all| all.sort_by_key(|one| (Reverse(one.node.created), &one.node.name)));
        let slices = snapshot.devices.slices.values().filter_map(|slice| Some((slice.node_name()?, &**slice)));
        Self { machines, slices: slices.into_group_map() }
    }
}

impl Witness<'_> {
    /// Whether it was bought for a family's devices in one style.
    fn was_bought_for(&self, family: Family, style: Style) -> bool {
        self.claim.is_some_and(|claim| {
            let drivers = claim.annotation(keys::REQUESTED_DRA_DRIVERS).unwrap_or_default();
            let by_claim = drivers.split(',').any(|driver| family.driver() == Some(driver));
            if style == Style::Dra {
                by_claim
            } else {
                !by_claim && claim.requests.iter().any(|(name, _)| family.owns(name))
            }
        })
    }

    /// Whether it was launched as a new node would be. What cannot be checked passes, but for profiles.
    fn is_current(&self, launch: Launch, profiles: &[&DeviceProfile]) -> bool {
        let Some(claim) = self.claim else { return profiles.is_empty() };
        let agree = |own: Option<&str>, now: Option<&str>| own.zip(now).is_none_or(|(own, now)| own == now);
        let class_hash = launch.class.metadata.annotations.as_ref().and_then(|all| all.get(HASH_ANNOTATION));
        let images = launch.class.status.as_ref().map_or(&[][..], |status| &status.amis);
        let image = tenon_catalog::image_for(images, &launch.instance_type.labels).map(|image| image.id.as_str());
        let stamp = claim.annotation(keys::DEVICE_PROFILES).unwrap_or_default();
        agree(claim.image(), image)
            && agree(claim.annotation(HASH_ANNOTATION), class_hash.map(String::as_str))
            && agree(claim.annotation(keys::NODE_POOL_HASH), launch.pool.annotation(keys::NODE_POOL_HASH))
            && profiles.iter().all(|profile| stamp.contains(&profile_digest(profile)))
    }
}

impl<'a> Predictor<'a> {
    pub(super) fn witnesses(&self) -> &Witnesses<'a> {
        self.witnesses.get_or_init(|| Witnesses::new(self.snapshot))
    }

    pub(super) fn witnesses_of(&self, launch: Launch, settled: impl Fn(&Node) -> bool) -> Vec<Witness<'a>> {
        let witnesses = self.witnesses();
        let Some(all) = witnesses.machines.get(&(&launch.pool.name, &launch.instance_type.name)) else {
            return Vec::new();
        };
        let profiles = self.profiles_of(launch.labels);
        let done = all.iter().filter(|one| one.claim.is_none_or(NodeClaim::is_initialized) || settled(one.node));
        // A pool may launch one type with different labels, which may decide the drivers that run.
        let alike = done.filter(|one| {
            let mut open =
                launch.pool.requirements.iter().filter_map(|own| Some((&own.key, launch.labels.label(&own.key)?)));
            open.all(|(key, value)| {
                tenon_catalog::labels::is_decided_by_offering(key) || one.node.label(key).is_none_or(|own| own == value)
            })
        });
        alike.filter(|one| one.is_current(launch, &profiles)).take(MAX_WITNESSES).copied().collect()
    }

    pub(super) fn study(
        &self,
        launch: Launch,
        predicted: &Supplies,
        stored: Option<Lesson>,
        witnesses: &[Witness],
    ) -> Finding {
        let before = stored.unwrap_or_else(|| Lesson { basis: self.basis(launch), ..Lesson::default() });
        let mut study = Study { launch, predicted, snapshot: self.snapshot, lesson: before.clone(), sound: Vec::new() };
        for witness in witnesses {
            let earlier = study.lesson.clone();
            study.resources(*witness);
            study.slices(*witness, &self.witnesses().slices_of(&witness.node.name));
            study.labels(witness.node);
            if study.lesson != earlier {
                (study.lesson.node, study.lesson.vouched) = (witness.node.name.clone(), witness.claim.is_some());
            }
        }
        study.memory(witnesses);
        Finding { differences: study.differences(), lesson: study.lesson }
    }
}
