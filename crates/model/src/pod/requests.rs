//! The sum that kube-scheduler charges a node for a pod.

use k8s_openapi::api::core::v1 as core;

use crate::{Invalid, Quantity, Resources};

#[derive(Default)]
struct Amounts {
    requests: Resources,
    limits: Resources,
}

impl Amounts {
    /// A limit stands in for an absent request, as the API server would have it.
    fn read(resources: Option<&core::ResourceRequirements>) -> Result<Self, Invalid> {
        let Some(resources) = resources else { return Ok(Self::default()) };
        let limits = Resources::from_api("resources.limits", resources.limits.as_ref())?;
        let mut requests = limits.clone();
        requests.override_with(&Resources::from_api("resources.requests", resources.requests.as_ref())?);
        if let Some((name, limit)) = limits.iter().find(|&(name, limit)| requests.get(name) > limit) {
            let (request, limit) = (Resources::spell(name, requests.get(name)), Resources::spell(name, limit));
            let cause = format!("{request} is above the limit of {limit}");
            return Err(Invalid::new(format!("resources.requests.{name}"), cause));
        }
        Ok(Self { requests, limits })
    }

    fn add(&mut self, other: &Self) {
        self.requests.add(&other.requests);
        self.limits.add(&other.limits);
    }

    fn raise_to(&mut self, other: &Self) {
        self.requests.raise_to(&other.requests);
        self.limits.raise_to(&other.limits);
    }
}

pub(super) fn is_sidecar(container: &core::Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The pod's requests and limits.
pub(super) fn of_pod(spec: &core::PodSpec, status: &core::PodStatus) -> Result<(Resources, Resources), Invalid> {
    let read = |container| of_container(container, status);
    let inits = Invalid::each("initContainers", spec.init_containers.iter().flatten(), read)?;
    let apps = Invalid::each("containers", &spec.containers, read)?;

    let (mut running, mut peak) = (Amounts::default(), Amounts::default());
    for (container, mut amounts) in spec.init_containers.iter().flatten().zip(inits) {
        if is_sidecar(container) {
            running.add(&amounts);
        } else {
            amounts.add(&running);
            peak.raise_to(&amounts);
        }
    }
    apps.iter().for_each(|amounts| running.add(amounts));
    running.raise_to(&peak);

    let Amounts { mut requests, mut limits } = running;
    if let Some(whole_pod) = &spec.resources {
        let own = Amounts::read(Some(whole_pod))?;
        let stated = |name: &str| whole_pod.requests.as_ref().is_some_and(|stated| stated.contains_key(name));
        for (name, amount) in own.requests.iter() {
            // A pod-level limit stands in for the request only where no container states one.
            if stated(name) || !requests.contains(name) {
                requests.set(name, amount);
            }
        }
        limits.override_with(&own.limits);
    }
    requests.add(&Resources::from_api("overhead", spec.overhead.as_ref())?);
    requests.set(Resources::PODS, 1);
    Ok((requests.iter().filter(|&(_, amount)| amount > 0).collect(), limits))
}

pub(super) fn multiples(spec: &core::PodSpec) -> Vec<String> {
    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
    (containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()).flatten())
        .filter(|(name, amount)| name.contains('/') && amount.0.parse().is_ok_and(|n: Quantity| n.units() > 1))
        .map(|(name, _)| name.clone())
        .collect()
}

/// While a container is being resized, the larger of the old and the new amount counts. A resize that the kubelet has
/// found infeasible will never happen, so then only the old one does.
fn of_container(container: &core::Container, status: &core::PodStatus) -> Result<Amounts, Invalid> {
    let mut amounts = Amounts::read(container.resources.as_ref())?;
    let is_infeasible = (status.conditions.iter().flatten())
        .any(|condition| condition.type_ == "PodResizePending" && condition.reason.as_deref() == Some("Infeasible"));
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
    if let Some(status) = statuses.find(|status| status.name == container.name) {
        if is_infeasible && status.resources.is_some() {
            amounts.requests = Resources::default();
        }
        let actual = status.resources.as_ref().and_then(|resources| resources.requests.as_ref());
        for held in [actual, status.allocated_resources.as_ref()] {
            amounts.requests.raise_to(&Resources::from_api("status", held)?);
        }
    }
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpu_of(spec: &str) -> Result<i64, String> {
        let spec: core::PodSpec = serde_saphyr::from_str(spec).unwrap();
        let charged = of_pod(&spec, &core::PodStatus::default());
        charged.map(|(requests, _)| requests.get("cpu")).map_err(|fault| fault.to_string())
    }

    #[test]
    fn requests_follow_the_schedulers_formula() {
        let app = "containers: [{name: a, resources: {requests: {cpu: '1'}}}]";
        let sidecar = "{name: s, restartPolicy: Always, resources: {requests: {cpu: 500m}}}";
        let init = "{name: i, resources: {requests: {cpu: '2'}}}";
        for (case, spec, millicores) in [
            ("a limit stands in", "containers: [{name: a, resources: {limits: {cpu: '3'}}}]".to_owned(), 3000),
            ("a sidecar adds", format!("{app}\ninitContainers: [{sidecar}]"), 1500),
            ("init runs beside earlier sidecars", format!("{app}\ninitContainers: [{sidecar}, {init}]"), 2500),
            ("but not later ones", format!("{app}\ninitContainers: [{init}, {sidecar}]"), 2000),
            ("overhead adds", format!("{app}\noverhead: {{cpu: 250m}}"), 1250),
            ("a pod-level request overrides", format!("{app}\nresources: {{requests: {{cpu: '4'}}}}"), 4000),
            ("a pod-level limit does not", format!("{app}\nresources: {{limits: {{cpu: '4'}}}}"), 1000),
            ("unless it stands alone", "containers: [{name: a}]\nresources: {limits: {cpu: '4'}}".to_owned(), 4000),
        ] {
            assert_eq!(cpu_of(&spec), Ok(millicores), "{case}");
        }
    }

    #[test]
    fn a_bad_amount_is_named_by_its_path() {
        assert_eq!(
            cpu_of("containers: [{name: a}, {name: b, resources: {requests: {cpu: '-1'}}}]"),
            Err("containers[1].resources.requests.cpu: -1 is negative".to_owned())
        );
    }
}
