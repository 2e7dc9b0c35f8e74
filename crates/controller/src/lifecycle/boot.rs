//! Explains an instance that has not joined the cluster.

use std::{sync::Arc, time::Duration};

use tenon_api::{
    Condition,
    duration::spell,
    nodeclaim::{LAUNCHED, REGISTERED},
};
use tenon_catalog::labels::GPU_MANUFACTURER;
use tenon_cloud::{Instance, InstanceState, instance_id};
use tenon_model::NodeClaim;
use tenon_policy::lifecycle::{
    Deadlines, Ending,
    boot::{describe, faults},
    time_since,
};

use crate::{Context, Result, claims::report, removal::give_up};

const USUAL_SUSPECTS: &str = "The usual causes: the node role has no access entry in the cluster, the subnet has no \
    route to the cluster endpoint or to ECR, a security group blocks port 443, or the user data failed";

pub(super) async fn diagnose(cx: Arc<Context>, claim: Arc<NodeClaim>) -> Result<Duration> {
    let (deadline, class) = {
        let snapshot = cx.cache.snapshot();
        (Deadlines::of(&snapshot, &claim).registration, snapshot.node_classes.get(claim.class_name()).cloned())
    };
    let id = claim.provider_id().and_then(instance_id).unwrap_or_default();
    // The deadline holds whether or not EC2 answers.
    let (instance, health, version) =
        tokio::join!(cx.cloud.instance(id), cx.cloud.health(id), cx.version.get(cx.api.client()));
    let state = match &instance {
        Ok(instance) => describe(instance.as_ref(), health.ok().flatten().as_ref()),
        Err(error) => format!("EC2 cannot be asked about it ({})", error.reason),
    };
    let has_gpu = claim.label(GPU_MANUFACTURER) == Some("nvidia");
    let faults = class.map(|class| faults(&class.object, claim.image().unwrap_or_default(), has_gpu, version));
    let faults: String = faults.into_iter().flatten().map(|fault| format!("{fault}. ")).collect();
    let console = format!("aws ec2 get-console-output --latest --instance-id {id}");
    let explain = |event: &str| format!("instance {id} {event}: {state}. {faults}{USUAL_SUSPECTS} (see `{console}`)");

    // A Node may have come while EC2 was being asked.
    if cx.cache.snapshot().nodes.values().any(|node| node.provider_id.as_deref() == claim.provider_id()) {
        return Ok(Duration::ZERO);
    }
    let has_ended = |instance: &Instance| !matches!(instance.state, InstanceState::Pending | InstanceState::Running);
    let left = deadline.saturating_sub(time_since(&claim, LAUNCHED, cx.now()));
    if instance.is_ok_and(|instance| instance.as_ref().is_some_and(has_ended)) {
        let condition = Condition::failed(REGISTERED, "InstanceEnded", format!("instance {id} never joined: {state}"));
        give_up(&cx, &claim, Ending::fruitless(condition, "garbage_collected")).await?;
    } else if left.is_zero() {
        let message = explain(&format!("did not join the cluster in {}", spell(deadline)));
        let condition = Condition::failed(REGISTERED, "RegistrationTimeout", message);
        give_up(&cx, &claim, Ending::fruitless(condition, "registration_timeout")).await?;
    } else {
        let condition = Condition::unknown(REGISTERED, "NodeNotFound", explain("has not joined the cluster"));
        report(&cx, &claim, condition, true).await?;
    }
    Ok((Deadlines::patience(deadline) / 4).min(left).max(Duration::from_secs(1)))
}
