//! What the end of a process means for its rank.

use std::time::Duration;

use mpi_check_model::record::Exit;
use mpi_check_protocol::Micros;

use super::Watcher;
use super::deaths::Death;
use super::report::{RankId, SOON};
use super::tree::Place;

const AFTER_CLEAN_EXIT: Duration = Duration::from_secs(1);

impl Watcher<'_> {
    pub(super) fn on_death(&mut self, death: &Death) {
        match self.tree.remove(death.pid) {
            Some(Place::Rank(id)) if self.rank(id).pid == death.pid => {
                // For a task, slurmstepd tells the exit where the kernel does not.
                let is_task = self.tasks.values().any(|&task| task == id);
                self.rank(id).ended.get_or_insert(death.at);
                if !is_task || death.exit != Exit::Unknown {
                    self.on_rank_exit(id, death.exit, death.at);
                }
            }
            Some(Place::Rank(id)) if self.rank(id).mpi_pid == Some(death.pid) => self.on_inner_exit(id, death),
            Some(Place::Launcher(report)) => self.on_launcher_death(report, death),
            _ => {}
        }
    }

    pub(super) fn on_rank_exit(&mut self, id: RankId, exit: Exit, at: Micros) {
        let rank = self.rank(id);
        if rank.status.exit.is_some_and(|known| known != Exit::Unknown) {
            return;
        }
        rank.status.exit = Some(exit);
        rank.ended.get_or_insert(at);
        self.note_end(id, exit);
        self.on_rank_end(id.report);
    }

    /// A script may run several MPI programs in turn. The first that fails is kept.
    fn on_inner_exit(&mut self, id: RankId, death: &Death) {
        let rank = self.rank(id);
        if rank.status.exit.is_none() && !rank.status.is_failure() {
            rank.status.inner_exit = Some(death.exit);
            rank.ended = Some(death.at).filter(|_| death.exit.is_failure());
            self.note_end(id, death.exit);
        }
    }

    fn note_end(&mut self, id: RankId, exit: Exit) {
        if exit.is_failure() {
            self.keep_crash(id);
        }
        let report = &mut self.reports[id.report];
        let program = &report.step.setups[report.ranks[id.index].setup].program;
        // Behind a wrapper, a kill can look like any exit.
        let may_be_killed = matches!(exit, Exit::Signal(libc::SIGKILL) | Exit::Code(137) | Exit::Unknown)
            || (program.mpi.is_none() && !program.starts_mpi);
        if may_be_killed && !report.ranks[id.index].status.out_of_memory && report.claim_oom_kill(id.index) {
            report.ranks[id.index].status.out_of_memory = true;
        }
        if exit.is_failure() || report.node.memory.is_some() {
            let kills = report.node.memory.map_or(0, |memory| memory.oom_kills);
            let usage = report.ranks[id.index].cgroup.as_ref().map(|cgroup| cgroup.usage(kills));
            report.node.memory = usage.filter(|usage| usage.peak.is_some()).or(report.node.memory);
        }
        if exit.is_failure() && report.node.core_pattern.is_none() {
            report.node.core_pattern =
                std::fs::read_to_string("/proc/sys/kernel/core_pattern").ok().map(|text| text.trim().to_owned());
        }
        report.write_within(if exit.is_failure() { SOON } else { AFTER_CLEAN_EXIT });
    }
}
