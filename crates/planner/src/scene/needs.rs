//! What a pod needs through the objects that it names: volumes and resource claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tenon_model::{
    ClaimSource, NodeSelector, ObjectKey, Pod, PodClaim, Requirement, Resources, Snapshot,
    device::{ClaimSpec, DeviceState, ResourceClaim},
};

use super::{DeviceNeeds, volumes::Volumes};
use crate::{Blocker, Options, predict::ATTACHMENTS};

const ADMIN_ACCESS: &str = "resource.kubernetes.io/admin-access";
/// The size of a claim's `reservedFor`.
const MOST_CONSUMERS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Needs {
    /// Further selectors on its node, each with a phrase for where it comes from.
    pub selectors: Vec<(&'static str, NodeSelector)>,
    pub attachments: Resources,
    /// Its own claims that have yet to be allocated.
    pub claims: Vec<Arc<ClaimSpec>>,
    /// Claims yet to be allocated that other pods name too. They tie all those pods to one node.
    pub shared_claims: Vec<(ObjectKey, Arc<ClaimSpec>)>,
    /// Volumes yet to be made that other pods name too. They tie all those pods to one zone.
    pub shared_volumes: Vec<ObjectKey>,
    /// The scheduler has already turned its extended resources into an allocated claim.
    pub extended_allocated: bool,
}

pub(super) struct Resolver<'a, 'k> {
    snapshot: &'a Snapshot,
    ignore_dra: bool,
    volumes: Volumes<'a>,
    device_needs: &'k mut DeviceNeeds<'a>,
    /// How many of the pods being placed name each ResourceClaim, and each PersistentVolumeClaim.
    claim_users: BTreeMap<ObjectKey, Vec<&'a Pod>>,
    volume_users: BTreeMap<ObjectKey, usize>,
    extended_claims: BTreeMap<ObjectKey, &'a ResourceClaim>,
    /// Shared claims that devices within every node's reach have served.
    served_everywhere: BTreeSet<ObjectKey>,
}

impl<'a, 'k> Resolver<'a, 'k> {
    pub(super) fn new(
        snapshot: &'a Snapshot,
        options: &Options,
        pods: &[&'a Pod],
        device_needs: &'k mut DeviceNeeds<'a>,
    ) -> Self {
        let mut claim_users = BTreeMap::<_, Vec<_>>::new();
        let mut volume_users = BTreeMap::new();
        for &pod in pods {
            for claim in &pod.shape.claims {
                if let ClaimSource::Claim(name) = &claim.source {
                    claim_users.entry(pod.key.sibling(name)).or_default().push(pod);
                }
            }
            pod.volume_claims.iter().for_each(|name| *volume_users.entry(pod.key.sibling(name)).or_default() += 1);
        }
        Self {
            snapshot,
            ignore_dra: options.ignore_dra,
            volumes: Volumes::new(snapshot, options),
            device_needs,
            claim_users,
            volume_users,
            extended_claims: extended_claims(&snapshot.devices),
            served_everywhere: BTreeSet::new(),
        }
    }

    pub(super) fn needs_of(&mut self, pod: &Pod) -> Result<Needs, Blocker> {
        let mut needs = Needs::default();
        for mount in self.volumes.of(pod)? {
            needs.selectors.extend(mount.nodes.map(|nodes| ("its volume", nodes)));
            needs
                .attachments
                .add(&mount.driver.map(|driver| (format!("{ATTACHMENTS}{driver}"), 1)).into_iter().collect());
            needs.shared_volumes.extend(mount.unmade.filter(|claim| self.volume_users.get(claim) > Some(&1)));
        }
        if self.ignore_dra && !pod.shape.claims.is_empty() {
            return Err(Blocker::DraIgnored);
        }
        for claim in &pod.shape.claims {
            self.add_claim(pod, claim, &mut needs)?;
        }
        if let Some(claim) = self.extended_claims.get(&pod.key).filter(|_| pod.node_name.is_none()) {
            needs.extended_allocated = true;
            pin_to_allocation(claim, &mut needs);
        }
        Ok(needs)
    }

    /// Finds the faults of its claims that no node can make up for.
    pub(super) fn check(&self, needs: &Needs) -> Result<(), Blocker> {
        let mut claims = needs.claims.iter().chain(needs.shared_claims.iter().map(|(_, spec)| spec));
        claims
            .find_map(|spec| self.device_needs.allocator.defect(spec))
            .map_or(Ok(()), |defect| Err(Blocker::Claim(defect.into())))
    }

    fn add_claim(&mut self, pod: &Pod, wanted: &PodClaim, needs: &mut Needs) -> Result<(), Blocker> {
        let claim = match lookup(&self.snapshot.devices, pod, wanted)? {
            Found::Unneeded => return Ok(()),
            Found::Template(spec) => {
                self.check_admin_access(pod, spec)?;
                needs.claims.push(Arc::clone(spec));
                return Ok(());
            }
            Found::Claim(claim) => claim,
        };
        let users = self.claim_users.get(&claim.key).map_or(&[][..], Vec::as_slice);
        // A claim is given up with its last consumer. One that several running pods share is taken to stay where it is.
        let moves_with_pod = pod.node_name.is_some()
            && claim.reserved_for.iter().all(|consumer| consumer.name == pod.key.name)
            && users.len() <= 1;
        if claim.deleting && !moves_with_pod {
            return Err(reference("ResourceClaim", &claim.key.name, "is being deleted"));
        }
        check_consumers(pod, claim, users)?;
        if claim.allocation.is_some() && !moves_with_pod && !self.is_stranded(pod, claim) {
            pin_to_allocation(claim, needs);
        } else if users.len() <= 1 {
            needs.claims.push(Arc::clone(&claim.spec));
        } else if self.served_everywhere.contains(&claim.key) || self.device_needs.serve_everywhere(&claim.spec) {
            self.served_everywhere.insert(claim.key.clone());
        } else {
            needs.shared_claims.push((claim.key.clone(), Arc::clone(&claim.spec)));
        }
        Ok(())
    }

    /// The API server makes no claim with admin access in a namespace that does not allow it.
    fn check_admin_access(&self, pod: &Pod, spec: &ClaimSpec) -> Result<(), Blocker> {
        let wanted = spec.requests.iter().flat_map(|request| &request.alternatives).any(|one| one.admin_access);
        let namespace = self.snapshot.namespaces.get(&pod.key.namespace).filter(|_| wanted);
        if namespace.is_some_and(|it| it.labels.get(ADMIN_ACCESS).is_none_or(|value| value != "true")) {
            let problem = format!("lacks the label {ADMIN_ACCESS}=true, which a claim with adminAccess needs");
            return Err(reference("Namespace", &pod.key.namespace, &problem));
        }
        Ok(())
    }

    /// The scheduler clears an allocation whose node has gone, unless another pod holds the claim.
    fn is_stranded(&self, pod: &Pod, claim: &ResourceClaim) -> bool {
        let nodes = claim.allocation.as_ref().and_then(|allocation| allocation.node_selector.as_ref());
        let named =
            nodes.iter().flat_map(|nodes| &nodes.terms).flat_map(|term| term.name.iter()).flat_map(Requirement::values);
        claim.reserved_for.iter().all(|consumer| consumer.name == pod.key.name)
            && named.map(|name| !self.snapshot.nodes.contains_key(&name)).reduce(|all, gone| all && gone) == Some(true)
    }
}

fn check_consumers(pod: &Pod, claim: &ResourceClaim, users: &[&Pod]) -> Result<(), Blocker> {
    let holds = |pod: &Pod| claim.reserved_for.iter().any(|consumer| consumer.name == pod.key.name);
    let room = MOST_CONSUMERS.saturating_sub(claim.reserved_for.len());
    if users.len() <= room
        || holds(pod)
        || users.iter().filter(|user| !holds(user)).take(room).any(|user| user.key == pod.key)
    {
        return Ok(());
    }
    Err(reference("ResourceClaim", &claim.key.name, &format!("cannot be shared by more than {MOST_CONSUMERS} pods")))
}

fn pin_to_allocation(claim: &ResourceClaim, needs: &mut Needs) {
    let nodes = claim.allocation.as_ref().and_then(|allocation| allocation.node_selector.clone());
    needs.selectors.extend(nodes.map(|nodes| ("its allocated ResourceClaim", nodes)));
}

/// The allocated claims that the scheduler made for extended resources, by pod.
pub(super) fn extended_claims(devices: &DeviceState) -> BTreeMap<ObjectKey, &ResourceClaim> {
    (devices.claims.values())
        .filter(|claim| claim.for_extended_resources && claim.allocation.is_some())
        .filter_map(|claim| Some((claim.key.sibling(&claim.owner.as_ref()?.name), &**claim)))
        .collect()
}

pub(super) enum Found<'a> {
    Claim(&'a ResourceClaim),
    /// No claim has been made from the template yet, or none has been seen.
    Template(&'a Arc<ClaimSpec>),
    Unneeded,
}

pub(super) fn lookup<'a>(devices: &'a DeviceState, pod: &Pod, wanted: &PodClaim) -> Result<Found<'a>, Blocker> {
    let claim = |name: &str| devices.claims.get(&pod.key.sibling(name)).map(|claim| Found::Claim(claim));
    match &wanted.source {
        ClaimSource::Claim(name) => claim(name).ok_or_else(|| reference("ResourceClaim", name, "does not exist")),
        ClaimSource::Template(template) => {
            let generated = pod.generated_claims.iter().find(|(name, _)| *name == wanted.name);
            let found = generated.and_then(|(_, made)| made.as_deref().map_or(Some(Found::Unneeded), claim));
            found
                .or_else(|| devices.claim_templates.get(&pod.key.sibling(template)).map(|t| Found::Template(&t.spec)))
                .ok_or_else(|| reference("ResourceClaimTemplate", template, "does not exist"))
        }
    }
}

fn reference(kind: &'static str, name: &str, problem: &str) -> Blocker {
    Blocker::Reference { kind, name: name.to_owned(), problem: problem.to_owned() }
}
