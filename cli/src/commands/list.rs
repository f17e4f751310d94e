//! `mpi-check list`: my recent jobs, one line each.

use std::cell::Cell;
use std::process::ExitCode;

use mpi_check_analysis::diagnose::JobVerdict;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{BATCH, Record, StepKey};
use mpi_check_model::text::file_name;
use mpi_check_model::verdict::{Class, Outcome};
use mpi_check_monitor::jobs::Jobs;
use mpi_check_protocol::Micros;
use serde::Serialize;

use super::{Context, explain_job};
use crate::render;

/// Of a job with more steps than this, the latest speak for it.
const MOST_STEPS_READ: usize = 50;

/// List my recent jobs, one line each
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check list         My last 20 jobs
  mpi-check list -n 100  More of them")]
pub struct Arguments {
    /// How many jobs to list
    #[arg(short = 'n', long, default_value_t = 20, value_name = "COUNT")]
    limit: usize,
}

#[derive(Serialize)]
struct Row {
    job: String,
    cluster: String,
    started: String,
    steps: usize,
    outcome: Outcome,
    failed_steps: Vec<String>,
    /// These tell of the step that `explain` does.
    program: Option<String>,
    mpi: Option<String>,
    ranks: Option<u32>,
    class: Option<Class>,
    code: Option<String>,
    summary: Option<String>,
    #[serde(skip)]
    start: Micros,
}

pub fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let (jobs, signatures) = (Jobs::new(&context.config)?, Signatures::load(&context.config)?);
    let rows: Vec<Row> =
        jobs.store.jobs()?.take(arguments.limit).filter_map(|job| row(&job, &jobs, &signatures)).collect();
    if context.json {
        render::json(&serde_json::json!({ "jobs": rows }))?;
    } else if rows.is_empty() {
        render::print(&[format!("No jobs are recorded in {}.", jobs.store.folder().display())])?;
    } else {
        let cells = |row: &Row| {
            let [program, mpi, ranks] =
                [row.program.clone(), row.mpi.clone(), row.ranks.map(|ranks| ranks.to_string())]
                    .map(|cell| cell.unwrap_or("-".into()));
            vec![row.job.clone(), render::time::local(row.start), program, mpi, ranks, result(row)]
        };
        render::print(&render::table::lines(
            &["JOB", "STARTED", "PROGRAM", "MPI", "RANKS", "RESULT"],
            rows.iter().map(cells),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// `keys` are one job's, the latest first.
fn row(keys: &[StepKey], jobs: &Jobs, signatures: &Signatures) -> Option<Row> {
    let (latest, older) = keys.split_at(keys.len().min(MOST_STEPS_READ));
    let read: Vec<StepKey> = latest.iter().chain(older.iter().find(|key| key.step == BATCH)).rev().cloned().collect();
    let start = Cell::new(Micros::MAX);
    let is_running = |step: &mut Record| {
        start.set(start.get().min(step.header.started));
        jobs.is_running(step)
    };
    let judged =
        explain_job::judge(&read, jobs, signatures, |step| explain_job::controllers_outcome(step, jobs), is_running);
    let JobVerdict { step, verdict, failed_steps } =
        judged.inspect_err(|error| render::say(&[error.to_string()])).ok()??;
    let program = step.main_setup().map(|setup| file_name(setup.program.title()).to_owned());
    Some(Row {
        job: step.header.key.job_name().to_owned(),
        cluster: step.header.key.cluster.clone(),
        started: render::time::iso(start.get()),
        steps: keys.len(),
        outcome: verdict.outcome,
        failed_steps,
        program,
        mpi: step.stack_title(),
        ranks: step.header.launch.tasks,
        class: verdict.cause.as_ref().map(|cause| cause.class),
        code: verdict.cause.as_ref().map(|cause| cause.code.clone()),
        summary: verdict.cause.map(|cause| cause.summary),
        start: start.get(),
    })
}

fn result(row: &Row) -> String {
    let outcome = match row.outcome {
        Outcome::Ok => "ok",
        Outcome::Failed => "failed",
        Outcome::Running => "running",
        Outcome::Unknown => "incomplete",
    };
    let steps = match row.failed_steps.as_slice() {
        _ if row.outcome == Outcome::Failed => String::new(),
        [] if row.outcome == Outcome::Ok && row.summary.is_some() => ", but a program in its script failed".into(),
        [] => String::new(),
        [only] => format!(", but step {only} failed"),
        several => format!(", but {} steps failed", several.len()),
    };
    format!("{outcome}{steps}{}", row.summary.as_ref().map(|summary| format!(": {summary}")).unwrap_or_default())
}
