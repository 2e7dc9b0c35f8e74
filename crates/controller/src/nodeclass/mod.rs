//! Keeps each EC2NodeClass's status true, and holds a deleted class until its nodes have gone.
//!
//! `resolve` asks AWS what a class selects.

mod resolve;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use kube::ResourceExt;
use tenon_api::{self as api, EC2NodeClass, keys, nodeclaim::DRIFTED};
use tenon_cloud::ErrorKind;
use tenon_model::{NodeClaim, NodeClass, Snapshot};
use tenon_policy::nodeclass::{HASH_VERSION, hash_annotations};
use tokio::sync::Mutex;

use self::resolve::Memory;
use crate::{
    Context, Result,
    cache::ClaimSelection,
    runtime::{
        events::{Event, Subject},
        jobs::Jobs,
        reconciler::Reconciler,
    },
};

const PROFILE_SWEEP_EVERY: Duration = Duration::from_mins(30);
const REMIND_EVERY: Duration = Duration::from_mins(10);

pub(crate) struct NodeClasses {
    to_restamp: ClaimSelection,
    /// By revision, so that an edited class is resolved at once and from scratch.
    memories: HashMap<String, Arc<Mutex<Memory>>>,
}

impl NodeClasses {
    pub(crate) fn new(cx: &Context) -> Self {
        Self { to_restamp: ClaimSelection::new(&cx.cache, has_foreign_hash), memories: HashMap::new() }
    }
}

#[async_trait]
impl Reconciler for NodeClasses {
    fn name(&self) -> &'static str {
        "nodeclass"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["EC2NodeClass", "NodeClaim"]
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, to_restamp) = self.to_restamp.take(&cx.cache);
        let mut memories = HashMap::new();
        for class in snapshot.node_classes.values() {
            let claims = || snapshot.node_claims.values().filter(|c| c.is_managed() && c.class_name() == class.name);
            let revision = revision(class);
            if class.object.metadata.deletion_timestamp.is_none() {
                let memory = self.memories.remove(&revision).unwrap_or_default();
                jobs.start("resolve", &revision, resolve::run(Arc::clone(cx), Arc::clone(class), Arc::clone(&memory)));
                memories.insert(revision, memory);
            } else if let Some(claim) = claims().next() {
                let message =
                    format!("{} NodeClaims still use this class, {} among them", claims().count(), claim.name);
                let event = Event::normal(Subject::of(&class.object), "WaitingOnNodeClaimTermination", message);
                cx.events.publish(event.quiet_for(REMIND_EVERY));
            } else if class.object.finalizers().iter().any(|name| name == keys::NODE_CLASS_FINALIZER) {
                jobs.start("release", &revision, release(Arc::clone(cx), Arc::clone(class)));
            }
            for claim in to_restamp.iter().filter(|claim| claim.class_name() == class.name) {
                jobs.start("restamp", &claim.name, restamp(Arc::clone(cx), Arc::clone(claim), Arc::clone(class)));
            }
        }
        self.memories = memories;
        if snapshot.node_classes.values().any(|class| class.object.spec.role.is_some()) {
            jobs.start("sweep instance profiles", "", sweep_profiles(Arc::clone(cx)));
        }
        Ok(REMIND_EVERY)
    }
}

fn revision(class: &NodeClass) -> String {
    let meta = &class.object.metadata;
    format!("{}/{}/{}", class.name, meta.uid.as_deref().unwrap_or_default(), meta.generation.unwrap_or_default())
}

fn has_foreign_hash(claim: &NodeClaim) -> bool {
    claim.is_managed()
        && claim.provider_id().is_some()
        && claim.annotation(keys::NODE_CLASS_HASH_VERSION) != Some(HASH_VERSION)
}

/// A hash of another version cannot be compared, so the node is taken to be current, unless it was known not to be.
async fn restamp(cx: Arc<Context>, claim: Arc<NodeClaim>, class: Arc<NodeClass>) -> Result<Duration> {
    let stamp = |claim: &mut api::NodeClaim| {
        let drifted = claim.condition(DRIFTED).is_some_and(|drift| drift.is_true() && drift.reason == "NodeClassDrift");
        let annotations = hash_annotations(&class.object.spec).into_iter();
        claim.annotations_mut().extend(annotations.filter(|(key, _)| !drifted || key != keys::NODE_CLASS_HASH));
    };
    cx.api.edit_claim(&claim, stamp).await?;
    Ok(Duration::ZERO)
}

async fn release(cx: Arc<Context>, class: Arc<NodeClass>) -> Result<Duration> {
    match cx.cloud.release(&class.object).await {
        // What is left costs nothing, and older policies do not grant listing it.
        Err(error) if error.kind == ErrorKind::Unauthorized => {
            tracing::warn!(class = class.name, %error, "leaving a deleted class's templates or instance profiles");
        }
        released => released?,
    }
    let let_go = |class: &mut EC2NodeClass| class.finalizers_mut().retain(|name| name != keys::NODE_CLASS_FINALIZER);
    cx.api.edit(&class.object, let_go).await?;
    Ok(Duration::ZERO)
}

async fn sweep_profiles(cx: Arc<Context>) -> Result<Duration> {
    let Some(in_use) = profiles_in_use(&cx.cache.snapshot()) else { return Ok(PROFILE_SWEEP_EVERY) };
    if let Err(error) = cx.cloud.sweep_instance_profiles(&in_use).await {
        tracing::info!(%error, "unused instance profiles were not swept");
    }
    Ok(PROFILE_SWEEP_EVERY)
}

/// `None` if some object may use a profile without saying which.
fn profiles_in_use(snapshot: &Snapshot) -> Option<BTreeSet<String>> {
    if snapshot.unusable.keys().any(|object| matches!(object.kind, "NodeClaim" | "EC2NodeClass")) {
        return None;
    }
    let classes = snapshot.node_classes.values().map(|class| class.object.status.as_ref()?.instance_profile.clone());
    let claims = snapshot.node_claims.values().filter(|claim| claim.is_managed());
    classes.chain(claims.map(|claim| claim.annotation(keys::INSTANCE_PROFILE_NAME).map(str::to_owned))).collect()
}
