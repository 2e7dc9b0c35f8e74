//! `tenon plan`: the nodes that some manifests need.

mod consolidation;
mod drift;
mod edits;
mod report;
mod text;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    sync::Arc,
};

use jiff::Timestamp;
use tenon_catalog::Catalog;
use tenon_manifest::{Loaded, Loader};
use tenon_model::Snapshot;
use tenon_planner::{Options, Warning, disruption, gang, predict};
use tenon_policy::{
    Settings, provision,
    removal::{assessment::Assessment, moves::planner_settings},
};

use self::{consolidation::Consolidation, drift::Drift, report::PlanReport};
use crate::{
    live::{self, Cluster, ClusterArgs},
    outcome::{Verdict, bad_usage},
    output::{self, Format},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A YAML or JSON file, a folder of them, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required_unless_present = "from_cluster", num_args = 1..)]
    paths: Vec<PathBuf>,

    /// Start from the cluster's objects and the region's prices, as if applying the files; changes nothing
    #[arg(long)]
    from_cluster: bool,

    /// Also show the moves that would make the pools' running nodes cheaper
    #[arg(long)]
    consolidate: bool,

    /// Price suspended Jobs, CronJobs and their like as if they ran now
    #[arg(long)]
    include_suspended: bool,

    #[arg(short, long, value_enum, default_value_t, help = output::FORMAT_HELP)]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// All that a plan is made from.
struct Input {
    snapshot: Snapshot,
    catalog: Arc<Catalog>,
    options: Options,
    disruption: disruption::Settings,
    drift: Option<Drift>,
    warnings: Vec<Warning>,
}

pub(crate) fn execute(args: &Args) -> anyhow::Result<Verdict> {
    let input = if args.from_cluster { live::block_on(from_cluster(args))? } else { from_files(args)? };
    let mut outlook = gang::preview(&input.snapshot, &input.catalog, &input.options);
    outlook.plan.warnings.splice(..0, input.warnings);
    let rehearse = || disruption::rehearse(&input.snapshot, &input.catalog, &input.options, &input.disruption);
    let rehearsal = args.consolidate.then(rehearse);
    let mut report = PlanReport::new(&outlook, &input.catalog);
    report.consolidation = rehearsal.as_ref().map(|rehearsal| Consolidation::new(&input.snapshot, rehearsal));
    report.drift = input.drift;
    output::print(args.output, &report)?;
    Ok(if outlook.plan.unplaced.is_empty() { Verdict::Fine } else { Verdict::NeedsAttention })
}

fn from_files(args: &Args) -> anyhow::Result<Input> {
    // For a small plan, the catalog takes a tenth of the time to parse.
    let catalog = std::thread::Builder::new().spawn(Catalog::builtin);
    let (snapshot, mut warnings) = read(Loader::default(), args)?;
    let mut catalog = catalog.ok().and_then(|parsing| parsing.join().ok()).unwrap_or_else(Catalog::builtin);
    warnings.extend(predict::adopt_region(&mut catalog, &snapshot));
    let disruption = disruption::Settings::at(Timestamp::now());
    warnings.extend(args.consolidate.then(|| consolidation::spot_price_warnings(&snapshot)).into_iter().flatten());
    let (options, settings) = (Options::default(), Settings::default());
    let assess = || Assessment::of(&snapshot, &catalog, &settings, &|_| None, disruption.now);
    let drift = (!snapshot.node_claims.is_empty()).then(|| Drift::new(&snapshot, &assess(), &options));
    let drift = drift.filter(|drift| !drift.is_empty());
    Ok(Input { snapshot, catalog: Arc::new(catalog), options, disruption, drift, warnings })
}

async fn from_cluster(args: &Args) -> anyhow::Result<Input> {
    let live = Cluster::connect(&args.cluster).await?;
    let before = live.snapshot().await?;
    let (mut snapshot, mut warnings) = read(Loader::onto(before.clone()), args)?;
    edits::keep_what_is_stored(&before, &mut snapshot);
    let (instances, doubts) = edits::resolve_selectors(&live, &args.cluster, &before, &mut snapshot).await;
    warnings.extend(doubts);
    let mut options = provision::options(&before, &live.settings.policy, live.serves_dra().await, Timestamp::now());
    options.only_unschedulable = false;
    // An edit of a pool or its class lifts what held the pool back.
    options.throttles.retain(|name, _| {
        let specs = |snapshot: &Snapshot| {
            let pool = snapshot.node_pools.get(name)?;
            Some((
                pool.object.spec.clone(),
                snapshot.node_classes.get(pool.class_name()).map(|it| it.object.spec.clone()),
            ))
        };
        specs(&before) == specs(&snapshot)
    });
    let (catalog, gaps) = live.catalog(&snapshot, &args.cluster).await;
    warnings.extend(gaps);
    let (settings, now) = (&live.settings.policy, Timestamp::now());
    let assessment = Assessment::of(&snapshot, &catalog, settings, &|claim| instances.of(claim), now);
    let drift = Some(Drift::new(&snapshot, &assessment, &options));
    Ok(Input { snapshot, catalog, options, disruption: planner_settings(settings, now), drift, warnings })
}

fn read(loader: Loader, args: &Args) -> anyhow::Result<(Snapshot, Vec<Warning>)> {
    let mut loader = loader.include_suspended(args.include_suspended);
    for path in &args.paths {
        if path.as_os_str() != "-" {
            loader.read_path(path)?;
        } else if io::stdin().is_terminal() {
            return Err(bad_usage("`-f -` reads standard input, and nothing is piped to it"));
        } else {
            loader.read("<stdin>", io::stdin().lock())?;
        }
    }
    let Loaded { snapshot, warnings } = loader.finish()?;
    let warning = |tenon_manifest::Warning { object, reason, message }| Warning { object, reason, message };
    Ok((snapshot, warnings.into_iter().map(warning).collect()))
}
