//! Keeps each DeviceProfile's status current.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tenon_api::{
    self as api, Condition, Conditions, DeviceProfileStatus, condition::READY, device_profile::ProfileMatch,
};
use tenon_model::device::DeviceProfile;
use tenon_planner::predict::{Predictor, profile_matches};

use crate::{
    Context, Result,
    runtime::{jobs::Jobs, reconciler::Reconciler},
};

const MAX_LISTED_TYPES: usize = 50;

pub(crate) struct Profiles;

#[async_trait]
impl Reconciler for Profiles {
    fn name(&self) -> &'static str {
        "deviceprofile"
    }

    fn wakes_on(&self) -> &'static [&'static str] {
        &["DeviceProfile", "NodePool", "EC2NodeClass"]
    }

    fn pause(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn pass(&mut self, cx: &Arc<Context>, jobs: &mut Jobs) -> Result<Duration> {
        let (snapshot, catalog) = (cx.cache.snapshot(), cx.inventory.catalog());
        let mut matches = profile_matches(&snapshot, &catalog);
        let predictor =
            Predictor::new(&snapshot, &catalog).with_overlays(cx.settings.policy.feature_gates.node_overlay);
        let contradictions: BTreeMap<_, _> =
            snapshot.node_pools.values().flat_map(|it| predictor.contradictions(it)).collect();
        for profile in snapshot.devices.profiles.values() {
            let wanted = status(
                profile,
                matches.remove(profile.name.as_str()).unwrap_or_default(),
                contradictions.get(&profile.name),
                cx.now(),
            );
            if profile.object.status.as_ref() != Some(&wanted) {
                jobs.start("status", &profile.name, write(Arc::clone(cx), Arc::clone(&profile.object), wanted));
            }
        }
        // The catalog changes without a word to this loop.
        Ok(Duration::from_mins(1))
    }
}

fn status(
    profile: &DeviceProfile,
    matches: BTreeMap<&str, BTreeSet<String>>,
    contradiction: Option<&String>,
    now: Timestamp,
) -> DeviceProfileStatus {
    let ready = match (&profile.problem, contradiction) {
        (Some(problem), _) => Condition::failed(READY, "InvalidDeviceProfile", problem.to_string()),
        (_, Some(how)) => {
            Condition::failed(READY, "DeviceProfileContradicted", format!("real nodes are believed instead: {how}"))
        }
        _ if matches.is_empty() => Condition::failed(
            READY,
            "NoMatchingInstanceType",
            "no NodePool can launch a node with the labels that the requirements ask for",
        ),
        _ => Condition::met(READY),
    };
    let mut conditions = profile.object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    conditions.set(ready.observed(profile.object.metadata.generation), now);
    let count = matches.values().flatten().collect::<BTreeSet<_>>().len();
    let listed = |(pool, types): (&str, BTreeSet<String>)| ProfileMatch {
        node_pool: pool.to_owned(),
        instance_types: types.into_iter().take(MAX_LISTED_TYPES).collect(),
    };
    DeviceProfileStatus {
        conditions,
        instance_type_count: u32::try_from(count).unwrap_or(u32::MAX),
        matches: matches.into_iter().map(listed).collect(),
    }
}

async fn write(cx: Arc<Context>, profile: Arc<api::DeviceProfile>, status: DeviceProfileStatus) -> Result<Duration> {
    cx.api.edit(&*profile, |object| object.status = Some(status.clone())).await?;
    Ok(Duration::ZERO)
}
