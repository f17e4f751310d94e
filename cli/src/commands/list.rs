//! `mpi-check list`: my recent jobs, one line each.

use std::process::ExitCode;

use mpi_check_analysis::diagnose::explain_step;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{Record, StepKey};
use mpi_check_model::text::file_name;
use mpi_check_model::verdict::{Class, Outcome};
use mpi_check_monitor::jobs::Jobs;
use mpi_check_protocol::Micros;
use serde::Serialize;

use super::Context;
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
    /// These tell of the first step that failed, or else of the last.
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
    let (jobs, signatures) = (Jobs::new(&context.config), Signatures::load(&context.config)?);
    let rows: Vec<Row> =
        jobs.store.jobs()?.take(arguments.limit).filter_map(|job| row(&job, &jobs, &signatures)).collect();
    if context.json {
        render::json(&serde_json::json!({ "jobs": rows }))?;
    } else if rows.is_empty() {
        render::print(&[format!("No jobs are recorded in {}.", jobs.store.folder().display())])?;
    } else {
        let cells = |row: &Row| {
            let result = match (row.outcome, &row.summary) {
                (Outcome::Running, Some(summary)) => format!("running: {summary}"),
                (_, Some(summary)) => format!("failed: {summary}"),
                (Outcome::Running, None) => "running".into(),
                (Outcome::Ok, None) => "ok".into(),
                (_, None) => "incomplete".into(),
            };
            let [program, mpi, ranks] =
                [row.program.clone(), row.mpi.clone(), row.ranks.map(|ranks| ranks.to_string())]
                    .map(|cell| cell.unwrap_or("-".into()));
            vec![row.job.clone(), render::time::local(row.start), program, mpi, ranks, result]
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
    let read = &keys[..keys.len().min(MOST_STEPS_READ)];
    let steps: Vec<Record> =
        jobs.load(read).filter_map(|step| step.inspect_err(|error| render::say(&[error.to_string()])).ok()).collect();
    let start = steps.iter().map(|step| step.header.started).min()?;
    let judged = steps.iter().map(|step| (step, explain_step(step, jobs.is_running(step), signatures)));
    let (step, verdict) = judged.max_by_key(|(step, verdict)| {
        let order = if verdict.cause.is_some() { Micros::MAX - step.header.started } else { step.header.started };
        (verdict.cause.is_some(), verdict.outcome != Outcome::Ok, !step.is_batch(), order)
    })?;
    let program = step.main_setup().map(|setup| file_name(&setup.program.name).to_owned());
    Some(Row {
        job: step.header.key.job_name().to_owned(),
        cluster: step.header.key.cluster.clone(),
        started: render::time::iso(start),
        steps: keys.len(),
        outcome: verdict.outcome,
        program,
        mpi: step.mpi().map(|mpi| mpi.title()),
        ranks: step.header.launch.tasks,
        class: verdict.cause.as_ref().map(|cause| cause.class),
        code: verdict.cause.as_ref().map(|cause| cause.code.clone()),
        summary: verdict.cause.map(|cause| cause.summary),
        start,
    })
}
