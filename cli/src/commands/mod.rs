//! The command line: one file per command.

mod check;
mod context;
mod diff;
mod doctor;
mod explain;
mod explain_job;
mod explain_logs;
mod generate;
pub mod helpers;
mod inspect;
mod internal;
mod list;
mod prune;
mod report;
mod run;
mod show;
mod stacks;
mod stats;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::render;
pub use context::{COULD_NOT_ANSWER, Context, FOUND_PROBLEM, config_file};

/// Checks MPI launches and explains why MPI jobs fail.
#[derive(Parser)]
#[command(
    name = "mpi-check",
    version,
    after_help = "\
Examples:
  mpi-check explain                       Why did my last job fail?
  mpi-check check -- srun -n 64 ./solver  Will this launch work?
  mpi-check help COMMAND                  More, with examples"
)]
pub struct Cli {
    /// Answer in JSON
    #[arg(long, global = true)]
    json: bool,
    /// Say why something could not be done or found out
    #[arg(short, long, global = true)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Explain(explain::Arguments),
    /// Which MPI a program uses, and how to launch it here
    Inspect(inspect::Arguments),
    /// Would this srun or mpirun line work? Runs nothing
    Check(check::Arguments),
    Run(run::Arguments),
    Show(show::Arguments),
    List(list::Arguments),
    Prune(prune::Arguments),
    Stacks(stacks::Arguments),
    Diff(diff::Arguments),
    Report(report::Arguments),
    Stats(stats::Arguments),
    Doctor(doctor::Arguments),
    #[command(flatten)]
    Internal(internal::Command),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        if self.verbose {
            mpi_check_monitor::debug::log_to(std::io::stderr());
        }
        if let Command::Internal(command) = self.command {
            return command.run(Cli::command);
        }
        // To doctor, a broken config is a finding.
        if let Command::Doctor(arguments) = &self.command {
            return doctor::run(arguments, config_file().as_deref(), self.json);
        }
        let config = mpi_check_host::config::load(config_file().as_deref())?;
        render::say(&config.unknown_keys.iter().map(ToString::to_string).collect::<Vec<_>>());
        let context = Context { json: self.json, config };
        match self.command {
            Command::Inspect(arguments) => inspect::run(arguments, &context),
            Command::Run(arguments) => run::run(arguments, &context),
            Command::Show(arguments) => show::run(&arguments, &context),
            Command::List(arguments) => list::run(&arguments, &context),
            Command::Prune(arguments) => prune::run(&arguments, &context),
            Command::Stacks(arguments) => stacks::run(&arguments, &context),
            Command::Diff(arguments) => diff::run(&arguments, &context),
            Command::Report(arguments) => report::run(&arguments, &context),
            Command::Stats(arguments) => stats::run(&arguments, &context),
            Command::Internal(_) | Command::Doctor(_) => unreachable!("they have run above"),
            Command::Check(arguments) => check::run(arguments, &context),
            Command::Explain(arguments) => explain::run(arguments, &context),
        }
    }
}
