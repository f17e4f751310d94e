//! `mpi-check inspect`: which MPI a program uses, and how to launch it here.

use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use mpi_check_analysis::inspect::{Inspector, why_no_program};
use mpi_check_analysis::launch;
use mpi_check_model::launch::{Basis, Launch, Placement};
use mpi_check_model::program::{Fault, Program};
use mpi_check_model::rankset::RankSet;
use mpi_check_monitor::preflight::Request;
use serde::Serialize;

use super::Context;
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check inspect ./solver      A program
  mpi-check inspect lmp           One on the PATH
  mpi-check inspect libmpi.so.40  A library in this folder")]
pub struct Arguments {
    /// A program or a shared library, by its path or by its name on PATH
    program: String,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    program: &'a Program,
    /// What would keep it from running on this host.
    problems: Vec<&'a str>,
}

pub fn run(arguments: Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let Request { line, environment, directory, .. } = Request::here(vec![arguments.program])?;
    let mut inspector = Inspector::new(&context.config);
    let mut program = inspector.predict(&line, &environment, &directory);
    let Some(path) = program.path.as_deref().map(Path::new) else { bail!("{} is not found", program.name) };
    if let Some(reason) = why_no_program(path) {
        bail!("{} {reason}", program.name);
    }
    if context.config.knowledge.is_some()
        && let Some(error) = inspector.knowledge_errors().first()
    {
        return Err(error.clone().into());
    }
    // A library is inspected like a program, and need not be executable.
    let is_library = program.name.contains(".so");
    program.faults.retain(|fault| !is_library || *fault != Fault::NotExecutable);
    let here = Placement {
        program: &program,
        basis: Basis::Node,
        environment: &environment,
        ranks: RankSet::default(),
        nodes: Vec::new(),
    };
    let problems = launch::judge(&Launch::default(), &[here]);
    if context.json {
        render::json(&Answer {
            program: &program,
            problems: problems.iter().map(|seen| seen.summary.as_str()).collect(),
        })?;
    } else {
        render::prose(&[render::program::lines(&program), render::problem::lines(&problems, false)].concat())?;
    }
    Ok(ExitCode::SUCCESS)
}
