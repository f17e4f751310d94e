//! The end of a launch by `mpirun` or under `run`: ranks that outlive it, and what ranks left behind. After a plain
//! `srun`, Slurm itself kills all that is left.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use mpi_check_host::process;
use mpi_check_host::process::births::all_pids;
use mpi_check_host::process::{Handle, Pid};
use mpi_check_model::record::{Ending, Exit, Leftover, mentions_mpi};
use mpi_check_protocol::{SECOND, now};
use rustix::process::{Signal, getuid};

use super::report::{Rank, Report, SOON};
use super::tree::Place;
use super::{OWN, Watcher};
use crate::ticket::Tasks;

/// How long ranks may take to die after their launcher, and launchers to return after their ranks.
const SETTLE: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 32;

impl Watcher<'_> {
    fn has_own_ending(&self, index: usize) -> bool {
        index != OWN || matches!(self.assignment.ticket.kind, Tasks::Daemons | Tasks::RunRank)
    }

    /// Called when a rank or the launcher has ended.
    pub(super) fn on_rank_end(&mut self, index: usize) {
        let has_own_ending = self.has_own_ending(index);
        let report = &mut self.reports[index];
        match (report.launcher_has_ended(), report.ranks_have_ended()) {
            _ if report.closed || !has_own_ending => {}
            (true, true) => self.close(index),
            (true, false) | (false, true) => report.attend_within(SETTLE),
            (false, false) => {}
        }
    }

    pub(super) fn attend_to_launch(&mut self, index: usize) {
        let report = &self.reports[index];
        let (takes_requests, has_leftovers) = (report.step.takes_requests, !report.node.leftovers.is_empty());
        let age = Duration::from_micros(now().saturating_sub(report.step.header.started));
        if report.closed || report.launcher_has_ended() {
            return self.close(index);
        }
        let is_over = (takes_requests || has_leftovers) && self.attend_to_notes(index);
        if is_over && self.assignment.ticket.kind == Tasks::RunRank {
            return self.close(index);
        }
        // A process that holds the launcher's output open keeps it from returning, so this cannot wait for that.
        let is_done = self.reports[index].ranks_have_ended() && self.has_own_ending(index);
        let remaining =
            if is_done { self.note_leftovers(index, is_over && self.assignment.mode.enforces()) } else { 0 };
        if takes_requests || remaining > 0 {
            self.reports[index].attend_within((age / 20).clamp(SETTLE / 4, SETTLE * 2));
        }
    }

    /// Under `run` nothing else would end a rank, or what it left, so we stay until the launch is over.
    pub(super) fn outlive_rank(&mut self, receipt: Option<OwnedFd>) -> anyhow::Result<()> {
        // Without a receipt the rank's parent was killed, which is how launchers end a launch, and the rank dies with it.
        self.watch_until(SETTLE, |watcher| watcher.reports[OWN].ranks_have_ended())?;
        if receipt.is_none() || self.reports[OWN].closed || self.note_leftovers(OWN, false) == 0 {
            self.close(OWN);
            self.scribe.wait(Instant::now() + SETTLE * 2);
            return Ok(());
        }
        drop(receipt);
        self.watch_until(Duration::from_secs(u32::MAX.into()), |watcher| {
            watcher.reports[OWN].closed || watcher.reports[OWN].node.leftovers.is_empty()
        })
    }

    /// Writes the last part. Ranks that still run have outlived their launch, and are ended.
    pub(super) fn close(&mut self, index: usize) {
        if std::mem::replace(&mut self.reports[index].closed, true) {
            return;
        }
        if self.has_own_ending(index) && !self.reports[index].ranks.is_empty() {
            self.note_leftovers(index, self.assignment.mode.enforces());
            self.end_ranks(index);
            self.reports[index].node.shared_memory = abandoned_shared_memory(self.reports[index].step.header.started);
        }
        let report = &mut self.reports[index];
        report.node.complete = report.ranks_have_ended();
        // A script can fail in MPI_Init before it is seen to have loaded MPI at all.
        report.wanted |= report
            .ranks
            .iter()
            .any(|rank| rank.status.is_failure() && mentions_mpi(&String::from_utf8_lossy(&rank.tails[1])));
        self.write(index);
        let report = &self.reports[index];
        if let Some(follower) = report.follower.as_ref() {
            let (exit, at) = report.launcher.as_ref().and_then(|launcher| launcher.end).unzip();
            let end = follower.ender(Ending { at: at.unwrap_or_else(now), exit, ..Ending::default() });
            // Only once our part is in the store.
            self.scribe.send(move |_| end());
        }
    }

    fn end_ranks(&mut self, index: usize) {
        let report = &mut self.reports[index];
        for rank in report.ranks.iter_mut().filter(|rank| rank.status.exit.is_none()) {
            let pids = [rank.mpi_pid, Some(rank.pid)].into_iter().flatten();
            let name = self.tree.members.get(&rank.pid).map(|member| member.name.clone()).unwrap_or_default();
            let killed = pids
                .filter_map(|pid| self.deaths.handle(pid))
                .filter(|handle| handle.is_alive() && handle.signal(Signal::KILL))
                .count();
            if killed > 0 {
                report.node.leftovers.push(Leftover { pid: rank.pid, name, rank: Some(rank.number), ended: true });
            }
            rank.status.exit = Some(if killed > 0 { Exit::Signal(libc::SIGKILL) } else { Exit::Unknown });
            rank.ended.get_or_insert_with(now);
        }
    }

    /// Lists what ranks left running, ends it if told to, and says how many still run.
    fn note_leftovers(&mut self, index: usize, end: bool) -> usize {
        let found = self.descendants(index);
        let report = &mut self.reports[index];
        let mut listed: Vec<Leftover> =
            report.node.leftovers.iter().filter(|leftover| leftover.ended).cloned().collect();
        for (handle, name) in &found {
            let ended = end && handle.signal(Signal::KILL);
            if listed.len() < MOST_LISTED && listed.iter().all(|known| known.pid != handle.pid) {
                listed.push(Leftover { pid: handle.pid, name: name.clone(), rank: None, ended });
            }
        }
        if listed != report.node.leftovers {
            report.node.leftovers = listed;
            report.wanted = true;
            report.write_within(SOON);
        }
        if end { 0 } else { found.len() }
    }

    /// The user's processes that were seen below one of the launch's ranks, or that carry one's marks, as those do
    /// that got away by a double fork. A process that belongs to another launch is never among them.
    fn descendants(&self, index: usize) -> Vec<(Handle, String)> {
        let report = &self.reports[index];
        let is_rank = |pid: Pid| {
            report.ranks.iter().any(|rank| rank.status.exit.is_none() && (rank.pid == pid || rank.mpi_pid == Some(pid)))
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
                    .is_some_and(|(_, at)| at > own.step.header.started)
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
