//! `tenon doctor`: what would keep a cluster from getting working nodes, and how to mend it.

mod aws;
mod cluster;
mod finding;
mod karpenter;
mod pools;

use std::io::{self, Write};

use serde::Serialize;
use tenon_catalog::Catalog;
use tenon_cloud::CloudError;
use tenon_model::Snapshot;

use self::finding::{Finding, Level};
use crate::{
    live::{self, Cluster, ClusterArgs},
    outcome::Verdict,
    output::{self, BAD, DOUBTFUL, Format, GOOD, HEADING, Report, paragraph, printable, words},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(short, long, value_enum, default_value_t, help = output::FORMAT_HELP)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Serialize)]
struct Checkup {
    findings: Vec<Finding>,
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    let checkup = Checkup { findings: live::block_on(examine(&args.cluster))? };
    output::print(args.output, &checkup)?;
    Ok(if checkup.count(Level::Fault) == 0 { Verdict::Fine } else { Verdict::NeedsAttention })
}

async fn examine(args: &ClusterArgs) -> anyhow::Result<Vec<Finding>> {
    let live = Cluster::connect(args).await?;
    let mut findings = cluster::crds(&live.client).await;
    match &live.deployment {
        Some(tenon) => findings.extend(cluster::controller(&live.client, tenon, &live.settings).await),
        None if live.karpenter.is_none() => findings.push(cluster::not_installed(live.cluster_name())),
        None => {}
    }
    findings.extend(live.karpenter.iter().flat_map(|theirs| karpenter::settings(theirs, live.deployment.as_ref())));
    if !live.serves_dra().await {
        let message = "the cluster does not serve resource.k8s.io/v1, so pods with claims get no nodes";
        findings.push(Finding::warning(
            "DRA",
            message,
            "upgrade to Kubernetes 1.34, or ask for GPUs by nvidia.com/gpu",
        ));
    }
    let snapshot = live.snapshot().await?;
    let catalog = if args.no_aws { None } else { examine_aws(&live, &snapshot, &mut findings).await };
    findings.extend(snapshot.node_classes.values().filter_map(|class| aws::status(class)));
    findings.extend(snapshot.node_classes.values().filter_map(|class| karpenter::hand_back(&snapshot, class)));
    findings.extend(pools::check(&snapshot, &catalog.unwrap_or_else(Catalog::builtin)));
    Ok(findings)
}

async fn examine_aws(live: &Cluster, snapshot: &Snapshot, findings: &mut Vec<Finding>) -> Option<Catalog> {
    if live.cluster_name().is_none() {
        let message = "the cluster's name is not known, so AWS was not asked";
        findings.push(Finding::fault("AWS", message, "pass --cluster-name, or --no-aws"));
        return None;
    }
    let unreachable = |error: anyhow::Error| match error.downcast_ref::<CloudError>() {
        Some(refused) => aws::refusal("AWS", refused),
        None => Finding::fault("AWS", format!("{error:#}"), "set the credentials and AWS_REGION, or pass --no-aws"),
    };
    let (cloud, catalog, gaps) = live.aws(snapshot).await.map_err(|error| findings.push(unreachable(error))).ok()?;
    let offer = format!("{} offers {}", catalog.region, words::counted(catalog.types.len(), "instance type"));
    findings.push(Finding::ok("AWS", offer));
    let fix =
        "allow that action in the IAM policy; where the price list is out of reach, state prices with a NodeOverlay";
    findings.extend(gaps.into_iter().map(|gap| Finding::warning("AWS", gap.message, fix)));
    findings.push(aws::queue(&*cloud).await);
    for class in snapshot.node_classes.values() {
        findings.extend(aws::class(&*cloud, &live.client, &catalog, snapshot, class).await);
    }
    Some(Catalog::clone(&catalog))
}

impl Checkup {
    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|finding| finding.level == level).count()
    }
}

impl Report for Checkup {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        const INDENT: usize = 9;
        for Finding { level, subject, message, fix } in &self.findings {
            let (style, word) = match level {
                Level::Ok => (GOOD, "ok"),
                Level::Warning => (DOUBTFUL, "warning"),
                Level::Fault => (BAD, "fault"),
            };
            writeln!(
                out,
                "{style}{word:INDENT$}{style:#}{HEADING}{}{HEADING:#}: {}",
                printable(subject),
                printable(message)
            )?;
            match fix {
                // A command that is wrapped cannot be pasted.
                Some(fix) if fix.starts_with("helm ") || fix.starts_with("kubectl ") => {
                    writeln!(out, "{:INDENT$}Fix: {}", "", printable(fix))?;
                }
                Some(fix) => paragraph(out, INDENT, &format!("Fix: {fix}"))?,
                None => {}
            }
        }
        let (faults, warnings) = (self.count(Level::Fault), self.count(Level::Warning));
        writeln!(
            out,
            "\n{HEADING}{}, {}.{HEADING:#}",
            words::counted(faults, "fault"),
            words::counted(warnings, "warning")
        )
    }
}
