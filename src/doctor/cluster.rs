//! Checks of the installation: CRDs, the Deployment, its Lease and its rights.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
        coordination::v1::{Lease, LeaseSpec},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tenon_api::duration::spell;
use tenon_controller::{Settings, cache, runtime::leader::IDENTITY_PREFIX};
use tenon_policy::time::elapsed;

use super::Finding;

/// How far this machine's clock may be ahead of the leader's.
const CLOCK_SKEW: Duration = Duration::from_secs(10);
const ESSENTIAL: [&str; 3] = ["NodePool", "NodeClaim", "EC2NodeClass"];

/// Beyond `list` and `watch` on all that the cache holds: group, resource and verbs.
const RIGHTS: &[(&str, &str, &[&str])] = &[
    ("", "nodes", &["get", "patch", "delete"]),
    ("", "pods", &["get", "delete"]),
    ("", "pods/status", &["patch"]),
    ("", "pods/eviction", &["create"]),
    ("", "events", &["create"]),
    ("storage.k8s.io", "volumeattachments", &["list"]),
    ("karpenter.sh", "nodeclaims", &["get", "create", "patch", "delete"]),
    ("karpenter.sh", "nodeclaims/status", &["patch"]),
    ("karpenter.sh", "nodepools", &["get", "patch"]),
    ("karpenter.sh", "nodepools/status", &["patch"]),
    ("karpenter.k8s.aws", "ec2nodeclasses", &["get", "patch"]),
    ("karpenter.k8s.aws", "ec2nodeclasses/status", &["patch"]),
    ("tenon.sh", "deviceprofiles/status", &["patch"]),
    ("tenon.sh", "fleetlimits/status", &["patch"]),
    ("autoscaling.x-k8s.io", "provisioningrequests", &["get", "patch"]),
    ("autoscaling.x-k8s.io", "provisioningrequests/status", &["patch"]),
    ("autoscaling.x-k8s.io", "capacitybuffers/status", &["patch"]),
];

fn unchecked(subject: &str, error: &kube::Error) -> Finding {
    Finding::warning(subject, format!("could not be checked: {error}"), "run `tenon doctor` as a cluster administrator")
}

pub(super) async fn crds(client: &Client) -> Vec<Finding> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let (ours, mut findings) = (tenon_api::crds(), Vec::new());
    for crd in &ours {
        match api.get_opt(&crd.name_any()).await {
            Ok(installed) => findings.extend(judge_crd(crd, installed.as_ref())),
            Err(error) => return vec![unchecked("CRDs", &error)],
        }
    }
    if findings.is_empty() {
        findings.push(Finding::ok("CRDs", format!("all {} are installed", ours.len())));
    }
    findings
}

fn judge_crd(ours: &CustomResourceDefinition, installed: Option<&CustomResourceDefinition>) -> Option<Finding> {
    let (kind, version) = (&ours.spec.names.kind, &ours.spec.versions.first()?.name);
    let serves = |crd: &&CustomResourceDefinition| crd.spec.versions.iter().any(|it| it.served && it.name == *version);
    let Some(installed) = installed.filter(serves) else {
        let missing = format!("the cluster does not serve {kind} as {}/{version}", ours.spec.group);
        let finding = if ESSENTIAL.contains(&kind.as_str()) { Finding::fault } else { Finding::warning };
        // One file, since applying the folder would conflict with the CRDs that Karpenter has installed.
        let file = format!("charts/tenon/crds/{}_{}.yaml", ours.spec.group, ours.spec.names.plural);
        return Some(finding("CRDs", missing, format!("kubectl apply --server-side -f {file}")));
    };
    let annotation = |key: &str| installed.annotations().get(key);
    let is_kept = annotation("helm.sh/resource-policy").is_some_and(|policy| policy == "keep");
    let release = annotation("meta.helm.sh/release-name").filter(|_| !is_kept && ESSENTIAL.contains(&kind.as_str()))?;
    Some(Finding::warning(
        "CRDs",
        format!(
            "the Helm release {release} owns the CRD of {kind}: uninstalling it deletes every {kind}, and so every node"
        ),
        format!("kubectl annotate crd {} helm.sh/resource-policy=keep", installed.name_any()),
    ))
}

pub(super) fn not_installed(cluster_name: Option<&str>) -> Finding {
    let name = cluster_name.unwrap_or("NAME");
    let fix = format!("helm install tenon charts/tenon -n kube-system --set settings.clusterName={name}");
    Finding::warning("Controller", "no Deployment of Tenon was found", fix)
}

pub(super) async fn controller(client: &Client, deployment: &Deployment, settings: &Settings) -> Vec<Finding> {
    let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
    let replicas = match deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0) {
        0 => Finding::fault(
            "Controller",
            format!("Deployment {namespace}/{name} has no ready replica"),
            format!("see `kubectl -n {namespace} logs deploy/{name}`; it needs a node that Tenon does not manage"),
        ),
        ready => Finding::ok("Controller", format!("Deployment {namespace}/{name} has {ready} ready")),
    };
    let account = deployment.spec.template.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref());
    let rights = rights(client, &namespace, account.unwrap_or("default"), settings).await;
    let lease = lease(client, settings).await.unwrap_or_else(|error| Some(unchecked("Lease", &error)));
    [replicas].into_iter().chain(lease).chain([rights.unwrap_or_else(|error| unchecked("RBAC", &error))]).collect()
}

async fn lease(client: &Client, settings: &Settings) -> kube::Result<Option<Finding>> {
    if settings.disable_leader_election {
        return Ok(None);
    }
    let leases = Api::<Lease>::namespaced(client.clone(), settings.lease_namespace());
    let Some(lease) = leases.get_opt(&settings.leader_election_name).await? else { return Ok(None) };
    Ok(Some(judge_lease(&lease.spec.unwrap_or_default(), settings.take_over, Timestamp::now())))
}

fn judge_lease(lease: &LeaseSpec, take_over: bool, now: Timestamp) -> Finding {
    let holder = lease.holder_identity.as_deref().unwrap_or_default();
    let term = Duration::from_secs(lease.lease_duration_seconds.and_then(|it| it.try_into().ok()).unwrap_or(15));
    let silence = lease.renew_time.as_ref().map(|renewed| elapsed(renewed.0, now));
    let lapsed = silence.filter(|silence| *silence > term + CLOCK_SKEW);
    let is_ours = holder.starts_with(IDENTITY_PREFIX);
    let Some(silence) = lapsed else {
        let fix = match take_over {
            _ if is_ours => return Finding::ok("Lease", format!("{holder} leads")),
            true => "scale Karpenter's Deployment to 0",
            false => "to switch, set the chart's settings.takeOver=true and scale Karpenter's Deployment to 0",
        };
        return Finding::warning("Lease", "it is Karpenter's, so Tenon stands by", fix);
    };
    let message = format!("nobody leads: it was last renewed {} ago", spell(Duration::from_secs(silence.as_secs())));
    let fix = match is_ours || take_over {
        true => "see the log of Tenon's replicas, one of which should have taken it",
        false => "it was Karpenter's: set the chart's settings.takeOver=true, or start Karpenter again",
    };
    Finding::fault("Lease", message, fix)
}

async fn rights(client: &Client, namespace: &str, account: &str, settings: &Settings) -> kube::Result<Finding> {
    let right = |group: &str, resource: &str, verb: &str| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let [group, resource, subresource, verb] = [group, resource, subresource, verb].map(|it| Some(it.to_owned()));
        ResourceAttributes { group, resource, subresource, verb, ..Default::default() }
    };
    let watched = cache::watched().flat_map(|it| ["list", "watch"].map(|verb| right(&it.group, &it.plural, verb)));
    let others =
        RIGHTS.iter().flat_map(|(group, resource, verbs)| verbs.iter().map(|verb| right(group, resource, verb)));
    let leading = ["get", "update", "create"].map(|verb| ResourceAttributes {
        namespace: Some(settings.lease_namespace().to_owned()),
        name: Some(settings.leader_election_name.clone()).filter(|_| verb != "create"),
        ..right("coordination.k8s.io", "leases", verb)
    });
    let needed = watched.chain(others).chain(leading.into_iter().filter(|_| !settings.disable_leader_election));
    let verdicts = try_join_all(needed.map(|right| review(client, namespace, account, right))).await?;

    let mut refused = BTreeMap::<_, Vec<_>>::new();
    for right in verdicts.into_iter().flatten() {
        let resource = [right.resource, right.subresource].into_iter().flatten().filter(|it| !it.is_empty()).join("/");
        refused.entry(resource).or_default().extend(right.verb);
    }
    let who = format!("ServiceAccount {namespace}/{account}");
    if refused.is_empty() {
        return Ok(Finding::ok("RBAC", format!("{who} has the rights that it needs")));
    }
    let refused = refused.iter().map(|(resource, verbs)| format!("{} {resource}", verbs.join(", "))).join("; ");
    Ok(Finding::fault("RBAC", format!("{who} may not {refused}"), "restore the chart's roles with `helm upgrade`"))
}

/// Gives the right back if it is refused.
async fn review(
    client: &Client,
    namespace: &str,
    account: &str,
    right: ResourceAttributes,
) -> kube::Result<Option<ResourceAttributes>> {
    let groups = [
        "system:authenticated".to_owned(),
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
    ];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{account}")),
        groups: Some(groups.into()),
        resource_attributes: Some(right.clone()),
        ..Default::default()
    };
    let review = SubjectAccessReview { spec, ..Default::default() };
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok((!answer.status.is_some_and(|status| status.allowed)).then_some(right))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

    use super::*;
    use crate::doctor::Level;

    #[test]
    fn a_lease_that_nobody_renews_is_a_fault() {
        for (holder, second, level, words) in [
            ("tenon_a", 20, Level::Ok, "leads"),
            ("tenon_a", 92, Level::Fault, "see the log"),
            ("karpenter-1", 20, Level::Warning, "to switch"),
            ("", 92, Level::Fault, "takeOver=true"),
        ] {
            let (holder_identity, renew_time) = (Some(holder.to_owned()), Some(MicroTime(Timestamp::UNIX_EPOCH)));
            let lease =
                LeaseSpec { holder_identity, renew_time, lease_duration_seconds: Some(15), ..Default::default() };
            let finding = judge_lease(&lease, false, Timestamp::from_second(second).unwrap());
            assert!(finding.level == level && format!("{finding:?}").contains(words), "{finding:?}");
        }
    }
}
