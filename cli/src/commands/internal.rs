//! The hidden commands, which the packaging and mpi-check itself start.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use mpi_check_monitor::sampling::Targets;
use mpi_check_monitor::{run, sampling};

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    Lines,
    #[command(hide = true)]
    Generate { share: PathBuf },
    #[command(hide = true, disable_help_flag = true)]
    Rank {
        ticket: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Probe => probe(),
            Command::Lines => mpi_check_monitor::symbols::serve_lines().map(|()| ExitCode::SUCCESS),
            Command::Generate { share } => super::generate::run(&share),
            Command::Rank { ticket, command } => run::parent_rank(&ticket, &command),
        }
    }
}

/// Runs on each node of a step: reads which ranks to sample, and prints their stacks.
fn probe() -> anyhow::Result<ExitCode> {
    let node = std::env::var("SLURMD_NODENAME")?;
    let targets = serde_json::from_reader::<_, Targets>(io::stdin().lock())?.remove(&node).unwrap_or_default();
    let snapshots = sampling::sample_here(&node, &targets);
    io::stdout().write_all(sampling::as_lines(&node, &snapshots)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
