//! The session's loop: it waits for a message or a time, and hands each to whom it concerns.

use std::mem;
use std::time::{Duration, Instant};

use mpi_check_analysis::diagnose::is_alarming;
use mpi_check_model::record::{Ending, NodeReport, Stop};
use mpi_check_model::sample::Reason;

use super::{FIRST_WRITE, POLL_INTERVALS, SessionLoop, Stage};
use crate::channel::{Delivery, FromSession, Peer, ToSession};
use crate::session::asker::Asker;
use crate::session::input::Input;
use crate::session::policy::Event;

/// Reports come in bursts; one review takes a burst.
const REVIEW_DELAY: Duration = Duration::from_millis(30);
/// A step that is ending has news too. It is over within this time, and then no signatures need be loaded.
const SIGNS_DELAY: Duration = Duration::from_secs(1);

impl SessionLoop {
    /// Until the launch has ended. Gives how, and the time by which the verdict is due.
    pub fn run(&mut self) -> (Ending, Instant) {
        loop {
            self.receive(self.next_due());
            if let Stage::Ended(ending, deadline) = &self.stage {
                return (ending.clone(), *deadline);
            }
            self.do_what_is_due();
        }
    }

    fn next_due(&self) -> Instant {
        let others = [self.header_due, self.review_due, self.signs_due, self.sampling.as_ref().map(|out| out.deadline)];
        let policy = self.policy.next_due().map(|due| self.started + due);
        let requeue = self.requeue.as_ref().and_then(|requeue| requeue.sample_due);
        others
            .into_iter()
            .chain([self.following.due, self.usage.deadline(), policy, requeue])
            .flatten()
            .fold(self.poll_due, Instant::min)
    }

    /// Takes in all that has arrived, and waits for something at most `until`.
    pub(super) fn receive(&mut self, until: Instant) {
        let first = self.queue.recv_timeout(until.saturating_duration_since(Instant::now())).ok();
        let arrived: Vec<Input> = first.into_iter().chain(self.queue.try_iter()).collect();
        arrived.into_iter().for_each(|input| self.take_input(input));
    }

    fn take_input(&mut self, input: Input) {
        match input {
            Input::Delivery(Delivery(peer, Some(ToSession::Report { report, gather }))) => {
                self.take_report(&peer, *report, gather)
            }
            Input::Delivery(Delivery(peer, Some(ToSession::Progress(progress)))) => {
                self.nodes.take_progress(peer.id, progress);
                self.note_news();
            }
            Input::Delivery(Delivery(peer, Some(ToSession::Stacks))) => {
                self.sample(Reason::Asked).add_command(Asker(peer))
            }
            Input::Delivery(Delivery(peer, Some(ToSession::Usage))) => self.usage.add_command(Asker(peer), &self.nodes),
            Input::Delivery(Delivery(_, Some(ToSession::Ping))) => {}
            Input::Delivery(Delivery(peer, None)) => self.nodes.lose(peer.id),
            Input::Delivery(Delivery(_, Some(ToSession::Output(output)))) => self.following.take_rank_output(output),
            Input::Delivery(Delivery(peer, Some(ToSession::Followed))) => {
                self.following.add_asker(Asker(peer), &self.plan.record)
            }
            Input::Output(stream, text) => {
                self.following.take_launcher_output(stream, &text);
                self.output.take_piped(stream, text);
            }
            Input::Followed(reading) => {
                self.following.take(reading, &mut self.plan.record);
                self.review_output();
            }
            Input::Gathered(peers) => {
                for peer in peers {
                    self.nodes.note_stored(peer);
                    self.nodes.send(peer, &FromSession::Stored);
                }
            }
            Input::Polled(stored) => {
                self.recorder.poll_has_returned();
                if self.nodes.take_stored(stored.map(|stored| *stored)) {
                    self.note_news();
                }
            }
            Input::Cancelled(result) => {
                let succeeded = result.inspect_err(|error| log::debug!("{error:#}")).is_ok();
                self.stopped = self.stopped.filter(|(why, _)| succeeded || *why == Stop::Refused);
                self.decide(Event::Cancelled { succeeded });
            }
            Input::TimeLimit(result) => self.take_time_limit(result),
            Input::Orphaned | Input::End(..) if matches!(self.stage, Stage::Ended(..)) => {}
            Input::Orphaned => (self.stage, self.review_due) = (Stage::Orphaned, Some(Instant::now())),
            Input::End(ending, deadline) => self.stage = Stage::Ended(ending, deadline),
        }
    }

    fn take_report(&mut self, peer: &Peer, report: NodeReport, gather: bool) {
        if gather {
            self.recorder.gather(peer.id, report.clone());
        }
        let is_end_near = report.node.complete && report.node.groups.iter().any(|group| group.ranks.contains(0));
        if self.nodes.take_report(peer.clone(), report) {
            self.welcome(peer);
        }
        if !gather {
            self.nodes.note_stored(peer.id);
        }
        self.note_news();
        if is_end_near {
            self.prepare_end();
        }
    }

    /// Slurm takes a moment to end a step, and what is done in that time does not hold up its srun.
    fn prepare_end(&mut self) {
        if !self.following.has_read() {
            self.following.describe(&self.nodes.record(&self.plan.record));
            self.following.read_ahead();
        }
        self.recorder.open_store();
        self.recorder.start_expiry(&self.setting.config, &self.setting.scheduler);
    }

    /// A node that connects late or anew has missed what was sent to all.
    fn welcome(&self, peer: &Peer) {
        peer.keep_alive(self.setting.config.hang_after);
        if matches!(self.stage, Stage::RanksEnded) {
            peer.send(&FromSession::RanksEnded, Duration::ZERO);
        }
    }

    fn note_news(&mut self) {
        let now = Instant::now();
        self.review_due.get_or_insert(now + REVIEW_DELAY.max(self.review_cost * 4));
        self.signs_due.get_or_insert(now + SIGNS_DELAY.max(self.review_cost * 4));
        if !self.nodes.is_empty() && !mem::replace(&mut self.plan.is_recorded, true) {
            self.header_due = Some(self.started + FIRST_WRITE);
        }
    }

    fn do_what_is_due(&mut self) {
        let now = Instant::now();
        let is_due = |due: &mut Instant| *due <= now;
        if self.header_due.take_if(is_due).is_some() {
            self.recorder.write_header(self.plan.record.clone());
            self.recorder.start_expiry(&self.setting.config, &self.setting.scheduler);
        }
        if self.poll_due <= now {
            self.poll();
        }
        if self.following.due.is_some_and(|due| due <= now) {
            self.following.read(self.plan.is_recorded);
        }
        if self.review_due.take_if(is_due).is_some() {
            self.review();
            self.review_cost = now.elapsed();
        }
        if self.signs_due.take_if(is_due).is_some() {
            self.read_signs();
        }
        if self.requeue.as_mut().is_some_and(|requeue| requeue.sample_due.take_if(is_due).is_some()) {
            self.sample(Reason::Stall).is_for_policy = true;
        }
        if let Some(sampling) =
            self.sampling.take_if(|out| out.deadline <= now || self.nodes.have_sampled_since(out.asked))
        {
            self.finish_sampling(&sampling);
        }
        self.usage.answer_if_over(&self.nodes);
        self.decide(Event::Tick);
    }

    /// Reads what cannot come on the channel: the launcher's output, and the reports of nodes without a connection.
    fn poll(&mut self) {
        self.poll_due = Instant::now() + (self.started.elapsed() / 20).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1);
        let news = self.output.news();
        if self.plan.is_recorded && !news.is_empty() {
            self.lingering.note_output();
            if self.signatures().scan_text("", &news).iter().any(is_alarming) {
                self.note_news();
            }
        }
        if self.lingering.is_overdue() {
            self.decide(Event::LauncherLingers { is_hopeless: self.lingering.is_hopeless(&self.plan.target) });
        }
        if self.nodes.misses_some(self.plan.record.header.launch.tasks) {
            self.recorder.poll(self.nodes.current(true));
        }
    }
}
