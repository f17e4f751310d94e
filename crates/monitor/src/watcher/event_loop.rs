//! The watcher's loop: it waits for a message, a death or a time, and hands each to whom it concerns. It never sleeps.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{io, process};

use anyhow::Result;
use mpi_check_analysis::diagnose::is_alarming;
use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::inspect::command::rank_of;
use mpi_check_analysis::logs::Signatures;
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::tail_text;
use mpi_check_host::process::signalling::SignalWatch;
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::program::Kind;
use mpi_check_model::record::{Ending, Exit};
use mpi_check_protocol::channel::{Asker, Received, Receiver};
use mpi_check_protocol::{
    Answer, Event, INSIDE_VARIABLE, INSTRUCTIONS_VARIABLE, INTERACTIVE_STEP, Micros, Mode, Question, Stream,
    TAIL_BYTES, TaskStart, now, socket,
};
use rustix::event::{PollFd, PollFlags};

use super::assignment::Assignment;
use super::checks::Checks;
use super::deaths::{Death, Deaths};
use super::discovery::Discovery;
use super::inbox::{Inbox, Notice};
use super::leftovers::Leftovers;
use super::rank::{Rank, RankId};
use super::report::{OWN, Report, SOON};
use super::script;
use super::tree::Place;
use crate::instructions::Tasks;
use crate::session::{Input, job_socket, task_socket};

/// How long ranks may take to die after their launcher, and launchers to return after their ranks.
const SETTLE: Duration = Duration::from_secs(1);
/// Ranks that are killed together with their launcher may take a moment longer to die.
const LAST_DEATHS: Duration = Duration::from_millis(300);
/// Within the five seconds that the plugin grants. Whatever is not done by then dies with us.
const LAST_WORK: Duration = Duration::from_millis(4500);

struct Watcher<'a> {
    assignment: Assignment<'a>,
    inspector: Inspector<'a>,
    checks: Checks,
    discovery: Discovery,
    deaths: Deaths,
    reports: Vec<Report>,
    tasks: HashMap<u32, RankId>,
    notices: mpsc::Receiver<(usize, Notice)>,
    /// Where the supervisors of sruns inside our tasks call.
    listeners: Vec<UnixListener>,
    /// Loaded when a parallel rank first prints and then falls silent.
    signatures: OnceLock<Signatures>,
    has_tried_signal_watch: bool,
}

/// Serves the plugin, or the parent that `run` gives a rank, until the step is over.
pub fn watch(channel: &Receiver, config: &Config, config_file: Option<&Path>) -> Result<()> {
    let (start, asker) = loop {
        socket::poll(&mut [PollFd::new(&channel.0, PollFlags::IN)], None)?;
        match channel.receive()? {
            Some(Received::Question(Question::Task(start), asker)) => break (start, asker),
            Some(Received::Closed | Received::Event { event: Event::StepEnded, .. }) => return Ok(()),
            _ => {}
        }
    };
    let (inbox, notices) = Inbox::new()?;
    let deaths = Deaths::new(&channel.0, &inbox.bell)?;
    let assignment = Assignment::new(&start, config, config_file, inbox);
    let mut watcher = Watcher {
        inspector: Inspector::new(config),
        checks: Checks::default(),
        discovery: Discovery::new(&assignment),
        reports: vec![assignment.report()],
        tasks: HashMap::new(),
        listeners: Vec::new(),
        signatures: OnceLock::new(),
        has_tried_signal_watch: false,
        assignment,
        deaths,
        notices,
    };
    watcher.start_task(&start, asker);
    let mut receipt = watcher.run(channel)?;
    if watcher.assignment.kind() == Tasks::Script {
        // What the script left running is killed next, and those deaths belong in the record.
        drop(receipt);
        receipt = watcher.run(channel)?;
    }
    watcher.deaths.forget(&channel.0)?;
    watcher.finish(receipt)
}

impl Watcher<'_> {
    /// Until the plugin tells of an end. It may then wait for the receipt to be dropped.
    fn run(&mut self, channel: &Receiver) -> Result<Option<OwnedFd>> {
        loop {
            self.wait(None)?;
            if let ControlFlow::Break(receipt) = self.serve(channel)? {
                return Ok(receipt);
            }
            self.do_what_is_due();
        }
    }

    /// Goes on without the plugin, until `is_done` holds or `time` has passed.
    fn run_until(&mut self, time: Option<Duration>, is_done: impl Fn(&[Report]) -> bool) -> Result<()> {
        let deadline = time.map(|time| Instant::now() + time);
        while !is_done(&self.reports) && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.wait(deadline)?;
            self.do_what_is_due();
        }
        Ok(())
    }

    fn wait(&mut self, until: Option<Instant>) -> Result<()> {
        let of_reports = self.reports.iter().flat_map(|report| [report.send_due, report.check_due]);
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
    fn start_task(&mut self, start: &TaskStart, asker: Asker) {
        let mut answer =
            Answer { variables: BTreeMap::from([(INSTRUCTIONS_VARIABLE.to_owned(), None)]), ..Answer::default() };
        let (kind, config) = (self.assignment.kind(), self.assignment.config);
        if self.assignment.instructions.program.is_none() && matches!(kind, Tasks::Script | Tasks::Ranks) {
            self.listen(task_socket(start.pid));
        }
        if kind == Tasks::Script {
            self.listen(job_socket(&self.assignment.instructions.key.job));
        }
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
        let birth = mpi_check_host::process::birth_in(&start.stat).unwrap_or(0);
        if kind == Tasks::Daemons {
            self.discovery.follow(start.pid, birth, Place::Launcher(OWN), &mut self.deaths);
        }
        // Without word from its srun there is no launch to file a daemon's ranks under, and it is no rank itself.
        if kind == Tasks::Daemons || report.facts.setups[setup].program.kind == Kind::Daemon {
            return asker.answer(&answer);
        }
        let told =
            rank_of(&start.environment).filter(|_| kind == Tasks::RunRank && report.facts.header.launch.pmi.is_none());
        let number = told.map(|(rank, _)| rank).or_else(|| start.environment.get("SLURM_PROCID")?.parse().ok());
        let mut rank = Rank::new(
            number.unwrap_or(start.component_task),
            setup,
            start.pid,
            MemoryCgroup::listed_in(&start.cgroups),
        );
        rank.marks
            .extend(start.environment.get(INSIDE_VARIABLE).map(|mark| (INSIDE_VARIABLE.to_owned(), mark.clone())));
        rank.is_refused = is_refused;
        if config.capture || kind == Tasks::Script {
            rank.files.clone_from(&start.output_files);
        }
        let id = RankId { report: OWN, index: report.add_rank(rank, birth) };
        self.tasks.insert(start.task, id);
        if kind != Tasks::RunRank {
            self.discovery.follow(start.pid, birth, Place::Rank(id), &mut self.deaths);
        }
        (answer.capture, answer.tracer) = (config.capture && start.step != INTERACTIVE_STEP, Some(process::id()));
        match is_refused {
            // A refusal of which the session cannot hear would be neither explained nor passed on to the other nodes.
            true => report.sender(config).check_way(move |refuse| asker.answer(&Answer { refuse, ..answer })),
            false => asker.answer(&answer),
        }
    }

    fn listen(&mut self, socket: io::Result<SocketAddr>) {
        let listener = socket.and_then(|socket| UnixListener::bind_addr(&socket)).and_then(|listener| {
            listener.set_nonblocking(true)?;
            self.deaths.wake_for_callers(&listener, self.listeners.len()).map(|()| listener)
        });
        self.listeners.extend(listener.inspect_err(|error| log::debug!("sruns in here will keep no record: {error}")));
    }

    fn on_event(&mut self, event: &Event, bytes: Vec<u8>) {
        let (Event::Output { task, .. } | Event::Forked { task, .. } | Event::Exit { task, .. }) = event else {
            return;
        };
        let Some(&id) = self.tasks.get(task) else { return };
        match *event {
            Event::Output { stream, at, .. } => self.on_output(id, stream, at, bytes),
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
        let rank = &mut report.ranks[id.index];
        rank.tails[usize::from(stream == Stream::Stderr)] = tail;
        // A rank that printed an error and still runs may be stuck, and only the session can ask the other nodes.
        let still_runs = rank.ended.is_none() && self.deaths.handle(rank.pid).is_some_and(|handle| handle.is_alive());
        if rank.replaced.is_some() && report.ranks.iter().any(|worker| worker.status.is_failure()) {
            report.send_within(SOON);
        } else if report.wanted && still_runs {
            let signatures = self.signatures.get_or_init(|| Signatures::load_or_built_in(self.assignment.config));
            if signatures.scan_text("", &text).iter().any(is_alarming) {
                report.send_within(SOON);
            }
        }
        let Some((own, launches)) = self.reports.split_first_mut() else { return };
        let tail = &own.ranks[id.index].tails[usize::from(stream == Stream::Stderr)];
        for report in launches.iter_mut().filter(|report| !report.closed) {
            let Some(launcher) = &report.launcher else { continue };
            match report.ranks.first_mut().filter(|rank| rank.pid == launcher.pid) {
                Some(rank) => rank.tails[usize::from(stream == Stream::Stderr)].clone_from(tail),
                None => drop(launcher.session.inputs.send(Input::Output(stream, text.clone()))),
            }
        }
    }

    fn on_death(&mut self, &Death { pid, exit, at, was_signalled }: &Death) {
        let place = self.discovery.tree.remove(pid);
        // A launcher such as torchrun is followed as a rank as well.
        let index = place.map(|(Place::Launcher(report) | Place::Rank(RankId { report, .. }))| report);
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
            Some(Place::Launcher(index)) if is_launcher => self.on_an_end(index),
            _ => {}
        }
    }

    fn on_exit(&mut self, id: RankId, exit: Exit, at: Micros) {
        self.reports[id.report].on_exit(id.index, exit, at);
        self.on_an_end(id.report);
    }

    /// A rank or the launcher has ended.
    fn on_an_end(&mut self, index: usize) {
        let report = &mut self.reports[index];
        match (report.launcher_has_ended(), report.ranks_have_ended()) {
            _ if report.closed || !report.has_own_ending => {}
            (true, true) => self.close(index),
            (true, false) | (false, true) => report.check_within(SETTLE),
            (false, false) => {}
        }
    }

    fn on_notice(&mut self, index: usize, notice: Notice) {
        let report = &mut self.reports[index];
        match notice {
            Notice::Located(host, place) => report.on_located(host, place),
            Notice::Usage => report.send_due = Some(Instant::now()),
            Notice::Sample(reason) => report.sample(reason),
            Notice::Progress(progress) => report.on_progress(progress),
            Notice::Unreachable => report.is_unreachable = true,
            Notice::Over => {
                report.is_over = true;
                report.check_within(Duration::ZERO);
            }
        }
    }

    fn do_what_is_due(&mut self) {
        let now = Instant::now();
        let is_due = |due: Option<Instant>| due.is_some_and(|due| due <= now);
        if is_due(self.checks.next_due()) || is_due(self.reports[OWN].send_due) {
            self.checks.make_postponed(&self.assignment, &mut self.inspector, &mut self.reports[OWN]);
        }
        self.discovery.look_around(&self.assignment, &mut self.inspector, &mut self.deaths, &mut self.reports);
        for index in 0..self.reports.len() {
            if is_due(self.reports[index].check_due) {
                self.check_launch(index);
            }
            if is_due(self.reports[index].send_due) {
                if index == OWN && self.reports[OWN].wanted && self.assignment.kind() == Tasks::Ranks {
                    self.watch_signals();
                }
                self.reports[index].send(self.assignment.config);
            }
        }
    }

    /// Begins with the first report, which the briefest steps never send.
    fn watch_signals(&mut self) {
        if !std::mem::replace(&mut self.has_tried_signal_watch, true) {
            let watched = SignalWatch::new(&self.assignment.first_task.cgroups)
                .and_then(|watch| self.deaths.watch_signals(watch));
            watched.unwrap_or_else(|error| log::debug!("Slurm's signals are not watched: {error}"));
        }
    }

    fn leftovers(&mut self, index: usize) -> Leftovers<'_> {
        Leftovers { reports: &mut self.reports, index, tree: &self.discovery.tree, deaths: &self.deaths }
    }

    /// A process that holds the launcher's output open keeps it from returning, so this cannot wait for that.
    fn check_launch(&mut self, index: usize) {
        let report = &mut self.reports[index];
        report.check_due = None;
        let (is_over, age) = (report.is_over, Duration::from_micros(now().saturating_sub(report.facts.header.started)));
        if report.closed || report.launcher_has_ended() || (is_over && self.assignment.kind() == Tasks::RunRank) {
            return self.close(index);
        }
        let ends_them = is_over && self.assignment.mode.enforces();
        if report.ranks_have_ended() && report.has_own_ending && self.leftovers(index).list(ends_them) > 0 {
            self.reports[index].check_within((age / 20).clamp(SETTLE / 4, SETTLE * 2));
        }
    }

    /// Sends the last report, and ends the launcher's session.
    fn close(&mut self, index: usize) {
        if std::mem::replace(&mut self.reports[index].closed, true) {
            return;
        }
        self.checks.make_postponed(&self.assignment, &mut self.inspector, &mut self.reports[OWN]);
        if self.reports[index].has_own_ending && !self.reports[index].ranks.is_empty() {
            // Under `run` there is no Slurm to end a rank that has lost its launcher.
            let (enforces, is_run) = (self.assignment.mode.enforces(), self.assignment.kind() == Tasks::RunRank);
            self.leftovers(index).settle(enforces, enforces || is_run);
        }
        let report = &mut self.reports[index];
        report.send_last(self.assignment.config);
        if let Some(launcher) = &report.launcher {
            let (exit, at) = launcher.end.unzip();
            launcher
                .session
                .end(Ending { at: at.unwrap_or_else(now), exit, ..Ending::default() }, Instant::now() + LAST_WORK);
        }
    }

    fn finish(mut self, mut receipt: Option<OwnedFd>) -> Result<()> {
        if self.assignment.kind() == Tasks::RunRank {
            // Without a receipt the rank's parent was killed, which is how launchers end a launch, and the rank dies too.
            self.run_until(Some(SETTLE), |reports| reports[OWN].ranks_have_ended())?;
            // Nothing else would end what the rank has left, so we stay until the launch is over.
            if receipt.is_some() && !self.reports[OWN].closed && self.leftovers(OWN).list(false) > 0 {
                receipt = None;
                let is_needless =
                    |own: &Report| own.closed || own.is_unreachable || own.facts.node.leftovers.is_empty();
                self.run_until(None, |reports| is_needless(&reports[OWN]))?;
            }
        }
        let deadline = Instant::now() + LAST_WORK;
        let is_batch = self.reports[OWN].facts.header.is_batch();
        if is_batch {
            script::prepare(&mut self.reports[OWN], &self.assignment, self.discovery.has_launched);
        }
        self.reports[OWN].closed |= self.assignment.first_task.step == INTERACTIVE_STEP;
        self.run_until(Some(LAST_DEATHS), |reports| reports.iter().all(Report::ranks_have_ended))?;
        (0..self.reports.len()).for_each(|index| self.close(index));
        let launches = self.assignment.host.end_all(deadline);
        for flushed in self.reports.iter().flat_map(|report| &report.flushed) {
            let _ = flushed.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
        if is_batch {
            script::conclude(&self.reports[OWN], &self.assignment, launches, deadline)?;
        }
        drop(receipt);
        Ok(())
    }
}
