//! Rewrites `resource.k8s.io/v1beta1` objects to the layout that later versions share.

use crate::yaml::Node;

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
