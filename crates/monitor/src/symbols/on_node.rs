//! Gives lines to a node's crashes and samples before they leave it, where only this node has the binaries.

use mpi_check_model::record::{Crash, NodeReport, Record};
use mpi_check_model::sample::Sample;

use super::crash_site::locate_crash;
use super::image::has_copies;
use super::lines::add_lines_to_samples;

#[derive(Default)]
pub struct NodeSymbols {
    /// Every later report repeats them.
    located: Vec<Crash>,
}

impl NodeSymbols {
    pub fn complete_report(&mut self, report: &mut NodeReport) {
        if !has_copies() {
            return;
        }
        report.crashes.retain(|crash| self.located.iter().all(|known| known.rank != crash.rank));
        report.crashes.extend(self.located.iter().cloned());
        let mut record = Record::from(report.clone());
        locate_crash(&mut record);
        // The session may find more in the launcher's output.
        record.crashes.retain(|crash| !crash.frames.is_empty());
        self.located.clone_from(&record.crashes);
        report.crashes = record.crashes;
        report.sample.iter_mut().for_each(NodeSymbols::complete_sample);
    }

    pub fn complete_sample(sample: &mut Sample) {
        if has_copies() {
            add_lines_to_samples(std::slice::from_mut(sample));
        }
    }
}
