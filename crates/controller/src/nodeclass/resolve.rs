//! From a class's spec to its status.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tenon_api::{
    Condition, ConditionStatus, Conditions, EC2NodeClass,
    condition::READY,
    ec2nodeclass::{CapacityReservation, EC2NodeClassStatus, ReservationState},
    keys,
};
use tenon_catalog::ExpressionError;
use tenon_cloud::{CloudError, CloudResult, DryRuns, FoundReservation, digest};
use tenon_model::NodeClass;
use tenon_policy::nodeclass::{hash_annotations, reclaimed_at};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Context, Result,
    runtime::events::{Event, Subject},
};

const SUBNETS: &str = "SubnetsReady";
const SECURITY_GROUPS: &str = "SecurityGroupsReady";
const IMAGES: &str = "AMIsReady";
const INSTANCE_PROFILE: &str = "InstanceProfileReady";
const PLACEMENT_GROUP: &str = "PlacementGroupReady";
const RESERVATIONS: &str = "CapacityReservationsReady";
const VALIDATION: &str = "ValidationSucceeded";
const DEPENDENCIES: [&str; 6] = [SUBNETS, SECURITY_GROUPS, IMAGES, INSTANCE_PROFILE, PLACEMENT_GROUP, RESERVATIONS];

/// Validation makes a launch template and two dry runs, so a pass is trusted for a while.
const VALIDATE_EVERY: Duration = Duration::from_mins(30);

/// What need not be asked again yet.
#[derive(Default)]
pub(super) struct Memory {
    images_read: Option<Instant>,
    /// When the class passed, and a digest of the status that it had.
    validated: Option<(Instant, u64)>,
    failures: u32,
}

pub(super) async fn run(cx: Arc<Context>, class: Arc<NodeClass>, memory: Arc<Mutex<Memory>>) -> Result<Duration> {
    let generation = class.object.metadata.generation;
    // The finalizer comes before anything is made in AWS.
    let Some(class) = cx.api.edit(&class.object, claim_class).await? else { return Ok(Duration::ZERO) };
    let mut memory = memory.lock().await;
    let status = resolve(&cx, &class, &mut memory).await;
    let fault = status.conditions.iter().find(|condition| condition.type_ != READY && !condition.is_true());
    if let Some(fault) = fault {
        cx.events.publish(Event::warning(Subject::of(&class), &fault.reason, &fault.message));
    }
    let publish = |current: &mut EC2NodeClass| {
        if current.metadata.generation == generation {
            current.status = Some(status.clone());
        }
    };
    cx.api.edit(&class, publish).await?;
    memory.failures = if fault.is_some() { memory.failures.saturating_add(1) } else { 0 };
    let every = cx.settings.subnet_refresh_interval.min(cx.settings.ami_refresh_interval).max(Duration::from_secs(1));
    // A new instance profile takes EC2 some seconds to see, so the first retries come soon.
    Ok(if fault.is_some() { every.min(Duration::from_secs(1 << memory.failures.min(10))) } else { every })
}

fn claim_class(class: &mut EC2NodeClass) {
    let held = class.finalizers().iter().any(|name| name == keys::NODE_CLASS_FINALIZER);
    if !held && class.metadata.deletion_timestamp.is_none() {
        class.finalizers_mut().push(keys::NODE_CLASS_FINALIZER.to_owned());
    }
    let annotations = hash_annotations(&class.spec);
    class.annotations_mut().extend(annotations);
}

async fn resolve(cx: &Context, class: &EC2NodeClass, memory: &mut Memory) -> EC2NodeClassStatus {
    let mut status = class.status.clone().unwrap_or_default();
    let conditions = std::mem::take(&mut status.conditions);
    let mut verdicts = Verdicts { conditions, generation: class.metadata.generation, now: cx.now() };
    let images_due = memory.images_read.is_none_or(|at| at.elapsed() >= cx.settings.ami_refresh_interval);
    let (subnets, groups, images, profile, placement) = tokio::join!(
        cx.cloud.subnets(class),
        cx.cloud.security_groups(class),
        async { if images_due { Some(images(cx, class).await) } else { None } },
        instance_profile(cx, class),
        cx.inventory.read_placement(class),
    );
    let subnets = subnets.map(|found| found.into_iter().map(|found| found.subnet).collect());
    verdicts.list(SUBNETS, subnets, &mut status.subnets, ("SubnetsNotFound", "no subnet matches subnetSelectorTerms"));
    let no_group = ("SecurityGroupsNotFound", "no security group matches securityGroupSelectorTerms");
    verdicts.list(SECURITY_GROUPS, groups, &mut status.security_groups, no_group);
    if let Some(images) = images {
        memory.images_read = images.as_ref().is_ok_and(|images| !images.is_empty()).then(Instant::now);
        let none = ("AMINotFound", "no available image matches amiSelectorTerms in this region and Kubernetes version");
        verdicts.list(IMAGES, images, &mut status.amis, none);
    }
    verdicts.judge(INSTANCE_PROFILE, profile.map(|name| status.instance_profile = name));
    match placement {
        Ok(None) if class.spec.placement_group_selector.is_some() => {
            let message = "no available placement group matches placementGroupSelector";
            verdicts.set(Condition::failed(PLACEMENT_GROUP, "PlacementGroupNotFound", message));
        }
        found => verdicts.judge(PLACEMENT_GROUP, found.map(drop)),
    }
    let now = verdicts.now;
    // After the images, whose platform a reservation must have.
    match cx.inventory.read_reservations(&EC2NodeClass { status: Some(status.clone()), ..class.clone() }).await {
        Ok(found) => {
            let terms = &class.spec.capacity_reservation_selector_terms;
            let is_ignored = !terms.is_empty() && !cx.settings.policy.feature_gates.reserved_capacity;
            verdicts.set(reservations_ready(&found, is_ignored));
            let usable = found.into_iter().filter(|found| found.mismatch.is_none());
            status.capacity_reservations = usable.map(|found| found.reservation).collect();
        }
        Err(error) => verdicts.judge(RESERVATIONS, Err(error)),
    }
    status.capacity_reservations.iter_mut().for_each(|reserved| reserved.state = state(reserved, now));

    let resolved = EC2NodeClass { status: Some(status.clone()), ..class.clone() };
    validate(cx, resolved, &mut verdicts, memory).await;
    let parts: Vec<_> = DEPENDENCIES.into_iter().chain([VALIDATION]).collect();
    verdicts.conditions.roll_up(&parts, verdicts.generation, now);
    EC2NodeClassStatus { conditions: verdicts.conditions, ..status }
}

/// True whatever was found, since a class can launch without its reservations. The message says what goes unused.
fn reservations_ready(found: &[FoundReservation], is_ignored: bool) -> Condition {
    const SHOWN: usize = 10;
    let mismatches = found.iter().filter_map(|it| Some(format!("{}: {}", it.reservation.id, it.mismatch.as_ref()?)));
    let left_out = mismatches.take(SHOWN).collect::<Vec<_>>().join("; ");
    if is_ignored {
        let message = "capacityReservationSelectorTerms is ignored while the gate ReservedCapacity is off";
        Condition::new(RESERVATIONS, ConditionStatus::True, "FeatureGateOff", message)
    } else if left_out.is_empty() {
        Condition::met(RESERVATIONS)
    } else {
        Condition::new(RESERVATIONS, ConditionStatus::True, "ReservationsLeftOut", left_out)
    }
}

async fn images(cx: &Context, class: &EC2NodeClass) -> CloudResult<Vec<tenon_api::ec2nodeclass::Ami>> {
    let unknown = |cause: String| CloudError::unreachable("read the Kubernetes version", cause);
    let version =
        crate::cluster::kubernetes_version(cx.api.client()).await.map_err(|error| unknown(error.to_string()))?;
    cx.cloud.images(class, version.ok_or_else(|| unknown("the API server reports none".to_owned()))?).await
}

async fn instance_profile(cx: &Context, class: &EC2NodeClass) -> CloudResult<Option<String>> {
    match &class.spec.role {
        Some(role) => cx.cloud.ensure_instance_profile(class, role).await.map(Some),
        None => Ok(class.spec.instance_profile.clone()),
    }
}

/// A Capacity Block's last ten minutes are for draining.
fn state(reservation: &CapacityReservation, now: Timestamp) -> ReservationState {
    let ends_soon =
        reclaimed_at(reservation).is_some_and(|end| end.duration_since(now) <= SignedDuration::from_mins(10));
    if ends_soon { ReservationState::Expiring } else { ReservationState::Active }
}

async fn validate(cx: &Context, class: EC2NodeClass, verdicts: &mut Verdicts, memory: &mut Memory) {
    if class.spec.family().is_windows() {
        let message = "Tenon launches Linux nodes only; keep Windows nodes in a managed node group";
        return verdicts.set(Condition::failed(VALIDATION, "WindowsNotSupported", message));
    }
    if let Some(unmet) = DEPENDENCIES.into_iter().find(|part| !verdicts.conditions.is_true(part)) {
        memory.validated = None;
        return verdicts.set(Condition::failed(VALIDATION, "DependenciesNotReady", format!("waiting for {unmet}")));
    }
    let status = class.status.as_ref().map(|status| (&status.amis, &status.security_groups, &status.instance_profile));
    let inputs = digest(&status);
    if memory.validated.is_some_and(|(at, passed)| passed == inputs && at.elapsed() < VALIDATE_EVERY) {
        return;
    }
    let catalog = cx.inventory.catalog();
    if let Some(error) = catalog.expression_error(&class) {
        let is_invalid = matches!(error, ExpressionError::Invalid { .. });
        let reason = if is_invalid { "KubeletExpressionInvalid" } else { "KubeletExpressionEvaluationFailed" };
        return verdicts.set(Condition::failed(VALIDATION, reason, error.to_string()));
    }
    let types = catalog.instance_types(&class);
    let Some(dry_runs) = DryRuns::new(class, &types, &cx.cache.snapshot()) else {
        let message = "no instance type in the selected zones suits the class's images, interfaces and placement group";
        return verdicts.set(Condition::failed(VALIDATION, "NoCompatibleInstanceTypes", message));
    };
    let checked = dry_runs.run(&*cx.cloud).await;
    memory.validated = checked.is_ok().then(|| (Instant::now(), inputs));
    verdicts.judge(VALIDATION, checked);
}

struct Verdicts {
    conditions: Vec<Condition>,
    generation: Option<i64>,
    now: Timestamp,
}

impl Verdicts {
    fn set(&mut self, condition: Condition) {
        self.conditions.set(condition.observed(self.generation), self.now);
    }

    /// A passing failure, such as throttling, does not take a working class out of use.
    fn judge(&mut self, type_: &str, outcome: CloudResult<()>) {
        let held =
            self.conditions.find(type_).is_some_and(|old| old.is_true() && old.observed_generation == self.generation);
        match outcome {
            Ok(()) => self.set(Condition::met(type_)),
            // EC2 may not know a launch template that it has just made.
            Err(error) if error.is_final() && error.reason != "LaunchTemplateNotFound" => {
                self.set(Condition::failed(type_, error.reason, error.to_string()));
            }
            Err(error) if held => {
                tracing::warn!(condition = type_, %error, "a node class's status could not be refreshed")
            }
            Err(error) => self.set(Condition::unknown(type_, error.reason, error.to_string())),
        }
    }

    fn list<T>(&mut self, type_: &str, found: CloudResult<Vec<T>>, field: &mut Vec<T>, if_empty: (&str, &str)) {
        match found.map(|found| *field = found) {
            Ok(()) if field.is_empty() => self.set(Condition::failed(type_, if_empty.0, if_empty.1)),
            outcome => self.judge(type_, outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn throttling_unsettles_only_what_was_not_settled_for_this_generation() {
        let mut verdicts = Verdicts { conditions: Vec::new(), generation: None, now: Timestamp::UNIX_EPOCH };
        let mut subnets = Vec::new();
        let error = |code| Err(CloudError::from_code("DescribeSubnets", code, ""));
        for (generation, found, status, kept) in [
            (1, Ok(vec!["a"]), ConditionStatus::True, 1),
            (1, error("RequestLimitExceeded"), ConditionStatus::True, 1),
            (2, error("RequestLimitExceeded"), ConditionStatus::Unknown, 1),
            (2, error("UnauthorizedOperation"), ConditionStatus::False, 1),
            (2, Ok(Vec::new()), ConditionStatus::False, 0),
        ] {
            verdicts.generation = Some(generation);
            verdicts.list(SUBNETS, found, &mut subnets, ("SubnetsNotFound", ""));
            assert_eq!((verdicts.conditions[0].status, subnets.len()), (status, kept));
        }
    }

    #[test]
    fn a_block_expires_ten_minutes_before_ec2_starts_to_end_it() {
        use {ReservationState::*, tenon_api::ec2nodeclass::ReservationType::*};
        for (reservation_type, instance_type, minutes_left, expected) in [
            (CapacityBlock, "p5.48xlarge", 41, Active),
            (CapacityBlock, "p5.48xlarge", 40, Expiring),
            (CapacityBlock, "p6e-gb200.36xlarge", 70, Expiring),
            (CapacityBlock, "trn2u.48xlarge", 70, Expiring),
            (Default, "p5.48xlarge", 1, Active),
        ] {
            let end_time = Some(Time(Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes_left)));
            let instance_type = instance_type.to_owned();
            let reservation =
                CapacityReservation { reservation_type, instance_type, end_time, ..CapacityReservation::default() };
            assert_eq!(state(&reservation, Timestamp::UNIX_EPOCH), expected, "{reservation:?}");
        }
    }
}
