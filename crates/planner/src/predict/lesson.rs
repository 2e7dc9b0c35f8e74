//! What real nodes have shown, kept in their pool's `tenon.sh/learnt` annotation so that it outlives them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tenon_api::keys;
use tenon_model::device::ResourceSliceTemplate;
use tenon_model::{Labels, NodePool, Resources};

use super::{Launch, Predictor};

const VERSION: u32 = 1;
/// Half of what the API server allows for all of an object's annotations.
const MAX_BYTES: usize = 128 << 10;

/// By instance type.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lessons(pub BTreeMap<String, Lesson>);

/// Where the nodes of one pool and type differ from the prediction, or settle what it left open.
///
/// It is stored, so fields may be added with a default but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lesson {
    /// A digest of the image, settings, profiles and drivers under which it was learnt. It lapses with them.
    pub basis: String,
    /// The node that last taught something.
    pub node: String,
    /// That node has a NodeClaim, so what it lacks is evidence too.
    pub vouched: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocatable_memory: Option<i64>,
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<ResourceSliceTemplate>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// Counts that looked like a fault, by driver or resource. They are believed once a second node shows them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub suspects: BTreeMap<String, Suspect>,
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
        let Self { allocatable_memory, resources, slices, labels, suspects, .. } = self;
        allocatable_memory.is_none()
            && resources.is_empty()
            && slices.is_empty()
            && labels.is_empty()
            && suspects.is_empty()
    }
}

impl Lessons {
    /// What cannot be read is as good as never learnt.
    pub fn of(pool: &NodePool) -> Self {
        let stored = pool.annotation(keys::LEARNT).and_then(|text| serde_json::from_str::<Stored<_>>(text).ok());
        Self(stored.filter(|stored| stored.version == VERSION).map(|stored| stored.types).unwrap_or_default())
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

impl Predictor<'_> {
    pub(super) fn stored_lesson(&self, launch: Launch) -> Option<Lesson> {
        launch.pool.annotation(keys::LEARNT)?;
        let mut cache = self.lessons.borrow_mut();
        let lessons = cache.entry(launch.pool.name.clone()).or_insert_with(|| Rc::new(Lessons::of(launch.pool)));
        lessons.0.get(&launch.instance_type.name).filter(|lesson| lesson.basis == self.basis(launch)).cloned()
    }

    pub(super) fn basis(&self, launch: Launch) -> String {
        let (class, spec) = (launch.class, &launch.class.spec);
        let images = class.status.as_ref().map_or(&[][..], |status| &status.amis);
        let image = tenon_catalog::image_for(images, &launch.instance_type.labels).map(|image| &image.id);
        let settings = (&spec.ami_selector_terms, &spec.user_data, &spec.kubelet, &spec.network_interfaces);
        let profiles: Vec<_> =
            self.profiles_of(launch.labels).into_iter().map(super::observe::profile_digest).collect();
        let drivers: Vec<_> = self.providers.images().collect();
        let pool = (&launch.pool.labels, serde_json::to_string(&launch.pool.object.spec.template.spec.taints).ok());
        digest((image, serde_json::to_string(&settings).ok(), pool, profiles, drivers))
    }
}
