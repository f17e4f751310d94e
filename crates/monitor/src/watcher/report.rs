//! What this node knows of one launch, and when that is worth sending.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_host::network;
use mpi_check_host::process::Pid;
use mpi_check_host::unwind::Tracer;
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Crash, Exit, Header, Node, NodeReport, Setup, workload_in};
use mpi_check_model::sample::Reason;
use mpi_check_model::text::MARK;
use mpi_check_model::training::HostPlace;
use mpi_check_model::workload::{RankProcess, Workload};
use mpi_check_protocol::{Micros, REFUSED, SECOND, now};

use super::draft::Draft;
use super::inbox::{Inbox, Notice};
use super::rank::Rank;
use super::sender::{ReportSender, Route};
use crate::progress::{Progress, ProgressWatch};
use crate::session::Session;
use crate::symbols;
use crate::usage::{Allotment, UsageWatch};

/// The report of the step itself. Each `mpirun` that a task starts adds another.
pub const OWN: usize = 0;
/// A step that is over by then is sent only once.
const FIRST_SEND: Duration = Duration::from_millis(300);
/// Deaths come in bursts; one report takes a burst.
pub const SOON: Duration = Duration::from_millis(30);
const AFTER_CLEAN_EXIT: Duration = Duration::from_secs(1);
/// When every rank crashes, a few stacks say it all.
const MOST_CRASHES: usize = 2;
/// Only the first tell why a step ends.
const MOST_SLURM_MESSAGES: usize = 8;

/// An `mpirun` on this node, whose session we run.
pub struct Launcher {
    pub pid: Pid,
    pub end: Option<(Exit, Micros)>,
    pub session: Session,
}

pub struct Report {
    /// All but the ranks.
    pub facts: NodeReport,
    pub ranks: Vec<Rank>,
    /// Steps that are not parallel leave no record unless the user asked for one.
    pub wanted: bool,
    /// Slurm does not end its ranks, or what they leave: they are a launcher's.
    pub has_own_ending: bool,
    pub closed: bool,
    /// The session has said that the launch is over, or cannot be asked.
    pub is_over: bool,
    pub is_unreachable: bool,
    /// Its ranks are one part of a world whose other parts are other steps.
    pub has_outside_peers: bool,
    /// When its first rank was born, in clock ticks since boot.
    pub first_birth: u64,
    pub launcher: Option<Launcher>,
    pub route: Route,
    pub gathers: bool,
    pub allotment: Allotment,
    pub send_due: Option<Instant>,
    /// When to see again whether the launch is over.
    pub check_due: Option<Instant>,
    /// Closes once the last report has been delivered.
    pub flushed: Option<Receiver<()>>,
    index: usize,
    inbox: Inbox,
    sends: u32,
    sender: Option<ReportSender>,
    progress: Option<ProgressWatch>,
    usage: Option<UsageWatch>,
    /// Each cgroup's count of memory kills that are accounted for.
    oom_kills: Vec<(PathBuf, u64)>,
    /// Where the hosts of rendezvous are; `None` while one is being looked up.
    hosts: HashMap<String, Option<HostPlace>>,
}

impl Report {
    /// A node can hold several components of one step, and several ranks under `run`; `owner` tells their reports apart.
    pub fn new(header: Header, node: &str, owner: Pid, index: usize, inbox: &Inbox) -> Report {
        let node = Node { name: node.to_owned(), writer: format!("{node}-{owner}"), ..Node::default() };
        Report {
            facts: NodeReport { header, node, ..NodeReport::default() },
            ranks: Vec::new(),
            wanted: false,
            has_own_ending: true,
            closed: false,
            is_over: false,
            is_unreachable: false,
            has_outside_peers: false,
            first_birth: u64::MAX,
            launcher: None,
            route: Route::None,
            gathers: false,
            allotment: Allotment::default(),
            send_due: None,
            check_due: None,
            flushed: None,
            index,
            inbox: inbox.clone(),
            sends: 0,
            sender: None,
            progress: None,
            usage: None,
            oom_kills: Vec::new(),
            hosts: HashMap::new(),
        }
    }

    pub fn add_setup(&mut self, mut setup: Setup) -> usize {
        let workload = setup.program.workload();
        self.wanted |= workload.is_some();
        let unmet = setup.program.training.as_mut().filter(|training| workload.is_some() && !training.has_joined);
        if let Some(rendezvous) = unmet.and_then(|training| training.rendezvous.as_mut()) {
            let (host, post) = (rendezvous.host.clone(), self.inbox.of(self.index));
            rendezvous.place = *self.hosts.entry(host.clone()).or_insert_with(|| {
                let locate = move || post(Notice::Located(host.clone(), network::place_of(&host)));
                thread::Builder::new().spawn(locate).or_log("the rendezvous is not checked");
                None
            });
        }
        setup.add_to(&mut self.facts.setups)
    }

    pub fn on_located(&mut self, host: String, place: HostPlace) {
        let all = self.facts.setups.iter_mut().filter_map(|it| it.program.training.as_mut()?.rendezvous.as_mut());
        all.filter(|rendezvous| rendezvous.host == host).for_each(|rendezvous| rendezvous.place = Some(place));
        self.hosts.insert(host, Some(place));
        self.send_within(FIRST_SEND);
    }

    fn is_training(&self) -> bool {
        self.facts.setups.iter().any(|setup| setup.program.workload() == Some(Workload::Training))
    }

    pub fn setup_of(&mut self, rank: usize) -> &mut Setup {
        &mut self.facts.setups[self.ranks[rank].setup]
    }

    pub fn add_rank(&mut self, rank: Rank, birth: u64) -> usize {
        if let Some(cgroup) = &rank.cgroup
            && self.oom_kills.iter().all(|(folder, _)| *folder != cgroup.folder)
        {
            self.oom_kills.push((cgroup.folder.clone(), cgroup.oom_kills().unwrap_or(0)));
        }
        self.first_birth = self.first_birth.min(birth);
        self.ranks.push(rank);
        self.send_within(FIRST_SEND);
        self.note_living_ranks();
        self.ranks.len() - 1
    }

    pub fn note_living_ranks(&self) {
        if let Some((progress, usage)) = self.progress.as_ref().zip(self.usage.as_ref()) {
            let living: Vec<_> = self.ranks.iter().filter_map(Rank::living_process).collect();
            progress.set_ranks(living.clone());
            // A script that outlives its program must not replace that program's figures.
            let is_own = |process: &RankProcess| {
                self.ranks.iter().all(|rank| rank.number != process.rank || rank.status.inner_exit.is_none())
            };
            usage.set_ranks(living.into_iter().filter(is_own).collect());
        }
    }

    pub fn ranks_have_ended(&self) -> bool {
        self.ranks.iter().all(|rank| rank.status.exit.is_some())
    }

    pub fn launcher_has_ended(&self) -> bool {
        self.launcher.as_ref().is_some_and(|launcher| launcher.end.is_some())
    }

    pub fn on_exit(&mut self, index: usize, exit: Exit, at: Micros) {
        let rank = &mut self.ranks[index];
        if rank.status.exit.is_none_or(|known| known == Exit::Unknown) {
            rank.status.exit = Some(exit);
            rank.ended.get_or_insert(at);
            self.facts.node.refused |= rank.is_refused && exit == Exit::Code(REFUSED.into());
            self.note_end(index, exit);
        }
    }

    /// A script may run several parallel programs in turn. The last one counts.
    pub fn on_inner_exit(&mut self, index: usize, exit: Exit, at: Micros) {
        let rank = &mut self.ranks[index];
        if rank.status.exit.is_none() && !rank.status.is_failure() {
            (rank.status.inner_exit, rank.ended) = (Some(exit), exit.is_failure().then_some(at));
            self.note_end(index, exit);
        }
    }

    fn note_end(&mut self, index: usize, exit: Exit) {
        let program = &self.setup_of(index).program;
        // Behind a wrapper, a kill can look like any exit.
        let may_be_killed = matches!(exit, Exit::Signal(libc::SIGKILL) | Exit::Code(137) | Exit::Unknown)
            || (program.mpi.is_none() && program.workload().is_none());
        if may_be_killed && !self.ranks[index].status.out_of_memory && self.claim_oom_kill(index) {
            self.ranks[index].status.out_of_memory = true;
        }
        // The process that was killed may be a data loader, and no rank.
        let cgroup = self.ranks[index].cgroup.as_ref().filter(|_| exit.is_failure() && self.is_training());
        let known = cgroup.and_then(|cgroup| self.oom_kills.iter().find(|(folder, _)| *folder == cgroup.folder));
        if cgroup.zip(known).is_some_and(|(cgroup, (_, claimed))| cgroup.oom_kills() > Some(*claimed)) {
            let memory = self.facts.node.memory.get_or_insert_default();
            memory.oom_kills = memory.oom_kills.max(1);
        }
        let (rank, NodeReport { node, crashes, .. }) = (&self.ranks[index], &mut self.facts);
        if exit.is_failure() || node.memory.is_some() {
            let usage =
                rank.cgroup.as_ref().map(|cgroup| cgroup.usage(node.memory.map_or(0, |memory| memory.oom_kills)));
            node.memory = usage.filter(|usage| usage.peak.is_some()).or(node.memory);
        }
        if exit.is_failure() {
            let pattern =
                || std::fs::read_to_string("/proc/sys/kernel/core_pattern").or_log("core files are not looked for");
            node.core_pattern = node.core_pattern.take().or_else(|| Some(pattern()?.trim().to_owned()));
            let is_new = crashes.len() < MOST_CRASHES && crashes.iter().all(|crash| crash.rank != rank.number);
            let caught = rank.tracer.as_ref().filter(|_| is_new).and_then(Tracer::crash);
            crashes.extend(caught.map(|caught| Crash { rank: rank.number, frames: caught.frames, ..Crash::default() }));
        }
        self.send_within(if exit.is_failure() { SOON } else { AFTER_CLEAN_EXIT });
        self.note_living_ranks();
    }

    /// Whether a rank that died just now was killed for memory. The kernel counts the kill before the process dies.
    fn claim_oom_kill(&mut self, index: usize) -> bool {
        let Some(cgroup) = &self.ranks[index].cgroup else { return false };
        let known = self.oom_kills.iter_mut().find(|(folder, _)| *folder == cgroup.folder);
        let Some((_, claimed)) = known.filter(|(_, claimed)| cgroup.oom_kills().is_some_and(|kills| kills > *claimed))
        else {
            return false;
        };
        *claimed += 1;
        self.facts.node.memory.get_or_insert_default().oom_kills += 1;
        true
    }

    pub fn on_slurm_messages(&mut self, text: &str, at: Micros) {
        let messages = &mut self.facts.node.slurm_messages;
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            if messages.len() < MOST_SLURM_MESSAGES && messages.iter().all(|(_, known)| known != line) {
                messages.push((at, line.to_owned()));
            }
        }
    }

    /// Each report makes the next wait longer, so that no job can make a node send without end.
    pub fn send_within(&mut self, delay: Duration) {
        let due = Instant::now() + delay.max(SOON * self.sends.saturating_sub(3).min(32).pow(2));
        self.send_due = Some(self.send_due.map_or(due, |earlier| earlier.min(due)));
    }

    pub fn check_within(&mut self, delay: Duration) {
        self.check_due = self.check_due.into_iter().chain([Instant::now() + delay]).min();
    }

    pub fn sender(&mut self, config: &Config) -> &ReportSender {
        self.sender.get_or_insert_with(|| {
            let (key, post) = (self.facts.header.key.clone(), self.inbox.of(self.index));
            ReportSender::start(key, self.route.clone(), self.gathers, config, post)
        })
    }

    /// Watching the ranks' progress begins with the first report, which the briefest steps never send.
    pub fn send(&mut self, config: &Config) {
        self.send_due = None;
        if !self.wanted || self.closed {
            return;
        }
        self.deliver(config);
        if self.progress.is_none() && !self.facts.header.is_batch() {
            let (post, node, unwinder) = (self.inbox.of(self.index), &self.facts.node.name, symbols::unwinder());
            let (tell, alert) = (
                {
                    let post = post.clone();
                    move |progress| post(Notice::Progress(progress))
                },
                move || post(Notice::Usage),
            );
            let age = Duration::from_micros(now().saturating_sub(self.facts.header.started));
            self.progress = Some(ProgressWatch::start(node.clone(), config.hang_after, unwinder.clone(), tell));
            self.usage =
                Some(UsageWatch::start(node.clone(), (self.allotment, age), config.slow_after, unwinder, alert));
            self.note_living_ranks();
        }
    }

    fn deliver(&mut self, config: &Config) {
        self.sends += 1;
        self.facts.usage = self.usage.as_ref().and_then(UsageWatch::latest);
        self.facts.usage.iter_mut().for_each(|usage| usage.cpus = self.allotment.cpus);
        let ranks = self.ranks.iter().map(Rank::draft).collect();
        let draft = Draft { report: self.facts.clone(), ranks, is_wanted: self.wanted };
        self.sender(config).report(draft);
    }

    pub fn sample(&mut self, reason: Reason) {
        // `explain` reads the figures of usage from the store.
        self.send_due = (reason == Reason::Asked).then(Instant::now).or(self.send_due);
        self.progress.iter().for_each(|progress| progress.request(reason));
    }

    pub fn on_progress(&self, mut progress: Progress) {
        if let Progress::Sampled(sample) | Progress::Stalled(sample) = &mut progress {
            sample.has_outside_peers |= self.has_outside_peers;
        }
        self.sender.iter().zip([progress]).for_each(|(sender, progress)| sender.progress(progress));
    }

    pub fn send_last(&mut self, config: &Config) {
        self.facts.node.complete = self.ranks_have_ended();
        // Ranks that give up waiting move for a moment before they exit.
        let may_have_given_up = self.is_training() && self.ranks.iter().any(|rank| rank.status.is_failure());
        self.facts.sample = self.progress.take().and_then(|progress| progress.last_stall(may_have_given_up));
        self.facts.sample.iter_mut().for_each(|sample| sample.has_outside_peers |= self.has_outside_peers);
        // A script can fail in MPI_Init before it is seen to have loaded MPI at all.
        let has_told = |rank: &Rank| {
            let words = String::from_utf8_lossy(&rank.tails[1]);
            // A launch that it has started may have got the verdict.
            rank.status.is_failure() && workload_in(&words).is_some() && !words.contains(&format!("{MARK} job "))
        };
        self.wanted |= self.ranks.iter().any(has_told);
        // The briefest steps must not even look at the store.
        let Header { started, launch, .. } = &self.facts.header;
        let may_join_others = now().saturating_sub(*started) > SECOND / 10 && launch.nodes > Some(1);
        if (self.wanted || may_join_others) && (self.launcher.is_none() || !self.ranks.is_empty()) {
            self.deliver(config);
        }
        self.usage = None;
        (self.send_due, self.check_due, self.flushed) = (None, None, self.sender.take().map(ReportSender::flush));
    }
}
