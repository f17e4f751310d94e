//! The end of a launch by `mpirun` or under `run`: ranks that outlive it, and what ranks left behind. After a plain
//! `srun`, Slurm itself kills all that is left.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use mpi_check_host::process::births::all_pids;
use mpi_check_host::process::{self, Handle, Pid};
use mpi_check_model::record::{Exit, Leftover};
use mpi_check_protocol::{SECOND, now};
use rustix::process::{Signal, getuid};

use super::deaths::Deaths;
use super::rank::Rank;
use super::report::{OWN, Report, SOON};
use super::tree::{Place, Tree};

const MOST_LISTED: usize = 32;

/// Those of the launch with this index.
pub struct Leftovers<'w> {
    pub reports: &'w mut [Report],
    pub index: usize,
    pub tree: &'w Tree,
    pub deaths: &'w Deaths,
}

impl Leftovers<'_> {
    /// For the last report: lists all that has outlived the launch, and ends what it is told to.
    pub fn settle(&mut self, ends_others: bool, ends_ranks: bool) {
        self.list(ends_others);
        let report = &mut self.reports[self.index];
        for rank in report.ranks.iter_mut().filter(|rank| rank.status.exit.is_none()) {
            let handles = [rank.process_id(), Some(rank.pid)].into_iter().filter_map(|pid| self.deaths.handle(pid?));
            let living = handles.filter(|handle| handle.is_alive() && (!ends_ranks || handle.signal(Signal::KILL)));
            let has_outlived = living.count() > 0;
            if has_outlived {
                let name = self.tree.members.get(&rank.pid).map(|member| member.name.clone()).unwrap_or_default();
                let leftover = Leftover { pid: rank.pid, name, rank: Some(rank.number), ended: ends_ranks };
                report.facts.node.leftovers.push(leftover);
            }
            if ends_ranks || !has_outlived {
                rank.status.exit = Some(if has_outlived { Exit::Signal(libc::SIGKILL) } else { Exit::Unknown });
                rank.ended.get_or_insert_with(now);
            }
        }
        report.facts.node.shared_memory = abandoned_shared_memory(report.facts.header.started);
    }

    /// Lists what ranks left running, ends it if told to, and says how many still run.
    pub fn list(&mut self, end: bool) -> usize {
        let found = self.descendants();
        let report = &mut self.reports[self.index];
        let mut listed: Vec<Leftover> =
            report.facts.node.leftovers.iter().filter(|leftover| leftover.ended).cloned().collect();
        for (handle, name) in &found {
            let ended = end && handle.signal(Signal::KILL);
            if listed.len() < MOST_LISTED && listed.iter().all(|known| known.pid != handle.pid) {
                listed.push(Leftover { pid: handle.pid, name: name.clone(), rank: None, ended });
            }
        }
        if listed != report.facts.node.leftovers {
            report.facts.node.leftovers = listed;
            report.wanted = true;
            report.send_within(SOON);
        }
        if end { 0 } else { found.len() }
    }

    /// The user's processes that were seen below one of the launch's ranks, or that carry one's marks, as those do
    /// that got away by a double fork. A process that belongs to another launch is never among them.
    fn descendants(&self) -> Vec<(Handle, String)> {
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
                Some(Place::Launcher(_)) => false,
                Some(Place::Rank(id)) if id.report != OWN => false,
                _ if stat.starttime < report.first_birth => false,
                _ => {
                    let environment = process::environment(&process);
                    let carries = |rank: &Rank| {
                        !rank.marks.is_empty()
                            && rank.marks.iter().all(|(name, value)| environment.get(name) == Some(value))
                    };
                    report.ranks.iter().any(carries) && !self.has_twin(index)
                }
            };
            belongs
                .then(|| Handle::open(pid).filter(|handle| handle.birth == stat.starttime))
                .flatten()
                .map(|handle| (handle, stat.comm))
        };
        all_pids().into_iter().filter_map(descendant).collect()
    }

    /// Two launches by Hydra in one batch step give their ranks the same marks.
    fn has_twin(&self, index: usize) -> bool {
        let own = &self.reports[index];
        let overlaps = |other: &Report| {
            !other.closed
                || other
                    .launcher
                    .as_ref()
                    .and_then(|launcher| launcher.end)
                    .is_some_and(|(_, at)| at > own.facts.header.started)
        };
        let shares_marks =
            |other: &Report| other.ranks.iter().any(|theirs| own.ranks.iter().any(|ours| ours.marks == theirs.marks));
        self.reports.iter().enumerate().any(|(at, other)| at != index && overlaps(other) && shares_marks(other))
    }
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
