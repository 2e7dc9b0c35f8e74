//! The `tenon` binary: flags, wiring and output.
//!
//! Each command has a module with its `Args` and an `execute`. `output` prints their results, and `outcome` turns them
//! into exit codes.

mod catalog;
mod doctor;
mod explain;
mod findings;
mod live;
mod outcome;
mod output;
mod plan;
mod run;
mod status;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::outcome::Verdict;

/// Labels make for many small allocations, on which the system's allocator spends a third of a small plan. It also keeps
/// what one thread has freed from the others.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXIT_CODES: &str = "\
Exit codes:
  0  Fine
  1  Failure at run time
  2  Bad usage or input
  3  `plan` left pods unplaced, or `doctor` found a fault";

/// Launches and removes AWS GPU nodes for Kubernetes
#[derive(Parser)]
#[command(name = "tenon", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(Box<run::Args>),
    /// Show which nodes some manifests need, and what they cost
    Plan(plan::Args),
    /// Say why a pod waits or a node stays, and what to do
    Explain(explain::Args),
    /// Show the pools and nodes that are running, what they cost, and why each stays
    Status(status::Args),
    /// Check a cluster and its AWS account for what would keep nodes from working
    Doctor(doctor::Args),
    /// List instance types with their GPUs and prices
    Catalog(catalog::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    outcome::exit_code(match Cli::parse().command {
        Command::Run(args) => run::execute(*args).map(|()| Verdict::Fine),
        Command::Plan(args) => plan::execute(&args),
        Command::Explain(args) => explain::execute(&args),
        Command::Status(args) => status::execute(&args),
        Command::Doctor(args) => doctor::execute(&args),
        Command::Catalog(args) => catalog::execute(&args),
        Command::Completions { shell } => completions(shell),
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Verdict> {
    // Into memory first: the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tenon", &mut script);
    output::print_raw(|out| out.write_all(&script))?;
    Ok(Verdict::Fine)
}
