//! Kinds that Tenon does not know, and that would run pods.

use crate::yaml::Node;

/// Groups whose objects speak of containers, and run none.
const POLICIES: [&str; 4] = ["kyverno.io/", "gatekeeper.sh/", "admissionregistration.k8s.io/", "apiextensions.k8s.io/"];

/// Of a field's name and value.
type Test = fn(&str, &Node<'_>) -> bool;

/// What shows that an object would run pods, as a clause.
pub(crate) fn sign_of_pods(object: &Node<'_>) -> Option<&'static str> {
    let api_version = object.text_of("apiVersion")?;
    if POLICIES.iter().any(|group| api_version.contains(group)) {
        return None;
    }
    let spec = object.get("spec")?;
    let signs: [(Test, _); 2] = [(holds_containers, "holds a pod template"), (asks_for_a_device, "asks for a device")];
    signs.into_iter().find_map(|(test, sign)| any_field("spec", spec, test).then_some(sign))
}

fn any_field(name: &str, value: &Node<'_>, test: Test) -> bool {
    test(name, value)
        || value.items().iter().any(|item| any_field("", item, test))
        || value.entries().iter().any(|(name, value)| any_field(name, value, test))
}

fn holds_containers(name: &str, value: &Node<'_>) -> bool {
    name == "containers" && value.items().iter().any(|container| !container.entries().is_empty())
        || value.get("image").is_some() && (name == "container" || value.get("resources").is_some())
}

fn asks_for_a_device(name: &str, value: &Node<'_>) -> bool {
    let is_some = |amount: &Node<'_>| !amount.is_empty() && !matches!(amount.spelling(), Some("0" | "false"));
    let is_extended = |resource: &str| resource.contains('/') && !resource.contains("kubernetes.io/");
    match name.to_lowercase().as_str() {
        "limits" | "requests" => {
            value.entries().iter().any(|(resource, amount)| is_extended(resource) && is_some(amount))
        }
        "gpu" | "gpus" | "gpucount" | "numgpus" | "nvidia.com/gpu" | "resourceclaims" => is_some(value),
        _ => false,
    }
}
