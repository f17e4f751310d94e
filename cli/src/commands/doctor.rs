//! `mpi-check doctor`: is this install sound, and do the MPI tools of this shell belong together?

use std::path::Path;
use std::process::ExitCode;

use mpi_check_model::verdict::Outcome;
use mpi_check_monitor::preflight::Request;

use super::FOUND_PROBLEM;
use crate::doctor::{self, Status};
use crate::render;

/// Check this install, and whether the MPI tools of this shell belong together
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check doctor                              Exits 1 on a certain problem
  mpi-check doctor --run                        Also prove it with a small job
  SLURM_PARTITION=debug mpi-check doctor --run  Choose where that job runs")]
pub struct Arguments {
    /// Also run a small MPI job on two nodes, waiting up to a minute for them
    #[arg(long)]
    run: bool,
}

pub fn run(arguments: &Arguments, config: Option<&Path>, json: bool) -> anyhow::Result<ExitCode> {
    let Request { environment, directory, .. } = Request::here(Vec::new())?;
    let checks = doctor::examine(config, &environment, &directory, arguments.run);
    let has_problem = checks.iter().any(|check| check.status == Status::Problem);
    let outcome = if has_problem { Outcome::Failed } else { Outcome::Ok };
    if json {
        render::json(&serde_json::json!({ "outcome": outcome, "checks": checks }))?;
    } else {
        render::doctor::print(&checks)?;
    }
    Ok(if has_problem { ExitCode::from(FOUND_PROBLEM) } else { ExitCode::SUCCESS })
}
