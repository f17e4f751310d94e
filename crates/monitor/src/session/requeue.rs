//! A session's part in requeueing its job: it tells the job's requeuer how its launch fares, and gives up on a hang.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mpi_check_analysis::diagnose::requeue::{Launch, NodeFault, notice_line, patience};
use mpi_check_analysis::diagnose::{Standstill, awaited_file, explain_step};
use mpi_check_analysis::launch::is_node_local;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::config::Config;
use mpi_check_model::record::{Record, Setup};
use mpi_check_model::verdict::Finding;
use mpi_check_model::{Micros, SECOND, now};

use super::nodes::Nodes;
use crate::channel::FromSession;
use crate::requeuer::{AskedBy, Requeuer};

/// A file server that is in trouble needs no questions from thousands of nodes.
const PROBING_NODES: usize = 2;
/// Between samples of a step that stands still, in which a node's fault may yet show.
const SAMPLE_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// What a step's samples call for.
pub enum Hang {
    /// A node's fault has just shown. The step has so long to move again.
    Begun(NodeFault, Duration),
    Hopeless(NodeFault),
}

pub struct RequeueWatch {
    requeuer: Arc<Requeuer>,
    /// When the step is to be sampled again.
    pub sample_due: Option<Instant>,
    /// Since when these nodes have kept it from moving.
    hang: Option<(Instant, Vec<String>)>,
    /// The user has been told this, and needs to hear it only once.
    said: Option<String>,
}

impl RequeueWatch {
    pub fn new(requeuer: Arc<Requeuer>) -> RequeueWatch {
        RequeueWatch { requeuer, sample_due: None, hang: None, said: None }
    }

    pub fn note_running(&self, step: &Record) {
        if !step.is_batch() {
            self.requeuer.note_running(&step.header.key.step);
        }
    }

    /// `step` has fresh samples.
    pub fn judge_samples(
        &mut self,
        step: &Record,
        standstill: Standstill,
        nodes: &Nodes,
        config: &Config,
        signatures: &Signatures,
    ) -> Option<Hang> {
        // Under the site's `warn`, nothing is ended that Slurm would have let run.
        let least = if step.header.mode.enforces() { AskedBy::Site } else { AskedBy::User };
        if self.requeuer.asked_by() < least || step.is_batch() {
            return None;
        }
        let interval = config.hang_after.unwrap_or(Duration::MAX).clamp(SAMPLE_INTERVALS.0, SAMPLE_INTERVALS.1);
        let patience = patience(step, standstill, config);
        let goes_on = patience.is_some() || (standstill == Standstill::Unknown && self.hang.is_some());
        self.sample_due = goes_on.then(|| Instant::now() + interval);
        let fault = patience.and_then(|_| {
            probe_file_system(step, nodes);
            NodeFault::of(&explain_step(step, true, signatures).cause?)
        });
        if standstill != Standstill::Unknown {
            self.hang.take_if(|(_, nodes)| fault.as_ref().is_none_or(|fault| fault.nodes != *nodes));
        }
        let is_news = self.hang.is_none() && self.said.is_none();
        let left = fault.as_ref().zip(patience).map(|(fault, patience)| {
            patience.saturating_sub(self.hang.get_or_insert_with(|| (Instant::now(), fault.nodes.clone())).0.elapsed())
        });
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            self.sample_due = Some(Instant::now() + left.min(interval));
        }
        let is_given_up = left == Some(Duration::ZERO);
        let all_hang = self.requeuer.note_hang(&step.header.key.step, is_given_up);
        match (fault?, left?) {
            (fault, _) if is_given_up => all_hang.then_some(Hang::Hopeless(fault)),
            (fault, left) => is_news.then_some(Hang::Begun(fault, left)),
        }
    }

    /// Gives the line for the step's own output, if any. A job that is not requeued goes on, and gets the same patience again.
    pub fn act_on(&mut self, hang: &Hang) -> Option<String> {
        let fault = match hang {
            Hang::Begun(fault, left) => return Some(notice_line(self.requeuer.key.job_name(), &fault.nodes, *left)),
            Hang::Hopeless(fault) => fault,
        };
        self.hang = None;
        let line = self.requeuer.requeue(fault, None)?;
        if self.said.replace(line.clone()).as_ref() != Some(&line) {
            self.requeuer.say(line);
        }
        None
    }

    /// Whether the job has put files of this launch on this node's own disk.
    pub fn has_staged_files(&self, step: &Record) -> bool {
        let has_staged = |setup: &Setup| {
            let files = setup.program.path.iter().chain(setup.program.libraries.iter().map(|library| &library.path));
            let mut local = files.map(Path::new).filter(|file| is_node_local(file, &setup.environment));
            local.any(|file| changed(file).is_some_and(|at| at >= self.requeuer.started))
        };
        let has_faults = step.setups.iter().any(|setup| !setup.program.faults.is_empty());
        (has_faults || !step.unreported_ranks().is_empty()) && step.setups.iter().any(has_staged)
    }

    /// Gives the line to say, if any.
    pub fn conclude(&self, step: &mut Record, cause: Option<&Finding>) -> Option<String> {
        if step.is_batch() {
            return self.requeuer.conclude(step, cause);
        }
        self.requeuer.note_end(Launch {
            step: step.header.key.step.clone(),
            started: step.header.started,
            ended: step.ending.as_ref().map_or_else(now, |ending| ending.at),
            is_parallel: step.workload().is_some(),
            has_failed: cause.is_some(),
            fault: cause.and_then(NodeFault::of),
        });
        None
    }
}

/// `cp -p` and `tar` keep a file's other times.
fn changed(file: &Path) -> Option<Micros> {
    let file = file.metadata().ok()?;
    Some(file.ctime().cast_unsigned() * SECOND + file.ctime_nsec().cast_unsigned() / 1000)
}

/// Asks nodes that wait for no file whether its file system answers them. A container's paths are not the watchers'.
fn probe_file_system(step: &Record, nodes: &Nodes) {
    let is_contained = step.setups.iter().any(|setup| setup.program.in_container);
    if let Some((file, waiting)) = awaited_file(step).filter(|_| !is_contained) {
        let probe = FromSession::Probe(file);
        nodes.peers_outside(&waiting).take(PROBING_NODES).for_each(|peer| peer.send(&probe, Duration::ZERO));
    }
}
