//! What real nodes have shown, kept in their pool's `tenon.sh/learnt` annotation so that it outlives them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tenon_api::keys;
use tenon_model::device::ResourceSliceTemplate;
use tenon_model::{Labels, NodePool, Resources};

use super::family::{Family, Role, Style};
use super::gpu_settings::{config_map, config_sources};
use super::{Findings, Launch, Predictor};

const VERSION: u32 = 1;
/// Half of what the API server allows for all of an object's annotations.
const MAX_BYTES: usize = 128 << 10;

/// How long a type is avoided because one of its nodes lacked devices. The fault may have been that machine's alone.
const DOUBT_LASTS: SignedDuration = SignedDuration::from_hours(6);

/// By instance type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lessons(pub BTreeMap<String, Lesson>);

/// Where the nodes of one pool and type differ from the prediction, or settle what it left open.
///
/// It is stored, so fields may be added with a default but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lesson {
    /// A digest of the image, user data, profiles and drivers' images under which it was learnt. It lapses with them.
    pub basis: String,
    /// The same for the drivers' settings, the overlays and the rest of the class. Older lessons lack it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub settings: String,
    /// The node that last taught something.
    pub node: String,
    /// That node has a NodeClaim, so what it lacks is evidence too.
    pub vouched: bool,
    /// Before huge pages come out of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocatable_memory: Option<i64>,
    /// The other resources of no family of devices, and the attach limits. Zero says that there is none.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub sizes: Resources,
    /// In millicores, where the node has fewer CPUs than its type, as it does without hyperthreading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_capacity: Option<i64>,
    /// The bytes of 2 MiB pages on a node with an EFA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efa_huge_pages: Option<i64>,
    /// By `namespace/name`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub daemon_sets: BTreeMap<String, DaemonRequests>,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub static_pods: Resources,
    /// What the plugins of the known families advertise.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<ResourceSliceTemplate>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub absent_labels: BTreeSet<String>,
    /// Counts that looked like a fault, by driver or resource. They are believed once a second node shows them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub suspects: BTreeMap<String, Suspect>,
    /// By family of devices, the last node that never offered any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, Failure>,
    /// When the suspects or failures last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubted_since: Option<Timestamp>,
}

/// The requests of a DaemonSet's template, and those of the pods that were made from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DaemonRequests {
    pub stated: Resources,
    pub seen: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub node: String,
    pub was_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub node: String,
    pub count: i64,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    types: T,
}

impl Lesson {
    pub fn is_empty(&self) -> bool {
        let Self { basis, settings, node, vouched, doubted_since, .. } = self.clone();
        *self == Self { basis, settings, node, vouched, doubted_since, ..Self::default() }
    }

    /// Whether it holds a family's devices as one style serves them.
    pub(super) fn shows(&self, family: Family, style: Style) -> bool {
        match style {
            Style::Plugin => self.resources.iter().any(|(name, _)| family.owns(name)),
            Style::Dra => self.slices.iter().any(|slice| family.driver() == Some(&slice.driver)),
        }
    }

    pub(super) fn all_sizes(&self) -> impl Iterator<Item = (&str, i64)> {
        self.sizes.iter().chain(self.allocatable_memory.map(|bytes| (Resources::MEMORY, bytes)))
    }

    pub(super) fn size(&self, name: &str) -> Option<i64> {
        self.all_sizes().find(|(own, _)| *own == name).map(|(_, amount)| amount)
    }

    pub(super) fn set_size(&mut self, name: &str, amount: Option<i64>) {
        match (name, amount) {
            (Resources::MEMORY, _) => self.allocatable_memory = amount,
            (_, Some(amount)) => self.sizes.set(name, amount),
            (_, None) => self.sizes.remove(name),
        }
    }
}

impl Lessons {
    /// What cannot be read is as good as never learnt.
    pub fn of(pool: &NodePool) -> Self {
        let stored = pool.annotation(keys::LEARNT).and_then(|text| serde_json::from_str::<Stored<_>>(text).ok());
        Self(stored.filter(|stored| stored.version == VERSION).map(|stored| stored.types).unwrap_or_default())
    }

    /// What to store now. A lesson that has lapsed stays until another replaces it: it holds again after a rollback.
    #[must_use]
    pub fn updated(mut self, findings: &Findings, now: Timestamp) -> Self {
        for (name, finding) in findings {
            let mut lesson = finding.lesson.clone();
            let same =
                self.0.get(name).filter(|old| (&old.suspects, &old.failures) == (&lesson.suspects, &lesson.failures));
            let since = same.and_then(|old| old.doubted_since).unwrap_or(now);
            if now.duration_since(since) >= DOUBT_LASTS {
                (lesson.suspects, lesson.failures) = Default::default();
            }
            lesson.doubted_since = (!lesson.suspects.is_empty() || !lesson.failures.is_empty()).then_some(since);
            self.0.insert(name.clone(), lesson);
        }
        self.0.retain(|_, lesson| !lesson.is_empty());
        self
    }

    /// The annotation's value. Lessons that do not fit are left out, largest first; their nodes teach them while they live.
    pub fn encode(&self) -> Option<String> {
        let size = |lesson: &Lesson| serde_json::to_string(lesson).map_or(MAX_BYTES, |text| text.len());
        let mut sized: Vec<_> = self.0.iter().map(|(name, lesson)| (name.len() + size(lesson), name, lesson)).collect();
        sized.sort_by_key(|(size, ..)| *size);
        let mut left = MAX_BYTES;
        let fitting = sized.into_iter().map_while(|(size, name, lesson)| {
            left = left.checked_sub(size)?;
            Some((name, lesson))
        });
        let types: BTreeMap<_, _> = fitting.collect();
        serde_json::to_string(&Stored { version: VERSION, types: &types }).ok().filter(|_| !types.is_empty())
    }
}

pub(super) fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Covers the fields that decide a node's size and devices.
pub(super) fn class_digest(class: &tenon_api::EC2NodeClass) -> String {
    let spec = &class.spec;
    let software = (spec.family(), &spec.user_data, &spec.kubelet);
    let hardware =
        (&spec.block_device_mappings, &spec.instance_store_policy, &spec.cpu_options, &spec.network_interfaces);
    digest(serde_json::to_string(&(software, hardware)).ok())
}

impl Predictor<'_> {
    pub(super) fn stored_lesson(&self, launch: Launch) -> Option<Lesson> {
        launch.pool.annotation(keys::LEARNT)?;
        let mut cache = self.lessons.borrow_mut();
        let lessons = cache.entry(launch.pool.name.clone()).or_insert_with(|| Rc::new(Lessons::of(launch.pool)));
        let lesson = lessons.0.get(&launch.instance_type.name).filter(|lesson| lesson.basis == self.basis(launch))?;
        let settings = self.settings_digest(launch);
        (lesson.settings.is_empty() || lesson.settings == settings).then(|| Lesson { settings, ..lesson.clone() })
    }

    pub(super) fn settings_digest(&self, launch: Launch) -> String {
        let of_cluster = self.cluster_digest.get_or_init(|| {
            let programs = self.providers.all().map(|(_, set)| {
                let maps = config_sources(set).map(|source| config_map(self.snapshot, set, &source.name));
                let placement = (&set.shape.node_selector, &set.shape.node_affinity, &set.shape.tolerations);
                (&set.containers, &set.annotations, placement, maps.collect::<Vec<_>>())
            });
            let overlays = self.snapshot.node_overlays.values().filter(|overlay| !overlay.capacity.is_empty());
            let overlays = overlays.map(|overlay| (&overlay.requirements, &overlay.capacity));
            digest((programs.collect::<Vec<_>>(), overlays.collect::<Vec<_>>()))
        });
        digest((of_cluster, &self.class_settings(launch).digest))
    }

    /// The value of a new NodeClaim's [`super::LAUNCHED_WITH`]: digests of its class, and of the device plugins'
    /// ConfigMaps if any can be read. A running node follows a change of neither.
    pub(crate) fn launch_stamp(&self, class: &tenon_api::EC2NodeClass) -> String {
        let plugins = self.providers.of(Role::Serves(Family::Nvidia, Style::Plugin));
        let maps =
            plugins.flat_map(|set| config_sources(set).filter_map(|it| config_map(self.snapshot, set, &it.name)));
        let maps: Vec<_> = maps.collect();
        format!("{},{}", class_digest(class), if maps.is_empty() { String::new() } else { digest(maps) })
    }

    /// Stored lessons hold this digest, so what goes into it must never change.
    pub(super) fn basis(&self, launch: Launch) -> String {
        let (class, spec) = (launch.class, &launch.class.spec);
        let images = class.status.as_ref().map_or(&[][..], |status| &status.amis);
        let image = tenon_catalog::image_for(images, &launch.instance_type.labels).map(|image| &image.id);
        let settings = (&spec.ami_selector_terms, &spec.user_data, &spec.kubelet, &spec.network_interfaces);
        let profiles: Vec<_> =
            self.profiles_of(launch.labels).into_iter().map(super::observe::profile_digest).collect();
        let drivers: Vec<_> = (self.providers.all())
            .filter(|(role, set)| role.has_table() && !self.providers.is_operand(set))
            .flat_map(|(_, set)| &set.containers)
            .map(|program| program.image.as_str())
            .collect();
        let pool = (&launch.pool.labels, serde_json::to_string(&launch.pool.object.spec.template.spec.taints).ok());
        digest((image, serde_json::to_string(&settings).ok(), pool, profiles, drivers))
    }
}
