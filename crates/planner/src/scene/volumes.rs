//! Where a pod's volumes let it run.

use std::collections::BTreeSet;

use tenon_model::{
    NodeSelector, NodeSelectorTerm, ObjectKey, Pod, Requirement, Requirements, Snapshot, StorageClass, Volume,
    VolumeRequest,
};

use crate::{Blocker, Options};

/// One volume's demands on a node.
pub(super) struct Mount<'a> {
    pub nodes: Option<NodeSelector>,
    pub driver: Option<&'a str>,
    /// Its claim, if the volume has yet to be made and other pods may name the claim too.
    pub unmade: Option<ObjectKey>,
}

pub(super) struct Volumes<'a> {
    snapshot: &'a Snapshot,
    default_class: Option<&'a str>,
    /// A live plan waits for a claim that is about to bind, to learn its zone. A preview cannot.
    waits_for_binding: bool,
    /// The volumes made by hand that this plan has given to a claim.
    promised: Vec<(ObjectKey, &'a str)>,
}

impl<'a> Volumes<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, options: &Options) -> Self {
        let defaults = snapshot.storage_classes.iter().filter(|(_, class)| class.is_default);
        let newest = defaults.rev().max_by_key(|(_, class)| class.created);
        let default_class = newest.map(|(name, _)| name.as_str());
        Self { snapshot, default_class, waits_for_binding: options.only_unschedulable, promised: Vec::new() }
    }

    pub(super) fn of(&mut self, pod: &Pod) -> Result<Vec<Mount<'a>>, Blocker> {
        let named = pod.volume_claims.iter().collect::<BTreeSet<_>>().into_iter().map(|name| (name.clone(), None));
        let ephemeral =
            (pod.shape.ephemeral_volumes.iter()).map(|volume| (pod.claim_of(volume), Some(&volume.request)));
        (named.chain(ephemeral))
            .map(|(name, template)| {
                let key = pod.key.sibling(&name);
                self.mount(pod, key, template).map_err(|problem| Blocker::Volume { claim: name, problem })
            })
            .collect()
    }

    /// An ephemeral volume goes by its template until its claim exists, and again for the pod's successor.
    fn mount(&mut self, pod: &Pod, key: ObjectKey, template: Option<&VolumeRequest>) -> Result<Mount<'a>, String> {
        let claim = self.snapshot.volume_claims.get(&key).filter(|_| template.is_none() || pod.node_name.is_none());
        let request = match claim {
            Some(claim) if claim.deleting => return Err("is being deleted".to_owned()),
            Some(claim) if claim.lost => return Err("has lost its PersistentVolume".to_owned()),
            Some(claim) => &claim.request,
            None => template.ok_or("has no PersistentVolumeClaim")?,
        };
        if let Some(name) = &request.volume_name {
            let volume = self.snapshot.volumes.get(name).filter(|volume| !volume.deleting);
            return volume
                .map(|volume| made(volume))
                .ok_or(format!("is bound to PersistentVolume {name}, which is gone"));
        }

        let class_name = request.class.as_deref().or(self.default_class).unwrap_or_default();
        let class = self.snapshot.storage_classes.get(class_name);
        let provisions = class.is_some_and(|class| class.driver.is_some());
        if let Some(volume) = self.spare_volume(&key, request, class_name, provisions) {
            return Ok(made(volume));
        }
        let class: &StorageClass = match class {
            None if class_name.is_empty() => return Err("is not bound, and has no StorageClass".to_owned()),
            None => return Err(format!("needs StorageClass {class_name}, which does not exist")),
            Some(_) if !provisions => return Err(format!("finds no free PersistentVolume of class {class_name}")),
            Some(class) if !class.waits_for_consumer && self.waits_for_binding => {
                return Err(format!("is not bound yet, and StorageClass {class_name} picks its zone without the pod"));
            }
            Some(class) => class,
        };
        let chosen = claim.and_then(|claim| self.snapshot.nodes.get(claim.selected_node.as_ref()?));
        let on_chosen = chosen.map(|node| NodeSelector {
            terms: vec![NodeSelectorTerm {
                labels: Requirements::default(),
                name: Requirements(vec![Requirement::equals(super::NAME_FIELD, &node.name)]),
            }],
        });
        let is_zonal = !request.access_modes.contains("ReadWriteMany") || class.nodes.is_some();
        Ok(Mount {
            nodes: on_chosen.or_else(|| class.nodes.clone()),
            driver: class.driver.as_deref(),
            unmade: (template.is_none() && is_zonal).then_some(key),
        })
    }

    /// The smallest existing volume that the claim can bind. A class that makes volumes takes only one kept for it.
    fn spare_volume(
        &mut self,
        key: &ObjectKey,
        request: &VolumeRequest,
        class: &str,
        provisions: bool,
    ) -> Option<&'a Volume> {
        let volumes = &self.snapshot.volumes;
        if let Some((_, name)) = self.promised.iter().find(|(claim, _)| claim == key) {
            return volumes.get(*name).map(|volume| &**volume);
        }
        let suits = |name: &str, volume: &Volume| {
            volume.claim.as_ref().map_or(!provisions, |claim| claim == key)
                && !volume.deleting
                && volume.class == class
                && volume.bytes >= request.bytes
                && volume.access_modes.is_superset(&request.access_modes)
                && request.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
                && self.promised.iter().all(|(_, promised)| *promised != name)
        };
        let (name, volume) = (volumes.iter().filter(|(name, volume)| suits(name, volume)))
            .min_by_key(|(_, volume)| (volume.claim.is_none(), volume.bytes))?;
        self.promised.push((key.clone(), name));
        Some(volume)
    }
}

fn made(volume: &Volume) -> Mount<'_> {
    Mount { nodes: volume.nodes.clone(), driver: volume.driver.as_deref(), unmade: None }
}

/// The CSI driver that attaches an existing claim's volume.
pub(super) fn driver_of<'a>(snapshot: &'a Snapshot, claim: &ObjectKey) -> Option<&'a str> {
    let request = &snapshot.volume_claims.get(claim)?.request;
    match request.volume_name.as_ref().and_then(|name| snapshot.volumes.get(name)) {
        Some(volume) => volume.driver.as_deref(),
        None => snapshot.storage_classes.get(request.class.as_ref()?)?.driver.as_deref(),
    }
}
