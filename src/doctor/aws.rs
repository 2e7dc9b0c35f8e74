//! Checks of the AWS account, with the caller's credentials. A class's status tells what the controller's own can do.

use itertools::Itertools;
use kube::Client;
use tenon_api::{EC2NodeClass, condition::READY};
use tenon_catalog::Catalog;
use tenon_cloud::{Cloud, CloudError, CloudResult, DryRuns, ErrorKind};
use tenon_model::{NodeClass, Snapshot};

use super::{Finding, Level};

/// A subnet with fewer free addresses is soon out of them: a node takes one for each pod.
const FEW_ADDRESSES: u32 = 50;

/// What a refusal from AWS means, and what to do about it.
pub(super) fn refusal(subject: &str, error: &CloudError) -> Finding {
    let fix = match error.kind {
        // A role is often allowed to describe one cluster only, so a wrong name is refused rather than not found.
        ErrorKind::NotFound | ErrorKind::Unauthorized if error.action == "DescribeCluster" => {
            "check the cluster's name and region against `aws eks list-clusters`, and allow DescribeCluster on it"
                .into()
        }
        ErrorKind::Unauthorized => {
            format!("allow {} in the IAM policy, as the CloudFormation template does", error.action)
        }
        ErrorKind::Unavailable | ErrorKind::Throttled => {
            "check the credentials, the region and the route to AWS".into()
        }
        _ => "correct the setting that the message names".to_owned(),
    };
    Finding::fault(subject, error, fix)
}

pub(super) async fn queue(cloud: &dyn Cloud) -> Finding {
    const SUBJECT: &str = "Interruptions";
    match cloud.queue().await {
        Ok(Some(url)) => Finding::ok(SUBJECT, format!("the queue is {url}")),
        Ok(None) => Finding::warning(
            SUBJECT,
            "no queue is set, so spot instances end without being drained",
            "set the chart's settings.interruptionQueue",
        ),
        Err(error) => refusal(SUBJECT, &error),
    }
}

/// What the controller last found of a class.
pub(super) fn status(class: &NodeClass) -> Option<Finding> {
    let conditions = class.object.status.iter().flat_map(|status| &status.conditions);
    let mut unmet = conditions.filter(|it| it.type_ != READY && !it.is_true() && it.reason != "DependenciesNotReady");
    let unmet = unmet.next()?;
    Some(Finding::fault(
        format!("EC2NodeClass/{}", class.name),
        format!("the controller reports {}: {}", unmet.reason, unmet.message),
        format!("see {} in docs/troubleshooting.md", unmet.reason),
    ))
}

/// Resolves a class afresh, and tries a launch as a dry run. That makes a launch template, and nothing that costs.
pub(super) async fn class(
    cloud: &dyn Cloud,
    client: &Client,
    catalog: &Catalog,
    snapshot: &Snapshot,
    class: &NodeClass,
) -> Vec<Finding> {
    let (subject, mut object) = (format!("EC2NodeClass/{}", class.name), class.object.clone());
    let (subnets, groups, images) =
        tokio::join!(cloud.subnets(&object), cloud.security_groups(&object), images(cloud, client, &object));
    let mut check = Check { subject: &subject, findings: Vec::new() };
    let subnets = check.found(subnets, "no subnet matches", "tag the subnets, or correct subnetSelectorTerms");
    let groups =
        check.found(groups, "no security group matches", "tag the groups, or correct securityGroupSelectorTerms");
    let images =
        check.found(images, "no image matches", "correct amiSelectorTerms; `alias: al2023@latest` needs no upkeep");
    let Check { mut findings, .. } = check;
    for found in subnets.iter().filter(|found| found.free_addresses < FEW_ADDRESSES) {
        let message =
            format!("{} in {} has {} free addresses", found.subnet.id, found.subnet.zone, found.free_addresses);
        findings.push(Finding::warning(&subject, message, "select a larger subnet in that zone"));
    }
    for image in images.iter().filter(|image| image.deprecated).unique_by(|image| &image.id) {
        findings.push(Finding::warning(&subject, format!("image {} is deprecated", image.id), "select a newer image"));
    }
    if findings.iter().any(|finding| finding.level == Level::Fault) {
        return findings;
    }
    let zones = subnets.iter().map(|found| &found.subnet.zone).sorted().dedup().join(", ");
    let (group_ids, image_count) =
        (groups.iter().map(|it| &it.id).join(", "), images.iter().map(|it| &it.id).unique().count());
    findings
        .push(Finding::ok(&subject, format!("subnets in {zones}; security groups {group_ids}; {image_count} images")));

    let status = object.status.get_or_insert_default();
    status.subnets = subnets.into_iter().map(|found| found.subnet).collect();
    (status.security_groups, status.amis) = (groups, images);
    status.instance_profile = object.spec.instance_profile.clone().or(status.instance_profile.take());
    for found in cloud.reservations(&object).await.unwrap_or_default() {
        let message = found.mismatch.map(|cause| format!("reservation {} is not used: {cause}", found.reservation.id));
        let fix = "give it a class of its own that matches it, or stop selecting it";
        findings.extend(message.map(|message| Finding::warning(&subject, message, fix)));
    }
    findings.push(dry_run(cloud, catalog, snapshot, object, &subject).await);
    findings
}

struct Check<'a> {
    subject: &'a str,
    findings: Vec<Finding>,
}

impl Check<'_> {
    fn found<T>(&mut self, found: CloudResult<Vec<T>>, if_empty: &str, fix: &str) -> Vec<T> {
        match &found {
            Ok(found) if found.is_empty() => self.findings.push(Finding::fault(self.subject, if_empty, fix)),
            Ok(_) => {}
            Err(error) => self.findings.push(refusal(self.subject, error)),
        }
        found.unwrap_or_default()
    }
}

async fn images(
    cloud: &dyn Cloud,
    client: &Client,
    class: &EC2NodeClass,
) -> CloudResult<Vec<tenon_api::ec2nodeclass::Ami>> {
    let version = tenon_controller::cluster::kubernetes_version(client).await.ok().flatten();
    let unknown = || CloudError::unreachable("read the Kubernetes version", "the API server reports none");
    cloud.images(class, version.ok_or_else(unknown)?).await
}

async fn dry_run(
    cloud: &dyn Cloud,
    catalog: &Catalog,
    snapshot: &Snapshot,
    class: EC2NodeClass,
    subject: &str,
) -> Finding {
    if class.status.as_ref().is_none_or(|status| status.instance_profile.is_none()) {
        let message = "no launch was tried, since the role has no instance profile yet";
        return Finding::warning(subject, message, "the controller makes one; run `tenon doctor` again once it leads");
    }
    let types = catalog.instance_types(&class);
    let Some(dry_runs) = DryRuns::new(class, &types, snapshot) else {
        let message = "no instance type in its zones suits its images, interfaces and placement group";
        return Finding::fault(subject, message, "select more zones, or images for another architecture");
    };
    match dry_runs.run(cloud).await {
        Ok(()) => Finding::ok(subject, "EC2 accepts a launch, by dry run"),
        Err(error) => refusal(subject, &error),
    }
}
