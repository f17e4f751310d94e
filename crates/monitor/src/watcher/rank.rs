//! One rank, as its watcher follows it.

use std::path::PathBuf;

use mpi_check_host::process::Pid;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::{OutputFile, tail_text};
use mpi_check_host::unwind::Tracer;
use mpi_check_model::Environment;
use mpi_check_model::record::{Life, RankReport, RankStatus};
use mpi_check_model::workload::RankProcess;
use mpi_check_protocol::{Micros, TAIL_BYTES, now};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankId {
    pub report: usize,
    pub index: usize,
}

#[derive(Default)]
pub struct Rank {
    pub number: u32,
    pub setup: usize,
    /// The task, or the launcher's child.
    pub pid: Pid,
    /// The one that runs the workload, once seen: `pid` itself, or its descendant where that is a script or wrapper.
    pub process: Option<RankProcess>,
    pub started: Micros,
    pub ended: Option<Micros>,
    pub status: RankStatus,
    /// Standard output and error, from the relay or from files.
    pub tails: [Vec<u8>; 2],
    pub files: [Option<OutputFile>; 2],
    pub cgroup: Option<MemoryCgroup>,
    /// The variables by which its descendants can be told from all other processes.
    pub marks: Environment,
    pub tracer: Option<Tracer>,
    /// It was told not to start, unless nobody could have explained that.
    pub is_refused: bool,
}

impl Rank {
    pub fn new(number: u32, setup: usize, pid: Pid, cgroup: Option<MemoryCgroup>) -> Rank {
        Rank { number, setup, pid, cgroup, started: now(), ..Rank::default() }
    }

    pub fn process_id(&self) -> Option<Pid> {
        self.process.as_ref().map(|process| process.pid)
    }

    /// The process whose stacks say where the rank is, while it lives.
    pub fn living_process(&self) -> Option<RankProcess> {
        let task = || RankProcess { rank: self.number, pid: self.pid, root: PathBuf::from("/") };
        let process = self.process.clone().filter(|_| self.status.inner_exit.is_none());
        self.status.real_exit().is_none().then(|| process.unwrap_or_else(task))
    }

    /// With the files that hold the rest of its output.
    pub fn report(&self) -> (RankReport, [Option<OutputFile>; 2]) {
        let [stdout, stderr] = self.tails.each_ref().map(|tail| tail_text(tail, TAIL_BYTES));
        let life = Life(self.process_id().unwrap_or(self.pid), self.started, self.ended.unwrap_or(0));
        let files = if self.ended.is_some() { self.files.clone() } else { Default::default() };
        (RankReport { rank: self.number, setup: self.setup, status: self.status, life, stdout, stderr }, files)
    }
}
