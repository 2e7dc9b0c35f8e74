//! `tenon explain`: why an object waits or stays, and what to do.

use std::io::{self, Write};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, ListParams};
use tenon_model::{Key, ObjectKey, ObjectRef, Stored};
use tenon_policy::time::elapsed;

use crate::{
    findings::{Explanation, View, job, node, pod, pool},
    live::{self, Cluster, ClusterArgs},
    outcome::{Verdict, bad_usage},
    output::{self, FAINT, Format, HEADING, Report, paragraph, printable, words},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Such as pod/NAME, deployment/NAME, podgroup/NAME, node/NAME, nodepool/NAME or ec2nodeclass/NAME
    #[arg(value_name = "KIND/NAME", value_parser = target)]
    target: (Kind, String),

    /// The object's namespace [default: the kubeconfig's]
    #[arg(short, long)]
    namespace: Option<String>,

    #[arg(short, long, value_enum, default_value_t, help = output::FORMAT_HELP)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy)]
enum Kind {
    Pod,
    NodeClaim,
    Node,
    NodePool,
    NodeClass,
    Request,
    Buffer,
    /// A kind that makes pods, or one that groups them.
    Job(&'static str),
}

fn target(text: &str) -> Result<(Kind, String), String> {
    let (kind, name) = text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("write it as pod/NAME")?;
    // `kubectl get -o name` writes nodeclaim.karpenter.sh/NAME.
    let word = kind.split('.').next().unwrap_or(kind).to_lowercase();
    let kind = match word.trim_end_matches('s') {
        "pod" | "po" => Kind::Pod,
        "nodeclaim" => Kind::NodeClaim,
        "node" | "no" => Kind::Node,
        "nodepool" => Kind::NodePool,
        "ec2nodecla" | "ec2nodeclasse" | "ec2nc" => Kind::NodeClass,
        "provisioningrequest" | "provreq" => Kind::Request,
        "capacitybuffer" | "cb" => Kind::Buffer,
        "podgroup" | "pg" => Kind::Job("PodGroup"),
        "workload" | "wl" => Kind::Job("Workload"),
        "deploy" => Kind::Job("Deployment"),
        "st" => Kind::Job("StatefulSet"),
        "lw" => Kind::Job("LeaderWorkerSet"),
        "vcjob" => Kind::Job("Job"),
        other => Kind::Job(tenon_manifest::workload_kind(other).ok_or(
            "the kinds are pod, nodeclaim, node, nodepool, ec2nodeclass, provisioningrequest, capacitybuffer, podgroup, \
             workload, and those that make pods, such as deployment and job",
        )?),
    };
    Ok((kind, name.to_owned()))
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    output::print(args.output, &live::block_on(explain(args))?)?;
    Ok(Verdict::Fine)
}

async fn explain(args: &Args) -> anyhow::Result<Explanation> {
    let live = Cluster::connect(&args.cluster).await?;
    let snapshot = live.snapshot().await?;
    let ((catalog, warnings), serves_dra) = tokio::join!(live.catalog(&snapshot, &args.cluster), live.serves_dra());
    let view = View::new(&snapshot, &catalog, &live.settings.policy, serves_dra);

    let (kind, name) = &args.target;
    let namespace = args.namespace.as_deref().unwrap_or(live.namespace());
    // Plans name pods as namespace/name, so that is taken too.
    let key = name
        .split_once('/')
        .map_or(ObjectKey::new(namespace, name), |(namespace, name)| ObjectKey::new(namespace, name));
    let (object, mut explanation) = match kind {
        Kind::Pod => about(&view, &key, pod::explain),
        Kind::NodeClaim => about(&view, name, node::explain_claim),
        Kind::Node => about(&view, name, node::explain_node),
        Kind::NodePool => about(&view, name, pool::explain),
        Kind::NodeClass => about(&view, name, pool::explain_class),
        Kind::Job(kind) => job::explain(&view, kind, &key)
            .map(|explanation| (ObjectRef::namespaced(kind, &key), explanation))
            .ok_or_else(|| bad_usage(format!("there is no pod or gang of {kind} {key}"))),
        Kind::Request => about(&view, &key, job::explain_request),
        Kind::Buffer => about(&view, &key, job::explain_buffer),
    }?;
    explanation.object = object.to_string();
    explanation.details.extend(warnings.into_iter().map(|warning| words::sentence(warning.message)));
    explanation.events = events(&live, &object, view.now).await;
    Ok(explanation)
}

fn about<'a, T: Stored>(
    view: &View<'a>,
    key: &T::Key,
    explain: fn(&View<'a>, &T) -> Explanation,
) -> anyhow::Result<(ObjectRef, Explanation)> {
    let object = key.refer(T::KIND);
    let explanation = match (T::get(view.snapshot, key), view.snapshot.unusable.get(&object)) {
        (Some(found), _) => explain(view, found),
        (None, Some(fault)) => {
            Explanation::new("Unusable", format!("Tenon cannot read it, and leaves it out: {fault}"))
        }
        (None, None) => {
            let others: Vec<_> = T::keys(view.snapshot).map(ToString::to_string).collect();
            let elsewhere =
                others.iter().map(String::as_str).find(|other| other.ends_with(&format!("/{}", object.name)));
            let near =
                elsewhere.or_else(|| tenon_manifest::nearest(&key.to_string(), others.iter().map(String::as_str)));
            let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            return Err(bad_usage(format!("there is no {} {key}{hint}", T::KIND)));
        }
    };
    Ok((object, explanation))
}

/// The latest Events. They hold what only the controller knows, such as a zone that has just sold out.
async fn events(live: &Cluster, object: &ObjectRef, now: Timestamp) -> Vec<String> {
    const SHOWN: usize = 5;
    let api = Api::<Event>::namespaced(live.client.clone(), object.namespace.as_deref().unwrap_or("default"));
    let about = format!("involvedObject.kind={},involvedObject.name={}", object.kind, object.name);
    // Someone who may not read Events still gets the rest.
    let mut events = api.list(&ListParams::default().fields(&about)).await.map(|list| list.items).unwrap_or_default();
    let time = |event: &Event| {
        let repeated = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
        event.last_timestamp.as_ref().map(|time| time.0).or(repeated.or(event.event_time.as_ref()).map(|time| time.0))
    };
    events.sort_by_key(time);
    let line = |event: &Event| {
        let (reason, message) =
            (event.reason.as_deref().unwrap_or_default(), event.message.as_deref().unwrap_or_default());
        format!("{} ago  {reason}: {message}", words::duration(elapsed(time(event).unwrap_or(now), now)))
    };
    events[events.len().saturating_sub(SHOWN)..].iter().map(line).collect()
}

impl Report for Explanation {
    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{HEADING}{}{HEADING:#}  {FAINT}{}{FAINT:#}", printable(&self.object), printable(&self.reason))?;
        [&self.summary].into_iter().chain(&self.details).try_for_each(|text| paragraph(out, 2, text))?;
        for (heading, lines) in [("What to do", std::slice::from_ref(&self.advice)), ("Events", &self.events)] {
            if !lines.is_empty() {
                writeln!(out, "\n{HEADING}{heading}{HEADING:#}")?;
            }
            lines.iter().try_for_each(|line| paragraph(out, 2, line))?;
        }
        Ok(())
    }
}
