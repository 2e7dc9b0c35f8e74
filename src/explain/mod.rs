//! `tenon explain`: why an object waits or stays, and what to do. It reads the cluster and asks the functions that the
//! controller asks.

mod advice;
mod node;
mod pod;
mod pool;

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::api::{Api, ListParams};
use serde::Serialize;
use tenon_catalog::Catalog;
use tenon_model::{Key, ObjectKey, ObjectRef, Snapshot, Stored};
use tenon_planner::Options;
use tenon_policy::{Settings, provision, time::elapsed};

use crate::{
    live::{self, Cluster, ClusterArgs},
    outcome::{Verdict, bad_usage},
    output::{self, FAINT, Format, HEADING, Report, paragraph, printable, words},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// pod/NAME, nodeclaim/NAME, node/NAME, nodepool/NAME, provisioningrequest/NAME or capacitybuffer/NAME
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
    Request,
    Buffer,
}

fn target(text: &str) -> Result<(Kind, String), String> {
    let (kind, name) = text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("write it as pod/NAME")?;
    // `kubectl get -o name` writes nodeclaim.karpenter.sh/NAME.
    let kind = match kind.split('.').next().unwrap_or(kind).to_lowercase().trim_end_matches('s') {
        "pod" | "po" => Kind::Pod,
        "nodeclaim" => Kind::NodeClaim,
        "node" | "no" => Kind::Node,
        "nodepool" => Kind::NodePool,
        "provisioningrequest" | "provreq" => Kind::Request,
        "capacitybuffer" | "cb" => Kind::Buffer,
        _ => return Err("the kinds are pod, nodeclaim, node, nodepool, provisioningrequest and capacitybuffer".into()),
    };
    Ok((kind, name.to_owned()))
}

/// All that an explanation is worked out from.
struct View<'a> {
    snapshot: &'a Snapshot,
    catalog: &'a Catalog,
    settings: &'a Settings,
    serves_dra: bool,
    now: Timestamp,
}

/// Fields may be added here, and never changed or removed.
#[derive(Default, Serialize)]
struct Explanation {
    object: String,
    /// A fixed word for the object's state.
    reason: String,
    summary: String,
    details: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
    events: Vec<String>,
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    output::print(args.output, &live::block_on(explain(args))?)?;
    Ok(Verdict::Fine)
}

async fn explain(args: &Args) -> anyhow::Result<Explanation> {
    let live = Cluster::connect(&args.cluster).await?;
    let snapshot = live.snapshot().await?;
    let ((catalog, warnings), serves_dra) = tokio::join!(live.catalog(&snapshot, &args.cluster), live.serves_dra());
    let view = View {
        snapshot: &snapshot,
        catalog: &catalog,
        settings: &live.settings.policy,
        serves_dra,
        now: Timestamp::now(),
    };

    let (kind, name) = &args.target;
    let namespace = args.namespace.as_deref().unwrap_or(live.namespace());
    // Plans name pods as namespace/name, so that is taken too.
    let key = name
        .split_once('/')
        .map_or(ObjectKey::new(namespace, name), |(namespace, name)| ObjectKey::new(namespace, name));
    let (object, mut explanation) = match kind {
        Kind::Pod => view.about(&key, pod::explain),
        Kind::NodeClaim => view.about(name, node::explain_claim),
        Kind::Node => view.about(name, node::explain_node),
        Kind::NodePool => view.about(name, pool::explain),
        Kind::Request => view.about(&key, pod::explain_request),
        Kind::Buffer => view.about(&key, pod::explain_buffer),
    }?;
    explanation.object = object.to_string();
    explanation.details.extend(warnings.into_iter().map(|warning| words::sentence(warning.message)));
    explanation.events = events(&live, &object, view.now).await;
    Ok(explanation)
}

impl View<'_> {
    fn about<T: Stored>(
        &self,
        key: &T::Key,
        explain: fn(&Self, &T) -> Explanation,
    ) -> anyhow::Result<(ObjectRef, Explanation)> {
        let (object, table) = (key.refer(T::KIND), T::table(self.snapshot));
        let explanation = match (table.get(key), self.snapshot.unusable.get(&object)) {
            (Some(found), _) => explain(self, found),
            (None, Some(fault)) => {
                Explanation::new("Unusable", format!("Tenon cannot read it, and leaves it out: {fault}"))
            }
            (None, None) => {
                let others: Vec<_> = table.keys().map(ToString::to_string).collect();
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

    fn options(&self) -> Options {
        provision::options(self.snapshot, self.settings, self.serves_dra, self.now)
    }

    fn decide(&self, snapshot: &Snapshot) -> provision::Decision {
        provision::decide(
            snapshot,
            self.catalog,
            self.settings,
            &provision::options(snapshot, self.settings, self.serves_dra, self.now),
            self.now,
        )
    }

    fn since(&self, moment: Timestamp) -> Duration {
        elapsed(moment, self.now)
    }
}

impl Explanation {
    /// With the usual advice for `reason`, if there is any.
    fn new(reason: &str, summary: impl Display) -> Self {
        let advice = advice::for_reason(reason).map(str::to_owned);
        Self { reason: reason.to_owned(), summary: words::sentence(summary), advice, ..Self::default() }
    }

    fn with(mut self, details: impl IntoIterator<Item: Display>) -> Self {
        self.details.extend(details.into_iter().map(words::sentence));
        self
    }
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
        for (heading, lines) in [("What to do", self.advice.as_slice()), ("Events", &self.events)] {
            if !lines.is_empty() {
                writeln!(out, "\n{HEADING}{heading}{HEADING:#}")?;
            }
            lines.iter().try_for_each(|line| paragraph(out, 2, line))?;
        }
        Ok(())
    }
}
