//! The tasks of a plain `srun`. Each is a rank, or a script around one.

use mpi_check_host::process::signalling::SignalWatch;
use mpi_check_protocol::TaskStart;

use crate::session::task_socket;
use crate::watcher::assignment::Assignment;
use crate::watcher::event_loop::{TaskKind, Watcher};
use crate::watcher::rank::Rank;
use crate::watcher::report::Report;
use crate::watcher::reports::OWN;

pub struct Ranks;

impl TaskKind for Ranks {
    fn describe(&self, assignment: &Assignment, report: &mut Report) {
        let (start, launch) = (&assignment.first_task, &mut report.facts.header.launch);
        launch.pmi = Some(assignment.pmi());
        if assignment.instructions.heterogeneous {
            launch.tasks = assignment.count("SLURM_NTASKS");
        } else {
            launch.cpus_per_task = report.allotment.cpus.map(|cpus| cpus / (start.tasks / start.nodes.max(1)).max(1));
        }
    }

    fn listen(&self, watcher: &mut Watcher, start: &TaskStart) {
        if watcher.assignment.instructions.program.is_none() {
            watcher.listen(task_socket(start.pid));
        }
    }

    fn follow(&self, watcher: &mut Watcher, start: &TaskStart, rank: Rank) -> bool {
        watcher.follow_as_rank(start, rank)
    }

    /// Slurm's signals are watched from the first report on, which the briefest steps never send.
    fn before_send(&self, watcher: &mut Watcher) {
        let report = &watcher.reports[OWN];
        if report.wanted && !watcher.deaths.watches_signals() {
            let cgroups = watcher.assignment.cgroups_of(report.ranks.iter().filter(|rank| rank.ended.is_none()));
            let watched = SignalWatch::new(&cgroups).and_then(|watch| watcher.deaths.watch_signals(watch));
            watched.unwrap_or_else(|error| log::debug!("Slurm's signals are not watched: {error}"));
            // Peers see a rank's sockets close, and may have the step killed before that rank is quite dead.
            report
                .ranks
                .iter()
                .filter(|rank| rank.ended.is_none())
                .for_each(|rank| _ = watcher.deaths.expect(rank.pid));
        }
    }
}
