//! Completes the record of a step that has ended, and writes its verdict as lines.

use std::sync::{Arc, OnceLock};

use mpi_check_analysis::diagnose::Closing;
use mpi_check_analysis::logs::Signatures;
use mpi_check_analysis::{diagnose, history, launch};
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::code::Code;
use mpi_check_model::config::Config;
use mpi_check_model::record::{Ending, Exit, Record, Stop};
use mpi_check_model::verdict::{Finding, Verdict};
use mpi_check_protocol::Mode;
use mpi_check_store::Store;

use super::own_logs;
use super::summarize::summarize;
use crate::lines;
use crate::lines::problem::admit;
use crate::symbols;

#[derive(Default)]
pub struct Judged {
    /// Why the step failed.
    pub cause: Option<Finding>,
    /// What the job's output is to be told: a verdict, or why the nodes refused.
    pub verdict: Option<Verdict>,
    refusal: Vec<String>,
}

/// An `srun` that was killed, or that started only daemons, has no exit of its own to go by.
pub fn ended_well(record: &Record, ending: &Ending) -> bool {
    ending.stopped.is_none()
        && ending.exit.map_or(record.nodes_have_finished(), |exit| !exit.is_failure())
        && !record.has_failed_rank()
}

/// Adds the facts that no node has. Loading the signatures is the largest cost, and a step that went well does without.
pub fn complete<'s>(
    record: &mut Record,
    mut ending: Ending,
    config: &Config,
    scheduler: &Scheduler,
    signatures: impl Fn() -> &'s Signatures,
) {
    if record.nodes.iter().any(|node| node.refused) {
        ending.stopped = Some(Stop::Refused);
    }
    let is_kill = |exit| matches!(exit, Some(Exit::Signal(libc::SIGTERM | libc::SIGKILL)));
    let was_cut_short = is_kill(ending.exit)
        || (!record.nodes_have_finished() && !record.is_batch())
        || record.nodes.iter().any(|node| !node.slurm_messages.is_empty())
        || record.groups().any(|(_, group)| is_kill(group.status.exit));
    let is_unexplained = was_cut_short && ending.stopped.is_none() && ending.exit != Some(Exit::Code(0));
    if let Some(job) = record.slurm_job().filter(|_| is_unexplained) {
        let view = scheduler.view(job, &suspect_nodes(record));
        ending.scheduler = view.inspect_err(|error| log::debug!("{error:#}")).ok();
    }
    record.ending = Some(ending);
    let header = &mut record.header;
    if let Some(id) = header.job.id.take().filter(|id| *id != header.key.job) {
        header.key.aliases.push(std::mem::replace(&mut header.key.job, id));
    }
    symbols::locate_crash(record);
    if config.capture && record.has_failed_rank() {
        own_logs::find(record, signatures());
    }
    record.condense();
    // A step that went well must not wait for that.
    if record.ending.as_ref().is_some_and(|ending| ending.exit != Some(Exit::Code(0))) {
        symbols::add_lines(record);
    }
}

/// The nodes whose state is worth asking for. One that Slurm has given up on may still have reported.
fn suspect_nodes(record: &Record) -> Vec<String> {
    let mut messages = record.nodes.iter().flat_map(|node| &node.slurm_messages);
    let has_lost_one = messages.any(|(_, line)| line.contains("NODE FAILURE"));
    let reported = record.nodes.iter().filter(|_| has_lost_one).map(|node| node.name.clone());
    reported.chain(diagnose::silent_nodes(record)).collect()
}

/// `said` holds the codes of the warnings that were given already.
pub fn judge<'s>(record: &Record, said: &[Code], signatures: impl Fn() -> &'s Signatures) -> Judged {
    if record.stopped() != Some(Stop::Refused) {
        let Closing { cause, verdict } = diagnose::closing(record, said, signatures);
        return Judged { cause, verdict, refusal: Vec::new() };
    }
    let problems = launch::judge_step(record);
    // One that the supervisor itself refused has been explained.
    let refusal = (!record.nodes.is_empty()).then(|| admit(problems, Mode::Strict, &mut said.to_vec()).0);
    let cause = diagnose::explain_step(record, false, signatures()).cause;
    Judged { cause, verdict: None, refusal: refusal.unwrap_or_default() }
}

/// A task for the store: leaves the step's summary, and gives what the user's earlier jobs add to its verdict.
pub fn remember(
    judged: &Judged,
    config: &Config,
    signatures: Arc<OnceLock<Signatures>>,
) -> impl FnOnce(&Store, &Record) -> Vec<String> + Send + use<> {
    let (cause, mut verdict, config) = (judged.cause.clone(), judged.verdict.clone(), config.clone());
    move |store, record| {
        if record.workload().is_some() || cause.is_some() {
            summarize(record, cause.as_ref().zip(signatures.get().map(Signatures::catalogue)), store, &config);
        }
        if let Some((verdict, signatures)) = verdict.as_mut().zip(signatures.get()) {
            history::recall(store, record, signatures, verdict);
        }
        verdict.map(|verdict| verdict.history).unwrap_or_default()
    }
}

impl Judged {
    pub fn lines(self, record: &Record, said: &[Code]) -> Vec<String> {
        let Some(verdict) = self.verdict else { return self.refusal };
        let names_command = verdict.cause.as_ref().is_some_and(|cause| cause.command.is_some());
        let name = if names_command { record.header.key.job_name().to_owned() } else { record.name() };
        let mut lines = lines::verdict::brief(&format!("job {name}"), &verdict);
        // The warning before the launch has given the rest.
        if verdict.also.is_empty() && verdict.cause.as_ref().is_some_and(|cause| said.contains(&cause.code)) {
            lines.truncate(1);
        }
        if verdict.cause.is_some() {
            lines.extend(diagnose::missing_evidence(record, &verdict).map(|missing| format!("  {missing}")));
            lines.push(format!("  More: mpi-check explain {name}"));
        }
        // Open MPI 5 ends its messages with a NUL byte, and a rank may die in mid-line.
        let outputs = record.groups().flat_map(|(_, group)| [&group.stdout, &group.stderr]);
        let is_torn = |text: &String| !text.is_empty() && !text.ends_with('\n');
        if !lines.is_empty() && outputs.chain([&record.launcher_output]).any(is_torn) {
            lines.insert(0, String::new());
        }
        lines
    }
}
