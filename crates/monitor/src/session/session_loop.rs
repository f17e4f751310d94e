//! A launch from its start to its end. `ending` takes it from there to its verdict.

mod ending;

use std::mem;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mpi_check_analysis::diagnose::{self, Standstill, is_alarming};
use mpi_check_analysis::launch;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{Control, Ending, NodeReport, Record, Stop};
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_protocol::{Micros, Mode, now};

use super::advice::Advice;
use super::asker::Asker;
use super::following::Following;
use super::input::Input;
use super::launcher_output::LauncherOutput;
use super::lingering::Lingering;
use super::nodes::Nodes;
use super::plan::{Plan, Target};
use super::policy::{Action, Event, Limit, Policy, Signs};
use super::recorder::Recorder;
use super::requests::Requests;
use super::requeue::RequeueWatch;
use super::setting::Setting;
use super::stacks::SampleRound;
use super::usage_round::UsageRound;
use crate::channel::{Delivery, FromSession, Keeping, Peer, ToSession};
use crate::lines;
use crate::lines::problem::admit;
use crate::store_thread::StoreThread;
use crate::symbols;

/// A step that is over by then is written only once.
const FIRST_WRITE: Duration = Duration::from_millis(300);
/// Reports come in bursts; one review takes a burst.
const REVIEW_DELAY: Duration = Duration::from_millis(30);
/// A step that is ending has news too. It is over within this time, and then no signatures need be loaded.
const SIGNS_DELAY: Duration = Duration::from_secs(1);
/// Files are read often while a step is young, and ever more rarely, within these bounds.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(8));
/// How long a warning waits for all nodes to report.
const REPORT_WAIT: Duration = Duration::from_secs(3);
const ORPHAN_DEADLINE: Duration = Duration::from_secs(4);

enum Stage {
    Running,
    /// On all nodes, but processes that they left behind keep the launcher from returning.
    RanksEnded,
    /// The supervisor is gone, so only the nodes can tell that the launch has ended.
    Orphaned,
    /// With the time by which the verdict is due.
    Ended(Ending, Instant),
}

pub struct SessionLoop {
    plan: Plan,
    setting: Setting,
    requests: Requests,
    queue: Receiver<Input>,
    started: Instant,
    nodes: Nodes,
    policy: Policy,
    advice: Advice,
    following: Following,
    lingering: Lingering,
    requeue: Option<RequeueWatch>,
    recorder: Recorder,
    sampling: Option<SampleRound>,
    usage: UsageRound,
    signatures: Arc<OnceLock<Signatures>>,
    output: LauncherOutput,
    header_due: Option<Instant>,
    review_due: Option<Instant>,
    signs_due: Option<Instant>,
    poll_due: Instant,
    /// Reviewing a huge step must not take up all our time.
    review_cost: Duration,
    stopped: Option<(Stop, Micros)>,
    /// The samples for which it was warned of or ended, unless it has moved since.
    stuck_samples: Option<Vec<Sample>>,
    stage: Stage,
}

impl SessionLoop {
    pub fn new(plan: Plan, mut setting: Setting, inputs: Sender<Input>, queue: Receiver<Input>) -> SessionLoop {
        let (header, started) = (&plan.record.header, Instant::now());
        setting.scheduler = setting.scheduler.of_cluster(&header.key.cluster);
        let control = Control { supervisor: setting.process.clone(), address: setting.hub.address.clone() };
        let store = setting.may_use_store.then(|| StoreThread::new(&setting.config));
        // The watchers under `run` find the address in the store.
        let first_write = if control.supervisor.is_some() { Duration::ZERO } else { FIRST_WRITE };
        SessionLoop {
            policy: Policy::new(header.mode, setting.config.grace),
            recorder: Recorder::new(header.key.clone(), control, store, inputs.clone()),
            following: Following::new(plan.sources.clone(), &plan.record, &setting, inputs.clone()),
            output: LauncherOutput::new(plan.output_files.clone()),
            lingering: Lingering::new(&plan.target, setting.config.hang_after),
            header_due: plan.is_recorded.then_some(started + first_write),
            poll_due: started + POLL_INTERVALS.0,
            requeue: setting.requeuer.take().map(RequeueWatch::new),
            requests: Requests { scheduler: setting.scheduler.clone(), inputs },
            plan,
            setting,
            queue,
            started,
            nodes: Nodes::default(),
            advice: Advice::default(),
            sampling: None,
            usage: UsageRound::default(),
            signatures: Arc::default(),
            review_due: None,
            signs_due: None,
            review_cost: Duration::ZERO,
            stopped: None,
            stuck_samples: None,
            stage: Stage::Running,
        }
    }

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
            .chain([self.following.due, self.recorder.held_until(), self.usage.deadline(), policy, requeue])
            .flatten()
            .fold(self.poll_due, Instant::min)
    }

    /// Takes in all that has arrived, and waits for something at most `until`.
    fn receive(&mut self, until: Instant) {
        let first = self.queue.recv_timeout(until.saturating_duration_since(Instant::now())).ok();
        let arrived: Vec<Input> = first.into_iter().chain(self.queue.try_iter()).collect();
        arrived.into_iter().for_each(|input| self.take(input));
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Delivery(Delivery(peer, Some(ToSession::Report { report, keeping }))) => {
                self.take_report(&peer, *report, keeping)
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
                    self.nodes.send(peer, &FromSession::Kept(true));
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

    fn take_report(&mut self, peer: &Peer, report: NodeReport, keeping: Keeping) {
        match keeping {
            Keeping::Written => {}
            Keeping::Gathered => self.recorder.gather(peer.id, report.clone()),
            Keeping::HandedOver => {
                // Once the launch has ended, its record may be past changing.
                let is_kept = !matches!(self.stage, Stage::Ended(..)) && self.recorder.hold(&report);
                peer.send(&FromSession::Kept(is_kept), Duration::ZERO);
            }
        }
        let is_end_near = report.node.complete && report.node.groups.iter().any(|group| group.ranks.contains(0));
        if self.nodes.take_report(peer.clone(), report) {
            self.welcome(peer);
        }
        if keeping == Keeping::Written {
            self.nodes.note_stored(peer.id);
        }
        self.note_news();
        if is_end_near {
            self.prepare_end();
        }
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
        if self.recorder.held_until().is_some_and(|due| due <= now) {
            self.recorder.write_held();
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

    /// What follows from the reports at once: a refusal, a warning of the nodes' checks, processes that ranks left.
    fn review(&mut self) {
        let record = self.nodes.record(&self.plan.record);
        self.following.describe(&record);
        self.lingering.review(&record);
        let has_all = record.unreported_ranks().is_empty();
        if matches!(self.stage, Stage::Orphaned) && (!self.plan.is_recorded || record.nodes_have_finished()) {
            self.take(Input::End(Ending { at: now(), ..Ending::default() }, Instant::now() + ORPHAN_DEADLINE));
        } else if record.nodes.iter().any(|node| node.refused) {
            self.decide(Event::Refused { by_all: has_all });
        } else if !has_all && self.started.elapsed() < REPORT_WAIT {
            // A problem of some nodes is told once, when all have had their say.
            self.review_due = Some(Instant::now() + REPORT_WAIT / 10);
        } else if self.stopped.is_none() && !record.nodes_have_finished() {
            let problems = launch::judge(&record.header.launch, &record.placements());
            (self.setting.say)(&admit(problems, Mode::Warn, &mut self.plan.said).0);
            self.advise(&record);
        }
        // A process that holds the launcher's output open keeps it from returning, and so from getting its verdict.
        if matches!(self.stage, Stage::Running) && has_only_leftovers(&record) {
            self.stage = Stage::RanksEnded;
            self.nodes.send_to_all(&FromSession::RanksEnded);
            (self.setting.say)(&admit(diagnose::remarks(&record), Mode::Warn, &mut self.plan.said).0);
        }
    }

    fn review_output(&mut self) {
        if !matches!(self.stage, Stage::Running) || self.stopped.is_some() {
            return;
        }
        let review = self.following.review(&self.plan.record, self.setting.config.slow_after, &mut self.plan.said);
        (self.setting.say)(&review.lines);
        if review.is_worth_storing {
            self.recorder.write_header(self.plan.record.clone());
        }
        if review.asks_time_limit {
            self.requests.ask_time_limit(&self.nodes.record(&self.plan.record), &self.plan.target);
        }
    }

    /// No slowness advice while the step hangs: the hang notice covers it.
    fn advise(&mut self, record: &Record) {
        let slow_after = self.setting.config.slow_after;
        if self.advice.needs_all_figures(record, slow_after) {
            self.nodes.send_to_all(&FromSession::Usage);
        }
        if !self.nodes.are_stalled(record) {
            (self.setting.say)(&self.advice.lines(record, slow_after, &mut self.plan.said));
        }
    }

    fn signatures(&self) -> &Signatures {
        self.signatures.get_or_init(|| Signatures::load_or_built_in(&self.setting.config))
    }

    fn read_signs(&mut self) {
        self.plan.record.launcher_output = self.output.read();
        let record = self.nodes.record(&self.plan.record);
        if record.workload().is_none() {
            return;
        }
        self.requeue.iter().for_each(|requeue| requeue.note_running(&record));
        let has_news = !record.launcher_output.is_empty()
            || record.groups().any(|(_, group)| {
                group.status.real_exit().is_some() || !group.stderr.is_empty() || !group.stdout.is_empty()
            });
        self.decide(Event::Signs(Signs {
            suspicion: has_news.then(|| diagnose::suspicion(&record, self.signatures())).flatten(),
            failed_ranks: record.ranks_where(|group| group.status.is_failure()).len(),
            is_stalled: self.nodes.are_stalled(&record),
        }));
    }

    fn decide(&mut self, event: Event) {
        self.decide_on(event, None);
    }

    /// `sampled` is the record with the samples that `event` tells of.
    fn decide_on(&mut self, event: Event, mut sampled: Option<Record>) {
        for action in self.policy.decide(self.started.elapsed(), event) {
            log::debug!("{event:?} leads to {action:?}");
            match action {
                Action::Sample(reason) => self.sample(reason).is_for_policy |= reason != Reason::TimeLimit,
                Action::Warn { is_hopeless, ends_in } => {
                    sampled.iter_mut().for_each(|record| self.warn(record, is_hopeless, ends_in));
                }
                Action::WarnOfLauncher { is_ended } => {
                    let record = self.nodes.record(&self.plan.record);
                    let time = self.lingering.patience.unwrap_or_default();
                    (self.setting.say)(&lines::verdict::launcher_warning(&record, time, is_ended));
                    self.stuck_samples = Some(record.samples);
                }
                Action::SayItMoves => {
                    self.stuck_samples = None;
                    (self.setting.say)(&[format!("job {} moves again", self.nodes.record(&self.plan.record).name())])
                }
                Action::Cancel { why, by_force } => {
                    sampled.iter().for_each(|record| self.stuck_samples = Some(record.samples.clone()));
                    self.stopped.get_or_insert((why, now()));
                    self.requests.cancel(&self.plan, by_force);
                }
                Action::AskTimeLimit => {
                    self.requests.ask_time_limit(&self.nodes.record(&self.plan.record), &self.plan.target)
                }
            }
        }
    }

    /// The round of samples that is out, or else a new one.
    fn sample(&mut self, reason: Reason) -> &mut SampleRound {
        self.sampling.get_or_insert_with(|| {
            // `explain` must find what the launcher printed. It is stored only now, as a healthy step prints without end.
            if reason != Reason::Asked {
                self.plan.record.launcher_output = self.output.read();
                if !self.plan.record.launcher_output.is_empty() {
                    self.recorder.write_header(self.plan.record.clone());
                }
            }
            self.nodes.ask_for_samples(reason);
            SampleRound::new(self.nodes.peers().count())
        })
    }

    fn finish_sampling(&mut self, sampling: &SampleRound) {
        let record = self.nodes.record_sampled_since(&self.plan.record, sampling.asked);
        sampling.answer_commands(&record.samples);
        if sampling.is_for_policy {
            let standstill = match diagnose::standstill(&record, self.signatures()) {
                // A sample from the store may be out of date.
                Standstill::Hopeless if self.nodes.misses_some(record.header.launch.tasks) => Standstill::Waiting,
                standstill => standstill,
            };
            let (config, signatures) = (&self.setting.config, self.signatures.get());
            let watched = self.requeue.as_mut().zip(signatures);
            let hang =
                watched.and_then(|(it, known)| it.judge_samples(&record, standstill, &self.nodes, config, known));
            self.decide_on(Event::Sampled(standstill), Some(record));
            let line = self.requeue.as_mut().zip(hang).and_then(|(requeue, hang)| requeue.act_on(&hang));
            (self.setting.say)(line.as_slice());
        }
    }

    fn warn(&mut self, record: &mut Record, is_hopeless: bool, ends_in: Option<Duration>) {
        symbols::locate_crash(record);
        symbols::add_lines(record);
        let verdict = diagnose::explain_step(record, true, self.signatures());
        let step = if let Target::Step(name) = &self.plan.target { Some(name.as_str()) } else { None };
        (self.setting.say)(&lines::verdict::warning(record, &verdict, step, is_hopeless, ends_in));
        if verdict.cause.is_some() {
            self.stuck_samples = Some(record.samples.clone());
        }
    }

    fn take_time_limit(&mut self, answer: Result<Option<(Micros, u64)>>) {
        if let Ok(limit) = answer {
            (self.plan.record.header.time_limit, self.plan.record.header.time_limit_seconds) = limit.unzip();
            self.following.note_time_limit();
        }
        let limit = match answer.context("the time limit is unknown").inspect_err(|error| log::debug!("{error:#}")) {
            Ok(Some((limit, _))) => {
                Limit::At(self.started.elapsed() + Duration::from_micros(limit.saturating_sub(now())))
            }
            Ok(None) => Limit::Unlimited,
            Err(_) => Limit::Unknown,
        };
        self.decide(Event::TimeLimit(limit));
    }
}

fn has_only_leftovers(record: &Record) -> bool {
    record.ranks_have_ended() && record.nodes.iter().any(|node| !node.leftovers.is_empty())
}
