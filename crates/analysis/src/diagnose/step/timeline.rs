//! What came first in a step: its ranks' deaths, Slurm's teardown, and the request that had it killed.

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Exit, Record, SchedulerView};
use mpi_check_model::verdict::Evidence;

use super::group::{End, RankGroup, code_of_abort};
use super::signal::{self, signal_name};
use super::time::{DYING, Death, KILL_WAIT, Lead, Order, Phase, Time};
use crate::causes::{Catalogue, Property, weight};

/// A request from outside the step: the time limit, a cancellation, preemption or a lost node.
pub struct KillRequest<'a> {
    pub code: Code,
    pub time: Time<'a>,
    /// Slurm's own line, if there is one.
    pub message: Option<Observation>,
    pub evidence: Option<Evidence>,
    /// Nothing states it, but the ranks ended as they do after one.
    pub is_inferred: bool,
}

/// The events of a step other than its ranks' deaths, which their groups hold.
#[derive(Default)]
pub struct Timeline<'a> {
    /// When Slurm began to kill the step, as it does for a failed rank and on request alike.
    pub teardown: Option<Time<'a>>,
    /// When it began to do so because a rank had failed, where it says that.
    pub teardown_for_failure: Option<Time<'a>>,
    /// The rank whose lost connection made Slurm's PMIx plugin end the step.
    pub lost_rank: Option<u32>,
    pub request: Option<KillRequest<'a>>,
    /// When mpi-check itself had the step killed, unless only its launcher was left by then.
    pub stop: Option<Time<'a>>,
    /// The first of all deaths followed Slurm's signal, which then explains the peers that the others have lost.
    pub began_with_slurms_kill: bool,
}

/// What a timeline is made from.
pub struct Sources<'s, 'a> {
    pub step: &'a Record,
    pub catalogue: &'s Catalogue,
    pub groups: &'s [RankGroup<'a>],
    /// What slurmstepd said, the earliest first.
    pub slurm: &'s [(Time<'a>, Observation)],
    pub launcher: &'s [Observation],
}

impl<'a> Timeline<'a> {
    pub fn new(sources: &Sources<'_, 'a>) -> Timeline<'a> {
        let said = |wanted: &dyn Fn(&Observation) -> bool| sources.slurm.iter().position(|(_, seen)| wanted(seen));
        let for_failure = said(&|seen| seen.code == Code::KilledAfterwards);
        let announced = said(&|seen| sources.announces_kill(seen));
        // PMIx also speaks up when ranks die of a kill that was requested before.
        let lost = said(&|seen| seen.code == Code::ExitWithoutFinalize)
            .filter(|&lost| announced.is_none_or(|announced| lost < announced));
        let time = |index: usize| sources.slurm[index].0.delivered();
        let stop = sources.step.ending.as_ref().and_then(|ending| ending.stopped_at).map(Time::of_session);
        let mut timeline = Timeline {
            teardown: announced.map(time).or_else(|| sources.unannounced_teardown()),
            teardown_for_failure: for_failure.map(|announced| time(lost.unwrap_or(announced))),
            lost_rank: lost.and_then(|lost| sources.slurm[lost].1.ranks.only()),
            request: None,
            stop: stop.filter(|&stop| !sources.had_ended_by(stop)),
            began_with_slurms_kill: sources.began_with_slurms_kill(),
        };
        let stated = sources.stated_request(timeline.teardown).filter(|it| !sources.came_too_late(it, &timeline));
        timeline.request = stated.or_else(|| sources.inferred_request(&timeline));
        timeline
    }

    /// The time of the first request from outside, ours included.
    pub fn first_request(&self) -> Option<Time<'a>> {
        self.request.iter().map(|request| request.time).chain(self.stop).min_by_key(|time| time.estimate())
    }

    /// Where a group's first death stands to that. `None` if there was none.
    pub fn order_to_request(&self, group: &RankGroup) -> Option<Order> {
        Some(self.order(group, self.first_request()?))
    }

    /// The same for whatever had Slurm kill the ranks.
    pub fn order_to_teardown(&self, group: &RankGroup) -> Option<Order> {
        self.teardown.map(|teardown| self.order(group, teardown)).or_else(|| self.order_to_request(group))
    }

    /// We stop a step for what has happened by then. A later death is fallout, even before the kill reaches its node.
    fn order(&self, group: &RankGroup, event: Time) -> Order {
        match self.stop.zip(group.died()).map(|(stop, died)| stop.leads(died, 0)) {
            Some(Lead::Proven) => Order { phase: Phase::After, is_proven: true },
            _ => group.order_to(event),
        }
    }

    pub fn was_requested(&self) -> bool {
        self.request.is_some() || self.stop.is_some()
    }

    /// Whether a group's first death followed a request from outside.
    pub fn follows_request(&self, group: &RankGroup) -> bool {
        self.order_to_request(group).is_some_and(|order| order.phase == Phase::After)
    }

    /// Whether a group died so long after the teardown began that it may have ignored SIGTERM, and then got SIGKILL.
    pub fn outlived_sigterm(&self, group: &RankGroup) -> Lead {
        self.teardown.zip(group.death).map_or(Lead::No, |(teardown, death)| teardown.leads(death.time, KILL_WAIT))
    }
}

impl<'a> Sources<'_, 'a> {
    fn is_request(&self, seen: &Observation) -> bool {
        seen.role == Role::Cause && self.catalogue.has(seen.code, Property::KillRequest)
    }

    fn announces_kill(&self, seen: &Observation) -> bool {
        seen.code == Code::KilledAfterwards || self.is_request(seen)
    }

    fn began_with_slurms_kill(&self) -> bool {
        let dead = self.groups.iter().filter_map(|group| Some((group.died()?, group)));
        let Some((died, group)) = dead.min_by_key(|(died, _)| died.estimate()) else { return false };
        // A node that announces the kill does so before it signals.
        let announced = self.slurm.iter().find(|(time, seen)| time.is_on(group.node) && self.announces_kill(seen));
        matches!(group.end, End::Killed(_))
            && group.was_signalled()
            && announced.is_none_or(|(time, _)| !died.probably_leads(*time, 0))
    }

    /// Only a step's first node announces its teardown, and it does not once its own ranks are gone.
    fn unannounced_teardown(&self) -> Option<Time<'a>> {
        let launch = &self.step.header.launch;
        let is_slurms = launch.launcher.is_none() && launch.launchers.is_none() && launch.tasks > Some(1);
        let is_over = self.groups.iter().all(|group| group.end != End::Running);
        let terminated = self.groups.iter().filter(|group| group.end == End::Killed(signal::TERMINATE));
        let first = terminated.filter_map(RankGroup::died).min_by_key(|time| time.estimate());
        first.filter(|_| is_slurms && is_over).map(Time::delivered)
    }

    /// For a request of which only the fact is known: when the ranks that lasted to the end began to die.
    fn last_deaths(&self) -> Time<'a> {
        let sampled = self.step.samples.iter().flat_map(|sample| &sample.groups);
        let sampled = RankSet::union(sampled.map(|group| &group.ranks));
        let lasted = |death: &Death| sampled.is_empty() || sampled.contains(death.rank);
        let deaths = || self.groups.iter().filter_map(|group| group.death).filter(lasted).map(|death| death.time);
        let ending = self.step.ending.as_ref().map(|ending| Time::of_session(ending.at));
        let last = deaths().max_by_key(|time| time.estimate());
        let among_last = deaths().filter(|time| last.is_some_and(|last| !time.probably_leads(last, DYING)));
        let first = among_last.chain(ending).min_by_key(|time| time.estimate());
        first.unwrap_or(Time::of_session(self.step.header.started)).delivered()
    }

    fn stated_request(&self, teardown: Option<Time<'a>>) -> Option<KillRequest<'a>> {
        let untimed = teardown.unwrap_or_else(|| self.last_deaths());
        // "STEP CANCELLED" is too vague to count, since Slurm also says it when a rank's failure has the step killed.
        let timed = self.slurm.iter().map(|(time, seen)| (time.delivered(), seen));
        let messages = timed.chain(self.launcher.iter().map(|seen| (untimed, seen)));
        let said = messages.filter(|(_, seen)| self.is_request(seen) && seen.weight >= weight::ENDED);
        let said = said.map(|(time, seen)| KillRequest::told(time, seen));
        let ending = self.step.ending.as_ref();
        let of_scheduler = ending.and_then(|ending| ending.scheduler.as_ref()).and_then(|view| {
            let text = format!("JobState={} Reason={}", view.state, view.reason);
            // Slurm gives up on a node minutes after it has failed, and whatever the ranks did meanwhile came of that.
            let code = code_of(view)?;
            let time = if code == Code::NodeFailure { Time::of_session(self.step.header.started) } else { untimed };
            Some(KillRequest::stated(code, time, "Slurm", text))
        });
        let of_signal = ending.and_then(|ending| {
            let number = ending.interrupted_by.or(match ending.exit? {
                Exit::Signal(number) if ending.stopped.is_none() && !signal::is_own_fault(number) => Some(number),
                _ => None,
            })?;
            let whom = if self.step.is_batch() { "batch script" } else { "launcher" };
            let time = ending.signalled.map_or(untimed, |at| Time::of_session(at).delivered());
            Some(KillRequest::stated(
                Code::Cancelled,
                time,
                "the record",
                format!("the {whom} got {}", signal_name(number)),
            ))
        });
        let was_killed = self.groups.iter().any(|group| group.end.is_cut_short());
        let limit = self.step.header.time_limit.map(|limit| Time::of_session(limit).delivered());
        let of_limit = limit
            .filter(|&limit| was_killed && !untimed.probably_leads(limit, 0))
            .map(|_| KillRequest::inferred(Code::TimeLimit, untimed));
        // Slurm cancels a job for each of the other reasons, and those say more.
        let requests = said.chain(of_scheduler).chain(of_signal).chain(of_limit);
        requests.min_by_key(|request| match request.code {
            Code::NodeFailure => 0,
            Code::Cancelled => 3,
            _ => 1 + u8::from(request.is_inferred),
        })
    }

    /// `scancel` ends a job's ranks with SIGTERM, which some catch. A rank's abort makes Slurm send SIGKILL.
    fn inferred_request(&self, timeline: &Timeline<'a>) -> Option<KillRequest<'a>> {
        let is_for_failure = timeline.teardown_for_failure.is_some()
            || timeline.lost_rank.is_some()
            || code_of_abort(self.step).is_some();
        let teardown = timeline.teardown.filter(|_| !is_for_failure && timeline.stop.is_none())?;
        let is_uncaught = self.groups.iter().any(|group| group.end == End::Killed(signal::TERMINATE));
        let has_obeyed = |group: &RankGroup| match (group.end, group.order_to(teardown).phase) {
            _ if group.has_aborted => false,
            (End::Clean | End::Running, _) => true,
            (End::OutOfMemory, _) | (_, Phase::Before) => false,
            (End::Killed(signal::TERMINATE), _) => true,
            (End::Killed(_), _) => timeline.outlived_sigterm(group) >= Lead::Probable,
            (End::Vanished, _) => group.was_signalled(),
            _ if self.step.header.launch.tasks <= Some(1) => false,
            // Where SIGTERM kills the others outright, the first to exit has hardly caught it, however late that was noticed.
            _ if is_uncaught && group.death.is_some_and(|death| death.leads_its_node) => group.was_signalled(),
            (_, phase) => phase == Phase::After,
        };
        let has_caught = |group: &RankGroup| matches!(group.end, End::Exited(_) | End::Faulted(_) | End::Vanished);
        let was_terminated = is_uncaught || self.groups.iter().any(has_caught);
        let message = self.slurm.iter().find(|(_, seen)| self.is_request(seen));
        (was_terminated && self.groups.iter().all(has_obeyed)).then(|| KillRequest {
            evidence: message.and_then(|(_, seen)| seen.evidence.first().cloned()),
            ..KillRequest::inferred(Code::Cancelled, teardown)
        })
    }

    /// Whether the step was over by then, or was being killed already.
    fn came_too_late(&self, request: &KillRequest, timeline: &Timeline) -> bool {
        timeline.teardown.is_some_and(|teardown| teardown.probably_leads(request.time, 0))
            || self.had_ended_by(request.time)
    }

    fn had_ended_by(&self, time: Time) -> bool {
        let is_before = |(death, _): (Time, u32)| death.probably_leads(time, 0);
        let has_ended = |group: &RankGroup| group.death.is_some() && group.deaths().all(is_before);
        self.step.nodes_have_finished() && self.groups.iter().all(has_ended)
    }
}

impl<'a> KillRequest<'a> {
    fn inferred(code: Code, time: Time<'a>) -> KillRequest<'a> {
        KillRequest { code, time, message: None, evidence: None, is_inferred: true }
    }

    fn stated(code: Code, time: Time<'a>, source: &str, text: String) -> KillRequest<'a> {
        let evidence = Some(Evidence { source: source.into(), text });
        KillRequest { code, time, message: None, evidence, is_inferred: false }
    }

    fn told(time: Time<'a>, seen: &Observation) -> KillRequest<'a> {
        let evidence = seen.evidence.first().cloned();
        KillRequest { code: seen.code, time, message: Some(seen.clone()), evidence, is_inferred: false }
    }
}

fn code_of(view: &SchedulerView) -> Option<Code> {
    match (view.state.as_str(), view.reason.as_str()) {
        _ if !view.down_nodes.is_empty() => Some(Code::NodeFailure),
        ("NODE_FAIL", _) | (_, "NodeDown") => Some(Code::NodeFailure),
        ("TIMEOUT", _) | (_, "TimeLimit") => Some(Code::TimeLimit),
        ("PREEMPTED", _) | (_, "Preempted") => Some(Code::Preempted),
        _ if view.preempted => Some(Code::Preempted),
        ("CANCELLED", _) => Some(Code::Cancelled),
        _ => None,
    }
}
