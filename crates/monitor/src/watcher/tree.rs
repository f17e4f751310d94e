//! The processes below the tasks. Young ones are looked at often and old ones rarely, so a wrapper's child is seen
//! within milliseconds and a job that has settled costs nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use mpi_check_analysis::inspect::command::{is_daemon, is_launcher};
use mpi_check_host::process;
use mpi_check_host::process::Pid;
use mpi_check_host::process::births::Births;

use super::report::RankId;
use super::{OWN, Watcher};
use crate::ticket::Tasks;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(4);
/// A process is looked at more often while it is this young, since a short script has MPI loaded for only a moment.
const YOUTH: Duration = Duration::from_secs(2);
const LONGEST_LOOK_INTERVAL: Duration = Duration::from_secs(60);
/// A batch script can start `mpirun` at any time, and its ranks may not live a second.
const LONGEST_BATCH_SCAN_INTERVAL: Duration = Duration::from_millis(60);
const LONGEST_SCAN_INTERVAL: Duration = Duration::from_secs(2);

/// What a process, and each new child of it, belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Rank(RankId),
    /// A launcher or its helpers, of the report with this index.
    Launcher(usize),
}

/// When to look at a process next.
pub enum Next {
    AsItAges,
    After(Duration),
    /// Its death is expected, and nothing else is to be learned.
    Never,
}

pub struct Member {
    pub place: Place,
    /// In clock ticks since boot.
    pub birth: u64,
    pub name: String,
    /// Its virtual size when its memory map was last read. Loading a library changes it.
    pub size: u64,
    /// Its children are watched by someone else.
    pub is_boundary: bool,
    pub noticed: Instant,
    next_look: Option<Instant>,
}

#[derive(Default)]
pub struct Tree {
    pub members: HashMap<Pid, Member>,
    scan: Option<Scan>,
}

struct Scan {
    births: Births,
    /// Scans slow down from this moment on.
    since: Instant,
    longest: Duration,
    next: Instant,
}

impl Tree {
    pub fn start(&mut self, first_task: Pid, kind: Tasks) {
        let longest = if kind == Tasks::BatchScript { LONGEST_BATCH_SCAN_INTERVAL } else { LONGEST_SCAN_INTERVAL };
        let since = Instant::now();
        self.scan = Some(Scan { births: Births::after(first_task), since, longest, next: since + SHORTEST_INTERVAL });
    }

    /// More processes are about to appear.
    pub fn hurry(&mut self) {
        if let Some(scan) = &mut self.scan {
            scan.since = Instant::now();
            scan.next = scan.next.min(scan.since + SHORTEST_INTERVAL);
        }
    }

    /// No process that matters is expected to appear.
    pub fn relax(&mut self) {
        if let Some(scan) = &mut self.scan {
            scan.next = Instant::now() + scan.longest;
        }
    }

    pub fn add(&mut self, pid: Pid, place: Place) {
        let Some(stat) = process::stat(pid) else { return };
        let noticed = Instant::now();
        let next_look = Some(noticed + SHORTEST_INTERVAL);
        let member =
            Member { place, birth: stat.starttime, name: stat.comm, size: 0, is_boundary: false, noticed, next_look };
        self.members.insert(pid, member);
    }

    pub fn remove(&mut self, pid: Pid) -> Option<Place> {
        self.members.remove(&pid).map(|member| member.place)
    }

    pub fn next_due(&self) -> Option<Instant> {
        let scan = self.scan.as_ref().filter(|_| !self.members.is_empty()).map(|scan| scan.next);
        self.members.values().filter_map(|member| member.next_look).chain(scan).min()
    }

    fn adopt_children(&mut self, now: Instant) {
        let Some(scan) = self.scan.as_mut().filter(|scan| scan.next <= now) else { return };
        scan.next = now + ((now - scan.since) / 16).clamp(SHORTEST_INTERVAL, scan.longest);
        for pid in scan.births.candidates() {
            let is_process = |stat: &procfs::process::Stat| stat.exit_signal != Some(-1);
            let Some(stat) =
                (!self.members.contains_key(&pid)).then(|| process::stat(pid)).flatten().filter(is_process)
            else {
                continue;
            };
            let Some(parent) = self.members.get_mut(&stat.ppid.cast_unsigned()).filter(|parent| !parent.is_boundary)
            else {
                continue;
            };
            // A shell that has become mpirun shows it by its children.
            parent.next_look = parent.next_look.map(|_| now);
            let place = parent.place;
            self.add(pid, place);
            self.members.entry(pid).and_modify(|member| member.next_look = Some(now));
        }
    }
}

impl Watcher<'_> {
    pub(super) fn follow_rank(&mut self, id: RankId, pid: Pid) {
        self.tree.add(pid, Place::Rank(id));
        self.tree.hurry();
        self.deaths.expect(pid);
    }

    pub(super) fn replace_rank_process(&mut self, id: RankId, pid: Pid) {
        self.rank(id).pid = pid;
        self.follow_rank(id, pid);
    }

    pub(super) fn look_around(&mut self) {
        let now = Instant::now();
        self.tree.adopt_children(now);
        let due = self.tree.members.iter().filter(|(_, member)| member.next_look.is_some_and(|due| due <= now));
        let mut due: Vec<(u64, Pid)> = due.map(|(&pid, member)| (member.birth, pid)).collect();
        due.sort_unstable();
        for (_, pid) in due {
            let next = self.look_at(pid);
            if let Some(member) = self.tree.members.get_mut(&pid) {
                let age = now - member.noticed;
                let as_it_ages =
                    (age / if age < YOUTH { 24 } else { 6 }).clamp(SHORTEST_INTERVAL, LONGEST_LOOK_INTERVAL);
                member.next_look = match next {
                    Next::AsItAges => Some(now + as_it_ages),
                    Next::After(delay) => Some(now + delay),
                    Next::Never => None,
                };
            }
        }
    }

    fn look_at(&mut self, pid: Pid) -> Next {
        let Some(member) = self.tree.members.get_mut(&pid) else { return Next::Never };
        let Some(stat) = process::stat(pid).filter(|stat| stat.starttime == member.birth && process::is_alive(stat))
        else {
            if self.deaths.handle(pid).is_none() {
                self.tree.remove(pid);
            }
            return Next::Never;
        };
        member.name.clone_from(&stat.comm);
        member.is_boundary = ["srun", "ssh", "mpi-check"].contains(&stat.comm.as_str());
        if member.is_boundary {
            self.assignment.has_launched |= stat.comm != "ssh";
            return Next::After(LONGEST_LOOK_INTERVAL);
        }
        let parent = self.tree.members.get(&stat.ppid.cast_unsigned());
        let starter = parent.filter(|parent| is_launcher(&parent.name) || is_daemon(&parent.name));
        let is_new_program = starter.is_some_and(|starter| starter.name != stat.comm);
        // A child that was adopted before its parent was known as a launcher follows it now.
        let place = starter.map(|starter| starter.place).filter(|place| matches!(place, Place::Launcher(_)));
        match (self.tree.members[&pid].place, place) {
            // A task is a copy of slurmstepd until it starts its program.
            _ if stat.comm == "slurmstepd" => Next::AsItAges,
            (Place::Rank(id), _) if id.report != OWN || self.assignment.ticket.kind == Tasks::Daemons => {
                self.look_at_rank(id, pid, stat.vsize)
            }
            (_, Some(Place::Launcher(report))) | (Place::Launcher(report), _) => {
                self.look_at_helper(report, pid, is_new_program)
            }
            (Place::Rank(id), _) if is_launcher(&stat.comm) => self.look_at_launcher(id, pid),
            (Place::Rank(id), _) => self.look_at_rank(id, pid, stat.vsize),
        }
    }
}
