//! From a workload and its row in the table to pods.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};
use tenon_model::gang::{coscheduling, leader_worker_set, volcano};
use tenon_model::{Invalid, ObjectKey, Owner, Phase, Pod, Snapshot};

use super::table::{Count, Layout, Name, Role};
use super::{Object, at, items, names_behind, owners_of};

pub(super) struct Expansion<'o> {
    pub object: &'o Object,
    sets: Vec<PodSet>,
    /// The group that its operator will make.
    group: Option<volcano::PodGroup>,
}

struct PodSet {
    name: Option<String>,
    template: core::Pod,
    prototype: Pod,
    layout: Layout,
    /// One for each of its role's.
    counts: Vec<usize>,
    /// How many of its pods the input has.
    held: usize,
}

impl PodSet {
    fn lacking(&self) -> usize {
        let wanted = match (self.layout, self.counts.as_slice()) {
            (Layout::Workers, [groups, size]) => groups.saturating_mul(size.saturating_sub(1)),
            (_, counts) => counts.iter().copied().fold(1, usize::saturating_mul),
        };
        wanted.saturating_sub(self.held)
    }
}

impl<'o> Expansion<'o> {
    pub(super) fn of(object: &'o Object, snapshot: &Snapshot) -> Result<Self, String> {
        let framework = object.framework;
        let mut sets = Vec::new();
        for role in framework.roles {
            for (path, key, part) in parts(&object.json, framework.root, role.at) {
                let set = PodSet::read(object, role, key, part, snapshot).map_err(|it| it.within(path).to_string())?;
                sets.extend(set);
            }
        }
        if sets.is_empty() {
            return Err(format!("it has no pod template under {}", framework.root));
        }
        let mut expansion = Self { object, sets, group: None };
        expansion.join_group(snapshot).map_err(|fault| fault.to_string())?;
        Ok(expansion)
    }

    pub(super) fn lacking(&self) -> usize {
        self.sets.iter().map(PodSet::lacking).fold(0, usize::saturating_add)
    }

    /// An operator that is told to use a gang scheduler makes a PodGroup of its job's name.
    fn join_group(&mut self, snapshot: &Snapshot) -> Result<(), Invalid> {
        let Some(field) = self.object.framework.gang_policy else { return Ok(()) };
        let (policy, key) = (at(&self.object.json, field), &self.object.key);
        let specs = self.sets.iter().filter_map(|set| set.template.spec.as_ref());
        let uses_volcano = specs.filter_map(|spec| spec.scheduler_name.as_deref()).any(|name| name == "volcano");
        let has_group = !policy.is_null() || uses_volcano || snapshot.gangs.volcano_groups.contains_key(key);
        if !has_group || self.sets.iter().any(|set| set.prototype.names_a_pod_group()) {
            return Ok(());
        }
        let is_coscheduled = snapshot.gangs.coscheduling_groups.contains_key(key);
        for set in &mut self.sets {
            let meta = &mut set.template.metadata;
            let (map, name) = match is_coscheduled {
                true => (&mut meta.labels, coscheduling::GROUP_NAME),
                false => (&mut meta.annotations, volcano::GROUP_NAME),
            };
            map.get_or_insert_default().insert(name.to_owned(), key.name.clone());
            set.prototype = Pod::admitted(&set.template)?;
        }
        if !is_coscheduled {
            let minimum = policy["minAvailable"].as_u64().unwrap_or(self.lacking() as u64);
            let group = json!({"spec": {"minMember": minimum, "queue": policy["queue"]}});
            let group: volcano::AnyPodGroup = serde_json::from_value(group).map_err(|it| Invalid::new(field, it))?;
            self.group = Some(volcano::PodGroup::try_from(&group).map_err(|it| Invalid::new(field, it.cause))?);
        }
        Ok(())
    }

    pub(super) fn add_pods(&self, snapshot: &mut Snapshot) {
        let key = &self.object.key;
        if let Some(group) = &self.group {
            snapshot.gangs.volcano_groups.entry(key.clone()).or_insert_with(|| Arc::new(group.clone()));
        }
        let owner = Owner { kind: self.object.framework.kind.to_owned(), name: key.name.clone() };
        for set in &self.sets {
            let pods = match set.layout {
                Layout::Flat => set.flat_pods(key, snapshot),
                Layout::Leaders | Layout::Workers => set.grouped_pods(key, snapshot),
            };
            let owned = |pod: Pod| Arc::new(Pod { owner: Some(owner.clone()), ..pod });
            snapshot.pods.extend(pods.into_iter().map(owned));
        }
    }
}

impl PodSet {
    /// `None` for a role that the object leaves out.
    fn read(
        object: &Object,
        role: &Role,
        key: String,
        part: &Value,
        snapshot: &Snapshot,
    ) -> Result<Option<Self>, Invalid> {
        let found =
            role.templates.iter().map(|field| (field, at(part, field))).find(|(_, template)| !template.is_null());
        // Ray can suspend one group of workers.
        let is_left_out = matches!(role.name, Name::Field(_)) && part["suspend"] == true;
        let Some((field, template)) = found.filter(|_| !is_left_out) else { return Ok(None) };
        let template: core::PodTemplateSpec = serde_path_to_error::deserialize(template)
            .map_err(|error| Invalid::new(error.path().to_string(), error.inner()).within(field))?;
        let mut template =
            core::Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };

        let name = match role.name {
            Name::None => None,
            Name::Fixed(name) => Some(name.to_owned()),
            Name::Field(field) => Some(part[field].as_str().map_or_else(|| format!("default{key}"), str::to_owned)),
            Name::Key => Some(key.to_lowercase()),
        };
        let framework = object.framework;
        let own = [(framework.name_label, Some(&object.key.name)), (framework.role_label, name.as_ref())];
        let own = own.into_iter().filter_map(|(label, value)| Some((label?.to_owned(), value?.clone())));
        template.metadata.labels.get_or_insert_default().extend(own);
        if let Some(spec) = &mut template.spec {
            let ranges = Snapshot::in_namespace(&snapshot.limit_ranges, &object.key.namespace);
            ranges.for_each(|(_, range)| range.set_default_requests(spec));
        }
        Ok(Some(Self {
            name,
            prototype: Pod::admitted(&template).map_err(|fault| fault.within(field))?,
            template,
            layout: role.layout,
            counts: role.count.iter().map(|count| count.read(part)).collect::<Result<_, _>>()?,
            held: 0,
        }))
    }

    fn flat_pods(&self, workload: &ObjectKey, snapshot: &Snapshot) -> Vec<Pod> {
        let stem = self.name.as_ref().map_or_else(|| workload.name.clone(), |role| format!("{}-{role}", workload.name));
        let keys = (0..usize::MAX).map(|index| workload.sibling(format!("{stem}-{index}")));
        let free = keys.filter(|key| !snapshot.pods.contains_key(key)).take(self.lacking());
        free.map(|key| Pod { key, ..self.prototype.clone() }).collect()
    }

    /// These have the names that they will have in a cluster, so the names tell which ones the input holds.
    fn grouped_pods(&self, workload: &ObjectKey, snapshot: &Snapshot) -> Vec<Pod> {
        let indexes = if self.layout == Layout::Leaders { 0..1 } else { 1..self.counts.last().copied().unwrap_or(0) };
        let groups = if indexes.is_empty() { 0 } else { self.counts.first().copied().unwrap_or(0) };
        let members = (0..groups).flat_map(|group| indexes.clone().map(move |index| (group, index)));
        let pod = |(group, index): (usize, usize)| {
            let suffix = if index == 0 { String::new() } else { format!("-{index}") };
            let key = workload.sibling(format!("{}-{group}{suffix}", workload.name));
            if snapshot.pods.get(&key).is_some_and(|pod| !pod.is_finished()) {
                return None;
            }
            let mut template = self.template.clone();
            let own = [(leader_worker_set::GROUP_INDEX, group), (leader_worker_set::WORKER_INDEX, index)];
            let labels = template.metadata.labels.get_or_insert_default();
            labels.extend(own.map(|(label, number)| (label.to_owned(), number.to_string())));
            let mut pod = Pod { key, ..Pod::admitted(&template).ok()? };
            if pod.shape == self.prototype.shape {
                pod.shape = Arc::clone(&self.prototype.shape);
            }
            Some(pod)
        };
        members.filter_map(pod).collect()
    }
}

impl Count {
    fn read(&self, part: &Value) -> Result<usize, Invalid> {
        let number = |field: Option<&str>| match field.map(|field| (field, at(part, field))) {
            None | Some((_, Value::Null)) => Ok(None),
            Some((field, value)) => match value.as_u64().and_then(|number| usize::try_from(number).ok()) {
                None => Err(Invalid::new(field, "must be a whole number that is not negative")),
                number => Ok(number),
            },
        };
        let stated = number(Some(self.field))?.unwrap_or(self.default);
        Ok(stated.max(number(self.at_least)?.unwrap_or(0)).min(number(self.at_most)?.unwrap_or(usize::MAX)))
    }
}

/// Each part of an object that a role's path leads to: its own path, its key or index, and its value.
fn parts<'v>(object: &'v Value, root: &str, path: &str) -> Vec<(String, String, &'v Value)> {
    let path = format!("{root}.{path}");
    let Some(parent) = path.strip_suffix(".*") else {
        return vec![(path.trim_end_matches('.').to_owned(), String::new(), at(object, &path))];
    };
    let listed = items(at(object, parent)).iter().enumerate();
    let listed = listed.map(|(index, part)| (format!("{parent}[{index}]"), index.to_string(), part));
    let named = at(object, parent).as_object().into_iter().flatten();
    listed.chain(named.map(|(key, part)| (format!("{parent}.{key}"), key.clone(), part))).collect()
}

/// Counts the pods that the input has of each workload.
pub(super) fn subtract_held(expansions: &mut [Expansion<'_>], snapshot: &Snapshot) {
    // Both by the workload's namespace and name, and the kind or label by which a pod names it.
    let mut found = HashMap::<_, Vec<_>>::new();
    for (index, Expansion { object, .. }) in expansions.iter().enumerate().filter(|(_, it)| !it.object.is_scheduled()) {
        let Object { framework, key, .. } = *object;
        // Volcano's Job shares its kind's name with Kubernetes's, so the label alone tells its pods.
        found
            .entry((&*key.namespace, framework.name_label.unwrap_or(framework.kind), &*key.name))
            .or_default()
            .push(index);
    }
    if found.is_empty() {
        return;
    }
    for pod in snapshot.pods.values() {
        let labelled =
            pod.labels.iter().flat_map(|(key, value)| names_behind(key, value).map(move |name| (&**key, name)));
        let mut names = labelled.chain(owners_of(pod));
        let index = names.find_map(|(by, name)| found.get(&(&*pod.key.namespace, by, name))?.first().copied());
        let Some(Expansion { object, sets, .. }) = index.map(|index| &mut expansions[index]) else { continue };
        let role = object.framework.role_label.and_then(|label| pod.labels.get(label));
        let is_its = |set: &&mut PodSet| match (role, &set.name) {
            (Some(role), Some(name)) => role.eq_ignore_ascii_case(name),
            _ => set.lacking() > 0,
        };
        let counts = pod.is_active() || pod.phase == Phase::Succeeded && object.framework.end.is_some();
        if let Some(set) = sets.iter_mut().filter(|set| counts && set.layout == Layout::Flat).find(is_its) {
            set.held += 1;
        }
    }
}
