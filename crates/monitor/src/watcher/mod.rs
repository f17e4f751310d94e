//! The watcher: one per step and node, as the user. It checks and prepares the node's tasks, sees its ranks live
//! and die, and writes the node's part of the record.

mod assignment;
mod batch;
mod courier;
mod deaths;
mod exits;
mod launchers;
mod leftovers;
mod loaded;
mod output;
mod plan;
mod report;
mod scribe;
mod stacks;
mod start;
mod tree;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use mpi_check_analysis::inspect::Inspector;
use mpi_check_host::process::Pid;
use mpi_check_host::unwind::Unwinder;
use mpi_check_model::config::Config;
use mpi_check_model::record::Exit;
use mpi_check_protocol::channel::{Received, Receiver};
use mpi_check_protocol::{Event, Question};

use crate::ticket::Tasks;
use assignment::Assignment;
use deaths::Deaths;
use report::{RankId, Report};
use scribe::Scribe;
use tree::Tree;

/// The step's own report, where its tasks are the ranks. Each `mpirun` that a task starts adds another.
const OWN: usize = 0;

/// How long the last writing may take. Whatever is not done by then dies with us.
const LAST_DEADLINE: Duration = Duration::from_secs(7);

struct Watcher<'a> {
    config: &'a Config,
    inspector: Inspector<'a>,
    /// Known from the first task on.
    assignment: Assignment,
    tasks: HashMap<u32, RankId>,
    plans: Vec<plan::Plan>,
    postponed: Vec<plan::Postponed>,
    reports: Vec<Report>,
    sightings: loaded::Sightings,
    alarms: output::Alarms,
    tree: Tree,
    deaths: Deaths,
    scribe: Scribe,
    unwinder: Unwinder,
}

/// Serves the plugin, or the parent that `run` gives a rank, until the step is over.
pub fn watch(channel: &Receiver, config: &Config) -> anyhow::Result<()> {
    let mut watcher = Watcher {
        config,
        inspector: Inspector::new(config),
        assignment: Assignment::default(),
        tasks: HashMap::new(),
        plans: Vec::new(),
        postponed: Vec::new(),
        reports: Vec::new(),
        sightings: loaded::Sightings::default(),
        alarms: output::Alarms::default(),
        tree: Tree::default(),
        deaths: Deaths::new(&channel.0)?,
        scribe: Scribe::new(config),
        unwinder: crate::symbols::unwinder(),
    };
    let receipt = watcher.run(channel)?;
    watcher.finish(channel, receipt)
}

impl Watcher<'_> {
    /// Until the plugin tells of an end. It may then wait for the receipt to be dropped.
    fn run(&mut self, channel: &Receiver) -> anyhow::Result<Option<OwnedFd>> {
        loop {
            self.wait(None)?;
            if let ControlFlow::Break(receipt) = self.serve(channel)? {
                return Ok(receipt);
            }
            self.attend();
        }
    }

    fn wait(&mut self, until: Option<Instant>) -> anyhow::Result<()> {
        let others = [self.next_check(), self.tree.next_due(), until];
        let next = self.reports.iter().map(Report::next_due).chain(others).flatten().min();
        for death in self.deaths.wait(next)? {
            self.on_death(&death);
        }
        Ok(())
    }

    /// Deals with all waiting messages.
    fn serve(&mut self, channel: &Receiver) -> anyhow::Result<ControlFlow<Option<OwnedFd>>> {
        while let Some(received) = channel.receive()? {
            match received {
                Received::Question(Question::Task(start), asker) => asker.answer(&self.start_task(&start)),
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

    fn on_event(&mut self, event: &Event, bytes: Vec<u8>) {
        match *event {
            Event::Output { task, stream, at } => self.on_output(task, stream, at, bytes),
            Event::Forked { task, pid } => self.on_fork(task, pid),
            Event::Exit { task, wait_status, at } => {
                if let Some(&id) = self.tasks.get(&task) {
                    self.on_rank_exit(id, Exit::from_wait_status(wait_status), at);
                }
            }
            _ => {}
        }
    }

    fn on_fork(&mut self, task: u32, pid: Pid) {
        if let Some(&id) = self.tasks.get(&task) {
            self.replace_rank_process(id, pid);
        }
    }

    /// Does whatever has fallen due.
    fn attend(&mut self) {
        if self.next_check().is_some_and(|due| due <= Instant::now()) {
            self.make_postponed_checks();
        }
        self.look_around();
        for index in 0..self.reports.len() {
            if self.reports[index].next_attention.take_if(|due| *due <= Instant::now()).is_some() {
                self.attend_to_launch(index);
            }
            if self.reports[index].due.is_some_and(|due| due <= Instant::now()) {
                self.write(index);
            }
        }
    }

    fn finish(mut self, channel: &Receiver, receipt: Option<OwnedFd>) -> anyhow::Result<()> {
        if self.reports.is_empty() {
            return Ok(());
        }
        if self.assignment.ticket.kind == Tasks::BatchScript {
            // What the script left running is killed next, and those deaths belong in the record.
            drop(receipt);
            let _receipt = self.run(channel)?;
            self.deaths.forget_channel(&channel.0)?;
            return self.finish_batch();
        }
        self.deaths.forget_channel(&channel.0)?;
        if self.assignment.ticket.kind == Tasks::RunRank {
            self.outlive_rank(receipt)?;
        }
        self.close_reports(Instant::now() + LAST_DEADLINE)
    }

    /// Goes on watching, without the channel, until `done` holds or `patience` has passed.
    fn watch_until(&mut self, patience: Duration, done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let deadline = Instant::now() + patience;
        while !done(self) && Instant::now() < deadline {
            self.wait(Some(deadline))?;
            self.attend();
        }
        Ok(())
    }

    /// Writes the last parts, and sees the launches that we supervise to their verdicts.
    fn close_reports(&mut self, deadline: Instant) -> anyhow::Result<()> {
        // Ranks that are killed together with their launcher may take a moment longer to die.
        self.watch_until(Duration::from_millis(300), |watcher| watcher.reports.iter().all(Report::ranks_have_ended))?;
        for index in 0..self.reports.len() {
            self.close(index);
        }
        self.scribe.wait(deadline);
        for follower in self.reports.iter_mut().filter_map(|report| report.follower.take()) {
            follower.wait(deadline);
        }
        Ok(())
    }
}
