//! Times the planner on generated clusters, and measures where consolidation comes to rest.
//!
//! `hack/bench` runs it. Each row runs in a process of its own, so that its peak memory is its own.
//! An argument names one row, or a manifest to time.

#![allow(clippy::expect_used)]

mod clusters;
mod fleets;

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tenon_catalog::Catalog;
use tenon_model::Snapshot;
use tenon_planner::{
    Options, Plan,
    disruption::{self, Packings, Settings},
};

/// The binary's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 5;
const WORKLOADS: [&str; 6] = ["two-pods", "inference", "llm-serving", "training", "services", "platform"];

type Row = (&'static str, fn());

const ROWS: [Row; 15] = [
    ("mix-10000", || time_plan(&clusters::mixed_rules(10_000), &clusters::made_up_catalog())),
    ("mix-20000", || time_plan(&clusters::mixed_rules(20_000), &clusters::made_up_catalog())),
    ("different-10000-on-5000", || time_plan(&clusters::all_different(10_000, 5_000), &Catalog::builtin())),
    ("search-1000", || time_search(&clusters::running(1_000, &Catalog::builtin()), &settings())),
    ("search-5000", || time_search(&clusters::running(5_000, &Catalog::builtin()), &settings())),
    ("search-at-rest", time_search_at_rest),
    ("consolidate-200", || time_rehearsal(200)),
    ("consolidate-2000", || time_rehearsal(2_000)),
    ("requests-50", || time_manifest(&clusters::requests(50))),
    ("requests-500", || time_manifest(&clusters::requests(500))),
    ("slices-400", || time_manifest(&clusters::slices(400))),
    ("slices-4000", || time_manifest(&clusters::slices(4_000))),
    ("pools-10", || time_manifest(&clusters::pools(10))),
    ("pools-100", || time_manifest(&clusters::pools(100))),
    ("rest", consolidate_workloads),
];

fn main() -> std::io::Result<()> {
    // `cargo test` runs a benchmark without this flag, only to see that it starts.
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let Some((name, row)) = ROWS.iter().find(|(name, _)| arguments.iter().any(|argument| argument == name)) {
        print!("{name}: ");
        row();
    } else if let Some(path) = arguments.iter().find(|argument| argument.ends_with(".yaml")) {
        time_manifest(&std::fs::read_to_string(path)?);
    } else if arguments.iter().any(|argument| argument == "--bench") {
        for (name, _) in ROWS {
            assert!(Command::new(std::env::current_exe()?).arg(name).status()?.success(), "{name} failed");
        }
    }
    Ok(())
}

/// The median time of some runs, with the peak memory and the result of the first. Later runs add to the peak what the
/// allocator has kept.
fn median<T>(mut run: impl FnMut() -> T) -> (Duration, String, T) {
    let mut times = Vec::new();
    let mut timed = || {
        let start = Instant::now();
        let result = run();
        times.push(start.elapsed());
        result
    };
    let (result, memory) = (timed(), peak_memory());
    (1..RUNS).for_each(|_| drop(timed()));
    times.sort();
    (times[RUNS / 2], memory, result)
}

/// Of the whole process, the generated input included. Only Linux tells.
fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.map_or("unknown memory".to_owned(), |peak| format!("{} MiB", peak / 1024))
}

fn time_plan(snapshot: &Snapshot, catalog: &Catalog) {
    report(median(|| tenon_planner::plan(snapshot, catalog, &Options::default())));
}

fn report((time, memory, plan): (Duration, String, Plan)) {
    let on_existing: usize = plan.existing.iter().map(|placement| placement.pods.len()).sum();
    let (nodes, price, unplaced) = (plan.nodes.len(), plan.price(), plan.unplaced.len());
    println!(
        "{time:.2?}, {memory}; {nodes} new nodes at {price}, {on_existing} pods on existing ones, {unplaced} unplaced"
    );
}

fn settings() -> Settings {
    Settings { is_rehearsal: true, ..Settings::at(Timestamp::UNIX_EPOCH) }
}

/// No budget cuts the search short. It is timed as a controller's first, and as a later one.
fn time_search(snapshot: &Snapshot, settings: &Settings) {
    let catalog = Catalog::builtin();
    let search = |settings: &Settings| disruption::decide(snapshot, &catalog, &Options::default(), settings);
    let (first, memory, decision) = median(|| search(&Settings { packings: Packings::default(), ..settings.clone() }));
    let (again, ..) = median(|| search(settings));
    let (moves, nodes) = (decision.moves.len(), snapshot.nodes.len());
    println!("{first:.2?}, and {again:.2?} again, {memory}; {moves} moves among {nodes} nodes");
}

/// Only a cluster at rest goes through every size of set. A high least saving makes rest come soon.
fn time_search_at_rest() {
    let (catalog, choosy) = (Catalog::builtin(), Settings { least_saving: 0.45, ..settings() });
    let rest = disruption::rehearse(&clusters::running(1_000, &catalog), &catalog, &Options::default(), &choosy);
    time_search(&rest.snapshot, &choosy);
}

fn time_rehearsal(nodes: usize) {
    let catalog = Catalog::builtin();
    let (manifest, start) = (clusters::half_full(nodes, &catalog), Instant::now());
    let rest = disruption::rehearse(&clusters::read(&manifest), &catalog, &Options::default(), &settings());
    let (time, before, after) = (start.elapsed(), rest.price_before, rest.price_after);
    println!("{time:.2?}, {}; from {before} to {after}; at rest: {}", peak_memory(), rest.is_at_rest);
}

/// Reads and plans, as `tenon plan` does.
fn time_manifest(manifest: &str) {
    let catalog = Catalog::builtin();
    report(median(|| tenon_planner::gang::preview(&clusters::read(manifest), &catalog, &Options::default()).plan));
}

fn consolidate_workloads() {
    println!("price at the start, at rest and of a fresh plan; evictions per pod");
    let catalog = Catalog::builtin();
    for name in WORKLOADS.iter().flat_map(|name| [name.to_string(), format!("{name}-dra")]) {
        let path = format!("{}/../../tests/workloads/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let Ok(text) = std::fs::read_to_string(path) else { continue };
        let mut start = tenon_manifest::from_str(&text).expect("a workload is valid").snapshot;
        fleets::fill_biggest_first(&mut start, &catalog);
        for budget in ["100%", "10%"] {
            for pool in start.node_pools.values_mut() {
                Arc::make_mut(pool).object.spec.disruption.budgets[0].nodes = budget.to_owned();
            }
            print!("  {name:16} budget {budget:4}");
            let mut halved = come_to_rest(&start, &catalog);
            let mut keep = false;
            halved.pods.retain(|_| {
                keep = !keep;
                keep
            });
            print!("   halved");
            come_to_rest(&halved, &catalog);
            println!();
        }
    }
}

fn come_to_rest(snapshot: &Snapshot, catalog: &Catalog) -> Snapshot {
    let mut empty = Snapshot { nodes: Default::default(), node_claims: Default::default(), ..snapshot.clone() };
    empty.pods = empty.pods.edited(|pod| pod.node_name = None);
    let fresh = tenon_planner::plan(&empty, catalog, &Options::default()).price().dollars();
    let rest = disruption::rehearse(snapshot, catalog, &Options::default(), &settings());
    assert_eq!(rest.snapshot.pods.len(), snapshot.pods.len(), "a pod was lost");
    let evictions =
        rest.moves.iter().map(|(made, _)| made.pods.len()).sum::<usize>() as f64 / snapshot.pods.len() as f64;
    let (before, after) = (rest.price_before.dollars(), rest.price_after.dollars());
    print!(" {before:7.2} {after:7.2} {fresh:7.2} ({:+5.1}%) {evictions:4.2}", (after / fresh - 1.0) * 100.0);
    rest.snapshot
}
