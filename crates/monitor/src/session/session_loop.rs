//! What a session knows of its launch, and what it does about that. `events` runs it, and `ending` takes it to its verdict.

mod ending;
mod events;

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mpi_check_analysis::diagnose::{self, Standstill};
use mpi_check_analysis::launch;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::record::{Control, Ending, Record, Stop};
use mpi_check_model::sample::{Reason, Sample};
use mpi_check_protocol::{Micros, Mode, now};

use super::advice::Advice;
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
use crate::channel::FromSession;
use crate::lines;
use crate::lines::problem::admit;
use crate::store_thread::StoreThread;
use crate::symbols;

/// A step that is over by then is written only once.
const FIRST_WRITE: Duration = Duration::from_millis(300);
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

    /// What follows from the reports at once: a refusal, a warning of the nodes' checks, processes that ranks left.
    fn review(&mut self) {
        let record = self.nodes.record(&self.plan.record);
        self.following.describe(&record);
        self.lingering.review(&record);
        let has_all = record.unreported_ranks().is_empty();
        if matches!(self.stage, Stage::Orphaned) && (!self.plan.is_recorded || record.nodes_have_finished()) {
            self.stage = Stage::Ended(Ending { at: now(), ..Ending::default() }, Instant::now() + ORPHAN_DEADLINE);
        } else if record.nodes.iter().any(|node| node.refused) {
            self.decide(Event::Refused { by_all: has_all });
        } else if !has_all && self.started.elapsed() < REPORT_WAIT {
            // A problem of some nodes is told once, when all have had their say.
            self.review_due = Some(Instant::now() + REPORT_WAIT / 10);
        } else if self.stopped.is_none() && !record.nodes_have_finished() {
            let problems = launch::judge_step(&record);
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
