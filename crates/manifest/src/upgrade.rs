//! Rewrites objects of older API versions to the layout that later ones share.

use tenon_model::gang::kubernetes::WorkloadRef;

use crate::yaml::{self, Node};

/// Turns the `workloadRef` of a pod or template of Kubernetes 1.35 into a `schedulingGroup`.
pub(crate) fn workload_refs(kind: &str, object: &mut Node<'_>) {
    let path: &[&str] = match kind {
        "Pod" => &["spec"],
        "Deployment" | "ReplicaSet" | "StatefulSet" | "Job" => &["spec", "template", "spec"],
        _ => return,
    };
    let found = path.iter().chain(&["workloadRef"]).try_fold(&*object, |node, name| node.get(name));
    let Some(reference) = found.and_then(|node| yaml::decode::<WorkloadRef>(node, &mut Vec::new()).ok()) else {
        return;
    };
    if let Some(spec) = path.iter().try_fold(object, |node, name| node.get_mut(name)) {
        let mut group = Node::map(spec.remove("workloadRef").map_or(0, |old| old.line), Vec::new());
        group.set("podGroupName", reference.pod_group_name());
        spec.remove("schedulingGroup");
        spec.entries_mut().into_iter().for_each(|entries| entries.push(("schedulingGroup".into(), group.clone())));
    }
}

/// For `resource.k8s.io/v1beta1`.
pub(crate) fn from_v1beta1(kind: &str, object: &mut Node<'_>) {
    let (path, rewrite): (&[&str], fn(&mut Node<'_>)) = match kind {
        "ResourceSlice" => (&["spec", "devices"], lift_basic),
        "ResourceClaim" => (&["spec", "devices", "requests"], wrap_exactly),
        "ResourceClaimTemplate" => (&["spec", "spec", "devices", "requests"], wrap_exactly),
        _ => return,
    };
    if let Some(list) = path.iter().try_fold(object, |node, name| node.get_mut(name)) {
        list.items_mut().iter_mut().for_each(rewrite);
    }
}

fn lift_basic(device: &mut Node<'_>) {
    if let (Some(basic), Some(entries)) = (device.remove("basic"), device.entries_mut()) {
        entries.extend_from_slice(basic.entries());
    }
}

fn wrap_exactly(request: &mut Node<'_>) {
    let line = request.line;
    if request.get("firstAvailable").is_none()
        && let Some(entries) = request.entries_mut()
    {
        let exactly = entries.extract_if(.., |(key, _)| key != "name").collect();
        entries.push(("exactly".into(), Node::map(line, exactly)));
    }
}
