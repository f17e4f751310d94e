//! The end of a launch by `mpirun` or under `run`: ranks that outlive it, and what ranks left behind. After a plain
//! `srun`, Slurm itself kills all that is left.

mod idle;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mpi_check_analysis::inspect::command::{is_daemon, is_launcher};
use mpi_check_analysis::inspect::python_script;
use mpi_check_host::process::activity::Activity;
use mpi_check_host::process::births::all_pids;
use mpi_check_host::process::{self, Handle, Pid};
use mpi_check_model::record::{Exit, Leftover};
use mpi_check_protocol::{SECOND, now};
use procfs::process::{Stat, StatFlags};
use rustix::process::{Signal, getuid};

use super::deaths::Deaths;
use super::lifecycle::{EndedBy, SOON};
use super::rank::Rank;
use super::report::Report;
use super::reports::{OWN, Reports};
use super::tree::{Place, Tree};
pub use idle::Idleness;
use idle::Observed;

const MOST_LISTED: usize = 32;

/// Those of the launch with this index.
pub struct Leftovers<'w> {
    pub reports: &'w mut Reports,
    pub index: usize,
    pub tree: &'w Tree,
    pub deaths: &'w Deaths,
}

impl Leftovers<'_> {
    /// For the last report: lists all that has outlived the launch. Of that, only ranks are ended: under `strict` if
    /// they stand still, and under `run`, where a rank never outlives its launcher.
    pub fn settle(&mut self) {
        self.check(None);
        let report = &mut self.reports[self.index];
        let ends_ranks = report.lifecycle.ended_by == EndedBy::Watcher
            || (report.facts.header.mode.enforces() && report.ranks_stand_still());
        for rank in report.ranks.iter_mut().filter(|rank| rank.status.exit.is_none()) {
            let handles = [rank.process_id(), Some(rank.pid)].into_iter().filter_map(|pid| self.deaths.handle(pid?));
            let living = handles.filter(|it| it.ending().is_none() && (!ends_ranks || it.signal(Signal::KILL)));
            let has_outlived = living.count() > 0;
            if has_outlived {
                let name = self.tree.members.get(&rank.pid).map(|member| member.name.clone()).unwrap_or_default();
                let leftover = Leftover { pid: rank.pid, name, rank: Some(rank.number), ended: ends_ranks };
                report.facts.node.leftovers.push(leftover);
            }
            if ends_ranks || !has_outlived {
                let own_exit = || self.deaths.handle(rank.pid).map_or(Exit::Unknown, Handle::exit);
                rank.status.exit = Some(if has_outlived { Exit::Signal(libc::SIGKILL) } else { own_exit() });
                rank.ended.get_or_insert_with(now);
            }
        }
        report.facts.node.shared_memory = abandoned_shared_memory(report.facts.header.started);
    }

    /// Lists what ranks left running, and ends it if it has been idle for `grace`. Whether any of it still runs.
    pub fn check(&mut self, grace: Option<Duration>) -> bool {
        let (found, now) = (self.descendants(), Instant::now());
        let report = &mut self.reports[self.index];
        let observe = |(handle, stat): &(Handle, Stat)| Observed {
            pid: handle.pid,
            is_copy_of_rank: is_copy_of_rank(stat, report),
            activity: Activity::of(handle.pid),
        };
        let observed = found.iter().map(observe).collect();
        report.idleness.observe(now, observed);
        let ends = grace.is_some_and(|grace| report.idleness.may_end(now, grace));
        let mut listed: Vec<Leftover> =
            report.facts.node.leftovers.iter().filter(|leftover| leftover.ended).cloned().collect();
        for (handle, stat) in &found {
            let ended = ends && handle.signal(Signal::KILL);
            if listed.len() < MOST_LISTED && listed.iter().all(|known| known.pid != handle.pid) {
                listed.push(Leftover { pid: handle.pid, name: stat.comm.clone(), rank: None, ended });
            }
        }
        if listed != report.facts.node.leftovers {
            report.facts.node.leftovers = listed;
            report.wanted = true;
            report.send_within(SOON);
        }
        !ends && !found.is_empty()
    }

    /// The user's processes that were seen below one of the launch's ranks, or that carry one's marks, as those do
    /// that got away by a double fork. A process that belongs to another launch is never among them.
    fn descendants(&self) -> Vec<(Handle, Stat)> {
        let (index, report) = (self.index, &self.reports[self.index]);
        let is_rank = |pid: Pid| {
            report
                .ranks
                .iter()
                .any(|rank| rank.status.exit.is_none() && (rank.pid == pid || rank.process_id() == Some(pid)))
        };
        let descendant = |pid: Pid| {
            let process = process::open(pid).filter(|process| process.uid().ok() == Some(getuid().as_raw()))?;
            let stat = process.stat().ok().filter(|stat| process::is_alive(stat) && !is_rank(pid))?;
            let member = self.tree.members.get(&pid).filter(|member| member.birth == stat.starttime);
            let belongs = match member.map(|member| member.place) {
                Some(Place::Rank(id)) if id.report == index => true,
                Some(Place::Launcher(report)) if report != index => false,
                Some(Place::Unwatched) => false,
                Some(Place::Rank(id)) if id.report != OWN => false,
                _ if stat.starttime < report.first_birth => false,
                _ => {
                    let environment = process::environment(&process);
                    let carries = |rank: &Rank| {
                        !rank.marks.is_empty()
                            && rank.marks.iter().all(|(name, value)| environment.get(name) == Some(value))
                    };
                    // Below a launcher, it is a rank of a launch that we have not noticed yet.
                    let is_launched = || process::ancestors(pid).any(|it| is_launcher(&it.comm) || is_daemon(&it.comm));
                    report.ranks.iter().any(carries) && !self.has_twin() && !is_launched()
                }
            };
            // A large process takes seconds from its end until it is a zombie.
            let is_running = |handle: &Handle| handle.birth == stat.starttime && handle.ending().is_none();
            Some((belongs.then(|| Handle::open(pid).filter(is_running))??, stat))
        };
        all_pids().into_iter().filter_map(descendant).collect()
    }

    fn has_twin(&self) -> bool {
        let own = &self.reports[self.index];
        own.has_had_twin || self.reports.iter().any(|other| !std::ptr::eq(other, own) && own.shares_marks_with(other))
    }
}

/// An interpreter must also run the rank's script.
fn is_copy_of_rank(stat: &Stat, report: &Report) -> bool {
    let process = process::open(stat.pid.cast_unsigned()).filter(|_| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0);
    let Some((executable, line)) = process.and_then(|it| it.exe().ok().zip(it.cmdline().ok())) else { return false };
    let is_it = |path: &Path| path == executable || path.canonicalize().is_ok_and(|path| path == executable);
    let mut programs = report.ranks.iter().map(|rank| &report.facts.setups[rank.setup].program);
    programs.any(|program| {
        program.path.as_ref().is_some_and(|path| is_it(Path::new(path)))
            && program.script.as_ref().is_none_or(|script| python_script(&line).as_ref() == Some(script))
    })
}

/// The user's files in `/dev/shm` that were made since `started` and that no process maps any more.
fn abandoned_shared_memory(started: u64) -> Vec<String> {
    let is_fresh = |file: fs::Metadata| {
        file.is_file() && file.uid() == getuid().as_raw() && file.ctime() >= (started / SECOND).cast_signed()
    };
    let entries = fs::read_dir("/dev/shm").into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> =
        entries.filter(|entry| entry.metadata().is_ok_and(is_fresh)).map(|entry| entry.path()).collect();
    for process in all_pids().into_iter().filter_map(process::open) {
        if files.is_empty() {
            break;
        }
        let mapped = process::mapped_files(&process);
        files.retain(|file| !mapped.contains(file));
    }
    files.iter().take(MOST_LISTED).map(|file| file.to_string_lossy().into_owned()).collect()
}
