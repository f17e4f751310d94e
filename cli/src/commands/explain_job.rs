//! `mpi-check explain JOB`: from the job's record, its stacks if it still runs, or else its output.

use std::path::{Path, PathBuf};

use anyhow::bail;
use mpi_check_analysis::diagnose::explain_step;
use mpi_check_analysis::history;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{JobSpec, Record, StepKey};
use mpi_check_model::verdict::{Outcome, Verdict};
use mpi_check_monitor::jobs::Jobs;
use mpi_check_monitor::sampling;
use mpi_check_monitor::supervisor::locate_crash;

use super::explain::explain_files;

pub struct Explained {
    /// Such as "job 4711.0".
    pub subject: String,
    pub verdict: Verdict,
    /// The recorded step that matters most.
    pub step: Option<Record>,
}

/// `None` if neither the store nor Slurm knows the job.
pub fn explain(spec: &JobSpec, jobs: &Jobs, signatures: &Signatures) -> anyhow::Result<Option<Explained>> {
    let recorded = from_records(&jobs.keys(spec)?, jobs, signatures)?;
    if recorded.as_ref().is_some_and(|Explained { verdict, .. }| {
        verdict.cause.is_some() || verdict.outcome == Outcome::Running || spec.step.is_some()
    }) {
        return Ok(recorded);
    }
    // A job can fail outside all of its recorded steps.
    match (from_output(spec, jobs, signatures, recorded.is_some()), recorded) {
        (Ok(Some(explained)), recorded) => {
            Ok(Some(Explained { step: recorded.and_then(|recorded| recorded.step), ..explained }))
        }
        (Err(error), None) => Err(error),
        (_, recorded) => Ok(recorded.map(|recorded| Explained { subject: format!("job {spec}"), ..recorded })),
    }
}

/// The latest job with a step that failed.
pub fn latest_failure(jobs: &Jobs, signatures: &Signatures) -> anyhow::Result<Explained> {
    for job in jobs.store.jobs()? {
        let has_failed =
            |step: Record| !jobs.is_running(&step) && explain_step(&step, false, signatures).cause.is_some();
        if job.iter().filter_map(|key| jobs.store.load(key).ok()).any(has_failed)
            && let Some(explained) = from_records(&job, jobs, signatures)?
        {
            return Ok(explained);
        }
    }
    bail!("none of your recorded jobs has failed; name a job, a code or a log file")
}

/// The verdict on the step that matters most: one that is stuck now, or else the first of the last run to fail.
fn from_records(keys: &[StepKey], jobs: &Jobs, signatures: &Signatures) -> anyhow::Result<Option<Explained>> {
    let mut best = None;
    let mut other_failures = Vec::new();
    let mut is_complete = true;
    for step in jobs.load(keys) {
        let mut step = step?;
        let is_running = jobs.is_running(&step);
        if is_running && step.uses_mpi() && !step.is_batch() {
            step.samples = sampling::sample(&step, &jobs.store, Some(&jobs.slurm), &|| false);
        }
        if step.ending.is_none() {
            locate_crash(&mut step);
        }
        let verdict = explain_step(&step, is_running, signatures);
        let is_script = step.is_batch() || !step.uses_mpi();
        let has_cause = verdict.cause.is_some();
        let matter = (
            has_cause,
            !is_script,
            is_running,
            !verdict.also.is_empty(),
            step.header.key.restart,
            std::cmp::Reverse(step.header.started),
        );
        let matter = (has_cause || is_running, matter);
        other_failures.extend((has_cause && !is_script).then(|| step.name()));
        is_complete &= verdict.complete;
        if best.as_ref().is_none_or(|(known, _, _)| matter > *known) {
            best = Some((matter, step, verdict));
        }
    }
    Ok(best.map(|(_, step, mut verdict)| {
        history::recall(&jobs.store, &step, signatures, &mut verdict);
        let name = step.name();
        other_failures.retain(|other| *other != name);
        if let (Some(cause), [first, rest @ ..]) = (&mut verdict.cause, other_failures.as_slice()) {
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more steps", rest.len()) };
            cause.details.push(format!("{first}{more} failed too: mpi-check explain {first}"));
        }
        verdict.complete &= is_complete || verdict.cause.is_some();
        Explained { subject: format!("job {name}"), verdict, step: Some(step) }
    }))
}

/// Asks Slurm for the job's state and its output files. `is_recorded` jobs get an answer only if Slurm calls them failed.
fn from_output(
    spec: &JobSpec,
    jobs: &Jobs,
    signatures: &Signatures,
    is_recorded: bool,
) -> anyhow::Result<Option<Explained>> {
    let (state, mut files): (String, Vec<PathBuf>) = if let Some(info) = jobs.slurm.job(&spec.job) {
        (
            info.state().to_owned(),
            ["StdOut", "StdErr"].iter().filter_map(|name| info.path(name)).map(PathBuf::from).collect(),
        )
    } else if let Some([state, directory, output]) = jobs.slurm.accounted(&spec.job) {
        let name = if output.is_empty() { "slurm-%j.out" } else { &output };
        (state, vec![Path::new(&directory).join(name.replace("%j", &spec.job).replace("%A_%a", &spec.job))])
    } else {
        let file = PathBuf::from(format!("slurm-{}.out", spec.job));
        if is_recorded || !file.is_file() {
            return Ok(None);
        }
        (String::new(), vec![file])
    };
    let known = match state.split(' ').next().unwrap_or_default() {
        "" | "COMPLETED" | "COMPLETING" => Outcome::Unknown,
        "RUNNING" | "SUSPENDED" | "CONFIGURING" => Outcome::Running,
        "PENDING" if !is_recorded => bail!("job {spec} is still waiting in the queue; `squeue -j {spec}` tells why"),
        _ => Outcome::Failed,
    };
    files.dedup();
    files.retain(|file| file.is_file());
    if is_recorded && known != Outcome::Failed {
        return Ok(None);
    } else if files.is_empty() {
        bail!(
            "job {spec} has no record, and its output is in no file that Slurm knows; name the file, or paste it into `mpi-check explain -`"
        );
    }
    let mut verdict = explain_files(signatures, &files, known)?;
    if state == "COMPLETED" && verdict.cause.is_none() {
        verdict.outcome = Outcome::Ok;
    }
    Ok(Some(Explained { subject: format!("job {spec}"), verdict, step: None }))
}
