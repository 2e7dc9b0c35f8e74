//! Sorts pods into groups whose members are interchangeable.

use std::{cell::OnceCell, collections::hash_map::Entry, rc::Rc, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_model::{Effect, Pod, PodShape, Resources, ShapeDigest, Snapshot, Spread};

use super::{
    DeviceNeedId, DeviceNeeds, Dimensions, Launchable, Residence, Rule, SiteSet, Sites, gpu_shares,
    needs::{Needs, Resolver},
    selections::{SelectionId, Selections, Term},
};
use crate::{Blocker, Options, predict::admitted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodRef {
    pub group: usize,
    pub index: usize,
}

#[derive(Default)]
pub(crate) struct Group<'a> {
    pub pods: Vec<&'a Pod>,
    /// With its RuntimeClass and the default spreads applied.
    pub shape: Arc<PodShape>,
    pub needs: Rc<Needs>,
    pub priority: i32,
    /// With the volumes to attach, and its share of a GPU.
    pub requests: Resources,
    pub size: Vec<i64>,
    pub device_need: Option<DeviceNeedId>,
    /// One for each of `needs.shared_claims`. Only the first pod on a node takes it.
    pub shared_device_needs: Vec<DeviceNeedId>,
    /// Where its selectors, tolerations, volumes and host ports let it run, room aside.
    pub sites: Rc<SiteSet>,
    /// Most important first. A set of them is a bit mask in which the first has the highest bit.
    pub preferences: Vec<Preference>,
    pub(super) terms: Vec<Term>,
    /// The selections that its pods are in.
    pub(super) selections: Vec<SelectionId>,
    /// One for each term.
    pub rules: Vec<Rule>,
    pub residence: Residence,
    digest: OnceCell<ShapeDigest>,
    pub(super) launchable: OnceCell<Launchable>,
}

pub(crate) enum Preference {
    /// Buy only what serves the earliest alternatives of its claims.
    EarliestAlternatives,
    Sites(SiteSet),
    /// An index into the group's rules.
    Rule(usize),
}

impl Group<'_> {
    pub(crate) fn namespace(&self) -> &str {
        self.pods.first().map_or("", |pod| &pod.key.namespace)
    }

    pub(crate) fn digest(&self) -> ShapeDigest {
        *self.digest.get_or_init(|| self.pods.first().map_or(&self.shape, |pod| &pod.shape).digest())
    }
}

/// Returns the groups, and the pods that cannot be placed because of what they name.
pub(super) fn form<'a>(
    snapshot: &'a Snapshot,
    options: &Options,
    pods: &[&'a Pod],
    selections: &mut Selections,
    device_needs: &mut DeviceNeeds<'a>,
) -> (Vec<Group<'a>>, Vec<(&'a Pod, Blocker)>) {
    let mut resolver = Resolver::new(snapshot, options, pods, device_needs);
    let mut kinds: Vec<Group<'a>> = Vec::new();
    let mut rejected = Vec::new();
    // Replicas share their shape, so its address spares hashing it again.
    let mut shapes_by_address = FxHashMap::<*const PodShape, usize>::default();
    let mut shapes = FxHashMap::<&PodShape, usize>::default();
    let mut known = FxHashMap::<(&str, usize, Rc<Needs>, Vec<Spread>), usize>::default();
    for &pod in pods {
        let shape = *shapes_by_address.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
            let next = shapes.len();
            *shapes.entry(&pod.shape).or_insert(next)
        });
        let key = |needs: Needs| (pod.key.namespace.as_str(), shape, needs.into(), default_spreads(options, pod));
        let kind = resolver.needs_of(pod).and_then(|needs| match known.entry(key(needs)) {
            Entry::Occupied(entry) => Ok(*entry.get()),
            Entry::Vacant(entry) => {
                let (_, _, needs, spreads) = entry.key();
                resolver.check(needs)?;
                kinds.push(new_group(snapshot, options, pod, Rc::clone(needs), spreads, selections));
                Ok(*entry.insert(kinds.len() - 1))
            }
        });
        match kind {
            Ok(kind) => kinds[kind].pods.push(pod),
            Err(blocker) => rejected.push((pod, blocker)),
        }
    }

    let mut seen = FxHashSet::default();
    for pod in snapshot.pods.repelling() {
        if seen.insert((&pod.key.namespace, Arc::as_ptr(&pod.shape))) {
            selections.required_anti_affinity(&pod.key.namespace, &pod.shape);
        }
    }
    (kinds.into_iter().flat_map(|kind| split_by_selection(kind, selections)).collect(), rejected)
}

fn default_spreads(options: &Options, pod: &Pod) -> Vec<Spread> {
    let for_pod = |spread: &Spread| Some(Spread { selector: Some(pod.replica_selector()?), ..spread.clone() });
    options.default_spreads.iter().filter(|_| pod.shape.spreads.is_empty()).filter_map(for_pod).collect()
}

fn new_group<'a>(
    snapshot: &Snapshot,
    options: &Options,
    pod: &Pod,
    needs: Rc<Needs>,
    default_spreads: &[Spread],
    selections: &mut Selections,
) -> Group<'a> {
    let mut shape = admitted(snapshot, &pod.shape);
    if options.ignore_preferences && !shape.preferred_nodes.is_empty() {
        Arc::make_mut(&mut shape).preferred_nodes.clear();
    }
    if !default_spreads.is_empty() {
        Arc::make_mut(&mut shape).spreads.extend_from_slice(default_spreads);
    }
    let mut requests: Resources =
        shape.requests.iter().filter(|(name, _)| !(needs.extended_allocated && name.contains('/'))).collect();
    requests.add(&needs.attachments);
    requests.add(&shape.gpu_share.map(gpu_shares::requests).unwrap_or_default());
    Group {
        priority: priority(snapshot, &shape),
        terms: selections.terms(&pod.key.namespace, &shape, &needs, !options.ignore_preferences),
        shape,
        needs,
        requests,
        ..Group::default()
    }
}

fn priority(snapshot: &Snapshot, shape: &PodShape) -> i32 {
    let classes = &snapshot.priority_classes;
    let of_class = || match shape.priority_class.as_deref() {
        Some("system-node-critical") => Some(2_000_001_000),
        Some("system-cluster-critical") => Some(2_000_000_000),
        Some(name) => classes.get(name).map(|class| class.value),
        None => classes.values().filter(|class| class.is_default).map(|class| class.value).min(),
    };
    shape.priority.or_else(of_class).unwrap_or(0)
}

/// Labels tell pods apart only where some selector does.
fn split_by_selection<'a>(kind: Group<'a>, selections: &Selections) -> Vec<Group<'a>> {
    if selections.len() == 0 {
        return vec![kind];
    }
    let mut parts = std::collections::BTreeMap::<Vec<SelectionId>, Vec<&Pod>>::new();
    for run in kind.pods.chunk_by(|a, b| a.labels == b.labels) {
        parts.entry(selections.containing(kind.namespace(), &run[0].labels)).or_default().extend(run);
    }
    let ties = || kind.terms.iter().filter(|term| term.tie.is_some()).map(|term| term.selection);
    (parts.into_iter())
        .map(|(selections, pods)| Group {
            pods,
            selections: selections.into_iter().chain(ties()).collect(),
            shape: Arc::clone(&kind.shape),
            needs: Rc::clone(&kind.needs),
            priority: kind.priority,
            requests: kind.requests.clone(),
            terms: kind.terms.clone(),
            ..Group::default()
        })
        .collect()
}

/// Works out each group's size, devices, sites and preferences among sites.
pub(super) fn locate(
    groups: &mut [Group<'_>],
    snapshot: &Snapshot,
    dimensions: &Dimensions,
    sites: &Sites<'_>,
    device_needs: &mut DeviceNeeds<'_>,
) {
    let mut distinct = FxHashSet::<Rc<SiteSet>>::default();
    for group in groups {
        let shape = Arc::clone(&group.shape);
        group.size = dimensions.size(&group.requests);
        group.device_need = device_needs.intern(&group.needs.claims, &group.requests);
        group.shared_device_needs = (group.needs.shared_claims.iter())
            .filter_map(|(_, spec)| device_needs.intern(std::slice::from_ref(spec), &Resources::default()))
            .collect();

        let mut open = sites.open_to(&shape);
        group.needs.selectors.iter().for_each(|(_, selector)| open.intersect_with(&sites.selected_by(selector)));
        for daemon in snapshot.daemon_sets.values().filter(|_| !shape.host_ports.is_empty()) {
            if daemon.shape.host_ports.iter().any(|held| shape.host_ports.iter().any(|port| port.clashes_with(held))) {
                open.difference_with(&sites.open_to(&daemon.shape));
            }
        }

        if group
            .device_need
            .iter()
            .chain(&group.shared_device_needs)
            .any(|&device_need| device_needs.has_alternatives(device_need))
        {
            group.preferences.push(Preference::EarliestAlternatives);
        }
        let mut preferred: Vec<_> = shape.preferred_nodes.iter().collect();
        preferred.sort_by_key(|wish| std::cmp::Reverse(wish.weight));
        let welcoming =
            sites.free_of(|t| t.effect == Effect::PreferNoSchedule && !t.is_tolerated_by(&shape.tolerations));
        let wishes = std::iter::once(welcoming).chain(preferred.iter().map(|wish| sites.matching_term(&wish.term)));
        // A wish that every site meets, or none, changes nothing.
        let telling = wishes.filter(|wished| !open.is_subset(wished) && !open.is_disjoint(wished));
        group.preferences.extend(telling.map(Preference::Sites));

        group.sites = distinct.get(&open).cloned().unwrap_or_else(|| Rc::new(open));
        distinct.insert(Rc::clone(&group.sites));
    }
}
