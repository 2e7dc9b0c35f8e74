//! Joins pods and the objects that describe them into gangs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    Gang, GangId, Gangs, MOST_PODS, Membership, Obstacle, PodSet, Topology, coscheduling,
    group::{Group, Role, SAME_ZONE},
    kai, kubeflow, kubernetes, kueue, leader_worker_set,
    membership::Api,
    volcano, yunikorn,
};
use crate::{Invalid, ObjectKey, ObjectRef, Phase, Pod, ProvisioningRequest, Snapshot, Stored};

/// A pod, and the name that it gives to its pod set.
type Member<'a> = (&'a Arc<Pod>, Option<&'a str>);
/// A group as pods name it: its API, namespace and name.
type Name<'a> = (Api, &'a str, &'a str);

impl Snapshot {
    /// Reads every pod of every gang, so keep the result for as long as the snapshot.
    pub fn gangs(&self) -> Gangs<'_> {
        let finder = Finder::new(self);
        let mut consumers = HashMap::<&ObjectKey, Vec<Member<'_>>>::new();
        let mut members = BTreeMap::<Name<'_>, Vec<Member<'_>>>::new();
        // A pod that Kueue has admitted need not name its Workload, but is in that one's namespace.
        let admitted = finder.workloads.keys().map(|(namespace, ..)| *namespace).collect::<BTreeSet<_>>();
        let others = self.pods.grouped().filter(|pod| !admitted.contains(pod.key.namespace.as_str()));
        for pod in others.chain(admitted.iter().flat_map(|namespace| self.pods.in_namespace(namespace))) {
            if let Some(request) = finder.request_of(pod) {
                consumers.entry(&request.key).or_default().push((pod, None));
            } else if let Some((name, set)) = finder.group_of(pod) {
                members.entry(name).or_default().push((pod, set));
            }
        }
        let jobs = self.gangs.volcano_jobs.keys().map(|key| (Api::VolcanoJob, key));
        let groups = self.gangs.volcano_groups.keys().map(|key| (Api::Volcano, key));
        for (api, key) in jobs.chain(groups).filter(|(api, key)| finder.awaits_admission(*api, key)) {
            members.entry((api, &key.namespace, &key.name)).or_default();
        }

        let requests = self.provisioning_requests.values();
        let requests = requests.map(|it| of_request(self, it, consumers.remove(&it.key).unwrap_or_default()));
        let mut all: Vec<_> = requests.chain(members.into_iter().map(|(name, pods)| finder.gang(name, pods))).collect();
        all.sort_by_key(|gang| (gang.created.is_none(), gang.created));
        let mut by_pod = HashMap::new();
        for (index, gang) in all.iter().enumerate() {
            by_pod.extend(gang.pods().chain(gang.covered.iter().copied()).map(|pod| (&pod.key, index)));
        }
        Gangs { all, by_pod }
    }
}

struct Finder<'a> {
    snapshot: &'a Snapshot,
    /// The names of Kueue's Workloads, by the namespace, kind and name of their job.
    workloads: HashMap<(&'a str, &'a str, &'a str), &'a str>,
    /// The Workloads that own a ProvisioningRequest, by namespace and name.
    requested: HashSet<(&'a str, &'a str)>,
}

impl<'a> Finder<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let workloads = snapshot.gangs.kueue_workloads.iter().filter(|(_, workload)| workload.is_gang());
        let workloads = workloads.filter_map(|(key, workload)| {
            let job = workload.owner.as_ref()?;
            Some(((key.namespace.as_str(), job.kind.as_str(), job.name.as_str()), key.name.as_str()))
        });
        let requested = snapshot.provisioning_requests.values().flat_map(|request| {
            let owners = request.object.metadata.owner_references.iter().flatten();
            owners.filter(|it| it.kind == "Workload").map(|it| (request.key.namespace.as_str(), it.name.as_str()))
        });
        Self { snapshot, workloads: workloads.collect(), requested: requested.collect() }
    }

    fn request_of(&self, pod: &Pod) -> Option<&'a ProvisioningRequest> {
        self.snapshot.provisioning_requests.get(&pod.request()?).map(Arc::as_ref)
    }

    /// Of the groups that a pod is in, the first that ties it to other pods, or else the first.
    fn group_of(&self, pod: &'a Pod) -> Option<(Name<'a>, Option<&'a str>)> {
        if pod.memberships.is_empty() && self.workloads.is_empty() {
            return None;
        }
        let namespace = pod.key.namespace.as_str();
        let named = |it: &'a Membership| ((it.api, namespace, it.group.as_str()), it.set.as_deref());
        let by_job = self
            .workload_of_job(pod)
            .map(|workload| ((Api::Kueue, namespace, workload), pod.labels.get(kueue::POD_SET).map(String::as_str)));
        let judged = pod
            .memberships
            .iter()
            .map(named)
            .chain(by_job)
            .filter_map(|(name, set)| Some(((self.is_loose(name, pod)?, name.0), (name, set))));
        judged.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
    }

    /// Kueue names the Workload on a pod only under a feature gate.
    fn workload_of_job(&self, pod: &'a Pod) -> Option<&'a str> {
        let owner = pod.owner.as_ref().map(|owner| (owner.kind.as_str(), owner.name.as_str()));
        let job_set = pod.labels.get("jobset.sigs.k8s.io/jobset-name").map(|name| ("JobSet", name.as_str()));
        let mut jobs = owner.into_iter().chain(job_set);
        jobs.find_map(|(kind, name)| self.workloads.get(&(pod.key.namespace.as_str(), kind, name)).copied())
    }

    /// Whether a group asks nothing of its pods together. `None` if the name should be disregarded.
    fn is_loose(&self, name: Name<'_>, pod: &Pod) -> Option<bool> {
        let (api, id) = (name.0, id_of(name));
        let tables = &self.snapshot.gangs;
        match api {
            Api::YuniKorn | Api::LeaderWorkerSet | Api::Affinity => Some(false),
            Api::VolcanoJob => tables.volcano_jobs.contains_key(&id.key).then_some(false),
            Api::Kueue if self.requested.contains(&(name.1, name.2)) => None,
            Api::Kueue => match tables.kueue_workloads.get(&id.key) {
                Some(workload) => workload.is_gang().then_some(false),
                None => (!self.snapshot.forbidden.contains(id.kind)).then_some(true),
            },
            _ => match self.stored(api, &id) {
                Some(group) => Some(group.minimum <= 1 && group.obstacle.is_none()),
                None if self.snapshot.forbidden.contains(id.kind) => None,
                None => Some(!needs_its_group(api, pod)),
            },
        }
    }

    /// The group of an API whose object says all there is to say.
    fn stored(&self, api: Api, id: &GangId) -> Option<&'a Group> {
        let (tables, key) = (&self.snapshot.gangs, &id.key);
        match (api, id.part.as_deref()) {
            (Api::Kubernetes, None) => Some(&tables.kubernetes_groups.get(key)?.0),
            (Api::Kubernetes, Some(part)) => tables.kubernetes_workloads.get(key)?.0.get(part.split('/').next()?),
            (Api::VolcanoJob, _) => Some(&tables.volcano_jobs.get(key)?.group),
            (Api::Volcano, _) => Some(&tables.volcano_groups.get(key)?.group),
            (Api::Kai, _) => Some(&tables.kai_groups.get(key)?.0),
            (Api::Coscheduling, _) => Some(&tables.coscheduling_groups.get(key)?.0),
            (Api::YuniKorn | Api::Kueue | Api::LeaderWorkerSet | Api::Affinity, _) => None,
        }
    }

    /// Whether a job's pods are made only once Volcano has admitted it, and it has yet to run.
    fn awaits_admission(&self, api: Api, key: &ObjectKey) -> bool {
        let tables = &self.snapshot.gangs;
        match api {
            Api::VolcanoJob => tables.volcano_jobs.get(key).is_some_and(|job| job.is_pending),
            Api::Volcano => {
                self.job_of(key).is_some() && tables.volcano_groups.get(key).is_some_and(|it| it.is_pending)
            }
            _ => false,
        }
    }

    /// The job that owns a Volcano PodGroup.
    fn job_of(&self, group: &ObjectKey) -> Option<&'a kubeflow::PyTorchJob> {
        let tables = &self.snapshot.gangs;
        let owner =
            tables.volcano_groups.get(group)?.owner.as_ref().filter(|it| it.kind == kubeflow::PyTorchJob::KIND)?;
        tables.pytorch_jobs.get(&group.sibling(&owner.name)).map(Arc::as_ref)
    }

    fn describe(&self, api: Api, id: &GangId, pods: &[&Arc<Pod>]) -> Result<Group, Obstacle> {
        let tables = &self.snapshot.gangs;
        let found = match api {
            Api::YuniKorn => Some(yunikorn::group(pods).map_err(Obstacle::BadGroup)?),
            Api::Kueue => tables.kueue_workloads.get(&id.key).and_then(|it| it.group(&tables.kueue_flavors)),
            Api::LeaderWorkerSet => {
                Some(leader_worker_set::group(tables.leader_worker_sets.get(&id.key).map(Arc::as_ref), pods))
            }
            Api::Affinity => Some(Group {
                minimum: pods.iter().filter(|pod| pod.is_active() && !pod.gated).count().min(MOST_PODS),
                topology: Topology::of_keys(id.part.as_deref(), None),
                ..Group::default()
            }),
            Api::Volcano if let Some(job) = self.job_of(&id.key) => {
                self.stored(api, id).map(|group| job.complete(group))
            }
            _ => self.stored(api, id).cloned(),
        };
        let mut group = found.ok_or_else(|| match self.snapshot.unusable.get(&id.object()) {
            Some(fault) => Obstacle::BadGroup(fault.clone()),
            None => Obstacle::MissingGroup { blocks_binding: pods.iter().any(|pod| needs_its_group(api, pod)) },
        })?;
        // KAI leaves its last refusal in place for as long as any member has a node.
        if api == Api::Kai && pods.iter().any(|pod| pod.node_name.is_some() && pod.is_active()) {
            group.obstacle = None;
        }
        if group.minimum > MOST_PODS {
            return Err(Obstacle::BadGroup(too_many("spec", group.minimum)));
        }
        Ok(group)
    }

    fn gang(&self, name: Name<'a>, members: Vec<Member<'a>>) -> Gang<'a> {
        let (api, id) = (name.0, id_of(name));
        let pods: Vec<_> = members.iter().map(|(pod, _)| *pod).collect();
        let described = self.describe(api, &id, &pods);
        let group = described.unwrap_or_else(|obstacle| Group { obstacle: Some(obstacle), ..Group::default() });
        let mut sets = sort_into_sets(&group.sets, members);
        let covered = sets.iter_mut().filter(|_| api == Api::YuniKorn).flat_map(yunikorn::take_covered).collect();
        for set in &mut sets {
            // Admission has had its say on a real pod.
            set.template = set.pods.iter().rfind(|pod| pod.is_active()).copied().cloned().or(set.template.take());
        }
        let same_zone = pods.iter().find_map(|pod| pod.annotations.get(SAME_ZONE)).map(String::as_str);
        Gang {
            booking: id.booking(),
            request: None,
            created: group.created.or_else(|| pods.iter().filter_map(|pod| pod.created).min()),
            minimum: group.minimum,
            sets,
            covered,
            awaits_room: self.awaits_admission(api, &id.key) && !pods.iter().any(|pod| pod.is_active()),
            topology: group.topology.or_as_annotated(same_zone),
            queue: group.queue,
            min_resources: group.min_resources,
            obstacle: group.obstacle,
            id,
        }
    }
}

/// Whether a pod's scheduler is sure to leave it unbound while its group is missing.
fn needs_its_group(api: Api, pod: &Pod) -> bool {
    api == Api::Kubernetes || api != Api::Kueue && pod.has_own_scheduler
}

fn id_of((api, namespace, name): Name<'_>) -> GangId {
    let has_parts = [Api::Kubernetes, Api::LeaderWorkerSet, Api::Affinity].contains(&api);
    let (name, part) =
        name.split_once('/').filter(|_| has_parts).map_or((name, None), |(name, part)| (name, Some(part)));
    let kind = match api {
        Api::Kubernetes if part.is_some() => kubernetes::Workload::KIND,
        Api::Kubernetes => kubernetes::PodGroup::KIND,
        Api::VolcanoJob => volcano::Job::KIND,
        Api::Volcano => volcano::PodGroup::KIND,
        Api::Kai => kai::PodGroup::KIND,
        Api::Coscheduling => coscheduling::PodGroup::KIND,
        Api::YuniKorn => yunikorn::KIND,
        Api::Kueue => kueue::Workload::KIND,
        Api::LeaderWorkerSet => leader_worker_set::LeaderWorkerSet::KIND,
        Api::Affinity => "PodAffinity",
    };
    GangId { kind, key: ObjectKey::new(namespace, name), part: part.map(str::to_owned) }
}

fn of_request<'a>(snapshot: &'a Snapshot, request: &'a ProvisioningRequest, consumers: Vec<Member<'a>>) -> Gang<'a> {
    let mut missing = None;
    let role = |(index, set): (usize, &tenon_api::provisioning_request::PodSet)| {
        let key = request.key.sibling(&set.pod_template_ref.name);
        let template = snapshot.pod_templates.get(&key).map(|template| Arc::new(template.pod.clone()));
        if template.is_none() && missing.is_none() {
            missing = Some(match snapshot.unusable.get(&ObjectRef::namespaced("PodTemplate", &key)) {
                Some(fault) => Obstacle::BadTemplate(key, fault.clone()),
                None => Obstacle::MissingTemplate(key),
            });
        }
        Role::whole(&format!("set{index}"), usize::try_from(set.count).unwrap_or(0), template)
    };
    let roles: Vec<_> = request.object.spec.pod_sets.iter().enumerate().map(role).collect();
    let minimum = roles.iter().map(|role| role.minimum).fold(0, usize::saturating_add);
    let invalid =
        request.parameters.clone().err().or_else(|| (minimum > MOST_PODS).then(|| too_many("spec.podSets", minimum)));
    Gang {
        id: GangId { kind: ProvisioningRequest::KIND, key: request.key.clone(), part: None },
        booking: request.booking(),
        request: Some(request),
        created: request.created(),
        minimum,
        sets: sort_into_sets(&roles, consumers),
        covered: Vec::new(),
        awaits_room: true,
        topology: match request.parameters.as_ref().ok().and_then(|parameters| parameters.same_zone) {
            Some(true) => Topology::OneZone,
            Some(false) => Topology::AnyZones,
            None => Topology::Unstated,
        },
        queue: None,
        min_resources: Default::default(),
        obstacle: invalid.map(Obstacle::InvalidRequest).or(missing),
    }
}

fn too_many(field: &str, pods: usize) -> Invalid {
    Invalid::new(field, format!("ask for {pods} pods, and the most is {MOST_PODS}"))
}

/// A pod joins the set that it names; else one whose template it resembles, or any with a template, since admission may
/// have added a sidecar; else the pods of its own shape.
fn sort_into_sets<'a>(roles: &[Role], mut members: Vec<Member<'a>>) -> Vec<PodSet<'a>> {
    let mut sets: Vec<_> = roles.iter().map(Role::without_pods).collect();
    let mut vacancies: Vec<_> = roles.iter().map(|role| role.replicas).collect();
    let mut by_shape = HashMap::new();
    members.sort_by_key(|(pod, _)| pod.created);
    for (pod, name) in members {
        let templated = || (0..roles.len()).filter(|&set| roles[set].template.is_some());
        let known = match name {
            Some(name) => sets.iter().position(|set| set.name.eq_ignore_ascii_case(name)),
            None => templated().min_by_key(|&set| (!sets[set].resembles(pod), vacancies[set] == 0)),
        };
        let set = known.unwrap_or_else(|| {
            *by_shape.entry((name, &pod.shape)).or_insert_with(|| {
                let name = name.map_or_else(|| format!("set{}", sets.len()), str::to_owned);
                sets.push(PodSet { name, ..PodSet::default() });
                sets.len() - 1
            })
        });
        if let Some(vacancies) = vacancies.get_mut(set).filter(|_| pod.phase != Phase::Failed) {
            *vacancies = vacancies.saturating_sub(1);
        }
        sets[set].pods.push(pod);
    }
    sets
}
