//! The program behind `hack/simulate`.

use std::{
    error::Error, fs::File, io, num::NonZero, ops::Range, path::PathBuf, process::ExitCode, thread, time::Duration,
};

use clap::{Parser, Subcommand};
use parking_lot::Mutex;
use tenon_sim::{
    replay::{self, Style, trace},
    seeds,
};

/// The binary's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the real controller on a simulated cluster and cloud, in simulated time
#[derive(Parser)]
#[command(name = "hack/simulate", args_conflicts_with_subcommands = true, arg_required_else_help = true)]
struct Arguments {
    /// Draw a run with faults from each of these seeds, and check it: A..B, which leaves out B, or one number
    #[arg(long, value_parser = seed_range)]
    seeds: Option<Range<u64>>,
    /// How many seeds run at once; by default, one for each core
    #[arg(long, requires = "seeds")]
    threads: Option<NonZero<usize>>,
    /// Print each run's whole log
    #[arg(long, global = true)]
    log: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Play a trace of jobs, and print the bill
    Replay {
        /// CSV, with the columns that `trace` writes
        file: PathBuf,
        /// Leave out the jobs that arrive before this hour of the trace
        #[arg(long, default_value = "0", value_parser = hours)]
        from: Duration,
        /// Play only the jobs that arrive within this many hours
        #[arg(long, value_parser = hours)]
        hours: Option<Duration>,
        /// Play each job as a Deployment of one replica, which may be evicted
        #[arg(long)]
        deployments: bool,
        /// Settles the scheduler's ties, and names
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Print a generated trace of jobs
    Trace {
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// For how long jobs arrive
        #[arg(long, default_value = "168", value_parser = hours)]
        hours: Duration,
    },
}

fn seed_range(text: &str) -> Result<Range<u64>, std::num::ParseIntError> {
    match text.split_once("..") {
        Some((first, end)) => Ok(first.parse()?..end.parse()?),
        None => text.parse().map(|seed: u64| seed..seed.saturating_add(1)),
    }
}

fn hours(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()? * 3600.0)?)
}

fn main() -> ExitCode {
    let Arguments { seeds, threads, log, command } = Arguments::parse();
    let outcome = match command {
        Some(Command::Trace { seed, hours }) => {
            trace::write(&trace::generate(seed, hours), io::stdout()).map(|()| true).map_err(|error| error.to_string())
        }
        Some(Command::Replay { file, from, hours, deployments, seed }) => {
            let jobs = File::open(&file).map_err(csv::Error::from).and_then(trace::read);
            let jobs = jobs.map(|jobs| trace::stretch(&jobs, from, hours.unwrap_or(Duration::MAX)));
            match jobs {
                Ok(jobs) if jobs.is_empty() => Err(format!("{}: no job arrives in that time", file.display())),
                Ok(jobs) => Ok(play(&jobs, if deployments { Style::Deployments } else { Style::Jobs }, seed, log)),
                Err(error) => Err(format!("{}: {error}", file.display())),
            }
        }
        None => seeds.ok_or_else(|| "give --seeds, or a command".to_owned()).map(|seeds| check(seeds, threads, log)),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::from(2)
        },
        |passed| ExitCode::from(u8::from(!passed)),
    )
}

fn play(jobs: &[trace::Job], style: Style, seed: u64, log: bool) -> bool {
    let sim = replay::cluster(|setup| setup.seed = seed);
    let report = replay::play(&sim, jobs, style);
    if log {
        println!("{}", sim.log().join("\n"));
    }
    print!("{report}");
    sim.violations().iter().for_each(|violation| println!("violation: {violation}"));
    report.unfinished == 0 && sim.violations().is_empty()
}

fn check(seeds: Range<u64>, threads: Option<NonZero<usize>>, log: bool) -> bool {
    let (count, seeds) = (seeds.clone().count(), Mutex::new(seeds));
    let totals = Mutex::new((0, 0, Duration::ZERO));
    let next = || seeds.lock().next();
    let work = || {
        while let Some(outcome) = next().map(seeds::run) {
            if log {
                println!("{}\n{}", outcome.log.join("\n"), outcome.summary);
            }
            let (failed, launches, simulated) = &mut *totals.lock();
            if !outcome.failures.is_empty() {
                println!("{}", outcome.report());
                *failed += 1;
            }
            (*launches, *simulated) = (*launches + outcome.launches, *simulated + outcome.simulated);
        }
    };
    let threads = threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    let (failed, launches, simulated) = totals.into_inner();
    println!("{count} seeds, {failed} failed; {launches} launches in {} simulated hours", simulated.as_secs() / 3600);
    failed == 0
}
