//! `mpi-check check`: would this launch work?

use std::process::ExitCode;

use anyhow::bail;
use mpi_check_analysis::diagnose::{Catalogue, JobTraits, weigh};
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::program::Program;
use mpi_check_model::verdict::{Confidence, Outcome};
use mpi_check_monitor::preflight::{Preflight, Request};

use super::{Context, FOUND_PROBLEM};
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check check -- srun -n 64 ./solver   Exits 1 if it cannot work
  mpi-check check -- mpirun -n 4 ./solver  Is this the right mpirun?")]
pub struct Arguments {
    /// The line to check, from srun, mpirun or mpiexec on
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "LAUNCH COMMAND")]
    line: Vec<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let mut preflight = Preflight::new(Request::here(arguments.line)?, &context.config)?;
    if let Some(reason) = &preflight.unclear {
        bail!("cannot check this launch: {reason}");
    }
    if preflight.launch.pmi_chosen {
        preflight.ask_for_types();
    }
    // A line that is checked outside a job is meant for one, with any number of nodes.
    if preflight.launch.allocation.is_none() {
        preflight.launch.nodes = None;
    }
    preflight.assume_shape();
    let mut problems = preflight.problems();
    problems.retain(|seen| seen.confidence > Confidence::Possible);
    let is_new =
        |seen: &Observation| seen.role != Role::Harmless && problems.iter().all(|known| known.code != seen.code);
    let doubts: Vec<Observation> =
        preflight.problems_here().into_iter().filter(is_new).filter(Observation::is_fatal).map(doubt).collect();
    let is_known = doubts.is_empty() && preflight.programs().all(|program| preflight.launch.is_judged(program));
    problems.extend(doubts);
    let fails = problems.iter().any(Observation::is_fatal);
    let is_suspect = problems.iter().any(|seen| seen.role == Role::Cause);
    let lines = if context.json { Vec::new() } else { text(&preflight, &problems, is_known) };
    let outcome = if is_known && !is_suspect { Outcome::Ok } else { Outcome::Unknown };
    let traits = JobTraits::of_texts([(preflight.launch.line.join(" ") + " ").as_str()]);
    let verdict = weigh(&Catalogue::load(&context.config)?, problems, outcome, &traits);
    if context.json {
        render::json(&verdict)?;
    } else {
        render::prose(&lines)?;
    }
    Ok(if fails { ExitCode::from(FOUND_PROBLEM) } else { ExitCode::SUCCESS })
}

/// What is missing on this host may exist on the nodes.
fn doubt(seen: Observation) -> Observation {
    let summary = format!("{} here, though the nodes may differ", seen.summary);
    Observation { role: Role::Warning, confidence: Confidence::Possible, summary, ..seen }
}

fn text(preflight: &Preflight, problems: &[Observation], is_known: bool) -> Vec<String> {
    let mut lines = render::problem::lines(problems, false);
    lines.extend(
        problems.iter().filter(|seen| seen.role == Role::Harmless).map(|seen| format!("note: {}.", seen.summary)),
    );
    let headline = match problems.iter().find(|seen| seen.role == Role::Cause) {
        Some(cause) if cause.is_fatal() => "This launch cannot work.",
        Some(_) => "This launch is unlikely to work.",
        None if problems.iter().any(|seen| seen.role == Role::Warning) => "This launch may work.",
        None if is_known => "This launch looks right.",
        None => "Nothing speaks against this launch, but only running it will tell.",
    };
    if lines.is_empty() {
        lines.extend(preflight.programs().map(describe));
        lines.dedup();
    }
    [vec![headline.to_owned()], lines].concat()
}

fn describe(program: &Program) -> String {
    format!("{}.", render::program::headline(program))
}
