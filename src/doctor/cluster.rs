//! Checks of the installation: CRDs, the Deployment, its Lease and its rights.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use itertools::Itertools;
use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
        coordination::v1::Lease,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, ResourceExt, api::PostParams};
use tenon_controller::{Settings, cache, runtime::leader::IDENTITY_PREFIX};

use super::Finding;

const APPLY_CRDS: &str = "kubectl apply --server-side -f charts/tenon/crds";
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
        return Some(finding("CRDs", missing, APPLY_CRDS));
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

/// `deployment` is Tenon's, if it is installed.
pub(super) async fn controller(client: &Client, deployment: Option<&Deployment>, settings: &Settings) -> Vec<Finding> {
    let Some(deployment) = deployment else {
        let fix = "helm install tenon charts/tenon -n kube-system --set settings.clusterName=NAME";
        return vec![Finding::warning("Controller", "no Deployment of Tenon was found", fix)];
    };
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
    let holder = lease.spec.and_then(|spec| spec.holder_identity).unwrap_or_default();
    Ok(Some(if holder.starts_with(IDENTITY_PREFIX) {
        Finding::ok("Lease", format!("{holder} leads"))
    } else if settings.take_over {
        Finding::warning("Lease", "Karpenter still holds it, so Tenon stands by", "scale Karpenter's Deployment to 0")
    } else {
        let fix = "to switch, set the chart's settings.takeOver=true and scale Karpenter's Deployment to 0";
        Finding::warning("Lease", "it is Karpenter's, so Tenon stands by", fix)
    }))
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
