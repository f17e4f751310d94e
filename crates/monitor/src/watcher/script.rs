//! The end of a batch script, which gets a record where it says something that those of its launches, if any, do not.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mpi_check_analysis::logs::Signatures;
use mpi_check_analysis::script::{self, ScriptRun};
use mpi_check_model::record::{Ending, Exit, Script};
use mpi_check_protocol::{Mode, REQUEUE_TIME, now};

use super::assignment::Assignment;
use super::report::Report;
use crate::requeuer::{AskedBy, Requeuer};
use crate::session::{Concluded, Plan, Target, read_aside};

/// What is left of the watcher's last seconds when it stops waiting for the script's files.
const TIME_TO_RECORD: Duration = Duration::from_millis(1500);

/// Before the script starts. Even where nobody has asked for a requeue, an srun in the script may.
pub fn prepare_requeue(assignment: &Assignment) {
    let Assignment { config, first_task, host, .. } = assignment;
    let asked_by = match first_task.option {
        _ if !assignment.requeue => AskedBy::Nobody,
        Some(_) => AskedBy::User,
        None => AskedBy::Site,
    };
    let nodes = first_task.environment.get("SLURM_JOB_NODELIST").cloned().unwrap_or_default();
    let key = assignment.instructions.key.clone();
    let requeuer = Requeuer::new(key, asked_by, nodes, config, host.scheduler.clone(), host.output.clone());
    host.requeuer.get_or_init(|| Arc::new(requeuer)).recall(config);
}

/// What the plugin grants beyond its usual time. A fifth is for the verdicts, which wait for a node that is lost.
pub fn time_to_requeue(assignment: &Assignment) -> Duration {
    if assignment.requeue { REQUEUE_TIME } else { Duration::ZERO }
}

pub fn prepare(report: &mut Report, assignment: &Assignment, has_launched: bool) {
    let tasks = assignment.first_task.environment.get("SLURM_NTASKS").filter(|_| !has_launched);
    report.facts.header.job.unused_tasks = tasks.and_then(|count| count.parse().ok());
    // A launch that has failed, or is about to be concluded, tells why. If there is none, only the script can.
    let has_failed = report.ranks.iter().any(|script| script.status.exit.is_some_and(Exit::is_failure));
    report.wanted |= has_failed && assignment.mode != Mode::Off && !assignment.host.may_report_a_failure();
    if !assignment.config.capture {
        report.ranks.iter_mut().for_each(|script| script.files = Default::default());
    }
}

/// After its last report is in the store. `launches` is how they went.
pub fn conclude(
    report: &Report,
    assignment: &Assignment,
    run: Option<ScriptRun>,
    launches: Concluded,
    deadline: Instant,
) -> Result<()> {
    let (header, exit) = (&report.facts.header, report.ranks.first().and_then(|script| script.status.exit));
    // The job's outcome must outlast Slurm's memory of it, unless every step tells the same.
    let has_failed = exit.is_some_and(Exit::is_failure);
    let differs = launches.has_failed || has_failed || header.key.restart > 0;
    // A launch that was still to be concluded may have left no record, as its program was not parallel.
    let is_wanted = report.wanted || (launches.is_recorded && differs) || (has_failed && assignment.mode != Mode::Off);
    let script = run.and_then(|run| read_commands(run, exit, is_wanted, assignment, deadline));
    if is_wanted || script.is_some() {
        let mut plan = Plan { is_recorded: true, ..Plan::new(header.clone(), Target::Step(header.key.step.clone())) };
        plan.record.header.launch.tasks.take_if(|_| !report.wanted);
        plan.record.script = script;
        let session = assignment.host.start(plan, None)?;
        session.end(Ending { at: now(), exit, ..Ending::default() }, deadline);
        session.wait(deadline + time_to_requeue(assignment) * 4 / 5);
    }
    Ok(())
}

/// The script's commands, if it is to be recorded anyway or its results are in doubt.
fn read_commands(
    mut run: ScriptRun,
    exit: Option<Exit>,
    is_wanted: bool,
    assignment: &Assignment,
    deadline: Instant,
) -> Option<Script> {
    run.launches = assignment.host.launch_log.get()?.all()?;
    let config = assignment.config.clone();
    read_aside(deadline.saturating_duration_since(Instant::now()).saturating_sub(TIME_TO_RECORD), move || {
        let signatures = LazyCell::new(|| Signatures::load_or_built_in(&config));
        let mut script = script::gather(&run, &|| &signatures);
        (is_wanted || script::is_suspect(&script, &|| &signatures)).then(|| {
            script::keep_failures(&mut script, exit, &signatures);
            script
        })
    })
}
