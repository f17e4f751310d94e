//! The ranks' last output, and Slurm's own messages.

use std::cell::OnceCell;

use mpi_check_analysis::diagnose::is_alarming;
use mpi_check_analysis::logs::Signatures;
use mpi_check_host::process::output::tail_text;
use mpi_check_protocol::{Micros, Stream, TAIL_BYTES, now};

use super::report::SOON;
use super::{OWN, Watcher};

/// Only the first tell why a step ends.
const MOST_SLURM_MESSAGES: usize = 8;

/// Loaded when an MPI rank first prints and then falls silent.
#[derive(Default)]
pub struct Alarms(OnceCell<Signatures>);

impl Watcher<'_> {
    pub(super) fn on_output(&mut self, task: u32, stream: Stream, at: Option<Micros>, tail: Vec<u8>) {
        let Some(&id) = self.tasks.get(&task) else { return };
        let text = tail_text(&tail, TAIL_BYTES);
        if stream == Stream::Slurm {
            return self.on_slurm_messages(&text, at.unwrap_or_else(now));
        }
        let report = &mut self.reports[id.report];
        let rank = &mut report.ranks[id.index];
        rank.tails[usize::from(stream == Stream::Stderr)] = tail;
        // A rank that printed an error and still runs may be stuck, and only the supervisor can ask the other nodes.
        let still_runs = rank.ended.is_none() && self.deaths.handle(rank.pid).is_some_and(|handle| handle.is_alive());
        if report.wanted && still_runs {
            let signatures = self.alarms.0.get_or_init(|| Signatures::load_or_built_in(self.config));
            if signatures.scan_text("", &text).iter().any(is_alarming) {
                report.write_within(SOON);
            }
        }
        for follower in self.reports.iter().filter_map(|report| report.follower.as_ref()) {
            follower.output_sink()(stream, text.clone());
        }
    }

    fn on_slurm_messages(&mut self, text: &str, at: Micros) {
        let messages = &mut self.reports[OWN].node.slurm_messages;
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            if messages.len() < MOST_SLURM_MESSAGES && messages.iter().all(|(_, known)| known != line) {
                messages.push((at, line.to_owned()));
            }
        }
    }
}
