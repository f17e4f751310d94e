//! Takes a node's reports to the session and the store, on a thread of its own.
//!
//! A report is in the store before the session hears of it, so the record survives the session. In a large step the
//! session stores it for the node, and the node writes only where it gets no confirmation. A stall is stored unless
//! it is confirmed on a connection that is still open.

use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use mpi_check_model::config::Config;
use mpi_check_model::record::{NodeReport, StepKey};
use mpi_check_model::sample::Sample;
use mpi_check_protocol::socket;
use rustix::event::{PollFd, PollFlags};

use super::draft::Draft;
use super::inbox::{Notice, Poster};
use super::link::{Attempt, Link, Route};
use crate::channel::{FromSession, Measurement, RankOutput, ToSession};
use crate::mailbox::Mailbox;
use crate::sampler::Progress;
use crate::store_thread::{Pending, StoreThread};
use crate::symbols::NodeSymbols;

/// For each of connecting, sending and the confirmation. A node that gives up must still have time to write.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// How long the store may keep a report from the session, and a closed port the step from ending.
const SHORT_WAIT: Duration = Duration::from_millis(300);
const LAST_WRITE_WAIT: Duration = Duration::from_secs(7);
/// Thousands of nodes stall at once, and the session must get the time to read them all.
const STALL_CONFIRMATION: Duration = Duration::from_secs(5);
/// A report measures the clock anew if it was last measured this long ago.
const CLOCK_AGE: Duration = Duration::from_secs(10);

enum Task {
    Report(Box<Draft>),
    Progress(Progress),
    Output(RankOutput),
    CheckReach(Box<dyn FnOnce(bool) + Send>),
    /// The last.
    Flush(Sender<()>),
}

pub struct ReportSender(Mailbox<Task>);

impl ReportSender {
    pub fn start(key: StepKey, route: Route, gathers: bool, config: &Config, inbox: Poster) -> io::Result<Self> {
        let (mailbox, tasks) = Mailbox::new()?;
        let (own, for_link) = (mailbox.clone(), mailbox.clone());
        let transport = Transport {
            link: Link::new(key.clone(), route, config, move || for_link.ring()),
            key,
            store: StoreThread::new(config),
            inbox,
            gathers,
            version: 0,
            last: None,
            output: None,
            clock: None,
            stall: None,
            is_stall_stored: false,
            slow_write: None,
            symbols: NodeSymbols::default(),
        };
        thread::Builder::new().name("transport".into()).spawn(move || transport.run(&own, &tasks))?;
        Ok(ReportSender(mailbox))
    }

    fn queue(&self, task: Task) {
        // The thread is gone only after a panic, and then the step goes unrecorded.
        if let Err(SendError(Task::CheckReach(then))) = self.0.post(task) {
            then(false);
        }
    }

    pub fn report(&self, draft: Draft) {
        self.queue(Task::Report(Box::new(draft)));
    }

    pub fn progress(&self, progress: Progress) {
        self.queue(Task::Progress(progress));
    }

    pub fn output(&self, output: RankOutput) {
        self.queue(Task::Output(output));
    }

    /// Calls `then` with whether a report would reach the session, on the channel or through the store.
    pub fn check_reach(&self, then: impl FnOnce(bool) + Send + 'static) {
        self.queue(Task::CheckReach(Box::new(then)));
    }

    /// Ends the thread. What it gives closes once all that was queued has been delivered.
    pub fn flush(self) -> Receiver<()> {
        let (done, flushed) = mpsc::channel();
        self.queue(Task::Flush(done));
        flushed
    }
}

/// The node stands still.
struct Stall {
    sample: Sample,
    /// When it is stored. `None` once the session has confirmed it.
    store_due: Option<Instant>,
}

struct Transport {
    key: StepKey,
    store: StoreThread,
    link: Link,
    inbox: Poster,
    gathers: bool,
    version: u32,
    last: Option<NodeReport>,
    /// Until there is a connection.
    output: Option<RankOutput>,
    /// It outlasts the connection on which it was measured.
    clock: Option<Measurement>,
    stall: Option<Stall>,
    is_stall_stored: bool,
    slow_write: Option<Pending<()>>,
    symbols: NodeSymbols,
}

impl Transport {
    fn run(mut self, mailbox: &Mailbox<Task>, tasks: &Receiver<Task>) {
        loop {
            mailbox.silence();
            for task in tasks.try_iter() {
                match task {
                    Task::Report(draft) if draft.is_wanted || self.has_record() => self.deliver(draft.complete()),
                    Task::Report(_) => {}
                    Task::Progress(progress) => self.send_progress(progress),
                    Task::Output(output) => self.send_output(output),
                    Task::CheckReach(then) => then(self.can_reach_session()),
                    Task::Flush(_done) => {
                        self.slow_write.iter().for_each(|write| drop(write.wait(Instant::now() + LAST_WRITE_WAIT)));
                        return;
                    }
                }
            }
            if !self.link.is_unused() {
                self.connect(Duration::ZERO);
            }
            self.receive(Duration::ZERO, |_| false);
            if self.must_store_stall() != self.is_stall_stored {
                self.write_last();
            }
            self.wait(mailbox);
        }
    }

    fn wait(&self, mailbox: &Mailbox<Task>) {
        let store_due = self.stall.as_ref().and_then(|stall| stall.store_due).filter(|_| !self.is_stall_stored);
        let due = store_due.into_iter().chain(self.link.next_attempt()).min();
        let mut watched = vec![PollFd::new(&*mailbox.bell, PollFlags::IN)];
        watched.extend(self.link.connection().map(|connection| PollFd::new(connection, PollFlags::IN)));
        // It fails only where the kernel is out of memory, and is then tried again.
        let _ = socket::poll(&mut watched, due.map(|due| due.saturating_duration_since(Instant::now())));
    }

    fn has_record(&mut self) -> bool {
        let key = self.key.clone();
        self.store.ask(move |store| Ok(store.has_parts(&key)?)).wait(Instant::now() + TIMEOUT).unwrap_or(false)
    }

    fn can_reach_session(&mut self) -> bool {
        self.connect(if self.link.is_unused() { TIMEOUT } else { Duration::ZERO });
        self.link.connection().is_some()
            || self.store.ask(|store| Ok(store.try_writing()?)).wait(Instant::now() + TIMEOUT).is_ok()
    }

    /// A new connection gets all that the session may have missed.
    fn connect(&mut self, wait: Duration) {
        let Some(attempt) = self.link.advance(wait) else { return };
        self.inbox.post(Notice::Reachable(matches!(attempt, Attempt::Connected)));
        if let Attempt::Connected = attempt {
            self.take_clock();
            self.output.take().into_iter().for_each(|output| self.send_output(output));
            self.send_last(false);
            self.stall.take().into_iter().for_each(|stall| self.send_stall(stall.sample));
        }
    }

    fn take_clock(&mut self) {
        let measured = self.link.connection().and_then(|connection| connection.clock);
        self.clock = measured.or(self.clock);
        if let Some((report, clock)) = self.last.as_mut().zip(self.clock) {
            report.node.clock_offset = Some(clock.at(Instant::now()));
        }
    }

    /// Handles the session's messages until one is awaited, or the time is up. Whether it came.
    fn receive(&mut self, wait: Duration, is_awaited: impl Fn(&FromSession) -> bool) -> bool {
        let deadline = Instant::now() + wait;
        while let Some(message) = self.link.with(|connection| connection.receive(deadline)).flatten() {
            match message {
                FromSession::Sample(reason) => self.inbox.post(Notice::Sample(reason)),
                FromSession::Usage => self.inbox.post(Notice::Usage),
                FromSession::Probe(ref file) => self.inbox.post(Notice::Probe(file.clone())),
                FromSession::RanksEnded => self.inbox.post(Notice::RanksEnded),
                FromSession::Over => self.inbox.post(Notice::Over),
                FromSession::Pong { .. } if self.link.connection().is_some_and(|open| open.has_answered()) => {
                    self.stall.iter_mut().for_each(|stall| stall.store_due = None);
                }
                FromSession::Pong { .. }
                | FromSession::Stored
                | FromSession::Sampling
                | FromSession::Samples(_)
                | FromSession::UsageStored
                | FromSession::Followed { .. } => {}
            }
            if is_awaited(&message) {
                return true;
            }
        }
        false
    }

    fn send(&mut self, message: &ToSession) -> bool {
        self.link.with(|connection| connection.send(message, TIMEOUT)).is_some()
    }

    fn send_output(&mut self, output: RankOutput) {
        self.output = (!self.send(&ToSession::Output(output.clone()))).then_some(output);
    }

    fn send_last(&mut self, gather: bool) -> bool {
        self.last.clone().is_some_and(|report| self.send(&ToSession::Report { report: report.into(), gather }))
    }

    fn ping(&mut self) {
        self.link.with(|connection| connection.ping(TIMEOUT));
    }

    fn deliver(&mut self, mut report: NodeReport) {
        self.symbols.complete_report(&mut report);
        if self.link.is_unused() {
            self.connect(if self.gathers { TIMEOUT } else { SHORT_WAIT });
        } else if self.clock.is_some_and(|clock| clock.taken.elapsed() > CLOCK_AGE) {
            self.ping();
            self.receive(SHORT_WAIT / 3, |message| matches!(message, FromSession::Pong { .. }));
        }
        self.last = Some(report);
        self.take_clock();
        let is_stored = |message: &FromSession| matches!(message, FromSession::Stored);
        if !(self.gathers && self.send_last(true) && self.receive(TIMEOUT, is_stored)) {
            self.write_last();
            self.send_last(false);
        }
    }

    fn must_store_stall(&self) -> bool {
        let is_overdue = |stall: &Stall| stall.store_due.is_some_and(|due| due <= Instant::now());
        let is_unheard = |stall| self.link.connection().is_none() || is_overdue(stall);
        self.stall.as_ref().is_some_and(|stall| self.is_stall_stored || is_unheard(stall))
    }

    fn write_last(&mut self) {
        self.is_stall_stored = self.must_store_stall();
        let Some(mut report) = self.last.clone() else { return };
        let stall = self.stall.as_ref().filter(|_| self.is_stall_stored);
        report.sample = report.sample.or_else(|| stall.map(|stall| stall.sample.clone()));
        // A report in a file of its own hides any gathered one, so there is no way back.
        self.gathers = false;
        self.version += 1;
        let version = self.version;
        // The session warns the user of a store that cannot be written.
        let write = self.store.ask(move |store| Ok(store.write_report(report, version)?));
        let wait = if self.slow_write.is_some() { Duration::ZERO } else { SHORT_WAIT };
        self.slow_write = (!write.ends_within(wait)).then_some(write);
    }

    fn send_progress(&mut self, mut progress: Progress) {
        if let Progress::Sampled(sample) | Progress::Stalled(sample) = &mut progress {
            NodeSymbols::complete_sample(sample);
        }
        if !matches!(progress, Progress::Sampled(_)) && mem::take(&mut self.stall).is_some() && self.is_stall_stored {
            self.write_last();
        }
        match progress {
            Progress::Stalled(sample) => self.send_stall(sample),
            progress => _ = self.send(&ToSession::Progress(progress)),
        }
    }

    fn send_stall(&mut self, sample: Sample) {
        self.send(&ToSession::Progress(Progress::Stalled(sample.clone())));
        self.ping();
        self.stall = Some(Stall { sample, store_due: Some(Instant::now() + STALL_CONFIRMATION) });
    }
}
