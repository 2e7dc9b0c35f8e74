//! Explains a node that has joined but does not offer its devices.

use std::{collections::BTreeMap, sync::Arc};

use tenon_api::keys;
use tenon_catalog::labels::GPU_MANUFACTURER;
use tenon_model::{DaemonSet, Node, NodeClaim, Phase, Pod, Snapshot};
use tenon_planner::{
    Purpose,
    predict::{Missing, Provider},
};

use super::{Gap, Inspector, boot};

/// The first resource or driver of which the node has less than its pods need.
pub(super) fn missing(inspector: &Inspector, claim: &NodeClaim, node: &Node, pods: &[Arc<Pod>]) -> Option<Gap> {
    let Inspector { snapshot, catalog, .. } = inspector;
    let class = snapshot.node_classes.get(claim.class_name()).map(|class| &class.object);
    let kind = class.zip(claim.label(keys::INSTANCE_TYPE)).and_then(|(class, name)| catalog.instance_type(class, name));
    let missing = inspector.predictor().missing(claim, node, kind.as_ref(), &needed(claim)).into_iter().next()?;
    let (reason, name) = match &missing {
        Missing::Devices { driver, .. } => ("DRADriverPoolsNotPublished", driver),
        Missing::Resource { name, .. } => ("ResourceNotRegistered", name),
        Missing::Label { .. } => {
            let fix = "its pods select on it, so check that whatever should set it runs on the node";
            return Some(Gap::new("LabelNotSet", format!("{missing}; {fix}")));
        }
        Missing::Setup(_) => {
            return Some(Gap::new(
                "GpusNotPartitioned",
                format!("{missing}; if that lasts, read the MIG manager's log"),
            ));
        }
        Missing::StartupTaint { .. } => {
            let fix = "a DeviceProfile lists it, so check that whatever should remove it runs";
            return Some(Gap::new("DeviceStartupTaintsExist", format!("{missing}; {fix}")));
        }
    };
    let driver = missing.provider().and_then(|provider| driver_state(snapshot, provider, pods));
    let driver = driver.unwrap_or_else(|| format!("its driver's pod is absent: no DaemonSet is known to serve {name}"));
    let needs_nvidia = name.contains("nvidia") && claim.label(GPU_MANUFACTURER) == Some("nvidia");
    let image = class.filter(|_| needs_nvidia).and_then(|class| boot::driverless_image(class, claim.image()?));
    let image = image.map(|fault| format!(". {fault}")).unwrap_or_default();
    Some(Gap::new(reason, format!("{missing}; {driver}{image}")))
}

/// Devices by driver. A NodeClaim that Karpenter or a user made only names its drivers.
fn needed(claim: &NodeClaim) -> BTreeMap<String, usize> {
    let drivers = claim.annotation(keys::REQUESTED_DRA_DRIVERS).unwrap_or_default().split(',');
    let named = drivers.filter(|driver| !driver.is_empty()).map(|driver| (driver.to_owned(), 1));
    named.chain(Purpose::of(claim).unwrap_or_default().devices).collect()
}

fn driver_state(snapshot: &Snapshot, provider: &Provider, pods: &[Arc<Pod>]) -> Option<String> {
    let set = snapshot.daemon_sets.get(&provider.daemon_set)?;
    Some(match (pod_of(set, pods), &provider.kept_off) {
        (Some(pod), _) => describe(set, pod),
        (None, Some(why)) => format!("DaemonSet {} is kept off the node: it {why}; change it or the pool", set.key),
        (None, None) => format!("DaemonSet {} should run on the node, but its pod is absent: read its Events", set.key),
    })
}

fn pod_of<'a>(set: &DaemonSet, pods: &'a [Arc<Pod>]) -> Option<&'a Pod> {
    let is_its = |pod: &&Pod| {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind == "DaemonSet");
        pod.key.namespace == set.key.namespace && owner.is_some_and(|owner| owner.name == set.key.name)
    };
    pods.iter().map(|pod| &**pod).find(is_its)
}

/// The state of a driver's pod on a node, and what to do about it.
fn describe(set: &DaemonSet, pod: &Pod) -> String {
    let image_of = |container: Option<&str>| {
        let named = set.containers.iter().find(|program| Some(program.name.as_str()) == container);
        named.or(set.containers.last()).map_or("", |program| &program.image)
    };
    let logs = format!("`kubectl logs -n {} {} --all-containers`", pod.key.namespace, pod.key.name);
    let state = match pod.waiting.as_deref().map(|waiting| (waiting.reason.as_str(), waiting.container.as_str())) {
        // The kubelet alternates between these reasons, and the words should not.
        Some(("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull", container)) => format!(
            "is failing to pull its image {}: check the name, and that the node can reach the registry",
            image_of(Some(container))
        ),
        Some(("CrashLoopBackOff" | "RunContainerError" | "CreateContainerError", container)) => {
            format!("is crashing (container {container}, image {}): read {logs}", image_of(Some(container)))
        }
        Some((reason, container)) => format!("is still starting (container {container}: {reason})"),
        None if pod.phase == Phase::Pending => "is still starting".to_owned(),
        None if pod.is_finished() => format!("is crashing (image {}): read {logs}", image_of(None)),
        None => format!(
            "is running but does not advertise enough: check that its image {} suits the node's AMI, and read {logs}",
            image_of(None)
        ),
    };
    format!("the driver's pod {} {state}", pod.key)
}
