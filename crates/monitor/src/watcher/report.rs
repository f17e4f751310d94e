//! What this node knows of one launch, and when that is worth writing.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use mpi_check_host::process;
use mpi_check_host::process::Pid;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::{OutputFile, file_tail, tail_text};
use mpi_check_host::unwind::Tracer;
use mpi_check_model::Environment;
use mpi_check_model::record::{Life, Node, RankReport, RankStatus, Record, Setup};
use mpi_check_protocol::{Micros, SECOND, TAIL_BYTES, now};
use mpi_check_store::Store;

use super::Watcher;
use super::courier::Courier;
use super::launchers::Launcher;
use crate::supervisor::Follower;

/// A step that is over by then is written only once.
pub const FIRST_WRITE: Duration = Duration::from_millis(300);
/// Deaths come in bursts; one write takes a burst.
pub const SOON: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankId {
    pub report: usize,
    pub index: usize,
}

pub struct Rank {
    pub number: u32,
    pub setup: usize,
    /// The task, or the launcher's child.
    pub pid: Pid,
    /// The MPI process, once seen: `pid` itself, or its descendant where that is a script or wrapper.
    pub mpi_pid: Option<Pid>,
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
}

pub struct Report {
    /// The part, but for the node.
    pub step: Record,
    /// The node, but for its ranks.
    pub node: Node,
    pub writer: String,
    pub courier: Courier,
    pub ranks: Vec<Rank>,
    /// Steps without MPI leave no record unless the user asked for one.
    pub wanted: bool,
    pub due: Option<Instant>,
    pub version: u32,
    /// The last request for stacks that was answered.
    pub answered: String,
    pub closed: bool,
    /// When its first rank was born, in clock ticks since boot.
    pub first_birth: u64,
    pub launcher: Option<Launcher>,
    /// Where we are the launch's supervisor too.
    pub follower: Option<Follower>,
    /// When to see again whether the launch is over.
    pub next_attention: Option<Instant>,
    /// Each cgroup's count of memory kills that are accounted for.
    oom_kills: Vec<(PathBuf, u64)>,
}

impl Rank {
    pub fn new(number: u32, setup: usize, pid: Pid) -> Rank {
        Rank {
            number,
            setup,
            pid,
            mpi_pid: None,
            started: now(),
            ended: None,
            status: RankStatus::default(),
            tails: Default::default(),
            files: Default::default(),
            cgroup: MemoryCgroup::of(pid),
            marks: Environment::new(),
            tracer: None,
        }
    }
}

impl Report {
    pub fn new(step: Record, node: &str, writer: String) -> Report {
        Report {
            step,
            node: Node { name: node.to_owned(), ..Node::default() },
            writer,
            courier: Courier::default(),
            ranks: Vec::new(),
            wanted: false,
            due: None,
            version: 0,
            answered: String::new(),
            closed: false,
            first_birth: u64::MAX,
            launcher: None,
            follower: None,
            next_attention: None,
            oom_kills: Vec::new(),
        }
    }

    pub fn add_setup(&mut self, setup: Setup) -> usize {
        self.wanted |= setup.program.starts_mpi;
        self.step.add_setup(setup)
    }

    pub fn add_rank(&mut self, rank: Rank) -> usize {
        if let Some(cgroup) = &rank.cgroup
            && self.oom_kills.iter().all(|(folder, _)| *folder != cgroup.folder)
        {
            self.oom_kills.push((cgroup.folder.clone(), cgroup.oom_kills().unwrap_or(0)));
        }
        self.first_birth = self.first_birth.min(process::stat(rank.pid).map_or(u64::MAX, |stat| stat.starttime));
        self.ranks.push(rank);
        self.write_within(FIRST_WRITE);
        if self.step.takes_requests {
            self.attend_within(FIRST_WRITE * 2);
        }
        self.ranks.len() - 1
    }

    /// Each write makes the next wait longer, so that no job can make a node write without end.
    pub fn write_within(&mut self, delay: Duration) {
        let due = Instant::now() + delay.max(SOON * self.version.saturating_sub(3).min(32).pow(2));
        self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
    }

    pub fn ranks_have_ended(&self) -> bool {
        self.ranks.iter().all(|rank| rank.status.exit.is_some())
    }

    pub fn launcher_has_ended(&self) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| launcher.end.is_some())
    }

    pub fn attend_within(&mut self, delay: Duration) {
        self.next_attention = self.next_attention.into_iter().chain([Instant::now() + delay]).min();
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.into_iter().chain(self.next_attention).min()
    }

    /// Whether a rank that died just now was killed for memory. The kernel counts the kill before the process dies.
    pub fn claim_oom_kill(&mut self, index: usize) -> bool {
        let Some(cgroup) = &self.ranks[index].cgroup else { return false };
        let known = self.oom_kills.iter_mut().find(|(folder, _)| *folder == cgroup.folder);
        let Some((_, claimed)) = known.filter(|(_, claimed)| cgroup.oom_kills().is_some_and(|kills| kills > *claimed))
        else {
            return false;
        };
        *claimed += 1;
        self.node.memory.get_or_insert_default().oom_kills += 1;
        true
    }

    /// An errand for the scribe: files that ranks write to may be on slow storage as well.
    pub fn next_part(&mut self) -> impl FnOnce(&Store) + Send + use<> {
        self.due = None;
        self.version += 1;
        let report = |rank: &Rank| {
            let [stdout, stderr] = rank.tails.each_ref().map(|tail| tail_text(tail, TAIL_BYTES));
            let life = Life(rank.mpi_pid.unwrap_or(rank.pid), rank.started, rank.ended.unwrap_or(0));
            let files = if rank.ended.is_some() { rank.files.clone() } else { Default::default() };
            (RankReport { rank: rank.number, setup: rank.setup, status: rank.status, life, stdout, stderr }, files)
        };
        let ranks: Vec<_> = self.ranks.iter().map(report).collect();
        let (mut part, node, writer, version) =
            (self.step.clone(), self.node.clone(), self.writer.clone(), self.version);
        let (wanted, courier) = (self.wanted, self.courier.clone());
        move |store| {
            // A node whose own tasks showed no MPI still completes the record that another node has begun.
            if !wanted && store.part_names(&part.header.key).unwrap_or_default().is_empty() {
                return;
            }
            let ranks: Vec<RankReport> = ranks.into_iter().map(|(rank, files)| with_files(rank, &files)).collect();
            part.nodes = vec![Node { groups: Node::group(part.header.launch.nodes.unwrap_or(1), &ranks), ..node }];
            courier.bring(store, &part, &writer, version);
        }
    }
}

fn with_files(mut rank: RankReport, files: &[Option<OutputFile>; 2]) -> RankReport {
    for (text, file) in [&mut rank.stdout, &mut rank.stderr].into_iter().zip(files) {
        text.extend(file.as_ref().map(|file| file_tail(file, TAIL_BYTES)));
    }
    rank
}

impl Watcher<'_> {
    pub(super) fn rank(&mut self, id: RankId) -> &mut Rank {
        &mut self.reports[id.report].ranks[id.index]
    }

    pub(super) fn write(&mut self, index: usize) {
        self.make_postponed_checks();
        let report = &mut self.reports[index];
        // The briefest steps must not even look at the store.
        let lasted = now().saturating_sub(report.step.header.started) > SECOND / 10;
        let joins_others = report.closed && lasted && report.step.header.launch.nodes > Some(1);
        if report.wanted || joins_others {
            self.scribe.send(report.next_part());
        }
        report.due = None;
    }
}
