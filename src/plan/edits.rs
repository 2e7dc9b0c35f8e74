//! Makes pools and classes that come from files look as they would once applied to the cluster.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use kube::ResourceExt;
use tenon_api::{EC2NodeClass, ec2nodeclass::EC2NodeClassSpec, keys};
use tenon_cloud::{Cloud, instance_id};
use tenon_controller::cluster::kubernetes_version;
use tenon_model::{NodeClaim, NodeClass, ObjectRef, Snapshot};
use tenon_planner::Warning;
use tenon_policy::removal::drift::Attachments;

use crate::live::{Cluster, ClusterArgs};

/// What EC2 says of the cluster's instances, where an edit makes that matter.
#[derive(Default)]
pub(super) struct Instances(HashMap<String, Arc<Attachments>>);

impl Instances {
    pub(super) fn of(&self, claim: &NodeClaim) -> Option<Arc<Attachments>> {
        self.0.get(instance_id(claim.provider_id()?)?).cloned()
    }
}

/// A manifest has no status, nor what the controller has noted on the object. `kubectl apply` keeps both.
pub(super) fn keep_what_is_stored(before: &Snapshot, after: &mut Snapshot) {
    for (pool, old) in after.node_pools.iter_mut().filter_map(|(name, pool)| Some((pool, before.node_pools.get(name)?)))
    {
        for key in [keys::LEARNT, keys::LIFETIMES] {
            if let Some(text) = old.annotation(key).filter(|_| !Arc::ptr_eq(pool, old)) {
                Arc::make_mut(pool).object.annotations_mut().insert(key.to_owned(), text.to_owned());
            }
        }
    }
    for (class, old) in
        after.node_classes.iter_mut().filter_map(|(name, class)| Some((class, before.node_classes.get(name)?)))
    {
        let object = EC2NodeClass { spec: class.object.spec.clone(), ..old.object.clone() };
        *class = Arc::new(NodeClass { object, ..NodeClass::clone(old) });
    }
}

/// Asks AWS what the edited selectors of classes select. Where it cannot, a warning says so.
pub(super) async fn resolve_selectors(
    live: &Cluster,
    args: &ClusterArgs,
    before: &Snapshot,
    after: &mut Snapshot,
) -> (Instances, Vec<Warning>) {
    let is_edited = |class: &&Arc<NodeClass>| {
        before.node_classes.get(&class.name).is_some_and(|old| !selects_alike(&old.object.spec, &class.object.spec))
    };
    let edited: Vec<_> = after.node_classes.values().filter(is_edited).map(|class| class.name.clone()).collect();
    let outcome = match (edited.is_empty(), args.no_aws) {
        (true, _) => Ok(Instances::default()),
        (false, true) => Err(anyhow::anyhow!("--no-aws is set")),
        (false, false) => ask_aws(live, after, &edited).await,
    };
    let warnings = outcome.as_ref().err().into_iter().flat_map(|error| {
        edited.iter().map(move |name| Warning {
            object: ObjectRef::cluster("EC2NodeClass", name),
            reason: "DriftUnknown",
            message: format!(
                "its selectors have changed, and only AWS can tell whether that makes its nodes drift: {error:#}"
            ),
        })
    });
    let warnings = warnings.collect();
    (outcome.unwrap_or_default(), warnings)
}

fn selects_alike(old: &EC2NodeClassSpec, new: &EC2NodeClassSpec) -> bool {
    old.ami_selector_terms == new.ami_selector_terms
        && old.subnet_selector_terms == new.subnet_selector_terms
        && old.security_group_selector_terms == new.security_group_selector_terms
        && old.capacity_reservation_selector_terms == new.capacity_reservation_selector_terms
}

async fn ask_aws(live: &Cluster, snapshot: &mut Snapshot, classes: &[String]) -> anyhow::Result<Instances> {
    let (cloud, ..) = live.aws(snapshot).await?;
    for class in snapshot.node_classes.values_mut().filter(|class| classes.contains(&class.name)) {
        resolve(live, &*cloud, &mut Arc::make_mut(class).object).await?;
    }
    let instances = cloud.instances().await?;
    Ok(Instances(instances.iter().map(|instance| (instance.id.clone(), Arc::new(instance.into()))).collect()))
}

async fn resolve(live: &Cluster, cloud: &dyn Cloud, class: &mut EC2NodeClass) -> anyhow::Result<()> {
    let version = kubernetes_version(&live.client).await?.context("the API server reports no version")?;
    let (subnets, groups, images, reservations) = tokio::try_join!(
        cloud.subnets(class),
        cloud.security_groups(class),
        cloud.images(class, version),
        cloud.reservations(class)
    )?;
    anyhow::ensure!(
        !(subnets.is_empty() || groups.is_empty() || images.is_empty()),
        "they match no subnet, no security group or no image, so the class would not be ready, and no node would drift for them"
    );
    let status = class.status.get_or_insert_default();
    status.subnets = subnets.into_iter().map(|found| found.subnet).collect();
    (status.security_groups, status.amis) = (groups, images);
    status.capacity_reservations = reservations.into_iter().map(|found| found.reservation).collect();
    Ok(())
}
