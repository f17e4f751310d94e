//! `mpi-check diff`: what changed since a program last worked.

use std::process::ExitCode;

use anyhow::Context as _;
use mpi_check_analysis::diagnose::{explain_step, fail_if_run_alone};
use mpi_check_analysis::history;
use mpi_check_analysis::history::Difference;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{JobSpec, Record};
use mpi_check_model::verdict::Outcome;
use serde_json::json;

use super::{Context, access};
use crate::render;
use crate::render::page::{FAINT, PLAIN, Page, STRONG};

/// Show what changed since a program last worked
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check diff 4711          Against the last job in which its program worked
  mpi-check diff 4690 4711     From the first job to the second
  mpi-check diff 4711.0 4711.1 Two steps of one job")]
pub struct Arguments {
    /// As Slurm spells it. Of several steps, the first that failed is taken, or else the last
    job: JobSpec,
    /// A job to compare it with
    #[arg(value_name = "JOB")]
    other: Option<JobSpec>,
}

pub fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    access::turn_to_owner(&arguments.job, context)?;
    let (jobs, signatures) = (context.jobs()?, Signatures::load(&context.config)?);
    let outcome = |step: &Record| fail_if_run_alone(explain_step(step, jobs.is_running(step), &signatures)).outcome;
    let telling = |spec: &JobSpec, like: Option<&Record>| {
        let weight = |step: &Record| {
            let has_failed = outcome(step) == Outcome::Failed;
            let order = if has_failed { u64::MAX - step.header.started } else { step.header.started };
            let is_alike = like.is_some_and(|like| history::is_same_program(step, like));
            (is_alike, step.workload().is_some() && !step.is_batch(), has_failed, order)
        };
        jobs.steps(spec)?.into_iter().max_by_key(weight).context("it has no steps")
    };
    let new = telling(arguments.other.as_ref().unwrap_or(&arguments.job), None)?;
    let old = match arguments.other {
        Some(_) => telling(&arguments.job, Some(&new))?,
        None => history::last_success(&jobs.store, &new, &signatures).with_context(|| {
            let program = new.main_setup().map_or("its program", |setup| setup.program.title());
            format!("no recent record shows {program} working before job {}; name two jobs to compare them", new.name())
        })?,
    };
    let changes = history::compare(&old, &new);
    if context.json {
        let side = |step: &Record| json!({ "job": step.header.key.job_name(), "step": step.step_name(), "start": render::time::iso(step.header.started), "outcome": outcome(step) });
        render::json(&json!({ "before": side(&old), "after": side(&new), "changes": changes }))?;
    } else {
        let [old, new] = [&old, &new].map(|step| {
            let ended = match outcome(step) {
                Outcome::Ok => "worked",
                Outcome::Failed => "failed",
                Outcome::Running => "running",
                Outcome::Unknown => "incomplete",
            };
            format!("job {} ({}, {ended})", step.name(), render::time::local(step.header.started))
        });
        draw(&format!("From {old} to {new}"), &changes).print()?;
    }
    Ok(ExitCode::SUCCESS)
}

fn draw(heading: &str, changes: &[Difference]) -> Page {
    let mut page = Page::for_stdout();
    page.line("", STRONG, heading);
    if changes.iter().all(|change| !change.relevant) {
        let what = if changes.is_empty() {
            "Nothing that is recorded changed"
        } else {
            "Nothing changed that is likely to matter"
        };
        page.line("", PLAIN, &format!("{what}. Input files are not recorded."));
    }
    for group in changes.chunk_by(|a, b| a.relevant == b.relevant) {
        page.line("", STRONG, if group[0].relevant { "May matter:" } else { "Less likely to matter:" });
        for change in group {
            page.line("", PLAIN, &format!("  {}", change.summary));
            let values =
                [("was", &change.before), ("now", &change.after)].map(|(label, value)| Some((label, value.as_ref()?)));
            let is_told = values.iter().flatten().all(|(_, value)| change.summary.contains(*value));
            if !is_told && (change.relevant || change.aspect != history::Aspect::Library) {
                values
                    .iter()
                    .flatten()
                    .for_each(|(label, value)| page.verbatim("", FAINT, &format!("    {label} {value}")));
            }
        }
    }
    page
}
