//! Merges an ended step's parts into its record, and words the verdict.

use std::cell::LazyCell;
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_analysis::logs::Signatures;
use mpi_check_analysis::{diagnose, history, launch};
use mpi_check_host::slurm::Slurm;
use mpi_check_model::config::Config;
use mpi_check_model::hostlist;
use mpi_check_model::record::{Ending, Exit, LAUNCHER_STEP, Record, StepKey, Stop};
use mpi_check_model::verdict::{Finding, Verdict};
use mpi_check_protocol::Mode;
use mpi_check_store::Store;

use super::summarize::summarize;
use super::{OVER_NOTE, admit, locate_crash, own_logs};
use crate::lines;

/// How long nodes may stay silent after a failure. An srun that was aborted does not wait for them.
pub(super) const NODE_PATIENCE: Duration = Duration::from_secs(3);
/// Launchers return before their daemons' steps are over, even when all went well.
const LAUNCHER_PATIENCE: Duration = Duration::from_secs(1);

pub struct Conclusion<'a> {
    pub store: &'a Store,
    pub config: &'a Config,
    pub slurm: Option<&'a Slurm>,
    /// The codes of the warnings that were given already.
    pub said: &'a [String],
}

#[derive(Default)]
pub struct Concluded {
    pub lines: Vec<String>,
    pub stopped: Option<Stop>,
}

impl Conclusion<'_> {
    /// `header` is the supervisor's part as it stands now, if the supervisor is the caller.
    pub fn conclude(&self, key: &StepKey, header: Option<Record>, mut ending: Ending) -> Concluded {
        let mut step = match self.gather(key, header, &ending) {
            Ok(Some(step)) => step,
            Ok(None) => return Concluded::default(),
            Err(error) => {
                return Concluded {
                    lines: vec![format!("this step has no verdict: {error}")],
                    stopped: ending.stopped,
                };
            }
        };
        if step.nodes.iter().any(|node| node.refused) {
            ending.stopped = Some(Stop::Refused);
        }
        let was_cut_short = !step.nodes_have_finished()
            || step.nodes.iter().any(|node| !node.slurm_messages.is_empty())
            || step
                .groups()
                .any(|(_, group)| matches!(group.status.exit, Some(Exit::Signal(libc::SIGTERM | libc::SIGKILL))));
        if was_cut_short && ending.stopped.is_none() && ending.exit != Some(Exit::Code(0)) {
            ending.scheduler = self.slurm.and_then(|slurm| slurm.view(&key.job, &suspect_nodes(&step)));
        }
        let stopped = ending.stopped;
        step.ending = Some(ending);
        if let Some(id) = step.header.job.id.take().filter(|id| *id != step.header.key.job) {
            step.header.key.aliases.push(std::mem::replace(&mut step.header.key.job, id));
        }
        locate_crash(&mut step);
        // Loading them is the largest cost here, and a step that went well does without.
        let signatures = LazyCell::new(|| Signatures::load_or_built_in(self.config));
        if self.config.capture && step.groups().any(|(_, group)| group.status.is_failure()) {
            own_logs::find(&mut step, &signatures);
        }
        step.condense();
        let (mut lines, cause) = self.judge(&step, || &signatures);
        if let Err(error) = self.store.finish(key, &step) {
            lines.push(format!("this step is not recorded: {error}"));
        }
        if step.uses_mpi() || cause.is_some() {
            summarize(&step, cause.as_ref(), self.store, self.config);
        }
        Concluded { lines, stopped }
    }

    /// Waits, within reason, until every node has told how its ranks ended.
    fn gather(&self, key: &StepKey, header: Option<Record>, ending: &Ending) -> anyhow::Result<Option<Record>> {
        let (mut last_news, mut names, mut step) = (Instant::now(), Vec::new(), None::<Record>);
        let is_launcher = key.step.starts_with(LAUNCHER_STEP);
        let patience = match ending.exit {
            _ if ending.stopped == Some(Stop::Refused) && ending.exit.is_none() => Duration::ZERO,
            // srun has waited for every node's last task, and so for its part.
            Some(Exit::Code(0)) if !is_launcher => Duration::ZERO,
            Some(Exit::Code(0)) => LAUNCHER_PATIENCE,
            _ => NODE_PATIENCE,
        };
        let mut has_hurried = !is_launcher;
        loop {
            let current = self.store.part_names(key)?;
            if current != names {
                (names, last_news, step) = (current, Instant::now(), self.store.merge_parts(key, header.clone())?);
            }
            let is_over = step.as_ref().is_none_or(Record::nodes_have_finished) || last_news.elapsed() >= patience;
            if is_over {
                return Ok(step.or(header));
            }
            if !has_hurried && last_news.elapsed() >= LAUNCHER_PATIENCE / 2 {
                has_hurried = true;
                step.iter().for_each(|step| self.end_remains(step));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Ranks on other nodes may not have noticed that their launcher is gone.
    fn end_remains(&self, step: &Record) {
        let _ = self.store.post(&step.header.key, OVER_NOTE, &());
        let daemons = step.nodes.iter().filter(|node| !node.complete).filter_map(|node| node.daemon_step.as_ref());
        let mut steps: Vec<&String> = daemons.collect();
        steps.dedup();
        self.slurm.iter().for_each(|slurm| steps.iter().for_each(|name| slurm.cancel_step(&step.header.key.job, name)));
    }

    /// What to say, and why the step failed.
    fn judge<'s>(&self, step: &Record, signatures: impl FnOnce() -> &'s Signatures) -> (Vec<String>, Option<Finding>) {
        let mut said = self.said.to_vec();
        let problems = launch::judge(&step.header.launch, &step.placements());
        if step.stopped() == Some(Stop::Refused) {
            // One that the supervisor itself refused has been explained.
            let lines = if step.nodes.is_empty() { Vec::new() } else { admit(problems, Mode::Strict, &mut said).0 };
            return (lines, diagnose::explain_step(step, false, signatures()).cause);
        }
        // A batch script fails for many reasons, which its launches have told; only an MPI program of its own counts.
        let is_script = step.is_batch()
            && step.groups().any(|(_, group)| group.status.inner_exit.is_some_and(|exit| !exit.is_failure()));
        let is_spotless = step.ending.as_ref().is_some_and(|ending| ending.exit == Some(Exit::Code(0)))
            && problems.is_empty()
            && step.header.job.unused_tasks.is_none()
            && step.nodes.iter().all(|node| node.leftovers.is_empty())
            && step.groups().all(|(_, group)| !group.status.is_failure());
        let lacks_its_mpi = problems.iter().any(|seen| seen.code == launch::code::NO_LIBRARY);
        let is_ours = step.uses_mpi() || lacks_its_mpi || !said.is_empty();
        let Some(signatures) = (is_ours && !is_spotless).then(signatures) else {
            return Default::default();
        };
        let mut verdict = diagnose::explain_step(step, false, signatures);
        verdict.cause.take_if(|_| is_script);
        verdict.also.retain(|finding| verdict.cause.is_some() || !said.contains(&finding.code));
        history::recall(self.store, step, signatures, &mut verdict);
        (brief(step, &verdict, self.said), verdict.cause)
    }
}

/// The nodes whose state is worth asking for. One that Slurm has given up on may still have reported.
fn suspect_nodes(step: &Record) -> Vec<String> {
    let has_lost_one =
        step.nodes.iter().flat_map(|node| &node.slurm_messages).any(|(_, line)| line.contains("NODE FAILURE"));
    let reported = step.nodes.iter().filter(|_| has_lost_one).map(|node| node.name.clone());
    reported.chain(diagnose::silent_nodes(step)).collect()
}

fn brief(step: &Record, verdict: &Verdict, said: &[String]) -> Vec<String> {
    let mut lines = lines::verdict::brief(&format!("job {}", step.name()), verdict);
    // The warning before the launch has given the rest.
    if verdict.also.is_empty() && verdict.cause.as_ref().is_some_and(|cause| said.contains(&cause.code)) {
        lines.truncate(1);
    }
    if verdict.cause.is_some() {
        let silent = diagnose::silent_nodes(step);
        let missing = (!silent.is_empty()).then(|| format!("{} did not report in full. ", hostlist::phrase(&silent)));
        lines.push(format!("  {}More: mpi-check explain {}", missing.unwrap_or_default(), step.name()));
    }
    // Open MPI 5 ends its messages with a NUL byte, and a rank may die in mid-line.
    let mut outputs =
        step.groups().flat_map(|(_, group)| [&group.stdout, &group.stderr]).chain([&step.launcher_output]);
    if !lines.is_empty() && outputs.any(|text| !text.is_empty() && !text.ends_with('\n')) {
        lines.insert(0, String::new());
    }
    lines
}

/// For processes that keep a launcher from returning, and so from getting its verdict.
pub fn leftover_lines(step: &Record, said: &mut Vec<String>) -> Vec<String> {
    admit(diagnose::remarks(step), Mode::Warn, said).0
}
