//! The pods of a cluster, with the indexes that let a pass read the few that it needs.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    collections::BTreeSet,
    ops::{Bound, Index},
    sync::{Arc, LazyLock, OnceLock},
};

use super::{Phase, Pod};
use crate::{ObjectKey, Resources, Table};

/// Ordered by key. As with a [`Table`], clones share each part until one of them writes to it.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    all: Set,
    /// One for each [`Subset`].
    subsets: [Set; Subset::ALL.len()],
    by_node: Table<String, Residents>,
}

type Set = Arc<BTreeSet<ByKey>>;

#[derive(Clone, Copy)]
enum Subset {
    Starting,
    Unbound,
    Grouped,
    Repelling,
}

impl Subset {
    const ALL: [Self; 4] = [Self::Starting, Self::Unbound, Self::Grouped, Self::Repelling];

    fn holds(self, pod: &Pod) -> bool {
        match self {
            Self::Starting => pod.node_name.is_some() && pod.phase == Phase::Pending,
            Self::Unbound => pod.node_name.is_none(),
            Self::Grouped => !pod.memberships.is_empty() || pod.request().is_some(),
            Self::Repelling => pod.node_name.is_some() && !pod.shape.anti_affinity.is_empty(),
        }
    }
}

impl Pods {
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<Pod>> {
        self.all.get(key).map(|pod| &pod.0)
    }

    pub fn contains_key(&self, key: &ObjectKey) -> bool {
        self.all.contains(key)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.values().map(|pod| &pod.key)
    }

    pub fn values(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.all.iter().map(|pod| &pod.0)
    }

    pub fn in_namespace<'a>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        let first = ObjectKey::new(namespace, "");
        let from_first = self.all.range::<ObjectKey, _>((Bound::Included(&first), Bound::Unbounded));
        from_first.map(|pod| &pod.0).take_while(move |pod| pod.key.namespace == first.namespace)
    }

    pub fn unbound(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.subset(Subset::Unbound)
    }

    /// Those for which [`Pod::is_pending`] holds.
    pub fn pending(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unbound().filter(|pod| pod.is_pending())
    }

    /// Those in the phase `Pending`, with a node or without.
    pub fn not_started(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unbound().filter(|pod| pod.phase == Phase::Pending).chain(self.subset(Subset::Starting))
    }

    /// Those that name a group or a ProvisioningRequest.
    pub fn grouped(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.subset(Subset::Grouped)
    }

    /// Those that are bound and have a required anti-affinity.
    pub fn repelling(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.subset(Subset::Repelling)
    }

    pub fn on(&self, node: &str) -> &Residents {
        self.by_node.get(node).map_or(Residents::none(), |residents| residents)
    }

    pub fn by_node(&self) -> &Table<String, Residents> {
        &self.by_node
    }

    fn subset(&self, subset: Subset) -> impl Iterator<Item = &Arc<Pod>> {
        self.subsets[subset as usize].iter().map(|pod| &pod.0)
    }

    /// Adds a pod, in place of any that has its key.
    pub fn insert(&mut self, pod: Arc<Pod>) {
        if let Some(ByKey(old)) = Arc::make_mut(&mut self.all).replace(ByKey(Arc::clone(&pod))) {
            self.unindex(&old);
        }
        for subset in Subset::ALL.into_iter().filter(|subset| subset.holds(&pod)) {
            Arc::make_mut(&mut self.subsets[subset as usize]).insert(ByKey(Arc::clone(&pod)));
        }
        if let Some(node) = pod.node_name.clone() {
            Arc::make_mut(self.by_node.entry(node).or_default()).insert(pod);
        }
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<Pod>> {
        let ByKey(pod) = Arc::make_mut(&mut self.all).take(key)?;
        self.unindex(&pod);
        Some(pod)
    }

    /// Changes a pod, if it exists.
    pub fn edit(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.remove(key) {
            change(Arc::make_mut(&mut pod));
            self.insert(pod);
        }
    }

    /// These pods, each with a change.
    #[must_use]
    pub fn edited(&self, mut change: impl FnMut(&mut Pod)) -> Self {
        let edited = |mut pod: Arc<Pod>| {
            change(Arc::make_mut(&mut pod));
            pod
        };
        self.values().cloned().map(edited).collect()
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&Pod) -> bool) {
        let dropped: Vec<_> = self.values().filter(|pod| !keeps(pod)).cloned().collect();
        dropped.iter().for_each(|pod| drop(self.remove(&pod.key)));
    }

    fn unindex(&mut self, pod: &Pod) {
        for subset in Subset::ALL.into_iter().filter(|subset| subset.holds(pod)) {
            Arc::make_mut(&mut self.subsets[subset as usize]).remove(&pod.key);
        }
        if let Some(node) = &pod.node_name
            && let Some(residents) = self.by_node.get_mut(node).map(Arc::make_mut)
        {
            residents.remove(pod);
            if residents.pods.is_empty() {
                self.by_node.remove(node);
            }
        }
    }
}

impl Index<&ObjectKey> for Pods {
    type Output = Arc<Pod>;

    /// Panics if there is no such pod, as a map does.
    #[expect(clippy::expect_used, reason = "that is what indexing means")]
    fn index(&self, key: &ObjectKey) -> &Arc<Pod> {
        self.get(key).expect("a known pod")
    }
}

impl Extend<Arc<Pod>> for Pods {
    fn extend<I: IntoIterator<Item = Arc<Pod>>>(&mut self, pods: I) {
        pods.into_iter().for_each(|pod| self.insert(pod));
    }
}

impl FromIterator<Arc<Pod>> for Pods {
    fn from_iter<I: IntoIterator<Item = Arc<Pod>>>(pods: I) -> Self {
        let mut all = Self::default();
        all.extend(pods);
        all
    }
}

/// The pods that are bound to one node.
#[derive(Clone, Debug, Default)]
pub struct Residents {
    /// The node's own, then the other unfinished ones, then the finished ones; each part by key.
    pods: Vec<Arc<Pod>>,
    own: usize,
    unfinished: usize,
    requests: OnceLock<Resources>,
}

impl Residents {
    pub fn none() -> &'static Self {
        static NONE: LazyLock<Residents> = LazyLock::new(Residents::default);
        &NONE
    }

    pub fn all(&self) -> &[Arc<Pod>] {
        &self.pods
    }

    /// Those that take up room.
    pub fn unfinished(&self) -> &[Arc<Pod>] {
        &self.pods[..self.unfinished]
    }

    /// The unfinished ones for which [`Pod::belongs_to_node`] holds.
    pub fn own(&self) -> &[Arc<Pod>] {
        &self.pods[..self.own]
    }

    /// What the unfinished ones request together.
    pub fn requests(&self) -> &Resources {
        self.requests.get_or_init(|| {
            let mut sum = Resources::default();
            self.unfinished().iter().for_each(|pod| sum.add(&pod.shape.requests));
            sum
        })
    }

    fn insert(&mut self, pod: Arc<Pod>) {
        let at = self.pods.partition_point(|other| place(other) < place(&pod));
        self.pods.insert(at, pod);
        self.recount();
    }

    fn remove(&mut self, pod: &Pod) {
        if let Ok(at) = self.pods.binary_search_by_key(&place(pod), |other| place(other)) {
            self.pods.remove(at);
            self.recount();
        }
    }

    fn recount(&mut self) {
        self.unfinished = self.pods.partition_point(|pod| !pod.is_finished());
        self.own = self.unfinished().partition_point(|pod| pod.belongs_to_node());
        self.requests.take();
    }
}

fn place(pod: &Pod) -> (bool, bool, &ObjectKey) {
    (pod.is_finished(), !pod.belongs_to_node(), &pod.key)
}

/// A map would hold a second copy of each key, and copy them all on a write.
#[derive(Clone, Debug)]
struct ByKey(Arc<Pod>);

impl Borrow<ObjectKey> for ByKey {
    fn borrow(&self) -> &ObjectKey {
        &self.0.key
    }
}

impl Ord for ByKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key.cmp(&other.0.key)
    }
}

impl PartialOrd for ByKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.key == other.0.key
    }
}

impl Eq for ByKey {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Owner, PodShape};

    fn pod(name: &str, node: Option<&str>, owner: &str) -> Arc<Pod> {
        Arc::new(Pod {
            key: ObjectKey::new("default", name),
            node_name: node.map(str::to_owned),
            owner: Some(Owner { kind: owner.into(), name: "owner".into() }),
            shape: Arc::new(PodShape { requests: [("cpu", 100)].into_iter().collect(), ..PodShape::default() }),
            ..Pod::default()
        })
    }

    fn names<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> String {
        pods.into_iter().map(|pod| pod.key.name.as_str()).collect()
    }

    #[test]
    fn the_indexes_follow_each_change_and_leave_clones_as_they_were() {
        let state = |pods: &Pods| {
            let on = pods.on("n");
            let lists = [names(pods.pending()), names(on.own()), names(on.unfinished()), names(on.all())];
            format!("{} {}m", lists.join("|"), on.requests().get("cpu"))
        };
        let key = |name| ObjectKey::new("default", name);
        let first =
            Pods::from_iter([pod("b", Some("n"), "Job"), pod("c", Some("n"), "DaemonSet"), pod("a", None, "Job")]);
        assert_eq!(state(&first), "a|c|cb|cb 200m");

        let mut pods = first.clone();
        pods.insert(pod("a", Some("n"), "Job"));
        assert_eq!(state(&pods), "|c|cab|cab 300m");
        pods.edit(&key("c"), |pod| pod.phase = Phase::Failed);
        assert_eq!((state(&pods), names(pods.not_started())), ("||ab|abc 200m".into(), "ab".into()));
        pods.retain(|pod| pod.key.name == "b");
        assert_eq!(state(&pods), "||b|b 100m");
        pods.remove(&key("b"));
        assert!(pods.is_empty() && pods.by_node.is_empty() && pods.not_started().next().is_none());
        assert_eq!(state(&first), "a|c|cb|cb 200m");
    }
}
