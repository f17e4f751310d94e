//! What this node knows of one launch, and when that is worth sending.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_analysis::stacks::gives_up_in_mpi;
use mpi_check_host::network;
use mpi_check_host::process::Pid;
use mpi_check_host::process::cgroup::MemoryCgroup;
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
use super::first_rank;
use super::hardware::HardwareWatch;
use super::inbox::{Notice, Poster};
use super::leftovers::Idleness;
use super::lifecycle::{Action, Ended, EndedBy, Event, Lifecycle, SOON};
use super::link::Route;
use super::probe::Probe;
use super::rank::Rank;
use super::transport::ReportSender;
use crate::sampler::{Allotment, Finding, Progress, Sampler, SamplerSettings};
use crate::session::Session;
use crate::symbols;

/// A step that is over by then is sent only once.
const FIRST_SEND: Duration = Duration::from_millis(300);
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
    /// Its output reaches us through the relay, and so late.
    pub is_relayed: bool,
}

pub struct Report {
    /// All but the ranks.
    pub facts: NodeReport,
    pub ranks: Vec<Rank>,
    /// Steps that are not parallel leave no record unless the user asked for one.
    pub wanted: bool,
    pub lifecycle: Lifecycle,
    /// The last attempt to connect to the session has failed.
    pub is_unreachable: bool,
    /// Of what its ranks have left behind.
    pub idleness: Idleness,
    /// A launch that ran beside it, and is over, gave its ranks the same marks.
    pub has_had_twin: bool,
    /// Its ranks are one part of a world whose other parts are other steps.
    pub has_outside_peers: bool,
    /// When its first rank was born, in clock ticks since boot.
    pub first_birth: u64,
    pub launcher: Option<Launcher>,
    pub route: Route,
    pub gathers: bool,
    pub allotment: Allotment,
    pub hardware: HardwareWatch,
    inbox: Poster,
    sender: Option<ReportSender>,
    sampler: Option<Sampler>,
    probe: Probe,
    /// Each cgroup's count of memory kills that are accounted for.
    oom_kills: Vec<(PathBuf, u64)>,
    /// Where the hosts of rendezvous are; `None` while one is being looked up.
    hosts: HashMap<String, Option<HostPlace>>,
}

impl Report {
    /// A node can hold several components of one step, and several ranks under `run`; `owner` tells their reports apart.
    pub fn new(header: Header, node: &str, owner: Pid, ended_by: EndedBy, inbox: Poster) -> Report {
        let node = Node { name: node.to_owned(), writer: format!("{node}-{owner}"), ..Node::default() };
        Report {
            lifecycle: Lifecycle::new(ended_by, header.mode.enforces(), Instant::now()),
            facts: NodeReport { header, node, ..NodeReport::default() },
            ranks: Vec::new(),
            wanted: false,
            is_unreachable: false,
            idleness: Idleness::default(),
            has_had_twin: false,
            has_outside_peers: false,
            first_birth: u64::MAX,
            launcher: None,
            route: Route::None,
            gathers: false,
            allotment: Allotment::default(),
            hardware: HardwareWatch::new(inbox.clone()),
            inbox,
            sender: None,
            sampler: None,
            probe: Probe::default(),
            oom_kills: Vec::new(),
            hosts: HashMap::new(),
        }
    }

    pub fn add_setup(&mut self, mut setup: Setup) -> usize {
        let workload = setup.program.workload();
        self.wanted |= workload.is_some();
        let unmet = setup.program.training.as_mut().filter(|training| workload.is_some() && !training.has_joined);
        if let Some(rendezvous) = unmet.and_then(|training| training.rendezvous.as_mut()) {
            let (host, inbox) = (rendezvous.host.clone(), self.inbox.clone());
            rendezvous.place = *self.hosts.entry(host.clone()).or_insert_with(|| {
                let locate = move || inbox.post(Notice::Located(host.clone(), network::place_of(&host)));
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

    pub fn on_probe(&mut self, file: String) {
        if let Some(reached) = self.probe.ask(file) {
            self.facts.node.reached_file = Some(reached);
            self.send_within(SOON);
        }
    }

    fn is_training(&self) -> bool {
        self.facts.setups.iter().any(|setup| setup.program.workload() == Some(Workload::Training))
    }

    pub fn setup_of(&mut self, rank: usize) -> &mut Setup {
        &mut self.facts.setups[self.ranks[rank].setup]
    }

    pub fn add_rank(&mut self, rank: Rank, birth: u64) -> usize {
        self.first_birth = self.first_birth.min(birth);
        self.ranks.push(rank);
        self.count_oom_kills(self.ranks.len() - 1);
        self.send_within(FIRST_SEND);
        self.note_living_ranks();
        self.ranks.len() - 1
    }

    /// For a task whose cgroup was unknown while `/proc` hid it.
    pub fn find_cgroup(&mut self, index: usize) {
        let rank = &mut self.ranks[index];
        if rank.cgroup.is_none() {
            rank.cgroup = MemoryCgroup::of(rank.pid);
            self.count_oom_kills(index);
        }
    }

    /// Kills that a rank's cgroup has counted so far are none of this launch's.
    fn count_oom_kills(&mut self, index: usize) {
        if let Some(cgroup) = &self.ranks[index].cgroup
            && self.oom_kills.iter().all(|(folder, _)| *folder != cgroup.folder)
        {
            self.oom_kills.push((cgroup.folder.clone(), cgroup.oom_kills().unwrap_or(0)));
        }
    }

    pub fn note_living_ranks(&self) {
        if let Some(sampler) = &self.sampler {
            let living: Vec<_> = self.ranks.iter().filter_map(Rank::living_process).collect();
            // A script that outlives its program must not replace that program's figures.
            let is_own = |process: &RankProcess| {
                self.ranks.iter().all(|rank| rank.number != process.rank || rank.status.inner_exit.is_none())
            };
            sampler.set_ranks(living.clone(), living.into_iter().filter(is_own).collect());
        }
    }

    pub fn ranks_have_ended(&self) -> bool {
        self.ranks.iter().all(|rank| rank.status.exit.is_some())
    }

    pub fn is_closed(&self) -> bool {
        self.lifecycle.is_closed()
    }

    pub fn next_due(&self) -> Option<Instant> {
        let hardware = (self.sampler.is_some() && !self.is_closed()).then(|| self.hardware.next_due());
        self.lifecycle.next_due().into_iter().chain(hardware).min()
    }

    pub fn decide(&mut self, event: Event) -> Vec<Action> {
        if let Some(sampler) = self.sampler.as_ref().filter(|_| event == Event::Tick) {
            self.hardware.tick(|| sampler.usage(), self.ranks.iter().all(|rank| rank.ended.is_some()));
        }
        let (now, end) = (Instant::now(), self.launcher.as_ref().and_then(|launcher| launcher.end));
        let has_failed = |(exit, _): (Exit, _)| exit.is_failure() || self.ranks.iter().any(|it| it.status.is_failure());
        if self.launcher.as_ref().is_some_and(|launcher| launcher.is_relayed) && end.is_some_and(has_failed) {
            self.lifecycle.await_output(now);
        }
        self.lifecycle.decide(now, event, Ended { ranks: self.ranks_have_ended(), launcher: end.is_some() })
    }

    /// Two launches by Hydra in one batch step give their ranks the same marks.
    pub fn shares_marks_with(&self, other: &Report) -> bool {
        other.ranks.iter().any(|theirs| self.ranks.iter().any(|ours| ours.marks == theirs.marks))
    }

    pub fn ranks_stand_still(&self) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.last_stall(false).is_some())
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
            node.cpu_features = node.cpu_features.take().or_else(mpi_check_host::cpu::features);
            let is_new = crashes.len() < MOST_CRASHES && crashes.iter().all(|crash| crash.rank != rank.number);
            let caught = rank.tracer.as_ref().filter(|_| is_new).and_then(Tracer::crash);
            let caught = caught.filter(|caught| caught.signal != 0 || gives_up_in_mpi(&caught.frames));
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

    pub fn send_within(&mut self, delay: Duration) {
        self.lifecycle.send_within(Instant::now(), delay);
    }

    /// `None` while no thread can be started for it.
    pub fn sender(&mut self, config: &Config) -> Option<&ReportSender> {
        if self.sender.is_none() {
            let (key, route) = (self.facts.header.key.clone(), self.route.clone());
            let started = ReportSender::start(key, route, self.gathers, config, self.inbox.clone());
            self.sender = started.or_log("a report is not sent");
        }
        self.sender.as_ref()
    }

    /// Watching the ranks' progress begins with the first report, which the briefest steps never send.
    pub fn send(&mut self, config: &Config) {
        if !self.wanted {
            return;
        }
        self.deliver(config);
        if self.sampler.is_none() && !self.facts.header.is_batch() {
            let settings = SamplerSettings {
                node: self.facts.node.name.clone(),
                nodes: self.facts.header.launch.nodes.unwrap_or(1),
                hang_after: config.hang_after,
                slow_after: config.slow_after,
                allotment: self.allotment,
                age: Duration::from_micros(now().saturating_sub(self.facts.header.started)),
                unwinder: symbols::unwinder(),
            };
            let inbox = self.inbox.clone();
            self.sampler = Some(Sampler::start(settings, move |finding| match finding {
                Finding::Progress(progress) => inbox.post(Notice::Progress(progress)),
                Finding::Usage => inbox.post(Notice::Usage),
            }));
            self.note_living_ranks();
        }
    }

    fn deliver(&mut self, config: &Config) {
        self.lifecycle.count_send();
        self.facts.usage = self.sampler.as_ref().and_then(Sampler::usage);
        self.facts.usage.iter_mut().for_each(|usage| usage.cpus = self.allotment.cpus);
        let ranks = self.ranks.iter().map(Rank::draft).collect();
        let has_failed = !self.facts.header.is_batch() && self.ranks.iter().any(|rank| rank.status.is_failure());
        let evidence = self.hardware.evidence(self.facts.usage.as_ref(), has_failed, self.lifecycle.is_closed());
        let draft = Draft { report: self.facts.clone(), ranks, evidence, is_wanted: self.wanted };
        if self.sender(config).is_some() {
            self.send_output(config);
        }
        self.sender.iter().zip([draft]).for_each(|(sender, draft)| sender.report(draft));
    }

    /// Before the first report, it waits for that.
    pub fn send_output(&mut self, config: &Config) {
        if let Some(sender) = self.sender.as_ref().filter(|_| self.wanted && config.capture) {
            first_rank::describe(&mut self.ranks).into_iter().for_each(|output| sender.output(output));
        }
    }

    pub fn sample(&mut self, reason: Reason) {
        // `explain` reads the figures of usage from the store.
        if reason == Reason::Asked {
            self.lifecycle.send_at_once(Instant::now());
        }
        self.hardware.read_node(false);
        self.sampler.iter().for_each(|sampler| sampler.request(reason));
    }

    pub fn on_progress(&mut self, mut progress: Progress) {
        if matches!(progress, Progress::Stalled(_)) {
            self.hardware.read_node(false);
        }
        if let Progress::Sampled(sample) | Progress::Stalled(sample) = &mut progress {
            sample.has_outside_peers |= self.has_outside_peers;
        }
        self.sender.iter().zip([progress]).for_each(|(sender, progress)| sender.progress(progress));
    }

    /// What it gives closes once the report has been delivered.
    pub fn send_last(&mut self, config: &Config) -> Option<Receiver<()>> {
        self.facts.node.complete = self.ranks_have_ended();
        // Ranks that give up waiting move for a moment before they exit.
        let may_have_given_up = self.is_training() && self.ranks.iter().any(|rank| rank.status.is_failure());
        self.facts.sample = self.sampler.as_ref().and_then(|sampler| sampler.last_stall(may_have_given_up));
        self.facts.sample.iter_mut().for_each(|sample| sample.has_outside_peers |= self.has_outside_peers);
        // A script can fail in MPI_Init before it is seen to have loaded MPI at all.
        let has_printed_mpi_error = |rank: &Rank| {
            let output = String::from_utf8_lossy(&rank.tails[1]);
            // A launch that it has started may have got the verdict.
            rank.status.is_failure() && workload_in(&output).is_some() && !output.contains(&format!("{MARK} job "))
        };
        self.wanted |= self.ranks.iter().any(has_printed_mpi_error);
        // The briefest steps must not even look at the store.
        let Header { started, launch, .. } = &self.facts.header;
        let may_join_others = now().saturating_sub(*started) > SECOND / 10 && launch.nodes > Some(1);
        if (self.wanted || may_join_others) && (self.launcher.is_none() || !self.ranks.is_empty()) {
            self.deliver(config);
        }
        self.sampler = None;
        self.sender.take().map(ReportSender::flush)
    }
}
