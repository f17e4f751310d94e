//! The watcher's loop: it waits for a message, a death or a time, and hands each to whom it concerns. It never sleeps.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, process};

use anyhow::Result;
use mpi_check_analysis::diagnose::is_alarming;
use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::logs::Signatures;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::tail_text;
use mpi_check_model::logged::Logged;
use mpi_check_model::program::Kind;
use mpi_check_model::record::{Ending, Exit};
use mpi_check_protocol::channel::{Asker, Received, Receiver};
use mpi_check_protocol::{
    Answer, Event, INSIDE_VARIABLE, INSTRUCTIONS_VARIABLE, INTERACTIVE_STEP, Micros, Mode, Question, Stream,
    TAIL_BYTES, TaskStart, now,
};

use super::assignment::{Assignment, birth_of, cgroups_sent_by};
use super::checks::Checks;
use super::deaths::{Death, Deaths};
use super::discovery::Discovery;
use super::inbox::Notice;
use super::leftovers::Leftovers;
use super::lifecycle::{self, Action, EndedBy, SOON};
use super::rank::{Rank, RankId};
use super::report::Report;
use super::reports::{OWN, Reports};
use super::tree::Place;
use crate::session::{Concluded, Input};

/// Ranks that are killed together with their launcher may take a moment longer to die.
const LAST_DEATHS: Duration = Duration::from_millis(300);
/// Within the five seconds that the plugin grants. Whatever is not done by then dies with us.
const LAST_WORK: Duration = Duration::from_millis(4500);

pub struct Watcher<'a> {
    pub assignment: Assignment<'a>,
    pub discovery: Discovery,
    pub deaths: Deaths,
    pub reports: Reports,
    kind: &'static dyn TaskKind,
    inspector: Inspector<'a>,
    checks: Checks,
    tasks: HashMap<u32, RankId>,
    notices: mpsc::Receiver<(usize, Notice)>,
    /// Where the supervisors of sruns inside our tasks call.
    listeners: Vec<UnixListener>,
    /// Loaded when a parallel rank first prints and then falls silent.
    signatures: OnceLock<Signatures>,
}

/// What a watcher does differently for each kind of task.
pub trait TaskKind {
    /// Completes the report of the step, before any task has started.
    fn describe(&self, assignment: &Assignment, report: &mut Report);

    /// Opens the sockets at which the sruns below this task find us, whatever the mode.
    fn listen(&self, _watcher: &mut Watcher, _start: &TaskStart) {}

    /// Begins to follow a task. Whether it is taken for a rank, as which `rank` describes it.
    fn follow(&self, watcher: &mut Watcher, start: &TaskStart, rank: Rank) -> bool;

    /// Before each report of the step but the last.
    fn before_send(&self, _watcher: &mut Watcher) {}

    /// The plugin has announced an end, and waits until `receipt` is dropped.
    fn finish(&self, watcher: &mut Watcher, channel: &Receiver, _receipt: Option<OwnedFd>) -> Result<()> {
        watcher.deaths.forget(&channel.0)?;
        watcher.close_all(Watcher::last_deadline())?;
        // Slurm would wait for our exit before it frees the step's CPUs, and the next srun would find them busy.
        Ok(rustix::net::shutdown(&channel.0, rustix::net::Shutdown::Both)?)
    }
}

impl<'a> Watcher<'a> {
    pub fn new(
        assignment: Assignment<'a>,
        kind: &'static dyn TaskKind,
        deaths: Deaths,
        notices: mpsc::Receiver<(usize, Notice)>,
    ) -> Watcher<'a> {
        let mut report = assignment.report();
        kind.describe(&assignment, &mut report);
        let mut watcher = Watcher {
            inspector: Inspector::new(assignment.config),
            checks: Checks::default(),
            discovery: Discovery::new(&assignment),
            reports: Reports::default(),
            kind,
            tasks: HashMap::new(),
            listeners: Vec::new(),
            signatures: OnceLock::new(),
            assignment,
            deaths,
            notices,
        };
        watcher.reports.add(report);
        watcher
    }

    /// Until the plugin announces an end. It may then wait for the receipt to be dropped.
    pub fn run(&mut self, channel: &Receiver) -> Result<Option<OwnedFd>> {
        loop {
            self.wait(None)?;
            if let ControlFlow::Break(receipt) = self.serve(channel)? {
                return Ok(receipt);
            }
            self.do_what_is_due();
        }
    }

    /// Goes on without the plugin, until `is_done` holds or `time` has passed.
    pub fn run_until(&mut self, time: Option<Duration>, is_done: impl Fn(&Reports) -> bool) -> Result<()> {
        let deadline = time.map(|time| Instant::now() + time);
        while !is_done(&self.reports) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.wait(deadline)?;
            self.do_what_is_due();
        }
        Ok(())
    }

    fn wait(&mut self, until: Option<Instant>) -> Result<()> {
        let of_reports = self.reports.iter().map(Report::next_due);
        let next = of_reports.chain([self.checks.next_due(), self.discovery.tree.next_due(), until]).flatten().min();
        let (deaths, callers) = self.deaths.wait(next)?;
        deaths.iter().for_each(|death| self.on_death(death));
        for supervisor in
            callers.into_iter().flat_map(|index| self.listeners[index].incoming().map_while(io::Result::ok))
        {
            self.assignment.host.serve(supervisor).or_log("a caller is turned away");
        }
        while let Ok((index, notice)) = self.notices.try_recv() {
            self.on_notice(index, notice);
        }
        Ok(())
    }

    /// Deals with all of the plugin's waiting messages.
    fn serve(&mut self, channel: &Receiver) -> Result<ControlFlow<Option<OwnedFd>>> {
        while let Some(received) = channel.receive()? {
            match received {
                Received::Question(Question::Task(start), asker) => self.start_task(&start, asker),
                Received::Event { event: Event::TasksEnded | Event::StepEnded, receipt, .. } => {
                    return Ok(ControlFlow::Break(receipt));
                }
                Received::Event { event, bytes, .. } => self.on_event(&event, bytes),
                Received::Closed => return Ok(ControlFlow::Break(None)),
                Received::Question(..) | Received::Unintelligible => {}
            }
            // A death must get its time now, not after a long queue of messages.
            self.wait(Some(Instant::now()))?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Answers a task before its program starts, and follows it from then on.
    pub fn start_task(&mut self, start: &TaskStart, asker: Asker) {
        let mut answer =
            Answer { variables: BTreeMap::from([(INSTRUCTIONS_VARIABLE.to_owned(), None)]), ..Answer::default() };
        let config = self.assignment.config;
        self.kind.listen(self, start);
        if self.assignment.mode == Mode::Off {
            log::debug!("the mode of step {} is off", self.assignment.instructions.key.step);
            return asker.answer(&answer);
        }
        let report = &mut self.reports[OWN];
        let (setup, is_refused) = self.checks.check_task(start, &self.assignment, &mut self.inspector, report);
        let mut environment = start.environment.clone();
        for change in &report.facts.setups[setup].injected {
            change.apply(&mut environment);
            answer.variables.insert(change.variable.clone(), environment.get(&change.variable).cloned());
        }
        let number = start.environment.get("SLURM_PROCID").and_then(|number| number.parse().ok());
        let cgroup = MemoryCgroup::of(start.pid).or_else(|| MemoryCgroup::listed_in(&cgroups_sent_by(start)?));
        let mut rank =
            Rank { is_refused, ..Rank::new(number.unwrap_or(start.component_task), setup, start.pid, cgroup) };
        rank.marks
            .extend(start.environment.get(INSIDE_VARIABLE).map(|mark| (INSIDE_VARIABLE.to_owned(), mark.clone())));
        if config.capture {
            rank.files.clone_from(&start.output_files);
        }
        if !self.kind.follow(self, start, rank) {
            return asker.answer(&answer);
        }
        (answer.capture, answer.tracer) = (config.capture && start.step != INTERACTIVE_STEP, Some(process::id()));
        // A refusal of which the session cannot hear would be neither explained nor passed on to the other nodes.
        match is_refused.then(|| self.reports[OWN].sender(config)).flatten() {
            Some(sender) => sender.check_reach(move |refuse| asker.answer(&Answer { refuse, ..answer })),
            None => asker.answer(&answer),
        }
    }

    /// `None` for a launcher's daemon. Without word from its srun there is no launch to file its ranks under.
    pub fn add_task(&mut self, start: &TaskStart, rank: Rank) -> Option<RankId> {
        let report = &mut self.reports[OWN];
        (report.facts.setups[rank.setup].program.kind != Kind::Daemon).then_some(())?;
        let id = RankId { report: OWN, index: report.add_rank(rank, birth_of(start)) };
        self.tasks.insert(start.task, id);
        Some(id)
    }

    /// Whether it is one.
    pub fn follow_as_rank(&mut self, start: &TaskStart, rank: Rank) -> bool {
        let Some(id) = self.add_task(start, rank) else { return false };
        self.discovery.follow(start.pid, birth_of(start), Place::Rank(id), &mut self.deaths);
        true
    }

    pub fn listen(&mut self, socket: io::Result<SocketAddr>) {
        let listener = socket.and_then(|socket| UnixListener::bind_addr(&socket)).and_then(|listener| {
            listener.set_nonblocking(true)?;
            self.deaths.wake_for_callers(&listener, self.listeners.len()).map(|()| listener)
        });
        self.listeners.extend(listener.inspect_err(|error| log::debug!("sruns in here will keep no record: {error}")));
    }

    fn on_event(&mut self, event: &Event, bytes: Vec<u8>) {
        let (Event::Output { task, .. }
        | Event::Printing { task, .. }
        | Event::Forked { task, .. }
        | Event::Exit { task, .. }) = event
        else {
            return;
        };
        let Some(&id) = self.tasks.get(task) else { return };
        match *event {
            Event::Output { stream, at, .. } => self.on_output(id, stream, at, bytes),
            Event::Printing { stream, .. } => self.take_tail(id, stream, now(), bytes),
            Event::Forked { pid, .. } => {
                self.reports[OWN].ranks[id.index].pid = pid;
                let birth = mpi_check_host::process::stat(pid).map_or(0, |stat| stat.starttime);
                self.discovery.follow(pid, birth, Place::Rank(id), &mut self.deaths);
            }
            Event::Exit { wait_status, at, .. } => self.on_exit(id, Exit::from_wait_status(wait_status), at),
            _ => {}
        }
    }

    fn on_output(&mut self, id: RankId, stream: Stream, at: Option<Micros>, tail: Vec<u8>) {
        let (text, report) = (tail_text(&tail, TAIL_BYTES), &mut self.reports[OWN]);
        if stream == Stream::Slurm {
            return report.on_slurm_messages(&text, at.unwrap_or_else(now));
        }
        self.take_tail(id, stream, at.unwrap_or_else(now), tail);
        let report = &mut self.reports[OWN];
        let rank = &report.ranks[id.index];
        // A rank that printed an error and still runs may be stuck, and only the session can ask the other nodes.
        let still_runs = rank.ended.is_none() && self.deaths.handle(rank.pid).is_some_and(|it| it.ending().is_none());
        if rank.replaced.is_some() && report.ranks.iter().any(|worker| worker.status.is_failure()) {
            report.send_within(SOON);
        } else if report.wanted && still_runs {
            let signatures = self.signatures.get_or_init(|| Signatures::load_or_built_in(self.assignment.config));
            if signatures.scan_text("", &text).iter().any(is_alarming) {
                report.facts.node.first_alarm.get_or_insert_with(now);
                report.send_within(SOON);
            }
        }
    }

    /// It is also the output of the launches that the task has started.
    fn take_tail(&mut self, id: RankId, stream: Stream, at: Micros, tail: Vec<u8>) {
        let (index, config) = (usize::from(stream == Stream::Stderr), self.assignment.config);
        let keep = |report: &mut Report, rank: usize| {
            let rank = &mut report.ranks[rank];
            (rank.tails[index], rank.unsent_tails[index]) = (tail.clone(), Some(at));
            if rank.task == 0 {
                report.send_output(config);
            }
        };
        keep(&mut self.reports[OWN], id.index);
        for report in self.reports.open_launches() {
            let Some(launcher) = &report.launcher else { continue };
            match report.ranks.first().is_some_and(|rank| rank.pid == launcher.pid) {
                true => keep(report, 0),
                false => drop(launcher.session.inputs.send(Input::Output(stream, tail_text(&tail, TAIL_BYTES)))),
            }
        }
    }

    fn on_death(&mut self, &Death { pid, exit, at, lag, was_signalled }: &Death) {
        self.discovery.commands.iter_mut().for_each(|commands| commands.on_death(pid, exit, at));
        let place = self.discovery.tree.remove(pid);
        // A launcher such as torchrun is followed as a rank as well.
        let index = place.and_then(Place::report);
        let launcher = index.and_then(|index| self.reports[index].launcher.as_mut());
        let is_launcher = launcher.filter(|launcher| launcher.pid == pid).map(|it| it.end = Some((exit, at))).is_some();
        match place {
            Some(Place::Rank(id)) => {
                let report = &mut self.reports[id.report];
                let is_rank =
                    [Some(report.ranks[id.index].pid), report.ranks[id.index].process_id()].contains(&Some(pid));
                if is_rank && id.report == OWN && report.ranks.iter().all(|rank| rank.ended.is_none()) {
                    report.facts.node.signalled_first = was_signalled;
                }
                let rank = &mut report.ranks[id.index];
                if rank.pid == pid {
                    if rank.ended.is_none() {
                        report.facts.node.end_lag = report.facts.node.end_lag.max(lag);
                    }
                    rank.ended.get_or_insert(at);
                    // For a task, slurmstepd tells the exit where the kernel does not.
                    if exit != Exit::Unknown || self.tasks.values().all(|&task| task != id) {
                        self.on_exit(id, exit, at);
                    }
                } else if rank.process_id() == Some(pid) {
                    report.on_inner_exit(id.index, exit, at);
                    // Its script may start another program at once.
                    self.discovery.tree.hurry();
                }
            }
            Some(Place::Launcher(index)) if is_launcher => self.decide(index, lifecycle::Event::ProcessEnded),
            _ => {}
        }
    }

    fn on_exit(&mut self, id: RankId, exit: Exit, at: Micros) {
        self.reports[id.report].on_exit(id.index, exit, at);
        self.decide(id.report, lifecycle::Event::ProcessEnded);
    }

    fn on_notice(&mut self, index: usize, notice: Notice) {
        let Some(report) = self.reports.get_mut(index) else { return };
        match notice {
            Notice::Located(host, place) => report.on_located(host, place),
            Notice::Usage | Notice::Hardware => report.lifecycle.send_at_once(Instant::now()),
            Notice::Probe(file) => report.on_probe(file),
            Notice::Sample(reason) => report.sample(reason),
            Notice::Progress(progress) => report.on_progress(progress),
            Notice::Reachable(is_reachable) => report.is_unreachable = !is_reachable,
            Notice::RanksEnded => self.decide(index, lifecycle::Event::AllRanksEnded),
            Notice::Over => self.decide(index, lifecycle::Event::LaunchOver),
        }
    }

    fn do_what_is_due(&mut self) {
        // First, so that a check knows which programs have started, however late we are.
        self.discovery.scan(&self.assignment, &mut self.inspector, &mut self.deaths, &mut self.reports);
        if self.checks.next_due().is_some_and(|due| due <= Instant::now()) {
            self.make_postponed_checks();
        }
        self.decide_for_all(lifecycle::Event::Tick);
        self.reports.drop_closed().into_iter().for_each(|index| self.discovery.tree.forget_launch(index));
    }

    fn make_postponed_checks(&mut self) {
        self.checks.make_postponed(&self.assignment, &mut self.inspector, &mut self.reports[OWN]);
    }

    fn decide_for_all(&mut self, event: lifecycle::Event) {
        self.reports.indices().into_iter().for_each(|index| self.decide(index, event));
    }

    fn decide(&mut self, index: usize, event: lifecycle::Event) {
        for action in self.reports[index].decide(event) {
            match action {
                Action::Send => self.send(index),
                Action::CheckLeftovers { may_end } => {
                    let grace = self.assignment.config.grace.filter(|_| may_end);
                    if self.leftovers(index).check(grace) {
                        self.decide(index, lifecycle::Event::LeftoversRemain);
                    }
                }
                Action::Close => self.close(index),
            }
        }
    }

    pub fn leftovers(&mut self, index: usize) -> Leftovers<'_> {
        Leftovers { reports: &mut self.reports, index, tree: &self.discovery.tree, deaths: &self.deaths }
    }

    fn send(&mut self, index: usize) {
        if index == OWN {
            self.make_postponed_checks();
            self.kind.before_send(self);
        }
        self.reports[index].send(self.assignment.config);
    }

    /// Sends the last report, and ends the launcher's session.
    fn close(&mut self, index: usize) {
        self.make_postponed_checks();
        if self.reports[index].lifecycle.ended_by != EndedBy::Slurm && !self.reports[index].ranks.is_empty() {
            self.leftovers(index).settle();
        }
        if let Some(delivered) = self.reports[index].send_last(self.assignment.config) {
            self.reports.expect_delivery(delivered);
        }
        if let Some(launcher) = &self.reports[index].launcher {
            let (exit, at) = launcher.end.unzip();
            let ending = Ending { at: at.unwrap_or_else(now), exit, ..Ending::default() };
            launcher.session.end(ending, Watcher::last_deadline());
        }
    }

    pub fn last_deadline() -> Instant {
        Instant::now() + LAST_WORK
    }

    /// Delivers all last reports and waits for the verdicts. Says how the launches of our tasks went.
    pub fn close_all(&mut self, deadline: Instant) -> Result<Concluded> {
        self.run_until(Some(LAST_DEATHS), |reports| reports.iter().all(Report::ranks_have_ended))?;
        self.decide_for_all(lifecycle::Event::StepEnded);
        let launches = self.assignment.host.end_all(deadline);
        self.reports.wait_for_deliveries(deadline);
        Ok(launches)
    }
}
