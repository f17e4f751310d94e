//! The command line: one file per command.

mod check;
pub mod explain;
mod inspect;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use mpi_check_core::config::Config;

use crate::render;

/// The exit status of `check` and `doctor` on a certain problem.
pub const FOUND_PROBLEM: u8 = 1;
pub const COULD_NOT_ANSWER: u8 = 2;

/// Checks MPI launches and explains why MPI jobs fail.
#[derive(Parser)]
#[command(name = "mpi-check", version)]
pub struct Cli {
    /// Answer in JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Which MPI a program uses, and how to launch it here
    Inspect(inspect::Arguments),
    /// Would this srun or mpirun line work? Runs nothing
    Check(check::Arguments),
    Explain(explain::Arguments),
}

/// What every command is given besides its own arguments.
pub struct Context {
    pub json: bool,
    pub config: Config,
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let named = std::env::var_os("MPI_CHECK_CONFIG").map(PathBuf::from);
        let config = Config::load(named.as_deref())?;
        render::say(&config.unknown_keys.iter().map(ToString::to_string).collect::<Vec<_>>());
        let context = Context { json: self.json, config };
        match self.command {
            Command::Inspect(arguments) => inspect::run(arguments, &context),
            Command::Check(arguments) => check::run(arguments, &context),
            Command::Explain(arguments) => explain::run(arguments, &context),
        }
    }
}
