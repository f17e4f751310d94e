//! Stacks that the watcher itself takes: of any crash under `trace`, and on request where it takes requests.

use std::time::{Duration, Instant};

use mpi_check_host::unwind::Tracer;
use mpi_check_model::record::Crash;

use super::Watcher;
use super::report::RankId;
use crate::sampling::{self, REQUEST_NOTE};
use crate::supervisor::OVER_NOTE;
use crate::ticket::Tasks;

const STORE_PATIENCE: Duration = Duration::from_secs(1);
/// When every rank crashes, a few stacks say it all.
const MOST_CRASHES: usize = 2;

impl Watcher<'_> {
    /// A task can be attached to only once it has started its program.
    pub(super) fn trace(&mut self, id: RankId) {
        let is_script = id.report == super::OWN && self.assignment.ticket.kind == Tasks::BatchScript;
        if self.assignment.trace && !is_script && self.rank(id).tracer.is_none() {
            let pid = self.rank(id).pid;
            self.rank(id).tracer = Tracer::attach(&self.unwinder, pid).ok();
        }
    }

    /// After a rank's failure.
    pub(super) fn keep_crash(&mut self, id: RankId) {
        let report = &mut self.reports[id.report];
        let rank = &report.ranks[id.index];
        let is_new = report.step.crashes.len() < MOST_CRASHES
            && report.step.crashes.iter().all(|crash| crash.rank != rank.number);
        let caught = rank.tracer.as_ref().filter(|_| is_new).and_then(Tracer::crash);
        report.step.crashes.extend(caught.map(|caught| Crash {
            rank: rank.number,
            frames: caught.frames,
            ..Crash::default()
        }));
    }

    /// Answers any request for stacks, and tells whether the supervisor has seen the launch end.
    pub(super) fn attend_to_notes(&mut self, index: usize) -> bool {
        let key = self.reports[index].step.header.key.clone();
        let Some(Ok(notes)) = self.scribe.ask(Instant::now() + STORE_PATIENCE, move |store| {
            store.notes(&key).map(|notes| (notes, store.is_finished(&key)))
        }) else {
            return false;
        };
        let (Some(notes), false) = notes else { return notes.1 };
        let report = &mut self.reports[index];
        let request = notes.iter().filter(|note| note.starts_with(REQUEST_NOTE) && !note.contains('.')).max();
        if let Some(request) = request.filter(|&request| *request > report.answered && !report.ranks_have_ended()) {
            report.answered.clone_from(request);
            let living = report.ranks.iter().filter(|rank| rank.status.real_exit().is_none());
            let targets: Vec<_> =
                living.map(|rank| sampling::Target(rank.number, rank.mpi_pid.unwrap_or(rank.pid))).collect();
            let snapshots = sampling::sample_here(&report.node.name, &targets);
            let (key, name) = (report.step.header.key.clone(), format!("{request}.{}", report.writer));
            self.scribe.send(move |store| drop(store.post(&key, &name, &snapshots)));
        }
        notes.iter().any(|note| note == OVER_NOTE)
    }
}
